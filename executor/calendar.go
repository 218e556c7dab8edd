package executor

import (
	"cmp"
	"reflect"
	"time"

	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
)

// readWallClock is a variable because synctest cannot set the system clock.
var readWallClock = func() time.Time { return time.Now().Round(0) }

// A calendar is the [pool.Recurrence] and the [pool.Listener] of a [Calendar] series.
type calendar struct {
	cadence Cadence
	series  *pool.Series

	// These are written only while the series' task is not delayed.
	runTime time.Time // of the pending or current run, or zero if there is none
	due     time.Time // runTime plus jitter
}

// setRunTime returns the time until the run for runTime is due.
func (c *calendar) setRunTime(runTime time.Time) time.Duration {
	c.runTime, c.due = runTime, runTime.Add(c.cadence.drawJitter())
	return c.due.Sub(readWallClock())
}

func (*calendar) ClassifyFailure(*observe.Failure, error) {}

// Complete finds the next run time, which must not be done under the pool's mutex. It
// starts from the last run time, so none runs twice if the system clock has been set back.
func (c *calendar) Complete(error, bool) {
	const maxSkippedCount = 10_000
	last, now := c.runTime, readWallClock()
	c.runTime = time.Time{} // in case Next panics
	c.series.Handle.Pool().Observer().Hooks.CallGuarded("Calendar.Next", func() {
		runTime, skippedCount := c.getNextRunTime(last), uint64(0)
		for !runTime.IsZero() && runTime.Before(now) {
			skippedCount++
			if skippedCount == maxSkippedCount {
				runTime = now
			}
			runTime = c.getNextRunTime(runTime)
		}
		c.series.AddSkipped(skippedCount)
		c.setRunTime(runTime)
	})
}

func (c *calendar) GetNextTick(_, now monitor.Time) monitor.Time {
	if c.runTime.IsZero() {
		return 0
	}
	return now.Add(max(0, c.due.Sub(readWallClock())))
}

func (*calendar) CountSkipped(_, _ monitor.Time) uint64 { return 0 }
func (*calendar) DrawJitter() time.Duration             { return 0 }
func (*calendar) Period() time.Duration                 { return 0 }

// getNextRunTime returns the schedule's first time after from that is not a repeat, or the zero time.
func (c *calendar) getNextRunTime(from time.Time) time.Time {
	runTime := c.cadence.schedule.Next(from.Local())
	if end := c.findRepeatEnd(runTime); !end.IsZero() {
		runTime = c.getFirstRunTime(end.Local())
	}
	if !runTime.After(from) {
		return time.Time{}
	}
	return runTime
}

// getFirstRunTime returns the schedule's first time at or after from.
func (c *calendar) getFirstRunTime(from time.Time) time.Time {
	return c.cadence.schedule.Next(from.Add(-time.Nanosecond))
}

// findRepeatEnd returns the end of the interval that the schedule's zone repeats when
// summer time ends, if runTime is in it and must not run. Otherwise it returns the zero time.
func (c *calendar) findRepeatEnd(runTime time.Time) time.Time {
	zone, isDeclared := c.getZone(runTime)
	runTime = runTime.In(zone)
	transition, _ := runTime.ZoneBounds()
	_, oldOffset := transition.Add(-time.Nanosecond).Zone()
	_, newOffset := runTime.Zone()
	shift := time.Duration(oldOffset-newOffset) * time.Second
	original := runTime.Add(-shift).Local()
	if !original.Before(transition) || !c.getFirstRunTime(original).Equal(original) {
		return time.Time{}
	}
	// A schedule that answers in its argument's zone but ignores it has an unknown zone of its own.
	probe := original.In(time.FixedZone("", oldOffset+12*3600+1)) // another hour and another second
	answer := c.getFirstRunTime(probe)
	if !isDeclared && answer.Equal(probe) && answer.Location() == probe.Location() {
		return time.Time{}
	}
	midnight := time.Date(runTime.Year(), runTime.Month(), runTime.Day(), 0, 0, 0, 0, zone).Local()
	for hour := range 24 {
		from := midnight.Add(time.Duration(hour) * time.Hour)
		if c.getFirstRunTime(from).Sub(from) >= time.Hour {
			return transition.Add(shift)
		}
	}
	return time.Time{} // it is due in every hour of the day
}

// getZone returns the schedule's field Location, or else the zone of runTime. The cron
// parsers have that field, and their Next answers in the zone of its argument.
func (c *calendar) getZone(runTime time.Time) (zone *time.Location, isDeclared bool) {
	if v := reflect.Indirect(reflect.ValueOf(c.cadence.schedule)); v.Kind() == reflect.Struct {
		if field := v.FieldByName("Location"); field.IsValid() {
			zone, _ = reflect.TypeAssert[*time.Location](field)
		}
	}
	return cmp.Or(zone, runTime.Location()), zone != nil
}
