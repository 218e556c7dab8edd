package scheduler_test

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"testing"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/scheduler"
)

// To repeat one seed, use -run 'TestScheduler_MatchesModel/seed=7$'.
func TestScheduler_MatchesModel(t *testing.T) {
	const seedCount, operationCount = 100, 1000
	coverage, completedCount := map[string]int{}, 0
	for seed := range uint64(seedCount) {
		isPassed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := newSimulation(t, seed, coverage)
			for range operationCount {
				s.runOperation()
			}
			for len(s.model.tasks) > 0 {
				s.removeAny()
			}
			completedCount++
		})
		if !isPassed {
			return
		}
	}
	for name, count := range coverage {
		if count == 0 && completedCount == seedCount {
			t.Errorf("no seed covers the case %q", name)
		}
	}
	t.Logf("occurrences of each case: %v", coverage)
}

// compareWithModel compares the result of every query with the model's.
func (s *simulation) compareWithModel() {
	s.checkCounts()
	s.checkLimiters()
	s.checkPeek(s.random.IntN(3)) // must not affect a later Start
	checkOrder(s, "Queued", s.scheduler.Queued(), s.model.listQueued())
	checkOrder(s, "Blocked", s.scheduler.Blocked(), s.model.tasks.filter((*task).isBlocked))
	if s.drawPercent(50) { // it defers entries, so the other operations are also tested without it
		s.checkNextAdmissible()
	}
	var previousSequence uint64
	for _, t := range s.model.tasks {
		s.checkEntry(t)
		if t.isWaiting() {
			checkEqual(s, "Sequence is above that of earlier arrivals", t, t.entry.Sequence() > previousSequence, true)
			previousSequence = t.entry.Sequence()
		}
	}
}

func (s *simulation) checkCounts() {
	m, competitors := &s.model, s.model.listCompetitors()
	checkEqual(s, "HasRunnable", nil, s.scheduler.HasRunnable(), len(competitors) > 0)
	checkEqual(s, "QueuedCount", nil, s.scheduler.QueuedCount(), m.tasks.count((*task).isQueued))
	checkEqual(s, "BlockedCount", nil, s.scheduler.BlockedCount(), m.tasks.count((*task).isBlocked))
	isWaitingRetry := func(t *task) bool { return t.isRetry && t.isWaiting() }
	checkEqual(s, "CountRetries", nil, s.scheduler.CountRetries(), m.tasks.count(isWaitingRetry))
	checkEqual(s, "FindRunnableRetry", nil, getTask(s.scheduler.FindRunnableRetry()), m.tasks.filter(isWaitingRetry).findFirst((*task).isRunnable))
	checkEqual(s, "CountWaits", nil, s.scheduler.CountWaits(), m.countWaits())

	var actual, expected struct{ runnable, freeSlots [scheduler.LevelCount]int }
	for _, t := range competitors {
		expected.runnable[m.getLevel(t)-hooks.Lowest]++
	}
	for index := range scheduler.LevelCount {
		level := hooks.Lowest + hooks.Level(index)
		actual.runnable[index] = s.scheduler.CountRunnable(level)
		actual.freeSlots[index], expected.freeSlots[index] = s.scheduler.CountFreeSlots(level), m.countFreeSlots(level)
	}
	checkEqual(s, "CountRunnable and CountFreeSlots by level", nil, actual, expected)
}

func (s *simulation) checkLimiters() {
	if s.scheduler.HasChangedLimiters() {
		for _, q := range s.scheduler.TakeChangedLimiters() {
			s.requests[q.Limiter] = q.NeedsToken()
		}
	}
	checkEqual(s, "HasChangedLimiters after TakeChangedLimiters", nil, s.scheduler.HasChangedLimiters(), false)
	for _, l := range s.model.limiters {
		checkEqual(s, "needsToken from TakeChangedLimiters", nil, s.requests[l], l.needsToken)
		checkEqual(s, "CountPaced", nil, s.scheduler.CountPaced(l), s.model.tasks.count(func(t *task) bool { return t.limiter == l && t.isWaiting() }))
	}
}

func (s *simulation) checkPeek(maxRetries int) choice {
	c := s.model.chooseNext(maxRetries)
	if c.task != nil {
		checkEqual(s, "Peek("+strconv.Itoa(maxRetries)+")", nil, getTask(s.scheduler.Peek(maxRetries)), c.task)
	}
	return c
}

func (s *simulation) checkNextAdmissible() *task {
	expected := s.model.findNextAdmissible()
	checkEqual(s, "NextAdmissible", nil, getTask(s.scheduler.NextAdmissible()), expected)
	return expected
}

func (s *simulation) checkEntry(t *task) {
	m, e := &s.model, &t.entry
	checkEqual(s, "IsWaiting", t, e.IsWaiting(), t.isWaiting())
	checkEqual(s, "IsQueued", t, e.IsQueued(), t.isQueued())
	checkEqual(s, "IsBlocked", t, e.IsBlocked(), t.isBlocked())
	checkEqual(s, "IsRunnable", t, e.IsRunnable(), t.isRunnable())
	if t.lacksPermit {
		checkEqual(s, "Key", t, e.Key(), nil)
	} else {
		checkEqual(s, "Key", t, e.Key(), s.scheduler.FindKey(t.key))
	}
	if t == m.tasks.findFirst(t.sharesKey) {
		s.checkKey(t)
	}
	if !t.isWaiting() {
		return
	}
	s.checkDependency(t)
	checkEqual(s, "NeedsPermit", t, e.NeedsPermit(), t.needsPermit())
	if t.state == added {
		checkEqual(s, "FindEvictionCandidate", t, getTask(s.scheduler.FindEvictionCandidate(e)), m.findEvictionCandidate(t))
		checkEqual(s, "IsSoleTokenWaiter", t, e.IsSoleTokenWaiter(), t.limiter != nil && slices.Equal(m.listReady(t.limiter), tasks{t}))
	}
	if !s.drawPercent(20) { // the model is slow for the remaining queries
		return
	}
	s.checkNewest(t)
	other := s.drawTask((*task).isWaiting)
	checkEqual(s, "SharesQueue with "+other.String(), t, e.SharesQueue(&other.entry), t.level == other.level && t.limiter == other.limiter)
	if t.isQueued() {
		checkEqual(s, "GetWaitReason", t, e.GetWaitReason(), m.getWaitReason(t))
	}
	if t.isRunnable() {
		_, isSkipped := s.scheduler.FindSkipped(e, s.maxRetries)
		checkEqual(s, "FindSkipped", t, isSkipped, m.isSkipped(t, s.maxRetries))
		checkEqual(s, "EffectiveLevel", t, e.EffectiveLevel(), m.getLevel(t))
	}
}

