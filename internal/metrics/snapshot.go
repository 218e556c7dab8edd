package metrics

import (
	"iter"
	"slices"
	"sync/atomic"
	"time"
)

// A Snapshot holds the value of every metric for a set of pools.
type Snapshot struct {
	values     []float64
	hasWorkers bool            // at least one of the pools is not wrapped
	tasks      []*taskCounters // nil unless the aggregate is split by task
}

func (snapshot *Snapshot) addPool(s *stats, isLive bool) {
	snapshot.hasWorkers = snapshot.hasWorkers || !s.Settings.Wrapped
	snapshot.add(s, isLive)
}

// add adds the counters of s and, if live is true, its gauges.
func (snapshot *Snapshot) add(s *stats, isLive bool) {
	if snapshot.values == nil {
		snapshot.values = make([]float64, valueCount)
	}
	for _, m := range definitions {
		if m.Kind != Counter && !isLive || m.requiresWorkers && s.Settings.Wrapped {
			continue
		}
		for _, p := range m.points {
			switch {
			case p.read == nil:
			case m.Kind == MaxGauge:
				snapshot.values[p.index] = max(snapshot.values[p.index], p.read(s))
			default:
				snapshot.values[p.index] += p.read(s)
			}
		}
	}
}

// counterIndexes yields the index in Snapshot.values of each point of each Counter.
func counterIndexes() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, m := range definitions {
			for _, p := range m.points {
				if m.Kind == Counter && !yield(p.index) {
					return
				}
			}
		}
	}
}

// A Point is one series of a metric.
type Point struct {
	Task      string    // empty unless the metric is split by task
	CreatedAt time.Time // the time of the first event of Task
	Label     string    // the value of Metric.Label
	Value     float64
}

// Points yields the series of m. It yields nothing if m is a worker metric and the snapshot
// has only wrapped pools.
func (snapshot *Snapshot) Points(m *Metric) iter.Seq[Point] {
	return func(yield func(Point) bool) {
		if m.requiresWorkers && !snapshot.hasWorkers {
			return
		}
		for _, p := range m.points {
			if snapshot.tasks == nil || !m.IsPerTask() {
				if !yield(Point{Label: p.label, Value: snapshot.values[p.index]}) {
					return
				}
				continue
			}
			for _, c := range snapshot.tasks {
				if !yield(Point{c.task, c.createdAt, p.label, float64(c.values[p.index].Load())}) {
					return
				}
			}
		}
	}
}

// perTaskMetrics are the metrics whose events have a hook, so they can be counted by task.
var perTaskMetrics = []*Metric{Completed, Rejected, Dropped, Saturations, Lost, Retried}

// IsPerTask reports whether m has a task label in an aggregate that is split by task.
func (m *Metric) IsPerTask() bool { return slices.Contains(perTaskMetrics, m) }

// taskCounters holds the values of perTaskMetrics for one task name. All are exported from the
// name's first use, so that a later event appears as an increase.
type taskCounters struct {
	task      string
	createdAt time.Time
	values    []atomic.Uint64 // by point.index
}

func newTaskCounters(task string) *taskCounters {
	return &taskCounters{task, time.Now(), make([]atomic.Uint64, valueCount)}
}

// add increments the point of m that has the label. It does nothing if c is nil.
func (c *taskCounters) add(m *Metric, label string) {
	if c != nil {
		i := slices.IndexFunc(m.points, func(p point) bool { return p.label == label })
		c.values[m.points[i].index].Add(1)
	}
}
