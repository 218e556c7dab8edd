package executor_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// newPeriodicSchedule returns a schedule that is due at each multiple of period on the wall
// clock.
func newPeriodicSchedule(period time.Duration) scheduleFunc {
	return func(t time.Time) time.Time { return t.Truncate(period).Add(period) }
}

// stepWallClock moves the system clock but not the timers, as a clock change or a system
// suspend does.
func stepWallClock(t *testing.T, step time.Duration) {
	synctest.Wait()
	executor.WallClockOffset.Add(int64(step))
	t.Cleanup(func() { executor.WallClockOffset.Store(0) })
}

// startHourlySeries starts an hourly series, and returns the wall-clock times of its runs.
func startHourlySeries(t *testing.T, p *executor.Pool) (*executor.Series, *syncSlice[string]) {
	starts := new(syncSlice[string])
	return startSeries(t, p, executor.Calendar(newPeriodicSchedule(time.Hour)), func(context.Context) error {
		starts.add(time.Now().Add(time.Duration(executor.WallClockOffset.Load())).UTC().Format(time.TimeOnly))
		return nil
	}), starts
}

func TestCalendar_FollowsTheWallClock(t *testing.T) {
	for name, c := range map[string]struct {
		before, step, after time.Duration
		starts              []string
		skippedCount        uint64
	}{
		"suspend that ends before the run":    {10 * time.Minute, 30 * time.Minute, 90 * time.Minute, []string{"01:00:00", "02:00:00"}, 0},
		"suspend across three runs":           {10 * time.Minute, 3 * time.Hour, time.Hour, []string{"03:11:00", "04:00:00"}, 2},
		"backward step just before the run":   {time.Hour - time.Second, -20 * time.Minute, time.Hour, []string{"01:00:00"}, 0},
		"backward step past the previous run": {70 * time.Minute, -30 * time.Minute, 90 * time.Minute, []string{"01:00:00", "02:00:00"}, 0},
	} {
		runSynctest(t, name, func(t *testing.T) {
			s, starts := startHourlySeries(t, newPool(t))
			synctest.Sleep(c.before)
			stepWallClock(t, c.step)
			synctest.Sleep(c.after)
			checkSlice(t, "starts", starts.snapshot(), c.starts...)
			checkEqual(t, "Skipped", s.Skipped(), c.skippedCount)
		})
	}
}

func TestCalendar_WallClockStepMovesOnlyCalendars(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		startHourlySeries(t, p)
		startHourlySeries(t, p)
		startSeries(t, p, executor.FixedRate(time.Hour, time.Hour), succeed)
		stepWallClock(t, 30*time.Minute)
		synctest.Sleep(time.Minute)
		var delays []time.Duration
		for _, delayed := range p.Snapshot(10).Delayed {
			delays = append(delays, delayed.DueIn)
		}
		checkSlice(t, "DueIn", delays, 29*time.Minute, 29*time.Minute, 59*time.Minute)
	})
}

func TestCalendar_KeepsItsJitterWhileDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var runCount runCounter
		startSeries(t, p, executor.Calendar(newPeriodicSchedule(time.Hour)).Jitter(50*time.Minute), toTask(runCount.countRun))
		dueIn := p.Snapshot(1).Delayed[0].DueIn
		if dueIn <= time.Hour || dueIn >= 110*time.Minute {
			t.Fatalf("DueIn = %v, expected an hour and a jitter of under 50m", dueIn)
		}
		synctest.Sleep(dueIn - 1)
		runCount.checkCount(t, 0)
		synctest.Sleep(1)
		runCount.checkCount(t, 1)
	})
}

func TestCalendar_CountsSkippedTimes(t *testing.T) {
	for name, c := range map[string]struct {
		busyDuration time.Duration // how long another task occupies the only worker
		runSeconds   int
		starts       []int
	}{
		"the worker is busy":         {65 * time.Second, 0, []int{65, 70, 80}},
		"the run is long":            {0, 55, []int{10, 70, 80}},
		"the run ends at a due time": {0, 60, []int{10, 70, 80}},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Single())
			require.NoError(t, p.Go(func() { time.Sleep(c.busyDuration) }))
			task, starts := newTimedTask(c.runSeconds)
			s := startSeries(t, p, executor.Calendar(scheduleFunc(func(from time.Time) time.Time {
				p.Stats() // which deadlocks if Next is called under the pool's mutex
				return newPeriodicSchedule(10 * time.Second)(from)
			})), task)
			synctest.Sleep(80 * time.Second)
			checkSlice(t, "starts", starts.snapshot(), c.starts...)
			checkSlice(t, "Skipped of the series and the pool", []uint64{s.Skipped(), p.Stats().Skipped}, 5, 5)
		})
	}
}

func TestCalendar_BoundsTheCallsOfNextForEachRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callCount runCounter
		task, starts := newTimedTask(1000, 1)
		s := startSeries(t, newPool(t), executor.Calendar(scheduleFunc(func(from time.Time) time.Time {
			callCount.increment()
			return from.Add(time.Microsecond)
		})), task)
		synctest.Sleep(1000*time.Second + time.Millisecond)
		checkSlice(t, "starts", starts.snapshot(), 0, 1000)
		checkEqual(t, "Skipped", s.Skipped(), 10_000)
		callCount.checkCount(t, 10_002)
	})
}

// Next may read what the run has written, with no lock.
func TestCalendar_CallsNextOnceAfterEachRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events syncSlice[string]
		expiry := time.Now().Add(time.Hour)
		startSeries(t, newPool(t), executor.Calendar(scheduleFunc(func(time.Time) time.Time {
			events.add("Next")
			return expiry
		})), func(context.Context) error {
			time.Sleep(10 * time.Minute)
			expiry = expiry.Add(time.Hour)
			events.add("run")
			return nil
		})
		synctest.Sleep(150 * time.Minute)
		checkSlice(t, "events", events.snapshot(), "Next", "run", "Next", "run", "Next")
	})
}

func TestCalendar_NeverDueReturnsError(t *testing.T) {
	p := newPool(t)
	for name, schedule := range map[string]scheduleFunc{
		"the zero time": func(time.Time) time.Time { return time.Time{} },
		"the same time": func(from time.Time) time.Time { return from },
		"a past time":   func(from time.Time) time.Time { return from.Add(-time.Hour) },
	} {
		s, err := p.Repeat(bg, executor.Calendar(schedule), toTask(failIfCalled(t)))
		if s != nil || err == nil {
			t.Fatalf("%s: Repeat = %v, %v, expected an error", name, s, err)
		}
		checkContains(t, name, err.Error(), `executor "test": the schedule of Calendar has no time after 20`)
	}
}
