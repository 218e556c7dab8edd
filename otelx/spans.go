package otelx

import (
	"context"
	"errors"
	"runtime/pprof"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/metrics"
	"github.com/galley/galley/internal/sanitize"
)

// The lengths in bytes to which user-supplied text is truncated.
const (
	maxMessageLength = 1 << 10
	maxStackLength   = 16 << 10
)

func (o *observer) beforeExecute(ctx context.Context, task hooks.TaskInfo) context.Context {
	name := metrics.TaskName(task)
	c := &taskContext{base: ctx, owner: o, hidesSpanOptions: true}
	var opts []trace.SpanStartOption
	// A sampler decides at the root span, so only that one gets the pool attribute at Start,
	// where it costs two allocations.
	if parent, isRetry := o.findRootAttempt(task); isRetry {
		ctx = trace.ContextWithSpanContext(ctx, parent)
	} else if newTrace := o.newTraces || task.Repeating; newTrace || !trace.SpanContextFromContext(ctx).IsValid() {
		opts, c.isRoot = o.getStartOptions(ctx, newTrace), true
	}
	c.Context, c.span = o.tracer.Start(ctx, name, appendSpanOptions(ctx, opts)...)
	if o.shouldLabelGoroutine(task) {
		c.Context = pprof.WithLabels(c.Context, pprof.Labels("pool", o.name, "task", name))
		pprof.SetGoroutineLabels(c.Context)
	}
	return c
}

func (o *observer) findRootAttempt(task hooks.TaskInfo) (trace.SpanContext, bool) {
	if task.Attempt <= 1 {
		return trace.SpanContext{}, false
	}
	value, _ := o.rootAttempts.Load(task.RetryID)
	root, exists := value.(trace.SpanContext)
	return root, exists
}

func (o *observer) afterExecute(ctx context.Context, task hooks.TaskInfo, r hooks.Result) {
	if o.shouldLabelGoroutine(task) {
		pprof.SetGoroutineLabels(context.Background())
	}
	var errorType attribute.KeyValue
	if r.Err != nil {
		errorType = o.getErrorTypeAttribute(r.Err, r.Outcome)
	}
	// The current span may be another plugin's, so look up this observer's by its key.
	if c, ok := ctx.Value(o).(*taskContext); ok {
		if c.span.IsRecording() {
			c.recordResult(task, r, errorType)
		}
		c.span.End()
		if r.Retry && c.isRoot {
			o.rootAttempts.Store(task.RetryID, c.span.SpanContext())
		}
	}
	if task.Attempt > 1 && !r.Retry {
		o.rootAttempts.Delete(task.RetryID)
	}
	o.registration.AfterExecute(&task, &r).record(ctx, &r, errorType)
}

// shouldLabelGoroutine reports whether a task's goroutine gets pprof labels. That of a caller
// does not: its labels cannot be read, so they could not be restored.
func (o *observer) shouldLabelGoroutine(task hooks.TaskInfo) bool {
	return o.profileLabels && (o.isWrapped || task.Worker.ID != 0)
}

// getStartOptions returns the options for a child of the span in ctx or, if newTrace is true,
// for a root span that is linked to it.
func (o *observer) getStartOptions(ctx context.Context, newTrace bool) []trace.SpanStartOption {
	if !newTrace {
		return o.startOptions
	}
	opts := []trace.SpanStartOption{o.startOptions[0], trace.WithNewRoot()}
	if link := trace.LinkFromContext(ctx); link.SpanContext.IsValid() {
		opts = append(opts, trace.WithLinks(link))
	}
	return opts
}

// recordResult sets the attributes and status of the task's span from r.
func (c *taskContext) recordResult(task hooks.TaskInfo, r hooks.Result, errorType attribute.KeyValue) {
	attrs := append(make([]attribute.KeyValue, 0, 4), outcomeKey.String(string(r.Outcome)), waitKey.Float64(r.Waited.Seconds()))
	if task.Worker.ID != 0 {
		attrs = append(attrs, workerKey.Int(task.Worker.ID))
	}
	if !c.isRoot {
		attrs = append(attrs, poolKey.String(c.owner.name))
	}
	c.span.SetAttributes(appendSchedulingAttributes(attrs, task)...)
	if r.Err == nil {
		return
	}
	if r.Retry { // the task may still succeed, so the span gets no error status
		c.span.SetAttributes(retriedKey.Bool(true), retryDelayKey.Float64(r.RetryDelay.Seconds()), errorType, semconv.ExceptionMessage(sanitize.Error(r.Err, maxMessageLength)))
		return
	}
	if r.Outcome == hooks.OutcomeCanceled && r.LostAs != hooks.ReasonUnhandled {
		c.span.SetAttributes(errorType)
		return
	}
	setError(c.span, errorType, r.Err)
	if r.Outcome == hooks.OutcomePanic {
		if p, ok := errors.AsType[*hooks.PanicError](r.Err); ok && p != nil {
			c.span.SetAttributes(semconv.ExceptionStacktrace(sanitize.String(string(p.Stack), maxStackLength)))
		}
	}
}

