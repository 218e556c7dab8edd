package metrics

import (
	"context"

	"github.com/galley/galley/hooks"
)

// A Registration links a pool to its aggregate. Its methods must be called from the pool's
// hooks of the same names. Dropped, Lost and Saturated are needed only if IsSplit is true.
type Registration[T any] struct {
	aggregate *Aggregate[T]

	// Guarded by aggregate.mu.
	pool hooks.Pool // nil after Terminated

	// A rejection that races with termination may be in the final Stats before its hook is
	// called. So the hook counts only the rejections in excess of closedByStats.
	closedByHook, closedByStats uint64
}

func (a *Aggregate[T]) register(p hooks.Pool) *Registration[T] {
	reg := &Registration[T]{aggregate: a, pool: p}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.live == nil {
		a.live = make(map[*Registration[T]]struct{})
	}
	a.live[reg] = struct{}{}
	return reg
}

// IsSplit reports whether the aggregate counts by task name.
func (reg *Registration[T]) IsSplit() bool {
	return reg.aggregate.overflowRow.taskCounters != nil
}

// OverflowRow returns the plugin's value for the tasks that have no dedicated row.
func (reg *Registration[T]) OverflowRow() T { return reg.aggregate.overflowRow.value }

// AfterExecute counts a task that ran, and returns the plugin's value for it.
func (reg *Registration[T]) AfterExecute(task *hooks.TaskInfo, r *hooks.Result) T {
	row := reg.aggregate.getRow(task)
	if r.Retry {
		row.add(Retried, "")
	} else {
		row.add(Completed, string(r.Outcome))
	}
	return row.value
}

// Saturated counts a task that was submitted to a full pool.
func (reg *Registration[T]) Saturated(_ context.Context, task hooks.TaskInfo) {
	reg.aggregate.getRow(&task).add(Saturations, "")
}

// Dropped counts a drop.
func (reg *Registration[T]) Dropped(_ context.Context, task hooks.TaskInfo, f hooks.Failure) {
	reg.aggregate.getRow(&task).add(Dropped, string(f.Reason))
}

// Lost counts a lost error.
func (reg *Registration[T]) Lost(_ context.Context, task hooks.TaskInfo, f hooks.Failure) {
	reg.aggregate.getRow(&task).add(Lost, string(f.Reason))
}

// Rejected counts a rejection.
func (reg *Registration[T]) Rejected(_ context.Context, task hooks.TaskInfo, f hooks.Failure) {
	a := reg.aggregate
	if a.getRow(&task).add(Rejected, string(f.Reason)); f.Reason != hooks.ReasonClosed {
		return
	}
	defer a.registry.moveCountsIfRemoved(a)
	a.mu.Lock()
	defer a.mu.Unlock()
	reg.closedByHook++
	if reg.pool == nil && reg.closedByHook > reg.closedByStats {
		a.lateRejectionCount++
	}
}

// Terminated adds the pool's final counters to the aggregate, and releases the reference to
// the pool.
func (reg *Registration[T]) Terminated(hooks.Stats) {
	a := reg.aggregate
	defer a.registry.unregister(a)
	a.mu.Lock()
	defer a.mu.Unlock()
	last := reg.pool.Stats()
	a.terminatedTotals.addPool(&last, false)
	reg.pool, reg.closedByStats = nil, last.RejectedBy.Closed
	delete(a.live, reg)
}
