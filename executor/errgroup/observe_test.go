package errgroup_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
)

var goexitMessage = new(hooks.PanicError).Error()

// A lostErrorRecorder is a plugin that stores its pool and the lost errors.
type lostErrorRecorder struct {
	pool hooks.Pool

	mu   sync.Mutex
	errs []error
}

func (recorder *lostErrorRecorder) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	recorder.pool = pool
	return hooks.Hooks{Lost: func(_ context.Context, _ hooks.TaskInfo, f hooks.Failure) {
		recorder.mu.Lock()
		defer recorder.mu.Unlock()
		recorder.errs = append(recorder.errs, f.Err)
	}}, nil
}

func (recorder *lostErrorRecorder) getMessages() (messages []string) {
	recorder.mu.Lock()
	defer recorder.mu.Unlock()
	for _, err := range recorder.errs {
		message, _, _ := strings.Cut(fmt.Sprint(err), " (in ") // strips the panic's source location
		messages = append(messages, message)
	}
	return messages
}

// startObserving observes the process until the test ends or stop is called.
func startObserving(t testing.TB, plugins ...hooks.Plugin) (recorder *lostErrorRecorder, stop func()) {
	t.Helper()
	recorder = new(lostErrorRecorder)
	stop, err := errgroup.Observe("groups", append(plugins, recorder)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return recorder, stop
}

func succeed() error { return nil }

// returnAfter returns a function that sleeps for seconds and returns err.
func returnAfter(seconds int, err error) func() error {
	return func() error {
		time.Sleep(time.Duration(seconds) * time.Second)
		return err
	}
}

func runOneFunction(t *testing.T) {
	t.Helper()
	var g errgroup.Group
	g.Go(succeed)
	if err := g.Wait(); err != nil {
		t.Error(err)
	}
}

func TestObserve_LogsLaterErrorsOnlyWhileActive(t *testing.T) {
	rec := logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		failTwice := func() {
			var g errgroup.Group
			g.Go(returnAfter(1, io.EOF))
			g.Go(returnAfter(2, fs.ErrClosed))
			if err := g.Wait(); err != io.EOF { //nolint:errorlint // it must be the error itself
				t.Errorf("Wait = %v", err)
			}
		}
		failTwice()
		stop, err := errgroup.Observe("groups")
		if err != nil {
			t.Fatal(err)
		}
		failTwice()
		stop()
		failTwice()

		rec.RequireLine(t, "task error lost", logtest.Line{"pool": "groups", "error": fs.ErrClosed.Error()})
		if len(rec.Lines()) != 1 {
			t.Errorf("the log is %v", rec.Lines())
		}
	})
}

func TestObserve_FirstErrorIsLostOnlyWithoutWait(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		recorder, _ := startObserving(t)
		for _, before := range []time.Duration{0, time.Second, time.Minute + time.Second} {
			var g errgroup.Group
			g.Go(returnAfter(1, io.EOF))
			g.Go(func() error { time.Sleep(time.Minute); return nil })
			time.Sleep(before)
			_ = g.Wait()
		}
		var g errgroup.Group
		g.Go(returnAfter(1, fs.ErrClosed))
		time.Sleep(time.Minute)
		if got := recorder.getMessages(); !slices.Equal(got, []string{fs.ErrClosed.Error()}) || recorder.pool.Stats().LostBy.Unread != 1 {
			t.Errorf("lost %q", got)
		}
	})
}

func TestObserve_CancellationErrorsAreNotLost(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		recorder, _ := startObserving(t)
		g, _ := errgroup.WithContext(t.Context())
		g.Go(returnAfter(1, io.EOF))
		g.Go(returnAfter(2, fmt.Errorf("fetch: %w", context.Canceled)))
		g.Go(returnAfter(3, fmt.Errorf("fetch: %w", io.EOF))) // net/http wraps the cause
		g.Go(returnAfter(4, context.DeadlineExceeded))        // the error of an unrelated context
		g.Go(returnAfter(5, (*fs.PathError)(nil)))
		g.Go(returnAfter(6, &hooks.PanicError{Value: "only returned"}))
		g.Go(returnAfter(7, errors.Join(context.Canceled, fs.ErrClosed)))
		_ = g.Wait()

		if got, expected := recorder.getMessages(), []string{
			"context deadline exceeded", "<nil>", "panic: only returned", "context canceled\nfile already closed",
		}; !slices.Equal(got, expected) {
			t.Errorf("lost %q, expected %q", got, expected)
		}
		if failedBy := recorder.pool.Stats().FailedBy; failedBy.Canceled != 2 {
			t.Errorf("FailedBy = %+v, expected 2 canceled", failedBy)
		}
	})
}

