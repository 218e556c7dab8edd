package observe

import (
	"time"

	"github.com/galley/galley/internal/monitor"
)

// An Activity reports whether a batch is still in use.
type Activity interface {
	// GetActivityLocked returns a number that changes with each function that is
	// given to the batch, and whether the batch is busy. The lock is the observer's.
	GetActivityLocked() (callCount uint64, isBusy bool)
}

// An idleTracker measures how long a batch has been idle by polling, so that the
// batch's own calls need no clock and no timer.
type idleTracker struct {
	activity  Activity // if nil, it is always idle
	callCount uint64   // at the last poll
	idleSince monitor.Time
}

func (t *idleTracker) pollLocked(now monitor.Time) (idleDuration time.Duration) {
	if t.activity != nil {
		if callCount, isBusy := t.activity.GetActivityLocked(); isBusy || callCount != t.callCount {
			t.callCount, t.idleSince = callCount, now
		}
	}
	return now.Since(t.idleSince)
}
