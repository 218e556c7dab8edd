// Package otelx reports pools to OpenTelemetry, as spans and as metrics.
//
//	pool, err := executor.New("mail", executor.WithHooks(otelx.New()))
//
// The file docs/otelx.md lists every attribute and instrument.
//
// # Spans
//
// Each task, or each attempt of it, has one span. It is a child of the submitter's span, and
// the current span of the task's context. It covers the execution, and its attributes record the
// time in the queue. A task that is rejected or dropped has an instant span, which ends as
// soon as it starts. A lost error and a stuck task each add an instant span under the task's.
//
// A batch, such as a group, has a span too, which is the parent of its tasks' spans.
//
// Each run of a series begins a new trace, linked to the span that started the series.
// [WithNewTraces] does that for every task.
//
// # Metrics
//
// Counters and gauges are read from the pool when they are collected. Pools that share a name
// and a MeterProvider share their series. When a pool terminates, its counters are retained
// and the pool can be garbage collected.
package otelx

import (
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/metrics"
	"github.com/galley/galley/internal/sanitize"
)

// scopeName is the name of the instrumentation scope.
const scopeName = "github.com/galley/galley/otelx"

// The attributes that the semantic conventions have no name for.
const (
	poolKey       = attribute.Key("executor.pool.name")
	workerKey     = attribute.Key("executor.worker.id")
	stateKey      = attribute.Key("executor.worker.state")
	taskKey       = attribute.Key("executor.task.name")
	waitKey       = attribute.Key("executor.task.wait.duration")
	runKey        = attribute.Key("executor.task.run.duration")
	outcomeKey    = attribute.Key("executor.task.outcome")
	keyKey        = attribute.Key("executor.task.key")
	priorityKey   = attribute.Key("executor.task.priority")
	attemptKey    = attribute.Key("executor.task.attempt")
	retriedKey    = attribute.Key("executor.task.retried")
	retryDelayKey = attribute.Key("executor.task.retry_delay")
	kindKey       = attribute.Key("executor.batch.kind")
	abandonedKey  = attribute.Key("executor.batch.abandoned")
	reasonKey     = attribute.Key("executor.reason")
)

// An Option configures [New].
type Option func(*config)

type config struct {
	tracerProvider                 trace.TracerProvider
	meterProvider                  metric.MeterProvider
	newTraces                      bool
	profileLabels                  bool
	limits                         metrics.Limits
	isPoolLimitSet, isTaskLimitSet bool
}

// WithTracerProvider sets the provider of spans. The default, and the meaning of nil, is the
// global provider.
func WithTracerProvider(tp trace.TracerProvider) Option {
	return func(c *config) { c.tracerProvider = tp }
}

// WithMeterProvider sets the provider of metrics. The default, and the meaning of nil, is the
// global provider.
//
// The histograms advise buckets from 1 µs to 10 minutes, which a view can replace. The SDK
// never deletes a histogram's series, so only the first 900 combinations with a task name or
// an error.type keep those attributes, and at most twice [WithMaxPoolNames] pool names are
// used. The others have the value "_OTHER".
func WithMeterProvider(mp metric.MeterProvider) Option {
	return func(c *config) { c.meterProvider = mp }
}

// WithNewTraces makes each task that runs the root of a new trace, linked to its submitter's
// span. Use it for background work that outlives its request. A task that never runs still
// appears in the submitter's trace.
func WithNewTraces() Option {
	return func(c *config) { c.newTraces = true }
}

// WithProfileLabels runs each task with the pprof labels "pool" and "task", in addition to
// those of its context, so that profiles can be split by them. A task under CallerRuns does
// not change its caller's labels. On a wrapped pool, the goroutine that ran the task has no
// labels afterwards.
func WithProfileLabels() Option {
	return func(c *config) { c.profileLabels = true }
}

// WithMaxPoolNames sets how many pool names get dedicated metric series. At the limit, a
// new name evicts the name whose pools closed least recently. If none has closed, the new name is
// reported as "_OTHER". Spans always have the pool's own name. The default is 256, or 80 with
// [WithTaskLabel], which keeps each instrument within the SDK's default limit of 2000 series.
func WithMaxPoolNames(limit int) Option {
	return func(c *config) { c.limits.Pools, c.isPoolLimitSet = limit, true }
}

