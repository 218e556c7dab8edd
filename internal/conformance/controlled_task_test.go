package conformance

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

var submitKinds = []submitKind{
	{name: "Go"},
	{name: "Execute"},
	{name: "Submit", returnsFuture: true, hasHandle: true},
	{name: "Invoke", waitsForResult: true, isAttached: true},
	{name: "Schedule", returnsFuture: true, isDelayed: true, hasHandle: true},
	{name: "Repeat", isDelayed: true, isSeries: true, isAttached: true, hasHandle: true},
	{name: "Completion", returnsFuture: true, isBatchMember: true, isAttached: true, hasHandle: true},
	{name: "Group", waitsForResult: true, isBatchMember: true, isAttached: true, hasHandle: true},
	{name: "InvokeAll", waitsForResult: true, isBatchMember: true, isAttached: true},
	{name: "InvokeAny", waitsForResult: true, isBatchMember: true, isAttached: true, hasHandle: true},
	{name: "Map", waitsForResult: true, isBatchMember: true, isAttached: true, hasHandle: true},
	{name: "InvokeTask", waitsForResult: true, isAttached: true},
}

// A submission is the arguments of a submit of any kind.
type submission struct {
	ctx     context.Context
	fn      executor.Task
	opts    []executor.TaskOption
	delay   time.Duration
	cadence executor.Cadence
}

// submit returns the future or the series, if k has one, and the call's error.
func (k submitKind) submit(p *executor.Pool, s submission) (f *executor.Future[int], series *executor.Series, err error) {
	fn := func(ctx context.Context) (int, error) { return 0, s.fn(ctx) }
	fns := []func(context.Context) (int, error){fn}
	switch k.name {
	case "Go":
		err = p.Go(func() { _ = s.fn(backgroundCtx) })
	case "Execute":
		err = p.Execute(s.ctx, s.fn, s.opts...)
	case "Submit":
		f, err = executor.Submit(s.ctx, p, fn, s.opts...)
	case "Invoke":
		_, err = executor.Invoke(s.ctx, p, fn, s.opts...)
	case "InvokeTask":
		err = p.InvokeTask(s.ctx, s.fn, s.opts...)
	case "Schedule":
		f, err = executor.Schedule(s.ctx, p, s.delay, fn, s.opts...)
	case "Repeat":
		series, err = p.Repeat(s.ctx, s.cadence, s.fn, s.opts...)
	case "Completion":
		f, err = executor.NewCompletion[int](s.ctx, p).Submit(fn, s.opts...)
	case "Group":
		g := executor.NewGroup(s.ctx, p)
		g.Go(s.fn, s.opts...)
		err = g.Wait()
	case "InvokeAll":
		_, err = executor.InvokeAll(s.ctx, p, fns, s.opts...)
	case "InvokeAny":
		_, err = executor.InvokeAny(s.ctx, p, fns, s.opts...)
	case "Map":
		each := func(ctx context.Context, _ int) (int, error) { return fn(ctx) }
		for _, e := range executor.Map(s.ctx, p, slices.Values([]int{0}), each, s.opts...) {
			err = e
		}
	}
	return f, series, err
}

var taskBehaviors = []string{"succeed", "return ctx.Err", "fail", "panic", "goexit"}

// finishTask returns, panics or exits according to behavior, which is one of taskBehaviors.
func finishTask(ctx context.Context, behavior string) error {
	switch behavior {
	case "return ctx.Err":
		return ctx.Err()
	case "fail":
		return errInjected
	case "panic":
		panic("injected panic")
	case "goexit":
		runtime.Goexit()
	}
	return nil
}

// A controlledTask is the real counterpart of a model's task. Once started, it runs
// commands until it receives the behavior with which to finish.
type controlledTask struct {
	commands     chan func()
	behavior     chan string
	quit         <-chan struct{}
	cancelCaller context.CancelFunc // cancels the submitter's context
	readsDone    bool               // it asks for its context's Done channel

	mu          sync.Mutex
	actual      observation
	submitterID string // of the goroutine that submits it, until that call ends
	ctx         context.Context
	done        <-chan struct{} // of ctx, if readsDone
	future      *executor.Future[int]
	series      *executor.Series
}

func (ct *controlledTask) update(f func()) {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	f()
}

// getGoroutineID returns the number in the header of the calling goroutine's stack trace.
func getGoroutineID() string {
	var buffer [32]byte
	length := runtime.Stack(buffer[:], false)
	return strings.Fields(string(buffer[:length]))[1]
}

func (ct *controlledTask) run(ctx context.Context) error {
	ct.update(func() {
		ct.actual.OnCaller = ct.submitterID != "" && getGoroutineID() == ct.submitterID
		ct.ctx, ct.actual.Running, ct.actual.StartCount = ctx, true, ct.actual.StartCount+1
		if ct.readsDone {
			ct.done = ctx.Done()
		}
	})
	defer ct.update(func() { ct.actual.Running = false })
	for {
		select {
		case command := <-ct.commands:
			command()
		case behavior := <-ct.behavior:
			return executor.RetryAfter(finishTask(ctx, behavior), backoff)
		case <-ct.quit:
			return nil
		}
	}
}

// recordCallback is the task's OnComplete function.
func (ct *controlledTask) recordCallback(ctx context.Context, err error) {
	ct.update(func() {
		ct.actual.Callbacks += classifyError(err) + ";"
		if ctx.Err() != nil || ct.actual.Running || ct.future != nil && isClosed(ct.future.Done()) {
			ct.actual.Callbacks += "with a canceled context, a running function or a done future;"
		}
	})
}

// getObservation returns ct's current state. A future's result is only its state, since
// reading the error would change what is lost.
func (ct *controlledTask) getObservation() observation {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	v := ct.actual
	if ct.ctx != nil {
		isDone := ct.done != nil && isClosed(ct.done)
		v.CtxErr = classifyError(ct.ctx.Err())
		if ct.done != nil && isDone != (v.CtxErr != "ok") {
			v.CtxErr += ", but Done disagrees"
		}
	}
	if ct.future != nil {
		v.Result = string(ct.future.State())
	}
	if ct.series != nil && isClosed(ct.series.Done()) {
		v.Result = "ended"
	}
	return v
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// newTaskHooks calls record for every event of a task whose label is a number.
func newTaskHooks(record func(id int, event string)) hooks.Hooks {
	on := func(t hooks.TaskInfo, event string) {
		if id, err := strconv.Atoi(t.Label); err == nil {
			record(id, event)
		}
	}
	failure := func(event string) func(context.Context, hooks.TaskInfo, hooks.Failure) {
		return func(_ context.Context, t hooks.TaskInfo, f hooks.Failure) { on(t, event+":"+string(f.Reason)) }
	}
	return hooks.Hooks{
		BeforeExecute: func(ctx context.Context, t hooks.TaskInfo) context.Context { on(t, "before"); return ctx },
		AfterExecute: func(_ context.Context, t hooks.TaskInfo, r hooks.Result) {
			on(t, "after:"+string(r.Outcome))
			if r.Retry {
				on(t, "retry:"+string(r.Outcome))
			}
		},
		Saturated:  func(_ context.Context, t hooks.TaskInfo) { on(t, "saturated") },
		Overflowed: func(_ context.Context, t hooks.TaskInfo) { on(t, "overflowed") },
		Stuck:      func(_ context.Context, t hooks.TaskInfo, _ hooks.Stall) { on(t, "stuck") },
		Rejected:   failure("rejected"),
		Dropped:    failure("dropped"),
		Lost:       failure("lost"),
	}
}
