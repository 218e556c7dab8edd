package instrument_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

// These tests cover the behaviour that RangeChannel and Channel.All share.

func collectValues(loop iter.Seq2[context.Context, int]) (values []int) {
	for _, value := range loop {
		values = append(values, value)
	}
	return values
}

func TestLoop_ReportsEachIterationToAllPlugins(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		ctx, request := f.tracer.Start(f.Context(), "request")
		ctx = otelx.ContextWithSpanOptions(ctx, trace.WithSpanKind(trace.SpanKindConsumer))
		for ctx, seconds := range newLoop(ctx, f, []int{1, 2, 4}, executor.Named("job")) {
			time.Sleep(time.Duration(seconds) * time.Second)
			if seconds == 2 {
				instrument.RecordError(ctx, errFailed)
				continue
			}
			instrument.RecordError(ctx, nil)
		}

		spans := f.getSpans("job")
		if len(spans) != 3 {
			f.Fatalf("there are %d spans, expected 3", len(spans))
		}
		for i, status := range []codes.Code{codes.Unset, codes.Error, codes.Unset} {
			checkEqual(f, "the status", spans[i].Status().Code, status)
			checkEqual(f, "the parent", spans[i].Parent().SpanID(), request.SpanContext().SpanID())
			checkEqual(f, "the kind", spans[i].SpanKind(), trace.SpanKindConsumer)
			checkEqual(f, "the duration", spans[i].EndTime().Sub(spans[i].StartTime()), time.Second<<i)
		}
		f.checkMetrics(metricValues{
			"tasks_submitted_total": 3, "tasks_completed_total success": 2, "tasks_completed_total error": 1,
			"task_run_seconds": 7, "errors_lost_total unhandled": 0, "workers_started_total": 1, "workers_stopped_total shutdown": 1,
		})
		f.log.RequireLine(f, "task failed", logtest.Line{"task": "job", "error": "failed", "worker": 1, "span_id": spans[1].SpanContext().SpanID()})
		f.log.RequireLine(f, "worker started", logtest.Line{"worker": 1})
		f.log.RequireLine(f, "worker stopped", logtest.Line{"worker": 1, "reason": "shutdown"})
	})
}

func TestLoop_NamesTasksAfterItsFunction(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		collectValues(newLoop(f.Context(), f, []int{1}))
		f.getSpan("instrument_test.collectValues")
	})
}

func TestLoop_BreakAndReturnLeaveTheRemainingItems(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		loop := newLoop(f.Context(), f, []int{1, 2, 3, 4})
		for range loop {
			break
		}
		second := func() int {
			for _, value := range loop {
				return value
			}
			return 0
		}()
		checkEqual(f, "the second value", second, 2)
		checkEqual(f, "the remaining values", fmt.Sprint(collectValues(loop)), "[3 4]")
		f.checkMetrics(metricValues{"tasks_completed_total success": 4, "workers_stopped_total done": 2, "workers busy": 0, "workers idle": 0})
	})
}

//go:noinline
func panicWith(err error) { panic(err) }

func TestLoop_PanicIsReportedAndPropagates(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		loop := newLoop(f.Context(), f, []int{1, 2}, executor.Named("job"))
		var stack []byte
		value := capturePanic(func() {
			defer func() { stack = debug.Stack() }()
			for range loop {
				panicWith(errFailed)
			}
		})
		checkEqual[any](f, "the panic's value", value, errFailed)
		checkContains(f, "the stack of the caller's deferred function", string(stack), "panicWith")

		checkContains(f, "the span's stack", getAttribute(f.getSpan("job"), "exception.stacktrace"), "panicWith")
		checkContains(f, "the logged error", f.log.RequireLine(f, "task panic lost", nil).String("error"), "panic: failed (in instrument_test.panicWith")
		checkEqual(f, "the remaining values", fmt.Sprint(collectValues(loop)), "[2]")
		f.checkMetrics(metricValues{
			"tasks_completed_total panic": 1, "tasks_completed_total success": 1,
			"errors_lost_total unhandled": 1, "workers_stopped_total exited": 1, "tasks_running": 0,
		})
	})
}

