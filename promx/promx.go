// Package promx exports pools as Prometheus metrics.
//
//	pool, err := executor.New("mail",
//		executor.WithHooks(promx.New(prometheus.DefaultRegisterer)))
//
// Every series has the label "pool" and is exported, at zero, from the creation of the pool.
// The file docs/promx.md lists them.
//
// # Sharing
//
// One plugin serves many pools, and [New] may be called many times for one registry. Pools
// that share a name share their series: counters and gauges are summed, and ages are the
// maximum. When a pool terminates, its counters are retained and the pool can be garbage
// collected. See also [WithMaxPoolNames].
//
// # Histograms
//
// Wait and run durations are exported both with classic buckets and as native histograms. A
// task whose context has a sampled OpenTelemetry span can become its bucket's exemplar.
//
// # Cost
//
// Counters and gauges are read from the pool when they are scraped. Each task costs two
// observations, which take no lock and allocate only for an exemplar: at most one for each
// bucket between two scrapes.
package promx

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/metrics"
)

// New returns a plugin that exports its pools through reg. If an option is invalid or reg
// rejects the metrics, creating a pool with the plugin fails with that error.
//
// New may be called again for the same registry and namespace, with the same buckets and label
// names. Names of pools and tasks are made valid UTF-8 and truncated to 128 bytes, and those
// that are then equal share their series.
//
// The registry references a pool until it terminates. Its counters and uptime are then
// retained, its other gauges become zero, and later submits still count as rejected.
func New(reg prometheus.Registerer, opts ...Option) hooks.Plugin {
	cfg := config{buckets: metrics.Buckets(), maxPools: metrics.MaxPools}
	for _, opt := range opts {
		opt(&cfg)
	}
	c, err := registerCollector(reg, cfg)
	if err != nil {
		return &plugin{err: fmt.Errorf("promx: %w", err)}
	}
	return &plugin{config: cfg, collector: c}
}

// registerCollector returns the collector that reg has for cfg, and registers one if there is none.
func registerCollector(reg prometheus.Registerer, cfg config) (*collector, error) {
	if reg == nil {
		return nil, errors.New("the Registerer is nil; pass prometheus.DefaultRegisterer or a registry")
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	c := newCollector(cfg)
	err := reg.Register(c)
	if duplicate, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := duplicate.ExistingCollector.(*collector); ok {
			if !slices.Equal(existing.buckets, cfg.buckets) {
				return nil, errors.New("the registry has these metrics with other buckets; pass the same WithBuckets, or use WithNamespace")
			}
			return existing, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("registering the metrics (plugins on one registry need the same label names, or different namespaces): %w", err)
	}
	return c, nil
}

type plugin struct {
	config
	collector *collector
	err       error
}

// Attach implements [hooks.Plugin].
func (p *plugin) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	if p.err != nil {
		return hooks.Hooks{}, p.err
	}
	registration := p.collector.registry.Register(pool, metrics.Limits{Pools: p.maxPools, Tasks: p.maxTasks}, p.collector.newHistogramPair)
	h := hooks.Hooks{
		AfterExecute: func(ctx context.Context, task hooks.TaskInfo, r hooks.Result) {
			registration.AfterExecute(&task, &r).observe(trace.SpanFromContext(ctx), task.Worker, r)
		},
		Rejected:   registration.Rejected,
		Terminated: registration.Terminated,
	}
	if registration.IsSplit() {
		h.Dropped, h.Lost, h.Saturated = registration.Dropped, registration.Lost, registration.Saturated
	}
	return h, nil
}
