package pool

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/loadshed"
	"github.com/galley/galley/internal/monitor"
)

// An overloadState responds to callers that cancel or time out after waiting for over half of their
// call. The pool first grows. Then, when a task is next, it is shed if it is too
// close to its deadline (package loadshed). Otherwise the newest call starts first if starts in
// order have been wasted (package scheduler).
//
// A task that hangs until its caller cancels wastes less time in order, since it then starts late. So
// newest first is suspended while it has wasted over maxReorderWasteRatio times the run time
// that starts in order have.
type overloadState struct {
	shedder        loadshed.Controller
	needsGrowth    bool
	reorderDebt    time.Duration    // the run time that starts in order must waste before newest first resumes
	skippedWait    time.Duration    // of the call that was last overtaken, which is the most that a start in order saves
	startedBatches list.List[Batch] // those that started while starts were wasted, oldest first
}

// maxReorderWasteRatio allows for the callers that cancel early, whose tasks are wasted in any order.
const maxReorderWasteRatio = 4

// A callWait is how long a call has waited for workers. The call is one task, or a whole batch.
type callWait struct {
	since        monitor.Time  // zero if it has not had to wait, or its caller has no cancelable context
	duration     time.Duration // until its latest start
	inOrderCount int32         // its starts, from the first that was in order
	isReordered  bool          // it has started as the newest call
}

// getCall returns the wait and the context of h's caller. The parent of a batch's
// member may end sooner, which is no evidence of overload.
func (h *Handle) getCall() (*callWait, context.Context) {
	if b := h.batch; b != nil {
		return &b.wait, b.caller
	}
	return &h.callWait, h.parent.Context()
}

// beginWaitLocked is for a task with a handle that has been queued or blocked.
func (p *Pool) beginWaitLocked(t *task) {
	wait, caller := t.handle.getCall()
	if wait.since != 0 || caller == context.Background() || t.kind == KindSeries {
		return
	}
	if _, hasDeadline := t.handle.parent.Deadline(); hasDeadline || t.isAwaitable() {
		wait.since = p.mu.Now()
	}
	if p.scheduler.QueuedCount()+p.scheduler.BlockedCount() == 1 {
		p.overload.reorderDebt = 0
	}
}

// endWaitLocked is for a task with a handle that starts. Reading the clock for each
// member of a batch would slow it by a tenth, so only the last does.
func (p *Pool) endWaitLocked(t *task, isInOrder bool) {
	h := t.handle
	wait, _ := h.getCall()
	if h.batch != nil {
		h.batch.startCount++
	}
	if wait.since == 0 {
		return
	}
	if isInOrder || wait.inOrderCount > 0 {
		wait.inOrderCount++
	}
	if h.batch == nil || h.batch.pending.Back() == h {
		wait.duration = p.mu.Now().Since(wait.since)
	}
}

// getBudget returns the time from since to the deadline of t's caller, or zero if it has none.
func (p *Pool) getBudget(t *task, since monitor.Time) time.Duration {
	deadline, hasDeadline := t.getParent().Deadline()
	if !hasDeadline {
		return 0
	}
	return max(1, p.mu.ConvertTime(deadline).Since(since))
}

// isSheddable reports whether t's caller would receive the error of a drop, and lose no work.
func (t *task) isSheddable() bool {
	b := t.handle.batch
	return t.isAwaitable() && t.getAttempt() <= 1 && (b == nil || b.isSheddable && b.startCount == 0)
}

// shouldShedLocked reports whether to shed t, which has a handle and is next.
func (p *Pool) shouldShedLocked(t *task) bool {
	if b := t.handle.batch; b != nil && b.isShed {
		return true
	}
	if !p.overload.shedder.MayShed() || !t.isSheddable() {
		return false
	}
	wait, _ := t.handle.getCall()
	now := p.mu.Now()
	since := cmp.Or(wait.since, now)
	load := p.describeLoadLocked(t, loadshed.Wait{Elapsed: now.Since(since), Budget: p.getBudget(t, since)})
	return load.Wait.Budget != 0 && p.overload.shedder.ShouldShed(time.Duration(now), load)
}

// isWaitingCall reports whether t has had to wait for its first attempt, and its caller's context can end.
func (t *task) isWaitingCall() bool {
	wait, _ := t.handle.getCall()
	return wait.since != 0 && t.isAwaitable() && t.getAttempt() <= 1
}

// reorderLocked returns the task to start in place of next, which has a handle.
func (p *Pool) reorderLocked(next *task) *task {
	if !next.isWaitingCall() {
		return next
	}
	hasWaste, prefersNewest := p.scheduler.SpendCredit(&next.entry)
	if !hasWaste || !p.settings.Shedding || p.settings.Max == 1 {
		return next
	}
	t := cmp.Or(p.findStartedMemberLocked(next), next)
	if t == next && prefersNewest && p.overload.reorderDebt == 0 && next.entry.Key() == nil {
		t = cmp.Or(p.findNewestCallLocked(next), next)
		wait, _ := t.handle.getCall()
		nextWait, _ := next.handle.getCall()
		wait.isReordered = wait.isReordered || t != next
		p.overload.skippedWait = p.mu.Now().Since(nextWait.since)
	}
	if b := t.handle.batch; b != nil && b.startCount == 0 {
		b.startedLink.MoveTo(&p.overload.startedBatches, b)
	}
	return t
}

