package conformance

import (
	"cmp"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
)

// This file is the part of the model that retries tasks.

// backoff is the delay between attempts. Tasks request it with RetryAfter, so that it has no jitter.
const backoff = 3*time.Millisecond + 113*time.Microsecond

// mayRetry reports whether t, whose attempt has returned a retryable error, gets another.
func (m *model) mayRetry(t *task) bool {
	exceedsDeadline := t.isAttached && t.deadline != 0 && t.deadline-m.now <= backoff
	return t.attempt < t.maxAttempts && t.canceledBy != "caller" && t.canceledBy != "pool" && !exceedsDeadline
}

func (m *model) scheduleRetry(t *task) {
	m.Retried++
	t.attempt++
	t.due = m.now + backoff
	m.setPhase(t, delayed)
}

func (m *model) isAtRetryLimit() bool {
	return len(filterTasks(slices.Concat(m.waiting, m.delayed), (*task).isRetry)) >= m.Settings.MaxPendingRetries
}

// exceedsRetryLimit reports whether the retry limit rejects t, which has not been accepted.
func (m *model) exceedsRetryLimit(t *task) bool {
	return t.maxAttempts > 1 && m.reservedCount == 0 && m.isAtRetryLimit()
}

// abandonRetry ends t, whose next attempt can no longer start. Hooks see that attempt
// fail with t.lastErr and the error of its context, but the function is not called.
func (m *model) abandonRetry(t *task) {
	m.coverage["a retry is abandoned"] = true
	contextErr, isRequested := t.cancelErr, t.cancelErr != ""
	if m.isStopped { // which takes precedence over Future.Cancel
		contextErr = cmp.Or(contextErr, "canceled")
		isRequested = isRequested && (t.isSeries || t.isAttached && t.callerErr != "")
	}
	outcome := map[string]hooks.Outcome{"": hooks.OutcomeError, "canceled": hooks.OutcomeCanceled, "deadline": hooks.OutcomeTimeout}[contextErr]
	t.recordHook("before")
	t.recordHook("after:" + string(outcome))
	m.countFailure(outcome)
	switch {
	case t.hasCallback || t.waitsForResult || t.isAwaited || isRequested && t.lastErr == contextErr:
	case t.returnsFuture:
		t.isUnread, t.isShadowed = true, isRequested
	case isRequested:
		m.reportLost(t, hooks.ReasonShadowed)
	default:
		m.reportLost(t, hooks.ReasonUnhandled)
	}
	m.beginCompleting(t, mergeErrorClasses(t.lastErr, contextErr))
}

// releaseRetryThrottled lets the retryThrottled tasks wait for a slot if the retry limit allows, and reports whether there were any.
func (m *model) releaseRetryThrottled() bool {
	if len(m.retryThrottled) == 0 || m.isAtRetryLimit() {
		return false
	}
	m.coverage["the retry limit releases a submitter"] = true
	blockedOrder := slices.Clone(m.blocked)
	for _, t := range slices.Clone(m.retryThrottled) {
		m.setPhase(t, arriving)
		m.setPhase(t, blocked)
	}
	m.blocked = blockedOrder
	return true
}
