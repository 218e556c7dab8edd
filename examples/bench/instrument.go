package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/otelx"
)

// A telemetry is the same signals in two forms: a plugin, and manual instrumentation.
type telemetry struct {
	name       string
	requestCtx context.Context
	plugin     hooks.Plugin

	// recordSend is called for each item that is sent with its context and time.
	recordSend func()
	// runTask calls work with the telemetry. sentAt is zero if the send is not observable.
	runTask func(ctx context.Context, sentAt time.Time, work func())
}

func newInstrumentSection() section {
	var rows []row
	for _, tel := range []telemetry{
		newPromxTelemetry(),
		newOtelxTelemetry(),
	} {
		config := poolConfig{8, 4, 1024}
		rows = append(rows,
			newPoolRow(tel.name+" Wrap "+config.String(), nil, config, submitContinuously, library{"observer", tel.openWrapped}, library{"manual", tel.openWithManualTelemetry}),
			tel.newRow(fmt.Sprintf("RunTask p%d", config.producerCount), config, tel.callObserved, tel.callWithManualTelemetry),
			tel.newRow("RangeChannel "+config.String(), config, tel.rangeObserved, tel.rangeWithManualTelemetry),
			tel.newRow("Channel "+config.String(), config, tel.sendObserved, tel.sendWithManualTelemetry),
		)
	}
	return section{
		name: "instrument", title: "Observed workers",
		description: "Empty tasks with a request's context, on the user's own goroutines. The manual code has two counters, a gauge and a run histogram,\n" +
			"which has promx's classic and native buckets, or is the OpenTelemetry SDK's and comes with a sampled span. Beside `Wrap`\n" +
			"and `Channel`, the wait is recorded too. The manual code detects no stuck tasks and reports no panics.",
		rows: repeatForEachBackground(rows...),
		ratios: []ratio{{label: "vs manual", subjects: []string{"observer"}, baselines: []string{"manual"}, targets: slices.Concat(
			newTargets(1, "manual telemetry, with promx", "^promx"), newTargets(0.9, "manual telemetry, with otelx", "^otelx"),
		)}},
	}
}

// promxNativeFactor selects the schema of promx's native buckets.
const promxNativeFactor = 1.1

func newPromxTelemetry() telemetry {
	metrics, buckets := promauto.With(nil), getPromxBuckets()
	waitHistogram := metrics.NewHistogram(prometheus.HistogramOpts{Name: "wait_seconds", Buckets: buckets, NativeHistogramBucketFactor: promxNativeFactor})
	runHistogram := metrics.NewHistogram(prometheus.HistogramOpts{Name: "run_seconds", Buckets: buckets, NativeHistogramBucketFactor: promxNativeFactor})
	submitted := metrics.NewCounter(prometheus.CounterOpts{Name: "submitted_total"})
	completed := metrics.NewCounter(prometheus.CounterOpts{Name: "completed_total"})
	running := metrics.NewGauge(prometheus.GaugeOpts{Name: "running"})
	return telemetry{
		name: "promx", requestCtx: context.Background(), plugin: newPromx(), recordSend: submitted.Inc,
		runTask: func(_ context.Context, sentAt time.Time, work func()) {
			startedAt := time.Now()
			if sentAt.IsZero() {
				submitted.Inc()
			} else {
				waitHistogram.Observe(startedAt.Sub(sentAt).Seconds())
			}
			running.Inc()
			defer func() {
				runHistogram.Observe(time.Since(startedAt).Seconds())
				running.Dec()
				completed.Inc()
			}()
			work()
		},
	}
}

func newOtelxTelemetry() telemetry {
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	const waitKey = attribute.Key("executor.task.wait.duration")
	tracing, requestCtx := newTracing(sdktrace.AlwaysSample())
	tracer, templateSpan := tracing.Tracer("bench"), recordOtelxSpan()
	attributes := slices.DeleteFunc(templateSpan.Attributes(), func(a attribute.KeyValue) bool { return a.Key == waitKey })
	opts, spanName := []trace.SpanStartOption{trace.WithAttributes(attributes...)}, templateSpan.Name()
	recordSend, runMeasured := newOtelMetrics(requestCtx, meters.Meter("bench"))
	return telemetry{
		name: "otelx", requestCtx: requestCtx, recordSend: recordSend,
		plugin: otelx.New(otelx.WithTracerProvider(tracing), otelx.WithMeterProvider(meters)),
		runTask: func(ctx context.Context, sentAt time.Time, work func()) {
			ctx, span := tracer.Start(ctx, spanName, opts...)
			defer span.End()
			if !sentAt.IsZero() && span.IsRecording() {
				span.SetAttributes(waitKey.Float64(time.Since(sentAt).Seconds()))
			}
			runMeasured(ctx, sentAt, work)
		},
	}
}

