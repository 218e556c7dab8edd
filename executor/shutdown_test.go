package executor_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestWait_ReturnsWhenNothingIsQueuedOrRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		require.NoError(t, p.Wait(bg))
		scheduleJob(t, p, time.Hour, returnOne) // not waited for
		release := occupyWorkers(t, p, 3)
		checkErrorIs(t, p.Wait(newTimeoutContext(t, time.Second)), context.DeadlineExceeded)
		call := startAsync(func() error { return p.Wait(bg) })
		requireBlocked(t, call)
		release()
		require.NoError(t, requireReturned(t, call))
		require.NoError(t, p.Go(noop))
	})
}

func TestShutdown_FinishesAcceptedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		checkNotCanceled := func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			return 0, ctx.Err()
		}
		submitJob(t, p, checkNotCanceled)
		submitJob(t, p, checkNotCanceled)
		scheduleJob(t, p, time.Minute, checkNotCanceled)
		call := startAsync(func() error { return p.Shutdown(bg) })
		synctest.Sleep(time.Minute + time.Second - 1)
		requireBlocked(t, call)
		checkEqual(t, "State", p.Stats().State, hooks.StateShuttingDown)
		checkEqual(t, "Terminated", isClosed(p.Terminated()), false)
		synctest.Sleep(1)
		require.NoError(t, requireReturned(t, call))
		checkEqual(t, "Terminated", isClosed(p.Terminated()), true)
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 3)
	})
}

func TestShutdown_EveryPolicyReturnsErrClosed(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(1, 1, policy)...)
		release := occupyWorkers(t, p, 2)
		checkRejects := func() {
			checkErrorIs(t, p.Go(noop), executor.ErrClosed)
			checkErrorIs(t, p.Execute(bg, succeed), executor.ErrClosed)
			_, err := executor.Submit(bg, p, returnOne)
			checkErrorIs(t, err, executor.ErrClosed)
			_, err = executor.Invoke(bg, p, returnOne)
			checkErrorIs(t, err, executor.ErrClosed)
			_, err = executor.Schedule(bg, p, time.Second, returnOne)
			checkErrorIs(t, err, executor.ErrClosed)
			_, err = p.Repeat(bg, executor.FixedRate(0, time.Second), succeed)
			checkErrorIs(t, err, executor.ErrClosed)
		}
		startAsync(p.Close)
		checkRejects()
		release()
		checkRejects()
		s := p.Stats()
		checkSlice(t, "closed, succeeded, dropped", []uint64{s.RejectedBy.Closed, s.Succeeded, s.Dropped}, 12, 2, 0)
	})
}

func TestShutdown_RejectsBlockedSubmitters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		occupyWorkers(t, p, 2)
		blocked := startAsync(func() error { return p.Execute(bg, toTask(failIfCalled(t))) })
		startAsync(p.Close)
		checkErrorIs(t, requireReturned(t, blocked), executor.ErrClosed)
		rec.checkEvents(t, "Rejected", "closed")
	})
}

func TestShutdown_ConcurrentSubmitsRunOnceOrGetErrClosed(t *testing.T) {
	for range 50 {
		p := newPool(t, fixedPoolOptions(4, 8, executor.Block)...)
		var accepted, ran atomic.Int32
		var wg sync.WaitGroup
		started := make(chan struct{})
		for range 8 {
			wg.Go(func() {
				for {
					err := p.Go(func() {
						if ran.Add(1) == 100 {
							close(started)
						}
					})
					if err != nil {
						checkErrorIs(t, err, executor.ErrClosed)
						return
					}
					accepted.Add(1)
				}
			})
		}
		<-started
		require.NoError(t, p.Close())
		atClose := ran.Load()
		wg.Wait()
		checkSlice(t, "accepted, ran", []int32{accepted.Load(), ran.Load()}, atClose, atClose)
	}
}

func TestShutdown_TimeoutReportsRemainingTasksAndIsRepeatable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		<-submitJob(t, p, returnError).Done()
		release := occupyWorkers(t, p, 3)
		for range 3 {
			scheduleJob(t, p, time.Minute, returnOne)
		}
		err := p.Shutdown(newTimeoutContext(t, time.Second))
		checkErrorIs(t, err, context.DeadlineExceeded)
		for _, expected := range []string{"1 running", "2 queued", "3 delayed"} {
			if !strings.Contains(err.Error(), expected) {
				t.Errorf("%q does not contain %q", err, expected)
			}
		}
		rec.checkEvents(t, "Lost", "unread")
		checkEqual(t, "Queued", rec.requireSingleEvent(t, "ShutdownTimedOut").stats.Queued, 2)

		release()
		require.NoError(t, p.Shutdown(bg))
		require.NoError(t, p.Shutdown(newCanceledContext()))
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 6)
		rec.checkEvents(t, "Lost", "unread")
		rec.requireSingleEvent(t, "ShutdownBegan")
	})
}

