package errgroup

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/standalone"
	"github.com/galley/galley/internal/taskctx"
)

// A batchState is the part of a Group that only observation uses.
type batchState struct {
	callCount       atomic.Uint32
	unfinishedCount atomic.Int32

	beginMu sync.Mutex // so that concurrent calls of Go begin one batch
	current atomic.Pointer[batch]
}

// A batch is a group from its beginning to a return of Wait.
type batch struct {
	observed *observe.Batch
	ctx      context.Context
}

// GetActivityLocked implements [observe.Activity].
func (s *batchState) GetActivityLocked() (callCount uint64, isBusy bool) {
	return uint64(s.callCount.Load()), s.unfinishedCount.Load() > 0
}

// begin returns the context of the current batch. If there is none, it begins one for
// a caller, which skip selects as it does for runtime.Caller.
func (s *batchState) begin(ctx context.Context, o *standalone.Observer, name string, skip int) context.Context {
	if b := s.current.Load(); b != nil && !b.observed.HasEnded() {
		return b.ctx
	}
	s.beginMu.Lock()
	defer s.beginMu.Unlock()
	b := s.current.Load()
	if b == nil || b.observed.HasEnded() {
		info := o.DescribeBatch(hooks.BatchGroup, skip+1)
		info.Label = name
		b = new(batch)
		b.ctx, b.observed = o.BeginBatch(ctx, info, s)
		s.current.Store(b)
	}
	return b.ctx
}

// getObserved returns nil if no batch has begun.
func (s *batchState) getObserved() *observe.Batch {
	if b := s.current.Load(); b != nil {
		return b.observed
	}
	return nil
}

// getTaskContext counts a call that starts a function, and returns the context for
// its task. A zero Group begins a batch with its first function.
func (g *Group) getTaskContext(o *standalone.Observer) context.Context {
	g.batch.callCount.Add(1)
	if g.ctx != nil {
		return g.ctx
	}
	return g.batch.begin(context.Background(), o, "", 3)
}

// getOutcomeContext returns the context that distinguishes a cancellation from a failure. The
// contexts of a zero Group's functions are unknown, so only their errors are examined.
func (g *Group) getOutcomeContext() context.Context {
	if g.parent == nil {
		return taskctx.Canceled()
	}
	return g.parent
}