// checkNewest requires every task with no key, except one that got its slot after a later arrival did.
func (s *simulation) checkNewest(t *task) {
	var actual tasks
	for e := range s.scheduler.Newest(&t.entry) {
		u := e.Item
		isInQueue := u.isWaiting() && u.isFirstAttempt() && u.limiter == t.limiter && s.model.getLevel(u) == t.level
		checkEqual(s, "Newest yields "+u.String()+", which is a first attempt of the same queue", t, isInQueue, true)
		if u.key == "" {
			actual = append(actual, u)
		}
	}
	expected := s.model.tasks.filter(func(u *task) bool {
		isListed := u.state != added && !u.isOvertaken || u.limiter != nil
		return u.isWaiting() && u.isFirstAttempt() && u.key == "" && u.limiter == t.limiter && u.level == t.level && isListed
	})
	slices.Reverse(expected)
	s.recordCoverage("Newest merges queued and blocked tasks", t.limiter == nil && expected.count((*task).isQueued) > 1 && expected.count((*task).isBlocked) > 1)
	s.recordCoverage("Newest yields the tasks of a limiter", t.limiter != nil && len(expected) > 1)
	if !slices.Equal(actual, expected) {
		s.reportMismatch("Newest", t, actual, expected)
	}
}

func (s *simulation) checkKey(t *task) {
	m, k := &s.model, s.scheduler.FindKey(t.key)
	checkEqual(s, "Key.Name", t, k.Name(), t.key)
	checkEqual(s, "Key.PermitCount", t, k.PermitCount(), m.countOfKey(t, (*task).hasPermit))
	checkEqual(s, "Key.RunningCount", t, k.RunningCount(), m.countOfKey(t, (*task).isRunning))
	checkEqual(s, "Key.WaitingCount", t, k.WaitingCount(), m.countOfKey(t, (*task).needsPermit))
	checkEqual(s, "Key.QueuedCount", t, k.QueuedCount(), m.countOfKey(t, (*task).hasSlot))
}

// checkVersionChange calls operation, which starts or ends an attempt of t.
func (s *simulation) checkVersionChange(t *task, operation func()) {
	k := t.entry.Key()
	if k == nil {
		operation()
		return
	}
	previousVersion := k.Version()
	operation()
	checkEqual(s, "Key.Version has changed", t, k.Version() != previousVersion, true)
}

func (s *simulation) checkDependency(t *task) {
	actual, prerequisite := t.entry.GetDependency(), s.model.findPrerequisite(t)
	var expected scheduler.Dependency[task]
	if prerequisite == nil {
		expected.Key = t.entry.Key()
	} else if prerequisite.isRunnable() {
		expected.Runnable = &prerequisite.entry
	}
	checkEqual(s, "GetDependency.Runnable", t, getTask(actual.Runnable), getTask(expected.Runnable))
	checkEqual(s, "GetDependency.Key", t, actual.Key, expected.Key)
	checkEqual(s, "GetDependency.Limiter != nil", t, actual.Limiter != nil, prerequisite != nil && !prerequisite.isRunnable())
}

func getTask(e *entry) *task {
	if e == nil {
		return nil
	}
	return e.Item
}

// checkEqual ends the test unless actual equals expected. The query is about subject, if that is not nil.
func checkEqual[V comparable](s *simulation, query string, subject *task, actual, expected V) {
	if actual != expected {
		s.reportMismatch(query, subject, actual, expected)
	}
}

func checkOrder(s *simulation, query string, entries iter.Seq[*entry], expected tasks) {
	actual := make(tasks, 0, len(expected))
	for e := range entries {
		actual = append(actual, e.Item)
	}
	if !slices.Equal(actual, expected) {
		s.reportMismatch(query, nil, actual, expected)
	}
}

func (s *simulation) reportMismatch(query string, subject *task, actual, expected any) {
	const maxRecordCount = 20
	output := s.t.Output()
	for _, record := range s.history[max(0, len(s.history)-maxRecordCount):] {
		fmt.Fprintf(output, "%s: %v\n", record.name, record.task)
	}
	for _, t := range s.model.tasks {
		fmt.Fprintf(output, "%v: %s key=%q limit=%d limiter=%d level=%v isBatchMember=%t isRetry=%t isAged=%t readyTime=%d\n",
			t, stateNames[t.state], t.key, t.limit, slices.Index(s.model.limiters, t.limiter), t.level, t.isBatchMember, t.isRetry, t.isAged, t.readyTime)
	}
	if subject != nil {
		query += " of " + subject.String()
	}
	s.t.Fatalf("after %d operations, with capacity %d: %s = %+v, expected %+v", len(s.history), s.model.capacity, query, actual, expected)
}
