package instrument_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
)

func succeed(context.Context) error { return nil }

func failAfterASecond(context.Context) error {
	time.Sleep(time.Second)
	return errFailed
}

func TestRunTask_ReportsToAllPlugins(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, request := f.tracer.Start(f.Context(), "request")
		checkEqual(f, "the error", f.observer.RunTask(ctx, failAfterASecond), errFailed)
		require.NoError(f, f.observer.RunTask(ctx, succeed, executor.Named("job"), executor.TaskOption{}))

		failed := f.getSpan("instrument_test.failAfterASecond")
		checkEqual(f, "the parent", failed.Parent().SpanID(), request.SpanContext().SpanID())
		checkEqual(f, "the status", failed.Status().Code, codes.Error)
		checkEqual(f, "the status", f.getSpan("job").Status().Code, codes.Unset)
		f.checkMetrics(metricValues{
			"tasks_completed_total error": 1, "tasks_completed_total success": 1, "task_run_seconds": 1, "errors_lost_total unhandled": 0,
		})
		f.log.RequireLine(f, "task failed", logtest.Line{"pool": "jobs", "ran": time.Second})
		if _, exists := f.gatherMetrics()["workers_max"]; exists {
			f.Error("an observer with no loop has worker metrics")
		}
	})
}

func TestRunTask_HasTheCallersCancellation(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, cancel := context.WithCancelCause(f.Context())
		var retained context.Context
		require.NoError(f, f.observer.RunTask(ctx, func(ctx context.Context) error { retained = ctx; return nil }))
		require.NoError(f, retained.Err())
		cancel(errFailed)
		checkErrorIs(f, context.Cause(retained), errFailed)
		checkEqual(f, "the error under a canceled context", f.observer.RunTask(ctx, context.Cause), errFailed)
		checkErrorIs(f, f.observer.RunTask(f.Context(), context.Cause, executor.Timeout(0)), context.DeadlineExceeded)
		require.NoError(f, f.observer.RunTask(f.Context(), context.Cause))
		f.checkMetrics(metricValues{"tasks_completed_total canceled": 1, "tasks_completed_total timeout": 1})
	})
}

func TestRunTask_NestsInAnIteration(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		for ctx := range f.observer.RangeChannel(f.Context(), newClosedChannel(1), executor.Named("outer")) {
			require.NoError(f, f.observer.RunTask(ctx, func(ctx context.Context) error {
				s := f.getStats()
				checkEqual(f, "Running and Inline", [2]int{s.Running, s.Inline}, [2]int{1, 1})
				instrument.RecordError(ctx, errFailed)
				return nil
			}, executor.Named("inner")))
		}
		outer, inner := f.getSpan("outer"), f.getSpan("inner")
		checkEqual(f, "the inner parent", inner.Parent().SpanID(), outer.SpanContext().SpanID())
		checkEqual(f, "the inner status", inner.Status().Code, codes.Error)
		checkEqual(f, "the outer status", outer.Status().Code, codes.Unset)
	})
}

func TestRunTask_PanicAndGoexitPropagate(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		value := capturePanic(func() { _ = f.observer.RunTask(f.Context(), func(context.Context) error { panic(7) }) })
		checkEqual(f, "the panic's value", value, 7)
		var caller sync.WaitGroup
		caller.Go(func() {
			err := f.observer.RunTask(f.Context(), func(context.Context) error { runtime.Goexit(); return nil })
			f.Errorf("RunTask returned %v after runtime.Goexit", err)
		})
		caller.Wait()
		f.checkMetrics(metricValues{"tasks_completed_total panic": 2, "tasks_running": 0})
		checkEqual(f, "the count of log lines", len(f.log.Lines("task panic lost")), 2)
	})
}

func TestRunTask_ReportsStuckTaskWithItsStack(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		require.NoError(f, f.observer.RunTask(f.Context(), func(context.Context) error { sleepForAnHour(); return nil }))
		checkContains(f, "the stack", f.log.RequireLine(f, "task stuck", nil).String("stack"), "sleepForAnHour")
	})
}

func TestObserver_RestoresProfileLabels(t *testing.T) {
	observer, err := instrument.NewObserver("jobs", otelx.New(otelx.WithProfileLabels()))
	require.NoError(t, err)
	defer observer.Close()
	for name, runTask := range map[string]func(context.Context){
		"RunTask": func(ctx context.Context) { require.NoError(t, observer.RunTask(ctx, succeed)) },
		"RangeChannel": func(ctx context.Context) {
			for range observer.RangeChannel(ctx, newClosedChannel(1, 2)) {
				break
			}
		},
	} {
		pprof.Do(t.Context(), pprof.Labels("caller", name), func(ctx context.Context) {
			runTask(ctx)
			var profile bytes.Buffer
			require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
			checkContains(t, "the goroutine profile", profile.String(), `labels: {"caller":"`+name+`"}`)
		})
	}
}

func TestPanic_IsLoggedBeforeTheProcessCrashes(t *testing.T) {
	const childVariable = "INSTRUMENT_TEST_CRASH"
	if os.Getenv(childVariable) != "" {
		observer, err := instrument.NewObserver("jobs")
		require.NoError(t, err)
		go func() {
			for range observer.RangeChannel(t.Context(), newClosedChannel(1)) {
				panicWith(errFailed)
			}
		}()
		select {}
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), childVariable+"=1")
	output, _ := child.CombinedOutput()
	checkEqual(t, "the exit code", child.ProcessState.ExitCode(), 2)
	logged, crash, _ := bytes.Cut(output, []byte("\npanic: failed"))
	checkContains(t, "the log", string(logged), "task panic lost")
	checkContains(t, "the crash's stack", string(crash), "instrument_test.panicWith")
}

