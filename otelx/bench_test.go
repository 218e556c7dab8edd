package otelx_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/otelx"
)

type idlePool struct{}

func (idlePool) Name() string       { return "mail" }
func (idlePool) Stats() hooks.Stats { return hooks.Stats{} }

// noopProcessor is a span processor that does nothing, so that it adds no overhead.
type noopProcessor struct{ sdktrace.SpanProcessor }

func (noopProcessor) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (noopProcessor) OnEnd(sdktrace.ReadOnlySpan)                     {}

// workloads are the operations to compare, all under one parent span.
type workloads struct{ emptySpan, sdkSpan, task, rejection func() }

func newWorkloads(t testing.TB, flags trace.TraceFlags, meters metric.MeterProvider) workloads {
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(noopProcessor{}))
	h, err := otelx.New(otelx.WithTracerProvider(traces), otelx.WithMeterProvider(meters)).Attach(idlePool{})
	if err != nil {
		t.Fatal(err)
	}
	ctx := trace.ContextWithSpanContext(context.Background(), trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}, TraceFlags: flags,
	}))
	tracer := traces.Tracer("manual")
	task := hooks.TaskInfo{PC: reflect.ValueOf(newWorkloads).Pointer(), Worker: hooks.Worker{ID: 3}}
	result := hooks.Result{Outcome: hooks.OutcomeSuccess, Waited: time.Millisecond, Ran: time.Millisecond}
	full := hooks.Failure{Reason: hooks.ReasonFull, Err: errors.New("full")}
	newSpanWorkload := func(opts ...trace.SpanStartOption) func() {
		return func() {
			_, span := tracer.Start(ctx, "send", opts...)
			span.End()
		}
	}
	return workloads{
		emptySpan: newSpanWorkload(),
		sdkSpan: newSpanWorkload(trace.WithAttributes( // those of a task's span, built in advance
			attribute.String("executor.pool.name", "mail"),
			attribute.Int("executor.worker.id", task.Worker.ID),
			attribute.Float64("executor.task.wait.duration", result.Waited.Seconds()),
			attribute.String("executor.task.outcome", string(result.Outcome)))),
		task:      func() { h.AfterExecute(h.BeforeExecute(ctx, task), task, result) },
		rejection: func() { h.Rejected(ctx, task, full) },
	}
}

var samplingCases = []struct {
	name  string
	flags trace.TraceFlags
}{{"sampled", trace.FlagsSampled}, {"unsampled", 0}}

func TestTask_AllocatesOnlyContextAndSpan(t *testing.T) {
	for _, s := range samplingCases {
		c := newWorkloads(t, s.flags, noop.NewMeterProvider())
		if task, span := testing.AllocsPerRun(100, c.task), testing.AllocsPerRun(100, c.sdkSpan); task > span+1 {
			t.Errorf("%s: %v allocations, and the span alone has %v", s.name, task, span)
		}
	}
}

func TestRejected_AllocatesNothingInUnsampledTrace(t *testing.T) {
	c := newWorkloads(t, 0, sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
	if allocs := testing.AllocsPerRun(100, c.rejection); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

// BenchmarkSpan interleaves the workloads, so that noise affects them equally, and reports the
// median of each.
func BenchmarkSpan(b *testing.B) {
	for _, s := range samplingCases {
		b.Run(s.name, func(b *testing.B) {
			c := newWorkloads(b, s.flags, noop.NewMeterProvider())
			withMetrics := newWorkloads(b, s.flags, sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
			units := []string{"ns/bare", "ns/sdk", "ns/task", "ns/task+metrics", "ns/rejection"}
			operations := []func(){c.emptySpan, c.sdkSpan, c.task, withMetrics.task, c.rejection}
			const batchSize = 20_000 // long enough for several garbage collections
			durations := make([][]time.Duration, len(operations))
			for b.Loop() {
				for i, f := range operations {
					start := time.Now()
					for range batchSize {
						f()
					}
					durations[i] = append(durations[i], time.Since(start))
				}
			}
			b.ReportMetric(0, "ns/op")
			for i, all := range durations {
				slices.Sort(all)
				b.ReportMetric(float64(all[len(all)/2])/batchSize, units[i])
			}
		})
	}
}
