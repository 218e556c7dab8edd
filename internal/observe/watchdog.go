package observe

import (
	"cmp"
	"context"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/monitor"
)

// A watchdog reports the tasks that run for too long.
//
// Reading the clock would double the cost of an empty task, so an execution does it
// only for hooks and timeouts. Instead the watchdog checks soon after any task has
// begun, and takes the time of that check as the start time of those that have recorded none.
type watchdog struct {
	timer            monitor.Timer
	isCheckScheduled bool // for the tasks that have begun since the last check
	isReporting      bool // a goroutine is waiting for the rate limit on reading stacks
}

// timeoutGrace is how long a task may exceed its timeout.
const timeoutGrace = 10 * time.Second

func (o *Observer) scheduleStuckCheckLocked() {
	o.watchdog.isCheckScheduled = true
	if stuckAfter := o.Totals.Settings.StuckAfter; stuckAfter > 0 {
		o.watchdog.timer.ScheduleLocked(o.mu.Now().Add(min(time.Second, stuckAfter/10)))
	}
}

// getStuckTimeLocked returns the time at which e is stuck, or zero if that is never or not known.
func (e *Execution) getStuckTimeLocked(startedAt monitor.Time) monitor.Time {
	stuckAfter := e.observer.Totals.Settings.StuckAfter
	switch {
	case stuckAfter == 0 || startedAt == 0:
		return 0
	case e.Timeout != 0:
		return startedAt.Add(max(0, e.Timeout)).Add(timeoutGrace)
	}
	return startedAt.Add(stuckAfter)
}

// GetAgeLocked describes e, which is running.
func (e *Execution) GetAgeLocked(now monitor.Time) hooks.TaskAge {
	e.mu.Lock()
	defer e.mu.Unlock()
	stuckAt := e.getStuckTimeLocked(e.startedAt)
	age := hooks.TaskAge{Task: e.Info, Age: now.Since(e.startedAt), Stuck: stuckAt != 0 && stuckAt <= now, StackID: uint(e.Mark)}
	if name := e.AwaitedPool.Load(); name != nil {
		age.AwaitedPool = *name
	}
	return age
}

// checkStuckLocked schedules the timer for the next task that will be stuck, and
// starts a report of those that are stuck now.
func (o *Observer) checkStuckLocked(now monitor.Time) {
	w := &o.watchdog
	w.isCheckScheduled = false
	if o.Totals.Settings.StuckAfter == 0 {
		return
	}
	for e := range o.Running() {
		e.mu.Lock()
		e.startedAt = cmp.Or(e.startedAt, now)
		stuckAt := e.getStuckTimeLocked(e.startedAt)
		e.mu.Unlock()
		switch {
		case e.isReportedStuck:
		case stuckAt > now:
			w.timer.ScheduleLocked(stuckAt)
		case !w.isReporting:
			w.isReporting = true
			o.mu.GoLocked(o.reportStuck)
		}
	}
}

// reportStuck calls the hooks for all tasks that are stuck by the time that stacks
// may be read, and are still running once they have been.
func (o *Observer) reportStuck() {
	selected := map[*Execution]bool{}
	stacks := goroutine.Stacks(func() (marks []goroutine.Mark) {
		o.mu.Lock()
		defer o.mu.UnlockUnchanged()
		o.watchdog.isReporting = false
		now := o.mu.Now()
		for e := range o.Running() {
			if !e.isReportedStuck && e.GetAgeLocked(now).Stuck {
				e.isReportedStuck = true
				selected[e] = true
				marks = append(marks, e.Mark)
			}
		}
		return marks
	})

	o.mu.Lock()
	defer o.mu.Unlock()
	now := o.mu.Now()
	for e := range o.Running() {
		if !selected[e] || !e.isReportedStuck {
			continue
		}
		age, stack := e.GetAgeLocked(now), stacks[e.Mark]
		e.mu.Lock()
		ctx := cmp.Or(e.stuckCtx, context.Background())
		e.mu.Unlock()
		o.mu.DeferLocked(func() { o.Hooks.Stuck(ctx, age.Task, hooks.Stall{Ran: age.Age, Stack: stack}) })
	}
}
