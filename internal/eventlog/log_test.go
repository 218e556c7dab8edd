package eventlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/loglimit"
	"github.com/galley/galley/internal/logtest"
)

var (
	backgroundCtx    = context.Background()
	task             = hooks.TaskInfo{Label: "send"}
	fullFailure      = hooks.Failure{Reason: hooks.ReasonFull, Err: errors.New("pool is full")}
	unhandledFailure = hooks.Failure{Reason: hooks.ReasonUnhandled, Err: io.EOF}
)

// A fakePool has two running tasks, and counts its snapshots.
type fakePool struct{ snapshotCount int }

func (*fakePool) Name() string       { return "mail" }
func (*fakePool) Stats() hooks.Stats { return hooks.Stats{} }

func (p *fakePool) Snapshot(int) hooks.Snapshot {
	p.snapshotCount++
	return hooks.Snapshot{Running: []hooks.TaskAge{
		{Task: hooks.TaskInfo{Label: "export"}, Age: 1234567 * time.Microsecond},
		{Task: hooks.TaskInfo{Label: "untimed"}},
	}}
}

func newRecordedLog() (*Log, *logtest.Recorder) {
	recorder := logtest.New(slog.LevelInfo)
	return New(new(fakePool), Config{Logger: recorder.Logger}), recorder
}

// A handlerFunc is a slog.Handler that is always enabled.
type handlerFunc func(context.Context, slog.Record) error

func (f handlerFunc) Handle(ctx context.Context, r slog.Record) error { return f(ctx, r) }
func (f handlerFunc) Enabled(context.Context, slog.Level) bool        { return true }
func (f handlerFunc) WithAttrs([]slog.Attr) slog.Handler              { return f }
func (f handlerFunc) WithGroup(string) slog.Handler                   { return f }

func TestLog_ResolvesDefaultLoggerForEachLine(t *testing.T) {
	log := New(new(fakePool), Config{})
	for range 2 {
		recorder := logtest.Default(t)
		log.Lost(backgroundCtx, task, unhandledFailure)
		recorder.RequireLine(t, "task error lost", logtest.Line{"level": "ERROR", "pool": "mail", "task": "send", "error": "EOF", "worker": nil})
	}
}

func TestLog_NamesLongestRunningTasksOnOverload(t *testing.T) {
	const longestRunning = "export (1.23s), untimed"
	for reason, expected := range map[hooks.Reason]any{
		hooks.ReasonFull: longestRunning, hooks.ReasonDiscarded: longestRunning, hooks.ReasonEvicted: longestRunning,
		hooks.ReasonExpired: longestRunning, hooks.ReasonClosed: nil, hooks.ReasonStopped: nil,
	} {
		log, recorder := newRecordedLog()
		log.Rejected(backgroundCtx, task, hooks.Failure{Reason: reason, Err: io.EOF})
		log.Dropped(backgroundCtx, task, hooks.Failure{Reason: reason, Err: io.EOF})
		recorder.RequireLine(t, "task rejected", logtest.Line{"reason": reason, "held_by": expected})
		recorder.RequireLine(t, "task dropped", logtest.Line{"reason": reason, "held_by": expected})
	}
}

func TestLog_IgnoresCancellations(t *testing.T) {
	log, recorder := newRecordedLog()
	f := hooks.Failure{Reason: hooks.ReasonCanceled, Err: context.Canceled}
	log.Rejected(backgroundCtx, task, f)
	log.Dropped(backgroundCtx, task, f)
	if lines := recorder.Lines(); len(lines) != 0 {
		t.Errorf("logged %v, expected no lines", lines)
	}
}

func TestLog_LimitsEachKindSeparately(t *testing.T) {
	log, recorder := newRecordedLog()
	defer log.Flush()
	for range 100 {
		log.Lost(backgroundCtx, task, unhandledFailure)
		log.Rejected(backgroundCtx, task, fullFailure)
		log.HookFailed("Lost", &hooks.PanicError{Value: 1})
	}
	before := len(recorder.Lines())
	log.Lost(backgroundCtx, task, hooks.Failure{Reason: hooks.ReasonUnhandled, Err: &hooks.PanicError{Value: 1}})
	log.Lost(backgroundCtx, task, hooks.Failure{Reason: hooks.ReasonUnread, Err: &hooks.PanicError{Value: 1}})
	log.Lost(backgroundCtx, task, hooks.Failure{Reason: hooks.ReasonUnread, Err: io.EOF})
	log.Rejected(backgroundCtx, task, hooks.Failure{Reason: hooks.ReasonClosed, Err: io.EOF})
	log.HookFailed("Stuck", &hooks.PanicError{Value: 1})
	if after := len(recorder.Lines()); before != 30 || after != 35 {
		t.Errorf("%d lines of rate-limited kinds and %d of other kinds, expected 30 and 5", before, after-before)
	}
}

