package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// This file runs a program on a pool, and records the events of its tasks and hooks.

const (
	combinationTrafficLabel  = "traffic"
	combinationLongTaskLabel = "long task"
)

var (
	errCombinationTask      = errors.New("the program fails this attempt")
	errCombinationRetryable = fmt.Errorf("%w, and requests a retry", errCombinationTask)
)

// A combinationRun is one run of a program.
type combinationRun struct {
	*combinationProgram
	t         *testing.T
	startTime time.Time
	pool      *executor.Pool
	limiters  []*combinationLimiter

	activeCount         atomic.Int32 // clients and events that have not finished
	isBackendDown       atomic.Bool
	isClosed, isStopped atomic.Bool // set before any shutdown, and before ShutdownNow

	mu       sync.Mutex
	violated map[string]bool               // by property
	counts   map[string]*combinationCounts // by label
	sequence int

	computingCount    int // tasks that run and are not in a call
	workerlessCount   int // running tasks that have no worker
	attemptCount      uint64
	pendingRetryCount int   // of all tasks
	pacedStartCounts  []int // by limiter

	// These are reset when a task of the program starts or ends.
	progressTime    time.Time
	overtakingCount int // unrelated tasks that have started while one of the program's could have
	wasStartable    bool
}

// combinationCounts is the state of the tasks that have one label.
type combinationCounts struct {
	call *combinationCall
	ctx  context.Context // of the call, once it has begun

	pendingCount, runningCount, backoffCount int
	dueTime, retryTime                       time.Time // by which all that are pending, or in back-off, are due
	isCanceled                               bool

	completingCount int // tasks that have run, and whose callbacks have not returned
	// Outcomes that the hooks have recorded, and the callbacks for those.
	droppedCount, finishedCount                 int
	droppedCallbackCount, finishedCallbackCount int
	hasMadeCallbackCalls                        bool
}

// hasPending reports whether some task is guaranteed to be waiting for its first attempt.
// A canceled batch skips its remaining members, and no hook reports how many those are.
func (c *combinationCounts) hasPending() bool {
	if c.pendingCount == 0 || !c.call.kind.isBatch {
		return c.pendingCount > 0
	}
	return !c.isCanceled && c.ctx.Err() == nil
}

func newCombinationRun(t *testing.T, p *combinationProgram) *combinationRun {
	r := &combinationRun{combinationProgram: p, t: t, startTime: time.Now(), progressTime: time.Now()}
	r.pacedStartCounts = make([]int, len(p.limiterIntervals))
	r.violated = map[string]bool{}
	r.counts = map[string]*combinationCounts{}
	for _, c := range p.calls {
		r.counts[c.label] = &combinationCounts{call: c}
	}
	for index, interval := range p.limiterIntervals {
		r.limiters = append(r.limiters, newCombinationLimiter(interval, index == 0))
	}

	plugin := hooks.Hooks{BeforeExecute: r.recordStart, AfterExecute: r.recordEnd, Rejected: r.recordNeverRan, Dropped: r.recordDrop, LogsFailures: true}
	plugin.Deadlocked = func(d hooks.Deadlock) { r.reportViolation("termination", "the pool reports a deadlock: %+v", d) }
	if p.hasWorkerHook {
		plugin.WorkerStarted = func(hooks.Worker) {}
	}
	workers := executor.WithWorkers(p.sizing.core, p.sizing.max)
	if p.sizing.isPerTask {
		workers = executor.PerTask(p.sizing.max)
	}
	opts := []executor.Option{workers, executor.WithQueue(p.sizing.queueSize, p.policy), executor.WithEagerGrowth(p.sizing.isEager), executor.WithHooks(plugin)}
	if p.retryLimit > 0 {
		opts = append(opts, executor.WithMaxPendingRetries(p.retryLimit))
	}
	r.pool = newPool(t, opts...)
	return r
}

// startTraffic starts the unrelated tasks, which continue until ctx is done.
func (r *combinationRun) startTraffic(ctx context.Context, goroutines *sync.WaitGroup) {
	if r.hasLongTask {
		opts := []executor.TaskOption{executor.Named(combinationLongTaskLabel)}
		if r.longTaskHasKey {
			opts = append(opts, r.makeKeyOption(0))
		}
		r.checkNoError(r.pool.Execute(ctx, func(context.Context) error {
			r.runComputation(func() { <-ctx.Done() })
			return nil
		}, opts...))
	}
	opts := []executor.TaskOption{executor.Named(combinationTrafficLabel)}
	if r.hasOutage {
		opts = append(opts, executor.Retry(executor.Backoff{Attempts: 4}))
	}
	callBackend := func(context.Context) error {
		if r.isBackendDown.Load() {
			return executor.RetryAfter(errCombinationRetryable, 10*combinationTick)
		}
		return nil
	}
	if r.hasSeries {
		_, err := r.pool.Repeat(ctx, executor.FixedRate(0, 50*combinationTick), callBackend, opts...)
		r.checkNoError(err)
	}
	task := func(ctx context.Context) (int, error) {
		r.computeFor(3 * combinationTick)
		return 0, callBackend(ctx)
	}
	opts = append(opts, executor.Priority(r.producerLevel))
	for range r.producerCount {
		goroutines.Go(func() {
			for ctx.Err() == nil {
				f, err := executor.Submit(ctx, r.pool, task, opts...)
				if err == nil {
					_, err = f.Get(ctx)
				}
				if err != nil {
					time.Sleep(3 * combinationTick)
				}
			}
		})
	}
}

