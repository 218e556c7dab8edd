package pool

import (
	"context"
	"fmt"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/observe"
)

// This file is the wrapped pool, which has no workers and no queue slots. A task is
// assigned when it is passed to the delegate, and runs inline when that calls it.

// A handoff is an assigned task as the delegate or a new worker has it. By the time that
// they use it, the task may have been taken or dropped, and recycled.
type handoff struct {
	pool     *Pool
	task     *task
	sequence uint64 // of its entry, which distinguishes this assignment from later ones
}

func (t *task) getHandoff(p *Pool) handoff { return handoff{p, t, t.entry.Sequence()} }

func (h handoff) isAssignedLocked() bool {
	return h.task != nil && h.task.state == stateAssigned && h.task.entry.Sequence() == h.sequence
}

// delegateAndUnlock passes a new task to the delegate, and rejects it if that fails.
func (p *Pool) delegateAndUnlock(ctx context.Context, t *task) (err error) {
	if p.exceedsRetryLimitLocked(t) {
		return p.rejectAndUnlock(ctx, t, observe.Rejection{IsSaturated: true}, hooks.ReasonFull, p.errRetryLimit)
	}
	p.scheduler.Add(&t.entry)
	t.state = stateWaiting
	p.tryAssignLocked(t)
	h := t.getHandoff(p)
	p.mu.UnlockAsync()
	h.submit(func(failure error) {
		isClosed := errclass.Matches(failure, errclass.ErrClosed)
		p.mu.Lock()
		switch {
		case !h.isAssignedLocked(): // it has ended in another way
			p.mu.UnlockUnchanged()
		case isClosed:
			err = p.rejectAndUnlock(ctx, t, observe.Rejection{}, hooks.ReasonClosed, p.WrapError(failure))
		default:
			err = p.rejectAndUnlock(ctx, t, observe.Rejection{IsSaturated: true}, hooks.ReasonFull, &overloadError{p.WrapError(failure)})
		}
	})
	return err
}

// submit calls the delegate, and then onFailure if that fails or panics.
func (h handoff) submit(onFailure func(error)) {
	var err error
	hasReturned := false
	defer func() {
		if !hasReturned {
			err = fmt.Errorf("submitting: %w", observe.NewPanicError(recover()))
		}
		if err != nil {
			onFailure(err)
		}
	}()
	err = h.pool.delegate(h.run)
	hasReturned = true
}

// run is what the delegate calls.
func (h handoff) run() {
	p := h.pool
	p.mu.Lock()
	h.endForwardingLocked()
	if !h.isAssignedLocked() || p.tryClaimAssignedLocked(h.task) == nil {
		p.mu.Unlock()
		return
	}
	e := p.beginInlineLocked(h.task, nil)
	p.mu.UnlockAsync()
	e.runInline()
}

// forwardDueLocked passes the next due task to the delegate, on a new goroutine.
// Tasks are passed one at a time, so that they keep their order while the delegate blocks.
// The next is passed when the delegate returns or runs the task, since a delegate that is a
// direct call returns only after the task, which may wait for the next.
func (p *Pool) forwardDueLocked() {
	for p.forwarded.task == nil && p.scheduler.HasRunnable() {
		if t := p.tryAssignLocked(nil); t != nil {
			p.forwarded = t.getHandoff(p)
			p.mu.RetainLocked()
			p.mu.GoLocked(p.forwarded.forward)
		}
	}
}

func (h handoff) forward() {
	p := h.pool
	defer p.mu.Release()
	var failure *dropCause
	defer func() { // even if the task calls runtime.Goexit
		p.mu.Lock()
		defer p.mu.Unlock()
		h.endForwardingLocked()
		if failure != nil && h.isAssignedLocked() {
			p.dropLocked(h.task, failure)
		}
	}()
	h.submit(func(err error) { failure = newDropCause(hooks.ReasonDiscarded, err) })
}

func (h handoff) endForwardingLocked() {
	if h.pool.forwarded == h {
		h.pool.forwarded = handoff{}
	}
}
