// Package pool is the core of package executor: tasks, admission, workers, waiters,
// retries, timers and the lifecycle, under one mutex.
//
// # Locking
//
// Pool.mu guards all state. Code that holds it only changes state, and its functions
// end in Locked. Before the mutex is released, reconcileLocked acts on that state.
// Wake-ups and hooks come after the release. A function that ends in AndUnlock is
// called with the mutex and returns without it; one that ends in AndLock does the reverse.
//
// # States of a task
//
//	new ───────→ waiting ──→ assigned ──→ running ──→ complete
//	 │ │          ↑   │         │           │            ↑
//	 │ └→ delayed ┘   └─────────┴→ dropped ─│────────────┘
//	 ↓       ↑ └───────────────────↗        │
//	rejected └───── a retry, or a series ───┘
//
// A new task with retries is throttled, outside the scheduler, while too many are pending.
// A waiting task is in the scheduler. It is queued if it has a queue slot, and
// otherwise blocked; either kind can start. An assigned task has left the scheduler,
// holds its key's permit and counts as running, and some idle worker is guaranteed to
// take it. The worker is not fixed, so that a worker which has just finished, or the
// task's own caller, can take it before a parked worker has woken.
//
// # States of a worker
//
//	starting → busy ⇄ parked ⇄ waking → busy        parked or busy → stopped
//
// A worker is also busy while a caller runs a task in its slot. There are always at
// least as many workers that are not busy as there are assigned tasks.
//
// # Phases of a pool
//
//	open → draining → closing → stopping
//
// It may skip some. In any but the first it terminates once it has no task, no worker
// and no hook call in progress.
package pool

import (
	"fmt"
	"math"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/heap"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/scheduler"
	"github.com/galley/galley/internal/taskctx"
)

// A Pool runs tasks on its own workers, or passes them to a delegate.
type Pool struct {
	// These do not change after Init.
	name               string
	errFull, errClosed error // made once, so that a rejection allocates nothing
	errRetryLimit      error
	errStopped         error // the cause with which ShutdownNow cancels
	contexts           *taskctx.Registry
	delegate           func(func()) error // nil unless the pool is wrapped

	mu       monitor.Monitor
	observer observe.Observer
	settings *hooks.Settings // the observer's

	// Tasks, by state.
	pendingPolicyCount int // new tasks that have found the pool full, and whose submitters are not blocked yet
	scheduler          scheduler.Scheduler[task]
	assigned           list.List[entry]
	inlineCount        int
	delayed            heap.Heap[task]
	droppingCount      int // dropped tasks that are not yet complete

	freeTasks   list.FreeList[task]
	freeHandles list.FreeList[Handle]
	freeWaiters list.FreeList[waiter]

	phase    phase
	isPaused bool

	workers   workerSet
	admission admissionState
	deadlocks deadlockAvoider
	reporter  deadlockReporter
	delays    delayState
	overload  overloadState
	lifecycle lifecycleState

	forwarded handoff // the due task that is being passed to the delegate, if any
}

// Init prepares a pool with no workers yet, which plugins see as source. If delegate
// is not nil, the pool passes its tasks to that instead.
func (p *Pool) Init(name string, source hooks.Pool, settings hooks.Settings, delegate func(func()) error, plugins []hooks.Plugin) error {
	p.name = name
	p.delegate = delegate
	p.errFull = p.WrapError(errclass.ErrFull)
	p.errRetryLimit = fmt.Errorf("%w: the limit of WithMaxPendingRetries is reached", p.errFull)
	p.errClosed = p.WrapError(errclass.ErrClosed)
	p.errStopped = p.WrapError(errclass.ErrClosed)
	p.contexts = taskctx.NewRegistry(p.errStopped)
	p.lifecycle.deadlines = make(map[chan struct{}]monitor.Time)
	p.deadlocks.resources = make(map[resourceID]*resource)

	p.mu.Init(p.reconcileLocked)
	p.observer.Init(&p.mu, source, settings)
	p.settings = &p.observer.Totals.Settings
	p.workers.reapTimer.Init(&p.mu, p.reapLocked)
	p.admission.expiryTimer.Init(&p.mu, p.expireLocked)
	p.deadlocks.stallTimer.Init(&p.mu, p.recheckSubmittersLocked)
	p.deadlocks.identityTimer.Init(&p.mu, p.identifyAllLocked)
	p.reporter.timer.Init(&p.mu, p.checkLongWaitsLocked)
	p.delays.timer.Init(&p.mu, p.releaseDueLocked)
	p.delays.calendarTimer.Init(&p.mu, p.rescheduleCalendarsLocked)
	p.scheduler.SetCapacity(p.getQueueCapacityLocked())
	return p.observer.AttachPlugins(plugins, func() { p.closeLocked(phaseStopping) })
}

// Name returns the name that the pool was made with.
func (p *Pool) Name() string { return p.name }

// IsWrapped reports whether the pool passes its tasks to a delegate.
func (p *Pool) IsWrapped() bool { return p.delegate != nil }

// Observer returns the pool's observer.
func (p *Pool) Observer() *observe.Observer { return &p.observer }

// WrapError puts the pool's name before err.
func (p *Pool) WrapError(err error) error { return errclass.WithPoolName(p.name, err) }

// reconcileLocked acts on whatever has changed under the mutex.
func (p *Pool) reconcileLocked() {
	if p.scheduler.BlockedCount() > 0 || p.scheduler.HasRunnable() && (p.countUnusedWorkerSlotsLocked() > 0 || p.delegate != nil) {
		p.dispatchLocked()
	}
	for p.admission.retryThrottled.Len() > 0 && p.unthrottleLocked() || p.deadlocks.waiterCount > 0 && p.resolveWaitLocked() {
		p.dispatchLocked()
	}
	if p.scheduler.HasChangedLimiters() {
		p.requestTokensLocked()
	}
	if p.workers.parked.Len() > 0 {
		p.reconcileWorkersLocked()
	}
	if p.admission.capacityWaiters.Len() > 0 && p.countCapacityLocked(hooks.Normal) > 0 && !p.isAtRetryLimitLocked() {
		p.wakeAllLocked(&p.admission.capacityWaiters)
	}
	if p.phase != phaseOpen || p.lifecycle.idle != nil {
		p.reconcileLifecycleLocked()
	}
}

// maxSize stands for a size with no bound, in sums that must not overflow.
const maxSize = math.MaxInt / 2

func (p *Pool) getQueueCapacityLocked() int {
	if p.settings.QueueSize == hooks.Unbounded {
		return maxSize
	}
	return min(p.settings.QueueSize, maxSize)
}
