package pool

import (
	"context"
	"errors"
	"fmt"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/monitor"
)

// A dropCause is why an accepted task does not run.
type dropCause struct {
	reason hooks.Reason
	cause  error
	err    error // wraps ErrDropped and cause
}

func newDropCause(reason hooks.Reason, cause error) *dropCause {
	err := errclass.Chain(errclass.ErrDropped, cause)
	if reason == hooks.ReasonShed || reason == hooks.ReasonExpired {
		err = &overloadError{err}
	}
	return &dropCause{reason, cause, err}
}

// An overloadError matches ErrFull too, so that a caller has one test for overload.
type overloadError struct{ error }

func (e *overloadError) Unwrap() error        { return e.error }
func (e *overloadError) Is(target error) bool { return target == errclass.ErrFull }

var (
	causeDiscarded = newDropCause(hooks.ReasonDiscarded, errors.New("discarded because the pool was full"))
	causeEvicted   = newDropCause(hooks.ReasonEvicted, errors.New("evicted from a full queue by a newer task"))
	causeShed      = newDropCause(hooks.ReasonShed, errors.New("shed because the pool is overloaded"))
	causeStopped   = newDropCause(hooks.ReasonStopped, errors.New("removed by ShutdownNow"))
	causeShutDown  = newDropCause(hooks.ReasonCanceled, fmt.Errorf("%w by the pool's shutdown", context.Canceled))
	causeCanceled  = newDropCause(hooks.ReasonCanceled, context.Canceled)
)

var errExpired = errors.New("expired in the queue")

// dropForParentLocked drops a pending task whose parent has ended. A deadline that
// passes while the task is due shows overload, so it has a reason of its own.
func (p *Pool) dropForParentLocked(t *task) {
	ctx := t.getParent().Context()
	switch err := getParentErrorLocked(ctx, t.handle.batch); {
	case err == context.Canceled: //nolint:errorlint // it has no cause to add
		p.dropLocked(t, causeCanceled)
	case t.state != stateDelayed && t.kind != KindSeries && errors.Is(ctx.Err(), context.DeadlineExceeded):
		p.dropExpiredLocked(t, err)
	default:
		p.dropLocked(t, newDropCause(hooks.ReasonCanceled, err))
	}
}

// getParentErrorLocked returns the error and the cause of parent, which is done. A group's cause can
// join thousands of errors, so its batch, which may be nil, keeps the result for the other members.
func getParentErrorLocked(parent context.Context, batch *Batch) error {
	if batch == nil {
		return errclass.ContextError(parent)
	}
	if batch.parentErr == nil {
		batch.parentErr = errclass.ContextError(parent)
	}
	return batch.parentErr
}

func (p *Pool) dropExpiredLocked(t *task, err error) {
	p.dropLocked(t, newDropCause(hooks.ReasonExpired, p.addWaitReasonLocked(t, err)))
}

// addWaitReasonLocked adds to err what t, which is due, has been waiting for.
func (p *Pool) addWaitReasonLocked(t *task, err error) error {
	reason, awaited := hooks.ReasonWorker, "a worker"
	if t.state == stateWaiting {
		reason = t.entry.GetWaitReason()
	}
	switch {
	case t.state == stateRetryThrottled:
		awaited = fmt.Sprintf("fewer than %d retries to be pending", p.settings.MaxPendingRetries)
	case p.isPaused:
		awaited = "the paused pool to be resumed"
	case reason == hooks.ReasonKey:
		awaited = fmt.Sprintf("a permit of key %q", t.entry.Constraints.Key)
	case reason == hooks.ReasonPace:
		awaited = "a token from its limiter"
	}
	return errclass.Wrap(err, "%v while waiting for %s", awaited)
}

