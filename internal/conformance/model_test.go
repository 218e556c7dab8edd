package conformance

import (
	"cmp"
	"slices"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// A model is a sequential specification of the pool. Its methods are the operations on a
// pool, and reconcile then makes it quiescent. Times are durations since New.
type model struct {
	hooks.Stats // the settings, the state, the totals and Workers

	now                time.Duration
	maxWaitSince       time.Duration // when MaxWait was enabled
	stuckAfterSince    time.Duration // when StuckAfter last changed
	bindsWorkers       bool          // the pool has a WorkerStarted hook, so no caller runs a task in a worker's slot
	isDraining         bool          // the shutdown is by Drain alone
	isStopped          bool          // by ShutdownNow
	isOverflowing      bool          // own tasks exceed the queue's bound without waiting
	hasToken           bool          // the only limiter has granted a token
	workerSkips        skipCounts    // in the choice of a task for a worker
	tokenSkips         skipCounts    // in the choice of a task for the token
	readyCount         int
	keySequences       map[string]int  // the readySequence that each key keeps until one of its waiting tasks starts
	reservedCount      int             // the unused part of the count that WaitRoom last returned
	isNondeterministic bool            // a race has had several valid outcomes, so comparison stops
	coverage           map[string]bool // the rare rules that have applied
	idle               []time.Duration // the time at which each worker became idle, oldest first
	tasks              []*task
	waiting            []*task // due and not started, by arrival
	queue              []*task // those of waiting that have been admitted, in that order
	delayed            []*task // by due time
	retryThrottled     []*task // by arrival
	blocked            []*task // those that are blocked or retryThrottled, in the order that they became so
	completing         []*task // in the order of their drops
}

// A submitKind is a way to submit.
type submitKind struct {
	name           string
	returnsFuture  bool // the call returns a future
	waitsForResult bool // the call returns the result
	isBatchMember  bool // of a batch of one
	isDelayed      bool
	isSeries       bool
	isAttached     bool // with or without the option
	hasHandle      bool // if attached, its context ends with its future, batch or series
}

func (k submitKind) sharesHandle() bool { return k.name == "Group" || k.name == "Map" }

func (k submitKind) isInvoke() bool { return k.waitsForResult && !k.isBatchMember }

func (k submitKind) isNonEvictable() bool { return k.isBatchMember || k.isDelayed }

type phase int

const (
	completed phase = iota
	delayed
	arriving       // due, and its admission is undecided
	blocked        // due, without a queue slot
	withdrawn      // its submitter has stopped waiting, and is about to try again
	retryThrottled // its submitter waits for fewer retries to be pending
	completing     // it will not run again, and holds its key's permit until its callbacks have returned
	queued
	onWorker
	onCaller
	inWaiterSlot
)

// A task is the model's state for one submit. The runs of a series share one.
type task struct {
	submitKind
	schedulingOptions
	id                       int
	parent                   *task   // the task that submits it
	futureWaiters            []*task // the tasks that wait for its future
	slotOwner                *task   // the waiting task in whose worker slot it runs
	timeout, deadline, delay time.Duration
	period                   time.Duration
	isFixedRate              bool
	hasCallback              bool // OnComplete

	phase          phase
	attempt        int           // zero without Retry
	readySequence  int           // zero unless it is waiting and its key lets it start
	queuedSequence int           // comparable with readySequence
	hasPermit      bool          // it holds a permit of its key
	lastErr        string        // of an attempt or, while it is completing, of the task
	since          time.Duration // the start of the phase; after a failure, its time
	due            time.Duration
	tick           time.Duration // when a series' current run was first due
	callerErr      string        // of the submitter's context
	canceledBy     string        // "caller", "timeout" or "pool"
	cancelErr      string        // of the Cancel, Stop or attached context that ends it
	isCanceled     bool          // by Cancel, Stop or its attached context
	isStuck        bool
	isPreferred    bool // it was one of the first tasks of its parent to find the pool full
	saturatedCount int  // of its running attempt
	isAged         bool // it was started for its age
	mayRunInline   bool // its caller races a worker to run it, so expected.OnCaller is copied from the pool
	isAwaited      bool // by a Get
	isUnread       bool
	isShadowed     bool // its unread error includes a cancellation that the caller requested

	expected observation
}

// An observation is the state of a task that can be read without changing the pool.
type observation struct {
	SubmitResult string // the class of the submit's error; empty until that returns
	Result       string // what its future holds, or "ended" for a series
	StartCount   int
	Running      bool
	OnCaller     bool   // its latest run was inside the call that submitted it
	CtxErr       string // of its latest run, during it and afterwards
	Hooks        string
	Callbacks    string // the error of each OnComplete call
}

func (t *task) recordHook(hook string) { t.expected.Hooks += hook + " " }

func (t *task) setSubmitResult(s string) {
	t.expected.SubmitResult = cmp.Or(t.expected.SubmitResult, s)
}

// accept records that a submit which does not wait for the result returns nil.
func (t *task) accept() {
	if !t.waitsForResult {
		t.setSubmitResult("ok")
	}
}

// cancelContext cancels the context of a running task, unless it is canceled already.
func (t *task) cancelContext(by, err string) {
	if t.expected.Running && t.canceledBy == "" {
		t.canceledBy, t.expected.CtxErr = by, err
	}
}

func (m *model) isShutDown() bool { return m.State != hooks.StateRunning }

// acceptsTask reports whether the pool takes t, which is being submitted.
func (m *model) acceptsTask(t *task) bool {
	switch {
	case !m.isShutDown():
		return true
	case t.parent == nil || m.isStopped:
		return false
	case m.isDraining:
		return !t.isSeries
	}
	return (t.returnsFuture || t.waitsForResult) && !t.isDelayed
}

// blocksSubmitter reports whether the call that submits t waits for a queue slot.
func (t *task) blocksSubmitter() bool {
	return t.phase == blocked && !t.isDelayed || t.phase == retryThrottled
}

// listWaiters returns the tasks that are inside a call which waits for t's result.
func (t *task) listWaiters() []*task {
	switch {
	case t.phase == completed || t.blocksSubmitter():
		return nil
	case t.waitsForResult && t.parent != nil:
		return []*task{t.parent}
	}
	return t.futureWaiters
}

// findAwaitedTask returns the task for which t is inside a call to the pool, or nil.
func (m *model) findAwaitedTask(t *task) *task {
	for _, u := range m.tasks {
		if u.parent == t && u.expected.SubmitResult == "" || slices.Contains(u.listWaiters(), t) {
			return u
		}
	}
	return nil
}

// isBlockedOnPool reports whether t, and whatever runs on its goroutine or in its slot, waits for the pool.
func (m *model) isBlockedOnPool(t *task) bool {
	u := m.findAwaitedTask(t)
	if u != nil && (u.phase == onCaller && u.parent == t || u.phase == inWaiterSlot && u.slotOwner == t) {
		return m.isBlockedOnPool(u)
	}
	return u != nil && u.phase != withdrawn && u.phase != completing
}

// runAwaitedInline runs a task that lacks only a worker in the slot of a task that waits for it,
// and reports whether there was one.
func (m *model) runAwaitedInline() bool {
	for _, t := range m.waiting {
		if len(t.listWaiters()) > 0 && m.mayStart(t) {
			// A submitter that has just been admitted wakes to run its task, and so frees a slot for those that try again.
			m.isNondeterministic = m.isNondeterministic || t.since == m.now && m.countInPhase(withdrawn) > 0
			// After a pause, no rule says whether submits overflow before or after t frees its slot.
			m.isNondeterministic = m.isNondeterministic || m.isOverflowing && len(m.listOwnBlockedSubmits()) > 0
			t.slotOwner = t.listWaiters()[0]
			m.setPhase(t, inWaiterSlot)
			return true
		}
	}
	return false
}

// listOwnBlockedSubmits returns the tasks in the order in which their submitters blocked.
func (m *model) listOwnBlockedSubmits() []*task {
	return filterTasks(m.blocked, func(t *task) bool { return t.blocksSubmitter() && t.parent != nil })
}

// admitOverflow lets the blocked submits of the pool's own tasks exceed the queue's bound, and
// reports whether any did. That begins when every worker's task waits for the pool. It
// ends when a task gets a free slot, or one of those submits finds the queue empty.
func (m *model) admitOverflow() bool {
	submits := m.listOwnBlockedSubmits()
	if m.Paused || len(submits) == 0 {
		return false
	}
	canProgress := slices.ContainsFunc(m.tasks, func(t *task) bool { return t.phase == onWorker && !m.isBlockedOnPool(t) })
	lacksWorker := m.anyMayStart() // a retryThrottled task may need only the end of a back-off
	m.isOverflowing = !canProgress && lacksWorker || m.isOverflowing && len(m.queue) > 0
	if !m.isOverflowing {
		return false
	}
	for _, t := range submits {
		t.recordHook("overflowed")
		if t.phase == retryThrottled {
			m.setPhase(t, arriving)
		}
		m.setPhase(t, queued)
	}
	return true
}

func filterTasks(tasks []*task, match func(*task) bool) (matches []*task) {
	for _, t := range tasks {
		if match(t) {
			matches = append(matches, t)
		}
	}
	return matches
}

func (m *model) countInPhase(p phase) (n int) {
	for _, t := range m.tasks {
		if t.phase == p {
			n++
		}
	}
	return n
}

// listBlockedDue returns the delayed tasks that have become due and have no queue slot.
func (m *model) listBlockedDue() []*task {
	return filterTasks(m.waiting, func(t *task) bool { return t.phase == blocked && t.isDelayed })
}

func (m *model) isIdle() bool {
	return m.countWaits().Backoff+len(m.waiting)+len(m.retryThrottled)+m.countInPhase(onWorker)+m.countInPhase(onCaller)+m.countInPhase(inWaiterSlot) == 0
}

// setPhase removes t from its current lists, and sets its phase to p.
func (m *model) setPhase(t *task, p phase) {
	isTask := func(u *task) bool { return u == t }
	m.queue, m.delayed = slices.DeleteFunc(m.queue, isTask), slices.DeleteFunc(m.delayed, isTask)
	m.retryThrottled, m.completing = slices.DeleteFunc(m.retryThrottled, isTask), slices.DeleteFunc(m.completing, isTask)
	m.blocked = slices.DeleteFunc(m.blocked, isTask)
	if p == blocked || p == retryThrottled {
		m.blocked = append(m.blocked, t)
	}
	if p != blocked && p != queued {
		m.waiting, t.readySequence = slices.DeleteFunc(m.waiting, isTask), 0
	}
	t.phase, t.since = p, m.now
	switch p {
	case completed:
		t.hasPermit = false
	case retryThrottled:
		m.retryThrottled = append(m.retryThrottled, t)
	case completing:
		m.completing = append(m.completing, t)
	case arriving:
		m.waiting = append(m.waiting, t)
	case queued:
		m.queue = append(m.queue, t)
		m.readyCount++
		t.queuedSequence = m.readyCount
		t.accept()
	case delayed:
		m.delayed = append(m.delayed, t)
		slices.SortStableFunc(m.delayed, func(a, b *task) int { return cmp.Compare(a.due, b.due) })
	case onWorker, onCaller, inWaiterSlot:
		if t.needsPermit() {
			delete(m.keySequences, t.key)
		}
		t.hasPermit, m.hasToken = t.limit > 0, m.hasToken && !t.paced
		t.expected.StartCount++
		t.saturatedCount = 0
		t.expected.Running, t.expected.CtxErr, t.canceledBy, t.isStuck = true, "ok", "", false
		t.expected.OnCaller = p == onCaller
		t.mayRunInline = p == onWorker && m.allowsInlineRuns() && t.expected.StartCount == 1 && t.isBatchMember && t.waitsForResult && t.name != "InvokeAny"
		t.recordHook("before")
		if p != onCaller {
			t.accept()
		}
	}
	m.updateReadiness()
}

// allowsInlineRuns reports whether a caller that waits for a task may run it in an idle worker's slot.
func (m *model) allowsInlineRuns() bool { return !m.bindsWorkers && !m.Settings.PerTask }

func (m *model) submitTask(t *task) {
	m.tasks = append(m.tasks, t)
	if t.isBatchMember && t.waitsForResult && t.callerErr != "" {
		t.setSubmitResult(t.callerErr) // a batch that has ended submits nothing
		return
	}
	m.Submitted++
	startedCount := m.Started
	switch {
	case !m.acceptsTask(t):
		m.rejectTask(t, hooks.ReasonClosed, "closed")
	case t.isAttached && t.callerErr != "":
		m.rejectTask(t, hooks.ReasonCanceled, t.callerErr)
	case t.isDelayed && len(m.delayed)+len(m.listBlockedDue()) >= m.Settings.MaxDelayed:
		m.rejectTask(t, hooks.ReasonFull, "full")
	case t.isDelayed:
		t.due = m.now + t.delay
		t.tick = t.due
		m.setPhase(t, delayed)
		t.accept()
	case !m.tryAdmitNew(t):
		m.recordSaturation(t)
		m.applyPolicy(t)
	case t.isInvoke() && t.phase == onWorker && m.Started == startedCount:
		t.expected.OnCaller = m.allowsInlineRuns()
	}
}

// tryAdmitNew is tryAdmit for a task that has not been accepted. If it reports false, t is left arriving or retryThrottled.
func (m *model) tryAdmitNew(t *task) bool {
	if m.exceedsRetryLimit(t) {
		m.coverage["the retry limit rejects a task"] = true
		m.setPhase(t, retryThrottled)
		return false
	}
	isReserved := m.reservedCount > 0 && t.level >= executor.Normal
	m.reservedCount = max(0, m.reservedCount-1)
	if !m.tryAdmit(t) && isReserved {
		m.coverage["WaitRoom exempts a task from its share"] = true
		m.setPhase(t, queued)
	}
	return t.phase != arriving
}

// tryAdmit is the order of admission. If it reports false, t is left arriving.
func (m *model) tryAdmit(t *task) bool {
	s := m.Settings
	m.setPhase(t, arriving)
	for t.phase == arriving {
		canGrow := !m.Paused && m.Workers < s.Max
		switch {
		case m.mayStart(t) && canGrow && (m.Workers < max(s.Core, 1) || s.EagerGrowth && len(m.idle) == 0):
			m.growPool(t)
		case m.mayStart(t) && len(m.idle) > 0:
			m.assignIdleWorker(t)
		case m.canAdmitNew(t):
			m.isOverflowing = false
			m.setPhase(t, queued)
		case canGrow && m.anyMayStart():
			m.growPool(t)
		case m.isOnlyTaskForToken(t) && len(m.queue)-s.QueueSize < m.countSpareWorkers():
			m.setPhase(t, queued) // it counts against a spare worker, since its token may come at once
		default:
			return false
		}
	}
	return true
}

const unboundedCapacity = 1 << 20

func (m *model) getQueueSize() int {
	if m.Settings.QueueSize == executor.Unbounded {
		return 2 * unboundedCapacity
	}
	return m.Settings.QueueSize
}

// countSlots returns how many queue slots the tasks that match hold.
func (m *model) countSlots(match func(*task) bool) int {
	return len(filterTasks(m.queue, func(t *task) bool { return !t.isRetry() && match(t) }))
}

func (m *model) countFreeSlots(level executor.Level) int {
	return max(0, m.getQueueSize()-m.countSlots(func(t *task) bool { return t.level >= level }))
}

// countSpareWorkers returns how many more tasks could start now.
func (m *model) countSpareWorkers() int {
	if m.Paused {
		return 0
	}
	return max(0, m.Settings.Max-m.countInPhase(onWorker))
}

// countCapacity returns how many more tasks of level the queue and the workers could take.
func (m *model) countCapacity(level executor.Level) int {
	capacity := m.getQueueSize() - m.countSlots(func(t *task) bool { return t.level >= level })
	return max(0, capacity+m.countSpareWorkers())
}

// shouldBlock reports whether t waits if it finds the pool full.
func (m *model) shouldBlock(t *task) bool {
	policy := executor.Policy(m.Settings.Policy)
	return policy == executor.Block || t.isNonEvictable() || policy == executor.CallerRuns && (m.Paused || t.isConstrained() || t.phase == retryThrottled)
}

func (m *model) startWorker() {
	m.Workers++
	m.Started++
	m.idle = append(m.idle, m.now)
}

// assignIdleWorker gives t to the worker that has been idle for the shortest time.
func (m *model) assignIdleWorker(t *task) {
	m.idle = m.idle[:len(m.idle)-1]
	m.setPhase(t, onWorker)
}

// stopIdleWorker stops the worker that has been idle longest, and increments counter.
func (m *model) stopIdleWorker(counter *uint64) {
	m.idle = m.idle[1:]
	m.Workers--
	*counter++
}

func (m *model) recordSaturation(t *task) {
	m.Saturated++
	t.recordHook("saturated")
}

func (m *model) applyPolicy(t *task) {
	switch policy := executor.Policy(m.Settings.Policy); {
	case m.shouldBlock(t):
		// The pool proceeds during the Saturated hooks, and then repeats the admission.
		m.setPhase(t, withdrawn)
		m.startTasks()
		if !m.tryAdmitNew(t) {
			m.blockSubmitter(t)
		}
	case policy == executor.Abort:
		m.rejectTask(t, hooks.ReasonFull, "full")
	case policy == executor.CallerRuns:
		m.setPhase(t, onCaller)
	case policy == executor.DiscardOldest && t.phase == arriving && m.findEvictionCandidate(t) != nil:
		m.dropTask(m.findEvictionCandidate(t), hooks.ReasonEvicted, "dropped")
		m.setPhase(t, queued)
	default:
		m.dropTask(t, hooks.ReasonDiscarded, "dropped")
	}
}

// blockSubmitter makes the submitter of t, which is arriving or retryThrottled, wait.
func (m *model) blockSubmitter(t *task) {
	isPreferred := false
	if t.parent != nil {
		t.parent.saturatedCount++
		isPreferred = t.parent.saturatedCount <= 16
		t.isPreferred = isPreferred && !t.parent.isPreferred
	}
	switch {
	case t.parent != nil && t.isInvoke(), isPreferred && (t.returnsFuture || t.waitsForResult) && m.countInPhase(blocked) > 0: // it can run in its caller's slot
		if t.phase == retryThrottled {
			m.setPhase(t, arriving)
		}
		m.setPhase(t, queued)
		return
	case t.parent != nil && t.isBatchMember && t.phase == arriving && m.countFreeSlots(t.level) > 1: // its batch of one has a separate share
		m.setPhase(t, queued)
		return
	case t.phase == arriving:
		m.setPhase(t, blocked)
	}
	m.reconcile()
	if t.blocksSubmitter() && t.callerErr != "" {
		m.rejectBlocked(t)
	}
}

func (m *model) rejectBlocked(t *task) {
	reason := hooks.ReasonCanceled
	if t.callerErr == "deadline" {
		reason = hooks.ReasonFull
	}
	m.rejectTask(t, reason, "full "+t.callerErr)
}

func (m *model) rejectTask(t *task, reason hooks.Reason, err string) {
	m.setPhase(t, completed)
	m.Rejected++
	by := &m.RejectedBy
	*map[hooks.Reason]*uint64{"full": &by.Full, "closed": &by.Closed, "canceled": &by.Canceled}[reason]++
	t.recordHook("rejected:" + string(reason))
	t.setSubmitResult(err)
}

func (m *model) dropTask(t *task, reason hooks.Reason, err string) {
	if t.isRetry() {
		m.abandonRetry(t)
		return
	}
	m.Dropped++
	by := &m.DroppedBy
	*map[hooks.Reason]*uint64{
		"discarded": &by.Discarded, "evicted": &by.Evicted, "expired": &by.Expired, "canceled": &by.Canceled, "stopped": &by.Stopped,
		"limiter": &by.Limiter,
	}[reason]++
	t.recordHook("dropped:" + string(reason))
	t.accept()
	if !t.hasCallback {
		m.completeTask(t, err)
		return
	}
	t.hasPermit = t.limit > 0 && slices.Contains(m.waiting, t)
	m.beginCompleting(t, err)
}

func (m *model) beginCompleting(t *task, err string) {
	m.Skipped += m.countSkippedTicks(t)
	t.lastErr = err
	m.setPhase(t, completing)
}

// countFailure counts the last attempt of a task.
func (m *model) countFailure(outcome hooks.Outcome) {
	m.Failed++
	by := &m.FailedBy
	*map[hooks.Outcome]*uint64{"error": &by.Error, "panic": &by.Panic, "canceled": &by.Canceled, "timeout": &by.Timeout}[outcome]++
}

// finishAttempt ends the running attempt of t with a behavior of finishTask.
func (m *model) finishAttempt(t *task, behavior string) {
	err, outcome := "ok", hooks.OutcomeSuccess
	switch {
	case behavior == "fail":
		err, outcome = "injected", hooks.OutcomeError
	case behavior == "panic" || behavior == "goexit":
		err, outcome = "panic", hooks.OutcomePanic
	case behavior == "return ctx.Err" && t.expected.CtxErr == "canceled":
		err, outcome = "canceled", hooks.OutcomeCanceled
	case behavior == "return ctx.Err" && t.expected.CtxErr == "deadline":
		err, outcome = "deadline", hooks.OutcomeTimeout
	}
	wasOnWorker, endsCaller := t.phase == onWorker, behavior == "goexit" && t.expected.OnCaller
	if endsCaller {
		m.coverage["Goexit on the caller"] = true
		t.setSubmitResult("exited")
	}
	t.isAged = false
	t.recordHook("after:" + string(outcome))
	t.lastErr = err
	isRetried := (err == "injected" || err == "deadline") && m.mayRetry(t)
	switch {
	case isRetried:
		t.recordHook("retry:" + string(outcome))
		m.scheduleRetry(t)
	case err == "ok":
		m.Succeeded++
	default:
		m.countFailure(outcome)
		switch isRequested := behavior == "return ctx.Err" && t.canceledBy == "caller"; {
		case isRequested || t.hasCallback || t.waitsForResult && !endsCaller || t.isAwaited:
		case t.returnsFuture && !endsCaller:
			t.isUnread = true
		default:
			m.reportLost(t, hooks.ReasonUnhandled)
		}
		if err == "injected" && t.attempt < t.maxAttempts && t.canceledBy != "timeout" {
			err = mergeErrorClasses(err, t.expected.CtxErr) // the error of the context that prevents a retry
		}
	}
	if t.timeout != 0 || t.isAttached && t.hasHandle && !t.isSeries && !t.sharesHandle() {
		t.cancelContext("return", "canceled")
	}
	t.expected.Running = false
	t.accept()
	if !isRetried {
		m.completeTask(t, err)
	} else if t.isCanceled || m.isStopped || t.isSeries && m.isShutDown() {
		m.abandonRetry(t)
	}

	switch {
	case !wasOnWorker:
	case t.expected.OnCaller || behavior != "goexit" && !m.Settings.PerTask:
		m.idle = append(m.idle, m.now)
	case behavior == "goexit":
		m.Workers--
		m.StoppedBy.Exited++
		if len(m.idle) > 0 && m.anyMayStart() {
			m.idle[len(m.idle)-1] = m.now // it is woken, and either takes the task or loses it to the replacement
		}
		if m.Workers < m.Settings.Max && !m.Settings.PerTask {
			m.startWorker()
		}
	default:
		m.Workers--
		m.StoppedBy.Done++
	}
	if endsCaller && t.parent != nil {
		submits := m.listOwnBlockedSubmits()
		m.reconcile()
		// A submitter that has just been admitted wakes to run its task, and races the worker that t.parent frees.
		m.isNondeterministic = m.isNondeterministic || slices.ContainsFunc(submits, func(u *task) bool { return u.phase == inWaiterSlot })
		m.finishAttempt(t.parent, behavior)
	}
}

// completeTask resolves a task that ran or was dropped, or schedules the next of its series.
func (m *model) completeTask(t *task, err string) {
	m.Skipped += m.countSkippedTicks(t)
	m.setPhase(t, completed)
	if t.hasCallback {
		t.expected.Callbacks += err + ";"
	}
	if t.sharesHandle() && t.expected.CtxErr == "ok" {
		t.expected.CtxErr = cmp.Or(t.callerErr, "canceled")
	}
	switch {
	case t.waitsForResult:
		t.setSubmitResult(err)
	case t.returnsFuture:
		t.expected.Result = err
	case t.isSeries && (t.isCanceled || m.isShutDown()):
		t.expected.Result = "ended"
		if t.expected.CtxErr == "ok" {
			t.expected.CtxErr = cmp.Or(t.callerErr, "canceled")
		}
	case t.isSeries:
		if !t.isFixedRate {
			t.tick = m.now
		}
		for t.tick += t.period; t.tick < m.now; {
			t.tick += t.period
		}
		t.due = t.tick
		m.Submitted++
		t.attempt = min(1, t.maxAttempts)
		m.setPhase(t, delayed)
	}
}

// countSkippedTicks returns how many ticks have passed during a series' current run.
func (m *model) countSkippedTicks(t *task) (n uint64) {
	isDue := t.phase != completed && t.phase != completing && (t.phase != delayed || t.isRetry())
	for tick := t.tick + t.period; t.isFixedRate && isDue && tick < m.now; tick += t.period {
		n++
	}
	return n
}

func (m *model) reportLost(t *task, reason hooks.Reason) {
	m.Lost++
	by := &m.LostBy
	*map[hooks.Reason]*uint64{"unhandled": &by.Unhandled, "unread": &by.Unread, "shadowed": &by.Shadowed}[reason]++
	t.isUnread = false
	t.recordHook("lost:" + string(reason))
}

// reportUnreadErrors reports all the failures that are unread.
func (m *model) reportUnreadErrors() {
	for _, t := range m.tasks {
		if t.isUnread && t.isShadowed {
			m.reportLost(t, hooks.ReasonShadowed)
		} else if t.isUnread {
			m.reportLost(t, hooks.ReasonUnread)
		}
	}
}

// cancelTask is Future.Cancel or Series.Stop. It reports whether t will never start.
func (m *model) cancelTask(t *task, err string) bool {
	t.isCanceled = true
	if t.phase != completed && t.phase != completing {
		t.cancelErr = cmp.Or(t.cancelErr, err)
	}
	switch due := t.phase == blocked || t.phase == queued; {
	case due && err == "deadline" && !t.isSeries:
		m.dropTask(t, hooks.ReasonExpired, "full dropped "+err)
	case due || t.phase == delayed:
		m.dropTask(t, hooks.ReasonCanceled, "dropped "+err)
	}
	t.cancelContext("caller", err)
	return t.expected.StartCount == 0
}

// cancelCaller ends the submitter's context.
func (m *model) cancelCaller(t *task, err string) {
	if t.callerErr != "" {
		return
	}
	t.callerErr = err
	if t.blocksSubmitter() {
		m.rejectBlocked(t)
	} else if t.isAttached {
		m.cancelTask(t, err)
		if t.expected.CtxErr == "ok" {
			t.expected.CtxErr = err // it has returned, and its context is still attached
		}
	}
}

// getResult is a call of Future.Get with no deadline.
func (m *model) getResult(t, parent *task) {
	t.isAwaited, t.isUnread = true, false
	if parent != nil {
		t.futureWaiters = append(t.futureWaiters, parent)
	}
}

// getWorkerTarget returns how far the pool grows for tasks that may start.
func (m *model) getWorkerTarget() int {
	if m.Settings.EagerGrowth || m.Settings.QueueSize == 0 || len(m.waiting) > len(m.queue) {
		return m.Settings.Max
	}
	return max(m.Settings.Core, 1)
}

func (m *model) countReapable() int {
	if m.Settings.CoreTimeout {
		return m.Workers
	}
	return m.Workers - m.Settings.Core
}

func (m *model) tunePool(s hooks.Settings) {
	if s == m.Settings {
		return
	}
	if m.Settings.MaxWait == 0 {
		m.maxWaitSince = m.now
	}
	if m.Settings.StuckAfter != s.StuckAfter {
		m.stuckAfterSince = m.now
	}
	previousReapableCount := m.countReapable()
	m.Settings = s
	m.reservedCount = min(m.reservedCount, m.countCapacity(executor.Normal))
	if m.countReapable() > previousReapableCount {
		for i := max(0, previousReapableCount); i < len(m.idle); i++ {
			m.idle[i] = m.now
		}
	}
	m.expireTasks()
	m.dispatchTasks()
	m.resubmitBlocked()
}

// listResubmits returns the blocked submits that the policy no longer lets wait.
func (m *model) listResubmits() []*task {
	return filterTasks(slices.Concat(m.waiting, m.retryThrottled), func(t *task) bool { return t.blocksSubmitter() && !m.shouldBlock(t) })
}

// canResubmitsRace reports whether the order of those submits, which all wake at once, matters even if the pool stays full.
func (m *model) canResubmitsRace() bool {
	tasks := m.listResubmits()
	return len(tasks) > 1 && (m.Settings.Policy == string(executor.DiscardOldest) || slices.ContainsFunc(tasks, (*task).isConstrained))
}

// resubmitBlocked withdraws those submits, starts other tasks, and then repeats their admission.
func (m *model) resubmitBlocked() {
	tasks := m.listResubmits()
	for _, t := range tasks {
		m.setPhase(t, withdrawn)
	}
	m.startTasks()
	for _, t := range tasks {
		if m.tryAdmitNew(t) {
			m.isNondeterministic = m.isNondeterministic || len(tasks) > 1
		} else {
			m.applyPolicy(t)
		}
	}
}

func (m *model) prestartWorkers() (n int) {
	for ; !m.isShutDown() && m.Workers < m.Settings.Core; n++ {
		m.startWorker()
	}
	return n
}

func (m *model) shutdown(drain bool) {
	m.isDraining = drain && (m.isDraining || !m.isShutDown())
	if !m.isShutDown() {
		m.State, m.Paused = hooks.StateShuttingDown, false
	}
	for _, t := range m.tasks {
		if t.blocksSubmitter() && !m.acceptsTask(t) {
			m.rejectTask(t, hooks.ReasonClosed, "closed")
		} else if t.phase == delayed && t.isSeries {
			m.dropTask(t, hooks.ReasonCanceled, "dropped canceled")
		}
	}
	if !m.isStopped {
		m.resubmitBlocked()
	}
}

// shutdownNow returns the tasks that ShutdownNow returns.
func (m *model) shutdownNow() (returned []*task) {
	m.isStopped = true
	m.shutdown(false)
	tasks := slices.Concat(m.waiting, m.delayed)
	slices.SortStableFunc(tasks, func(a, b *task) int { return min(max(b.attempt, 1), 2) - min(max(a.attempt, 1), 2) })
	for _, t := range tasks {
		m.dropTask(t, hooks.ReasonStopped, "dropped")
		if !t.isSeries {
			returned = append(returned, t)
		}
	}
	for _, t := range m.tasks {
		t.cancelContext("pool", "canceled")
	}
	return returned
}

// dispatchTasks gives free queue slots to blocked tasks, and workers to the tasks that may start.
func (m *model) dispatchTasks() {
	for {
		switch {
		case len(m.idle) > 0 && m.Workers > m.Settings.Max:
			m.stopIdleWorker(&m.StoppedBy.Resized)
		case m.admitBlocked():
		case !m.anyMayStart():
			return
		case len(m.idle) > 0:
			m.assignIdleWorker(m.commitChoice(m.chooseNext()))
		case m.Workers < m.getWorkerTarget():
			m.growPool(nil)
		default:
			return
		}
	}
}

// startTasks is dispatchTasks plus deadlock avoidance.
func (m *model) startTasks() {
	m.dispatchTasks()
	for m.releaseRetryThrottled() || m.runAwaitedInline() || m.admitOverflow() {
		m.dispatchTasks()
	}
}

// completeDropped ends the first completing task, and reports whether there was one.
func (m *model) completeDropped() bool {
	if len(m.completing) == 0 {
		return false
	}
	m.completeTask(m.completing[0], m.completing[0].lastErr)
	return true
}

// reconcile applies every state change that needs no time to pass.
func (m *model) reconcile() {
	m.startTasks()
	for m.completeDropped() {
		m.startTasks()
	}
	for {
		hasIdleWorker, isTerminating := len(m.idle) > 0, m.isShutDown() && len(m.delayed) == 0 && m.isIdle()
		switch {
		case hasIdleWorker && (isTerminating || m.isStopped):
			m.stopIdleWorker(&m.StoppedBy.Shutdown)
		case hasIdleWorker && m.Settings.PerTask:
			m.stopIdleWorker(&m.StoppedBy.Done)
		case isTerminating:
			m.State = hooks.StateTerminated
			m.reportUnreadErrors()
			return
		default:
			return
		}
	}
}

func (m *model) getExpiryTime(t *task) time.Duration {
	return max(t.since, m.maxWaitSince) + m.Settings.MaxWait
}

func (m *model) expireTasks() {
	for m.Settings.MaxWait > 0 && len(m.queue) > 0 && m.getExpiryTime(m.queue[0]) <= m.now {
		m.dropTask(m.queue[0], hooks.ReasonExpired, "full dropped")
	}
}

// findNextTimer returns the earliest timer up to limit, or a nil fire.
func (m *model) findNextTimer(limit time.Duration) (at time.Duration, fire func()) {
	at = limit + 1
	consider := func(when time.Duration, f func()) {
		if when < at {
			at, fire = when, f
		}
	}
	s := m.Settings
	if len(m.idle) > 0 && m.countReapable() > 0 {
		consider(m.idle[0]+s.KeepAlive, func() { m.Reaped++; m.stopIdleWorker(&m.StoppedBy.Idle) })
	}
	if len(m.queue) > 0 && s.MaxWait > 0 {
		consider(m.getExpiryTime(m.queue[0]), m.expireTasks)
	}
	if len(m.delayed) > 0 {
		t := m.delayed[0]
		if t.due <= limit && len(m.queue) > 0 && s.MaxWait > 0 && t.due == m.getExpiryTime(m.queue[0]) {
			m.isNondeterministic = true // a series that has expired once has maxWaitOffset in its times
		}
		consider(t.due, func() {
			if t.isRetry() {
				m.setPhase(t, arriving)
				m.setPhase(t, queued)
			} else if !m.tryAdmit(t) {
				m.setPhase(t, blocked)
				m.recordSaturation(t)
			}
			m.dispatchTasks()
			m.reservedCount = min(m.reservedCount, m.countCapacity(executor.Normal))
		})
	}
	for _, t := range m.tasks {
		if t.deadline != 0 && t.callerErr == "" {
			consider(t.deadline, func() { m.cancelCaller(t, "deadline") })
		}
		if t.expected.Running && t.timeout != 0 && t.canceledBy == "" {
			consider(t.since+t.timeout, func() { t.cancelContext("timeout", "deadline") })
		}
		if t.expected.Running && s.StuckAfter > 0 && t.timeout == 0 && !t.isStuck { // a Timeout delays the report by 10 s, which is longer than a run
			consider(t.since+s.StuckAfter, func() { t.isStuck = true; t.recordHook("stuck") })
		}
	}
	return at, fire
}

// advanceTime fires the timers that are due within d.
func (m *model) advanceTime(d time.Duration) {
	endTime := m.now + d
	for m.reconcile(); ; m.reconcile() {
		at, fire := m.findNextTimer(endTime)
		if fire == nil {
			break
		}
		m.now = max(m.now, at)
		fire()
	}
	m.now = endTime
}

// getStats returns the expected Stats, without the ages of tasks.
func (m *model) getStats() hooks.Stats {
	s := m.Stats
	s.Running, s.Inline, s.Queued = m.countInPhase(onWorker), m.countInPhase(onCaller)+m.countInPhase(inWaiterSlot), len(m.queue)
	s.Delayed, s.Blocked = len(m.delayed)+len(m.listBlockedDue()), m.countInPhase(blocked)-len(m.listBlockedDue())+len(m.retryThrottled)
	s.WaitingFor = m.countWaits()
	for _, t := range m.tasks {
		s.Skipped += m.countSkippedTicks(t)
	}
	return s
}
