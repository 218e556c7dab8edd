package executor_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

// These tests cover a caller that runs its awaited task inline, in the slot of an idle worker.

// inlineCalls are the calls that may do so.
var inlineCalls = map[string]batchFunc{
	"Invoke": invokeEach, "InvokeAll": batches["InvokeAll"], "Group": batches["Group"], "Map": batches["Map"],
}

// parkWorkers starts p's core workers, and returns p when all of them are idle.
func parkWorkers(p *executor.Pool) *executor.Pool {
	p.Prestart()
	synctest.Wait()
	return p
}

// forEachInlineCall runs f in a bubble for each of inlineCalls. It sets GOMAXPROCS to 1, so that
// a worker that was woken for a batch's member rarely takes it before the caller does.
func forEachInlineCall(t *testing.T, f func(*testing.T, batchFunc)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, call := range inlineCalls {
		runSynctest(t, name, func(t *testing.T) { f(t, call) })
	}
}

// runOnCaller calls call on a new goroutine with fn and then the other jobs. It repeats that until
// fn is on that goroutine, since the scheduler may preempt the caller and let a worker take it.
// In the other iterations no job runs. The goroutine calls onExit last, even after a runtime.Goexit.
func runOnCaller(t *testing.T, call func([]job), onExit func(), fn job, others ...job) {
	t.Helper()
	for range 100 {
		var isOnCaller bool
		var caller sync.WaitGroup
		caller.Go(func() {
			id, isDecided := getGoroutineID(), make(chan struct{})
			defer func() {
				if isOnCaller {
					onExit()
				}
			}()
			var jobs []job
			for index, body := range append([]job{fn}, others...) {
				jobs = append(jobs, func(ctx context.Context) (int, error) {
					if index == 0 {
						isOnCaller = getGoroutineID() == id
						close(isDecided)
					}
					<-isDecided
					if !isOnCaller {
						return 0, nil
					}
					return body(ctx)
				})
			}
			call(jobs)
		})
		caller.Wait()
		synctest.Wait()
		if isOnCaller {
			return
		}
	}
	t.Fatal("the task never ran on its caller's goroutine")
}

func TestInvoke_RunsOnTheCallerInAnIdleWorkersSlot(t *testing.T) {
	for name, opts := range map[string][]executor.TaskOption{
		"plain": nil, "Serial": {executor.Serial("k")}, "Priority": {executor.Priority(executor.Low)},
		"Timeout": {executor.Timeout(time.Hour)}, "Retry": {withAttempts(2, time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
				var goroutines syncSlice[string]
				var workers syncSlice[int]
				var result hooks.Result
				record := func(task hooks.TaskInfo) {
					goroutines.add(getGoroutineID())
					workers.add(task.Worker.ID)
				}
				p := parkWorkers(newPool(t, fixedPoolOptions(1, 1, policy, executor.WithHooks(hooks.Hooks{
					BeforeExecute: func(ctx context.Context, task hooks.TaskInfo) context.Context {
						record(task)
						return context.WithValue(ctx, contextKey("hook"), 7)
					},
					AfterExecute: func(_ context.Context, task hooks.TaskInfo, r hooks.Result) {
						record(task)
						result = r
					},
				}))...))
				value, err := executor.Invoke(bg, p, func(ctx context.Context) (any, error) {
					s := p.Snapshot(10)
					record(s.Running[0].Task)
					checkSlice(t, "Workers, Running, Inline, idle workers", []int{s.Stats.Workers, s.Stats.Running, s.Stats.Inline, len(s.Idle)}, 1, 1, 0, 0)
					checkStatsInvariant(t, s.Stats)
					time.Sleep(time.Second)
					return ctx.Value(contextKey("hook")), nil
				}, opts...)
				require.NoError(t, err)
				checkEqual(t, "value from BeforeExecute", value, 7)
				checkEqual(t, "goroutines", goroutines.snapshot(), slices.Repeat([]string{getGoroutineID()}, 3))
				checkSlice(t, "workers", workers.snapshot(), 1, 1, 1)
				checkEqual(t, "Result", result, hooks.Result{Outcome: hooks.OutcomeSuccess, Ran: time.Second})
				checkLoad(t, p, 1, 0, 0)
				s := p.Stats()
				checkSlice(t, "Succeeded, Started, Saturated", []uint64{s.Succeeded, s.Started, s.Saturated}, 1, 1, 0)
			})
		})
	}
}

