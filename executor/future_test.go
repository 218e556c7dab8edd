package executor_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestFuture_ReportsStateWithoutBlocking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		succeeding := submitJob(t, p, returnAfter(time.Second, 7, nil))
		failing := submitJob(t, p, returnAfter(time.Second, 8, errTest))
		checkStates := func(expected ...executor.FutureState) {
			t.Helper()
			checkSlice(t, "states", []executor.FutureState{succeeding.State(), failing.State()}, expected...)
		}
		synctest.Wait()
		checkStates(executor.Running, executor.Pending)
		_, ok := succeeding.Result()
		checkEqual(t, "has a result", ok, false)
		synctest.Sleep(time.Second)
		checkStates(executor.Succeeded, executor.Running)
		synctest.Sleep(time.Second)
		checkStates(executor.Succeeded, executor.Failed)
		r, ok := failing.Result()
		checkEqual(t, "has a result", ok, true)
		checkEqual(t, "Result", r, executor.Result[int]{Value: 8, Err: errTest})
	})
}

func TestGet_ReturnsSameResultToEveryCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submitJob(t, newPool(t), returnAfter(time.Second, 7, errTest))
		get := func(ctx context.Context) {
			v, err := f.Get(ctx)
			checkEqual(t, "value", v, 7)
			checkEqual(t, "error", err, errTest)
		}
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { get(bg) })
			wg.Go(func() { <-f.Done(); get(bg) })
		}
		wg.Wait()
		get(newCanceledContext()) // an available result takes precedence over a done context
	})
}

func TestFuture_ResolvesAfterHooksAndSlotRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hookCalls runCounter
		slowHooks := hooks.Hooks{AfterExecute: func(context.Context, hooks.TaskInfo, hooks.Result) {
			time.Sleep(time.Second)
			hookCalls.increment()
		}}
		p := newPool(t, fixedPoolOptions(1, 0, executor.Abort, executor.WithHooks(slowHooks))...)
		for i := range 200 {
			<-submitJob(t, p, returnOne).Done()
			hookCalls.checkCount(t, i+1)
			checkEqual(t, "Succeeded", p.Stats().Succeeded, uint64(i+1))
		}
	})
}

func TestGet_ReturnsAfterSlotIsFree(t *testing.T) {
	p := newPool(t, fixedPoolOptions(1, 0, executor.Abort)...)
	for range 5000 {
		_, err := submitJob(t, p, returnOne).Get(bg)
		require.NoError(t, err)
	}
}

func TestCancel_RunningTaskResolvesAfterReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submitJob(t, newPool(t), func(ctx context.Context) (int, error) {
			<-ctx.Done()
			time.Sleep(time.Second)
			return 7, nil
		})
		synctest.Wait()
		checkEqual(t, "Cancel", f.Cancel(), false)
		synctest.Sleep(time.Second - 1)
		checkEqual(t, "State", f.State(), executor.Running)
		synctest.Sleep(1)
		r, _ := f.Result()
		checkEqual(t, "Result", r, executor.Result[int]{Value: 7})
	})
}

func TestCancel_HasNoEffectAfterCompletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submitJob(t, newPool(t), returnOne)
		<-f.Done()
		checkEqual(t, "Cancel", f.Cancel(), false)
		require.NoError(t, requireResolved(t, f))
	})
}

func TestCancel_FreesQueueSlotImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 10, executor.Abort)...)
		release := occupyWorkers(t, p, 1)
		const iterationCount = 500
		for range iterationCount {
			var futures []*executor.Future[int]
			for range 10 {
				futures = append(futures, submitJob(t, p, failIfCalled(t)))
			}
			checkErrorIs(t, p.Go(noop), executor.ErrFull)
			for i := range futures {
				f := futures[(i*3+5)%10] // from the middle as well as the ends
				checkEqual(t, "Cancel", f.Cancel(), true)
				checkErrorIs(t, requireResolved(t, f), executor.ErrDropped, context.Canceled)
				checkEqual(t, "second Cancel", f.Cancel(), true)
			}
			checkLoad(t, p, 1, 1, 0)
		}
		last := submitJob(t, p, returnOne)
		release()
		require.NoError(t, requireResolved(t, last))
		checkEqual(t, "canceled", p.Stats().DroppedBy.Canceled, iterationCount*10)
	})
}

func TestCancel_AdmitsBlockedSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		occupyWorkers(t, p, 1)
		f := submitJob(t, p, failIfCalled(t))
		call := startAsync(func() error { return p.Go(noop) })
		requireBlocked(t, call)
		f.Cancel()
		require.NoError(t, requireReturned(t, call))
	})
}

func TestCancel_ReturnsTrueExactlyWhenTaskNeverStarts(t *testing.T) {
	p := newPool(t, executor.WithWorkers(2, 2))
	for range 2000 {
		var ran runCounter
		f := submitJob(t, p, ran.countRun)
		isCanceled := f.Cancel()
		<-f.Done()
		if isCanceled != (ran.Load() == 0) || isCanceled != (f.State() == executor.Dropped) {
			t.Fatalf("Cancel = %v, but the task ran %d times and is %v", isCanceled, ran.Load(), f.State())
		}
	}
}

func TestGet_TimeoutDoesNotAffectTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submitJob(t, newPool(t), func(ctx context.Context) (int, error) {
			time.Sleep(time.Minute)
			return 7, ctx.Err()
		})
		_, err := f.Get(newTimeoutContext(t, time.Second))
		checkErrorIs(t, err, context.DeadlineExceeded)
		v, err := f.Get(bg)
		require.NoError(t, err)
		checkEqual(t, "value", v, 7)
	})
}

// A linear search for each waiter would make this test take many seconds.
func TestGet_ScalesToManyWaitersWithTimeouts(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		waiterCount := scaleCount(30_000)
		f := submitJob(t, newPool(t), returnAfter(time.Minute, 7, nil))
		var timedOut, succeeded runCounter
		for i := range waiterCount {
			go func() {
				isClosed(f.Done())
				ctx, cancel := context.WithTimeout(bg, time.Duration(2*i+1)*time.Minute/time.Duration(waiterCount))
				defer cancel()
				if v, _ := f.Get(ctx); v == 7 {
					succeeded.increment()
				} else {
					timedOut.increment()
				}
			}()
		}
		synctest.Sleep(time.Minute)
		timedOut.checkCount(t, waiterCount/2)
		succeeded.checkCount(t, waiterCount/2)
	})
}

func TestResult_IsAvailableOnceDoneIsClosed(t *testing.T) {
	p := newPool(t, executor.Fixed(1))
	for ctx := newTimeoutContext(t, 200*time.Millisecond); ctx.Err() == nil; {
		f := submitJob(t, p, returnOne)
		for done := f.Done(); !isClosed(done); { // polls, to observe the close at once
			if runtime.GOMAXPROCS(0) == 1 {
				<-done
			}
		}
		if _, isDone := f.Result(); !isDone {
			t.Fatal("Result reported false after Done was closed")
		}
	}
}

// These errors would say that the task did not run, and may be resubmitted.
func TestGet_OfUnfinishedTaskOmitsACauseThatMeansNotExecuted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submitJob(t, newPool(t), waitForCancel)
		for _, cause := range []error{executor.ErrFull, executor.ErrClosed, executor.ErrDropped} {
			ctx, cancel := context.WithCancelCause(bg)
			cancel(cause)
			_, err := f.Get(ctx)
			checkEqual(t, "error", err, context.Canceled)
		}
	})
}
