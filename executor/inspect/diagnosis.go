package inspect

import (
	"fmt"
	"math"
	"time"
)

const (
	diagnosisSpan       = time.Minute
	baselineSpan        = 5 * time.Minute // the time constant of its exponential decay
	minBaselineSpan     = 5 * time.Second
	dominantFraction    = 2.0 / 3
	awaitedPoolFraction = 0.2 // of the running tasks; the others may be running in the awaited pool
)

// A baseline sums the intervals in which the pool had no backlog. It does not change during
// an overload, so it describes the time before the overload, whatever its duration.
type baseline struct {
	seconds, submittedCount, attemptCount, busySeconds float64
}

// add includes the last interval of history, unless the pool had a backlog in it or has
// been full recently. Otherwise the gaps between bursts would count as the baseline load.
func (b *baseline) add(history window) {
	lastInterval := history[len(history)-2:]
	isBackloggedOrSuspended := func(s *sample) bool { return s.isSuspended || max(s.backlog, s.queued) > s.running }
	if lastInterval.getFraction(isBackloggedOrSuspended) > 0 || history.takeLast(minBaselineSpan).getIncrease(saturated) > 0 ||
		history.takeLast(eventHoldTime).getFractionOfSubmitted(unserved) > 0.01 {
		return
	}
	seconds := lastInterval.span().Seconds()
	decay := max(0, 1-seconds/baselineSpan.Seconds())
	b.seconds = b.seconds*decay + seconds
	b.submittedCount = b.submittedCount*decay + lastInterval.getIncrease(submitted)
	b.attemptCount = b.attemptCount*decay + lastInterval.getIncrease(finished) + lastInterval.getIncrease(retried)
	b.busySeconds = b.busySeconds*decay + lastInterval.getMeanRunning()*seconds
}

// selectDiagnosisWindow returns the samples since the start of the overload f, with a span from minSpan to diagnosisSpan.
func (a *analysis) selectDiagnosisWindow(f *finding, minSpan time.Duration) window {
	startedAt := f.startedAt
	if previous := a.findContinued(f); previous != nil {
		startedAt = min(startedAt, previous.startedAt)
	}
	return a.history.takeLast(min(max(a.now-startedAt+1, minSpan), diagnosisSpan))
}

// diagnoseOverload returns the overload with its cause and advice, and the findings that support that advice.
func (a *analysis) diagnoseOverload() []*finding {
	f := a.detectOverload()
	if f == nil {
		recent := a.history.takeLast(rateSpan)
		if recent.span() < rateSpan || recent.getFraction(func(s *sample) bool { return s.backlog > 0 && !s.isSuspended }) < 1 ||
			a.estimateWait() < time.Second && recent.getIncrease(finished) > 0 {
			return nil
		}
		sum, sampleCount := recent.sumAttributions()
		return []*finding{a.detectDominantConsumer(sum, sampleCount, nil)}
	}
	if f.Advice != "" {
		return []*finding{f}
	}

	s, w := a.stats, a.selectDiagnosisWindow(f, rateSpan)
	sum, sampleCount := w.sumAttributions()
	f.Key = sum.byKey.findDominant(countUnserved, sum.total, dominantFraction)
	f.Task = sum.byName.findDominant(countUnserved, sum.total, dominantFraction)
	if f.Key != "" {
		f.Text += fmt.Sprintf(" The key %s has %s of them.", quoteName(f.Key), formatRatio(sum.byKey[f.Key].unserved, sum.total.unserved))
	} else if f.Task != "" && len(sum.byName) > 1 {
		f.Text += fmt.Sprintf(" %s has %s of them.", quoteName(f.Task), formatRatio(sum.byName[f.Task].unserved, sum.total.unserved))
	}
	delete(sum.byAwaitedPool, a.name)
	if awaited := sum.byAwaitedPool.findDominant(countRunning, sum.total, awaitedPoolFraction); awaited != "" {
		f.Title += ": waits for another pool"
		f.setAwaitedPool(awaited, formatRatio(sum.byAwaitedPool[awaited].running, sum.total.running)+" of the running tasks wait")
		a.compareWithBaseline(f, w)
		return []*finding{f}
	}
	if f.Key == "" && a.isBursty(a.selectDiagnosisWindow(f, 0)) { // too few samples have running tasks to compare
		f.Title += ": bursts"
		f.Text += " They arrive in bursts, and workers are idle between the bursts."
		f.Advice = "Increase the queue size, use Block, or rate-limit the submits."
		return []*finding{f}
	}
	f.Title += a.compareWithBaseline(f, w)
	isConstrained := w.getFraction(func(s *sample) bool { return s.isConstrained }) > 0.5
	if isConstrained {
		f.Text += " The queued tasks wait for their key or their limiter."
	}

	dominant, cpu := a.detectDominantConsumer(sum, sampleCount, f), a.detectCPUUsage(w, f.startedAt)
	var supporting *finding
	switch {
	case s.Stuck > 0 && 2*s.Stuck >= s.Running:
		f.Advice = stuckAdvice
	case dominant != nil:
		f.Advice, supporting = dominant.Advice, dominant
	case cpu != nil && cpu.Kind == "cpu-full" && !isConstrained:
		f.Advice, supporting = cpu.Advice, cpu
	case f.Cause == "slowdown" || f.Cause == "both":
		f.Advice = "Check the tasks' dependencies, and set a Timeout. More workers may only increase the load on them."
	case isConstrained:
		f.Advice = "More workers alone will not help. Raise the limit of the key or the limiter, or reduce the submit rate."
	case f.Key != "":
		f.Advice = fmt.Sprintf("The key %s submits more than its limit or its share of the queue allows. Throttle its submitter, or raise those limits.", quoteName(f.Key))
	case s.Workers < s.Settings.Max && s.WaitingFor.Worker > 0:
		f.Advice = fmt.Sprintf("Only %d of %d workers have started, because the queue is not full. "+
			"Raise the core size, or use WithEagerGrowth.", s.Workers, s.Settings.Max)
	case f.Cause == "arrivals":
		f.Advice, supporting = "Find the source of the additional submits. If the load is legitimate, raise the number of workers or add instances.", cpu
	default:
		f.Advice, supporting = "Raise the number of workers or add instances. A longer queue helps only with bursts.", cpu
	}
	return []*finding{f, supporting}
}

