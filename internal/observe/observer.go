// Package observe runs functions with hooks. It captures panics, keeps the
// counters and the set of running tasks, and reports stuck tasks, unread errors
// and abandoned batches. It neither starts nor limits anything.
//
// A pool has an [Observer], and shares its mutex with it. Package standalone has one
// with no pool, for functions whose goroutines belong to the user.
package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// An Observer counts and reports what happens to tasks.
type Observer struct {
	// These do not change once AttachPlugins has returned.
	Hooks      HookSet
	source     hooks.Pool
	mu         *monitor.Monitor
	terminated chan struct{}

	// Totals has the settings, the state and the counters, but no gauges. It and
	// the fields below are guarded by mu.
	Totals        hooks.Stats
	isTerminating bool
	executions    list.List[Execution]
	watchdog      watchdog
	unread        unreadErrors
	backlog       futureBacklog

	// openBatches is the batches that no caller waits for yet.
	// Those that stay idle are abandoned, so that every BeforeBatch has its AfterBatch.
	openBatches list.List[Batch]
	batchTimer  monitor.Timer
}

// DefaultSettings returns the defaults of the settings that do not concern workers or the queue.
func DefaultSettings() hooks.Settings {
	return hooks.Settings{MaxDelayed: 1 << 20, MaxPendingRetries: 1 << 20, UnreadAfter: 10 * time.Second, StuckAfter: 5 * time.Minute}
}

// CheckName returns an error if name cannot be that of a pool.
func CheckName(name string) error {
	if name == "" {
		return errors.New("executor: the pool's name is empty; give the name that its metrics and logs should show")
	}
	return nil
}

// Init prepares o. Plugins see source as their pool.
func (o *Observer) Init(mu *monitor.Monitor, source hooks.Pool, settings hooks.Settings) {
	o.mu = mu
	o.source = source
	o.terminated = make(chan struct{})
	o.Totals.Settings = settings
	o.Totals.State = hooks.StateRunning
	o.watchdog.timer.Init(mu, o.checkStuckLocked)
	o.unread.timer.Init(mu, o.reportOverdueLocked)
	o.batchTimer.Init(mu, o.pollBatchesLocked)
	o.Hooks = newHookSet(source, nil)
}

// AttachPlugins installs the hooks of each plugin. If one fails, it calls
// closeLocked, which must lead to TerminateLocked.
func (o *Observer) AttachPlugins(plugins []hooks.Plugin, closeLocked func()) error {
	var attached []hooks.Hooks
	defer func() { // even if Attach panics or calls runtime.Goexit
		// A plugin may use the pool from another goroutine as soon as it has seen it.
		o.mu.Lock()
		defer o.mu.Unlock()
		o.Hooks = newHookSet(o.source, attached)
		if len(attached) < len(plugins) {
			o.Hooks.ShutdownBegan = func(hooks.Stats) {}
			closeLocked()
		}
	}()
	for _, plugin := range plugins {
		h, err := plugin.Attach(o.source)
		if err != nil {
			return fmt.Errorf("attaching %T: %w", plugin, err)
		}
		attached = append(attached, h)
	}
	return nil
}

// SetSettingsLocked changes the settings, and applies them to the errors and tasks that o is timing.
func (o *Observer) SetSettingsLocked(settings hooks.Settings) {
	o.Totals.Settings = settings
	now := o.mu.Now()
	o.reportOverdueLocked(now)
	o.checkStuckLocked(now)
}

// A Rejection is a task that a submit rejects.
type Rejection struct {
	Context context.Context // the submitter's
	Info    hooks.TaskInfo
	Failure hooks.Failure

	IsSaturated bool // the task has just found the pool full

	// IsAfterClose says that the pool was closed before the task was submitted. Termination does not
	// wait for its hooks, or a stream of such tasks could postpone termination forever.
	IsAfterClose bool
}

