package metrics

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
)

// An Aggregate holds the metrics of the pools that share a name.
type Aggregate[T any] struct {
	Name      string
	CreatedAt time.Time

	registry    *Registry[T]
	limits      Limits
	newRow      func(pool, task string) T
	rows        NameMap[*row[T]]
	overflowRow *row[T] // the row named Other, for tasks that have no dedicated row

	// Written under Registry.mu.
	livePoolCount int
	isListed      bool // ListAggregates has returned it
	inactiveNode  list.Node[Aggregate[T]]
	isRemoved     atomic.Bool

	// Both TakeSnapshot and Terminated call Stats under mu. So terminatedTotals is at least as
	// recent as any snapshot, and no counter decreases. This cannot deadlock with the hooks that
	// lock mu, because Stats calls no hook.
	mu                 sync.Mutex
	live               map[*Registration[T]]struct{}
	terminatedTotals   Snapshot
	lastReported       []float64 // the values when they were last recorded as reported
	lateRejectionCount uint64    // rejections after a pool was added to terminatedTotals
}

// A row holds an aggregate's data for one task name.
type row[T any] struct {
	*taskCounters // nil unless the aggregate is split by task
	value         T
}

func (a *Aggregate[T]) addRow(task string) *row[T] {
	if task != Other {
		a.registry.taskNameCount.Add(1)
	}
	if a.limits.Tasks == 0 {
		return &row[T]{value: a.newRow(a.Name, "")}
	}
	return &row[T]{newTaskCounters(task), a.newRow(a.Name, task)}
}

func (a *Aggregate[T]) getRow(task *hooks.TaskInfo) *row[T] {
	limit := a.limits.Tasks
	if limit == 0 || a.isRemoved.Load() {
		return a.overflowRow
	}
	if a.limits.AllTasks > 0 {
		limit = min(limit, a.rows.Len()+min(a.limits.AllTasks-int(a.registry.taskNameCount.Load()), a.registry.countFreeNames(a.limits)))
	}
	return a.rows.Get(cmp.Or(TaskName(*task), Other), limit, a.addRow)
}

// Rows yields the plugin's value for each task name. An aggregate that is not split by task
// has one, created with the task name "".
func (a *Aggregate[T]) Rows() iter.Seq[T] {
	return func(yield func(T) bool) {
		for r := range a.rows.All() {
			if !yield(r.value) {
				return
			}
		}
	}
}

// TakeSnapshot returns the current values, and records them as reported.
func (a *Aggregate[T]) TakeSnapshot() *Snapshot {
	a.mu.Lock()
	defer a.mu.Unlock()
	snapshot := a.takeSnapshotLocked()
	a.lastReported = snapshot.values
	return snapshot
}

// takeUnreportedDelta returns the increase of each counter since it was last reported, or nil
// if none has increased. It records the counters as reported.
func (a *Aggregate[T]) takeUnreportedDelta() *Snapshot {
	a.mu.Lock()
	defer a.mu.Unlock()
	current := a.takeSnapshotLocked()
	delta := &Snapshot{values: make([]float64, valueCount), hasWorkers: current.hasWorkers}
	for index := range counterIndexes() {
		if delta.values[index] = current.values[index]; a.lastReported != nil {
			delta.values[index] -= a.lastReported[index]
		}
	}
	a.lastReported = current.values
	if slices.Max(delta.values) == 0 {
		return nil
	}
	return delta
}

// addCounters adds the counters of delta to the aggregate.
func (a *Aggregate[T]) addCounters(delta *Snapshot) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.terminatedTotals.values == nil {
		a.terminatedTotals.values = make([]float64, valueCount)
	}
	a.terminatedTotals.hasWorkers = a.terminatedTotals.hasWorkers || delta.hasWorkers
	for index := range counterIndexes() {
		if a.terminatedTotals.values[index] += delta.values[index]; a.overflowRow.taskCounters != nil {
			a.overflowRow.values[index].Add(uint64(delta.values[index]))
		}
	}
}

func (a *Aggregate[T]) takeSnapshotLocked() *Snapshot {
	snapshot := a.terminatedTotals
	snapshot.values = slices.Clone(snapshot.values)
	s := hooks.Stats{Submitted: a.lateRejectionCount}
	s.RejectedBy.Closed = a.lateRejectionCount
	snapshot.add(&s, false)
	snapshot.values[Uptime.points[0].index] = time.Since(a.CreatedAt).Seconds()
	for registration := range a.live {
		s = registration.pool.Stats()
		snapshot.addPool(&s, true)
	}
	for row := range a.rows.All() {
		if row.taskCounters != nil {
			snapshot.tasks = append(snapshot.tasks, row.taskCounters)
		}
	}
	return &snapshot
}
