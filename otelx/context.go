package otelx

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/internal/taskctx"
)

// A taskContext is the context of a task or a batch, with its span as the current one.
type taskContext struct {
	context.Context // derived from base
	base            context.Context
	span            trace.Span
	owner           *observer // the context key for this taskContext
	isBatch         bool      // its context key is batchKey{owner} instead
	isRoot          bool      // the span begins a trace, and got the pool attribute at Start

	hidesSpanOptions bool // those of base were for a task that has started
}

var _ taskctx.Overlay = (*taskContext)(nil)

// Value implements [context.Context].
func (c *taskContext) Value(key any) any {
	switch key := key.(type) {
	case *observer:
		if key == c.owner && !c.isBatch {
			return c
		}
	case batchKey:
		if key.owner == c.owner && c.isBatch {
			return c
		}
	case spanOptionsKey:
		if c.hidesSpanOptions {
			return nil
		}
	}
	return c.Context.Value(key)
}

// Base implements [taskctx.Overlay].
func (c *taskContext) Base() context.Context { return c.base }

// Rebase implements [taskctx.Overlay]. The result is a submitter's context, so
// it has the span but no owner: it is not the span of the task that is submitted.
func (c *taskContext) Rebase(base context.Context) context.Context {
	hidesSpanOptions := c.hidesSpanOptions
	if hidden, ok := base.(*taskContext); ok {
		base, hidesSpanOptions = hidden.base, hidesSpanOptions || hidden.hidesSpanOptions
	}
	return &taskContext{Context: trace.ContextWithSpan(base, c.span), base: base, span: c.span, hidesSpanOptions: hidesSpanOptions}
}
