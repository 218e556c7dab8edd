package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/scheduler"
)

// This file applies random operations to a Scheduler and to the model.

// A workload is the distribution of tasks and operations for one seed.
type workload struct {
	keyPercent, limiterPercent, levelPercent, batchPercent, retryPercent int

	keyLimits      []int
	hasMixedLimits bool // the tasks of one key have different limits
	dropsWaiting   bool
	maxTaskCount   int
	// If isOverloaded, tasks of slowKey rarely end, and the next task starts only if there is a
	// backlog. Only then is the oldest task often skipped maxSkipCount times.
	isOverloaded bool
	operations   []func(*simulation) // each as many times as its weight
}

const slowKey = "key0"

func drawFrom[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// drawWorkload omits features at random. If every seed had all of them, the long
// sequences that reach the starvation rules would almost never occur.
func drawWorkload(random *rand.Rand) workload {
	w := workload{
		keyPercent:     drawFrom(random, 0, 40, 70, 100),
		limiterPercent: drawFrom(random, 0, 0, 40, 100),
		levelPercent:   drawFrom(random, 0, 10, 70),
		batchPercent:   drawFrom(random, 0, 50),
		retryPercent:   drawFrom(random, 0, 20, 60),
		keyLimits:      []int{drawFrom(random, 1, 4), 1, 2, 3, 1}[:drawFrom(random, 2, 5)],
		hasMixedLimits: random.IntN(4) == 0,
		dropsWaiting:   random.IntN(3) == 0,
		maxTaskCount:   drawFrom(random, 6, 16, 24),
	}
	if random.IntN(2) == 0 {
		w.isOverloaded, w.maxTaskCount, w.keyPercent, w.keyLimits = true, 18, 50, []int{8, 2}
	}
	addOperation := func(operation func(*simulation), weights ...int) {
		for range drawFrom(random, weights...) {
			w.operations = append(w.operations, operation)
		}
	}
	addOperation((*simulation).addTask, 12)
	addOperation((*simulation).startNext, 6, 12)
	addOperation((*simulation).endAttempt, 12)
	addOperation((*simulation).addRetry, 3, 8)
	addOperation((*simulation).grantToken, 4, 12)
	addOperation((*simulation).admitNext, 1, 8)
	addOperation((*simulation).admitOutOfTurn, 0, 1)
	addOperation((*simulation).startOutOfTurn, 0, 0, 2)
	addOperation((*simulation).removeAny, 0, 0, 3)
	if w.dropsWaiting {
		addOperation((*simulation).dropWaiting, 4)
	}
	addOperation((*simulation).denyToken, 0, 0, 1)
	addOperation((*simulation).changeLimits, 0, 1)
	return w
}

type simulation struct {
	t        *testing.T
	random   *rand.Rand
	workload workload
	coverage map[string]int

	scheduler  scheduler.Scheduler[task]
	model      model
	maxRetries int
	taskCount  int
	// requests has the limiters that need a token according to TakeChangedLimiters.
	requests map[scheduler.Limiter]bool
	history  []operationRecord
}

type operationRecord struct {
	name string
	task *task
}

func newSimulation(t *testing.T, seed uint64, coverage map[string]int) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{t: t, random: random, workload: drawWorkload(random), coverage: coverage, requests: map[scheduler.Limiter]bool{}}
	s.model.limiters = []*limiter{{}, {}}[:drawFrom(random, 1, 2)]
	s.changeLimits()
	return s
}

func (s *simulation) runOperation() { drawFrom(s.random, s.workload.operations...)(s) }

func (s *simulation) drawPercent(percent int) bool { return s.random.IntN(100) < percent }

// drawTask returns nil if no task matches.
func (s *simulation) drawTask(matches func(*task) bool) *task {
	if matching := s.model.tasks.filter(matches); len(matching) > 0 {
		return drawFrom(s.random, matching...)
	}
	return nil
}

// completeOperation follows each call that changes the scheduler.
func (s *simulation) completeOperation(name string, t *task) {
	s.history = append(s.history, operationRecord{name, t})
	s.model.updateReadiness()
	s.compareWithModel()
}

func (s *simulation) recordCoverage(name string, isCovered bool) {
	count := s.coverage[name]
	if isCovered {
		count++
	}
	s.coverage[name] = count
}

func (s *simulation) newTask() *task {
	s.taskCount++
	w, t := &s.workload, &task{id: s.taskCount}
	if s.drawPercent(w.keyPercent) {
		index := s.random.IntN(len(w.keyLimits))
		t.key, t.limit = fmt.Sprint("key", index), w.keyLimits[index]
		if w.hasMixedLimits {
			t.limit += s.random.IntN(3)
		}
	}
	if w.isOverloaded && s.model.tasks.count(t.sharesKey) >= w.maxTaskCount/3 {
		t.key, t.limit = "", 0
	}
	if s.drawPercent(w.limiterPercent) {
		t.limiter = drawFrom(s.random, s.model.limiters...)
	}
	if s.drawPercent(w.levelPercent) {
		t.level = hooks.Lowest + hooks.Level(s.random.IntN(scheduler.LevelCount))
	}
	t.isBatchMember, t.isPreferred = s.drawPercent(w.batchPercent), s.drawPercent(10)

	t.entry = entry{Item: t, Level: t.level, IsBatchMember: t.isBatchMember, IsPreferred: t.isPreferred}
	if t.hasConstraints() {
		t.entry.Constraints = &constraints{Key: t.key, Limit: t.limit}
	}
	if t.limiter != nil {
		t.entry.Constraints.Limiter = t.limiter
	}
	return t
}

