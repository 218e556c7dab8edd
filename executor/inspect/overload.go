package inspect

import (
	"fmt"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
)

// detectOverload returns a finding whose Text has only the symptom, or nil. The conditions
// are those of ExecutorRejectionSpike, ExecutorSaturated and ExecutorTasksDropped. A pool
// that is only full is healthy: a batch job keeps it so.
func (a *analysis) detectOverload() *finding {
	if a.history.last().isSuspended {
		return nil
	}
	var mostSevere *finding
	for _, f := range []*finding{a.detectUnservedTasks(), a.detectStall(), a.detectGrowth(), a.detectDrops()} {
		if f != nil && (mostSevere == nil || f.Level.rank() < mostSevere.Level.rank()) {
			mostSevere = f
		}
	}
	return mostSevere
}

func (a *analysis) detectUnservedTasks() *finding {
	const minDuration = 105 * time.Second
	isAboveThreshold := func(w window) bool {
		minute := w.takeLast(time.Minute)
		return minute.getFractionOfSubmitted(unservedByLoad) > 0.05 &&
			(minute.getIncrease(unservedByLoad) >= 3 || w.takeLast(5*time.Minute).getIncrease(unservedByLoad) >= 15)
	}
	f := &finding{Kind: "overload", Level: critical, Title: "Overloaded"}
	switch recent := a.history.takeLast(rateSpan); {
	case recent.getIncrease(unservedByLoad) >= 25 && recent.getFractionOfSubmitted(unservedByLoad) >= 0.25:
		f.interval = newEventInterval(recent, unservedByLoad)
	case a.history.hasHeldFor(minDuration, isAboveThreshold):
		f.interval = newEventInterval(a.history.takeLast(minDuration+time.Minute), unservedByLoad)
	case isAboveThreshold(a.history):
		f.interval = newEventInterval(a.history.takeLast(time.Minute), unservedByLoad)
		if previous := a.findContinued(f); previous == nil || previous.Level != critical {
			f.Level, f.Title = note, "Some tasks unserved"
		}
	default:
		return nil
	}
	w := a.selectDiagnosisWindow(f, rateSpan)
	f.Text = fmt.Sprintf("%s of tasks, %s a second, are rejected, dropped or served too late.",
		formatPercent(w.getFractionOfSubmitted(unservedByLoad)), formatNumber(w.getRate(unservedByLoad)))
	return f
}

// detectStall ignores a pool whose own workers are stuck, which detectStuckTasks reports. It also
// ignores a terminated observer, whose queue length is that at its Close.
func (a *analysis) detectStall() *finding {
	const minDuration = 10 * time.Minute
	s, w := a.stats, a.history.takeLast(minDuration)
	if w.span() < minDuration || w.getIncrease(finished) > 0 || s.Running+s.Inline > 0 && !s.Settings.Wrapped ||
		s.State == hooks.StateTerminated || w.getFraction(func(s *sample) bool { return s.backlog > 0 }) < 1 {
		return nil
	}
	return &finding{
		Kind: "overload", Level: critical, Title: "Stalled", interval: interval{startedAt: w.first().timestamp, lastSeenAt: a.now},
		Text:   fmt.Sprintf("No task has finished for %s, with %s waiting.", formatDuration(w.span()), formatCount(s.Queued+s.Blocked, "task")),
		Advice: "Check the stacks of the running tasks. If none is running, check for a limiter that grants no tokens.",
	}
}

const minGrowth, growthInterval = 5, 150 * time.Second // as in ExecutorSaturated

// hasRisingPeak reports whether gauge has exceeded its earlier peak three times in a row, interval apart.
func (w window) hasRisingPeak(gauge func(*sample) int, interval time.Duration) bool {
	for step := range 3 {
		current := w.dropLast(time.Duration(step) * interval)
		if _, peak := current.dropLast(interval).takeLast(4 * interval).getRange(gauge); gauge(current.last()) < peak+minGrowth {
			return false
		}
	}
	return true
}

// hasRisingMinimum is the same for the minimum over each interval. For a noisy gauge it holds
// sooner than hasRisingPeak, as does the alert when its samples omit the peaks.
func (w window) hasRisingMinimum(gauge func(*sample) int, interval time.Duration) bool {
	for step := range 3 {
		minimum, _ := w.dropLast(time.Duration(step) * interval).takeLast(interval).getRange(gauge)
		if earlier, _ := w.dropLast(time.Duration(step+1) * interval).takeLast(interval).getRange(gauge); minimum < earlier+minGrowth {
			return false
		}
	}
	return true
}

// detectGrowth returns only a note for growth that the start of a batch job could explain.
func (a *analysis) detectGrowth() *finding {
	countBacklog := func(s *sample) int { return s.backlog }
	countWaiting := func(s *sample) int { return s.queued + s.blocked + s.excess }
	if a.stats.State != hooks.StateRunning || countWaiting(a.history.last()) == 0 {
		return nil
	}
	f := &finding{Kind: "overload", Level: critical, Title: "Falling behind", interval: interval{lastSeenAt: a.now, holdTime: rateSpan}}
	switch {
	case a.history.hasRisingMinimum(countBacklog, growthInterval):
	case a.history.hasHeldFor(45*time.Second, func(w window) bool { return w.hasRisingPeak(countBacklog, growthInterval) }):
	case a.history.takeLast(eventHoldTime).getFraction(func(s *sample) bool { return s.isSuspended }) > 0:
		return nil
	case a.history.hasRisingPeak(countWaiting, 5*time.Second), a.history.hasRisingMinimum(countWaiting, 30*time.Second):
		f.Level, f.Title = note, "Backlog growing"
	default:
		return nil
	}
	for _, s := range slices.Backward(a.history) {
		if countWaiting(&s) == 0 {
			break
		}
		f.startedAt = s.timestamp
	}
	f.Text = fmt.Sprintf("The backlog has grown to %s.", formatCount(countWaiting(a.history.last()), "task"))
	if wait := a.estimateWait(); wait > 0 {
		f.Text += fmt.Sprintf(" They wait about %s.", formatDuration(wait))
	}
	return f
}

func (a *analysis) detectDrops() *finding {
	const span, minDuration = 5 * time.Minute, 8 * time.Minute
	if !a.history.hasHeldFor(minDuration, func(w window) bool { return w.takeLast(span).getIncrease(droppedUnrequested) > 0 }) {
		return nil
	}
	w := a.history.takeLast(span + minDuration)
	return &finding{
		Kind: "overload", Level: warning, Title: "Dropping tasks", interval: newEventInterval(w, droppedUnrequested),
		Text: fmt.Sprintf("In %s the pool dropped %s that it had accepted.",
			formatDuration(w.span()), formatCount(int(w.getIncrease(droppedUnrequested)), "task")),
	}
}

// estimateWait returns how long tasks wait in the queue, or zero if that is not known.
// Unless the pool measures it, it is the queue length divided by the departure rate.
func (a *analysis) estimateWait() time.Duration {
	w := a.history.takeLast(rateSpan)
	departureRate := w.getRate(finished) + w.getRate(retried) + w.getRate(dropped)
	if a.stats.OldestQueued > 0 || a.stats.Paused || departureRate == 0 {
		return a.stats.OldestQueued
	}
	return toDuration(float64(a.stats.Queued) / departureRate)
}
