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
	"github.com/galley/galley/internal/require"
)

// The OnComplete function of a dropped task holds a permit of the task's key, so each of
// these calls would wait for the function that makes it.
func TestOnComplete_OfDroppedTaskDoesNotDeadlock(t *testing.T) {
	key := executor.Serial("k")
	for name, test := range map[string]struct {
		call          func(context.Context, *executor.Pool) error
		expectedError string
	}{
		"Execute with a full queue": {call: func(ctx context.Context, p *executor.Pool) error { return p.Execute(ctx, succeed, key) }},
		"InvokeTask":                {func(ctx context.Context, p *executor.Pool) error { return p.InvokeTask(ctx, succeed, key) }, `needs key "k"`},
		"Wait":                      {func(ctx context.Context, p *executor.Pool) error { return p.Wait(ctx) }, "its own pool"},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.WithWorkers(2, 2), executor.WithQueue(1, executor.Block))
			require.NoError(t, p.Execute(bg, func(context.Context) error { time.Sleep(time.Minute); return nil }, key))
			results := make(chan error, 1)
			f := submitJob(t, p, returnOne, key, executor.OnComplete(func(ctx context.Context, _ error) { results <- test.call(ctx, p) }))
			require.NoError(t, p.Tune(executor.WithQueue(0, executor.Block)))
			go f.Cancel()
			synctest.Sleep(time.Hour)
			checkEqual(t, "calls that have returned", len(results), 1)
			if err := <-results; test.expectedError == "" {
				require.NoError(t, err)
			} else {
				checkContains(t, "error", err.Error(), test.expectedError)
			}
		})
	}
}

func TestOnComplete_OfTasksDroppedTogetherDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, executor.Fixed(2)), executor.Serial("k")
		require.NoError(t, p.Execute(bg, func(context.Context) error { time.Sleep(time.Minute); return nil }, key))
		ctx, cancel := context.WithCancel(bg)
		g := executor.NewGroup(ctx, p)
		errs := make(chan error, 2)
		for range cap(errs) {
			g.Go(succeed, key, executor.OnComplete(func(ctx context.Context, _ error) { errs <- p.InvokeTask(ctx, succeed, key) }))
		}
		cancel()
		synctest.Sleep(time.Hour)
		checkEqual(t, "calls that have returned", len(errs), cap(errs))
		checkContains(t, "first error", (<-errs).Error(), `needs key "k"`)
		checkErrorIs(t, g.Wait(), context.Canceled)
	})
}

func TestOnComplete_OfDroppedTaskDoesNotDelayOtherDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithMaxWait(time.Second))
		defer occupyWorkers(t, p, 1)()
		require.NoError(t, p.Execute(bg, succeed, executor.OnComplete(func(context.Context, error) { time.Sleep(time.Minute) })))
		startTime := time.Now()
		checkErrorIs(t, p.InvokeTask(bg, succeed), executor.ErrDropped)
		checkEqual(t, "wait", time.Since(startTime), time.Second)
	})
}

// The worker waits for the dropped member, whose OnComplete function waits for a worker.
func TestOnComplete_OfDroppedMemberRunsItsTaskInABlockedWorkersSlot(t *testing.T) {
	for _, workerCount := range []int{1, 10} {
		runSynctest(t, fmt.Sprint(workerCount, " workers"), func(t *testing.T) {
			const memberCount = 4
			p := newPool(t, executor.Fixed(workerCount))
			var tracker concurrencyTracker
			var recordCount atomic.Int64
			record := executor.OnComplete(func(ctx context.Context, _ error) {
				checkErrorIs(t, p.InvokeTask(ctx, func(context.Context) error {
					tracker.sleepOneSecond()
					recordCount.Add(1)
					return errTest
				}), errTest)
			})
			for range workerCount {
				require.NoError(t, p.Go(func() {
					time.Sleep(time.Second) // until every worker has one of these
					g := executor.NewGroup(bg, p)
					for range memberCount {
						g.Go(func(context.Context) error { time.Sleep(time.Second); return errTest }, record)
					}
					checkErrorIs(t, g.Wait(), errTest)
				}))
			}
			require.NoError(t, p.Wait(newTimeoutContext(t, time.Hour)))
			checkEqual(t, "records", recordCount.Load(), int64(workerCount*memberCount))
			checkEqual(t, "peak concurrency", tracker.getPeak(), workerCount)
		})
	}
}

