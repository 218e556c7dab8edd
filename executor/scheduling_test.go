package executor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

// newAppendTask returns a task that appends name to order.
func newAppendTask(order *syncSlice[string], name string) executor.Task {
	return func(context.Context) error {
		order.add(name)
		return nil
	}
}

func newSleepTask(d time.Duration) executor.Task { return toTask(returnAfter(d, 0, nil)) }

func checkWaitingFor(t *testing.T, p *executor.Pool, expected hooks.Waits) {
	t.Helper()
	synctest.Wait()
	s := p.Snapshot(1 << 20)
	checkEqual(t, "Stats.WaitingFor", s.Stats.WaitingFor, expected)
	var listed hooks.Waits
	for _, task := range slices.Concat(s.Queued, s.Backoff) {
		*map[hooks.Reason]*int{
			"worker": &listed.Worker, "key": &listed.Key, "pace": &listed.Pace, "pause": &listed.Pause, "backoff": &listed.Backoff,
		}[task.WaitsFor]++
	}
	checkEqual(t, "the reasons in the snapshot", listed, expected)
	checkStatsInvariant(t, s.Stats)
}

func TestScheduler_OrdersByLevelThenRunningCountThenReadyTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		wait, _ := newLatch(t)
		require.NoError(t, p.Execute(bg, func(context.Context) error { wait(); return nil }, executor.Limit("busy", 9)))
		release := occupyWorkers(t, p, 1)
		var order syncSlice[string]
		require.NoError(t, p.Go(func() { order.add("plain") }))
		for _, task := range []struct {
			name string
			opt  executor.TaskOption
		}{
			{"low", executor.Priority(executor.Low)}, {"busy", executor.Limit("busy", 9)},
			{"a1", executor.Serial("a")}, {"a2", executor.Serial("a")}, {"b", executor.Serial("b")},
			{"high", executor.Priority(executor.High)}, {"highest", executor.Priority(executor.Highest)},
			{"lowest", executor.Priority(executor.Lowest)},
		} {
			require.NoError(t, p.Execute(bg, newAppendTask(&order, task.name), task.opt))
		}
		checkWaitingFor(t, p, hooks.Waits{Worker: 8, Key: 1})
		release()
		checkSlice(t, "order", order.snapshot(), "highest", "high", "plain", "a1", "b", "a2", "busy", "low", "lowest")
	})
}

func TestPriority_DoesNotReorderTasksOfKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		release := occupyWorkers(t, p, 1)
		var order syncSlice[string]
		for _, level := range []executor.Level{executor.Lowest, executor.Highest, executor.Normal} {
			require.NoError(t, p.Execute(bg, newAppendTask(&order, level.String()), executor.Serial(""), executor.Priority(level)))
		}
		release()
		checkSlice(t, "order", order.snapshot(), "lowest", "highest", "normal")
	})
}

func TestSerial_OneKeyCannotDelayOrRejectOthers(t *testing.T) {
	t.Parallel()
	for _, policy := range []executor.Policy{executor.Block, executor.Abort} {
		runSynctest(t, string(policy), func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(4, 1024, policy)...)
			for range scaleCount(10_000) + 600 {
				go func() { _ = p.Execute(bg, newSleepTask(time.Hour), executor.Serial("overloaded")) }()
			}
			checkWaitingFor(t, p, hooks.Waits{Key: 512})
			startTime := time.Now()
			for i := range 100 {
				_, err := executor.Invoke(bg, p, returnOne, executor.Serial(strconv.Itoa(i)))
				require.NoError(t, err)
			}
			checkEqual(t, "elapsed", time.Since(startTime), 0)
		})
	}
}

func TestBatch_UsesAtMostHalfOfQueue(t *testing.T) {
	for name, run := range batches {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(4, 100, executor.Abort)...)
			batch := startAsync(func() error { return run(bg, p, repeatJob(2000, returnAfter(time.Millisecond, 0, nil))) })
			checkEqual(t, "queued", p.Stats().Queued, 50)
			for len(batch) == 0 {
				require.NoError(t, p.Go(noop))
				synctest.Sleep(time.Millisecond)
			}
			require.NoError(t, <-batch)
		})
	}
}

func TestAdmission_AcceptsRunnableTaskWhileWorkerIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(4, 50, executor.Abort)...)
		slowRetry := executor.Retry(executor.Backoff{Attempts: 2, First: time.Hour})
		for i := range 100 {
			require.NoError(t, p.Execute(bg, fail, executor.Serial(strconv.Itoa(i/2)), slowRetry))
			synctest.Wait()
		}
		checkWaitingFor(t, p, hooks.Waits{Key: 50, Backoff: 50})
		checkErrorIs(t, p.Execute(bg, succeed, executor.Serial("0")), executor.ErrFull)
		for _, opts := range [][]executor.TaskOption{nil, {executor.Serial("healthy")}, {executor.Paced(newIntervalLimiter(0))}} {
			_, err := executor.Invoke(newTimeoutContext(t, time.Second), p, returnOne, opts...)
			require.NoError(t, err)
		}
	})
}

