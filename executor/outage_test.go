package executor_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// checkHasRun checks that err matches errTest and targets, and none of the errors of a task
// that never ran.
func checkHasRun(t *testing.T, err error, targets ...error) {
	t.Helper()
	checkErrorIs(t, err, append(targets, errTest)...)
	for _, notStartedErr := range []error{executor.ErrFull, executor.ErrDropped, executor.ErrClosed} {
		if errors.Is(err, notStartedErr) {
			t.Errorf("error %q matches %q, although an attempt has run", err, notStartedErr)
		}
	}
}

func TestRetry_DueRetriesDoNotStarveNewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8), executor.WithMaxPendingRetries(5000))
		for range 3000 {
			require.NoError(t, p.Execute(bg, failOnce(time.Minute, toTask(returnAfter(serviceTime, 0, nil))), withAttempts(2, 0)))
		}
		synctest.Sleep(time.Minute)
		calls := newInvokeStream(p, 10)
		runStreams(40*time.Second, calls)
		calls.checkServedAtLeast(t, 400)
	})
}

func TestRetry_OutageSlowsTheProducerAndLosesNothing(t *testing.T) {
	t.Parallel()
	const taskCount, limit = 20_000, 16*4 + 16
	for name, submitAll := range map[string]func(*executor.Pool, func()){
		"from a goroutine": func(_ *executor.Pool, produce func()) { go produce() },
		"from a task":      func(p *executor.Pool, produce func()) { _ = p.Go(produce) },
	} {
		for _, policy := range []executor.Policy{executor.Block, executor.CallerRuns} {
			runSynctest(t, fmt.Sprint(name, "/", policy), func(t *testing.T) {
				p := newPool(t, fixedPoolOptions(4, 16, policy, executor.WithStuckAfter(0))...)
				var isAvailable atomic.Bool
				var successes runCounter
				submitAll(p, func() {
					for range taskCount {
						_ = p.Execute(bg, func(ctx context.Context) error {
							if !isAvailable.Load() {
								return errTest
							}
							return toTask(successes.countRun)(ctx)
						}, executor.Retry(executor.Backoff{Attempts: 1000, First: time.Second, Max: time.Minute}))
					}
				})
				synctest.Sleep(time.Hour)
				checkAtMost(t, "submits during the outage", p.Stats().Submitted, limit+4+16+2)
				_, err := p.WaitRoom(newTimeoutContext(t, time.Minute))
				checkErrorIs(t, err, executor.ErrFull)
				require.NoError(t, p.InvokeTask(newTimeoutContext(t, time.Second), succeed))

				isAvailable.Store(true)
				synctest.Sleep(time.Minute)
				successes.checkCount(t, taskCount)
			})
		}
	}
}

func TestRetryLimit_AppliesThePolicy(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(2, 4, policy, executor.WithMaxPendingRetries(1))...)
		require.NoError(t, p.Execute(bg, failOnce(time.Hour, succeed), withAttempts(2, 0)))
		synctest.Wait()
		f, err := executor.Submit(newTimeoutContext(t, time.Second), p, failIfCalled(t), withAttempts(2, 0))
		switch policy {
		case executor.Block, executor.CallerRuns:
			checkErrorIs(t, err, executor.ErrFull, context.DeadlineExceeded)
			checkContains(t, "error", err.Error(), "fewer than 1 retries to be pending")
		case executor.Abort:
			checkErrorIs(t, err, executor.ErrFull)
			checkContains(t, "error", err.Error(), "WithMaxPendingRetries")
		default:
			checkErrorIs(t, requireResolved(t, f), executor.ErrDropped)
		}
		checkEqual(t, "Saturated", p.Stats().Saturated, 1)
	})
}

func TestRetryLimit_ReleasesItsSubmitters(t *testing.T) {
	for name, c := range map[string]struct {
		release     func(*executor.Pool)
		expectedErr error
	}{
		"the retry starts":    {release: func(*executor.Pool) { time.Sleep(time.Hour) }},
		"the limit is raised": {release: func(p *executor.Pool) { _ = p.Tune(executor.WithMaxPendingRetries(2)) }},
		"the policy changes":  {func(p *executor.Pool) { _ = p.Tune(executor.WithQueue(4, executor.Abort)) }, executor.ErrFull},
		"the pool closes":     {func(p *executor.Pool) { _ = p.Close() }, executor.ErrClosed},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(2), executor.WithMaxPendingRetries(1))
			require.NoError(t, p.Execute(bg, failOnce(time.Hour, succeed), withAttempts(2, 0)))
			synctest.Wait()
			var results []<-chan error
			for range 3 {
				results = append(results, startAsync(func() error { return p.Execute(bg, succeed, withAttempts(2, 0)) }))
			}
			requireBlocked(t, results[0])
			checkEqual(t, "Blocked", p.Stats().Blocked, 3)
			checkStatsInvariant(t, p.Stats())
			c.release(p)
			for _, result := range results {
				checkErrorIs(t, requireReturned(t, result), c.expectedErr)
			}
		})
	}
}

