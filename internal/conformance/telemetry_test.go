package conformance

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

// telemetry is the three plugins on real SDKs. Every span is recorded.
type telemetry struct {
	plugins          executor.Option
	registry         *prometheus.Registry
	reader           *sdkmetric.ManualReader
	tracers          *sdktrace.TracerProvider
	spans            spanCounter
	hasChangingNames bool
	lastCounters     map[[2]string]uint64 // the counters of the last scrape, by name and labels
	removedTotals    map[string]uint64    // the last values of those that have ended since, summed by name
}

func newTelemetry(h slog.Handler, metricOptions ...sdkmetric.Option) *telemetry {
	m := &telemetry{registry: prometheus.NewRegistry(), reader: sdkmetric.NewManualReader(), removedTotals: map[string]uint64{}}
	m.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(&m.spans))
	meters := sdkmetric.NewMeterProvider(append(metricOptions, sdkmetric.WithReader(m.reader))...)
	maxNameCount := selectSize(8, 256) // the default is slow to reach and to scrape
	m.plugins = executor.WithHooks(
		otelx.New(otelx.WithTracerProvider(m.tracers), otelx.WithMeterProvider(meters), otelx.WithMaxPoolNames(maxNameCount)),
		promx.New(m.registry, promx.WithMaxPoolNames(maxNameCount)),
		slogx.New(slog.New(h)),
	)
	return m
}

type spanCounter struct{ started, ended atomic.Uint64 }

func (c *spanCounter) OnStart(context.Context, sdktrace.ReadWriteSpan) { c.started.Add(1) }
func (c *spanCounter) OnEnd(sdktrace.ReadOnlySpan)                     { c.ended.Add(1) }
func (*spanCounter) Shutdown(context.Context) error                    { return nil }
func (*spanCounter) ForceFlush(context.Context) error                  { return nil }

// A scrape is a snapshot of the Prometheus and OpenTelemetry metrics.
type scrape struct {
	seriesCount int
	counters    map[string]uint64 // and the counts of histograms, each summed over all the series that it has had
}

func (m *telemetry) scrape(t testing.TB) scrape {
	s, currentCounters := scrape{counters: map[string]uint64{}}, map[[2]string]uint64{}
	families, err := m.registry.Gather()
	checkNoError(t, err)
	for _, f := range families {
		for _, metric := range f.GetMetric() {
			s.seriesCount++
			currentCounters[[2]string{f.GetName(), fmt.Sprint(metric.GetLabel())}] = uint64(metric.GetCounter().GetValue()) + metric.GetHistogram().GetSampleCount()
		}
	}
	var collected metricdata.ResourceMetrics
	checkNoError(t, m.reader.Collect(backgroundCtx, &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			switch data := metric.Data.(type) {
			case metricdata.Sum[int64]:
				for _, point := range data.DataPoints {
					s.seriesCount++
					if data.IsMonotonic {
						currentCounters[[2]string{metric.Name, point.Attributes.Encoded(attribute.DefaultEncoder())}] = uint64(point.Value)
					}
				}
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					s.seriesCount++
					s.counters[metric.Name] += point.Count
				}
			case metricdata.Gauge[int64]:
				s.seriesCount += len(data.DataPoints)
			case metricdata.Gauge[float64]:
				s.seriesCount += len(data.DataPoints)
			default:
				t.Errorf("%s is a %T, which is not counted", metric.Name, data)
			}
		}
	}
	for key, value := range m.lastCounters {
		if _, ok := currentCounters[key]; !ok {
			m.removedTotals[key[0]] += value
		}
	}
	for key, value := range currentCounters {
		s.counters[key[0]] += value
	}
	for name, value := range m.removedTotals {
		s.counters[name] += value
	}
	m.lastCounters = currentCounters
	return s
}

// checkMatchesStats checks the telemetry against the totals of pools that have terminated.
func (m *telemetry) checkMatchesStats(t testing.TB, s hooks.Stats) {
	t.Helper()
	runCount, actual := s.Succeeded+s.Failed, m.scrape(t).counters
	for name, expected := range map[string]uint64{
		"executor_tasks_submitted_total": s.Submitted,
		"executor_tasks_completed_total": runCount,
		"executor_tasks_rejected_total":  s.Rejected,
		"executor_tasks_dropped_total":   s.Dropped,
		"executor_errors_lost_total":     s.Lost,
		"executor.task.submitted":        s.Submitted,
		"executor.task.run.duration":     runCount,
	} {
		if actual[name] != expected {
			t.Errorf("%s = %d, expected %d", name, actual[name], expected)
		}
	}
	// The histograms of a pool name that has been evicted are deleted with it.
	if n := actual["executor_task_run_seconds"]; n != runCount && !m.hasChangingNames {
		t.Errorf("executor_task_run_seconds = %d, expected %d", n, runCount)
	}
	if started, ended := m.spans.started.Load(), m.spans.ended.Load(); started != ended || started < runCount {
		t.Errorf("%d spans started and %d ended for %d tasks", started, ended, runCount)
	}
}
