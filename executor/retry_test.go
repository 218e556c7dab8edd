package executor_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func withAttempts(n int, first time.Duration) executor.TaskOption {
	return executor.Retry(executor.Backoff{Attempts: n, First: first})
}

// succeedOnAttempt returns a job that fails before the nth attempt.
func succeedOnAttempt(n int) job {
	return func(ctx context.Context) (int, error) {
		if executor.Attempt(ctx) < n {
			return 0, errTest
		}
		return executor.Attempt(ctx), nil
	}
}

func TestRetry_CountsAsOneTaskWithOneOutcome(t *testing.T) {
	check := func(t *testing.T, p *executor.Pool, rec *recorder) {
		got, err := executor.Invoke(t.Context(), p, succeedOnAttempt(3), withAttempts(5, time.Second))
		require.NoError(t, err)
		checkEqual(t, "attempt", got, 3)
		require.NoError(t, p.Execute(bg, fail, withAttempts(2, time.Second)))
		require.NoError(t, p.Wait(bg))

		var seen []string
		for _, e := range rec.filterEvents("AfterExecute") {
			seen = append(seen, fmt.Sprint(e.task.Attempt, e.result.Retry, e.result.Lost))
		}
		checkSlice(t, "attempt, Retry, Lost", seen, "1 true false", "2 true false", "3 false false", "1 true false", "2 false true")
		s := p.Stats()
		checkSlice(t, "submitted, succeeded, failed, lost, retried", []uint64{s.Submitted, s.Succeeded, s.Failed, s.Lost, s.Retried}, 2, 1, 1, 1, 3)
	}
	runSynctest(t, "own workers", func(t *testing.T) {
		p, rec := newRecordedPool(t)
		check(t, p, rec)
	})
	forEachWrappedPool(t, check)
}

func TestRetry_AppliesToBatchesAndSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, twoAttempts, fn := newPool(t), withAttempts(2, time.Second), succeedOnAttempt(2)
		g, c := executor.NewGroup(bg, p), executor.NewCompletion[int](bg, p)
		g.Go(toTask(fn), twoAttempts)
		_, errAll := executor.InvokeAll(bg, p, repeatJob(3, fn), twoAttempts)
		_, errAny := executor.InvokeAny(bg, p, repeatJob(1, fn), twoAttempts)
		series, errSeries := p.Repeat(bg, executor.FixedDelay(0, time.Minute), toTask(fn), twoAttempts)
		require.NoError(t, errors.Join(g.Wait(), errAll, errAny, errSeries, awaitFuture(c.Submit(fn, twoAttempts)), awaitFuture(executor.Schedule(bg, p, 1, fn, twoAttempts))))
		synctest.Sleep(90 * time.Second)
		series.Stop()
		s := p.Stats()
		checkSlice(t, "succeeded, retried, failed", []uint64{s.Succeeded, s.Retried, s.Failed}, 9, 9, 0)
	})
}

func TestRetry_DelayDoublesUpToMaxWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var last time.Time
		var waits []time.Duration
		_, _ = executor.Invoke(bg, p, func(ctx context.Context) (int, error) {
			if executor.Attempt(ctx) > 1 {
				waits = append(waits, time.Since(last))
			}
			last = time.Now()
			return 0, errTest
		}, executor.Retry(executor.Backoff{Attempts: 200, First: time.Second, Max: 10 * time.Second}))
		distinct := map[time.Duration]bool{}
		for i, got := range waits {
			limit := time.Duration(min(10, math.Pow(2, float64(i)))) * time.Second
			if distinct[got] = true; got < limit/2 || got > limit {
				t.Errorf("delay %d was %v, expected 50%% to 100%% of %v", i+1, got, limit)
			}
		}
		if len(waits) != 199 || len(distinct) < 190 {
			t.Errorf("%d delays, %d of them distinct; expected 199 and at least 190", len(waits), len(distinct))
		}
	})
}

