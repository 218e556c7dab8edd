package observe

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// A Function is what an [Execution] runs. Its methods are called on the task's
// goroutine, in this order, and with no lock held.
type Function interface {
	// Call calls the user's function.
	Call(context.Context) error
	// ClassifyFailure is called if that has failed, to set what becomes of the error.
	ClassifyFailure(context.Context, *Failure)
	// RecordReturn is called just before the AfterExecute hooks.
	RecordReturn()
}

// An Execution is one attempt of a task, from BeginLocked to FinishLocked. It may
// then be used for another.
type Execution struct {
	// Its user sets these before BeginLocked.
	Info        hooks.TaskInfo
	Function    Function
	Mark        goroutine.Mark
	Timeout     time.Duration // zero if it has none
	SubmittedAt monitor.Time  // for Result.Waited

	// Failure belongs to the task's goroutine. Its Err is nil after a success.
	Failure Failure
	// AwaitedPool is written under the mutex of the pool that it names.
	AwaitedPool atomic.Pointer[string]

	observer *Observer
	ctx      context.Context // what the BeforeExecute hooks returned

	// Guarded by the observer's mutex.
	node            list.Node[Execution]
	isRunning       bool
	isReportedStuck bool

	// The task's goroutine writes these without the observer's mutex, so as not to
	// read the clock or call hooks under it.
	mu        sync.Mutex
	startedAt monitor.Time // if it stays zero, the watchdog sets it
	stuckCtx  context.Context
}

// A Failure is how an attempt failed, and what becomes of its error.
type Failure struct {
	Err     error // as the task returned it, which is what hooks get
	Outcome hooks.Outcome
	Exited  bool // by runtime.Goexit

	isPureCancellation bool // Err wraps no other error

	// IsRequested says that Err reports a cancellation or a stop that a caller asked for.
	IsRequested bool
	Retry       bool // another attempt follows
	RetryDelay  time.Duration
	Disposition Disposition
	Unread      *UnreadError // if Disposition is Unread
}

// A Disposition says what becomes of a task's error.
type Disposition uint8

// The dispositions.
const (
	Delivered Disposition = iota // a caller gets it, or it is not reported as lost
	Unhandled                    // it is lost now
	Unread                       // it is lost unless it is read in time
	Shadowed                     // it is lost now, but its caller gets another or has canceled the task
	Duplicate                    // as Shadowed, and it duplicates the error that the caller gets
)

// SetDisposition sets the disposition. A requested failure is not lost or, if it
// also wraps another error, is lost only as shadowed.
func (f *Failure) SetDisposition(d Disposition) {
	switch {
	case f.IsRequested && f.isPureCancellation:
		d = Delivered
	case f.IsRequested && d != Unread:
		d = Shadowed
	}
	f.Disposition = d
}

// getLossReason returns why the error is lost at once, or "".
func (f *Failure) getLossReason() hooks.Reason {
	switch f.Disposition {
	case Unhandled:
		return hooks.ReasonUnhandled
	case Shadowed, Duplicate:
		return hooks.ReasonShadowed
	default:
		return ""
	}
}

// RegisterLocked lets e run tasks for o, until UnregisterLocked.
func (o *Observer) RegisterLocked(e *Execution) {
	e.observer = o
	o.executions.PushBack(e, &e.node)
}

// UnregisterLocked undoes RegisterLocked.
func (o *Observer) UnregisterLocked(e *Execution) {
	o.executions.Remove(&e.node)
	e.observer = nil
}

// BeginLocked adds e to the running tasks.
func (o *Observer) BeginLocked(e *Execution) {
	e.isRunning = true
	if !o.watchdog.isCheckScheduled {
		o.scheduleStuckCheckLocked()
	}
}

// Running yields the running tasks. The observer's mutex must be held.
func (o *Observer) Running() iter.Seq[*Execution] {
	return func(yield func(*Execution) bool) {
		for e := range o.executions.All() {
			if e.isRunning && !yield(e) {
				return
			}
		}
	}
}

