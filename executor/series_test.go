package executor_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func startSeries(t *testing.T, p *executor.Pool, c executor.Cadence, task executor.Task) *executor.Series {
	t.Helper()
	s, err := p.Repeat(bg, c, task)
	require.NoError(t, err)
	return s
}

// newTimedTask returns a task whose first runs take the given numbers of seconds, and whose
// later runs take none. The slice receives the second at which each run starts.
func newTimedTask(seconds ...int) (executor.Task, *syncSlice[int]) {
	startTime, starts := time.Now(), new(syncSlice[int])
	return func(context.Context) error {
		run := len(starts.snapshot())
		starts.add(int(time.Since(startTime) / time.Second))
		if run < len(seconds) {
			time.Sleep(time.Duration(seconds[run]) * time.Second)
		}
		return nil
	}, starts
}

func TestFixedRate_SkipsMissedTicksWithoutDrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(4))
		task, starts := newTimedTask(3, 25, 3)
		s := startSeries(t, p, executor.FixedRate(5*time.Second, 10*time.Second), task)
		synctest.Sleep(time.Minute)
		checkSlice(t, "starts", starts.snapshot(), 5, 15, 45, 55)
		checkEqual(t, "Skipped", s.Skipped(), 2)
		checkEqual(t, "Stats.Skipped", p.Stats().Skipped, 2)
	})
}

func TestFixedRate_DoesNotBurstAfterWaitingForWorker(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(1, 1, policy)...)
		release := occupyWorkers(t, p, 2)
		task, starts := newTimedTask()
		s := startSeries(t, p, executor.FixedRate(0, 10*time.Second), task)
		synctest.Sleep(35 * time.Second)
		release()
		synctest.Sleep(15 * time.Second)
		checkSlice(t, "starts", starts.snapshot(), 35, 40, 50)
		checkEqual(t, "Skipped", s.Skipped(), 3)
	})
}

func TestFixedDelay_CountsFromEndOfRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		task, starts := newTimedTask(3, 25)
		s := startSeries(t, newPool(t), executor.FixedDelay(-time.Hour, 10*time.Second), task)
		synctest.Sleep(time.Minute)
		checkSlice(t, "starts", starts.snapshot(), 0, 13, 48, 58)
		checkEqual(t, "Skipped", s.Skipped(), 0)
	})
}

func TestRepeat_RejectsZeroOrNegativePeriod(t *testing.T) {
	p := newPool(t)
	for _, c := range []executor.Cadence{{}, executor.FixedRate(0, 0), executor.FixedRate(0, -1), executor.FixedDelay(1, 0), executor.FixedDelay(1, -1)} {
		if _, err := p.Repeat(bg, c, toTask(failIfCalled(t))); err == nil {
			t.Errorf("Repeat accepted %+v", c)
		}
	}
}

func TestRepeat_MaximumPeriodDoesNotOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var ran runCounter
		startSeries(t, p, executor.FixedRate(time.Second, math.MaxInt64), toTask(ran.countRun))
		startSeries(t, p, executor.FixedDelay(time.Second, math.MaxInt64), toTask(ran.countRun))
		synctest.Sleep(time.Hour)
		ran.checkCount(t, 2)
	})
}

func TestRepeat_ReportsFailedRunAsLostAndContinues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		runs := []job{returnError, panicJob, goexitJob, returnOne}
		var ran runCounter
		startSeries(t, p, executor.FixedRate(time.Second, time.Second), func(ctx context.Context) error {
			return toTask(runs[ran.Add(1)-1])(ctx)
		})
		synctest.Sleep(4 * time.Second)
		rec.checkEvents(t, "AfterExecute", "error", "panic", "panic", "success")
		rec.checkEvents(t, "Lost", "unhandled", "unhandled", "unhandled")
		for _, e := range rec.filterEvents("BeforeExecute") {
			checkEqual(t, "Repeating", e.task.Repeating, true)
		}
	})
}

func TestRepeat_ContinuesAfterRunExpiresInQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithMaxWait(time.Second))
		release := occupyWorkers(t, p, 1)
		task, starts := newTimedTask()
		startSeries(t, p, executor.FixedRate(0, 10*time.Second), task)
		synctest.Sleep(5 * time.Second)
		release()
		synctest.Sleep(5 * time.Second)
		checkSlice(t, "starts", starts.snapshot(), 10)
	})
}

func TestRepeat_AppliesTaskOptionsToEachRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		_, err := p.Repeat(context.WithValue(bg, contextKey("trace"), "abc"), executor.FixedDelay(0, time.Second), toTask(waitForCancel),
			executor.Named("poll"), executor.Timeout(time.Second))
		require.NoError(t, err)
		synctest.Sleep(3 * time.Second)
		rec.checkEvents(t, "AfterExecute", "timeout", "timeout")
		for _, e := range rec.filterEvents("AfterExecute") {
			checkEqual(t, "name", e.task.Name(), "poll")
			checkEqual(t, "value", e.ctx.Value(contextKey("trace")), "abc")
			checkEqual(t, "Ran", e.result.Ran, time.Second)
		}
	})
}

func TestSeries_IsDoneAfterLastRunReturns(t *testing.T) {
	type series struct {
		*executor.Series
		pool   *executor.Pool
		cancel func()
	}
	for name, c := range map[string]struct {
		end           func(series)
		isRunCanceled bool
	}{
		"Stop":        {func(s series) { s.Stop(); s.Stop() }, true},
		"context":     {func(s series) { s.cancel() }, true},
		"Shutdown":    {func(s series) { startAsync(s.pool.Close) }, false},
		"ShutdownNow": {func(s series) { s.pool.ShutdownNow() }, true},
	} {
		startCancelableSeries := func(t *testing.T, p *executor.Pool, initialDelay time.Duration, task executor.Task) series {
			ctx, cancel := context.WithCancel(t.Context())
			s, err := p.Repeat(ctx, executor.FixedRate(initialDelay, time.Second), task)
			require.NoError(t, err)
			synctest.Wait()
			return series{s, p, cancel}
		}
		runSynctest(t, name+" during a run", func(t *testing.T) {
			var ran runCounter
			s := startCancelableSeries(t, newPool(t), 0, func(ctx context.Context) error {
				time.Sleep(time.Minute)
				checkEqual(t, "canceled", ctx.Err() != nil, c.isRunCanceled)
				ran.increment()
				return nil
			})
			c.end(s)
			synctest.Sleep(time.Minute - 1)
			checkEqual(t, "Done", isClosed(s.Done()), false)
			synctest.Sleep(1)
			checkEqual(t, "Done", isClosed(s.Done()), true)
			synctest.Sleep(time.Hour)
			ran.checkCount(t, 1)
		})
		runSynctest(t, name+" between runs", func(t *testing.T) {
			s := startCancelableSeries(t, newPool(t), time.Hour, toTask(failIfCalled(t)))
			c.end(s)
			synctest.Wait()
			checkEqual(t, "Done", isClosed(s.Done()), true)
			checkEqual(t, "Delayed", s.pool.Stats().Delayed, 0)
			checkEqual(t, "canceled runs", s.pool.Stats().DroppedBy.Canceled, 1)
		})
	}
}

func TestSeries_RunMayCallStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran runCounter
		seriesHandle := make(chan *executor.Series, 1)
		s := startSeries(t, newPool(t), executor.FixedRate(0, time.Second), func(context.Context) error {
			if ran.Add(1) == 3 {
				(<-seriesHandle).Stop()
			}
			return nil
		})
		seriesHandle <- s
		<-s.Done()
		ran.checkCount(t, 3)
	})
}

func TestFixedRate_RunEndingOnTickDoesNotSkipIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := newPool(t).Repeat(bg, executor.FixedRate(0, time.Second), toTask(returnAfter(time.Second, 0, nil)))
		require.NoError(t, err)
		synctest.Sleep(time.Minute)
		checkEqual(t, "Skipped", s.Skipped(), 0)
	})
}

func TestFixedRate_CountsSkippedTicksAsTheyElapse(t *testing.T) {
	for name, occupiedCount := range map[string]int{"the run hangs": 0, "the run is queued": 1, "the run is blocked": 2} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
			occupyWorkers(t, p, occupiedCount)
			s := startSeries(t, p, executor.FixedRate(0, time.Second), toTask(waitForCancel))
			synctest.Sleep(time.Millisecond)
			for expected := range uint64(60) {
				checkSlice(t, "Skipped of the series and the pool", []uint64{s.Skipped(), p.Stats().Skipped}, expected, expected)
				synctest.Sleep(time.Second)
			}
			s.Stop()
			synctest.Sleep(time.Hour)
			checkSlice(t, "Skipped after Stop", []uint64{s.Skipped(), p.Stats().Skipped}, 60, 60)
		})
	}
}
