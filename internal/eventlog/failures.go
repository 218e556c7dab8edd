package eventlog

import (
	"context"
	"log/slog"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
)

// The lines that every pool writes, with or without slogx. A panic has separate
// kinds, so that a burst of errors does not suppress it.
var (
	errorLost    = lineKind{level: slog.LevelError, msg: "task error lost"}
	errorUnread  = lineKind{level: slog.LevelError, msg: "task error not read yet"}
	panicLost    = lineKind{level: slog.LevelError, msg: "task panic lost"}
	panicUnread  = lineKind{level: slog.LevelError, msg: "task panic not read yet"}
	shadowed     = lineKind{level: slog.LevelWarn, msg: errorLost.msg}
	expectedLoss = lineKind{level: slog.LevelDebug, msg: errorLost.msg}
	rejected     = lineKind{level: slog.LevelWarn, msg: "task rejected"}
	dropped      = lineKind{level: slog.LevelWarn, msg: "task dropped"}
	hookFailed   = lineKind{level: slog.LevelError, msg: "hook panicked"}
)

// Lost logs a failure that no caller has received.
func (l *Log) Lost(ctx context.Context, task hooks.TaskInfo, f hooks.Failure) {
	_, isPanic := f.Err.(*hooks.PanicError) //nolint:errorlint // the task's own panic is never wrapped
	k := errorLost
	switch isUnread := f.Reason == hooks.ReasonUnread; {
	case f.Expected:
		k = expectedLoss
	case f.Reason == hooks.ReasonShadowed:
		k = shadowed
	case isPanic && isUnread:
		k = panicUnread
	case isPanic:
		k = panicLost
	case isUnread:
		k = errorUnread
	}
	k.reason = f.Reason
	if l.shouldLog(ctx, k, &task, f.Err) {
		l.write(ctx, k, &task, newErrorAttr(f.Err), newSourceAttr(task), newStackAttr(findPanicStack(f.Err)))
	}
}

// Rejected logs a rejection, unless a caller canceled the task.
func (l *Log) Rejected(ctx context.Context, task hooks.TaskInfo, f hooks.Failure) {
	l.logNotExecuted(ctx, rejected, task, f)
}

// Dropped logs a drop, unless a caller canceled the task.
func (l *Log) Dropped(ctx context.Context, task hooks.TaskInfo, f hooks.Failure) {
	l.logNotExecuted(ctx, dropped, task, f)
}

func (l *Log) logNotExecuted(ctx context.Context, kind lineKind, task hooks.TaskInfo, f hooks.Failure) {
	k := kind.withReason(f.Reason)
	if f.Reason == hooks.ReasonCanceled || !l.shouldLog(ctx, k, &task, nil) { // the reason determines the error
		return
	}
	var longestRunning slog.Attr
	if counters.IsOverload(f.Reason) {
		longestRunning = newLongestRunningAttr(l.pool)
	}
	l.write(ctx, k, &task, newErrorAttr(f.Err), longestRunning, newStackAttr(findPanicStack(f.Err)))
}

// HookFailed logs that a hook panicked or called runtime.Goexit. hook is the name
// of a field of [hooks.Hooks], and is logged as the reason.
func (l *Log) HookFailed(hook string, err *hooks.PanicError) {
	ctx, k := context.Background(), hookFailed.withReason(hooks.Reason(hook))
	if l.shouldLog(ctx, k, nil, nil) {
		l.write(ctx, k, nil, newErrorAttr(err), newStackAttr(findPanicStack(err)))
	}
}
