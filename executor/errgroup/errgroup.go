// Package errgroup is an observable replacement for golang.org/x/sync/errgroup. A program
// behaves the same after changing the import path.
//
// Call [Observe] once, in main. After that, plugins receive each group as a batch and each of
// its functions as a task. The errors after a group's first, which the original discards, are
// reported as lost. Without Observe the package reports nothing.
//
// [WithName], [Group.GoContext] and [Group.TryGoContext] are additions, which make traces
// easier to read.
package errgroup

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/standalone"
)

// A Group runs functions in goroutines of their own and waits for them.
// The zero Group is ready for use, has no limit and cancels nothing.
// A Group must not be copied after first use.
type Group struct {
	// These are nil in a zero Group.
	ctx    context.Context
	parent context.Context
	cancel context.CancelCauseFunc

	semaphore chan struct{} // holds a value for each running function; nil if there is no limit
	running   sync.WaitGroup
	err       observe.GroupError
	batch     batchState
}

// WithContext returns a Group and a context derived from ctx. The context is
// canceled when a function first returns an error, which is then its cause, or
// when Wait returns.
//
// If the process is being observed, the context has the group's span, which is
// named after the function that called WithContext.
func WithContext(ctx context.Context) (*Group, context.Context) { return newGroup(ctx, "") }

// WithName is [WithContext] for a group whose span has the given name.
func WithName(ctx context.Context, name string) (*Group, context.Context) { return newGroup(ctx, name) }

func newGroup(ctx context.Context, name string) (*Group, context.Context) {
	g := &Group{parent: ctx}
	if o := currentObserver.Load(); o != nil && ctx != nil {
		ctx = g.batch.begin(ctx, o, name, 2)
	}
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	return g, g.ctx
}

// Go runs f in a new goroutine, even if the group's context is done. It first
// waits until the group is below its limit. A panic in f crashes the process.
func (g *Group) Go(f func() error) { g.start(function{plain: f}, standalone.Waiting) }

// TryGo is like Go, but returns false instead of waiting.
func (g *Group) TryGo(f func() error) bool { return g.start(function{plain: f}, standalone.Rejected) }

// GoContext is like Go, but passes f the context of its task. That context is canceled with
// the group's and has the task's span, so the spans that f starts are its children.
func (g *Group) GoContext(f func(context.Context) error) {
	g.start(function{withContext: f}, standalone.Waiting)
}

// TryGoContext is like GoContext, but returns false instead of waiting.
func (g *Group) TryGoContext(f func(context.Context) error) bool {
	return g.start(function{withContext: f}, standalone.Rejected)
}

// Wait waits for every function, and returns the first error that one returned.
func (g *Group) Wait() error {
	g.err.BeginWait()
	g.batch.getObserved().BeginWait()
	g.running.Wait()
	err := g.err.EndWait()
	g.cancelContext(err)
	g.batch.getObserved().End(g.getOutcomeContext(), err)
	return err
}

// SetLimit limits the group to n concurrent functions; a negative n means no limit.
// It must not be called while any are running.
func (g *Group) SetLimit(n int) {
	switch running := len(g.semaphore); {
	case n < 0:
		g.semaphore = nil
	case running > 0:
		panic(fmt.Errorf("errgroup: SetLimit was called while %d of the group's functions were running", running))
	default:
		g.semaphore = make(chan struct{}, n)
	}
}

// start starts f and reports true, unless the group is at its limit and ifFull is Rejected.
func (g *Group) start(f function, ifFull standalone.Admission) bool {
	o := currentObserver.Load()
	var ctx context.Context
	if o != nil {
		ctx = g.getTaskContext(o) // before acquiring a permit, which runtime.Goexit in a hook would leak
	}
	admission := standalone.Admitted
	if g.semaphore != nil {
		select {
		case g.semaphore <- struct{}{}:
		default:
			admission = ifFull
		}
	}
	isObserved := o != nil && g.submitObserved(ctx, o, f, admission)
	if !isObserved && admission != standalone.Rejected {
		g.acquirePermit(admission)
		go func() {
			defer g.releasePermit()
			if err := f.call(cmp.Or(g.ctx, context.Background())); err != nil && g.err.Record(err) {
				g.cancelContext(err)
			}
		}()
	}
	return admission != standalone.Rejected
}

// acquirePermit counts a function as running, once it has a permit.
func (g *Group) acquirePermit(admission standalone.Admission) {
	if admission == standalone.Waiting {
		g.semaphore <- struct{}{}
	}
	g.running.Add(1)
}

func (g *Group) releasePermit() {
	if g.semaphore != nil {
		<-g.semaphore
	}
	g.running.Done()
}

func (g *Group) cancelContext(cause error) {
	if g.cancel != nil {
		g.cancel(cause)
	}
}
