// Package loadshed decides which tasks an overloaded queue drops early. It has no
// lock and no clock.
//
// If the arrival rate exceeds the service rate, a queue grows until each task starts too
// late to meet its deadline. Dropping the oldest tasks early prevents that, but would
// also drop tasks from a burst that was about to drain. So the wait limit decreases only
// after a deadline miss, and by steps too small for positive feedback: one step puts
// fewer tasks over the limit than must be shed to cause the next.
package loadshed

import "time"

// These come from simulation. The table in docs/overload.md checks them.
const (
	// minWaitFraction keeps the queue long enough that workers are rarely idle.
	minWaitFraction = 0.2
	// missDecrement is how far one miss lowers the limit at most, and how far below
	// the wait of the task that missed.
	missDecrement = 0.075
	// fullDecreaseQueueLengths is how many times the queue's length must be shed to
	// lower the limit from all of a task's budget to none.
	fullDecreaseQueueLengths = 3
	// targetShedRatio is the ratio of shed to started tasks at which the limit is stable.
	targetShedRatio = 0.07
	// recoveryIncrement is how far the limit rises when each worker has emptied the queue once.
	recoveryIncrement = 0.1
)

// A Wait is a task's time in the queue.
type Wait struct {
	Elapsed time.Duration
	Budget  time.Duration // from its submit to its deadline; above zero
}

func (w Wait) getBudgetFraction() float64 { return float64(w.Elapsed) / float64(w.Budget) }

// A Queue is the load of a queue, without the task that is being evaluated.
type Queue struct{ WaitingCount, WorkerCount int }

// A waitLimit is the state of one queue during an overload. The zero waitLimit is inactive.
type waitLimit struct {
	fraction  float64       // of its budget that a task may wait
	step      float64       // by which one shed task lowers fraction
	budget    time.Duration // the longest of a task that missed
	expiresAt time.Duration
	updatedAt time.Duration // of the latest miss or start
}

// isActive reports whether tasks are shed. Shedding stops when fraction reaches 1, or
// when no task has started for l.budget: then either the queue is idle, or
// shedding does not shorten it.
func (l *waitLimit) isActive(now time.Duration) bool { return now < l.expiresAt && l.fraction < 1 }

func (l *waitLimit) recordMiss(now time.Duration, w Wait, q Queue) {
	if !l.isActive(now) {
		*l = waitLimit{fraction: 1, step: 1, expiresAt: now + w.Budget}
	}
	l.budget, l.updatedAt = max(l.budget, w.Budget), now
	l.step = min(l.step, 1/float64(fullDecreaseQueueLengths*(q.WaitingCount+q.WorkerCount)))
	l.fraction = max(minWaitFraction, min(l.fraction-l.step, max(l.fraction, w.getBudgetFraction())-missDecrement))
}

// shouldShed records its decision. It never sheds the last task in the queue, one whose budget
// is over twice as long as those that were missed, or one to which l is stale: over two of its budgets old.
func (l *waitLimit) shouldShed(now time.Duration, w Wait, q Queue) bool {
	switch {
	case !l.isActive(now) || w.Budget/2 > l.budget || (now-l.updatedAt)/2 > w.Budget:
		return false
	case q.WaitingCount == 0:
		l.fraction += recoveryIncrement / float64(q.WorkerCount)
	case w.getBudgetFraction() > l.fraction:
		l.fraction = max(minWaitFraction, l.fraction-l.step)
		return true
	default:
		l.fraction += targetShedRatio * l.step
	}
	l.expiresAt, l.updatedAt = now+l.budget, now
	return false
}

// inherit makes l at least as strict as other, which is active.
func (l *waitLimit) inherit(now time.Duration, other *waitLimit) {
	if !l.isActive(now) {
		*l = *other
	}
	l.fraction = min(l.fraction, other.fraction)
	l.budget, l.updatedAt = max(l.budget, other.budget), max(l.updatedAt, other.updatedAt)
}
