package main

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func newPromx() hooks.Plugin { return promx.New(prometheus.NewRegistry()) }
func newSlogx() hooks.Plugin { return slogx.New(slog.New(slog.NewJSONHandler(io.Discard, nil))) }

// newTracing returns an SDK that exports nothing, and the context of a request in it.
func newTracing(sampler sdktrace.Sampler) (trace.TracerProvider, context.Context) {
	tracing := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSpanProcessor(discardSpans{}))
	requestCtx, _ := tracing.Tracer("bench").Start(context.Background(), "request")
	return tracing, requestCtx
}

type discardSpans struct{}

func (discardSpans) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (discardSpans) OnEnd(sdktrace.ReadOnlySpan)                     {}
func (discardSpans) Shutdown(context.Context) error                  { return nil }
func (discardSpans) ForceFlush(context.Context) error                { return nil }

func newPromxSection() section {
	return section{
		name: "promx", title: "With promx",
		description: "`Execute` with a request's context. pond's tasks are wrapped manually to update two histograms, with promx's buckets, and two counters.",
		rows:        repeatForEachBackground(newThroughputRows("", nil, basicConfigs, newGalleyLibrary("promx", executor.WithHooks(newPromx())), newPondWithMetrics())...),
		ratios:      []ratio{{label: "vs pond", subjects: []string{"promx"}, baselines: []string{"pond"}, targets: newTargets(2, "pond with manual metrics", "")}},
	}
}

// newPondWithMetrics resolves its series once and reads the clock three times per task.
func newPondWithMetrics() library {
	metrics, buckets := promauto.With(nil), getPromxBuckets()
	waitHistogram := metrics.NewHistogram(prometheus.HistogramOpts{Name: "wait_seconds", Buckets: buckets})
	runHistogram := metrics.NewHistogram(prometheus.HistogramOpts{Name: "run_seconds", Buckets: buckets})
	submitted := metrics.NewCounter(prometheus.CounterOpts{Name: "submitted_total"})
	completed := metrics.NewCounter(prometheus.CounterOpts{Name: "completed_total"})
	return library{"pond", func(config poolConfig) pool {
		p := pond.NewPool(config.workerCount, getPondQueueOption(config))
		return pool{func(task func()) func() error {
			return func() error {
				submitted.Inc()
				queuedAt := time.Now()
				return p.Go(func() {
					wait := time.Since(queuedAt)
					task()
					waitHistogram.Observe(wait.Seconds())
					runHistogram.Observe((time.Since(queuedAt) - wait).Seconds())
					completed.Inc()
				})
			}
		}, func() error { return p.Stop().Wait() }}
	}}
}

// getPromxBuckets returns the default bucket bounds from a scrape.
func getPromxBuckets() []float64 {
	registry := prometheus.NewRegistry()
	p := must(executor.New("bench", executor.WithHooks(promx.New(registry))))
	defer p.Close()
	var bounds []float64
	for _, family := range must(registry.Gather()) {
		if family.GetName() == "executor_task_run_seconds" {
			for _, b := range family.GetMetric()[0].GetHistogram().GetBucket() {
				bounds = append(bounds, b.GetUpperBound())
			}
		}
	}
	return bounds
}

func newOtelxSection() section {
	templateSpan := recordOtelxSpan()
	newRows := func(prefix string, sampler sdktrace.Sampler) []row {
		tracing, requestCtx := newTracing(sampler)
		plugin := library{"otelx", func(config poolConfig) pool {
			return adaptExecute(requestCtx, newGalley(config, executor.WithHooks(otelx.New(otelx.WithTracerProvider(tracing)))))
		}}
		baseline := library{"pond", func(config poolConfig) pool {
			p, tracer, name := openPond(config), tracing.Tracer("bench"), templateSpan.Name()
			opts := []trace.SpanStartOption{trace.WithSpanKind(templateSpan.SpanKind()), trace.WithAttributes(templateSpan.Attributes()...)}
			return pool{func(task func()) func() error {
				return p.bind(func() {
					_, span := tracer.Start(requestCtx, name, opts...)
					task()
					span.End()
				})
			}, p.close}
		}}
		return newThroughputRows(prefix, nil, []poolConfig{{16, 4, 1024}}, plugin, baseline)
	}
	return section{
		name: "otelx", title: "With otelx",
		description: "`Execute` with a request's span. pond's tasks each start and end a span with the same attributes, built in\n" +
			"advance, and time nothing. Nothing is exported.",
		rows:   repeatForEachBackground(slices.Concat(newRows("sampled ", sdktrace.AlwaysSample()), newRows("unsampled ", sdktrace.NeverSample()))...),
		ratios: []ratio{{label: "vs pond", subjects: []string{"otelx"}, baselines: []string{"pond"}}},
	}
}

// recordOtelxSpan returns the span that otelx creates for a task that succeeds.
func recordOtelxSpan() sdktrace.ReadOnlySpan {
	spans := tracetest.NewSpanRecorder()
	tracing := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithSpanProcessor(spans))
	p := must(executor.New("bench", executor.WithHooks(otelx.New(otelx.WithTracerProvider(tracing)))))
	defer p.Close()
	must(executor.Invoke(context.Background(), p, newWorkCall(func() {})))
	return spans.Ended()[0]
}
