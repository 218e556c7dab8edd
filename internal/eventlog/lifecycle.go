package eventlog

import (
	"context"
	"log/slog"

	"github.com/galley/galley/hooks"
)

// The lines that only slogx writes.
var (
	succeeded     = lineKind{level: slog.LevelDebug, msg: "task succeeded"}
	canceled      = lineKind{level: slog.LevelDebug, msg: "task canceled"}
	retried       = lineKind{level: slog.LevelInfo, msg: "task will be retried"}
	failed        = lineKind{level: slog.LevelWarn, msg: "task failed"}
	panicked      = lineKind{level: slog.LevelError, msg: "task panicked"}
	saturated     = lineKind{level: slog.LevelInfo, msg: "pool full"}
	workerStarted = lineKind{level: slog.LevelDebug, msg: "worker started"}
	workerStopped = lineKind{level: slog.LevelDebug, msg: "worker stopped"}
	workerReaped  = lineKind{level: slog.LevelInfo, msg: "worker reaped"}
	tuned         = lineKind{level: slog.LevelInfo, msg: "pool tuned"}
	shuttingDown  = lineKind{level: slog.LevelInfo, msg: "pool shutting down"}
	timedOut      = lineKind{level: slog.LevelWarn, msg: "pool shutdown timed out"}
	terminated    = lineKind{level: slog.LevelInfo, msg: "pool terminated"}
)

// AfterExecute logs a task's outcome. It skips a failure with r.Lost set,
// which [Log.Lost] logs.
func (l *Log) AfterExecute(ctx context.Context, task hooks.TaskInfo, r hooks.Result) {
	var k lineKind
	switch {
	case r.Outcome == hooks.OutcomeSuccess:
		k = succeeded
	case r.Retry:
		k = retried.withReason(hooks.Reason(r.Outcome))
	case r.Lost:
		return
	case r.Outcome == hooks.OutcomeCanceled:
		k = canceled
	case r.Outcome == hooks.OutcomePanic:
		k = panicked
	default:
		k = failed.withReason(hooks.Reason(r.Outcome))
	}
	if !l.shouldLog(ctx, k, &task, r.Err) {
		return
	}
	var retryDelay, source, stack slog.Attr
	if r.Retry {
		retryDelay = slog.Duration("retry_in", roundDuration(r.RetryDelay))
	}
	if k.level > slog.LevelDebug {
		source, stack = newSourceAttr(task), newStackAttr(findPanicStack(r.Err))
	}
	l.write(ctx, k, &task, newErrorAttr(r.Err),
		slog.Duration("waited", roundDuration(r.Waited)), slog.Duration("ran", roundDuration(r.Ran)), retryDelay, source, stack)
}

// Saturated logs that task was submitted to a full pool, and the longest-running tasks.
func (l *Log) Saturated(ctx context.Context, task hooks.TaskInfo) {
	if l.shouldLogAtLowRate(ctx, saturated) {
		s := l.pool.Stats()
		l.write(ctx, saturated, &task, slog.String("policy", s.Settings.Policy),
			slog.Int("running", s.Running), slog.Int("queued", s.Queued), newLongestRunningAttr(l.pool))
	}
}

// WorkerStarted logs a new worker.
func (l *Log) WorkerStarted(w hooks.Worker) {
	l.logPoolEvent(workerStarted, slog.Int("worker", w.ID))
}

// WorkerStopped logs the end of a worker.
func (l *Log) WorkerStopped(w hooks.Worker, s hooks.Stop) {
	k := workerStopped
	if s.Reason == hooks.ReasonIdle {
		k = workerReaped
	}
	l.logPoolEvent(k.withReason(s.Reason), slog.Int("worker", w.ID))
}

// Tuned logs the settings that changed.
func (l *Log) Tuned(before, after hooks.Settings) {
	var from, to []slog.Attr
	current := newSettingsAttrs(after)
	for i, previous := range newSettingsAttrs(before) {
		if !previous.Equal(current[i]) {
			from, to = append(from, previous), append(to, current[i])
		}
	}
	l.logPoolEvent(tuned, slog.GroupAttrs("from", from...), slog.GroupAttrs("to", to...))
}

// ShutdownBegan logs the start of shutdown, and the counts of unfinished tasks.
func (l *Log) ShutdownBegan(s hooks.Stats) {
	if ctx, k := context.Background(), shuttingDown; l.shouldLog(ctx, k, nil, nil) {
		l.write(ctx, k, nil, newUnfinishedAttrs(s)...)
	}
}

// ShutdownTimedOut logs the tasks that shutdown was waiting for, and flushes the log.
func (l *Log) ShutdownTimedOut(s hooks.Stats) {
	l.logPoolEvent(timedOut, append(newUnfinishedAttrs(s), newLongestRunningAttr(l.pool))...)
	l.Flush()
}

// Terminated writes the pending summaries and the pool's totals, and waits for them as Flush does.
func (l *Log) Terminated(s hooks.Stats) {
	defer l.writer.flush()
	l.limiter.Flush()
	l.logPoolEvent(terminated,
		slog.Uint64("succeeded", s.Succeeded), slog.Uint64("failed", s.Failed),
		slog.Uint64("rejected", s.Rejected), slog.Uint64("dropped", s.Dropped), slog.Uint64("lost", s.Lost))
}
