package executor_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

type submitFunc = func(func()) error

func runOnGoroutine(f func()) error {
	go f()
	return nil
}

func runOnCallerDirectly(f func()) error {
	f()
	return nil
}

// newChannelExecutor starts one worker that receives from a channel until the test ends.
func newChannelExecutor(t *testing.T) submitFunc {
	jobs := make(chan func(), 100)
	t.Cleanup(func() { close(jobs) })
	go func() {
		for f := range jobs {
			f()
		}
	}()
	return func(f func()) error {
		jobs <- f
		return nil
	}
}

func newWrappedPool(t *testing.T, submit submitFunc, opts ...executor.Option) (*executor.Pool, *recorder) {
	t.Helper()
	rec := new(recorder)
	p, err := executor.Wrap("test", submit, append(opts, executor.WithHooks(rec))...)
	require.NoError(t, err)
	return registerCleanupCheck(t, p), rec
}

func forEachWrappedPool(t *testing.T, f func(*testing.T, *executor.Pool, *recorder)) {
	for name, backend := range map[string]func(*testing.T) submitFunc{
		"channel":     newChannelExecutor,
		"go":          func(*testing.T) submitFunc { return runOnGoroutine },
		"direct call": func(*testing.T) submitFunc { return runOnCallerDirectly },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newWrappedPool(t, backend(t))
			f(t, p, rec)
		})
	}
}

func TestWrap_ReportsEveryOutcome(t *testing.T) {
	forEachWrappedPool(t, func(t *testing.T, p *executor.Pool, rec *recorder) {
		v, err := executor.Invoke(bg, p, returnAfter(time.Second, 7, nil))
		require.NoError(t, err)
		checkEqual(t, "value", v, 7)
		e := rec.requireSingleEvent(t, "AfterExecute")
		checkEqual(t, "Ran", e.result.Ran, time.Second)
		checkEqual(t, "Worker", e.task.Worker, hooks.Worker{})

		_, err = executor.Invoke(bg, p, panicJob)
		requirePanicError(t, err)
		_, err = executor.Invoke(bg, p, waitForCancel, executor.Timeout(time.Second))
		checkErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, p.Execute(bg, fail))
		require.NoError(t, p.Wait(bg))
		submitJob(t, p, returnError)
		require.NoError(t, p.Close())
		checkErrorIs(t, p.Go(noop), executor.ErrClosed)

		rec.checkEvents(t, "AfterExecute", "success", "panic", "timeout", "error", "error")
		rec.checkEvents(t, "Lost", "unhandled", "unread")
		rec.checkEvents(t, "WorkerStarted")
		rec.requireSingleEvent(t, "Terminated")
	})
}

func TestWrap_RunsBatches(t *testing.T) {
	for name, run := range batches {
		t.Run(name, func(t *testing.T) {
			forEachWrappedPool(t, func(t *testing.T, p *executor.Pool, _ *recorder) {
				var ran runCounter
				require.NoError(t, run(bg, p, repeatJob(200, ran.countRun)))
				ran.checkCount(t, 200)
			})
		})
	}
}

func TestWrap_RunsScheduledTasks(t *testing.T) {
	forEachWrappedPool(t, func(t *testing.T, p *executor.Pool, _ *recorder) {
		task, starts := newTimedTask()
		startSeries(t, p, executor.FixedRate(time.Second, 10*time.Second), task)
		scheduleJob(t, p, time.Minute, func(ctx context.Context) (int, error) { return 0, task(ctx) })
		synctest.Sleep(25 * time.Second)
		require.NoError(t, p.Close())
		checkSlice(t, "starts", starts.snapshot(), 1, 11, 21, 60)
	})
}

func TestWrap_ShutdownWaitsForRunningTask(t *testing.T) {
	forEachWrappedPool(t, func(t *testing.T, p *executor.Pool, rec *recorder) {
		startAsync(func() error { return p.Execute(bg, toTask(waitForCancel)) })
		checkLoad(t, p, 0, 1, 0)
		checkErrorIs(t, p.Shutdown(newTimeoutContext(t, time.Hour)), context.DeadlineExceeded)
		rec.requireSingleEvent(t, "Stuck")
		p.ShutdownNow()
		require.NoError(t, p.Close())
		rec.checkEvents(t, "AfterExecute", "canceled")
	})
}

