package executor_test

import (
	"context"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// measureTimeToLostError runs program, waits an hour, and returns the time of the first lost
// error, or zero.
func measureTimeToLostError(t *testing.T, program func(context.Context, *executor.Pool), opts ...executor.Option) (after time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		start, lost := time.Now(), make(chan time.Duration, 100)
		p, err := executor.New("p", append(opts, executor.Fixed(100), executor.WithHooks(hooks.Hooks{
			Lost:         func(context.Context, hooks.TaskInfo, hooks.Failure) { lost <- time.Since(start) },
			Stuck:        func(context.Context, hooks.TaskInfo, hooks.Stall) {},
			LogsFailures: true,
		}))...)
		if err != nil {
			t.Fatal(err)
		}
		program(t.Context(), p)
		time.Sleep(time.Hour)
		_ = p.Close()
		close(lost)
		after = <-lost
	})
	return after
}

func submitSleepJob(ctx context.Context, p *executor.Pool, d time.Duration, err error) *executor.Future[int] {
	f, _ := executor.Submit(ctx, p, func(context.Context) (int, error) { time.Sleep(d); return 0, err })
	return f
}

func TestUnread_IsDeferredWhileCallerIsActive(t *testing.T) {
	newInOrderReader := func(firstRunTime time.Duration, readsSecond bool) func(context.Context, *executor.Pool) {
		return func(ctx context.Context, p *executor.Pool) {
			slow, failed := submitSleepJob(ctx, p, firstRunTime, nil), submitSleepJob(ctx, p, 0, io.EOF)
			if _, _ = slow.Get(ctx); readsSecond {
				_, _ = failed.Get(ctx)
			}
		}
	}
	newSlowSubmitLoop := func(iterationCount int) func(context.Context, *executor.Pool) {
		return func(ctx context.Context, p *executor.Pool) {
			g := executor.NewGroup(ctx, p)
			for range iterationCount {
				g.Go(func(context.Context) error { return io.EOF })
				time.Sleep(7 * time.Second)
			}
			_ = g.Wait()
		}
	}
	newSlowCompletionLoop := func(readsFutures bool) func(context.Context, *executor.Pool) {
		return func(ctx context.Context, p *executor.Pool) {
			c := executor.NewCompletion[int](ctx, p)
			for range 29 {
				_, _ = c.Submit(returnOne)
			}
			_, _ = c.Submit(returnAfter(time.Second/2, 0, io.EOF))
			for f := range c.All() {
				if readsFutures {
					_, _ = f.Get(ctx)
				}
				time.Sleep(time.Second)
			}
		}
	}
	for name, c := range map[string]struct {
		program  func(context.Context, *executor.Pool)
		opts     []executor.Option
		expected time.Duration
	}{
		"futures read in order":                   {program: newInOrderReader(15*time.Second, true)},
		"the second is never read":                {program: newInOrderReader(15*time.Second, false), expected: 25 * time.Second},
		"the first hangs":                         {program: newInOrderReader(time.Hour, true), expected: 5 * time.Minute},
		"the first hangs past a short StuckAfter": {program: newInOrderReader(time.Hour, true), opts: []executor.Option{executor.WithStuckAfter(time.Minute)}, expected: time.Minute},
		"StuckAfter is disabled":                  {program: newInOrderReader(time.Hour, true), opts: []executor.Option{executor.WithStuckAfter(0)}, expected: 5 * time.Minute},
		"a newer future is awaited": {expected: 10 * time.Second, program: func(ctx context.Context, p *executor.Pool) {
			submitSleepJob(ctx, p, 0, io.EOF)
			_, _ = submitSleepJob(ctx, p, time.Minute, nil).Get(ctx)
		}},
		"the reader is busy between short waits": {program: func(ctx context.Context, p *executor.Pool) {
			var futures []*executor.Future[int]
			for i := range 30 {
				futures = append(futures, submitSleepJob(ctx, p, time.Duration(i)*3*time.Second+time.Millisecond, nil))
			}
			for _, f := range append(futures, submitSleepJob(ctx, p, 0, io.EOF)) {
				_, _ = f.Get(ctx)
				time.Sleep(3*time.Second - time.Millisecond)
			}
		}},
		"a slow loop reads a Completion":                 {program: newSlowCompletionLoop(true)},
		"the loop never reads the error":                 {program: newSlowCompletionLoop(false), expected: 39 * time.Second},
		"a slow loop submits to a group that has failed": {program: newSlowSubmitLoop(10)},
		"the submit loop exceeds the maximum delay":      {program: newSlowSubmitLoop(100), expected: 5 * time.Minute},
	} {
		if got := measureTimeToLostError(t, c.program, c.opts...); got != c.expected {
			t.Errorf("%s: lost after %v, expected %v (0s is never)", name, got, c.expected)
		}
	}
}

