package observe

import (
	"context"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/eventlog"
)

// A HookSet is the hooks of all of a pool's plugins, and those of the default log.
//
// Each field of the embedded Hooks calls that hook of every plugin. A hook that
// panics or calls runtime.Goexit is logged, and the rest are still called. A Goexit
// then continues, so what must follow a hook needs goroutine.RunSteps. The hooks that
// return a context are in slices instead, as are those that are called for every task.
type HookSet struct {
	hooks.Hooks
	beforeExecute []func(context.Context, hooks.TaskInfo) context.Context
	afterExecute  []func(context.Context, hooks.TaskInfo, hooks.Result)
	beforeBatch   []func(context.Context, hooks.BatchInfo) context.Context

	hasStuck bool // a plugin has a Stuck hook
	hasBatch bool // a plugin has a BeforeBatch or an AfterBatch hook

	HasSaturated bool // a plugin has a Saturated hook

	// BindsWorkers says that a WorkerStarted hook may have bound state to its
	// goroutine, as runtime.LockOSThread does.
	BindsWorkers bool

	log *eventlog.Log
}

// HasAfterExecute reports whether a plugin receives the times of tasks.
func (s *HookSet) HasAfterExecute() bool { return len(s.afterExecute) > 0 }

// TimesTasks reports whether a plugin needs to know when tasks start.
func (s *HookSet) TimesTasks() bool { return s.hasStuck || s.HasAfterExecute() }

func newHookSet(source hooks.Pool, plugins []hooks.Hooks) HookSet {
	log := eventlog.New(source, eventlog.Config{})
	s := HookSet{log: log}
	for _, h := range plugins {
		s.hasStuck = s.hasStuck || h.Stuck != nil
		s.HasSaturated = s.HasSaturated || h.Saturated != nil
		s.hasBatch = s.hasBatch || h.BeforeBatch != nil || h.AfterBatch != nil
		// The event log's own hook, which slogx uses, only writes a line.
		s.BindsWorkers = s.BindsWorkers || h.WorkerStarted != nil && GetPC(h.WorkerStarted) != GetPC(log.WorkerStarted)
	}
	all := append(slices.Clip(plugins), getDefaultLogHooks(log, plugins))
	reversed := slices.Clone(all)
	slices.Reverse(reversed)

	s.beforeExecute = collect[func(context.Context, hooks.TaskInfo) context.Context](all, "BeforeExecute")
	s.afterExecute = collect[func(context.Context, hooks.TaskInfo, hooks.Result)](reversed, "AfterExecute")
	s.beforeBatch = collect[func(context.Context, hooks.BatchInfo) context.Context](all, "BeforeBatch")
	combine3(&s.AfterBatch, log, reversed, "AfterBatch")
	combine1(&s.Terminated, log, all, "Terminated")
	combine2(&s.Saturated, log, all, "Saturated")
	combine3(&s.Rejected, log, all, "Rejected")
	combine3(&s.Dropped, log, all, "Dropped")
	combine3(&s.Lost, log, all, "Lost")
	combine3(&s.Stuck, log, all, "Stuck")
	combine2(&s.Overflowed, log, all, "Overflowed")
	combine1(&s.Deadlocked, log, all, "Deadlocked")
	combine1(&s.WorkerStarted, log, all, "WorkerStarted")
	combine2(&s.WorkerStopped, log, all, "WorkerStopped")
	combine2(&s.Tuned, log, all, "Tuned")
	combine1(&s.ShutdownBegan, log, all, "ShutdownBegan")
	combine2(&s.ShutdownDelayed, log, all, "ShutdownDelayed")
	combine1(&s.ShutdownTimedOut, log, all, "ShutdownTimedOut")
	return s
}

// getDefaultLogHooks returns the log's hooks for the events that no plugin logs.
func getDefaultLogHooks(log *eventlog.Log, plugins []hooks.Hooks) hooks.Hooks {
	h := hooks.Hooks{
		Rejected: log.Rejected, Dropped: log.Dropped, Lost: log.Lost,
		Stuck: log.Stuck, Overflowed: log.Overflowed, Deadlocked: log.Deadlocked, ShutdownDelayed: log.ShutdownDelayed,
	}
	for _, plugin := range plugins {
		if !plugin.LogsFailures {
			continue
		}
		h.Rejected, h.Dropped, h.Lost = nil, nil, nil
		if plugin.Stuck != nil {
			h.Stuck = nil
		}
		if plugin.Overflowed != nil {
			h.Overflowed = nil
		}
		if plugin.Deadlocked != nil {
			h.Deadlocked = nil
		}
		if plugin.ShutdownDelayed != nil {
			h.ShutdownDelayed = nil
		}
	}
	return h
}

// collect returns the hooks, of type F, that plugins have set for an event.
func collect[F any](plugins []hooks.Hooks, event string) (functions []F) {
	for i := range plugins {
		if field := reflect.ValueOf(&plugins[i]).Elem().FieldByName(event); !field.IsNil() {
			functions = append(functions, field.Interface().(F))
		}
	}
	return functions
}

func combine1[A any](combined *func(A), log *eventlog.Log, plugins []hooks.Hooks, event string) {
	functions := collect[func(A)](plugins, event)
	*combined = func(a A) { callEach(log, event, functions, func(f func(A)) { f(a) }) }
}

func combine2[A, B any](combined *func(A, B), log *eventlog.Log, plugins []hooks.Hooks, event string) {
	functions := collect[func(A, B)](plugins, event)
	*combined = func(a A, b B) { callEach(log, event, functions, func(f func(A, B)) { f(a, b) }) }
}

func combine3[A, B, C any](combined *func(A, B, C), log *eventlog.Log, plugins []hooks.Hooks, event string) {
	functions := collect[func(A, B, C)](plugins, event)
	*combined = func(a A, b B, c C) { callEach(log, event, functions, func(f func(A, B, C)) { f(a, b, c) }) }
}

// callEach calls each of functions through call, and logs those that do not return.
func callEach[F any](log *eventlog.Log, event string, functions []F, call func(F)) {
	defer func() {
		if len(functions) > 0 {
			log.HookFailed(event, NewPanicError(recover()))
			callEach(log, event, functions[1:], call)
		}
	}()
	for ; len(functions) > 0; functions = functions[1:] {
		call(functions[0])
	}
}

// callChained is callEach for hooks that return the context for the next one, which it stores in ctx.
func callChained[I any](log *eventlog.Log, event string, functions []func(context.Context, I) context.Context, ctx *context.Context, info *I) {
	callEach(log, event, functions, func(hook func(context.Context, I) context.Context) {
		if next := hook(*ctx, *info); next != nil {
			*ctx = next
		}
	})
}

// CallGuarded calls f, which runs a callback of the user's, as it would a hook of that name.
func (s *HookSet) CallGuarded(name string, f func()) {
	callEach(s.log, name, []struct{}{{}}, func(struct{}) { f() })
}

// NewPanicError returns the error for a result of recover, which is nil during a
// runtime.Goexit. It must be called before the stack has unwound.
func NewPanicError(value any) *hooks.PanicError {
	// The header ends with any pprof labels, which may be personal data: `goroutine 7 [running] {user: ann}:`.
	header, frames, _ := strings.Cut(string(debug.Stack()), "\n")
	header, _, _ = strings.Cut(header, "]")
	return &hooks.PanicError{Value: value, Stack: []byte(header + "]:\n" + frames)}
}

// GetPC returns the entry point of a function.
func GetPC(function any) uintptr { return reflect.ValueOf(function).Pointer() }
