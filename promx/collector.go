package promx

import (
	"cmp"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/internal/metrics"
)

// metricNames has the name of each metric, without the prefix "executor_".
var metricNames = map[*metrics.Metric]string{
	metrics.Submitted:     "tasks_submitted_total",
	metrics.Completed:     "tasks_completed_total",
	metrics.Rejected:      "tasks_rejected_total",
	metrics.Dropped:       "tasks_dropped_total",
	metrics.Saturations:   "saturations_total",
	metrics.Lost:          "errors_lost_total",
	metrics.Retried:       "tasks_retried_total",
	metrics.Late:          "tasks_late_total",
	metrics.Uptime:        "uptime_seconds",
	metrics.Waiting:       "tasks_waiting",
	metrics.Paused:        "paused",
	metrics.Deadlocked:    "deadlocked",
	metrics.Skipped:       "ticks_skipped_total",
	metrics.Running:       "tasks_running",
	metrics.Queued:        "queue_length",
	metrics.Delayed:       "tasks_delayed",
	metrics.Stuck:         "tasks_stuck",
	metrics.OldestQueued:  "oldest_queued_seconds",
	metrics.OldestRunning: "oldest_running_seconds",
	metrics.Workers:       "workers",
	metrics.Core:          "workers_core",
	metrics.Max:           "workers_max",
	metrics.Started:       "workers_started_total",
	metrics.Stopped:       "workers_stopped_total",
	metrics.Capacity:      "queue_capacity",
	metrics.Blocked:       "submitters_blocked",
}

// A collector exports every pool of one registry and namespace.
type collector struct {
	descs     map[*metrics.Metric]*prometheus.Desc
	wait, run *prometheus.Desc
	buckets   []float64
	layout    func() *bucketLayout // lazy, so a duplicate collector does not build it

	registry metrics.Registry[*histogramPair]
}

func newCollector(cfg config) *collector {
	var task string
	if cfg.taskLabel {
		task = "task"
	}
	newDesc := func(name, help, task, label string) *prometheus.Desc {
		name = prometheus.BuildFQName(cfg.namespace, "executor", name)
		return prometheus.NewDesc(name, help, joinLabels("pool", task, label), cfg.labels)
	}
	c := &collector{
		descs:   make(map[*metrics.Metric]*prometheus.Desc, len(metricNames)),
		wait:    newDesc("task_wait_seconds", metrics.WaitHelp, task, ""),
		run:     newDesc("task_run_seconds", metrics.RunHelp, task, ""),
		buckets: cfg.buckets,
		layout:  sync.OnceValue(func() *bucketLayout { return newBucketLayout(cfg.buckets) }),
	}
	for m, name := range metricNames {
		if m.IsPerTask() {
			c.descs[m] = newDesc(name, m.Help, task, m.Label)
		} else {
			c.descs[m] = newDesc(name, m.Help, "", m.Label)
		}
	}
	return c
}

// joinLabels returns the names or the values of a series' labels, without the empty ones.
func joinLabels(pool string, optional ...string) []string {
	return append([]string{pool}, slices.DeleteFunc(optional, func(s string) bool { return s == "" })...)
}

func (c *collector) newHistogramPair(pool, task string) *histogramPair {
	return newHistogramPair(c.layout(), joinLabels(pool, task))
}

// Describe implements [prometheus.Collector].
func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- c.wait
	ch <- c.run
	for _, d := range c.descs {
		ch <- d
	}
}

// Collect implements [prometheus.Collector].
func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, aggregate := range c.registry.ListAggregates() {
		snapshot := aggregate.TakeSnapshot()
		for m, desc := range c.descs {
			for p := range snapshot.Points(m) {
				values := joinLabels(aggregate.Name, p.Task, p.Label)
				if m.Kind == metrics.Counter {
					ch <- prometheus.MustNewConstMetricWithCreatedTimestamp(desc, prometheus.CounterValue, p.Value, cmp.Or(p.CreatedAt, aggregate.CreatedAt), values...)
				} else {
					ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, p.Value, values...)
				}
			}
		}
		for pair := range aggregate.Rows() {
			ch <- pair.buildMetric(waitHistogram, c.wait)
			ch <- pair.buildMetric(runHistogram, c.run)
		}
	}
}