func TestRetryLimit_DoesNotDeadlockThePoolsOwnTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithMaxPendingRetries(1))
		require.NoError(t, p.Execute(bg, failOnce(time.Second, succeed), withAttempts(2, 0)))
		require.NoError(t, p.InvokeTask(bg, func(ctx context.Context) error { return p.Execute(ctx, succeed, withAttempts(2, 0)) }))
		require.NoError(t, p.Close())
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 3)
	})
}

func TestRetry_AcceptedTaskLosesNoAttemptToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithMaxPendingRetries(1), executor.WithMaxDelayed(1))
		release := occupyWorkers(t, p, 1)
		var successes runCounter
		for range 10 {
			require.NoError(t, p.Execute(bg, failOnce(time.Second, toTask(successes.countRun)), withAttempts(2, 0)))
		}
		release()
		require.NoError(t, p.Close())
		successes.checkCount(t, 10)
	})
}

func TestRetry_TaskThatHasRunEndsAsAFailure(t *testing.T) {
	errLimiter := fmt.Errorf("limiter: %w", executor.ErrFull)
	var waitCount atomic.Int32
	failsAtSecondWait := limiterFunc(func(context.Context) error { return []error{errLimiter, nil}[waitCount.Add(1)%2] })
	for name, c := range map[string]struct {
		maxWait     time.Duration
		timeout     time.Duration
		option      executor.TaskOption
		expectedErr error
	}{
		"WithMaxWait":       {maxWait: time.Second, timeout: time.Hour, expectedErr: errTest},
		"a deadline":        {timeout: 5 * time.Second, expectedErr: context.DeadlineExceeded},
		"a limiter's error": {timeout: time.Hour, option: executor.Paced(failsAtSecondWait), expectedErr: errTest},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t, executor.Single(), executor.WithMaxWait(c.maxWait))
			result := startAsync(func() error {
				return p.InvokeTask(newTimeoutContext(t, c.timeout), failOnce(time.Second, toTask(failIfCalled(t))), withAttempts(2, 0), c.option)
			})
			synctest.Wait()
			occupyWorkers(t, p, 1)
			synctest.Sleep(time.Minute)
			checkHasRun(t, requireReturned(t, result), c.expectedErr)
			s := p.Stats()
			checkSlice(t, "Failed, Dropped and Lost", []uint64{s.Failed, s.Dropped, s.Lost}, 1, 0, 0)
			rec.checkEvents(t, "Dropped")
		})
	}
}

func TestRetry_GroupCauseDoesNotMarkMemberAsNeverRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		g := executor.NewGroup(bg, p)
		var memberErr error
		g.Go(failOnce(time.Hour, succeed), withAttempts(2, 0), executor.OnComplete(func(_ context.Context, err error) { memberErr = err }))
		g.Go(toTask(returnAfter(time.Second, 0, executor.ErrFull)))
		checkErrorIs(t, g.Wait(), executor.ErrFull)
		checkHasRun(t, memberErr, context.Canceled)
	})
}

func TestRetry_AnotherContextsCancellationIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var predicateCalls runCounter
		err := newPool(t).InvokeTask(t.Context(), func(context.Context) error { return newCanceledContext().Err() },
			executor.Retry(executor.Backoff{Attempts: 3, If: func(error) bool { return predicateCalls.Add(1) > 0 }}))
		checkErrorIs(t, err, context.Canceled)
		predicateCalls.checkCount(t, 2)
	})
}

func TestRetryAfter_ZeroOrNegativeDelayUsesTheBackoff(t *testing.T) {
	for _, d := range []time.Duration{0, -time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var delay time.Duration
			p := newPool(t, executor.WithHooks(hooks.Hooks{
				AfterExecute: func(_ context.Context, _ hooks.TaskInfo, r hooks.Result) { delay += r.RetryDelay },
			}))
			startTime := time.Now()
			checkErrorIs(t, p.InvokeTask(bg, toTask(returnAfter(0, 0, executor.RetryAfter(errTest, d))), withAttempts(2, time.Second)), errTest)
			checkAtMost(t, "the shortest back-off", time.Second/2, time.Since(startTime))
			checkEqual(t, "RetryDelay", delay, time.Since(startTime))
		})
	}
}

func TestRetry_PanicLeavesTheZeroValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		value, err := executor.Invoke(bg, newPool(t), func(ctx context.Context) (int, error) {
			if executor.Attempt(ctx) > 1 {
				panic("test panic")
			}
			return 7, errTest
		}, withAttempts(2, 0))
		requirePanicError(t, err)
		checkEqual(t, "value", value, 0)
	})
}

