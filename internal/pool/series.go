package pool

import (
	"slices"
	"time"

	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/taskctx"
)

// A Recurrence says when the runs of a series are due. It is called under the pool's mutex.
type Recurrence interface {
	// GetNextTick returns when to run after a run for lastTick that ended at now, or zero for never.
	GetNextTick(lastTick, now monitor.Time) monitor.Time
	// CountSkipped returns how many ticks have passed during a run for tick.
	CountSkipped(tick, now monitor.Time) uint64
	// DrawJitter returns how long after its tick a run is due.
	DrawJitter() time.Duration
	// Period returns the fixed rate or delay, or zero for a calendar. A calendar follows the
	// wall clock, so GetNextTick is called again while its run is delayed, and includes the jitter.
	Period() time.Duration
}

// A Series is one task that is delayed again after each run. Its handle is done when
// the series has ended, and its listener is called for every run.
type Series struct {
	Handle     Handle
	recurrence Recurrence

	// Guarded by the pool's mutex.
	tick         monitor.Time
	skippedCount uint64            // by the runs that have ended
	link         list.Link[Series] // in delayState.delayedSeries or dueSeries
}

// Init prepares s, which ends with parent. The series makes that cancelable.
func (s *Series) Init(p *Pool, parent *taskctx.Parent, r Recurrence) {
	parent.MakeCancelable()
	s.recurrence = r
	s.Handle.pool, s.Handle.series = p, s
}

// scheduleNextRunLocked reports false if the series ends with the run of t that has just ended.
func (p *Pool) scheduleNextRunLocked(t *task) bool {
	s, parent, now := t.handle.series, t.handle.parent, p.mu.Now()
	skippedCount := s.countCurrentSkipsLocked(now)
	s.skippedCount += skippedCount
	p.observer.Totals.Skipped += skippedCount
	s.link.Unlink()

	s.tick = s.recurrence.GetNextTick(s.tick, now)
	if s.tick == 0 || p.phase != phaseOpen || parent.IsDone() {
		parent.Cancel(taskctx.ErrReturned)
		parent.Release()
		return false
	}
	p.observer.Totals.Submitted++
	if t.getAttempt() > 0 {
		r := &t.options.retry
		r.id, r.attempt, r.lastErr = p.observer.Totals.Submitted, 1, nil
	}
	p.delayRunLocked(t, s.tick)
	return true
}

// delayRunLocked delays t, the task of a series, until its run for tick is due.
func (p *Pool) delayRunLocked(t *task, tick monitor.Time) {
	s := t.handle.series
	s.tick = tick
	s.link.MoveTo(&p.delays.delayedSeries, s)
	if s.isCalendar() {
		p.delays.calendarTimer.ScheduleAfterLocked(wallClockPollInterval)
	}
	p.delayLocked(t, tick.Add(s.recurrence.DrawJitter()))
}

// Timers use the monotonic clock, which stops while the machine sleeps and ignores
// a change of the system clock. So calendars are rescheduled at this interval.
const wallClockPollInterval = time.Minute

func (s *Series) isCalendar() bool { return s.recurrence.Period() == 0 }

func (p *Pool) rescheduleCalendarsLocked(now monitor.Time) {
	for _, s := range slices.Collect(p.delays.delayedSeries.All()) {
		if t := s.Handle.task; s.isCalendar() && t.state == stateDelayed { // otherwise it is being dropped
			p.removeDelayedLocked(t)
			p.delayRunLocked(t, s.recurrence.GetNextTick(s.tick, now))
		}
	}
}

// postponeEarlyRunLocked delays t again, and reports true, if it is a calendar's run
// and the system clock has been set back since it was last scheduled.
func (p *Pool) postponeEarlyRunLocked(t *task, now monitor.Time) bool {
	if t.kind != KindSeries || !t.handle.series.isCalendar() || t.getAttempt() > 1 {
		return false
	}
	tick := t.handle.series.recurrence.GetNextTick(0, now)
	if tick > now {
		p.delayRunLocked(t, tick)
	}
	return tick > now
}

// countCurrentSkipsLocked returns how many ticks have passed since the current run became due.
func (s *Series) countCurrentSkipsLocked(now monitor.Time) uint64 {
	if s.link.List() != &s.Handle.pool.delays.dueSeries {
		return 0
	}
	return s.recurrence.CountSkipped(s.tick, now)
}

// AddSkipped adds ticks that Recurrence.CountSkipped does not count.
func (s *Series) AddSkipped(count uint64) {
	p := s.Handle.pool
	p.mu.Lock()
	defer p.mu.UnlockUnchanged()
	s.skippedCount += count
	p.observer.Totals.Skipped += count
}

// Stop ends the series. It drops a pending run, and cancels the context of a running one.
func (s *Series) Stop() {
	h := &s.Handle
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	if h.task == nil {
		return
	}
	h.parent.Cancel(nil)
	h.pool.dropIfParentDoneLocked(h.task)
}

// CountSkipped returns how many ticks have been missed so far.
func (s *Series) CountSkipped() uint64 {
	p := s.Handle.pool
	p.mu.Lock()
	defer p.mu.UnlockUnchanged()
	return s.skippedCount + s.countCurrentSkipsLocked(p.mu.Now())
}

// dropDelayedRunsLocked ends the series whose next run is not due. The others end
// when they find the pool closed.
func (p *Pool) dropDelayedRunsLocked() {
	for _, s := range slices.AppendSeq(slices.Collect(p.delays.delayedSeries.All()), p.delays.dueSeries.All()) {
		if t := s.Handle.task; t.state == stateDelayed {
			p.dropLocked(t, causeShutDown)
		}
	}
}
