package pool

import (
	"context"
	"runtime/pprof"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/taskctx"
)

// An execution runs attempts, one at a time: the many in a worker's slot, or a single
// inline one. An inline attempt runs on its submitter under CallerRuns, in the slot
// of a task that waits for it, or on the delegate of a wrapped pool.
type execution struct {
	observe.Execution
	contexts taskctx.Allocator

	// These are set while a pool has the execution.
	pool      *Pool
	lease     *goroutine.Lease[execution]
	worker    *worker // nil if it is inline
	slotOwner *waiter // if it is inline in the slot of a task that waits

	attempt
}

// An attempt is the state of an execution from beginLocked to finishLocked.
type attempt struct {
	// The task's goroutine reads these without the mutex.
	task         *task
	context      *taskctx.Context // nil if the function takes none
	isOnCaller   bool             // the goroutine is not the pool's
	isLast       bool
	abandonCause *dropCause // see abandonRetryLocked

	// These belong to the task's goroutine.
	function            Function
	hasCalledOnComplete bool
	returnedErr         error // as the function returned it, with any retry hint
	callerErr           error // what a caller gets

	// Guarded by the pool's mutex.
	isCanceled     bool // by Handle.Cancel
	blocked        blockedState
	saturatedCount int // its submits that have found the pool full
	// overflowCount is how many tasks it has queued beyond the capacity, since it last got a slot.
	overflowCount int
	stall         stallState
	stalledLink   list.Link[execution]
}

// executionRegistry finds the executions that the calling goroutine is running.
var executionRegistry goroutine.Registry[execution]

func (p *Pool) acquireExecutionLocked(slot hooks.Worker) *execution {
	lease := executionRegistry.Acquire()
	e := lease.Value
	e.pool, e.lease = p, lease
	e.Function, e.Mark, e.Info.Worker = e, lease.Mark, slot
	p.observer.RegisterLocked(&e.Execution)
	return e
}

// releaseLocked recycles e only if isReusable. After a runtime.Goexit it is not, since
// its goroutine.Mark stays on the stack until the goroutine ends.
func (e *execution) releaseLocked(isReusable bool) {
	lease := e.lease
	e.pool.observer.UnregisterLocked(&e.Execution)
	e.pool, e.lease, e.worker, e.slotOwner = nil, nil, nil, nil
	if isReusable {
		executionRegistry.Release(lease)
	}
}

// beginInlineLocked begins t, which has left the scheduler, in the worker slot of slotOwner or,
// if that is nil, on a goroutine that is not the pool's.
func (p *Pool) beginInlineLocked(t *task, slotOwner *waiter) *execution {
	var slot hooks.Worker
	if slotOwner != nil {
		slot = slotOwner.slot
	}
	p.inlineCount++
	e := p.acquireExecutionLocked(slot)
	e.slotOwner = slotOwner
	e.beginLocked(t, slotOwner == nil)
	return e
}

func (e *execution) beginLocked(t *task, isOnCaller bool) {
	p := e.pool
	e.task, e.isOnCaller, e.function = t, isOnCaller, t.function
	t.fillInfo(&e.Info)
	e.Timeout, e.SubmittedAt, e.isLast = 0, p.getWaitStartLocked(t), t.kind != KindSeries
	if t.hasOptions {
		e.Timeout = t.options.timeout
		e.isLast = e.isLast && t.options.retry.attempt >= t.options.retry.backoff.Attempts
	}
	if e.isLast {
		t.function = nil
	}
	if t.kind != KindGo {
		e.context = e.contexts.New(p.contexts, t.values, t.getParent(), t.lifetime, e.Info.Attempt)
		if p.phase == phaseStopping {
			e.context.Cancel(p.errStopped)
		}
	}
	if h := t.handle; h != nil {
		h.execution, h.hasStarted = e, true
		if h.batch != nil {
			h.batchLink.MoveTo(&h.batch.running, h)
		}
	}
	t.state = stateRunning
	p.recheckTaskLocked(t)
	p.observer.BeginLocked(&e.Execution)
}

// runAndLock runs and finishes the attempt that e has begun. Every task runs here. If
// a runtime.Goexit ends the goroutine, the mutex is released again.
func (e *execution) runAndLock() {
	p := e.pool
	hasReturned := false
	defer func() {
		if !hasReturned {
			goroutine.RunSteps(e.notifyEnd, func() {
				p.mu.Lock()
				e.finishLocked(false)
				p.mu.Unlock()
			})
		}
	}()
	ctx := p.contexts.Background()
	if e.context != nil {
		ctx = e.context
		e.contexts.Refill()
		if e.Timeout != 0 {
			e.context.StartTimeout(e.Timeout)
		}
	}
	if !e.isOnCaller {
		pprof.SetGoroutineLabels(e.task.values)
	}
	isCallerInSlot := e.isOnCaller && e.worker != nil
	hasLabels := isCallerInSlot && goroutine.SetLabelsIfAny(e.worker.callerContext)
	e.Run(ctx)
	e.notifyEnd()
	if hasLabels || isCallerInSlot && e.Context() != ctx && goroutine.SetLabelsIfAny(e.Context()) { // a hook may have added some
		pprof.SetGoroutineLabels(e.worker.callerContext)
	}
	hasReturned = true
	p.mu.LockSpinning()
	e.finishLocked(true)
}

