package conformance

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/galley/galley/executor"
)

// This file generates the programs of TestPool_RandomProgramsSatisfyEveryProperty.

// combinationTick divides every duration of a program, so a check at each tick observes every state of nonzero duration.
const combinationTick = 10 * time.Millisecond

// A combinationProgram is a pool's settings, the calls that clients make on it, and the background load.
type combinationProgram struct {
	sizing        combinationSizing
	policy        executor.Policy
	hasWorkerHook bool // so no task runs in the slot of an idle worker
	retryLimit    int  // for WithMaxPendingRetries; zero is the default
	hasOutage     bool // so the unrelated tasks have retries too

	keyLimits        []int
	limiterIntervals []time.Duration
	// hasOrderedKeys means that a task's descendants use only keys after its own, so no wait can deadlock.
	hasOrderedKeys bool

	hasSeries      bool
	hasLongTask    bool // which holds a worker until the clients have finished
	longTaskHasKey bool // so it holds a permit of key 0 too
	producerCount  int  // goroutines that each keep one unrelated task in the pool
	producerLevel  executor.Level

	clients [][]*combinationCall
	calls   []*combinationCall // those of clients and of tasks
	events  []combinationEvent
}

type combinationSizing struct {
	core, max, queueSize int
	isEager, isPerTask   bool
}

var combinationSizings = []combinationSizing{
	{core: 1, max: 1, queueSize: 0},
	{core: 1, max: 1, queueSize: 4},
	{core: 2, max: 2, queueSize: 1},
	{core: 3, max: 3, queueSize: 2},
	{core: 4, max: 4, queueSize: 16},
	{core: 8, max: 8, queueSize: 4},
	{core: 3, max: 3, queueSize: executor.Unbounded},
	{core: 2, max: 5, queueSize: 4},
	{core: 1, max: 4, queueSize: 4, isEager: true},
	{core: 0, max: 4, queueSize: 0},
	{core: 0, max: 3, queueSize: 0, isEager: true, isPerTask: true},
}

// countGuaranteedWorkers returns how many workers the pool must use before it queues a task.
func (s combinationSizing) countGuaranteedWorkers() int {
	if s.isEager || s.queueSize == 0 {
		return s.max
	}
	return max(s.core, 1)
}

// A combinationCall is one call that submits tasks. All of them have the same options.
type combinationCall struct {
	kind        *combinationKind
	label       string        // identifies its tasks in hooks; all calls of Go share the empty one
	preDelay    time.Duration // the caller computes for this long first
	timeout     time.Duration // of the call's context; zero is none
	cancelAfter time.Duration // when its caller cancels that context; zero is never
	delay       time.Duration // for Schedule

	key, limiter int // indexes, or -1
	level        executor.Level
	attemptCount int
	failureCount int // how many attempts of each task fail, even with no outage
	backoff      time.Duration

	hasCallback      bool // OnComplete
	callbackDuration time.Duration
	callbackCalls    []*combinationCall // made by the first callback that follows a call of a task's function

	tasks []*combinationTask
}

// A combinationTask computes, and makes its calls in its last attempt. Earlier attempts
// fail: the first failureCount of its call, and those during an outage.
type combinationTask struct {
	call     *combinationCall
	index    int // in call.tasks
	duration time.Duration
	fails    bool // in its last attempt too
	calls    []*combinationCall

	// A run sets these, under its mutex. A sequence number is zero until its event has happened.
	submitSequence, acceptSequence, startSequence int
	startTime                                     time.Time
}

type combinationGenerator struct {
	*rand.Rand
	program   *combinationProgram
	taskCount int
}

func (g *combinationGenerator) drawOneIn(n int) bool { return g.IntN(n) == 0 }

func (g *combinationGenerator) drawFrom[T any](values ...T) T { return values[g.IntN(len(values))] }

func (g *combinationGenerator) drawDuration(maxTicks int) time.Duration {
	return time.Duration(g.IntN(maxTicks+1)) * combinationTick
}

func (g *combinationGenerator) drawLevel() executor.Level {
	if g.drawOneIn(3) {
		return g.drawFrom(executor.Lowest, executor.Low, executor.High, executor.Highest)
	}
	return executor.Normal
}

func generateCombinationProgram(seed uint64) *combinationProgram {
	p := new(combinationProgram)
	g := &combinationGenerator{Rand: rand.New(rand.NewPCG(seed, 0)), program: p}
	p.sizing = g.drawFrom(combinationSizings...)
	p.policy = g.drawFrom(executor.Block, executor.Block, executor.Block, executor.Abort, executor.CallerRuns, executor.Discard, executor.DiscardOldest)
	if p.policy == executor.DiscardOldest && p.sizing.queueSize == 0 {
		p.policy = executor.Discard
	}
	p.hasWorkerHook = g.drawOneIn(5)
	p.retryLimit = g.drawFrom(0, 0, 1, 3)
	p.hasOutage = g.drawOneIn(3)

	for range g.IntN(4) {
		p.keyLimits = append(p.keyLimits, g.drawFrom(1, 1, 2, 3))
	}
	for range g.IntN(3) {
		p.limiterIntervals = append(p.limiterIntervals, g.drawDuration(10))
	}
	p.hasOrderedKeys = g.drawOneIn(2)

	p.hasSeries = g.drawOneIn(2)
	p.hasLongTask = g.drawOneIn(3) && p.sizing.countGuaranteedWorkers() > 1
	// With unordered keys, the remaining holders could wait for the key, and so for the long task.
	p.longTaskHasKey = p.hasLongTask && p.hasOrderedKeys && len(p.keyLimits) > 0
	if p.longTaskHasKey {
		p.keyLimits[0]++
	}
	capacity := p.sizing.max + max(0, p.sizing.queueSize)
	p.producerCount = g.drawFrom(0, 0, p.sizing.max, capacity+2)
	p.producerLevel = g.drawLevel()

	for range 1 + g.IntN(6) {
		p.clients = append(p.clients, g.generateCalls(1+g.IntN(3), 3, 0))
	}
	g.generateEvents()
	return p
}