func TestClose_EveryCallWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		release := occupyWorkers(t, p, 1)
		a, b := startAsync(p.Close), startAsync(p.Close)
		requireBlocked(t, a)
		requireBlocked(t, b)
		release()
		require.NoError(t, errors.Join(requireReturned(t, a), requireReturned(t, b), p.Close()))
		rec.requireSingleEvent(t, "Terminated")
	})
}

func TestClose_WaitsForCallerRunsTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.CallerRuns)...)
		release := occupyWorkers(t, p, 1)
		startAsync(func() error { return p.Execute(bg, toTask(waitForCancel)) })
		release()
		waiting, closing := startAsync(func() error { return p.Wait(bg) }), startAsync(p.Close)
		requireBlocked(t, waiting)
		requireBlocked(t, closing)
		p.ShutdownNow()
		require.NoError(t, errors.Join(requireReturned(t, waiting), requireReturned(t, closing)))
	})
}

func TestShutdownNow_CancelsRunningTasksWithoutWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(5, 5))
		release := occupyWorkers(t, p, 1)
		f := submitJob(t, p, waitForCancel)
		require.NoError(t, p.Execute(bg, toTask(waitForCancel)))
		require.NoError(t, p.Execute(newTimeoutContext(t, time.Hour), toTask(waitForCancel)))
		require.NoError(t, p.Execute(newTimeoutContext(t, time.Hour), toTask(waitForCancel), executor.Attached()))
		synctest.Wait()
		checkEqual(t, "unstarted", len(p.ShutdownNow()), 0)
		synctest.Wait()
		checkErrorIs(t, requireResolved(t, f), context.Canceled)
		checkEqual(t, "canceled", p.Stats().FailedBy.Canceled, 4)
		checkEqual(t, "Terminated", isClosed(p.Terminated()), false)
		release()
		checkEqual(t, "Terminated", isClosed(p.Terminated()), true)
	})
}

func TestShutdownNow_ReturnsRunnableTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		occupyWorkers(t, p, 1)
		ctx := context.WithValue(bg, contextKey("trace"), "abc")
		var order syncSlice[string]
		newRecordingJob := func(name string) job {
			return func(ctx context.Context) (int, error) {
				order.add(name)
				checkEqual(t, "value", ctx.Value(contextKey("trace")), "abc")
				return 0, errTest
			}
		}
		delayed, err := executor.Schedule(ctx, p, time.Hour, newRecordingJob("delayed"), executor.Named("delayed"))
		require.NoError(t, err)
		require.NoError(t, p.Go(func() { order.add("go") }))
		require.NoError(t, p.Execute(ctx, toTask(newRecordingJob("execute")), executor.Named("execute")))
		queued, err := executor.Submit(ctx, p, newRecordingJob("submit"), executor.Named("submit"))
		require.NoError(t, err)

		unstarted := p.ShutdownNow()
		checkErrorIs(t, requireResolved(t, queued), executor.ErrDropped)
		checkErrorIs(t, requireResolved(t, delayed), executor.ErrDropped)
		rec.checkEvents(t, "Dropped", "stopped", "stopped", "stopped", "stopped")
		checkEqual(t, "second ShutdownNow", len(p.ShutdownNow()), 0)

		var labels []string
		var errs []error
		for _, u := range unstarted {
			require.NoError(t, u.Context.Err())
			labels, errs = append(labels, u.Info.Label), append(errs, u.Run(u.Context))
		}
		checkSlice(t, "labels", labels, "", "execute", "submit", "delayed")
		checkSlice(t, "order", order.snapshot(), "go", "execute", "submit", "delayed")
		checkSlice(t, "errors", errs, nil, errTest, errTest, errTest)
		checkErrorIs(t, requireResolved(t, queued), executor.ErrDropped)
	})
}

func TestShutdownNow_ReturnsDelayedTasksByDueTimeWithoutSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Abort)...)
		occupyWorkers(t, p, 1)
		for _, d := range []time.Duration{time.Hour, time.Second, time.Minute} {
			scheduleJob(t, p, d, failIfCalled(t), executor.Named(d.String()))
		}
		series := startSeries(t, p, executor.FixedRate(0, time.Second), toTask(failIfCalled(t)))
		synctest.Sleep(time.Second)
		var labels []string
		for _, u := range p.ShutdownNow() {
			labels = append(labels, u.Info.Label)
		}
		checkSlice(t, "labels", labels, "1s", "1m0s", "1h0m0s")
		checkEqual(t, "Done", isClosed(series.Done()), true)
	})
}

