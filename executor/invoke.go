package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/taskctx"
)

// InvokeAll runs every function and returns their results in the order of fns. The
// error joins all of their errors. A failure does not cancel the other functions.
//
// The functions are [Attached] to ctx and wait for a queue slot under every policy, so
// their number may exceed the queue's capacity. The error of one that never ran is its
// rejection or drop. InvokeAll returns only when every function that started has
// returned. Some may run on the calling goroutine, as with [Invoke].
func InvokeAll[T any](ctx context.Context, p *Pool, fns []func(context.Context) (T, error), opts ...TaskOption) (results []Result[T], err error) {
	var r request
	if err := p.parseRequest(ctx, containsNil(fns), opts, &r); err != nil {
		return nil, err
	}
	calls, results := make([]call[T], len(fns)), make([]Result[T], len(fns))
	var b batch
	b.begin(ctx, p, p.describeBatch(hooks.BatchAll), nil)
	defer func() { b.observed.End(ctx, err) }()
	for i, fn := range fns {
		calls[i].prepare(&r, fn, &calls[i])
		results[i].Err = b.submit(&r)
	}
	b.Close(true)

	var errs []error
	for i := range results {
		results[i] = Result[T]{calls[i].Value, cmp.Or(results[i].Err, calls[i].Err)}
		if results[i].Err != nil {
			errs = append(errs, results[i].Err)
		}
	}
	return results, errors.Join(errs...)
}

func containsNil[T any](fns []func(context.Context) (T, error)) bool {
	return slices.ContainsFunc(fns, func(fn func(context.Context) (T, error)) bool { return fn == nil })
}

// InvokeAny runs the functions until one succeeds, cancels the rest, and returns
// that one's value. If none succeeds, the error joins all of their errors;
// otherwise those are not reported as lost. Each function's context ends when it
// returns, and none runs on the calling goroutine. Otherwise InvokeAny is like [InvokeAll].
//
// An empty list of functions is an error.
func InvokeAny[T any](ctx context.Context, p *Pool, fns []func(context.Context) (T, error), opts ...TaskOption) (value T, err error) {
	r := request{Lifetime: taskctx.UntilReturn}
	if err := p.parseRequest(ctx, containsNil(fns), opts, &r); err != nil {
		return value, err
	}
	if len(fns) == 0 {
		return value, p.core.WrapError(errors.New("InvokeAny has no functions, so none can succeed"))
	}
	calls, errs := make([]anyCall[T], len(fns)), make([]error, len(fns))
	var b anyBatch[T]
	b.begin(ctx, p, p.describeBatch(hooks.BatchAny), nil)
	defer func() { b.observed.End(ctx, err) }()
	for i, fn := range fns {
		calls[i].batch = &b
		calls[i].prepare(&r, fn, &calls[i])
		errs[i] = b.submit(&r)
	}
	b.Close(false)

	if first := b.firstSuccess.Load(); first != nil {
		return first.Value, nil
	}
	for i := range errs {
		errs[i] = cmp.Or(errs[i], calls[i].Err)
	}
	return value, errors.Join(errs...)
}

type anyBatch[T any] struct {
	batch
	firstSuccess atomic.Pointer[anyCall[T]]
}

type anyCall[T any] struct {
	call[T]
	batch *anyBatch[T]
}

func (c *anyCall[T]) Complete(err error, wasDropped bool) {
	c.call.Complete(err, wasDropped)
	if err == nil && c.batch.firstSuccess.CompareAndSwap(nil, c) {
		c.batch.Parent.Cancel(nil)
	}
}
