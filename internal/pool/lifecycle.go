package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/monitor"
)

// A phase says which tasks a pool accepts. It never decreases.
type phase uint8

const (
	phaseOpen     phase = iota
	phaseDraining       // all but a series, from its running tasks
	phaseClosing        // only what its running tasks are to wait for
	phaseStopping       // none
)

var errWaitFromOwnTask = errors.New("a task cannot wait for its own pool, since the pool waits for the task")

type lifecycleState struct {
	// These channels are closed once no task is due, and the further condition holds.
	idle      chan struct{}                  // no task is between attempts; shared by the callers of Wait
	deadlines map[chan struct{}]monitor.Time // there are delayed tasks, all due after this deadline of a Shutdown

	hasReportedDelay bool     // the ShutdownDelayed hooks have been called
	stopReports      []func() // for the OnComplete functions of the tasks that ShutdownNow is dropping
}

// countUnfinishedLocked returns how many tasks are not complete.
func (p *Pool) countUnfinishedLocked() int {
	unassignedCount := p.pendingPolicyCount + p.admission.retryThrottled.Len() + p.scheduler.QueuedCount() + p.scheduler.BlockedCount() + p.delayed.Len()
	return unassignedCount + p.assigned.Len() + p.workers.busyCount + p.inlineCount + p.droppingCount
}

func (p *Pool) reconcileLifecycleLocked() {
	nextDue := p.getNextDueLocked() // first, since it may drop a task
	if p.countUnfinishedLocked() > p.delayed.Len() {
		return
	}
	if p.lifecycle.idle != nil && p.delays.backoff.Len() == 0 {
		close(p.lifecycle.idle)
		p.lifecycle.idle = nil
	}
	for unreachable, deadline := range p.lifecycle.deadlines {
		if nextDue > deadline {
			delete(p.lifecycle.deadlines, unreachable)
			close(unreachable)
		}
	}
	switch {
	case p.phase == phaseOpen:
	case nextDue != 0 && !p.lifecycle.hasReportedDelay:
		p.lifecycle.hasReportedDelay = true
		dueIn := nextDue.Since(p.mu.Now())
		p.mu.DeferLocked(func() { p.observer.Hooks.ShutdownDelayed(p.Stats(), dueIn) })
	case nextDue == 0 && p.workers.count == 0 && p.observer.TerminateLocked():
		p.contexts.Close()
		p.unpublishLocked()
	}
}

// closeLocked advances to a phase, unless the pool has already reached it.
func (p *Pool) closeLocked(to phase) {
	from := p.phase
	if from >= to {
		return
	}
	p.phase = to
	if from == phaseOpen {
		p.observer.BeginShutdownLocked()
		p.dropDelayedRunsLocked()
	}
	p.resumeLocked()
}

// Wait waits until no task is due or between attempts, or returns ctx's error.
func (p *Pool) Wait(ctx context.Context) error {
	if p.identifyCaller(ctx).own != nil {
		return p.WrapError(errWaitFromOwnTask)
	}
	p.mu.Lock()
	if p.lifecycle.idle == nil {
		p.lifecycle.idle = make(chan struct{})
	}
	idle := p.lifecycle.idle
	p.mu.Unlock()
	if !receive(idle, ctx.Done()) && !isClosed(idle) {
		return errclass.ContextError(ctx)
	}
	return nil
}

// Shutdown closes the pool and waits for it to terminate. If drains, the pool's
// running tasks may continue to submit tasks that they do not wait for.
func (p *Pool) Shutdown(ctx context.Context, drains bool) error {
	to := phaseClosing
	if drains {
		to = phaseDraining
	}
	isOwnTask, isDone := p.identifyCaller(ctx).own != nil, ctx.Err() != nil
	deadline, hasDeadline := ctx.Deadline()
	var deadlineUnreachable chan struct{}

	p.mu.Lock()
	wasIdle := p.phase == phaseOpen && !p.mu.HasReferencesLocked()
	p.closeLocked(to)
	if isDone && wasIdle && p.countUnfinishedLocked() == p.droppingCount {
		ctx = context.Background() // no task remains, so no timeout applies
	} else if hasDeadline && !isOwnTask {
		deadlineUnreachable = make(chan struct{})
		p.lifecycle.deadlines[deadlineUnreachable] = p.mu.ConvertTime(deadline)
	}
	p.mu.Unlock()

	if isOwnTask {
		return p.WrapError(errWaitFromOwnTask)
	}
	select {
	case <-p.observer.Terminated():
	case <-ctx.Done():
	case <-deadlineUnreachable:
	}
	if p.observer.IsTerminated() {
		return nil
	}
	cause := fmt.Errorf("%w before the next is due", context.DeadlineExceeded)
	if ctx.Err() != nil {
		cause = errclass.ContextError(ctx)
	}
	p.mu.Lock()
	delete(p.lifecycle.deadlines, deadlineUnreachable)
	s := p.getStatsLocked(p.mu.Now())
	p.observer.TimeOutShutdownLocked()
	p.mu.Unlock()
	return p.WrapError(fmt.Errorf("shutdown gave up with %d running, %d queued and %d delayed: %w",
		s.Running+s.Inline, s.Queued, s.Delayed, cause))
}

// ShutdownNow closes the pool, cancels the tasks that count as running, and drops the
// others. Under the mutex, it passes those that are not of a series to collect.
func (p *Pool) ShutdownNow(collect func(values context.Context, info hooks.TaskInfo, run func(context.Context) error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeLocked(phaseStopping)
	for _, t := range p.listUnstartedLocked() {
		if t.kind != KindSeries {
			collect(t.values, t.getInfo(), t.function.Detach())
		}
		p.dropLocked(t, causeStopped)
	}
	if reports := p.lifecycle.stopReports; reports != nil {
		p.lifecycle.stopReports = nil
		p.mu.GoLocked(func() { goroutine.RunSteps(reports...) })
	}
	p.contexts.Cancel()
	for running := range p.observer.Running() {
		if e := running.Function.(*execution); e.context != nil && e.context.IsRunning() {
			e.context.Cancel(p.errStopped)
		}
	}
}

// listUnstartedLocked keeps the tasks of each key in order: first those between
// attempts, then the due ones by arrival, then the delayed ones by due time.
func (p *Pool) listUnstartedLocked() (tasks []*task) {
	due := slices.AppendSeq(slices.Collect(p.getQueuedLocked()), p.scheduler.Blocked())
	slices.SortFunc(due, func(a, b *entry) int { return cmp.Compare(a.Sequence(), b.Sequence()) })
	for _, e := range due {
		tasks = append(tasks, e.Item)
	}
	for t := range p.delayed.All() {
		tasks = append(tasks, t)
	}
	isRetry := func(t *task) int { return min(max(t.getAttempt(), 1), 2) }
	slices.SortStableFunc(tasks, func(a, b *task) int { return cmp.Compare(isRetry(b), isRetry(a)) })
	return tasks
}