// canStartBefore reports whether t may start before next.
func (t *task) canStartBefore(next *task) bool {
	return t.entry.IsRunnable() && t.isWaitingCall() && t.entry.SharesQueue(&next.entry) && !t.getParent().IsDone()
}

// findStartedMemberLocked returns a member of a batch that has started, or nil. Such a batch
// is of no use to its caller until every member has run. But a long one would starve the other calls.
func (p *Pool) findStartedMemberLocked(next *task) *task {
	for b := range limitScan(p.overload.startedBatches.Backward()) {
		for h := range limitScan(b.pending.All()) {
			if b.startCount < maxScanCount && h.task.canStartBefore(next) {
				return h.task
			}
		}
	}
	return nil
}

// findNewestCallLocked returns the newest task that is a call of its own or the first of a batch, or nil.
func (p *Pool) findNewestCallLocked(next *task) *task {
	for e := range limitScan(p.scheduler.Newest(&next.entry)) {
		if h := e.Item.handle; h != nil && e.Key() == nil && (h.batch == nil || h.batch.sequence == h.future.Sequence) && e.Item.canStartBefore(next) {
			return e.Item
		}
	}
	return nil
}

const maxScanCount = 256

// limitScan yields only the first few of values, for a search that affects only the order.
func limitScan[V any](values iter.Seq[V]) iter.Seq[V] {
	return func(yield func(V) bool) {
		count := 0
		values(func(v V) bool {
			count++
			return yield(v) && count < maxScanCount
		})
	}
}

// recordEndLocked is for a task with a handle that ends. If its caller's context has ended after a
// long wait, that is evidence of overload. It counts as late, unless isCounted for another reason.
func (p *Pool) recordEndLocked(t *task, isCounted bool) {
	wait, caller := t.handle.getCall()
	if wait.since == 0 || caller.Err() == nil {
		return
	}
	now := p.mu.Now()
	life, budget := now.Since(wait.since), p.getBudget(t, wait.since)
	if b := t.handle.batch; t.state == stateWaiting || b != nil && b.pending.Len() > 0 && b.pending.Back().task.state == stateWaiting {
		wait.duration = life // of the whole call, whichever of its members ends first
	}
	// A client whose deadline is also the call's often cancels just before it.
	hasMissedDeadline := budget != 0 && life >= budget-budget/50
	if hasMissedDeadline {
		life = min(life, budget)
	}
	if runTime := max(0, life-wait.duration); wait.isReordered {
		p.overload.reorderDebt += min(runTime, p.overload.skippedWait) / maxReorderWasteRatio
	} else {
		p.overload.reorderDebt = max(0, p.overload.reorderDebt-runTime)
	}
	if wait.duration <= life/2 || !t.isAwaitable() && !errors.Is(caller.Err(), context.DeadlineExceeded) {
		return
	}
	if !isCounted {
		p.observer.Totals.Late++
	}
	// Shedding is enough for a single task with a deadline, and keeps the order.
	isWasted := wait.inOrderCount > 0 && (!hasMissedDeadline || t.kind == KindMember)
	switch {
	case !p.settings.Shedding || p.isPaused || !t.isAwaitable() || t.getAttempt() > 1 || !isWasted && !hasMissedDeadline:
		return
	case p.workers.count < p.settings.Max && p.scheduler.HasRunnable():
		p.overload.needsGrowth = true
		return
	case hasMissedDeadline:
		p.overload.shedder.RecordMiss(time.Duration(now), p.describeLoadLocked(t, loadshed.Wait{Elapsed: min(wait.duration, budget), Budget: budget}))
	}
	if isWasted {
		if t.entry.Key() != nil { // its batch may still start first, but no newer call of its key can
			wait.inOrderCount = 0
		}
		p.scheduler.RecordWaste(&t.entry, int(wait.inOrderCount), p.workers.count)
		wait.inOrderCount = 0
	}
}

// describeLoadLocked counts the other tasks that could use what t would leave to them.
func (p *Pool) describeLoadLocked(t *task, wait loadshed.Wait) loadshed.Task {
	e := &t.entry
	load := loadshed.Task{Wait: wait, Level: e.Level}
	load.LevelQueue = loadshed.Queue{WaitingCount: p.scheduler.CountRunnable(e.Level), WorkerCount: max(1, p.workers.count)}
	if e.IsRunnable() {
		load.LevelQueue.WaitingCount = max(0, load.LevelQueue.WaitingCount-1)
	}
	if k := e.Key(); k != nil {
		load.Resource.Key = k.Name()
		load.ResourceQueue = loadshed.Queue{WaitingCount: k.WaitingCount(), WorkerCount: min(e.Constraints.Limit, p.settings.Max)}
	}
	if c := e.Constraints; c != nil && c.Limiter != nil {
		load.Resource = loadshed.Resource{Limiter: c.Limiter}
		load.ResourceQueue = loadshed.Queue{WaitingCount: p.scheduler.CountPaced(c.Limiter), WorkerCount: 1}
	}
	if e.IsWaiting() && e.Constraints != nil {
		load.ResourceQueue.WaitingCount--
	}
	return load
}
