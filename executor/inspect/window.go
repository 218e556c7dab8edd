package inspect

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
)

const (
	rateSpan    = 10 * time.Second
	minRateSpan = 250 * time.Millisecond // over a shorter span, a rate is too noisy
	chartSpan   = 2 * time.Minute

	// Samples that no chart needs are retained at the evaluation interval of the alert
	// rules, for the longest look-back window of the rules that the view mirrors.
	downsampleInterval = 15 * time.Second
	historySpan        = 19 * time.Minute
)

// A counter is an index into sample.totals.
type counter int

const (
	submitted counter = iota
	succeeded
	finished
	rejected
	dropped
	lost
	retried
	saturated
	started
	reaped
	lostUnshadowed
	droppedUnrequested // not for a cancellation or a shutdown
	unserved           // rejected as full, dropped for overload, or late
	unservedByLoad     // the part of unserved while the pool was neither paused nor deadlocked
	counterCount
)

// A sample is a pool's counters and gauges at one instant.
type sample struct {
	timestamp time.Duration
	pausedAt  time.Duration // of the first sample of the current pause, or zero
	cpuTime   time.Duration // of the process; zero if that is unknown
	totals    [counterCount]uint64

	workers, running, inline, queued, blocked int
	excess                                    int // running tasks beyond the maximum, as under CallerRuns

	backlog       int  // tasks that wait only for a worker, as in the alert rules
	isConstrained bool // tasks are queued, and all of them for a key or a limiter
	isSuspended   bool // paused or deadlocked
	attribution   *attribution
}

func (m *poolMonitor) newSample(s *hooks.Stats, previous *sample) sample {
	overloadDropCount := s.DroppedBy.Discarded + s.DroppedBy.Evicted + s.DroppedBy.Expired + s.DroppedBy.Shed
	next := sample{
		timestamp: m.getAge(), cpuTime: m.view.readCPUTime(),
		totals: [counterCount]uint64{
			submitted: s.Submitted, succeeded: s.Succeeded, finished: s.Succeeded + s.Failed,
			rejected: s.Rejected, dropped: s.Dropped, lost: s.Lost, retried: s.Retried,
			saturated: s.Saturated, started: s.Started, reaped: s.Reaped,
			lostUnshadowed:     s.Lost - s.LostBy.Shadowed,
			droppedUnrequested: overloadDropCount + s.DroppedBy.Limiter,
			unserved:           overloadDropCount + s.RejectedBy.Full + s.Late,
			unservedByLoad:     previous.totals[unservedByLoad],
		},
		workers: s.Workers, running: s.Running, inline: s.Inline, queued: s.Queued, blocked: s.Blocked,
		backlog:       s.WaitingFor.Worker,
		isConstrained: s.WaitingFor.Key+s.WaitingFor.Pace > 0 && s.WaitingFor.Worker == 0,
		isSuspended:   s.Paused || s.Deadlocked,
	}
	if s.Paused {
		next.pausedAt = cmp.Or(previous.pausedAt, next.timestamp)
	} else if !s.Settings.Wrapped {
		next.excess = max(0, s.Running+s.Inline-s.Settings.Max)
		next.backlog += s.Blocked + next.excess
	}
	if !next.isSuspended && !previous.isSuspended {
		next.totals[unservedByLoad] += next.totals[unserved] - previous.totals[unserved]
	}
	return next
}

// A window is consecutive samples, oldest first. It is never empty.
type window []sample

func (w window) first() *sample      { return &w[0] }
func (w window) last() *sample       { return &w[len(w)-1] }
func (w window) span() time.Duration { return w.last().timestamp - w.first().timestamp }

// findIndex returns the index of the newest sample that is at least age old, or 0 if none is.
func (w window) findIndex(age time.Duration) int {
	index, _ := slices.BinarySearchFunc(w, w.last().timestamp-age+1, func(s sample, timestamp time.Duration) int { return cmp.Compare(s.timestamp, timestamp) })
	return max(0, index-1)
}

// takeLast returns the shortest suffix of w that covers span, or else all of w.
func (w window) takeLast(span time.Duration) window { return w[w.findIndex(span):] }

// dropLast returns w as it was offset ago.
func (w window) dropLast(offset time.Duration) window { return w[:w.findIndex(offset)+1] }

// hasHeldFor reports whether condition has been true for duration, like "for" in an alert rule.
func (w window) hasHeldFor(duration time.Duration, condition func(window) bool) bool {
	for offset := time.Duration(0); offset <= duration; offset += downsampleInterval {
		if !condition(w.dropLast(offset)) {
			return false
		}
	}
	return true
}

// downsample removes, in place, the samples and attributions that are no longer needed.
func (w window) downsample() window {
	w = w.takeLast(historySpan)
	w[w.findIndex(diagnosisSpan+rateSpan)].attribution = nil
	retainedCount, fullResolutionIndex := 1, w.findIndex(chartSpan+rateSpan)
	for i := 1; i < fullResolutionIndex; i++ {
		if w[i].timestamp-w[retainedCount-1].timestamp >= downsampleInterval {
			w[retainedCount] = w[i]
			retainedCount++
		}
	}
	return slices.Delete(w, retainedCount, max(retainedCount, fullResolutionIndex))
}

func (w window) getIncrease(c counter) float64 {
	return float64(w.last().totals[c] - w.first().totals[c])
}

// getRate returns the increase per second.
func (w window) getRate(c counter) float64 {
	return w.getIncrease(c) / max(w.span(), minRateSpan).Seconds()
}

// getFractionOfSubmitted returns the increase of c as a fraction of the tasks submitted.
func (w window) getFractionOfSubmitted(c counter) float64 {
	return w.getIncrease(c) / max(1, w.getIncrease(submitted))
}

// findIncreases returns the times of the first and the last sample at which c had increased.
func (w window) findIncreases(c counter) (first, last time.Duration) {
	for i := 1; i < len(w); i++ {
		if w[i].totals[c] > w[i-1].totals[c] {
			first, last = cmp.Or(first, w[i].timestamp), w[i].timestamp
		}
	}
	return first, last
}

// getFraction returns the fraction of samples that match.
func (w window) getFraction(matches func(*sample) bool) float64 {
	matchCount := 0
	for i := range w {
		if matches(&w[i]) {
			matchCount++
		}
	}
	return float64(matchCount) / float64(len(w))
}

func (w window) getMeanRunning() float64 {
	sum := 0
	for i := range w {
		sum += w[i].running + w[i].inline
	}
	return float64(sum) / float64(len(w))
}

// getRange returns the minimum and the maximum of gauge.
func (w window) getRange(gauge func(*sample) int) (low, high int) {
	low = math.MaxInt
	for i := range w {
		low, high = min(low, gauge(&w[i])), max(high, gauge(&w[i]))
	}
	return low, high
}
