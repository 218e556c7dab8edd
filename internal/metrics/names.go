package metrics

import (
	"iter"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/sanitize"
)

const (
	// Other replaces each name that exceeds the limit of a [NameMap].
	Other = "_OTHER"

	// MaxPools is the default limit on pool names. With at most seven points per metric, it
	// stays under the OpenTelemetry SDK's limit of 2000 series per instrument.
	MaxPools = 256

	// MaxNameLength is the length in bytes to which names are truncated.
	MaxNameLength = 128
)

// A NameMap maps a bounded number of names to values, and never removes an entry. The zero
// NameMap is empty and ready to use. Its methods may be called concurrently.
type NameMap[T any] struct {
	values sync.Map // string to T

	mu    sync.Mutex   // held to add a name
	count atomic.Int64 // of names other than Other
}

// Get sanitizes name and returns its value. A new name gets its value from create, or shares
// that of [Other] if there are already limit names. The lookup of an existing name takes no
// lock.
func (n *NameMap[T]) Get(name string, limit int, create func(name string) T) T {
	name = sanitize.String(name, MaxNameLength)
	for {
		// Read count before the lookup, so that a name that another goroutine is adding as the
		// last entry is not mapped to Other.
		isFull := n.count.Load() >= int64(limit)
		if v, ok := n.values.Load(name); ok {
			return v.(T)
		}
		if isFull && name != Other {
			name = Other
		} else {
			n.add(strings.Clone(name), limit, create)
		}
	}
}

func (n *NameMap[T]) add(name string, limit int, create func(string) T) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, ok := n.values.Load(name); ok {
		return
	}
	if name == Other {
		n.values.Store(name, create(name))
	} else if n.count.Load() < int64(limit) {
		n.values.Store(name, create(name))
		n.count.Add(1)
	}
}

// Len returns the number of names other than [Other].
func (n *NameMap[T]) Len() int { return int(n.count.Load()) }

// All yields the values in no particular order.
func (n *NameMap[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		n.values.Range(func(_, v any) bool { return yield(v.(T)) })
	}
}

// functionNameCache caches the names of functions by entry point, which saves a search
// of the symbol table for each unnamed task. A collision replaces the entry.
var functionNameCache [256]atomic.Pointer[functionName]

type functionName struct {
	pc   uintptr
	name string
}

// TaskName returns the name of t, sanitized for a label or a span.
func TaskName(t hooks.TaskInfo) string {
	if t.Label != "" {
		return sanitize.String(t.Label, MaxNameLength)
	}
	slot := &functionNameCache[t.PC>>4%uintptr(len(functionNameCache))] // entry points are aligned
	f := slot.Load()
	if f == nil || f.pc != t.PC {
		f = &functionName{t.PC, sanitize.String(t.Name(), MaxNameLength)}
		slot.Store(f)
	}
	return f.name
}
