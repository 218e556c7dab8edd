package otelx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

func newSleepTask(d time.Duration) executor.Task {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func TestSpan_IsChildOfSubmitterSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin())
		ctx, request := f.startRequest()
		require.NoError(t, pool.Execute(ctx, newSleepTask(2*time.Second)))
		var currentSpan trace.SpanContext
		runTask(ctx, t, pool, func(ctx context.Context) error {
			currentSpan = trace.SpanContextFromContext(ctx)
			time.Sleep(time.Second)
			return nil
		}, executor.Named("send"))

		s := f.requireSpan("send")
		f.checkSpan(s, request.SpanContext(), attrs{
			"executor.pool.name": "p", "executor.worker.id": "1", "executor.task.wait.duration": "2",
			"executor.task.outcome": "success", "error.type": "",
		})
		if !currentSpan.Equal(s.SpanContext()) {
			t.Error("the span was not in the task's context")
		}
		if duration := s.EndTime().Sub(s.StartTime()); duration != time.Second || s.Status().Code != codes.Unset {
			t.Errorf("duration %v and status %v, expected 1s and no status", duration, s.Status())
		}
	})
}

func TestSpan_DoesNotInheritFromPreviousTask(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin())
	ctx, request := f.startRequest()
	runTask(ctx, t, pool, noopTask, executor.Named("traced"))
	runTask(context.Background(), t, pool, noopTask)

	s := f.requireSpan("otelx_test.noopTask")
	if s.Parent().IsValid() || len(s.Links()) > 0 || s.SpanContext().TraceID() == request.SpanContext().TraceID() {
		t.Errorf("parent %v, links %v", s.Parent(), s.Links())
	}
}

// poolSampler samples the spans that start with the pool name "sampled".
type poolSampler struct{ sdktrace.Sampler }

func (poolSampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, attribute.String("executor.pool.name", "sampled")) {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}

func TestSampler_ReceivesPoolNameOfRootSpan(t *testing.T) {
	f := newFixture(t)
	f.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans), sdktrace.WithSampler(poolSampler{}))
	for _, name := range []string{"sampled", "unsampled"} {
		runTask(t.Context(), t, newPool(t, name, f.newPlugin()), noopTask, executor.Named("send"))
	}
	f.checkSpan(f.requireSpan("send"), trace.SpanContext{}, attrs{"executor.pool.name": "sampled"})
}

func panicTask(context.Context) error { panic("test panic") }

func TestSpan_EndsAndIsMeasuredForEveryOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin(), executor.WithQueue(1, executor.Abort))
		ctx, request := f.startRequest()
		waitForCancel := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

		runTask(ctx, t, pool, func(context.Context) error {
			return fmt.Errorf("loading: %w", &fs.PathError{Op: "open", Path: "x", Err: fs.ErrNotExist})
		}, executor.Named("error"))
		runTask(ctx, t, pool, panicTask, executor.Named("panic"))
		runTask(ctx, t, pool, func(context.Context) error { runtime.Goexit(); return nil }, executor.Named("goexit"))
		runTask(ctx, t, pool, waitForCancel, executor.Named("timeout"), executor.Timeout(time.Second))
		caller, cancel := context.WithCancel(ctx)
		require.NoError(t, pool.Execute(caller, waitForCancel, executor.Named("canceled"), executor.Attached()))
		require.NoError(t, pool.Execute(ctx, noopTask, executor.Named("stopped")))
		_ = pool.Execute(ctx, noopTask, executor.Named("full"))
		synctest.Wait()
		pool.ShutdownNow()
		cancel()
		require.NoError(t, pool.Close())
		_ = pool.Execute(ctx, noopTask, executor.Named("closed"))

		for _, c := range []struct{ name, outcome, reason, errorType, message string }{
			{"error", "error", "", "*fs.PathError", "loading: open x"},
			{"panic", "panic", "", "panic", "test panic"},
			{"goexit", "panic", "", "panic", "Goexit"},
			{"timeout", "timeout", "", "timeout", "deadline"},
			{"canceled", "canceled", "", "canceled", "canceled"},
			{"stopped", "dropped", "stopped", "dropped", executor.ErrDropped.Error()},
			{"full", "rejected", "full", "rejected", executor.ErrFull.Error()},
			{"closed", "rejected", "closed", "rejected", executor.ErrClosed.Error()},
		} {
			s := f.requireSpan(c.name)
			f.checkSpan(s, request.SpanContext(), attrs{
				"executor.task.outcome": c.outcome, "executor.reason": c.reason, "error.type": c.errorType,
			})
			if st := s.Status(); st.Code != codes.Error || !strings.Contains(st.Description, c.message) || len(s.Events()) > 0 {
				t.Errorf("%s: status %v, events %v", c.name, st, s.Events())
			}
		}
		if stack := getAttribute(f.requireSpan("panic"), "exception.stacktrace"); !strings.Contains(stack, "otelx_test.panicTask") {
			t.Errorf("the panic's stack is %q", stack)
		}
		request.End()
		if started, ended := len(f.spans.Started()), len(f.spans.Ended()); started != ended {
			t.Errorf("%d spans started and %d ended", started, ended)
		}
		f.checkValues(values{
			"task.submitted p": 8, "task.wait.duration p": 5, "task.completed p panic": 2,
			"task.run.duration *fs.PathError p": 1, "task.run.duration panic p": 2,
			"task.run.duration timeout p": 1, "task.run.duration canceled p": 1,
			"task.rejected p full": 1, "task.rejected p closed": 1, "task.dropped p stopped": 1,
		})
	})
}

