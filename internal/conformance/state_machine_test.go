package conformance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func TestPool_MatchesModel(t *testing.T) {
	runCount, racedCount, actionCount, seenEvents, coverage := 0, 0, 0, map[string]bool{}, map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			sm := newStateMachine(t)
			defer sm.stopGoroutines()
			if sm.hasSchedulingOptions && drawOneIn(t, 8, "starts with a backlog") {
				sm.submitBacklog(t)
			}
			t.Repeat(sm.getActions())
			sm.drainPool(t)
			if sm.m.isNondeterministic {
				racedCount++
			}

			runCount++
			actionCount += sm.actionCount
			maps.Copy(coverage, sm.m.coverage)
			for _, task := range sm.m.tasks {
				for event := range strings.FieldsSeq(task.expected.Hooks) {
					seenEvents[event] = true
				}
			}
		})
	})
	t.Logf("%d actions; a race ended %d of %d runs early", actionCount, racedCount, runCount)
	if racedCount > 1+runCount/50 {
		t.Error("races end too many runs")
	}
	const eventCount = 3 + 5 + 2 + 3 + 6 + 3 + 1 // before, saturated and overflowed, outcomes, retries, rejections, drops, losses, stuck
	if !t.Failed() && actionCount > 10_000 && len(seenEvents) != eventCount {
		t.Errorf("the runs reached only %v", seenEvents)
	}
	const rareRuleCount = 7 // the assignments to model.coverage
	if !t.Failed() && runCount >= 1000 && len(coverage) != rareRuleCount {
		t.Errorf("the runs applied %d of %d rare rules: %v", len(coverage), rareRuleCount, coverage)
	}
}

// A stateMachine applies the same actions to a model and a pool, and compares them when both are quiescent.
type stateMachine struct {
	m                    model
	pool                 *executor.Pool
	isObserved           bool // the pool has hooks
	hasSchedulingOptions bool // its tasks may have schedulingOptions
	manualLimiter        manualLimiter
	poolConfig           poolConfig // of the latest New or Tune
	actionCount          int
	quit                 chan struct{}
	controlledTasks      sync.Map // by task ID
}

// Two timers that are due at the same instant fire in either order, which the
// model cannot predict. So every action takes a nanosecond, and each kind of
// duration is whole milliseconds plus a distinct offset.
const (
	keepAliveOffset = 7 * time.Microsecond
	maxWaitOffset   = 31 * time.Microsecond
	deadlineOffset  = 509 * time.Microsecond
	timeoutOffset   = 701 * time.Microsecond
)

func drawMilliseconds(t *rapid.T, minimum, maximum int, label string) time.Duration {
	return time.Duration(rapid.IntRange(minimum, maximum).Draw(t, label)) * time.Millisecond
}

// drawOneIn is true about once in n times, and shrinks to false.
func drawOneIn(t *rapid.T, n int, label string) bool {
	return rapid.IntRange(1, n).Draw(t, label) == n
}

var policies = []executor.Policy{executor.Block, executor.Abort, executor.CallerRuns, executor.Discard, executor.DiscardOldest}

// A poolConfig is the settings that result from a sequence of options.
type poolConfig struct {
	hooks.Settings
	hasExplicitQueue      bool // WithQueue has chosen the queue, so a preset keeps it
	hasExplicitRetryLimit bool
}

// resolve returns the settings, with the default of MaxPendingRetries if that is not explicit.
func (c *poolConfig) resolve() hooks.Settings {
	switch {
	case c.hasExplicitRetryLimit:
	case c.QueueSize == executor.Unbounded:
		c.MaxPendingRetries = c.MaxDelayed
	default:
		c.MaxPendingRetries = 16*c.Max + c.QueueSize
	}
	return c.Settings
}