func TestObserve_ZeroGroupClassifiesCancellationByError(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		var outcome hooks.Outcome
		recorder, _ := startObserving(t, hooks.Hooks{AfterBatch: func(_ context.Context, _ hooks.BatchInfo, r hooks.BatchResult) { outcome = r.Outcome }})
		var g errgroup.Group
		g.Go(returnAfter(1, fmt.Errorf("fetch: %w", context.Canceled)))
		g.Go(returnAfter(2, context.Canceled))
		g.Go(returnAfter(3, io.EOF))
		_ = g.Wait()
		if got, failedBy := recorder.getMessages(), recorder.pool.Stats().FailedBy; !slices.Equal(got, []string{"EOF"}) || failedBy.Canceled != 2 || outcome != hooks.OutcomeCanceled {
			t.Errorf("lost %q, FailedBy = %+v, and the group's outcome is %s", got, failedBy, outcome)
		}
	})
}

// A slowContext sleeps for a second in Err.
type slowContext struct{ context.Context }

func (c slowContext) Err() error { time.Sleep(time.Second); return c.Context.Err() }

func TestObserve_FirstErrorIsNotClassifiedAsCancellation(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		recorder, _ := startObserving(t, hooks.Hooks{BeforeExecute: func(ctx context.Context, task hooks.TaskInfo) context.Context {
			if strings.Contains(task.Name(), "returnAfter") {
				return ctx
			}
			return slowContext{ctx}
		}})
		g, _ := errgroup.WithContext(t.Context())
		g.Go(returnEOF)
		synctest.Wait()
		g.Go(returnAfter(0, fs.ErrClosed))
		_ = g.Wait()
		if failedBy := recorder.pool.Stats().FailedBy; failedBy.Error != 2 {
			t.Errorf("FailedBy = %+v, expected 2 errors", failedBy)
		}
	})
}

func returnEOF() error { return io.EOF }

func TestObserve_SlowHookDoesNotDelayCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startObserving(t, hooks.Hooks{AfterExecute: func(context.Context, hooks.TaskInfo, hooks.Result) { time.Sleep(time.Second) }})
		g, ctx := errgroup.WithContext(t.Context())
		g.Go(returnEOF)
		if synctest.Wait(); ctx.Err() == nil {
			t.Error("the context is not canceled")
		}
		_ = g.Wait()
	})
}

func TestObserve_SlowHookDoesNotChangeFirstError(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		recorder, _ := startObserving(t, hooks.Hooks{AfterExecute: func(_ context.Context, _ hooks.TaskInfo, r hooks.Result) {
			if errors.Is(r.Err, io.EOF) {
				time.Sleep(time.Minute)
			}
		}})
		g, ctx := errgroup.WithContext(t.Context())
		g.Go(returnAfter(1, io.EOF))
		g.Go(returnAfter(2, fs.ErrClosed))
		if err := g.Wait(); !errors.Is(err, io.EOF) || !errors.Is(context.Cause(ctx), io.EOF) || !slices.Equal(recorder.getMessages(), []string{fs.ErrClosed.Error()}) {
			t.Errorf("Wait = %v, the cause is %v, lost %q", err, context.Cause(ctx), recorder.getMessages())
		}
	})
}

func TestObserve_CrashingHookDoesNotAffectGroup(t *testing.T) {
	logtest.Default(t)
	for description, crash := range map[string]func(){"panics": func() { panic("hook") }, "exits": runtime.Goexit} {
		for hookName, plugin := range map[string]hooks.Hooks{
			"BeforeExecute": {BeforeExecute: func(ctx context.Context, _ hooks.TaskInfo) context.Context { crash(); return ctx }},
			"AfterExecute":  {AfterExecute: func(context.Context, hooks.TaskInfo, hooks.Result) { crash() }},
			"Lost":          {Lost: func(context.Context, hooks.TaskInfo, hooks.Failure) { crash() }},
		} {
			t.Run(hookName+" "+description, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					recorder, _ := startObserving(t, plugin)
					g, ctx := errgroup.WithContext(t.Context())
					g.SetLimit(2)
					g.Go(returnAfter(1, io.EOF))
					g.Go(func() error {
						<-ctx.Done()
						return fs.ErrClosed
					})
					if err := g.Wait(); !errors.Is(err, io.EOF) || len(recorder.getMessages()) != 1 {
						t.Errorf("Wait = %v, lost %q", err, recorder.getMessages())
					}
				})
			})
		}
	}
}

