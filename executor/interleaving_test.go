package executor_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// These tests act between two consecutive steps of the pool. Each passes under any goroutine
// schedule, and is arranged so that the problematic interleaving is likely.

// runSingleThreaded runs f in several bubbles with GOMAXPROCS=1. A goroutine that is woken
// then does not run until its waker blocks, and the last to be woken runs first.
func runSingleThreaded(t *testing.T, f func(*testing.T)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 20 {
		synctest.Test(t, f)
	}
}

// An interceptingContext runs a callback once, just after the next call of Value or Done.
type interceptingContext struct {
	context.Context
	afterValue, afterDone chan func()
}

func newInterceptingContext(ctx context.Context) interceptingContext {
	return interceptingContext{ctx, make(chan func(), 1), make(chan func(), 1)}
}

func runPendingCallback(c <-chan func()) {
	select {
	case f := <-c:
		f()
	default:
	}
}

func (c interceptingContext) Value(key any) any {
	defer runPendingCallback(c.afterValue)
	return c.Context.Value(key)
}

func (c interceptingContext) Done() <-chan struct{} {
	defer runPendingCallback(c.afterDone)
	return c.Context.Done()
}

func TestBlock_WakesSubmitterWhenCapacityFreesDuringWorkerWakeup(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Block)...)
		occupyWorkers(t, p, 1)
		p.Prestart()
		synctest.Wait()
		wait, _ := newLatch(t)
		require.NoError(t, p.Go(wait))
		go func() { checkEqual(t, "Tune", p.Tune(executor.WithQueue(1, executor.Block)), nil) }()
		startTime := time.Now()
		require.NoError(t, p.Execute(newTimeoutContext(t, time.Hour), succeed))
		checkEqual(t, "waited", time.Since(startTime), 0)
	})
}

func TestBlock_SubmitterIsOvertakenAtMostOnce(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		occupyWorkers(t, p, 1)
		queued := submitJob(t, p, failIfCalled(t))
		blocked := startAsync(func() error { return p.Go(noop) })
		for overtaken := 0; ; overtaken++ {
			queued.Cancel()
			var err error
			if queued, err = executor.Submit(newCanceledContext(), p, failIfCalled(t)); err != nil {
				break
			}
			if overtaken > 0 {
				t.Fatal("the blocked submitter was overtaken twice")
			}
			synctest.Wait()
		}
		require.NoError(t, requireReturned(t, blocked))
		checkEqual(t, "Blocked", p.Stats().Blocked, 0)
	})
}

func TestSchedule_DueTaskDoesNotOvertakeBlockedSubmitter(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		occupyWorkers(t, p, 1)
		queued := submitJob(t, p, failIfCalled(t))
		blocked := startAsync(func() error { return p.Go(noop) })
		queued.Cancel()
		scheduleJob(t, p, 0, failIfCalled(t))
		require.NoError(t, requireReturned(t, blocked))
	})
}

func TestSchedule_NewTaskDoesNotOvertakeDueTask(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Abort)...)
		p.Prestart()
		synctest.Wait()
		waitForSchedule, signalScheduled := newLatch(t)
		wait, _ := newLatch(t)
		var due *executor.Future[int]
		require.NoError(t, p.Go(func() {
			defer signalScheduled()
			checkEqual(t, "Go", p.Go(func() { // this worker takes it before the other wakes
				waitForSchedule()
				checkErrorIs(t, p.Go(wait), executor.ErrFull)
				wait()
			}), nil)
			due = scheduleJob(t, p, 0, waitForCancel)
		}))
		synctest.Wait()
		checkEqual(t, "the due task", due.State(), executor.Running)
	})
}

func TestKeepAlive_SkipsAssignedWorker(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2), executor.WithCoreTimeout(true), executor.WithKeepAlive(time.Second))
		p.Prestart()
		synctest.Wait()
		time.Sleep(time.Second)
		submitJob(t, p, waitForCancel)
		submitJob(t, p, waitForCancel)
		go noop() // makes the keep-alive timer run before the woken worker
		synctest.Wait()
		checkLoad(t, p, 2, 2, 0)
	})
}

func TestMaxWait_TaskDequeuedAtExpiryDoesNotRun(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithMaxWait(time.Second))
		submitJob(t, p, returnAfter(time.Second, 0, nil))
		require.NoError(t, p.Execute(bg, toTask(failIfCalled(t))))
		require.NoError(t, p.Wait(bg))
	})
}

func TestWrap_TaskCalledAfterCallerCancellationDoesNotRun(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		var run func()
		p, rec := newWrappedPool(t, func(f func()) error {
			run = f
			return nil
		})
		caller, cancel := context.WithCancel(bg)
		require.NoError(t, p.Execute(caller, toTask(failIfCalled(t)), executor.Attached()))
		cancel()
		run()
		synctest.Wait()
		rec.checkEvents(t, "Dropped", "canceled")
	})
}

func TestGet_ConcurrentWakeAndCancelDoesNotAffectLaterCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		for range 30 {
			f := scheduleJob(t, p, time.Hour, failIfCalled(t))
			ctx, cancel := context.WithCancel(bg)
			intercepting := newInterceptingContext(ctx)
			intercepting.afterDone <- func() {
				f.Cancel()
				cancel()
			}
			_, err := f.Get(intercepting)
			checkErrorIs(t, err, executor.ErrDropped)
		}
	})
}

func TestShutdownNow_CancelsStartingTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		release := occupyWorkers(t, p, 1)
		caller := newInterceptingContext(t.Context())
		f, err := executor.Submit(caller, p, waitForCancel)
		require.NoError(t, err)
		// A worker reads the pprof labels after it has claimed the task, and before it publishes
		// it as running.
		caller.afterValue <- func() { checkEqual(t, "unstarted tasks", len(p.ShutdownNow()), 0) }
		release()
		checkErrorIs(t, requireResolved(t, f), context.Canceled)
	})
}

func TestBatch_MemberSubmittedDuringCancellationIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(bg)
		p, _ := newWrappedPool(t, func(func()) error { // accepts the task, and never runs it
			cancel()
			time.Sleep(time.Nanosecond)
			return nil
		})
		batch := startAsync(func() error { return batches["InvokeAll"](ctx, p, []job{failIfCalled(t)}) })
		synctest.Sleep(1)
		checkErrorIs(t, requireReturned(t, batch), executor.ErrDropped, context.Canceled)
	})
}
