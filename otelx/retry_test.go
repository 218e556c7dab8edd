package otelx_test

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/otelx"
)

// recordAttemptSpans runs two overlapping tasks with ctx, which has no valid span. Each fails three attempts.
// It returns each task's spans in order, and the RetryDelay that the hooks got for each.
func recordAttemptSpans(ctx context.Context, t *testing.T, opts ...otelx.Option) (spans map[string][]sdktrace.ReadOnlySpan, delays map[string][]time.Duration) {
	spans, delays = map[string][]sdktrace.ReadOnlySpan{}, map[string][]time.Duration{}
	synctest.Test(t, func(t *testing.T) {
		recorder := tracetest.NewSpanRecorder()
		plugin := otelx.New(append(opts, otelx.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))...)
		pool := executortest.NewPool(t, executor.Single(), executor.WithHooks(plugin, hooks.Hooks{
			AfterExecute: func(_ context.Context, task hooks.TaskInfo, r hooks.Result) {
				delays[task.Name()] = append(delays[task.Name()], r.RetryDelay)
			},
		}))
		for _, name := range []string{"first", "second"} {
			err := pool.Execute(ctx, func(context.Context) error { return io.EOF }, executor.Named(name),
				executor.Retry(executor.Backoff{Attempts: 3, First: time.Second}), executor.OnComplete(func(context.Context, error) {}))
			if err != nil {
				t.Fatal(err)
			}
		}
		synctest.Sleep(time.Minute)
		for _, span := range recorder.Ended() {
			spans[span.Name()] = append(spans[span.Name()], span)
		}
	})
	if len(spans) != 2 || len(spans["first"]) != 3 || len(spans["second"]) != 3 {
		t.Fatalf("spans = %v, expected 3 for each of 2 tasks", spans)
	}
	return spans, delays
}

func TestRetry_AttemptsWithoutParentShareOneTrace(t *testing.T) {
	for name, c := range map[string]struct {
		ctx  context.Context
		opts []otelx.Option
	}{
		"default":              {context.Background(), nil},
		"WithNewTraces":        {context.Background(), []otelx.Option{otelx.WithNewTraces()}},
		"invalid span context": {trace.ContextWithSpanContext(context.Background(), trace.SpanContext{}), nil},
	} {
		t.Run(name, func(t *testing.T) {
			spans, _ := recordAttemptSpans(c.ctx, t, c.opts...)
			for taskName, attempts := range spans {
				root := attempts[0].SpanContext()
				if attempts[0].Parent().IsValid() {
					t.Errorf("%s: attempt 1 has a parent, expected a root span", taskName)
				}
				for i, span := range attempts[1:] {
					if span.SpanContext().TraceID() != root.TraceID() || span.Parent().SpanID() != root.SpanID() {
						t.Errorf("%s: attempt %d has the parent %v, expected attempt 1, %v", taskName, i+2, span.Parent(), root)
					}
				}
			}
			if spans["first"][0].SpanContext().TraceID() == spans["second"][0].SpanContext().TraceID() {
				t.Error("two tasks share a trace")
			}
		})
	}
}

func TestRetry_SpanAndHooksReportNextDelay(t *testing.T) {
	spans, hookDelays := recordAttemptSpans(context.Background(), t)
	for taskName, attempts := range spans {
		expected := []time.Duration{attempts[1].StartTime().Sub(attempts[0].EndTime()), attempts[2].StartTime().Sub(attempts[1].EndTime()), 0}
		if !slices.Equal(hookDelays[taskName], expected) {
			t.Errorf("%s: Result.RetryDelay was %v, expected %v", taskName, hookDelays[taskName], expected)
		}
		for i, span := range attempts {
			attributes := attribute.NewSet(span.Attributes()...)
			delay, isPresent := attributes.Value("executor.task.retry_delay")
			if isPresent != (i < 2) || delay.AsFloat64() != expected[i].Seconds() {
				t.Errorf("%s: attempt %d has retry_delay %v (present: %t), expected %v", taskName, i+1, delay.AsFloat64(), isPresent, expected[i])
			}
		}
	}
}
