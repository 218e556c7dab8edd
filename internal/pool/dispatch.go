package pool

// This file moves tasks from the scheduler to workers.

// dispatchLocked admits blocked tasks and assigns runnable ones, as far as there
// are queue slots and workers for them.
func (p *Pool) dispatchLocked() {
	if p.delegate != nil {
		p.forwardDueLocked()
		return
	}
	for {
		if p.scheduler.BlockedCount() > 0 {
			p.admitBlockedLocked()
		}
		switch canStart := !p.isPaused && p.scheduler.HasRunnable(); {
		case canStart && p.countIdleWorkersLocked() > 0:
			p.tryAssignLocked(nil)
		case canStart && p.workers.count < p.getWorkerTargetLocked():
			p.growLocked(nil)
		default:
			p.overload.needsGrowth = false
			return
		}
	}
}

// getWorkerTargetLocked returns how far the pool grows for runnable tasks. A queue of
// size zero is always full, though it may hold retries and tasks that waited for a token.
func (p *Pool) getWorkerTargetLocked() int {
	if p.settings.EagerGrowth || p.settings.QueueSize == 0 || p.scheduler.BlockedCount() > 0 || p.overload.needsGrowth {
		return p.settings.Max
	}
	return max(p.settings.Core, 1)
}

// growLocked starts a worker for newTask or, if that is nil, for the next task, unless
// that is dropped instead. As in Java, a new task that makes the pool grow runs ahead
// of the queue; but not ahead of a more urgent task.
func (p *Pool) growLocked(newTask *task) {
	if newTask != nil && (!newTask.entry.IsRunnable() || p.scheduler.HasRunnable() && p.peekLocked().EffectiveLevel() > newTask.entry.Level) {
		newTask = nil
	}
	var submitter *waiter
	if newTask == nil {
		submitter = p.peekLocked().Item.submitter
	}
	t := p.tryAssignLocked(newTask)
	if t == nil {
		return
	}
	// Only the last goroutine to be woken inherits the processor, and in a busy process any
	// other waits for time slices. So a submitter that this wakes starts the worker itself.
	w := p.addWorkerLocked(t.getHandoff(p))
	if submitter != nil && submitter.submitted == t {
		submitter.unstartedWorker = w
	} else {
		p.mu.GoLocked(w.run)
	}
}

// Grow starts workers for runnable tasks up to the maximum, as a full queue does.
// It is for a producer that limits its own submits.
func (p *Pool) Grow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.overload.needsGrowth = true
	p.dispatchLocked()
}

// tryAssignLocked assigns t, which is runnable, or the scheduler's next task if t is
// nil. It returns that task, or nil if it has dropped it instead.
func (p *Pool) tryAssignLocked(t *task) *task {
	t = p.tryStartLocked(t)
	if t == nil {
		return nil
	}
	p.assigned.PushBack(&t.entry, &t.entry.Node)
	t.state = stateAssigned
	p.recheckTaskLocked(t)
	if p.delegate != nil || p.observer.Hooks.BindsWorkers { // users' code may delay its start for any time
		p.watchParentLocked(t)
	}
	if t.state != stateAssigned { // its parent has ended meanwhile
		return nil
	}
	return t
}

// peekLocked returns the next task.
func (p *Pool) peekLocked() *entry { return p.scheduler.Peek(p.getMaxRetriesLocked()) }

// getMaxRetriesLocked returns how many retries may run while first attempts wait: half of the workers, rounded up.
func (p *Pool) getMaxRetriesLocked() int {
	workerCount := p.settings.Max
	if !p.settings.PerTask { // whose worker for the next task has not started yet
		workerCount = min(workerCount, p.workers.count)
	}
	return (workerCount + 1) / 2
}

// tryStartLocked takes t out of the scheduler, or the next task if t is nil. It returns
// that task, or nil if it has dropped it instead.
func (p *Pool) tryStartLocked(t *task) *task {
	isNext := t == nil
	if isNext {
		t = p.peekLocked().Item
		if preferred := p.findPreferredLocked(&t.entry); preferred != nil {
			t, isNext = preferred, false
		}
	}
	if (t.handle != nil || p.settings.MaxWait > 0) && p.dropIfUnstartableLocked(t) {
		return nil
	}
	if next := t; t.handle != nil {
		if isNext {
			t = p.reorderLocked(next)
		}
		p.endWaitLocked(t, isNext && t == next)
	}
	if p.settings.MaxWait > 0 && t.entry.IsBlocked() { // it has spent no time in the queue
		t.waitingSince = p.mu.Now()
	}
	p.scheduler.Start(&t.entry, isNext)
	p.releaseSubmitterLocked(t)
	if t.hasOptions {
		p.recheckKeyLocked(t.entry.Key())
	}
	return t
}

// tryClaimAssignedLocked takes t off the assigned list so that it can begin, and returns it.
// If its parent has ended, it drops t instead and returns nil.
func (p *Pool) tryClaimAssignedLocked(t *task) *task {
	if t.getParent().IsDone() {
		p.dropForParentLocked(t)
		return nil
	}
	p.unassignLocked(t)
	return t
}

// unassignLocked assumes that a new worker was starting for t. If none was, that costs only a wake-up.
func (p *Pool) unassignLocked(t *task) {
	p.assigned.Remove(&t.entry.Node)
	p.workers.startingCount = max(0, p.workers.startingCount-1)
}

// withdrawLocked takes t, which is not running, from wherever it waits, and releases
// its queue slot and its permit.
func (p *Pool) withdrawLocked(t *task) {
	p.unlinkLocked(t)
	p.removeEntryLocked(t)
}

// unlinkLocked takes t off the pool's own lists, but not out of the scheduler.
func (p *Pool) unlinkLocked(t *task) {
	switch t.state {
	case stateRetryThrottled:
		p.admission.retryThrottled.Remove(&t.entry.Node)
	case stateDelayed:
		p.removeDelayedLocked(t)
	case stateAssigned:
		p.unassignLocked(t)
	}
	t.state = stateNew
}

func (p *Pool) removeEntryLocked(t *task) {
	key := t.entry.Key()
	p.scheduler.Remove(&t.entry)
	p.recheckKeyLocked(key)
}

// setStateLocked is for a state in which t needs a worker, or is waiting for its time.
func (p *Pool) setStateLocked(t *task, state taskState) {
	t.state = state
	if t.handle != nil && p.deadlocks.waiterCount+p.deadlocks.unidentified.Len() > 0 {
		p.recheckWaitersLocked(t.handle)
	}
}

// recheckTaskLocked has the pool's own tasks that wait for t checked again.
func (p *Pool) recheckTaskLocked(t *task) {
	if p.deadlocks.waiterCount > 0 {
		p.recheckWaitersLocked(t.handle)
	}
}