// Run calls the function with its hooks. It does not panic, but it does pass on a runtime.Goexit.
func (e *Execution) Run(ctx context.Context) {
	s := &e.observer.Hooks
	e.ctx = ctx
	var startedAt monitor.Time
	if e.Timeout != 0 || s.TimesTasks() || len(s.beforeExecute) > 0 {
		startedAt = e.observer.mu.Now()
		e.storeWatchdogState(startedAt)
	}
	if len(s.beforeExecute) == 0 {
		e.call(startedAt)
		return
	}
	goroutine.RunSteps(func() { callChained(s.log, "BeforeExecute", s.beforeExecute, &e.ctx, &e.Info) }, func() {
		if s.hasStuck {
			e.storeWatchdogState(startedAt)
		}
		e.call(startedAt)
	})
}

// Context returns the context that the function runs with.
func (e *Execution) Context() context.Context { return e.ctx }

func (e *Execution) storeWatchdogState(startedAt monitor.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.startedAt, e.stuckCtx = startedAt, e.ctx
}

func (e *Execution) call(startedAt monitor.Time) {
	hasReturned := false
	defer func() {
		if !hasReturned {
			value := recover()
			e.Failure = Failure{Err: NewPanicError(value), Outcome: hooks.OutcomePanic, Exited: value == nil}
		}
		if e.Failure.Err != nil || e.observer.Hooks.HasAfterExecute() {
			e.reportResult(startedAt)
		} else {
			e.Function.RecordReturn()
		}
	}()
	e.Failure.Err = e.Function.Call(e.ctx)
	hasReturned = true
}

func (e *Execution) reportResult(startedAt monitor.Time) {
	s, failure := &e.observer.Hooks, &e.Failure
	result := hooks.Result{Outcome: hooks.OutcomeSuccess}
	if s.HasAfterExecute() {
		result.Waited, result.Ran = startedAt.Since(e.SubmittedAt), e.observer.mu.Now().Since(startedAt)
	}
	callAfterExecute := func() {
		e.Function.RecordReturn()
		callEach(s.log, "AfterExecute", s.afterExecute, func(hook func(context.Context, hooks.TaskInfo, hooks.Result)) {
			hook(e.ctx, e.Info, result)
		})
	}
	if failure.Err == nil {
		callAfterExecute()
		return
	}
	goroutine.RunSteps(func() {
		if failure.Outcome == "" {
			failure.Outcome = ClassifyOutcome(e.ctx, failure.Err)
			failure.isPureCancellation = errclass.IsPureCancellation(e.ctx, failure.Err)
		}
		e.Function.ClassifyFailure(e.ctx, failure)
	}, func() {
		result.Err, result.Outcome = failure.Err, failure.Outcome
		result.Retry, result.RetryDelay = failure.Retry, failure.RetryDelay
		result.LostAs = failure.getLossReason()
		result.Lost = result.LostAs != ""
		callAfterExecute()
	}, func() {
		if result.Lost {
			s.Lost(e.ctx, e.Info, hooks.Failure{Reason: result.LostAs, Err: failure.Err, Expected: failure.Disposition == Duplicate})
		}
	})
}

// FinishLocked counts the attempt that e has run, and removes it from the running tasks.
func (o *Observer) FinishLocked(e *Execution) {
	if e.Failure.Err == nil {
		o.Totals.Succeeded++
	} else {
		o.countFailureLocked(e)
		e.Failure = Failure{}
	}
	e.Info.Label, e.Info.Key = "", ""
	e.ctx, e.stuckCtx = nil, nil
	e.startedAt, e.isRunning, e.isReportedStuck = 0, false, false
}

func (o *Observer) countFailureLocked(e *Execution) {
	f := &e.Failure
	if f.Retry {
		o.Totals.Retried++
		return
	}
	counters.Failed.Increment(&o.Totals, f.Outcome)
	if reason := f.getLossReason(); reason != "" {
		counters.Lost.Increment(&o.Totals, reason)
	}
	if f.Disposition == Unread {
		o.trackUnreadLocked(e)
	}
}
