package executor_test

import (
	"context"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

func sleepOneHour(context.Context) error {
	time.Sleep(time.Hour)
	return nil
}

func TestStuck_FiresOnceWhileTaskRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.WithHooks(hooks.Hooks{
			BeforeExecute: func(ctx context.Context, _ hooks.TaskInfo) context.Context {
				return context.WithValue(ctx, contextKey("span"), "task")
			},
		}))
		require.NoError(t, p.Execute(bg, sleepOneHour))
		synctest.Sleep(5*time.Minute - 1)
		rec.checkEvents(t, "Stuck")
		checkEqual(t, "Stats.Stuck", p.Stats().Stuck, 0)
		synctest.Sleep(1)
		e := rec.requireSingleEvent(t, "Stuck")
		checkEqual(t, "Stats.Stuck", p.Stats().Stuck, 1)
		checkEqual(t, "task", e.task.Name(), "executor_test.sleepOneHour")
		checkEqual(t, "Worker", e.task.Worker.ID, 1)
		checkEqual(t, "Ran", e.stall.Ran, 5*time.Minute)
		checkEqual(t, "context value", e.ctx.Value(contextKey("span")), "task")
		if stack := string(e.stall.Stack); !strings.Contains(stack, "executor_test.sleepOneHour") || strings.Contains(stack, "TestStuck_Fires") {
			t.Errorf("expected only the task's stack, got:\n%s", stack)
		}
		synctest.Sleep(time.Hour)
		rec.requireSingleEvent(t, "Stuck")
		checkEqual(t, "Stats.Stuck", p.Stats().Stuck, 0)
	})
}

func TestStuck_TimesEachTaskFromItsStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single(), executor.WithStuckAfter(time.Minute))
		for _, seconds := range []int{59, 59, 61, 59, 600} {
			d := time.Duration(seconds) * time.Second
			submitJob(t, p, returnAfter(d, 0, nil), executor.Named(d.String()))
		}
		require.NoError(t, p.Close())
		var names []string
		for _, e := range rec.filterEvents("Stuck") {
			names = append(names, e.task.Name())
			checkEqual(t, "Ran", e.stall.Ran, time.Minute)
		}
		checkSlice(t, "stuck", names, "1m1s", "10m0s")
	})
}

func TestStuck_FiresAsOnlyHookAndForInlineTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck runCounter
		p := newPool(t, fixedPoolOptions(1, 0, executor.CallerRuns, executor.WithHooks(hooks.Hooks{
			Stuck: func(_ context.Context, _ hooks.TaskInfo, s hooks.Stall) {
				checkEqual(t, "the stack names the task", strings.Contains(string(s.Stack), "sleepOneHour"), true)
				stuck.increment()
			},
		}))...)
		require.NoError(t, p.Execute(bg, sleepOneHour))
		require.NoError(t, p.Execute(bg, sleepOneHour))
		stuck.checkCount(t, 2)
	})
}

func TestStuck_ZeroThresholdDisablesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.WithStuckAfter(0))
		occupyWorkers(t, p, 1)
		synctest.Sleep(24 * time.Hour)
		rec.checkEvents(t, "Stuck")
		checkEqual(t, "Stats.Stuck", p.Stats().Stuck, 0)
	})
}

func TestStuck_FiresAfterLongIdlePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single(), executor.WithStuckAfter(time.Minute))
		p.Prestart()
		synctest.Sleep(time.Hour)
		occupyWorkers(t, p, 1)
		synctest.Sleep(time.Minute)
		checkEqual(t, "Ran", rec.requireSingleEvent(t, "Stuck").stall.Ran, time.Minute)
	})
}

func TestStuck_FiresTenSecondsAfterTimeout(t *testing.T) {
	for name, plugins := range map[string][]executor.Option{"without a plugin": nil, "with a plugin": {executor.WithHooks(newHooksForAllEvents(func(event) {}))}} {
		runSynctest(t, name, func(t *testing.T) {
			logs := logtest.Default(t)
			p := newPoolWithDefaultLog(t, append(plugins, executor.Fixed(2))...)
			p.Prestart()
			synctest.Wait()
			require.NoError(t, p.Execute(bg, sleepOneHour, executor.Named("long timeout"), executor.Timeout(time.Hour)))
			require.NoError(t, p.Execute(bg, sleepOneHour, executor.Named("short timeout"), executor.Timeout(time.Second)))
			synctest.Sleep(11*time.Second - 1)
			checkEqual(t, "Stuck", p.Stats().Stuck, 0)
			synctest.Sleep(1)
			checkEqual(t, "Stuck", p.Stats().Stuck, 1)
			synctest.Sleep(30 * time.Minute)
			checkEqual(t, "Stuck", p.Stats().Stuck, 1)
			checkEqual(t, "reported", logs.RequireLine(t, "task stuck", nil).String("task"), "short timeout")
		})
	}
}

func TestStuck_IsLoggedWithoutPlugin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, logs := newPoolWithDefaultLog(t, executor.Single()), logtest.Default(t)
		// These tasks have the same function, so the pool must distinguish them otherwise.
		for _, d := range []time.Duration{4 * time.Minute, 4 * time.Minute, time.Hour} {
			require.NoError(t, p.Go(func() { time.Sleep(d) }))
		}
		synctest.Sleep(13*time.Minute - 1)
		checkSlice(t, "Stuck, lines", []int{p.Stats().Stuck, len(logs.Lines())}, 0, 0)
		synctest.Sleep(time.Second + 1)
		checkEqual(t, "Stuck", p.Stats().Stuck, 1)
		if stack := logs.RequireLine(t, "task stuck", nil).String("stack"); !strings.Contains(stack, "time.Sleep") {
			t.Errorf("expected time.Sleep in the stack:\n%s", stack)
		}
	})
}

// countStopTheWorld returns the number of stop-the-world pauses, other than for garbage
// collection.
func countStopTheWorld() (n uint64) {
	sample := []metrics.Sample{{Name: "/sched/pauses/total/other:seconds"}}
	metrics.Read(sample)
	for _, count := range sample[0].Value.Float64Histogram().Counts {
		n += count
	}
	return n
}

// The minimum interval between two goroutine profiles depends on how long one takes, so this test
// needs the real clock. That interval is process-wide and would delay later tests, so the test
// runs in a child process. A benchmark measures the cost of a profile.
func TestStuck_ManyTasksShareFewGoroutineProfiles(t *testing.T) {
	t.Parallel()
	if runInChildProcess(t) {
		return
	}
	const taskCount = 200
	wait, _ := newLatch(t)
	for range scaleCount(10_000) {
		go wait()
	}
	var reported sync.WaitGroup
	reported.Add(taskCount)
	p := newPool(t, executor.Fixed(taskCount), executor.WithStuckAfter(time.Millisecond), executor.WithHooks(hooks.Hooks{
		Stuck: func(_ context.Context, _ hooks.TaskInfo, s hooks.Stall) {
			defer reported.Done()
			checkEqual(t, "the stack shows the task", strings.Contains(string(s.Stack), "executor_test.newLatch"), true)
		},
	}))
	before := countStopTheWorld()
	for range taskCount {
		require.NoError(t, p.Go(wait))
		for p.Stats().Stuck < p.Stats().Running { // so that they become stuck one at a time
			time.Sleep(time.Millisecond)
		}
	}
	reported.Wait()
	if n := countStopTheWorld() - before; n > taskCount {
		t.Errorf("%d stop-the-world pauses, expected at most one per task", n)
	}
}
