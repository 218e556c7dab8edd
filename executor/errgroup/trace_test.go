package errgroup_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/otelx"
)

// startTracing observes the process with otelx until the test ends.
func startTracing(t *testing.T) (trace.Tracer, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	startObserving(t, otelx.New(otelx.WithTracerProvider(provider)))
	return provider.Tracer("test"), spans
}

// checkSpanPaths checks the spans that have ended, each given by the names from its root down.
func checkSpanPaths(t *testing.T, spans *tracetest.SpanRecorder, expected ...string) {
	t.Helper()
	byID := map[trace.SpanID]sdktrace.ReadOnlySpan{}
	for _, s := range spans.Started() {
		byID[s.SpanContext().SpanID()] = s
	}
	var got []string
	for _, s := range spans.Ended() {
		path := s.Name()
		for s.Parent().IsValid() {
			s = byID[s.Parent().SpanID()]
			path = s.Name() + " > " + path
		}
		got = append(got, path)
	}
	if !slices.Equal(got, expected) {
		t.Errorf("the spans are\n%q, expected\n%q", got, expected)
	}
}

func backUp(ctx context.Context, tracer trace.Tracer) error {
	g, ctx := errgroup.WithContext(ctx)
	_, span := tracer.Start(ctx, "scan")
	span.End()
	g.GoContext(upload)
	return g.Wait()
}

func upload(ctx context.Context) error {
	g, _ := errgroup.WithName(ctx, "parts")
	g.Go(succeed)
	return g.Wait()
}

func TestObserve_NestsSpansOfGroupsAndFunctions(t *testing.T) {
	tracer, spans := startTracing(t)
	ctx, _ := tracer.Start(t.Context(), "request")
	if err := backUp(ctx, tracer); err != nil {
		t.Fatal(err)
	}
	const group = "request > errgroup_test.backUp"
	checkSpanPaths(t, spans,
		group+" > scan",
		group+" > errgroup_test.upload > parts > errgroup_test.succeed",
		group+" > errgroup_test.upload > parts",
		group+" > errgroup_test.upload",
		group)
}

func TestObserve_ZeroGroupHasOneSpanPerUse(t *testing.T) {
	_, spans := startTracing(t)
	var g errgroup.Group
	for range 2 {
		g.TryGo(succeed)
		_ = g.Wait()
	}
	group := "errgroup_test." + t.Name()
	checkSpanPaths(t, spans, group+" > errgroup_test.succeed", group, group+" > errgroup_test.succeed", group)
}

func TestObserve_AbandonedGroupSpanEndsAtIdleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, spans := startTracing(t)
		errgroup.WithName(t.Context(), "unused")
		g, _ := errgroup.WithName(t.Context(), "abandoned")
		g.Go(func() error { time.Sleep(time.Minute + time.Second/2); return nil })
		time.Sleep(time.Hour)
		durations := map[string]time.Duration{}
		for _, s := range spans.Ended() {
			durations[s.Name()] = s.EndTime().Sub(s.StartTime())
		}
		if unused, ok := durations["unused"]; !ok || unused != 0 || durations["abandoned"] != time.Minute {
			t.Errorf("the spans took %v", durations)
		}
	})
}

func TestGoContext_IsCanceledWithGroup(t *testing.T) {
	for _, observed := range []bool{false, true} {
		if observed {
			startTracing(t)
		}
		g, _ := errgroup.WithContext(t.Context())
		var cause error
		g.TryGoContext(func(ctx context.Context) error { <-ctx.Done(); cause = context.Cause(ctx); return nil })
		g.Go(returnAfter(0, io.EOF))
		if err := g.Wait(); !errors.Is(err, io.EOF) || !errors.Is(cause, io.EOF) {
			t.Errorf("observed: %t, Wait = %v, and the cause is %v", observed, err, cause)
		}
	}
}