// runInline runs and finishes the attempt of an inline execution.
func (e *execution) runInline() {
	p := e.pool
	e.lease.Run(e.runAndLock)
	p.mu.Unlock()
}

// runAsTask calls f, which is users' code for the dropped task t. Like a running task it
// holds a permit and may wait for the pool, so deadlock avoidance must be able to identify it.
func (p *Pool) runAsTask(t *task, f func()) {
	p.mu.Lock()
	e := p.acquireExecutionLocked(hooks.Worker{})
	e.task = t
	t.setExecutionLocked(e)
	p.mu.UnlockUnchanged()
	hasReturned := false
	defer func() {
		p.mu.Lock()
		defer p.mu.UnlockUnchanged()
		t.setExecutionLocked(nil)
		e.attempt = attempt{}
		e.releaseLocked(hasReturned)
	}()
	e.lease.Run(f)
	hasReturned = true
}

// notifyEnd calls OnComplete and the listener after the last attempt. If the former calls
// runtime.Goexit, a second call does the rest.
func (e *execution) notifyEnd() {
	t := e.task
	if e.Failure.Retry {
		return
	}
	if t.hasCompletionCallback() && !e.hasCalledOnComplete {
		e.hasCalledOnComplete = true
		e.pool.callOnComplete(e.Context(), t, e.callerErr)
	}
	t.handle.notifyListener(e.callerErr, false)
}

// Call implements [observe.Function].
func (e *execution) Call(ctx context.Context) error {
	if e.abandonCause != nil {
		return e.getAbandonError()
	}
	function := e.function
	e.function = nil
	e.returnedErr = function.Call(ctx, e.isLast)
	if hint, ok := e.returnedErr.(*errclass.RetryHint); ok { //nolint:errorlint // only the outermost layer can be removed
		return hint.Err
	}
	return e.returnedErr
}

// ClassifyFailure implements [observe.Function].
func (e *execution) ClassifyFailure(ctx context.Context, f *observe.Failure) {
	e.callerErr = f.Err
	switch {
	case f.Outcome == hooks.OutcomeError || f.Outcome == hooks.OutcomePanic:
	case errclass.IsServerClosed(f.Err):
		f.IsRequested = true
	default:
		e.callerErr = errclass.WithCauseExceptNotExecuted(ctx, f.Err)
		f.IsRequested = e.context != nil && e.context.IsCanceledByCaller()
	}
	goroutine.RunSteps(e.decideRetry, func() {
		if f.Retry {
			return
		}
		f.SetDisposition(observe.Unhandled)
		if h := e.task.handle; h != nil && h.listener != nil {
			h.listener.ClassifyFailure(f, e.callerErr)
			if f.Exited && e.isOnCaller && e.task.isAwaitable() && e.pool.delegate == nil {
				f.Disposition = observe.Unhandled // the caller that would get the error is ending too
			}
		}
		if e.task.hasCompletionCallback() {
			f.Disposition = observe.Delivered
		}
	})
}

// RecordReturn implements [observe.Function].
func (e *execution) RecordReturn() {
	if e.context != nil {
		e.context.RecordReturn()
	}
}

// finishLocked is where every attempt ends.
func (e *execution) finishLocked(hasReturned bool) {
	p, t, f := e.pool, e.task, &e.Failure
	if h := t.handle; h != nil {
		h.execution = nil
		if f.Disposition == observe.Unread && h.readerCount > 0 {
			f.Disposition = observe.Delivered
		}
		p.recordEndLocked(t, false)
	}
	if f.Retry {
		p.scheduleRetryLocked(e)
	} else {
		if t.hasOptions { // otherwise the scheduler keeps no state for it
			p.removeEntryLocked(t)
		}
		p.completeLocked(t)
	}
	p.observer.FinishLocked(&e.Execution)
	e.stalledLink.Unlink()
	e.attempt = attempt{}

	if e.worker != nil {
		e.worker.releaseSlotLocked(hasReturned)
		return
	}
	p.inlineCount--
	if e.slotOwner != nil {
		p.wakeSlotOwnerLocked(e)
	}
	e.releaseLocked(hasReturned)
}
