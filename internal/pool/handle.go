package pool

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/taskctx"
)

// A Listener receives the result of the task of a [Handle]. It is called with no lock held.
type Listener interface {
	// ClassifyFailure sets the disposition of the last attempt's failure, before the
	// AfterExecute hooks. A caller would get err.
	ClassifyFailure(f *observe.Failure, err error)
	// Complete is called after the hooks and before the handle is done.
	Complete(err error, wasDropped bool)
}

// A Handle is how a caller cancels one task and waits for it. An attached
// task that is submitted without one gets one from freeHandles.
type Handle struct {
	pool       *Pool
	listener   Listener
	parent     *taskctx.Parent
	batch      *Batch
	isDone     atomic.Bool
	isRecycled bool

	// Guarded by the pool's mutex, and constant once it is done.
	hasStarted  bool
	readerCount int32 // callers that wait for it, blocked or not
	unread      *observe.UnreadError
	future      observe.Future
	task        *task      // nil once it is done
	execution   *execution // while it is running, or its OnComplete function is
	series      *Series
	batchLink   list.Link[Handle]
	waiters     list.List[waiter]
	done        chan struct{} // made on demand
	stopWatch   func() bool   // see watchParentLocked
	callWait    callWait      // of the latest attempt, unless it is of a batch
}

func (p *Pool) attachHandleLocked(t *task, r *Request) {
	h := r.Handle
	if h == nil {
		h = p.freeHandles.Get()
		h.isRecycled = true
	}
	h.pool, h.task, h.future = p, t, p.observer.NewFutureLocked()
	h.listener, h.parent, h.batch = r.Listener, r.Parent, r.Batch
	t.handle = h
	if b := h.batch; b != nil {
		t.entry.IsBatchMember = true
		b.sequence = cmp.Or(b.sequence, h.future.Sequence)
		h.batchLink.MoveTo(&b.pending, h)
	}
}

// detachLocked is for a task that is complete or rejected.
func (h *Handle) detachLocked() {
	if h.stopWatch != nil {
		h.stopWatch()
	}
	if h.batch != nil {
		h.batch.removeMemberLocked(h)
	}
	h.task, h.parent, h.batch, h.stopWatch = nil, nil, nil, nil
	if p := h.pool; h.isRecycled {
		*h = Handle{}
		p.freeHandles.Put(h)
	}
}

func (t *task) setExecutionLocked(e *execution) {
	if t.handle != nil {
		t.handle.execution = e
	}
}

// notifyListener is the last step for a task before completeLocked. It does nothing if h is nil.
func (h *Handle) notifyListener(err error, wasDropped bool) {
	if h == nil {
		return
	}
	if h.listener != nil {
		h.listener.Complete(err, wasDropped)
	}
	if h.batch == nil && h.series == nil {
		h.parent.Release()
	}
}

// completeLocked is where every accepted task ends.
func (p *Pool) completeLocked(t *task) {
	h := t.handle
	if h == nil {
		p.freeTaskLocked(t)
		return
	}
	if h.series != nil && p.scheduleNextRunLocked(t) {
		return
	}
	if t.isFuture() {
		p.observer.RecordFutureLocked(&h.future)
	}
	p.freeTaskLocked(t)
	b, isRecycled := h.batch, h.isRecycled
	h.detachLocked()
	if isRecycled {
		return
	}
	p.wakeAllLocked(&h.waiters)
	if b != nil {
		b.addCompletedLocked(h)
	}
	if h.done != nil {
		close(h.done)
	}
	h.isDone.Store(true) // last, since its owner may then use it again
}

// Listener returns the listener that the task was submitted with.
func (h *Handle) Listener() Listener { return h.listener }

// IsDone reports whether the task is complete: the hooks have seen its end, and its
// worker, queue slot and permit are free.
func (h *Handle) IsDone() bool { return h.isDone.Load() }

// Done returns a channel that is closed when the handle is done.
func (h *Handle) Done() <-chan struct{} {
	h.pool.mu.Lock()
	defer h.pool.mu.UnlockUnchanged()
	if h.done == nil && h.IsDone() {
		return taskctx.Canceled().Done() // any closed channel is sufficient
	}
	if h.done == nil {
		h.done = make(chan struct{})
	}
	return h.done
}

