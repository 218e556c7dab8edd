package taskctx

import (
	"context"
	"sync"
	"time"
)

// A Parent is the context to which tasks are attached. A nil *Parent never ends.
//
// It does not keep the caller's context, which a web framework may reuse for
// another request as soon as the call has returned. It keeps only what is needed
// to see that context end.
type Parent struct {
	ctx         context.Context // use only its Done, Err and cause; nil if it cannot end
	deadline    time.Time
	hasDeadline bool
	custom      *customContext // if the caller's Done channel is not package context's
	owned       *scope         // after MakeCancelable
	shared      Context        // of its tasks whose lifetime is Shared, and that are not retried
}

// NewParent returns a Parent that ends with ctx.
func NewParent(ctx context.Context) *Parent {
	p := new(Parent)
	p.Init(ctx)
	return p
}

// Init makes p end with ctx.
func (p *Parent) Init(ctx context.Context) {
	done := ctx.Done()
	if done == nil {
		return
	}
	p.deadline, p.hasDeadline = ctx.Deadline()
	standard, _ := ctx.Value(cancelContextKey).(context.Context)
	if standard != nil && standard.Done() == done {
		p.ctx = standard
		return
	}
	p.custom = &customContext{done: done, standard: standard, caller: ctx}
	p.custom.deadline, p.custom.hasDeadline = p.deadline, p.hasDeadline
	p.ctx = p.custom
	if notifier, ok := ctx.(afterFuncer); ok {
		p.ctx = &notifyingContext{p.custom, notifier}
	}
}

// MakeCancelable gives p a scope of its own, which its tasks share. The caller
// must call Cancel in the end.
func (p *Parent) MakeCancelable() {
	p.owned = newScope(p.Context())
	p.ctx = p.owned.Context
}

// Cancel ends p, if it is cancelable.
func (p *Parent) Cancel(cause error) {
	if p.owned != nil {
		p.owned.cancel(cause)
	}
}

// Release says that the call which p was made for is about to return, after
// which its caller's context must not be used.
func (p *Parent) Release() {
	if p == nil {
		return
	}
	p.shared.hasReturned.Store(true)
	if p.custom != nil {
		p.custom.release()
	}
}

// CanEnd reports whether p can ever be done.
func (p *Parent) CanEnd() bool { return p != nil && p.ctx != nil }

// IsDone reports whether p has ended.
func (p *Parent) IsDone() bool { return p.CanEnd() && p.ctx.Err() != nil }

// Context returns a context that ends with p. Its values must not be used.
func (p *Parent) Context() context.Context {
	if !p.CanEnd() {
		return context.Background()
	}
	return p.ctx
}

// Deadline returns the deadline of the caller's context.
func (p *Parent) Deadline() (time.Time, bool) {
	if p == nil {
		return time.Time{}, false
	}
	return p.deadline, p.hasDeadline
}

// cancelContextKey is the private key with which package context asks any context
// for the nearest cancelable one of its own. That is how it reads a cause, and
// registers a child without starting a goroutine. A Parent asks in the same way,
// because it is the only way to follow a context later without keeping it.
var cancelContextKey = func() any {
	recorder := &keyRecorder{Context: Canceled()}
	_ = context.Cause(recorder)
	return recorder.key
}()

type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}

// An afterFuncer is a context that package context can follow without a goroutine.
type afterFuncer interface {
	AfterFunc(func()) (stop func() bool)
}

type notifyingContext struct {
	*customContext
	afterFuncer
}

// A customContext stands for a caller's context whose Done channel is not package
// context's. It has the caller's error if that ends before it is released, and
// otherwise infers the error from the deadline.
type customContext struct {
	done        <-chan struct{}
	standard    context.Context // may have the cause
	deadline    time.Time
	hasDeadline bool

	mu     sync.Mutex
	caller context.Context // nil once released
	err    error
}

func (c *customContext) Deadline() (time.Time, bool) { return c.deadline, c.hasDeadline }
func (c *customContext) Done() <-chan struct{}       { return c.done }

func (c *customContext) Err() error {
	select {
	case <-c.done:
	default:
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && c.caller != nil {
		c.err = c.caller.Err()
	}
	switch {
	case c.err != nil:
	case c.hasDeadline && !time.Now().Before(c.deadline):
		c.err = context.DeadlineExceeded
	default:
		c.err = context.Canceled
	}
	return c.err
}

func (c *customContext) Value(key any) any {
	if key == cancelContextKey {
		return c.standard
	}
	return nil
}

func (c *customContext) release() {
	_ = c.Err() // which keeps the caller's error, if it has one
	c.mu.Lock()
	defer c.mu.Unlock()
	c.caller = nil
}
