package executor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/observe"
)

// An Option is a setting for [New], [Wrap] or [Pool.Tune]. Later options override
// earlier ones, but a preset keeps a queue that [WithQueue] or [WithConfig] has set. An
// invalid or ineffective setting makes the call return an error.
type Option struct {
	sizing string // its name, if it is about workers or the queue
	apply  func(*configBuilder)
}

// A Policy decides what happens to a task that finds the pool full.
type Policy string

// The policies. After shutdown, all of them reject with [ErrClosed].
const (
	// Block makes the submitter wait until there is capacity or its context is done.
	Block Policy = "block"
	// Abort rejects the task with ErrFull.
	Abort Policy = "abort"
	// CallerRuns runs the task on the submitter's goroutine. If that would bypass a key, a
	// limiter, a pause or WithMaxPendingRetries, it blocks instead.
	CallerRuns Policy = "caller-runs"
	// Discard drops the task.
	Discard Policy = "discard"
	// DiscardOldest drops the oldest queued task and queues the new one. If the new task's
	// key has queued tasks, it drops the oldest of those. Otherwise it drops the oldest of
	// the same priority: if its limiter has queued tasks, of those that wait for no key. If
	// there is none, or it is a retry or belongs to a batch or a schedule, it drops the new
	// task instead.
	DiscardOldest Policy = "discard-oldest"
)

var policies = []Policy{Block, Abort, CallerRuns, Discard, DiscardOldest}

// Unbounded is the size of a queue that is never full.
const Unbounded = hooks.Unbounded

// WithWorkers sets how many workers the pool keeps, and its limit on workers. Both
// default to GOMAXPROCS. Workers above core start only when the queue is full for a
// task or the pool is overloaded. So a max above both core and 1 needs a bounded
// [WithQueue], or [WithEagerGrowth].
func WithWorkers(core, max int) Option {
	return Option{"WithWorkers", func(c *configBuilder) { c.Core, c.Max, c.workersOption = core, max, "WithWorkers" }}
}

// WithQueue sets the queue's capacity, and the policy for a task that finds the pool
// full. With size 0, tasks pass directly to workers, and [Unbounded] is no limit.
// Memory is allocated only for queued tasks. The default is 1024 and [Block].
//
// Each key, each limiter, and all batches together may hold at most half of the slots. A
// batch in one of the pool's tasks may also take half of the free ones. If whenFull would
// reject or drop a task, its key or limiter may hold no more slots than remain free. Freed
// slots go to blocked submitters by priority, then by arrival, but the pool's own tasks go
// first for 16 submits each, since they hold workers. A retry uses no slot.
//
// The pool's own tasks may exceed the capacity once every task that could free a slot
// is waiting for the pool. A task may also exceed it by 1024 when the workers or the
// key that it needs have stalled for a second, possibly on a lock that it holds, and by
// 1024 more for each further ten seconds. So may an Invoke and, while other submitters are
// blocked, a task's first 16 futures and batch members, since those can run in its slot.
func WithQueue(size int, whenFull Policy) Option {
	return Option{"WithQueue", func(c *configBuilder) {
		c.QueueSize, c.Policy, c.isQueueChosen = size, string(whenFull), true
		c.isQueueExplicit = true
	}}
}

// WithKeepAlive sets how long a worker above core may be idle before it is
// reaped. The default is one minute.
func WithKeepAlive(d time.Duration) Option {
	return Option{"WithKeepAlive", func(c *configBuilder) { c.KeepAlive = d }}
}

// WithCoreTimeout lets core workers be reaped too. It is off by default.
func WithCoreTimeout(on bool) Option {
	return Option{"WithCoreTimeout", func(c *configBuilder) { c.CoreTimeout = on }}
}

// WithEagerGrowth makes the pool grow to max before it queues a task, instead
// of when the queue is full. It is off by default.
func WithEagerGrowth(on bool) Option {
	return Option{"WithEagerGrowth", func(c *configBuilder) { c.EagerGrowth = on }}
}

// WithMaxWait drops a task once it has been queued for d. Zero, the default, is no
// limit. Time before [Pool.Tune] enables it does not count.
func WithMaxWait(d time.Duration) Option {
	return Option{"WithMaxWait", func(c *configBuilder) { c.MaxWait = d }}
}