// Pool returns the pool to which the task was submitted.
func (h *Handle) Pool() *Pool { return h.pool }

// GetStatus does not count as reading the error. A task that is done and has not started was dropped.
func (h *Handle) GetStatus() (hasStarted, isDone bool) {
	h.pool.mu.Lock()
	defer h.pool.mu.UnlockUnchanged()
	return h.hasStarted, h.IsDone()
}

// SetUnread is for Listener.ClassifyFailure. It makes the error lost unless MarkRead is
// called in time. Unless isTimed, the caller is guaranteed to call that or ReportUnread.
func (h *Handle) SetUnread(f *observe.Failure, isTimed bool) {
	future := &h.future
	if !isTimed {
		future = nil
	}
	h.unread = h.pool.observer.SetUnread(f, future, nil)
}

// MarkRead records that a caller gets the result of a task that is done.
func (h *Handle) MarkRead() {
	h.pool.observer.Claim(&h.future)
	if h.unread != nil {
		h.unread.MarkRead()
	}
}

// ReportUnread reports the failure, if any, of a task that is done and that no caller will read.
func (h *Handle) ReportUnread() {
	if h.unread != nil {
		h.unread.Report()
	}
}

// Cancel drops the task if it is pending, and otherwise cancels its context and
// its further attempts. It reports whether the task will never start.
func (h *Handle) Cancel() bool {
	p := h.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	switch t := h.task; {
	case t == nil:
	case t.isPending():
		p.dropLocked(t, causeCanceled)
	case t.state == stateRunning:
		h.execution.isCanceled = true
		h.execution.context.Cancel(context.Canceled)
	}
	return !h.hasStarted
}

// Wait waits until h is done, for a caller that will read the error. That caller's
// context identifies it, and does not end the wait. If mayRun, and the task is
// assigned and a worker is idle, the caller runs it.
func (h *Handle) Wait(ctx context.Context, mayRun bool) {
	_ = h.wait(ctx, false, mayRun) // which fails only if it is cancelable
}

// WaitCancelable never runs the task, and returns an error if ctx is done first, or if the wait would deadlock.
func (h *Handle) WaitCancelable(ctx context.Context) error { return h.wait(ctx, true, false) }

func (h *Handle) wait(ctx context.Context, isCancelable, mayRun bool) error {
	if h.IsDone() {
		return nil
	}
	var done <-chan struct{}
	if isCancelable {
		done = ctx.Done()
	}
	p := h.pool
	p.mu.Lock()
	h.readerCount++
	if mayRun && h.task != nil {
		p.runOnCallerLocked(ctx, h.task, nil)
	}
	w := p.newWaiterLocked(caller{})
	w.handle, w.isCancelable = h, isCancelable
	if isCancelable && !isClosed(done) {
		p.observer.AddReaderLocked(&w.reader, p.observer.ClaimLocked(&h.future))
	}
	p.waitUntilLocked(ctx, w, &h.waiters, done, h.IsDone)
	h.readerCount--
	p.observer.RemoveReaderLocked(&w.reader)
	isDone, err := h.IsDone(), w.err
	p.freeWaiterLocked(w)
	p.mu.Unlock()

	switch {
	case isDone:
		return nil
	case err != nil:
		return err
	}
	return errclass.WithCauseExceptNotExecuted(ctx, ctx.Err())
}

// watchParentLocked makes sure that t, which is pending, is dropped as soon as its
// parent ends. The members of a batch share one registration.
func (p *Pool) watchParentLocked(t *task) {
	h := t.handle
	switch parent := t.getParent(); {
	case !parent.CanEnd():
	case parent.IsDone():
		p.dropForParentLocked(t)
	case h.batch != nil && h.batch.stopWatch == nil:
		h.batch.stopWatch = context.AfterFunc(parent.Context(), h.batch.dropPending)
	case h.batch == nil && h.stopWatch == nil:
		h.stopWatch = context.AfterFunc(parent.Context(), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.dropIfParentDoneLocked(h.task)
		})
	}
}

// dropIfParentDoneLocked does nothing unless t is pending. It may be nil.
func (p *Pool) dropIfParentDoneLocked(t *task) {
	if t != nil && t.isPending() && t.getParent().IsDone() {
		p.dropForParentLocked(t)
	}
}
