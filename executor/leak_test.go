package executor_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

// initialStacks is captured after package executor is initialized and before any test.
var initialStacks = dumpAllStacks()

func dumpAllStacks() string {
	buf := make([]byte, 1<<20)
	return string(buf[:runtime.Stack(buf, true)])
}

func TestNew_StartsNoGoroutine(t *testing.T) {
	checkEqual(t, "goroutines at import", countPoolGoroutines(initialStacks), 0)
	synctest.Test(t, func(t *testing.T) {
		newRecordedPool(t)
		synctest.Wait()
		checkEqual(t, "goroutines after New", countPoolGoroutines(dumpAllStacks()), 0)
	})
}

// A bubble fails if a goroutine is blocked in it when the test returns.
func TestClose_LeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran runCounter
		for range 2000 {
			p, err := executor.New("short-lived")
			require.NoError(t, err)
			require.NoError(t, p.Go(ran.increment))
			require.NoError(t, p.Go(ran.increment))
			require.NoError(t, p.Close())
		}
		ran.checkCount(t, 4000)
		synctest.Wait()
		checkEqual(t, "goroutines", countPoolGoroutines(dumpAllStacks()), 0)
	})
}

// countFiredTimers advances the clock by a day, and returns how many timers fired. Each starts
// a goroutine.
func countFiredTimers() uint64 {
	countCreatedGoroutines := func() uint64 {
		sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC() // the first collection starts goroutines too
	before := countCreatedGoroutines()
	synctest.Sleep(24 * time.Hour)
	return countCreatedGoroutines() - before
}

func TestPool_IdleHasNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newRecordedPool(t, executor.Fixed(2), executor.WithMaxWait(time.Minute))
		occupyWorkers(t, p, 3)()
		checkEqual(t, "timers fired after the last tasks", countFiredTimers() > 0, true)
		checkEqual(t, "timers on the second day", countFiredTimers(), 0)
		checkEqual(t, "goroutines", countPoolGoroutines(dumpAllStacks()), 2)
	})
}

func TestClose_StopsAllTimers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logtest.Default(t)
		p := newPoolWithDefaultLog(t, executor.WithWorkers(0, 1), executor.WithMaxWait(time.Hour),
			executor.WithHooks(newHooksForAllEvents(func(event) {})))
		release := occupyWorkers(t, p, 2)
		submitJob(t, p, returnError, executor.Timeout(time.Hour))
		for range 100 { // so that a log summary is pending
			require.NoError(t, p.Execute(bg, fail))
		}
		scheduleJob(t, p, time.Hour, returnOne).Cancel()
		startSeries(t, p, executor.FixedRate(time.Hour, time.Hour), succeed)
		release()
		require.NoError(t, p.Close())
		checkEqual(t, "timers", countFiredTimers(), 0)
	})
}

func TestPool_DoesNotRetainFinishedTask(t *testing.T) {
	calls := map[string]func(*testing.T, context.Context, *executor.Pool, job){
		"Go": func(t *testing.T, _ context.Context, p *executor.Pool, fn job) {
			require.NoError(t, p.Go(func() { _, _ = fn(bg) }))
		},
		"Execute": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			require.NoError(t, p.Execute(ctx, toTask(fn)))
		},
		"with a key": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			require.NoError(t, p.Execute(ctx, toTask(fn), executor.Serial("k")))
		},
		"attached": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			require.NoError(t, p.Execute(ctx, toTask(fn), executor.Attached()))
		},
		"Submit": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			_, err := executor.Submit(ctx, p, fn)
			require.NoError(t, err)
		},
		"Schedule": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			_, err := executor.Schedule(ctx, p, 1, fn)
			require.NoError(t, err)
		},
		"canceled while delayed": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			f, err := executor.Schedule(ctx, p, time.Hour, fn)
			require.NoError(t, err)
			f.Cancel()
		},
		"stopped series": func(t *testing.T, ctx context.Context, p *executor.Pool, fn job) {
			s, err := p.Repeat(ctx, executor.FixedRate(0, time.Hour), toTask(fn))
			require.NoError(t, err)
			synctest.Wait()
			s.Stop()
		},
	}
	for name, call := range calls {
		for mode, plugin := range map[string]hooks.Hooks{"unobserved": {}, "observed": newHooksForAllEvents(func(event) {})} {
			runSynctest(t, name+"/"+mode, func(t *testing.T) {
				p := newPool(t, executor.Single(), executor.WithHooks(plugin))
				submitTrackedTask := func() weak.Pointer[[64]byte] {
					payload := new([64]byte)
					call(t, context.WithValue(t.Context(), contextKey("payload"), payload), p,
						func(context.Context) (int, error) { return int(payload[0]), nil })
					return weak.Make(payload)
				}
				first := submitTrackedTask() // starts the worker
				release := occupyWorkers(t, p, 1)
				queued := submitTrackedTask()
				release()
				assigned := submitTrackedTask() // is assigned to an idle worker
				synctest.Sleep(time.Second)
				runtime.GC()
				checkSlice(t, "reachable: first, queued, assigned directly",
					[]bool{first.Value() != nil, queued.Value() != nil, assigned.Value() != nil}, false, false, false)
			})
		}
	}
}

func TestQueue_AllocatesOnDemandAndShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := measureLiveBytes()
		p := newPool(t, fixedPoolOptions(1, 1<<30, executor.Block)...)
		occupyWorkers(t, p, 100_000)()
		if growth := measureLiveBytes() - before; growth > 1<<20 {
			t.Errorf("an empty queue retains %d bytes", growth)
		}
	})
}

// countPoolGoroutines counts the goroutines in a dump that a pool started.
func countPoolGoroutines(stacks string) int {
	return strings.Count(stacks, "created by github.com/galley/galley/internal/")
}

func TestCancel_DoesNotAccumulateQueueEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		occupyWorkers(t, p, 2)
		before := measureLiveBytes()
		for range 10_000 {
			submitJob(t, p, returnOne).Cancel()
		}
		if growth := measureLiveBytes() - before; growth > 256<<10 {
			t.Errorf("the queue retains %d bytes", growth)
		}
	})
}

func TestTaskContext_DoesNotRetainKeyedTaskFunction(t *testing.T) {
	for _, awaited := range []bool{false, true} {
		runSynctest(t, fmt.Sprint("awaited=", awaited), func(t *testing.T) {
			p := newPool(t, executor.Single())
			release := occupyWorkers(t, p, 1)
			var retained context.Context
			submitTrackedTask := func() weak.Pointer[[64]byte] {
				payload := new([64]byte)
				require.NoError(t, p.Execute(bg, func(ctx context.Context) error { retained = ctx; payload[0]++; return nil }, executor.Serial("k")))
				return weak.Make(payload)
			}
			payload := submitTrackedTask()
			successor := submitJob(t, p, returnOne, executor.Serial("k"))
			if awaited { // by a goroutine that is not a task, so nothing runs inline
				startAsync(func() error { _, err := successor.Get(bg); return err })
			}
			release()
			synctest.Sleep(time.Second)
			runtime.GC()
			checkEqual(t, "function reachable", payload.Value() != nil, false)
			runtime.KeepAlive(retained)
		})
	}
}

func TestSerial_DoesNotRetainUnusedKey(t *testing.T) {
	newLargeKey := func() executor.TaskOption { return executor.Serial(strings.Repeat("x", 8<<20)[:8]) } // a substring of a large message
	check := func(t *testing.T, before int64) {
		synctest.Sleep(time.Minute)
		measureLiveBytes()
		if growth := measureLiveBytes() - before; growth > 1<<20 {
			t.Errorf("the pool retains %d bytes", growth)
		}
	}
	runSynctest(t, "rejected", func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Abort)...)
		release, before := occupyWorkers(t, p, 1), measureLiveBytes()
		checkErrorIs(t, p.Execute(bg, succeed, newLargeKey()), executor.ErrFull)
		release()
		check(t, before)
	})
	runSynctest(t, "finished while another key runs", func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		submitJob(t, p, waitForCancel, executor.Serial("other"))
		before := measureLiveBytes()
		require.NoError(t, p.Execute(bg, succeed, newLargeKey()))
		check(t, before)
	})
}

// blockForever closes started, and then receives from a channel that nothing sends on.
func blockForever(started chan<- struct{}, unreachable <-chan struct{}) {
	close(started)
	<-unreachable
}

