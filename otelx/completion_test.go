package otelx_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/otelx"
)

// checkReceivedFailureSpan checks that a failing task, which submit passes to the pool
// under a request's span, has one failed child span and no span for a lost error.
func checkReceivedFailureSpan(t *testing.T, submit func(context.Context, *executor.Pool, executor.Task, executor.TaskOption) error) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	pool := executortest.NewPool(t, executor.WithHooks(otelx.New(otelx.WithTracerProvider(provider))))
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")
	err := submit(ctx, pool, func(context.Context) error { return io.EOF }, executor.Named("send"))
	if closeErr := pool.Close(); !errors.Is(err, io.EOF) || closeErr != nil {
		t.Errorf("received %v and Close returned %v, expected io.EOF and nil", err, closeErr)
	}
	spans := recorder.Ended()
	if len(spans) != 1 {
		t.Fatalf("%d spans have ended, expected 1", len(spans))
	}
	if s := spans[0]; s.Name() != "send" || s.Status().Code != codes.Error || !s.Parent().Equal(request.SpanContext()) {
		t.Errorf("the span %q has status %v and parent %v, expected a failed \"send\" that is a child of the request", s.Name(), s.Status(), s.Parent().SpanID())
	}
}

func TestInvokeTask_FailureIsOneChildSpanOfCaller(t *testing.T) {
	checkReceivedFailureSpan(t, func(ctx context.Context, pool *executor.Pool, task executor.Task, name executor.TaskOption) error {
		return pool.InvokeTask(ctx, task, name)
	})
}

func TestOnComplete_FailureIsOneSpanAndCallbackSharesTrace(t *testing.T) {
	checkReceivedFailureSpan(t, func(ctx context.Context, pool *executor.Pool, task executor.Task, name executor.TaskOption) error {
		result := make(chan error, 1)
		err := pool.Execute(ctx, task, name, executor.OnComplete(func(callbackCtx context.Context, err error) {
			if actual, expected := trace.SpanContextFromContext(callbackCtx).TraceID(), trace.SpanContextFromContext(ctx).TraceID(); actual != expected {
				t.Errorf("the callback's context has the trace %v, expected %v", actual, expected)
			}
			result <- err
		}))
		if err != nil {
			return err
		}
		return <-result
	})
}
