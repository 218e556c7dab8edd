package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// Submitters of every kind, cancels, Tune, timers, readers and both shutdowns
// race on one pool. A seed determines the operations of each, but not their timing.
func TestPool_EveryTaskHasOneOutcomeUnderRaces(t *testing.T) {
	runAtEachParallelism(t, func(t *testing.T) {
		var submittedCount uint64
		var coverage stressCoverage
		for seed := range uint64(selectSize(300, 50_000)) {
			sr := newStressRun(t, seed)
			sr.coverage = &coverage
			stop := startWatchdog(fmt.Sprint("the run with seed ", seed), sr.pool)
			submittedCount += sr.run()
			stop()
			if t.Failed() {
				t.Fatalf("failed with seed %d", seed)
			}
		}
		onCallerCount, exitCount, cycleCount := coverage.onCallerCount.Load(), coverage.callerExitCount.Load(), coverage.keyCycleCount.Load()
		t.Logf("%d tasks; %d ran on their caller in a worker's slot, and %d of those called Goexit; %d waits ended in a key cycle",
			submittedCount, onCallerCount, exitCount, cycleCount)
		if exitCount == 0 || cycleCount == 0 || coverage.abandonedCount.Load() == 0 {
			t.Error("expected a Goexit on a caller, a key cycle and an abandoned retry")
		}
	})
}

const (
	submitterCount = 4
	submitCount    = 30 // per submitter
	maxWorkers     = 4
)

// A stressRun is the state of the test for one pool.
type stressRun struct {
	t                    *testing.T
	seed                 uint64
	pool                 *executor.Pool
	delegate             *executor.Pool // what pool wraps, if that is a pool
	isWrapped            bool
	isObserved           bool
	hasSchedulingOptions bool            // tasks may have keys, priorities, a limiter and retries, and the pool may pause
	holderCounts         [2]atomic.Int32 // by key: functions and callbacks that are running
	callerRuns           bool            // the policy, or the delegate, may run tasks on their submitters
	hasWorkerHook        bool            // it has a WorkerStarted hook, so no caller runs a task in a worker's slot
	isSynchronous        bool            // most callers wait for their tasks and workers are not reaped, so one is often idle
	coverage             *stressCoverage

	records                    [submitterCount * submitCount * 8]taskRecord
	recordCount                atomic.Int32
	activeCount                atomic.Int32  // tasks running and not waiting for another
	startedCount, stoppedCount atomic.Uint64 // calls of the worker hooks
	isTerminated               atomic.Bool
}

// stressCoverage counts the rare events of all runs.
type stressCoverage struct {
	onCallerCount   atomic.Int32 // tasks that ran on their caller, in a worker's slot
	callerExitCount atomic.Int32 // those of them that called Goexit
	keyCycleCount   atomic.Int32
	abandonedCount  atomic.Uint64 // attempts that failed without calling the function
}

// A taskRecord has the events of one task.
type taskRecord struct {
	startCount, returnCount atomic.Int32
	mustNotStart            atomic.Bool // the pool has reported that it will never start

	hasRetry       bool
	hasCallback    bool // OnComplete
	callbackCount  atomic.Int32
	submitterID    atomic.Pointer[string] // of the goroutine, while that is inside the call that submits it
	hasEndedCaller atomic.Bool            // by Goexit

	submitKind submitKind
	err        error // of the submit
	future     *executor.Future[int]
	series     *executor.Series

	mu     sync.Mutex
	events []string
}

func (record *taskRecord) countEvents(prefixes ...string) (n int) {
	record.mu.Lock()
	defer record.mu.Unlock()
	for _, h := range record.events {
		if slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(h, p) }) {
			n++
		}
	}
	return n
}