// optionGenerators draw an option each, valid or not, and apply it to the settings.
var optionGenerators = []func(*rapid.T, *poolConfig) executor.Option{
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.Max = rapid.IntRange(1, 4).Draw(t, "max")
		s.Core = rapid.IntRange(0, s.Max+1).Draw(t, "core")
		return executor.WithWorkers(s.Core, s.Max)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.QueueSize = rapid.SampledFrom([]int{1, 2, 0, 3, 12, executor.Unbounded}).Draw(t, "queue")
		s.Policy = string(rapid.SampledFrom(policies).Draw(t, "policy"))
		s.hasExplicitQueue = true
		return executor.WithQueue(s.QueueSize, executor.Policy(s.Policy))
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.KeepAlive = drawMilliseconds(t, 0, 20, "keep-alive") + keepAliveOffset
		return executor.WithKeepAlive(s.KeepAlive)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.CoreTimeout = rapid.Bool().Draw(t, "core timeout")
		return executor.WithCoreTimeout(s.CoreTimeout)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.EagerGrowth = rapid.Bool().Draw(t, "eager")
		return executor.WithEagerGrowth(s.EagerGrowth)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.MaxWait = 0
		if rapid.Bool().Draw(t, "expires") {
			s.MaxWait = drawMilliseconds(t, 1, 20, "max wait") + maxWaitOffset
		}
		return executor.WithMaxWait(s.MaxWait)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.MaxDelayed = rapid.SampledFrom([]int{100, 2}).Draw(t, "max delayed")
		return executor.WithMaxDelayed(s.MaxDelayed)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		// Longer than a run: the pool polls its readers, so the time of a report is not exact.
		s.UnreadAfter = time.Minute + drawMilliseconds(t, 1, 20, "unread after")
		return executor.WithUnreadAfter(s.UnreadAfter)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		s.StuckAfter = rapid.SampledFrom([]time.Duration{0, time.Hour, 30 * time.Millisecond}).Draw(t, "stuck after")
		return executor.WithStuckAfter(s.StuckAfter)
	},
	func(t *rapid.T, s *poolConfig) executor.Option {
		if drawOneIn(t, 2, "keeps the retry limit") {
			return executor.WithShedding(false)
		}
		s.MaxPendingRetries, s.hasExplicitRetryLimit = rapid.IntRange(1, 2).Draw(t, "max pending retries"), true
		return executor.WithMaxPendingRetries(s.MaxPendingRetries)
	},
	drawPreset,
}

func drawPreset(t *rapid.T, s *poolConfig) executor.Option {
	n := rapid.IntRange(1, 3).Draw(t, "workers")
	option, queue := executor.PerTask(n), 0
	s.Core, s.Max, s.EagerGrowth, s.PerTask = 0, n, s.hasExplicitQueue, false
	switch rapid.SampledFrom([]string{"Cached", "Fixed", "PerTask"}).Draw(t, "preset") {
	case "Cached":
		option = executor.Cached(n)
	case "Fixed":
		option, s.Core, s.EagerGrowth, queue = executor.Fixed(n), n, false, 1024
	default:
		s.EagerGrowth, s.PerTask = true, true
	}
	if !s.hasExplicitQueue {
		s.QueueSize, s.Policy = queue, string(executor.Block)
	}
	return option
}

func isValid(s hooks.Settings) bool {
	neverGrows := s.Max > max(s.Core, 1) && !s.EagerGrowth && s.QueueSize == executor.Unbounded
	evictsNothing := s.Policy == string(executor.DiscardOldest) && s.QueueSize == 0
	keepsWorkers := s.PerTask && (s.Core > 0 || !s.EagerGrowth)
	return s.Core <= s.Max && !neverGrows && !evictsNothing && !keepsWorkers
}

func newStateMachine(t *rapid.T) *stateMachine {
	sm := &stateMachine{isObserved: rapid.Bool().Draw(t, "observed"), hasSchedulingOptions: rapid.Bool().Draw(t, "ordered"), quit: make(chan struct{}), manualLimiter: make(manualLimiter)}
	sm.m.State, sm.m.coverage = hooks.StateRunning, map[string]bool{}
	s := new(poolConfig)
	opts := []executor.Option{drawPreset(t, s), executor.WithShedding(false)}
	for i, option := range optionGenerators[:len(optionGenerators)-1] {
		changed := *s
		if o := option(t, &changed); isValid(changed.Settings) && (i > 1 || !drawOneIn(t, 4, "keeps the value of the preset")) {
			*s, opts = changed, append(opts, o)
		}
	}
	if drawOneIn(t, 5, "ends with a preset") {
		opts = append(opts, drawPreset(t, s))
	}
	sm.m.Settings = s.resolve()
	sm.poolConfig = *s
	sm.m.bindsWorkers = drawOneIn(t, 4, "binds workers")
	if sm.m.bindsWorkers {
		opts = append(opts, executor.WithHooks(hooks.Hooks{WorkerStarted: func(hooks.Worker) {}}))
	}
	if sm.isObserved {
		opts = append(opts, executor.WithHooks(newTaskHooks(func(id int, event string) {
			ct := sm.getControlledTask(id)
			ct.update(func() { ct.actual.Hooks += event + " " })
		})))
	}
	var err error
	if sm.pool, err = executor.New("model", opts...); err != nil {
		t.Fatal(err)
	}
	return sm
}

