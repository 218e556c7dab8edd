package pool

import (
	"context"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/scheduler"
	"github.com/galley/galley/internal/taskctx"
)

// A Function is the work of a task.
type Function interface {
	// Call runs one attempt. If isLast, it must first drop any reference to the user's
	// function: the goroutineleak profile lists a blocked goroutine only if nothing else
	// can reach its channel.
	Call(ctx context.Context, isLast bool) error
	// Detach returns the work of a task that has not started, to be run without the pool.
	Detach() func(context.Context) error
}

// A Kind is the call that submits a task.
type Kind uint8

// The kinds.
const (
	KindGo       Kind = iota // its function takes no context
	KindExecute              // no caller waits for it
	KindFuture               // its submitter may wait for it later
	KindInvoke               // its submitter waits for it at once
	KindMember               // of a batch
	KindSchedule             // it is due after a delay
	KindSeries               // it is due again after each run
)

// Options are the settings of one task. A zero field is unset.
type Options struct {
	Name       string
	Timeout    time.Duration // negative if it has already expired
	Key        string
	Limit      int
	Priority   hooks.Level
	Limiter    scheduler.Limiter
	Retry      Backoff
	OnComplete func(context.Context, error)
}

// A Request is the arguments of [Pool.Submit].
type Request struct {
	Kind     Kind
	Lifetime taskctx.Lifetime
	Context  context.Context // the submitter's
	Function Function
	PC       uintptr         // the entry point of the user's function
	Listener Listener        // if nil, a failure is unhandled
	Parent   *taskctx.Parent // nil if the task is not attached
	Batch    *Batch          // nil unless it is a member
	Handle   *Handle         // nil unless a caller can cancel this task or wait for it
	Delay    time.Duration
}

type entry = scheduler.Entry[task]

// A task is one submit, through all of its attempts. Tasks are recycled, so only
// the pool refers to them, and only under its mutex or while it runs them.
type task struct {
	entry     entry
	function  Function
	pc        uintptr
	values    context.Context
	handle    *Handle
	options   *taskOptions // stays allocated when the task is recycled
	submitter *waiter      // while it is blocked, unless it was delayed

	// waitingSince is when it was submitted or became due or, in a pool with a MaxWait, was
	// queued. It is zero if nothing needs it.
	waitingSince monitor.Time

	state      taskState
	kind       Kind
	lifetime   taskctx.Lifetime
	hasOptions bool
}

// taskOptions is the part of a task that most tasks do not need.
type taskOptions struct {
	name        string
	timeout     time.Duration
	constraints scheduler.Constraints[task]
	retry       retryState
	onComplete  func(context.Context, error)
}

type taskState uint8

const (
	stateNew            taskState = iota
	stateRetryThrottled           // its submitter waits for fewer retries to be pending
	stateDelayed
	stateWaiting
	stateAssigned
	stateRunning
	stateDropped
)

func (p *Pool) newTaskLocked(r *Request, options *Options, values context.Context) *task {
	t := p.freeTasks.Get()
	t.entry.Item = t
	t.function, t.pc, t.values = r.Function, r.PC, values
	t.kind, t.lifetime = r.Kind, r.Lifetime
	if options != nil {
		t.setOptions(options, p.observer.Totals.Submitted)
	}
	if r.Handle != nil || r.Parent != nil {
		p.attachHandleLocked(t, r)
	}
	return t
}

func (t *task) setOptions(from *Options, sequence uint64) {
	if t.options == nil {
		t.options = new(taskOptions)
	}
	t.hasOptions, t.entry.Level = true, from.Priority
	o := t.options
	o.name, o.timeout, o.retry.backoff = from.Name, from.Timeout, from.Retry
	o.onComplete = from.OnComplete
	if from.Retry.Attempts > 0 {
		o.retry.id, o.retry.attempt = sequence, 1
	}
	if from.Timeout != 0 {
		t.lifetime = taskctx.UntilReturn
	}
	if from.Limit != 0 || from.Limiter != nil {
		o.constraints.Key, o.constraints.Limit, o.constraints.Limiter = from.Key, from.Limit, from.Limiter
		t.entry.Constraints = &o.constraints
	}
}

func (p *Pool) freeTaskLocked(t *task) {
	if t.hasOptions {
		*t.options = taskOptions{}
	}
	options := t.options
	*t = task{}
	t.options = options
	p.freeTasks.Put(t)
}

// getParent returns nil if the task is not attached.
func (t *task) getParent() *taskctx.Parent {
	if t.handle == nil {
		return nil
	}
	return t.handle.parent
}

// getAttempt counts from 1, or returns zero for a task that is not retried.
func (t *task) getAttempt() int {
	if !t.hasOptions {
		return 0
	}
	return t.options.retry.attempt
}

func (t *task) hasCompletionCallback() bool { return t.hasOptions && t.options.onComplete != nil }

// callOnComplete is called while t, which has ended, still holds a permit of its key.
func (p *Pool) callOnComplete(ctx context.Context, t *task, err error) {
	p.observer.Hooks.CallGuarded("OnComplete", func() { t.options.onComplete(taskctx.WithoutCancel(ctx), err) })
}

func (t *task) getInfo() (info hooks.TaskInfo) {
	t.fillInfo(&info)
	return info
}

// fillInfo sets all of info but the worker.
func (t *task) fillInfo(info *hooks.TaskInfo) {
	info.PC, info.Priority, info.Repeating = t.pc, t.entry.Level, t.kind == KindSeries
	info.Attempt, info.RetryID = 0, 0
	if t.hasOptions {
		info.Attempt, info.RetryID = t.options.retry.attempt, t.options.retry.id
		info.Label, info.Key = t.options.name, t.options.constraints.Key
	}
}

// isPending reports whether t has been accepted, and waits for an attempt to begin.
func (t *task) isPending() bool {
	return t.state == stateDelayed || t.state == stateAssigned || t.state == stateWaiting && t.submitter == nil
}

// isEvictable reports whether a policy may drop t. Any other task waits for a slot under every policy.
func (t *task) isEvictable() bool {
	return t.kind != KindMember && t.kind != KindSchedule && t.kind != KindSeries && t.getAttempt() <= 1
}

// isFuture reports whether t's submitter gets a future, and is expected to read it soon.
func (t *task) isFuture() bool {
	return t.kind == KindFuture || t.kind == KindMember && t.handle.batch.keepsCompleted
}

// isAwaitable reports whether t's submitter is expected to wait for it.
func (t *task) isAwaitable() bool {
	return t.kind == KindFuture || t.kind == KindInvoke || t.kind == KindMember
}