func drawFrom[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func drawShortDuration(r *rand.Rand) time.Duration {
	return time.Duration(r.IntN(3)*r.IntN(50)) * time.Microsecond
}

func newStressRun(t *testing.T, seed uint64) *stressRun {
	r := rand.New(rand.NewPCG(seed, 0))
	sr := &stressRun{t: t, seed: seed, isWrapped: r.IntN(6) == 0, isObserved: r.IntN(3) > 0, callerRuns: r.IntN(4) == 0, hasSchedulingOptions: r.IntN(2) == 0}
	sr.hasWorkerHook = sr.isObserved && r.IntN(2) == 0
	sr.isSynchronous = r.IntN(3) == 0
	opts := []executor.Option{executor.WithUnreadAfter(drawShortDuration(r))}
	if r.IntN(3) == 0 {
		opts = append(opts, executor.WithMaxPendingRetries(1))
	}
	if sr.isObserved {
		opts = append(opts, executor.WithHooks(sr.newPlugins()...))
	}
	if !sr.isWrapped {
		sr.pool = newPool(t, append(opts, sr.drawSizingOptions(r)...)...)
		return sr
	}
	submit := func(f func()) error { go f(); return nil }
	if sr.callerRuns {
		submit = func(f func()) error { f(); return nil }
	} else if r.IntN(3) > 0 {
		sr.delegate = newPool(t, executor.WithWorkers(2, 2), executor.WithQueue(r.IntN(50), drawFrom(r, executor.Block, executor.Abort)))
		submit = sr.delegate.Go
	}
	var err error
	if sr.pool, err = executor.Wrap("conformance", submit, opts...); err != nil {
		t.Fatal(err)
	}
	return sr
}

// drawSizingOptions returns options that are valid regardless of earlier options.
func (sr *stressRun) drawSizingOptions(r *rand.Rand) []executor.Option {
	maximum, policy := 1+r.IntN(maxWorkers), drawFrom(r, policies...)
	if policy == executor.CallerRuns && !sr.callerRuns {
		policy = executor.Block
	}
	queue := drawFrom(r, 0, 1, 2, 8, 100)
	if policy == executor.DiscardOldest {
		queue++
	}
	opts := []executor.Option{executor.PerTask(maximum)}
	if r.IntN(6) > 0 {
		opts = append(opts, executor.Fixed(maximum), executor.WithWorkers(r.IntN(maximum+1), maximum), executor.WithEagerGrowth(r.IntN(3) == 0))
	}
	keepAlive := drawShortDuration(r)
	if sr.isSynchronous {
		keepAlive = time.Minute
	}
	return append(opts, executor.WithQueue(queue, policy), executor.WithKeepAlive(keepAlive),
		executor.WithCoreTimeout(r.IntN(2) == 0), executor.WithMaxWait(drawFrom(r, 0, 0, drawShortDuration(r))))
}

func (sr *stressRun) newPlugins() []hooks.Plugin {
	checkBeforeTermination := func(event string) {
		if sr.isTerminated.Load() && event != "rejected:closed" {
			sr.t.Errorf("%s after Terminated", event)
		}
	}
	plugins := []hooks.Plugin{
		newTaskHooks(func(id int, event string) {
			record := &sr.records[id]
			record.mu.Lock()
			record.events = append(record.events, event)
			record.mu.Unlock()
			if id%8 == 0 {
				runtime.Gosched()
			}
			checkBeforeTermination(event)
		}),
		hooks.Hooks{
			WorkerStopped: func(hooks.Worker, hooks.Stop) {
				runtime.Gosched()
				sr.stoppedCount.Add(1)
			},
			Tuned:         func(_, _ hooks.Settings) { checkBeforeTermination("Tuned") },
			ShutdownBegan: func(hooks.Stats) { runtime.Gosched(); checkBeforeTermination("ShutdownBegan") },
			Terminated: func(s hooks.Stats) {
				startedCount, stoppedCount := sr.startedCount.Load(), sr.stoppedCount.Load()
				if sr.isTerminated.Swap(true) || stoppedCount != s.Started || sr.hasWorkerHook && startedCount != s.Started || s.Workers+countUnfinished(s) != 0 {
					sr.t.Errorf("Terminated twice, or after %d WorkerStarted and %d WorkerStopped calls with %+v", startedCount, stoppedCount, s)
				}
			},
		},
	}
	if !sr.hasWorkerHook {
		return plugins
	}
	return append(plugins, hooks.Hooks{WorkerStarted: func(hooks.Worker) {
		sr.startedCount.Add(1)
		runtime.Gosched()
	}})
}

// run returns how many tasks were submitted.
func (sr *stressRun) run() uint64 {
	// submitsDone[n] is closed when n calls of submitRandom have ended.
	var submitsDone [submitterCount*submitCount + 1]chan struct{}
	for i := range submitsDone {
		submitsDone[i] = make(chan struct{})
	}
	close(submitsDone[0])
	waitForSubmits := func(n int) { <-submitsDone[min(n, submitterCount*submitCount)] }

	var doneCount atomic.Int32
	var wg sync.WaitGroup
	startGoroutine := func(stream uint64, f func(*rand.Rand)) { wg.Go(func() { f(rand.New(rand.NewPCG(sr.seed, stream))) }) }
	for i := range uint64(submitterCount) {
		startGoroutine(1+i, func(r *rand.Rand) {
			for range submitCount {
				// A task may end the goroutine. Its ID is cheapest to get while its stack is short.
				runConcurrently(1, func() { sr.submitRandom(r, getGoroutineID()) })
				close(submitsDone[doneCount.Add(1)])
			}
		})
	}
	startGoroutine(10, func(r *rand.Rand) {
		for n := 0; n < len(submitsDone) && !sr.isWrapped; n += 1 + r.IntN(40) {
			waitForSubmits(n)
			if err := sr.pool.Tune(sr.drawSizingOptions(r)...); err != nil && classifyError(err) != "closed" {
				sr.t.Error(err)
			}
			if sr.hasSchedulingOptions && sr.pool.Pause() == nil {
				time.Sleep(drawShortDuration(r))
				sr.pool.Resume()
			}
			if r.IntN(4) == 0 {
				sr.pool.Prestart()
			}
		}
	})
	startGoroutine(11, func(r *rand.Rand) {
		var last hooks.Stats
		for n := range r.IntN(2) * len(submitsDone) {
			waitForSubmits(n)
			if n%32 == 31 {
				_, _ = sr.pool.WaitRoom(canceledCtx) // which exempts the next submits from shares and the retry limit
			}
			s := sr.pool.Snapshot(r.IntN(4)).Stats
			checkStatsMonotonic(sr.t, last, s)
			last = s
		}
	})
	startGoroutine(12, func(r *rand.Rand) {
		waitForSubmits(r.IntN(2 * len(submitsDone)))
		_ = drawFrom(r, sr.pool.Shutdown, sr.pool.Drain)(drawFrom(r, canceledCtx, backgroundCtx))
	})
	startGoroutine(13, func(r *rand.Rand) {
		waitForSubmits(r.IntN(2 * len(submitsDone)))
		if r.IntN(2) == 0 {
			return
		}
		for _, u := range sr.pool.ShutdownNow() {
			if id, err := strconv.Atoi(u.Info.Label); err == nil && u.Info.Attempt <= 1 {
				sr.records[id].mustNotStart.Store(true)
			}
		}
	})
	wg.Wait()
	<-sr.pool.Terminated()
	if sr.delegate != nil {
		checkNoError(sr.t, sr.delegate.Close())
	}
	return sr.verifyRecords()
}

// checkStatsMonotonic checks two snapshots of Stats, taken in that order.
func checkStatsMonotonic(t testing.TB, before, after hooks.Stats) {
	previous, current := reflect.ValueOf(before), reflect.ValueOf(after)
	for i := range current.NumField() {
		if f := current.Field(i); f.CanUint() && f.Uint() < previous.Field(i).Uint() || f.CanInt() && f.Int() < 0 {
			t.Errorf("%s went from %v to %v", current.Type().Field(i).Name, previous.Field(i), f)
		}
	}
	if after.Succeeded > after.Submitted || after.Running > after.Workers && !after.Settings.Wrapped {
		t.Errorf("Succeeded exceeds Submitted, or Running exceeds Workers: %+v", after)
	}
}

// newTask returns a task that updates its own record, and has a random behavior. If hasKeyedAncestor,
// a task with a key has submitted it, directly or through other tasks.
func (sr *stressRun) newTask(r *rand.Rand, k submitKind, hasKeyedAncestor bool) (*taskRecord, submission) {
	id := int(sr.recordCount.Add(1)) - 1
	record := &sr.records[id]
	record.submitKind = k
	behavior, yieldCount := drawFrom(r, "succeed", "succeed", drawFrom(r, taskBehaviors...)), r.IntN(3)
	s := submission{delay: drawShortDuration(r), opts: []executor.TaskOption{executor.Named(strconv.Itoa(id))}}
	s.cadence = drawFrom(r, executor.FixedRate, executor.FixedDelay)(drawShortDuration(r), 100*time.Microsecond)
	if r.IntN(4) == 0 {
		s.opts = append(s.opts, drawFrom(r, executor.Attached(), executor.Timeout(drawShortDuration(r))))
	}
	key := -1
	if sr.hasSchedulingOptions && k.name != "Go" && slices.Contains(submitKinds, k) {
		s.opts, key = sr.appendSchedulingOptions(s.opts, r, record)
	}
	record.hasCallback = k.name != "Go" && slices.Contains(submitKinds, k) && r.IntN(3) == 0
	if record.hasCallback {
		s.opts = append(s.opts, executor.OnComplete(func(_ context.Context, err error) {
			if key >= 0 && !errors.Is(err, executor.ErrDropped) { // so it still has the permit of its first attempt
				defer sr.addKeyHolder(key)()
			}
			runtime.Gosched()
			if record.startCount.Load() != record.returnCount.Load() || isClosed(sr.pool.Terminated()) {
				sr.t.Errorf("OnComplete of task %d was called while it was running, or after termination", id)
			}
			record.callbackCount.Add(1)
		}))
	}
	var child func(context.Context)
	if !k.isSeries && !sr.isWrapped && (r.IntN(8) == 0 || key >= 0 && r.IntN(3) == 0) {
		r := rand.New(rand.NewPCG(r.Uint64(), 0))
		child = func(ctx context.Context) {
			sr.submit(ctx, r, getGoroutineID(), drawFrom(r, submitKinds...), hasKeyedAncestor || key >= 0)
		}
	}
	s.fn = func(ctx context.Context) error {
		if key >= 0 {
			defer sr.addKeyHolder(key)()
		}
		if record.startCount.Add(1) != record.returnCount.Load()+1 || isClosed(sr.pool.Terminated()) {
			sr.t.Errorf("task %d started while it was running, or after termination", id)
		}
		defer record.returnCount.Add(1)
		if n := sr.activeCount.Add(1); n > maxWorkers && !sr.isWrapped && !sr.callerRuns {
			sr.t.Errorf("%d tasks are running", n)
		}
		for range yieldCount {
			_ = ctx.Done()
			runtime.Gosched()
		}
		sr.activeCount.Add(-1)
		isOnCaller := sr.checkGoroutine(record)
		exitsCaller := isOnCaller // if child does not return
		defer func() {
			if exitsCaller {
				record.hasEndedCaller.Store(true)
			}
		}()
		if child != nil && executor.Attempt(ctx) == 1 {
			child(ctx)
		}
		exitsCaller = isOnCaller && behavior == "goexit"
		if exitsCaller && !sr.callerRuns {
			sr.coverage.callerExitCount.Add(1)
		}
		return finishTask(ctx, behavior)
	}
	return record, s
}

// addKeyHolder counts a function or a callback that holds a permit of key, until remove is called.
func (sr *stressRun) addKeyHolder(key int) (remove func()) {
	if n := sr.holderCounts[key].Add(1); int(n) > 1+key {
		sr.t.Errorf("%d tasks of a key with the limit %d are running", n, 1+key)
	}
	return func() { sr.holderCounts[key].Add(-1) }
}

// checkGoroutine reports whether the task of record is running inside the call that submits it.
func (sr *stressRun) checkGoroutine(record *taskRecord) (isOnCaller bool) {
	id := record.submitterID.Load()
	isOnCaller = id != nil && *id == getGoroutineID()
	if isOnCaller && !sr.callerRuns {
		sr.coverage.onCallerCount.Add(1)
		if sr.hasWorkerHook || !record.submitKind.waitsForResult {
			sr.t.Errorf("a task of %s ran on its caller, with hasWorkerHook = %v", record.submitKind.name, sr.hasWorkerHook)
		}
	}
	return isOnCaller
}

// callAsSubmitter calls submit, which submits the tasks of records and may be ended by their Goexit.
func (sr *stressRun) callAsSubmitter(goroutineID string, records []*taskRecord, submit func()) {
	hasReturned := false
	for _, record := range records {
		record.submitterID.Store(&goroutineID)
	}
	defer func() {
		hasExited := false
		for _, record := range records {
			record.submitterID.Store(nil)
			hasExited = hasExited || record.hasEndedCaller.Load()
			if !hasReturned && record.returnCount.Load() != record.startCount.Load() && record.submitKind.waitsForResult {
				sr.t.Errorf("Goexit ended %s before one of its tasks", record.submitKind.name)
			}
		}
		if hasReturned == hasExited {
			sr.t.Errorf("%s: hasReturned = %v, and a task has called Goexit on it = %v", records[0].submitKind.name, hasReturned, hasExited)
		}
	}()
	submit()
	hasReturned = true
}

// checkKeyCycle checks the error of a wait. Only a caller with a keyed ancestor can close a cycle of keys.
func (sr *stressRun) checkKeyCycle(err error, hasKeyedAncestor bool) {
	if err == nil || !strings.Contains(err.Error(), "deadlock:") {
		return
	}
	sr.coverage.keyCycleCount.Add(1)
	if !hasKeyedAncestor {
		sr.t.Errorf("a caller with no keyed ancestor received %v", err)
	}
}

// appendSchedulingOptions appends random scheduling options. The limit of key, unless that is -1, is key+1.
func (sr *stressRun) appendSchedulingOptions(opts []executor.TaskOption, r *rand.Rand, record *taskRecord) (_ []executor.TaskOption, key int) {
	record.hasRetry = r.IntN(3) == 0
	if record.hasRetry {
		opts = append(opts, executor.Retry(executor.Backoff{Attempts: 3, First: drawShortDuration(r)}))
	}
	if sr.isWrapped {
		return opts, -1
	}
	if r.IntN(5) == 0 {
		opts = append(opts, executor.Paced(flakyLimiter{}))
	}
	key = r.IntN(len(sr.holderCounts)+1) - 1
	if key >= 0 {
		opts = append(opts, executor.Limit(strconv.Itoa(key), 1+key))
	}
	return append(opts, executor.Priority(drawFrom(r, executor.Normal, executor.Low, executor.High))), key
}

// flakyLimiter is a limiter that sometimes fails.
type flakyLimiter struct{}

func (flakyLimiter) Wait(context.Context) error {
	runtime.Gosched()
	if rand.IntN(8) == 0 {
		return errInjected
	}
	return nil
}

// submitRandom submits one task or a batch, under a context that may end at any time.
func (sr *stressRun) submitRandom(r *rand.Rand, goroutineID string) {
	ctx := backgroundCtx
	if r.IntN(4) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, drawShortDuration(r))
		defer cancel()
	}
	switch {
	case r.IntN(16) == 0:
		sr.submitBatch(ctx, r, goroutineID)
	case sr.isSynchronous && r.IntN(8) > 0:
		waitingKinds := slices.DeleteFunc(slices.Clone(submitKinds), func(k submitKind) bool { return !k.waitsForResult })
		sr.submit(ctx, r, goroutineID, drawFrom(r, waitingKinds...), false)
	default:
		sr.submit(ctx, r, goroutineID, drawFrom(r, submitKinds[0], submitKinds[1], submitKinds[2], drawFrom(r, submitKinds...)), false)
	}
}