func TestShutdown_DoneContextSucceedsOnIdlePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(4), executor.WithHooks(hooks.Hooks{
			WorkerStopped: func(hooks.Worker, hooks.Stop) { time.Sleep(time.Nanosecond) },
		}))
		p.Prestart()
		synctest.Wait()
		require.NoError(t, p.Shutdown(newCanceledContext()))
		checkEqual(t, "terminated", isClosed(p.Terminated()), true)
		rec.checkEvents(t, "ShutdownTimedOut")
	})
}

func TestShutdown_DoneContextDoesNotWait(t *testing.T) {
	for name, newBusyPool := range map[string]func(*testing.T) *executor.Pool{
		"for a task": func(t *testing.T) *executor.Pool {
			p := newPool(t)
			occupyWorkers(t, p, 1)
			return p
		},
		"for the wrapped executor": func(t *testing.T) *executor.Pool {
			wait, _ := newLatch(t)
			p, _ := newWrappedPool(t, func(f func()) error {
				wait()
				return runOnGoroutine(f)
			})
			f := scheduleJob(t, p, 0, failIfCalled(t))
			synctest.Wait()
			f.Cancel()
			return p
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newBusyPool(t)
			checkErrorIs(t, requireReturned(t, startAsync(func() error { return p.Shutdown(newCanceledContext()) })), context.Canceled)
		})
	}
}

func TestShutdown_RejectsDespiteFreeQueueCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		scheduleJob(t, p, time.Second, returnOne)
		occupyWorkers(t, p, 2)
		startAsync(p.Close)
		checkErrorIs(t, p.Go(noop), executor.ErrClosed)
		synctest.Sleep(time.Second) // the delayed task is enqueued
		checkErrorIs(t, p.Go(noop), executor.ErrClosed)
	})
}

func TestShutdown_KeepsWorkersForDelayedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		p.Prestart()
		scheduleJob(t, p, time.Second, returnOne)
		require.NoError(t, p.Close())
		checkEqual(t, "Started", p.Stats().Started, 1)
	})
}

func TestClose_WaitsForSlowHookOnCallerGoroutine(t *testing.T) {
	for name, c := range map[string]struct {
		policy executor.Policy
		call   func(*executor.Pool) error
	}{
		"rejected as full":      {executor.Abort, func(p *executor.Pool) error { return p.Go(noop) }},
		"rejected once blocked": {executor.Block, func(p *executor.Pool) error { return p.Go(noop) }},
		"canceled": {executor.Block, func(p *executor.Pool) error {
			f, err := executor.Schedule(bg, p, time.Hour, returnOne)
			if err == nil {
				f.Cancel()
			}
			return err
		}},
	} {
		runSynctest(t, name, func(t *testing.T) {
			slowHook := func(context.Context, hooks.TaskInfo, hooks.Failure) { time.Sleep(time.Minute) }
			p := newPool(t, fixedPoolOptions(1, 0, c.policy, executor.WithHooks(hooks.Hooks{Rejected: slowHook, Dropped: slowHook}))...)
			release := occupyWorkers(t, p, 1)
			startAsync(func() error { return c.call(p) })
			closing := startAsync(p.Close)
			release()
			requireBlocked(t, closing)
			synctest.Sleep(time.Minute)
			require.NoError(t, requireReturned(t, closing))
		})
	}
}

func TestDrain_RejectsContextOfFinishedTask(t *testing.T) {
	for name, opts := range map[string][]executor.TaskOption{"plain": nil, "keyed": {executor.Serial("k")}} {
		for exitKind, end := range map[string]func(){"returns": noop, "exits": runtime.Goexit} {
			runSynctest(t, name+"/"+exitKind, func(t *testing.T) {
				p := newPool(t, executor.Fixed(2))
				var retained context.Context
				require.NoError(t, p.Execute(context.WithValue(bg, contextKey("k"), 1), func(ctx context.Context) error {
					retained = ctx
					end()
					return nil
				}, opts...))
				require.NoError(t, p.Wait(bg))
				release := occupyWorkers(t, p, 1)
				drained := startAsync(func() error { return p.Drain(bg) })
				checkErrorIs(t, p.Execute(retained, succeed), executor.ErrClosed)
				release()
				require.NoError(t, requireReturned(t, drained))
			})
		}
	}
}