func TestWrap_SubmitErrorIsRejection(t *testing.T) {
	for name, c := range map[string]struct {
		submit   submitFunc
		reason   string
		expected []error
	}{
		"error":  {func(func()) error { return errTest }, "full", []error{errTest, executor.ErrFull}},
		"panic":  {func(func()) error { panic(errTest) }, "full", []error{errTest, executor.ErrFull}},
		"closed": {func(func()) error { return errors.Join(errTest, executor.ErrClosed) }, "closed", []error{errTest, executor.ErrClosed}},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newWrappedPool(t, c.submit)
			checkErrorIs(t, p.Go(noop), c.expected...)
			rec.checkEvents(t, "Rejected", c.reason)
			checkLoad(t, p, 0, 0, 0)

			f := scheduleJob(t, p, time.Second, failIfCalled(t))
			startSeries(t, p, executor.FixedRate(time.Second, time.Second), toTask(failIfCalled(t)))
			synctest.Sleep(3 * time.Second)
			checkErrorIs(t, requireResolved(t, f), executor.ErrDropped, errTest)
			checkEqual(t, "Dropped", p.Stats().Dropped, 1+3)
			for _, run := range batches {
				checkErrorIs(t, run(bg, p, []job{failIfCalled(t)}), errTest)
			}
		})
	}
}

func TestWrap_SubmitErrorWithPanickingMethodsIsRejection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newWrappedPool(t, func(func()) error { return (*fs.PathError)(nil) })
		checkErrorIs(t, p.Go(noop), executor.ErrFull)
		rec.checkEvents(t, "Rejected", "full")
		checkLoad(t, p, 0, 0, 0)
	})
}

func TestWrap_CanceledQueuedTaskNeverRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := newChannelExecutor(t)
		p, rec := newWrappedPool(t, backend)
		release := occupyWorkers(t, p, 1)
		first := submitJob(t, p, failIfCalled(t))
		second := submitJob(t, p, failIfCalled(t), executor.Named("second"))
		checkLoad(t, p, 0, 1, 2)
		checkEqual(t, "Cancel", first.Cancel(), true)
		synctest.Sleep(time.Second)
		checkSlice(t, "Queued", formatAges(p.Snapshot(10).Queued), "second 1s on 0")
		unstarted := p.ShutdownNow()
		if len(unstarted) != 1 || unstarted[0].Info.Name() != "second" {
			t.Errorf("ShutdownNow = %+v", unstarted)
		}
		checkErrorIs(t, requireResolved(t, first), executor.ErrDropped)
		checkErrorIs(t, requireResolved(t, second), executor.ErrDropped)
		release()
		require.NoError(t, p.Close())
		rec.checkEvents(t, "Dropped", "canceled", "stopped")

		var ran runCounter
		require.NoError(t, backend(ran.increment)) // Close did not stop the wrapped executor
		synctest.Wait()
		ran.checkCount(t, 1)
	})
}

func TestWrap_QueueSkipsDroppedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newWrappedPool(t, newChannelExecutor(t))
		release := occupyWorkers(t, p, 1)
		submitJob(t, p, failIfCalled(t)).Cancel()
		require.NoError(t, p.Execute(newTimeoutContext(t, time.Second), toTask(failIfCalled(t)), executor.Attached()))
		last := submitJob(t, p, returnOne)
		synctest.Sleep(time.Second)
		checkLoad(t, p, 0, 1, 1)
		release()
		require.NoError(t, requireResolved(t, last))
		checkLoad(t, p, 0, 0, 0)
		rec.checkEvents(t, "Dropped", "canceled", "expired")
	})
}

func TestWrap_TaskRunsOnceIfCalledTwice(t *testing.T) {
	p, _ := newWrappedPool(t, func(f func()) error { f(); f(); return nil })
	var ran runCounter
	require.NoError(t, p.Go(ran.increment))
	ran.checkCount(t, 1)
}

func TestWrap_GoexitResolvesFuture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newWrappedPool(t, runOnGoroutine)
		_, err := executor.Invoke(bg, p, goexitJob)
		requirePanicError(t, err)
	})
}

