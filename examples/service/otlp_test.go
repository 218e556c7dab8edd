package main

import (
	"context"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/model"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

const enableOTLP = "--web.enable-otlp-receiver"

// newOTLPExporter returns an exporter to Prometheus's OTLP receiver, at the path that the docs specify.
func (m *monitoring) newOTLPExporter(t *testing.T) metric.Exporter {
	path := regexp.MustCompile(`/api/[\w/]+/metrics`).FindString(readFile(t, "../../docs/alerts.md"))
	exporter, err := otlpmetrichttp.New(t.Context(), otlpmetrichttp.WithEndpointURL("http://"+m.prometheus+path))
	require.NoError(t, err)
	return exporter
}

// newMeterProvider returns a provider whose series get the labels job="web" and instance="0".
func newMeterProvider(reader metric.Reader) *metric.MeterProvider {
	identity := resource.NewSchemaless(semconv.ServiceName("web"), semconv.ServiceInstanceID("0"))
	return metric.NewMeterProvider(metric.WithReader(reader), metric.WithResource(identity))
}

// TestOTLP_PushEveryMinute records ten minutes in virtual time, and pushes them to a real Prometheus.
func TestOTLP_PushEveryMinute(t *testing.T) {
	t.Parallel()
	path := findPrometheusProgram(t, "prometheus", 3)
	m := &monitoring{plugin: "../../otelx", step: sampleInterval}
	registry := prometheus.NewRegistry()
	var pushes [10]metricdata.ResourceMetrics
	synctest.Test(t, func(t *testing.T) {
		reader := metric.NewManualReader()
		pushed := otelx.New(otelx.WithMeterProvider(newMeterProvider(reader)), otelx.WithTaskLabel(10))
		// The pool is idle for its last minutes, where a ratio or a quantile is undefined.
		scenario{workload: func(s *instance) {
			ctx, cancel := context.WithTimeout(s.ctx, 6*time.Minute)
			defer cancel()
			offerLoad(0.5)(&instance{ctx: ctx, pool: s.pool, callers: s.callers})
		}}.startInstance(t, 0, pushed, pluginFactories["otelx"](t, registry, true))
		m.startTime = time.Now()
		for i := range pushes {
			synctest.Sleep(time.Minute)
			require.NoError(t, reader.Collect(t.Context(), &pushes[i]))
		}
		m.endTime = time.Now()
	})
	m.startPrometheus(t, path, "", enableOTLP)
	exporter := m.newOTLPExporter(t)
	for i := range pushes {
		require.NoError(t, exporter.Export(t.Context(), &pushes[i]))
	}

	// The recorded scenarios rely on this: their pushed series come from the scrape exporter.
	t.Run("counters and gauges are stored as if scraped", func(t *testing.T) {
		stored := callPrometheusAPI[[]model.Metric](t, m, "series", url.Values{"match[]": {`{job="web", instance="0"}`}})
		expected := listSeries(t, registry)
		if len(expected) == 0 {
			t.Fatal("the registry has no series")
		}
		for _, series := range expected {
			if !slices.ContainsFunc(stored, series.Equal) {
				t.Errorf("Prometheus did not store %v", series)
			}
		}
	})
	t.Run("each selector of the rules matches a series", func(t *testing.T) { checkRules(t, m) })

	queries := expandDashboardQueries(t, m, time.Minute)
	t.Run("no panel has NaN", func(t *testing.T) {
		for _, query := range queries {
			if slices.ContainsFunc(m.queryRange(t, query.Expr), math.IsNaN) {
				t.Errorf("panel %q: NaN from %s", query.panelTitle, query.Expr)
			}
		}
	})
	t.Run("no panel has a gap at a rate interval of one minute", func(t *testing.T) {
		busy := &monitoring{prometheus: m.prometheus, startTime: m.startTime.Add(2 * time.Minute), endTime: m.startTime.Add(6 * time.Minute), step: m.step}
		expectedCount := int(busy.endTime.Sub(busy.startTime)/busy.step) + 1
		for _, query := range queries {
			if pointCount := len(busy.queryRange(t, "count("+query.Expr+")")); pointCount != expectedCount {
				t.Errorf("panel %q: got %d points, expected %d, from %s", query.panelTitle, pointCount, expectedCount, query.Expr)
			}
		}
	})
}

// listSeries returns the label sets of otelx's counters and gauges in registry, for
// job="web" and instance="0". It omits the scope's labels, as the OTLP receiver does.
func listSeries(t *testing.T, registry *prometheus.Registry) (all []model.Metric) {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			if sample.GetHistogram() != nil || family.GetName() == "target_info" {
				continue
			}
			series := model.Metric{model.MetricNameLabel: model.LabelValue(family.GetName()), "job": "web", "instance": "0"}
			for _, label := range sample.GetLabel() {
				if !strings.HasPrefix(label.GetName(), "otel_scope_") {
					series[model.LabelName(label.GetName())] = model.LabelValue(label.GetValue())
				}
			}
			all = append(all, series)
		}
	}
	return all
}

func TestOTLP_OverloadAlertIsDelivered(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for Prometheus and Alertmanager")
	}
	t.Parallel()
	m := startMonitoring(t, "", "otelx", "exemplar-storage")
	provider := newMeterProvider(metric.NewPeriodicReader(m.newOTLPExporter(t), metric.WithInterval(30*time.Second/speedup)))
	defer func() { require.NoError(t, provider.Shutdown(t.Context())) }() // before Prometheus is killed
	scenario{opts: listOptions(executor.WithQueue(2, executor.Abort)), workload: offerLoad(10)}.
		startInstance(t, 0, otelx.New(otelx.WithMeterProvider(provider)))
	m.waitForAlert(t, rejectionSpikeAlert+"/mail", "firing")
}
