package promx_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/promx"
)

func TestWithTaskLabel_SplitsFailuresAndRejections(t *testing.T) {
	reg := prometheus.NewRegistry()
	pool := newPool(t, "p", promx.New(reg, promx.WithTaskLabel(2)), executor.Fixed(1), executor.WithQueue(0, executor.Abort))
	gatherMetrics(t, reg).checkValues(t, values{"errors_lost_total{pool=p,reason=unhandled,task=_OTHER}": 0})

	runTask(t.Context(), t, pool, func(context.Context) error { return io.EOF }, executor.Named("charge"), executor.Retry(executor.Backoff{Attempts: 2}))
	release := make(chan struct{})
	require.NoError(t, pool.Execute(t.Context(), func(context.Context) error { <-release; return nil }, executor.Named("charge")))
	for i := range 100 {
		_ = pool.Execute(t.Context(), noopTask, executor.Named(fmt.Sprint("prefetch", i)))
	}
	close(release)
	require.NoError(t, pool.Close())
	gatherMetrics(t, reg).checkValues(t, values{
		"tasks_completed_total{outcome=error,pool=p,task=charge}":   1,
		"tasks_completed_total{outcome=success,pool=p,task=charge}": 1,
		"tasks_retried_total{pool=p,task=charge}":                   1,
		"errors_lost_total{pool=p,reason=unhandled,task=charge}":    1,
		"tasks_rejected_total{pool=p,reason=full,task=charge}":      0,
		"tasks_dropped_total{pool=p,reason=shed,task=charge}":       0,
		"tasks_rejected_total{pool=p,reason=full,task=prefetch0}":   1,
		"task_run_seconds{pool=p,task=prefetch0}":                   0,
		"tasks_rejected_total{pool=p,reason=full,task=_OTHER}":      99,
		"saturations_total{pool=p,task=_OTHER}":                     99,
		"tasks_submitted_total{pool=p}":                             102,
	})
}

func TestWithMaxPoolNames_EvictsLeastRecentlyClosedNames(t *testing.T) {
	reg := prometheus.NewRegistry()
	plugin := promx.New(reg)
	old := newPool(t, "old", plugin)
	defer old.Close()
	for i := range 300 {
		require.NoError(t, newPool(t, fmt.Sprint("job", i), plugin).Close())
		require.NoError(t, newPool(t, "recurring", plugin).Close())
	}
	defer newPool(t, "new", plugin).Close()

	s, nameCount := gatherMetrics(t, reg), 0
	for key := range s {
		if strings.HasPrefix(key, "tasks_submitted_total") {
			nameCount++
		}
	}
	for name, expected := range map[string]bool{"old": true, "new": true, "recurring": true, "job299": true, "job47": true, "job46": false, "_OTHER": false} {
		if _, actual := s["tasks_submitted_total{pool="+name+"}"]; actual != expected {
			t.Errorf("%s has series: %t, expected %t", name, actual, expected)
		}
	}
	if nameCount != 256 {
		t.Errorf("%d pool names, expected 256", nameCount)
	}
}

func TestWithMaxPoolNames_MovesUnscrapedCountsToOther(t *testing.T) {
	reg := prometheus.NewRegistry()
	plugin := promx.New(reg, promx.WithMaxPoolNames(1), promx.WithTaskLabel(5))
	failingTask := func(context.Context) error { return io.EOF }
	pool := newPool(t, "first", plugin)
	runTask(t.Context(), t, pool, failingTask)
	gatherMetrics(t, reg)
	runTask(t.Context(), t, pool, failingTask)
	runTask(t.Context(), t, pool, failingTask)
	require.NoError(t, pool.Close())
	require.NoError(t, newPool(t, "second", plugin).Close())
	gatherMetrics(t, reg).checkValues(t, values{
		"errors_lost_total{pool=_OTHER,reason=unhandled,task=_OTHER}": 2,
		"tasks_submitted_total{pool=_OTHER}":                          2,
		"tasks_submitted_total{pool=second}":                          0,
	})

	for range 2 {
		if err := pool.Go(func() {}); err == nil {
			t.Error("the closed pool has accepted a task")
		}
	}
	gatherMetrics(t, reg).checkValues(t, values{
		"tasks_rejected_total{pool=_OTHER,reason=closed,task=_OTHER}": 2,
		"tasks_submitted_total{pool=_OTHER}":                          4,
	})
}