func TestFlush_LaterRejectionsAreStillSummarized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, recorder := newRecordedLog()
		log.Flush()
		for range 25 {
			log.Rejected(backgroundCtx, task, fullFailure)
		}
		synctest.Sleep(DefaultLimit.Window)
		if lines := recorder.Lines("task rejected"); len(lines) != 11 || lines[10]["suppressed"] != 15.0 || lines[10]["reason"] != "full" {
			t.Errorf("lines = %v, expected 10 and a summary of 15", lines)
		}
	})
}

func TestLog_SuppressedEventHasNoAllocationOrSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := new(fakePool)
		log := New(pool, Config{Logger: logtest.New(slog.LevelInfo).Logger})
		defer log.Flush()
		logEvents := func() {
			log.Saturated(backgroundCtx, task)
			log.WorkerStarted(hooks.Worker{ID: 1})
			log.WorkerStopped(hooks.Worker{ID: 1}, hooks.Stop{Reason: hooks.ReasonIdle})
			log.ShutdownBegan(hooks.Stats{})
			log.ShutdownDelayed(hooks.Stats{}, time.Second)
			log.Rejected(backgroundCtx, task, fullFailure)
			log.Lost(backgroundCtx, task, unhandledFailure)
		}
		for range DefaultLimit.Burst + 1 {
			logEvents()
		}
		pool.snapshotCount = 0
		if n := testing.AllocsPerRun(100, logEvents); n != 0 || pool.snapshotCount != 0 {
			t.Errorf("%v allocations and %d snapshots, expected none", n, pool.snapshotCount)
		}
	})
}

func TestNew_AllocatesOnce(t *testing.T) {
	var log *Log
	pool := new(fakePool)
	if n := testing.AllocsPerRun(100, func() { log = New(pool, Config{}); log.Flush() }); n != 1 {
		t.Errorf("%v allocations, expected 1", n)
	}
}

func TestLog_TruncatesUserText(t *testing.T) {
	log, recorder := newRecordedLog()
	longText := strings.Repeat("\xffx\n", 1<<18)
	log.Lost(backgroundCtx, hooks.TaskInfo{Label: longText}, hooks.Failure{Err: &hooks.PanicError{Value: longText, Stack: []byte(longText)}})
	line := recorder.RequireLine(t, "task panic lost", nil)
	for key, limit := range map[string]int{"task": maxNameLength, "error": maxErrorLength, "stack": maxStackLength} {
		if s := line.String(key); len(s) > limit || !strings.HasSuffix(s, "…") {
			t.Errorf("%s has %d bytes, expected at most %d and a final ellipsis", key, len(s), limit)
		}
	}
}

func TestLost_LogsNilPointerError(t *testing.T) {
	log, recorder := newRecordedLog()
	log.Lost(backgroundCtx, task, hooks.Failure{Err: (*fs.PathError)(nil)})
	recorder.RequireLine(t, "task error lost", logtest.Line{"error": "(*fs.PathError).Error panicked"})
	log.Lost(backgroundCtx, task, hooks.Failure{Err: (*hooks.PanicError)(nil)})
	recorder.RequireLine(t, "task panic lost", logtest.Line{"error": "(*hooks.PanicError).Error panicked"})
}

func TestLost_LogsStackOfWrappedPanic(t *testing.T) {
	log, recorder := newRecordedLog()
	log.Lost(backgroundCtx, task, hooks.Failure{Err: fmt.Errorf("inner task: %w", &hooks.PanicError{Value: 1, Stack: []byte("trace")})})
	recorder.RequireLine(t, "task error lost", logtest.Line{"stack": "trace"})
}

func TestLog_FallsBackToStderrWhenHandlerPanics(t *testing.T) {
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	defer func(f *os.File) { os.Stderr = f }(os.Stderr)
	os.Stderr = stderr

	// Every method of this handler panics, Enabled included.
	log := New(new(fakePool), Config{Logger: slog.New(struct{ slog.Handler }{})})
	for range 12 {
		log.HookFailed("Lost", &hooks.PanicError{Value: "test panic"})
	}
	log.Flush()

	out, err := os.ReadFile(stderr.Name())
	if err != nil {
		t.Fatal(err)
	}
	if s := string(out); strings.Count(s, `error="panic: test panic" handler_error=`) != 10 || !strings.Contains(s, "suppressed=2") {
		t.Errorf("expected 10 lines with handler_error and suppressed=2 on standard error, which has:\n%s", s)
	}
}

