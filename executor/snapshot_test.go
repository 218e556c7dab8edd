package executor_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func formatAges(tasks []hooks.TaskAge) (s []string) {
	for _, task := range tasks {
		s = append(s, fmt.Sprintf("%s %v on %d", task.Task.Name(), task.Age, task.Task.Worker.ID))
	}
	return s
}

func TestSnapshot_ListsTasksOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newRecordedPool(t, fixedPoolOptions(2, 3, executor.CallerRuns)...)
		futures := map[string]*executor.Future[int]{}
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			futures[name] = submitJob(t, p, waitForCancel, executor.Named(name))
			synctest.Sleep(time.Second)
		}
		startAsync(func() error { return p.Execute(bg, toTask(waitForCancel), executor.Named("inline")) })
		futures["d"].Cancel()
		futures["a"].Cancel()
		synctest.Sleep(time.Second)

		s := p.Snapshot(math.MaxInt)
		checkSlice(t, "Running", formatAges(s.Running)[:1], "b 5s on 2")
		checkEqual(t, "running tasks", len(s.Running), 3)
		checkSlice(t, "Queued", formatAges(s.Queued), "e 2s on 0")
		checkEqual(t, "Stats", s.Stats, p.Stats())
		checkSlice(t, "oldest running, queued", []time.Duration{s.Stats.OldestRunning, s.Stats.OldestQueued}, 5*time.Second, 2*time.Second)
		checkSlice(t, "Running with a limit", formatAges(p.Snapshot(1).Running), "b 5s on 2")
		for _, limit := range []int{0, -1} {
			s := p.Snapshot(limit)
			checkEqual(t, "entries", len(s.Running)+len(s.Queued), 0)
		}
	})
}

func TestSnapshot_NamesTasksWithoutHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		for range 2 {
			require.NoError(t, p.Execute(bg, sleepOneHour))
		}
		require.NoError(t, p.Go(noop))
		synctest.Sleep(time.Hour + time.Second)
		s := p.Snapshot(10)
		checkSlice(t, "Running", formatAges(s.Running), "executor_test.sleepOneHour 0s on 1")
		checkSlice(t, "Queued", formatAges(s.Queued), "executor_test.noop 0s on 0")
	})
}

func TestSnapshot_ReportsReapTimeOfIdleWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 2), executor.WithQueue(0, executor.Abort))
		submitJob(t, p, returnAfter(10*time.Second, 0, nil))
		submitJob(t, p, returnAfter(20*time.Second, 0, nil))
		synctest.Sleep(30 * time.Second)
		checkEqual(t, "Idle", p.Snapshot(10).Idle, []hooks.IdleWorker{
			{Worker: hooks.Worker{ID: 1}, Idle: 20 * time.Second, Reapable: true, ReapIn: 40 * time.Second},
			{Worker: hooks.Worker{ID: 2}, Idle: 10 * time.Second},
		})
		checkEqual(t, "idle workers with a limit", len(p.Snapshot(1).Idle), 1)
		synctest.Sleep(40 * time.Second)
		checkEqual(t, "Idle", p.Snapshot(10).Idle, []hooks.IdleWorker{{Worker: hooks.Worker{ID: 2}, Idle: 50 * time.Second}})
	})
}

func TestSnapshot_ListsTasksAssignedToWakingWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(3), withDelayedWorkerStart(time.Minute))
		submitJob(t, p, waitForCancel, executor.Named("started"))
		submitJob(t, p, waitForCancel, executor.Named("new worker"))
		p.Prestart()
		submitJob(t, p, waitForCancel, executor.Named("idle worker"))
		submitJob(t, p, waitForCancel, executor.Named("queued"))
		synctest.Wait()
		s := p.Snapshot(10)
		checkSlice(t, "running", formatAges(s.Running), "started 0s on 1", "new worker 0s on 0", "idle worker 0s on 0")
		checkSlice(t, "queued", formatAges(s.Queued), "queued 0s on 0")
	})
}

func TestSnapshot_DistinguishesConsecutiveTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		var names syncSlice[string]
		recordName := func(context.Context) error {
			names.add(p.Snapshot(1).Running[0].Task.Name())
			return nil
		}
		release := occupyWorkers(t, p, 1)
		require.NoError(t, p.Execute(bg, recordName))
		require.NoError(t, p.Execute(bg, recordName, executor.Named("named")))
		release()
		pc := reflect.ValueOf(recordName).Pointer()
		checkSlice(t, "names", names.snapshot(), hooks.TaskInfo{PC: pc}.Name(), "named")
	})
}

func formatDueTimes(tasks []hooks.DelayedTask) (s []string) {
	for _, task := range tasks {
		s = append(s, fmt.Sprintf("%s in %v, every %v", task.Task.Name(), task.DueIn, task.Period))
	}
	return s
}

func TestSnapshot_ListsDelayedTasksByDueTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Abort))
		scheduleNamed := func(name string, delay time.Duration) {
			_, err := executor.Schedule(bg, p, delay, waitForCancel, executor.Named(name))
			require.NoError(t, err)
		}
		for _, i := range rand.Perm(200) {
			scheduleNamed("later", time.Duration(i+1)*time.Hour)
		}
		_, err := p.Repeat(bg, executor.FixedRate(0, time.Minute), func(context.Context) error { return nil }, executor.Named("series"))
		require.NoError(t, err)
		synctest.Sleep(time.Second)
		submitJob(t, p, waitForCancel)
		scheduleNamed("overdue", time.Second)
		synctest.Sleep(9 * time.Second)

		checkSlice(t, "Delayed", formatDueTimes(p.Snapshot(3).Delayed),
			"overdue in 0s, every 0s", "series in 50s, every 1m0s", "later in 59m50s, every 0s")
		s := p.Snapshot(math.MaxInt)
		checkEqual(t, "delayed tasks", len(s.Delayed), s.Stats.Delayed)
		for i, task := range s.Delayed[2:] {
			checkEqual(t, "DueIn", task.DueIn, time.Duration(i+1)*time.Hour-10*time.Second)
		}
		checkEqual(t, "delayed tasks with a limit of 0", len(p.Snapshot(0).Delayed), 0)
	})
}

func TestSnapshot_CountsAllTasksOfBusiestKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(3, 3), executor.WithQueue(executor.Unbounded, executor.Block))
		submitTasks := func(n int, opts ...executor.TaskOption) {
			for range n {
				submitJob(t, p, waitForCancel, opts...)
			}
		}
		submitTasks(1)
		submitTasks(2, executor.Limit("running", 2))
		submitTasks(5, executor.Serial("waiting"))
		submitTasks(2000, executor.Limit("running", 2))
		synctest.Wait()
		checkSlice(t, "Keys", p.Snapshot(5).Keys, hooks.KeyLoad{Key: "running", Running: 2, Queued: 2000}, hooks.KeyLoad{Key: "waiting", Queued: 5})
		checkEqual(t, "keys with a limit", len(p.Snapshot(1).Keys), 1)
	})
}

func TestSnapshot_FlagsStuckTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newRecordedPool(t, executor.Fixed(2), executor.WithStuckAfter(time.Minute))
		submitJob(t, p, waitForCancel, executor.Timeout(time.Hour))
		synctest.Sleep(time.Second)
		submitJob(t, p, waitForCancel)
		synctest.Sleep(time.Minute)
		running := p.Snapshot(2).Running
		checkSlice(t, "stuck", []bool{running[0].Stuck, running[1].Stuck}, false, true)
	})
}
