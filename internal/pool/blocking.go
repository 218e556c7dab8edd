package pool

import (
	"context"
	"errors"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/observe"
)

// This file is the submitters that wait for a queue slot.

// A task that is blocked in a submit keeps a worker unused. Behind all other submitters, that could hold
// the pool's capacity below its load for good. So of an attempt's submits that find the pool
// full, this many are preferred. More would let a producer task starve the other submitters.
const maxPreferredCount = 16

// admitsNestedLocked reports whether to queue t, which has found the pool full, rather than block e,
// the pool's own task that submits it. A task that e waits for needs no slot, since it can run in
// e's. That applies to an Invoke and, if others are blocked, to a preferred future or member. A batch
// also gets a share of its own, since the batch of e may hold that of all batches.
func (p *Pool) admitsNestedLocked(t *task, e *execution) bool {
	e.saturatedCount++
	isPreferred := e.saturatedCount <= maxPreferredCount
	// Otherwise a chain of tasks would be preferred forever. In a WorkerStarted hook, e has no task.
	t.entry.IsPreferred = isPreferred && (e.task == nil || !e.task.entry.IsPreferred)
	return t.kind == KindInvoke || isPreferred && t.isAwaitable() && p.scheduler.BlockedCount() > 0 ||
		t.kind == KindMember && p.scheduler.FitsSeparateBatchShare(&t.entry, t.handle.batch.pending.Len())
}

// findPreferredLocked returns a preferred task that arrived before next, but ranks behind it because
// of its key, or nil. If next has a queue slot there is no need, since a preferred task gets that slot.
func (p *Pool) findPreferredLocked(next *entry) *task {
	if p.deadlocks.submitters.Len() == 0 || next.IsQueued() {
		return nil
	}
	for w := range limitScan(p.deadlocks.submitters.All()) {
		if e := &w.submitted.entry; e.IsPreferred && e.IsRunnable() && e.Sequence() < next.Sequence() && e.EffectiveLevel() >= next.EffectiveLevel() {
			return w.submitted
		}
	}
	return nil
}

// blockAndUnlock returns when t has a slot, has started or is rejected.
func (p *Pool) blockAndUnlock(ctx context.Context, t *task) (err error) {
	// The Saturated hooks and the stack walk need the mutex released. Meanwhile t
	// stays out of the scheduler, so that it does not start before those hooks.
	p.withdrawLocked(t)
	p.pendingPolicyCount++
	defer func() { // even if a hook calls runtime.Goexit
		c := p.identifyCaller(ctx)
		waitCtx := ctx
		if parent := t.getParent(); parent != nil {
			waitCtx = parent.Context() // that of a batch may end sooner
		}
		done := waitCtx.Done()
		p.mu.Lock()
		err = p.waitForSlotAndUnlock(ctx, waitCtx, done, t, c)
	}()
	p.mu.Unlock()
	return nil
}

// waitForSlotAndUnlock waits until done, which is waitCtx's, is closed at the latest.
func (p *Pool) waitForSlotAndUnlock(ctx, waitCtx context.Context, done <-chan struct{}, t *task, c caller) error {
	for {
		p.pendingPolicyCount--
		switch {
		case !p.acceptsLocked(t, &c):
			return p.rejectAndUnlock(ctx, t, observe.Rejection{}, hooks.ReasonClosed, p.errClosed)
		case p.tryAdmitNewLocked(t):
			p.mu.Unlock()
			return nil
		case p.getPolicyLocked(t) != policyBlock:
			return p.applyPolicyAndUnlock(ctx, t, false)
		case c.own != nil && p.admitsNestedLocked(t, c.own):
			p.enqueueLocked(t)
			p.mu.Unlock()
			return nil
		}

		w := p.newWaiterLocked(c)
		w.submitted, t.submitter = t, w
		if t.state == stateWaiting {
			p.scheduler.Block(&t.entry)
		} else {
			p.setStateLocked(t, stateRetryThrottled)
			p.admission.retryThrottled.PushBack(&t.entry, &t.entry.Node)
		}
		if t.handle != nil {
			p.beginWaitLocked(t)
		}
		p.sleepLocked(w, &p.admission.submitters, done)
		if w.unstartedWorker != nil {
			p.mu.GoLocked(w.unstartedWorker.run)
		}
		result, info := w.admissionResult, w.overflowedInfo
		p.freeWaiterLocked(w)

		switch result {
		case admissionAccepted: // so t may have been recycled
			p.mu.Unlock()
			return nil
		case admissionOverflowed:
			p.mu.DeferLocked(func() { p.observer.Hooks.Overflowed(ctx, *info) })
			p.mu.DeferLocked(p.mu.Release) // see overflowLocked
			p.mu.Unlock()
			return nil
		case admissionPending:
			reason, err := p.newWaitRejection(waitCtx)
			if t.handle != nil {
				p.recordEndLocked(t, reason == hooks.ReasonFull)
			}
			return p.rejectAndUnlock(ctx, t, observe.Rejection{}, reason, p.addWaitReasonLocked(t, err))
		}
	}
}

