package executor

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"time"
)

// A Cadence sets when the runs of a [Series] are due.
type Cadence struct {
	first, period time.Duration
	isFixedRate   bool
	jitter        time.Duration

	isCalendar bool
	schedule   interface{ Next(time.Time) time.Time }
}

// FixedRate is due after first, and then every period counted from that time.
// Ticks that pass while a run is waiting or running are skipped.
func FixedRate(first, period time.Duration) Cadence {
	return Cadence{first: first, period: period, isFixedRate: true}
}

// FixedDelay is due after first, and then gap after the end of each run.
func FixedDelay(first, gap time.Duration) Cadence { return Cadence{first: first, period: gap} }

// Calendar is due at the times that schedule returns, such as a parsed cron schedule.
// After a run, the pool calls Next with that run's time, and skips the times that have
// passed. The series ends when Next returns the zero time, or a time that is not after
// its argument. If the first call does, [Pool.Repeat] returns an error.
//
// A calendar follows the system clock within a minute after that is set or the machine
// wakes. No time runs twice when the clock is set back. When summer time ends, a
// repeated time of day runs twice only if the schedule is due in every hour of the day.
// The time zone is the schedule's field Location, or else that of Next's result.
func Calendar(schedule interface{ Next(time.Time) time.Time }) Cadence {
	return Cadence{isCalendar: true, schedule: schedule}
}

// Jitter returns c with each run delayed by a random time of up to d, so that many
// processes do not run at once. For a [FixedRate] the delays do not accumulate, and d
// must be less than the period.
func (c Cadence) Jitter(d time.Duration) Cadence {
	c.jitter = d
	return c
}

func (c *Cadence) validate() error {
	switch v := reflect.ValueOf(c.schedule); {
	case c.isCalendar && (c.schedule == nil || v.Kind() == reflect.Pointer && v.IsNil()):
		return errors.New("the schedule of Calendar is nil")
	case !c.isCalendar && c.period <= 0:
		return fmt.Errorf("the period of a series is %v; give FixedRate or FixedDelay one above zero", c.period)
	case c.jitter < 0:
		return newNegativeDurationError("Jitter", c.jitter)
	case c.isFixedRate && c.jitter >= c.period:
		return fmt.Errorf("a Jitter of %v would make a FixedRate of %v skip ticks; use less", c.jitter, c.period)
	}
	return nil
}

func (c *Cadence) drawJitter() time.Duration { return rand.N(max(1, c.jitter)) }