func TestLoop_GoexitIsReportedAndEndsTheGoroutine(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		loop := newLoop(f.Context(), f, []int{1, 2}, executor.Named("job"))
		var worker sync.WaitGroup
		worker.Go(func() {
			for range loop {
				runtime.Goexit()
			}
			f.Error("the goroutine continued after runtime.Goexit")
		})
		worker.Wait()
		checkContains(f, "the span's status", f.getSpan("job").Status().Description, "runtime.Goexit was called")
		f.log.RequireLine(f, "task panic lost", logtest.Line{"task": "job"})
		checkEqual(f, "the remaining values", fmt.Sprint(collectValues(loop)), "[2]")
		f.checkMetrics(metricValues{"tasks_completed_total panic": 1, "workers_stopped_total exited": 1, "tasks_running": 0})
	})
}

//go:noinline
func sleepForAnHour() { time.Sleep(time.Hour) }

func TestLoop_ReportsStuckTaskWithItsStack(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		var worker sync.WaitGroup
		defer worker.Wait()
		worker.Go(func() {
			for range newLoop(f.Context(), f, []int{1}, executor.Named("job")) {
				sleepForAnHour()
			}
		})
		synctest.Sleep(5*time.Minute - 1)
		f.checkMetrics(metricValues{"tasks_stuck": 0})
		synctest.Sleep(1)
		f.checkMetrics(metricValues{"tasks_stuck": 1})
		checkContains(f, "the logged stack", f.log.RequireLine(f, "task stuck", logtest.Line{"task": "job"}).String("stack"), "sleepForAnHour")
		checkContains(f, "the span's stack", getAttribute(f.getSpan("stuck task"), "code.stacktrace"), "sleepForAnHour")
	})
}

func TestLoop_TimeoutAppliesToEachIteration(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		for ctx, extraSeconds := range newLoop(f.Context(), f, []int{9, 11}, executor.Timeout(time.Second)) {
			<-ctx.Done()
			time.Sleep(time.Duration(extraSeconds) * time.Second)
			instrument.RecordError(ctx, ctx.Err())
		}
		f.checkMetrics(metricValues{"tasks_completed_total timeout": 2, "task_run_seconds": 22})
		f.log.RequireLine(f, "task stuck", logtest.Line{"ran": 11 * time.Second})
	})
}

func TestLoop_WorksWithPull(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		next, stop := iter.Pull2(newLoop(f.Context(), f, []int{1, 2}))
		ctx, _, _ := next()
		instrument.RecordError(ctx, errFailed)
		f.checkMetrics(metricValues{"workers busy": 1, "queue_length": 1})
		stop()
		checkEqual(f, "Failed", f.pool.Stats().Failed, 1)
	})
}

func TestLoop_ContinuesUnobservedAfterClose(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		var values []int
		for ctx, value := range newLoop(f.Context(), f, []int{1, 2, 3}, executor.Named("job"), executor.Timeout(time.Second)) {
			if value == 1 {
				require.NoError(f, f.observer.Close())
				checkEqual(f, "the state with a running task", f.getStats().State, hooks.StateShuttingDown)
			}
			<-ctx.Done()
			values = append(values, value)
		}
		checkEqual(f, "the values", fmt.Sprint(values), "[1 2 3]")
		checkEqual(f, "the values of a new loop", fmt.Sprint(collectValues(newLoop(f.Context(), f, []int{4, 5}))), "[4 5]")
		f.getSpan("job")
		checkEqual(f, "the state", f.getStats().State, hooks.StateTerminated)
		lines := f.log.Lines()
		checkEqual(f, "the last log line", lines[len(lines)-1].String("msg"), "pool terminated")
	})
}

func TestLoop_FailingHooksLoseNoItem(t *testing.T) {
	for name, fail := range map[string]func(){"panic": func() { panic("hook") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			logtest.Default(t)
			runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
				failOnFirstCall := func() func() {
					var once sync.Once
					return func() { once.Do(fail) }
				}
				failStarted, failBefore, failAfter := failOnFirstCall(), failOnFirstCall(), failOnFirstCall()
				f = newFixture(f.T, hooks.Hooks{
					WorkerStarted: func(hooks.Worker) { failStarted() },
					BeforeExecute: func(ctx context.Context, _ hooks.TaskInfo) context.Context { failBefore(); return ctx },
					AfterExecute:  func(context.Context, hooks.TaskInfo, hooks.Result) { failAfter() },
				})
				loop := newLoop(f.Context(), f, []int{1, 2, 3})
				var values []int
				for range 4 {
					var worker sync.WaitGroup
					worker.Go(func() {
						for _, value := range loop {
							values = append(values, value)
						}
					})
					worker.Wait()
				}
				checkEqual(f, "the values", fmt.Sprint(values), "[1 2 3]")
				f.checkMetrics(metricValues{"tasks_completed_total success": 3, "workers busy": 0, "workers idle": 0})
			})
		})
	}
}

