package executor_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

type scheduleFunc func(time.Time) time.Time

func (f scheduleFunc) Next(t time.Time) time.Time { return f(t) }

// newMinuteSchedule returns a schedule that is due at each minute that matches, as a cron
// schedule is.
func newMinuteSchedule(zone *time.Location, matches func(time.Time) bool) scheduleFunc {
	return func(t time.Time) time.Time {
		for t = t.In(zone).Truncate(time.Minute).Add(time.Minute); !matches(t); {
			t = t.Add(time.Minute)
		}
		return t
	}
}

func recordSeriesStarts(t *testing.T, c executor.Cadence) (*executor.Series, *syncSlice[time.Time]) {
	starts := new(syncSlice[time.Time])
	return startSeries(t, newPool(t), c, func(context.Context) error { starts.add(time.Now()); return nil }), starts
}

func TestJitter_DelaysEachRunWithoutDrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startTime := time.Now()
		s, starts := recordSeriesStarts(t, executor.FixedRate(0, time.Minute).Jitter(50*time.Second))
		synctest.Sleep(100*time.Minute - 1)
		distinct := map[time.Duration]bool{}
		for i, runStart := range starts.snapshot() {
			delay := runStart.Sub(startTime) - time.Duration(i)*time.Minute
			if distinct[delay] = true; delay < 0 || delay >= 50*time.Second {
				t.Errorf("run %d had a delay of %v, expected 0 to 50s", i, delay)
			}
		}
		checkSlice(t, "distinct delays, skipped", []int{len(distinct), int(s.Skipped())}, 100, 0)
	})
}

func TestCalendar_RepeatsNoRunWhenDSTEnds(t *testing.T) {
	zone, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	for name, c := range map[string]struct {
		matches  func(time.Time) bool
		expected int
	}{
		"daily":  {func(t time.Time) bool { return t.Hour() == 1 && t.Minute() == 30 }, 2},
		"hourly": {func(t time.Time) bool { return t.Minute() == 30 }, 48},
	} {
		runSynctest(t, name, func(t *testing.T) {
			time.Sleep(time.Until(time.Date(2000, time.October, 28, 12, 0, 0, 0, zone)))
			_, starts := recordSeriesStarts(t, executor.Calendar(newMinuteSchedule(zone, c.matches)))
			synctest.Sleep(48 * time.Hour)
			checkEqual(t, "runs", len(starts.snapshot()), c.expected)
		})
	}
}

func TestCalendar_EndsSeriesWithoutNextTime(t *testing.T) {
	for name, finalSchedule := range map[string]scheduleFunc{
		"the zero time": func(time.Time) time.Time { return time.Time{} },
		"the same time": func(t time.Time) time.Time { return t },
		"a panic":       func(time.Time) time.Time { panic("test panic") },
	} {
		runSynctest(t, name, func(t *testing.T) {
			var callCount runCounter
			s, starts := recordSeriesStarts(t, executor.Calendar(scheduleFunc(func(t time.Time) time.Time {
				if callCount.Add(1) > 2 {
					return finalSchedule(t)
				}
				return t.Add(time.Hour)
			})).Jitter(time.Minute))
			<-s.Done()
			checkEqual(t, "runs", len(starts.snapshot()), 2)
		})
	}
}

func TestRepeat_InvalidCadenceReturnsDescriptiveError(t *testing.T) {
	p := newPool(t)
	for expected, c := range map[string]executor.Cadence{
		"Calendar is nil": executor.Calendar(nil),
		"is negative":     executor.FixedDelay(0, time.Second).Jitter(-1),
		"skip ticks":      executor.FixedRate(0, time.Second).Jitter(time.Second),
	} {
		if _, err := p.Repeat(bg, c, succeed); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
