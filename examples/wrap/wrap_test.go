package wrap

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/panjf2000/ants/v2"
	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

const workerCount = 2

// A delegate is a third-party pool, with two workers and no queue.
type delegate struct {
	submit             func(func()) error
	stop               func()
	panicCount         func() uint64 // that the delegate recovered
	errFull, errClosed error
}

func newAntsDelegate(t *testing.T, nonblocking bool) delegate {
	var panicCount atomic.Uint64
	pool, err := ants.NewPool(workerCount, ants.WithNonblocking(nonblocking), ants.WithPanicHandler(func(any) { panicCount.Add(1) }))
	require.NoError(t, err)
	return delegate{pool.Submit, pool.Release, panicCount.Load, ants.ErrPoolOverload, ants.ErrPoolClosed}
}

func newPondDelegate(t *testing.T, nonblocking bool) delegate {
	ctx, cancel := context.WithCancel(t.Context())
	pool := pond.NewPool(workerCount, pond.WithQueueSize(0), pond.WithNonBlocking(nonblocking), pond.WithContext(ctx))
	// StopAndWait would run on a pool of pond's that was created outside the bubble.
	return delegate{pool.Go, cancel, pool.FailedTasks, pond.ErrQueueFull, pond.ErrPoolStopped}
}

// A fixture is a wrapped pool with all three plugins.
type fixture struct {
	delegate delegate
	pool     *executor.Pool
	log      *logtest.Recorder
	registry *prometheus.Registry
	spans    *tracetest.SpanRecorder
	tracing  *sdktrace.TracerProvider
}

const (
	blocking    = false
	nonblocking = true
)

// forEachDelegate runs test in a bubble on ants, and in another on pond.
func forEachDelegate(t *testing.T, isNonblocking bool, test func(*testing.T, *fixture)) {
	for name, newDelegate := range map[string]func(*testing.T, bool) delegate{"ants": newAntsDelegate, "pond": newPondDelegate} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &fixture{
					delegate: newDelegate(t, isNonblocking),
					log:      logtest.New(slog.LevelInfo),
					registry: prometheus.NewRegistry(),
					spans:    tracetest.NewSpanRecorder(),
				}
				defer f.delegate.stop()
				f.tracing = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
				var err error
				f.pool, err = executor.Wrap(name, f.delegate.submit, executor.WithHooks(
					otelx.New(otelx.WithTracerProvider(f.tracing)), promx.New(f.registry), slogx.New(f.log.Logger)))
				require.NoError(t, err)
				defer f.pool.Close()
				test(t, f)
			})
		})
	}
}

// occupyWorkers keeps every worker busy for a second.
func (f *fixture) occupyWorkers(t *testing.T) {
	t.Helper()
	for range workerCount {
		require.NoError(t, f.pool.Execute(t.Context(), sleepTask, executor.Named("sleep")))
	}
	synctest.Wait()
}

func sleepTask(context.Context) error {
	time.Sleep(time.Second)
	return nil
}

func returnValue(context.Context) (int, error) { return 42, nil }
func panicTask(context.Context) (int, error)   { panic("test panic") }

func TestWrap_FailureIsReportedToAllPlugins(t *testing.T) {
	forEachDelegate(t, blocking, func(t *testing.T, f *fixture) {
		ctx, request := f.tracing.Tracer("test").Start(t.Context(), "request")
		require.NoError(t, f.pool.Execute(ctx, func(context.Context) error { return io.EOF }))
		require.NoError(t, f.pool.Wait(ctx))

		f.log.RequireLine(t, "task error lost", logtest.Line{"error": "EOF", "trace_id": request.SpanContext().TraceID(), "worker": nil})
		if spans := f.spans.Ended(); len(spans) == 0 || !spans[0].Parent().Equal(request.SpanContext()) {
			t.Errorf("the task has no span under the request's: %v", spans)
		}
		families, err := f.registry.Gather()
		require.NoError(t, err)
		var lostCount float64
		for _, family := range families {
			switch name := family.GetName(); {
			case name == "executor_errors_lost_total":
				for _, m := range family.GetMetric() {
					lostCount += m.GetCounter().GetValue()
				}
			case strings.HasPrefix(name, "executor_workers"), name == "executor_queue_capacity":
				t.Errorf("%s does not apply to a wrapped pool, but is exported", name)
			}
		}
		if lostCount != 1 {
			t.Errorf("executor_errors_lost_total = %v, expected 1", lostCount)
		}
	})
}

func TestWrap_BatchesAndSchedulesRespectTheDelegatesLimit(t *testing.T) {
	forEachDelegate(t, blocking, func(t *testing.T, f *fixture) {
		start := time.Now()
		sleepFunction := func(ctx context.Context) (int, error) { return 7, sleepTask(ctx) }
		results, err := executor.InvokeAll(t.Context(), f.pool, slices.Repeat([]func(context.Context) (int, error){sleepFunction}, 3*workerCount))
		if err != nil || len(results) != 3*workerCount || results[0].Value != 7 || time.Since(start) != 3*time.Second {
			t.Errorf("InvokeAll = %v, %v after %v", results, err, time.Since(start))
		}

		future, err := executor.Schedule(t.Context(), f.pool, time.Minute, returnValue)
		require.NoError(t, err)
		if actual, err := future.Get(t.Context()); actual != 42 || err != nil || time.Since(start) != 63*time.Second {
			t.Errorf("Get = %v, %v after %v", actual, err, time.Since(start))
		}
	})
}

