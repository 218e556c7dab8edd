package promx_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/promx"
)

// checkReceivedFailureCounters checks that a task of two failing attempts, which submit
// passes to the pool, counts as one retry and one failure, and not as a lost error.
func checkReceivedFailureCounters(t *testing.T, submit func(*executor.Pool, executor.Task, executor.TaskOption) error) {
	registry := prometheus.NewRegistry()
	pool := executortest.NewPool(t, executor.WithHooks(promx.New(registry)))
	err := submit(pool, func(context.Context) error { return io.EOF }, executor.Retry(executor.Backoff{Attempts: 2}))
	if closeErr := pool.Close(); !errors.Is(err, io.EOF) || closeErr != nil {
		t.Errorf("received %v and Close returned %v, expected io.EOF and nil", err, closeErr)
	}
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	actual := map[string]float64{} // the counters of tasks and errors that are not zero
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			key := family.GetName()
			for _, label := range sample.GetLabel() {
				if label.GetName() != "pool" {
					key += " " + label.GetValue()
				}
			}
			if count := sample.GetCounter().GetValue(); count > 0 && !strings.HasPrefix(key, "executor_workers") {
				actual[key] = count
			}
		}
	}
	expected := map[string]float64{"executor_tasks_submitted_total": 1, "executor_tasks_retried_total": 1, "executor_tasks_completed_total error": 1}
	if !maps.Equal(actual, expected) {
		t.Errorf("counters = %v, expected %v", actual, expected)
	}
}

func TestInvokeTask_FailureIsCountedAndNotLost(t *testing.T) {
	checkReceivedFailureCounters(t, func(pool *executor.Pool, task executor.Task, retry executor.TaskOption) error {
		return pool.InvokeTask(t.Context(), task, retry)
	})
}

func TestOnComplete_FailureIsCountedAndNotLost(t *testing.T) {
	checkReceivedFailureCounters(t, func(pool *executor.Pool, task executor.Task, retry executor.TaskOption) error {
		result := make(chan error, 1)
		if err := pool.Execute(t.Context(), task, retry, executor.OnComplete(func(_ context.Context, err error) { result <- err })); err != nil {
			return err
		}
		return <-result
	})
}
