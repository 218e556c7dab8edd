package slogx_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/slogx"
)

// checkReceivedFailureLog checks that a failing task, which submit passes to the
// pool, is logged once as a failure and not as a lost error.
func checkReceivedFailureLog(t *testing.T, submit func(*executor.Pool, executor.Task, executor.TaskOption) error) {
	recorder := logtest.New(slog.LevelWarn)
	pool := executortest.NewPool(t, executor.WithHooks(slogx.New(recorder.Logger)))
	err := submit(pool, func(context.Context) error { return io.EOF }, executor.Named("send"))
	if closeErr := pool.Close(); !errors.Is(err, io.EOF) || closeErr != nil {
		t.Errorf("received %v and Close returned %v, expected io.EOF and nil", err, closeErr)
	}
	if lines := recorder.Lines(); len(lines) != 1 || lines[0].String("msg") != "task failed" || lines[0].String("task") != "send" || lines[0].String("error") != "EOF" {
		t.Errorf("the log is %v, expected only \"task failed\" with task=send and error=EOF", lines)
	}
}

func TestInvokeTask_FailureIsLoggedAndNotLost(t *testing.T) {
	checkReceivedFailureLog(t, func(pool *executor.Pool, task executor.Task, name executor.TaskOption) error {
		return pool.InvokeTask(t.Context(), task, name)
	})
}

func TestOnComplete_FailureIsLoggedAndNotLost(t *testing.T) {
	checkReceivedFailureLog(t, func(pool *executor.Pool, task executor.Task, name executor.TaskOption) error {
		result := make(chan error, 1)
		if err := pool.Execute(t.Context(), task, name, executor.OnComplete(func(_ context.Context, err error) { result <- err })); err != nil {
			return err
		}
		return <-result
	})
}
