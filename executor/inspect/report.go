package inspect

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
)

const (
	maxPoolsPerReport = 32 // unless the report is brief
	maxListLength     = 64 // of each list of tasks, workers, waits or stacks
	maxGroupsListed   = 10 // of names, and of keys
)

var processStartTime = time.Now()

// A reportQuery selects the pools that match poolKey, of which a zero field matches any.
type reportQuery struct {
	poolKey
	isBrief, includesStacks bool
}

func (v *View) buildReport(query reportQuery) report {
	monitors := v.listMonitors()
	r := report{Total: len(monitors), Findings: detectCPULoadOutsidePools(monitors), Started: processStartTime}
	monitors = slices.DeleteFunc(monitors, func(m *poolMonitor) bool {
		return query.name != "" && m.name != query.name || query.ordinal != 0 && m.ordinal != query.ordinal
	})
	if !query.isBrief && len(monitors) > maxPoolsPerReport {
		monitors, r.Omitted = monitors[:maxPoolsPerReport], len(monitors)-maxPoolsPerReport
	}
	var profile *stackProfile
	needsStacks := func(m *poolMonitor) bool { return query.includesStacks || !query.isBrief && m.pool.Stats().Stuck > 0 }
	if query.includesStacks {
		profile = v.getProfile(maxRequestedProfileAge)
	} else if slices.ContainsFunc(monitors, needsStacks) {
		profile = v.getProfile(maxStuckProfileAge)
	}
	r.Pools = mapSlice(monitors, func(m *poolMonitor) poolReport {
		if needsStacks(m) {
			return m.buildReport(query.isBrief, profile)
		}
		return m.buildReport(query.isBrief, nil)
	})
	return r
}

