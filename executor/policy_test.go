package executor_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestBlock_AdmitsSubmittersInFIFOOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		release := occupyWorkers(t, p, 2)
		var order syncSlice[int]
		var calls []<-chan error
		for i := range 4 {
			calls = append(calls, startAsync(func() error { return p.Go(func() { order.add(i) }) }))
			requireBlocked(t, calls[i])
		}
		checkEqual(t, "Blocked", p.Stats().Blocked, 4)
		checkLoad(t, p, 1, 1, 1)
		release()
		for _, call := range calls {
			require.NoError(t, requireReturned(t, call))
		}
		checkSlice(t, "order", order.snapshot(), 0, 1, 2, 3)
	})
}

func TestBlock_WaitEndsWithContext(t *testing.T) {
	for reason, expected := range map[string]error{"full": context.DeadlineExceeded, "canceled": context.Canceled} {
		runSynctest(t, reason, func(t *testing.T) {
			p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.Block)...)
			release := occupyWorkers(t, p, 2)
			ctx, cancel := context.WithCancel(newTimeoutContext(t, time.Second))
			defer cancel()
			call := startAsync(func() error { return p.Execute(ctx, toTask(failIfCalled(t))) })
			synctest.Sleep(time.Second - 1)
			requireBlocked(t, call)
			if reason == "canceled" {
				cancel()
			}
			synctest.Sleep(1)
			checkErrorIs(t, requireReturned(t, call), executor.ErrFull, expected)
			rec.checkEvents(t, "Rejected", reason)

			release()
			occupyWorkers(t, p, 2) // would block if a slot had leaked
			checkLoad(t, p, 1, 1, 1)
		})
	}
}

func TestAbort_RejectsAndReturnsNoFuture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.Abort)...)
		occupyWorkers(t, p, 2)
		f, err := executor.Submit(bg, p, failIfCalled(t))
		checkErrorIs(t, err, executor.ErrFull)
		checkEqual(t, "future", f, nil)
		rec.checkEvents(t, "Rejected", "full")
		checkErrorIs(t, rec.requireSingleEvent(t, "Rejected").err, executor.ErrFull)
		rec.checkEvents(t, "Dropped")
	})
}

func TestCallerRuns_IsReportedToHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.CallerRuns)...)
		occupyWorkers(t, p, 2)
		var statsInTask hooks.Stats
		require.NoError(t, p.Execute(bg, func(context.Context) error {
			statsInTask = p.Stats()
			time.Sleep(time.Second)
			return errTest
		}))
		checkSlice(t, "running, inline", []int{statsInTask.Running, statsInTask.Inline}, 1, 1)
		checkStatsInvariant(t, statsInTask)
		e := rec.requireSingleEvent(t, "AfterExecute")
		checkErrorIs(t, e.err, errTest)
		checkEqual(t, "Ran", e.result.Ran, time.Second)
		checkEqual(t, "Worker", e.task.Worker, hooks.Worker{})
		rec.checkEvents(t, "Lost", "unhandled")
		require.NoError(t, requireResolved(t, submitJob(t, p, returnOne)))
	})
}

func TestDiscard_DropsNewTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.Discard)...)
		release := occupyWorkers(t, p, 1)
		accepted := submitJob(t, p, returnOne)
		dropped := submitJob(t, p, failIfCalled(t))
		checkErrorIs(t, requireResolved(t, dropped), executor.ErrDropped)
		checkEqual(t, "State", dropped.State(), executor.Dropped)
		release()
		require.NoError(t, requireResolved(t, accepted))
		rec.checkEvents(t, "Dropped", "discarded")
		rec.checkEvents(t, "Rejected")
	})
}

func TestDiscardOldest_EvictsQueueHead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 2, executor.DiscardOldest)...)
		release := occupyWorkers(t, p, 1)
		oldest := submitJob(t, p, failIfCalled(t), executor.Named("oldest"))
		var order syncSlice[int]
		for i := range 2 {
			require.NoError(t, p.Go(func() { order.add(i) }))
		}
		checkErrorIs(t, requireResolved(t, oldest), executor.ErrDropped)
		rec.checkEvents(t, "Dropped", "evicted")
		checkEqual(t, "evicted task", rec.requireSingleEvent(t, "Dropped").task.Name(), "oldest")
		release()
		checkSlice(t, "order", order.snapshot(), 0, 1)
	})
}

func TestSaturated_FiresOnceUnderEveryPolicy(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, policy)...)
		release := occupyWorkers(t, p, 2)
		rec.checkEvents(t, "Saturated")
		ctx := context.WithValue(bg, contextKey("trace"), "excess")
		startAsync(func() error { return p.Execute(ctx, succeed, executor.Named("excess")) })
		release()
		e := rec.requireSingleEvent(t, "Saturated")
		checkEqual(t, "task", e.task.Name(), "excess")
		checkEqual(t, "context value", e.ctx.Value(contextKey("trace")), "excess")
		checkEqual(t, "Stats.Saturated", p.Stats().Saturated, 1)
	})
}

func TestMaxWait_DropsTaskWhileAllWorkersAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 2, executor.Block, executor.WithMaxWait(10*time.Second))...)
		release := occupyWorkers(t, p, 1)
		older := submitJob(t, p, failIfCalled(t))
		synctest.Sleep(5 * time.Second)
		newer := submitJob(t, p, returnOne)
		blocked := startAsync(func() error { return p.Go(noop) })
		synctest.Sleep(5*time.Second - 1)
		checkEqual(t, "State", older.State(), executor.Pending)
		synctest.Sleep(1)
		checkErrorIs(t, requireResolved(t, older), executor.ErrDropped)
		require.NoError(t, requireReturned(t, blocked))
		release()
		require.NoError(t, requireResolved(t, newer))
		rec.checkEvents(t, "Dropped", "expired")
	})
}

func TestMaxWait_WaitedExcludesTimeThatSubmitterIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits syncSlice[time.Duration]
		p := newPool(t, executor.Single(), executor.WithQueue(0, executor.Block), executor.WithMaxWait(time.Second),
			executor.WithHooks(hooks.Hooks{AfterExecute: func(_ context.Context, _ hooks.TaskInfo, r hooks.Result) { waits.add(r.Waited) }}))
		for range 2 {
			require.NoError(t, p.Go(func() { time.Sleep(5 * time.Second) }))
		}
		require.NoError(t, p.Close())
		checkSlice(t, "Waited", waits.snapshot(), 0, 0)
	})
}

func TestMaxWait_WorksWithoutHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithMaxWait(time.Second))
		occupyWorkers(t, p, 4)
		synctest.Sleep(time.Second)
		checkLoad(t, p, 1, 1, 0)
		checkEqual(t, "expired", p.Stats().DroppedBy.Expired, 3)
	})
}

func TestMaxWait_CountsFromEnqueueOfEachTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 2, executor.Block, executor.WithMaxWait(time.Second))...)
		occupyWorkers(t, p, 1)
		submitJob(t, p, failIfCalled(t))
		synctest.Sleep(1)
		submitJob(t, p, failIfCalled(t))
		startAsync(func() error { return p.Execute(bg, toTask(failIfCalled(t))) }) // blocked for a second
		for i, d := range []time.Duration{time.Second - 1, 1, time.Second - 1} {
			synctest.Sleep(d - 1)
			checkEqual(t, "expired just before", p.Stats().DroppedBy.Expired, uint64(i))
			synctest.Sleep(1)
			checkEqual(t, "expired", p.Stats().DroppedBy.Expired, uint64(i+1))
		}
	})
}
