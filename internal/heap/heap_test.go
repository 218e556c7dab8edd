package heap

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

type element struct {
	rank     Rank
	position Position
}

func (e *element) String() string { return fmt.Sprint(*e) }

func compareElements(a, b *element) int {
	return cmp.Or(cmp.Compare(a.rank.Primary, b.rank.Primary), cmp.Compare(a.rank.Sequence, b.rank.Sequence))
}

// A checkedHeap applies each operation to a Heap and to a sorted slice.
type checkedHeap struct {
	t      *testing.T
	random *rand.Rand
	heap   Heap[element]
	sorted []*element
}

func newCheckedHeap(t *testing.T) *checkedHeap {
	return &checkedHeap{t: t, random: rand.New(rand.NewPCG(1, 1))}
}

func (c *checkedHeap) pushRandom() {
	primaries := []int64{math.MinInt64, -1, 0, 1, math.MaxInt64}
	e := &element{rank: Rank{primaries[c.random.IntN(len(primaries))], c.random.Uint64()}}
	c.heap.Push(e, e.rank, &e.position)
	index, _ := slices.BinarySearchFunc(c.sorted, e, compareElements)
	c.sorted = slices.Insert(c.sorted, index, e)
	c.checkFront()
}

func (c *checkedHeap) removeAt(index int) {
	e := c.sorted[index]
	c.heap.Remove(&e.position)
	if e.position != 0 {
		c.t.Fatalf("position after Remove = %d, expected 0", e.position)
	}
	c.heap.Remove(&e.position) // must have no effect
	c.sorted = slices.Delete(c.sorted, index, index+1)
	c.checkFront()
}

func (c *checkedHeap) checkFront() {
	if c.heap.Len() != len(c.sorted) {
		c.t.Fatalf("Len = %d, expected %d", c.heap.Len(), len(c.sorted))
	}
	var expected *element
	var expectedRank Rank
	if len(c.sorted) > 0 {
		expected, expectedRank = c.sorted[0], c.sorted[0].rank
	}
	if actual, rank := c.heap.Front(); actual != expected || rank != expectedRank {
		c.t.Fatalf("Front of %d values = %v, %v, expected %v, %v", len(c.sorted), actual, rank, expected, expectedRank)
	}
}

func (c *checkedHeap) checkAll() {
	var all []*element
	for e, rank := range c.heap.All() {
		if rank != e.rank {
			c.t.Fatalf("All yields rank %v, expected %v", rank, e.rank)
		}
		all = append(all, e)
	}
	if !slices.Equal(all, c.sorted) {
		c.t.Fatalf("All = %v, expected %v", all, c.sorted)
	}
}

func TestHeap_MatchesSortedSlice(t *testing.T) {
	c := newCheckedHeap(t)
	for _, targetLength := range []int{3, 0, 10, 1, 30, 0, 120, 20, 120, 0} {
		for len(c.sorted) != targetLength {
			movesTowardTarget := c.random.IntN(3) > 0
			switch {
			case len(c.sorted) == 0 || movesTowardTarget == (len(c.sorted) < targetLength):
				c.pushRandom()
			case c.random.IntN(4) == 0:
				c.removeAt(0)
			default:
				c.removeAt(c.random.IntN(len(c.sorted)))
			}
			c.checkAll()
		}
	}
}

func TestRemove_ShrinksSlice(t *testing.T) {
	c := newCheckedHeap(t)
	for range 5 * minShrinkCapacity {
		c.pushRandom()
	}
	for len(c.sorted) > 0 {
		previousCapacity := cap(c.heap.items)
		c.removeAt(c.random.IntN(len(c.sorted)))
		capacity, length := cap(c.heap.items), len(c.sorted)
		if maxCapacity := max(minShrinkCapacity, 4*length+3); capacity > maxCapacity {
			t.Fatalf("capacity for %d values = %d, expected at most %d", length, capacity, maxCapacity)
		}
		if capacity != previousCapacity {
			c.checkAll()
		}
	}
}

func TestRemove_ClearsUnusedItem(t *testing.T) {
	c := newCheckedHeap(t)
	c.pushRandom()
	c.removeAt(0)
	if unused := c.heap.items[:1][0]; unused != (item[element]{}) {
		t.Errorf("unused item = %+v, expected zero so that the value can be collected", unused)
	}
}

func TestHeap_DoesNotAllocateBelowShrinkCapacity(t *testing.T) {
	var h Heap[element]
	elements := make([]element, minShrinkCapacity/2)
	allocationCount := testing.AllocsPerRun(3, func() {
		for i := range elements {
			h.Push(&elements[i], Rank{Primary: int64(-i)}, &elements[i].position)
		}
		for i := range elements {
			h.Remove(&elements[i].position)
		}
	})
	if allocationCount != 0 {
		t.Errorf("%v allocations, expected 0", allocationCount)
	}
}

func TestAll_StopsWhenYieldReturnsFalse(t *testing.T) {
	c := newCheckedHeap(t)
	for range 10 {
		c.pushRandom()
	}
	allCount := 0
	c.heap.All()(func(*element, Rank) bool {
		allCount++
		return allCount < 3
	})
	if allCount != 3 {
		t.Errorf("All yielded %d values, expected 3", allCount)
	}
	c.checkAll()
}

func TestBefore_IsFalseForEqualRanks(t *testing.T) {
	if rank := (Rank{1, 2}); rank.Before(rank) {
		t.Errorf("%v.Before(%[1]v) = true, expected false", rank)
	}
}
