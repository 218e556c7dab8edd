package standalone

import (
	"context"
	"errors"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/observe"
)

// Options are the settings of a call, or of each iteration of a loop.
type Options struct {
	Name    string
	Timeout time.Duration // zero if there is none
}

// An execution runs functions on the user's goroutine, one at a time, and propagates
// panics. It implements [observe.Function].
type execution struct {
	observe.Execution

	// Only the goroutine that runs the function accesses these.
	function    func(context.Context) error
	context     *taskContext
	hasReturned bool
	returnedErr error
}

func acquireExecution(options Options, pc uintptr) *goroutine.Lease[execution] {
	lease := leases.Acquire()
	e := lease.Value
	e.Function, e.Mark, e.Timeout, e.SubmittedAt = e, lease.Mark, options.Timeout, 0
	e.Info = hooks.TaskInfo{Label: options.Name, PC: pc}
	return lease
}

// Call runs function as a task, on this goroutine, and returns its error. After Close
// it only calls function.
func (o *Observer) Call(ctx context.Context, function func(context.Context) error, options Options) (err error) {
	lease := acquireExecution(options, observe.GetPC(function))
	e, c := lease.Value, newTaskContext(ctx)
	o.mu.Lock()
	if !o.isOpenLocked() {
		o.mu.UnlockUnchanged()
		defer leases.Release(lease) // whose mark is on no stack
		return e.run(c, function, false)
	}
	o.Totals.Submitted++
	o.beginAndUnlock(&e.Execution)
	o.runAndFinish(&e.Execution, lease, func() { err = e.run(c, function, true) })
	return err
}

// run calls function and returns its error. If isObserved, e must have begun.
func (e *execution) run(c *taskContext, function func(context.Context) error, isObserved bool) error {
	if e.Timeout != 0 {
		var cancel context.CancelFunc
		c.Context, cancel = context.WithTimeout(c.Context, e.Timeout)
		defer cancel()
	}
	if !isObserved {
		return function(c)
	}
	e.function, e.context, e.hasReturned = function, c, false
	e.Run(c)
	err := e.returnedErr
	e.context, e.returnedErr = nil, nil
	return err
}

// Call implements [observe.Function].
func (e *execution) Call(ctx context.Context) error {
	function := e.function
	e.function = nil // the goroutineleak profile needs it unreachable from the observer
	err := function(ctx)
	e.hasReturned, e.returnedErr = true, err
	if recorded := e.context.recordedErr.Load(); recorded != nil && err == nil {
		return *recorded
	}
	return err
}

// ClassifyFailure implements [observe.Function].
//
// It resumes a panic. Doing so after Run has returned would be simpler, but the frames that
// panicked are unwound by then, so a crash or the user's recover would not show them. The
// hooks are still called, as later steps of a [goroutine.RunSteps].
func (e *execution) ClassifyFailure(_ context.Context, f *observe.Failure) {
	if e.hasReturned {
		f.Disposition = observe.Delivered
		return
	}
	f.Disposition = observe.Unhandled
	if panicErr, _ := errors.AsType[*hooks.PanicError](f.Err); !f.Exited {
		panic(panicErr.Value)
	}
}

// RecordReturn implements [observe.Function].
func (*execution) RecordReturn() {}
