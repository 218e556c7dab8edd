package promx

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
)

// Indexes of the two histograms of a [histogramPair].
const (
	waitHistogram = iota
	runHistogram
)

// A histogramPair is the wait and run histograms for one set of labels.
//
// A [prometheus.Histogram] with native buckets gives the same output, but each observation
// writes to five words that all workers share, and costs several times the pool's overhead per
// task. Here it writes to two, in a shard that few workers share. BenchmarkObserve compares
// them.
type histogramPair struct {
	layout    *bucketLayout
	labels    []string
	createdAt time.Time

	shards    [8]atomic.Pointer[shard]      // by worker ID; allocated on first use
	exemplars [2][]atomic.Pointer[exemplar] // by classic bucket
}

type shard struct {
	subBuckets [2][]atomic.Uint64 // counts
	sums       [2]atomic.Uint64   // bits of a float64: a busy pool would overflow a Duration in days
}

type exemplar struct {
	span       trace.SpanContext
	seconds    float64
	observedAt time.Time
	isScraped  atomic.Bool // the next sampled task may replace it
}

func newHistogramPair(layout *bucketLayout, labels []string) *histogramPair {
	pair := &histogramPair{layout: layout, labels: labels, createdAt: time.Now()}
	for h := range pair.exemplars {
		pair.exemplars[h] = make([]atomic.Pointer[exemplar], len(layout.bounds)+1)
	}
	return pair
}

func (pair *histogramPair) getShard(w hooks.Worker) *shard {
	slot := &pair.shards[uint(w.ID)%uint(len(pair.shards))]
	if slot.Load() == nil {
		n := len(pair.layout.subBuckets)
		slot.CompareAndSwap(nil, &shard{subBuckets: [2][]atomic.Uint64{make([]atomic.Uint64, n), make([]atomic.Uint64, n)}})
	}
	return slot.Load()
}

func (pair *histogramPair) observe(span trace.Span, w hooks.Worker, r hooks.Result) {
	s := pair.getShard(w)
	sc := span.SpanContext()
	sampled := sc.IsSampled() && sc.IsValid()
	for h, d := range [...]time.Duration{waitHistogram: r.Waited, runHistogram: r.Ran} {
		seconds := float64(max(d, 0)) / 1e9
		i := pair.layout.findSubBucket(seconds)
		s.subBuckets[h][i].Add(1)
		for sum := &s.sums[h]; ; {
			old := sum.Load()
			if sum.CompareAndSwap(old, math.Float64bits(math.Float64frombits(old)+seconds)) {
				break
			}
		}
		if sampled {
			slot := &pair.exemplars[h][pair.layout.subBuckets[i].classic]
			if e := slot.Load(); e == nil || e.isScraped.Load() {
				slot.Store(&exemplar{span: sc, seconds: seconds, observedAt: time.Now()})
			}
		}
	}
}

// buildMetric returns the current state of histogram h. The count and both kinds of bucket are
// always consistent. The sum may differ from them by concurrent observations.
func (pair *histogramPair) buildMetric(h int, desc *prometheus.Desc) prometheus.Metric {
	// Exemplars first, so that the counts include each of them.
	exemplars := pair.takeExemplars(h)

	var (
		count, zeroCount uint64
		sum              float64
		classicCounts    = make([]uint64, len(pair.layout.bounds)+1)
		nativeCounts     = make(map[int]int64)
	)
	for i := range pair.shards {
		s := pair.shards[i].Load()
		if s == nil {
			continue
		}
		sum += math.Float64frombits(s.sums[h].Load())
		for j, c := range pair.layout.subBuckets {
			n := s.subBuckets[h][j].Load()
			count += n
			classicCounts[c.classic] += n
			if c.upperBound <= zeroThreshold {
				zeroCount += n
			} else if n > 0 {
				nativeCounts[int(c.native)] += int64(n)
			}
		}
	}
	cumulative := make(map[float64]uint64, len(pair.layout.bounds))
	var runningTotal uint64
	for i, bound := range pair.layout.bounds {
		runningTotal += classicCounts[i]
		cumulative[bound] = runningTotal
	}

	m := dualHistogram{
		Metric:  prometheus.MustNewConstNativeHistogram(desc, count, sum, nativeCounts, nil, zeroCount, schema, zeroThreshold, pair.createdAt, pair.labels...),
		classic: prometheus.MustNewConstHistogram(desc, count, sum, cumulative, pair.labels...),
	}
	if len(exemplars) == 0 {
		return m
	}
	return prometheus.MustNewMetricWithExemplars(m, exemplars...)
}

// takeExemplars returns the exemplars of histogram h, and marks them as scraped.
func (pair *histogramPair) takeExemplars(h int) []prometheus.Exemplar {
	var all []prometheus.Exemplar
	for i := range pair.exemplars[h] {
		if e := pair.exemplars[h][i].Load(); e != nil {
			e.isScraped.Store(true)
			all = append(all, prometheus.Exemplar{Value: e.seconds, Timestamp: e.observedAt, Labels: prometheus.Labels{
				"trace_id": e.span.TraceID().String(),
				"span_id":  e.span.SpanID().String(),
			}})
		}
	}
	return all
}

// dualHistogram is a native histogram that also has the buckets of a classic one.
type dualHistogram struct {
	prometheus.Metric
	classic prometheus.Metric
}

// Write implements [prometheus.Metric].
func (m dualHistogram) Write(out *dto.Metric) error {
	if err := m.classic.Write(out); err != nil {
		return err
	}
	buckets := out.Histogram.Bucket
	if err := m.Metric.Write(out); err != nil {
		return err
	}
	out.Histogram.Bucket = buckets
	return nil
}