func TestRetry_SkipsNonRetryableErrors(t *testing.T) {
	newFailingJob := func(err error) job { return returnAfter(0, 0, err) }
	for name, c := range map[string]struct {
		fn      job
		backoff executor.Backoff
	}{
		"a panic":                      {fn: panicJob},
		"a permanent error":            {fn: newFailingJob(executor.Permanent(errTest))},
		"a wrapped permanent error":    {fn: newFailingJob(fmt.Errorf("sending: %w", executor.Permanent(errTest)))},
		"If returns false":             {fn: returnError, backoff: executor.Backoff{If: func(err error) bool { return err != errTest }}}, //nolint:errorlint // If gets the unwrapped error
		"If panics":                    {fn: returnError, backoff: executor.Backoff{If: func(error) bool { panic("test panic") }}},
		"back-off past the deadline":   {fn: returnError, backoff: executor.Backoff{First: 2 * time.Hour}},
		"RetryAfter past the deadline": {fn: newFailingJob(executor.RetryAfter(errTest, time.Hour))},
		"the caller's deadline":        {fn: waitForCancel},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t)
			c.backoff.Attempts = 3
			_, err := executor.Invoke(newTimeoutContext(t, time.Hour), p, c.fn, executor.Retry(c.backoff))
			if err == nil || errors.Is(err, executor.ErrDropped) || rec.requireSingleEvent(t, "AfterExecute").result.Retry {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRetryAfter_OverridesBackoffAndIsUnwrapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startTime := time.Now()
		_, err := executor.Invoke(bg, newPool(t), returnAfter(0, 0, executor.RetryAfter(errTest, time.Minute)),
			executor.Retry(executor.Backoff{Attempts: 3, First: time.Second, Max: time.Second}))
		checkEqual(t, "error", err, errTest)
		checkEqual(t, "elapsed", time.Since(startTime), 2*time.Minute)
		checkSlice(t, "wrappers of a nil error", []error{executor.Permanent(nil), executor.RetryAfter(nil, 1)}, nil, nil)
		checkEqual(t, "Attempt outside a task", executor.Attempt(bg), 1)
	})
}

func TestRetry_TimeoutAppliesToEachAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		startTime := time.Now()
		checkErrorIs(t, awaitFuture(submitJob(t, p, waitForCancel, executor.Timeout(time.Second), withAttempts(3, 0)), nil), context.DeadlineExceeded)
		checkEqual(t, "elapsed", time.Since(startTime), 3*time.Second)
		rec.checkEvents(t, "AfterExecute", "timeout", "timeout", "timeout")
	})
}

func TestRetry_KeepsKeyPermitAndReleasesWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		var order syncSlice[string]
		require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
			order.add("retried")
			return toTask(succeedOnAttempt(3))(ctx)
		}, executor.Serial("k"), withAttempts(3, time.Minute)))
		require.NoError(t, p.Execute(bg, newAppendTask(&order, "successor"), executor.Serial("k")))
		require.NoError(t, p.Execute(bg, newAppendTask(&order, "other")))
		checkWaitingFor(t, p, hooks.Waits{Key: 1, Backoff: 1})
		checkLoad(t, p, 1, 0, 1)
		require.NoError(t, p.Close())
		checkSlice(t, "order", order.snapshot(), "retried", "other", "retried", "retried", "successor")
		checkEqual(t, "Lost", p.Stats().Lost, 0)
	})
}

func TestRetry_CancellationBetweenAttemptsEndsTaskImmediately(t *testing.T) {
	for name, cancel := range map[string]func(*executor.Pool, *executor.Future[int], context.CancelFunc){
		"Cancel": func(_ *executor.Pool, f *executor.Future[int], _ context.CancelFunc) {
			checkEqual(t, "Cancel", f.Cancel(), false)
		},
		"the caller's context": func(_ *executor.Pool, _ *executor.Future[int], cancel context.CancelFunc) { cancel() },
		"ShutdownNow":          func(p *executor.Pool, _ *executor.Future[int], _ context.CancelFunc) { p.ShutdownNow() },
	} {
		for phase, delay := range map[string]time.Duration{"in the hooks": time.Second / 2, "in back-off": time.Minute} {
			runSynctest(t, name+" "+phase, func(t *testing.T) {
				p, rec := newRecordedPool(t, executor.WithHooks(hooks.Hooks{
					AfterExecute: func(context.Context, hooks.TaskInfo, hooks.Result) { time.Sleep(time.Second) },
				}))
				caller, cancelCaller := context.WithCancel(bg)
				defer cancelCaller()
				f, err := executor.Submit(caller, p, returnError, executor.Attached(), executor.Serial("k"), withAttempts(2, time.Hour))
				require.NoError(t, err)
				synctest.Sleep(delay)
				cancel(p, f, cancelCaller)
				synctest.Sleep(2 * time.Second)
				checkHasRun(t, requireResolved(t, f), context.Canceled)
				checkEqual(t, "state", f.State(), executor.Failed)
				rec.checkEvents(t, "AfterExecute", "error", "canceled")
				rec.checkEvents(t, "Dropped")
				if name != "ShutdownNow" {
					require.NoError(t, awaitFuture(submitJob(t, p, returnOne, executor.Serial("k")), nil))
				}
			})
		}
	}
}

func TestRetry_CancelAppliesToLaterAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		f := submitJob(t, p, func(ctx context.Context) (int, error) {
			if executor.Attempt(ctx) > 1 {
				<-ctx.Done()
			}
			return 0, errTest
		}, withAttempts(5, 0))
		synctest.Wait()
		f.Cancel()
		synctest.Wait()
		checkHasRun(t, requireResolved(t, f), context.Canceled)
		rec.checkEvents(t, "AfterExecute", "error", "error")
	})
}

