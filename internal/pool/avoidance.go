package pool

import (
	"cmp"
	"time"

	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/scheduler"
)

// A deadlockAvoider ensures progress when a pool's own tasks wait for it.
//
// A blocked task waits for the pool's workers, for a key's permits or for another
// task. When all holders of the workers are blocked, or those of some keys are
// blocked on each other, the pool does the first of these that applies:
//
//  1. It lets a submitter exceed the queue's capacity.
//  2. It runs an awaited task that lacks only a worker in its waiter's slot. For a wait
//     with no deadline of its own, it does that at once. A waiter with no slot uses another's.
//  3. It fails a wait for one of the keys (keycycle.go).
//
// Any other deadlock is reported (report.go). The pool cannot observe locks and channels, so
// the first two also apply after a period with no progress.
//
// A waiter is checked when its target changes, and the first that waits for a key or a limiter
// is checked when that changes. Waiters are scanned only while all workers are blocked.
type deadlockAvoider struct {
	waiterCount      int // the pool's own tasks that are blocked
	blockedSlotCount int // workers' slots whose innermost execution is one of those

	unidentified  list.List[waiter] // see waitUntilLocked
	identityTimer monitor.Timer

	submitters list.List[waiter]
	stallTimer monitor.Timer
	stalled    list.List[execution] // see markStalledLocked

	// The target of a waiter with its own deadline, or with no slot, runs only when all workers are blocked.
	// So may a member of a batch, whose waiter subscribes for only one member at a time.
	lastResortWaiters, slotlessWaiters list.List[waiter]
	needsLastResortScan                bool // the state has changed since the last scan of those two lists

	resources      map[resourceID]*resource
	changedWaiters list.List[waiter]

	// isOverflowing lets the pool's tasks exceed the capacity without waiting, until
	// the queue has a free slot again. To let only one do so would idle the others' workers.
	isOverflowing bool
}

const (
	// overflowStep is how many tasks one task may queue beyond the capacity before it
	// waits again. Otherwise a producer task could queue all of its input.
	overflowStep        = 1024
	minStall            = time.Second      // after which a submitter gets one overflowStep
	stallPerStep        = 10 * time.Second // and one more for each of these
	maxUnidentifiedTime = time.Second
	minStallForPolls    = 30 * time.Second // after which a wait with a deadline also runs its target
)

type dependency = scheduler.Dependency[task]

// A resourceID has one of its fields set.
type resourceID struct {
	key     *scheduler.Key[task]
	limiter *scheduler.LimiterQueue[task]
}

// A resource is a key or a limiter, for as long as a sleeping task holds it or waits for it.
type resource struct {
	id             resourceID
	blockedHolders list.List[execution]
	subscribers    list.List[waiter] // each runs its target in its slot once that is runnable
}

// avoidanceState is the part of a waiter that is one of the pool's own tasks.
type avoidanceState struct {
	nested       *execution // runs in its slot
	kindLink     list.Link[waiter]
	changedLink  list.Link[waiter]
	key, limiter subscription
}

// A subscription makes a waiter one of a resource's subscribers.
type subscription struct {
	resource *resource
	node     list.Node[waiter]
}

// blockedState is the part of an execution whose goroutine waits for its own pool.
type blockedState struct {
	waiter  *waiter
	keyLink list.Link[execution]
}

// A stallState records since when the workers or the key that a task waits for have made no progress.
type stallState struct {
	key     *scheduler.Key[task]
	version uint64
	since   monitor.Time
}

func (a *deadlockAvoider) getResource(id resourceID) *resource {
	if a.resources[id] == nil {
		a.resources[id] = &resource{id: id}
	}
	return a.resources[id]
}

func (p *Pool) identifyAllLocked(monitor.Time) { p.recheckAllLocked(&p.deadlocks.unidentified) }