func TestLog_BlockedHandlerDelaysOneCallAndKeepsCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 3 * maxPendingCount
		release, recorder := make(chan struct{}), logtest.New(slog.LevelInfo)
		log := New(new(fakePool), Config{
			Limit: loglimit.Limit{Burst: n - 100, Window: time.Hour},
			Logger: slog.New(handlerFunc(func(ctx context.Context, r slog.Record) error {
				<-release
				return recorder.Logger.Handler().Handle(ctx, r)
			})),
		})
		startTime := time.Now()
		for range n {
			log.Lost(backgroundCtx, task, unhandledFailure)
		}
		if log.Flush(); time.Since(startTime) != writeTimeout+flushTimeout {
			t.Errorf("logging and flushing took %v", time.Since(startTime))
		}

		close(release)
		log.Flush()
		lines, events := recorder.Lines(), 0.0
		for _, line := range lines {
			suppressed, _ := line["suppressed"].(float64)
			events += max(1, suppressed)
		}
		if events != n || len(lines) != maxPendingCount+1 {
			t.Errorf("%d lines account for %v events, expected %d for %d", len(lines), events, maxPendingCount+1, n)
		}

		log.Rejected(backgroundCtx, task, fullFailure) // is synchronous again
		recorder.RequireLine(t, rejected.msg, nil)
	})
}

func TestLog_HandlerContextHasValuesWithoutCancellation(t *testing.T) {
	type key struct{}
	ctx, cancel := context.WithCancel(context.WithValue(backgroundCtx, key{}, 7))
	cancel()
	var actual context.Context
	New(new(fakePool), Config{Logger: slog.New(handlerFunc(func(ctx context.Context, _ slog.Record) error {
		actual = ctx
		return nil
	}))}).Lost(ctx, task, unhandledFailure)
	if actual.Err() != nil || actual.Value(key{}) != 7 {
		t.Errorf("the handler's context has error %v and value %v, expected nil and 7", actual.Err(), actual.Value(key{}))
	}
}

func TestTuned_LogsEverySetting(t *testing.T) {
	for field := range reflect.TypeFor[hooks.Settings]().Fields() {
		if field.Name == "Wrapped" { // never changes
			continue
		}
		var after hooks.Settings
		switch v := reflect.ValueOf(&after).Elem().FieldByIndex(field.Index); v.Kind() {
		case reflect.Bool:
			v.SetBool(true)
		case reflect.String:
			v.SetString("x")
		default:
			v.SetInt(1)
		}
		log, recorder := newRecordedLog()
		log.Tuned(hooks.Settings{}, after)
		if to, _ := recorder.RequireLine(t, "pool tuned", nil)["to"].(map[string]any); len(to) != 1 {
			t.Errorf("a change of %s is logged as %v", field.Name, to)
		}
	}
}

func TestRoundDuration_KeepsThreeDigits(t *testing.T) {
	for input, expected := range map[time.Duration]string{
		0: "0s", 999: "999ns", 12345: "12.3µs", 1999999: "2ms", time.Hour + 1600*time.Millisecond: "1h0m2s",
	} {
		if actual := roundDuration(input).String(); actual != expected {
			t.Errorf("roundDuration(%v) = %s, expected %s", input, actual, expected)
		}
	}
}

func BenchmarkSuppressedRejection(b *testing.B) {
	log := New(new(fakePool), Config{Logger: slog.New(slog.NewTextHandler(io.Discard, nil))})
	defer log.Flush()
	for b.Loop() {
		log.Rejected(backgroundCtx, task, fullFailure)
	}
}

func BenchmarkSuccessWithDebugOff(b *testing.B) {
	log, _ := newRecordedLog()
	for b.Loop() {
		log.AfterExecute(backgroundCtx, task, hooks.Result{Outcome: hooks.OutcomeSuccess})
	}
}

func TestLog_RevokesContextValuesAfterWriteTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		var valueBeforeTimeout, valueAfterTimeout any
		log := New(new(fakePool), Config{Logger: slog.New(handlerFunc(func(ctx context.Context, _ slog.Record) error {
			valueBeforeTimeout = ctx.Value(key{})
			time.Sleep(2 * writeTimeout)
			valueAfterTimeout = ctx.Value(key{})
			return nil
		}))})
		log.Rejected(context.WithValue(backgroundCtx, key{}, "value"), task, fullFailure)
		if log.Flush(); valueBeforeTimeout != "value" || valueAfterTimeout != nil {
			t.Errorf("the handler read %v before the timeout and %v after it, expected the value and nil", valueBeforeTimeout, valueAfterTimeout)
		}
	})
}