func TestInvoke_OnTheCallerCountsAgainstMax(t *testing.T) {
	for name, call := range inlineCalls {
		for _, workerCount := range []int{1, 4, 40} {
			runSynctest(t, fmt.Sprint(name, "/", workerCount), func(t *testing.T) {
				p := parkWorkers(newPool(t, executor.Fixed(workerCount)))
				var running concurrencyTracker
				var callers sync.WaitGroup
				startTime := time.Now()
				for range 2 * workerCount {
					callers.Go(func() {
						checkEqual(t, "error", call(bg, p, repeatJob(2, func(context.Context) (int, error) {
							running.sleepOneSecond()
							return 0, nil
						})), nil)
					})
					require.NoError(t, p.Go(running.sleepOneSecond))
				}
				callers.Wait()
				require.NoError(t, p.Wait(bg))
				checkEqual(t, "peak concurrency", running.getPeak(), workerCount)
				checkAtMost(t, "elapsed", time.Since(startTime), 7*time.Second) // six tasks per worker, and the last Invoke may run alone
			})
		}
	}
}

func TestInvoke_QueuesWhenNoWorkerIsIdle(t *testing.T) {
	for name, makeUnavailable := range map[string]func(*testing.T, *executor.Pool) (restore func()){
		"busy": func(t *testing.T, p *executor.Pool) func() { return occupyWorkers(t, p, 1) },
		"used by another caller": func(t *testing.T, p *executor.Pool) func() {
			ctx, cancel := context.WithCancel(bg)
			startAsync(func() error { return invokeEach(ctx, p, []job{waitForCancel}) })
			return cancel
		},
		"paused": func(t *testing.T, p *executor.Pool) func() {
			require.NoError(t, p.Pause())
			return p.Resume
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := parkWorkers(newPool(t, executor.Single()))
			restore := makeUnavailable(t, p)
			var order syncSlice[string]
			require.NoError(t, p.Execute(bg, newAppendTask(&order, "earlier")))
			call := startAsync(func() error { return callsWithoutHandle["Invoke"](bg, p, toJob(newAppendTask(&order, "invoked"))) })
			requireBlocked(t, call)
			checkEqual(t, "Queued", p.Stats().Queued, 2)
			restore()
			require.NoError(t, requireReturned(t, call))
			checkSlice(t, "order", order.snapshot(), "earlier", "invoked")
		})
	}
}

func TestInvoke_OnTheCallerIsCanceledAsOnAWorker(t *testing.T) {
	for name, c := range map[string]struct {
		cancel   func(p *executor.Pool, cancelCaller func())
		expected error
	}{
		"the caller":  {func(_ *executor.Pool, cancelCaller func()) { cancelCaller() }, context.Canceled},
		"ShutdownNow": {func(p *executor.Pool, _ func()) { p.ShutdownNow() }, context.Canceled},
		"Timeout":     {func(*executor.Pool, func()) {}, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			forEachInlineCall(t, func(t *testing.T, call batchFunc) {
				p := parkWorkers(newPool(t, executor.Single()))
				ctx, cancel := context.WithCancel(bg)
				defer cancel()
				var err error
				runOnCaller(t, func(jobs []job) { err = call(ctx, p, jobs, executor.Timeout(time.Minute)) }, noop, func(ctx context.Context) (int, error) {
					time.AfterFunc(time.Second, func() { c.cancel(p, cancel) })
					return waitForCancel(ctx)
				})
				checkErrorIs(t, err, c.expected)
				checkEqual(t, "Failed", p.Stats().Failed, 1)
			})
		})
	}
}

func TestClose_WaitsForATaskOnItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := parkWorkers(newPool(t, executor.Fixed(2)))
		call := startAsync(func() error {
			return invokeEach(bg, p, []job{func(ctx context.Context) (int, error) {
				time.Sleep(time.Second)
				return executor.Invoke(ctx, p, returnOne) // accepted only from one of the pool's tasks
			}})
		})
		closing := startAsync(p.Close)
		requireBlocked(t, closing)
		synctest.Sleep(time.Second)
		require.NoError(t, requireReturned(t, call))
		require.NoError(t, requireReturned(t, closing))
	})
}

func TestKeepAlive_StartsWhenACallerReturnsTheSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Cached(1), executor.WithKeepAlive(time.Minute))
		occupyWorkers(t, p, 1)()
		require.NoError(t, invokeEach(bg, p, []job{returnAfter(2*time.Minute, 0, nil)}))
		synctest.Sleep(time.Minute - 1)
		checkLoad(t, p, 1, 0, 0)
		synctest.Sleep(1)
		checkLoad(t, p, 0, 0, 0)
	})
}