func TestClose_ObservesRunningTasksToTheirEnd(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		go func() { _ = f.observer.RunTask(f.Context(), failAfterASecond, executor.Named("job")) }()
		synctest.Wait()
		require.NoError(f, f.observer.Close())
		checkEqual(f, "the error after Close", f.observer.RunTask(f.Context(), failAfterASecond, executor.Named("job")), errFailed)
		synctest.Wait()
		f.getSpan("job")
		f.checkMetrics(metricValues{"tasks_submitted_total": 1, "tasks_completed_total error": 1})
		f.log.RequireLine(f, "pool terminated", logtest.Line{"failed": 1})
	})
}

func TestClose_TerminatesWithIdleWorkers(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		jobs := make(chan int)
		go collectValues(f.observer.RangeChannel(f.Context(), jobs))
		synctest.Wait()
		require.NoError(f, f.observer.Close())
		f.log.RequireLine(f, "pool terminated", nil)
		close(jobs)
		synctest.Wait()
		checkEqual(f, "the count of hook calls after Terminated", len(f.log.Lines("worker stopped")), 0)
	})
}

func TestNewObserver_RejectsInvalidArguments(t *testing.T) {
	_, err := instrument.NewObserver("")
	checkContains(t, "the error", fmt.Sprint(err), "name is empty")
	_, err = instrument.NewObserver("jobs", nil)
	checkContains(t, "the error", fmt.Sprint(err), "a plugin is nil")
	isTerminated := false
	_, err = instrument.NewObserver("jobs", hooks.Hooks{Terminated: func(hooks.Stats) { isTerminated = true }}, promx.New(nil))
	checkContains(t, "the error", fmt.Sprint(err), "the Registerer is nil")
	checkEqual(t, "whether the first plugin received Terminated", isTerminated, true)
}

func TestMisuse_NamesTheCause(t *testing.T) {
	f := newFixture(t)
	var (
		nilContext  context.Context
		nilObserver *instrument.Observer
		nilChannel  *instrument.Channel[int]
	)
	ctx, channel, jobs := t.Context(), f.observer.NewChannel[int](1), newClosedChannel(1)
	for expected, results := range map[string][]any{
		"the context is nil": {
			f.observer.RunTask(nilContext, succeed), channel.Send(nilContext, 1), channel.TrySend(nilContext, 1),
			capturePanic(func() { f.observer.RangeChannel(nilContext, jobs) }),
			capturePanic(func() { instrument.RecordError(nilContext, errFailed) }),
		},
		"function is nil":           {f.observer.RunTask(ctx, nil)},
		"the channel is nil":        {capturePanic(func() { f.observer.RangeChannel[int](ctx, nil) })},
		"capacity is negative (-1)": {capturePanic(func() { f.observer.NewChannel[int](-1) })},
		"create it with NewObserver": {
			nilObserver.RunTask(ctx, succeed), nilObserver.Close(), new(instrument.Observer).RunTask(ctx, succeed),
			capturePanic(func() { nilObserver.RangeChannel(ctx, jobs) }), capturePanic(func() { nilObserver.NewChannel[int](1) }),
		},
		"create it with Observer.NewChannel": {
			nilChannel.Send(ctx, 1), new(instrument.Channel[int]).TrySend(ctx, 1),
			capturePanic(func() { nilChannel.All() }), capturePanic(nilChannel.Close),
		},
	} {
		for _, result := range results {
			err, _ := result.(error)
			checkContains(t, "the error", fmt.Sprint(err), expected)
		}
	}
	checkEqual(t, "Submitted", f.getStats().Submitted, 0)
}

type unlimitedLimiter struct{}

func (unlimitedLimiter) Wait(context.Context) error { return nil }

func TestOptions_ThatNeedAPoolAreErrors(t *testing.T) {
	f := newFixture(t)
	for name, opt := range map[string]executor.TaskOption{
		"Attached":        executor.Attached(),
		"Limit or Serial": executor.Serial("key"),
		"Priority":        executor.Priority(executor.High),
		"Paced":           executor.Paced(unlimitedLimiter{}),
		"Retry":           executor.Retry(executor.Backoff{Attempts: 2}),
	} {
		for _, result := range []any{
			f.observer.RunTask(t.Context(), failAfterASecond, opt),
			capturePanic(func() { f.observer.RangeChannel(t.Context(), newClosedChannel(1), opt) }),
			capturePanic(func() { f.observer.NewChannel[int](1).All(opt) }),
		} {
			checkContains(t, "the error", fmt.Sprint(result), `executor "jobs": the option `+name+" needs a pool")
		}
	}
	checkEqual(t, "Submitted", f.getStats().Submitted, 0)
}

func parseHeader(context.Context) error { panic("bad header") }

func TestRunTask_ResumedPanicKeepsItsLocation(t *testing.T) {
	f := newFixture(t)
	pool, err := executor.New("requests")
	require.NoError(t, err)
	defer pool.Close()
	err = pool.InvokeTask(t.Context(), func(ctx context.Context) error {
		return f.observer.RunTask(ctx, func(ctx context.Context) error { return f.observer.RunTask(ctx, parseHeader) })
	})
	checkContains(t, "the error", err.Error(), "(in instrument_test.parseHeader at observer_test.go:")
}
