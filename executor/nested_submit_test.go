package executor_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// runAsPoolTask runs f as a task of p, and fails the test if it hangs or fails.
func runAsPoolTask(t *testing.T, p *executor.Pool, f executor.Task) {
	t.Helper()
	future := submitJob(t, p, func(ctx context.Context) (int, error) { return 0, f(ctx) })
	_, err := future.Get(newTimeoutContext(t, time.Hour))
	require.NoError(t, err)
}

func TestGo_SubmitFromOnlyRunningTaskOverflows(t *testing.T) {
	for name, queueSize := range map[string]int{"hand-off": 0, "queue": 1} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, queueSize, executor.Block)...)
			var order syncSlice[int]
			runAsPoolTask(t, p, func(context.Context) (err error) {
				for i := range 5 {
					err = errors.Join(err, p.Go(func() { order.add(i) }))
				}
				checkLoad(t, p, 1, 1, 5)
				return err
			})
			synctest.Wait()
			checkSlice(t, "order", order.snapshot(), 0, 1, 2, 3, 4)

			occupyWorkers(t, p, 1+queueSize)
			requireBlocked(t, startAsync(func() error { return p.Go(noop) })) // the capacity applies again
		})
	}
}

func TestGo_NestedSubmitAppliesNonBlockingPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Abort)...)
		runAsPoolTask(t, p, func(context.Context) error {
			checkErrorIs(t, p.Go(noop), executor.ErrFull)
			return nil
		})
	})
}

func TestExecute_OnlyOwnTasksOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := newPool(t, fixedPoolOptions(1, 0, executor.Block)...), newPool(t)
		runAsPoolTask(t, p, func(ctx context.Context) error {
			// The context is the task's own, but the goroutine is not.
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := executor.Invoke(bg, other, func(context.Context) (int, error) {
				return 0, p.Execute(ctx, toTask(failIfCalled(t)))
			})
			checkErrorIs(t, err, executor.ErrFull)
			return nil
		})
	})
}

func TestGet_RunsUnstartedTaskInCallerSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		runAsPoolTask(t, p, func(context.Context) error {
			f, err := executor.Submit(bg, p, func(context.Context) (int, error) {
				s := p.Stats()
				checkSlice(t, "workers, running, inline, queued", []int{s.Workers, s.Running, s.Inline, s.Queued}, 1, 1, 1, 0)
				time.Sleep(time.Minute)
				return 7, nil
			})
			if err != nil {
				return err
			}
			v, err := f.Get(newTimeoutContext(t, time.Second)) // runs the task to completion, past this deadline
			checkEqual(t, "value", v, 7)
			return err
		})
		rec.checkEvents(t, "AfterExecute", "success", "success")
	})
}

func TestInvoke_InlinePanicDoesNotAffectWaitingTask(t *testing.T) {
	for name, crash := range crashes {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Single())
			runAsPoolTask(t, p, func(ctx context.Context) error {
				_, err := executor.Invoke(ctx, p, crash)
				requirePanicError(t, err)
				return nil
			})
			occupyWorkers(t, p, 2)
			checkLoad(t, p, 1, 1, 1)
		})
	}
}

func TestGet_TaskMayAwaitOwnDelayedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		startTime := time.Now()
		runAsPoolTask(t, p, func(ctx context.Context) error {
			f, err := executor.Schedule(ctx, p, time.Second, returnOne)
			if err == nil {
				_, err = f.Get(ctx)
			}
			return err
		})
		checkEqual(t, "elapsed", time.Since(startTime), time.Second)
	})
}

func TestNestedWait_ForkJoinFinishesOnOneWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		var fib func(n int) job
		fib = func(n int) job {
			return func(ctx context.Context) (int, error) {
				if n < 2 {
					return n, nil
				}
				left, err := executor.Submit(ctx, p, fib(n-1))
				if err != nil {
					return 0, err
				}
				b, errB := executor.Invoke(ctx, p, fib(n-2))
				a, errA := left.Get(ctx)
				return a + b, errors.Join(errA, errB)
			}
		}
		got, err := executor.Invoke(bg, p, fib(15))
		require.NoError(t, err)
		checkEqual(t, "fib(15)", got, 610)
		checkEqual(t, "workers started", p.Stats().Started, 1)
	})
}

func TestBatch_MayRunFromTaskOfSamePool(t *testing.T) {
	for name, run := range batches {
		t.Run(name, func(t *testing.T) {
			forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
				p := newPool(t, fixedPoolOptions(1, 1, policy)...)
				var ran runCounter
				runAsPoolTask(t, p, func(ctx context.Context) error { return run(ctx, p, repeatJob(20, ran.countRun)) })
				ran.checkCount(t, 20)
			})
		})
	}
}

func TestInvokeAny_MayRunFromTaskOfSamePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		runAsPoolTask(t, p, func(ctx context.Context) error {
			_, err := executor.InvokeAny(ctx, p, []job{returnError, returnOne, failIfCalled(t)})
			return err
		})
	})
}

