package executor

import (
	"context"
	"errors"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
)

// A Pool runs tasks. Its methods may be called from any goroutine.
// Create one with [New] or [Wrap], and shut it down with [Pool.Close] or [Pool.Shutdown].
type Pool struct {
	core    pool.Pool
	origins settingOrigins // guarded by the core's mutex
}

// New returns a pool, whose workers start on demand. The name labels its metrics, spans
// and log lines. With no options the pool has GOMAXPROCS workers, a queue of 1024 and
// the policy [Block].
func New(name string, opts ...Option) (*Pool, error) {
	return newPool(name, getDefaultSettings(), nil, opts)
}

// Wrap returns a pool that passes its tasks to submit, which may use another pool, a
// channel, a new goroutine or a direct call. Futures, batches, schedules, hooks and
// shutdown work as with [New].
//
// The submit function must either have its argument called exactly once, or return an
// error. That error, or a panic in submit, rejects the task. The rejection matches the
// original error, and also [ErrFull] unless it matches [ErrClosed]. A delayed task that
// submit rejects when it is due is dropped.
//
// The underlying workers decide what runs. So options for workers and the queue are
// errors, as are Limit, Serial, Priority and Paced, and the pool sets no pprof labels.
// A context does not interrupt submit, and a task that waits for another of the same
// pool can deadlock. Close the returned pool first, and then the underlying workers.
func Wrap(name string, submit func(func()) error, opts ...Option) (*Pool, error) {
	if submit == nil {
		return nil, errclass.WithPoolName(name, errors.New("the submit function is nil"))
	}
	settings := observe.DefaultSettings()
	settings.Wrapped = true
	return newPool(name, settings, submit, opts)
}

func newPool(name string, defaults hooks.Settings, submit func(func()) error, opts []Option) (*Pool, error) {
	if err := observe.CheckName(name); err != nil {
		return nil, err
	}
	b := configBuilder{Settings: defaults}
	if err := b.apply(opts); err != nil {
		return nil, errclass.WithPoolName(name, err)
	}
	p := &Pool{origins: b.settingOrigins}
	if err := p.core.Init(name, p, b.Settings, submit, b.plugins); err != nil {
		return nil, errclass.WithPoolName(name, err)
	}
	return p, nil
}

// Name returns the name that the pool was created with.
func (p *Pool) Name() string { return p.core.Name() }

// Stats returns the pool's settings, gauges and totals at one instant.
func (p *Pool) Stats() hooks.Stats { return p.core.Stats() }

// Snapshot lists the tasks that are running, queued, between attempts or
// delayed, the busiest keys and the idle workers, at most limit of each. Its cost
// grows with limit and with the number of workers, but not with the number of
// tasks that are queued or delayed.
func (p *Pool) Snapshot(limit int) hooks.Snapshot { return p.core.Snapshot(limit) }

// Tune applies opts to a running pool: all of them or, on an error, none. Lowering a
// limit interrupts and evicts no task. A worker above a lowered max stops when its task
// ends, and one above a lowered core when it has been idle for the keep-alive. Raising
// core starts workers for queued tasks. A task that has been assigned a worker still
// starts under a lowered max. Blocked submitters follow a new policy at once. After
// shutdown, Tune returns [ErrClosed].
func (p *Pool) Tune(opts ...Option) error {
	return p.core.Tune(func(current hooks.Settings) (hooks.Settings, error) {
		b := configBuilder{Settings: current, settingOrigins: p.origins}
		if err := b.apply(opts); err != nil {
			return current, err
		}
		if b.hasHooks {
			return current, errors.New("WithHooks cannot be tuned; give it to New")
		}
		p.origins = b.settingOrigins
		return b.Settings, nil
	})
}

// Prestart starts the core workers that are not running, and returns their number.
func (p *Pool) Prestart() int { return p.core.Prestart() }

// Pause keeps tasks from starting until [Pool.Resume] or a shutdown. Tasks that have a
// worker continue. The pool accepts tasks until its queue is full, and [CallerRuns]
// then blocks their submitters. Pause returns an error if the pool is wrapped or shut
// down.
func (p *Pool) Pause() error {
	if p.core.IsWrapped() {
		return p.core.WrapError(errors.New("the delegate of a wrapped pool decides what runs, so it cannot be paused"))
	}
	return p.core.Pause()
}

// Resume ends a pause, however many times [Pool.Pause] was called.
func (p *Pool) Resume() { p.core.Resume() }

// WaitRoom waits until the pool has capacity, and returns how many tasks it could
// accept without blocking. Use it to fetch no more messages from a broker than the pool
// can start or queue. It reserves no slot, so other submitters can take them. Under
// [Block] it alternates with blocked submitters, so it may return 1 although a submit
// would block.
//
// The count holds for tasks with any options but a low [Priority]: that many of the pool's
// next submits, up to 65,536 and from any caller, are exempt from the queue shares of keys and
// limiters, and from [WithMaxPendingRetries]. WaitRoom itself waits while that limit is reached.
//
// It returns the errors of a submit under [Block]. It also returns an error on a
// wrapped pool, and to one of the pool's own tasks if the pool is full.
func (p *Pool) WaitRoom(ctx context.Context) (int, error) {
	if err := p.checkArguments(ctx, false); err != nil {
		return 0, err
	}
	if p.core.IsWrapped() {
		return 0, p.core.WrapError(errors.New("a wrapped pool does not know how much room there is"))
	}
	return p.core.WaitForCapacity(ctx)
}
