package executor_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func repeatJob(n int, fn job) []job { return slices.Repeat([]job{fn}, n) }

func rangeInts(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i++ {
		}
	}
}

// A batchFunc runs jobs, each with the options, and waits for all of them.
type batchFunc = func(context.Context, *executor.Pool, []job, ...executor.TaskOption) error

// batches has a batchFunc for each kind of batch.
var batches = map[string]batchFunc{
	"InvokeAll": func(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) error {
		_, err := executor.InvokeAll(ctx, p, jobs, opts...)
		return err
	},
	"InvokeAny": func(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) error {
		// Only the last to finish may succeed, so that all of them run.
		var returnedCount runCounter
		var wrappedJobs []job
		for _, fn := range jobs {
			wrappedJobs = append(wrappedJobs, func(ctx context.Context) (int, error) {
				v, err := fn(ctx)
				if err == nil && int(returnedCount.Add(1)) < len(jobs) {
					err = errors.New("not the last")
				}
				return v, err
			})
		}
		_, err := executor.InvokeAny(ctx, p, wrappedJobs, opts...)
		return err
	},
	"Group": func(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) error {
		g := executor.NewGroup(ctx, p)
		for _, fn := range jobs {
			g.Go(toTask(fn), opts...)
		}
		return g.Wait()
	},
	"Completion": func(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) (joinedErr error) {
		c := executor.NewCompletion[int](ctx, p)
		for _, fn := range jobs {
			_, err := c.Submit(fn, opts...)
			joinedErr = errors.Join(joinedErr, err)
		}
		for f := range c.All() {
			_, err := f.Get(bg)
			joinedErr = errors.Join(joinedErr, err)
		}
		return joinedErr
	},
	"Map": func(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) (joinedErr error) {
		call := func(ctx context.Context, fn job) (int, error) { return fn(ctx) }
		for _, err := range executor.Map(ctx, p, slices.Values(jobs), call, opts...) {
			joinedErr = errors.Join(joinedErr, err)
		}
		return joinedErr
	},
}

// forEachBatch passes f, for each kind of batch, a function that starts one.
func forEachBatch(t *testing.T, f func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error)) {
	for name, run := range batches {
		runSynctest(t, name, func(t *testing.T) {
			f(t, func(ctx context.Context, p *executor.Pool, jobs ...job) <-chan error {
				return startAsync(func() error { return run(ctx, p, jobs) })
			})
		})
	}
}

func TestBatch_LargerThanQueueRunsEveryMember(t *testing.T) {
	for name, run := range batches {
		t.Run(name, func(t *testing.T) {
			forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
				p := newPool(t, fixedPoolOptions(2, 3, policy)...)
				var c concurrencyTracker
				var ran runCounter
				require.NoError(t, run(bg, p, repeatJob(50, func(ctx context.Context) (int, error) {
					c.sleepOneSecond()
					return ran.countRun(ctx)
				})))
				ran.checkCount(t, 50)
				checkEqual(t, "peak concurrency", c.getPeak(), 2)
				require.NoError(t, p.Close())
				s := p.Stats()
				checkSlice(t, "rejected, dropped, lost", []uint64{s.Rejected, s.Dropped, s.Lost}, 0, 0, 0)
			})
		})
	}
}

func TestBatch_MemberIsNeverEvicted(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.DiscardOldest)...)
		release := occupyWorkers(t, p, 1)
		batch := startBatch(bg, p, returnOne)
		submitJob(t, p, failIfCalled(t))
		release()
		require.NoError(t, requireReturned(t, batch))
		rec.checkEvents(t, "Dropped", "discarded")
	})
}

func TestBatch_CancellationDropsPendingMembers(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		p := newPool(t, fixedPoolOptions(1, 2, executor.Block)...)
		occupyWorkers(t, p, 1)
		batch := startBatch(newTimeoutContext(t, time.Second), p, repeatJob(5, failIfCalled(t))...)
		requireBlocked(t, batch)
		synctest.Sleep(time.Second)
		checkErrorIs(t, requireReturned(t, batch), context.DeadlineExceeded)
		checkLoad(t, p, 1, 1, 0)
	})
}