func (p *Pool) addOwnWaiterLocked(w *waiter) {
	a := &p.deadlocks
	p.identifyAllLocked(0)
	a.waiterCount++
	for _, e := range w.stack {
		if e.pool != p || e.blocked.waiter != nil {
			continue
		}
		e.blocked.waiter = w
		e.stalledLink.Unlink()
		if e.Info.Worker.ID != 0 {
			a.blockedSlotCount++
		}
		if e.task != nil && e.task.entry.Key() != nil {
			e.blocked.keyLink.MoveTo(&a.getResource(resourceID{key: e.task.entry.Key()}).blockedHolders, e)
		}
	}
	switch {
	case w.submitted != nil:
		w.avoidance.kindLink.MoveTo(&a.submitters, w)
	case !w.canRunTargetInSlot():
		w.avoidance.kindLink.MoveTo(&a.slotlessWaiters, w)
	case w.hasOwnDeadline || w.batch != nil:
		w.avoidance.kindLink.MoveTo(&a.lastResortWaiters, w)
	}
	p.recheckLocked(w)
}

func (p *Pool) removeOwnWaiterLocked(w *waiter) {
	a := &p.deadlocks
	for _, e := range w.stack {
		if e.pool != p || e.blocked.waiter == nil {
			continue
		}
		e.blocked.waiter = nil
		if e.Info.Worker.ID != 0 {
			a.blockedSlotCount--
		}
		if e.blocked.keyLink.List() != nil {
			e.blocked.keyLink.Unlink()
			p.recheckKeyLocked(e.task.entry.Key())
		}
	}
	w.avoidance.changedLink.Unlink()
	p.subscribeLocked(w, nil, nil)
	a.waiterCount--
}

// subscribeLocked makes w a subscriber of key and of limiter, either of which may be nil, and of nothing else.
func (p *Pool) subscribeLocked(w *waiter, key *scheduler.Key[task], limiter *scheduler.LimiterQueue[task]) {
	p.moveSubscriptionLocked(w, &w.avoidance.key, resourceID{key: key})
	p.moveSubscriptionLocked(w, &w.avoidance.limiter, resourceID{limiter: limiter})
}

func (p *Pool) moveSubscriptionLocked(w *waiter, s *subscription, id resourceID) {
	if r := s.resource; r != nil && r.id != id {
		r.subscribers.Remove(&s.node)
		s.resource = nil
		p.recheckResourceLocked(r.id) // so that the next subscriber is checked
	}
	if s.resource == nil && id != (resourceID{}) {
		s.resource = p.deadlocks.getResource(id)
		s.resource.subscribers.PushBack(w, &s.node)
	}
}

func (p *Pool) recheckLocked(w *waiter) {
	if !w.isKnown {
		p.wakeLocked(w) // to be identified
	} else if w.own != nil && w.avoidance.changedLink.List() == nil {
		w.avoidance.changedLink.MoveTo(&p.deadlocks.changedWaiters, w)
	}
}

func (p *Pool) recheckAllLocked(waiters *list.List[waiter]) {
	for w := range waiters.All() {
		p.recheckLocked(w)
	}
}

// recheckWaitersLocked does nothing if h is nil.
func (p *Pool) recheckWaitersLocked(h *Handle) {
	if h != nil {
		p.recheckAllLocked(&h.waiters)
		if h.batch != nil {
			p.recheckAllLocked(&h.batch.waiters)
		}
	}
}

func (p *Pool) recheckSubmittersLocked(monitor.Time) { p.recheckAllLocked(&p.deadlocks.submitters) }

// recheckKeyLocked follows a change to key. It does nothing if key is nil.
func (p *Pool) recheckKeyLocked(key *scheduler.Key[task]) {
	if key != nil && p.deadlocks.waiterCount > 0 {
		p.recheckResourceLocked(resourceID{key: key})
	}
}

func (p *Pool) recheckResourceLocked(id resourceID) {
	a := &p.deadlocks
	a.needsLastResortScan = true
	r := a.resources[id]
	if r == nil {
		return
	}
	if w := r.subscribers.Front(); w != nil {
		p.recheckLocked(w)
	}
	if r.isHeldOnlyByBlockedTasks() {
		p.recheckLocked(r.blockedHolders.Front().blocked.waiter)
	}
	if r.subscribers.Len()+r.blockedHolders.Len() == 0 {
		delete(a.resources, id)
	}
}