func (sm *stateMachine) getControlledTask(id int) *controlledTask {
	ct, _ := sm.controlledTasks.Load(id)
	return ct.(*controlledTask)
}

// stopGoroutines ends every goroutine of the synctest bubble, in any state.
func (sm *stateMachine) stopGoroutines() {
	close(sm.quit)
	sm.pool.ShutdownNow()
	for _, task := range sm.m.tasks {
		sm.getControlledTask(task.id).cancelCaller()
	}
}

func (sm *stateMachine) getActions() map[string]func(*rapid.T) {
	actions := map[string]func(*rapid.T){
		"": sm.compareWithModel, "cancel": sm.cancelTask, "cancel caller": sm.cancelCaller, "get": sm.getResult, "tune": sm.tunePool,
		"sleep": sm.sleepRandomly, "query": sm.queryPool, "shut down": sm.shutdown, "pause": sm.togglePause, "token": sm.grantToken,
	}
	for i := range 3 { // to be drawn more often
		actions[fmt.Sprint("submit ", i)], actions[fmt.Sprint("finish ", i)] = sm.submitTask, sm.finishAttempt
		actions[fmt.Sprint("add ", i)] = sm.submitTask
	}
	for name, action := range actions {
		actions[name] = func(t *rapid.T) {
			if !sm.m.isNondeterministic {
				action(t)
			}
		}
	}
	return actions
}

// drawTask draws a task that matches, or skips the action.
func (sm *stateMachine) drawTask(t *rapid.T, label string, match func(*task) bool) (*task, *controlledTask) {
	var ids []int
	for _, task := range sm.m.tasks {
		if match(task) {
			ids = append(ids, task.id)
		}
	}
	if len(ids) == 0 {
		t.Skip()
	}
	id := rapid.SampledFrom(ids).Draw(t, label)
	return sm.m.tasks[id], sm.getControlledTask(id)
}

// acceptsCommands reports whether t is running and not inside a call to the pool.
func (sm *stateMachine) acceptsCommands(t *task) bool {
	return t.expected.Running && sm.m.findAwaitedTask(t) == nil
}

// drawParent returns a running task from which to make a call, or nil.
func (sm *stateMachine) drawParent(t *rapid.T) *task {
	if !slices.ContainsFunc(sm.m.tasks, sm.acceptsCommands) || !drawOneIn(t, 4, "from a task") {
		return nil
	}
	parent, _ := sm.drawTask(t, "parent", sm.acceptsCommands)
	return parent
}

// runCall runs f on parent's goroutine or, if parent is nil, a new one, until f returns or blocks.
func (sm *stateMachine) runCall(parent *task, f func()) {
	if parent == nil {
		go f()
	} else {
		sm.getControlledTask(parent.id).commands <- f
	}
	synctest.Wait()
}

