package otelx

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"sync"
	"weak"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/galley/galley/internal/metrics"
)

// instruments has the name and unit of each metric.
var instruments = [...]struct {
	definition *metrics.Metric
	name, unit string
	key        attribute.Key // for definition.Label
}{
	{metrics.Submitted, "executor.task.submitted", "{task}", ""},
	{metrics.Completed, "executor.task.completed", "{task}", outcomeKey},
	{metrics.Rejected, "executor.task.rejected", "{task}", reasonKey},
	{metrics.Dropped, "executor.task.dropped", "{task}", reasonKey},
	{metrics.Saturations, "executor.pool.saturations", "{saturation}", ""},
	{metrics.Lost, "executor.error.lost", "{error}", reasonKey},
	{metrics.Retried, "executor.task.retried", "{attempt}", ""},
	{metrics.Late, "executor.task.late", "{task}", ""},
	{metrics.Uptime, "executor.pool.uptime", "s", ""},
	{metrics.Waiting, "executor.task.waiting", "{task}", reasonKey},
	{metrics.Paused, "executor.pool.paused", "{pool}", ""},
	{metrics.Deadlocked, "executor.pool.deadlocked", "{pool}", ""},
	{metrics.Skipped, "executor.tick.skipped", "{tick}", ""},
	{metrics.Running, "executor.task.running", "{task}", ""},
	{metrics.Queued, "executor.queue.size", "{task}", ""},
	{metrics.Delayed, "executor.task.delayed", "{task}", ""},
	{metrics.Stuck, "executor.task.stuck", "{task}", ""},
	{metrics.OldestQueued, "executor.task.wait.max_age", "s", ""},
	{metrics.OldestRunning, "executor.task.run.max_age", "s", ""},
	{metrics.Workers, "executor.worker.count", "{worker}", stateKey},
	{metrics.Core, "executor.worker.core", "{worker}", ""},
	{metrics.Max, "executor.worker.limit", "{worker}", ""},
	{metrics.Started, "executor.worker.started", "{worker}", ""},
	{metrics.Stopped, "executor.worker.stopped", "{worker}", reasonKey},
	{metrics.Capacity, "executor.queue.capacity", "{task}", ""},
	{metrics.Blocked, "executor.submitter.blocked", "{submitter}", ""},
}

// A meter holds the instruments and the aggregates for one MeterProvider.
type meter struct {
	provider  metric.MeterProvider
	wait, run metric.Float64Histogram
	observed  [len(instruments)]metric.Observable
	registry  metrics.Registry[*series]
	sets      attributeSets
}

// meters lets all the plugins of a provider share one meter. With one each, every call of New
// would leak a callback. A provider keeps its meter reachable through that callback, and this
// list holds only weak pointers.
var meters struct {
	sync.Mutex
	all []weak.Pointer[meter]
}

func getOrCreateMeter(provider metric.MeterProvider) (*meter, error) {
	if !reflect.ValueOf(provider).Comparable() {
		return newMeter(provider)
	}
	meters.Lock()
	defer meters.Unlock()
	meters.all = slices.DeleteFunc(meters.all, func(w weak.Pointer[meter]) bool { return w.Value() == nil })
	for _, w := range meters.all {
		if m := w.Value(); m != nil && m.provider == provider {
			return m, nil
		}
	}
	m, err := newMeter(provider)
	if err == nil {
		meters.all = append(meters.all, weak.Make(m))
	}
	return m, err
}

func newMeter(provider metric.MeterProvider) (*meter, error) {
	api := provider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
	m := &meter{provider: provider}
	var errs [len(instruments) + 2]error
	for i, instrument := range instruments {
		help, unit := metric.WithDescription(instrument.definition.Help), metric.WithUnit(instrument.unit)
		switch instrument.definition.Kind {
		case metrics.Counter:
			m.observed[i], errs[i] = api.Int64ObservableCounter(instrument.name, help, unit)
		case metrics.Gauge:
			m.observed[i], errs[i] = api.Int64ObservableUpDownCounter(instrument.name, help, unit)
		case metrics.MaxGauge:
			m.observed[i], errs[i] = api.Float64ObservableGauge(instrument.name, help, unit)
		}
	}
	newHistogram := func(name attribute.Key, help string) (metric.Float64Histogram, error) {
		return api.Float64Histogram(string(name), metric.WithDescription(help), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(metrics.Buckets()...))
	}
	m.wait, errs[len(instruments)] = newHistogram(waitKey, metrics.WaitHelp)
	m.run, errs[len(instruments)+1] = newHistogram(runKey, metrics.RunHelp)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	_, err := api.RegisterCallback(m.collect, m.observed[:]...)
	return m, err
}

func (m *meter) collect(_ context.Context, o metric.Observer) error {
	for _, aggregate := range m.registry.ListAggregates() {
		snapshot := aggregate.TakeSnapshot()
		for i, instrument := range instruments {
			for p := range snapshot.Points(instrument.definition) {
				attrs := seriesKey{pool: aggregate.Name, task: p.Task}.attributes()
				if instrument.key != "" {
					attrs = append(attrs, instrument.key.String(p.Label))
				}
				if instrument.definition.Kind == metrics.MaxGauge {
					o.ObserveFloat64(m.observed[i].(metric.Float64Observable), p.Value, metric.WithAttributes(attrs...))
				} else if p.Value < math.MaxInt64 { // an unbounded queue reports no capacity
					o.ObserveInt64(m.observed[i].(metric.Int64Observable), int64(p.Value), metric.WithAttributes(attrs...))
				}
			}
		}
	}
	return nil
}
