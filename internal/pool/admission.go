package pool

import (
	"context"
	"fmt"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/taskctx"
)

// The values of hooks.Settings.Policy, except "discard".
const (
	policyBlock         = "block"
	policyAbort         = "abort"
	policyCallerRuns    = "caller-runs"
	policyDiscardOldest = "discard-oldest"
)

var errBatchClosed = fmt.Errorf("%w to this group, which has ended; make a new one after Wait", errclass.ErrClosed)

type admissionState struct {
	submitters      list.List[waiter] // blocked, each with a blocked task
	retryThrottled  list.List[entry]  // the tasks of those that wait at the retry limit, and not in the scheduler
	capacityWaiters list.List[waiter] // in WaitForCapacity
	reservedCount   int               // the unused part of the count that WaitForCapacity last returned
	expiryTimer     monitor.Timer
	maxWaitSince    monitor.Time // when Tune enabled MaxWait
}

// Submit accepts or rejects a task, whose options may be nil. It returns an error only if the task will never run.
func (p *Pool) Submit(r *Request, options *Options) error {
	batch, parent := r.Batch, r.Parent
	var values context.Context
	if batch != nil {
		values = batch.values
	} else if values = r.Context; r.Kind != KindGo {
		values = taskctx.StripLayers(r.Context)
	}
	var submittedAt monitor.Time
	if p.observer.Hooks.HasAfterExecute() {
		submittedAt = p.mu.Now()
	}

	p.mu.Lock()
	var c caller
	if p.phase != phaseOpen {
		p.mu.UnlockUnchanged()
		c = p.identifyCaller(r.Context)
		p.mu.Lock()
	}
	isParentDone := parent.IsDone()
	if batch != nil {
		batch.callCount++
		if isParentDone && !batch.isClosed && !batch.keepsCompleted { // a batch that has ended early submits no more
			err := getParentErrorLocked(parent.Context(), batch)
			p.mu.UnlockUnchanged()
			return err
		}
	}
	p.observer.Totals.Submitted++
	t := p.newTaskLocked(r, options, values)
	t.waitingSince = submittedAt

	switch {
	case batch != nil && batch.isClosed:
		return p.rejectAndUnlock(r.Context, t, observe.Rejection{IsAfterClose: true}, hooks.ReasonClosed, p.WrapError(errBatchClosed))
	case p.phase != phaseOpen && !p.acceptsLocked(t, &c):
		return p.rejectAndUnlock(r.Context, t, observe.Rejection{IsAfterClose: true}, hooks.ReasonClosed, p.errClosed)
	case isParentDone:
		return p.rejectAndUnlock(r.Context, t, observe.Rejection{}, hooks.ReasonCanceled, p.WrapError(getParentErrorLocked(parent.Context(), batch)))
	case batch != nil && batch.isShed:
		p.dropLocked(t, causeShed)
	case t.kind == KindSchedule || t.kind == KindSeries:
		return p.scheduleAndUnlock(r.Context, t, r.Delay)
	case p.delegate != nil || !p.tryAdmitNewLocked(t):
		return p.submitSlowAndUnlock(r.Context, t)
	case t.kind == KindInvoke:
		p.runOnCallerLocked(r.Context, t, nil)
	case t.isFuture():
		p.observer.AcceptFutureLocked(&t.handle.future)
	}
	p.mu.Unlock()
	return nil
}

// submitSlowAndUnlock passes t to the delegate or the policy, either of which may block its submitter.
func (p *Pool) submitSlowAndUnlock(ctx context.Context, t *task) (err error) {
	if t.isFuture() && p.getPolicyLocked(t) != policyAbort {
		future := &t.handle.future
		p.observer.BeginSubmit()
		defer func() { p.observer.EndSubmit(future, err == nil) }()
	}
	if p.delegate != nil {
		return p.delegateAndUnlock(ctx, t)
	}
	return p.applyPolicyAndUnlock(ctx, t, true)
}

// acceptsLocked reports whether the pool, in its phase, takes t from c.
func (p *Pool) acceptsLocked(t *task, c *caller) bool {
	switch p.phase {
	case phaseOpen:
		return true
	case phaseDraining:
		return c.isPoolTask && t.kind != KindSeries
	case phaseClosing:
		return c.isPoolTask && t.isAwaitable()
	}
	return false
}

// tryAdmitNewLocked is tryAdmitLocked for a task that has not been accepted. At the retry limit it
// leaves t out of the scheduler. It honors the capacity that WaitForCapacity has returned, even past the queue share of a key or a limiter.
func (p *Pool) tryAdmitNewLocked(t *task) bool {
	if p.exceedsRetryLimitLocked(t) {
		return false
	}
	isReserved := p.admission.reservedCount > 0 && t.entry.Level >= hooks.Normal
	p.admission.reservedCount = max(0, p.admission.reservedCount-1)
	isAdmitted := p.tryAdmitLocked(t)
	if !isAdmitted && isReserved {
		p.enqueueLocked(t)
	}
	return isAdmitted || isReserved
}