// resolveWaitLocked takes one step, and reports false if none was left. It is called
// after dispatchLocked, so a task that is runnable has no worker.
func (p *Pool) resolveWaitLocked() bool {
	a := &p.deadlocks
	if p.isPaused {
		return false
	}
	if w := a.changedWaiters.Front(); w != nil {
		w.avoidance.changedLink.Unlink()
		a.needsLastResortScan = true
		p.checkWaiterLocked(w)
		return true
	}
	return p.countUnblockedSlotsLocked() <= 0 && p.scheduler.HasRunnable() && p.unblockWorkersLocked()
}

func (p *Pool) countUnblockedSlotsLocked() int {
	return p.workers.busyCount + p.assigned.Len() - p.deadlocks.blockedSlotCount
}

func (r *resource) isHeldOnlyByBlockedTasks() bool {
	return r != nil && r.blockedHolders.Len() > 0 && r.blockedHolders.Len() == r.id.key.PermitCount()
}

func (p *Pool) checkWaiterLocked(w *waiter) {
	_, d := w.getDependencyLocked()
	switch target := w.getTargetLocked(); {
	case w.submitted != nil:
		if p.mayOverflowLocked(w, d) {
			p.overflowLocked(w)
			return
		}
		p.deadlocks.stallTimer.ScheduleAfterLocked(minStall)
	case target != nil && target.state == stateRetryThrottled: // the pending retries may need w's worker
		p.enqueueLocked(target)
		return
	case d.Runnable != nil && w.canRunTargetInSlot() && (!w.hasOwnDeadline || p.measureStallLocked(w.own, d) >= minStallForPolls):
		p.runInWaiterSlotLocked(w, d.Runnable.Item)
		return
	case w.hasOwnDeadline || !w.canRunTargetInSlot() || d == dependency{}:
		p.subscribeLocked(w, nil, nil)
	case target.entry.NeedsPermit():
		p.subscribeLocked(w, target.entry.Key(), d.Limiter)
	default:
		p.subscribeLocked(w, nil, d.Limiter)
	}
	p.breakKeyCycleLocked(w)
}

// canRunTargetInSlot is false in a wrapped pool, whose delegate runs every task. It is also false
// for an OnComplete function that follows a drop or an abandoned retry, unless it is called
// on a worker. It has no slot, so its target would exceed the maximum.
func (w *waiter) canRunTargetInSlot() bool {
	e := w.own
	return w.slot.ID != 0 || w.pool.delegate == nil && e.abandonCause == nil && (e.task == nil || e.task.state != stateDropped)
}

// findSlotOwnerLocked returns a waiter with an unused slot that may be waiting for one with no
// slot, or nil. A waiter whose target needs only time will free its worker.
func (p *Pool) findSlotOwnerLocked() *waiter {
	for running := range p.observer.Running() {
		owner := running.Function.(*execution).blocked.waiter
		if owner == nil || owner.slot.ID == 0 || owner.avoidance.nested != nil {
			continue
		}
		e, d := owner.getDependencyLocked()
		if r := p.deadlocks.resources[resourceID{key: d.Key}]; e != nil || r != nil && r.blockedHolders.Len() > 0 {
			return owner
		}
	}
	return nil
}

// unblockWorkersLocked is for a pool all of whose workers' tasks wait for it. It reports
// whether it has changed anything.
func (p *Pool) unblockWorkersLocked() bool {
	a := &p.deadlocks
	if a.submitters.Len() > 0 {
		for w := range a.submitters.All() {
			w.own.overflowCount = 0
			p.overflowLocked(w)
		}
		return true
	}
	if !a.needsLastResortScan {
		return false
	}
	a.needsLastResortScan = p.runFirstTargetLocked(&a.lastResortWaiters, nil)
	if !a.needsLastResortScan && a.slotlessWaiters.Len() > 0 {
		owner := p.findSlotOwnerLocked()
		a.needsLastResortScan = owner != nil && p.runFirstTargetLocked(&a.slotlessWaiters, owner)
	}
	return a.needsLastResortScan
}

