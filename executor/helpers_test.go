package executor_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

var (
	bg      = context.Background()
	errTest = errors.New("test error")

	policies = []executor.Policy{
		executor.Block, executor.Abort, executor.CallerRuns, executor.Discard, executor.DiscardOldest,
	}

	// withoutDefaultLog disables the default log, and installs no hook function.
	withoutDefaultLog = executor.WithHooks(hooks.Hooks{LogsFailures: true})
)

// Slow tests call t.Parallel, unless they use process-wide state: the default logger,
// GOMAXPROCS, WallClockOffset, or measurements of memory and goroutines. That also runs them
// last, so the goroutines that they allocate do not slow the other tests' forced collections.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // many tests have tasks that are stuck
	m.Run()
}

// job is the function of a future.
type job = func(context.Context) (int, error)

// contextKey is the type of the tests' context keys.
type contextKey string

func noop()                                    {}
func succeed(context.Context) error            { return nil }
func fail(context.Context) error               { return errTest }
func returnOne(context.Context) (int, error)   { return 1, nil }
func returnError(context.Context) (int, error) { return 0, errTest }

// waitForCancel runs until its context ends.
func waitForCancel(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

// returnAfter returns a job that sleeps for d, even if its context ends, and returns v and
// err.
func returnAfter(d time.Duration, v int, err error) job {
	return func(context.Context) (int, error) {
		time.Sleep(d)
		return v, err
	}
}

// failIfCalled returns a job that fails the test if it runs.
func failIfCalled(t *testing.T) job {
	return func(context.Context) (int, error) {
		t.Error("a task ran unexpectedly")
		return 0, nil
	}
}

func toTask(fn job) executor.Task {
	return func(ctx context.Context) error {
		_, err := fn(ctx)
		return err
	}
}

func toJob(task executor.Task) job {
	return func(ctx context.Context) (int, error) { return 0, task(ctx) }
}

// runSynctest runs f as a subtest with a fake clock.
func runSynctest(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func forEachPolicy(t *testing.T, f func(*testing.T, executor.Policy)) {
	for _, policy := range policies {
		runSynctest(t, string(policy), func(t *testing.T) { f(t, policy) })
	}
}

// newPool returns a pool with no hook function and no default log.
func newPool(t *testing.T, opts ...executor.Option) *executor.Pool {
	t.Helper()
	return newPoolWithDefaultLog(t, append(opts, withoutDefaultLog)...)
}

// newPoolWithDefaultLog returns a pool with just the given options.
func newPoolWithDefaultLog(t *testing.T, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p, err := executor.New("test", opts...)
	require.NoError(t, err)
	return registerCleanupCheck(t, p)
}

// registerCleanupCheck stops p when the test ends, and checks that its final Stats count every
// task once.
func registerCleanupCheck(t *testing.T, p *executor.Pool) *executor.Pool {
	t.Cleanup(func() {
		p.ShutdownNow()
		require.NoError(t, p.Close())
		s := p.Stats()
		checkStatsInvariant(t, s)
		if s.State != hooks.StateTerminated || s.Workers != 0 || countUnfinished(s) != 0 {
			t.Errorf("after Close: %+v", s)
		}
	})
	return p
}

func countUnfinished(s hooks.Stats) int {
	return s.Running + s.Inline + s.Queued + s.Delayed + s.Blocked
}

func checkStatsInvariant(t *testing.T, s hooks.Stats) {
	t.Helper()
	if s.Submitted != s.Rejected+s.Dropped+s.Succeeded+s.Failed+uint64(countUnfinished(s)) {
		t.Errorf("Submitted is not the sum of finished and unfinished tasks: %+v", s)
	}
}

// fixedPoolOptions returns the options of a pool with a fixed number of workers.
func fixedPoolOptions(workerCount, queueSize int, policy executor.Policy, opts ...executor.Option) []executor.Option {
	return append(opts, executor.WithWorkers(workerCount, workerCount), executor.WithQueue(queueSize, policy))
}

// newLatch returns a function that blocks until open is called or the test ends.
func newLatch(t *testing.T) (wait, open func()) {
	ctx, cancel := context.WithCancel(t.Context())
	return func() { <-ctx.Done() }, cancel
}

// occupyWorkers submits n tasks that block. It returns a function that unblocks them and waits
// until every goroutine of the bubble is blocked.
func occupyWorkers(t *testing.T, p *executor.Pool, n int) (release func()) {
	t.Helper()
	wait, open := newLatch(t)
	for range n {
		require.NoError(t, p.Go(wait))
	}
	synctest.Wait()
	return func() {
		open()
		synctest.Wait()
	}
}

func submitJob(t *testing.T, p *executor.Pool, fn job, opts ...executor.TaskOption) *executor.Future[int] {
	t.Helper()
	f, err := executor.Submit(bg, p, fn, opts...)
	require.NoError(t, err)
	return f
}

func scheduleJob(t *testing.T, p *executor.Pool, d time.Duration, fn job, opts ...executor.TaskOption) *executor.Future[int] {
	t.Helper()
	f, err := executor.Schedule(bg, p, d, fn, opts...)
	require.NoError(t, err)
	return f
}

// requireResolved returns the error of a future that must be done already.
func requireResolved(t *testing.T, f *executor.Future[int]) error {
	t.Helper()
	if !isClosed(f.Done()) {
		t.Fatal("the future has not resolved")
	}
	_, err := f.Get(bg)
	return err
}

// startAsync calls f on a new goroutine, waits until it blocks or returns, and returns a
// channel for its error.
func startAsync(f func() error) <-chan error {
	c := make(chan error, 1)
	go func() { c <- f() }()
	synctest.Wait()
	return c
}

// requireBlocked checks that the call whose result c receives has not returned.
func requireBlocked(t *testing.T, c <-chan error) {
	t.Helper()
	synctest.Wait()
	if len(c) > 0 {
		t.Fatalf("the call returned %v, expected it to block", <-c)
	}
}

// requireReturned returns the error of a call that must return without the clock advancing.
func requireReturned(t *testing.T, c <-chan error) error {
	t.Helper()
	synctest.Wait()
	if len(c) == 0 {
		t.Fatal("the call is still blocked")
	}
	return <-c
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func newTimeoutContext(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	t.Cleanup(cancel)
	return ctx
}

func newCanceledContext() context.Context {
	ctx, cancel := context.WithCancel(bg)
	cancel()
	return ctx
}

func checkEqual[T any](t *testing.T, label string, got, expected T) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("%s = %+v, expected %+v", label, got, expected)
	}
}

func checkSlice[T comparable](t *testing.T, label string, got []T, expected ...T) {
	t.Helper()
	if !slices.Equal(got, expected) {
		t.Errorf("%s = %v, expected %v", label, got, expected)
	}
}

// checkErrorIs checks that err matches every target.
func checkErrorIs(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("got error %v, expected one that matches %q", err, target)
		}
	}
}

