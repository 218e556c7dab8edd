package otelx_test

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the pools' default log
	os.Exit(m.Run())
}

func noopTask(context.Context) error { return nil }

// A fixture is a real SDK that records spans and metrics in memory.
type fixture struct {
	*testing.T
	spans  *tracetest.SpanRecorder
	traces *sdktrace.TracerProvider
	reader *sdkmetric.ManualReader
	meters *sdkmetric.MeterProvider
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	f.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
	f.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.reader))
	return f
}

func (f *fixture) newPlugin(opts ...otelx.Option) hooks.Plugin {
	return otelx.New(append(opts, otelx.WithTracerProvider(f.traces), otelx.WithMeterProvider(f.meters))...)
}

func (f *fixture) startRequest() (context.Context, trace.Span) {
	return f.traces.Tracer("test").Start(context.Background(), "request")
}

// newPool returns a pool with one worker, unless opts override that.
func newPool(t *testing.T, name string, plugin hooks.Plugin, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.New(name, append([]executor.Option{executor.WithWorkers(1, 1), executor.WithHooks(plugin)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}

// runTask submits task and waits until pool is idle.
func runTask(ctx context.Context, t *testing.T, pool *executor.Pool, task executor.Task, opts ...executor.TaskOption) {
	t.Helper()
	require.NoError(t, pool.Execute(ctx, task, opts...))
	require.NoError(t, pool.Wait(context.Background()))
}

func (f *fixture) getSpans(name string) (spans []sdktrace.ReadOnlySpan) {
	for _, s := range f.spans.Ended() {
		if s.Name() == name {
			spans = append(spans, s)
		}
	}
	return spans
}

// requireSpan returns the one ended span that has the name.
func (f *fixture) requireSpan(name string) sdktrace.ReadOnlySpan {
	f.Helper()
	spans := f.getSpans(name)
	if len(spans) != 1 {
		f.Fatalf("%d spans named %q", len(spans), name)
	}
	return spans[0]
}

// getAttribute returns an attribute as text, or "" if it is absent.
func getAttribute(s sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(s.Attributes()...)
	if v, ok := set.Value(key); ok {
		return v.String()
	}
	return ""
}

type attrs = map[attribute.Key]string

func (f *fixture) checkSpan(s sdktrace.ReadOnlySpan, parent trace.SpanContext, expected attrs) {
	f.Helper()
	if !s.Parent().Equal(parent) {
		f.Errorf("%s: the parent is %v, expected %v", s.Name(), s.Parent().SpanID(), parent.SpanID())
	}
	for key, v := range expected {
		if actual := getAttribute(s, key); actual != v {
			f.Errorf("%s: %s = %q, expected %q", s.Name(), key, actual, v)
		}
	}
}

func (f *fixture) collectMetrics() map[string]metricdata.Metrics {
	f.Helper()
	var rm metricdata.ResourceMetrics
	require.NoError(f, f.reader.Collect(context.Background(), &rm))
	all := map[string]metricdata.Metrics{}
	for _, scope := range rm.ScopeMetrics {
		for _, m := range scope.Metrics {
			all[m.Name] = m
		}
	}
	return all
}

type values = map[string]float64

// collectValues returns each point's value, or a histogram's count, under its name and
// the values of its attributes, such as "task.rejected p full".
func (f *fixture) collectValues() values {
	f.Helper()
	all := values{}
	for name, m := range f.collectMetrics() {
		storeValue := func(set attribute.Set, v float64) {
			key := strings.TrimPrefix(name, "executor.")
			for _, a := range set.ToSlice() {
				key += " " + a.Value.AsString()
			}
			all[key] = v
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				storeValue(p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				storeValue(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				storeValue(p.Attributes, float64(p.Count))
			}
		default:
			f.Errorf("%s is a %T", name, data)
		}
	}
	return all
}

func (f *fixture) checkValues(expected values) {
	f.Helper()
	all := f.collectValues()
	for key, v := range expected {
		if actual, ok := all[key]; !ok || actual != v {
			f.Errorf("%s = %v (present: %t), expected %v", key, actual, ok, v)
		}
	}
}
