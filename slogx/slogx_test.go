package slogx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/slogx"
)

type line = logtest.Line

var (
	backgroundCtx = context.Background()
	span          = trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}, SpanID: trace.SpanID{0xcd}})
	tracedCtx     = trace.ContextWithSpanContext(backgroundCtx, span)
)

func noopTask(context.Context) error    { return nil }
func failingTask(context.Context) error { return io.EOF }
func panicTask(context.Context) error   { panic("test panic") }

func waitForCancel(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// newPool returns a pool that is stopped when the test ends. It has one worker, unless opts
// override that.
func newPool(t testing.TB, plugin hooks.Plugin, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.New("mail", append([]executor.Option{executor.WithWorkers(1, 1), executor.WithHooks(plugin)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		pool.ShutdownNow()
		<-pool.Terminated()
	})
	return pool
}

// runWithLoggedPool runs f in a bubble, with a pool that logs at slog's default level.
func runWithLoggedPool(t *testing.T, f func(*testing.T, *executor.Pool, *logtest.Recorder), opts ...executor.Option) {
	synctest.Test(t, func(t *testing.T) {
		recorder := logtest.New(slog.LevelInfo)
		f(t, newPool(t, slogx.New(recorder.Logger), opts...), recorder)
	})
}

func submitTask(t *testing.T, pool *executor.Pool, task executor.Task, opts ...executor.TaskOption) *executor.Future[int] {
	t.Helper()
	future, err := executor.Submit(backgroundCtx, pool, func(ctx context.Context) (int, error) { return 0, task(ctx) }, opts...)
	require.NoError(t, err)
	return future
}

func TestLost_WritesOneLineToPluginLogOnly(t *testing.T) {
	defaultLog := logtest.Default(t)
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		require.NoError(t, pool.Execute(tracedCtx, failingTask))
		synctest.Wait()
		actual := recorder.RequireLine(t, "task error lost", line{
			"level": "ERROR", "pool": "mail", "task": "slogx_test.failingTask", "worker": 1, "reason": "unhandled",
			"error": "EOF", "trace_id": span.TraceID(), "span_id": span.SpanID(),
		})
		if !strings.HasPrefix(actual.String("defined"), "slogx_test.go:") {
			t.Errorf("defined = %q", actual["defined"])
		}
		if len(recorder.Lines()) != 1 || len(defaultLog.Lines()) != 0 {
			t.Errorf("the plugin's log is %v and the default log %v", recorder.Lines(), defaultLog.Lines())
		}
	})
}

func TestLines_HaveKeyPriorityAndAttempt(t *testing.T) {
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		require.NoError(t, pool.Execute(backgroundCtx, failingTask, executor.Serial("a\xff"), executor.Priority(executor.Low), executor.Retry(executor.Backoff{Attempts: 2})))
		require.NoError(t, pool.Wait(backgroundCtx))
		recorder.RequireLine(t, "task will be retried", line{"level": "INFO", "key": "a\ufffd", "priority": "low", "attempt": 1, "error": "EOF"})
		recorder.RequireLine(t, "task error lost", line{"key": "a\ufffd", "priority": "low", "attempt": 2})
	})
}

func TestFuture_FailureIsLoggedImmediatelyAndWhenUnread(t *testing.T) {
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		submitTask(t, pool, waitForCancel, executor.Named("slow"), executor.Timeout(time.Second))
		synctest.Sleep(time.Second)
		recorder.RequireLine(t, "task failed", line{"level": "WARN", "task": "slow", "reason": "timeout", "ran": time.Second, "trace_id": nil})
		synctest.Sleep(time.Minute)
		recorder.RequireLine(t, "task error not read yet", line{"level": "ERROR", "task": "slow", "reason": "unread"})
	})
}

func TestPanic_IsLoggedWithStack(t *testing.T) {
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		require.NoError(t, pool.Execute(backgroundCtx, panicTask))
		submitTask(t, pool, panicTask)
		require.NoError(t, pool.Close())
		for _, msg := range []string{"task panic lost", "task panicked", "task panic not read yet"} {
			actual := recorder.RequireLine(t, msg, line{"level": "ERROR"})
			if !strings.HasPrefix(actual.String("error"), "panic: test panic (in slogx_test.panicTask at slogx_test.go:") ||
				!strings.Contains(actual.String("stack"), "slogx_test.panicTask") {
				t.Errorf("%q has the error %q and the stack %q", msg, actual["error"], actual["stack"])
			}
		}
	})
}

