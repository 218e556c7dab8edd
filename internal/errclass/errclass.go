// Package errclass distinguishes errors that only report a cancellation from those that report
// a failure, and defines the errors that all of Galley's packages return.
//
// The methods of users' errors may panic, as those of a nil pointer do. The
// functions here recover, and then return what they would for an ordinary failure.
package errclass

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Package executor exports and documents these.
var (
	ErrFull    = errors.New("pool is full")
	ErrClosed  = errors.New("pool is closed")
	ErrDropped = errors.New("task was dropped")
)

// WithPoolName returns err with the name of a pool before its message.
func WithPoolName(name string, err error) error { return Wrap(err, "executor %[2]q: %[1]v", name) }

// Wrap returns an error that wraps err, and whose message is format applied to err and text. Unlike
// fmt.Errorf, it and [Chain] call no method of a user's error, which could be slow or take a lock.
func Wrap(err error, format, text string) error { return &wrapError{err, format, text} }

type wrapError struct {
	err          error
	format, text string
}

func (e *wrapError) Error() string { return fmt.Sprintf(e.format, e.err, e.text) }
func (e *wrapError) Unwrap() error { return e.err }

// Chain returns an error that wraps both, with the message "first: second".
func Chain(first, second error) error { return &chainError{first: first, second: second} }

// A RetryHint is an error that says whether and when to retry.
type RetryHint struct {
	Err         error
	IsPermanent bool
	Delay       time.Duration
}

func (h *RetryHint) Error() string { return h.Err.Error() }
func (h *RetryHint) Unwrap() error { return h.Err }

// IsCancellation reports whether ctx is done and err reports that, and is not joined to a failure.
func IsCancellation(ctx context.Context, err error) bool {
	if ctx.Err() == nil {
		return false
	}
	defer func() { _ = recover() }()
	return matchesOnlyCancellation(err, ctx.Err(), context.Cause(ctx))
}

// joinType is the type of errors.Join's result. Unlike an error with several %w,
// which describes one failure, it lists separate ones.
var joinType = reflect.TypeOf(errors.Join(context.Canceled))

func matchesOnlyCancellation(err, contextErr, cause error) bool {
	inner := err
	for inner != nil && reflect.TypeOf(inner) != joinType {
		inner = errors.Unwrap(inner)
	}
	if joined, ok := inner.(interface{ Unwrap() []error }); ok && !errors.Is(cause, inner) {
		return allMatch(joined.Unwrap(), func(part error) bool { return matchesOnlyCancellation(part, contextErr, cause) })
	}
	return errors.Is(err, contextErr) || errors.Is(err, cause) || IsServerClosed(err) ||
		err != nil && containsOnEveryLine(err.Error(), contextErr.Error())
}

// IsPureCancellation reports whether every error that err wraps is a cancellation.
// [IsCancellation] also accepts one such as fmt.Errorf("%w (after %w)", diskFull, ctx.Err()).
// If ctx is not done, err is assumed to come from another context that is canceled.
func IsPureCancellation(ctx context.Context, err error) bool {
	defer func() { _ = recover() }()
	return wrapsOnlyCancellation(err, cmp.Or(ctx.Err(), context.Canceled), context.Cause(ctx))
}

func wrapsOnlyCancellation(err, contextErr, cause error) bool {
	root := unwrapAll(err)
	if multiple, ok := root.(interface{ Unwrap() []error }); ok && !errors.Is(cause, root) {
		if e, ok := multiple.(*chainError); ok {
			cause = cmp.Or(e.cause, cause)
		}
		return allMatch(multiple.Unwrap(), func(part error) bool { return wrapsOnlyCancellation(part, contextErr, cause) })
	}
	// A pool adds ErrDropped or ErrFull to the error of a context that ends while a task waits.
	return Matches(err, contextErr, cause, ErrDropped, ErrFull) || matchesOnlyCancellation(root, contextErr, cause)
}

// A chainError is a result of [Chain] or of [WithCause]. The latter keeps the cause, since
// the task that returns it may have another context.
type chainError struct {
	first, second, cause error
}

func (e *chainError) Error() string   { return fmt.Sprintf("%v: %v", e.first, e.second) }
func (e *chainError) Unwrap() []error { return []error{e.first, e.second} }

// allMatch is false for an empty list: an error that wraps nothing is itself a failure.
func allMatch(errs []error, matches func(error) bool) bool {
	return len(errs) > 0 && !slices.ContainsFunc(errs, func(err error) bool { return !matches(err) })
}

// containsOnEveryLine finds a cancellation in an error that has kept only its text,
// as gRPC's errors and those made with %v have. Each line may be a separate failure.
func containsOnEveryLine(message, text string) bool {
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		if !strings.Contains(line, text) {
			return false
		}
	}
	return true
}

// IsDuplicate reports whether err has the message of first, or the same root cause.
func IsDuplicate(err, first error) bool {
	defer func() { _ = recover() }()
	return errors.Is(err, unwrapAll(first)) || err.Error() == first.Error()
}

// ContextError returns an error that matches both the error and the cause of
// ctx, which is done.
func ContextError(ctx context.Context) error { return WithCause(ctx, ctx.Err()) }

// WithCause wraps err, which reports that ctx is done, so that it matches both the
// error and the cause of ctx. If it matches both already, or neither, it is
// returned unchanged.
func WithCause(ctx context.Context, err error) (result error) {
	result = err
	defer func() { _ = recover() }()
	switch cause := context.Cause(ctx); {
	case cause == nil || errors.Is(err, cause) && errors.Is(err, ctx.Err()):
	case !errors.Is(err, cause) && !errors.Is(err, ctx.Err()): // it has only the text
	case errors.Is(err, cause):
		return &chainError{ctx.Err(), err, cause}
	case errors.Is(cause, err) && errors.Is(cause, ctx.Err()):
		return cause
	default:
		return &chainError{err, cause, cause}
	}
	return err
}

// WithCauseExceptNotExecuted is [WithCause] for the error of a task that has run or may yet run. It leaves
// out a cause that matches ErrFull, ErrDropped or ErrClosed, since those mean that a task never ran.
func WithCauseExceptNotExecuted(ctx context.Context, err error) error {
	if Matches(context.Cause(ctx), ErrFull, ErrDropped, ErrClosed) {
		return err
	}
	return WithCause(ctx, err)
}

// Matches reports whether [errors.Is] is true for err and any of targets.
func Matches(err error, targets ...error) bool {
	defer func() { _ = recover() }()
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// IsServerClosed reports whether err is what a server's Serve method returns after shutdown.
// It compares the message, so that a program with no server need not link one.
func IsServerClosed(err error) bool {
	defer func() { _ = recover() }()
	root := unwrapAll(err)
	if multiple, ok := root.(interface{ Unwrap() []error }); ok {
		return allMatch(multiple.Unwrap(), IsServerClosed)
	}
	message := root.Error()
	return message == "http: Server closed" || message == "grpc: the server has been stopped"
}

func unwrapAll(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
