package executor

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/galley/galley/hooks"
)

// A Completion yields futures in order of completion.
// Its methods may be called from any goroutine.
type Completion[T any] struct {
	batch completionBatch
}

type completionBatch struct {
	batch
	loopCount atomic.Int32 // over All
}

// GetActivityLocked implements [observe.Activity].
func (b *completionBatch) GetActivityLocked() (callCount uint64, isBusy bool) {
	callCount, isBusy = b.batch.GetActivityLocked()
	return callCount, isBusy || b.loopCount.Load() > 0
}

// NewCompletion returns an empty Completion, whose tasks are [Attached] to ctx.
// Each task's context ends when it returns.
func NewCompletion[T any](ctx context.Context, p *Pool) *Completion[T] {
	c := new(Completion[T])
	if ctx == nil { // which Submit reports
		c.batch.pool = p
		c.batch.Init(context.Background(), &p.core, hooks.BatchCompletion)
		return c
	}
	c.batch.begin(ctx, p, p.describeBatch(hooks.BatchCompletion), &c.batch)
	return c
}

// Submit is like the function [Submit], but waits for a queue slot under every policy.
func (c *Completion[T]) Submit(fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	var r request
	c.batch.setMember(&r)
	return submitFuture(r.Context, c.batch.pool, &r, fn, opts)
}

// All yields each future once, when it is done, and ends when none is outstanding. The
// loop may submit more. Breaking out of it cancels nothing, and a later loop yields the
// remaining futures. Yielding a future does not count as reading its error. A loop in
// one of the pool's own tasks may run a member in its slot, and yields nothing meanwhile.
func (c *Completion[T]) All() iter.Seq[*Future[T]] {
	return func(yield func(*Future[T]) bool) {
		b := &c.batch
		b.loopCount.Add(1)
		defer b.loopCount.Add(-1)
		for h := b.WaitNext(); h != nil; h = b.WaitNext() {
			if !yield((*Future[T])(h.Listener().(*futureCall[T]))) {
				return
			}
		}
		b.Parent.Release()
		b.observed.BeginWait()
		b.observed.End(b.Context(), nil)
	}
}
