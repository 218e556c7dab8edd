package pool

import (
	"cmp"
	"context"
	"slices"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/taskctx"
)

// A caller says which tasks a goroutine acts for.
type caller struct {
	stack []*execution // those on the goroutine, of any pool, innermost first
	own   *execution   // the innermost of this pool's
	slot  hooks.Worker // the worker of the innermost of those that has one

	// inferred is the running task whose context the caller has, if own is nil. That
	// task may have started the goroutine, and may or may not be waiting for it.
	inferred *taskctx.Context

	isKnown    bool // otherwise nothing is set
	isPoolTask bool // it has own, or inferred is one of this pool's
}

// identifyCaller walks the goroutine's stack, so the mutex should not be held.
func (p *Pool) identifyCaller(ctx context.Context) caller {
	c := caller{isKnown: true, stack: executionRegistry.AppendCurrent(nil)}
	// During a runtime.Goexit, deferred calls see the marks of executions that have ended.
	c.stack = slices.DeleteFunc(c.stack, func(e *execution) bool { return e.pool == nil })
	for _, e := range c.stack {
		if e.pool == p {
			c.own, c.slot, c.isPoolTask = cmp.Or(c.own, e), cmp.Or(c.slot, e.Info.Worker), true
		}
	}
	if taskContext := taskctx.Find(ctx); c.own == nil && taskContext != nil && taskContext.IsRunning() {
		c.inferred, c.isPoolTask = taskContext, taskContext.Registry() == p.contexts
	}
	return c
}

// hasOwnDeadline reports whether the caller is one of the pool's tasks, and asks to
// wait for less time than it has itself. Running the awaited task could take too long.
func (c *caller) hasOwnDeadline(ctx context.Context) bool {
	if c.own == nil {
		return false
	}
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline || c.own.context == nil {
		return hasDeadline
	}
	inherited, isInherited := c.own.context.Deadline()
	return !isInherited || deadline.Before(inherited)
}

// A waiter is a goroutine that waits for the pool: for a queue slot, a task, a batch or capacity.
type waiter struct {
	caller
	pool   *Pool
	signal chan struct{}
	link   list.Link[waiter] // in the list of what it waits for, while it is blocked

	// If it waits for a queue slot.
	submitted       *task
	admissionResult admissionResult
	overflowedInfo  *hooks.TaskInfo
	unstartedWorker *worker // see growLocked

	// If it waits for a task or a batch.
	handle         *Handle
	batch          *Batch
	isCancelable   bool // its call may return while the task continues
	hasOwnDeadline bool
	err            error // why a cancelable wait has failed
	reader         observe.Reader

	avoidance avoidanceState // if own is not nil
	report    reportState    // if it acts for any task
}

func (p *Pool) newWaiterLocked(c caller) *waiter {
	w := p.freeWaiters.Get()
	w.pool, w.caller = p, c
	if w.signal == nil {
		w.signal = make(chan struct{}, 1)
	}
	return w
}

func (p *Pool) freeWaiterLocked(w *waiter) {
	*w = waiter{signal: w.signal}
	p.freeWaiters.Put(w)
}

// waitUntilLocked sleeps until isSatisfied, done is closed, or the wait fails. It releases the mutex meanwhile.
//
// A stack walk costs more than the rest of a short wait. So the caller stays unidentified
// while that cannot matter: its target has a worker, and no task is known to wait for the
// pool. It is woken to be identified when either changes, and after maxUnidentifiedTime.
func (p *Pool) waitUntilLocked(ctx context.Context, w *waiter, waiters *list.List[waiter], done <-chan struct{}, isSatisfied func() bool) {
	for isFirstTime := true; !isSatisfied() && w.err == nil && !isClosed(done); isFirstTime = false {
		if w.isKnown || isFirstTime && p.deadlocks.waiterCount == 0 && w.hasWorkerForTargetLocked() {
			p.sleepLocked(w, waiters, done)
			continue
		}
		p.mu.UnlockAsync()
		w.caller = p.identifyCaller(ctx)
		w.hasOwnDeadline = w.isCancelable && w.caller.hasOwnDeadline(ctx)
		p.mu.Lock()
	}
}