func (sr *stressRun) submit(ctx context.Context, r *rand.Rand, goroutineID string, k submitKind, hasKeyedAncestor bool) {
	record, s := sr.newTask(r, k, hasKeyedAncestor)
	s.ctx = ctx
	sr.callAsSubmitter(goroutineID, []*taskRecord{record}, func() { record.future, record.series, record.err = k.submit(sr.pool, s) })
	sr.checkKeyCycle(record.err, hasKeyedAncestor)
	switch n := r.IntN(4); {
	case k.waitsForResult:
		sr.checkEnded(record)
	case record.err != nil:
		record.mustNotStart.Store(true)
	case record.series != nil && n < 2:
		record.series.Stop()
	case record.future != nil && n == 0:
		if record.future.Cancel() {
			record.mustNotStart.Store(true)
		}
	case record.future != nil && n == 1:
		_, err := record.future.Get(ctx)
		sr.checkKeyCycle(err, hasKeyedAncestor)
		if isClosed(record.future.Done()) {
			sr.checkEnded(record)
		}
	}
}

// checkEnded checks a task whose result has been returned.
func (sr *stressRun) checkEnded(record *taskRecord) {
	startCount := record.startCount.Load()
	if startCount == 0 {
		record.mustNotStart.Store(true)
	}
	if record.returnCount.Load() != startCount || sr.isObserved && record.countEvents("after") != record.countEvents("retry")+min(1, int(startCount)) {
		sr.t.Errorf("%s returned before its task or the hooks had", record.submitKind.name)
	}
	if record.hasCallback && startCount > 0 && record.callbackCount.Load() == 0 {
		sr.t.Errorf("%s returned before OnComplete had", record.submitKind.name)
	}
}

