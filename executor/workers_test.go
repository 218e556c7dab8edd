package executor_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestKeepAlive_ReapsWorkersAboveCore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.WithWorkers(1, 3), executor.WithQueue(0, executor.Abort),
			executor.WithKeepAlive(30*time.Second))
		release := occupyWorkers(t, p, 3)
		synctest.Sleep(time.Minute) // time spent working does not count
		release()
		synctest.Sleep(30*time.Second - 1)
		checkLoad(t, p, 3, 0, 0)
		synctest.Sleep(1)
		checkLoad(t, p, 1, 0, 0)
		synctest.Sleep(time.Hour)
		checkLoad(t, p, 1, 0, 0)
		rec.checkEvents(t, "WorkerStopped", "idle", "idle")
		checkEqual(t, "Reaped", p.Stats().Reaped, 2)
	})
}

func TestKeepAlive_ReapsExcessWorkersUnderLightLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 8), executor.WithQueue(0, executor.Abort))
		occupyWorkers(t, p, 8)()
		for range 61 {
			require.NoError(t, p.Go(noop))
			synctest.Sleep(time.Second)
		}
		checkLoad(t, p, 1, 0, 0)
	})
}

func TestCoreTimeout_ReapsAllWorkersAndPoolRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(2, 2), executor.WithCoreTimeout(true))
		for range 2 {
			occupyWorkers(t, p, 2)()
			checkLoad(t, p, 2, 0, 0)
			synctest.Sleep(time.Minute)
			checkLoad(t, p, 0, 0, 0)
		}
		checkEqual(t, "Started", p.Stats().Started, 4)
	})
}

func TestKeepAlive_TaskSubmittedDuringLastReapRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(0, 1), executor.WithKeepAlive(time.Second))
		var ran runCounter
		for i := range 500 {
			require.NoError(t, p.Go(ran.increment))
			synctest.Wait()
			ran.checkCount(t, i+1)
			time.Sleep(time.Second)
		}
	})
}

func TestPrestart_StartsMissingCoreWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(3, 5), executor.WithQueue(1, executor.Abort))
		occupyWorkers(t, p, 1)()
		checkEqual(t, "Prestart", p.Prestart(), 2)
		checkEqual(t, "second Prestart", p.Prestart(), 0)
		checkLoad(t, p, 3, 0, 0)
		require.NoError(t, p.Close())
		checkEqual(t, "Prestart after Close", p.Prestart(), 0)
	})
}

func TestWorkers_IdleOneIsWokenWhileAnotherIsStarting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2), executor.WithHooks(hooks.Hooks{WorkerStarted: func(w hooks.Worker) {
			time.Sleep(time.Duration(w.ID-1) * time.Minute)
		}}))
		for range 2 { // the first worker runs both
			submitJob(t, p, returnAfter(time.Second, 0, nil))
		}
		synctest.Sleep(3 * time.Second)
		require.NoError(t, requireReturned(t, startAsync(func() error { return p.InvokeTask(bg, succeed) })))
	})
}

// The third worker starts for one task, which the worker that is woken for the next takes first.
func TestWorkers_IdleOneIsWokenForATaskThatNoStartingWorkerHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(3), executor.WithHooks(hooks.Hooks{WorkerStarted: func(w hooks.Worker) {
			time.Sleep(time.Duration(w.ID/3) * time.Minute)
		}}))
		occupyWorkers(t, p, 2)()
		submitJob(t, p, waitForCancel)
		require.NoError(t, requireReturned(t, startAsync(func() error { return p.InvokeTask(bg, succeed) })))
	})
}

func TestWorkers_AreReusedForSubtasksDuringShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(4))
		p.Prestart()
		require.NoError(t, p.Go(func() {
			for range 100 {
				time.Sleep(time.Second)
				checkErrorIs(t, p.InvokeTask(bg, fail), errTest)
			}
		}))
		require.NoError(t, p.Close())
		checkEqual(t, "started workers", p.Stats().Started, 4)
	})
}

func TestWorkers_IdleOnesStopAtShutdownNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(4))
		p.Prestart()
		occupyWorkers(t, p, 1)
		p.ShutdownNow()
		checkLoad(t, p, 1, 1, 0)
	})
}