func (sm *stateMachine) submitTask(t *rapid.T) {
	m := &sm.m
	name := rapid.SampledFrom([]string{"Submit", "Go", "Execute", "Schedule", "any", "any"}).Draw(t, "kind")
	i := slices.IndexFunc(submitKinds, func(k submitKind) bool { return k.name == name })
	if i < 0 {
		i = rapid.IntRange(3, len(submitKinds)-1).Draw(t, "kind")
	}
	task := &task{submitKind: submitKinds[i], id: len(m.tasks), parent: sm.drawParent(t)}
	ct, s := sm.newControlledTask(task)
	callerState := "no deadline"
	if task.name != "Go" {
		callerState = rapid.SampledFrom([]string{callerState, callerState, callerState, callerState, "deadline", "canceled"}).Draw(t, "caller")
		s.opts = append(s.opts, sm.drawSchedulingOptions(t, task)...)
		task.hasCallback = drawOneIn(t, 4, "has OnComplete")
		if task.hasCallback {
			s.opts = append(s.opts, executor.OnComplete(ct.recordCallback))
		}
		if drawOneIn(t, 3, "attached") {
			task.isAttached, s.opts = true, append(s.opts, executor.Attached())
		}
		if drawOneIn(t, 3, "has a timeout") {
			task.timeout = drawMilliseconds(t, 0, 10, "timeout") + timeoutOffset
			s.opts = append(s.opts, executor.Timeout(task.timeout))
		}
	}
	if callerState == "canceled" && slices.ContainsFunc(m.tasks, m.isBlockedOnPool) {
		task.parent = nil // its cancellation would race with the identification of a blocked task
	}
	if task.isDelayed {
		task.delay = drawMilliseconds(t, 0, 15, "delay")
		s.delay = task.delay
	}
	if task.isSeries {
		task.period, task.isFixedRate = drawMilliseconds(t, 2, 10, "period"), rapid.Bool().Draw(t, "fixed rate")
		s.cadence = executor.FixedDelay(task.delay, task.period)
		if task.isFixedRate {
			s.cadence = executor.FixedRate(task.delay, task.period)
		}
	}
	if callerState == "deadline" {
		d := drawMilliseconds(t, 0, 15, "deadline") + deadlineOffset
		task.deadline = m.now + d
		s.ctx, ct.cancelCaller = context.WithTimeout(backgroundCtx, d)
	} else {
		s.ctx, ct.cancelCaller = context.WithCancel(backgroundCtx)
	}
	if callerState == "canceled" {
		task.callerErr = "canceled"
		ct.cancelCaller()
	}

	sm.applySubmit(task, ct, s)
}

func (sm *stateMachine) newControlledTask(task *task) (*controlledTask, submission) {
	ct := &controlledTask{commands: make(chan func()), behavior: make(chan string), quit: sm.quit, readsDone: task.id%2 == 0}
	return ct, submission{fn: ct.run, opts: []executor.TaskOption{executor.Named(strconv.Itoa(task.id))}}
}

func (sm *stateMachine) applySubmit(task *task, ct *controlledTask, s submission) {
	sm.controlledTasks.Store(task.id, ct)
	sm.m.submitTask(task)
	sm.runCall(task.parent, func() {
		ct.update(func() { ct.submitterID = getGoroutineID() })
		defer ct.update(func() { ct.submitterID, ct.actual.SubmitResult = "", cmp.Or(ct.actual.SubmitResult, "exited") })
		f, series, err := task.submit(sm.pool, s)
		ct.update(func() { ct.future, ct.series, ct.actual.SubmitResult = f, series, classifyError(err) })
	})
}

