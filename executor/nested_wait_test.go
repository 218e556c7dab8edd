package executor_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// In these tests a wait begins while the pool is not tracking waits. The clock does not
// reach the periodic check, so that cannot detect the wait.

func TestUnread_IsDeferredWhileOlderFutureIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 10, executor.Block, executor.WithUnreadAfter(time.Millisecond))...)
		slow := submitJob(t, p, returnAfter(100*time.Millisecond, 1, nil))
		getResult := startAsync(func() error { _, err := slow.Get(bg); return err })
		defer runtime.KeepAlive(submitJob(t, p, returnError)) // a collected future is reported whatever other callers do
		synctest.Sleep(100 * time.Millisecond)
		require.NoError(t, requireReturned(t, getResult))
		checkEqual(t, "lost", p.Stats().Lost, 0)
	})
}

func TestGo_OverflowsOnceLastOtherTaskAwaitsSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Block)...)
		waitForBothRunning, begin := newLatch(t)
		waitForProducerBlocked, resume := newLatch(t)
		producer := submitJob(t, p, func(context.Context) (int, error) { waitForBothRunning(); return 0, p.Go(noop) })
		reader := submitJob(t, p, func(ctx context.Context) (int, error) { waitForProducerBlocked(); return producer.Get(ctx) })
		begin()
		synctest.Wait()
		checkEqual(t, "blocked", p.Stats().Blocked, 1)
		resume()
		synctest.Wait()
		require.NoError(t, requireResolved(t, reader))
	})
}

// The waiter's slot is the only one, and the batch's first member cannot use it for a minute.
func TestNestedBatch_RunsAMemberBehindOneThatCannotStart(t *testing.T) {
	failOnce := func(delay time.Duration) executor.Task {
		return func(ctx context.Context) error {
			if executor.Attempt(ctx) == 1 {
				return executor.RetryAfter(errTest, delay)
			}
			return nil
		}
	}
	retry, key := executor.Retry(executor.Backoff{Attempts: 2}), executor.Serial("k")
	for name, test := range map[string]struct {
		first, second executor.TaskOption
		secondTask    executor.Task
		expected      time.Duration
	}{
		"both are in back-off":                 {retry, retry, failOnce(time.Second), time.Second},
		"the first waits for a key":            {key, retry, succeed, 0},
		"the second waits for a token as well": {retry, executor.Paced(sleepingLimiter(time.Second)), succeed, time.Second},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, start := newPool(t, executor.Fixed(1)), time.Now()
			require.NoError(t, p.Execute(bg, failOnce(time.Minute), key, retry))
			require.NoError(t, p.InvokeTask(bg, func(ctx context.Context) error {
				g := executor.NewGroup(ctx, p)
				g.Go(failOnce(time.Minute), retry, test.first)
				g.Go(test.secondTask, test.second, executor.OnComplete(func(context.Context, error) {
					checkEqual(t, "time until the second member is complete", time.Since(start), test.expected)
				}))
				return g.Wait()
			}))
		})
	}
}

// A sleepingLimiter takes its duration for each token.
type sleepingLimiter time.Duration

func (l sleepingLimiter) Wait(context.Context) error {
	time.Sleep(time.Duration(l))
	return nil
}

// The long task keeps one worker from blocking, so each call must make progress in its own slot.
func TestNestedCall_MeetsItsDeadlineBesideALongTask(t *testing.T) {
	leaf, key := returnAfter(10*time.Millisecond, 0, nil), executor.Serial("k")
	for name, call := range map[string]func(context.Context, *executor.Pool) error{
		"a batch": func(ctx context.Context, p *executor.Pool) error {
			_, err := executor.InvokeAll(ctx, p, []job{leaf, leaf})
			return err
		},
		"Invoke behind a task of its key": func(ctx context.Context, p *executor.Pool) error {
			return errors.Join(p.Execute(ctx, toTask(leaf), key), p.InvokeTask(ctx, toTask(leaf), key))
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(4))
			occupyWorkers(t, p, 1)
			_, err := executor.InvokeAll(bg, p, slices.Repeat([]job{func(ctx context.Context) (int, error) {
				ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
				defer cancel()
				return 0, call(ctx, p)
			}}, 700))
			require.NoError(t, err)
		})
	}
}

// A caller that ran a member in an idle worker's slot would leave its own unused.
func TestNestedBatch_RunsAMemberInEverySlotOfAWarmPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workerCount = 4
		p := newPool(t, executor.Fixed(workerCount))
		p.Prestart()
		synctest.Wait()
		startTime := time.Now()
		require.NoError(t, p.InvokeTask(bg, func(context.Context) error {
			_, err := executor.InvokeAll(bg, p, slices.Repeat([]job{returnAfter(time.Second, 0, nil)}, 3*workerCount))
			return err
		}))
		checkEqual(t, "duration", time.Since(startTime), 3*time.Second)
	})
}

// The first member waits for its key for an hour, and the second gets a token after a second.
func TestNestedGroup_RunsAPacedMemberBehindAKeyedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, executor.Single()), executor.Serial("k")
		submitJob(t, p, returnError, key, withAttempts(2, time.Hour))
		var events syncSlice[string]
		require.NoError(t, p.Go(func() {
			g := executor.NewGroup(bg, p)
			g.Go(succeed, key)
			g.Go(newAppendTask(&events, "paced"), executor.Paced(limiterFunc(toTask(returnAfter(time.Second, 0, nil)))))
			require.NoError(t, g.Wait())
		}))
		time.Sleep(2 * time.Second)
		checkSlice(t, "events", events.snapshot(), "paced")
		require.NoError(t, p.Wait(bg))
	})
}
