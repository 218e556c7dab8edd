package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
)

// For each alert in promx/alerts.yml, a rule here or in overload.go has a condition that
// is met no later. examples/service runs both on the same scenarios.

const (
	retention     = 20 * time.Minute // of a finding that has ended; longer than any alert keeps firing
	mergeGap      = 3 * time.Minute  // within which a recurrence continues the same finding
	eventHoldTime = 30 * time.Second // for which a finding about events stays active after the last one
)

// An interval is the time range in which a finding was active.
type interval struct {
	startedAt, lastSeenAt time.Duration
	holdTime              time.Duration // after lastSeenAt, until the finding has ended
}

func (i interval) hasEnded(now time.Duration) bool { return now > i.lastSeenAt+i.holdTime }

// newStateInterval is for a finding about the pool's current state.
func (a *analysis) newStateInterval() interval { return interval{startedAt: a.now, lastSeenAt: a.now} }

// newEventInterval is for a finding about the events that c counts in w.
func newEventInterval(w window, c counter) interval {
	first, last := w.findIncreases(c)
	return interval{first, last, eventHoldTime}
}

// detectFindings returns the findings whose conditions are met. The others are nil elements.
func (a *analysis) detectFindings() []*finding {
	return append([]*finding{
		a.detectDeadlock(), a.detectPause(), a.detectStuckTasks(), a.detectClosedSubmits(),
		a.detectRetryStorm(), a.detectLostErrors(), a.detectWorkerChurn(),
	}, a.diagnoseOverload()...)
}

// mergeFindings returns the detected findings and those of previous that are retained, most severe first.
// A finding keeps the most severe level that it has had. A note is not retained once it has
// ended, and does not replace a finding that is.
func mergeFindings(previous []finding, detected []*finding, now time.Duration) []finding {
	isExpired := func(f finding) bool { return now-f.lastSeenAt >= retention || f.Level == note && f.hasEnded(now) }
	merged := slices.DeleteFunc(slices.Clone(previous), isExpired)
	for _, f := range detected {
		if f == nil || isExpired(*f) {
			continue
		}
		index := slices.IndexFunc(merged, func(old finding) bool { return old.Kind == f.Kind })
		if index < 0 {
			merged = append(merged, *f)
			continue
		}
		old := &merged[index]
		// Without a new event, the old evidence is the more accurate: the windows now include recovery.
		isOutdated := f.holdTime > 0 && f.lastSeenAt <= old.lastSeenAt && f.Level.rank() >= old.Level.rank()
		if isOutdated || f.Level == note && old.Level != note {
			continue
		}
		if f.continues(old) {
			f.startedAt = min(f.startedAt, old.startedAt)
			f.Level = levels[min(f.Level.rank(), old.Level.rank())]
		}
		*old = *f
	}
	getRank := func(f finding) int {
		if f.hasEnded(now) || f.Level == note {
			return note.rank() + f.Level.rank()
		}
		return f.Level.rank()
	}
	slices.SortFunc(merged, func(a, b finding) int {
		return cmp.Or(cmp.Compare(getRank(a), getRank(b)), cmp.Compare(slices.Index(kindOrder, a.Kind), slices.Index(kindOrder, b.Kind)))
	})
	return merged
}

// kindOrder orders findings of one level: a cause precedes its possible effects.
var kindOrder = []string{"deadlock", "paused", "closed", "stuck", "overload", "hog", "retry-storm", "lost-errors", "cpu-idle", "cpu-full", "worker-churn"}

var levels = []level{critical, warning, note}

func (l level) rank() int { return slices.Index(levels, l) }

func (f *finding) continues(old *finding) bool {
	return f.Kind == old.Kind && f.startedAt-old.lastSeenAt <= mergeGap
}

// findContinued returns the finding of the last sample that f continues, or nil.
func (a *analysis) findContinued(f *finding) *finding {
	for _, old := range a.poolMonitor.findings {
		if f.continues(&old) {
			return &old
		}
	}
	return nil
}