func TestOnComplete_DoesNotBlockTheCallThatDropsItsTask(t *testing.T) {
	for name, drop := range map[string]func(*executor.Pool, *executor.Future[int]){
		"Cancel":      func(_ *executor.Pool, f *executor.Future[int]) { f.Cancel() },
		"ShutdownNow": func(p *executor.Pool, _ *executor.Future[int]) { p.ShutdownNow() },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, results := newPool(t, executor.Fixed(1)), make(chan error)
			require.NoError(t, p.Pause())
			f := submitJob(t, p, returnOne, executor.OnComplete(func(_ context.Context, err error) { results <- err }))
			drop(p, f)
			checkErrorIs(t, <-results, executor.ErrDropped)
		})
	}
}

func TestOnComplete_OfDroppedMemberFailsAWaitForTheKeyOfItsGroupsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ownerKey, memberKey := newPool(t, executor.Fixed(4)), executor.Serial("owner"), executor.Serial("member")
		var callbackErr error
		err := p.InvokeTask(bg, func(ctx context.Context) error {
			g := executor.NewGroup(ctx, p)
			g.Go(toTask(returnAfter(time.Second, 0, errTest)), memberKey)
			g.Go(succeed, memberKey, executor.OnComplete(func(ctx context.Context, _ error) { callbackErr = p.InvokeTask(ctx, succeed, ownerKey) }))
			return g.Wait()
		}, ownerKey)
		checkErrorIs(t, err, errTest)
		checkContains(t, "the callback's error", fmt.Sprint(callbackErr), `needs key "owner"`)
	})
}

func TestOnComplete_OfTasksThatShutdownNowDropsAreCalledInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := newPool(t, executor.Fixed(4)), time.Now()
		require.NoError(t, p.Pause())
		for i := range 10 {
			require.NoError(t, p.Execute(bg, succeed, executor.OnComplete(func(context.Context, error) {
				checkEqual(t, "time of the call", time.Since(start), time.Duration(i)*time.Second)
				time.Sleep(time.Second)
			})))
		}
		p.ShutdownNow()
		<-p.Terminated()
		checkEqual(t, "time until termination", time.Since(start), 10*time.Second)
	})
}

// Calls arrive 2.5 times as fast as they can run, and the callback of a drop takes as long as a task.
func TestOnComplete_OfOverlappingDropsDoNotStarveTheKey(t *testing.T) {
	const callCount, interval, runTime = 1000, 2 * time.Millisecond, 5 * time.Millisecond
	const capacity = uint64(callCount * interval / runTime)
	for name, test := range map[string]struct {
		option      executor.Option
		timeout     time.Duration
		minRunCount uint64
	}{
		"Discard":       {executor.WithQueue(16, executor.Discard), time.Hour, capacity * 9 / 10},
		"DiscardOldest": {executor.WithQueue(16, executor.DiscardOldest), time.Hour, capacity * 9 / 10},
		"WithMaxWait":   {executor.WithMaxWait(100 * time.Millisecond), time.Hour, capacity * 9 / 10},
		"deadline":      {executor.WithShedding(false), 100 * time.Millisecond, capacity * 9 / 10},
		"shedding":      {executor.WithShedding(true), 100 * time.Millisecond, capacity / 5}, // one at a time, so the key waits for most
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(4), test.option)
			callback := executor.OnComplete(func(_ context.Context, err error) {
				if errors.Is(err, executor.ErrDropped) {
					time.Sleep(runTime)
				}
			})
			var calls sync.WaitGroup
			for range callCount {
				ctx := newTimeoutContext(t, test.timeout)
				calls.Go(func() { _ = p.InvokeTask(ctx, toTask(returnAfter(runTime, 0, nil)), executor.Serial("k"), callback) })
				synctest.Sleep(interval)
			}
			if runCount := p.Stats().Succeeded; runCount < test.minRunCount {
				t.Errorf("%d tasks ran, expected at least %d", runCount, test.minRunCount)
			}
			calls.Wait()
		})
	}
}

func TestOnComplete_OfTasksDroppedTogetherAllPrecedeTheNextOfTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key, startTime := newPool(t, executor.Fixed(2)), executor.Serial("k"), time.Now()
		require.NoError(t, p.Pause())
		for i := range 10 {
			submitJob(t, p, returnOne, key, executor.OnComplete(func(context.Context, error) { time.Sleep(time.Duration(i+1) * time.Second) })).Cancel()
		}
		p.Resume()
		require.NoError(t, p.InvokeTask(bg, succeed, key))
		checkEqual(t, "wait", time.Since(startTime), 10*time.Second)
	})
}

