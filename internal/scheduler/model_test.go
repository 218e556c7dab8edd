package scheduler_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/scheduler"
)

// This file is the reference model. It answers every query by scanning a slice.

type (
	entry       = scheduler.Entry[task]
	constraints = scheduler.Constraints[task]
)

type state int

const (
	added state = iota // waiting, but not yet queued or blocked
	queued
	blocked
	running
	suspended
)

var stateNames = [...]string{"added", "queued", "blocked", "running", "suspended"}

// A task is an entry and the model's state for it. The model never reads the entry.
type task struct {
	entry entry

	id            int
	key           string // empty if it has none
	limit         int
	limiter       *limiter
	level         hooks.Level
	isBatchMember bool
	isPreferred   bool

	state       state
	isRetry     bool
	isDropped   bool // it was dropped while it was waiting
	followsDrop bool // it was dropped, and another dropped task of its key has been removed since
	lacksPermit bool // it was dropped while its key ignored drops
	isOvertaken bool // it got its slot while a later arrival, which was not outOfOrder, had one
	isAged      bool // its running attempt was started for its age
	// Readings of model.clock. readyTime is zero unless the task is ready.
	arrivalTime, readyTime, admissionTime int
}

func (t *task) String() string {
	if t == nil {
		return "no task"
	}
	return fmt.Sprintf("task %d", t.id)
}

func (t *task) isWaiting() bool      { return t.state <= blocked }
func (t *task) isQueued() bool       { return t.state == queued }
func (t *task) isBlocked() bool      { return t.state == blocked }
func (t *task) isRunning() bool      { return t.state == running }
func (t *task) isSuspended() bool    { return t.state == suspended }
func (t *task) isReady() bool        { return t.readyTime != 0 }
func (t *task) isRunnable() bool     { return t.isReady() && (t.limiter == nil || t.limiter.hasToken) }
func (t *task) isFirstAttempt() bool { return !t.isRetry }
func (t *task) hasConstraints() bool { return t.key != "" || t.limiter != nil }
func (t *task) hasSlot() bool        { return t.isQueued() && !t.isRetry }
func (t *task) hasPermit() bool {
	return t.key != "" && (t.isRetry || !t.isWaiting() && !t.lacksPermit)
}
func (t *task) needsPermit() bool { return t.key != "" && !t.isRetry && t.isWaiting() }

func (t *task) sharesKey(other *task) bool     { return t.key != "" && t.key == other.key }
func (t *task) sharesLimiter(other *task) bool { return t.limiter != nil && t.limiter == other.limiter }

// A limiter is a scheduler.Limiter and the model's state for it.
type limiter struct {
	hasToken   bool
	needsToken bool
	skipCounts skipCounts
}

func (*limiter) Wait(context.Context) error { panic("the scheduler called Limiter.Wait") }

type tasks []*task

func (list tasks) filter(matches func(*task) bool) (matching tasks) {
	for _, t := range list {
		if matches(t) {
			matching = append(matching, t)
		}
	}
	return matching
}

func (list tasks) count(matches func(*task) bool) (count int) {
	for _, t := range list {
		if matches(t) {
			count++
		}
	}
	return count
}

// findFirst returns nil if no task matches.
func (list tasks) findFirst(matches func(*task) bool) *task {
	if index := slices.IndexFunc(list, matches); index >= 0 {
		return list[index]
	}
	return nil
}

type model struct {
	tasks      tasks // in order of arrival; a retry arrives again
	limiters   []*limiter
	capacity   int
	clock      int
	skipCounts skipCounts

	keyReadyTimes map[string]int // kept until a task of the key gets a permit by starting, or none waits for one
}

func (m *model) advanceClock() int {
	m.clock++
	return m.clock
}

// Readiness.

func (m *model) listPermitWaiters(t *task) tasks {
	return m.tasks.filter(func(u *task) bool { return t.sharesKey(u) && u.needsPermit() })
}

func (m *model) countOfKey(t *task, matches func(*task) bool) int {
	return m.tasks.count(func(u *task) bool { return t.sharesKey(u) && matches(u) })
}

// getFirstOfKey returns the first task that waits for a permit of t's key, or t if it needs none.
func (m *model) getFirstOfKey(t *task) *task {
	if !t.needsPermit() {
		return t
	}
	return m.tasks.findFirst(func(u *task) bool { return t.sharesKey(u) && u.needsPermit() })
}

// countFreePermits applies the limit of the first task that waits for one.
func (m *model) countFreePermits(t *task) int {
	return m.getFirstOfKey(t).limit - m.countOfKey(t, (*task).hasPermit)
}

func (m *model) listReady(l *limiter) tasks {
	return m.tasks.filter(func(t *task) bool { return t.limiter == l && t.isReady() })
}

