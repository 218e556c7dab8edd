package otelx_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

const topicKey = attribute.Key("topic")

var producerSpan = trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})

func withConsumerOptions(ctx context.Context) context.Context {
	return otelx.ContextWithSpanOptions(ctx, trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(topicKey.String("orders")), trace.WithLinks(trace.Link{SpanContext: producerSpan}))
}

// checkConsumerOptions checks that count spans have the name, and that each has all of the options or none.
func (f *fixture) checkConsumerOptions(name string, count int, isExpected bool) {
	f.Helper()
	spans := f.getSpans(name)
	if len(spans) != count {
		f.Errorf("%d spans are named %q, expected %d", len(spans), name, count)
	}
	for _, s := range spans {
		hasKind, hasAttribute := s.SpanKind() == trace.SpanKindConsumer, getAttribute(s, topicKey) == "orders"
		hasLink := slices.ContainsFunc(s.Links(), func(l sdktrace.Link) bool { return l.SpanContext.Equal(producerSpan) })
		if hasKind != isExpected || hasAttribute != isExpected || hasLink != isExpected {
			f.Errorf("%s: kind %t, attribute %t, link %t, expected %t", name, hasKind, hasAttribute, hasLink, isExpected)
		}
	}
}

func TestContextWithSpanOptions_SkipsSubtasks(t *testing.T) {
	f := newFixture(t)
	pool, other := newPool(t, "p", f.newPlugin()), newPool(t, "other", f.newPlugin())
	runTask(withConsumerOptions(t.Context()), t, pool, func(ctx context.Context) error {
		derived, cancel := context.WithCancel(ctx)
		defer cancel()
		group := executor.NewGroup(ctx, other)
		group.Go(noopTask, executor.Named("subtask"))
		return errors.Join(
			group.Wait(),
			pool.Execute(ctx, noopTask, executor.Named("subtask")),
			pool.Execute(derived, noopTask, executor.Named("subtask")),
			pool.Execute(withConsumerOptions(ctx), noopTask, executor.Named("subtask with options")),
			errors.New("failed"),
		)
	}, executor.Named("task"))
	f.checkConsumerOptions("task", 1, true)
	f.checkConsumerOptions("subtask", 3, false)
	f.checkConsumerOptions("subtask with options", 1, true)
	f.checkConsumerOptions("lost error", 1, false)
	if links := f.requireSpan("subtask with options").Links(); len(links) != 1 {
		t.Errorf("the subtask has %d links, expected only its own", len(links))
	}
}

func TestContextWithSpanOptions_AppliesToEveryTaskSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool, ctx := newPool(t, "p", f.newPlugin()), withConsumerOptions(t.Context())
		runTask(ctx, t, pool, func(context.Context) error { return errors.New("failed") },
			executor.Named("attempt"), executor.Retry(executor.Backoff{Attempts: 3}))
		group := executor.NewGroup(ctx, pool)
		group.Go(noopTask, executor.Named("member"))
		require.NoError(t, group.Wait())
		_, err := pool.Repeat(ctx, executor.FixedRate(time.Second, time.Second), noopTask, executor.Named("run"))
		require.NoError(t, err)
		synctest.Sleep(2 * time.Second)
		require.NoError(t, pool.Close())
		if err := pool.Execute(ctx, noopTask, executor.Named("rejected")); !errors.Is(err, executor.ErrClosed) {
			t.Fatalf("Execute returned %v, expected ErrClosed", err)
		}

		for name, count := range map[string]int{"attempt": 3, "member": 1, "run": 2, "rejected": 1} {
			f.checkConsumerOptions(name, count, true)
		}
		for _, s := range f.spans.Ended() {
			if getAttribute(s, "executor.batch.kind") != "" {
				f.checkConsumerOptions(s.Name(), 1, false)
			}
		}
	})
}

func TestContextWithSpanOptions_AccumulatesAndIgnoresOtherOptions(t *testing.T) {
	f := newFixture(t)
	ctx, request := f.startRequest()
	ctx = otelx.ContextWithSpanOptions(withConsumerOptions(ctx),
		trace.WithAttributes(attribute.String("partition", "7")), trace.WithNewRoot(), trace.WithTimestamp(time.Unix(1, 0)))
	runTask(ctx, t, newPool(t, "p", f.newPlugin()), noopTask, executor.Named("task"))
	f.checkConsumerOptions("task", 1, true)
	f.checkSpan(f.requireSpan("task"), request.SpanContext(), attrs{"partition": "7", "executor.pool.name": "p"})
	if start := f.requireSpan("task").StartTime(); start.Unix() == 1 {
		t.Errorf("the span starts at %v, expected the task's start", start)
	}
}

// A topicSampler samples the spans that start with topicKey.
type topicSampler struct{ sdktrace.Sampler }

func (topicSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, topicKey.String("orders")) {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}

func TestContextWithSpanOptions_IsVisibleToSampler(t *testing.T) {
	f := newFixture(t)
	f.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans), sdktrace.WithSampler(topicSampler{sdktrace.NeverSample()}))
	pool := newPool(t, "p", f.newPlugin())
	runTask(withConsumerOptions(t.Context()), t, pool, noopTask, executor.Named("task"))
	runTask(t.Context(), t, pool, noopTask, executor.Named("task"))
	f.checkConsumerOptions("task", 1, true)
}
