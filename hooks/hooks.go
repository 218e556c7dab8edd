// Package hooks defines the events that a pool reports to its plugins.
//
// The smallest plugin is a [Hooks] value with one field set. A plugin that needs its
// pool's name or statistics implements [Plugin].
//
// # Contract
//
// Hooks are called concurrently, and never under a lock. A hook may call its pool, but
// must not wait for it. A panic or [runtime.Goexit] in a hook is logged, and affects
// neither the task nor the other hooks. A slow hook blocks the goroutine that calls it,
// so read counts and gauges from [Pool] on demand. A hook's context may be done, so
// export with [context.WithoutCancel].
//
// Names, errors and panic values come from user code. They are unbounded in length and
// cardinality and need not be UTF-8, and an error's Error method may panic.
package hooks

import (
	"context"
	"time"
)

// A Plugin observes pools. One value may be attached to many pools.
type Plugin interface {
	// Attach is called once for each pool, during its construction, and returns the hooks
	// for that pool. If it returns an error, construction fails, and the plugins that are
	// already attached get Terminated.
	Attach(Pool) (Hooks, error)
}

// Pool is a plugin's view of its pool. Its methods may be called from any goroutine at
// any time, including from Attach and from hooks. They call no hook, so a plugin may
// call them under its own lock.
//
// The pools of package executor also implement [Snapshotter].
type Pool interface {
	Name() string
	Stats() Stats
}

// Hooks are the functions that a pool calls for its events. Every field is optional,
// and a nil one has no overhead.
type Hooks struct {
	// BeforeExecute is called on the task's goroutine before each attempt, in plugin order.
	// It returns the context for the next plugin, and the last result is the task's
	// context. A plugin stores per-task state there, under its own key.
	BeforeExecute func(context.Context, TaskInfo) context.Context

	// AfterExecute is called on the task's goroutine after each attempt, whatever its
	// outcome, in reverse plugin order. Every plugin gets the task's context, which may be
	// done.
	//
	// If a task's next attempt cannot start, BeforeExecute and AfterExecute are still
	// called for it, on any goroutine and with no Worker. That attempt fails with the last
	// error, and the task's function is not called.
	AfterExecute func(context.Context, TaskInfo, Result)

	// BeforeBatch is called on the caller's goroutine when a batch begins, in
	// plugin order. It returns the context for the next plugin. The batch's tasks
	// are submitted with the values of the last.
	BeforeBatch func(context.Context, BatchInfo) context.Context

	// AfterBatch is called once for each batch, in reverse plugin order, with the context
	// that the last BeforeBatch returned. It runs on the goroutine that waited for the
	// batch, or on any goroutine if the batch was abandoned.
	AfterBatch func(context.Context, BatchInfo, BatchResult)

	// Terminated is called once, when a pool that was shut down has no task or worker left.
	// Only the batch hooks, and Rejected with ReasonClosed, can follow it.
	Terminated func(Stats)

	// Saturated is called, with the submitter's context, when a task is submitted to a full pool,
	// under any policy.
	Saturated func(context.Context, TaskInfo)

	// Rejected is called, with the submitter's context, just before a submit
	// returns an error. Stats already counts the rejection.
	Rejected func(context.Context, TaskInfo, Failure)

	// Dropped is called, with the submitter's context, when an accepted task is removed
	// before its first attempt.
	Dropped func(context.Context, TaskInfo, Failure)

	// Lost is called once for an error that no caller has received. It follows
	// AfterExecute, possibly much later, and gets the same context.
	Lost func(context.Context, TaskInfo, Failure)

	// Stuck is called once for a task that has run for Settings.StuckAfter or, if it has a
	// Timeout, for ten seconds more than that. It is called on another goroutine, with the
	// task's context. The task may end during the call.
	Stuck func(context.Context, TaskInfo, Stall)

	// Overflowed is called, with the submitter's context, when one of the pool's own tasks
	// exceeds the queue's capacity, because blocking its submit could deadlock the pool.
	Overflowed func(context.Context, TaskInfo)

	// Deadlocked is called once when waits that have lasted for 30 seconds form a
	// cycle through the pool's workers, keys or running tasks. Its other tasks may
	// still progress. A wait that another goroutine makes with a task's context counts
	// only once that task is stuck. It may be called again after the cycle has ended.
	Deadlocked func(Deadlock)

	// WorkerStarted is called on a worker, before its first task. It may bind state
	// to that goroutine, so a pool with this hook runs no task on a caller's goroutine
	// in a worker's slot. The hook of package slogx is exempt. A task that runs in the
	// slot of one that awaits it still has a new goroutine.
	WorkerStarted func(Worker)

	// WorkerStopped is called on a worker, after its last task.
	WorkerStopped func(Worker, Stop)

	// Tuned is called after a call of Tune that changed the settings.
	Tuned func(before, after Settings)

	// ShutdownBegan is called once, when the pool starts to reject new tasks.
	ShutdownBegan func(Stats)

	// ShutdownDelayed is called once, when a pool that was shut down has only delayed tasks
	// left. The duration is the time until the first of them is due.
	ShutdownDelayed func(Stats, time.Duration)

	// ShutdownTimedOut is called each time that Shutdown or Drain stops waiting for
	// termination. The process may be about to exit, so a plugin should flush here.
	ShutdownTimedOut func(Stats)

	// LogsFailures reports that this plugin logs lost errors, rejections and drops, and
	// disables those lines of the default log. The default log still writes the line for
	// each of Stuck, Overflowed, Deadlocked and ShutdownDelayed that this plugin leaves
	// nil.
	LogsFailures bool
}

// Attach returns h, which makes a Hooks value a [Plugin].
func (h Hooks) Attach(Pool) (Hooks, error) { return h, nil }
