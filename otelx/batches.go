package otelx

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/metrics"
)

// A batchKey is the context key for the taskContext of an observer's batch.
type batchKey struct{ owner *observer }

func (o *observer) beforeBatch(ctx context.Context, batch hooks.BatchInfo) context.Context {
	c := &taskContext{base: ctx, owner: o, isBatch: true}
	c.Context, c.span = o.tracer.Start(ctx, metrics.TaskName(hooks.TaskInfo{Label: batch.Label, PC: batch.PC}), o.startOptions...)
	return c
}

func (o *observer) afterBatch(ctx context.Context, batch hooks.BatchInfo, r hooks.BatchResult) {
	c, ok := ctx.Value(batchKey{o}).(*taskContext)
	if !ok {
		return
	}
	if c.span.IsRecording() {
		c.span.SetAttributes(kindKey.String(string(batch.Kind)))
		switch {
		case r.Abandoned:
			c.span.SetAttributes(abandonedKey.Bool(true))
		case r.Outcome == hooks.OutcomeCanceled:
			c.span.SetAttributes(o.getErrorTypeAttribute(r.Err, r.Outcome))
		case r.Err != nil:
			setError(c.span, o.getErrorTypeAttribute(r.Err, r.Outcome), r.Err)
		}
	}
	if r.Abandoned {
		c.span.End(trace.WithTimestamp(time.Now().Add(-r.Idle)))
	} else {
		c.span.End()
	}
}