// updateReadiness follows each change of a task's state. A limiter asks for a token when it has
// a ready task. It keeps that request, its token and its skip counts while it has a waiting one.
func (m *model) updateReadiness() {
	mayBeReady := func(t *task) bool {
		return t.isWaiting() && (!t.needsPermit() || m.getFirstOfKey(t) == t && m.countFreePermits(t) > 0)
	}
	keyReadyTimes := map[string]int{}
	for _, t := range m.tasks {
		if !mayBeReady(t) {
			t.readyTime = 0
		}
		if t.needsPermit() {
			keyReadyTimes[t.key] = m.keyReadyTimes[t.key]
		}
	}
	m.keyReadyTimes = keyReadyTimes
	for _, l := range m.limiters {
		if m.tasks.count(func(t *task) bool { return t.limiter == l && t.isWaiting() }) == 0 {
			*l = limiter{}
		}
	}
	for _, t := range m.tasks {
		if !t.isReady() && mayBeReady(t) {
			t.readyTime = m.advanceClock()
			if t.needsPermit() {
				t.readyTime = cmp.Or(m.keyReadyTimes[t.key], t.readyTime)
				m.keyReadyTimes[t.key] = t.readyTime
			}
		}
	}
	for _, l := range m.limiters {
		l.needsToken = !l.hasToken && (l.needsToken || len(m.listReady(l)) > 0)
	}
}

// The order of starts.

const maxSkipCount = 19

// skipCounts has the number of consecutive starts that skipped each level, and each level's oldest task.
type skipCounts struct{ level, oldest map[hooks.Level]int }

// A choice is the next task, and the skip counts that apply once it has started.
type choice struct {
	task                          *task
	isAged, isLevelStarved        bool
	skipCounts, limiterSkipCounts skipCounts
}

// getLevel returns the level at which t competes: the highest among t and its key's permit waiters.
func (m *model) getLevel(t *task) hooks.Level {
	level := t.level
	for _, u := range m.tasks {
		if u.level > level && t.sharesKey(u) && u.needsPermit() {
			level = u.level
		}
	}
	return level
}

// countRunningForRank is zero for a retry, which has its permit and so competes as a task with no key.
func (m *model) countRunningForRank(t *task) int {
	if !t.needsPermit() {
		return 0
	}
	return m.countOfKey(t, (*task).isRunning)
}

func (m *model) keyRunsAgedTask(t *task) bool {
	return m.countOfKey(t, func(u *task) bool { return u.isAged }) > 0
}

func (m *model) mayStartForAge(t *task) bool { return t.isRetry || !m.keyRunsAgedTask(t) }

// chooseAmong applies the rules for level, rank and age. The choice has no task if there are no candidates.
func (m *model) chooseAmong(candidates tasks, before skipCounts) choice {
	if len(candidates) == 0 {
		return choice{}
	}
	after := skipCounts{map[hooks.Level]int{}, map[hooks.Level]int{}}
	var levels []hooks.Level
	for _, t := range candidates {
		level := m.getLevel(t)
		levels = append(levels, level)
		after.level[level], after.oldest[level] = before.level[level]+1, before.oldest[level]
	}
	level := slices.MaxFunc(levels, func(a, b hooks.Level) int { return cmp.Or(before.level[a]-before.level[b], int(a-b)) })
	if before.level[level] < maxSkipCount {
		level = slices.Max(levels)
	}
	after.level[level], after.oldest[level] = 0, 0

	candidates = candidates.filter(func(t *task) bool { return m.getLevel(t) == level })
	c := choice{skipCounts: after, isLevelStarved: level < slices.Max(levels)}
	compareRanks := func(a, b *task) int {
		return cmp.Or(m.countRunningForRank(a)-m.countRunningForRank(b), a.readyTime-b.readyTime)
	}
	c.task = slices.MinFunc(candidates, compareRanks)
	if retries := candidates.filter(func(t *task) bool { return t.isRetry }); len(retries) > 0 && !c.task.isRetry {
		if retry := slices.MinFunc(retries, compareRanks); c.task.isBlocked() || c.task.admissionTime > retry.readyTime {
			c.task = retry
		}
	}
	switch oldest := candidates.findFirst(m.mayStartForAge); {
	case oldest == nil || oldest == c.task:
	case before.oldest[level] < maxSkipCount:
		after.oldest[level] = before.oldest[level] + 1
	default:
		c.task, c.isAged = oldest, true
	}
	return c
}

func (m *model) isAtRetryCap(maxRetries int) bool {
	return m.tasks.count(func(t *task) bool { return t.isRunning() && t.isRetry }) >= maxRetries
}

// chooseForToken returns the choice among l's ready tasks.
func (m *model) chooseForToken(l *limiter, prefersFirstAttempts bool) choice {
	ready := m.listReady(l)
	if prefersFirstAttempts && ready.count((*task).isFirstAttempt) > 0 {
		ready = ready.filter((*task).isFirstAttempt)
	}
	return m.chooseAmong(ready, l.skipCounts)
}

// listCompetitors returns the runnable tasks that compete for a worker. For a limiter, those are its
// next task and its next first attempt. A task with no constraints competes once it is queued or blocked.
func (m *model) listCompetitors() tasks {
	var ofLimiters tasks
	for _, l := range m.limiters {
		if l.hasToken && len(m.listReady(l)) > 0 {
			ofLimiters = append(ofLimiters, m.chooseForToken(l, false).task, m.chooseForToken(l, true).task)
		}
	}
	return m.tasks.filter(func(t *task) bool {
		return t.isRunnable() && (t.state != added || t.hasConstraints()) && (t.limiter == nil || slices.Contains(ofLimiters, t))
	})
}