func TestLimit_KeysShareWorkersEvenly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(8, executor.Unbounded, executor.Block)...)
		var slow, fast runCounter
		for range 1000 {
			require.NoError(t, p.Execute(bg, func(context.Context) error { time.Sleep(time.Second); slow.increment(); return nil }, executor.Limit("slow", 8)))
		}
		for range 10_000 {
			require.NoError(t, p.Execute(bg, func(context.Context) error { time.Sleep(time.Second / 10); fast.increment(); return nil }, executor.Limit("fast", 8)))
		}
		synctest.Sleep(100 * time.Second)
		if slowSeconds, fastSeconds := slow.Load(), fast.Load()/10; slowSeconds < 390 || slowSeconds > 410 || fastSeconds < 390 || fastSeconds > 410 {
			t.Errorf("the keys used %d and %d of 800 worker seconds", slowSeconds, fastSeconds)
		}
	})
}

func TestSerial_TasksNeverOverlapOrReorder(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		r := rand.New(rand.NewPCG(1, 2))
		p := newPool(t, executor.WithWorkers(1, 6), executor.WithQueue(6, policy), executor.WithKeepAlive(time.Millisecond))
		var keys [4]struct {
			concurrencyTracker
			order syncSlice[int]
		}
		var futures []*executor.Future[int]
		for i := range 3000 {
			n := r.IntN(len(keys))
			k, d := &keys[n], time.Duration(r.IntN(300))*time.Microsecond
			f, err := executor.Submit(bg, p, func(context.Context) (int, error) {
				k.order.add(i)
				k.track(func() { time.Sleep(d) })
				return 0, []error{nil, errTest}[i%2]
			}, executor.Serial(strconv.Itoa(n)), executor.Priority(executor.Level(r.IntN(3))))
			if err == nil {
				futures = append(futures, f)
			}
			switch r.IntN(20) {
			case 0:
				futures[len(futures)-1-r.IntN(min(5, len(futures)))].Cancel()
			case 1:
				require.NoError(t, p.Tune(executor.WithWorkers(1, 1+r.IntN(6)), executor.WithQueue(1+r.IntN(8), policy)))
			case 2, 3, 4:
				time.Sleep(d)
			}
		}
		require.NoError(t, p.Close())
		for i := range keys {
			if k := &keys[i]; k.getPeak() != 1 || !slices.IsSorted(k.order.snapshot()) || len(k.order.snapshot()) < 100 {
				t.Errorf("key %d ran %d tasks concurrently, in the order %v", i, k.getPeak(), k.order.snapshot())
			}
		}
		if s := p.Stats(); s.Started < 6 {
			t.Errorf("the pool started only %d workers", s.Started)
		}
	})
}

func TestLimit_AppliesToEverySubmitCall(t *testing.T) {
	limit := executor.Limit("k", 2)
	type run = func(*executor.Pool, []job) error
	submitEach := func(submit func(*executor.Pool, job) error) run {
		return func(p *executor.Pool, jobs []job) (err error) {
			for _, fn := range jobs {
				err = errors.Join(err, submit(p, fn))
			}
			return err
		}
	}
	for name, run := range map[string]run{
		"Execute":  submitEach(func(p *executor.Pool, fn job) error { return p.Execute(bg, toTask(fn), limit) }),
		"Schedule": submitEach(func(p *executor.Pool, fn job) error { _, err := executor.Schedule(bg, p, 1, fn, limit); return err }),
		"Repeat": submitEach(func(p *executor.Pool, fn job) error {
			_, err := p.Repeat(bg, executor.FixedDelay(0, time.Hour), toTask(fn), limit)
			return err
		}),
		"Completion": submitEach(func(p *executor.Pool, fn job) error {
			_, err := executor.NewCompletion[int](bg, p).Submit(fn, limit)
			return err
		}),
		"InvokeAll": func(p *executor.Pool, jobs []job) error { _, err := executor.InvokeAll(bg, p, jobs, limit); return err },
		"Group": func(p *executor.Pool, jobs []job) error {
			g := executor.NewGroup(bg, p)
			for _, fn := range jobs {
				g.Go(toTask(fn), limit)
			}
			return g.Wait()
		},
		"Map": func(p *executor.Pool, jobs []job) (all error) {
			for _, err := range executor.Map(bg, p, slices.Values(jobs), func(ctx context.Context, fn job) (int, error) { return fn(ctx) }, limit) {
				all = errors.Join(all, err)
			}
			return all
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(8, 4, executor.Block)...)
			var c concurrencyTracker
			var ran runCounter
			require.NoError(t, run(p, repeatJob(20, func(context.Context) (int, error) { c.sleepOneSecond(); ran.increment(); return 0, nil })))
			synctest.Sleep(time.Minute)
			ran.checkCount(t, 20)
			checkEqual(t, "peak concurrency", c.getPeak(), 2)
		})
	}
}

func TestSerial_NewTaskDoesNotOvertakeDueTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		release := occupyWorkers(t, p, 2)
		var order syncSlice[string]
		scheduleJob(t, p, 0, func(context.Context) (int, error) { order.add("due"); return 0, nil }, executor.Serial("k"))
		highSubmit := startAsync(func() error {
			return p.Execute(bg, newAppendTask(&order, "new"), executor.Serial("k"), executor.Priority(executor.High))
		})
		release()
		require.NoError(t, requireReturned(t, highSubmit))
		checkSlice(t, "order", order.snapshot(), "due", "new")
	})
}

func TestSerial_ReleasesMemoryOfUsedKeys(t *testing.T) {
	p := newPool(t)
	measureAfterKeys := func(from, to int) int64 {
		for i := from; i < to; i++ {
			require.NoError(t, p.Execute(bg, succeed, executor.Serial(strconv.Itoa(i))))
		}
		require.NoError(t, p.Wait(bg))
		return measureLiveBytes()
	}
	first := measureAfterKeys(0, 5000)
	if growth := measureAfterKeys(5000, 5000+scaleCount(200_000)) - first; growth > 1<<20 { // the free lists may still grow
		t.Errorf("the heap grew by %d bytes", growth)
	}
}

