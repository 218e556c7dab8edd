package executor

import (
	"context"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/observe"
)

// A Group is a set of tasks on a shared pool. The first error cancels their context,
// and is its [context.Cause]. The context also ends when Wait returns, as an errgroup's
// does. A Group's methods may be called from any goroutine, and its tasks may call Go.
type Group struct {
	batch groupBatch
}

// A groupBatch is the listener of all of its members.
type groupBatch struct {
	batch
	callerCtx context.Context // by which Wait classifies its error
	err       observe.GroupError
}

// NewGroup returns an empty group, whose tasks are [Attached] to ctx.
// Call [Group.Wait] to end it. If ctx is nil, Wait returns an error.
func NewGroup(ctx context.Context, p *Pool) *Group {
	g := new(Group)
	err := p.checkArguments(ctx, false)
	if err != nil {
		ctx = context.Background()
	}
	g.batch.callerCtx = ctx
	g.batch.begin(ctx, p, p.describeBatch(hooks.BatchGroup), &g.batch)
	if err != nil {
		g.batch.fail(err)
	}
	return g
}

// Go submits fn, and waits for a queue slot under every policy. A rejection or drop
// counts as fn's error. After the group has failed, Go submits nothing. After Wait has
// returned, it rejects fn with [ErrClosed].
func (g *Group) Go(fn Task, opts ...TaskOption) {
	b := &g.batch
	var r request
	r.Function, r.PC, r.Listener = taskFunction(fn), observe.GetPC(fn), b
	err := b.pool.parseRequest(b.Context(), fn == nil, opts, &r)
	if err == nil {
		err = b.submit(&r)
	}
	if err != nil {
		b.fail(err)
	}
}

// Wait waits until every task has returned or been dropped, ends the group, and
// returns the first error. Later errors are reported as lost with the reason
// shadowed, unless they only report the cancellation. Some of the tasks may run
// on the calling goroutine, as with [Invoke].
func (g *Group) Wait() (err error) {
	b := &g.batch
	b.err.BeginWait()
	b.observed.BeginWait()
	defer func() { // even if a task calls runtime.Goexit on this goroutine
		err = b.err.EndWait()
		b.observed.End(b.callerCtx, err)
	}()
	b.Close(true)
	return nil
}

// fail reports whether err is the first error, which cancels the members.
func (b *groupBatch) fail(err error) (isFirst bool) {
	isFirst = b.err.Record(err)
	if isFirst {
		b.Parent.Cancel(err)
	}
	return isFirst
}

func (b *groupBatch) ClassifyFailure(f *observe.Failure, err error) {
	b.err.Classify(b.Context(), b.pool.core.Observer(), f, b.fail(err), b)
}

func (b *groupBatch) Complete(err error, wasDropped bool) {
	if wasDropped {
		b.fail(err)
	}
}