func panicTask() error { panic("test panic") }

func TestObserve_PanicCrashesProcessAfterHooks(t *testing.T) {
	const childVariable = "GALLEY_TEST_CRASH"
	if os.Getenv(childVariable) != "" {
		startObserving(t, hooks.Hooks{AfterExecute: func(_ context.Context, _ hooks.TaskInfo, r hooks.Result) {
			fmt.Fprintln(os.Stderr, "the hook received:", r.Outcome)
		}})
		new(errgroup.Group).Go(panicTask)
		time.Sleep(time.Minute) // interrupted by the crash
		return
	}

	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childVariable+"=1", "GOTRACEBACK=single")
	out, err := cmd.CombinedOutput()
	before, crash, _ := strings.Cut(string(out), "\npanic: test panic")
	if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(before, "the hook received: panic") ||
		!strings.Contains(before, "task panic lost") || !strings.Contains(crash, "errgroup_test.panicTask") {
		t.Errorf("the process ended with %v and wrote:\n%s", err, out)
	}
}

func TestStop_DoesNotWaitForOrAffectRunningFunctions(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		recorder, stop := startObserving(t)
		var g errgroup.Group
		g.Go(returnAfter(1, io.EOF))
		g.Go(returnAfter(2, fs.ErrClosed))
		synctest.Wait()

		start := time.Now()
		stop()
		stop()
		if time.Since(start) != 0 {
			t.Error("stop waited")
		}
		g.Go(returnAfter(3, nil))
		if err := g.Wait(); !errors.Is(err, io.EOF) || time.Since(start) != 3*time.Second {
			t.Errorf("Wait = %v after %v", err, time.Since(start))
		}
		if s := recorder.pool.Stats(); s.State != hooks.StateTerminated || s.Submitted != 2 || s.Lost != 1 {
			t.Errorf("Stats = %+v", s)
		}
	})
}

func TestStop_TerminatesIdlePoolBeforeReturning(t *testing.T) {
	var events []string
	_, stop := startObserving(t, hooks.Hooks{
		ShutdownTimedOut: func(hooks.Stats) { events = append(events, "timed out") },
		Terminated:       func(hooks.Stats) { events = append(events, "terminated") },
	})
	runOneFunction(t)
	stop()
	if !slices.Equal(events, []string{"terminated"}) {
		t.Errorf("events = %q", events)
	}
}

func TestStop_MayBeCalledFromFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, stop := startObserving(t)
		var g errgroup.Group
		g.Go(func() error { stop(); return nil })
		if err := g.Wait(); err != nil || recorder.pool.Stats().State != hooks.StateTerminated {
			t.Errorf("Wait = %v, Stats = %+v", err, recorder.pool.Stats())
		}
	})
}

func TestStop_ConcurrentFunctionsRunOnceAndAreNotRejected(t *testing.T) {
	for range 200 {
		recorder, stop := startObserving(t)
		var g errgroup.Group
		var ran atomic.Int32
		for i := range 20 {
			g.Go(func() error {
				ran.Add(1)
				if i == 5 {
					stop()
				}
				return nil
			})
		}
		if err := g.Wait(); err != nil || ran.Load() != 20 || recorder.pool.Stats().Rejected != 0 {
			t.Fatalf("Wait = %v, %d of 20 ran, Stats = %+v", err, ran.Load(), recorder.pool.Stats())
		}
	}
}

func TestObserve_LatestActiveObserverReceivesFunction(t *testing.T) {
	a, stopA := startObserving(t)
	b, stopB := startObserving(t)
	c, stopC := startObserving(t)
	runOneFunction(t) // c
	stopB()
	runOneFunction(t) // c
	stopC()
	runOneFunction(t) // a
	stopA()
	runOneFunction(t)
	got := []uint64{a.pool.Stats().Submitted, b.pool.Stats().Submitted, c.pool.Stats().Submitted}
	if expected := []uint64{1, 0, 2}; !slices.Equal(got, expected) {
		t.Errorf("the observers counted %v functions, expected %v", got, expected)
	}
}

type failingPlugin struct{}

func (failingPlugin) Attach(hooks.Pool) (hooks.Hooks, error) { return hooks.Hooks{}, fs.ErrInvalid }

func TestObserve_FailureKeepsCurrentObserver(t *testing.T) {
	recorder, _ := startObserving(t)
	if _, err := errgroup.Observe("failing", failingPlugin{}); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("Observe = %v", err)
	}
	runOneFunction(t)
	if n := recorder.pool.Stats().Submitted; n != 1 {
		t.Errorf("the first observer counted %d functions, expected 1", n)
	}
}