func TestScheduler_WaitingTasksUseNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, executor.Unbounded, executor.Block)...)
		before, paced := runtime.NumGoroutine(), executor.Paced(newIntervalLimiter(time.Hour))
		for range 1000 {
			require.NoError(t, p.Execute(bg, fail, executor.Serial("k"), executor.Retry(executor.Backoff{Attempts: 2, First: time.Hour})))
			require.NoError(t, p.Execute(bg, fail, executor.Retry(executor.Backoff{Attempts: 2, First: time.Hour})))
			require.NoError(t, p.Execute(bg, succeed, paced))
		}
		checkWaitingFor(t, p, hooks.Waits{Key: 999, Backoff: 1001, Pace: 999})
		if growth := runtime.NumGoroutine() - before; growth > 10 || p.Stats().Running != 0 {
			t.Errorf("%d more goroutines, and %+v", growth, p.Stats())
		}
	})
}

func TestPriority_LowGetsOneStartInTwenty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		release := occupyWorkers(t, p, 1)
		var order syncSlice[string]
		for range 3 {
			require.NoError(t, p.Execute(bg, newAppendTask(&order, "L"), executor.Priority(executor.Low)))
		}
		for range 60 {
			require.NoError(t, p.Execute(bg, newAppendTask(&order, "h"), executor.Priority(executor.High)))
		}
		release()
		checkEqual(t, "order", strings.Join(order.snapshot(), ""), strings.Repeat(strings.Repeat("h", 19)+"L", 3)+"hhh")
	})
}

func TestPriority_BlockedLowSubmitterIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 4, executor.Block)...)
		for range 3 {
			go func() {
				for p.Execute(bg, newSleepTask(time.Millisecond), executor.Priority(executor.High)) == nil {
					continue
				}
			}()
		}
		synctest.Sleep(time.Second)
		_, err := executor.Invoke(newTimeoutContext(t, 50*time.Millisecond), p, returnOne, executor.Priority(executor.Low))
		require.NoError(t, err)
	})
}

func TestPriority_QueueCapacityCountsSameOrHigherLevels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 2, executor.Abort)...)
		occupyWorkers(t, p, 3)
		executeAtLevel := func(l executor.Level) error { return p.Execute(bg, succeed, executor.Priority(l)) }
		require.NoError(t, errors.Join(executeAtLevel(executor.High), executeAtLevel(executor.Highest), executeAtLevel(executor.Highest)))
		for level := executor.Lowest; level <= executor.Highest; level++ {
			checkErrorIs(t, executeAtLevel(level), executor.ErrFull)
		}
	})
}

func TestPriority_AppliesToDelayedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		for range 1025 {
			require.NoError(t, p.Execute(bg, newSleepTask(time.Second)))
		}
		startTime := time.Now()
		require.NoError(t, awaitFuture(scheduleJob(t, p, time.Second/2, returnOne, executor.Priority(executor.High)), nil))
		checkEqual(t, "elapsed", time.Since(startTime), time.Second)
	})
}

func TestCallerRuns_BlocksKeyedAndPacedTasks(t *testing.T) {
	for name, opt := range map[string]executor.TaskOption{"keyed": executor.Serial("k"), "paced": executor.Paced(newIntervalLimiter(0))} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 0, executor.CallerRuns)...)
			release := occupyWorkers(t, p, 1)
			var ran runCounter
			call := startAsync(func() error { return p.Execute(bg, toTask(ran.countRun), opt) })
			requireBlocked(t, call)
			ran.checkCount(t, 0)
			release()
			require.NoError(t, requireReturned(t, call))
			ran.checkCount(t, 1)
		})
	}
}

func TestNestedWait_RunsEarlierTasksOfKeyFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		var order syncSlice[string]
		runAsPoolTask(t, p, func(ctx context.Context) error {
			for _, name := range []string{"first", "second"} {
				require.NoError(t, p.Execute(ctx, func(ctx context.Context) error {
					order.add(name)
					return toTask(succeedOnAttempt(2))(ctx)
				}, executor.Serial("k"), withAttempts(2, time.Second)))
			}
			_, err := executor.Invoke(ctx, p, func(context.Context) (int, error) { order.add("awaited"); return 0, nil }, executor.Serial("k"))
			return err
		})
		checkSlice(t, "order", order.snapshot(), "first", "first", "second", "second", "awaited")
	})
}

func TestNestedWait_RunsEarlierExecuteTaskOfKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		type tenant struct{}
		runAsPoolTask(t, p, func(ctx context.Context) error {
			var seen any
			require.NoError(t, p.Execute(context.WithValue(ctx, tenant{}, "acme"), func(ctx context.Context) error {
				seen = ctx.Value(tenant{})
				return errTest
			}, executor.Serial("k"), executor.Named("earlier")))
			_, err := executor.Invoke(ctx, p, returnOne, executor.Serial("k"))
			checkEqual(t, "value in the context of the earlier task", seen, "acme")
			return err
		})
		lost := rec.requireSingleEvent(t, "Lost").task
		checkEqual(t, "name and key", lost.Label+" "+lost.Key, "earlier k")
	})
}