func TestLost_AddsSpanAfterTaskSpanHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin())
		ctx, request := f.startRequest()
		_, err := executor.Submit(ctx, pool, func(context.Context) (int, error) { return 0, errors.New("test error") }, executor.Named("send"))
		require.NoError(t, err)
		request.End()
		time.Sleep(time.Minute)

		s := f.requireSpan("lost error")
		f.checkSpan(s, f.requireSpan("send").SpanContext(), attrs{"executor.task.name": "send", "executor.reason": "unread", "error.type": "lost"})
		if s.Status() != (sdktrace.Status{Code: codes.Error, Description: "test error"}) {
			t.Errorf("status %v", s.Status())
		}
	})
}

func TestStuck_AddsSpanWhileTaskRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin(), executor.WithStuckAfter(time.Minute))
		require.NoError(t, pool.Execute(t.Context(), newSleepTask(time.Hour), executor.Named("send")))
		time.Sleep(2 * time.Minute)

		s := f.requireSpan("stuck task")
		f.checkSpan(s, f.spans.Started()[0].SpanContext(), attrs{"executor.task.name": "send"})
		if stack := getAttribute(s, "code.stacktrace"); !strings.Contains(stack, "time.Sleep") {
			t.Errorf("the stack is %q", stack)
		}
		f.checkValues(values{"task.stuck p": 1, "task.run.max_age p": 120})
	})
}

func (f *fixture) checkLinkedRoot(s sdktrace.ReadOnlySpan, submitterSpan trace.SpanContext) {
	f.Helper()
	f.checkSpan(s, trace.SpanContext{}, attrs{"executor.pool.name": "p"})
	if l := s.Links(); len(l) != 1 || !l[0].SpanContext.Equal(submitterSpan) || s.SpanContext().TraceID() == submitterSpan.TraceID() {
		f.Errorf("trace %v, links %v", s.SpanContext().TraceID(), l)
	}
}

func TestRepeat_StartsLinkedTraceForEachRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin())
		ctx, request := f.startRequest()
		series, err := pool.Repeat(ctx, executor.FixedRate(0, time.Second), noopTask)
		require.NoError(t, err)
		time.Sleep(2500 * time.Millisecond)
		f.checkValues(values{"task.delayed p": 1})
		series.Stop()
		require.NoError(t, pool.Close())

		traces := map[trace.TraceID]bool{}
		for _, s := range f.spans.Ended() {
			f.checkLinkedRoot(s, request.SpanContext())
			traces[s.SpanContext().TraceID()] = true
		}
		if len(traces) != 3 {
			t.Errorf("%d traces for 3 runs", len(traces))
		}
	})
}

func TestWithNewTraces_LinksExecutedTasksAndParentsRejections(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin(otelx.WithNewTraces()))
	ctx, request := f.startRequest()
	runTask(ctx, t, pool, noopTask, executor.Named("ran"))
	runTask(context.Background(), t, pool, noopTask, executor.Named("untraced"))
	require.NoError(t, pool.Close())
	_ = pool.Execute(ctx, noopTask, executor.Named("rejected"))

	f.checkLinkedRoot(f.requireSpan("ran"), request.SpanContext())
	f.checkSpan(f.requireSpan("rejected"), request.SpanContext(), nil)
	if links := f.requireSpan("untraced").Links(); len(links) > 0 {
		t.Errorf("links %v", links)
	}
}

func TestSpan_IsEndedByEachOfTwoProviders(t *testing.T) {
	first, second := newFixture(t), newFixture(t)
	pool := newPool(t, "p", first.newPlugin(), executor.WithHooks(second.newPlugin()))
	runTask(t.Context(), t, pool, panicTask, executor.Named("send"))
	for _, f := range []*fixture{first, second} {
		f.checkSpan(f.requireSpan("lost error"), f.requireSpan("send").SpanContext(), nil)
	}
}