// generateCalls returns calls that nest at most depth deep, and use only keys from firstKey on.
func (g *combinationGenerator) generateCalls(count, depth, firstKey int) (calls []*combinationCall) {
	const maxTaskCount = 150
	for len(calls) < count && depth > 0 && g.taskCount < maxTaskCount {
		c := &combinationCall{kind: g.drawFrom(combinationKinds...), preDelay: g.drawDuration(2), key: -1, limiter: -1, attemptCount: 1}
		if !c.kind.hasNoOptions {
			g.drawOptions(c, firstKey)
		}
		firstChildKey := firstKey
		if g.program.hasOrderedKeys {
			firstChildKey = max(firstKey, c.key+1)
		}
		g.program.calls = append(g.program.calls, c)
		for index := range g.drawFrom(1, 1, 2, 3, 6) {
			g.taskCount++
			task := &combinationTask{call: c, index: index, duration: g.drawDuration(4)}
			task.fails = !c.kind.hasNoOptions && g.drawOneIn(12)
			task.calls = g.generateCalls(g.drawFrom(0, 0, 1, 1, 2), depth-1, firstChildKey)
			c.tasks = append(c.tasks, task)
		}
		if c.hasCallback {
			c.callbackCalls = g.generateCalls(g.drawFrom(0, 0, 1), depth-1, firstChildKey)
		}
		calls = append(calls, c)
	}
	return calls
}

func (g *combinationGenerator) drawOptions(c *combinationCall, firstKey int) {
	if keyCount := len(g.program.keyLimits) - firstKey; keyCount > 0 && g.drawOneIn(2) {
		c.key = firstKey + g.IntN(keyCount)
	}
	if limiterCount := len(g.program.limiterIntervals); limiterCount > 0 && g.drawOneIn(4) {
		c.limiter = g.IntN(limiterCount)
	}
	c.label = fmt.Sprint("call ", len(g.program.calls))
	c.level = g.drawLevel()
	c.backoff = combinationTick + g.drawDuration(8)
	c.failureCount = g.drawFrom(0, 0, 0, 0, 1, 2)
	c.attemptCount = c.failureCount + 1
	if g.program.hasOutage {
		c.attemptCount += g.drawFrom(0, 2, 10)
	}
	c.hasCallback, c.callbackDuration = g.drawOneIn(4), g.drawDuration(2)
	if c.kind.isDelayed {
		c.delay = g.drawDuration(20)
	}
	if g.drawOneIn(8) || c.kind.needsTimeout {
		c.timeout = combinationTick + g.drawDuration(30)
	} else if g.drawOneIn(10) {
		c.cancelAfter = combinationTick + g.drawDuration(30)
	}
}

// String lists the program, and marks which tasks have started.
func (p *combinationProgram) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%+v %s workerHook=%t retryLimit=%d keyLimits=%v limiters=%v orderedKeys=%t series=%t longTask=%t producers=%d (%v)\n",
		p.sizing, p.policy, p.hasWorkerHook, p.retryLimit, p.keyLimits, p.limiterIntervals, p.hasOrderedKeys, p.hasSeries, p.hasLongTask, p.producerCount, p.producerLevel)
	for _, e := range p.events {
		fmt.Fprintf(&b, "%s at %v\n", e.name, e.offset)
	}
	var writeCalls func(calls []*combinationCall, indent string)
	writeCalls = func(calls []*combinationCall, indent string) {
		for _, c := range calls {
			fmt.Fprintf(&b, "%s%s %q key=%d limiter=%d level=%v attempts=%d failures=%d timeout=%v cancelAfter=%v delay=%v\n",
				indent, c.kind.name, c.label, c.key, c.limiter, c.level, c.attemptCount, c.failureCount, c.timeout, c.cancelAfter, c.delay)
			for _, task := range c.tasks {
				fmt.Fprintf(&b, "%s  task %v fails=%t started=%t\n", indent, task.duration, task.fails, task.startSequence != 0)
				writeCalls(task.calls, indent+"    ")
			}
			if c.hasCallback {
				fmt.Fprintf(&b, "%s  callback %v\n", indent, c.callbackDuration)
				writeCalls(c.callbackCalls, indent+"    ")
			}
		}
	}
	for index, calls := range p.clients {
		fmt.Fprintf(&b, "client %d\n", index)
		writeCalls(calls, "  ")
	}
	return b.String()
}