func TestUnread_SubmitAllThenReadAllReportsNothing(t *testing.T) {
	t.Parallel()
	shuffle := func(futures []*executor.Future[int]) {
		rand.New(rand.NewPCG(1, 2)).Shuffle(len(futures), reflect.Swapper(futures))
	}
	for name, c := range map[string]struct {
		taskCount, failureInterval         int
		runTime, submitInterval, readDelay time.Duration
		reorder                            func([]*executor.Future[int])
	}{
		"slow tasks":           {taskCount: 3000, failureInterval: 100, runTime: time.Second},
		"very slow tasks":      {taskCount: 1500, failureInterval: 100, runTime: time.Minute},
		"all fail immediately": {taskCount: scaleCount(10_000), failureInterval: 1},
		"slow input":           {taskCount: 300, failureInterval: 10, submitInterval: 7 * time.Second},
		"slow reader":          {taskCount: 300, failureInterval: 10, readDelay: 7 * time.Second},
		"read in reverse":      {taskCount: 500, failureInterval: 10, runTime: time.Second, readDelay: time.Second, reorder: slices.Reverse[[]*executor.Future[int]]},
		"read in any order":    {taskCount: 500, failureInterval: 10, runTime: time.Second, readDelay: time.Second, reorder: shuffle},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8))
			ctx, cancel := context.WithCancel(bg)
			defer cancel()
			go readFuturesImmediately(ctx, p)
			futures := make([]*executor.Future[int], c.taskCount)
			for i := range futures {
				var err error
				if i%c.failureInterval == 0 {
					err = errTest
				}
				futures[i] = submitJob(t, p, returnAfter(c.runTime, 0, err))
				time.Sleep(c.submitInterval)
			}
			if c.reorder != nil {
				c.reorder(futures)
			}
			for _, f := range futures {
				_, _ = f.Get(bg)
				time.Sleep(c.readDelay)
			}
			checkEqual(t, "lost errors", p.Stats().Lost, 0)
		})
	}
}

// readFuturesImmediately generates unrelated traffic until ctx is done.
func readFuturesImmediately(ctx context.Context, p *executor.Pool) {
	for ctx.Err() == nil {
		if f, err := executor.Submit(ctx, p, returnAfter(300*time.Millisecond, 0, nil), executor.Attached()); err == nil {
			_, _ = f.Get(bg)
		}
	}
}

func TestUnread_UnreadFutureIsReportedDuringTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8))
		for range 4 {
			go readFuturesImmediately(t.Context(), p)
		}
		time.Sleep(time.Minute)
		unread := submitJob(t, p, returnError)
		synctest.Sleep(10*time.Second - 1)
		checkEqual(t, "lost errors before WithUnreadAfter", p.Stats().Lost, 0)
		synctest.Sleep(2 * time.Second) // traffic that was submitted earlier may count for one poll
		checkEqual(t, "lost errors after it", p.Stats().LostBy.Unread, 1)
		runtime.KeepAlive(unread)
	})
}

func TestUnread_CollectedFutureIsReportedWhileTheBacklogGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		retained := submitJob(t, p, returnError)
		submitJob(t, p, returnError)
		for range 30 {
			submitJob(t, p, returnOne)
			synctest.Sleep(time.Second)
			runtime.GC()
		}
		checkEqual(t, "lost errors", p.Stats().Lost, 1)
		checkErrorIs(t, requireResolved(t, retained), errTest)
	})
}

func TestUnread_CallerThatIsStillSubmittingPostponesTheReport(t *testing.T) {
	const runTime = time.Minute
	for name, test := range map[string]struct {
		newPool  func(*testing.T) *executor.Pool
		interval time.Duration
	}{
		"no future finishes": {func(t *testing.T) *executor.Pool { return newPool(t, executor.Fixed(100)) }, 5 * time.Second},
		"CallerRuns":         {newPool: func(t *testing.T) *executor.Pool { return newPool(t, fixedPoolOptions(1, 1, executor.CallerRuns)...) }},
		"a delegate that blocks": {newPool: func(t *testing.T) *executor.Pool {
			p, _ := newWrappedPool(t, runOnCallerDirectly)
			return p
		}},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := test.newPool(t)
			futures := []*executor.Future[int]{submitJob(t, p, returnError)}
			for range 10 {
				synctest.Sleep(test.interval)
				futures = append(futures, submitJob(t, p, returnAfter(runTime, 0, errTest)))
			}
			for _, f := range futures {
				_, err := f.Get(bg)
				checkErrorIs(t, err, errTest)
			}
			checkEqual(t, "lost errors", p.Stats().Lost, 0)
		})
	}
}

// The other callers read each future at once, but are often rejected or blocked.
func TestUnread_ErrorIsReportedBesideTheCallersOfAFullPool(t *testing.T) {
	for policy, maxDelay := range map[executor.Policy]time.Duration{executor.Abort: 12 * time.Second, executor.Block: 302 * time.Second} {
		runSynctest(t, string(policy), func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 1, policy)...)
			unread := submitJob(t, p, returnError)
			synctest.Wait()
			var callers sync.WaitGroup
			t.Cleanup(callers.Wait)
			for range 6 {
				callers.Go(func() {
					for t.Context().Err() == nil {
						if f, err := executor.Submit(bg, p, returnAfter(time.Second, 0, nil)); err == nil {
							_, _ = f.Get(bg)
						} else {
							time.Sleep(time.Second)
						}
					}
				})
			}
			synctest.Sleep(maxDelay)
			checkEqual(t, "unread errors", p.Stats().LostBy.Unread, 1)
			runtime.KeepAlive(unread)
		})
	}
}

func TestUnread_ErrorIsReportedBesideCallsWithNoBacklog(t *testing.T) {
	for name, call := range map[string]func(*testing.T, *executor.Pool){
		"Schedule": func(t *testing.T, p *executor.Pool) { _, _ = scheduleJob(t, p, time.Millisecond, returnOne).Get(bg) },
		"Map": func(t *testing.T, p *executor.Pool) {
			for _, err := range executor.Map(bg, p, slices.Values([]int{1, 2}), func(context.Context, int) (int, error) { return 0, nil }) {
				require.NoError(t, err)
			}
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t)
			unread := submitJob(t, p, returnError)
			for range 4 {
				synctest.Sleep(3 * time.Second)
				call(t, p)
			}
			checkEqual(t, "unread errors", p.Stats().LostBy.Unread, 1)
			runtime.KeepAlive(unread)
		})
	}
}