// addTask adds a task, and then starts, admits, blocks or removes it, as Add requires.
func (s *simulation) addTask() {
	if len(s.model.tasks) >= s.workload.maxTaskCount {
		return
	}
	t := s.newTask()
	s.scheduler.Add(&t.entry)
	t.arrivalTime = s.model.advanceClock()
	s.model.tasks = append(s.model.tasks, t)
	s.completeOperation("Add", t)

	if s.drawPercent(10) {
		s.startNext() // as a pool does when it grows
	}
	if t.state != added || s.tryAdmit(t, s.drawPercent(70)) {
		return
	}
	switch evicted, draw := s.model.findEvictionCandidate(t), s.random.IntN(20); {
	case draw == 0 && t.isRunnable():
		s.start(t, false)
	case draw == 1 && evicted != nil:
		s.remove(evicted)
		s.admit(t)
	case draw == 2:
		s.admit(t)
	case draw == 4 && s.workload.dropsWaiting:
		s.dropTask(t)
	case draw == 3:
		s.remove(t)
	default:
		s.scheduler.Block(&t.entry)
		t.state = blocked
		s.completeOperation("Block", t)
	}
}

func (s *simulation) tryAdmit(t *task, canBlock bool) bool {
	isAdmitted := s.scheduler.TryAdmit(&t.entry, canBlock)
	checkEqual(s, fmt.Sprintf("TryAdmit with canBlock=%t", canBlock), t, isAdmitted, s.model.mayAdmit(t, canBlock))
	s.recordCoverage("TryAdmit denies a free slot because of a share", !isAdmitted && s.model.countFreeSlots(t.level) > 0)
	if isAdmitted {
		t.state, t.admissionTime = queued, s.model.advanceClock()
		s.completeOperation("TryAdmit", t)
	}
	return isAdmitted
}

func (s *simulation) admit(t *task) {
	t.isOvertaken = !t.hasConstraints() && s.model.countSlots(func(u *task) bool {
		return !u.hasConstraints() && !u.isOvertaken && u.level == t.level && u.arrivalTime > t.arrivalTime
	}) > 0
	s.recordCoverage("a task with no constraints is admitted after a later one", t.isOvertaken)
	s.scheduler.Admit(&t.entry)
	t.state, t.admissionTime = queued, s.model.advanceClock()
	s.completeOperation("Admit", t)
}

func (s *simulation) admitNext() {
	if t := s.checkNextAdmissible(); t != nil {
		s.recordCoverage("NextAdmissible skips a task whose share is full",
			t != s.model.tasks.findFirst(func(u *task) bool { return u.isBlocked() && u.level == t.level }))
		s.admit(t)
	}
}

func (s *simulation) admitOutOfTurn() {
	if t := s.drawTask((*task).isBlocked); t != nil {
		s.admit(t)
	}
}

func (s *simulation) startNext() {
	const minBacklog = 5
	if s.workload.isOverloaded && s.model.tasks.count((*task).isReady) < minBacklog {
		return
	}
	c := s.checkPeek(s.maxRetries)
	t := c.task
	if t == nil {
		return
	}
	s.recordCoverage("a level starts for its skip count", c.isLevelStarved)
	s.recordCoverage("a task starts for its age", c.isAged)
	s.recordCoverage("a limiter's task starts for its age", c.isAged && t.limiter != nil)
	s.recordCoverage("a key with an aged task competes", s.model.listCompetitors().count(s.model.keyRunsAgedTask) > 0)
	s.recordCoverage("a task starts at the level of a later one of its key", s.model.getLevel(t) > t.level)
	s.recordCoverage("the retry cap changes the next task", t != s.model.chooseNext(len(s.model.tasks)).task)
	s.recordCoverage("a limiter's first attempt starts before its capped retry", t.limiter != nil && t != s.model.chooseForToken(t.limiter, false).task)

	t.isAged, s.model.skipCounts = c.isAged, c.skipCounts
	if t.limiter != nil {
		t.limiter.skipCounts = c.limiterSkipCounts
	}
	s.start(t, true)
}

func (s *simulation) startOutOfTurn() {
	if t := s.drawTask((*task).isRunnable); t != nil {
		s.start(t, false)
	}
}

func (s *simulation) start(t *task, isNext bool) {
	s.checkVersionChange(t, func() { s.scheduler.Start(&t.entry, isNext) })
	if t.needsPermit() {
		delete(s.model.keyReadyTimes, t.key)
	}
	t.state, t.readyTime = running, 0
	if t.limiter != nil {
		t.limiter.hasToken = false
	}
	s.completeOperation(fmt.Sprintf("Start with isNext=%t", isNext), t)
}

