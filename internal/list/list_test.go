package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type item struct{ link Link[item] }

func TestList_MatchesSlice(t *testing.T) {
	var (
		random   = rand.New(rand.NewPCG(1, 1))
		items    [6]item
		lists    [2]List[item]
		expected [2][]*item
	)
	for step := range 5000 {
		v := &items[random.IntN(len(items))]
		for i := range expected {
			expected[i] = slices.DeleteFunc(expected[i], func(other *item) bool { return other == v })
		}
		if i := random.IntN(len(lists) + 1); i < len(lists) {
			v.link.MoveTo(&lists[i], v)
			expected[i] = append(expected[i], v)
		} else {
			v.link.Unlink()
		}

		for i, expected := range expected {
			l := &lists[i]
			var front, back *item
			if len(expected) > 0 {
				front, back = expected[0], expected[len(expected)-1]
			}
			if actual := slices.Collect(l.All()); !slices.Equal(actual, expected) || l.Len() != len(expected) || l.Front() != front || l.Back() != back {
				t.Fatalf("step %d: the list is %p (length %d, from %p to %p), expected %p", step, actual, l.Len(), l.Front(), l.Back(), expected)
			}
			reversed := slices.Clone(expected)
			slices.Reverse(reversed)
			if actual := slices.Collect(l.Backward()); !slices.Equal(actual, reversed) {
				t.Fatalf("step %d: Backward yields %p, expected %p", step, actual, reversed)
			}
			padded := slices.Concat([]*item{nil}, expected, []*item{nil})
			for index, v := range expected {
				if n := &v.link.node; n.Prev() != padded[index] || n.Next() != padded[index+2] {
					t.Fatalf("step %d: value %d of %p has Prev %p and Next %p", step, index, expected, n.Prev(), n.Next())
				}
			}
			if isOnList := v.link.List() == l; isOnList != slices.Contains(expected, v) {
				t.Fatalf("step %d: on list %d = %v", step, i, isOnList)
			}
		}
	}
}

func TestAll_AllowsRemovingTheYieldedValue(t *testing.T) {
	var items [4]item
	var l List[item]
	for i := range items {
		items[i].link.MoveTo(&l, &items[i])
	}
	for v := range l.All() {
		v.link.Unlink()
		if v == &items[2] {
			break
		}
	}
	if l.Len() != 1 || l.Front() != &items[3] {
		t.Errorf("%d values are left, expected only the last", l.Len())
	}
	if items[1].link != (Link[item]{}) {
		t.Error("a removed node keeps its neighbors reachable")
	}
}

func TestBackward_StopsAtBreak(t *testing.T) {
	var items [3]item
	var l List[item]
	for i := range items {
		items[i].link.MoveTo(&l, &items[i])
	}
	var actual []*item
	for v := range l.Backward() {
		actual = append(actual, v)
		if v == &items[1] {
			break
		}
	}
	if expected := []*item{&items[2], &items[1]}; !slices.Equal(actual, expected) {
		t.Errorf("Backward yields %p, expected %p", actual, expected)
	}
}

func TestList_DoesNotAllocate(t *testing.T) {
	l, v := new(List[item]), new(item)
	if count := testing.AllocsPerRun(10, func() { v.link.MoveTo(l, v); v.link.Unlink() }); count != 0 {
		t.Errorf("%v allocations, expected 0", count)
	}
}

func TestRemove_ReportsWhetherNodeWasLinked(t *testing.T) {
	var l List[int]
	var nodes [3]Node[int]
	values := []int{0, 1, 2}
	for i := range nodes {
		l.PushBack(&values[i], &nodes[i])
	}
	for callIndex, expected := range []bool{true, false} {
		if actual := l.Remove(&nodes[1]); actual != expected || l.Len() != 2 {
			t.Errorf("Remove call %d = %t with length %d, expected %t with length 2", callIndex, actual, l.Len(), expected)
		}
	}
	for i, expected := range []*int{&values[2], nil, nil} {
		if actual := nodes[i].Next(); actual != expected {
			t.Errorf("Next of node %d = %p, expected %p", i, actual, expected)
		}
	}
}

func TestLink_MovesYieldedValueToAnotherList(t *testing.T) {
	var items [3]item
	var source, destination List[item]
	for i := range items {
		items[i].link.MoveTo(&source, &items[i])
	}
	for v := range source.All() {
		v.link.MoveTo(&destination, v)
	}
	expected := []*item{&items[0], &items[1], &items[2]}
	if actual := slices.Collect(destination.All()); !slices.Equal(actual, expected) || source.Len() != 0 {
		t.Errorf("destination = %p with %d values left in source, expected %p with 0", actual, source.Len(), expected)
	}
}

func TestFreeList_ReusesABoundedNumberOfValues(t *testing.T) {
	var free FreeList[int]
	for range 2 * maxFreeCount {
		free.Put(new(1))
	}
	reusedCount := 0
	for range 2 * maxFreeCount {
		reusedCount += *free.Get()
	}
	if reusedCount != maxFreeCount {
		t.Errorf("%d values were reused, expected %d", reusedCount, maxFreeCount)
	}
}

func TestFreeList_ReturnsLastValueUnchanged(t *testing.T) {
	var free FreeList[int]
	first, second := new(1), new(2)
	free.Put(first)
	free.Put(second)
	if actual := free.Get(); actual != second || *actual != 2 {
		t.Errorf("first Get = %p with value %d, expected %p with value 2", actual, *actual, second)
	}
	if actual := free.Get(); actual != first || *actual != 1 {
		t.Errorf("second Get = %p with value %d, expected %p with value 1", actual, *actual, first)
	}
	if actual := free.Get(); *actual != 0 {
		t.Errorf("Get from an empty list has value %d, expected 0", *actual)
	}
	if unused := free.values[:2]; unused[0] != nil || unused[1] != nil {
		t.Errorf("unused elements = %v, expected nil so that the values can be collected", unused)
	}
}

func TestFreeList_DoesNotAllocate(t *testing.T) {
	var free FreeList[item]
	if count := testing.AllocsPerRun(10, func() { free.Put(free.Get()) }); count != 0 {
		t.Errorf("%v allocations, expected 0", count)
	}
}
