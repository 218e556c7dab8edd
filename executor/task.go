package executor

import (
	"context"

	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
)

// A Task is a function that takes a context and can fail.
type Task = func(context.Context) error

// An Executor accepts tasks. Code that only submits can accept one instead of a [*Pool].
type Executor interface {
	Execute(context.Context, Task, ...TaskOption) error
}

// The types in this file implement [pool.Function].

type goFunction func()

func (f goFunction) Detach() Task {
	return func(ctx context.Context) error { return f.Call(ctx, true) }
}

func (f goFunction) Call(context.Context, bool) error {
	f()
	return nil
}

type taskFunction Task

func (f taskFunction) Detach() Task                           { return f }
func (f taskFunction) Call(ctx context.Context, _ bool) error { return f(ctx) }

// A call is a task with a result. It is also a [pool.Listener], for a caller that is
// sure to get the error.
type call[T any] struct {
	fn func(context.Context) (T, error)
	Result[T]
}

func (c *call[T]) Call(ctx context.Context, isLast bool) (err error) {
	fn := c.fn
	if isLast {
		c.fn = nil
	}
	c.Value = *new(T) // an attempt that panics must not leave the value of the one before
	c.Value, err = fn(ctx)
	return err
}

func (c *call[T]) Detach() Task {
	fn := c.fn
	return func(ctx context.Context) error {
		_, err := fn(ctx)
		return err
	}
}

func (c *call[T]) ClassifyFailure(f *observe.Failure, _ error) { f.Disposition = observe.Delivered }
func (c *call[T]) Complete(err error, _ bool)                  { c.fn, c.Err = nil, err }

// prepare makes c the task of r.
func (c *call[T]) prepare(r *request, fn func(context.Context) (T, error), listener pool.Listener) {
	c.fn = fn
	r.Function, r.PC, r.Listener = c, observe.GetPC(fn), listener
}