// submitBacklog queues some tasks, and then sends a stream of tasks with equal options past
// them. Random actions are too few to skip a task maxSkipCount times in a row.
func (sm *stateMachine) submitBacklog(t *rapid.T) {
	m := &sm.m
	s := &sm.poolConfig
	s.Max = rapid.IntRange(2, 4).Draw(t, "max")
	s.Core, s.EagerGrowth, s.PerTask, s.QueueSize, s.Policy = s.Max, false, false, 12, string(executor.Block)
	s.hasExplicitQueue = true
	m.tunePool(s.resolve())
	if err := sm.pool.Tune(executor.Fixed(s.Max), executor.WithQueue(s.QueueSize, executor.Block)); err != nil {
		t.Fatal(err)
	}

	execute := func(r schedulingOptions, opts []executor.TaskOption) {
		task := &task{submitKind: submitKinds[1], schedulingOptions: r, id: len(m.tasks), attempt: min(1, r.maxAttempts)}
		ct, s := sm.newControlledTask(task)
		s.ctx, ct.cancelCaller = context.WithCancel(backgroundCtx)
		s.opts = append(s.opts, opts...)
		sm.applySubmit(task, ct, s)
		sm.compareWithModel(t)
	}
	var stream task
	var streamOpts []executor.TaskOption
	if drawOneIn(t, 4, "one key behind plain tasks") { // which can be started for its age twice
		for range s.Max {
			execute(schedulingOptions{}, nil)
		}
		for range 4 {
			execute(schedulingOptions{key: "three", limit: 3}, []executor.TaskOption{executor.Limit("three", 3)})
		}
	} else {
		for range rapid.IntRange(2, 4).Draw(t, "backlog groups") {
			var group task
			opts := sm.drawSchedulingOptions(t, &group)
			for range rapid.IntRange(1, 4).Draw(t, "group size") {
				execute(group.schedulingOptions, opts)
			}
		}
		streamOpts = sm.drawSchedulingOptions(t, &stream)
	}
	firstID := len(m.tasks)
	for range rapid.SampledFrom([]int{50, 25}).Draw(t, "stream length") {
		execute(stream.schedulingOptions, streamOpts)
		if sm.needsToken() {
			sm.grantToken(t)
			sm.compareWithModel(t)
		}
		if m.countSpareWorkers() > 0 {
			continue
		}
		// A task of the backlog finishes only if none of the stream is running.
		running := filterTasks(m.tasks, sm.acceptsCommands)
		last := running[len(running)-1]
		if last.id < firstID {
			last = running[rapid.IntRange(0, len(running)-1).Draw(t, "task")]
		}
		sm.applyFinish(last, "succeed")
		sm.compareWithModel(t)
	}
}

func (sm *stateMachine) finishAttempt(t *rapid.T) {
	task, _ := sm.drawTask(t, "task", sm.acceptsCommands)
	behavior := rapid.SampledFrom(taskBehaviors).Draw(t, "behavior")
	if task.name == "Go" && (behavior == "return ctx.Err" || behavior == "fail") {
		behavior = "succeed" // it has no error to return
	}
	sm.applyFinish(task, behavior)
}

func (sm *stateMachine) applyFinish(task *task, behavior string) {
	sm.m.finishAttempt(task, behavior)
	sm.getControlledTask(task.id).behavior <- behavior
}

func hasFuture(t *task) bool { return t.returnsFuture && t.expected.SubmitResult == "ok" }

func (sm *stateMachine) cancelTask(t *rapid.T) {
	task, ct := sm.drawTask(t, "task", func(t *task) bool { return hasFuture(t) || t.isSeries && t.expected.SubmitResult == "ok" })
	if expected := sm.m.cancelTask(task, "canceled"); task.isSeries {
		ct.series.Stop()
	} else if actual := ct.future.Cancel(); actual != expected {
		t.Fatalf("Cancel = %v, expected %v", actual, expected)
	}
}

func (sm *stateMachine) cancelCaller(t *rapid.T) {
	task, ct := sm.drawTask(t, "task", func(t *task) bool { return t.name != "Go" && t.callerErr == "" })
	sm.m.cancelCaller(task, "canceled")
	ct.cancelCaller()
}

func (sm *stateMachine) getResult(t *rapid.T) {
	parent := sm.drawParent(t)
	// Two tasks that wait for one would race to run it, and a task that waits
	// for a running one may be waiting for itself.
	task, ct := sm.drawTask(t, "task", func(t *task) bool {
		return hasFuture(t) && (parent == nil || t.phase == completed || len(t.futureWaiters) == 0 && t.expected.StartCount == 0 && t.limit == 0 && !t.paced && t.parent == nil)
	})
	ctx := backgroundCtx
	if task.phase != completed && drawOneIn(t, 4, "has a canceled context") {
		ctx = canceledCtx
	} else {
		sm.m.getResult(task, parent)
	}
	sm.m.reconcile()
	var actual string
	sm.runCall(parent, func() {
		_, err := ct.future.Get(ctx)
		ct.update(func() { actual = classifyError(err) })
	})
	expected := task.expected.Result
	if ctx == canceledCtx {
		expected = "canceled"
	}
	ct.update(func() {
		if actual != expected {
			t.Fatalf("Get = %q, expected %q", actual, expected)
		}
	})
}