// A typedError has an ErrorType method. Its methods panic when it is a nil pointer.
type typedError struct{ text string }

func (e *typedError) Error() string     { return e.text }
func (e *typedError) ErrorType() string { return e.text }

func TestSpan_EndsDespitePanickingErrorMethods(t *testing.T) {
	f := newFixture(t)
	runTask(t.Context(), t, newPool(t, "p", f.newPlugin()), func(context.Context) error { return (*typedError)(nil) }, executor.Named("send"))
	f.checkSpan(f.requireSpan("send"), trace.SpanContext{}, attrs{"error.type": "*otelx_test.typedError"})
	f.requireSpan("lost error")
}

// OTLP rejects a whole batch if one string is not UTF-8.
func TestSpan_SanitizesUserText(t *testing.T) {
	f := newFixture(t)
	invalidText := "\xff\n" + strings.Repeat("é", 1<<19)
	pool := newPool(t, invalidText, f.newPlugin())
	runTask(t.Context(), t, pool, func(context.Context) error { return &typedError{invalidText} }, executor.Named(invalidText))
	runTask(t.Context(), t, pool, func(context.Context) error { panic(invalidText) }, executor.Named(invalidText))
	require.NoError(t, pool.Close())
	_ = pool.Execute(t.Context(), noopTask, executor.Named(invalidText))

	var texts []string
	for _, s := range f.spans.Ended() {
		texts = append(texts, s.Name(), s.Status().Description)
		for _, a := range s.Attributes() {
			texts = append(texts, a.Value.AsString())
		}
	}
	for key := range f.collectValues() {
		texts = append(texts, key)
	}
	for _, s := range texts {
		if !utf8.ValidString(s) || len(s) > 16<<10 {
			t.Errorf("%d bytes: %.40q", len(s), s)
		}
	}
	if n := len(f.spans.Ended()); n != 5 {
		t.Errorf("%d spans, expected three tasks and two lost errors", n)
	}
}

func TestRetry_EachAttemptHasSpanWithKeyAndPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		ctx, request := f.startRequest()
		runTask(ctx, t, newPool(t, "p", f.newPlugin()), func(context.Context) error { return errors.New("test error") },
			executor.Named("send"), executor.Serial("<a\xff>"), executor.Priority(executor.High), executor.Retry(executor.Backoff{Attempts: 2}))
		spans := f.getSpans("send")
		if len(spans) != 2 || spans[0].Status().Code != codes.Unset || spans[1].Status().Code != codes.Error {
			t.Fatalf("expected two spans, of which only the last is an error: %v", spans)
		}
		for i, expected := range []attrs{{"executor.task.attempt": "1", "executor.task.retried": "true"}, {"executor.task.attempt": "2", "executor.task.retried": ""}} {
			expected["executor.task.key"], expected["executor.task.priority"] = "<a\ufffd>", "high"
			f.checkSpan(spans[i], request.SpanContext(), expected)
		}
	})
}

func TestInvokeAny_CanceledTasksHaveNoErrorStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		waitForCancel := func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }
		succeedAfterSecond := func(context.Context) (int, error) { time.Sleep(time.Second); return 1, nil }
		_, err := executor.InvokeAny(t.Context(), newPool(t, "p", f.newPlugin(), executor.Fixed(3)),
			[]func(context.Context) (int, error){waitForCancel, waitForCancel, succeedAfterSecond, waitForCancel, waitForCancel}, executor.Named("query"))
		require.NoError(t, err)
		spans := f.getSpans("query")
		if len(spans) != 5 || slices.ContainsFunc(spans, func(s sdktrace.ReadOnlySpan) bool { return s.Status().Code == codes.Error }) {
			t.Errorf("expected five spans and no error: %v", spans)
		}
	})
}

func TestCanceledTask_HasErrorStatusOnlyIfNoCallerCanceledIt(t *testing.T) {
	for expected, cancel := range map[codes.Code]func(*executor.Pool, context.CancelFunc){
		codes.Unset: func(_ *executor.Pool, cancelCaller context.CancelFunc) { cancelCaller() },
		codes.Error: func(pool *executor.Pool, _ context.CancelFunc) { pool.ShutdownNow() },
	} {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin())
		ctx, cancelCaller := context.WithCancel(t.Context())
		require.NoError(t, pool.Execute(ctx, func(ctx context.Context) error {
			cancel(pool, cancelCaller)
			<-ctx.Done()
			return fmt.Errorf("%w: %w", io.EOF, ctx.Err())
		}, executor.Attached(), executor.Named("fetch")))
		require.NoError(t, pool.Close())
		if actual := f.requireSpan("fetch").Status().Code; actual != expected {
			t.Errorf("the status is %v, expected %v", actual, expected)
		}
	}
}