// WithShedding lets an overloaded pool favor the calls that it can still answer in
// time. It is on by default. It acts only after callers have timed out or canceled
// while waiting, and a pool below max grows first.
//
// It applies to [Invoke], [Submit] with [Attached], and batches. A call with a deadline
// may be dropped before it starts, with an error that matches [ErrFull] and
// [ErrDropped]. InvokeAll, InvokeAny and a Group are dropped whole, and Map and a
// Completion never. Calls that can be canceled may start newest first, unless they have
// a key or the pool has one worker.
func WithShedding(on bool) Option {
	return Option{"WithShedding", func(c *configBuilder) { c.Shedding = on }}
}

// WithMaxDelayed sets the number of delayed tasks, including retries in back-off, at
// which [Schedule] and [Pool.Repeat] return [ErrFull]. The default is 1,048,576.
func WithMaxDelayed(n int) Option {
	return Option{apply: func(c *configBuilder) { c.MaxDelayed = n }}
}

// WithMaxPendingRetries sets how many tasks may wait for another attempt. At that
// limit the pool is full for new tasks that have [Retry], even if a worker is free,
// and [Pool.WaitRoom] waits. A task that has been accepted never loses an attempt.
// When the count falls below the limit, all blocked submitters proceed, so each may add one task
// beyond it. Only then do their tasks join the order of their keys.
//
// The default is 16 times max, plus the queue's size. For an unbounded queue or a
// wrapped pool it is the value of [WithMaxDelayed].
func WithMaxPendingRetries(n int) Option {
	return Option{apply: func(c *configBuilder) { c.MaxPendingRetries, c.isRetryLimitExplicit = n, true }}
}

// WithUnreadAfter sets when the error of a future or group is reported as lost: once
// its caller has not submitted, read or waited for d. The default is ten seconds.
//
// The pool cannot tell callers apart. So it counts any caller that adds to or reads
// from a backlog of unread futures, reads a future that is older than the failed one,
// waits for one of those, or is blocked in a submit. Waiting alone postpones the report by
// at most [WithStuckAfter], or five minutes if that is off. Nothing postpones it once
// the future has been garbage collected. [Schedule] adds nothing to a backlog, since its
// futures are often never read. Past 131,072 unread errors, the oldest is reported.
func WithUnreadAfter(d time.Duration) Option {
	return Option{apply: func(c *configBuilder) { c.UnreadAfter = d }}
}

// WithStuckAfter sets how long a task may run before it is reported as stuck. The task
// continues. The default is five minutes, and zero disables reports. Unless d is zero,
// a task with a [Timeout] is instead stuck ten seconds after that. A deadlock through a
// task's other goroutines is reported only once the task is stuck.
//
// The report's stack comes from the goroutine profile, which stops the world for
// microseconds. The pool spends at most 5% of a core on profiles, so with very many
// goroutines a report can be seconds late. A stack deeper than about 120 frames is
// omitted; GODEBUG=profstackdepth raises that limit.
func WithStuckAfter(d time.Duration) Option {
	return Option{apply: func(c *configBuilder) { c.StuckAfter = d }}
}

// WithHooks attaches plugins, after those of any earlier WithHooks.
// It cannot be given to [Pool.Tune].
func WithHooks(plugins ...hooks.Plugin) Option {
	return Option{apply: func(c *configBuilder) { c.plugins, c.hasHooks = append(c.plugins, plugins...), true }}
}

// settingOrigins says how settings were chosen, which later options and errors depend on.
type settingOrigins struct {
	isQueueChosen        bool   // by WithQueue, a Config or a preset
	isQueueExplicit      bool   // by WithQueue or a Config
	isRetryLimitExplicit bool   // otherwise it follows the other settings
	workersOption        string // the option that set Core and Max
}

// A configBuilder is what options write to.
type configBuilder struct {
	hooks.Settings
	settingOrigins
	plugins      []hooks.Plugin
	hasHooks     bool
	isFromConfig bool  // so errors name a Config's fields, and not options
	err          error // from reading a Config
}

const defaultQueueSize = 1024

func getDefaultSettings() hooks.Settings {
	s := observe.DefaultSettings()
	s.Core, s.Max, s.KeepAlive = CPUBound(), CPUBound(), time.Minute
	s.QueueSize, s.Policy, s.Shedding = defaultQueueSize, string(Block), true
	return s
}

// apply applies opts, and returns an error if the result is not valid.
func (c *configBuilder) apply(opts []Option) error {
	for _, o := range opts {
		switch {
		case o.apply == nil:
			return errors.New("an Option is the zero value; make options with the With functions")
		case c.Wrapped && o.sizing != "":
			return fmt.Errorf("%s does not apply to a wrapped pool; set it on the pool beneath", o.sizing)
		}
		o.apply(c)
	}
	if !c.isRetryLimitExplicit {
		c.MaxPendingRetries = getDefaultRetryLimit(c.Settings)
	}
	return c.validate()
}

