// Package heap is a min-heap that can remove any of its values in O(log n).
//
// Unlike container/heap it stores the ranks in its own slice, so a comparison
// follows no pointer and calls no method.
package heap

import (
	"iter"
	"slices"
)

// A Rank orders the values of a heap: lowest Primary first, then lowest Sequence.
type Rank struct {
	Primary  int64
	Sequence uint64
}

// Before reports whether r comes before other.
func (r Rank) Before(other Rank) bool {
	return r.Primary < other.Primary || r.Primary == other.Primary && r.Sequence < other.Sequence
}

// A Position is where a value is in a heap. The heap keeps it up to date, and
// sets it to zero when the value is removed.
type Position int32

// A Heap holds values of type *T by rank. The zero Heap is empty.
type Heap[T any] struct{ items []item[T] }

type item[T any] struct {
	rank     Rank
	value    *T
	position *Position
}

const (
	arity             = 4    // which makes the heap half as deep as a binary one
	minShrinkCapacity = 1024 // a smaller slice is not worth reallocating
)

// Len returns the number of values.
func (h *Heap[T]) Len() int { return len(h.items) }

// Front returns the first value and its rank, or nil if the heap is empty.
func (h *Heap[T]) Front() (*T, Rank) {
	if len(h.items) == 0 {
		return nil, Rank{}
	}
	return h.items[0].value, h.items[0].rank
}

// Push adds value, whose position the heap stores in *position.
func (h *Heap[T]) Push(value *T, rank Rank, position *Position) {
	h.items = append(h.items, item[T]{})
	h.insert(len(h.items)-1, item[T]{rank, value, position})
}

// Remove removes the value at *position. It does nothing if that is zero.
func (h *Heap[T]) Remove(position *Position) {
	if *position == 0 {
		return
	}
	index, lastIndex := int(*position)-1, len(h.items)-1
	last := h.items[lastIndex]
	h.items[lastIndex] = item[T]{}
	h.items = h.items[:lastIndex]
	if index < lastIndex {
		h.insert(index, last)
	}
	*position = 0
	if cap(h.items) > minShrinkCapacity && len(h.items) < cap(h.items)/4 {
		h.items = slices.Clone(h.items)
	}
}

// insert stores it at the vacant index, or as far above or below as its rank requires.
func (h *Heap[T]) insert(index int, it item[T]) {
	for index > 0 {
		parent := (index - 1) / arity
		if !it.rank.Before(h.items[parent].rank) {
			break
		}
		h.store(index, h.items[parent])
		index = parent
	}
	for first := arity*index + 1; first < len(h.items); first = arity*index + 1 {
		least := first
		for child := first + 1; child < min(first+arity, len(h.items)); child++ {
			if h.items[child].rank.Before(h.items[least].rank) {
				least = child
			}
		}
		if !h.items[least].rank.Before(it.rank) {
			break
		}
		h.store(index, h.items[least])
		index = least
	}
	h.store(index, it)
}

func (h *Heap[T]) store(index int, it item[T]) {
	h.items[index] = it
	*it.position = Position(index + 1)
}

// All yields the values by rank. Reading k of them takes O(k log k), however
// many the heap has. The heap must not change meanwhile.
func (h *Heap[T]) All() iter.Seq2[*T, Rank] {
	return func(yield func(*T, Rank) bool) {
		var candidates Heap[int] // the indexes of the items that have not been yielded, but whose parents have
		addCandidates := func(first, count int) {
			for index := first; index < min(first+count, len(h.items)); index++ {
				candidates.Push(new(index), h.items[index].rank, new(Position))
			}
		}
		addCandidates(0, 1)
		for candidates.Len() > 0 {
			next, rank := candidates.Front()
			if !yield(h.items[*next].value, rank) {
				return
			}
			candidates.Remove(candidates.items[0].position)
			addCandidates(*next*arity+1, arity)
		}
	}
}