func (a *analysis) detectDeadlock() *finding {
	if !a.stats.Deadlocked {
		return nil
	}
	f := &finding{
		Kind: "deadlock", Level: critical, Title: "Deadlocked", interval: a.newStateInterval(),
		Text:   "Tasks wait for each other in a cycle, and will never finish.",
		Advice: "Restart the process. Then break the cycle: run the inner tasks in a separate pool, or call them directly.",
	}
	if waits := a.deadlockWaits.Load(); waits != nil {
		f.Waits = *waits
	}
	return f
}

func (a *analysis) detectPause() *finding {
	const noteThreshold, warningThreshold = time.Minute, 30 * time.Minute
	if !a.stats.Paused {
		return nil
	}
	pausedAt := a.history.last().pausedAt
	duration, waitingCount := a.now-pausedAt, a.stats.Queued+a.stats.Blocked
	f := &finding{
		Kind: "paused", Level: note, Title: "Still paused", interval: interval{startedAt: pausedAt, lastSeenAt: a.now},
		Text:   fmt.Sprintf("The pool has been paused for %s, with %s waiting.", formatDuration(duration), formatCount(waitingCount, "task")),
		Advice: "Find the call of Pause, and ensure that Resume follows it on every code path.",
	}
	w := a.history.takeLast(min(duration, 5*time.Minute))
	switch unservedCount := int(w.getIncrease(unserved)); {
	case unservedCount > 0:
		f.Level, f.Title = critical, "Paused and rejecting tasks"
		f.Text += fmt.Sprintf(" It rejected or dropped %s in the last %s.", formatCount(unservedCount, "task"), formatDuration(w.span()))
	case duration >= warningThreshold:
		f.Level = warning
	case duration < noteThreshold || waitingCount == 0:
		return nil
	}
	return f
}

const stuckAdvice = "Set a Timeout on the stuck task, and pass its context to the blocking call. " +
	"If this run time is expected, raise WithStuckAfter."

func (a *analysis) detectStuckTasks() *finding {
	s := a.stats
	if s.Stuck == 0 || s.Deadlocked {
		return nil
	}
	f := &finding{
		Kind: "stuck", Level: warning, Title: formatCount(s.Stuck, "task") + " stuck", interval: a.newStateInterval(),
		Text:   fmt.Sprintf("%s of %s stuck.", formatNumber(float64(s.Stuck)), formatCount(s.Running+s.Inline, "running task")),
		Advice: stuckAdvice,
	}
	if s.Stuck >= s.Running+s.Inline && a.history.last().backlog > 0 {
		f.Level = critical
	}
	index := slices.IndexFunc(a.snapshot.Running, func(t hooks.TaskAge) bool { return t.Stuck })
	if index < 0 {
		return f
	}
	longestRunning := a.snapshot.Running[index]
	f.Task = sanitizeName(longestRunning.Task.Name())
	f.Text = fmt.Sprintf("%s has run for %s", quoteName(f.Task), formatDuration(longestRunning.Age))
	if stack := a.profile.findStack(longestRunning); len(stack) > 0 {
		userFrame := findFirstUserFrame(stack)
		f.Text += fmt.Sprintf(", and is in %s at %s", userFrame.Function, userFrame.Source)
	}
	f.Text += "."
	if awaited := sanitizeName(longestRunning.AwaitedPool); awaited != "" && awaited != a.name {
		f.setAwaitedPool(awaited, "It waits")
	}
	return f
}

// setAwaitedPool replaces the advice. subject begins the sentence that names the pool.
func (f *finding) setAwaitedPool(name, subject string) {
	f.AwaitedPool = name
	f.Text += fmt.Sprintf(" %s for the pool %s.", subject, quoteName(name))
	f.Advice = fmt.Sprintf("Find out why the pool %s is slow. More workers here would only wait for it too.", quoteName(name))
}

// detectClosedSubmits ignores the submits that race with a shutdown, which every deploy has.
func (a *analysis) detectClosedSubmits() *finding {
	const gracePeriod = 10 * time.Second
	latest, exists := a.rejectedAsClosed.getLatest()
	shutdownAt := time.Duration(a.shutdownAt.Load())
	if !exists || latest.lastAt-shutdownAt < gracePeriod {
		return nil
	}
	name := sanitizeName(latest.task.Name())
	return &finding{
		Kind: "closed", Level: warning, Title: "Closed, but still in use", Task: name, interval: interval{latest.firstAt, latest.lastAt, eventHoldTime},
		Text: fmt.Sprintf("The pool has rejected %s as closed. The latest was %s, %s after the shutdown began.",
			formatCount(int(a.stats.RejectedBy.Closed), "task"), quoteName(name), formatDuration(latest.lastAt-shutdownAt)),
		Advice: "Stop the submitters before the pool is shut down, or pass them the pool that replaced it.",
	}
}

