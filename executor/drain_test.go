package executor_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

func TestClose_FinishesSubtasksOfAcceptedTasks(t *testing.T) {
	t.Parallel()
	for name, run := range batches {
		check := func(t *testing.T, p *executor.Pool) {
			var ran runCounter
			for range 100 {
				require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
					time.Sleep(time.Second)
					return run(ctx, p, repeatJob(10, ran.countRun))
				}))
			}
			require.NoError(t, p.Close())
			ran.checkCount(t, 1000)
			checkSlice(t, "rejected, lost", []uint64{p.Stats().Rejected, p.Stats().Lost}, 0, 0)
		}
		runSynctest(t, name, func(t *testing.T) { check(t, newPool(t, fixedPoolOptions(4, 100, executor.Block)...)) })
		runSynctest(t, name+" when wrapped", func(t *testing.T) {
			p, _ := newWrappedPool(t, runOnGoroutine)
			check(t, p)
		})
	}
}

func TestShutdown_AcceptsOnlyCallsFromOwnTasks(t *testing.T) {
	type call = func(context.Context, *executor.Pool) error
	calls := map[string]call{
		"Invoke": func(ctx context.Context, p *executor.Pool) error {
			return callsWithoutHandle["Invoke"](ctx, p, returnOne)
		},
		"Submit": func(ctx context.Context, p *executor.Pool) error {
			return awaitFuture(executor.Submit(ctx, p, returnOne))
		},
		"InvokeAll": func(ctx context.Context, p *executor.Pool) error {
			return callsWithoutHandle["InvokeAll"](ctx, p, returnOne)
		},
		"Execute": func(ctx context.Context, p *executor.Pool) error { return p.Execute(ctx, succeed) },
		"Schedule": func(ctx context.Context, p *executor.Pool) error {
			return awaitFuture(executor.Schedule(ctx, p, time.Second, returnOne))
		},
		"Repeat": func(ctx context.Context, p *executor.Pool) error {
			_, err := p.Repeat(ctx, executor.FixedRate(0, time.Second), succeed)
			return err
		},
	}
	awaitedCalls := map[string]bool{"Invoke": true, "Submit": true, "InvokeAll": true}
	allButRepeat := map[string]bool{"Invoke": true, "Submit": true, "InvokeAll": true, "Execute": true, "Schedule": true}
	drain, shutdown := func(p *executor.Pool) { _ = p.Drain(newCanceledContext()) }, func(p *executor.Pool) { _ = p.Shutdown(newCanceledContext()) }
	for name, c := range map[string]struct {
		stops         []func(*executor.Pool)
		acceptedCalls map[string]bool
	}{
		"Shutdown":             {[]func(*executor.Pool){shutdown}, awaitedCalls},
		"Drain":                {[]func(*executor.Pool){drain}, allButRepeat},
		"Drain, then Shutdown": {[]func(*executor.Pool){drain, shutdown}, awaitedCalls},
		"Shutdown, then Drain": {[]func(*executor.Pool){shutdown, drain}, awaitedCalls},
		"ShutdownNow":          {[]func(*executor.Pool){drain, func(p *executor.Pool) { p.ShutdownNow() }}, nil},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, other := newPool(t, executor.Fixed(2)), newPool(t)
			finishedTaskCtx, err := executor.Invoke(bg, p, returnContext)
			require.NoError(t, err)
			checkCalls := func(ctx context.Context, from string, acceptedCalls map[string]bool) {
				for label, call := range calls {
					if err := call(context.WithoutCancel(ctx), p); acceptedCalls[label] && err != nil || !acceptedCalls[label] && !errors.Is(err, executor.ErrClosed) {
						t.Errorf("%s from %s returned %v", label, from, err)
					}
				}
			}
			runAsPoolTask(t, p, func(ctx context.Context) error {
				for _, stop := range c.stops {
					stop(p)
				}
				checkCalls(bg, "a task", c.acceptedCalls)
				checkEqual(t, "Go is accepted", p.Go(noop) == nil, c.acceptedCalls["Execute"])
				var wg sync.WaitGroup
				wg.Go(func() { checkCalls(ctx, "a goroutine with the task's context", c.acceptedCalls) })
				wg.Go(func() { checkCalls(finishedTaskCtx, "a goroutine with the context of a task that has ended", nil) })
				wg.Go(func() { checkCalls(bg, "an external goroutine", nil) })
				wg.Add(1)
				require.NoError(t, other.Go(func() {
					defer wg.Done()
					checkCalls(ctx, "a task of another pool, with the task's context", c.acceptedCalls)
				}))
				wg.Wait()
				return nil
			})
		})
	}
}

func TestClose_KeepsBlockedSubtaskSubmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Block)...)
		release := occupyWorkers(t, p, 1)
		parent := submitJob(t, p, func(ctx context.Context) (int, error) { return 0, awaitFuture(executor.Submit(ctx, p, returnOne)) })
		synctest.Wait()
		closing := startAsync(p.Close)
		checkEqual(t, "Blocked", p.Stats().Blocked, 1)
		release()
		require.NoError(t, errors.Join(requireResolved(t, parent), requireReturned(t, closing)))
	})
}

func TestDrain_FinishesChainOfScheduledTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var ran runCounter
		var step job
		step = func(ctx context.Context) (_ int, err error) {
			if ran.Add(1) < 10 {
				_, err = executor.Schedule(ctx, p, time.Minute, step)
			}
			return 0, err
		}
		submitJob(t, p, step)
		require.NoError(t, p.Drain(bg))
		ran.checkCount(t, 10)
	})
}

func TestShutdown_ReturnsEarlyWhenDelayedTaskExceedsDeadline(t *testing.T) {
	for name, stop := range map[string]func(*executor.Pool, context.Context) error{
		"Shutdown": (*executor.Pool).Shutdown, "Drain": (*executor.Pool).Drain,
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, logs := newPoolWithDefaultLog(t), logtest.Default(t)
			startTime := time.Now()
			submitJob(t, p, returnAfter(time.Second, 0, nil))
			shortDelayed := scheduleJob(t, p, 5*time.Second, returnAfter(time.Second, 0, nil))
			longDelayed := scheduleJob(t, p, 12*time.Hour, failIfCalled(t))
			checkErrorIs(t, stop(p, newTimeoutContext(t, 30*time.Second)), context.DeadlineExceeded)
			checkEqual(t, "elapsed", time.Since(startTime), 6*time.Second)
			require.NoError(t, requireResolved(t, shortDelayed))
			checkEqual(t, "state of the remaining task", longDelayed.State(), executor.Pending)
			logs.RequireLine(t, "shutdown waits for delayed tasks", nil)
		})
	}
}

func TestClose_ReportsShutdownDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		release := occupyWorkers(t, p, 1)
		scheduleJob(t, p, time.Hour, returnOne)
		closing := startAsync(p.Close)
		synctest.Sleep(time.Minute)
		rec.checkEvents(t, "ShutdownDelayed")
		release()
		synctest.Sleep(time.Hour)
		rec.checkEvents(t, "ShutdownDelayed", "59m0s")
		require.NoError(t, requireReturned(t, closing))
	})
}

func TestShutdown_IgnoresDelayedTaskOfCanceledCaller(t *testing.T) {
	runSingleThreaded(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		caller, cancel := context.WithCancel(bg)
		_, err := executor.Schedule(caller, p, time.Hour, failIfCalled(t), executor.Attached())
		require.NoError(t, err)
		cancel()
		require.NoError(t, p.Shutdown(newTimeoutContext(t, time.Second)))
		rec.checkEvents(t, "ShutdownDelayed")
	})
}
