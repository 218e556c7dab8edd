package standalone

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/galley/galley/internal/taskctx"
)

// A taskContext is the context of one call or one iteration. It is never reused, so that
// a goroutine which outlives an iteration cannot record an error for the next.
type taskContext struct {
	context.Context // derived from base
	base            valuesContext
	recordedErr     atomic.Pointer[error]
}

var _ taskctx.Overlay = (*taskContext)(nil)

type taskContextKey struct{}

// newTaskContext returns a context with the values and the cancellation of ctx.
func newTaskContext(ctx context.Context) *taskContext {
	return &taskContext{Context: ctx, base: valuesContext{ctx}}
}

// newDetachedContext returns a context with only the values of ctx.
func newDetachedContext(ctx context.Context) *taskContext {
	c := newTaskContext(ctx)
	c.Context = &c.base
	return c
}

// Value implements [context.Context].
func (c *taskContext) Value(key any) any {
	if _, isOwnKey := key.(taskContextKey); isOwnKey {
		return c
	}
	return c.Context.Value(key)
}

// String implements [fmt.Stringer].
func (*taskContext) String() string { return "instrument.TaskContext" }

// Base implements [taskctx.Overlay].
func (c *taskContext) Base() context.Context { return c.base.Context }

// Rebase implements [taskctx.Overlay]. c has no value that a further task should inherit.
func (*taskContext) Rebase(base context.Context) context.Context { return base }

// RecordError fails the task from whose context ctx is derived, unless that has
// returned or recorded an error already. It does nothing if there is no such task.
func RecordError(ctx context.Context, err error) {
	if c, ok := ctx.Value(taskContextKey{}).(*taskContext); ok {
		c.recordedErr.CompareAndSwap(nil, new(err))
	}
}

// A valuesContext is [context.WithoutCancel] with no allocation of its own.
type valuesContext struct{ context.Context }

func (*valuesContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*valuesContext) Done() <-chan struct{}       { return nil }
func (*valuesContext) Err() error                  { return nil }
