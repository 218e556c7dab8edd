package monitor

import (
	"math"
	"time"
)

// A Time is a reading of a monitor's monotonic clock. Zero means none.
type Time int64

// Now reads the clock. It needs no lock.
func (m *Monitor) Now() Time { return Time(time.Since(m.epoch)) + 1 }

// ConvertTime returns t on the monitor's clock.
func (m *Monitor) ConvertTime(t time.Time) Time { return Time(1).Add(max(0, t.Sub(m.epoch))) }

// Add returns t+d for d ≥ 0, or the largest Time if that overflows.
func (t Time) Add(d time.Duration) Time { return t + min(Time(d), math.MaxInt64-t) }

// Since returns the time from earlier to t, or zero if earlier is none or after t.
func (t Time) Since(earlier Time) time.Duration {
	if earlier == 0 {
		return 0
	}
	return time.Duration(max(0, t-earlier))
}

// A Timer calls one function under a monitor's lock. It may fire early, so the
// function works out what is due and schedules the timer again.
type Timer struct {
	monitor        *Monitor
	callbackLocked func(now Time)
	timer          *time.Timer
	due            Time // zero if it is not scheduled
}

// Init prepares t to call callbackLocked under m's lock.
func (t *Timer) Init(m *Monitor, callbackLocked func(now Time)) {
	t.monitor = m
	t.callbackLocked = callbackLocked
}

// ScheduleLocked makes the timer fire no later than due.
func (t *Timer) ScheduleLocked(due Time) {
	m := t.monitor
	if m.timersStopped || t.due != 0 && t.due <= due {
		return
	}
	t.due = due
	delay := due.Since(m.Now())
	if t.timer != nil {
		t.timer.Reset(delay)
		return
	}
	t.timer = time.AfterFunc(delay, t.fire)
	m.timers = append(m.timers, t.timer)
}

// ScheduleAfterLocked is ScheduleLocked for a timer whose delay is always the same. It
// reads the clock only if the timer is not scheduled.
func (t *Timer) ScheduleAfterLocked(delay time.Duration) {
	if t.due == 0 {
		t.ScheduleLocked(t.monitor.Now().Add(delay))
	}
}

func (t *Timer) fire() {
	m := t.monitor
	m.Lock()
	defer m.Unlock()
	t.due = 0
	if !m.timersStopped {
		t.callbackLocked(m.Now())
	}
}

// StopTimersLocked stops all timers permanently.
func (m *Monitor) StopTimersLocked() {
	m.timersStopped = true
	for _, t := range m.timers {
		t.Stop()
	}
}