// detectLostErrors ignores shadowed errors, whose caller received another.
func (a *analysis) detectLostErrors() *finding {
	latest, exists := a.lost.getLatest()
	if !exists || a.now-latest.lastAt >= retention {
		return nil
	}
	name := sanitizeName(latest.task.Name())
	lostCount := max(1, a.history.last().totals[lostUnshadowed]) // the event may be newer than the snapshot
	f := &finding{
		Kind: "lost-errors", Level: warning, Title: "Errors lost", Task: name, interval: interval{latest.lastAt, latest.lastAt, eventHoldTime},
		Text:   fmt.Sprintf("No caller received an error of %s. The pool has lost %s so far.", quoteName(name), formatCount(int(lostCount), "error")),
		Advice: "The log has each error. Handle those that you expect inside the task, or use Invoke and check its result.",
	}
	if latest.reason == hooks.ReasonUnread {
		f.Advice = "The log has each error. Call Get on every future, or use Invoke. If they are read late by design, raise WithUnreadAfter."
	}
	return f
}

func (a *analysis) detectRetryStorm() *finding {
	isSustained := func(w window) bool {
		w = w.takeLast(5 * time.Minute)
		return w.getIncrease(retried) >= 45 && w.getFractionOfSubmitted(retried) > 0.45
	}
	hasHighRetryRatio := func(w window) bool { // a batch that was submitted long ago still counts, as it finishes
		return 2*w.getIncrease(retried) > max(w.getIncrease(submitted), w.getIncrease(finished))
	}
	w, recent := a.history.takeLast(30*time.Second), a.history.takeLast(3*time.Second)
	if w.getIncrease(retried) < 15 || !hasHighRetryRatio(w) || !hasHighRetryRatio(recent) {
		if !a.history.hasHeldFor(8*time.Minute, isSustained) {
			return nil
		}
		w = a.history.takeLast(5 * time.Minute)
		recent = w
	}
	f := &finding{
		Kind: "retry-storm", Level: warning, Title: "Retry storm", interval: newEventInterval(recent, retried),
		Text: fmt.Sprintf("In %s, %s failed and were retried, for %s submitted.",
			formatDuration(w.span()), formatCount(int(w.getIncrease(retried)), "attempt"), formatCount(int(w.getIncrease(submitted)), "task")),
		Advice: "A dependency of the tasks is failing, and retries increase its load. " +
			"Mark errors that no retry can fix as Permanent, and increase the back-off or add Paced.",
	}
	if inBackoff := attributeLoad(&hooks.Snapshot{Queued: a.snapshot.Backoff}, unservedCounts{}); inBackoff != nil {
		f.Task = inBackoff.byName.sortNames(countAll)[0]
		f.Text += fmt.Sprintf(" %s has the most tasks between attempts.", quoteName(f.Task))
	}
	return f
}

func (a *analysis) detectWorkerChurn() *finding {
	const minWorkerCount = 9 // the alert's 10 is extrapolated
	w := a.history.takeLast(11 * time.Minute)
	isChurning := func(w window) bool {
		w = w.takeLast(11 * time.Minute)
		return w.getIncrease(reaped) >= minWorkerCount && w.getIncrease(started) >= minWorkerCount
	}
	if a.now < historySpan || !a.history.hasHeldFor(5*time.Minute, isChurning) {
		return nil
	}
	return &finding{
		Kind: "worker-churn", Level: note, Title: "Worker churn", interval: a.newStateInterval(),
		Text: fmt.Sprintf("In %s the pool reaped %s and started %s.",
			formatDuration(w.span()), formatCount(int(w.getIncrease(reaped)), "worker"), formatNumber(w.getIncrease(started))),
		Advice: "Raise the core size, or raise WithKeepAlive above the interval between bursts of tasks.",
	}
}