func (s *simulation) endAttempt() {
	const minSlowRunningCount = 3
	slowRunningCount := s.model.countOfKey(&task{key: slowKey}, (*task).isRunning)
	skipsSlowKey := s.workload.isOverloaded && (slowRunningCount < minSlowRunningCount || s.drawPercent(90))
	t := s.drawTask(func(t *task) bool { return t.isRunning() && (!skipsSlowKey || t.key != slowKey) })
	if t == nil {
		return
	}
	if !s.drawPercent(s.workload.retryPercent) {
		s.remove(t)
		return
	}
	s.checkVersionChange(t, func() { s.scheduler.Suspend(&t.entry) })
	t.state, t.isAged = suspended, false
	s.completeOperation("Suspend", t)
}

// dropWaiting drops a waiting task. Only Remove follows.
func (s *simulation) dropWaiting() {
	if t := s.drawTask(func(t *task) bool { return t.isDropped }); t != nil && s.drawPercent(60) {
		s.remove(t)
	} else if t := s.drawTask((*task).isWaiting); t != nil {
		s.dropTask(t)
	}
}

func (s *simulation) dropTask(t *task) {
	s.recordCoverage("Drop takes a permit beyond the limit", t.needsPermit() && s.model.countFreePermits(t) <= 0)
	s.recordCoverage("Drop takes the permit of a ready task", t.needsPermit() && !t.isReady() && s.model.countFreePermits(t) == 1)
	s.recordCoverage("Drop ends the wait of a retry", t.isRetry)
	t.lacksPermit = t.needsPermit() && s.model.countOfKey(t, func(u *task) bool { return u.followsDrop || u.lacksPermit }) > 0
	s.recordCoverage("a key ignores a drop", t.lacksPermit)
	s.scheduler.Drop(&t.entry)
	t.state, t.isDropped = suspended, true
	s.completeOperation("Drop", t)
}

func (s *simulation) addRetry() {
	t := s.drawTask(func(t *task) bool { return t.isSuspended() && !t.isDropped })
	if t == nil {
		return
	}
	s.scheduler.AddRetry(&t.entry)
	now := s.model.advanceClock()
	t.state, t.isRetry, t.arrivalTime, t.admissionTime = queued, true, now, now
	s.model.tasks = append(s.model.tasks.filter(func(u *task) bool { return u != t }), t)
	s.completeOperation("AddRetry", t)
}

func (s *simulation) removeAny() {
	if len(s.model.tasks) > 0 {
		s.remove(drawFrom(s.random, s.model.tasks...))
	}
}

func (s *simulation) remove(t *task) {
	s.scheduler.Remove(&t.entry)
	for _, u := range s.model.tasks.filter(t.sharesKey) {
		u.followsDrop = u.followsDrop || t.isDropped && !t.isRetry && u.isDropped && !u.isRetry
	}
	s.model.tasks = slices.DeleteFunc(s.model.tasks, func(u *task) bool { return u == t })
	checkEqual(s, "IsWaiting after Remove", t, t.entry.IsWaiting(), false)
	checkEqual(s, "Key after Remove", t, t.entry.Key(), nil)
	checkEqual(s, "FindKey != nil after Remove", t, s.scheduler.FindKey(t.key) != nil, s.model.tasks.count(t.sharesKey) > 0)
	s.completeOperation("Remove", t)
}

func (s *simulation) grantToken() {
	l := drawFrom(s.random, s.model.limiters...)
	if !l.needsToken {
		return
	}
	t := s.model.tasks.findFirst(func(t *task) bool { return t.limiter == l && t.isReady() })
	s.recordCoverage("a token comes while no task is ready", t == nil)
	if t == nil {
		s.scheduler.GrantToken(l)
	} else {
		expectedQueue := t.entry.GetDependency().Limiter
		checkEqual(s, "GrantToken returns the Dependency.Limiter", t, s.scheduler.GrantToken(l) == expectedQueue, true)
	}
	l.hasToken, s.requests[l] = true, false
	s.completeOperation("GrantToken to the limiter", t)
}

// denyToken clears the request, so TakeChangedLimiters must report the limiter again if it still needs a token.
func (s *simulation) denyToken() {
	l := drawFrom(s.random, s.model.limiters...)
	if !l.needsToken {
		return
	}
	t := getTask(s.scheduler.DenyToken(l))
	checkEqual(s, "DenyToken", nil, t, s.model.chooseForToken(l, false).task)
	l.needsToken, s.requests[l] = false, false
	s.completeOperation("DenyToken", t)
	if t != nil {
		s.remove(t)
	}
}

func (s *simulation) changeLimits() {
	s.maxRetries = s.random.IntN(3)
	s.model.capacity = drawFrom(s.random, 0, 1, 2, 3, 5, 8, 13, 100)
	s.scheduler.SetCapacity(s.model.capacity)
	s.completeOperation(fmt.Sprintf("SetCapacity(%d), maxRetries=%d", s.model.capacity, s.maxRetries), nil)
}
