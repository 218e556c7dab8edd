package otelx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

func TestWithTaskLabel_SplitsFailuresAndRejections(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin(otelx.WithTaskLabel(1)))
	runTask(t.Context(), t, pool, func(context.Context) error { return io.EOF }, executor.Named("charge"))
	require.NoError(t, pool.Close())
	_ = pool.Execute(t.Context(), noopTask, executor.Named("prefetch"))
	f.checkValues(values{
		"task.completed p charge error":                  1,
		"task.completed p charge success":                0,
		"error.lost p unhandled charge":                  1,
		"task.rejected p closed charge":                  0,
		"task.rejected p closed _OTHER":                  1,
		"task.wait.duration p charge":                    1,
		"task.run.duration *errors.errorString p charge": 1,
		"task.submitted p":                               2,
	})
}

func TestMetrics_StayUnderSDKSeriesLimit(t *testing.T) {
	for name, c := range map[string]struct {
		pools, distinctPoolCount int
		closesPools              bool
		opts                     []otelx.Option
	}{
		"many pools":        {pools: 300, distinctPoolCount: 256},
		"short-lived pools": {pools: 1200, distinctPoolCount: 512, closesPools: true},
		"many tasks":        {pools: 300, distinctPoolCount: 80, opts: []otelx.Option{otelx.WithTaskLabel(20)}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			plugin := f.newPlugin(c.opts...)
			for i := range c.pools {
				pool := newPool(t, fmt.Sprint("p", i), plugin)
				require.NoError(t, pool.Execute(t.Context(), noopTask))
				for kind := range 7 {
					runTask(t.Context(), t, pool, func(context.Context) error { return &typedError{fmt.Sprint(kind)} }, executor.Named(fmt.Sprint(kind)))
				}
				if c.closesPools {
					require.NoError(t, pool.Close())
				}
			}
			series, runs := map[string]int{}, map[string]float64{}
			for key, v := range f.collectValues() {
				fields := strings.Fields(key)
				series[fields[0]]++
				for _, field := range fields[1:] {
					if fields[0] == "task.run.duration" {
						runs[field] += v
					}
				}
			}
			for instrument, n := range series {
				if n >= 2000 {
					t.Errorf("%s has %d series", instrument, n)
				}
			}
			for i := range c.distinctPoolCount {
				if n := runs[fmt.Sprint("p", i)]; n != 8 {
					t.Fatalf("pool %d has %v runs, expected 8", i, n)
				}
			}
			if c.closesPools {
				f.checkValues(values{fmt.Sprint("task.submitted p", c.pools-1): 8})
			}
		})
	}
}

// A secretError redacts itself, in a group that holds another such value.
type secretError struct{ inner bool }

func (secretError) Error() string { return "the password is hunter2" }

func (e secretError) LogValue() slog.Value {
	if e.inner {
		return slog.StringValue("redacted")
	}
	return slog.GroupValue(slog.Any("password", secretError{true}))
}

func TestSpan_UsesLogValueOfError(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin())
	g := executor.NewGroup(t.Context(), pool)
	g.Go(func(context.Context) error { return fmt.Errorf("login: %w", secretError{}) })
	if err := g.Wait(); !errors.Is(err, secretError{}) {
		t.Fatalf("Wait = %v", err)
	}
	runTask(t.Context(), t, pool, func(context.Context) error { panic(secretError{}) })
	if n := len(f.spans.Ended()); n != 4 {
		t.Errorf("%d spans, expected those of a group, two tasks and a lost error", n)
	}
	for _, s := range f.spans.Ended() {
		if actual := s.Status().Description; actual != "[password=redacted]" {
			t.Errorf("%s has the status %q", s.Name(), actual)
		}
	}
}

func TestWithTaskLabel_SharesLimitWithOtherPlugins(t *testing.T) {
	f := newFixture(t)
	split := newPool(t, "split", f.newPlugin(otelx.WithTaskLabel(50)))
	for i := range 50 {
		runTask(t.Context(), t, split, noopTask, executor.Named(fmt.Sprint(i)))
	}
	for i := range 255 {
		newPool(t, fmt.Sprint("p", i), f.newPlugin())
	}
	if n := len(f.collectMetrics()["executor.task.dropped"].Data.(metricdata.Sum[int64]).DataPoints); n >= 2000 {
		t.Errorf("%d series", n)
	}
}

func TestWithMaxPoolNames_CountersDoNotDecreaseAfterEviction(t *testing.T) {
	f := newFixture(t)
	runTasksInPool := func(name string, tasks int) {
		pool := newPool(t, name, f.newPlugin(otelx.WithMaxPoolNames(1)))
		for range tasks {
			runTask(t.Context(), t, pool, noopTask)
		}
		require.NoError(t, pool.Close())
	}
	runTasksInPool("a", 10)
	f.checkValues(values{"task.submitted a": 10})
	runTasksInPool("b", 2)
	runTasksInPool("a", 1)
	f.checkValues(values{"task.submitted a": 11, "task.submitted _OTHER": 2})
}
