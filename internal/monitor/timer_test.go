package monitor

import (
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const maxTime = Time(math.MaxInt64)

func TestAdd_SaturatesOnOverflow(t *testing.T) {
	for _, c := range []struct {
		start    Time
		duration time.Duration
		expected Time
	}{
		{1, 0, 1},
		{1, 2, 3},
		{1, math.MaxInt64 - 2, maxTime - 1},
		{1, math.MaxInt64 - 1, maxTime},
		{1, math.MaxInt64, maxTime},
		{maxTime, 1, maxTime},
		{maxTime, math.MaxInt64, maxTime},
	} {
		if actual := c.start.Add(c.duration); actual != c.expected {
			t.Errorf("Time(%d).Add(%d) = %d, expected %d", c.start, c.duration, actual, c.expected)
		}
	}
}

func TestSince_IsZeroForUnsetOrLaterTime(t *testing.T) {
	for _, c := range []struct {
		now, earlier Time
		expected     time.Duration
	}{
		{5, 2, 3},
		{5, 5, 0},
		{5, 6, 0},
		{5, 0, 0},
		{1, maxTime, 0},
		{maxTime, 1, math.MaxInt64 - 1},
	} {
		if actual := c.now.Since(c.earlier); actual != c.expected {
			t.Errorf("Time(%d).Since(%d) = %d, expected %d", c.now, c.earlier, actual, c.expected)
		}
	}
}

func TestNow_StartsAtOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor()
		if now := m.Now(); now != 1 {
			t.Errorf("Now after Init = %d, expected 1", now)
		}
		synctest.Sleep(time.Second)
		if now, expected := m.Now(), Time(time.Second)+1; now != expected {
			t.Errorf("Now after 1s = %d, expected %d", now, expected)
		}
	})
}

func TestConvertTime_ClampsToValidRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, epoch := newMonitor(), time.Now()
		synctest.Sleep(time.Minute)
		for _, c := range []struct {
			input    time.Time
			expected Time
		}{
			{time.Time{}, 1},
			{epoch.Add(-1), 1},
			{epoch, 1},
			{epoch.Add(1), 2},
			{time.Now(), m.Now()},
			{epoch.AddDate(1000, 0, 0), maxTime},
		} {
			if actual := m.ConvertTime(c.input); actual != c.expected {
				t.Errorf("ConvertTime(%v) = %d, expected %d", c.input, actual, c.expected)
			}
		}
	})
}

// A recordingTimer records when its callback is called. Its durations are from the monitor's Init.
type recordingTimer struct {
	Timer
	t         *testing.T
	fireTimes []time.Duration
}

const initTime Time = 1

func newRecordingTimer(t *testing.T, m *Monitor) *recordingTimer {
	r := &recordingTimer{t: t}
	r.Init(m, r.recordLocked)
	return r
}

func (r *recordingTimer) recordLocked(now Time) {
	r.fireTimes = append(r.fireTimes, now.Since(initTime))
}

func (r *recordingTimer) scheduleAt(due time.Duration) {
	r.monitor.Lock()
	defer r.monitor.Unlock()
	r.ScheduleLocked(initTime.Add(due))
}

func (r *recordingTimer) scheduleAfter(delay time.Duration) {
	r.monitor.Lock()
	defer r.monitor.Unlock()
	r.ScheduleAfterLocked(delay)
}

// checkFireTimes advances the clock to now, and compares all calls so far with expected.
func (r *recordingTimer) checkFireTimes(now time.Duration, expected ...time.Duration) {
	r.t.Helper()
	synctest.Sleep(initTime.Add(now).Since(r.monitor.Now()))
	r.monitor.Lock()
	defer r.monitor.UnlockUnchanged()
	if !slices.Equal(r.fireTimes, expected) {
		r.t.Errorf("at %v, fireTimes = %v, expected %v", now, r.fireTimes, expected)
	}
}

