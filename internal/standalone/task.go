package standalone

import (
	"context"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/observe"
)

// A Task is a function that an [Observer] has accepted. It counts as queued until it is run.
type Task struct {
	observe.Execution
	pendingNode list.Node[Task]
}

// An Admission is the result of the concurrency limit that a function's owner applies.
type Admission uint8

// The admissions.
const (
	Admitted Admission = iota // it starts immediately
	Waiting                   // the limit is reached, and it will start later
	Rejected                  // the limit is reached, and it will not run
)

// Submit counts t, whose Info and Function are set, as a task that was submitted with ctx. Unless
// t is Rejected it then calls start, which must lead to one call of Run. After Close
// it does nothing, and reports false.
func (o *Observer) Submit(ctx context.Context, t *Task, admission Admission, start func()) (isObserved bool) {
	if o.Hooks.HasAfterExecute() {
		t.SubmittedAt = o.mu.Now()
	}
	o.mu.Lock()
	if !o.isOpenLocked() {
		o.mu.UnlockUnchanged()
		return false
	}
	o.Totals.Submitted++
	if admission == Rejected {
		failure := hooks.Failure{Reason: hooks.ReasonFull, Err: o.errFull}
		_ = o.RejectAndUnlock(observe.Rejection{Context: ctx, Info: t.Info, Failure: failure, IsSaturated: true})
		return true
	}
	o.pending.PushBack(t, &t.pendingNode)
	if admission == Waiting {
		o.Totals.Saturated++
	}
	o.mu.UnlockUnchanged()
	defer start() // even if a hook calls runtime.Goexit
	if admission == Waiting {
		o.Hooks.Saturated(ctx, t.Info)
	}
	return true
}

// Run runs t on this goroutine, as [observe.Execution.Run] does.
func (o *Observer) Run(ctx context.Context, t *Task) {
	lease := leases.Acquire()
	t.Mark = lease.Mark
	o.mu.Lock()
	o.pending.Remove(&t.pendingNode)
	o.beginAndUnlock(&t.Execution)
	o.runAndFinish(&t.Execution, lease, func() { t.Run(ctx) })
}
