package eventlog

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/sanitize"
)

// The lines about work that makes no progress. Every pool writes them.
var (
	stuck           = lineKind{level: slog.LevelWarn, msg: "task stuck"}
	overflowed      = lineKind{level: slog.LevelWarn, msg: "queue bound passed"}
	deadlocked      = lineKind{level: slog.LevelError, msg: "pool deadlocked"}
	shutdownDelayed = lineKind{level: slog.LevelInfo, msg: "shutdown waits for delayed tasks"}
)

// Stuck logs a task that has run for too long, with its stack.
func (l *Log) Stuck(ctx context.Context, task hooks.TaskInfo, s hooks.Stall) {
	if l.shouldLog(ctx, stuck, &task, nil) {
		l.write(ctx, stuck, &task, slog.Duration("ran", roundDuration(s.Ran)), newSourceAttr(task), newStackAttr(s.Stack))
	}
}

// Overflowed logs that one of the pool's tasks enqueued another beyond the queue capacity.
func (l *Log) Overflowed(ctx context.Context, task hooks.TaskInfo) {
	if l.shouldLogAtLowRate(ctx, overflowed) {
		s := l.pool.Stats()
		l.write(ctx, overflowed, &task, slog.Int("queued", s.Queued), slog.Int("queue", s.Settings.QueueSize), newLongestRunningAttr(l.pool))
	}
}

// Deadlocked logs the waits of a deadlock.
func (l *Log) Deadlocked(d hooks.Deadlock) {
	l.logPoolEvent(deadlocked, slog.String("waits", describeWaits(d.Waits)))
}

// describeWaits lists each distinct wait once, with its count.
func describeWaits(waits []hooks.Wait) string {
	const maxWaitCount = 10
	describeTask := func(pool string, task hooks.TaskInfo) string {
		return sanitize.String(task.Name(), maxNameLength) + " in " + sanitize.String(pool, maxNameLength)
	}
	var parts []string
	counts, omittedCount := map[string]int{}, 0
	for _, w := range waits {
		verb := " waits for "
		if w.ForRoom {
			verb = " waits for room for "
		}
		part := describeTask(w.Pool, w.Task) + verb + describeTask(w.ForPool, w.ForTask)
		if counts[part] == 0 && len(parts) == maxWaitCount {
			omittedCount++
		} else if counts[part]++; counts[part] == 1 {
			parts = append(parts, part)
		}
	}
	for i, part := range parts {
		if n := counts[part]; n > 1 {
			parts[i] += fmt.Sprintf(" (%d times)", n)
		}
	}
	if omittedCount > 0 {
		parts = append(parts, fmt.Sprintf("and %d other waits", omittedCount))
	}
	return strings.Join(parts, "; ")
}

// ShutdownDelayed logs that a shutdown has only tasks left that are not yet due.
func (l *Log) ShutdownDelayed(s hooks.Stats, dueIn time.Duration) {
	l.logPoolEvent(shutdownDelayed, slog.Int("delayed", s.Delayed), slog.Duration("next_in", roundDuration(dueIn)))
}
