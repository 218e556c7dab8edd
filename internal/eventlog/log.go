// Package eventlog writes a pool's events as slog lines. It is both the pool's
// default log and the implementation of package slogx.
//
// Messages are constant; users' text goes in attributes, as bounded, valid
// UTF-8. A line is built only once its level is enabled and the rate limit
// allows it. It is then written by an asyncWriter, under no lock.
package eventlog

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/loglimit"
	"github.com/galley/galley/internal/sanitize"
)

// DefaultLimit is the rate limit for each kind of line, unless Config sets one.
var DefaultLimit = loglimit.Limit{Burst: 10, Window: 10 * time.Second}

// Config configures a [Log]. Every field is optional.
type Config struct {
	// Logger defaults to slog.Default, looked up at each line.
	Logger *slog.Logger
	// Limit defaults to DefaultLimit.
	Limit loglimit.Limit
	// ContextAttrs returns the attributes that a line gets from its context.
	ContextAttrs func(context.Context) []slog.Attr
}

// A Log writes the events of one pool. Its methods may be called from many
// goroutines concurrently, and do not panic when the slog handler does.
type Log struct {
	pool    hooks.Pool
	cfg     Config
	limiter loglimit.Limiter[lineKind]
	writer  asyncWriter
}

// A lineKind is a message, its level and any reason. Each kind has a separate rate limit.
type lineKind struct {
	level  slog.Level
	msg    string
	reason hooks.Reason
}

func (k lineKind) withReason(reason hooks.Reason) lineKind { return lineKind{k.level, k.msg, reason} }

// New returns the log of a pool. It starts no goroutine and no timer.
func New(pool hooks.Pool, cfg Config) *Log {
	cfg.Limit = cmp.Or(cfg.Limit, DefaultLimit)
	return &Log{pool: pool, cfg: cfg}
}

// Flush writes the summaries that are pending, stops their timers, and waits
// for pending writes for as long as the handler makes progress. The log stays usable.
func (l *Log) Flush() {
	l.limiter.Flush()
	l.writer.flush()
}

// Summarize writes the line that counts the suppressed ones.
// It makes a Log a [loglimit.Summarizer].
func (l *Log) Summarize(k lineKind, suppressed uint64) {
	l.writer.send(k, suppressed, func() { l.handleSummary(k, suppressed) }, l.handleSummary)
}

func (l *Log) handleSummary(k lineKind, suppressed uint64) {
	ctx := context.Background()
	l.handle(ctx, l.newRecord(ctx, k, nil, slog.Uint64("suppressed", suppressed)))
}

// logPoolEvent writes a line that has no task and no context, if shouldLog allows it.
// attrs are built even for a suppressed line, so for a frequent event that must not allocate.
func (l *Log) logPoolEvent(k lineKind, attrs ...slog.Attr) {
	if ctx := context.Background(); l.shouldLog(ctx, k, nil, nil) {
		l.write(ctx, k, nil, attrs...)
	}
}

// shouldLog reports whether a line of kind k is to be written now. task and err may be nil. Debug
// lines are exempt from the rate limit, since they are enabled in order to see every event.
func (l *Log) shouldLog(ctx context.Context, k lineKind, task *hooks.TaskInfo, err error) bool {
	return l.isEnabled(ctx, k.level) && (k.level == slog.LevelDebug || l.limiter.Allow(k, computeFingerprints(task, err), l.cfg.Limit, l))
}

// shouldLogAtLowRate is shouldLog for an event that a healthy pool may emit continuously, such as
// saturation when it is used for backpressure.
func (l *Log) shouldLogAtLowRate(ctx context.Context, k lineKind) bool {
	return l.isEnabled(ctx, k.level) && l.limiter.Allow(k, loglimit.Fingerprints{}, loglimit.Limit{Burst: 1, Window: time.Minute}, l)
}

// isEnabled calls the handler's Enabled method. If that panics, slog's default level applies.
func (l *Log) isEnabled(ctx context.Context, level slog.Level) (isEnabled bool) {
	defer func() {
		if recover() != nil {
			isEnabled = level > slog.LevelDebug
		}
	}()
	return l.getHandler().Enabled(ctx, level)
}

func (l *Log) getHandler() slog.Handler {
	return cmp.Or(l.cfg.Logger, slog.Default()).Handler()
}

// write writes one line, about task unless that is nil.
func (l *Log) write(ctx context.Context, k lineKind, task *hooks.TaskInfo, attrs ...slog.Attr) {
	r := l.newRecord(ctx, k, task, attrs...)
	handlerCtx := &revocableContext{Context: context.Background(), values: context.WithoutCancel(ctx)}
	if !l.writer.send(k, 1, func() { l.handle(handlerCtx, r) }, l.handleSummary) {
		handlerCtx.revokeValues()
	}
}

// newRecord builds a line. It omits zero attributes, and puts a stack last,
// so that the other attributes stay readable.
func (l *Log) newRecord(ctx context.Context, k lineKind, task *hooks.TaskInfo, attrs ...slog.Attr) slog.Record {
	r := slog.NewRecord(time.Now(), k.level, k.msg, 0)
	r.AddAttrs(slog.String("pool", sanitize.String(l.pool.Name(), maxNameLength)))
	if task != nil {
		if file, _ := task.Source(); file != "" {
			r.PC = task.PC + 1 // slog treats it as a return address, and subtracts 1
		}
		r.AddAttrs(slog.String("task", sanitize.String(task.Name(), maxNameLength)))
		if task.Key != "" {
			r.AddAttrs(slog.String("key", sanitize.String(task.Key, maxNameLength)))
		}
		if task.Priority != hooks.Normal {
			r.AddAttrs(slog.String("priority", task.Priority.String()))
		}
		if task.Attempt != 0 {
			r.AddAttrs(slog.Int("attempt", task.Attempt))
		}
		if task.Worker.ID != 0 {
			r.AddAttrs(slog.Int("worker", task.Worker.ID))
		}
	}
	if k.reason != "" {
		r.AddAttrs(slog.String("reason", string(k.reason)))
	}
	var stack []slog.Attr
	for _, a := range attrs {
		switch a.Key {
		case "":
		case StackKey:
			stack = append(stack, a)
		default:
			r.AddAttrs(a)
		}
	}
	if l.cfg.ContextAttrs != nil {
		r.AddAttrs(l.cfg.ContextAttrs(ctx)...)
	}
	r.AddAttrs(stack...)
	return r
}

// handle passes r to the handler. Like slog.Logger it ignores the handler's
// error. A panic sends the line to standard error instead, because it may be
// the only record of a failure.
func (l *Log) handle(ctx context.Context, r slog.Record) {
	defer func() {
		if v := recover(); v != nil {
			r = r.Clone()
			r.AddAttrs(slog.String("handler_error", sanitize.Error(&hooks.PanicError{Value: v}, maxErrorLength)))
			_ = slog.NewTextHandler(os.Stderr, nil).Handle(ctx, r)
		}
	}()
	_ = l.getHandler().Handle(ctx, r)
}

// revocableContext is the context that a handler gets. It is never done, because a
// task's context is often done, and a handler that exports under it would drop
// the line. Its values are revoked if the write times out, because by then a web
// framework may have reused them for another request.
type revocableContext struct {
	context.Context
	mu     sync.Mutex
	values context.Context
}

func (c *revocableContext) Value(key any) any {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values.Value(key)
}

func (c *revocableContext) revokeValues() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values = c.Context
}
