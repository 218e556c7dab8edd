package hooks

import "time"

// Result is the result of one attempt of a task.
type Result struct {
	Err        error // nil on success; a *PanicError after a panic
	Outcome    Outcome
	Lost       bool          // no call can return Err, so the Lost hook follows immediately
	LostAs     Reason        // if Lost, the reason that the Lost hook gets
	Retry      bool          // another attempt follows, so this is not the task's final result
	RetryDelay time.Duration // the time until that attempt
	Waited     time.Duration // since the submit or the due time; with a MaxWait, since it was enqueued
	Ran        time.Duration // from the start, just before BeforeExecute, to the return
}

// Outcome classifies a [Result]. The values are suitable for metric labels.
type Outcome string

// The outcomes of a task that ran.
const (
	OutcomeSuccess  Outcome = "success"  // it returned nil
	OutcomeError    Outcome = "error"    // it returned an error that does not report the end of its context
	OutcomePanic    Outcome = "panic"    // it panicked or called runtime.Goexit
	OutcomeTimeout  Outcome = "timeout"  // its error reports that its context's deadline passed
	OutcomeCanceled Outcome = "canceled" // its error reports that its context was canceled, or that a server was stopped
)

// Failure describes a rejection, a drop or a lost error.
type Failure struct {
	Reason Reason
	Err    error // never nil

	// Expected marks a shadowed error that duplicates the one that the caller gets, or that
	// followed the end of the caller's context.
	Expected bool
}

// Stop describes why a worker stopped.
type Stop struct {
	Reason Reason
}

// Stall describes a task that is stuck.
type Stall struct {
	Ran time.Duration // the elapsed run time

	// Stack has two lines for each frame of the task's goroutine, innermost first: the
	// function, then its file and line. It is empty if the stack exceeds the goroutine
	// profile's depth, which is about 120 frames.
	Stack []byte
}

// Deadlock describes a cycle of waits through a pool.
type Deadlock struct {
	Waits []Wait // the pool's own tasks first
}

// A Wait is one task that waits for another.
type Wait struct {
	Pool string
	Task TaskInfo

	ForPool string
	ForTask TaskInfo
	ForRoom bool // it waits for capacity to submit ForTask, and not for its result
}

// Reason is the cause of an event. The values are suitable for metric labels.
type Reason string

// The reasons for a rejection.
const (
	ReasonFull     Reason = "full"     // the pool had no capacity, or none before the submitter's deadline
	ReasonClosed   Reason = "closed"   // the pool was shut down
	ReasonCanceled Reason = "canceled" // a caller canceled it; also a reason for a drop
)

// The reasons for a drop, besides [ReasonCanceled].
const (
	ReasonDiscarded Reason = "discarded" // it was submitted to a full pool
	ReasonEvicted   Reason = "evicted"   // it was the oldest in the queue when another was submitted to the full pool
	ReasonExpired   Reason = "expired"   // it was queued for Settings.MaxWait, or until its attached context's deadline
	ReasonShed      Reason = "shed"      // it had waited too long in an overloaded pool to meet its deadline
	ReasonLimiter   Reason = "limiter"   // its limiter's Wait returned an error
	ReasonStopped   Reason = "stopped"   // ShutdownNow returned it
)

// The reasons for which a task waits.
const (
	ReasonWorker  Reason = "worker"  // a worker's slot
	ReasonKey     Reason = "key"     // a permit of its key
	ReasonPace    Reason = "pace"    // a token from its limiter
	ReasonPause   Reason = "pause"   // the pool to be resumed
	ReasonBackoff Reason = "backoff" // the time of its next attempt
)

// The reasons for a lost error.
const (
	ReasonUnhandled Reason = "unhandled" // no call can return it
	ReasonUnread    Reason = "unread"    // its future has not been read yet
	ReasonShadowed  Reason = "shadowed"  // its group has an earlier error, or it is wrapped with a requested cancellation
)

// The reasons for which a worker stops.
const (
	ReasonIdle     Reason = "idle"     // it was reaped after the keep-alive
	ReasonResized  Reason = "resized"  // the maximum was lowered
	ReasonShutdown Reason = "shutdown" // the pool was shut down, or an observed loop's channel was closed
	ReasonExited   Reason = "exited"   // a task or hook called runtime.Goexit, or an observed loop panicked; a pool replaces it
	ReasonDone     Reason = "done"     // its one task under PerTask ended, or an observed loop's body broke out or returned
)