func (m *model) chooseNext(maxRetries int) choice {
	competitors, isAtCap := m.listCompetitors(), m.isAtRetryCap(maxRetries)
	if isAtCap && competitors.count((*task).isFirstAttempt) > 0 {
		competitors = competitors.filter((*task).isFirstAttempt)
	}
	c := m.chooseAmong(competitors, m.skipCounts)
	if c.task != nil && c.task.limiter != nil {
		forToken := m.chooseForToken(c.task.limiter, isAtCap)
		c.task, c.isAged, c.limiterSkipCounts = forToken.task, c.isAged || forToken.isAged, forToken.skipCounts
	}
	return c
}

// Admission.

func (m *model) countSlots(matches func(*task) bool) int {
	return m.tasks.count(func(t *task) bool { return t.hasSlot() && matches(t) })
}

func (m *model) countFreeSlots(level hooks.Level) int {
	return m.capacity - m.countSlots(func(t *task) bool { return t.level >= level })
}

func (m *model) mayAdmit(t *task, canBlock bool) bool {
	return m.fitsShares(t, m.countFreeSlots(t.level)) || canBlock && m.fitsShares(t, (m.capacity+1)/2)
}

// fitsShares reports whether a slot is free, and each of t's shares has fewer than maxShare.
func (m *model) fitsShares(t *task, maxShare int) bool {
	return m.countFreeSlots(t.level) > 0 && m.countSlots(t.sharesKey) < maxShare && m.countSlots(t.sharesLimiter) < maxShare &&
		m.countSlots(func(u *task) bool { return t.isBatchMember && u.isBatchMember }) < maxShare
}

func (m *model) findNextAdmissible() (next *task) {
	for _, t := range m.tasks {
		isBefore := next == nil || t.level > next.level || t.level == next.level && t.isPreferred && !next.isPreferred
		if t.isBlocked() && isBefore && m.fitsShares(t, (m.capacity+1)/2) {
			next = t
		}
	}
	return next
}

// listQueued returns the queued tasks in order of admission.
func (m *model) listQueued() tasks {
	list := m.tasks.filter((*task).isQueued)
	slices.SortFunc(list, func(a, b *task) int { return a.admissionTime - b.admissionTime })
	return list
}

// findEvictionCandidate may return a blocked task or a retry. The caller decides whether that is evictable.
func (m *model) findEvictionCandidate(t *task) (oldest *task) {
	switch {
	case m.countSlots(t.sharesKey) > 0:
		oldest = m.getFirstOfKey(t)
	case m.countSlots(t.sharesLimiter) > 0:
		oldest = m.listReady(t.limiter).findFirst(func(u *task) bool { return !u.isRetry && m.getLevel(u) == t.level && m.mayStartForAge(u) })
	default:
		oldest = m.listQueued().findFirst(func(u *task) bool { return u.level == t.level })
	}
	if oldest == t {
		return nil
	}
	return oldest
}

// What tasks wait for.

// findPrerequisite returns the ready task that must start before t can, which may be t, or nil if there is none.
func (m *model) findPrerequisite(t *task) *task {
	if first := m.getFirstOfKey(t); first.isReady() {
		return first
	}
	return m.tasks.findFirst(func(u *task) bool { return t.sharesKey(u) && u.isRetry && u.isWaiting() })
}

// countWaits assigns a key's free permits to its queued tasks, and ignores its blocked ones.
func (m *model) countWaits() (waits hooks.Waits) {
	for _, t := range m.tasks.filter((*task).isQueued) {
		switch {
		case t.needsPermit() && slices.Index(m.listPermitWaiters(t).filter((*task).isQueued), t) >= m.countFreePermits(t):
			waits.Key++
		case m.getFirstOfKey(t).limiter != nil:
			waits.Pace++
		default:
			waits.Worker++
		}
	}
	for _, l := range m.limiters {
		if l.hasToken && len(m.listReady(l)) > 0 && waits.Pace > 0 {
			waits.Pace--
			waits.Worker++
		}
	}
	return waits
}

func (m *model) getWaitReason(t *task) hooks.Reason {
	switch l := m.getFirstOfKey(t).limiter; {
	case t.needsPermit() && slices.Index(m.listPermitWaiters(t), t) >= m.countFreePermits(t):
		return hooks.ReasonKey
	case l != nil && (!l.hasToken || m.chooseForToken(l, false).task != t):
		return hooks.ReasonPace
	}
	return hooks.ReasonWorker
}

// isSkipped reports whether t, or the task that gets its limiter's token, may be skipped until a running task ends.
func (m *model) isSkipped(t *task, maxRetries int) bool {
	isAtCap := m.isAtRetryCap(maxRetries)
	isCapped := func(u *task) bool { return u.isRetry && isAtCap || m.keyRunsAgedTask(u) }
	return isCapped(t) || t.limiter != nil && isCapped(m.chooseForToken(t.limiter, isAtCap).task)
}