func (a *analysis) isBursty(w window) bool {
	return w.getMeanRunning() < float64(a.stats.Settings.Max)/2 && w.getFraction(func(s *sample) bool { return s.queued+s.blocked > 0 }) < 0.5
}

// compareWithBaseline sets f.Cause, appends the evidence to f.Text, and returns a suffix for f.Title.
//
// The view does not measure run times. By Little's law, the mean run time is the time that
// workers were busy divided by the attempts that ended.
func (a *analysis) compareWithBaseline(f *finding, w window) (titleSuffix string) {
	b, seconds := a.baseline, w.span().Seconds()
	arrivalRate, attemptCount := w.getRate(submitted), w.getIncrease(finished)+w.getIncrease(retried)
	runTime := w.getMeanRunning() * seconds / max(1, attemptCount)
	arrivalText := fmt.Sprintf("Arrivals are %s a second", formatNumber(arrivalRate))
	runTimeText := "tasks take about " + formatDuration(toDuration(runTime))
	if attemptCount == 0 {
		runTimeText = "no task has ended in " + formatDuration(w.span())
	} else if runTime == 0 {
		runTimeText = "tasks are too short to sample"
	}
	if b.seconds < minBaselineSpan.Seconds() {
		f.Text += fmt.Sprintf(" %s, and %s. It has been so since the pool started.", arrivalText, runTimeText)
		return ""
	}

	baselineRate := b.submittedCount / b.seconds
	if arrivalRate > 1.25*baselineRate && w.getIncrease(submitted) > getPoissonUpperBound(baselineRate*seconds) {
		f.Cause, titleSuffix = "arrivals", ": arrivals rose"
		arrivalText = fmt.Sprintf("Arrivals rose from %s to %s a second", formatNumber(baselineRate), formatNumber(arrivalRate))
	}
	baselineRunTime, maxBaselineRunTime := b.busySeconds/b.attemptCount, getPoissonUpperBound(b.busySeconds)/b.attemptCount
	if b.attemptCount >= 1 && runTime > max(1.5*baselineRunTime, maxBaselineRunTime) {
		if b.busySeconds < minBaselineSpan.Seconds() { // few samples had a running task
			runTimeText += "; the baseline is under " + formatDuration(toDuration(maxBaselineRunTime))
		} else {
			runTimeText += "; the baseline is " + formatDuration(toDuration(baselineRunTime))
		}
		if f.Cause == "" {
			f.Cause, titleSuffix = "slowdown", ": tasks slowed"
		} else {
			f.Cause, titleSuffix = "both", titleSuffix+", tasks slowed"
		}
	}
	f.Text += fmt.Sprintf(" %s, and %s.", arrivalText, runTimeText)
	return titleSuffix
}

// getPoissonUpperBound returns about the 98th percentile of a count with that mean.
func getPoissonUpperBound(mean float64) float64 { return mean + 2*math.Sqrt(mean) + 2 }

// detectDominantConsumer finds a key or a name that has most of the running tasks, while other tasks wait
// for a worker or are unserved. It prefers a key, since the tasks of one key often share a name.
// overload is nil if the pool only has a long queue.
func (a *analysis) detectDominantConsumer(sum attribution, sampleCount int, overload *finding) *finding {
	if a.stats.Settings.Wrapped {
		return nil
	}
	f := &finding{Kind: "hog", Level: note, interval: interval{a.now, a.now, rateSpan}}
	if overload != nil && overload.Level != note {
		f.Level, f.interval = warning, overload.interval
	}
	describeDominant := func(g groups, prefix string) (name string) {
		name = g.findDominant(countRunning, sum.total, dominantFraction)
		if name == "" || g[name].running <= sampleCount {
			return ""
		}
		for _, other := range g.sortNames(func(l load) int { return l.runnable + l.unserved }) {
			effect := "are rejected"
			if 2*g[other].runnable >= sampleCount {
				effect = "wait for one"
			} else if g[other].unserved < 3 {
				continue
			}
			if other == name {
				continue
			}
			otherText := "tasks of " + prefix + quoteName(other)
			if other == "" {
				otherText = "other tasks"
			}
			f.Text = fmt.Sprintf("Tasks of %s%s hold %s of the busy workers, while %s %s.",
				prefix, quoteName(name), formatRatio(g[name].running, sum.total.running), otherText, effect)
			return name
		}
		return ""
	}
	f.Key = describeDominant(sum.byKey, "the key ")
	if f.Key != "" {
		f.Title, f.Advice = "One key holds most workers", fmt.Sprintf("Lower the Limit of the key %s, to leave workers for the others.", quoteName(f.Key))
		return f
	}
	f.Task = describeDominant(sum.byName, "")
	if f.Task == "" {
		return nil
	}
	f.Title = "One task holds most workers"
	f.Advice = fmt.Sprintf("Restrict %s with Limit, give the other tasks a higher Priority, or move it to a separate pool.", quoteName(f.Task))
	return f
}
