package otelx_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
)

func TestMetrics_MatchDocs(t *testing.T) {
	f := newFixture(t)
	runTask(t.Context(), t, newPool(t, "p", f.newPlugin()), noopTask)
	doc, err := os.ReadFile("../docs/otelx.md")
	require.NoError(t, err)
	metrics := f.collectMetrics()
	for name, m := range metrics {
		kind := "histogram"
		switch data := m.Data.(type) {
		case metricdata.Gauge[float64]:
			kind = "gauge"
		case metricdata.Sum[int64]:
			kind = map[bool]string{true: "counter", false: "up-down counter"}[data.IsMonotonic]
		}
		if row := fmt.Sprintf("| `%s` | %s | `%s` |", name, kind, m.Unit); !strings.Contains(string(doc), row) {
			t.Errorf("docs/otelx.md lacks the row %s", row)
		}
	}
	if len(metrics) != 28 {
		t.Errorf("%d instruments, expected 28", len(metrics))
	}
}

func TestHistograms_DefaultBucketsSpanMicrosecondsToMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		pool := newPool(t, "p", f.newPlugin())
		for _, d := range []time.Duration{50 * time.Microsecond, 100 * time.Millisecond, time.Minute} {
			runTask(t.Context(), t, pool, newSleepTask(d), executor.Named("send"))
		}
		p := f.collectMetrics()["executor.task.run.duration"].Data.(metricdata.Histogram[float64]).DataPoints[0]
		usedBucketCount := 0
		for _, n := range p.BucketCounts[:len(p.Bounds)] {
			usedBucketCount += min(int(n), 1)
		}
		if usedBucketCount != 3 {
			t.Fatalf("%d finite buckets in use: %v", usedBucketCount, p.BucketCounts)
		}
		slowSpanID := f.getSpans("send")[2].SpanContext().SpanID()
		if len(p.Exemplars) != 3 || string(p.Exemplars[2].SpanID) != string(slowSpanID[:]) {
			t.Errorf("exemplars %v, expected the last from span %v", p.Exemplars, slowSpanID)
		}
	})
}

func TestMetrics_AreSharedPerProviderAndOutlivePools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		older, newer := newPool(t, "p", f.newPlugin()), newPool(t, "p", f.newPlugin())
		for _, pool := range []*executor.Pool{older, newer} {
			require.NoError(t, pool.Execute(t.Context(), newSleepTask(time.Minute)))
			time.Sleep(time.Second)
		}
		f.checkValues(values{"task.submitted p": 2, "worker.count p busy": 2, "worker.limit p": 2, "task.run.max_age p": 2})
		require.NoError(t, errors.Join(older.Close(), newer.Close()))
		f.checkValues(values{"task.submitted p": 2, "worker.count p busy": 0, "worker.limit p": 0, "task.run.duration p": 2})
	})
}

func TestMetrics_OmitInapplicableSeries(t *testing.T) {
	f := newFixture(t)
	newPool(t, "unbounded", f.newPlugin(), executor.WithQueue(executor.Unbounded, executor.Block))
	wrapped, err := executor.Wrap("wrapped", func(f func()) error { f(); return nil }, executor.WithHooks(f.newPlugin()))
	require.NoError(t, err)
	defer wrapped.Close()

	f.checkValues(values{"task.submitted wrapped": 0, "queue.size unbounded": 0, "worker.limit unbounded": 1})
	for key := range f.collectValues() {
		isWorkerMetric := strings.HasPrefix(key, "worker.") || strings.HasPrefix(key, "submitter.")
		if strings.HasPrefix(key, "queue.capacity") || isWorkerMetric && strings.Contains(key, "wrapped") {
			t.Errorf("%s is present", key)
		}
	}
}

