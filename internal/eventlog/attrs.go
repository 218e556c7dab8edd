package eventlog

import (
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/sanitize"
)

// The keys of the attributes that a console treats specially.
const (
	ErrorKey = "error"
	StackKey = "stack"
)

// Bounds on a line, in bytes, except for maxListedTaskCount.
const (
	maxNameLength      = 256
	maxErrorLength     = 4 << 10
	maxStackLength     = 16 << 10
	maxListedTaskCount = 3
)

// A function that returns one attribute returns the zero Attr when there
// is no value.

func newErrorAttr(err error) slog.Attr {
	if err == nil {
		return slog.Attr{}
	}
	if v, ok := sanitize.ResolveLogValue(err); ok && v.Kind() != slog.KindString {
		return slog.Attr{Key: ErrorKey, Value: v}
	}
	return slog.String(ErrorKey, sanitize.Error(err, maxErrorLength))
}

func newStackAttr(stack []byte) slog.Attr {
	if len(stack) == 0 {
		return slog.Attr{}
	}
	return slog.String(StackKey, sanitize.String(string(stack), maxStackLength))
}

// findPanicStack returns the stack of the panic in err's tree, if there is one.
func findPanicStack(err error) []byte {
	defer func() { _ = recover() }() // the Unwrap method of a nil pointer
	if p, ok := errors.AsType[*hooks.PanicError](err); ok {
		return p.Stack
	}
	return nil
}

// newSourceAttr returns the source location of the task's function.
func newSourceAttr(task hooks.TaskInfo) slog.Attr {
	file, line := task.Source()
	if file == "" {
		return slog.Attr{}
	}
	return slog.String("defined", fmt.Sprintf("%s:%d", path.Base(file), line))
}

// newLongestRunningAttr names the tasks that have held the pool's workers longest.
func newLongestRunningAttr(pool hooks.Pool) slog.Attr {
	s, ok := pool.(hooks.Snapshotter)
	if !ok {
		return slog.Attr{}
	}
	var longestRunning []string
	for _, running := range s.Snapshot(maxListedTaskCount).Running {
		description := sanitize.String(running.Task.Name(), maxNameLength)
		if running.Age > 0 {
			description += fmt.Sprintf(" (%v)", roundDuration(running.Age))
		}
		longestRunning = append(longestRunning, description)
	}
	if longestRunning == nil {
		return slog.Attr{}
	}
	return slog.String("held_by", strings.Join(longestRunning, ", "))
}

func newUnfinishedAttrs(s hooks.Stats) []slog.Attr {
	return []slog.Attr{
		slog.Int("running", s.Running+s.Inline),
		slog.Int("queued", s.Queued),
		slog.Int("delayed", s.Delayed),
	}
}

func newSettingsAttrs(s hooks.Settings) []slog.Attr {
	queue := slog.Int("queue", s.QueueSize)
	if s.QueueSize == hooks.Unbounded {
		queue = slog.String("queue", "unbounded")
	}
	return []slog.Attr{
		slog.Int("core", s.Core),
		slog.Int("max", s.Max),
		queue,
		slog.String("policy", s.Policy),
		slog.Duration("keep_alive", s.KeepAlive),
		slog.Bool("core_timeout", s.CoreTimeout),
		slog.Bool("eager_growth", s.EagerGrowth),
		slog.Bool("per_task", s.PerTask),
		slog.Duration("max_wait", s.MaxWait),
		slog.Bool("shedding", s.Shedding),
		slog.Int("max_delayed", s.MaxDelayed),
		slog.Int("max_pending_retries", s.MaxPendingRetries),
		slog.Duration("unread_after", s.UnreadAfter),
		slog.Duration("stuck_after", s.StuckAfter),
	}
}

// roundDuration returns d to three significant digits, or to the second if that is finer.
func roundDuration(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(min(unit, time.Second))
}
