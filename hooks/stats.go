package hooks

import (
	"math"
	"time"
)

// Stats is the state of a pool at one instant. Totals never decrease, and
//
//	Submitted == Rejected + Dropped + Succeeded + Failed +
//		Running + Inline + Queued + Delayed + Blocked
type Stats struct {
	Settings Settings
	State    State

	Workers int // alive, busy or idle; always zero in a wrapped pool
	Running int // tasks that have a worker's slot, even if it is still waking or their caller runs them
	Inline  int // tasks running under CallerRuns, or in the slot of a task that awaits them
	Queued  int // tasks waiting to start, due retries included; in a wrapped pool, submitted to it and not started
	Delayed int // tasks that are not due, retries included, or are due and wait for a queue slot
	Blocked int // submitters waiting for capacity
	Stuck   int // running tasks that are stuck; see Hooks.Stuck

	// WaitingFor divides Queued by what the tasks wait for. Its Backoff counts a part of
	// Delayed.
	WaitingFor Waits

	Paused     bool
	Deadlocked bool // see Hooks.Deadlocked; it is false again once a wait of the cycle ends

	// A pool reads the clock for each task only if a hook or a setting needs it.
	// OldestQueued is zero without an AfterExecute hook or a MaxWait. Without an
	// AfterExecute or a Stuck hook, the pool samples its running tasks once a second, so
	// OldestRunning and Stuck may lag by a second.
	OldestQueued  time.Duration
	OldestRunning time.Duration

	Submitted uint64 // every submit, accepted or not, and every scheduled run of a series
	Rejected  uint64 // the sum of RejectedBy
	Dropped   uint64 // the sum of DroppedBy
	Succeeded uint64
	Failed    uint64 // the sum of FailedBy
	Lost      uint64 // the sum of LostBy
	Retried   uint64 // failed attempts that were retried; not included in Failed
	Saturated uint64 // tasks submitted to a full pool
	Skipped   uint64 // ticks that series missed: a fixed rate's as they pass, a calendar's when a run ends
	Started   uint64 // workers started
	Reaped    uint64 // workers stopped for being idle: StoppedBy.Idle

	// Late counts attached tasks whose call ended after they had waited for over half of
	// it: by the caller's deadline or, if the caller awaits their result, by its
	// cancellation. It excludes tasks that count as expired, shed or rejected as full.
	Late uint64

	RejectedBy Rejections
	DroppedBy  Drops
	FailedBy   Failures
	LostBy     Losses
	StoppedBy  Stops
}

// Rejections counts rejected submits by their [Reason].
type Rejections struct{ Full, Closed, Canceled uint64 }

// Drops counts accepted tasks that never ran by their [Reason].
type Drops struct{ Discarded, Evicted, Expired, Canceled, Stopped, Limiter, Shed uint64 }

// Failures counts failed tasks by their [Outcome].
type Failures struct{ Error, Panic, Timeout, Canceled uint64 }

// Losses counts errors that reached no caller by their [Reason].
type Losses struct{ Unhandled, Unread, Shadowed uint64 }

// Stops counts stopped workers by their [Reason].
type Stops struct{ Idle, Resized, Shutdown, Exited, Done uint64 }

// Waits counts tasks by what they wait for. See [ReasonWorker] and those that follow.
type Waits struct{ Worker, Key, Pace, Pause, Backoff int }

// State is a pool's lifecycle state.
type State string

// The states of a pool, in order.
const (
	StateRunning      State = "running"
	StateShuttingDown State = "shutting-down"
	StateTerminated   State = "terminated"
)

// Unbounded is the QueueSize of a queue with no bound.
const Unbounded = math.MinInt

// Settings are the values of a pool's options, which package executor documents.
type Settings struct {
	// Wrapped reports that the pool has no workers of its own. The fields from Core to
	// Shedding are then zero.
	Wrapped bool

	Core, Max   int
	QueueSize   int    // zero for direct hand-off, or Unbounded
	Policy      string // block, abort, caller-runs, discard or discard-oldest
	KeepAlive   time.Duration
	CoreTimeout bool
	EagerGrowth bool
	PerTask     bool          // each worker runs one task
	MaxWait     time.Duration // zero disables it
	Shedding    bool

	MaxDelayed        int
	MaxPendingRetries int
	UnreadAfter       time.Duration
	StuckAfter        time.Duration // zero disables it
}
