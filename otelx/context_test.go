package otelx_test

import (
	"context"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

func measureLiveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

type userKey struct{}

func TestTaskContext_SelfResubmittingTaskUsesBoundedMemory(t *testing.T) {
	newPluginOption := func(sampler sdktrace.Sampler, opts ...otelx.Option) executor.Option {
		traces := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler))
		return executor.WithHooks(otelx.New(append(opts, otelx.WithTracerProvider(traces))...))
	}
	alwaysSample, neverSample := sdktrace.AlwaysSample(), sdktrace.NeverSample()
	for name, c := range map[string]struct {
		generationCount int
		pool            []executor.Option
		task            []executor.TaskOption
	}{
		"unsampled":   {100_000 / sizeDivisor, []executor.Option{newPluginOption(neverSample)}, nil},
		"sampled":     {10_000, []executor.Option{newPluginOption(alwaysSample)}, nil},
		"options":     {10_000, []executor.Option{newPluginOption(alwaysSample, otelx.WithNewTraces(), otelx.WithProfileLabels())}, nil},
		"two plugins": {10_000, []executor.Option{newPluginOption(neverSample), newPluginOption(neverSample)}, nil},
		"timeout":     {10_000, []executor.Option{newPluginOption(neverSample)}, []executor.TaskOption{executor.Timeout(1 << 50)}},
	} {
		t.Run(name, func(t *testing.T) {
			pool, err := executor.New("p", append(c.pool, executor.Single())...)
			require.NoError(t, err)
			defer pool.Close()
			var n int
			var initialHeap int64
			var resubmit executor.Task
			resubmit = func(ctx context.Context) error {
				switch n++; n {
				case 100:
					initialHeap = measureLiveHeap()
				case 10_000, c.generationCount: // check early too: with a context chain, the full count would take hours
					if growth := measureLiveHeap() - initialHeap; growth > 200_000 || ctx.Value(userKey{}) != "kept" {
						t.Errorf("generation %d: grew by %d bytes; the caller's value is %v; expected at most 200000 and kept", n, growth, ctx.Value(userKey{}))
						return nil
					}
				}
				if n == c.generationCount {
					return nil
				}
				return pool.Execute(ctx, resubmit, c.task...)
			}
			runTask(context.WithValue(t.Context(), userKey{}, "kept"), t, pool, resubmit)
			if n != c.generationCount {
				t.Errorf("%d generations, expected %d", n, c.generationCount)
			}
		})
	}
}

func TestSpan_IsChildOfPreviousGeneration(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin())
	var n int
	var resubmit executor.Task
	resubmit = func(ctx context.Context) error {
		if n++; n == 5 {
			return nil
		}
		return pool.Execute(ctx, resubmit)
	}
	ctx, request := f.startRequest()
	runTask(ctx, t, pool, resubmit)
	parent := request.SpanContext()
	for _, s := range f.spans.Ended() {
		f.checkSpan(s, parent, nil)
		parent = s.SpanContext()
	}
	if actual := len(f.spans.Ended()); actual != 5 {
		t.Errorf("%d spans, expected 5", actual)
	}
}

func TestTaskContext_DerivingStartsNoGoroutine(t *testing.T) {
	pool := newPool(t, "p", newFixture(t).newPlugin())
	for _, opts := range [][]executor.TaskOption{nil, {executor.Attached()}, {executor.Timeout(1 << 50)}} {
		future, err := executor.Submit(t.Context(), pool, func(ctx context.Context) (int, error) {
			before := runtime.NumGoroutine()
			for range 100 {
				_, cancel := context.WithCancel(ctx)
				defer cancel()
			}
			return runtime.NumGoroutine() - before, nil
		}, opts...)
		require.NoError(t, err)
		if started, err := future.Get(t.Context()); started > 50 || err != nil {
			t.Errorf("%d goroutines started with error %v, expected at most 50 and nil", started, err)
		}
	}
}

// getGoroutineLabels returns the pprof labels of the calling goroutine.
func getGoroutineLabels() string {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	for entry := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(entry, "otelx_test.getGoroutineLabels") {
			_, labels, _ := strings.Cut(entry, "# labels: ")
			labels, _, _ = strings.Cut(labels, "\n")
			return labels
		}
	}
	return "not in the profile"
}

func newLabelCheckTask(t *testing.T, expected string) executor.Task {
	return func(context.Context) error {
		if actual := getGoroutineLabels(); actual != expected {
			t.Errorf("pprof labels %s, expected %s", actual, expected)
		}
		return nil
	}
}

func TestWithProfileLabels_AreScopedToTask(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin(otelx.WithProfileLabels()))
	ctx := pprof.WithLabels(t.Context(), pprof.Labels("user", "u"))
	runTask(ctx, t, pool, newLabelCheckTask(t, `{"pool":"p", "task":"a", "user":"u"}`), executor.Named("a"))
	runTask(t.Context(), t, pool, newLabelCheckTask(t, `{"pool":"p", "task":"b"}`), executor.Named("b"))

	// With one worker, the inner task runs inline in the slot of the outer.
	runTask(t.Context(), t, pool, func(ctx context.Context) error {
		_, err := executor.Invoke(ctx, pool, func(context.Context) (int, error) { return 0, nil })
		if err != nil {
			t.Error(err)
		}
		return newLabelCheckTask(t, `{"pool":"p", "task":"outer"}`)(ctx)
	}, executor.Named("outer"))

	runTask(ctx, t, newPool(t, "off", f.newPlugin()), newLabelCheckTask(t, `{"user":"u"}`))
}

func TestWithProfileLabels_ClearsLabelsOfWrappedWorker(t *testing.T) {
	queue := make(chan func())
	defer close(queue)
	go func() {
		for run := range queue {
			run()
		}
	}()
	pool, err := executor.Wrap("p", func(run func()) error { queue <- run; return nil },
		executor.WithHooks(newFixture(t).newPlugin(otelx.WithProfileLabels())))
	require.NoError(t, err)
	defer pool.Close()
	runTask(t.Context(), t, pool, newLabelCheckTask(t, `{"pool":"p", "task":"a"}`), executor.Named("a"))
	after := make(chan string)
	queue <- func() { after <- getGoroutineLabels() }
	if labels := <-after; labels != "" {
		t.Errorf("the worker retained the labels %s, expected none", labels)
	}
}

func TestCallerRuns_PreservesCallerSpanAndLabels(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin(otelx.WithProfileLabels()), executor.WithQueue(0, executor.CallerRuns))
	release := make(chan struct{})
	defer close(release)
	require.NoError(t, pool.Go(func() { <-release }))

	ctx, request := f.startRequest()
	pprof.Do(ctx, pprof.Labels("route", "/"), func(context.Context) {
		require.NoError(t, pool.Execute(ctx, panicTask, executor.Named("inline"))) // ctx lacks the labels
		_ = newLabelCheckTask(t, `{"route":"/"}`)(ctx)
	})
	f.checkSpan(f.requireSpan("inline"), request.SpanContext(), attrs{"executor.worker.id": "", "error.type": "panic"})
	if !trace.SpanFromContext(ctx).IsRecording() {
		t.Error("the request's span was ended")
	}
	request.End()
	if s := f.requireSpan("request"); len(s.Attributes()) > 0 || len(s.Events()) > 0 || s.Status() != (sdktrace.Status{}) {
		t.Errorf("the request's span has %v, %v, %v; expected no attributes, events or status", s.Attributes(), s.Events(), s.Status())
	}
}
