package metrics

import (
	"math"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
)

// Buckets returns the default bucket bounds for task durations, in seconds.
func Buckets() []float64 {
	return []float64{
		1e-6, 1e-5, 1e-4, 5e-4, .001, .0025, .005, .01, .025, .05, .1, .25, .5,
		1, 2.5, 5, 10, 30, 60, 120, 300, 600,
	}
}

// Descriptions of the two histograms.
const (
	WaitHelp = "Time from a task's submit, or its due time, to its start."
	RunHelp  = "Time from a task's start to its end."
)

// A Kind determines how the values of several pools are aggregated.
type Kind int

// The kinds of metric.
const (
	Counter  Kind = iota // the sum over all pools, terminated ones too
	Gauge                // the sum over live pools
	MaxGauge             // the maximum over live pools, in seconds
)

// A Metric defines one metric that is read from Stats.
type Metric struct {
	Kind  Kind
	Help  string
	Label string // the label that distinguishes its points; empty if it has one point

	requiresWorkers bool // a wrapped pool does not report it
	points          []point
}

// A point is a metric's value for one value of its label.
type point struct {
	label string
	read  func(*stats) float64 // nil if the Aggregate computes the value
	index int                  // in Snapshot.values
}

type stats = hooks.Stats

// The metric definitions.
var (
	Submitted = defineMetric(Counter, "Tasks submitted, whether accepted or not.", "",
		newSinglePoint(func(s *stats) uint64 { return s.Submitted }))
	Completed = defineMetric(Counter, "Tasks that ran, by outcome.", "outcome",
		append([]point{newPoint(hooks.OutcomeSuccess, func(s *stats) uint64 { return s.Succeeded })}, newPointsByReason(&counters.Failed)...)...)
	Rejected    = defineMetric(Counter, "Submits that returned an error.", "reason", newPointsByReason(&counters.Rejected)...)
	Dropped     = defineMetric(Counter, "Tasks that were accepted and never ran.", "reason", newPointsByReason(&counters.Dropped)...)
	Saturations = defineMetric(Counter, "Tasks submitted to a full pool, under any policy.", "",
		newSinglePoint(func(s *stats) uint64 { return s.Saturated }))
	Lost    = defineMetric(Counter, "Errors of tasks that no caller has received.", "reason", newPointsByReason(&counters.Lost)...)
	Retried = defineMetric(Counter, "Attempts that failed and were retried.", "",
		newSinglePoint(func(s *stats) uint64 { return s.Retried }))
	Late = defineMetric(Counter, "Tasks whose caller timed out or canceled after they had waited for over half of the call.", "",
		newSinglePoint(func(s *stats) uint64 { return s.Late }))
	Skipped = defineMetric(Counter, "Ticks that fixed-rate and calendar series missed.", "",
		newSinglePoint(func(s *stats) uint64 { return s.Skipped }))

	Running = defineMetric(Gauge, "Tasks running, on a worker or on the goroutine of a caller.", "",
		newSinglePoint(func(s *stats) int { return s.Running + s.Inline }))
	Queued = defineMetric(Gauge, "Tasks waiting to start.", "",
		newSinglePoint(func(s *stats) int { return s.Queued }))
	Delayed = defineMetric(Gauge, "Tasks and retries that are not yet due, or are due and wait for queue capacity.", "",
		newSinglePoint(func(s *stats) int { return s.Delayed }))
	Waiting = defineMetric(Gauge, "Tasks that are queued or between attempts, by what they wait for.", "reason",
		newPoint(hooks.ReasonWorker, func(s *stats) int { return s.WaitingFor.Worker }),
		newPoint(hooks.ReasonKey, func(s *stats) int { return s.WaitingFor.Key }),
		newPoint(hooks.ReasonPace, func(s *stats) int { return s.WaitingFor.Pace }),
		newPoint(hooks.ReasonPause, func(s *stats) int { return s.WaitingFor.Pause }),
		newPoint(hooks.ReasonBackoff, func(s *stats) int { return s.WaitingFor.Backoff }))
	Deadlocked = defineMetric(Gauge, "1 while a cycle of waits goes through the pool's workers, keys or running tasks.", "",
		newSinglePoint(func(s *stats) int { return boolToInt(s.Deadlocked) }))
	Stuck = defineMetric(Gauge, "Running tasks that have exceeded the stuck threshold.", "",
		newSinglePoint(func(s *stats) int { return s.Stuck }))
	OldestQueued = defineMetric(MaxGauge, "How long the oldest queued task has waited.", "",
		newSinglePoint(func(s *stats) float64 { return s.OldestQueued.Seconds() }))
	OldestRunning = defineMetric(MaxGauge, "How long the oldest running task has run.", "",
		newSinglePoint(func(s *stats) float64 { return s.OldestRunning.Seconds() }))

	// Uptime lets a query distinguish a new counter from one that is scraped for the first time.
	Uptime = defineMetric(MaxGauge, "How long the totals for this pool name have been kept.", "", point{})

	Workers = defineWorkerMetric(Gauge, "Workers alive.", "state",
		newPoint("busy", func(s *stats) int { return min(s.Running, s.Workers) }),
		newPoint("idle", func(s *stats) int { return max(s.Workers-s.Running, 0) }))
	Core = defineWorkerMetric(Gauge, "The number of workers that the pool keeps when idle.", "",
		newSinglePoint(func(s *stats) int { return s.Settings.Core }))
	Max = defineWorkerMetric(Gauge, "The maximum number of workers.", "",
		newSinglePoint(func(s *stats) int { return s.Settings.Max }))
	Started = defineWorkerMetric(Counter, "Workers started.", "",
		newSinglePoint(func(s *stats) uint64 { return s.Started }))
	Stopped = defineWorkerMetric(Counter, "Workers stopped.", "reason", newPointsByReason(&counters.Stopped)...)
	Paused  = defineWorkerMetric(Gauge, "1 while the pool is paused.", "",
		newSinglePoint(func(s *stats) int { return boolToInt(s.Paused) }))
	Capacity = defineWorkerMetric(Gauge, "The maximum number of queued tasks.", "", newSinglePoint(getQueueCapacity))
	Blocked  = defineWorkerMetric(Gauge, "Submitters waiting for capacity.", "",
		newSinglePoint(func(s *stats) int { return s.Blocked }))
)