// newOtelMetrics returns the functions of a telemetry that records the metrics manually.
func newOtelMetrics(requestCtx context.Context, meter metric.Meter) (recordSend func(), runTask func(context.Context, time.Time, func())) {
	buckets := metric.WithExplicitBucketBoundaries(getPromxBuckets()...)
	waitHistogram, runHistogram := must(meter.Float64Histogram("wait", buckets)), must(meter.Float64Histogram("run", buckets))
	submitted, completed := must(meter.Int64Counter("submitted")), must(meter.Int64Counter("completed"))
	running := must(meter.Int64UpDownCounter("running"))
	poolName := metric.WithAttributes(attribute.String("executor.pool.name", "bench"))
	addOpts, recordOpts := []metric.AddOption{poolName}, []metric.RecordOption{poolName}
	recordSend = func() { submitted.Add(requestCtx, 1, addOpts...) }
	return recordSend, func(ctx context.Context, sentAt time.Time, work func()) {
		startedAt := time.Now()
		if sentAt.IsZero() {
			recordSend()
		} else {
			waitHistogram.Record(ctx, startedAt.Sub(sentAt).Seconds(), recordOpts...)
		}
		running.Add(ctx, 1, addOpts...)
		defer func() {
			runHistogram.Record(ctx, time.Since(startedAt).Seconds(), recordOpts...)
			running.Add(ctx, -1, addOpts...)
			completed.Add(ctx, 1, addOpts...)
		}()
		work()
	}
}

func (tel telemetry) newRow(
	name string, config poolConfig,
	runObserved func(context.Context, *sample, poolConfig, *instrument.Observer),
	runBaseline func(context.Context, *sample, poolConfig),
) row {
	measureInRequest := func(s *sample, run func(context.Context)) {
		ctx, cancel := context.WithCancel(tel.requestCtx)
		defer cancel()
		s.measure(func() { run(ctx) })
	}
	return row{name: tel.name + " " + name, minOperationCount: 4 * config.queueSize, implementations: []implementation{
		{name: "observer", run: func(s *sample) {
			observer := must(instrument.NewObserver("bench", tel.plugin))
			measureInRequest(s, func(ctx context.Context) { runObserved(ctx, s, config, observer) })
			s.check(observer.Close())
		}},
		{name: "manual", run: func(s *sample) {
			measureInRequest(s, func(ctx context.Context) { runBaseline(ctx, s, config) })
		}},
	}}
}

// callRepeatedly divides the sample's operations among the configured producers.
func callRepeatedly(s *sample, config poolConfig, call func()) {
	s.distributeOperations(config.producerCount, 256, func() func(int) {
		return func(n int) {
			for range n {
				call()
			}
		}
	})
}

// runWorkerLoops starts the configured workers, sends them the sample's operations, and waits for them.
func runWorkerLoops(s *sample, config poolConfig, runLoop, send, closeChannel func()) {
	var workers sync.WaitGroup
	for range config.workerCount {
		workers.Go(runLoop)
	}
	callRepeatedly(s, config, send)
	closeChannel()
	workers.Wait()
}

func (telemetry) callObserved(ctx context.Context, s *sample, config poolConfig, observer *instrument.Observer) {
	task := func(context.Context) error { s.work(); return nil }
	callRepeatedly(s, config, func() { s.check(observer.RunTask(ctx, task)) })
}

func (tel telemetry) callWithManualTelemetry(ctx context.Context, s *sample, config poolConfig) {
	callRepeatedly(s, config, func() { tel.runTask(ctx, time.Time{}, s.work) })
}

func (telemetry) rangeObserved(ctx context.Context, s *sample, config poolConfig, observer *instrument.Observer) {
	jobs := make(chan int, config.queueSize)
	runWorkerLoops(s, config, func() {
		for range observer.RangeChannel(ctx, jobs) {
			s.work()
		}
	}, func() { jobs <- 1 }, func() { close(jobs) })
}

func (tel telemetry) rangeWithManualTelemetry(ctx context.Context, s *sample, config poolConfig) {
	jobs := make(chan int, config.queueSize)
	runWorkerLoops(s, config, func() {
		for range jobs {
			tel.runTask(ctx, time.Time{}, s.work)
		}
	}, func() { jobs <- 1 }, func() { close(jobs) })
}

func (telemetry) sendObserved(ctx context.Context, s *sample, config poolConfig, observer *instrument.Observer) {
	jobs := observer.NewChannel[int](config.queueSize)
	runWorkerLoops(s, config, func() {
		for range jobs.All() {
			s.work()
		}
	}, func() { s.check(jobs.Send(ctx, 1)) }, jobs.Close)
}

func (tel telemetry) sendWithManualTelemetry(ctx context.Context, s *sample, config poolConfig) {
	type job struct {
		ctx    context.Context
		sentAt time.Time
		value  int
	}
	jobs := make(chan job, config.queueSize)
	runWorkerLoops(s, config, func() {
		for j := range jobs {
			tel.runTask(context.WithoutCancel(j.ctx), j.sentAt, s.work)
		}
	}, func() {
		tel.recordSend()
		select {
		case jobs <- job{ctx, time.Now(), 1}:
		case <-ctx.Done():
			s.fail(ctx.Err())
		}
	}, func() { close(jobs) })
}
