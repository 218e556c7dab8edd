package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/monitor"
)

// Backoff has the fields of executor.Backoff.
type Backoff struct {
	Attempts   int
	First, Max time.Duration
	If         func(error) bool
}

// drawDelay returns how long to wait after an attempt, which counts from 1.
func (b *Backoff) drawDelay(attempt int) time.Duration {
	maxDelay := cmp.Or(b.Max, math.MaxInt64)
	delay := maxDelay
	if shift := min(attempt-1, 63); b.First <= maxDelay>>shift {
		delay = b.First << shift
	}
	return delay - rand.N(delay/2+1)
}

type retryState struct {
	backoff  Backoff
	id       uint64
	attempt  int // the one that is running or next
	lastErr  error
	failedAt monitor.Time
}

// countPendingRetriesLocked returns how many tasks wait for another attempt, due or not.
func (p *Pool) countPendingRetriesLocked() int {
	return p.delays.backoff.Len() + p.scheduler.CountRetries()
}

func (p *Pool) isAtRetryLimitLocked() bool {
	return p.countPendingRetriesLocked() >= p.settings.MaxPendingRetries
}

// exceedsRetryLimitLocked reports whether the pool is full for t, a new task, because t could
// become one more pending retry. Accepted tasks are exempt, so none loses an attempt.
func (p *Pool) exceedsRetryLimitLocked(t *task) bool {
	return t.hasOptions && t.options.retry.backoff.Attempts > 1 && t.kind != KindSchedule && t.kind != KindSeries &&
		p.admission.reservedCount == 0 && p.isAtRetryLimitLocked()
}

// unthrottleLocked reports false at the retry limit. Otherwise it lets the tasks that wait there proceed.
func (p *Pool) unthrottleLocked() bool {
	if p.isAtRetryLimitLocked() {
		return false
	}
	for p.admission.retryThrottled.Len() > 0 {
		t := p.admission.retryThrottled.Front().Item
		p.addBlockedLocked(t)
		p.recheckLocked(t.submitter)
	}
	return true
}

// decideRetry sets Failure.Retry if the attempt that has just failed gets another.
func (e *execution) decideRetry() {
	p, t, f := e.pool, e.task, &e.Failure
	if !t.hasOptions || e.abandonCause != nil {
		return
	}
	r := &t.options.retry
	if r.attempt >= r.backoff.Attempts || f.Outcome == hooks.OutcomePanic || f.IsRequested {
		return
	}
	if e.context.IsCanceledByCaller() || p.contexts.HasCanceled(e.context) {
		if f.Outcome == hooks.OutcomeError {
			e.callerErr = newNotRetriedError(e.context, f.Err)
		}
		return
	}
	delay, isRetryable := r.backoff.drawDelay(r.attempt), false
	p.observer.Hooks.CallGuarded("Backoff.If", func() { // the methods of an error are users' code too
		if hint, ok := errors.AsType[*errclass.RetryHint](e.returnedErr); ok {
			if hint.IsPermanent {
				return
			}
			delay = cmp.Or(hint.Delay, delay)
		}
		isRetryable = r.backoff.If == nil || r.backoff.If(f.Err)
	})
	if deadline, hasDeadline := t.getParent().Deadline(); isRetryable && (!hasDeadline || time.Until(deadline) > delay) {
		f.Retry, f.RetryDelay = true, delay
	}
}

// newNotRetriedError returns an error that matches lastErr and the error of ctx, which is done.
func newNotRetriedError(ctx context.Context, lastErr error) error {
	return fmt.Errorf("%w; not retried: %w", lastErr, errclass.WithCauseExceptNotExecuted(ctx, ctx.Err()))
}

// abandonRetryLocked ends t, whose next attempt can no longer start. A task that has run
// is never dropped, so that attempt is begun and fails at once with the last error.
func (p *Pool) abandonRetryLocked(t *task, cause *dropCause) {
	e := p.beginInlineLocked(t, nil)
	e.abandonCause, e.Timeout = cause, 0
	if cause == causeCanceled {
		e.context.Cancel(context.Canceled)
	}
	p.deferReportLocked(t, cause, e.runInline)
}

// getAbandonError is the result of an attempt that abandonRetryLocked has begun.
func (e *execution) getAbandonError() error {
	lastErr := e.task.options.retry.lastErr
	if e.context.Err() != nil {
		return newNotRetriedError(e.context, lastErr)
	}
	return fmt.Errorf("%w; not retried: %v", lastErr, e.abandonCause.cause) //nolint:errorlint // the cause may match ErrFull
}

// scheduleRetryLocked delays the task that e has run until its next attempt.
func (p *Pool) scheduleRetryLocked(e *execution) {
	t, now := e.task, p.mu.Now()
	p.scheduler.Suspend(&t.entry)
	r := &t.options.retry
	r.attempt++
	r.lastErr, r.failedAt = e.Failure.Err, now
	t.waitingSince = now.Add(e.Failure.RetryDelay)
	if h := t.handle; h != nil && h.batch != nil {
		h.batchLink.MoveTo(&h.batch.pending, h)
	} else if h != nil {
		h.callWait = callWait{}
	}
	switch { // the first two may have become true while the hooks ran
	case p.phase == phaseStopping || p.phase != phaseOpen && t.kind == KindSeries:
		p.dropLocked(t, causeShutDown)
	case e.isCanceled:
		p.dropLocked(t, causeCanceled)
	default:
		p.delayLocked(t, t.waitingSince)
	}
}