func TestRetry_UsesAtMostHalfOfWorkersUnderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(5))
		var retrying concurrencyTracker
		for range 40 {
			require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
				if executor.Attempt(ctx) == 1 {
					return executor.RetryAfter(errTest, time.Second/2)
				}
				retrying.sleepOneSecond()
				return nil
			}, withAttempts(2, 0), executor.Priority(executor.High)))
		}
		for range 20 {
			require.NoError(t, p.Execute(bg, newSleepTask(time.Second)))
		}
		synctest.Sleep(5 * time.Second)
		checkEqual(t, "concurrent retries while new tasks are queued", retrying.getPeak(), 3)
		require.NoError(t, p.Wait(bg))
		checkEqual(t, "concurrent retries afterwards", retrying.getPeak(), 5)
	})
}

// failOnce returns a task whose second attempt is due after exactly delay, and runs task.
func failOnce(delay time.Duration, task executor.Task) executor.Task {
	return func(ctx context.Context) error {
		if executor.Attempt(ctx) == 1 {
			return executor.RetryAfter(errTest, delay)
		}
		return task(ctx)
	}
}

func TestRetry_TaskInBackoffDoesNotCountAsRunningForItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		limit := executor.Limit("k", 4)
		for range 3 {
			require.NoError(t, p.Execute(bg, failOnce(time.Hour, succeed), limit, withAttempts(2, 0)))
		}
		checkWaitingFor(t, p, hooks.Waits{Backoff: 3})
		release := occupyWorkers(t, p, 1)
		var order syncSlice[string]
		require.NoError(t, p.Execute(bg, newAppendTask(&order, "keyed"), limit))
		require.NoError(t, p.Execute(bg, newAppendTask(&order, "plain")))
		release()
		checkSlice(t, "order", order.snapshot(), "keyed", "plain")
	})
}

func TestRetry_DueAttemptsUseNoQueueSlot(t *testing.T) {
	const queueSize = 4
	unlimited := limiterFunc(func(context.Context) error { return nil })
	for name, opt := range map[string]executor.TaskOption{"plain": {}, "keyed": executor.Limit("k", 1000), "paced": executor.Paced(unlimited)} {
		for _, retryCount := range []int{4, 40} {
			t.Run(fmt.Sprint(name, "/", retryCount), func(t *testing.T) {
				forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
					p := newPool(t, fixedPoolOptions(1, queueSize, policy, executor.WithMaxPendingRetries(100))...)
					var retried runCounter
					for range retryCount {
						require.NoError(t, p.Execute(bg, failOnce(time.Second, toTask(retried.countRun)), opt, withAttempts(2, 0)))
						synctest.Wait()
					}
					release := occupyWorkers(t, p, 1)
					synctest.Sleep(time.Second)
					capacity, err := p.WaitRoom(newTimeoutContext(t, time.Second))
					require.NoError(t, err)
					checkEqual(t, "WaitRoom", capacity, queueSize)
					for range queueSize {
						require.NoError(t, p.Execute(newTimeoutContext(t, time.Second), succeed))
					}
					checkEqual(t, "Saturated", p.Stats().Saturated, 0)
					checkLoad(t, p, 1, 1, retryCount+queueSize)
					release()
					retried.checkCount(t, retryCount)
				})
			})
		}
	}
}

func TestPerTask_RetriesGetHalfOfTheLimitRoundedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.PerTask(3))
		var retrying concurrencyTracker
		for range 3 {
			require.NoError(t, p.Execute(bg, failOnce(time.Second, func(context.Context) error {
				retrying.track(func() { time.Sleep(time.Minute) })
				return nil
			}), withAttempts(2, 0)))
		}
		for index := range 4 {
			startProducer(p, newSleepTask(time.Duration(100+index)*time.Millisecond))
		}
		synctest.Sleep(10 * time.Second)
		checkEqual(t, "concurrent retries", retrying.getPeak(), 2)
	})
}

func TestPaced_FirstAttemptOvertakesThrottledRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 4, executor.Block)...)
		paced := executor.Paced(limiterFunc(succeed))
		var retried runCounter
		require.NoError(t, p.Execute(bg, failOnce(time.Second, newSleepTask(30*time.Minute)), withAttempts(2, 0)))
		require.NoError(t, p.Execute(bg, failOnce(10*time.Second, toTask(retried.countRun)), withAttempts(2, 0), paced))
		startProducer(p, newSleepTask(time.Second))
		synctest.Sleep(time.Minute)
		checkAtMost(t, "wait", measureInvoke(t, p, paced), 10*time.Second)
		retried.checkCount(t, 0) // the long retry occupies half of the workers
	})
}