func TestRoutineEvents_AreDebugAndNeverSuppressed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := logtest.New(slog.LevelDebug)
		pool := newPool(t, slogx.New(recorder.Logger))
		future := submitTask(t, pool, waitForCancel)
		for range 50 {
			require.NoError(t, pool.Execute(backgroundCtx, noopTask))
		}
		synctest.Sleep(time.Second)
		future.Cancel()
		require.NoError(t, pool.Close())

		actual := recorder.Lines("task succeeded")
		if len(actual) != 50 || actual[0]["level"] != "DEBUG" || actual[0]["waited"] != float64(time.Second) {
			t.Errorf("successes: %v", actual)
		}
		recorder.RequireLine(t, "task canceled", line{"level": "DEBUG"})
		recorder.RequireLine(t, "worker started", line{"level": "DEBUG", "worker": 1})
		recorder.RequireLine(t, "worker stopped", line{"level": "DEBUG", "worker": 1, "reason": "shutdown"})
	})
}

func TestFullPool_NamesRejectedTaskAndRunningTasks(t *testing.T) {
	for policy, msg := range map[executor.Policy]string{
		executor.Abort: "task rejected", executor.Discard: "task dropped", executor.CallerRuns: "pool full", executor.Block: "pool full",
	} {
		runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
			for i := range 4 {
				submitTask(t, pool, waitForCancel, executor.Named(fmt.Sprint("export-", i)))
				synctest.Sleep(time.Second)
			}
			ctx, cancel := context.WithTimeout(tracedCtx, time.Second)
			defer cancel()
			_ = pool.Execute(ctx, noopTask, executor.Named("late"))

			expected := line{"task": "late", "held_by": "export-0 (4s), export-1 (3s), export-2 (2s)", "trace_id": span.TraceID()}
			recorder.RequireLine(t, msg, expected)
			recorder.RequireLine(t, "pool full", line{"level": "INFO", "policy": policy, "running": 4, "queued": 0})
		}, executor.WithWorkers(4, 4), executor.WithQueue(0, policy))
	}
}

func TestDefaultLog_NamesRunningTasks(t *testing.T) {
	recorder := logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, hooks.Hooks{}, executor.WithQueue(0, executor.Abort))
		require.NoError(t, pool.Execute(backgroundCtx, waitForCancel))
		synctest.Sleep(3 * time.Second) // the watchdog records the task after the first second
		_ = pool.Execute(tracedCtx, noopTask)
		recorder.RequireLine(t, "task rejected", line{"task": "slogx_test.noopTask", "held_by": "slogx_test.waitForCancel (2s)", "trace_id": nil})
	})
}

func TestStuck_IsLoggedWhileTaskRuns(t *testing.T) {
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		require.NoError(t, pool.Execute(tracedCtx, waitForCancel))
		synctest.Sleep(time.Hour)
		actual := recorder.RequireLine(t, "task stuck", line{"level": "WARN", "task": "slogx_test.waitForCancel", "worker": 1, "trace_id": span.TraceID()})
		if !strings.Contains(actual.String("stack"), "slogx_test.waitForCancel") {
			t.Errorf("the stack is %q", actual["stack"])
		}
	})
}