func (sr *stressRun) submitBatch(ctx context.Context, r *rand.Rand, goroutineID string) {
	name := drawFrom(r, "InvokeAll", "InvokeAny", "Group", "Map", "Completion")
	var records []*taskRecord
	var fns []func(context.Context) (int, error)
	for range 2 + r.IntN(6) {
		record, s := sr.newTask(r, submitKind{name: "a batch of " + name, waitsForResult: true}, false)
		records, fns = append(records, record), append(fns, func(ctx context.Context) (int, error) { return 0, s.fn(ctx) })
	}
	sr.callAsSubmitter(goroutineID, records, func() { sr.runBatch(ctx, name, fns) })
	for _, record := range records {
		if startCount := record.startCount.Load(); startCount == 0 {
			record.mustNotStart.Store(true)
		} else if record.returnCount.Load() != startCount {
			sr.t.Errorf("%s returned before one of its tasks", name)
		}
	}
}

func (sr *stressRun) runBatch(ctx context.Context, name string, fns []func(context.Context) (int, error)) {
	switch name {
	case "InvokeAll":
		_, _ = executor.InvokeAll(ctx, sr.pool, fns)
	case "InvokeAny":
		_, _ = executor.InvokeAny(ctx, sr.pool, fns)
	case "Group":
		g := executor.NewGroup(ctx, sr.pool)
		for _, fn := range fns {
			g.Go(func(ctx context.Context) error { _, err := fn(ctx); return err })
		}
		_ = g.Wait()
	case "Map":
		call := func(ctx context.Context, fn func(context.Context) (int, error)) (int, error) { return fn(ctx) }
		for _, err := range executor.Map(ctx, sr.pool, slices.Values(fns), call) {
			if err != nil {
				break
			}
		}
	case "Completion":
		c, acceptedCount := executor.NewCompletion[int](ctx, sr.pool), 0
		for _, fn := range fns {
			if _, err := c.Submit(fn); err == nil {
				acceptedCount++
			}
		}
		if actual := len(slices.Collect(c.All())); actual != acceptedCount {
			sr.t.Errorf("a Completion yielded %d of %d futures", actual, acceptedCount)
		}
	}
}

