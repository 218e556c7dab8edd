package executor_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestCompletion_YieldsInCompletionOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := executor.NewCompletion[int](bg, newPool(t, executor.Fixed(4)))
		submitMember := func(n int) {
			_, err := c.Submit(returnAfter(time.Duration(n)*time.Second, n, nil))
			require.NoError(t, err)
		}
		for _, n := range []int{9, 1, 5} {
			submitMember(n)
		}
		startTime := time.Now()
		var values, times []int
		for f := range c.All() {
			r, _ := f.Result()
			values, times = append(values, r.Value), append(times, int(time.Since(startTime)/time.Second))
			if r.Value == 1 {
				submitMember(2) // while ranging
			}
		}
		checkSlice(t, "values", values, 1, 2, 5, 9)
		checkSlice(t, "seconds", times, 1, 3, 5, 9)
	})
}

func TestCompletion_YieldsEachFutureOnceAcrossLoops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		c := executor.NewCompletion[int](bg, p)
		var expected, got []*executor.Future[int]
		for _, fn := range []job{returnOne, returnAfter(time.Second, 0, nil), returnAfter(time.Second, 0, errTest)} {
			f, err := c.Submit(fn)
			require.NoError(t, err)
			expected = append(expected, f)
		}
		for range 4 {
			for f := range c.All() {
				got = append(got, f)
				break
			}
		}
		checkSlice(t, "futures", got, expected...)
		require.NoError(t, p.Close())
		rec.checkEvents(t, "Lost", "unread") // yielding a future does not read it
	})
}

func TestCompletion_NestedWaitDoesNotRunAssignedMemberInline(t *testing.T) {
	for range 100 {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8))
			p.Prestart()
			synctest.Wait()
			startTime := time.Now()
			runAsPoolTask(t, p, func(ctx context.Context) error {
				c := executor.NewCompletion[int](ctx, p)
				for _, fn := range []job{returnAfter(time.Minute, 0, nil), returnOne} {
					if _, err := c.Submit(fn); err != nil {
						return err
					}
				}
				var times []time.Duration
				for range c.All() {
					times = append(times, time.Since(startTime))
				}
				checkSlice(t, "times", times, 0, time.Minute)
				return nil
			})
		})
	}
}

// withDelayedWorkerStart returns an option that delays each worker except the first by d
// before it takes a task.
func withDelayedWorkerStart(d time.Duration) executor.Option {
	return executor.WithHooks(hooks.Hooks{WorkerStarted: func(w hooks.Worker) {
		if w.ID > 1 {
			time.Sleep(d)
		}
	}})
}

func TestCompletion_AssignedMemberKeepsItsWorkerAfterMaxLowered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2), withDelayedWorkerStart(time.Minute))
		p.Prestart()
		var ran runCounter
		f := submitJob(t, p, func(ctx context.Context) (int, error) {
			return 0, batches["Completion"](ctx, p, []job{ran.countRun})
		})
		synctest.Sleep(time.Second)
		ran.checkCount(t, 0)
		require.NoError(t, p.Tune(executor.WithWorkers(1, 1)))
		synctest.Sleep(time.Minute)
		require.NoError(t, requireResolved(t, f))
		ran.checkCount(t, 1)
	})
}

func TestCompletion_ReleasesYieldedFutures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := executor.NewCompletion[*[64]byte](bg, newPool(t))
		var results reachabilityTracker
		for range 100 {
			_, err := c.Submit(func(ctx context.Context) (*[64]byte, error) {
				time.Sleep(time.Second)
				return results.allocate(ctx)
			})
			require.NoError(t, err)
		}
		checkEqual(t, "futures", len(slices.Collect(c.All())), 100)
		checkEqual(t, "reachable results", results.countReachable(), 0)
		runtime.KeepAlive(c)
	})
}

func TestCompletion_ConcurrentLoopsShareFuturesAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Block)...)
		release := occupyWorkers(t, p, 1)
		c := executor.NewCompletion[int](bg, p)
		submitResult := startAsync(func() error {
			_, err := c.Submit(returnAfter(time.Second, 0, nil))
			return err
		})
		var yielded runCounter
		rangeFutures := func() error {
			for range c.All() {
				yielded.increment()
			}
			return nil
		}
		first, second := startAsync(rangeFutures), startAsync(rangeFutures)
		requireBlocked(t, first) // on a member that waits for capacity
		release()
		synctest.Sleep(time.Second)
		for _, call := range []<-chan error{submitResult, first, second} {
			require.NoError(t, requireReturned(t, call))
		}
		yielded.checkCount(t, 1)
	})
}

func TestCompletion_SynchronousMemberLeavesOthersAttached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pendingRun func()
		p, err := executor.Wrap("p", func(run func()) error {
			if pendingRun == nil {
				pendingRun = run
			} else {
				run()
			}
			return nil
		})
		require.NoError(t, err)
		defer p.Close()
		ctx, cancel := context.WithCancel(bg)
		c := executor.NewCompletion[int](ctx, p)
		queued, err := c.Submit(returnOne)
		require.NoError(t, err)
		defer pendingRun()
		_, err = c.Submit(returnOne)
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		checkEqual(t, "state of the first member", queued.State(), executor.Dropped)
	})
}