func TestScheduleLocked_FiresOnceAtEarliestDeadline(t *testing.T) {
	for name, deadlines := range map[string][]time.Duration{
		"one deadline":          {time.Second},
		"earlier deadline last": {time.Minute, time.Second},
		"later deadline last":   {time.Second, time.Minute},
		"equal deadlines":       {time.Second, time.Second},
		"largest deadline":      {math.MaxInt64, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRecordingTimer(t, newMonitor())
				for _, deadline := range deadlines {
					r.scheduleAt(deadline)
					synctest.Sleep(time.Millisecond)
				}
				r.checkFireTimes(time.Second - 1)
				r.checkFireTimes(time.Second, time.Second)
				r.checkFireTimes(time.Hour, time.Second)
			})
		})
	}
}

func TestScheduleLocked_FiresImmediatelyForPastDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRecordingTimer(t, newMonitor())
		synctest.Sleep(time.Minute)
		r.scheduleAt(time.Second)
		r.checkFireTimes(time.Minute, time.Minute)
	})
}

func TestScheduleLocked_ReschedulesFromCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, r := newMonitor(), &recordingTimer{t: t}
		r.Init(m, func(now Time) {
			r.recordLocked(now)
			r.ScheduleLocked(now.Add(time.Second))
		})
		r.scheduleAt(time.Second)
		r.checkFireTimes(2*time.Second-1, time.Second)
		r.checkFireTimes(2*time.Second, time.Second, 2*time.Second)
		m.Lock()
		defer m.Unlock()
		m.StopTimersLocked()
		if len(m.timers) != 1 {
			t.Errorf("the monitor has %d runtime timers, expected 1", len(m.timers))
		}
	})
}

func TestScheduleAfterLocked_KeepsPendingDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRecordingTimer(t, newMonitor())
		r.scheduleAfter(time.Second)
		r.checkFireTimes(time.Second - 1)
		r.scheduleAfter(time.Second)
		r.checkFireTimes(time.Second, time.Second)
		r.scheduleAfter(time.Second)
		r.checkFireTimes(2*time.Second-1, time.Second)
		r.checkFireTimes(2*time.Second, time.Second, 2*time.Second)
	})
}

func TestTimer_CallsCallbackUnderLockThenReconciles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Monitor
		var timer Timer
		var events []string
		m.Init(func() { events = append(events, "reconcile") })
		timer.Init(&m, func(Time) {
			if !isLocked(&m) {
				t.Error("the timer's callback was called without the lock")
			}
			events = append(events, "timer")
			m.DeferLocked(func() { events = append(events, "deferred") })
		})
		m.Lock()
		timer.ScheduleAfterLocked(time.Second)
		m.UnlockUnchanged()
		synctest.Sleep(time.Second)
		checkEvents(t, events, "timer", "reconcile", "deferred", "reconcile")
	})
}

func TestStopTimersLocked_StopsAllTimersPermanently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Monitor
		reconcileCount := 0
		m.Init(func() { reconcileCount++ })
		first, second, unscheduled := newRecordingTimer(t, &m), newRecordingTimer(t, &m), newRecordingTimer(t, &m)
		first.scheduleAt(time.Minute)
		second.scheduleAt(time.Minute)

		m.Lock()
		m.StopTimersLocked()
		second.ScheduleLocked(initTime.Add(time.Second))
		unscheduled.ScheduleAfterLocked(time.Second)
		reconcileCount = 0
		m.UnlockUnchanged()
		for _, r := range []*recordingTimer{first, second, unscheduled} {
			r.checkFireTimes(time.Hour)
		}
		if reconcileCount != 0 {
			t.Errorf("%d runtime timers fired after StopTimersLocked, expected 0", reconcileCount)
		}
	})
}

// A runtime timer may already wait for the mutex when it is stopped. The test calls fire
// directly, because synctest.Wait does not return while a goroutine waits for a mutex.
func TestStopTimersLocked_SuppressesCallbackOfExpiredTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor()
		r := newRecordingTimer(t, m)
		r.scheduleAt(time.Second)
		m.Lock()
		m.StopTimersLocked()
		m.Unlock()
		r.fire()
		r.checkFireTimes(time.Hour)
	})
}