func TestSnapshot_ShowsKeyOfEachConsecutiveTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		release := occupyWorkers(t, p, 1)
		var keys syncSlice[string]
		recordKey := func(context.Context) error { keys.add(p.Snapshot(1).Running[0].Task.Key); return nil }
		for _, opt := range []executor.TaskOption{{}, executor.Serial("a"), executor.Serial("b"), {}} {
			require.NoError(t, p.Execute(bg, recordKey, opt))
		}
		release()
		require.NoError(t, p.Wait(bg))
		checkSlice(t, "keys", keys.snapshot(), "", "a", "b", "")
	})
}

func TestNestedWait_RunsTaskOnceItIsRunnable(t *testing.T) {
	paced := newIntervalLimiter(time.Minute)
	for name, opts := range map[string][]executor.TaskOption{
		"a token": {executor.Paced(paced)}, "an attempt": {executor.Retry(executor.Backoff{Attempts: 2, First: time.Minute})},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(2))
			occupyWorkers(t, p, 1)
			runAsPoolTask(t, p, func(ctx context.Context) error {
				var ran runCounter
				results, _ := executor.InvokeAll(ctx, p, repeatJob(3, func(ctx context.Context) (int, error) {
					if ran.Add(1) == 1 && name == "an attempt" {
						return 0, errTest
					}
					return 0, nil
				}), opts...)
				return errors.Join(results[0].Err, results[1].Err, results[2].Err)
			})
		})
	}
}

func TestSerial_AwaitingTaskOfOwnKeyReturnsError(t *testing.T) {
	serial := executor.Serial("k")
	for name, wait := range map[string]func(context.Context, *executor.Pool) error{
		"Get": func(ctx context.Context, p *executor.Pool) error {
			return awaitFuture(executor.Submit(ctx, p, returnOne, serial))
		},
		"Invoke": func(ctx context.Context, p *executor.Pool) error {
			_, err := executor.Invoke(ctx, p, returnOne, serial)
			return err
		},
		"InvokeAll": func(ctx context.Context, p *executor.Pool) error {
			_, err := executor.InvokeAll(ctx, p, repeatJob(20, returnOne), serial)
			return err
		},
		"a delayed task": func(ctx context.Context, p *executor.Pool) error {
			return awaitFuture(executor.Schedule(ctx, p, time.Second, returnOne, serial))
		},
		"in a task that runs inline": func(ctx context.Context, p *executor.Pool) error {
			_, err := executor.Invoke(ctx, p, func(ctx context.Context) (int, error) { return executor.Invoke(ctx, p, returnOne, serial) })
			return err
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 2, executor.Block)...)
			_, err := executor.Invoke(newTimeoutContext(t, time.Hour), p, func(ctx context.Context) (int, error) { return 0, wait(ctx, p) }, serial)
			if err == nil || !strings.Contains(err.Error(), `needs key "k" (limit 1)`) {
				t.Errorf("got %v", err)
			}
			require.NoError(t, p.Wait(bg))
		})
	}
}

func TestSerial_TaskMayExceedQueueShareOfOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(4, 10, executor.Block)...)
		startSeries(t, p, executor.FixedRate(0, time.Millisecond), succeed) // so the pool never stalls
		var ran runCounter
		_, err := executor.Invoke(newTimeoutContext(t, time.Second), p, func(ctx context.Context) (_ int, err error) {
			for range 100 {
				err = errors.Join(err, p.Execute(ctx, toTask(ran.countRun), executor.Serial("k")))
			}
			return 0, err
		}, executor.Serial("k"))
		require.NoError(t, err)
		synctest.Wait()
		ran.checkCount(t, 100)
	})
}

func TestPaced_ProducerTaskRespectsQueueCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(2, 10, executor.Block)...)
		paced := executor.Paced(newIntervalLimiter(100 * time.Millisecond))
		runAsPoolTask(t, p, func(ctx context.Context) (err error) {
			for range 100 {
				err = errors.Join(err, p.Execute(ctx, succeed, paced))
			}
			return err
		})
		rec.checkEvents(t, "Overflowed")
	})
}

func TestShutdownNow_ReturnsTasksOfEachKeyInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		executeNamed := func(name string, opts ...executor.TaskOption) {
			require.NoError(t, p.Execute(bg, fail, append(opts, executor.Named(name))...))
			synctest.Wait()
		}
		executeNamed("a1", executor.Serial("a"), executor.Retry(executor.Backoff{Attempts: 2, First: time.Hour}))
		executeNamed("a2", executor.Serial("a"))
		scheduleJob(t, p, time.Minute, failIfCalled(t), executor.Serial("a"), executor.Named("a4"))
		executeNamed("a3", executor.Serial("a"), executor.Priority(executor.Highest))
		require.NoError(t, p.Pause())
		executeNamed("paused")
		executeNamed("paced", executor.Paced(newIntervalLimiter(time.Hour)))
		var names []string
		for _, u := range p.ShutdownNow() {
			names = append(names, u.Info.Name())
		}
		checkSlice(t, "unstarted tasks", names, "a1", "a2", "a3", "paused", "paced", "a4")
	})
}

func TestSerial_KeyContinuesAfterDroppedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(2, 8, executor.DiscardOldest, executor.WithMaxWait(time.Minute))...)
		var order syncSlice[int]
		submitKeyed := func(i int) *executor.Future[int] {
			return submitJob(t, p, func(context.Context) (int, error) { order.add(i); return 0, nil }, executor.Serial("k"))
		}
		submitJob(t, p, returnAfter(70*time.Second, 0, nil), executor.Serial("k"))
		other := submitJob(t, p, returnAfter(time.Second, 0, nil), executor.Serial("k"), executor.Priority(executor.Low))
		synctest.Sleep(30 * time.Second)
		checkEqual(t, "Cancel", submitKeyed(0).Cancel(), true)
		synctest.Sleep(30 * time.Second)
		checkErrorIs(t, requireResolved(t, other), executor.ErrDropped)
		for i := range 5 { // the key's share is four
			submitKeyed(1 + i)
		}
		require.NoError(t, p.Wait(bg))
		checkSlice(t, "order", order.snapshot(), 2, 3, 4, 5)
		rec.checkEvents(t, "Dropped", "canceled", "expired", "evicted")
	})
}

func TestDiscardOldest_NeverEvictsForLowerLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.DiscardOldest)...)
		occupyWorkers(t, p, 2)
		submitJob(t, p, returnOne, executor.Priority(executor.Low))
		rec.checkEvents(t, "Dropped", "discarded")
	})
}

func TestPause_StartsNothingUntilResumeOrClose(t *testing.T) {
	for name, end := range map[string]func(*executor.Pool){
		"Resume": (*executor.Pool).Resume, "Close": func(p *executor.Pool) { _ = p.Close() },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t, executor.Single())
			release := occupyWorkers(t, p, 1)
			var order syncSlice[int]
			for i := range 100 {
				if i == 50 {
					require.NoError(t, p.Pause())
				}
				require.NoError(t, p.Go(func() { order.add(i) }))
			}
			release()
			checkWaitingFor(t, p, hooks.Waits{Pause: 100})
			countFiredTimers()
			checkEqual(t, "timers while paused", countFiredTimers(), 0)
			checkSlice(t, "paused, ran", []bool{p.Stats().Paused, len(order.snapshot()) > 0}, true, false)
			rec.checkEvents(t, "Stuck")
			end(p)
			synctest.Wait()
			if got := order.snapshot(); len(got) != 100 || !slices.IsSorted(got) || p.Stats().Paused {
				t.Errorf("ran %v", got)
			}
		})
	}
}

func TestPause_KeepsCapacityAndDisablesCallerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 1, executor.CallerRuns)...)
		require.NoError(t, p.Pause())
		var ran runCounter
		require.NoError(t, p.Go(ran.increment))
		second := startAsync(func() error { return p.Go(ran.increment) })
		requireBlocked(t, second)
		ran.checkCount(t, 0)
		p.Resume()
		require.NoError(t, requireReturned(t, second))
		ran.checkCount(t, 2)
		require.NoError(t, p.Close())
		checkErrorIs(t, p.Pause(), executor.ErrClosed)
	})
}

func TestPause_IsNotReportedAsDeadlock(t *testing.T) {
	for queue := range 2 {
		runSynctest(t, fmt.Sprint("queue ", queue), func(t *testing.T) {
			p, rec := newRecordedPool(t, fixedPoolOptions(1, queue, executor.Block)...)
			f := submitJob(t, p, func(ctx context.Context) (int, error) {
				require.NoError(t, p.Pause())
				return 0, awaitFuture(executor.Submit(ctx, p, returnOne))
			})
			synctest.Sleep(time.Minute)
			rec.checkEvents(t, "Deadlocked")
			rec.checkEvents(t, "Overflowed")
			p.Resume()
			require.NoError(t, awaitFuture(f, nil))
		})
	}
}

// An intervalLimiter is a limiter with a burst of one.
type intervalLimiter struct {
	interval time.Duration
	next     atomic.Int64
}

func newIntervalLimiter(interval time.Duration) *intervalLimiter {
	return &intervalLimiter{interval: interval}
}

func (l *intervalLimiter) Wait(ctx context.Context) error {
	select {
	case <-time.After(time.Until(time.Unix(0, l.next.Load()))):
		l.next.Store(time.Now().Add(l.interval).UnixNano())
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestPaced_DoesNotAccumulateTokensWhileWorkersAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8))
		release, paced := occupyWorkers(t, p, 8), executor.Paced(newIntervalLimiter(100*time.Millisecond))
		var ran runCounter
		for range 100 {
			require.NoError(t, p.Execute(bg, toTask(ran.countRun), paced))
		}
		synctest.Sleep(5 * time.Second)
		checkWaitingFor(t, p, hooks.Waits{Worker: 1, Pace: 99})
		release()
		ran.checkCount(t, 2)
		synctest.Sleep(time.Second)
		ran.checkCount(t, 12)
	})
}

func TestPaced_TokenIsGrantedToHighestLevelAndEachAttemptNeedsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, paced := newPool(t, executor.Cached(2)), executor.Paced(newIntervalLimiter(time.Second))
		startTime := time.Now()
		_, err := executor.Invoke(bg, p, returnError, paced, executor.Retry(executor.Backoff{Attempts: 3}))
		checkErrorIs(t, err, errTest)
		checkEqual(t, "elapsed", time.Since(startTime), 2*time.Second)

		require.NoError(t, p.Tune(executor.Fixed(2)))
		var order syncSlice[string]
		for _, level := range []executor.Level{executor.Low, executor.High} {
			require.NoError(t, p.Execute(bg, newAppendTask(&order, level.String()), paced, executor.Priority(level)))
		}
		require.NoError(t, p.Close())
		checkSlice(t, "order", order.snapshot(), "high", "low")
	})
}

