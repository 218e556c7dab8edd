package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/pool"
	"github.com/galley/galley/internal/scheduler"
	"github.com/galley/galley/internal/taskctx"
	"github.com/galley/galley/internal/taskoption"
)

// A TaskOption is a setting for one task. Options can be combined on every call that
// takes them, and an invalid one makes that call return an error. Creating one
// allocates nothing.
type TaskOption struct{ opaqueOption }

type opaqueOption = taskoption.Opaque

func newTaskOption(value taskoption.Value) TaskOption { return TaskOption{taskoption.Wrap(value)} }

// Named gives the task the name that spans and log lines show.
// Without it a task is named after its function.
func Named(name string) TaskOption {
	return newTaskOption(taskoption.Value{Kind: taskoption.Named, Text: name})
}

// Timeout cancels the task's context d after the task starts, or when it returns. As
// with [context.WithTimeout], a d of zero or less has already expired. Under [Retry] it
// applies to each attempt.
func Timeout(d time.Duration) TaskOption {
	return newTaskOption(taskoption.Value{Kind: taskoption.Timeout, Delay: d})
}

// Attached makes the task follow the deadline and cancellation of its submitter's
// context. When that context is done, the task is rejected, dropped or canceled,
// depending on its state.
//
// After a task of [Pool.Execute] returns, its context still follows the submitter's. If
// that has a custom Done channel and no AfterFunc method, the task's may also end when
// the pool terminates. The context of a task with a [Future] ends when the task
// returns, with a cause that matches [context.Canceled].
//
// Attached tasks of one context share a child context, which takes about 340 bytes for
// each pool until the parent ends. So a program that keeps creating and closing pools
// should not attach their tasks to a context that never ends.
func Attached() TaskOption { return newTaskOption(taskoption.Value{Kind: taskoption.Attached}) }

// Limit lets the task start only while fewer than n tasks hold a permit of key. A task
// holds its permit from its first attempt to the end of its last.
//
// The tasks of a key start in order of arrival, blocked ones included, at the highest
// priority among those that wait. They hold no worker until then. The key with the
// fewest running tasks goes first, but after 19 skips the earliest ready task does. A
// key runs at most one task that was started by that exception.
//
// Any string is a key, and a task has at most one. A key has a share of the queue; see
// [WithQueue] and [DiscardOldest].
//
// If all holders of some keys wait for tasks that need those keys, one of the waits
// fails with an error that names the keys.
func Limit(key string, n int) TaskOption {
	return newTaskOption(taskoption.Value{Kind: taskoption.Limit, Text: key, Number: n})
}

// Serial is Limit(key, 1): the tasks of the key run one at a time, in order.
// A failure does not stop the later ones.
func Serial(key string) TaskOption { return Limit(key, 1) }

// A Level is a task's priority.
type Level = hooks.Level

// The levels.
const (
	Lowest  = hooks.Lowest
	Low     = hooks.Low
	Normal  = hooks.Normal // the default
	High    = hooks.High
	Highest = hooks.Highest
)

// Priority starts the task before those of lower levels. The queue is full for the task
// only if tasks of its level or above fill it, or its share is full; see [WithQueue].
// No level starves: one that has been skipped 19 times in a row gets the next start.
func Priority(l Level) TaskOption {
	return newTaskOption(taskoption.Value{Kind: taskoption.Priority, Number: int(l)})
}

