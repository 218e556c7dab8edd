package standalone

import (
	"context"
	"weak"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
)

// A worker is one receive loop in the user's code. Each iteration is a task.
type worker struct {
	observer *Observer
	lease    *goroutine.Lease[execution]
	info     hooks.TaskInfo // of each of its tasks

	// goChannel is zero if it receives from a Channel. It is weak because the goroutineleak
	// profile lists a blocked loop only if nothing else can reach its channel.
	goChannel weak.Pointer[goChannel]

	// Guarded by the observer's mutex. The loop also reads isRunning once it has an item.
	node       list.Node[worker]
	isObserved bool // it started before the observer was closed
	isRunning  bool // an observed task has begun
	idleSince  monitor.Time
}

// An item is a value that a loop has received, with the context whose values its task gets.
type item[T any] struct {
	ctx   context.Context
	value T
}

// A source is what a worker receives from.
type source[T any] interface {
	// receiveAndUnlock waits for a value and begins its task. It returns a nil context
	// once the source is closed and empty. It must call no hook on this goroutine, where
	// a runtime.Goexit would lose the value.
	receiveAndUnlock(*worker) (*taskContext, T)
}

func (o *Observer) newWorker[T any](yield func(context.Context, T) bool, options Options) *worker {
	lease := acquireExecution(options, observe.GetPC(yield))
	return &worker{observer: o, lease: lease, info: lease.Value.Info}
}

// runLoop calls yield for each value of source, until either ends the loop.
func (w *worker) runLoop[T any](source source[T], yield func(context.Context, T) bool) {
	var next T
	shouldContinue := true
	runIteration := func(ctx context.Context) error {
		value := next
		next = *new(T) // an idle worker must not keep it reachable
		shouldContinue = yield(ctx, value)
		return nil
	}

	o, reason := w.observer, hooks.ReasonExited
	defer func() { w.stop(reason) }()
	w.start()
	w.lease.Run(func() {
		for shouldContinue {
			o.mu.LockSpinning()
			w.finishLocked() // here, so that an iteration takes the mutex once
			var ctx *taskContext
			ctx, next = source.receiveAndUnlock(w)
			if ctx == nil {
				reason = hooks.ReasonShutdown
				return
			}
			_ = w.lease.Value.run(ctx, runIteration, w.isRunning)
		}
		reason = hooks.ReasonDone
	})
}

func (w *worker) start() {
	o, e := w.observer, w.lease.Value
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.isOpenLocked() {
		return
	}
	o.Totals.Settings.Wrapped = false
	o.Totals.Started++
	w.isObserved, w.info.Worker.ID = true, int(o.Totals.Started)
	o.workers.PushBack(w, &w.node)
	o.RegisterLocked(&e.Execution)
	o.mu.DeferLocked(func() { o.Hooks.WorkerStarted(w.info.Worker) })
}

func (w *worker) stop(reason hooks.Reason) {
	o := w.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	w.finishLocked()
	if w.isObserved {
		o.workers.Remove(&w.node)
		o.UnregisterLocked(&w.lease.Value.Execution)
	}
	if w.isObserved && !o.hasTerminated {
		counters.Stopped.Increment(&o.Totals, reason)
		o.mu.DeferLocked(func() { o.Hooks.WorkerStopped(w.info.Worker, hooks.Stop{Reason: reason}) })
	}
	if reason != hooks.ReasonExited {
		leases.Release(w.lease)
	}
}

// beginLocked begins the task for an item, unless the observer is closed.
func (w *worker) beginLocked(sentAt monitor.Time) {
	o, e := w.observer, w.lease.Value
	if !o.isOpenLocked() {
		return
	}
	w.isRunning = true
	e.Info, e.SubmittedAt = w.info, sentAt
	o.runningCount++
	o.BeginLocked(&e.Execution)
}

// finishLocked finishes the task that has begun, if there is one.
func (w *worker) finishLocked() {
	if w.isRunning {
		w.isRunning = false
		w.observer.runningCount--
		w.observer.FinishLocked(&w.lease.Value.Execution)
	}
}

// idleAndUnlock precedes a wait for an item.
func (w *worker) idleAndUnlock() {
	w.idleSince = w.observer.mu.Now()
	w.observer.mu.UnlockAsync()
}