func getDefaultRetryLimit(s hooks.Settings) int {
	if s.Wrapped || s.QueueSize == Unbounded {
		return s.MaxDelayed
	}
	const retriesPerWorker, maxTerm = 16, math.MaxInt32 / 2
	return retriesPerWorker*min(s.Max, maxTerm/retriesPerWorker) + min(s.QueueSize, maxTerm)
}

func (c *configBuilder) validate() error {
	switch {
	case c.err != nil:
		return c.err
	case slices.Contains(c.plugins, nil):
		return errors.New("WithHooks: a plugin is nil; leave it out")
	case c.MaxDelayed < 1:
		return fmt.Errorf("%s: %d would reject every schedule; use 1 or more", c.selectMessage("WithMaxDelayed", "maxDelayed"), c.MaxDelayed)
	case c.isRetryLimitExplicit && c.MaxPendingRetries < 1:
		return fmt.Errorf("%s: %d would reject every task that has Retry; use 1 or more",
			c.selectMessage("WithMaxPendingRetries", "maxPendingRetries"), c.MaxPendingRetries)
	case c.UnreadAfter < 0:
		return newNegativeDurationError("WithUnreadAfter", c.UnreadAfter)
	case c.StuckAfter < 0:
		return newNegativeDurationError("WithStuckAfter", c.StuckAfter)
	case c.Wrapped:
		return nil
	}
	return c.validateSizing()
}

func (c *configBuilder) validateSizing() error {
	policy, prefix := Policy(c.Policy), c.selectMessage(c.workersOption+": ", "")
	waitsToGrow := c.Max > max(c.Core, 1) && !c.EagerGrowth
	switch {
	case c.Max < 1:
		return fmt.Errorf("%smax is %d, so nothing could run; use 1 or more", prefix, c.Max)
	case c.Core < 0:
		return fmt.Errorf("%score is negative (%d); use 0 or more", prefix, c.Core)
	case c.Core > c.Max:
		return fmt.Errorf("%score (%d) is above max (%d); lower core or raise max%s",
			prefix, c.Core, c.Max, c.selectMessage("", ", each of which is GOMAXPROCS until it is set"))
	case c.QueueSize < 0 && c.QueueSize != Unbounded:
		return fmt.Errorf("%s: the size is negative (%d); use 0 or more, or %s",
			c.selectMessage("WithQueue", "queue"), c.QueueSize, c.selectMessage("Unbounded", `"unbounded"`))
	case !slices.Contains(policies, policy):
		return fmt.Errorf("WithQueue: %q is not a policy; use Block, Abort, CallerRuns, Discard or DiscardOldest", policy)
	case policy == DiscardOldest && c.QueueSize == 0:
		return fmt.Errorf("%s has nothing to discard with no queue; give the queue a size above 0, or use %s",
			c.selectMessage("WithQueue: DiscardOldest", "policy: discard-oldest"), c.selectMessage("Discard", "discard"))
	case waitsToGrow && (!c.isQueueChosen || c.QueueSize == Unbounded):
		return fmt.Errorf("the pool grows from %d to %d workers only when its queue is full; %s, or make core and max equal", c.Core, c.Max,
			c.selectMessage("give a bounded WithQueue, or WithEagerGrowth(true)", "set queue to a number, or eagerGrowth to true"))
	case c.PerTask && (c.Core != 0 || !c.EagerGrowth):
		return errors.New(c.selectMessage(
			"PerTask keeps no workers, so it needs core 0 and eager growth; use another preset to leave it",
			"perTask keeps no workers; set core to 0 and eagerGrowth to true, or perTask to false"))
	case c.KeepAlive < 0:
		return newNegativeDurationError("WithKeepAlive", c.KeepAlive)
	case c.MaxWait < 0:
		return newNegativeDurationError("WithMaxWait", c.MaxWait)
	}
	return nil
}

// selectMessage chooses the words that fit how the settings were given.
func (c *configBuilder) selectMessage(forOptions, forConfig string) string {
	if c.isFromConfig {
		return forConfig
	}
	return forOptions
}

func newNegativeDurationError(setting string, d time.Duration) error {
	return fmt.Errorf("%s: %v is negative; use 0 or more", setting, d)
}
