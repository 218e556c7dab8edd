// Package standalone observes functions that the user's code limits and starts.
//
// It has three entry points: a [Task] is submitted and later run, [Observer.Call] runs a
// function immediately, and a worker is the user's loop over a Go channel or a [Channel].
package standalone

import (
	"errors"
	"fmt"
	"slices"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
)

// An Observer is an [observe.Observer] with no pool. It is reported to plugins as a wrapped pool
// until it has had a worker or a [Channel].
type Observer struct {
	observe.Observer
	name               string
	errFull, errClosed error

	mu            monitor.Monitor
	pending       list.List[Task]
	runningCount  int // the tasks of workers included
	workers       list.List[worker]
	buffers       list.List[buffer] // of the Channels that are open or not empty
	hasTerminated bool

	// precountedCount is how many items of Go channels are in Totals.Submitted and have not been
	// received. Sends are not observable, so Stats counts them from the channel's length.
	precountedCount int
	// finalBacklog is the channels' backlog at Close, after which they are not observed.
	finalBacklog backlog
}

// leases allocates executions, and the marks by which the watchdog finds stacks.
var leases goroutine.Registry[execution]

// NewObserver returns an observer with this name and these plugins.
func NewObserver(name string, settings hooks.Settings, plugins []hooks.Plugin) (*Observer, error) {
	if err := observe.CheckName(name); err != nil {
		return nil, err
	}
	o := &Observer{name: name}
	if slices.Contains(plugins, nil) {
		return nil, o.WrapError(errors.New("a plugin is nil; remove it from the arguments"))
	}
	o.errFull = o.WrapError(errclass.ErrFull)
	o.errClosed = o.WrapError(fmt.Errorf("send on a closed Channel: %w", errclass.ErrClosed))
	o.mu.Init(o.reconcileLocked)
	settings.Wrapped = true
	o.Init(&o.mu, o, settings)
	if err := o.AttachPlugins(plugins, o.BeginShutdownLocked); err != nil {
		return nil, o.WrapError(err)
	}
	return o, nil
}

// Name implements [hooks.Pool].
func (o *Observer) Name() string { return o.name }

// WrapError returns err with the observer's name before its message.
func (o *Observer) WrapError(err error) error { return errclass.WithPoolName(o.name, err) }

func (o *Observer) isOpenLocked() bool { return o.Totals.State == hooks.StateRunning }

// Close stops observing new tasks, and does not wait. Those that are running, and each
// pending [Task], are observed to their end, and the observer then terminates.
func (o *Observer) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.isOpenLocked() {
		return
	}
	o.finalBacklog = o.measureBacklogLocked(o.mu.Now())
	o.BeginShutdownLocked()
	if o.pending.Len()+o.runningCount > 0 {
		o.TimeOutShutdownLocked()
	}
}

func (o *Observer) reconcileLocked() {
	if o.pending.Len()+o.runningCount == 0 && !o.isOpenLocked() && o.TerminateLocked() {
		o.hasTerminated = true
	}
}

// beginAndUnlock begins e, which is not a worker's. It must be followed by runAndFinish.
func (o *Observer) beginAndUnlock(e *observe.Execution) {
	o.runningCount++
	o.RegisterLocked(e)
	o.BeginLocked(e)
	o.mu.UnlockUnchanged()
}

// runAndFinish calls run under the mark of lease, finishes e and releases lease.
func (o *Observer) runAndFinish(e *observe.Execution, lease *goroutine.Lease[execution], run func()) {
	hasReturned := false
	defer func() {
		o.mu.LockSpinning()
		defer o.mu.Unlock()
		o.FinishLocked(e)
		o.UnregisterLocked(e)
		o.runningCount--
		if hasReturned {
			leases.Release(lease)
		}
	}()
	lease.Run(run)
	hasReturned = true
}
