// Package metrics aggregates the metrics that promx and otelx export. Each pool name has one
// [Aggregate], which sums the live pools of that name and retains the counters of those that
// have terminated.
package metrics

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/sanitize"
)

// A Registry holds the aggregates of one Prometheus registry or MeterProvider. T is the
// plugin's data for each row of an aggregate. The zero Registry is empty and ready to use.
type Registry[T any] struct {
	mu         sync.Mutex
	aggregates map[string]*Aggregate[T]
	inactive   list.List[Aggregate[T]] // those with no live pool, least recently active first

	// An evicted aggregate that has been listed stays here until the next call of
	// ListAggregates. If its name were registered again before that with counters of zero, a
	// reader would see them decrease.
	evicted map[string]*Aggregate[T]

	taskNameCount atomic.Int64 // in all aggregates
	poolNameCount atomic.Int64 // len(aggregates)
}

// Limits bound the names that get dedicated series.
type Limits struct {
	Pools    int
	Tasks    int // for each pool name; zero if counts are not split by task
	AllTasks int // for the whole registry; zero means no limit
	AllNames int // pool names and task names together; zero means no limit
}

// Register adds p to the aggregate for its name. If the name is new and the registry is full,
// it evicts the aggregate that has been inactive longest or, if all are active, adds p to
// [Other]. An aggregate keeps the limits and newRow of its first pool.
func (r *Registry[T]) Register(p hooks.Pool, limits Limits, newRow func(pool, task string) T) *Registration[T] {
	name := sanitize.String(p.Name(), MaxNameLength)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.aggregates[name] == nil && name != Other && (r.countNamedLocked() >= limits.Pools || r.countFreeNames(limits) <= 0) {
		if oldest := r.inactive.Front(); oldest != nil {
			r.evictLocked(oldest)
		} else {
			name = Other
		}
	}
	a := r.getOrCreateLocked(name, limits, newRow)
	a.livePoolCount++
	r.inactive.Remove(&a.inactiveNode)
	return a.register(p)
}

func (r *Registry[T]) countNamedLocked() int {
	if r.aggregates[Other] != nil {
		return len(r.aggregates) - 1
	}
	return len(r.aggregates)
}

// countFreeNames returns how many more names limits.AllNames allows.
func (r *Registry[T]) countFreeNames(limits Limits) int {
	return cmp.Or(limits.AllNames, math.MaxInt32) - int(r.poolNameCount.Load()+r.taskNameCount.Load())
}

func (r *Registry[T]) getOrCreateLocked(name string, limits Limits, newRow func(pool, task string) T) *Aggregate[T] {
	if a := r.aggregates[name]; a != nil {
		return a
	}
	a := r.evicted[name]
	if delete(r.evicted, name); a == nil {
		a = &Aggregate[T]{Name: name, CreatedAt: time.Now(), registry: r, limits: limits, newRow: newRow}
		a.overflowRow = a.rows.Get(Other, 0, a.addRow)
	}
	if r.aggregates == nil {
		r.aggregates, r.evicted = make(map[string]*Aggregate[T]), make(map[string]*Aggregate[T])
	}
	r.aggregates[name] = a
	r.poolNameCount.Add(1)
	return a
}

// evictLocked frees the pool name of a, which is inactive.
func (r *Registry[T]) evictLocked(a *Aggregate[T]) {
	r.inactive.Remove(&a.inactiveNode)
	delete(r.aggregates, a.Name)
	if r.poolNameCount.Add(-1); a.isListed {
		r.evicted[a.Name] = a
	} else {
		r.removeLocked(a)
	}
}

// removeLocked discards a.
func (r *Registry[T]) removeLocked(a *Aggregate[T]) {
	a.isRemoved.Store(true)
	r.taskNameCount.Add(-int64(a.rows.Len()))
	r.moveCountsLocked(a)
}

// moveCountsLocked adds the unreported counts of a, which is removed, to Other. So every event
// appears as an increase of some series.
func (r *Registry[T]) moveCountsLocked(a *Aggregate[T]) {
	if delta := a.takeUnreportedDelta(); delta != nil {
		r.getOrCreateLocked(Other, a.limits, a.newRow).addCounters(delta)
	}
}

// moveCountsIfRemoved follows an event of a terminated pool, whose name may have been evicted.
func (r *Registry[T]) moveCountsIfRemoved(a *Aggregate[T]) {
	if a.isRemoved.Load() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.moveCountsLocked(a)
	}
}

func (r *Registry[T]) unregister(a *Aggregate[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.livePoolCount--; a.livePoolCount == 0 && a.Name != Other {
		r.inactive.PushBack(a, &a.inactiveNode)
	}
}

// ListAggregates returns the aggregates, in no particular order.
func (r *Registry[T]) ListAggregates() []*Aggregate[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.evicted {
		r.removeLocked(a)
	}
	clear(r.evicted)
	for _, a := range r.aggregates {
		a.isListed = true
	}
	return slices.Collect(maps.Values(r.aggregates))
}