func (sm *stateMachine) tunePool(t *rapid.T) {
	m := &sm.m
	c := sm.poolConfig
	var opts []executor.Option
	for range rapid.IntRange(1, 2).Draw(t, "options") {
		opts = append(opts, optionGenerators[rapid.IntRange(0, len(optionGenerators)-1).Draw(t, "option")](t, &c))
	}
	s := c.resolve()
	tuned := *m
	tuned.Settings = s
	if tuned.canResubmitsRace() {
		t.Skip()
	}
	expected := "ok"
	switch {
	case m.isShutDown():
		expected = "closed"
	case !isValid(s):
		expected = "other"
	default:
		m.tunePool(s)
		sm.poolConfig = c
	}
	if err := sm.pool.Tune(opts...); classifyError(err) != expected {
		t.Fatalf("Tune = %v, expected %s", err, expected)
	}
}

func (sm *stateMachine) sleepRandomly(t *rapid.T) {
	sm.advanceTime(drawMilliseconds(t, 1, 25, "sleep"))
}

func (sm *stateMachine) advanceTime(d time.Duration) {
	synctest.Wait()
	time.Sleep(d)
	synctest.Wait()
	sm.m.advanceTime(d)
}

// queryPool compares the result of Prestart, Wait, WaitRoom or Snapshot.
func (sm *stateMachine) queryPool(t *rapid.T) {
	m := &sm.m
	var actual, expected string
	switch rapid.SampledFrom([]string{"Prestart", "Wait", "WaitRoom", "Snapshot"}).Draw(t, "call") {
	case "Prestart":
		actual, expected = fmt.Sprint(sm.pool.Prestart()), fmt.Sprint(m.prestartWorkers())
	case "Wait":
		parent, result := sm.drawParent(t), make(chan error, 1)
		sm.runCall(parent, func() { result <- sm.pool.Wait(canceledCtx) })
		actual, expected = classifyError(<-result), "canceled"
		if parent != nil {
			expected = "other"
		} else if m.isIdle() {
			expected = "ok"
		}
	case "WaitRoom":
		capacity, err := sm.pool.WaitRoom(canceledCtx)
		actual = fmt.Sprint(min(capacity, unboundedCapacity), " ", classifyError(err))
		switch capacity := min(m.countCapacity(executor.Normal), unboundedCapacity); {
		case m.isShutDown():
			expected = "0 closed"
		case capacity == 0 || m.isAtRetryLimit():
			expected = "0 full canceled"
		default:
			expected, m.reservedCount = fmt.Sprint(capacity, " ok"), capacity
		}
	case "Snapshot":
		s := sm.pool.Snapshot(unboundedCapacity)
		actual, expected = fmt.Sprint(len(s.Running), len(s.Idle)), fmt.Sprint(m.getStats().Running+m.getStats().Inline, len(m.idle))
		for _, queued := range s.Queued {
			actual += "," + queued.Task.Label
		}
		expected += joinLabels(m.queue)
	}
	if actual != expected {
		t.Fatalf("result %q, expected %q", actual, expected)
	}
}

func joinLabels(tasks []*task) (s string) {
	for _, t := range tasks {
		s += ","
		if t.name != "Go" {
			s += strconv.Itoa(t.id)
		}
	}
	return s
}

func (sm *stateMachine) shutdown(t *rapid.T) {
	if sm.actionCount < 25 || !drawOneIn(t, 3, "shuts down") {
		t.Skip() // or most actions would be on a closed pool
	}
	if rapid.Bool().Draw(t, "now") {
		actual := ""
		for _, u := range sm.pool.ShutdownNow() {
			actual += "," + u.Info.Label
		}
		if expected := joinLabels(sm.m.shutdownNow()); actual != expected {
			t.Fatalf("ShutdownNow returned %q, expected %q", actual, expected)
		}
		return
	}
	drain, stop := rapid.Bool().Draw(t, "drain"), sm.pool.Shutdown
	if drain {
		stop = sm.pool.Drain
	}
	sm.m.shutdown(drain)
	sm.m.reconcile()
	sm.m.reportUnreadErrors()
	if err := stop(canceledCtx); sm.m.State != hooks.StateTerminated && classifyError(err) != "canceled" {
		t.Fatalf("Shutdown = %v with work left", err)
	}
}

