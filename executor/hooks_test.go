package executor_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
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

type pluginFunc func(hooks.Pool) (hooks.Hooks, error)

func (f pluginFunc) Attach(p hooks.Pool) (hooks.Hooks, error) { return f(p) }

// getGoroutineID returns the id of the calling goroutine.
func getGoroutineID() string {
	buf := make([]byte, 64)
	return strings.Fields(string(buf[:runtime.Stack(buf, false)]))[1]
}

func TestHooks_NestAroundTaskAndShareContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls syncSlice[string]
		record := func(ctx context.Context, label string) {
			calls.add(fmt.Sprint(label, " ", ctx.Value(contextKey("a")), " ", ctx.Value(contextKey("b"))))
		}
		newNamedHooks := func(name string) hooks.Hooks {
			return hooks.Hooks{
				BeforeExecute: func(ctx context.Context, _ hooks.TaskInfo) context.Context {
					record(ctx, "before "+name+":")
					return context.WithValue(ctx, contextKey(name), name)
				},
				AfterExecute: func(ctx context.Context, _ hooks.TaskInfo, _ hooks.Result) { record(ctx, "after "+name+":") },
			}
		}
		lost := hooks.Hooks{Lost: func(ctx context.Context, _ hooks.TaskInfo, _ hooks.Failure) { record(ctx, "lost:") }}
		p := newPool(t, executor.WithHooks(lost, newNamedHooks("a")), executor.WithHooks(newNamedHooks("b")))
		task := func(ctx context.Context) (int, error) {
			record(ctx, "task:")
			return 0, errTest
		}
		require.NoError(t, p.Execute(bg, toTask(task)))
		synctest.Wait()
		submitJob(t, p, task)
		synctest.Sleep(time.Minute)
		expectedPerTask := []string{"before a: <nil> <nil>", "before b: a <nil>", "task: a b", "after b: a b", "after a: a b", "lost: a b"}
		checkSlice(t, "calls", calls.snapshot(), slices.Repeat(expectedPerTask, 2)...)
	})
}

func TestHooks_RunOnWorkerGoroutineInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls syncSlice[string]
		var ids syncSlice[string]
		record := func(e event) {
			if e.task.Worker.ID != 0 {
				calls.add(fmt.Sprint(e.hook, e.task.Worker.ID))
				ids.add(getGoroutineID())
			}
		}
		p := newPool(t, executor.WithWorkers(0, 1), executor.WithHooks(newHooksForAllEvents(record)))
		for range 2 {
			require.NoError(t, p.Go(func() { ids.add(getGoroutineID()) }))
			synctest.Sleep(time.Hour)
		}
		checkSlice(t, "calls", calls.snapshot(),
			"WorkerStarted1", "BeforeExecute1", "AfterExecute1", "WorkerStopped1",
			"WorkerStarted2", "BeforeExecute2", "AfterExecute2", "WorkerStopped2")
		checkEqual(t, "goroutines", len(slices.Compact(ids.snapshot())), 2)
	})
}

func TestAfterExecute_ReportsWaitAndRunDurations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		for range 3 { // one runs, one is queued, one is blocked
			require.NoError(t, p.Execute(bg, toTask(returnAfter(time.Second, 0, nil))))
		}
		scheduleJob(t, p, time.Second/2, returnAfter(time.Minute, 0, nil)) // becomes due while the pool is full
		require.NoError(t, p.Close())
		var got []time.Duration
		for _, e := range rec.filterEvents("AfterExecute") {
			got = append(got, e.result.Waited, e.result.Ran)
		}
		const s = time.Second
		checkSlice(t, "waited, ran", got, 0, s, s, s, 2*s, s, s*3/2, time.Minute)
	})
}

func TestTaskInfo_NameDefaultsToFunctionName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		require.NoError(t, p.Go(noop))
		require.NoError(t, p.Execute(bg, succeed))
		submitJob(t, p, returnOne)
		scheduleJob(t, p, 0, returnOne)
		synctest.Wait()
		_, err := executor.InvokeAll(bg, p, []job{returnOne})
		require.NoError(t, err)
		g := executor.NewGroup(bg, p)
		g.Go(succeed)
		require.NoError(t, g.Wait())
		for _, err := range executor.Map(bg, p, rangeInts(1), doubleItem) {
			require.NoError(t, err)
		}
		startSeries(t, p, executor.FixedRate(0, time.Hour), succeed)
		synctest.Wait()
		var names []string
		for _, e := range rec.filterEvents("AfterExecute") {
			names = append(names, strings.TrimPrefix(e.task.Name(), "executor_test."))
			if file, _ := e.task.Source(); !strings.HasSuffix(filepath.Base(file), "_test.go") {
				t.Errorf("%s is defined in %q", e.task.Name(), file)
			}
		}
		checkSlice(t, "names", names, "noop", "succeed", "returnOne", "returnOne", "returnOne", "succeed", "doubleItem", "succeed")
	})
}