func TestLifecycle_IsLoggedAtDefaultLevel(t *testing.T) {
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		require.NoError(t, pool.Execute(backgroundCtx, noopTask))
		require.NoError(t, pool.Tune(executor.WithCoreTimeout(true), executor.WithQueue(executor.Unbounded, executor.Block)))
		recorder.RequireLine(t, "pool tuned", line{
			"from": line{"queue": 1024, "core_timeout": false, "max_pending_retries": 1040},
			"to":   line{"queue": "unbounded", "core_timeout": true, "max_pending_retries": 1 << 20},
		})
		synctest.Sleep(2 * time.Minute)
		recorder.RequireLine(t, "worker reaped", line{"worker": 1, "reason": "idle"})

		require.NoError(t, pool.Execute(backgroundCtx, waitForCancel, executor.Named("export")))
		require.NoError(t, pool.Execute(backgroundCtx, noopTask))
		ctx, cancel := context.WithTimeout(backgroundCtx, time.Second)
		defer cancel()
		if err := pool.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		recorder.RequireLine(t, "pool shutting down", line{"running": 1, "queued": 1})
		recorder.RequireLine(t, "pool shutdown timed out", line{"level": "WARN", "running": 1, "queued": 1, "held_by": "export (1s)"})

		pool.ShutdownNow()
		require.NoError(t, pool.Close())
		recorder.RequireLine(t, "task dropped", line{"reason": "stopped"})
		recorder.RequireLine(t, "task error lost", line{"task": "export"})
		recorder.RequireLine(t, "pool terminated", line{"succeeded": 1, "failed": 1, "dropped": 1, "rejected": 0, "lost": 1})
	})
}

func TestShutdown_FlushesPendingSummary(t *testing.T) {
	for _, timesOut := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			recorder := logtest.New(slog.LevelInfo)
			pool := newPool(t, slogx.New(recorder.Logger, slogx.WithFloodLimit(2, time.Hour)))
			for i := range 1000 {
				require.NoError(t, pool.Execute(backgroundCtx, func(context.Context) error { return fmt.Errorf("error %d", i) }))
			}
			if timesOut {
				submitTask(t, pool, waitForCancel)
			}
			ctx, cancel := context.WithTimeout(backgroundCtx, time.Minute)
			defer cancel()
			if err := pool.Shutdown(ctx); (err != nil) != timesOut {
				t.Fatalf("Shutdown = %v", err)
			}
			if actual := recorder.Lines("task error lost"); len(actual) != 3 || actual[2]["suppressed"] != 998.0 {
				t.Errorf("lines = %v, expected 2 and a summary of 998", actual)
			}
		})
	}
}

func TestRateLimit_IsPerPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := logtest.New(slog.LevelError)
		plugin := slogx.New(recorder.Logger, slogx.WithFloodLimit(1, time.Hour))
		for range 2 {
			require.NoError(t, newPool(t, plugin).Execute(backgroundCtx, failingTask))
		}
		synctest.Wait()
		if actual := recorder.Lines(); len(actual) != 2 {
			t.Errorf("lines = %v, expected one from each pool", actual)
		}
	})
}

func TestTraceID_AppearsOnce(t *testing.T) {
	for _, tt := range []struct {
		opts     []slogx.Option
		expected int
	}{{nil, 1}, {[]slogx.Option{slogx.WithoutTraceIDs()}, 0}} {
		var out strings.Builder
		logger := slog.New(slog.NewTextHandler(&out, nil)).With("app", "shop").WithGroup("jobs")
		pool := newPool(t, slogx.New(logger, tt.opts...))
		require.NoError(t, pool.Execute(tracedCtx, failingTask))
		require.NoError(t, pool.Execute(backgroundCtx, failingTask)) // the same worker, with no trace
		require.NoError(t, pool.Close())
		if s := out.String(); strings.Count(s, "trace_id") != tt.expected || strings.Count(s, " jobs.trace_id="+span.TraceID().String()) != tt.expected {
			t.Errorf("expected %d trace ids in:\n%s", tt.expected, s)
		}
	}
}

func TestNew_NilLoggerUsesDefault(t *testing.T) {
	pool := newPool(t, slogx.New(nil))
	recorder := logtest.Default(t)
	require.NoError(t, pool.Execute(backgroundCtx, failingTask))
	require.NoError(t, pool.Close())
	recorder.RequireLine(t, "task error lost", nil)
	recorder.RequireLine(t, "pool terminated", nil)
}

func TestWithFloodLimit_RejectsNonPositiveValues(t *testing.T) {
	for _, opt := range []slogx.Option{slogx.WithFloodLimit(0, time.Second), slogx.WithFloodLimit(1, 0), slogx.WithFloodLimit(0, 0)} {
		if _, err := executor.New("mail", executor.WithHooks(slogx.New(nil, opt))); err == nil || !strings.Contains(err.Error(), "must be positive") {
			t.Errorf("New = %v", err)
		}
	}
}

