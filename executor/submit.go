package executor

import (
	"context"
	"time"

	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
	"github.com/galley/galley/internal/taskctx"
)

// Go submits fn. It returns an error only if fn is rejected and will not run.
// A panic in fn is reported as a lost error.
func (p *Pool) Go(fn func()) error {
	if fn == nil {
		return p.core.WrapError(errNilTask)
	}
	return p.core.Submit(&pool.Request{Kind: pool.KindGo, Context: context.Background(), Function: goFunction(fn), PC: observe.GetPC(fn)}, nil)
}

// Execute submits fn. It returns an error only if fn is rejected and will not run. The
// task gets the values of ctx, whose cancellation ends only a blocked submit. If fn
// fails, its error is reported as lost, unless [OnComplete] receives it.
func (p *Pool) Execute(ctx context.Context, fn Task, opts ...TaskOption) error {
	r := request{Kind: pool.KindExecute, Function: taskFunction(fn), PC: observe.GetPC(fn)}
	if err := p.parseRequest(ctx, fn == nil, opts, &r); err != nil {
		return err
	}
	return p.submit(&r)
}

// Submit submits fn as [Pool.Execute] does, and returns the future of its
// result. If fn fails and no caller reads the future, its error is reported as lost.
func Submit[T any](ctx context.Context, p *Pool, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	return submitFuture(ctx, p, &request{Kind: pool.KindFuture}, fn, opts)
}

// Schedule submits fn to start after delay, and returns the future of its result. A
// delay of zero or less means now. Tasks that are due at the same time keep their
// order, and wait for a queue slot under every policy. Schedule never blocks: at the
// limit of [WithMaxDelayed], it returns [ErrFull].
func Schedule[T any](ctx context.Context, p *Pool, delay time.Duration, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	return submitFuture(ctx, p, &request{Kind: pool.KindSchedule, Delay: delay}, fn, opts)
}

func submitFuture[T any](ctx context.Context, p *Pool, r *request, fn func(context.Context) (T, error), opts []TaskOption) (*Future[T], error) {
	if err := p.parseRequest(ctx, fn == nil, opts, r); err != nil {
		return nil, err
	}
	f := new(Future[T])
	f.call.prepare(r, fn, (*futureCall[T])(f))
	r.Handle, r.Lifetime = &f.handle, taskctx.Cancelable
	if r.isAttached || r.Batch != nil {
		r.Lifetime = taskctx.UntilReturn
	}
	if err := p.submit(r); err != nil {
		return nil, err
	}
	return f, nil
}

// Invoke submits fn, [Attached] to ctx, and waits for its result. The pool's policy
// applies. When ctx is done, fn is canceled, and Invoke returns once fn has returned or
// has been dropped. In one of the pool's own tasks, it also waits for an earlier task of
// fn's key that has started in the caller's slot.
//
// If a worker is idle, fn may run on the calling goroutine, in that worker's slot. A
// [runtime.Goexit] in fn then ends the caller, as in a direct call. [PerTask] or a
// WorkerStarted hook, other than slogx's, disables this.
func Invoke[T any](ctx context.Context, p *Pool, fn func(context.Context) (T, error), opts ...TaskOption) (T, error) {
	var r request
	if err := p.parseRequest(ctx, fn == nil, opts, &r); err != nil {
		return *new(T), err
	}
	c := new(invocation[T])
	c.prepare(&r, fn, c)
	return c.invoke(p, &r)
}

// InvokeTask is [Invoke] for a task that has no result.
func (p *Pool) InvokeTask(ctx context.Context, fn Task, opts ...TaskOption) error {
	r := request{Function: taskFunction(fn), PC: observe.GetPC(fn)}
	if err := p.parseRequest(ctx, fn == nil, opts, &r); err != nil {
		return err
	}
	c := new(invocation[struct{}])
	r.Listener = c
	_, err := c.invoke(p, &r)
	return err
}

// An invocation is a call that its submitter waits for at once.
type invocation[T any] struct {
	call[T]
	handle pool.Handle
	parent taskctx.Parent
}

func (c *invocation[T]) invoke(p *Pool, r *request) (T, error) {
	ctx := r.Context
	c.parent.Init(ctx)
	r.Kind, r.Handle, r.Parent = pool.KindInvoke, &c.handle, &c.parent
	if err := p.submit(r); err != nil {
		return *new(T), err
	}
	c.handle.Wait(ctx, false) // it has run already if it found an idle worker
	return c.Value, c.Err
}