// tryAdmitLocked applies the admission rules in order. It adds t to the scheduler, and reports
// whether a worker or the queue has taken it.
func (p *Pool) tryAdmitLocked(t *task) bool {
	p.scheduler.Add(&t.entry)
	p.setStateLocked(t, stateWaiting)
	for e := &t.entry; t.state == stateWaiting; {
		hasUnusedSlot := p.countUnusedWorkerSlotsLocked() > 0 && !p.isPaused
		isIdle := hasUnusedSlot && p.countIdleWorkersLocked() > 0
		canBlock := e.Constraints == nil || p.getPolicyLocked(t) == policyBlock
		switch {
		case hasUnusedSlot && e.IsRunnable() && (p.workers.count < max(p.settings.Core, 1) || p.settings.EagerGrowth && !isIdle):
			p.growLocked(t)
		case isIdle && e.IsRunnable():
			p.tryAssignLocked(t)
		case p.scheduler.TryAdmit(e, canBlock):
			p.deadlocks.isOverflowing = false
			p.watchQueuedLocked(t)
			return true
		case hasUnusedSlot && (e.IsRunnable() || p.scheduler.HasRunnable()):
			p.growLocked(t)
		case hasUnusedSlot && e.IsSoleTokenWaiter() && p.scheduler.QueuedCount()-p.getQueueCapacityLocked() < p.countUnusedWorkerSlotsLocked():
			// Its token may be available at once, so it is queued beyond the
			// capacity, up to one task for each unused worker slot.
			p.enqueueLocked(t)
			return true
		default:
			return false
		}
	}
	return true
}

// enqueueLocked gives t a queue slot, even if the queue is full.
func (p *Pool) enqueueLocked(t *task) {
	if t.state != stateWaiting { // because of the retry limit
		p.addBlockedLocked(t)
	}
	p.scheduler.Admit(&t.entry)
	p.releaseSubmitterLocked(t)
	p.watchQueuedLocked(t)
}

// watchQueuedLocked makes sure that t is dropped when it expires or its parent ends.
func (p *Pool) watchQueuedLocked(t *task) {
	if p.settings.MaxWait > 0 {
		t.waitingSince = p.mu.Now()
		p.admission.expiryTimer.ScheduleLocked(p.getExpiryTimeLocked(t))
	}
	if t.handle != nil {
		p.beginWaitLocked(t)
		p.watchParentLocked(t)
	}
}

// getPolicyLocked returns the policy for t.
func (p *Pool) getPolicyLocked(t *task) string {
	mayRunOnCaller := !p.isPaused && t.entry.Constraints == nil && t.state == stateWaiting // otherwise it would bypass a limit
	if !t.isEvictable() || !mayRunOnCaller && p.settings.Policy == policyCallerRuns {
		return policyBlock
	}
	return p.settings.Policy
}

// applyPolicyAndUnlock decides about a task that tryAdmitLocked has not admitted. If
// isFirstTime, it also counts and reports the saturation.
func (p *Pool) applyPolicyAndUnlock(ctx context.Context, t *task, isFirstTime bool) error {
	policy := p.getPolicyLocked(t)
	if policy == policyAbort {
		return p.rejectAndUnlock(ctx, t, observe.Rejection{IsSaturated: isFirstTime}, hooks.ReasonFull, p.getFullError(t))
	}
	if isFirstTime {
		p.reportSaturatedLocked(ctx, t)
	}
	switch policy {
	case policyBlock:
		return p.blockAndUnlock(ctx, t)
	case policyCallerRuns:
		p.scheduler.Start(&t.entry, false)
		e := p.beginInlineLocked(t, nil)
		goroutine.RunSteps(p.mu.Unlock, e.runInline)
		return nil
	case policyDiscardOldest:
		if oldest := p.scheduler.FindEvictionCandidate(&t.entry); t.state == stateWaiting && oldest != nil && oldest.Item.isEvictable() {
			p.dropLocked(oldest.Item, causeEvicted)
			p.enqueueLocked(t)
			break
		}
		fallthrough
	default:
		p.dropLocked(t, causeDiscarded)
	}
	p.mu.Unlock()
	return nil
}

// getFullError is for a task that tryAdmitNewLocked has not admitted.
func (p *Pool) getFullError(t *task) error {
	if t.state != stateWaiting {
		return p.errRetryLimit
	}
	return p.errFull
}

func (p *Pool) reportSaturatedLocked(ctx context.Context, t *task) {
	p.observer.Totals.Saturated++
	if p.observer.Hooks.HasSaturated {
		info := t.getInfo()
		p.mu.DeferLocked(func() { p.observer.Hooks.Saturated(ctx, info) })
	}
}

// rejectAndUnlock is where every rejected task ends. It fills in r, which has only its flags set.
func (p *Pool) rejectAndUnlock(ctx context.Context, t *task, r observe.Rejection, reason hooks.Reason, err error) error {
	r.Context, r.Info, r.Failure = ctx, t.getInfo(), hooks.Failure{Reason: reason, Err: err}
	p.withdrawLocked(t)
	if t.handle != nil {
		t.handle.detachLocked()
	}
	p.freeTaskLocked(t)
	return p.observer.RejectAndUnlock(r)
}