// requirePanicError checks that err has a *PanicError, and returns its value and stack.
func requirePanicError(t *testing.T, err error) (value any, stack string) {
	t.Helper()
	pe, ok := errors.AsType[*executor.PanicError](err)
	if !ok {
		t.Fatalf("got error %v, expected a *PanicError", err)
	}
	return pe.Value, string(pe.Stack)
}

func checkLoad(t *testing.T, p *executor.Pool, workers, running, queued int) {
	t.Helper()
	s := p.Stats()
	checkSlice(t, "workers, running, queued", []int{s.Workers, s.Running, s.Queued}, workers, running, queued)
	checkStatsInvariant(t, s)
}

// A syncSlice is a slice that goroutines can share.
type syncSlice[T any] struct {
	mu    sync.Mutex
	items []T
}

func (s *syncSlice[T]) add(v T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items = append(s.items, v)
}

func (s *syncSlice[T]) snapshot() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.items)
}

// A concurrencyTracker records the peak number of concurrent calls of track.
type concurrencyTracker struct {
	mu            sync.Mutex
	current, peak int
}

func (c *concurrencyTracker) track(fn func()) {
	c.add(1)
	defer c.add(-1)
	fn()
}

func (c *concurrencyTracker) add(delta int) (peak int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current += delta
	c.peak = max(c.peak, c.current)
	return c.peak
}

