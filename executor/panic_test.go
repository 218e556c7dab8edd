package executor_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

func panicJob(context.Context) (int, error) { panic("test panic") }

func goexitJob(context.Context) (int, error) {
	runtime.Goexit()
	return 0, nil
}

// crashes has a job for each way to end without returning.
var crashes = map[string]job{
	"panic":     panicJob,
	"Goexit":    goexitJob,
	"nil panic": func(context.Context) (int, error) { panic(nil) },
	"panic during Goexit": func(ctx context.Context) (int, error) {
		defer func() { panic("test panic") }()
		return goexitJob(ctx)
	},
}

func TestPanicError_HasValueAndStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := executor.Invoke(bg, newPool(t), panicJob)
		value, stack := requirePanicError(t, err)
		checkEqual(t, "Value", value, "test panic")
		if !strings.Contains(stack, "executor_test.panicJob") {
			t.Errorf("the stack does not name the function:\n%s", stack)
		}
	})
}

func TestPanicError_MatchesErrorValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		_, err := executor.Invoke(bg, p, func(context.Context) (int, error) { panic(context.Canceled) })
		checkErrorIs(t, err, context.Canceled)
		rec.checkEvents(t, "AfterExecute", "panic")
	})
}

func TestPanic_DoesNotReduceCapacity(t *testing.T) {
	for name, crash := range crashes {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t, fixedPoolOptions(2, 0, executor.Abort)...)
			for range 10 {
				_, err := submitJob(t, p, crash).Get(bg)
				requirePanicError(t, err)
			}
			occupyWorkers(t, p, 2)()
			require.NoError(t, p.Close())
			checkEqual(t, "panics", p.Stats().FailedBy.Panic, 10)
			checkEqual(t, "workers stopped", len(rec.filterEvents("WorkerStopped")), len(rec.filterEvents("WorkerStarted")))
		})
	}
}

func TestPanic_DoesNotStopDrainDuringShutdown(t *testing.T) {
	for name, crash := range crashes {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Single())
			release := occupyWorkers(t, p, 1)
			var ran runCounter
			for range 5 {
				require.NoError(t, p.Go(func() { _, _ = crash(bg) }))
				require.NoError(t, p.Go(ran.increment))
			}
			closing := startAsync(p.Close)
			release()
			require.NoError(t, requireReturned(t, closing))
			ran.checkCount(t, 5)
			checkEqual(t, "Lost", p.Stats().Lost, 5)
		})
	}
}

func TestPanic_UnderCallerRunsIsCountedAndPoolCloses(t *testing.T) {
	for name, crash := range crashes {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t, fixedPoolOptions(1, 0, executor.CallerRuns)...)
			release := occupyWorkers(t, p, 1)
			startAsync(func() error { return p.Execute(bg, toTask(crash)) }) // Goexit ends this goroutine
			rec.checkEvents(t, "AfterExecute", "panic")
			requirePanicError(t, rec.requireSingleEvent(t, "Lost").err)
			release()
			require.NoError(t, requireReturned(t, startAsync(p.Close)))
		})
	}
}

// A panickingError panics in every method when it is a nil pointer.
type panickingError struct{ inner error }

func (e *panickingError) Error() string { return e.inner.Error() }
func (e *panickingError) Unwrap() error { return e.inner }

func TestExecute_ErrorWithPanickingMethodsIsHandled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := logtest.Default(t)
		p := newPoolWithDefaultLog(t, executor.Single())
		require.NoError(t, p.Execute(bg, func(context.Context) error { return (*panickingError)(nil) }))
		// The pool unwraps an error only when the context is done.
		require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
			<-ctx.Done()
			return (*panickingError)(nil)
		}, executor.Timeout(1)))
		require.NoError(t, p.Go(noop))
		require.NoError(t, p.Close())
		s := p.Stats()
		checkSlice(t, "failed, lost, succeeded, workers", []uint64{s.Failed, s.Lost, s.Succeeded, s.Started}, 2, 2, 1, 1)
		checkEqual(t, "lines logged", len(log.Lines()), 2)
	})
}

func TestGoexit_ReplacesWorkerImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		submitJob(t, p, goexitJob)
		synctest.Wait()
		checkLoad(t, p, 1, 0, 0)
	})
}