// appendSchedulingAttributes appends the task's key, priority and attempt, if it has them.
func appendSchedulingAttributes(attrs []attribute.KeyValue, task hooks.TaskInfo) []attribute.KeyValue {
	if task.Key != "" {
		attrs = append(attrs, keyKey.String(sanitize.String(task.Key, metrics.MaxNameLength)))
	}
	if task.Priority != hooks.Normal {
		attrs = append(attrs, priorityKey.String(task.Priority.String()))
	}
	if task.Attempt != 0 {
		attrs = append(attrs, attemptKey.Int(task.Attempt))
	}
	return attrs
}

func setError(span trace.Span, errorType attribute.KeyValue, err error) {
	span.SetAttributes(errorType)
	span.SetStatus(codes.Error, sanitize.Error(err, maxMessageLength))
}

func (o *observer) onRejected(ctx context.Context, task hooks.TaskInfo, f hooks.Failure) {
	o.registration.Rejected(ctx, task, f)
	o.recordNotExecuted(ctx, task, "rejected", f)
}

func (o *observer) onDropped(ctx context.Context, task hooks.TaskInfo, f hooks.Failure) {
	o.registration.Dropped(ctx, task, f)
	if task.Repeating && f.Reason == hooks.ReasonCanceled {
		return // the normal end of a series
	}
	o.recordNotExecuted(ctx, task, "dropped", f)
}

func (o *observer) recordNotExecuted(ctx context.Context, task hooks.TaskInfo, outcome string, f hooks.Failure) {
	o.recordInstantSpan(ctx, metrics.TaskName(task), task.Repeating, func(span trace.Span) {
		span.SetAttributes(appendSchedulingAttributes([]attribute.KeyValue{outcomeKey.String(outcome), reasonKey.String(string(f.Reason))}, task)...)
		if f.Reason == hooks.ReasonCanceled { // requested by the caller, so not an error
			span.SetAttributes(semconv.ErrorTypeKey.String(outcome))
		} else {
			setError(span, semconv.ErrorTypeKey.String(outcome), f.Err)
		}
	})
}

func (o *observer) onLost(ctx context.Context, task hooks.TaskInfo, f hooks.Failure) {
	o.registration.Lost(ctx, task, f)
	o.recordInstantSpan(o.withTaskSpan(ctx), "lost error", false, func(span trace.Span) {
		span.SetAttributes(taskKey.String(metrics.TaskName(task)), reasonKey.String(string(f.Reason)))
		if lost := semconv.ErrorTypeKey.String("lost"); f.Reason == hooks.ReasonShadowed { // the caller received another error
			span.SetAttributes(lost, semconv.ExceptionMessage(sanitize.Error(f.Err, maxMessageLength)))
		} else {
			setError(span, lost, f.Err)
		}
	})
}

// onStuck exports a span immediately, since the task's own span is not exported until it ends.
func (o *observer) onStuck(ctx context.Context, task hooks.TaskInfo, s hooks.Stall) {
	o.recordInstantSpan(o.withTaskSpan(ctx), "stuck task", false, func(span trace.Span) {
		span.SetAttributes(
			taskKey.String(metrics.TaskName(task)),
			runKey.Float64(s.Ran.Seconds()),
			semconv.CodeStacktrace(sanitize.String(string(s.Stack), maxStackLength)))
	})
}

// withTaskSpan returns the context of a task with this observer's span as the current one.
func (o *observer) withTaskSpan(ctx context.Context) context.Context {
	if c, ok := ctx.Value(o).(*taskContext); ok {
		return c
	}
	return ctx
}

// recordInstantSpan starts and ends a span, as a child of the span in ctx or, if newTrace is
// true, linked to it.
func (o *observer) recordInstantSpan(ctx context.Context, name string, newTrace bool, setAttributes func(trace.Span)) {
	// An overloaded pool calls this for most submits. Starting a span that is not sampled would
	// make a rejection as expensive as an execution.
	if parent := trace.SpanFromContext(ctx); !newTrace && !parent.IsRecording() {
		if sc := parent.SpanContext(); !sc.IsSampled() && sc.IsValid() {
			return
		}
	}
	_, span := o.tracer.Start(ctx, name, appendSpanOptions(ctx, o.getStartOptions(ctx, newTrace))...)
	if span.IsRecording() {
		setAttributes(span)
	}
	span.End()
}
