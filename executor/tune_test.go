package executor_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestTune_LoweringMaxStopsIdleWorkersImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8))
		p.Prestart()
		require.NoError(t, p.Tune(executor.WithWorkers(2, 2)))
		var c concurrencyTracker
		for range 8 {
			require.NoError(t, p.Go(c.sleepOneSecond))
		}
		require.NoError(t, p.Wait(bg))
		checkEqual(t, "peak concurrency", c.getPeak(), 2)
		checkEqual(t, "resized", p.Stats().StoppedBy.Resized, 6)
	})
}

func TestTune_LoweringLimitsCancelsAndEvictsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(4, 4, executor.Abort)...)
		var c concurrencyTracker
		for i := range 4 {
			submitJob(t, p, func(ctx context.Context) (int, error) {
				time.Sleep(time.Duration(i+1) * time.Minute)
				return 0, ctx.Err()
			})
		}
		for range 4 {
			require.NoError(t, p.Go(c.sleepOneSecond))
		}
		require.NoError(t, p.Tune(fixedPoolOptions(1, 1, executor.Abort)...))
		checkLoad(t, p, 4, 4, 4)
		checkErrorIs(t, p.Go(noop), executor.ErrFull)
		synctest.Sleep(3 * time.Minute)
		checkLoad(t, p, 1, 1, 4) // no worker took a task while max were running
		require.NoError(t, p.Wait(bg))
		checkEqual(t, "peak concurrency", c.getPeak(), 1)
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 8)
	})
}

func TestTune_RaisingLimitAdmitsBlockedSubmitters(t *testing.T) {
	for name, opt := range map[string]executor.Option{
		"core": executor.WithWorkers(2, 2), "max": executor.WithWorkers(1, 2), "queue": executor.WithQueue(2, executor.Block),
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
			occupyWorkers(t, p, 2)
			wait, _ := newLatch(t)
			first, second := startAsync(func() error { return p.Go(wait) }), startAsync(func() error { return p.Go(wait) })
			require.NoError(t, p.Tune(opt))
			require.NoError(t, requireReturned(t, first))
			requireBlocked(t, second)
		})
	}
}

func TestTune_PolicyAppliesToBlockedSubmittersExceptBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Block)...)
		release := occupyWorkers(t, p, 1)
		batch := startAsync(func() error { return batches["InvokeAll"](bg, p, []job{returnOne}) })
		blocked := startAsync(func() error { return p.Go(noop) })
		require.NoError(t, p.Tune(executor.WithQueue(0, executor.Abort)))
		checkErrorIs(t, requireReturned(t, blocked), executor.ErrFull)
		checkErrorIs(t, p.Go(noop), executor.ErrFull)
		release()
		require.NoError(t, requireReturned(t, batch))
	})
}

func TestTune_EnablingEagerGrowthStartsQueuedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 3), executor.WithQueue(10, executor.Block))
		occupyWorkers(t, p, 5)
		require.NoError(t, p.Tune(executor.WithEagerGrowth(true)))
		synctest.Wait()
		checkLoad(t, p, 3, 3, 2)
	})
}

func TestTune_DurationsApplyToExistingWaits(t *testing.T) {
	runSynctest(t, "keep-alive", func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(0, 1), executor.WithKeepAlive(time.Hour))
		occupyWorkers(t, p, 1)()
		require.NoError(t, p.Tune(executor.WithKeepAlive(time.Second)))
		synctest.Sleep(time.Second)
		checkLoad(t, p, 0, 0, 0)
	})
	runSynctest(t, "max wait", func(t *testing.T) {
		p := newPool(t, executor.Single())
		occupyWorkers(t, p, 2)
		synctest.Sleep(time.Hour)
		require.NoError(t, p.Tune(executor.WithMaxWait(time.Second)))
		synctest.Sleep(time.Second)
		checkLoad(t, p, 1, 1, 0)
	})
	runSynctest(t, "unread after", func(t *testing.T) {
		p := newPool(t)
		<-submitJob(t, p, returnError).Done()
		require.NoError(t, p.Tune(executor.WithUnreadAfter(time.Second)))
		synctest.Sleep(time.Second)
		checkEqual(t, "Lost", p.Stats().Lost, 1)
	})
	runSynctest(t, "stuck after", func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.WithStuckAfter(0))
		occupyWorkers(t, p, 1)
		require.NoError(t, p.Tune(executor.WithStuckAfter(time.Second)))
		synctest.Sleep(time.Second)
		rec.requireSingleEvent(t, "Stuck")
	})
}

func TestTuned_FiresOnlyOnChange(t *testing.T) {
	p, rec := newRecordedPool(t, executor.Fixed(2))
	require.NoError(t, p.Tune())
	require.NoError(t, p.Tune(executor.WithWorkers(2, 2)))
	require.NoError(t, p.Tune(executor.WithWorkers(3, 3)))
	rec.checkEvents(t, "Tuned", "2 to 3")
}

func TestTune_RejectsWithHooks(t *testing.T) {
	if newPool(t).Tune(withoutDefaultLog) == nil {
		t.Error("Tune accepted WithHooks")
	}
}

func TestTune_ClosedPoolReturnsErrClosed(t *testing.T) {
	p, rec := newRecordedPool(t)
	require.NoError(t, p.Close())
	checkErrorIs(t, p.Tune(executor.Fixed(99)), executor.ErrClosed)
	rec.checkEvents(t, "Tuned")
}

func TestTune_PresetKeepsExplicitQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, preset := range []executor.Option{executor.Fixed(8), executor.Cached(8), executor.PerTask(8)} {
			p := newPool(t, fixedPoolOptions(1, 10, executor.Abort)...)
			require.NoError(t, p.Tune(preset))
			occupyWorkers(t, p, 8)
			checkLoad(t, p, 8, 8, 0)
			occupyWorkers(t, p, 10)
			checkErrorIs(t, p.Go(noop), executor.ErrFull)
		}

		p := newPool(t, executor.Cached(1))
		require.NoError(t, p.Tune(executor.Fixed(1)))
		checkEqual(t, "queue size after a second preset", p.Stats().Settings.QueueSize, 1024)
	})
}
