package taskctx

import (
	"context"
	"fmt"
	"sync"
	"time"
	"weak"
)

// A Registry has the scopes that belong to a pool rather than to one task.
//
// The tasks of one parent share a child of it, which the pool can cancel. That
// child does not end when they return, because they may have left something that
// uses it, such as a response body. One child for each task would therefore
// accumulate under a long-lived parent.
type Registry struct {
	root       *scope // of the tasks that have no parent
	background Context
	cause      error
	key        *registryKey

	// The shared scopes, by their parent's Done channel. A parent that is never
	// canceled must still be collected, so in the end they are listed weakly. But a
	// weak pointer costs a seventh of a call, and most parents end within a second.
	mu            sync.Mutex
	strong        map[<-chan struct{}]*sharedScope
	weak          map[<-chan struct{}]weak.Pointer[sharedScope]
	sweepLength   int         // the length of weak at which ended scopes are removed
	demotionTimer *time.Timer // runs while strong is not nil
}

const (
	maxStrongCount = 256
	maxStrongAge   = time.Second
)

// errClosed is the cause with which Close cancels.
var errClosed = fmt.Errorf("%w: the executor has terminated, and what outlives it needs the caller's context", context.Canceled)

// A registryKey identifies a registry in a context without keeping it reachable.
type registryKey struct{ _ byte } // values of size zero may share an address

// A sharedScope is the parent of its scope's context, and passes on the caller's
// cancellation. So the caller keeps it reachable for as long as the caller can
// end, and nothing else does.
type sharedScope struct {
	context.Context // the Parent's
	key             *registryKey
	scope           scope
}

func (s *sharedScope) Value(key any) any {
	if key == s.key {
		return s
	}
	return s.Context.Value(key)
}

// AfterFunc lets package context follow a custom context as it would directly.
func (s *sharedScope) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(s.Context, f) }

// NewRegistry returns a registry whose Cancel uses cause.
func NewRegistry(cause error) *Registry {
	r := &Registry{root: newScope(context.Background()), cause: cause, key: new(registryKey)}
	r.background.values = context.Background()
	r.background.registry = r
	r.background.scope.Store(r.root)
	r.background.hasReturned.Store(true)
	return r
}

// Background returns the context for the hooks of a task that takes none.
func (r *Registry) Background() context.Context { return &r.background }

// Cancel ends the contexts of the tasks that have no parent and a Shared lifetime.
func (r *Registry) Cancel() { r.root.cancel(r.cause) }

// HasCanceled reports whether ctx ended with the registry's cause.
func (r *Registry) HasCanceled(ctx context.Context) bool {
	return context.Cause(ctx) == r.cause //nolint:errorlint // another pool's cause must not match
}

// Close stops the registry's timer and goroutines. Only a goroutine can follow a
// custom context that has no AfterFunc method, so the scopes under those end here.
func (r *Registry) Close() {
	r.demote()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pointer := range r.weak {
		if s := pointer.Value(); s != nil {
			if _, needsGoroutine := s.Context.(*customContext); needsGoroutine {
				s.scope.cancel(errClosed)
			}
		}
	}
}

// getSharedScope returns the scope for a task of parent, which can end.
func (r *Registry) getSharedScope(parent *Parent, isRunning bool) *scope {
	if !isRunning || parent.IsDone() { // the pool has no reason to cancel it
		return &scope{Context: parent.ctx, cancel: func(error) {}}
	}
	done := parent.ctx.Done()
	r.mu.Lock()
	s := r.findLocked(done)
	r.mu.Unlock()
	if s != nil {
		return &s.scope
	}
	// The parent may be a task's context that descends from a shared scope of this
	// pool. Using that again keeps generations of tasks from forming a chain.
	if ancestor, ok := parent.ctx.Value(r.key).(*sharedScope); ok {
		return &scope{Context: parent.ctx, cancel: ancestor.scope.cancel}
	}
	s = &sharedScope{Context: parent.ctx, key: r.key}
	s.scope.Context, s.scope.cancel = context.WithCancelCause(s)
	s.scope.isShared = true
	listed := r.add(done, s)
	if listed != s {
		s.scope.cancel(nil)
	}
	return &listed.scope
}

func (r *Registry) findLocked(done <-chan struct{}) *sharedScope {
	if s := r.strong[done]; s != nil {
		return s
	}
	return r.weak[done].Value()
}

// add lists s, unless another goroutine has been first, and returns the scope that is listed.
func (r *Registry) add(done <-chan struct{}, s *sharedScope) *sharedScope {
	r.mu.Lock()
	defer r.mu.Unlock()
	if listed := r.findLocked(done); listed != nil {
		return listed
	}
	if len(r.strong) == maxStrongCount {
		r.demoteLocked()
	}
	if r.strong == nil {
		r.strong = make(map[<-chan struct{}]*sharedScope)
		r.demotionTimer = time.AfterFunc(maxStrongAge, r.demote)
	}
	r.strong[done] = s
	return s
}

// demote drops the strong references, each of which may keep a request reachable.
func (r *Registry) demote() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.strong != nil {
		r.demotionTimer.Stop()
		r.sweepLength -= maxStrongCount // so that time also leads to a sweep
		r.demoteLocked()
		r.strong = nil
	}
}

// demoteLocked lists weakly the strong scopes that have not ended.
func (r *Registry) demoteLocked() {
	if len(r.weak) >= r.sweepLength {
		live := make(map[<-chan struct{}]weak.Pointer[sharedScope]) // a map never shrinks
		for done, pointer := range r.weak {
			if s := pointer.Value(); s != nil && s.scope.Err() == nil {
				live[done] = pointer
			}
		}
		r.weak = live
		r.sweepLength = 2 * len(live)
	}
	for done, s := range r.strong {
		if s.scope.Err() == nil {
			r.weak[done] = weak.Make(s)
		}
	}
	clear(r.strong)
}
