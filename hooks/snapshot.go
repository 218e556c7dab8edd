package hooks

import "time"

// A Snapshotter is a [Pool] that can list its tasks.
type Snapshotter interface {
	// Snapshot returns at most limit entries in each list.
	Snapshot(limit int) Snapshot
}

// A Snapshot lists a pool's tasks, keys and idle workers. It holds no context and no function.
// Stats has the full counts, from the same instant as the lists.
type Snapshot struct {
	Stats   Stats
	Running []TaskAge     // longest running first, inline tasks included
	Queued  []TaskAge     // oldest first
	Backoff []TaskAge     // between attempts, longest first
	Delayed []DelayedTask // earliest due time first, next attempts and next runs of series included
	Idle    []IdleWorker  // longest idle first

	// Keys has the keys with the most tasks first. They are chosen among the keys
	// of the running tasks, of Backoff, and of the 512 oldest queued tasks.
	Keys []KeyLoad
}

// TaskAge is a task and how long it has been running or waiting. Age is zero
// or lags when the pool does not read the clock for it; see [Stats].
type TaskAge struct {
	Task     TaskInfo
	Age      time.Duration
	WaitsFor Reason // empty if it is running
	Stuck    bool   // it is running and counts in Stats.Stuck

	// AwaitedPool names the pool in whose call a running task is blocked, if any.
	// A wait for a task that already has a worker may appear only after a second.
	AwaitedPool string
	// StackID is opaque. Package inspect finds a running task's stack by it.
	StackID uint
}

// A DelayedTask is one that counts in Stats.Delayed.
type DelayedTask struct {
	Task   TaskInfo
	DueIn  time.Duration // zero if it is due and waits for a queue slot
	Period time.Duration // of its series, if that has a fixed rate or delay
}

// KeyLoad counts all the tasks of one key.
type KeyLoad struct {
	Key     string
	Running int // hold a permit of the key, including those between attempts
	Queued  int // wait for their first attempt
}

// IdleWorker is a worker that has no task.
type IdleWorker struct {
	Worker   Worker
	Idle     time.Duration // the elapsed idle time
	Reapable bool          // it will be reaped unless it gets a task
	ReapIn   time.Duration // if Reapable
}