// WithTaskLabel adds the attribute "executor.task.name" to both histograms, and to the
// counters of completed, rejected, dropped and retried tasks, saturations and lost errors. The
// first limit task names of each pool name get dedicated series, up to 200 per
// MeterProvider (or limit, if that is greater). The others share the name "_OTHER".
//
// Among pools that share a name, the first one's setting applies.
func WithTaskLabel(limit int) Option {
	return func(c *config) {
		c.limits.Tasks, c.limits.AllTasks, c.isTaskLimitSet = limit, max(limit, maxTasks), true
	}
}

// With the seven drop reasons, maxNames results in just under 2000 series. It applies even if
// one provider has plugins both with and without WithTaskLabel.
const maxNames, maxTasks, maxPoolsByTask = 283, 200, 80

func (c *config) resolveLimits() error {
	switch {
	case c.isTaskLimitSet && c.limits.Tasks < 1:
		return fmt.Errorf("WithTaskLabel(%d): the limit must be at least 1", c.limits.Tasks)
	case c.isPoolLimitSet && c.limits.Pools < 1:
		return fmt.Errorf("WithMaxPoolNames(%d): the limit must be at least 1", c.limits.Pools)
	case c.isPoolLimitSet:
	case c.isTaskLimitSet:
		c.limits.Pools = maxPoolsByTask
	default:
		c.limits.Pools = metrics.MaxPools
	}
	if c.limits.Pools <= maxNames-c.limits.AllTasks { // otherwise the options request more names
		c.limits.AllNames = maxNames
	}
	return nil
}

// New returns a plugin that traces and measures its pools. If an option is invalid or the
// MeterProvider rejects the instruments, creating a pool with the plugin fails with that
// error.
//
// A root span has the pool's name from its start, so a sampler can read it. Instant spans are
// not started under a parent that is not sampled. The end time of an abandoned batch is the
// time when it became idle. All text is made valid UTF-8; names are truncated to 128 bytes,
// messages to 1 KiB and stacks to 16 KiB.
func New(opts ...Option) hooks.Plugin {
	p := new(plugin)
	for _, opt := range opts {
		opt(&p.config)
	}
	if p.err = p.resolveLimits(); p.err != nil {
		return p
	}
	if p.tracerProvider == nil {
		p.tracerProvider = otel.GetTracerProvider()
	}
	if p.meterProvider == nil {
		p.meterProvider = otel.GetMeterProvider()
	}
	p.tracer = p.tracerProvider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL))
	p.meter, p.err = getOrCreateMeter(p.meterProvider)
	return p
}

type plugin struct {
	config
	tracer trace.Tracer
	meter  *meter
	err    error
}

// An observer is the plugin attached to one pool.
type observer struct {
	*plugin
	name         string
	isWrapped    bool                    // set only if profileLabels is true
	startOptions []trace.SpanStartOption // has the pool attribute
	registration *metrics.Registration[*series]

	// rootAttempts has the trace.SpanContext of each first attempt that began a trace, by
	// its RetryID, until the task's last attempt. The other attempts are its children.
	rootAttempts sync.Map
}

// Attach implements [hooks.Plugin].
func (p *plugin) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	if p.err != nil {
		return hooks.Hooks{}, fmt.Errorf("otelx: %w", p.err)
	}
	name := sanitize.String(pool.Name(), metrics.MaxNameLength)
	o := &observer{
		plugin:       p,
		name:         name,
		isWrapped:    p.profileLabels && pool.Stats().Settings.Wrapped,
		startOptions: []trace.SpanStartOption{trace.WithAttributes(poolKey.String(name))},
		registration: p.meter.registry.Register(pool, p.limits, p.newSeries),
	}
	h := hooks.Hooks{
		BeforeExecute: o.beforeExecute,
		AfterExecute:  o.afterExecute,
		BeforeBatch:   o.beforeBatch,
		AfterBatch:    o.afterBatch,
		Rejected:      o.onRejected,
		Dropped:       o.onDropped,
		Lost:          o.onLost,
		Stuck:         o.onStuck,
		Terminated:    o.registration.Terminated,
	}
	if o.registration.IsSplit() {
		h.Saturated = o.registration.Saturated
	}
	return h, nil
}
