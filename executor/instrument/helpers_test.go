package instrument_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

var errFailed = errors.New("failed")

// A fixture is an observer with all three plugins, and what they have recorded.
type fixture struct {
	*testing.T
	observer *instrument.Observer
	pool     hooks.Pool // the observer, as passed to plugins
	spans    *tracetest.SpanRecorder
	tracer   trace.Tracer
	registry *prometheus.Registry
	log      *logtest.Recorder
}

// A poolRecorder is a plugin that stores its pool.
type poolRecorder struct{ pool *hooks.Pool }

func (r poolRecorder) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	*r.pool = pool
	return hooks.Hooks{}, nil
}

func newFixture(t *testing.T, plugins ...hooks.Plugin) *fixture {
	f := &fixture{T: t, spans: tracetest.NewSpanRecorder(), registry: prometheus.NewRegistry(), log: logtest.New(slog.LevelDebug)}
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
	f.tracer = provider.Tracer("test")
	var err error
	f.observer, err = instrument.NewObserver("jobs", append(plugins,
		otelx.New(otelx.WithTracerProvider(provider)), promx.New(f.registry), slogx.New(f.log.Logger), poolRecorder{&f.pool})...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.observer.Close()) })
	return f
}

// runInBubble calls test with a new fixture, in a synctest bubble.
func runInBubble(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
}

func checkEqual[T comparable](t testing.TB, name string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s is %v, expected %v", name, actual, expected)
	}
}

func checkErrorIs(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("the error is %v, expected it to match %v", err, target)
		}
	}
}

func checkContains(t testing.TB, name, text, substring string) {
	t.Helper()
	if !strings.Contains(text, substring) {
		t.Errorf("%s is %q, expected it to contain %q", name, text, substring)
	}
}

// getStats returns the observer's Stats, and checks that they account for every task.
func (f *fixture) getStats() hooks.Stats {
	f.Helper()
	s := f.pool.Stats()
	sum := s.Rejected + s.Dropped + s.Succeeded + s.Failed + uint64(s.Running+s.Inline+s.Queued+s.Delayed+s.Blocked)
	if s.Submitted != sum {
		f.Errorf("Submitted is %d and the other counts sum to %d: %+v", s.Submitted, sum, s)
	}
	return s
}

func (f *fixture) getSpans(name string) (spans []sdktrace.ReadOnlySpan) {
	for _, s := range f.spans.Ended() {
		if s.Name() == name {
			spans = append(spans, s)
		}
	}
	return spans
}

// getSpan returns the only ended span that has the name.
func (f *fixture) getSpan(name string) sdktrace.ReadOnlySpan {
	f.Helper()
	spans := f.getSpans(name)
	if len(spans) != 1 {
		f.Fatalf("%d spans are named %q, expected 1", len(spans), name)
	}
	return spans[0]
}

func getAttribute(s sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(s.Attributes()...)
	value, _ := set.Value(key)
	return value.String()
}

// metricValues maps a metric's name without "executor_", followed by its labels other
// than the pool, to its value. That of a histogram is its sum.
type metricValues map[string]float64

func (f *fixture) gatherMetrics() metricValues {
	f.Helper()
	families, err := f.registry.Gather()
	require.NoError(f, err)
	values := metricValues{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(family.GetName(), "executor_")
			for _, label := range m.GetLabel() {
				if label.GetName() != "pool" {
					key += " " + label.GetValue()
				}
			}
			values[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return values
}

// checkMetrics also checks the equation of Stats.
func (f *fixture) checkMetrics(expected metricValues) {
	f.Helper()
	f.getStats()
	actual := f.gatherMetrics()
	for key, value := range expected {
		if actualValue, exists := actual[key]; !exists || actualValue != value {
			f.Errorf("%s is %v (exists: %t), expected %v", key, actualValue, exists, value)
		}
	}
}

// newClosedChannel returns a closed Go channel that has the values.
func newClosedChannel[T any](values ...T) chan T {
	channel := make(chan T, len(values))
	for _, value := range values {
		channel <- value
	}
	close(channel)
	return channel
}

// A loopFunction returns an iterator over a closed channel that has the values.
type loopFunction func(ctx context.Context, f *fixture, values []int, opts ...executor.TaskOption) iter.Seq2[context.Context, int]

// runWithEachLoop runs test in a bubble for each kind of loop.
func runWithEachLoop(t *testing.T, test func(*fixture, loopFunction)) {
	for name, newLoop := range map[string]loopFunction{
		"RangeChannel": func(ctx context.Context, f *fixture, values []int, opts ...executor.TaskOption) iter.Seq2[context.Context, int] {
			return f.observer.RangeChannel(ctx, newClosedChannel(values...), opts...)
		},
		"Channel": func(ctx context.Context, f *fixture, values []int, opts ...executor.TaskOption) iter.Seq2[context.Context, int] {
			channel := f.observer.NewChannel[int](len(values))
			defer channel.Close()
			for _, value := range values {
				require.NoError(f, channel.Send(ctx, value))
			}
			return channel.All(opts...)
		},
	} {
		t.Run(name, func(t *testing.T) { runInBubble(t, func(f *fixture) { test(f, newLoop) }) })
	}
}

// capturePanic returns the value with which call panics, or nil.
func capturePanic(call func()) (value any) {
	defer func() { value = recover() }()
	call()
	return nil
}