// A limiterFunc is a limiter whose type is not comparable.
type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

func TestPaced_LimiterFailureDropsAndLogsOneTask(t *testing.T) {
	for name, failure := range map[string]func() error{
		"test error": func() error { return errTest }, "test panic": func() error { panic("test panic") }, "Goexit": func() error { runtime.Goexit(); return nil },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, logs := newPoolWithDefaultLog(t), logtest.Default(t)
			var calls runCounter
			paced := executor.Paced(limiterFunc(func(context.Context) error {
				if calls.Add(1) == 1 {
					return failure()
				}
				return nil
			}))
			first, second := submitJob(t, p, failIfCalled(t), paced), submitJob(t, p, returnOne, paced)
			checkErrorIs(t, awaitFuture(first, nil), executor.ErrDropped)
			require.NoError(t, awaitFuture(second, nil))
			if line := logs.RequireLine(t, "task dropped", nil); line.String("reason") != "limiter" || !strings.Contains(line.String("error"), name) {
				t.Errorf("logged %+v", line)
			}
		})
	}
}

func TestPaced_CancelsLimiterWaitOfCanceledTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits concurrencyTracker
		f := submitJob(t, newPool(t), failIfCalled(t), executor.Paced(limiterFunc(func(ctx context.Context) error {
			waits.track(func() { <-ctx.Done() })
			return ctx.Err()
		})))
		synctest.Wait()
		f.Cancel()
		synctest.Wait()
		checkSlice(t, "calls of Wait: peak, current", []int{waits.getPeak(), waits.current}, 1, 0)
	})
}

func TestTaskOptions_InvalidValueReturnsDescriptiveError(t *testing.T) {
	p := newPool(t)
	for expected, opts := range map[string][]executor.TaskOption{
		"Limit is 0":         {executor.Limit("k", 0)},
		"two keys":           {executor.Serial("a"), executor.Limit("b", 2)},
		"Priority 7":         {executor.Priority(7)},
		"0 Attempts":         {executor.Retry(executor.Backoff{})},
		"negative wait":      {executor.Retry(executor.Backoff{Attempts: 2, First: -1})},
		"of Paced is nil":    {executor.Paced(nil)},
		"limiter of Paced":   {executor.Paced((*intervalLimiter)(nil))},
		"has two limiters; ": {executor.Paced(newIntervalLimiter(0)), executor.Paced(newIntervalLimiter(0))},
	} {
		_, errSubmit := executor.Submit(bg, p, returnOne, opts...)
		_, errInvoke := executor.Invoke(bg, p, returnOne, opts...)
		_, errSchedule := executor.Schedule(bg, p, 0, returnOne, opts...)
		_, errRepeat := p.Repeat(bg, executor.FixedRate(0, time.Hour), succeed, opts...)
		_, errAll := executor.InvokeAll(bg, p, []job{returnOne}, opts...)
		_, errAny := executor.InvokeAny(bg, p, []job{returnOne}, opts...)
		_, errCompletion := executor.NewCompletion[int](bg, p).Submit(returnOne, opts...)
		g := executor.NewGroup(bg, p)
		g.Go(succeed, opts...)
		errs := []error{p.Execute(bg, succeed, opts...), errSubmit, errInvoke, errSchedule, errRepeat, errAll, errAny, errCompletion, g.Wait(), nil}
		for _, err := range executor.Map(bg, p, slices.Values([]int{1}), func(context.Context, int) (int, error) { return 0, nil }, opts...) {
			errs[len(errs)-1] = err
		}
		for i, err := range errs {
			if err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("call %d returned %v, expected %q", i, err, expected)
			}
		}
	}
	checkEqual(t, "Submitted", p.Stats().Submitted, 0)
}

func TestWrap_RejectsSchedulingOptions(t *testing.T) {
	p, _ := newWrappedPool(t, runOnGoroutine)
	errs := []error{p.Pause()}
	for _, opt := range []executor.TaskOption{executor.Serial("k"), executor.Priority(executor.High), executor.Paced(newIntervalLimiter(0))} {
		errs = append(errs, p.Execute(bg, succeed, opt))
	}
	for _, err := range errs {
		if err == nil || !strings.Contains(err.Error(), "wrapped pool") {
			t.Errorf("got %v", err)
		}
	}
}

func TestPaced_BlockedProducersDoNotDelayPlainTasks(t *testing.T) {
	for name, c := range map[string]struct {
		pool                    executor.Option
		limiterCount, taskCount int
	}{
		"one limiter":  {executor.Fixed(8), 1, 40},
		"400 tasks":    {executor.Fixed(8), 1, 400},
		"ten limiters": {executor.Fixed(8), 10, 40},
		"no queue":     {executor.Cached(8), 1, 40},
		"PerTask":      {executor.PerTask(8), 10, 40},
	} {
		forEachTraffic(t, name, func(t *testing.T, addTraffic func(*executor.Pool)) {
			const taskTime = 100 * time.Millisecond
			p := newPool(t, c.pool)
			addTraffic(p)
			for range c.limiterCount {
				startProducer(p, succeed, executor.Paced(newIntervalLimiter(30*time.Second)))
			}
			startTime := time.Now()
			require.NoError(t, submitAndGet(bg, p, repeatJob(c.taskCount, returnAfter(taskTime, 0, nil))))
			checkEqual(t, "elapsed", time.Since(startTime), time.Duration(c.taskCount/8)*taskTime)
		})
	}
}

