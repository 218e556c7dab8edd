package executor_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestAdmission_FillsCoreThenQueueThenMax(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(2, 4), executor.WithQueue(2, executor.Abort))
		wait, _ := newLatch(t)
		for _, expected := range [][2]int{{1, 0}, {2, 0}, {2, 1}, {2, 2}, {3, 2}, {4, 2}} {
			require.NoError(t, p.Go(wait))
			checkLoad(t, p, expected[0], expected[0], expected[1]) // with no wait for the workers to wake
		}
		checkErrorIs(t, p.Go(wait), executor.ErrFull)
	})
}

func TestAdmission_StartsWorkerBelowCoreDespiteIdleOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(3, 3))
		for _, workers := range []int{1, 2, 3, 3} {
			occupyWorkers(t, p, 1)()
			checkLoad(t, p, workers, 0, 0)
		}
	})
}

func TestAdmission_StartsWorkerWhenQueueingWithNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(0, 4), executor.WithQueue(5, executor.Abort))
		occupyWorkers(t, p, 3)
		checkLoad(t, p, 1, 1, 2)
	})
}

func TestAdmission_TaskThatGrowsPoolBypassesQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 2), executor.WithQueue(2, executor.Abort))
		occupyWorkers(t, p, 1)
		var order syncSlice[int]
		for i := range 3 {
			require.NoError(t, p.Go(func() { order.add(i) }))
		}
		synctest.Wait()
		checkSlice(t, "order", order.snapshot(), 2, 0, 1)
	})
}

func TestEagerGrowth_ReachesMaxBeforeQueueing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 3), executor.WithEagerGrowth(true))
		occupyWorkers(t, p, 1)()
		occupyWorkers(t, p, 1)
		checkLoad(t, p, 1, 1, 0) // an idle worker is still used first
		occupyWorkers(t, p, 3)
		checkLoad(t, p, 3, 3, 1)
	})
}

func TestAdmission_DirectHandOffQueuesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Abort)...)
		release := occupyWorkers(t, p, 2)
		checkErrorIs(t, p.Go(noop), executor.ErrFull)
		release()
		occupyWorkers(t, p, 2)
		checkLoad(t, p, 2, 2, 0)
	})
}

func TestUnboundedQueue_KeepsOrderAndIsNeverFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, executor.Unbounded, executor.Abort)...)
		release := occupyWorkers(t, p, 1)
		const taskCount = 10_000
		nextIndex := 0
		for i := range taskCount {
			require.NoError(t, p.Go(func() {
				if nextIndex == i {
					nextIndex++
				}
			}))
		}
		checkLoad(t, p, 1, 1, taskCount)
		release()
		checkEqual(t, "tasks run in order", nextIndex, taskCount)
	})
}

func TestAdmission_ConcurrentFirstSubmitsRespectMax(t *testing.T) {
	for range 20 {
		p := newPool(t, executor.WithWorkers(1, 1))
		var c concurrencyTracker
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { checkEqual(t, "Go", p.Go(func() { c.track(runtime.Gosched) }), nil) })
		}
		wg.Wait()
		require.NoError(t, p.Close())
		checkEqual(t, "peak concurrency", c.getPeak(), 1)
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 100)
	}
}

func TestAdmission_CapacityIsWorkersPlusQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 10, executor.Abort)...)
		wait, open := newLatch(t)
		var rejected runCounter
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				if errors.Is(p.Go(wait), executor.ErrFull) {
					rejected.increment()
				}
			})
		}
		wg.Wait()
		rejected.checkCount(t, 88)
		checkLoad(t, p, 2, 2, 10)
		open()
		require.NoError(t, p.Close())
		s := p.Stats()
		checkSlice(t, "submitted, succeeded, rejected, saturated",
			[]uint64{s.Submitted, s.Succeeded, s.RejectedBy.Full, s.Saturated}, 100, 12, 88, 88)
	})
}

func TestAdmission_CountsWakingWorkersAsCapacity(t *testing.T) {
	for name, queueSize := range map[string]int{"hand-off": 0, "queue": 3} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(16, queueSize, executor.Abort)...)
			p.Prestart()
			for range 50 {
				release := occupyWorkers(t, p, 16+queueSize)
				checkErrorIs(t, p.Go(noop), executor.ErrFull)
				release()
			}
		})
	}
}

func TestAdmission_InterdependentTasksGetOneWorkerEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(100, 100))
		for range 10 { // new workers in the first iteration, then idle ones
			var barrier sync.WaitGroup
			barrier.Add(100)
			for range 100 {
				require.NoError(t, p.Go(func() {
					barrier.Done()
					barrier.Wait()
				}))
			}
			require.NoError(t, p.Wait(newTimeoutContext(t, time.Second)))
		}
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 1000)
	})
}

func TestSubmit_NilFunctionReturnsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		group := executor.NewGroup(bg, p)
		group.Go(nil)
		errs := map[string]error{"Go": p.Go(nil), "Execute": p.Execute(bg, nil), "Group": group.Wait()}
		_, errs["Submit"] = executor.Submit[int](bg, p, nil)
		_, errs["Schedule"] = executor.Schedule[int](bg, p, time.Second, nil)
		_, errs["Invoke"] = executor.Invoke[int](bg, p, nil)
		_, errs["InvokeAll"] = executor.InvokeAll(bg, p, []job{nil})
		_, errs["InvokeAny"] = executor.InvokeAny(bg, p, []job{nil})
		_, errs["Repeat"] = p.Repeat(bg, executor.FixedRate(0, time.Second), nil)
		_, errs["Completion"] = executor.NewCompletion[int](bg, p).Submit(nil)
		errs["Map"] = nil
		for _, err := range executor.Map[int, int](bg, p, rangeInts(1), nil) {
			errs["Map"] = err
		}
		for call, err := range errs {
			if _, isPanic := errors.AsType[*executor.PanicError](err); err == nil || isPanic {
				t.Errorf("%s of nil returned %v, expected a validation error", call, err)
			}
		}
		_, err := executor.Invoke(bg, p, returnOne)
		require.NoError(t, err)
	})
}

func TestSubmit_NilContextReturnsError(t *testing.T) {
	var nilContext context.Context
	p := newPool(t)
	errs := map[string]error{"Execute": p.Execute(nilContext, succeed), "Wait": p.Wait(nilContext), "Shutdown": p.Shutdown(nilContext)}
	_, errs["Submit"] = executor.Submit(nilContext, p, returnOne)
	_, errs["Schedule"] = executor.Schedule(nilContext, p, 0, returnOne)
	_, errs["Invoke"] = executor.Invoke(nilContext, p, returnOne)
	_, errs["Repeat"] = p.Repeat(nilContext, executor.FixedRate(0, time.Second), succeed)
	_, errs["WaitRoom"] = p.WaitRoom(nilContext)
	_, errs["Get"] = submitJob(t, p, returnOne).Get(nilContext)
	for name, run := range batches {
		errs[name] = run(nilContext, p, []job{returnOne})
	}
	for call, err := range errs {
		if err == nil {
			t.Errorf("%s accepted a nil context", call)
		}
	}
	require.NoError(t, p.Go(noop))
}

func TestPool_ImplementsExecutor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var e executor.Executor = newPool(t)
		ran := make(chan struct{})
		require.NoError(t, e.Execute(bg, func(context.Context) error {
			close(ran)
			return nil
		}))
		<-ran
	})
}

func TestEagerGrowth_ContinuesAfterIdleWorkerIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 3), executor.WithEagerGrowth(true))
		p.Prestart()
		synctest.Wait()
		occupyWorkers(t, p, 4)
		checkLoad(t, p, 3, 3, 1)
	})
}

func TestPriority_HighSubmitIsNotBlockedByLowTasksOfItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 16, executor.Block)...)
		occupyWorkers(t, p, 1)
		for range 8 {
			require.NoError(t, p.Execute(bg, succeed, executor.Serial("tenant"), executor.Priority(executor.Low)))
		}
		checkErrorIs(t, p.Execute(newTimeoutContext(t, time.Second), succeed, executor.Serial("tenant"), executor.Priority(executor.Low)), executor.ErrFull)
		require.NoError(t, p.Execute(newTimeoutContext(t, time.Second), succeed, executor.Serial("tenant"), executor.Priority(executor.High)))
	})
}