// startClients starts the program's clients and events.
func (r *combinationRun) startClients(ctx context.Context, goroutines *sync.WaitGroup) {
	startGoroutine := func(f func()) {
		r.activeCount.Add(1)
		goroutines.Go(func() {
			defer r.activeCount.Add(-1)
			f()
		})
	}
	for _, calls := range r.clients {
		startGoroutine(func() { r.runCalls(ctx, calls, time.Sleep) })
	}
	for _, event := range r.events {
		startGoroutine(func() {
			time.Sleep(event.offset)
			event.apply(r)
		})
	}
}

func (r *combinationRun) runCalls(ctx context.Context, calls []*combinationCall, wait func(time.Duration)) {
	for _, c := range calls {
		wait(c.preDelay)
		r.runCall(ctx, c)
	}
}

func (r *combinationRun) runCall(ctx context.Context, c *combinationCall) {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	if c.cancelAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(c.cancelAfter, cancel).Stop()
	}
	r.mu.Lock()
	r.counts[c.label].ctx = ctx
	r.mu.Unlock()
	for _, err := range c.kind.run(ctx, r, c) {
		r.checkCallError(ctx, c, err)
	}
}

func (r *combinationRun) makeKeyOption(key int) executor.TaskOption {
	return executor.Limit(string(rune('a'+key)), r.keyLimits[key])
}

func (r *combinationRun) makeOptions(c *combinationCall) []executor.TaskOption {
	opts := []executor.TaskOption{executor.Named(c.label), executor.Priority(c.level)}
	if c.key >= 0 {
		opts = append(opts, r.makeKeyOption(c.key))
	}
	if c.limiter >= 0 {
		opts = append(opts, executor.Paced(r.limiters[c.limiter]))
	}
	if c.attemptCount > 1 {
		opts = append(opts, executor.Retry(executor.Backoff{Attempts: c.attemptCount}))
	}
	if c.hasCallback {
		opts = append(opts, executor.OnComplete(func(ctx context.Context, err error) { r.runCallback(ctx, c, err) }))
	}
	return opts
}

func (r *combinationRun) makeTask(task *combinationTask) executor.Task {
	return func(ctx context.Context) error { return r.runAttempt(ctx, task) }
}

func (r *combinationRun) makeFunction(task *combinationTask) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return 0, r.runAttempt(ctx, task) }
}

// markAllSubmitted marks all tasks of c as submitted, and returns their functions.
func (r *combinationRun) markAllSubmitted(c *combinationCall) (functions []func(context.Context) (int, error)) {
	for _, task := range c.tasks {
		r.markSubmitted(task)
		functions = append(functions, r.makeFunction(task))
	}
	return functions
}

// runAttempt is the function of every task of the program.
func (r *combinationRun) runAttempt(ctx context.Context, task *combinationTask) error {
	attempt := executor.Attempt(ctx)
	if attempt == 1 {
		r.markStarted(task)
	}
	r.checkToken(task.call)
	r.computeFor(task.duration)
	if attempt <= task.call.failureCount || r.isBackendDown.Load() && !task.call.kind.hasNoOptions {
		return executor.RetryAfter(errCombinationRetryable, task.call.backoff)
	}
	r.runCalls(ctx, task.calls, r.computeFor)
	if task.fails {
		return executor.Permanent(errCombinationTask)
	}
	return nil
}