func TestPaced_TasksLeaveQueueSlotsForPlainTasks(t *testing.T) {
	for _, policy := range []executor.Policy{executor.Abort, executor.Discard, executor.DiscardOldest} {
		for _, c := range []struct{ queueSize, limiterCount, taskCount int }{{1024, 1, 100}, {1024, 3, 100}, {10_240, 1, 1000}} {
			runSynctest(t, fmt.Sprintf("%s/%+v", policy, c), func(t *testing.T) {
				p := newPool(t, fixedPoolOptions(8, c.queueSize, policy)...)
				for range c.limiterCount {
					paced := executor.Paced(newIntervalLimiter(30 * time.Second))
					for range c.queueSize + 10 {
						_ = p.Execute(bg, succeed, paced) // the policy rejects or drops those beyond the limiter's share
					}
				}
				synctest.Wait()
				before := p.Stats()
				for range c.taskCount {
					_ = p.Execute(bg, newSleepTask(100*time.Millisecond)) // Stats counts a rejection or a drop under every policy
				}
				synctest.Wait()
				s := p.Stats()
				checkEqual(t, "rejected or dropped tasks", s.Rejected+s.Dropped-before.Rejected-before.Dropped, 0)
				checkEqual(t, "Running", s.Running, 8)
			})
		}
	}
}

func TestQueueShare_IsNotStarvedByAProducerThatKeepsTheQueueFull(t *testing.T) {
	t.Parallel()
	const taskTime = 10 * time.Millisecond
	measure := func(t *testing.T, taskCount int, call batchFunc, opts ...executor.TaskOption) time.Duration {
		p := newPool(t, executor.Fixed(8))
		defer p.ShutdownNow()
		startProducer(p, newSleepTask(taskTime))
		startTime := time.Now()
		require.NoError(t, call(newTimeoutContext(t, time.Minute), p, repeatJob(taskCount, returnAfter(taskTime, 0, nil)), opts...))
		return time.Since(startTime)
	}
	for _, taskCount := range []int{30, 300} {
		var baseline time.Duration
		synctest.Test(t, func(t *testing.T) { baseline = measure(t, taskCount, submitAndGet) })
		for name, call := range batches {
			runSynctest(t, fmt.Sprint(name, "/", taskCount), func(t *testing.T) {
				limit := baseline * 5 / 4
				if name == "Map" && taskCount > 256 { // beyond its read-ahead, so it passes through the queue twice
					limit *= 2
				}
				checkAtMost(t, "elapsed", measure(t, taskCount, call), limit)
			})
		}
		// These start one at a time, each behind the tasks that were ready before it, so only admission is measured.
		for name, opt := range map[string]executor.TaskOption{"Serial": executor.Serial("k"), "Limit": executor.Limit("k", 8), "Paced": executor.Paced(newIntervalLimiter(0))} {
			runSynctest(t, fmt.Sprint(name, "/", taskCount), func(t *testing.T) {
				p := newPool(t, executor.Fixed(8))
				startProducer(p, newSleepTask(taskTime))
				startTime := time.Now()
				for range taskCount {
					require.NoError(t, p.Execute(newTimeoutContext(t, time.Minute), newSleepTask(taskTime), opt))
				}
				checkAtMost(t, "time to submit", time.Since(startTime), baseline)
			})
		}
	}
}

func TestPriority_AppliesToBlockedSubmitters(t *testing.T) {
	t.Parallel()
	forEachBlockedPool(t, nil, func(t *testing.T, p *executor.Pool, taskTime time.Duration) {
		checkAtMost(t, "wait", measureInvoke(t, p, executor.Priority(executor.Highest)), taskTime)
	})
}

func TestLimit_FairnessAppliesToBlockedSubmitters(t *testing.T) {
	t.Parallel()
	forEachBlockedPool(t, []executor.TaskOption{executor.Limit("busy", 4)}, func(t *testing.T, p *executor.Pool, taskTime time.Duration) {
		checkAtMost(t, "wait of another key", measureInvoke(t, p, executor.Limit("other", 4)), taskTime)
		checkAtMost(t, "wait with no key", measureInvoke(t, p), taskTime)
	})
}

// forEachBlockedPool calls f with pools of four workers, with hundreds of submitters blocked on tasks that have opts.
func forEachBlockedPool(t *testing.T, opts []executor.TaskOption, f func(t *testing.T, p *executor.Pool, taskTime time.Duration)) {
	const taskTime = 100 * time.Millisecond
	for name, poolOptions := range map[string][]executor.Option{
		"Cached": {executor.Cached(4)}, "PerTask": {executor.PerTask(4)}, "a queue of 16": fixedPoolOptions(4, 16, executor.Block),
	} {
		for _, submitterCount := range []int{400, max(40, scaleCount(4000))} {
			runSynctest(t, fmt.Sprint(name, "/", submitterCount), func(t *testing.T) {
				p := newPool(t, poolOptions...)
				for range submitterCount {
					go func() { _ = p.Execute(bg, newSleepTask(taskTime), opts...) }() // rejected when the test ends
				}
				synctest.Wait()
				f(t, p, taskTime)
			})
		}
	}
}

