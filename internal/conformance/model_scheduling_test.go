package conformance

import (
	"cmp"
	"context"
	"slices"

	"pgregory.net/rapid"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// This file is the part of the model that chooses the next task.

// schedulingOptions are the options that affect when a task starts.
type schedulingOptions struct {
	key         string
	limit       int
	level       executor.Level
	paced       bool
	maxAttempts int
}

func (t *task) isRetry() bool { return t.attempt > 1 }

func (t *task) isConstrained() bool { return t.limit > 0 || t.paced }

func (t *task) sharesKeyWith(u *task) bool { return t.limit > 0 && u.key == t.key }

func (t *task) sharesLimiterWith(u *task) bool { return t.paced && u.paced }

// countHeldPermits returns how many permits of t's key are held.
func (m *model) countHeldPermits(t *task) int {
	return len(filterTasks(m.tasks, func(u *task) bool { return u.hasPermit && t.sharesKeyWith(u) }))
}

// listRunningOfKey leaves out the tasks that hold a permit between attempts.
func (m *model) listRunningOfKey(t *task) []*task {
	return filterTasks(m.tasks, func(u *task) bool { return u.expected.Running && t.sharesKeyWith(u) })
}

// listPermitWaiters returns the tasks that wait for a permit of t's key, with or without a queue slot.
func (m *model) listPermitWaiters(t *task) []*task {
	return filterTasks(m.waiting, func(u *task) bool { return !u.hasPermit && t.sharesKeyWith(u) })
}

// isReady reports whether its key lets t, which is waiting, start.
func (m *model) isReady(t *task) bool {
	return t.limit == 0 || t.hasPermit || m.listPermitWaiters(t)[0] == t && m.countHeldPermits(t) < t.limit
}

func (t *task) needsPermit() bool { return t.limit > 0 && !t.hasPermit }

// listReadyForToken returns the paced tasks that are ready.
func (m *model) listReadyForToken() []*task {
	return filterTasks(m.waiting, func(t *task) bool { return t.paced && t.readySequence != 0 })
}

func (m *model) hasTaskReadyForToken() bool { return len(m.listReadyForToken()) > 0 }

func (m *model) isOnlyTaskForToken(t *task) bool {
	return m.countSpareWorkers() > 0 && slices.Equal(m.listReadyForToken(), []*task{t})
}

// updateReadiness follows every change to the waiting tasks or to a key's permits.
func (m *model) updateReadiness() {
	keySequences := map[string]int{}
	for _, t := range m.waiting {
		if !m.isReady(t) { // a dropped task may have taken its permit
			t.readySequence = 0
		}
		if t.needsPermit() {
			keySequences[t.key] = m.keySequences[t.key]
		}
	}
	m.keySequences = keySequences
	if !slices.ContainsFunc(m.waiting, func(t *task) bool { return t.paced }) {
		m.hasToken, m.tokenSkips = false, skipCounts{}
	}
	for _, t := range m.waiting {
		if t.readySequence == 0 && m.isReady(t) {
			m.readyCount++
			t.readySequence = m.readyCount
			if t.needsPermit() {
				t.readySequence = cmp.Or(m.keySequences[t.key], t.readySequence)
				m.keySequences[t.key] = t.readySequence
			}
		}
	}
}

func (m *model) mayStart(t *task) bool {
	return !m.Paused && t.readySequence != 0 && (!t.paced || m.hasToken)
}

func (m *model) anyMayStart() bool { return slices.ContainsFunc(m.waiting, m.mayStart) }

// getLevel returns the level at which t competes: that of the most urgent task of its key.
func (m *model) getLevel(t *task) executor.Level {
	level := t.level
	for _, u := range m.listPermitWaiters(t) {
		level = max(level, u.level)
	}
	return level
}

func (m *model) filterByLevel(tasks []*task, level executor.Level) []*task {
	return filterTasks(tasks, func(t *task) bool { return m.getLevel(t) == level })
}

// findBestRanked returns the task whose key has the fewest running, and then the one that has been
// ready longest. A retry has its permit already, so it competes as a task with no key. It
// goes before a first attempt that was queued later, or is blocked.
func (m *model) findBestRanked(tasks []*task) *task {
	countRunning := func(t *task) int {
		if t.isRetry() {
			return 0
		}
		return len(m.listRunningOfKey(t))
	}
	compareRanks := func(a, b *task) int { return cmp.Or(countRunning(a)-countRunning(b), a.readySequence-b.readySequence) }
	best := slices.MinFunc(tasks, compareRanks)
	if retries := filterTasks(tasks, (*task).isRetry); len(retries) > 0 && !best.isRetry() {
		if retry := slices.MinFunc(retries, compareRanks); best.phase == blocked || best.phase == queued && best.queuedSequence > retry.readySequence {
			return retry
		}
	}
	return best
}

// findOldest returns the task that arrived first, or nil if none may start for its age. A key runs one such task at a time.
func (m *model) findOldest(tasks []*task) *task {
	for _, t := range m.waiting {
		keyRunsAgedTask := !t.isRetry() && slices.ContainsFunc(m.listRunningOfKey(t), func(u *task) bool { return u.isAged })
		if !keyRunsAgedTask && slices.Contains(tasks, t) {
			return t
		}
	}
	return nil
}

const maxSkipCount = 19

// skipCounts has the number of consecutive starts that skipped each level, and the oldest task of each level.
type skipCounts struct{ level, oldest map[executor.Level]int }

// A choice is the task that is next, and the counts after it has started.
type choice struct {
	task              *task
	isAged            bool
	skips, tokenSkips skipCounts
}

// chooseAmong chooses among tasks. If there are none, the choice has no task.
func (m *model) chooseAmong(tasks []*task, before skipCounts) choice {
	if len(tasks) == 0 {
		return choice{}
	}
	after := skipCounts{map[executor.Level]int{}, map[executor.Level]int{}}
	var levels []executor.Level // most urgent first
	for level := executor.High; level >= executor.Low; level-- {
		if len(m.filterByLevel(tasks, level)) > 0 {
			levels = append(levels, level)
			after.level[level], after.oldest[level] = before.level[level]+1, before.oldest[level]
		}
	}
	level := slices.MaxFunc(levels, func(a, b executor.Level) int { return before.level[a] - before.level[b] })
	if before.level[level] < maxSkipCount {
		level = levels[0]
	} else {
		m.coverage["a level goes next for its skip count"] = true
	}
	after.level[level], after.oldest[level] = 0, 0

	tasks = m.filterByLevel(tasks, level)
	c := choice{task: m.findBestRanked(tasks), skips: after, tokenSkips: m.tokenSkips}
	switch oldest := m.findOldest(tasks); {
	case oldest == nil || oldest == c.task:
	case before.oldest[level] < maxSkipCount:
		after.oldest[level] = before.oldest[level] + 1
	default:
		c.task, c.isAged = oldest, true
		m.coverage["a task starts for its age"] = true
	}
	return c
}

// chooseNext returns which task a free worker gets, if any.
func (m *model) chooseNext() choice {
	// A new task with no constraints is not a competitor before it is queued or blocked.
	tasks := filterTasks(m.waiting, func(t *task) bool { return m.mayStart(t) && (t.phase != arriving || t.isConstrained()) })
	isFirstAttempt := func(t *task) bool { return !t.isRetry() }
	runningRetries := filterTasks(m.tasks, func(t *task) bool { return t.expected.Running && t.isRetry() })
	maxRetryCount := (min(m.Workers, m.Settings.Max) + 1) / 2
	if m.Settings.PerTask {
		maxRetryCount = (m.Settings.Max + 1) / 2
	}
	if len(runningRetries) >= maxRetryCount && slices.ContainsFunc(tasks, isFirstAttempt) {
		tasks = filterTasks(tasks, isFirstAttempt)
	}

	// Paced tasks first compete for the token, by the same rule. Only the winner, and
	// the winner among first attempts, compete for the worker.
	paced := filterTasks(tasks, func(t *task) bool { return t.paced })
	forToken, firstForToken := m.chooseAmong(paced, m.tokenSkips), m.chooseAmong(filterTasks(paced, isFirstAttempt), m.tokenSkips)
	tasks = filterTasks(tasks, func(t *task) bool { return !t.paced || t == forToken.task || t == firstForToken.task })
	c := m.chooseAmong(tasks, m.workerSkips)
	if c.task != nil && c.task.paced {
		c.task, c.isAged, c.tokenSkips = forToken.task, c.isAged || forToken.isAged, forToken.skips
	}
	return c
}

// commitChoice returns the task that is about to start: that of c or, if that frees no queue slot, a preferred one.
func (m *model) commitChoice(c choice) *task {
	preferred := filterTasks(m.listOwnBlockedSubmits(), func(t *task) bool {
		return t.isPreferred && m.mayStart(t) && m.getLevel(t) >= m.getLevel(c.task) && slices.Index(m.waiting, t) < slices.Index(m.waiting, c.task)
	})
	if c.task.phase != queued && len(preferred) > 0 {
		return preferred[0]
	}
	c.task.isAged, m.workerSkips, m.tokenSkips = c.isAged, c.skips, c.tokenSkips
	return c.task
}

// growPool starts a worker with newTask, unless that is nil, may not start, or is less
// urgent than the next task. Otherwise it starts it with the next task.
func (m *model) growPool(newTask *task) {
	next := m.chooseNext()
	if newTask == nil || !m.mayStart(newTask) || next.task != nil && m.getLevel(next.task) > newTask.level {
		newTask = m.commitChoice(next)
	}
	m.startWorker()
	m.assignIdleWorker(newTask)
}

// countLargestShare returns the most slots that t's key, its limiter, or all batches if it is of one, hold.
func (m *model) countLargestShare(t *task) int {
	return max(
		m.countSlots(t.sharesKeyWith),
		m.countSlots(t.sharesLimiterWith),
		m.countSlots(func(u *task) bool { return t.isBatchMember && u.isBatchMember }),
	)
}

// fitsShareLimit reports whether a slot is free, and each of t's shares holds less than half of the queue.
func (m *model) fitsShareLimit(t *task) bool {
	return m.countFreeSlots(t.level) > 0 && m.countLargestShare(t) < (m.getQueueSize()+1)/2
}

// canAdmitNew reports whether t, which is arriving, may have a queue slot.
func (m *model) canAdmitNew(t *task) bool {
	return m.countLargestShare(t) < m.countFreeSlots(t.level) || m.shouldBlock(t) && m.fitsShareLimit(t)
}

// admitBlocked gives a queue slot to the first blocked task, by level and then arrival,
// that may have one. It reports whether there was such a task.
func (m *model) admitBlocked() bool {
	tasks := filterTasks(m.waiting, func(t *task) bool { return t.phase == blocked && m.fitsShareLimit(t) })
	if len(tasks) == 0 {
		return false
	}
	m.isOverflowing = false
	level := slices.MaxFunc(tasks, func(a, b *task) int { return int(a.level - b.level) }).level
	tasks = filterTasks(tasks, func(t *task) bool { return t.level == level })
	m.setPhase(tasks[max(0, slices.IndexFunc(tasks, func(t *task) bool { return t.isPreferred }))], queued)
	return true
}

// findEvictionCandidate returns the task that DiscardOldest drops for t, or nil. That is the oldest
// of t's key or else its limiter, if that holds slots, and otherwise of its level.
func (m *model) findEvictionCandidate(t *task) *task {
	var oldest *task
	ofLevel := filterTasks(m.queue, func(u *task) bool { return u.level == t.level })
	switch {
	case m.countSlots(t.sharesKeyWith) > 0:
		oldest = m.listPermitWaiters(t)[0]
	case m.countSlots(t.sharesLimiterWith) > 0:
		firstAttempts := filterTasks(m.listReadyForToken(), func(u *task) bool { return !u.isRetry() })
		oldest = m.findOldest(m.filterByLevel(firstAttempts, t.level))
	case len(ofLevel) > 0:
		oldest = ofLevel[0]
	}
	if oldest == nil || oldest == t || oldest.isNonEvictable() || oldest.isRetry() {
		return nil
	}
	return oldest
}

func (m *model) countWaits() (w hooks.Waits) {
	for _, t := range m.tasks {
		first, freePermitCount := t, 1
		if listPermitWaiters := m.listPermitWaiters(t); slices.Contains(listPermitWaiters, t) {
			queuedOfKey := filterTasks(listPermitWaiters, func(u *task) bool { return u.phase == queued })
			first, freePermitCount = listPermitWaiters[0], t.limit-m.countHeldPermits(t)-slices.Index(queuedOfKey, t)
		}
		switch {
		case t.phase == delayed && t.attempt > 1:
			w.Backoff++
		case t.phase != queued:
		case m.Paused:
			w.Pause++
		case freePermitCount <= 0:
			w.Key++
		case first.paced:
			w.Pace++
		default:
			w.Worker++
		}
	}
	if m.hasToken && m.hasTaskReadyForToken() && w.Pace > 0 {
		w.Pace, w.Worker = w.Pace-1, w.Worker+1
	}
	return w
}

// A manualLimiter returns from Wait the value that the test sends: nil for a token, or an error.
type manualLimiter chan error

func (c manualLimiter) Wait(ctx context.Context) error {
	select {
	case err := <-c:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drawSchedulingOptions sets and returns the scheduling options of task, if sm.hasSchedulingOptions.
func (sm *stateMachine) drawSchedulingOptions(t *rapid.T, task *task) (opts []executor.TaskOption) {
	if !sm.hasSchedulingOptions {
		return nil
	}
	// The model has no task that waits for a key, or a limiter, of its own pool.
	if task.parent == nil && rapid.Bool().Draw(t, "keyed") {
		task.limit = rapid.IntRange(1, 3).Draw(t, "limit")
		task.key = []string{"", "serial", "two", "three"}[task.limit]
		opts = append(opts, executor.Limit(task.key, task.limit))
	}
	if drawOneIn(t, 3, "has a priority") {
		task.level = rapid.SampledFrom([]executor.Level{executor.High, executor.Low}).Draw(t, "level")
		opts = append(opts, executor.Priority(task.level))
	}
	task.paced = task.parent == nil && drawOneIn(t, 5, "paced")
	if task.paced {
		opts = append(opts, executor.Paced(sm.manualLimiter))
	}
	if drawOneIn(t, 3, "retries") {
		task.maxAttempts, task.attempt = 3, 1
		opts = append(opts, executor.Retry(executor.Backoff{Attempts: task.maxAttempts}))
	}
	return opts
}

func (sm *stateMachine) togglePause(t *rapid.T) {
	m := &sm.m
	if !sm.hasSchedulingOptions {
		t.Skip()
	}
	if !m.Paused {
		m.Paused = !m.isShutDown()
		if err := sm.pool.Pause(); (err == nil) != m.Paused {
			t.Fatalf("Pause = %v in the state %s", err, m.State)
		}
		return
	}
	m.Paused = false
	m.resubmitBlocked()
	sm.pool.Resume()
}

func (sm *stateMachine) needsToken() bool { return sm.m.hasTaskReadyForToken() && !sm.m.hasToken }

func (sm *stateMachine) grantToken(t *rapid.T) {
	m := &sm.m
	if !sm.needsToken() {
		t.Skip()
	}
	m.hasToken = !drawOneIn(t, 5, "the limiter fails")
	if m.hasToken {
		sm.manualLimiter <- nil
		return
	}
	m.dropTask(m.chooseAmong(m.listReadyForToken(), m.tokenSkips).task, hooks.ReasonLimiter, "dropped injected")
	sm.manualLimiter <- errInjected
}
