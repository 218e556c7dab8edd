package pool

import (
	"cmp"
	"context"
	"runtime/pprof"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// A worker is a slot in which one task runs at a time, and a goroutine to run it.
//
// It never yields to poll for work. In a busy process,
// runtime.Gosched puts a goroutine behind every other that is runnable.
type worker struct {
	pool   *Pool
	id     hooks.Worker
	signal chan struct{} // made when it first parks

	execution     *execution
	link          list.Link[worker] // in workerSet.parked or workerSet.waking
	callerContext context.Context   // of the caller that runs a task in its slot, if any
	firstTask     handoff           // zero unless it was started for one
	idleSince     monitor.Time      // zero until something needs it
	stopReason    hooks.Reason      // set when it no longer counts as a worker
}

type workerSet struct {
	count         int
	busyCount     int
	startingCount int               // a lower bound on the assigned tasks for which a new worker is starting
	finishCount   uint64            // attempts that have ended in a worker's own slot
	parked        list.List[worker] // longest idle first
	waking        list.List[worker]
	reapTimer     monitor.Timer
}

// countIdleWorkersLocked returns how many more tasks may be assigned without growing.
func (p *Pool) countIdleWorkersLocked() int {
	return min(p.workers.count, p.settings.Max) - p.workers.busyCount - p.assigned.Len()
}

// countUnusedWorkerSlotsLocked returns how many more tasks may be assigned with growing. It is
// negative just after the maximum has been lowered.
func (p *Pool) countUnusedWorkerSlotsLocked() int {
	return p.settings.Max - p.workers.busyCount - p.assigned.Len()
}

// addWorkerLocked returns a new worker, whose run method must be called on a new goroutine.
func (p *Pool) addWorkerLocked(firstTask handoff) *worker {
	p.workers.count++
	p.observer.Totals.Started++
	w := &worker{pool: p, id: hooks.Worker{ID: int(p.observer.Totals.Started)}, firstTask: firstTask}
	w.acquireExecutionLocked()
	if firstTask.task != nil {
		p.workers.startingCount++
	}
	return w
}

func (w *worker) acquireExecutionLocked() {
	w.execution = w.pool.acquireExecutionLocked(w.id)
	w.execution.worker = w
}

// run is the body of the worker's goroutine.
func (w *worker) run() {
	goroutine.GrowStack()
	pprof.SetGoroutineLabels(context.Background()) // not those of whoever started it
	p := w.pool
	goroutine.RunSteps(
		func() { w.execution.lease.Run(func() { p.observer.Hooks.WorkerStarted(w.id) }) },
		w.runTasks,
		func() { p.observer.Hooks.WorkerStopped(w.id, hooks.Stop{Reason: w.stopReason}) },
		p.mu.Release,
	)
}

// runTasks returns when the worker has been stopped. It parks without its goroutine.Mark, so that
// a goroutine profile lists all idle workers as one entry.
func (w *worker) runTasks() {
	p := w.pool
	p.mu.Lock()
	for w.stopReason == "" {
		w.execution.lease.Run(w.runAvailableLocked)
		if w.stopReason == "" {
			w.parkLocked()
		}
	}
	p.mu.Unlock()
}

// runAvailableLocked runs tasks until there is none to take. It releases the mutex for each.
func (w *worker) runAvailableLocked() {
	for p := w.pool; w.stopReason == ""; {
		var t *task
		switch {
		case w.firstTask.isAssignedLocked():
			t = p.tryClaimAssignedLocked(w.firstTask.task)
		case p.assigned.Len() > 0:
			t = p.tryClaimAssignedLocked(p.assigned.Front().Item)
		case p.scheduler.HasRunnable() && !p.isPaused && p.workers.busyCount < p.settings.Max:
			t = p.tryStartLocked(nil)
		default:
			return
		}
		w.firstTask.task = nil
		if t != nil {
			w.runLocked(t)
		}
	}
}

// runLocked runs t in w's slot, on the calling goroutine. It releases the mutex meanwhile.
func (w *worker) runLocked(t *task) {
	w.pool.workers.busyCount++
	e := w.execution
	e.beginLocked(t, w.callerContext != nil)
	w.pool.mu.UnlockAsync()
	e.runAndLock()
}

// parkLocked releases the mutex until w is woken to take a task, or is stopped.
func (w *worker) parkLocked() {
	p := w.pool
	pprof.SetGoroutineLabels(context.Background())
	if w.signal == nil {
		w.signal = make(chan struct{}, 1)
	}
	w.markParkedLocked()
	for w.link.List() == &p.workers.parked || w.callerContext != nil {
		p.mu.UnlockAsync()
		<-w.signal
		p.mu.Lock()
	}
	w.link.Unlink()
}

func (w *worker) markParkedLocked() {
	p := w.pool
	w.callerContext, w.idleSince = nil, 0
	if p.countReapableLocked() > 0 || p.observer.Hooks.TimesTasks() {
		w.idleSince = p.mu.Now()
	}
	w.link.MoveTo(&p.workers.parked, w)
}

// wakeWorkerLocked wakes one worker, if some assigned task has no waking or starting worker. The
// last to park is woken first, so that the others can be reaped.
func (p *Pool) wakeWorkerLocked() {
	set := &p.workers
	if w := set.parked.Back(); w != nil && p.assigned.Len() > set.waking.Len()+set.startingCount {
		w.link.MoveTo(&set.waking, w)
		p.mu.SignalLocked(w.signal)
	}
}

// runOnCallerLocked runs t on the calling goroutine, in the slot of an idle worker, if t is
// assigned and there is such a worker. It continues with the pending members of batch, unless
// that is nil, for as long as they are assigned. It releases the mutex for each task.
func (p *Pool) runOnCallerLocked(ctx context.Context, t *task, batch *Batch) {
	set := &p.workers
	w := set.parked.Back()
	if w == nil || set.waking.Len()+set.startingCount >= p.assigned.Len() {
		w = set.waking.Back() // which would otherwise find no task
	}
	if t.state != stateAssigned || w == nil || p.settings.PerTask || p.observer.Hooks.BindsWorkers {
		return
	}
	w.link.Unlink()
	w.callerContext = ctx
	w.execution.lease.Run(func() {
		for t.state == stateAssigned && p.tryClaimAssignedLocked(t) != nil {
			w.runLocked(t)
			if batch == nil || batch.pending.Len() == 0 {
				return
			}
			p.dispatchLocked() // which may abandon a retry, so that it is no longer pending
			if batch.pending.Len() == 0 {
				return
			}
			t = batch.pending.Front().task
		}
	})
	w.markParkedLocked()
}

// releaseSlotLocked follows the end of an attempt in w's slot. Unless hasReturned,
// a runtime.Goexit is ending the goroutine that ran it.
func (w *worker) releaseSlotLocked(hasReturned bool) {
	p := w.pool
	p.workers.busyCount--
	p.workers.finishCount++
	if !hasReturned {
		w.execution.releaseLocked(false)
		w.acquireExecutionLocked()
	}
	switch {
	case w.callerContext != nil && !hasReturned:
		w.markParkedLocked()
	case w.callerContext != nil:
	case !hasReturned:
		w.stopLocked(hooks.ReasonExited)
		if p.workers.count < p.settings.Max && !p.settings.PerTask {
			p.mu.GoLocked(p.addWorkerLocked(handoff{}).run)
		}
	case p.settings.PerTask:
		w.stopLocked(hooks.ReasonDone)
	}
}

// stopLocked stops counting w, which is not busy. It has yet to call the WorkerStopped hooks.
func (w *worker) stopLocked(reason hooks.Reason) {
	p := w.pool
	p.workers.count--
	p.mu.RetainLocked()
	counters.Stopped.Increment(&p.observer.Totals, reason)
	w.stopReason = reason
	w.execution.releaseLocked(true)
	if w.link.List() != nil {
		w.link.Unlink()
		p.mu.SignalLocked(w.signal)
	}
}

// reconcileWorkersLocked stops the parked workers that must exit, and wakes one if there is work.
//
// It wakes none while another is waking. That one wakes the next when it takes a task,
// and meanwhile running workers and callers often take the tasks first.
func (p *Pool) reconcileWorkersLocked() {
	set := &p.workers
	for (p.phase != phaseOpen || p.countReapableLocked() > 0) && p.hasUnneededWorkerLocked() {
		reason := p.getStopReasonLocked()
		if reason == "" {
			p.scheduleReapLocked()
			break
		}
		set.parked.Front().stopLocked(reason)
	}
	if set.waking.Len() == 0 && p.assigned.Len() > 0 {
		p.wakeWorkerLocked()
	}
}

// hasUnneededWorkerLocked reports whether a worker is parked, and the assigned tasks do not need it.
func (p *Pool) hasUnneededWorkerLocked() bool {
	return p.workers.parked.Len() > 0 && p.workers.count > p.workers.busyCount+p.assigned.Len()
}

// getStopReasonLocked returns why an unneeded worker must stop at once, or "".
func (p *Pool) getStopReasonLocked() hooks.Reason {
	switch {
	case p.workers.count > p.settings.Max:
		return hooks.ReasonResized
	case p.phase == phaseStopping || p.phase != phaseOpen && p.countUnfinishedLocked() == 0: // so no task can submit another
		return hooks.ReasonShutdown
	case p.settings.PerTask:
		return hooks.ReasonDone
	}
	return ""
}

// countReapableLocked returns how many workers the pool need not keep.
func (p *Pool) countReapableLocked() int {
	if p.settings.CoreTimeout {
		return p.workers.count
	}
	return p.workers.count - p.settings.Core
}

func (p *Pool) scheduleReapLocked() {
	if p.countReapableLocked() <= 0 {
		return
	}
	oldest := p.workers.parked.Front()
	if oldest.idleSince == 0 {
		p.stampIdleWorkersLocked(p.mu.Now())
	}
	p.workers.reapTimer.ScheduleLocked(oldest.idleSince.Add(p.settings.KeepAlive))
}

// stampIdleWorkersLocked sets idleSince to now for the parked workers where it is zero.
func (p *Pool) stampIdleWorkersLocked(now monitor.Time) {
	for w := range p.workers.parked.All() {
		w.idleSince = cmp.Or(w.idleSince, now)
	}
}

// reapLocked stops the workers that have been idle for the keep-alive.
func (p *Pool) reapLocked(now monitor.Time) {
	for p.hasUnneededWorkerLocked() && p.countReapableLocked() > 0 {
		oldest := p.workers.parked.Front()
		if now.Since(oldest.idleSince) < p.settings.KeepAlive {
			return
		}
		oldest.stopLocked(hooks.ReasonIdle)
	}
}

// Prestart starts the core workers that have not started yet, and returns how many that was.
func (p *Pool) Prestart() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; p.phase == phaseOpen && p.workers.count < p.settings.Core; count++ {
		p.mu.GoLocked(p.addWorkerLocked(handoff{}).run)
	}
	return count
}