func TestWrap_RejectsSizingOptions(t *testing.T) {
	p, _ := newWrappedPool(t, runOnCallerDirectly, executor.WithUnreadAfter(time.Second), executor.WithStuckAfter(time.Hour))
	require.NoError(t, p.Tune(executor.WithMaxDelayed(5)))
	checkEqual(t, "Settings", p.Stats().Settings,
		hooks.Settings{Wrapped: true, MaxDelayed: 5, MaxPendingRetries: 5, UnreadAfter: time.Second, StuckAfter: time.Hour})
	checkEqual(t, "Prestart", p.Prestart(), 0)
	if _, err := p.WaitRoom(bg); err == nil {
		t.Error("WaitRoom succeeded")
	}
	for i, opt := range (options{
		executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Block), executor.WithKeepAlive(time.Second),
		executor.WithCoreTimeout(false), executor.WithEagerGrowth(true), executor.WithMaxWait(time.Second),
		executor.Fixed(1), executor.Single(), executor.Cached(1), executor.PerTask(1),
	}) {
		if _, err := executor.Wrap("test", runOnCallerDirectly, opt); err == nil || p.Tune(opt) == nil {
			t.Errorf("option %d was accepted", i)
		}
	}
}

func TestWrap_RejectsNilSubmitFunction(t *testing.T) {
	if _, err := executor.Wrap("test", nil); err == nil {
		t.Error("Wrap accepted a nil submit function")
	}
}

func TestWrap_NestedRetriesFinish(t *testing.T) {
	for name, call := range waitingCalls {
		for delegateName, delegate := range map[string]submitFunc{"direct call": runOnCallerDirectly, "go": runOnGoroutine} {
			for _, depth := range []int{2, 20} {
				forEachTraffic(t, fmt.Sprint(name, "/", delegateName, "/", depth), func(t *testing.T, addTraffic func(*executor.Pool)) {
					p, _ := newWrappedPool(t, delegate)
					addTraffic(p)
					var callNested func(ctx context.Context, depth int) error
					callNested = func(ctx context.Context, depth int) error {
						if depth == 0 {
							return nil
						}
						return call(ctx, p, []job{func(ctx context.Context) (int, error) {
							if executor.Attempt(ctx) == 1 {
								return 0, errTest
							}
							return 0, callNested(ctx, depth-1)
						}}, withAttempts(2, time.Second))
					}
					require.NoError(t, callNested(newTimeoutContext(t, time.Minute), depth))
					checkEqual(t, "Retried", p.Stats().Retried, uint64(depth))
				})
			}
		}
	}
}

func TestWrap_DelayedTaskCanAwaitAnotherOnADirectCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newWrappedPool(t, runOnCallerDirectly)
		outer := scheduleJob(t, p, time.Second, func(ctx context.Context) (int, error) {
			return scheduleJob(t, p, time.Second, returnOne).Get(ctx)
		})
		synctest.Sleep(2 * time.Second)
		require.NoError(t, requireResolved(t, outer))
	})
}

// The awaited retry becomes due while the delegate blocks for an earlier task.
func TestWrap_PassesAnAwaitedRetryToTheDelegate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		semaphore := make(chan struct{}, 2)
		var submitCount atomic.Int64
		p, err := executor.Wrap("test", func(run func()) error {
			submitCount.Add(1)
			semaphore <- struct{}{}
			go func() { run(); <-semaphore }()
			return nil
		})
		require.NoError(t, err)
		require.NoError(t, p.InvokeTask(bg, func(ctx context.Context) error {
			scheduleJob(t, p, time.Second, returnAfter(time.Minute, 0, nil))
			scheduleJob(t, p, time.Second, returnAfter(time.Minute, 0, nil))
			return p.InvokeTask(ctx, func(ctx context.Context) error {
				if executor.Attempt(ctx) == 1 {
					return executor.RetryAfter(errTest, 5*time.Second)
				}
				return nil
			}, executor.Retry(executor.Backoff{Attempts: 2}))
		}))
		require.NoError(t, p.Close())
		checkEqual(t, "calls of the delegate", submitCount.Load(), 5)
	})
}
