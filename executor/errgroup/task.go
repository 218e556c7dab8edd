package errgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/standalone"
)

// A function is a user's function in either of its forms.
type function struct {
	plain       func() error
	withContext func(context.Context) error
}

func (f function) call(ctx context.Context) error {
	if f.withContext != nil {
		return f.withContext(ctx)
	}
	return f.plain()
}

func (f function) getPC() uintptr {
	if f.withContext != nil {
		return observe.GetPC(f.withContext)
	}
	return observe.GetPC(f.plain)
}

// A task is one observed function of a group. It implements [observe.Function].
type task struct {
	observed standalone.Task
	observer *standalone.Observer
	group    *Group
	function function

	hasReturned  bool
	isFirstError bool
	panicErr     *hooks.PanicError // if it did not return
}

// submitObserved reports false, and does nothing, if o has been stopped.
func (g *Group) submitObserved(ctx context.Context, o *standalone.Observer, f function, admission standalone.Admission) bool {
	t := &task{observer: o, group: g, function: f}
	t.observed.Info.PC, t.observed.Function = f.getPC(), t
	return o.Submit(ctx, &t.observed, admission, func() {
		g.batch.unfinishedCount.Add(1)
		g.acquirePermit(admission)
		go t.run(ctx)
	})
}

// run is the body of the function's goroutine.
func (t *task) run(ctx context.Context) {
	goroutine.GrowStack()
	defer t.finish() // even if a hook calls runtime.Goexit
	t.observer.Run(ctx, &t.observed)
}

func (t *task) finish() {
	if t.panicErr != nil && t.panicErr.Value != nil {
		// The observer has unwound the original stack, so include it in the panic value.
		panic(fmt.Sprintf("%v\n\n%s", t.panicErr.Value, t.panicErr.Stack))
	}
	t.group.batch.unfinishedCount.Add(-1)
	t.group.releasePermit()
}

func (t *task) Call(ctx context.Context) error {
	f := t.function
	t.function = function{} // the goroutineleak profile needs it unreachable from the observer
	err := f.call(ctx)
	t.hasReturned = true
	t.isFirstError = err != nil && t.group.err.Record(err)
	return err
}

func (t *task) ClassifyFailure(_ context.Context, f *observe.Failure) {
	g := t.group
	if !t.hasReturned { // so no call of Wait returns the error
		t.panicErr, _ = errors.AsType[*hooks.PanicError](f.Err)
		f.Disposition = observe.Unhandled
		return
	}
	if t.isFirstError {
		g.cancelContext(f.Err) // after classification, or f.Err would count as a cancellation
	}
	if f.Outcome == hooks.OutcomeError && g.parent == nil {
		f.Outcome = observe.ClassifyOutcome(g.getOutcomeContext(), f.Err)
	}
	f.IsRequested = f.Outcome == hooks.OutcomeCanceled || f.Outcome == hooks.OutcomeTimeout
	g.err.Classify(cmp.Or(g.parent, context.Background()), &t.observer.Observer, f, t.isFirstError, &g.batch)
}

func (*task) RecordReturn() {}