func TestLimit_KeyWithALongTaskIsNotStarvedByUnkeyedLoad(t *testing.T) {
	for name, c := range map[string]struct {
		pool          executor.Option
		longTaskCount int
		loadOption    executor.TaskOption
	}{
		"one long task":    {pool: executor.Fixed(8), longTaskCount: 1},
		"three long tasks": {pool: executor.Fixed(8), longTaskCount: 3},
		"80 workers":       {pool: executor.Fixed(80), longTaskCount: 1},
		"no queue":         {pool: executor.Cached(8), longTaskCount: 1},
		"paced load":       {pool: executor.Fixed(8), longTaskCount: 1, loadOption: executor.Paced(newIntervalLimiter(0))},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, c.pool)
			limit := executor.Limit("k", 4)
			for range c.longTaskCount {
				submitJob(t, p, returnAfter(30*time.Minute, 0, nil), limit)
			}
			for range 10 {
				startProducer(p, newSleepTask(200*time.Millisecond), c.loadOption)
			}
			checkAtMost(t, "wait", measureInvoke(t, p, limit), time.Minute)
		})
	}
}

func TestPriority_KeyInheritsTheLevelOfItsHighestPriorityTask(t *testing.T) {
	const taskTime = 20 * time.Millisecond
	for name, c := range map[string]struct {
		limit, predecessorCount     int
		predecessorLevel, highLevel executor.Level
	}{
		"Serial":           {1, 10, executor.Low, executor.Highest},
		"100 predecessors": {1, 100, executor.Low, executor.Highest},
		"Limit":            {4, 10, executor.Low, executor.Highest},
		"High":             {1, 10, executor.Lowest, executor.High},
		"Normal":           {1, 10, executor.Normal, executor.High},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8))
			key := executor.Limit("k", c.limit)
			var ran runCounter
			require.NoError(t, p.Pause())
			for range c.predecessorCount {
				submitJob(t, p, func(context.Context) (int, error) {
					ran.increment()
					time.Sleep(taskTime)
					return 0, nil
				}, key, executor.Priority(c.predecessorLevel))
			}
			startProducer(p, newSleepTask(taskTime))
			highTask := submitJob(t, p, returnOne, key, executor.Priority(c.highLevel))
			startTime := time.Now()
			p.Resume()
			require.NoError(t, awaitFuture(highTask, nil))
			// Each task of the key waits for one worker to finish, at most.
			checkAtMost(t, "wait", time.Since(startTime), time.Duration(c.predecessorCount+1)*2*taskTime)
			synctest.Wait()
			ran.checkCount(t, c.predecessorCount)
		})
	}
}

func TestLimit_EveryTwentiethStartSelectsTheOldestReadyTask(t *testing.T) {
	for _, level := range []executor.Level{executor.Low, executor.Normal, executor.High} {
		runSynctest(t, level.String(), func(t *testing.T) {
			p := newPool(t, executor.Fixed(3))
			priority := executor.Priority(level)
			for _, name := range []string{"A", "B"} {
				submitJob(t, p, waitForCancel, executor.Limit(name, 2))
			}
			release := occupyWorkers(t, p, 1)
			var order syncSlice[string]
			for _, name := range []string{"A", "B"} {
				require.NoError(t, p.Execute(bg, newAppendTask(&order, name), executor.Limit(name, 2), priority))
			}
			for range 40 {
				require.NoError(t, p.Execute(bg, newAppendTask(&order, "."), priority))
			}
			release()
			skipped := strings.Repeat(".", 19)
			checkEqual(t, "order", strings.Join(order.snapshot(), ""), skipped+"A"+skipped+"B..")
		})
	}
}

// Without a limit, the tasks that are started by aging would eventually occupy every worker.
func TestLimit_SlowKeyCannotStarveFastKey(t *testing.T) {
	for _, workerCount := range []int{8, 80} {
		runSynctest(t, fmt.Sprint(workerCount), func(t *testing.T) {
			p := newPool(t, executor.Fixed(workerCount))
			var slow concurrencyTracker
			require.NoError(t, p.Pause())
			startProducer(p, newSleepTask(100*time.Millisecond), executor.Limit("fast", workerCount))
			startProducer(p, func(context.Context) error {
				slow.track(func() { time.Sleep(time.Hour) })
				return nil
			}, executor.Limit("slow", workerCount))
			p.Resume()
			synctest.Sleep(10 * time.Second)
			checkAtMost(t, "workers of the slow key", slow.getPeak(), workerCount/2+1)
			checkAtMost(t, "workers of the fast key", p.Stats().Running-slow.getPeak(), workerCount/2+1)
		})
	}
}

// Each task of the key becomes ready behind the whole queue, but keeps its age.
func TestLimit_TasksOfAKeyWaitForAFullQueueOnlyOnce(t *testing.T) {
	t.Parallel()
	const taskTime = 10 * time.Millisecond
	const queueTime = 1024 * taskTime / 8
	for _, limit := range []int{1, 8} {
		for _, taskCount := range []int{30, 300} {
			runSynctest(t, fmt.Sprint(limit, "/", taskCount), func(t *testing.T) {
				p := newPool(t, executor.Fixed(8))
				startProducer(p, newSleepTask(taskTime))
				startTime := time.Now()
				require.NoError(t, submitAndGet(bg, p, repeatJob(taskCount, returnAfter(taskTime, 0, nil)), executor.Limit("k", limit)))
				checkAtMost(t, "elapsed", time.Since(startTime), queueTime+time.Duration(taskCount)*5*taskTime) // 20 starts are under 3 taskTimes
			})
		}
	}
}