// The leaked goroutines would affect other tests, so each case runs in a separate process.
func TestGoroutineLeakProfile_ListsABlockedTask(t *testing.T) {
	makeJob := func(f func()) job {
		return func(context.Context) (int, error) {
			f()
			return 0, nil
		}
	}
	var retained any // by the caller, for as long as the task runs
	for name, submitTask := range map[string]func(*testing.T, *executor.Pool, func()){
		"Go":      func(t *testing.T, p *executor.Pool, f func()) { require.NoError(t, p.Go(f)) },
		"Execute": func(t *testing.T, p *executor.Pool, f func()) { require.NoError(t, p.Execute(bg, toTask(makeJob(f)))) },
		"Execute with options": func(t *testing.T, p *executor.Pool, f func()) {
			require.NoError(t, p.Execute(t.Context(), toTask(makeJob(f)), executor.Serial("k"), executor.Attached(), withAttempts(1, 0)))
		},
		"Submit":   func(t *testing.T, p *executor.Pool, f func()) { retained = submitJob(t, p, makeJob(f)) },
		"Schedule": func(t *testing.T, p *executor.Pool, f func()) { retained = scheduleJob(t, p, 0, makeJob(f)) },
		"Invoke": func(_ *testing.T, p *executor.Pool, f func()) {
			go func() { _, _ = executor.Invoke(bg, p, makeJob(f)) }() // never returns
		},
		"Group": func(_ *testing.T, p *executor.Pool, f func()) {
			g := executor.NewGroup(bg, p)
			g.Go(toTask(makeJob(f)))
			retained = g
		},
		"Completion": func(t *testing.T, p *executor.Pool, f func()) {
			c := executor.NewCompletion[int](bg, p)
			_, err := c.Submit(makeJob(f))
			require.NoError(t, err)
			retained = c
		},
		"errgroup": func(t *testing.T, _ *executor.Pool, f func()) {
			_, err := errgroup.Observe("groups")
			require.NoError(t, err)
			g := new(errgroup.Group)
			g.Go(func() error { return toTask(makeJob(f))(bg) })
			retained = g
		},
	} {
		t.Run(name, func(t *testing.T) {
			if runInChildProcess(t) {
				return
			}
			p, err := executor.New("test", executor.Fixed(2))
			require.NoError(t, err)
			started := make(chan struct{})
			go func() { // so that no frame of this test references the channel
				unreachable := make(chan struct{})
				submitTask(t, p, func() { blockForever(started, unreachable) })
			}()
			<-started
			var profile strings.Builder
			// The task may not have blocked yet, and its submitter may not have returned.
			for i := 0; i < 100 && !strings.Contains(profile.String(), "blockForever"); i++ {
				profile.Reset()
				require.NoError(t, pprof.Lookup("goroutineleak").WriteTo(&profile, 1))
			}
			checkContains(t, "the profile", profile.String(), "executor_test.blockForever")
			runtime.KeepAlive(p)
			runtime.KeepAlive(&retained)
		})
	}
}

// runInChildProcess runs the test t again in a new process, and reports true. In that process it only reports false.
func runInChildProcess(t *testing.T) bool {
	const childVariable = "GALLEY_TEST_CHILD"
	if os.Getenv(childVariable) != "" {
		return false
	}
	pattern := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("the child process ended with %v and wrote:\n%s", err, output)
	}
	return true
}

func TestAttached_ReleasesAPeakOfContextsThatHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const peakCount = 20_000
		p := newPool(t, executor.Fixed(1))
		invoke := func() context.CancelFunc {
			ctx, cancel := context.WithCancel(bg)
			require.NoError(t, p.InvokeTask(ctx, func(ctx context.Context) error { _ = ctx.Done(); return nil }))
			return cancel
		}
		before := measureLiveBytes()
		var cancels []context.CancelFunc
		for range peakCount {
			cancels = append(cancels, invoke())
		}
		for _, cancel := range cancels {
			cancel()
		}
		for range 300 {
			invoke()()
			time.Sleep(2 * time.Second)
		}
		if retained := measureLiveBytes() - before; retained > 20*peakCount {
			t.Errorf("%d bytes are retained, expected under 20 for each of %d contexts", retained, peakCount)
		}
	})
}
