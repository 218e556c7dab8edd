package promx

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// An Option configures [New].
type Option func(*config)

type config struct {
	namespace string
	labels    prometheus.Labels
	buckets   []float64
	maxPools  int
	taskLabel bool
	maxTasks  int
}

// WithNamespace prefixes every metric's name with namespace and an underscore.
func WithNamespace(namespace string) Option {
	return func(c *config) { c.namespace = namespace }
}

// WithConstLabels adds labels to every series.
func WithConstLabels(labels prometheus.Labels) Option {
	labels = maps.Clone(labels)
	return func(c *config) { c.labels = labels }
}

// WithBuckets sets the upper bounds of the classic buckets of both histograms, in seconds and
// in increasing order. The default range is 1 µs to 10 minutes.
//
// The exemplar of each classic bucket is the first sampled task after a scrape, and is kept
// until there is a newer one. So fast tasks never replace the exemplar of a slow one. The
// native buckets are not affected: they are 9% wide from 1 µs up, and are exported only in the
// protobuf format.
func WithBuckets(seconds ...float64) Option {
	seconds = slices.Clone(seconds)
	if n := len(seconds); n > 0 && math.IsInf(seconds[n-1], 1) {
		seconds = seconds[:n-1] // the +Inf bucket is implicit
	}
	return func(c *config) { c.buckets = seconds }
}

// WithTaskLabel adds the label "task" to both histograms, and to the counters of completed,
// rejected, dropped and retried tasks, saturations and lost errors. The first limit task names
// of each pool name get dedicated series, and the others share task="_OTHER".
//
// All series of a name are created at its first event, so only that event does not appear as
// an increase.
func WithTaskLabel(limit int) Option {
	return func(c *config) { c.taskLabel, c.maxTasks = true, limit }
}

// WithMaxPoolNames sets how many pool names get dedicated series. At the limit, a new name
// evicts the name whose pools closed least recently. If none has closed, the new name is reported
// as pool="_OTHER". The default is 256.
//
// The increase of an evicted name's counters since the last scrape is added to pool="_OTHER".
func WithMaxPoolNames(limit int) Option {
	return func(c *config) { c.maxPools = limit }
}

func (c *config) validate() error {
	if c.maxPools < 1 {
		return fmt.Errorf("WithMaxPoolNames(%d): the limit must be at least 1", c.maxPools)
	}
	if c.taskLabel && c.maxTasks < 1 {
		return fmt.Errorf("WithTaskLabel(%d): the limit must be at least 1", c.maxTasks)
	}
	for name := range c.labels {
		if slices.Contains([]string{"pool", "task", "outcome", "reason", "state", "le"}, name) {
			return fmt.Errorf("WithConstLabels: the metrics use the label %q themselves; choose another name", name)
		}
	}
	if len(c.buckets) == 0 {
		return errors.New("WithBuckets: at least one finite bound is needed")
	}
	for i, b := range c.buckets {
		if math.IsNaN(b) || math.IsInf(b, 0) || b < 0 || i > 0 && b <= c.buckets[i-1] {
			return fmt.Errorf("WithBuckets: bound %d is %v; bounds must be finite, not negative and increasing", i+1, b)
		}
	}
	return nil
}