// drainPool closes the pool, lets every task end, and reads every future.
func (sm *stateMachine) drainPool(t *rapid.T) {
	sm.m.shutdown(false)
	go sm.pool.Close()
	for sm.compareWithModel(t); sm.m.State != hooks.StateTerminated && !sm.m.isNondeterministic; sm.compareWithModel(t) {
		if slices.ContainsFunc(sm.m.tasks, sm.acceptsCommands) {
			sm.finishAttempt(t)
		} else if sm.needsToken() {
			sm.grantToken(t)
		} else {
			sm.advanceTime(5 * time.Millisecond)
		}
	}
	if sm.m.isNondeterministic {
		return
	}
	sm.compareStats(t)
	for _, task := range sm.m.tasks {
		if hasFuture(task) {
			if _, err := sm.getControlledTask(task.id).future.Get(canceledCtx); classifyError(err) != task.expected.Result {
				t.Fatalf("task %d has the error %v, expected %s", task.id, err, task.expected.Result)
			}
		}
	}
}

func (sm *stateMachine) compareWithModel(t *rapid.T) {
	sm.actionCount++
	sm.advanceTime(time.Nanosecond)
	if sm.m.isNondeterministic {
		return
	}
	for _, task := range sm.m.tasks {
		actual := sm.getControlledTask(task.id).getObservation()
		if task.mayRunInline {
			task.expected.OnCaller = actual.OnCaller
		}
		if task.isDelayed { // the timer's goroutine calls Saturated, while a waiter's slot may already run the task
			actual.Hooks = strings.ReplaceAll(actual.Hooks, "before saturated ", "saturated before ")
		}
		expected := task.expected
		if hasFuture(task) {
			expected.Result = string(getFutureState(task))
		} else if task.returnsFuture {
			expected.Result = "" // the future has not been returned
		}
		if !sm.isObserved || task.name == "Go" {
			expected.Hooks = ""
		}
		// Plain tasks share a context, as do the attempts of a task with no handle. ShutdownNow cancels it for all.
		sharesContext := task.name == "Execute" || task.isRetry() && !task.hasHandle
		if task.name == "Go" || task.phase == completed && sharesContext && sm.m.isStopped {
			expected.CtxErr = actual.CtxErr
		}
		if actual != expected {
			t.Fatalf("task %d (%s) at %v:\n  actual %+v\nexpected %+v", task.id, task.name, sm.m.now, actual, expected)
		}
	}
	if actual := isClosed(sm.pool.Terminated()); actual != (sm.m.State == hooks.StateTerminated) {
		t.Fatalf("terminated = %v, expected the state %s", actual, sm.m.State)
	}
	sm.compareStats(t)
}

func getFutureState(t *task) executor.FutureState {
	switch {
	case t.phase != completed && t.expected.StartCount > 0:
		return executor.Running
	case t.phase != completed:
		return executor.Pending
	case strings.Contains(t.expected.Result, "dropped"):
		return executor.Dropped
	case t.expected.Result == "ok":
		return executor.Succeeded
	}
	return executor.Failed
}

func (sm *stateMachine) compareStats(t *rapid.T) {
	actual, expected := sm.pool.Stats(), sm.m.getStats()
	expected.OldestQueued, expected.Late = actual.OldestQueued, actual.Late
	// With no hooks, the pool may take up to lag to record that a task has started.
	after := expected.Settings.StuckAfter
	lag, minStuckCount := min(time.Second, cmp.Or(after/10, time.Second)), 0
	for _, task := range sm.m.tasks {
		if task.expected.Running {
			age := sm.m.now - task.since
			expected.OldestRunning = max(expected.OldestRunning, age)
			if after > 0 && task.timeout == 0 && age >= after {
				expected.Stuck++
				if age >= after+lag && task.since >= sm.m.stuckAfterSince {
					minStuckCount++
				}
			}
		}
	}
	if !sm.isObserved && actual.OldestRunning <= expected.OldestRunning && minStuckCount <= actual.Stuck && actual.Stuck <= expected.Stuck {
		expected.OldestRunning, expected.Stuck = actual.OldestRunning, actual.Stuck
	}
	if actual != expected {
		t.Fatalf("Stats at %v:\n  actual %+v\nexpected %+v", sm.m.now, actual, expected)
	}
}