func TestRecordError_AppliesOnlyToItsOwnIteration(t *testing.T) {
	runWithEachLoop(t, func(f *fixture, newLoop loopFunction) {
		previous := f.Context()
		for ctx, value := range newLoop(f.Context(), f, []int{1, 2, 3}, executor.Named("job")) {
			instrument.RecordError(previous, errors.New("stale"))
			previous = ctx
			if value == 2 {
				derived, cancel := context.WithCancel(ctx)
				var child sync.WaitGroup
				child.Go(func() { instrument.RecordError(derived, errFailed) })
				child.Wait()
				cancel()
				instrument.RecordError(ctx, errors.New("second"))
			}
		}
		var messages []string
		for _, s := range f.getSpans("job") {
			messages = append(messages, s.Status().Description)
		}
		if expected := []string{"", "failed", ""}; !slices.Equal(messages, expected) {
			f.Errorf("the spans' errors are %q, expected %q", messages, expected)
		}
	})
}

func TestRangeChannel_ReportsWorkersAndQueue(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		jobs, release := make(chan int, 10), make(chan struct{})
		var workers sync.WaitGroup
		for range 3 {
			workers.Go(func() {
				for range f.observer.RangeChannel(f.Context(), jobs, executor.Named("job")) {
					<-release
				}
			})
		}
		send := func(count int) {
			for i := range count {
				jobs <- i
			}
			synctest.Wait()
		}
		send(2)
		synctest.Sleep(time.Second)
		f.checkMetrics(metricValues{"workers busy": 2, "workers idle": 1, "workers_max": 3, "queue_length": 0, "queue_capacity": 10})
		snapshot := f.pool.(hooks.Snapshotter).Snapshot(10)
		if len(snapshot.Idle) != 1 || snapshot.Idle[0].Idle != time.Second || len(snapshot.Running) != 2 {
			f.Errorf("the snapshot is %+v, expected 2 running tasks and a worker that has been idle for 1s", snapshot)
		}

		send(5)
		f.checkMetrics(metricValues{"workers busy": 3, "workers idle": 0, "queue_length": 4, "tasks_submitted_total": 7})
		queued := f.pool.(hooks.Snapshotter).Snapshot(2).Queued
		if len(queued) != 2 || queued[0].Task.Name() != "job" || queued[0].Task.Worker.ID != 0 {
			f.Errorf("the queued tasks are %+v, expected 2 named job with no worker", queued)
		}

		close(release)
		close(jobs)
		workers.Wait()
		f.checkMetrics(metricValues{"workers_max": 0, "queue_length": 0, "tasks_submitted_total": 7, "task_wait_seconds": 0})
	})
}

func TestRangeChannel_SubmittedDoesNotDecreaseWithUnobservedReceiver(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		jobs := newClosedChannel(1, 2, 3)
		for range f.observer.RangeChannel(f.Context(), jobs) {
			checkEqual(f, "Submitted", f.getStats().Submitted, 3)
			<-jobs
			<-jobs
			s := f.pool.Stats()
			checkEqual(f, "Submitted", s.Submitted, 3)
			checkEqual(f, "Queued", s.Queued, 0)
		}
	})
}

func TestRangeChannel_CanceledContextDoesNotEndTheLoop(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, cancel := context.WithCancelCause(f.Context())
		defer cancel(nil)
		for ctx := range f.observer.RangeChannel(ctx, newClosedChannel(1, 2, 3)) {
			cancel(errFailed)
			checkErrorIs(f, context.Cause(ctx), errFailed)
			instrument.RecordError(ctx, ctx.Err())
		}
		f.checkMetrics(metricValues{"tasks_completed_total canceled": 3})
	})
}