func TestInvoke_GoexitEndsTheCallerAfterTheSlotIsFree(t *testing.T) {
	forEachInlineCall(t, func(t *testing.T, call batchFunc) {
		var lost syncSlice[error]
		p := parkWorkers(newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{
			Lost: func(_ context.Context, _ hooks.TaskInfo, f hooks.Failure) { lost.add(f.Err) },
		})))
		var hasReturned bool
		runOnCaller(t, func(jobs []job) {
			hasReturned = false
			_ = call(bg, p, jobs, executor.Serial("k")) // the last call does not return
			hasReturned = true
		}, func() {
			checkLoad(t, p, 1, 0, 0)
			checkEqual(t, "FailedBy", p.Stats().FailedBy, hooks.Failures{Panic: 1})
			checkEqual(t, "lost errors", len(lost.snapshot()), 1)
		}, goexitJob)
		checkEqual(t, "the call returned", hasReturned, false)
		value, _ := requirePanicError(t, errors.Join(lost.snapshot()...))
		checkEqual(t, "PanicError.Value", value, nil)

		checkEqual(t, "wait for the key and the worker", measureInvoke(t, p, executor.Serial("k")), 0)
		occupyWorkers(t, p, 2)
		checkLoad(t, p, 1, 1, 1)
		checkEqual(t, "Started", p.Stats().Started, 1)
		checkEqual(t, "final lost errors", len(lost.snapshot()), 1)
	})
}

func TestBatch_GoexitOnTheCallerLeavesNoMemberRunning(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, name := range []string{"InvokeAll", "Group", "Map"} {
		runSynctest(t, name, func(t *testing.T) {
			p := parkWorkers(newPool(t, executor.Fixed(3)))
			runOnCaller(t, func(jobs []job) { _ = batches[name](bg, p, jobs) }, func() {
				checkEqual(t, "unfinished tasks", countUnfinished(p.Stats()), 0)
			}, func(ctx context.Context) (int, error) {
				time.Sleep(time.Second)
				checkLoad(t, p, 3, 3, 3)
				return goexitJob(ctx)
			}, repeatJob(5, returnAfter(time.Minute, 0, nil))...)
		})
	}
}

func TestInvoke_PanicOnTheCallerIsAnError(t *testing.T) {
	forEachInlineCall(t, func(t *testing.T, call batchFunc) {
		p := parkWorkers(newPool(t, executor.Single()))
		var err error
		runOnCaller(t, func(jobs []job) { err = call(bg, p, jobs) }, noop, panicJob)
		value, stack := requirePanicError(t, err)
		checkEqual(t, "Value", value, "test panic")
		checkContains(t, "the stack", stack, "executor_test.panicJob")
		checkEqual(t, "Lost", p.Stats().Lost, 0)
		checkLoad(t, p, 1, 0, 0)
	})
}

func TestInvoke_DoesNotRunOnTheCallerWithWorkerStartedOrPerTask(t *testing.T) {
	for name, c := range map[string]struct {
		opts                   []executor.Option
		expectedGoroutineCount int
	}{
		"WorkerStarted": {[]executor.Option{executor.Single(), executor.WithHooks(hooks.Hooks{WorkerStarted: func(hooks.Worker) {}})}, 1},
		"PerTask":       {[]executor.Option{executor.PerTask(1)}, 20},
	} {
		t.Run(name, func(t *testing.T) {
			forEachInlineCall(t, func(t *testing.T, call batchFunc) {
				p := parkWorkers(newPool(t, c.opts...))
				ids := map[string]bool{}
				for range 20 {
					require.NoError(t, call(bg, p, []job{func(context.Context) (int, error) {
						ids[getGoroutineID()] = true
						return 0, nil
					}}))
					synctest.Wait()
				}
				checkEqual(t, "a task ran on its caller", ids[getGoroutineID()], false)
				checkEqual(t, "goroutines", len(ids), c.expectedGoroutineCount)
				requirePanicError(t, call(bg, p, []job{goexitJob}))
			})
		})
	}
}