func (c *concurrencyTracker) getPeak() int { return c.add(0) }

// sleepOneSecond is a tracked task that takes one second.
func (c *concurrencyTracker) sleepOneSecond() { c.track(func() { time.Sleep(time.Second) }) }

// An event is one call of a hook.
type event struct {
	hook   string
	detail string // the reason or outcome
	ctx    context.Context
	task   hooks.TaskInfo
	err    error
	result hooks.Result
	stall  hooks.Stall
	stats  hooks.Stats
}

// A recorder is a plugin that stores every event.
type recorder struct{ syncSlice[event] }

func (r *recorder) Attach(hooks.Pool) (hooks.Hooks, error) {
	h := newHooksForAllEvents(r.add)
	h.LogsFailures = true
	return h, nil
}

// newHooksForAllEvents returns hooks that all call f.
func newHooksForAllEvents(f func(event)) hooks.Hooks {
	newFailureHook := func(hook string) func(context.Context, hooks.TaskInfo, hooks.Failure) {
		return func(ctx context.Context, task hooks.TaskInfo, reported hooks.Failure) {
			f(event{hook: hook, detail: string(reported.Reason), ctx: ctx, task: task, err: reported.Err})
		}
	}
	newStatsHook := func(hook string) func(hooks.Stats) {
		return func(s hooks.Stats) { f(event{hook: hook, stats: s}) }
	}
	return hooks.Hooks{
		BeforeExecute: func(ctx context.Context, task hooks.TaskInfo) context.Context {
			f(event{hook: "BeforeExecute", ctx: ctx, task: task})
			return ctx
		},
		AfterExecute: func(ctx context.Context, task hooks.TaskInfo, r hooks.Result) {
			f(event{hook: "AfterExecute", detail: string(r.Outcome), ctx: ctx, task: task, err: r.Err, result: r})
		},
		Saturated: func(ctx context.Context, task hooks.TaskInfo) {
			f(event{hook: "Saturated", ctx: ctx, task: task})
		},
		Stuck: func(ctx context.Context, task hooks.TaskInfo, s hooks.Stall) {
			f(event{hook: "Stuck", ctx: ctx, task: task, stall: s})
		},
		WorkerStarted: func(w hooks.Worker) {
			f(event{hook: "WorkerStarted", task: hooks.TaskInfo{Worker: w}})
		},
		WorkerStopped: func(w hooks.Worker, s hooks.Stop) {
			f(event{hook: "WorkerStopped", detail: string(s.Reason), task: hooks.TaskInfo{Worker: w}})
		},
		Tuned: func(before, after hooks.Settings) {
			f(event{hook: "Tuned", detail: fmt.Sprint(before.Max, " to ", after.Max)})
		},
		Overflowed: func(ctx context.Context, task hooks.TaskInfo) {
			f(event{hook: "Overflowed", ctx: ctx, task: task})
		},
		Deadlocked: func(hooks.Deadlock) { f(event{hook: "Deadlocked"}) },
		ShutdownDelayed: func(s hooks.Stats, dueIn time.Duration) {
			f(event{hook: "ShutdownDelayed", detail: dueIn.String(), stats: s})
		},
		Rejected:         newFailureHook("Rejected"),
		Dropped:          newFailureHook("Dropped"),
		Lost:             newFailureHook("Lost"),
		ShutdownBegan:    newStatsHook("ShutdownBegan"),
		ShutdownTimedOut: newStatsHook("ShutdownTimedOut"),
		Terminated:       newStatsHook("Terminated"),
	}
}

// newRecordedPool returns a pool and the events of its hooks.
func newRecordedPool(t *testing.T, opts ...executor.Option) (*executor.Pool, *recorder) {
	t.Helper()
	r := new(recorder)
	return newPoolWithDefaultLog(t, append(opts, executor.WithHooks(r))...), r
}

func (r *recorder) filterEvents(hook string) []event {
	return slices.DeleteFunc(r.snapshot(), func(e event) bool { return e.hook != hook })
}