func TestBatch_ReturnsAfterItsFunctions(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		p := newPool(t)
		batch := startBatch(newTimeoutContext(t, time.Second), p, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			time.Sleep(time.Minute)
			return 0, ctx.Err()
		})
		synctest.Sleep(time.Minute + time.Second - 1)
		requireBlocked(t, batch)
		synctest.Sleep(1)
		checkErrorIs(t, requireReturned(t, batch), context.DeadlineExceeded)
		require.NoError(t, p.Close())
		checkEqual(t, "Lost", p.Stats().Lost, 0)
	})
}

func TestBatch_CanceledCallerRunsNothingAndReturnsError(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		checkErrorIs(t, requireReturned(t, startBatch(newCanceledContext(), newPool(t), failIfCalled(t), failIfCalled(t))), context.Canceled)
	})
}

func TestBatch_InterruptedByShutdownReturnsErrClosed(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Block)...)
		release := occupyWorkers(t, p, 1)
		batch := startBatch(bg, p, returnOne, returnOne)
		startAsync(p.Close)
		release()
		checkErrorIs(t, requireReturned(t, batch), executor.ErrClosed)
	})
}

func TestBatch_ShutdownNowReturnsErrDropped(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		p := newPool(t, executor.Single())
		occupyWorkers(t, p, 1)
		batch := startBatch(bg, p, returnError)
		unstarted := p.ShutdownNow()
		checkErrorIs(t, requireReturned(t, batch), executor.ErrDropped)
		checkEqual(t, "unstarted", len(unstarted), 1)
		for _, u := range unstarted {
			checkErrorIs(t, u.Run(u.Context), errTest)
		}
	})
}

func TestBatch_ReturnedErrorIsNotLost(t *testing.T) {
	forEachBatch(t, func(t *testing.T, startBatch func(context.Context, *executor.Pool, ...job) <-chan error) {
		p := newPool(t, executor.Fixed(2))
		batch := startBatch(bg, p, returnAfter(time.Second, 0, errTest), returnAfter(2*time.Second, 0, nil))
		checkErrorIs(t, <-batch, errTest)
		require.NoError(t, p.Close())
		checkEqual(t, "Lost", p.Stats().Lost, 0)
	})
}

func TestBatch_ErrorIsNotUnreadWhileWaiting(t *testing.T) {
	for _, name := range []string{"InvokeAll", "InvokeAny", "Group", "Map"} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(2))
			checkErrorIs(t, batches[name](bg, p, []job{returnAfter(time.Hour, 0, nil), returnAfter(time.Second, 0, errTest)}), errTest)
			require.NoError(t, p.Close())
			checkEqual(t, "Lost", p.Stats().Lost, 0)
		})
	}
}

// measureConcurrency runs a batch of tasks that take 10 ms, and returns the peak concurrency.
func measureConcurrency(t *testing.T, p *executor.Pool, run batchFunc, taskCount int) int {
	t.Helper()
	var running concurrencyTracker
	require.NoError(t, run(bg, p, repeatJob(taskCount, func(context.Context) (int, error) {
		running.track(func() { time.Sleep(10 * time.Millisecond) })
		return 0, nil
	})))
	return running.getPeak()
}

func TestBatch_GrowsThePoolAtItsQueueShare(t *testing.T) {
	for name, run := range batches {
		for _, policy := range []executor.Policy{executor.Block, executor.Abort} {
			runSynctest(t, fmt.Sprint(name, "/", policy), func(t *testing.T) {
				p := newPool(t, executor.WithWorkers(2, 16), executor.WithQueue(1000, policy))
				checkEqual(t, "peak concurrency", measureConcurrency(t, p, run, 700), 16)
			})
		}
	}
}

func TestBatch_AllBatchesShareHalfOfQueue(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(4, 100, policy)...)
		release := occupyWorkers(t, p, 4)
		var calls []<-chan error
		for _, run := range batches {
			for range 4 {
				calls = append(calls, startAsync(func() error { return run(bg, p, repeatJob(60, returnOne)) }))
			}
		}
		checkEqual(t, "queued members", p.Stats().Queued, 50)
		saturatedCount := p.Stats().Saturated
		for range 50 {
			require.NoError(t, p.Execute(newTimeoutContext(t, time.Second), succeed))
		}
		checkEqual(t, "saturations by plain tasks", p.Stats().Saturated-saturatedCount, 0)
		release()
		for _, call := range calls {
			require.NoError(t, requireReturned(t, call))
		}
	})
}
