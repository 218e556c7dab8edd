package pool

import (
	"context"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/taskctx"
)

// A Batch is tasks that share a parent and are waited for together.
type Batch struct {
	Parent taskctx.Parent

	pool           *Pool
	ctx            context.Context // the caller's
	values         context.Context
	caller         context.Context // ends with the caller's, or is context.Background
	keepsCompleted bool
	isSheddable    bool // its caller gets all results at once

	// Guarded by the pool's mutex.
	pending   list.List[Handle] // members that are neither running nor complete
	running   list.List[Handle]
	completed list.List[Handle] // those that WaitNext has not returned, if keepsCompleted
	waiters   list.List[waiter]
	callCount uint64
	isClosed  bool
	parentErr error       // see getParentErrorLocked
	stopWatch func() bool // see watchParentLocked

	// For overloads, and guarded by the pool's mutex.
	isShed      bool
	startCount  int
	sequence    uint64 // of its first member
	wait        callWait
	startedLink list.Link[Batch]
}

// Init prepares b to end with ctx. WaitNext returns the members of a completion.
func (b *Batch) Init(ctx context.Context, p *Pool, kind hooks.BatchKind) {
	b.Parent.Init(ctx)
	b.pool, b.caller = p, b.Parent.Context()
	b.keepsCompleted = kind == hooks.BatchCompletion
	b.isSheddable = kind != hooks.BatchCompletion && kind != hooks.BatchMap
	if kind != hooks.BatchAll && kind != hooks.BatchCompletion {
		b.Parent.MakeCancelable()
	}
}

// SetContext sets the context with which the members are submitted.
func (b *Batch) SetContext(ctx context.Context) { b.ctx, b.values = ctx, taskctx.StripLayers(ctx) }

// Context returns what SetContext has set.
func (b *Batch) Context() context.Context { return b.ctx }

func (b *Batch) countUnfinishedLocked() int { return b.pending.Len() + b.running.Len() }

// findPendingTargetLocked returns the pending member for which a waiter's slot is of most use:
// one that needs only a worker, or else the first that is due, or else the first.
func (b *Batch) findPendingTargetLocked() *task {
	target := b.pending.Front().task
	for h := range limitScan(b.pending.All()) {
		if h.task.state != stateWaiting {
			continue
		}
		if h.task.entry.GetDependency().Runnable != nil {
			return h.task
		}
		if target.state != stateWaiting {
			target = h.task
		}
	}
	return target
}

// GetActivityLocked implements [observe.Activity].
func (b *Batch) GetActivityLocked() (callCount uint64, isBusy bool) {
	return b.callCount, b.countUnfinishedLocked() > 0
}

func (b *Batch) removeMemberLocked(h *Handle) {
	h.batchLink.Unlink()
	if b.countUnfinishedLocked() > 0 {
		if b.pool.deadlocks.waiterCount > 0 {
			b.pool.recheckAllLocked(&b.waiters)
		}
		return
	}
	b.wait = callWait{}
	b.startedLink.Unlink()
	b.pool.wakeAllLocked(&b.waiters)
	if b.stopWatch != nil { // no call is guaranteed to end a batch, so it stays registered only while it has members
		b.stopWatch()
		b.stopWatch = nil
	}
}

func (b *Batch) addCompletedLocked(h *Handle) {
	if b.keepsCompleted {
		h.batchLink.MoveTo(&b.completed, h)
		b.pool.wakeAllLocked(&b.waiters)
	}
}

// shedLocked drops the members, none of which has started, and any that follow.
func (b *Batch) shedLocked() {
	b.isShed = true
	for h := range b.pending.All() {
		if h.task.state == stateWaiting {
			b.pool.dropLocked(h.task, causeShed)
		}
	}
}

func (b *Batch) dropPending() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	for h := range b.pending.All() {
		b.pool.dropIfParentDoneLocked(h.task)
	}
}

// Close waits until every member is complete. The batch then rejects new ones, and
// its parent ends if it is cancelable. If mayRunMembers, the caller runs those that
// are assigned, each in the slot of an idle worker. One of the pool's own tasks does not: it
// would hold two slots, and must wait so that members can run in its own.
func (b *Batch) Close(mayRunMembers bool) {
	p := b.pool
	var c caller
	isLocked := false
	defer func() { // even if a member calls runtime.Goexit on this goroutine
		if !isLocked {
			p.mu.Lock()
		}
		b.waitLocked(c, func() bool { return b.countUnfinishedLocked() == 0 })
		b.isClosed = true
		p.mu.Unlock()
		b.Parent.Cancel(taskctx.ErrReturned)
		b.Parent.Release()
	}()
	p.mu.Lock()
	if mayRunMembers && b.pending.Len() > 0 && p.workers.busyCount+p.inlineCount > b.running.Len() { // so the caller may be a task
		p.mu.UnlockUnchanged()
		c = p.identifyCaller(b.ctx)
		p.mu.Lock()
	}
	if mayRunMembers && b.pending.Len() > 0 && c.own == nil {
		p.runOnCallerLocked(b.ctx, b.pending.Front().task, b)
	}
	isLocked = true
}

// WaitNext returns the member that completed first, of those that it has not
// returned yet. It waits for one, or returns nil if none is unfinished.
func (b *Batch) WaitNext() *Handle {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.waitLocked(caller{}, func() bool { return b.completed.Len() > 0 || b.countUnfinishedLocked() == 0 })
	h := b.completed.Front()
	if h != nil {
		h.batchLink.Unlink()
		b.pool.observer.ClaimLocked(&h.future)
	}
	return h
}

// waitLocked releases the mutex while it waits. If c is zero, the wait identifies the caller.
func (b *Batch) waitLocked(c caller, isSatisfied func() bool) {
	if isSatisfied() {
		return
	}
	p := b.pool
	w := p.newWaiterLocked(c)
	w.batch = b
	p.waitUntilLocked(b.ctx, w, &b.waiters, nil, isSatisfied)
	p.freeWaiterLocked(w)
}
