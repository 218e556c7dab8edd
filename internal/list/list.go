// Package list is a doubly linked list whose nodes are inside the values that
// they link, so that adding and removing a value allocate nothing.
package list

import "iter"

// A Node is the part of a T that puts it on one [List] at a time.
type Node[T any] struct {
	value      *T // nil unless it is on a list
	prev, next *Node[T]
}

// A List is a list of *T. The zero List is empty.
type List[T any] struct {
	front, back *Node[T]
	length      int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.length }

// Front returns the first value, or nil.
func (l *List[T]) Front() *T { return l.front.getValue() }

// Back returns the last value, or nil.
func (l *List[T]) Back() *T { return l.back.getValue() }

// Next returns the value after that of n, or nil.
func (n *Node[T]) Next() *T { return n.next.getValue() }

// Prev returns the value before that of n, or nil.
func (n *Node[T]) Prev() *T { return n.prev.getValue() }

func (n *Node[T]) getValue() *T {
	if n == nil {
		return nil
	}
	return n.value
}

// PushBack adds v, linked by its node n, which must be on no list.
func (l *List[T]) PushBack(v *T, n *Node[T]) {
	n.value, n.prev = v, l.back
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.length++
}

// Remove unlinks n, which must be on l or on no list, and reports whether it was on l.
func (l *List[T]) Remove(n *Node[T]) bool {
	if n.value == nil {
		return false
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	l.length--
	*n = Node[T]{}
	return true
}

// All yields the values in order. The value just yielded may be removed.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.front; n != nil; {
			next := n.next
			if !yield(n.value) {
				return
			}
			n = next
		}
	}
}

// Backward yields the values in reverse order. None may be removed meanwhile.
func (l *List[T]) Backward() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.back; n != nil && yield(n.value); {
			n = n.prev
		}
	}
}

// A Link is a [Node] that knows its list, for a value that moves among several.
type Link[T any] struct {
	node Node[T]
	list *List[T]
}

// List returns the list that k is on, or nil.
func (k *Link[T]) List() *List[T] { return k.list }

// MoveTo puts v, which k is part of, at the back of l.
func (k *Link[T]) MoveTo(l *List[T], v *T) {
	k.Unlink()
	k.list = l
	l.PushBack(v, &k.node)
}

// Unlink takes k off its list, if it is on one.
func (k *Link[T]) Unlink() {
	if k.list != nil {
		k.list.Remove(&k.node)
		k.list = nil
	}
}

// A FreeList keeps a bounded number of values for reuse. The zero FreeList is empty.
type FreeList[T any] struct{ values []*T }

// maxFreeCount lets a pool with the default queue run without allocating.
const maxFreeCount = 1280

// Get returns a value as it was given to Put, or a new one.
func (f *FreeList[T]) Get() *T {
	last := len(f.values) - 1
	if last < 0 {
		return new(T)
	}
	v := f.values[last]
	f.values[last] = nil
	f.values = f.values[:last]
	return v
}

// Put keeps v, unless f is full.
func (f *FreeList[T]) Put(v *T) {
	if len(f.values) < maxFreeCount {
		f.values = append(f.values, v)
	}
}
