// Package slogx logs a pool's events to a [slog.Logger].
//
//	logger := slogx.Console(os.Stderr, slog.LevelInfo)
//	pool, err := executor.New("mail", executor.WithHooks(slogx.New(logger)))
//
// Failures, lost errors, rejections, drops, stuck tasks, a full pool, reaped workers, tuning
// and shutdown are logged at Info or above. Successes, cancellations and other worker starts
// and stops are logged at Debug. Messages are constant. Attributes name the pool, the task and
// the worker and, if the task has an OpenTelemetry span, its trace_id and span_id.
//
// # Rate limit
//
// The first lines of each kind, meaning a message and a reason, are written immediately. So is
// the first line about another task or error. The others are counted, and a summary line with
// the same message reports their exact count in the attribute "suppressed". See
// [WithFloodLimit].
//
// # Cost
//
// The goroutine of an event waits for its line to be written, for at most 100 ms. A task's
// event that is suppressed, or whose level is disabled, allocates nothing.
package slogx

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/eventlog"
	"github.com/galley/galley/internal/loglimit"
)

// An Option configures [New].
type Option func(*plugin)

// WithFloodLimit lets each pool write burst lines of a kind per window, which begins with the
// first of them. The default is 10 lines in 10 seconds. Unless both values are positive,
// creating a pool with the plugin fails.
//
// After the burst, a line is still written if it is the window's first about its task or its
// error, up to five times burst for each of the two.
//
// Debug lines are never limited. "pool full" and "queue bound passed" are always limited to
// one a minute, because a healthy pool may be in either state for a long time.
//
// Errors whose messages differ only in digits count as one. A summary is written when its
// window ends, when the pool terminates and when Shutdown times out.
func WithFloodLimit(burst int, window time.Duration) Option {
	return func(p *plugin) { p.cfg.Limit = loglimit.Limit{Burst: burst, Window: window} }
}

// WithoutTraceIDs omits trace_id and span_id, for a handler that reads them from the context
// itself.
func WithoutTraceIDs() Option {
	return func(p *plugin) { p.cfg.ContextAttrs = nil }
}

// New returns a plugin that logs to logger, instead of the pool's default log. If logger is
// nil, each line uses the current [slog.Default]. One plugin may serve many pools.
//
// User-supplied text is made valid UTF-8 and truncated, with a final …, at 256 bytes for a
// name, 4 KiB for an error and 16 KiB for a stack. If logger is from WithGroup, every
// attribute is in that group, trace_id included. With AddSource, a line's source is the
// definition of its task.
//
// A handler's errors are ignored, as by [slog.Logger]. While a write has exceeded the 100 ms
// timeout, no event waits for the handler, and termination waits only as long as one line is
// written per second. The context values of such a write are revoked, since the caller may have
// reused the context by then.
func New(logger *slog.Logger, opts ...Option) hooks.Plugin {
	p := &plugin{eventlog.Config{Logger: logger, Limit: eventlog.DefaultLimit, ContextAttrs: getTraceAttrs}}
	for _, opt := range opts {
		opt(p)
	}
	return p
}

type plugin struct {
	cfg eventlog.Config
}

func (p *plugin) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	if limit := p.cfg.Limit; limit.Burst <= 0 || limit.Window <= 0 {
		return hooks.Hooks{}, fmt.Errorf("slogx: WithFloodLimit(%d, %v): burst and window must be positive", limit.Burst, limit.Window)
	}
	log := eventlog.New(pool, p.cfg)
	return hooks.Hooks{
		AfterExecute:     log.AfterExecute,
		Terminated:       log.Terminated,
		Saturated:        log.Saturated,
		Rejected:         log.Rejected,
		Dropped:          log.Dropped,
		Lost:             log.Lost,
		Stuck:            log.Stuck,
		Overflowed:       log.Overflowed,
		Deadlocked:       log.Deadlocked,
		ShutdownDelayed:  log.ShutdownDelayed,
		WorkerStarted:    log.WorkerStarted,
		WorkerStopped:    log.WorkerStopped,
		Tuned:            log.Tuned,
		ShutdownBegan:    log.ShutdownBegan,
		ShutdownTimedOut: log.ShutdownTimedOut,
		LogsFailures:     true,
	}, nil
}

func getTraceAttrs(ctx context.Context) []slog.Attr {
	span := trace.SpanContextFromContext(ctx)
	if !span.IsValid() {
		return nil
	}
	return []slog.Attr{
		slog.String("trace_id", span.TraceID().String()),
		slog.String("span_id", span.SpanID().String()),
	}
}