// runFirstTargetLocked runs the first runnable target of waiters, in the slot of owner or, if that
// is nil, of its waiter. It reports whether there was one.
func (p *Pool) runFirstTargetLocked(waiters *list.List[waiter], owner *waiter) bool {
	for w := range waiters.All() {
		if _, d := w.getDependencyLocked(); d.Runnable != nil {
			p.runInWaiterSlotLocked(cmp.Or(owner, w), d.Runnable.Item)
			return true
		}
	}
	return false
}

// measureStallLocked returns for how long e has observed no progress in d, over all of its waits.
func (p *Pool) measureStallLocked(e *execution, d dependency) time.Duration {
	current := stallState{since: p.mu.Now()}
	switch {
	case d.Runnable != nil:
		current.version = p.workers.finishCount + p.observer.Totals.Started
		if sequence, isSkipped := p.scheduler.FindSkipped(d.Runnable, p.getMaxRetriesLocked()); isSkipped {
			current.version = sequence // other tasks that finish are no progress for it
		}
	case d.Key != nil && d.Key.RunningCount() > 0:
		current.key, current.version = d.Key, d.Key.Version()
	default: // it depends only on time
		e.stall = stallState{}
		return 0
	}
	if e.stall.since == 0 || e.stall.key != current.key || e.stall.version != current.version {
		e.stall = current
	}
	return current.since.Since(e.stall.since)
}

func (p *Pool) mayOverflowLocked(w *waiter, d dependency) bool {
	a, stepCount := &p.deadlocks, 0
	a.isOverflowing = a.isOverflowing && p.scheduler.QueuedCount() > 0
	if stalled := p.measureStallLocked(w.own, d); stalled >= minStall {
		stepCount = 1 + int((stalled-minStall)/stallPerStep)
		if d.Runnable != nil && p.countUnblockedSlotsLocked() > a.stalled.Len() {
			p.markStalledLocked()
		}
	} else if a.isOverflowing || d.Runnable != nil && a.stalled.Len() >= max(1, p.countUnblockedSlotsLocked()) {
		stepCount = 1
	}
	return w.own.overflowCount/overflowStep < stepCount
}

// markStalledLocked records that the attempts which hold a slot and are not blocked have made
// a submitter wait for minStall. Until they end, no submitter waits that long for them again.
// Otherwise one long task would add minStall to each task that submits to a full queue.
func (p *Pool) markStalledLocked() {
	for running := range p.observer.Running() {
		if e := running.Function.(*execution); e.Info.Worker.ID != 0 && e.blocked.waiter == nil {
			e.stalledLink.MoveTo(&p.deadlocks.stalled, e)
		}
	}
}

// overflowLocked queues the task that w submits beyond the capacity.
func (p *Pool) overflowLocked(w *waiter) {
	a, t := &p.deadlocks, w.submitted
	w.own.overflowCount++
	w.overflowedInfo = new(t.getInfo())
	p.mu.RetainLocked() // until the submitter has called the Overflowed hooks
	p.endSubmitLocked(w, admissionOverflowed)
	p.enqueueLocked(t)
	if !a.isOverflowing {
		a.isOverflowing = true
		p.recheckAllLocked(&a.submitters)
	}
}

// runInWaiterSlotLocked runs t, which is runnable, in the slot of w, which blocks until it has finished.
func (p *Pool) runInWaiterSlotLocked(w *waiter, t *task) {
	p.recheckLocked(w)
	if p.tryStartLocked(t) == nil {
		return
	}
	if w.slot.ID != 0 {
		p.deadlocks.blockedSlotCount--
	}
	// A goroutine of its own keeps a runtime.Goexit from ending both tasks, and
	// keeps stacks short however deeply tasks nest.
	e := p.beginInlineLocked(t, w)
	w.avoidance.nested = e
	p.mu.GoLocked(func() {
		goroutine.GrowStack()
		e.runInline()
	})
}

// wakeSlotOwnerLocked wakes the slotOwner of e, whose attempt has finished.
func (p *Pool) wakeSlotOwnerLocked(e *execution) {
	if e.Info.Worker.ID != 0 {
		p.deadlocks.blockedSlotCount++
	}
	e.slotOwner.avoidance.nested = nil
	p.wakeLocked(e.slotOwner)
}