func TestRetry_CloseEndsASeriesInBackoff(t *testing.T) {
	for name, runTime := range map[string]time.Duration{"in back-off": 0, "while it runs": 2 * time.Second} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t)
			_, err := p.Repeat(bg, executor.FixedRate(0, time.Hour), toTask(returnAfter(runTime, 0, errTest)), withAttempts(8, time.Minute))
			require.NoError(t, err)
			startTime := time.Now()
			synctest.Sleep(time.Second)
			require.NoError(t, p.Close())
			checkEqual(t, "elapsed", time.Since(startTime), max(time.Second, runTime))
			checkHasRun(t, rec.requireSingleEvent(t, "Lost").err)
			checkEqual(t, "unhandled errors", p.Stats().LostBy.Unhandled, 1)
		})
	}
}

func TestExpiredTask_ErrorNamesWaitReason(t *testing.T) {
	noTokens := limiterFunc(toTask(waitForCancel))
	for expected, prepare := range map[string]func(*testing.T, *executor.Pool) executor.TaskOption{
		"a worker": func(t *testing.T, p *executor.Pool) (noOption executor.TaskOption) {
			occupyWorkers(t, p, 2)
			return noOption
		},
		"the paused pool": func(t *testing.T, p *executor.Pool) (noOption executor.TaskOption) {
			require.NoError(t, p.Pause())
			return noOption
		},
		"a token from its limiter": func(*testing.T, *executor.Pool) executor.TaskOption { return executor.Paced(noTokens) },
		`a permit of key "k"`: func(t *testing.T, p *executor.Pool) executor.TaskOption {
			submitJob(t, p, returnAfter(time.Hour, 0, nil), executor.Serial("k"))
			return executor.Serial("k")
		},
	} {
		for name, poolOptions := range map[string]options{
			"queued": {executor.Fixed(2)}, "blocked": {executor.Cached(2)}, "WithMaxWait": {executor.Fixed(2), executor.WithMaxWait(time.Second)},
		} {
			runSynctest(t, name+"/"+expected, func(t *testing.T) {
				p := newPool(t, poolOptions...)
				option := prepare(t, p)
				err := p.InvokeTask(newTimeoutContext(t, time.Minute), succeed, option)
				checkErrorIs(t, err, executor.ErrFull)
				checkContains(t, "error", err.Error(), "while waiting for "+expected)
			})
		}
	}
}

func TestRetryLimit_KeepsTheOrderOfAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, retry := newPool(t, executor.Fixed(2), executor.WithMaxPendingRetries(1)), withAttempts(2, time.Minute)
		require.NoError(t, p.Execute(bg, fail, retry))
		var order syncSlice[int]
		var expected []int
		for i := range 500 {
			synctest.Wait()
			expected = append(expected, i)
			go func() {
				_ = p.Execute(bg, func(context.Context) error { order.add(i); return nil }, retry, executor.Serial("k"))
			}()
		}
		synctest.Sleep(time.Hour)
		checkSlice(t, "order", order.snapshot(), expected...)
	})
}

func TestRetryLimit_ReleasesSubmittersByPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, retry := newPool(t, executor.Single(), executor.WithMaxPendingRetries(1)), withAttempts(2, time.Hour)
		pending := submitJob(t, p, returnError, retry)
		var events syncSlice[string]
		for _, level := range []executor.Level{executor.Low, executor.High} {
			synctest.Wait()
			startAsync(func() error {
				return p.Execute(bg, newAppendTask(&events, level.String()), retry, executor.Priority(level))
			})
		}
		pending.Cancel()
		require.NoError(t, p.Wait(bg))
		checkSlice(t, "events", events.snapshot(), "high", "low")
	})
}

func TestRetryLimit_NestedSubmitToOwnKeyProceedsWhenTheLimitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backoff = 10 * time.Millisecond
		p, key := newPool(t, executor.Cached(4), executor.WithMaxPendingRetries(1)), executor.Serial("k")
		require.NoError(t, p.Execute(bg, fail, withAttempts(2, backoff)))
		synctest.Wait()
		startTime := time.Now()
		require.NoError(t, p.InvokeTask(bg, func(ctx context.Context) error { return p.Execute(ctx, succeed, key, withAttempts(2, backoff)) }, key))
		checkAtMost(t, "wait in seconds", time.Since(startTime).Seconds(), backoff.Seconds())
	})
}

// A retry's time counts toward WithMaxWait from when it is due, and that of a blocked task only once it is queued.
func TestRetry_DoesNotExpireBehindBlockedSubmitters(t *testing.T) {
	paced := executor.Paced(limiterFunc(toTask(returnAfter(10*time.Millisecond, 0, nil))))
	for name, test := range map[string]struct {
		queueSize int
		option    executor.TaskOption
	}{"no queue": {}, "a queue": {queueSize: 16}, "paced": {16, paced}} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(8, test.queueSize, executor.Block, executor.WithMaxWait(time.Second))...)
			var calls sync.WaitGroup
			for i := range 400 {
				calls.Go(func() {
					require.NoError(t, p.InvokeTask(bg, func(ctx context.Context) error {
						time.Sleep(50 * time.Millisecond)
						if i%4 == 0 && executor.Attempt(ctx) == 1 {
							return errTest
						}
						return nil
					}, withAttempts(2, time.Millisecond), test.option))
				})
			}
			calls.Wait()
		})
	}
}