// RejectAndUnlock counts and reports r, and returns its error. It allocates nothing,
// so that an overload does not amplify itself.
func (o *Observer) RejectAndUnlock(r Rejection) error {
	counters.Rejected.Increment(&o.Totals, r.Failure.Reason)
	if r.IsSaturated {
		o.Totals.Saturated++
	}
	if !r.IsAfterClose {
		o.mu.RetainLocked()
		defer o.mu.Release()
	}
	goroutine.RunSteps(o.mu.Unlock, func() {
		if r.IsSaturated {
			o.Hooks.Saturated(r.Context, r.Info)
		}
	}, func() {
		o.Hooks.Rejected(r.Context, r.Info, r.Failure)
	})
	return r.Failure.Err
}

// GetStatsLocked returns the totals, with the gauges that depend on running tasks' ages.
func (o *Observer) GetStatsLocked(now monitor.Time) hooks.Stats {
	s := o.Totals
	s.Reaped = s.StoppedBy.Idle
	for e := range o.Running() {
		age := e.GetAgeLocked(now)
		s.OldestRunning = max(s.OldestRunning, age.Age)
		if age.Stuck {
			s.Stuck++
		}
	}
	return s
}

// ListRunningLocked returns the running tasks.
func (o *Observer) ListRunningLocked(now monitor.Time) (tasks []hooks.TaskAge) {
	for e := range o.Running() {
		tasks = append(tasks, e.GetAgeLocked(now))
	}
	return tasks
}

// KeepOldest returns the limit oldest of tasks, oldest first.
func KeepOldest(tasks []hooks.TaskAge, limit int) []hooks.TaskAge {
	slices.SortStableFunc(tasks, func(a, b hooks.TaskAge) int { return cmp.Compare(b.Age, a.Age) })
	return tasks[:min(max(limit, 0), len(tasks))]
}

// BeginShutdownLocked records that the pool rejects new tasks.
func (o *Observer) BeginShutdownLocked() {
	o.Totals.State = hooks.StateShuttingDown
	o.mu.DeferLocked(func() { o.Hooks.ShutdownBegan(o.source.Stats()) })
}

// TimeOutShutdownLocked reports what could otherwise be lost, because a shutdown
// has stopped waiting and the process may be about to exit.
func (o *Observer) TimeOutShutdownLocked() {
	if o.isTerminating {
		return
	}
	o.reportAllUnreadLocked()
	o.abandonBatchesLocked(o.mu.Now(), 0)
	o.mu.DeferLocked(func() { o.Hooks.ShutdownTimedOut(o.source.Stats()) })
	o.mu.DeferLocked(o.Hooks.log.Flush)
}

// TerminateLocked makes the last reports, unless a hook call is pending or it
// has made them already. It reports whether it did. No task may be unfinished.
func (o *Observer) TerminateLocked() bool {
	if o.isTerminating || o.mu.HasReferencesLocked() {
		return false
	}
	o.isTerminating = true
	o.mu.StopTimersLocked()
	o.reportAllUnreadLocked()
	o.abandonBatchesLocked(o.mu.Now(), 0)
	o.mu.DeferLocked(func() {
		o.mu.Lock()
		o.Totals.State = hooks.StateTerminated
		o.mu.UnlockUnchanged()
		o.Hooks.Terminated(o.source.Stats())
	})
	o.mu.DeferLocked(o.Hooks.log.Flush)
	o.mu.DeferLocked(func() { close(o.terminated) })
	return true
}

// Terminated returns a channel that is closed when the Terminated hooks have returned.
func (o *Observer) Terminated() <-chan struct{} { return o.terminated }

// IsTerminated reports whether the Terminated hooks have returned.
func (o *Observer) IsTerminated() bool {
	select {
	case <-o.terminated:
		return true
	default:
		return false
	}
}

// ClassifyOutcome returns the outcome of work under ctx that has returned err.
func ClassifyOutcome(ctx context.Context, err error) hooks.Outcome {
	if err == nil {
		return hooks.OutcomeSuccess
	}
	switch isCancellation := errclass.IsCancellation(ctx, err); {
	case isCancellation && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return hooks.OutcomeTimeout
	case isCancellation || errclass.IsServerClosed(err):
		return hooks.OutcomeCanceled
	}
	return hooks.OutcomeError
}
