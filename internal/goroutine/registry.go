package goroutine

import (
	"runtime"
	"sync"
)

// A Registry recycles values of type T, each with a mark of its own, and finds
// those whose marks are on the calling goroutine. The zero Registry is ready for use.
//
// The values are shared by the whole process, so they must hold no channel or
// timer while they are released: those belong to one synctest bubble.
type Registry[T any] struct {
	released sync.Pool // of *Lease[T]
	values   sync.Map  // from Mark to *T
}

// A Lease is exclusive ownership of a value and its mark. The mark is freed when the lease is
// garbage collected, so a released value must not refer to its lease.
type Lease[T any] struct {
	Value *T
	Mark  Mark
}

// Run calls f with the calling goroutine marked. It keeps l reachable for as long as the
// mark is on the stack, which after a [runtime.Goexit] is until the goroutine ends.
func (l *Lease[T]) Run(f func()) {
	l.Mark.Run(f)
	runtime.KeepAlive(l)
}

// Acquire returns a lease, whose value is zero or as it was released.
func (r *Registry[T]) Acquire() *Lease[T] {
	if lease, ok := r.released.Get().(*Lease[T]); ok {
		return lease
	}
	lease := &Lease[T]{Value: new(T), Mark: allocateMark()}
	r.values.Store(lease.Mark, lease.Value)
	runtime.AddCleanup(lease, r.freeMark, lease.Mark)
	return lease
}

// Release recycles lease. One whose mark may still be on a stack, as it is during
// a [runtime.Goexit], must be dropped instead.
func (r *Registry[T]) Release(lease *Lease[T]) { r.released.Put(lease) }

// AppendCurrent appends the values whose marks are on the calling goroutine,
// innermost first. It takes some tens of nanoseconds for each call on the stack.
func (r *Registry[T]) AppendCurrent(values []*T) []*T {
	var buffer [64]uintptr
	stack := buffer[:]
	depth := runtime.Callers(2, stack)
	for depth == len(stack) {
		stack = make([]uintptr, 8*len(stack))
		depth = runtime.Callers(2, stack)
	}
	for mark := range decodeMarks(stack[:depth]) {
		if value, ok := r.values.Load(mark); ok {
			values = append(values, value.(*T))
		}
	}
	return values
}

// marks is shared by all registries, since a stack does not identify a mark's registry.
var marks struct {
	mu    sync.Mutex
	count Mark
	free  []Mark
}

func allocateMark() Mark {
	marks.mu.Lock()
	defer marks.mu.Unlock()
	if last := len(marks.free) - 1; last >= 0 {
		mark := marks.free[last]
		marks.free = marks.free[:last]
		return mark
	}
	marks.count++
	return marks.count // never zero, which means no mark in a hooks.TaskAge
}

func (r *Registry[T]) freeMark(mark Mark) {
	r.values.Delete(mark)
	marks.mu.Lock()
	defer marks.mu.Unlock()
	marks.free = append(marks.free, mark)
}