func TestHooks_RejectedAndDroppedGetSubmitterContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(1, 1, executor.DiscardOldest)...)
		occupyWorkers(t, p, 1)
		executeAs := func(submitter string) error {
			return p.Execute(context.WithValue(bg, contextKey("submitter"), submitter), succeed)
		}
		require.NoError(t, executeAs("evicted"))
		require.NoError(t, executeAs("evictor"))
		checkEqual(t, "Dropped", rec.requireSingleEvent(t, "Dropped").ctx.Value(contextKey("submitter")), "evicted")
		p.ShutdownNow()
		checkErrorIs(t, executeAs("rejected"), executor.ErrClosed)
		checkEqual(t, "Rejected", rec.requireSingleEvent(t, "Rejected").ctx.Value(contextKey("submitter")), "rejected")
	})
}

func TestWorker_DoesNotLeakContextBetweenTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := newRecordedPool(t, executor.Single())
		pprof.Do(context.WithValue(bg, contextKey("trace"), "abc"), pprof.Labels("request", "first"), func(ctx context.Context) {
			require.NoError(t, p.Execute(ctx, succeed)) // starts the worker
		})
		runAsPoolTask(t, p, func(ctx context.Context) error {
			checkEqual(t, "value", ctx.Value(contextKey("trace")), nil)
			var profile strings.Builder
			err := pprof.Lookup("goroutine").WriteTo(&profile, 1)
			checkEqual(t, "a goroutine has the label", strings.Contains(profile.String(), `"request":"first"`), false)
			return err
		})
	})
}

// triggerAllHooks causes a call of each hook, and checks the tasks' outcomes.
func triggerAllHooks(t *testing.T, plugins ...hooks.Plugin) {
	p := newPool(t, fixedPoolOptions(1, 1, executor.Abort, executor.WithHooks(plugins...))...)
	// Each call has its own goroutine, in case a hook ends it.
	call := func(f func() error) {
		var wg sync.WaitGroup
		wg.Go(func() { _ = f() })
		wg.Wait()
		synctest.Wait()
	}
	var ran runCounter
	wait, open := newLatch(t)
	call(func() error { return p.Go(func() { wait(); ran.increment() }) })
	call(func() error { submitJob(t, p, failIfCalled(t)).Cancel(); return nil })
	call(func() error { return p.Execute(bg, func(context.Context) error { ran.increment(); return errTest }) })
	call(func() error { return p.Execute(bg, toTask(failIfCalled(t))) })
	call(func() error { return p.Tune(executor.WithKeepAlive(time.Second)) })
	synctest.Sleep(time.Hour)
	for range 2 {
		call(func() error { return p.Shutdown(newTimeoutContext(t, time.Second)) })
	}
	open()
	synctest.Wait()
	ran.checkCount(t, 2)
	s := p.Stats()
	checkEqual(t, "Terminated", isClosed(p.Terminated()), true)
	checkSlice(t, "succeeded, failed, rejected, dropped", []uint64{s.Succeeded, s.FailedBy.Error, s.RejectedBy.Full, s.Dropped}, 1, 1, 1, 1)
}

var hookNames = []string{
	"BeforeExecute", "AfterExecute", "Terminated", "Saturated", "Rejected", "Dropped", "Lost", "Stuck",
	"WorkerStarted", "WorkerStopped", "Tuned", "ShutdownBegan", "ShutdownTimedOut",
}

func TestHooks_PanicOrGoexitIsLoggedAndIsolated(t *testing.T) {
	for crashName, crash := range map[string]job{"panic": panicJob, "Goexit": goexitJob} {
		for _, hook := range hookNames {
			runSynctest(t, crashName+" in "+hook, func(t *testing.T) {
				logs := logtest.Default(t)
				var first, last recorder
				var once sync.Once
				triggerAllHooks(t, &first, newHooksForAllEvents(func(e event) {
					if e.hook == hook {
						once.Do(func() { _, _ = crash(bg) })
					}
				}), &last)
				checkSlice(t, "logged", getLoggedReasons(logs), hook)
				for _, name := range hookNames {
					if a, b := len(first.filterEvents(name)), len(last.filterEvents(name)); a == 0 || a != b {
						t.Errorf("the plugins before and after it received %s %d and %d times", name, a, b)
					}
				}
			})
		}
	}
}