func TestInvoke_PreservesCallerProfileLabels(t *testing.T) {
	const callerLabels = `{"user":"ann"}`
	labelingHooks := hooks.Hooks{BeforeExecute: func(ctx context.Context, task hooks.TaskInfo) context.Context {
		ctx = pprof.WithLabels(ctx, pprof.Labels("task", task.Name()))
		pprof.SetGoroutineLabels(ctx)
		return ctx
	}}
	for name, c := range map[string]struct {
		plugin                  hooks.Plugin
		isInContext             bool // otherwise only the goroutine has the caller's labels
		taskLabels, finalLabels string
	}{
		"in the context":                    {hooks.Hooks{}, true, callerLabels, callerLabels},
		"on the goroutine":                  {hooks.Hooks{}, false, callerLabels, callerLabels},
		"otelx, on the goroutine":           {otelx.New(), false, callerLabels, callerLabels},
		"WithProfileLabels, in the context": {otelx.New(otelx.WithProfileLabels()), true, `{"pool":"test", "task":"a", "user":"ann"}`, callerLabels},
		"BeforeExecute, in the context":     {labelingHooks, true, `{"task":"a", "user":"ann"}`, callerLabels},
		// As after pprof.Do, the caller has those of its context.
		"BeforeExecute, on the goroutine":     {labelingHooks, false, `{"task":"a"}`, ""},
		"WithProfileLabels, on the goroutine": {otelx.New(otelx.WithProfileLabels()), false, `{"pool":"test", "task":"a"}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			forEachInlineCall(t, func(t *testing.T, call batchFunc) {
				p := parkWorkers(newPool(t, executor.Single(), executor.WithHooks(c.plugin)))
				var taskLabels, finalLabels string
				runOnCaller(t, func(jobs []job) {
					ctx := pprof.WithLabels(bg, pprof.Labels("user", "ann"))
					pprof.SetGoroutineLabels(ctx)
					if !c.isInContext {
						ctx = bg
					}
					checkEqual(t, "error", call(ctx, p, jobs, executor.Named("a")), nil)
				}, func() { finalLabels = getCurrentLabels() }, func(context.Context) (int, error) {
					taskLabels = getCurrentLabels()
					return 0, nil
				})
				checkEqual(t, "labels of the task", taskLabels, c.taskLabels)
				checkEqual(t, "labels afterwards", finalLabels, c.finalLabels)
			})
		})
	}
}

func TestInvoke_RestoresProfileLabelsOfCallingTask(t *testing.T) {
	forEachInlineCall(t, func(t *testing.T, call batchFunc) {
		p := parkWorkers(newPool(t, executor.Single(), executor.WithHooks(otelx.New(otelx.WithProfileLabels()))))
		outer := newPool(t, executor.Single(), executor.WithHooks(otelx.New(otelx.WithProfileLabels())))
		var finalLabels string
		runOnCaller(t, func(jobs []job) {
			checkEqual(t, "error", outer.InvokeTask(bg, func(ctx context.Context) error {
				defer func() { finalLabels = getCurrentLabels() }()
				return call(ctx, p, jobs, executor.Named("inner"))
			}, executor.Named("outer")), nil)
		}, noop, returnOne)
		checkEqual(t, "labels afterwards", finalLabels, `{"pool":"test", "task":"outer"}`)
	})
}

func TestStuck_ReportsATaskOnItsCallerWithItsStack(t *testing.T) {
	forEachInlineCall(t, func(t *testing.T, call batchFunc) {
		var stacks syncSlice[string]
		p := parkWorkers(newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{
			Stuck: func(_ context.Context, task hooks.TaskInfo, s hooks.Stall) {
				checkEqual(t, "Worker", task.Worker.ID, 1)
				checkEqual(t, "Ran", s.Ran, 5*time.Minute)
				stacks.add(string(s.Stack))
			},
		})))
		runOnCaller(t, func(jobs []job) { checkEqual(t, "error", call(bg, p, jobs), nil) }, noop, toJob(sleepOneHour))
		checkEqual(t, "reports", len(stacks.snapshot()), 1)
		checkContains(t, "the stack", fmt.Sprint(stacks.snapshot()), "time.Sleep", "executor_test.sleepOneHour")
	})
}

func TestInvoke_OnTheCallerIsATaskOfBothPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, inner := parkWorkers(newPool(t, executor.Single())), parkWorkers(newPool(t, executor.Single()))
		callOuter := func(ctx context.Context) (int, error) { return executor.Invoke(ctx, outer, returnOne) }
		callInner := func(ctx context.Context) (int, error) { return executor.Invoke(ctx, inner, callOuter) }
		require.NoError(t, invokeEach(newTimeoutContext(t, time.Minute), outer, []job{callInner}))
		require.NoError(t, outer.Wait(bg)) // an error if the caller still counted as a task
	})
}

// The frames of the task stay on the stack of an exiting goroutine, and so does the mark that
// identifies it. The test needs a process in which few marks are free, so that this one is soon reused.
func TestInvoke_DeferredCallAfterGoexitIsNotATask(t *testing.T) {
	if runInChildProcess(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		p := parkWorkers(newPool(t, executor.Single()))
		runOnCaller(t, func(jobs []job) { _ = invokeEach(bg, p, jobs) }, func() {
			checkEqual(t, "error of a long wait", awaitFuture(executor.Submit(bg, p, returnAfter(time.Minute, 0, nil))), nil)
			for range 10 {
				runtime.GC()
				other := newPool(t, executor.Fixed(4))
				for range 4 {
					submitJob(t, other, returnAfter(time.Second, 0, nil))
				}
				checkEqual(t, "error of Close", other.Close(), nil)
			}
		}, goexitJob)
	})
}