// dropIfUnstartableLocked reports whether t, which is next, must not start, and then drops it.
// The timer or the context callback that would have dropped it may be late.
func (p *Pool) dropIfUnstartableLocked(t *task) bool {
	switch {
	case t.getParent().IsDone():
		p.dropForParentLocked(t)
	case p.settings.MaxWait > 0 && t.entry.IsQueued() && p.getExpiryTimeLocked(t) <= p.mu.Now():
		p.dropExpiredLocked(t, errExpired)
	case t.handle == nil || !p.shouldShedLocked(t):
		return false
	case t.handle.batch != nil:
		t.handle.batch.shedLocked()
	default:
		p.dropLocked(t, causeShed)
	}
	return true
}

// dropLocked ends a task that is not running. It becomes complete after the hooks.
func (p *Pool) dropLocked(t *task, cause *dropCause) {
	p.releaseSubmitterLocked(t)
	hasRun := t.getAttempt() > 1
	if t.handle != nil && !hasRun {
		p.recordEndLocked(t, counters.IsOverload(cause.reason))
	}
	p.unlinkLocked(t)
	if hasRun || t.hasCompletionCallback() { // the next task of its key must follow the last attempt's hooks and OnComplete
		key := t.entry.Key()
		p.scheduler.Drop(&t.entry)
		p.recheckKeyLocked(key)
	} else {
		p.removeEntryLocked(t)
	}
	if hasRun {
		p.abandonRetryLocked(t, cause)
		return
	}
	p.setStateLocked(t, stateDropped)
	p.droppingCount++
	counters.Dropped.Increment(&p.observer.Totals, cause.reason)
	p.deferReportLocked(t, cause, func() { p.reportDrop(t, cause) })
}

// deferReportLocked calls report, which ends t, after the release of the mutex. An OnComplete
// function may block or wait for the pool, and must not delay the call that drops t, or other
// dropped tasks. So it gets a goroutine of its own, except where there could be any number of those.
func (p *Pool) deferReportLocked(t *task, cause *dropCause, report func()) {
	switch {
	case !t.hasCompletionCallback() || cause == causeDiscarded || cause == causeEvicted:
		p.mu.DeferLocked(report)
	case cause == causeStopped:
		p.lifecycle.stopReports = append(p.lifecycle.stopReports, report)
	default:
		p.mu.GoLocked(report)
	}
}

func (p *Pool) reportDrop(t *task, cause *dropCause) {
	goroutine.RunSteps(
		func() {
			p.observer.Hooks.Dropped(t.values, t.getInfo(), hooks.Failure{Reason: cause.reason, Err: cause.err})
		},
		func() {
			if t.hasCompletionCallback() {
				p.runAsTask(t, func() { p.callOnComplete(t.values, t, cause.err) })
			}
		},
		func() { t.handle.notifyListener(cause.err, true) },
		func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.droppingCount--
			p.removeEntryLocked(t)
			p.completeLocked(t)
		},
	)
}

func (p *Pool) getExpiryTimeLocked(t *task) monitor.Time {
	return max(t.waitingSince, p.admission.maxWaitSince).Add(p.settings.MaxWait)
}

// getWaitStartLocked returns the time from which hooks and Stats count t's wait, or zero.
func (p *Pool) getWaitStartLocked(t *task) monitor.Time {
	switch {
	case p.observer.Hooks.HasAfterExecute():
		return t.waitingSince
	case p.settings.MaxWait > 0:
		return max(t.waitingSince, p.admission.maxWaitSince)
	}
	return 0
}

// expireLocked drops the tasks that have been queued for MaxWait, oldest first.
func (p *Pool) expireLocked(now monitor.Time) {
	for p.settings.MaxWait > 0 && p.scheduler.QueuedCount() > 0 {
		t := p.scheduler.FindOldestQueued().Item
		if expiresAt := p.getExpiryTimeLocked(t); expiresAt > now {
			p.admission.expiryTimer.ScheduleLocked(expiresAt)
			return
		}
		p.dropExpiredLocked(t, errExpired)
	}
}