func (m *poolMonitor) buildReport(isBrief bool, profile *stackProfile) poolReport {
	queueLimit, historyStride := reportQueueLimit, 1
	if isBrief {
		queueLimit, historyStride = sampleQueueLimit, 4
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a := &analysis{poolMonitor: m, snapshot: m.takeSnapshot(queueLimit), profile: profile}
	a.evaluate(m.unserved.read(false))
	s := a.stats
	r := poolReport{
		ID:        m.id,
		Name:      m.name,
		Ordinal:   m.ordinal,
		State:     s.State,
		Paused:    s.Paused,
		CreatedAt: m.createdAt,
		Age:       a.now.Seconds(),
		Findings:  a.describeFindings(),
		Settings:  describeSettings(s.Settings),
		Gauges: gauges{
			Workers: s.Workers, Running: s.Running, Inline: s.Inline,
			Queued: s.Queued, Delayed: s.Delayed, Blocked: s.Blocked, Stuck: s.Stuck,
			WaitingFor: waitCounts(s.WaitingFor),
		},
		Totals:    describeTotals(*s),
		Rates:     describeRates(a.history.takeLast(rateSpan)),
		QueueWait: a.estimateWait().Seconds(),
		History:   describeHistory(a.history.takeLast(chartSpan+rateSpan), historyStride),
	}
	if profile != nil {
		r.Stacks = profile.byPoolID[m.id]
	}
	if isBrief {
		return r
	}
	r.Queued = mapSlice(truncateSlice(a.snapshot.Queued, maxListLength), a.describeTaskAge)
	r.Running = mapSlice(truncateSlice(a.snapshot.Running, maxListLength), a.describeTaskAge)
	r.Delayed = mapSlice(truncateSlice(a.snapshot.Delayed, maxListLength), a.describeDelayed)
	r.Idle = mapSlice(truncateSlice(a.snapshot.Idle, maxListLength), describeIdle)
	r.Names, r.Keys = a.describeGroups()
	r.Events, r.EvictedCounts = m.listEvents()
	return r
}

// describeFindings keeps only the advice of the first, so that a pool never gets advice that conflicts.
func (a *analysis) describeFindings() []finding {
	findings := append([]finding{}, a.findings...)
	for i := range findings {
		f := &findings[i]
		f.Began = a.createdAt.Add(f.startedAt)
		if f.hasEnded(a.now) {
			f.Ended = a.createdAt.Add(f.lastSeenAt)
		}
		if i > 0 {
			f.Advice = ""
		}
	}
	return findings
}

// describeGroups returns the largest groups, with their current running and queued tasks.
func (a *analysis) describeGroups() ([]nameLoad, []keyLoad) {
	byName, byKey := groups{}, groups{}
	if current := a.history.last().attribution; current != nil {
		for name, l := range current.byName {
			byName[name] = load{running: l.running, queued: l.queued}
		}
	}
	for _, k := range a.snapshot.Keys { // which has the whole queue's counts
		byKey.add(sanitizeName(k.Key), load{running: k.Running, queued: k.Queued})
	}
	sum, _ := a.history.takeLast(diagnosisSpan).sumAttributions()
	listLargest := func(current, summed groups) []string {
		for name, l := range summed {
			current.add(name, load{unserved: l.unserved})
		}
		names := slices.DeleteFunc(current.sortNames(countAll), func(name string) bool { return name == "" || countAll(current[name]) == 0 })
		return truncateSlice(names, maxGroupsListed)
	}
	names := mapSlice(listLargest(byName, sum.byName), func(name string) nameLoad {
		return nameLoad{name, byName[name].running, byName[name].queued, byName[name].unserved}
	})
	return names, mapSlice(listLargest(byKey, sum.byKey), func(key string) keyLoad {
		return keyLoad{key, byKey[key].running, byKey[key].queued, byKey[key].unserved}
	})
}

func describeRates(w window) *rates {
	if w.span() < minRateSpan {
		return nil
	}
	return &rates{
		Window: w.span().Seconds(), Submitted: w.getRate(submitted), Succeeded: w.getRate(succeeded), Finished: w.getRate(finished),
		Rejected: w.getRate(rejected), Dropped: w.getRate(dropped), Lost: w.getRate(lost), Retried: w.getRate(retried),
	}
}

// describeHistory returns a row for the last sample and for every stride-th before it,
// within chartSpan. A row's rates cover the time since the previous row, and at least
// two seconds, so the first sample gets no row.
func describeHistory(w window, stride int) history {
	var rows []window
	for i := (len(w) - 1) % stride; i < len(w); i += stride {
		if timestamp := w[i].timestamp; timestamp-w.first().timestamp >= minRateSpan && w.last().timestamp-timestamp <= chartSpan {
			rows = append(rows, w[:i+1].takeLast(max(2*time.Second, timestamp-w[max(0, i-stride)].timestamp)))
		}
	}
	roundToHundredths := func(x float64) float64 { return math.Round(x*100) / 100 }
	listRates := func(c counter) []float64 {
		return mapSlice(rows, func(row window) float64 { return roundToHundredths(row.getRate(c)) })
	}
	return history{
		Age:       mapSlice(rows, func(row window) float64 { return roundToHundredths(row.last().timestamp.Seconds()) }),
		Submitted: listRates(submitted), Succeeded: listRates(succeeded), Finished: listRates(finished),
		Rejected: listRates(rejected), Dropped: listRates(dropped),
		Queued:  mapSlice(rows, func(row window) int { return row.last().queued }),
		Running: mapSlice(rows, func(row window) int { return row.last().running }),
		Workers: mapSlice(rows, func(row window) int { return row.last().workers }),
	}
}

func describeSettings(s hooks.Settings) settings {
	if s.QueueSize == hooks.Unbounded {
		s.QueueSize = -1
	}
	return settings{
		Wrapped:           s.Wrapped,
		Core:              s.Core,
		Max:               s.Max,
		QueueSize:         s.QueueSize,
		Policy:            s.Policy,
		KeepAlive:         s.KeepAlive.Seconds(),
		CoreTimeout:       s.CoreTimeout,
		EagerGrowth:       s.EagerGrowth,
		PerTask:           s.PerTask,
		MaxWait:           s.MaxWait.Seconds(),
		Shedding:          s.Shedding,
		MaxDelayed:        s.MaxDelayed,
		MaxPendingRetries: s.MaxPendingRetries,
		UnreadAfter:       s.UnreadAfter.Seconds(),
		StuckAfter:        s.StuckAfter.Seconds(),
	}
}

func describeTotals(s hooks.Stats) totals {
	return totals{
		Submitted: s.Submitted, Succeeded: s.Succeeded, Failed: s.Failed,
		Rejected: s.Rejected, Dropped: s.Dropped, Lost: s.Lost, Retried: s.Retried, Late: s.Late,
		Saturated: s.Saturated, Skipped: s.Skipped, Started: s.Started, Reaped: s.Reaped,
		FailedBy: getCountsByReason(&counters.Failed, &s), RejectedBy: getCountsByReason(&counters.Rejected, &s),
		DroppedBy: getCountsByReason(&counters.Dropped, &s), LostBy: getCountsByReason(&counters.Lost, &s),
	}
}

func getCountsByReason[R ~string](table *counters.Table[R], s *hooks.Stats) map[R]uint64 {
	counts := map[R]uint64{}
	for _, row := range table.Rows {
		counts[row.Reason] = *row.Counter(s)
	}
	return counts
}

func describeTask(info hooks.TaskInfo, age time.Duration) task {
	t := task{
		Name: sanitizeName(info.Name()), Worker: info.Worker.ID, Age: age.Seconds(),
		Key: sanitizeName(info.Key), Attempt: info.Attempt, Repeating: info.Repeating,
	}
	if file, line := info.Source(); file != "" {
		t.Source = fmt.Sprintf("%s:%d", path.Base(file), line) // the directory would reveal the build machine's layout
	}
	if info.Priority != hooks.Normal {
		t.Priority = info.Priority.String()
	}
	return t
}

func (a *analysis) describeTaskAge(age hooks.TaskAge) task {
	t := describeTask(age.Task, age.Age)
	t.WaitsFor, t.Stuck = age.WaitsFor, age.Stuck
	if t.Stuck {
		t.Stack = a.profile.findStack(age)
	}
	return t
}

func (a *analysis) describeDelayed(d hooks.DelayedTask) delayedTask {
	t := delayedTask{task: describeTask(d.Task, 0), DueIn: d.DueIn.Seconds(), Period: d.Period.Seconds()}
	if d.DueIn > 0 {
		t.Due = a.createdAt.Add(a.now).Add(d.DueIn)
	}
	if d.Task.Attempt > 1 {
		t.WaitsFor = hooks.ReasonBackoff
	}
	return t
}

func describeIdle(w hooks.IdleWorker) idleWorker {
	idle := idleWorker{Worker: w.Worker.ID, Idle: w.Idle.Seconds()}
	if w.Reapable {
		idle.ReapIn = new(w.ReapIn.Seconds())
	}
	return idle
}

// describeWaits merges equal waits.
func describeWaits(d hooks.Deadlock) (waits []wait) {
	indexes := map[wait]int{}
	for _, w := range d.Waits {
		described := wait{
			Pool: sanitizeName(w.Pool), Task: sanitizeName(w.Task.Name()),
			ForPool: sanitizeName(w.ForPool), ForTask: cmp.Or(sanitizeName(w.ForTask.Name()), "a task"), ForCapacity: w.ForRoom,
		}
		if _, exists := indexes[described]; !exists {
			indexes[described], waits = len(waits), append(waits, described)
		}
		waits[indexes[described]].Count++
	}
	return slices.Clone(truncateSlice(waits, maxListLength))
}

// mapSlice never returns nil, which JSON encodes as null.
func mapSlice[T, U any](values []T, convert func(T) U) []U {
	converted := make([]U, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}

func truncateSlice[T any](values []T, maxLength int) []T { return values[:min(maxLength, len(values))] }