// verifyRecords checks every record of a pool that has terminated.
func (sr *stressRun) verifyRecords() uint64 {
	var callCount, abandonedCount uint64
	for id := range sr.records[:sr.recordCount.Load()] {
		record := &sr.records[id]
		callCount += uint64(record.startCount.Load())
		if record.hasRetry && sr.isObserved {
			abandonedCount += uint64(record.countEvents("before") - int(record.startCount.Load()))
		}
		if violation := sr.findViolation(record); violation != "" {
			sr.t.Errorf("task %d (%s, submit returned %v, started %d times, hooks %v) %s",
				id, record.submitKind.name, record.err, record.startCount.Load(), record.events, violation)
		}
	}
	s := sr.pool.Stats()
	attemptCount := s.Succeeded + s.Failed + s.Retried
	if !sr.isObserved && attemptCount > callCount { // only hooks observe an abandoned attempt, which fails after a retry
		abandonedCount = min(attemptCount-callCount, s.Retried, s.Failed)
	}
	sr.coverage.abandonedCount.Add(abandonedCount)
	if attemptCount != callCount+abandonedCount || countUnfinished(s)+s.Workers != 0 || s.Lost > s.Failed {
		sr.t.Errorf("%d tasks ran, but Stats is %+v", callCount, s)
	}
	return s.Submitted
}