func (w *waiter) hasWorkerForTargetLocked() bool {
	hasWorker := func(t *task) bool { return t.state == stateAssigned || t.state == stateRunning }
	if w.batch != nil && w.batch.pending.Len() > 0 && !hasWorker(w.batch.pending.Back().task) {
		return false
	}
	return hasWorker(w.getTargetLocked())
}

// sleepLocked adds w to waiters, and releases the mutex until w is woken or done is
// closed. Both can happen, so the caller decides from the state that it then finds.
// While a task runs in w's slot, only the end of that task wakes w.
func (p *Pool) sleepLocked(w *waiter, waiters *list.List[waiter], done <-chan struct{}) {
	w.link.MoveTo(waiters, w)
	if w.own != nil {
		p.addOwnWaiterLocked(w)
	}
	if !w.isKnown {
		w.avoidance.kindLink.MoveTo(&p.deadlocks.unidentified, w)
		p.deadlocks.identityTimer.ScheduleAfterLocked(maxUnidentifiedTime)
	} else if len(w.stack) > 0 || w.inferred != nil {
		p.addTaskWaiterLocked(w)
	}
	// A worker that is woken now inherits this goroutine's processor. In a busy process,
	// one that was woken earlier may wait for a processor for many time slices.
	p.wakeWorkerLocked()

	for w.link.List() != nil {
		p.mu.UnlockAsync()
		isSignaled := receive(w.signal, done)
		p.mu.Lock()
		if isSignaled {
			continue
		}
		done = nil
		if w.avoidance.nested == nil {
			p.removeWaiterLocked(w)
		}
	}
}

// receive reports false if done, which may be nil, is closed before a signal comes.
func receive(signal, done <-chan struct{}) (isSignaled bool) {
	if done == nil {
		<-signal
		return true
	}
	select {
	case <-signal:
		return true
	case <-done:
		return false
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func (p *Pool) removeWaiterLocked(w *waiter) {
	if w.link.List() == nil {
		return
	}
	w.link.Unlink()
	if w.own != nil {
		p.removeOwnWaiterLocked(w)
	}
	w.avoidance.kindLink.Unlink()
	p.removeTaskWaiterLocked(w)
}

func (p *Pool) wakeLocked(w *waiter) {
	if w.avoidance.nested == nil {
		p.removeWaiterLocked(w)
		p.mu.SignalLocked(w.signal)
	}
}

func (p *Pool) wakeAllLocked(waiters *list.List[waiter]) {
	for w := range waiters.All() {
		p.wakeLocked(w)
	}
}

// getTargetLocked returns the task whose progress w needs next, or nil. Of a batch,
// that is a member that has not begun, or else the first that is running.
func (w *waiter) getTargetLocked() *task {
	switch {
	case w.avoidance.nested != nil:
		return w.avoidance.nested.task
	case w.submitted != nil:
		return w.submitted
	case w.handle != nil:
		return w.handle.task
	case w.batch.pending.Len() > 0:
		return w.batch.findPendingTargetLocked()
	case w.batch.running.Len() > 0:
		return w.batch.running.Front().task
	}
	return nil
}

// getDependencyLocked returns the execution that w waits for or, if w's target is
// in the scheduler, what that needs next. Otherwise the target needs only time.
func (w *waiter) getDependencyLocked() (*execution, dependency) {
	switch t := w.getTargetLocked(); {
	case w.avoidance.nested != nil:
		return w.avoidance.nested, dependency{}
	case t == nil:
	case t.state == stateRunning || t.state == stateDropped:
		return t.handle.execution, dependency{}
	case t.state == stateWaiting:
		return nil, t.entry.GetDependency()
	case t.state == stateRetryThrottled: // first attempts that start are no progress for it
		return nil, dependency{Runnable: w.pool.scheduler.FindRunnableRetry()}
	}
	return nil, dependency{}
}
