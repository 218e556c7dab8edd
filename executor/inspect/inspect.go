// Package inspect serves a live view of pools: which have a problem and why,
// what is queued, what each worker is doing, and what failed recently.
//
// A [View] is both a plugin and an [net/http.Handler]:
//
//	view := inspect.New()
//	pool, err := executor.New("thumbnails", executor.WithHooks(view))
//	...
//	admin.Handle("/debug/pools", view)
//
// # Exposed data
//
// The view is read-only and registers no route by itself. It shows the names of
// pools, tasks and keys, where functions are defined, and the stacks of running
// tasks. It never shows an argument or a context value, and the text of errors
// only under [WithErrorText]. It has no access control: serve it where you would
// serve [net/http/pprof].
//
// # Cost
//
// A View is not called for a task that runs and succeeds. It makes the pool read
// the clock once per task, to measure the age of running tasks. About once a second
// until a pool terminates, a timer samples its counters and evaluates the rules for
// findings. The cost of that, and of a request, is bounded for any queue length.
package inspect

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/sanitize"
)

const (
	maxTerminatedPools = 5
	maxNameBytes       = 200 // of a pool's or a task's name, or of a key
	maxErrorBytes      = 500
)

// A View shows the pools that it is attached to. One View may serve many pools,
// which may share a name. It keeps a pool reachable until that has terminated and
// five others have terminated after it.
type View struct {
	showsErrorText bool
	readCPUTime    func() time.Duration // readProcessCPUTime, except in tests
	profiler       profiler

	mu         sync.Mutex
	lastID     int
	live       map[poolKey]*poolMonitor
	terminated []*poolMonitor // latest first
}

// A poolKey identifies a pool in a URL. Unlike an id, it stays valid when the
// program restarts or replaces the pool.
type poolKey struct {
	name    string
	ordinal int // the lowest number from 1 that no live pool of the name had
}

// An Option configures a [View].
type Option func(*View)

// WithErrorText shows the text of lost errors, panic values included.
// It is off by default because errors often quote private data.
func WithErrorText() Option {
	return func(v *View) { v.showsErrorText = true }
}

// New returns a View with no pools. Pass it to executor.WithHooks.
func New(opts ...Option) *View {
	v := &View{readCPUTime: readProcessCPUTime, live: make(map[poolKey]*poolMonitor)}
	for _, opt := range opts {
		opt(v)
	}
	return v
}

// Attach adds a pool to the view. It implements [hooks.Plugin].
func (v *View) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	m := &poolMonitor{poolKey: poolKey{sanitizeName(pool.Name()), 1}, view: v, pool: pool, createdAt: time.Now()}
	m.startSampling()

	v.mu.Lock()
	defer v.mu.Unlock()
	v.lastID++
	m.id = v.lastID
	for v.live[m.poolKey] != nil {
		m.ordinal++
	}
	v.live[m.poolKey] = m
	return m.newHooks(), nil
}

// addTerminated makes m the latest terminated pool, and evicts the oldest beyond maxTerminatedPools.
func (v *View) addTerminated(m *poolMonitor) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.live[m.poolKey] == m {
		delete(v.live, m.poolKey)
	}
	v.terminated = slices.Insert(v.terminated, 0, m)
	if len(v.terminated) > maxTerminatedPools {
		v.terminated[maxTerminatedPools].isEvicted.Store(true)
		v.terminated = slices.Delete(v.terminated, maxTerminatedPools, len(v.terminated))
	}
}

// listMonitors returns those of live pools, oldest first, and then those of terminated ones.
func (v *View) listMonitors() []*poolMonitor {
	v.mu.Lock()
	defer v.mu.Unlock()
	live := slices.SortedFunc(maps.Values(v.live), func(a, b *poolMonitor) int { return cmp.Compare(a.id, b.id) })
	return append(live, v.terminated...)
}

func sanitizeName(name string) string { return sanitize.String(name, maxNameBytes) }
