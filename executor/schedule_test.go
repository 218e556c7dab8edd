package executor_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestSchedule_RunsOnTimeAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 2, executor.Block)...)
		random := rand.New(rand.NewPCG(1, 2))
		startTime := time.Now()
		var got syncSlice[int]
		var expected []int
		delays := make([]time.Duration, 500)
		futures := make([]*executor.Future[int], len(delays))
		for i := range delays {
			delays[i] = time.Duration(1+random.IntN(20)) * time.Second
			futures[i] = scheduleJob(t, p, delays[i], func(context.Context) (int, error) {
				checkEqual(t, "start", time.Since(startTime), delays[i])
				got.add(i)
				return 0, nil
			})
		}
		for i, f := range futures {
			if random.IntN(3) == 0 {
				f.Cancel()
			} else {
				expected = append(expected, i)
			}
		}
		require.NoError(t, p.Close())
		slices.SortStableFunc(expected, func(a, b int) int { return int((delays[a] - delays[b]) / time.Second) })
		checkSlice(t, "order", got.snapshot(), expected...)
	})
}

func TestSchedule_ZeroOrNegativeDelayRunsImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		for _, d := range []time.Duration{0, -time.Hour, math.MinInt64} {
			f := scheduleJob(t, p, d, returnOne)
			synctest.Wait()
			require.NoError(t, requireResolved(t, f))
		}
	})
}

func TestSchedule_MaximumDelayDoesNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		synctest.Sleep(time.Hour)
		maxDelayed := scheduleJob(t, p, math.MaxInt64, failIfCalled(t))
		shortDelayed := scheduleJob(t, p, time.Second, returnOne)
		synctest.Sleep(100 * 365 * 24 * time.Hour)
		require.NoError(t, requireResolved(t, shortDelayed))
		checkEqual(t, "State", maxDelayed.State(), executor.Pending)
	})
}

func TestSchedule_CancelRemovesTaskImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		f := scheduleJob(t, p, time.Hour, failIfCalled(t))
		checkEqual(t, "Delayed", p.Stats().Delayed, 1)
		checkLoad(t, p, 0, 0, 0)
		closing := startAsync(p.Close)
		requireBlocked(t, closing)
		checkEqual(t, "Cancel", f.Cancel(), true)
		checkEqual(t, "Delayed", p.Stats().Delayed, 0)
		checkErrorIs(t, requireResolved(t, f), executor.ErrDropped)
		require.NoError(t, requireReturned(t, closing))
	})
}

func TestSchedule_AttachedTaskIsDroppedWhenCallerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := executor.Schedule(newTimeoutContext(t, time.Second), newPool(t), time.Hour, failIfCalled(t), executor.Attached())
		require.NoError(t, err)
		synctest.Sleep(time.Second)
		checkErrorIs(t, requireResolved(t, f), executor.ErrDropped)
	})
}

func TestSchedule_BeyondMaxDelayedReturnsErrFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.WithMaxDelayed(2))
		first := scheduleJob(t, p, time.Hour, returnOne)
		scheduleJob(t, p, time.Hour, returnOne)
		_, err := executor.Schedule(bg, p, time.Hour, returnOne)
		checkErrorIs(t, err, executor.ErrFull)
		_, err = p.Repeat(bg, executor.FixedRate(time.Hour, time.Hour), succeed)
		checkErrorIs(t, err, executor.ErrFull)
		rec.checkEvents(t, "Rejected", "full", "full")
		first.Cancel()
		scheduleJob(t, p, time.Hour, returnOne)
		require.NoError(t, p.Tune(executor.WithMaxDelayed(3)))
		scheduleJob(t, p, time.Hour, returnOne)
	})
}

func TestSchedule_DueTaskWaitsForCapacityUnderEveryPolicy(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(1, 1, policy)...)
		release := occupyWorkers(t, p, 2)
		var ran runCounter
		for range 3 {
			scheduleJob(t, p, time.Second, ran.countRun)
		}
		scheduleJob(t, p, time.Second, failIfCalled(t)).Cancel()
		canceledWhenDue := scheduleJob(t, p, time.Second, failIfCalled(t))
		synctest.Sleep(time.Minute)
		checkEqual(t, "Cancel when due", canceledWhenDue.Cancel(), true)
		checkEqual(t, "Delayed", p.Stats().Delayed, 3)
		checkLoad(t, p, 1, 1, 1)
		closing := startAsync(p.Close)
		ran.checkCount(t, 0)
		release()
		require.NoError(t, requireReturned(t, closing))
		ran.checkCount(t, 3)
	})
}

func TestSchedule_DueTaskIsNeverEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.DiscardOldest)...)
		release := occupyWorkers(t, p, 1)
		f := scheduleJob(t, p, time.Second, returnOne)
		synctest.Sleep(time.Second)
		submitJob(t, p, failIfCalled(t))
		release()
		require.NoError(t, requireResolved(t, f))
		rec.checkEvents(t, "Dropped", "discarded")
	})
}

func TestSchedule_SimultaneousTasksKeepOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		var order []int
		for i := range 5000 {
			scheduleJob(t, p, time.Second, func(context.Context) (int, error) {
				order = append(order, i)
				return 0, nil
			})
		}
		require.NoError(t, p.Close())
		checkEqual(t, "in order", slices.Equal(order, slices.Collect(rangeInts(5000))), true)
	})
}

func TestSchedule_MemoryPerDelayedTaskIsBounded(t *testing.T) {
	n := scaleCount(200_000)
	p := newPool(t)
	before, goroutines := measureLiveBytes(), runtime.NumGoroutine()
	for i := range n {
		if _, err := executor.Schedule(bg, p, time.Hour+time.Duration(i), returnOne); err != nil {
			t.Fatal(err)
		}
	}
	bytesPerTask := (measureLiveBytes() - before) / int64(n)
	t.Logf("%d delayed tasks take %d bytes each", n, bytesPerTask)
	checkEqual(t, "Delayed", p.Stats().Delayed, n)
	if growth := runtime.NumGoroutine() - goroutines; bytesPerTask >= 450 || growth > 2 {
		t.Errorf("%d bytes per task and %d new goroutines, expected under 450 and at most 2", bytesPerTask, growth)
	}
}

func TestSchedule_BlockedDueTaskCountsTowardMaxDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Block, executor.WithMaxDelayed(1))...)
		occupyWorkers(t, p, 1)
		scheduleJob(t, p, 0, returnOne)
		_, err := executor.Schedule(bg, p, 0, failIfCalled(t))
		checkErrorIs(t, err, executor.ErrFull)
	})
}
