package observe

import (
	"cmp"
	"context"
	"time"
	"weak"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// unreadErrors is the failures that no caller has received yet. Each is reported as
// lost once its caller has been idle for UnreadAfter, or has waited for StuckAfter
// with no progress. A group's Activity and the backlog of futures say when that is.
type unreadErrors struct {
	timed   list.List[UnreadError] // oldest first
	untimed list.List[UnreadError]
	timer   monitor.Timer
}

const (
	maxUnreadCount = 1 << 17         // of timed
	defaultMaxWait = 5 * time.Minute // stands in for a StuckAfter that is off
	// pollDelayPerError keeps polling under a hundredth of a core.
	pollDelayPerError = 10 * time.Microsecond
)

// An UnreadError is a failure that a caller may yet ask for.
type UnreadError struct {
	observer *Observer
	reason   hooks.Reason // with which it is lost
	future   weak.Pointer[Future]
	sequence uint64 // of its future, if it has one

	// Guarded by the observer's mutex.
	isRead       bool
	link         list.Link[UnreadError] // linked while it may yet be lost
	ctx          context.Context
	info         hooks.TaskInfo
	err          error
	failedAt     monitor.Time
	progressedAt monitor.Time
	idle         idleTracker
}

// SetUnread makes f's error lost unless it is read in time, which future or activity
// measures. With neither, the caller must either read or report it. An error that
// only reports a requested cancellation is never lost.
func (o *Observer) SetUnread(f *Failure, future *Future, activity Activity) *UnreadError {
	u := &UnreadError{observer: o, reason: hooks.ReasonUnread, idle: idleTracker{activity: activity}}
	if future != nil {
		u.future, u.sequence = weak.Make(future), future.Sequence
	}
	if f.IsRequested {
		u.reason = hooks.ReasonShadowed
	}
	f.Unread = u
	f.SetDisposition(Unread)
	return u
}

// MarkRead records that a caller gets the error, even if the attempt has not finished.
func (u *UnreadError) MarkRead() {
	u.observer.mu.Lock()
	defer u.observer.mu.UnlockUnchanged()
	u.isRead = true
	u.untrackLocked()
}

// Report reports the error as lost, unless it has been read or reported.
func (u *UnreadError) Report() {
	u.observer.mu.Lock()
	defer u.observer.mu.Unlock()
	u.reportLocked()
}

func (u *UnreadError) untrackLocked() {
	u.link.Unlink()
	u.ctx, u.idle = nil, idleTracker{}
}

func (u *UnreadError) reportLocked() {
	if u.link.List() == nil {
		return
	}
	o, ctx := u.observer, u.ctx
	u.untrackLocked()
	counters.Lost.Increment(&o.Totals, u.reason)
	o.mu.DeferLocked(func() { o.Hooks.Lost(ctx, u.info, hooks.Failure{Reason: u.reason, Err: u.err}) })
}

func (o *Observer) trackUnreadLocked(e *Execution) {
	u, set := e.Failure.Unread, &o.unread
	if u.isRead {
		return
	}
	now := o.mu.Now()
	u.ctx, u.info, u.err = e.ctx, e.Info, e.Failure.Err
	if u.sequence == 0 && u.idle.activity == nil {
		u.link.MoveTo(&set.untimed, u)
		return
	}
	if set.timed.Len() == maxUnreadCount {
		set.timed.Front().reportLocked()
	}
	u.failedAt, u.progressedAt, u.idle.idleSince = now, now, now
	u.idle.pollLocked(now)
	u.link.MoveTo(&set.timed, u)
	if !o.backlog.isTracked.Swap(true) {
		o.reportOverdueLocked(now)
	}
}

// reportOverdueLocked polls the errors, and schedules the next poll if any is left.
func (o *Observer) reportOverdueLocked(now monitor.Time) {
	set, settings := &o.unread, &o.Totals.Settings
	maxWait := max(settings.UnreadAfter, cmp.Or(settings.StuckAfter, defaultMaxWait))
	interval := min(time.Second, max(time.Millisecond, settings.UnreadAfter/4))
	progress, wait := o.backlog.pollLocked(now, interval)
	nextPoll := now.Add(interval)
	for u := range set.timed.All() {
		u.idle.pollLocked(now)
		u.progressedAt = max(u.progressedAt, progress.getTimeFor(u.sequence))
		u.idle.idleSince = max(u.idle.idleSince, u.progressedAt, wait.getTimeFor(u.sequence))
		due := min(u.idle.idleSince.Add(settings.UnreadAfter), u.progressedAt.Add(maxWait))
		if u.sequence != 0 && u.future.Value() == nil { // no caller can read it, whatever other callers do
			due = u.failedAt.Add(settings.UnreadAfter)
		}
		if due <= now {
			u.reportLocked()
		} else {
			nextPoll = min(nextPoll, due)
		}
	}
	o.backlog.isTracked.Store(set.timed.Len() > 0)
	if set.timed.Len() > 0 {
		set.timer.ScheduleLocked(max(nextPoll, now.Add(time.Duration(set.timed.Len())*pollDelayPerError)))
	}
}

func (o *Observer) reportAllUnreadLocked() {
	for _, l := range [...]*list.List[UnreadError]{&o.unread.timed, &o.unread.untimed} {
		for u := range l.All() {
			u.reportLocked()
		}
	}
}
