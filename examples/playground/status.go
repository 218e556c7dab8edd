package main

import "github.com/galley/galley/hooks"

// A taskStatus is the progress or the result of a tracked task.
type taskStatus int

const (
	statusPending taskStatus = iota // its submit has not begun, or is blocked
	statusQueued
	statusRunning

	statusSucceeded
	statusFailed
	statusErrorLost // follows statusFailed
	statusTimedOut
	statusCanceled
	statusRejectedFull
	statusRejectedClosed
	statusDiscarded
	statusEvicted
	statusExpired
	statusShed
	statusStopped

	statusCount
)

func (s taskStatus) hasEnded() bool { return s >= statusSucceeded }

// statusLabels has the text and the CSS class of each status.
var statusLabels = [statusCount]struct{ text, style string }{
	statusPending:        {"not yet submitted", "neutral"},
	statusQueued:         {"queued", "info"},
	statusRunning:        {"running", "ok"},
	statusSucceeded:      {"succeeded", "ok"},
	statusFailed:         {"failed", "danger"},
	statusErrorLost:      {"failed: error reported as lost", "danger"},
	statusTimedOut:       {"timed out", "danger"},
	statusCanceled:       {"canceled", "warn"},
	statusRejectedFull:   {"rejected: pool full", "danger"},
	statusRejectedClosed: {"rejected: pool shut down", "danger"},
	statusDiscarded:      {"dropped: pool full", "warn"},
	statusEvicted:        {"dropped: evicted", "warn"},
	statusExpired:        {"dropped: deadline passed", "warn"},
	statusShed:           {"dropped: shed", "warn"},
	statusStopped:        {"dropped: pool stopped", "warn"},
}

// statusByOutcome has the status of a task that ran.
var statusByOutcome = map[hooks.Outcome]taskStatus{
	hooks.OutcomeSuccess:  statusSucceeded,
	hooks.OutcomeError:    statusFailed,
	hooks.OutcomePanic:    statusFailed,
	hooks.OutcomeTimeout:  statusTimedOut,
	hooks.OutcomeCanceled: statusCanceled,
}

// statusByReason has the status of a task that was rejected or dropped.
// The playground uses no limiter, so hooks.ReasonLimiter does not occur.
var statusByReason = map[hooks.Reason]taskStatus{
	hooks.ReasonFull:      statusRejectedFull,
	hooks.ReasonClosed:    statusRejectedClosed,
	hooks.ReasonCanceled:  statusCanceled,
	hooks.ReasonDiscarded: statusDiscarded,
	hooks.ReasonEvicted:   statusEvicted,
	hooks.ReasonExpired:   statusExpired,
	hooks.ReasonShed:      statusShed,
	hooks.ReasonStopped:   statusStopped,
}