func TestLost_PanickingErrorDoesNotStopWorker(t *testing.T) {
	runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
		require.NoError(t, pool.Execute(backgroundCtx, func(context.Context) error { return (*fs.PathError)(nil) }))
		require.NoError(t, pool.Execute(backgroundCtx, failingTask))
		require.NoError(t, pool.Close())
		if actual := recorder.Lines("task error lost"); len(actual) != 2 || actual[0]["error"] != "(*fs.PathError).Error panicked" || actual[1]["worker"] != 1.0 {
			t.Errorf("the log is %v", recorder.Lines())
		}
	})
}

func TestHandler_FailureDoesNotAffectPool(t *testing.T) {
	for name, onHandle := range map[string]func(*executor.Pool){
		"fails":          func(*executor.Pool) {},
		"is slow":        func(*executor.Pool) { time.Sleep(time.Second) },
		"exits":          func(*executor.Pool) { runtime.Goexit() },
		"calls its pool": func(p *executor.Pool) { p.Snapshot(1); _ = p.Tune(executor.WithKeepAlive(time.Hour)) },
	} {
		t.Run(name, func(t *testing.T) {
			logtest.Default(t)
			synctest.Test(t, func(t *testing.T) {
				var pool *executor.Pool
				pool = newPool(t, slogx.New(slog.New(failingHandler{func() { onHandle(pool) }, slog.DiscardHandler})))
				for range 100 {
					require.NoError(t, pool.Execute(backgroundCtx, failingTask))
					require.NoError(t, pool.Execute(backgroundCtx, noopTask))
				}
				synctest.Sleep(time.Hour)
				if s := pool.Stats(); s.Succeeded != 100 || s.Lost != 100 || s.Running != 0 {
					t.Errorf("Stats = %+v", s)
				}
			})
		})
	}
}

// A failingHandler calls f for each error line, and then returns an error.
type failingHandler struct {
	f func()
	slog.Handler
}

func (failingHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (h failingHandler) Handle(context.Context, slog.Record) error {
	h.f()
	return io.ErrClosedPipe
}

func TestSuccess_AllocatesNothing(t *testing.T) {
	pool := newPool(t, slogx.New(slogx.Console(io.Discard, slog.LevelInfo)))
	done := make(chan struct{})
	task := func() { done <- struct{}{} }
	if n := testing.AllocsPerRun(1000, func() {
		require.NoError(t, pool.Go(task))
		<-done
	}); n != 0 {
		t.Errorf("%v allocations for each task, expected 0", n)
	}
}

// The plugin has a WorkerStarted hook, but binds nothing to the worker's goroutine.
func TestNew_AllowsInvokeOnCallerGoroutine(t *testing.T) {
	for _, level := range []slog.Level{slog.LevelInfo, slog.LevelDebug} {
		synctest.Test(t, func(t *testing.T) {
			pool := newPool(t, slogx.New(logtest.New(level).Logger))
			pool.Prestart()
			synctest.Wait()
			getGoroutineID := func(context.Context) (string, error) { return strings.Fields(string(debug.Stack()))[1], nil }
			expected, _ := getGoroutineID(backgroundCtx)
			actual, err := executor.Invoke(backgroundCtx, pool, getGoroutineID)
			require.NoError(t, err)
			if actual != expected {
				t.Errorf("at level %v the task ran on goroutine %s, expected the caller's, %s", level, actual, expected)
			}
		})
	}
}

// A slowHandler delays each line for longer than the pool waits for one write.
type slowHandler struct{ slog.Handler }

func (h slowHandler) Handle(ctx context.Context, r slog.Record) error {
	time.Sleep(150 * time.Millisecond)
	return h.Handler.Handle(ctx, r)
}

func TestClose_WaitsForTheTerminatedLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := logtest.New(slog.LevelInfo)
		require.NoError(t, newPool(t, slogx.New(slog.New(slowHandler{recorder.Logger.Handler()}))).Close())
		recorder.RequireLine(t, "pool terminated", line{"succeeded": 0})
	})
}
