package slogx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/slogx"
)

func newFailingTask(err error) executor.Task { return func(context.Context) error { return err } }

func TestRateLimit_AllowsNewTaskOrError(t *testing.T) {
	encodeAsLetters := func(i int) string { return strings.Map(func(r rune) rune { return r - '0' + 'a' }, strconv.Itoa(i)) }
	for name, c := range map[string]struct {
		newFailure  func(i int) (task, message string)
		task, error string
	}{
		"another task":               {func(int) (string, string) { return "prefetch", "test error" }, "charge", "test error"},
		"another error":              {func(i int) (string, string) { return "prefetch", fmt.Sprint("no user ", i) }, "prefetch", "disk full"},
		"another task, among errors": {func(i int) (string, string) { return "prefetch", encodeAsLetters(i) }, "charge", "test error"},
		"another error, among tasks": {func(i int) (string, string) { return encodeAsLetters(i), "test error" }, "charge", "disk full"},
	} {
		t.Run(name, func(t *testing.T) {
			runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
				const n = 5000
				for i := range n {
					task, message := c.newFailure(i)
					require.NoError(t, pool.Execute(backgroundCtx, newFailingTask(errors.New(message)), executor.Named(task)))
				}
				require.NoError(t, pool.Wait(backgroundCtx))
				require.NoError(t, pool.Execute(backgroundCtx, newFailingTask(errors.New(c.error)), executor.Named(c.task)))
				require.NoError(t, pool.Wait(backgroundCtx))
				lines := recorder.Lines("task error lost")
				if last := lines[len(lines)-1]; len(lines) > 60 || last.String("task") != c.task || last.String("error") != c.error {
					t.Errorf("%d lines, of which the last is %v; expected at most 60, ending with task %q and error %q", len(lines), last, c.task, c.error)
				}
			})
		})
	}
}

func TestGroup_LaterErrorsAreBelowErrorLevel(t *testing.T) {
	diskFull := errors.New("disk full")
	for name, c := range map[string]struct {
		later            error
		isCallerCanceled bool
		level            string
	}{
		"another error":                {later: io.EOF, level: "WARN"},
		"the same cause":               {later: fmt.Errorf("write b: %w", diskFull), level: "DEBUG"},
		"after the caller is canceled": {later: io.EOF, isCallerCanceled: true, level: "DEBUG"},
	} {
		for _, useErrgroup := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", errgroup: ", useErrgroup), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					recorder := logtest.New(slog.LevelDebug)
					ctx, cancel := context.WithCancel(backgroundCtx)
					defer cancel()
					first := func() error { time.Sleep(time.Second); return fmt.Errorf("write a: %w", diskFull) }
					later := func() error {
						if time.Sleep(2 * time.Second); c.isCallerCanceled {
							cancel()
						}
						return c.later
					}
					if err := runGroup(ctx, t, slogx.New(recorder.Logger), useErrgroup, first, later); !errors.Is(err, diskFull) {
						t.Errorf("Wait = %v, expected %v", err, diskFull)
					}
					recorder.RequireLine(t, "task error lost", line{"level": c.level, "reason": "shadowed", "error": c.later.Error()})
				})
			})
		}
	}
}

func runGroup(ctx context.Context, t *testing.T, plugin hooks.Plugin, useErrgroup bool, fns ...func() error) error {
	if useErrgroup {
		stop, err := errgroup.Observe("groups", plugin)
		require.NoError(t, err)
		defer stop()
		g, _ := errgroup.WithContext(ctx)
		for _, fn := range fns {
			g.Go(fn)
		}
		return g.Wait()
	}
	g := executor.NewGroup(ctx, newPool(t, plugin, executor.Fixed(len(fns))))
	for _, fn := range fns {
		g.Go(func(context.Context) error { return fn() })
	}
	return g.Wait()
}

type secretError struct{}

func (secretError) Error() string        { return "bad password hunter2" }
func (secretError) LogValue() slog.Value { return slog.StringValue("bad password") }

func TestLost_UsesLogValueOfError(t *testing.T) {
	for _, err := range []error{secretError{}, fmt.Errorf("login: %w", secretError{})} {
		runWithLoggedPool(t, func(t *testing.T, pool *executor.Pool, recorder *logtest.Recorder) {
			require.NoError(t, pool.Execute(backgroundCtx, newFailingTask(err)))
			require.NoError(t, pool.Wait(backgroundCtx))
			recorder.RequireLine(t, "task error lost", line{"error": "bad password"})
		})
	}
}

func TestAddSource_IsTaskDefinition(t *testing.T) {
	var out strings.Builder
	pool := newPool(t, slogx.New(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{AddSource: true, Level: slog.LevelError}))))
	require.NoError(t, pool.Execute(backgroundCtx, newFailingTask(io.EOF)))
	require.NoError(t, pool.Close())
	_, defined, _ := strings.Cut(strings.TrimSpace(out.String()), "defined=")
	if !strings.HasPrefix(defined, "failures_test.go:") || !strings.Contains(out.String(), "/"+defined+" ") {
		t.Errorf("the log is %s, expected source to equal defined", &out)
	}
}