// boolToInt returns a gauge value whose sum is the number of pools for which condition is
// true.
func boolToInt(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func getQueueCapacity(s *stats) float64 {
	if s.Settings.QueueSize == hooks.Unbounded {
		return math.Inf(1)
	}
	return float64(s.Settings.QueueSize)
}

// Set by defineMetric.
var (
	definitions []*Metric
	valueCount  int
)

func defineMetric(kind Kind, help, label string, points ...point) *Metric {
	for i := range points {
		points[i].index = valueCount
		valueCount++
	}
	m := &Metric{Kind: kind, Help: help, Label: label, points: points}
	definitions = append(definitions, m)
	return m
}

// defineWorkerMetric defines a metric that wrapped pools do not report.
func defineWorkerMetric(kind Kind, help, label string, points ...point) *Metric {
	m := defineMetric(kind, help, label, points...)
	m.requiresWorkers = true
	return m
}

type number interface{ int | uint64 | float64 }

func newPoint[L ~string, N number](label L, read func(*stats) N) point {
	return point{label: string(label), read: func(s *stats) float64 { return float64(read(s)) }}
}

func newSinglePoint[N number](read func(*stats) N) point { return newPoint("", read) }

// newPointsByReason returns a point for each reason in table.
func newPointsByReason[R ~string](table *counters.Table[R]) (points []point) {
	for _, row := range table.Rows {
		points = append(points, newPoint(row.Reason, func(s *stats) uint64 { return *row.Counter(s) }))
	}
	return points
}