// requireSingleEvent returns the one event of a hook.
func (r *recorder) requireSingleEvent(t *testing.T, hook string) event {
	t.Helper()
	events := r.filterEvents(hook)
	if len(events) != 1 {
		t.Fatalf("%s was called %d times, expected once", hook, len(events))
	}
	return events[0]
}

// checkEvents checks the reasons or outcomes with which a hook was called.
func (r *recorder) checkEvents(t *testing.T, hook string, details ...string) {
	t.Helper()
	var got []string
	for _, e := range r.filterEvents(hook) {
		got = append(got, e.detail)
	}
	checkSlice(t, hook, got, details...)
}

// scaleCount returns full, or a fiftieth of it under -short or -race.
func scaleCount(full int) int {
	if testing.Short() || raceEnabled {
		return full / 50
	}
	return full
}

// measureLiveBytes returns the size of the reachable heap and of all stacks.
func measureLiveBytes() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

// A runCounter counts the runs of its tasks.
type runCounter struct{ atomic.Int32 }

func (c *runCounter) increment() { c.Add(1) }

func (c *runCounter) countRun(context.Context) (int, error) { return int(c.Add(1)), nil }

func (c *runCounter) checkCount(t *testing.T, expected int) {
	t.Helper()
	checkEqual(t, "runs", int(c.Load()), expected)
}

// checkAtMost checks an upper bound. It logs the value either way, for go test -v.
func checkAtMost[T cmp.Ordered](t *testing.T, label string, got, limit T) {
	t.Helper()
	t.Logf("%s = %v, expected at most %v", label, got, limit)
	if got > limit {
		t.Fail()
	}
}

// checkContains checks that text has every substring.
func checkContains(t *testing.T, label, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("%s does not contain %q:\n%s", label, substring, text)
		}
	}
}

// forEachTraffic runs f in a bubble twice. In the second run, addTraffic starts a series on
// its pool, so a rule that waits for the whole pool to stall never applies.
func forEachTraffic(t *testing.T, name string, f func(t *testing.T, addTraffic func(*executor.Pool))) {
	runSynctest(t, name+"/no traffic", func(t *testing.T) {
		f(t, func(*executor.Pool) {})
	})
	runSynctest(t, name+"/with a series", func(t *testing.T) {
		f(t, func(p *executor.Pool) { startSeries(t, p, executor.FixedRate(0, 500*time.Millisecond), succeed) })
	})
}

// startProducer submits task in a loop until p rejects it, and returns when that loop is blocked.
func startProducer(p *executor.Pool, task executor.Task, opts ...executor.TaskOption) {
	go func() {
		for p.Execute(bg, task, opts...) == nil {
			continue
		}
	}()
	synctest.Wait()
}

// measureInvoke returns how long Invoke takes for a task that returns immediately.
func measureInvoke(t *testing.T, p *executor.Pool, opts ...executor.TaskOption) time.Duration {
	t.Helper()
	startTime := time.Now()
	require.NoError(t, invokeEach(newTimeoutContext(t, time.Hour), p, []job{returnOne}, opts...))
	return time.Since(startTime)
}

// invokeEach is a batchFunc that calls Invoke for one job after another.
func invokeEach(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) error {
	for _, fn := range jobs {
		if _, err := executor.Invoke(ctx, p, fn, opts...); err != nil {
			return err
		}
	}
	return nil
}

// submitAndGet is a batchFunc that calls Submit for every job, and then Get for every future.
func submitAndGet(ctx context.Context, p *executor.Pool, jobs []job, opts ...executor.TaskOption) error {
	var futures []*executor.Future[int]
	for _, fn := range jobs {
		f, err := executor.Submit(ctx, p, fn, opts...)
		if err != nil {
			return err
		}
		futures = append(futures, f)
	}
	for _, f := range futures {
		if _, err := f.Get(ctx); err != nil {
			return err
		}
	}
	return nil
}

// waitingCalls are all calls that submit tasks and wait for them.
var waitingCalls = func() map[string]batchFunc {
	calls := maps.Clone(batches)
	calls["Invoke"] = invokeEach
	calls["Get"] = submitAndGet
	return calls
}()