// Paced lets each attempt of the task start only with a token from limiter, such as a
// *rate.Limiter of golang.org/x/time/rate.
//
// The pool calls Wait from one goroutine for each limiter, once a task is otherwise
// ready. While any task waits with the limiter, it holds at most one unused token. If Wait fails,
// the next ready task is dropped with that error, and a blocked submit returns nil. A task that
// has already run fails instead; see [Retry]. A limiter has a share of the queue; see [WithQueue].
//
// A Wait of package rate ignores a later SetLimit. So if limiter has that package's
// Limit method, the pool calls it each second during a Wait, and restarts the Wait if
// the rate has more than doubled.
func Paced(limiter interface{ Wait(context.Context) error }) TaskOption {
	switch v := reflect.ValueOf(limiter); {
	case limiter == nil, (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil():
		limiter = nil
	case v.Kind() != reflect.Pointer && !v.Comparable():
		limiter = &struct{ scheduler.Limiter }{limiter} // to be told apart from others by its address
	}
	return newTaskOption(taskoption.Value{Kind: taskoption.Paced, Limiter: limiter})
}

// Retry runs the task again if it returns an error. It remains one task, with one
// future and one outcome, and keeps its key's permit. Between attempts it holds no
// worker and no queue slot, and counts toward [WithMaxPendingRetries].
//
// There is no further attempt after a panic or a [Permanent] error, after a caller or a
// shutdown has canceled the task, or if the next attempt would begin after an attached
// deadline. A cancellation error from another context is retried.
//
// A task that has run is never dropped. If its next attempt cannot start, it fails with
// an error that matches its last error, and the error of its context if that is done.
func Retry(b Backoff) TaskOption {
	return newTaskOption(taskoption.Value{Kind: taskoption.Retry, Number: b.Attempts, Delay: b.First, MaxDelay: b.Max, IsRetryable: b.If})
}

// A Backoff sets the number and timing of the attempts of [Retry].
type Backoff struct {
	// Attempts includes the first attempt, and must be at least 1.
	Attempts int

	// The delay before a retry starts at First and doubles up to Max, or without limit if
	// that is zero. Each delay is reduced at random by up to half, so that tasks which
	// failed together do not retry together.
	First, Max time.Duration

	// If reports whether to retry an error. If it is nil, all errors are retried.
	If func(error) bool
}

// OnComplete calls fn exactly once if the task is accepted: after its last attempt or
// its drop, with the error that a caller would get. That error is then not lost.
//
// The call precedes the completion of the task's future and the start of its key's next
// task, and may hold a worker. Its context has the task's values and is never canceled.
// A panic in fn is logged. For a series, fn is called for each run. After a drop, fn
// may run concurrently with the earlier tasks of its key, and with the fn of other
// dropped tasks. While such calls overlap without a break, the key's tasks wait only for those that
// began before the first returned. Under [Discard] and [DiscardOldest], the submit calls fn.
// After [Pool.ShutdownNow] the calls are sequential, so fn must not wait for a later task.
func OnComplete(fn func(context.Context, error)) TaskOption {
	return newTaskOption(taskoption.Value{Kind: taskoption.OnComplete, Callback: fn})
}

// A request is a task that is about to be submitted.
type request struct {
	pool.Request
	options    pool.Options
	hasOptions bool
	isAttached bool
}

// parseRequest checks the arguments of a call, and copies its context and options into r.
func (p *Pool) parseRequest(ctx context.Context, isFunctionNil bool, opts []TaskOption, r *request) error {
	if err := p.checkArguments(ctx, isFunctionNil); err != nil {
		return err
	}
	r.Context = ctx
	for i := range opts {
		if err := r.applyOption(taskoption.Unwrap(opts[i])); err != nil {
			return p.core.WrapError(err)
		}
	}
	if o := &r.options; p.core.IsWrapped() && (o.Limit != 0 || o.Priority != Normal || o.Limiter != nil) {
		return p.core.WrapError(errors.New("the delegate of a wrapped pool decides what runs, so Limit, Serial, Priority and Paced do not apply"))
	}
	return nil
}

func (p *Pool) submit(r *request) error {
	if r.isAttached && r.Parent == nil {
		r.Parent = taskctx.NewParent(r.Context)
	}
	if r.hasOptions {
		return p.core.Submit(&r.Request, &r.options)
	}
	return p.core.Submit(&r.Request, nil)
}

// applyOption copies what o sets, or returns why that cannot work.
func (r *request) applyOption(o taskoption.Value) error {
	to := &r.options
	r.hasOptions = r.hasOptions || o.Kind != taskoption.Attached
	switch o.Kind {
	case taskoption.Named:
		to.Name = cmp.Or(o.Text, to.Name)
	case taskoption.Timeout:
		to.Timeout = cmp.Or(o.Delay, -1)
	case taskoption.Attached:
		r.isAttached = true
	case taskoption.Limit:
		if o.Number < 1 {
			return fmt.Errorf("the Limit is %d, so the task could never start; use 1 or more", o.Number)
		}
		if to.Limit != 0 && to.Key != o.Text {
			return errors.New("the task has two keys; give it only one Limit or Serial")
		}
		to.Key, to.Limit = o.Text, o.Number
	case taskoption.Priority:
		if o.Number < int(Lowest) || o.Number > int(Highest) {
			return fmt.Errorf("the Priority %d is not a level; use Lowest, Low, Normal, High or Highest", o.Number)
		}
		to.Priority = Level(o.Number)
	case taskoption.Paced:
		if o.Limiter == nil {
			return errors.New("the limiter of Paced is nil")
		}
		if to.Limiter != nil && to.Limiter != o.Limiter {
			return errors.New("the task has two limiters; give it one Paced, whose Wait waits for both")
		}
		to.Limiter = o.Limiter
	case taskoption.Retry:
		if o.Number < 1 {
			return fmt.Errorf("the Backoff has %d Attempts, which count the first; use 1 or more", o.Number)
		}
		if o.Delay < 0 || o.MaxDelay < 0 {
			return fmt.Errorf("the Backoff has a negative wait (First %v, Max %v); use 0 or more", o.Delay, o.MaxDelay)
		}
		to.Retry = pool.Backoff{Attempts: o.Number, First: o.Delay, Max: o.MaxDelay, If: o.IsRetryable}
	case taskoption.OnComplete:
		if o.Callback == nil {
			return errors.New("the function of OnComplete is nil")
		}
		if to.OnComplete != nil {
			return errors.New("the task has two OnComplete options; give it one, whose function calls both")
		}
		to.OnComplete = o.Callback
	}
	return nil
}