// An admissionResult is how a wait for a queue slot has ended.
type admissionResult uint8

const (
	admissionPending    admissionResult = iota // so the submitter's context has ended it
	admissionAccepted                          // the task has a slot, has started or was dropped
	admissionOverflowed                        // it has a slot beyond the queue's capacity
	admissionWithdrawn                         // it is out of the scheduler, and must be decided again
)

// releaseSubmitterLocked lets the submitter of t return, if it is blocked.
func (p *Pool) releaseSubmitterLocked(t *task) {
	if t.submitter != nil {
		p.endSubmitLocked(t.submitter, admissionAccepted)
	}
}

func (p *Pool) endSubmitLocked(w *waiter, result admissionResult) {
	w.submitted.submitter = nil
	w.admissionResult = result
	p.wakeLocked(w)
	// Blocked submitters take each free slot at once, and could do so forever. Under
	// Block a caller of WaitForCapacity can safely join them, so one is woken too.
	if next := p.admission.capacityWaiters.Front(); next != nil && result == admissionAccepted && p.settings.Policy == policyBlock {
		next.admissionResult = result
		p.wakeLocked(next)
	}
}

// withdrawSubmittersLocked wakes the blocked submitters that the pool's phase or
// policy no longer lets wait.
func (p *Pool) withdrawSubmittersLocked() {
	for w := range p.admission.submitters.All() {
		if t := w.submitted; !p.acceptsLocked(t, &w.caller) || p.getPolicyLocked(t) != policyBlock {
			p.endSubmitLocked(w, admissionWithdrawn)
			p.withdrawLocked(t)
			p.pendingPolicyCount++
		}
	}
	p.wakeAllLocked(&p.admission.capacityWaiters)
}

// addBlockedLocked moves t to the scheduler, to wait for a queue slot.
func (p *Pool) addBlockedLocked(t *task) {
	p.unlinkLocked(t)
	p.scheduler.Add(&t.entry)
	p.scheduler.Block(&t.entry)
	p.setStateLocked(t, stateWaiting)
}

// admitBlockedLocked gives the free queue slots to blocked tasks.
func (p *Pool) admitBlockedLocked() {
	for e := p.scheduler.NextAdmissible(); e != nil; e = p.scheduler.NextAdmissible() {
		p.deadlocks.isOverflowing = false
		if w := e.Item.submitter; w != nil && w.own != nil {
			w.own.overflowCount = 0
		}
		p.enqueueLocked(e.Item)
	}
}

// newWaitRejection is for a wait for capacity that has ended with ctx.
func (p *Pool) newWaitRejection(ctx context.Context) (hooks.Reason, error) {
	err := errclass.Chain(p.errFull, errclass.ContextError(ctx))
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return hooks.ReasonFull, err
	}
	return hooks.ReasonCanceled, err
}

// countCapacityLocked returns how many tasks of level, with no other options, the pool would accept now.
func (p *Pool) countCapacityLocked(level hooks.Level) int {
	capacity := p.scheduler.CountFreeSlots(level)
	if !p.isPaused {
		capacity += min(max(0, p.countUnusedWorkerSlotsLocked()), maxSize)
	}
	return max(0, capacity)
}

// maxReservedCount keeps the retry limit in force for an unbounded queue.
const maxReservedCount = 1 << 16

// limitReservedCountLocked follows a loss of capacity that no submit has caused.
func (p *Pool) limitReservedCountLocked() {
	p.admission.reservedCount = min(p.admission.reservedCount, p.countCapacityLocked(hooks.Normal))
}

// WaitForCapacity waits until the pool could accept a task, and returns how many.
func (p *Pool) WaitForCapacity(ctx context.Context) (int, error) {
	isOwnTask, done := p.identifyCaller(ctx).own != nil, ctx.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.newWaiterLocked(caller{isKnown: true})
	defer p.freeWaiterLocked(w)
	for {
		capacity := p.countCapacityLocked(hooks.Normal)
		switch {
		case p.phase != phaseOpen:
			return 0, p.errClosed
		case (capacity > 0 || w.admissionResult == admissionAccepted) && !p.isAtRetryLimitLocked():
			p.admission.reservedCount = min(capacity, maxReservedCount)
			return max(capacity, 1), nil
		case isClosed(done):
			_, err := p.newWaitRejection(ctx)
			return 0, err
		case isOwnTask:
			return 0, p.WrapError(errWaitFromOwnTask)
		}
		p.sleepLocked(w, &p.admission.capacityWaiters, done)
	}
}