func TestOnComplete_OfALaterDropPrecedesTheNextOfTheKeyOnceAnOverlapHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key, startTime := newPool(t, executor.Fixed(2)), executor.Serial("k"), time.Now()
		submitJob(t, p, returnAfter(time.Minute, 0, nil), key)
		dropTask := func(callbackTime time.Duration) {
			submitJob(t, p, returnOne, key, executor.OnComplete(func(context.Context, error) { time.Sleep(callbackTime) })).Cancel()
		}
		dropTask(time.Second)
		dropTask(2 * time.Second)
		time.Sleep(59 * time.Second)
		dropTask(2 * time.Second)
		require.NoError(t, p.InvokeTask(bg, succeed, key))
		checkEqual(t, "wait", time.Since(startTime), 61*time.Second)
	})
}

// The last step expires while its key ignores drops, which makes the awaited task runnable.
func TestOnComplete_DropWithNoPermitResumesANestedWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, executor.Single()), executor.Serial("k")
		paced := executor.Paced(limiterFunc(toTask(waitForCancel)))
		parent := submitJob(t, p, toJob(func(ctx context.Context) error {
			for i := range 4 { // each callback overlaps with the next
				callback := executor.OnComplete(func(context.Context, error) { time.Sleep(1500 * time.Millisecond) })
				require.NoError(t, p.Execute(newTimeoutContext(t, time.Duration(i+1)*time.Second), succeed, key, paced, executor.Attached(), callback))
			}
			return p.InvokeTask(ctx, succeed, key)
		}))
		synctest.Sleep(time.Minute)
		require.NoError(t, requireResolved(t, parent))
	})
}

// The callback waits for the key first, and cannot run its task, since it has no slot.
func TestOnComplete_ThatWaitsForAKeyDoesNotBlockANestedWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, executor.Single()), executor.Serial("k")
		require.NoError(t, p.Execute(bg, fail, key, withAttempts(2, time.Second)))
		parent := submitJob(t, p, func(ctx context.Context) (int, error) {
			time.Sleep(100 * time.Millisecond)
			return executor.Invoke(ctx, p, returnOne, key)
		})
		canceled := submitJob(t, p, returnOne, executor.OnComplete(func(ctx context.Context, _ error) { _ = p.InvokeTask(ctx, succeed, key) }))
		synctest.Wait()
		canceled.Cancel()
		synctest.Sleep(time.Minute)
		require.NoError(t, requireResolved(t, parent))
	})
}

func TestOnComplete_OfADiscardPrecedesAnotherSubmittersTaskOfTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, fixedPoolOptions(1, 0, executor.Discard)...), executor.Serial("k")
		release := occupyWorkers(t, p, 1)
		startTime := time.Now()
		startAsync(func() error {
			return p.Execute(bg, succeed, key, executor.OnComplete(func(context.Context, error) { time.Sleep(time.Minute) }))
		})
		release()
		require.NoError(t, p.Tune(executor.WithQueue(2, executor.Discard)))
		require.NoError(t, p.InvokeTask(bg, succeed, key))
		checkEqual(t, "wait", time.Since(startTime), time.Minute)
	})
}

func TestOnComplete_DoesNotRunATaskInTheSlotOfOneThatNeedsOnlyTime(t *testing.T) {
	key := executor.Serial("k")
	for name, wait := range map[string]func(*testing.T, *executor.Pool){
		"a delayed task": func(t *testing.T, p *executor.Pool) {
			_, err := scheduleJob(t, p, time.Second, returnOne).Get(bg)
			require.NoError(t, err)
		},
		"a key in back-off": func(t *testing.T, p *executor.Pool) { require.NoError(t, p.InvokeTask(bg, succeed, key)) },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Single())
			var events syncSlice[string]
			require.NoError(t, p.Execute(bg, fail, key, withAttempts(2, time.Minute)))
			require.NoError(t, p.Go(func() {
				wait(t, p)
				events.add("first")
			}))
			canceled := submitJob(t, p, returnOne, executor.OnComplete(func(ctx context.Context, _ error) {
				require.NoError(t, p.InvokeTask(ctx, newAppendTask(&events, "cleanup")))
			}))
			synctest.Wait()
			canceled.Cancel()
			require.NoError(t, p.Close())
			checkSlice(t, "events", events.snapshot(), "first", "cleanup")
		})
	}
}
