package executor

import (
	"context"
	"errors"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
)

// Match these errors with [errors.Is]. The pool never adds one of them to the error of a
// task that has run, but a task may return one itself, as from a nested submit.
var (
	// ErrFull reports that a task did not run because the pool had no capacity. If a
	// context ended the wait for capacity, the error also matches that context's error and
	// cause. The error of a task that was shed, or expired in the queue, matches both
	// ErrFull and ErrDropped.
	ErrFull = errFull

	// ErrClosed reports that a task was rejected because the pool has been shut down, or
	// its [Group] has ended.
	ErrClosed = errClosed

	// ErrDropped is the result of a task that was accepted and never started. If a caller
	// canceled it, the error also matches [context.Canceled], or the error and cause of its
	// attached context.
	ErrDropped = errDropped
)

// A PanicError is the error of a task that panicked or called [runtime.Goexit].
// Find it with [errors.As] and a *PanicError.
type PanicError = hooks.PanicError

var (
	errFull, errClosed, errDropped = errclass.ErrFull, errclass.ErrClosed, errclass.ErrDropped

	errNilTask    = errors.New("the task's function is nil")
	errNilContext = errors.New("the context is nil; use context.Background")
)

func (p *Pool) checkArguments(ctx context.Context, isFunctionNil bool) error {
	switch {
	case isFunctionNil:
		return p.core.WrapError(errNilTask)
	case ctx == nil:
		return p.core.WrapError(errNilContext)
	}
	return nil
}
