package promx_test

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the pools' default log
	os.Exit(m.Run())
}

func noopTask(context.Context) error { return nil }

func newPool(t testing.TB, name string, plugin hooks.Plugin, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.New(name, append(opts, executor.WithHooks(plugin))...)
	require.NoError(t, err)
	return pool
}

// runTask submits task and waits until pool is idle.
func runTask(ctx context.Context, t testing.TB, pool *executor.Pool, task executor.Task, opts ...executor.TaskOption) {
	t.Helper()
	require.NoError(t, pool.Execute(ctx, task, opts...))
	require.NoError(t, pool.Wait(context.Background()))
}

// newTracedContext returns a context whose trace ID begins with the byte id.
func newTracedContext(id byte, flags trace.TraceFlags) context.Context {
	return trace.ContextWithSpanContext(context.Background(), trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{id}, SpanID: trace.SpanID{id}, TraceFlags: flags,
	}))
}

// A scrape holds metrics under keys such as "workers{pool=a,state=idle}".
type scrape map[string]*dto.Metric

func gatherMetrics(t testing.TB, reg prometheus.Gatherer) scrape {
	t.Helper()
	families, err := reg.Gather()
	require.NoError(t, err)
	s := scrape{}
	for _, f := range families {
		for _, m := range f.Metric {
			var labels []string
			for _, l := range m.Label {
				labels = append(labels, l.GetName()+"="+l.GetValue())
			}
			s[strings.TrimPrefix(f.GetName(), "executor_")+"{"+strings.Join(labels, ",")+"}"] = m
		}
	}
	return s
}

// getValue returns the value of a counter or a gauge, or the count of a histogram.
func getValue(m *dto.Metric) float64 {
	return m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
}

type values = map[string]float64

func (s scrape) checkValues(t testing.TB, expected values) {
	t.Helper()
	for key, v := range expected {
		if m, ok := s[key]; !ok {
			t.Errorf("%s is absent", key)
		} else if getValue(m) != v {
			t.Errorf("%s = %v, expected %v", key, getValue(m), v)
		}
	}
}
