package executor

import (
	"context"

	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
)

// A Future holds the result of a task. Its methods may be called from any goroutine.
//
// When a future is done, the task has returned or been dropped, its hooks have run, and
// its slot is free.
type Future[T any] struct {
	call   call[T]
	handle pool.Handle
}

// A futureCall is a future as a [pool.Listener]. Its error is lost unless a caller reads it.
type futureCall[T any] Future[T]

// read returns the result of a call that is done, for handing to a caller.
func (c *futureCall[T]) read() (T, error) {
	c.handle.MarkRead()
	return c.call.Value, c.call.Err
}

func (c *futureCall[T]) Complete(err error, wasDropped bool) { c.call.Complete(err, wasDropped) }

func (c *futureCall[T]) ClassifyFailure(f *observe.Failure, _ error) {
	c.handle.SetUnread(f, true)
}

// A Result is what a task returned.
type Result[T any] struct {
	Value T
	Err   error
}

// A FutureState is the state of a future's task.
type FutureState string

// The states of a [Future]. The last three are final.
const (
	Pending   FutureState = "pending" // delayed or queued
	Running   FutureState = "running"
	Succeeded FutureState = "succeeded"
	Failed    FutureState = "failed"
	Dropped   FutureState = "dropped"
)

// Get waits for the task and returns its result. The error is a [*PanicError] if the
// task panicked, and matches [ErrDropped] if it never ran. If ctx is done first, Get
// returns ctx's error, and the task is unaffected.
//
// If a task of the same pool calls Get and no worker is free, Get runs the unstarted
// task to completion in the caller's slot. If ctx has a deadline that the calling task
// does not, Get does that only when every running task is waiting for the pool, or when
// its caller keeps polling while the pool has made no progress for 30 seconds.
//
// In a cycle of keys, Get may return an error and leave the task waiting; see [Limit].
func (f *Future[T]) Get(ctx context.Context) (T, error) {
	var zero T
	if ctx == nil {
		return zero, f.handle.Pool().WrapError(errNilContext)
	}
	if err := f.handle.WaitCancelable(ctx); err != nil {
		return zero, err
	}
	return (*futureCall[T])(f).read()
}

// Result is a non-blocking [Future.Get]. It reports false if the future is not done.
func (f *Future[T]) Result() (Result[T], bool) {
	// The channel of Done is closed under the pool's mutex, just before IsDone is set.
	if !f.handle.IsDone() {
		if _, isDone := f.handle.GetStatus(); !isDone {
			return Result[T]{}, false
		}
	}
	value, err := (*futureCall[T])(f).read()
	return Result[T]{value, err}, true
}

// State returns the task's state. It does not count as reading an error.
func (f *Future[T]) State() FutureState {
	switch hasStarted, isDone := f.handle.GetStatus(); {
	case !isDone && !hasStarted:
		return Pending
	case !isDone:
		return Running
	case !hasStarted:
		return Dropped
	case f.call.Err != nil:
		return Failed
	}
	return Succeeded
}

// Done returns a channel that is closed when the future is done.
// Waiting on it does not count as reading an error.
func (f *Future[T]) Done() <-chan struct{} { return f.handle.Done() }

// Cancel drops the task if it has not started, which frees its slot at once, and
// reports whether the task will never start. Otherwise it cancels the task's context,
// and the future is done when the task returns. A task between attempts fails at once,
// with an error that matches its last error and [context.Canceled].
func (f *Future[T]) Cancel() bool { return f.handle.Cancel() }