// runCallback is the OnComplete function of c's tasks. It takes time only where it follows a call of the
// function. After a drop or an abandoned attempt, it runs on whichever goroutine has caused that.
func (r *combinationRun) runCallback(ctx context.Context, c *combinationCall, err error) {
	wasDropped := matchesNeverRan(err)
	followsFunction := !wasDropped && !isNotRetried(err)
	r.mu.Lock()
	counts := r.counts[c.label]
	makesCalls := followsFunction && !counts.hasMadeCallbackCalls
	counts.hasMadeCallbackCalls = counts.hasMadeCallbackCalls || makesCalls
	r.mu.Unlock()

	if followsFunction {
		r.computeFor(c.callbackDuration)
	}
	if makesCalls {
		r.runCalls(ctx, c.callbackCalls, r.computeFor)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if wasDropped {
		counts.droppedCallbackCount++
		return
	}
	counts.finishedCallbackCount++
	counts.completingCount--
}

// matchesNeverRan reports whether err indicates that its task's function was not called.
func matchesNeverRan(err error) bool {
	return errors.Is(err, executor.ErrFull) || errors.Is(err, executor.ErrDropped) || errors.Is(err, executor.ErrClosed)
}

// isNotRetried reports whether err indicates that a further attempt was prevented.
func isNotRetried(err error) bool { return err != nil && strings.Contains(err.Error(), "not retried") }

func (r *combinationRun) computeFor(d time.Duration) { r.runComputation(func() { time.Sleep(d) }) }

func (r *combinationRun) runComputation(f func()) {
	r.mu.Lock()
	r.computingCount++
	r.checkConcurrencyLocked()
	r.mu.Unlock()
	f()
	r.mu.Lock()
	r.computingCount--
	r.mu.Unlock()
}

func (r *combinationRun) advanceSequenceLocked() int {
	r.sequence++
	return r.sequence
}

// markSubmitted is called before the call that submits task.
func (r *combinationRun) markSubmitted(task *combinationTask) {
	r.mu.Lock()
	defer r.mu.Unlock()
	task.submitSequence = r.advanceSequenceLocked()
	counts := r.counts[task.call.label]
	counts.pendingCount++
	counts.dueTime = time.Now().Add(task.call.delay)
}

// markAccepted is called after that call, if it does not wait for the task.
func (r *combinationRun) markAccepted(task *combinationTask) {
	r.mu.Lock()
	defer r.mu.Unlock()
	task.acceptSequence = r.advanceSequenceLocked()
}

func (r *combinationRun) markStarted(task *combinationTask) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if task.startSequence != 0 {
		r.reportViolationLocked("accounting", "task %d of %q has started twice", task.index, task.call.label)
	}
	task.startSequence = r.advanceSequenceLocked()
	task.startTime = time.Now()
}

func (r *combinationRun) recordStart(ctx context.Context, info hooks.TaskInfo) context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attemptCount++
	if info.Attempt > 1 {
		r.pendingRetryCount--
	}
	if info.Worker.ID == 0 {
		r.workerlessCount++
	}
	counts := r.counts[info.Label]
	if counts == nil {
		if r.wasStartable && info.Worker.ID != 0 {
			r.overtakingCount++
		}
		return ctx
	}
	counts.removeWaiting(info)
	counts.runningCount++
	r.recordProgressLocked()
	r.checkKeyLimitLocked(counts.call.key)
	return ctx
}

func (r *combinationRun) recordEnd(ctx context.Context, info hooks.TaskInfo, result hooks.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if info.Worker.ID == 0 {
		r.workerlessCount--
	}
	if result.Retry {
		r.pendingRetryCount++
	}
	counts := r.counts[info.Label]
	if counts == nil {
		return
	}
	counts.runningCount--
	r.recordProgressLocked()
	if result.Retry {
		counts.backoffCount++
		counts.retryTime = time.Now().Add(counts.call.backoff)
		return
	}
	r.checkLastAttemptLocked(ctx, counts, info.Attempt, result.Err)
	counts.recordOutcome(result.Err)
	counts.finishedCount++
	if counts.call.hasCallback {
		counts.completingCount++
	}
}

func (r *combinationRun) recordDrop(ctx context.Context, info hooks.TaskInfo, failure hooks.Failure) {
	r.recordNeverRan(ctx, info, failure)
	r.mu.Lock()
	defer r.mu.Unlock()
	if info.Attempt > 1 {
		r.reportViolationLocked("retries", "attempt %d of %q was dropped: %v", info.Attempt, info.Label, failure.Err)
	}
	if counts := r.counts[info.Label]; counts != nil {
		counts.droppedCount++
	}
}

// recordNeverRan records a task that is rejected or dropped.
func (r *combinationRun) recordNeverRan(_ context.Context, info hooks.TaskInfo, failure hooks.Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if counts := r.counts[info.Label]; counts != nil {
		counts.removeWaiting(info)
		counts.recordOutcome(failure.Err)
	}
}

func (r *combinationRun) recordProgressLocked() {
	r.progressTime = time.Now()
	r.overtakingCount = 0
}

func (c *combinationCounts) removeWaiting(info hooks.TaskInfo) {
	if info.Attempt > 1 {
		c.backoffCount--
	} else {
		c.pendingCount--
	}
}

func (c *combinationCounts) recordOutcome(err error) {
	kind := c.call.kind
	c.isCanceled = c.isCanceled || err != nil && kind.isCanceledByFailure || err == nil && kind.isCanceledBySuccess
}