func TestErrorType_HasSameLimitOnSpansAndMetrics(t *testing.T) {
	f := newFixture(t)
	pool := newPool(t, "p", f.newPlugin())
	for i := range 100 {
		runTask(t.Context(), t, pool, func(context.Context) error { return &typedError{fmt.Sprint("type", i)} }, executor.Named("send"))
	}
	runTask(t.Context(), t, pool, panicTask, executor.Named("send"))
	expected := values{}
	for _, s := range f.getSpans("send") {
		expected["task.run.duration "+getAttribute(s, "error.type")+" p"]++
	}
	f.checkValues(expected)
	if expected["task.run.duration _OTHER p"] != 36 || expected["task.run.duration panic p"] != 1 {
		t.Errorf("error types: %v", expected)
	}
}

func TestNew_PluginPerRequestKeepsHeapAndSeriesBounded(t *testing.T) {
	f := newFixture(t)
	untraced := otelx.WithTracerProvider(tracenoop.NewTracerProvider())
	createdCount := 0
	createPools := func(targetCount int) (series int, heap int64) {
		for ; createdCount < targetCount; createdCount++ {
			pool, err := executor.New(fmt.Sprint("request-", createdCount), executor.WithQueue(1, executor.Block),
				executor.WithHooks(otelx.New(untraced, otelx.WithMeterProvider(f.meters), otelx.WithMaxPoolNames(10))))
			require.NoError(t, err)
			require.NoError(t, pool.Execute(t.Context(), noopTask))
			require.NoError(t, pool.Close())
		}
		f.checkValues(values{fmt.Sprint("task.submitted request-", createdCount-1): 1})
		return len(f.collectValues()), measureLiveHeap()
	}
	series1, heap1 := createPools(100)
	series2, heap2 := createPools(20_000 / sizeDivisor)
	if series2 != series1 || heap2-heap1 > 150_000 { // under 8 bytes per pool
		t.Errorf("from %d series and %d bytes to %d and %d", series1, heap1, series2, heap2)
	}
	runtime.KeepAlive(f)
}

func TestNew_DoesNotRetainMeterProvider(t *testing.T) {
	f := newFixture(t)
	f.newPlugin()
	pointer := weak.Make(f.meters)
	runtime.GC()
	if pointer.Value() != nil {
		t.Error("the provider is still reachable")
	}
}

// A failingProvider is not comparable, and returns an error from RegisterCallback.
type failingProvider struct {
	noop.MeterProvider
	_ []int
}

type failingMeter struct{ noop.Meter }

func (failingProvider) Meter(string, ...metric.MeterOption) metric.Meter { return failingMeter{} }

func (failingMeter) RegisterCallback(metric.Callback, ...metric.Observable) (metric.Registration, error) {
	return nil, errors.New("no callbacks")
}

func TestNew_InvalidSetupReturnsDescriptiveError(t *testing.T) {
	for expected, opt := range map[string]otelx.Option{
		"WithMaxPoolNames(0)": otelx.WithMaxPoolNames(0),
		"no callbacks":        otelx.WithMeterProvider(failingProvider{}),
	} {
		if _, err := executor.New("p", executor.WithHooks(otelx.New(opt))); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("New returned %v, expected an error with %q", err, expected)
		}
	}
}

// This fails when an SDK upgrade changes the version of the semantic
// conventions. Update otelx's semconv imports to that version.
func TestSchemaURL_MatchesSDKDefaultResource(t *testing.T) {
	f := newFixture(t)
	runTask(t.Context(), t, newPool(t, "p", f.newPlugin()), noopTask, executor.Named("send"))
	var metrics metricdata.ResourceMetrics
	require.NoError(t, f.reader.Collect(t.Context(), &metrics))

	expected := resource.Default().SchemaURL()
	if actual := f.requireSpan("send").InstrumentationScope().SchemaURL; actual != expected {
		t.Errorf("tracer schema URL = %q, expected %q", actual, expected)
	}
	if actual := metrics.ScopeMetrics[0].Scope.SchemaURL; actual != expected {
		t.Errorf("meter schema URL = %q, expected %q", actual, expected)
	}
}