func TestHooks_MayCallPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen syncSlice[string]
		triggerAllHooks(t, pluginFunc(func(hp hooks.Pool) (hooks.Hooks, error) {
			p := hp.(*executor.Pool)
			checkEqual(t, "Name in Attach", p.Name(), "test")
			checkEqual(t, "Max in Attach", p.Stats().Settings.Max, 1)
			return newHooksForAllEvents(func(e event) {
				s := p.Snapshot(1).Stats
				checkStatsInvariant(t, s)
				if e.hook == "Rejected" {
					checkEqual(t, "Rejected in the hook", s.Rejected, 1)
				}
				_ = p.Tune()
				seen.add(e.hook)
			}), nil
		}))
		checkSlice(t, "hooks", slices.Compact(slices.Sorted(slices.Values(seen.snapshot()))), slices.Sorted(slices.Values(hookNames))...)
	})
}

func TestHooks_MaySubmitToPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var retried runCounter
		var p *executor.Pool
		p = newPool(t, fixedPoolOptions(1, 0, executor.Block, executor.WithHooks(hooks.Hooks{
			Lost: func(context.Context, hooks.TaskInfo, hooks.Failure) {
				checkEqual(t, "Go", p.Go(retried.increment), nil)
			},
		}))...)
		require.NoError(t, p.Execute(bg, fail))
		synctest.Wait()
		retried.checkCount(t, 1)
	})
}

func TestBeforeExecute_NilContextIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logtest.Default(t)
		p := newPool(t, executor.WithHooks(hooks.Hooks{
			BeforeExecute: func(context.Context, hooks.TaskInfo) context.Context { return nil },
		}))
		runAsPoolTask(t, p, func(ctx context.Context) error { return ctx.Err() })
	})
}

func TestTerminated_IsFollowedOnlyByRejections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rec recorder
		slow := newHooksForAllEvents(func(e event) {
			if e.hook != "Terminated" {
				time.Sleep(time.Second)
			}
		})
		p := newPoolWithDefaultLog(t, fixedPoolOptions(2, 1, executor.Discard, executor.WithHooks(slow, &rec))...)
		submitJob(t, p, returnError)
		release := occupyWorkers(t, p, 2)
		startAsync(func() error { return p.Go(noop) }) // is still in its hooks at shutdown
		go p.ShutdownNow()
		release()
		<-p.Terminated()
		rec.requireSingleEvent(t, "Terminated")
		synctest.Sleep(time.Hour)
		checkErrorIs(t, p.Go(noop), executor.ErrClosed)

		events := rec.snapshot()
		last := events[len(events)-2:]
		checkSlice(t, "last events", []string{last[0].hook, last[1].hook, last[1].detail}, "Terminated", "Rejected", "closed")
		checkEqual(t, "State", last[0].stats.State, hooks.StateTerminated)
		rec.checkEvents(t, "WorkerStopped", "shutdown", "shutdown")
	})
}

func TestAttach_FailureTerminatesEarlierPlugins(t *testing.T) {
	var before, after recorder
	failingPlugin := pluginFunc(func(hooks.Pool) (hooks.Hooks, error) { return hooks.Hooks{}, errTest })
	p, err := executor.New("test", executor.WithHooks(&before, failingPlugin, &after))
	if p != nil || !errors.Is(err, errTest) {
		t.Errorf("New = %v, %v", p, err)
	}
	before.requireSingleEvent(t, "Terminated")
	checkEqual(t, "events of the later plugin", len(after.snapshot()), 0)
}

func TestAttach_IsCalledOncePerPool(t *testing.T) {
	var names []string
	shared := executor.WithHooks(pluginFunc(func(p hooks.Pool) (hooks.Hooks, error) {
		names = append(names, p.Name())
		return hooks.Hooks{}, nil
	}))
	for _, name := range []string{"a", "b"} {
		p, err := executor.New(name, shared)
		require.NoError(t, err)
		require.NoError(t, p.Go(noop))
		require.NoError(t, p.Close())
	}
	checkSlice(t, "attached to", names, "a", "b")
}