func (sr *stressRun) findViolation(record *taskRecord) string {
	startCount, callbackCount := int(record.startCount.Load()), int(record.callbackCount.Load())
	attemptCount, completionCount := record.countEvents("after"), record.countEvents("dropped", "after")-record.countEvents("retry")
	switch {
	case startCount > 0 && record.mustNotStart.Load():
		return "ran after the pool reported that it never would"
	case !record.submitKind.isSeries && (startCount > 3 || startCount > 1 && !record.hasRetry):
		return "ran more than once"
	case record.series != nil && !isClosed(record.series.Done()):
		return "is a series that has not ended"
	case record.future != nil && !isClosed(record.future.Done()):
		return "has a future that is not done"
	case record.future != nil && (record.future.State() == executor.Dropped) != (startCount == 0):
		return "has a future that is " + string(record.future.State())
	case record.hasCallback && sr.isObserved && callbackCount != completionCount,
		record.hasCallback && !record.submitKind.isSeries && (callbackCount > 1 || startCount > 0 && callbackCount == 0),
		record.hasCallback && !record.submitKind.waitsForResult && (callbackCount > 0) != (record.err == nil):
		return fmt.Sprintf("has had %d OnComplete calls", callbackCount)
	case !sr.isObserved || record.submitKind.name == "Go" || !slices.Contains(submitKinds, record.submitKind):
		return "" // the hooks cannot identify the task
	case record.countEvents("before") != attemptCount || attemptCount < startCount || attemptCount > startCount+record.countEvents("retry"):
		return "has BeforeExecute or AfterExecute calls that do not match its attempts"
	case record.submitKind.isSeries:
		return ""
	}
	// A batch whose context is done submits nothing.
	neverSubmitted := record.submitKind.isBatchMember && record.err != nil && len(record.events) == 0
	failureCount, lostCount := record.countEvents("after:error", "after:panic")-record.countEvents("retry:error"), record.countEvents("lost")
	switch {
	case record.countEvents("rejected")+completionCount != 1 && !neverSubmitted:
		return "does not have exactly one outcome"
	case startCount > 0 && record.countEvents("dropped") > 0, attemptCount > startCount+1, attemptCount > startCount && record.countEvents("after:success") > 0:
		return "did not end as a failure when its retry was abandoned"
	case !record.submitKind.waitsForResult && !neverSubmitted && (record.countEvents("rejected") == 1) != (record.err != nil):
		return "was rejected to the hooks or the caller, but not both"
	case lostCount > startCount-record.countEvents("after:success"), lostCount < failureCount && record.submitKind.name == "Execute" && !record.hasCallback, lostCount > 0 && record.hasCallback:
		return "was lost the wrong number of times"
	}
	return ""
}
