package promx

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/metrics"
)

// newReferenceHistogram returns client_golang's own histogram with the same buckets.
func newReferenceHistogram(bounds []float64) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "reference", Buckets: bounds,
		NativeHistogramBucketFactor: 1.1, NativeHistogramZeroThreshold: zeroThreshold,
	})
}

func writeHistogram(t *testing.T, m prometheus.Metric) *dto.Histogram {
	t.Helper()
	var out dto.Metric
	if err := m.Write(&out); err != nil {
		t.Fatal(err)
	}
	out.Histogram.CreatedTimestamp = nil
	return out.Histogram
}

func TestHistograms_MatchClientGolang(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	randomDuration := func() time.Duration { return time.Duration(rng.Int64() >> rng.IntN(63)) }
	layouts := [][]float64{metrics.Buckets(), {0}, {1e-9, 1e-7, 1e300}, {1, 1.001, 1.002, 2}}
	for range 20 {
		var bounds []float64
		for range 1 + rng.IntN(40) {
			bounds = append(bounds, randomDuration().Seconds())
		}
		slices.Sort(bounds)
		layouts = append(layouts, slices.Compact(bounds))
	}
	for _, bounds := range layouts {
		durations := []time.Duration{0, 1, math.MaxInt64}
		for range 300 {
			durations = append(durations, randomDuration())
		}
		for _, c := range newBucketLayout(bounds).subBuckets {
			if c.upperBound < 1e5 { // on each bound, and to either side
				d := time.Duration(math.Round(c.upperBound * 1e9))
				durations = append(durations, max(d-1, 0), d, d+1)
			}
		}

		pair, reference := newHistogramPair(newBucketLayout(bounds), nil), newReferenceHistogram(bounds)
		for i, d := range durations {
			pair.observe(noop.Span{}, hooks.Worker{ID: i}, hooks.Result{Ran: d})
			reference.Observe(float64(d) / 1e9)
		}
		actual, expected := writeHistogram(t, pair.buildMetric(runHistogram, reference.Desc())), writeHistogram(t, reference)
		if math.Abs(actual.GetSampleSum()-expected.GetSampleSum()) > 1e-9*expected.GetSampleSum() {
			t.Errorf("bounds %v: sum %v, expected %v", bounds, actual.GetSampleSum(), expected.GetSampleSum())
		}
		actual.SampleSum = expected.SampleSum
		if actual.String() != expected.String() {
			t.Fatalf("bounds %v:\nactual   %v\nexpected %v", bounds, actual, expected)
		}
	}
}

// BenchmarkObserve times a task's two observations, on all cores in parallel.
func BenchmarkObserve(b *testing.B) {
	run := func(b *testing.B, observe func(hooks.Worker, hooks.Result)) {
		var id atomic.Int32
		b.ReportAllocs()
		b.RunParallel(func(pb *testing.PB) {
			w := hooks.Worker{ID: int(id.Add(1))}
			for d := time.Duration(0); pb.Next(); d = (d + 97) % 4096 {
				observe(w, hooks.Result{Waited: 40*time.Microsecond + d, Ran: 2*time.Microsecond + d})
			}
		})
	}
	b.Run("promx", func(b *testing.B) {
		pair := newHistogramPair(newBucketLayout(metrics.Buckets()), nil)
		run(b, func(w hooks.Worker, r hooks.Result) { pair.observe(noop.Span{}, w, r) })
	})
	b.Run("client_golang", func(b *testing.B) {
		wait, runTime := newReferenceHistogram(metrics.Buckets()), newReferenceHistogram(metrics.Buckets())
		run(b, func(_ hooks.Worker, r hooks.Result) {
			wait.Observe(r.Waited.Seconds())
			runTime.Observe(r.Ran.Seconds())
		})
	})
}
