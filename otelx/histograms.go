package otelx

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/metrics"
)

// A seriesKey is the attributes of one series. Empty ones are omitted.
type seriesKey struct{ pool, task, errorType string }

func (key seriesKey) attributes() []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 3), poolKey.String(key.pool))
	if key.task != "" {
		attrs = append(attrs, taskKey.String(key.task))
	}
	if key.errorType != "" {
		attrs = append(attrs, semconv.ErrorTypeKey.String(key.errorType))
	}
	return attrs
}

// withoutDetail returns key with Other in place of its task name and error type.
func (key seriesKey) withoutDetail() seriesKey {
	if key.task != "" {
		key.task = metrics.Other
	}
	if key.errorType != "" {
		key.errorType = metrics.Other
	}
	return key
}

// attributeSets has the keys of the series that a meter's histograms have recorded.
//
// The SDK never deletes a series, and after 2000 it records all new ones in an overflow series
// with no pool attribute. So the number of pool names ever used is limited, each with its two
// keys without detail, and so is the number of detailed keys.
type attributeSets struct {
	pools         metrics.NameMap[string]
	optionsByKey  sync.Map // seriesKey to []metric.RecordOption
	detailedCount atomic.Int64
}

// Twice metrics.MaxPools names have 1024 keys without detail, so the sum is under 2000.
const maxDetailedSeries = 900

func (s *attributeSets) getRecordOptions(key seriesKey) []metric.RecordOption {
	if opts, ok := s.optionsByKey.Load(key); ok {
		return opts.([]metric.RecordOption)
	}
	isDetailed := key != key.withoutDetail()
	if isDetailed && s.detailedCount.Load() >= maxDetailedSeries {
		return s.getRecordOptions(key.withoutDetail())
	}
	opts := []metric.RecordOption{metric.WithAttributes(key.attributes()...)}
	if _, loaded := s.optionsByKey.LoadOrStore(key, opts); isDetailed && !loaded {
		s.detailedCount.Add(1)
	}
	return opts
}

// series is the histograms of one pool name or, if those are split, one task name of it.
type series struct {
	meter          *meter
	key            seriesKey
	successOptions func() []metric.RecordOption
	errorTypes     metrics.NameMap[attribute.KeyValue] // used only in a pool name's first series
}

func (p *plugin) newSeries(pool, task string) *series {
	m := p.meter
	pool = m.sets.pools.Get(pool, 2*min(p.limits.Pools, math.MaxInt/2), func(name string) string { return name })
	s := &series{meter: m, key: seriesKey{pool: pool, task: task}}
	s.successOptions = sync.OnceValue(func() []metric.RecordOption { return m.sets.getRecordOptions(s.key) })
	return s
}

// record adds the durations of r to the histograms. errorType is used only if r.Err is not
// nil.
func (s *series) record(ctx context.Context, r *hooks.Result, errorType attribute.KeyValue) {
	m, opts := s.meter, s.successOptions()
	if m.wait.Enabled(ctx) {
		m.wait.Record(ctx, r.Waited.Seconds(), opts...)
	}
	if !m.run.Enabled(ctx) {
		return
	}
	if r.Err != nil {
		opts = m.sets.getRecordOptions(seriesKey{s.key.pool, s.key.task, errorType.Value.AsString()})
	}
	m.run.Record(ctx, r.Ran.Seconds(), opts...)
}