func TestObserve_LongRunningFunctionIsNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startObserving(t, hooks.Hooks{Stuck: func(context.Context, hooks.TaskInfo, hooks.Stall) { t.Error("reported as stuck") }})
		var g errgroup.Group
		g.Go(returnAfter(3600, nil))
		_ = g.Wait()
	})
}

func TestSetLimit_IsReportedAsRejectionsAndWaits(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		var waited time.Duration
		recorder, _ := startObserving(t, hooks.Hooks{AfterExecute: func(_ context.Context, _ hooks.TaskInfo, r hooks.Result) { waited = r.Waited }})
		var g errgroup.Group
		g.SetLimit(1)
		g.Go(returnAfter(60, nil))
		for range 100 {
			if g.TryGo(succeed) {
				t.Fatal("TryGo exceeded the limit")
			}
		}
		time.AfterFunc(30*time.Second, func() {
			if s := recorder.pool.Stats(); s.Running != 1 || s.Queued != 1 || s.OldestQueued != 30*time.Second {
				t.Errorf("while Go waits, Stats = %+v", s)
			}
		})
		g.Go(succeed)
		_ = g.Wait()
		if s := recorder.pool.Stats(); s.RejectedBy.Full != 100 || s.Saturated != 101 || s.Succeeded != 2 || waited != time.Minute {
			t.Errorf("the last function waited %v, and Stats = %+v", waited, s)
		}
	})
}

func TestObserve_ErrorOfBusyGroupIsLostAfterMaxDelay(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		recorder, _ := startObserving(t)
		var g errgroup.Group
		g.Go(returnAfter(3600, nil))
		g.Go(returnAfter(0, io.EOF))
		for _, expected := range []int{0, 0, 1} {
			if time.Sleep(2 * time.Minute); len(recorder.getMessages()) != expected {
				t.Errorf("lost %q, expected %d", recorder.getMessages(), expected)
			}
		}
		_ = g.Wait()
	})
}

func TestObserve_DoesNotRetainFinishedFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startObserving(t)
		runTrackedFunction := func() weak.Pointer[[64]byte] {
			payload := new([64]byte)
			g, _ := errgroup.WithContext(context.WithValue(context.Background(), payload, payload))
			g.Go(func() error { payload[0]++; return nil })
			if err := g.Wait(); err != nil {
				t.Error(err)
			}
			return weak.Make(payload)
		}
		first, second := runTrackedFunction(), runTrackedFunction()
		synctest.Wait()
		if runtime.GC(); first.Value() != nil || second.Value() != nil {
			t.Error("the pool retains a function or its context")
		}
	})
}

func TestObserve_DeadlockThroughAGroupIsStillReported(t *testing.T) {
	logtest.Default(t)
	type task = func(context.Context) error
	for name, startTask := range map[string]func(context.Context, *errgroup.Group, task){
		"Go":        func(ctx context.Context, g *errgroup.Group, f task) { g.Go(func() error { return f(ctx) }) },
		"GoContext": func(_ context.Context, g *errgroup.Group, f task) { g.GoContext(f) },
	} {
		for _, c := range []struct {
			isObserved  bool
			workerCount int
		}{{false, 1}, {true, 1}, {true, 10}} {
			t.Run(fmt.Sprintf("%s/%+v", name, c), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					if c.isObserved {
						startObserving(t)
					}
					var reportCount atomic.Int32
					pool, err := executor.New("pool", executor.Fixed(c.workerCount), executor.WithHooks(hooks.Hooks{
						Deadlocked: func(hooks.Deadlock) { reportCount.Add(1) },
					}))
					if err != nil {
						t.Fatal(err)
					}
					defer pool.Close()
					defer pool.ShutdownNow()
					invoke := func(ctx context.Context) error {
						_, err := executor.Invoke(ctx, pool, func(context.Context) (int, error) { return 0, nil })
						return err
					}
					for range c.workerCount {
						err := pool.Execute(t.Context(), func(ctx context.Context) error {
							time.Sleep(time.Second) // until every worker has a task
							g, ctx := errgroup.WithContext(ctx)
							startTask(ctx, g, invoke)
							return g.Wait()
						})
						if err != nil {
							t.Fatal(err)
						}
					}
					synctest.Sleep(pool.Stats().Settings.StuckAfter + time.Minute)
					if !pool.Stats().Deadlocked || reportCount.Load() != 1 {
						t.Errorf("Deadlocked = %t after %d reports, expected true after 1", pool.Stats().Deadlocked, reportCount.Load())
					}
				})
			})
		}
	}
}