func TestWrap_RejectionMatchesBothErrors(t *testing.T) {
	forEachDelegate(t, nonblocking, func(t *testing.T, f *fixture) {
		f.occupyWorkers(t)
		_, err := executor.Submit(t.Context(), f.pool, returnValue)
		if !errors.Is(err, f.delegate.errFull) || !errors.Is(err, executor.ErrFull) {
			t.Errorf("Submit = %v", err)
		}
		if heldBy := f.log.RequireLine(t, "task rejected", logtest.Line{"reason": "full"}).String("held_by"); !strings.HasPrefix(heldBy, "sleep") {
			t.Errorf("held_by = %q", heldBy)
		}
		require.NoError(t, f.pool.Close())
		if s := f.pool.Stats(); s.Submitted != workerCount+1 || s.Succeeded != workerCount || s.RejectedBy.Full != 1 {
			t.Errorf("Stats = %+v", s)
		}
	})
}

func TestWrap_PanicDoesNotPropagateToTheDelegate(t *testing.T) {
	forEachDelegate(t, blocking, func(t *testing.T, f *fixture) {
		callGoexit := func(context.Context) (int, error) { runtime.Goexit(); return 0, nil }
		for range 2 * workerCount {
			_, err := executor.Invoke(t.Context(), f.pool, panicTask)
			if p, ok := errors.AsType[*executor.PanicError](err); !ok || p.Value != "test panic" || !strings.Contains(string(p.Stack), "wrap.panicTask") {
				t.Fatalf("Invoke = %v", err)
			}
		}
		if n := f.delegate.panicCount(); n != 0 {
			t.Errorf("the delegate recovered %d panics", n)
		}
		for range 2 * workerCount {
			if _, err := executor.Invoke(t.Context(), f.pool, callGoexit); !errors.As(err, new(*executor.PanicError)) {
				t.Fatalf("Invoke = %v after runtime.Goexit", err)
			}
		}
		f.occupyWorkers(t)
		if s := f.pool.Stats(); s.Running != workerCount {
			t.Errorf("capacity was lost: Stats = %+v", s)
		}
	})
}

func TestWrap_CloseDrainsAndLeavesTheDelegateOpen(t *testing.T) {
	forEachDelegate(t, blocking, func(t *testing.T, f *fixture) {
		f.occupyWorkers(t)
		require.NoError(t, f.pool.Close())
		if s := f.pool.Stats(); s.Succeeded != workerCount || s.State != hooks.StateTerminated {
			t.Errorf("Stats = %+v", s)
		}
		if err := f.pool.Execute(t.Context(), sleepTask); !errors.Is(err, executor.ErrClosed) {
			t.Errorf("Execute = %v", err)
		}
		done := make(chan struct{})
		require.NoError(t, f.delegate.submit(func() { close(done) }))
		<-done
	})
}

func TestWrap_StoppedDelegateRejectsNewTasksAndFinishesRunningOnes(t *testing.T) {
	forEachDelegate(t, blocking, func(t *testing.T, f *fixture) {
		f.occupyWorkers(t)
		future, err := executor.Schedule(t.Context(), f.pool, time.Minute, returnValue)
		require.NoError(t, err)
		blocked := make(chan error)
		go func() { blocked <- f.pool.Execute(t.Context(), sleepTask) }()
		synctest.Wait()

		f.delegate.stop()
		if err := <-blocked; err == nil {
			t.Error("the submit that was waiting succeeded")
		}
		if err := f.pool.Execute(t.Context(), sleepTask); !errors.Is(err, f.delegate.errClosed) {
			t.Errorf("Execute = %v", err)
		}
		if _, err := future.Get(t.Context()); !errors.Is(err, f.delegate.errClosed) {
			t.Errorf("Get of the delayed task = %v", err)
		}
		require.NoError(t, f.pool.Close())
		if s := f.pool.Stats(); s.Succeeded != workerCount || s.Rejected+s.Dropped != 3 {
			t.Errorf("Stats = %+v", s)
		}
	})
}

func TestWrap_QueuedTasksEndOnceWhenEitherPoolStops(t *testing.T) {
	const queuedCount = 5
	for _, stoppedPool := range []string{"pond", "wrapper"} {
		t.Run(stoppedPool, func(t *testing.T) {
			delegate := pond.NewPool(1)
			pool, err := executor.Wrap("pond", delegate.Go, executor.WithHooks(slogx.New(slog.New(slog.DiscardHandler))))
			require.NoError(t, err)
			started, release := make(chan struct{}), make(chan struct{})
			require.NoError(t, pool.Go(func() { close(started); <-release }))
			<-started
			var runCount atomic.Int32
			for range queuedCount {
				require.NoError(t, pool.Go(func() { runCount.Add(1) }))
			}

			var unstarted []executor.Unstarted
			expectedRunCount := queuedCount
			if stoppedPool == "wrapper" {
				unstarted, expectedRunCount = pool.ShutdownNow(), 0
			}
			close(release)
			delegate.StopAndWait()
			if stoppedPool == "pond" {
				if err := pool.Go(func() {}); !errors.Is(err, pond.ErrPoolStopped) {
					t.Errorf("Go = %v", err)
				}
			}
			require.NoError(t, pool.Close())
			if int(runCount.Load()) != expectedRunCount || len(unstarted) != queuedCount-expectedRunCount {
				t.Errorf("of %d tasks, %d ran and %d were returned by ShutdownNow", queuedCount, runCount.Load(), len(unstarted))
			}
		})
	}
}