func TestGo_RecursiveCrawlFinishesWithDefaultSettings(t *testing.T) {
	t.Parallel()
	pageCount := scaleCount(100_000)
	p := newPoolWithDefaultLog(t)
	seen := make([]atomic.Bool, pageCount)
	var visit func(page int)
	visit = func(page int) {
		for link := range 10 {
			if next := (page*10 + link + 1) % pageCount; !seen[next].Swap(true) {
				checkEqual(t, "Go", p.Go(func() { visit(next) }), nil)
			}
		}
	}
	seen[0].Store(true)
	require.NoError(t, p.Go(func() { visit(0) }))
	require.NoError(t, p.Wait(bg))
	checkEqual(t, "pages visited", p.Stats().Succeeded, uint64(pageCount))
}

func TestWait_FromOwnTaskReturnsError(t *testing.T) {
	calls := map[string]func(*executor.Pool) error{
		"Wait":     func(p *executor.Pool) error { return p.Wait(bg) },
		"Shutdown": func(p *executor.Pool) error { return p.Shutdown(bg) },
		"Drain":    func(p *executor.Pool) error { return p.Drain(bg) },
		"Close":    (*executor.Pool).Close,
	}
	for name, call := range calls {
		check := func(t *testing.T, p *executor.Pool) {
			f := submitJob(t, p, func(context.Context) (int, error) { return 0, call(p) })
			synctest.Wait()
			if requireResolved(t, f) == nil {
				t.Errorf("%s returned nil, expected an error", name)
			}
			checkEqual(t, "State is running", p.Stats().State == hooks.StateRunning, name == "Wait")
		}
		runSynctest(t, name, func(t *testing.T) { check(t, newPool(t)) })
		runSynctest(t, name+" under CallerRuns", func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 0, executor.CallerRuns)...)
			occupyWorkers(t, p, 1)
			check(t, p)
		})
		t.Run(name+" when wrapped", func(t *testing.T) {
			forEachWrappedPool(t, func(t *testing.T, p *executor.Pool, _ *recorder) { check(t, p) })
		})
	}
}

func TestWaitRoom_FromOwnTaskOnFullPoolReturnsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Block)...)
		runAsPoolTask(t, p, func(ctx context.Context) error {
			if _, err := p.WaitRoom(ctx); err == nil {
				t.Error("WaitRoom returned nil, expected an error")
			}
			return nil
		})
	})
}

func TestAfterExecute_ReportsWaitOfInlineTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		runAsPoolTask(t, p, func(ctx context.Context) error {
			f := submitJob(t, p, returnOne)
			time.Sleep(5 * time.Second)
			_, err := f.Get(ctx)
			return err
		})
		checkEqual(t, "Waited", rec.filterEvents("AfterExecute")[0].result.Waited, 5*time.Second)
	})
}

// callAtDepth calls f with n more frames on the stack.
func callAtDepth(n int, f func()) {
	if n == 0 {
		f()
		return
	}
	callAtDepth(n-1, f)
}

func TestWrap_IdentifiesInlineTaskInDeepStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newWrappedPool(t, runOnCallerDirectly)
		other := newPool(t)
		var ownPoolErr, otherPoolErr error
		callAtDepth(60, func() {
			require.NoError(t, p.Go(func() {
				callAtDepth(60, func() { ownPoolErr, otherPoolErr = p.Wait(newTimeoutContext(t, time.Hour)), other.Wait(bg) })
			}))
		})
		require.NoError(t, otherPoolErr)
		if ownPoolErr == nil || errors.Is(ownPoolErr, context.DeadlineExceeded) {
			t.Errorf("Wait on the task's own pool returned %v, expected an immediate error", ownPoolErr)
		}
	})
}

// The producer keeps the queue or the share of batches full, and the long task keeps one worker from blocking.
func TestNestedSubmit_WaitsOnlyOnceForALongTask(t *testing.T) {
	const jobCount, leafDuration = 3000, time.Millisecond
	leaves := slices.Repeat([]job{returnAfter(leafDuration, 0, nil)}, 2)
	for name, runAll := range map[string]func(context.Context, *executor.Pool, []job) error{
		"batches": func(ctx context.Context, p *executor.Pool, jobs []job) error {
			_, err := executor.InvokeAll(ctx, p, jobs)
			return err
		},
		"futures": func(ctx context.Context, p *executor.Pool, jobs []job) error { return submitAndGet(ctx, p, jobs) },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, start := newPool(t, executor.Fixed(4)), time.Now()
			occupyWorkers(t, p, 1)
			outer := func(ctx context.Context) (int, error) { return 0, runAll(ctx, p, leaves) }
			require.NoError(t, runAll(bg, p, slices.Repeat([]job{outer}, jobCount)))
			if elapsed, limit := time.Since(start), time.Second+2*jobCount*leafDuration; elapsed > limit {
				t.Errorf("the jobs took %v, expected at most %v", elapsed, limit)
			}
		})
	}
}
