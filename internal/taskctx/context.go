// Package taskctx implements the contexts of tasks.
//
// A task's [Context] joins the values of its submitter's context with a scope:
// a standard cancelable context that says when the task must stop. Everything
// about cancellation is delegated to the scope, so deriving from a task's context
// is deriving from a standard one, and costs no goroutine. The scope is created
// or found only when something needs it.
package taskctx

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// ErrReturned is the cause with which a context ends because its task, or that
// task's group, has returned.
var ErrReturned = fmt.Errorf("%w: the executor's task has returned, and what outlives it needs the caller's context", context.Canceled)

// A Lifetime says which scope a task has.
type Lifetime uint8

// The lifetimes.
const (
	// Shared is for a task that cannot be canceled individually. Its scope is that of
	// its parent's owner, one for all tasks of its parent or, with no parent, the pool's.
	Shared Lifetime = iota
	// Cancelable is a scope of the task's own, which outlives the task.
	Cancelable
	// UntilReturn is a scope of the task's own, which ends when the task returns.
	// With a parent it must, or the parent would accumulate children.
	UntilReturn
)

// A Context is the context of one attempt of a task or, where nothing would
// distinguish them, of all tasks of a parent. It then counts as running until that is released.
type Context struct {
	values      context.Context
	registry    *Registry
	parent      *Parent // nil if the task is not attached
	scope       atomic.Pointer[scope]
	attempt     int
	hasReturned atomic.Bool
	lifetime    Lifetime
	hasTimeout  bool // the scope's deadline is before the parent's
}

type contextKey struct{}

// Find returns the task context from which ctx is derived, or nil.
func Find(ctx context.Context) *Context {
	c, _ := ctx.Value(contextKey{}).(*Context)
	return c
}

// Attempt returns the number of the attempt, or zero for a task that is not retried.
func (c *Context) Attempt() int { return c.attempt }

// IsRunning reports whether the task has not returned.
func (c *Context) IsRunning() bool { return !c.hasReturned.Load() }

// Registry returns the registry of the task's pool.
func (c *Context) Registry() *Registry { return c.registry }

// String implements [fmt.Stringer].
func (*Context) String() string { return "executor.TaskContext" }

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) {
	if c.hasTimeout {
		return c.scope.Load().Deadline()
	}
	return c.parent.Deadline()
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.getScope().Done() }

// Err implements [context.Context].
func (c *Context) Err() error {
	if c.parent.IsDone() {
		s := c.getScope()
		<-s.Done() // the cancellation may still be propagating
		if s.isShared && !c.registry.HasCanceled(s.Context) {
			// Parents that share a Done channel need not have the same error.
			return c.parent.ctx.Err()
		}
	}
	if s := c.scope.Load(); s != nil {
		return s.Err()
	}
	return nil
}

// Value implements [context.Context].
func (c *Context) Value(key any) any {
	switch key {
	case cancelContextKey:
		return c.getScope().Value(key)
	case contextKey{}:
		return c
	}
	return c.values.Value(key)
}

func (c *Context) getScope() *scope {
	if s := c.scope.Load(); s != nil {
		return s
	}
	if c.lifetime == Shared && c.parent.CanEnd() {
		c.scope.CompareAndSwap(nil, c.registry.getSharedScope(c.parent, c.IsRunning()))
	} else {
		c.installScope(newScope(c.parent.Context()))
	}
	return c.scope.Load()
}

// installScope reports false, and releases s, if c has a scope already.
func (c *Context) installScope(s *scope) bool {
	isInstalled := c.scope.CompareAndSwap(nil, s)
	if !isInstalled {
		s.cancel(nil)
	}
	return isInstalled
}

// StartTimeout makes c, whose lifetime is UntilReturn, end after timeout. It must
// be called before c is given to users' code.
func (c *Context) StartTimeout(timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	if inherited, ok := c.parent.Deadline(); ok && !deadline.Before(inherited) {
		return
	}
	// Two contexts, because one with a deadline cannot be canceled with a cause.
	outer := newScope(c.parent.Context())
	timed, stopTimer := context.WithDeadline(outer.Context, deadline)
	c.hasTimeout = c.installScope(&scope{Context: timed, cancel: func(cause error) {
		outer.cancel(cause)
		stopTimer()
	}})
}

// Cancel ends c, unless it has ended already. If its lifetime is Shared, that
// also ends the contexts that share its scope.
func (c *Context) Cancel(cause error) {
	if !c.parent.IsDone() {
		c.getScope().cancel(cause)
	}
}

// RecordReturn records that the task has returned.
func (c *Context) RecordReturn() {
	if c.parent != nil && c == &c.parent.shared {
		return
	}
	c.hasReturned.Store(true)
	if c.lifetime == UntilReturn && !c.parent.IsDone() && !c.scope.CompareAndSwap(nil, returnedScope) {
		c.scope.Load().cancel(ErrReturned)
	}
}

// IsCanceledByCaller reports whether c has ended for a reason other than its
// timeout or [Registry.Cancel].
func (c *Context) IsCanceledByCaller() bool {
	err := c.Err()
	hasTimedOut := c.hasTimeout && errors.Is(err, context.DeadlineExceeded)
	return err != nil && !hasTimedOut && !c.registry.HasCanceled(c)
}

// A scope is a standard context and the function that cancels it.
type scope struct {
	context.Context
	cancel   context.CancelCauseFunc
	isShared bool // by all parents with the same Done channel
}

func newScope(parent context.Context) *scope {
	ctx, cancel := context.WithCancelCause(parent)
	return &scope{Context: ctx, cancel: cancel}
}

// Scopes that have ended. Their channel never blocks, so synctest bubbles may share it.
var (
	returnedScope = newEndedScope(ErrReturned)
	canceledScope = newEndedScope(context.Canceled)
)

func newEndedScope(cause error) *scope {
	s := newScope(context.Background())
	s.cancel(cause)
	return s
}

// Canceled returns a context that has been canceled.
func Canceled() context.Context { return canceledScope.Context }

// An Allocator allocates contexts ahead of time, so that [Allocator.New] can be
// called under a lock. It is for one goroutine at a time.
type Allocator struct {
	single *Context
	// A context that is kept keeps its whole block reachable, so blocks are only
	// for contexts that have no values and no parent.
	block []Context
}

// Refill replaces what New has used.
func (a *Allocator) Refill() {
	const blockLength = 16
	if a.single == nil {
		a.single = new(Context)
	}
	if len(a.block) == 0 {
		a.block = make([]Context, blockLength)
	}
}

// New returns the context for an attempt of a task, with the values of a result
// of [StripLayers].
func (a *Allocator) New(r *Registry, values context.Context, parent *Parent, lifetime Lifetime, attempt int) *Context {
	var c *Context
	switch {
	case parent != nil && lifetime == Shared && attempt == 0:
		c = &parent.shared
		if c.registry != nil {
			return c
		}
	case parent == nil && values == context.Background() && len(a.block) > 0:
		c, a.block = &a.block[0], a.block[1:]
	case a.single != nil:
		c, a.single = a.single, nil
	default:
		c = new(Context)
	}
	c.values, c.registry, c.parent, c.lifetime, c.attempt = values, r, parent, lifetime, attempt
	switch {
	case lifetime != Shared:
	case parent == nil:
		c.scope.Store(r.root)
	case parent.owned != nil:
		c.scope.Store(parent.owned)
	}
	return c
}
