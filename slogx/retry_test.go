package slogx_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/slogx"
)

func TestRetry_LogsNextDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := logtest.New(slog.LevelInfo)
		pool := executortest.NewPool(t, executor.WithHooks(slogx.New(recorder.Logger)))
		var startTimes []time.Time
		err := pool.InvokeTask(t.Context(), func(context.Context) error {
			startTimes = append(startTimes, time.Now())
			return io.EOF
		}, executor.Retry(executor.Backoff{Attempts: 3, First: time.Second}))
		synctest.Wait()

		lines := recorder.Lines("task will be retried", "task failed")
		if !errors.Is(err, io.EOF) || len(lines) != 3 {
			t.Fatalf("InvokeTask returned %v with the lines %v, expected io.EOF and 3 lines", err, lines)
		}
		for i, logLine := range lines[:2] {
			nanoseconds, _ := logLine["retry_in"].(float64)
			actual, expected := time.Duration(nanoseconds), startTimes[i+1].Sub(startTimes[i])
			if (actual - expected).Abs() > expected/100 { // the log rounds durations
				t.Errorf("attempt %d: retry_in is %v, expected %v", i+1, actual, expected)
			}
		}
		if delay, isPresent := lines[2]["retry_in"]; isPresent {
			t.Errorf("the last attempt has retry_in=%v, expected none", delay)
		}
	})
}
