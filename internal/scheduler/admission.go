package scheduler

import (
	"iter"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/heap"
	"github.com/galley/galley/internal/list"
)

// admission counts queue slots. A level has a free slot while fewer than capacity
// entries of that level or above have one.
//
// A blocked entry is a candidate for the next slot. If it is first while one of
// its shares is at the cap, it is deferred on that share until the share is below its cap.
type admission[T any] struct {
	capacity    int
	slotCounts  [LevelCount]int
	queuedCount int // retries included
	batches     share[T]

	blockedCount int
	candidates   heap.Heap[Entry[T]]

	constrained [LevelCount]slotLists[T] // and the outOfOrder entries; the other lists are in the readySet
}

// slotLists has entries of one level, by the time that they were queued or blocked.
type slotLists[T any] struct{ queued, blocked list.List[Entry[T]] }

// getLists returns the lists for e's Node.
func (s *Scheduler[T]) getLists(e *Entry[T]) *slotLists[T] {
	if isOutOfOrder := e.heap != nil && !e.IsBlocked(); isOutOfOrder || e.Constraints != nil {
		return &s.constrained[levelIndex(e.Level)]
	}
	return &s.runnable.queues[e.class][levelIndex(e.Level)].slotLists
}

// A share counts the slots of a key, of a limiter, or of all batches together.
type share[T any] struct {
	slotCount int
	deferred  heap.Heap[Entry[T]]
}

func (e *Entry[T]) hasShare() bool { return e.Constraints != nil || e.IsBatchMember }

type slotState uint8

const (
	noSlot slotState = iota
	hasSlot
	exempt     // a retry, which is queued without a slot
	awaitsSlot // blocked: in admission.candidates, or deferred on a share
)

// IsQueued reports whether e has been admitted and has not started.
func (e *Entry[T]) IsQueued() bool { return e.slot == hasSlot || e.slot == exempt }

// IsBlocked reports whether e waits for a slot.
func (e *Entry[T]) IsBlocked() bool { return e.slot == awaitsSlot }

// SetCapacity sets the number of slots. It takes time in proportion to the blocked entries.
func (s *Scheduler[T]) SetCapacity(capacity int) {
	s.capacity = capacity
	for e := range s.Blocked() {
		e.moveBlocked(&s.candidates)
	}
}

// QueuedCount returns the number of waiting entries that are not blocked.
func (s *Scheduler[T]) QueuedCount() int { return s.queuedCount }

// CountRetries returns the number of entries that wait for another attempt.
func (s *Scheduler[T]) CountRetries() int {
	return s.queuedCount - (s.capacity - s.CountFreeSlots(hooks.Lowest))
}

// BlockedCount returns the number of entries that wait for a slot.
func (s *Scheduler[T]) BlockedCount() int { return s.blockedCount }

// CountFreeSlots returns the free slots at level. It is negative if the capacity is exceeded.
func (s *Scheduler[T]) CountFreeSlots(level hooks.Level) int {
	free := s.capacity
	for _, count := range s.slotCounts[levelIndex(level):] {
		free -= count
	}
	return free
}

// maxShare is half of the capacity, rounded up.
func (s *Scheduler[T]) maxShare() int { return s.capacity - s.capacity/2 }

// TryAdmit gives a new entry a slot, if it may have one.
//
// Each of its shares may hold no more slots than are left free at its level, so that no
// number of shares can fill the queue. If it can block, a share may always hold half of
// the queue: others could keep the queue full, and that rule would starve it.
func (s *Scheduler[T]) TryAdmit(e *Entry[T], canBlock bool) bool {
	if s.queuedCount >= s.capacity && s.CountFreeSlots(e.Level) <= 0 {
		return false
	}
	if e.hasShare() {
		limit := s.CountFreeSlots(e.Level)
		if canBlock {
			limit = max(limit, s.maxShare())
		}
		if s.findFullShare(e, limit) != nil {
			return false
		}
	}
	s.link(e, hasSlot)
	return true
}

// FitsSeparateBatchShare reports whether only the share of all batches denies e a slot, and
// more slots are free than e's own batch has pending members.
func (s *Scheduler[T]) FitsSeparateBatchShare(e *Entry[T], pendingCount int) bool {
	return e.IsWaiting() && pendingCount < s.CountFreeSlots(e.Level) && s.findFullShare(e, s.maxShare()) == &s.batches
}

// findFullShare returns the first of e's shares that has limit slots, or nil.
func (s *Scheduler[T]) findFullShare(e *Entry[T], limit int) *share[T] {
	switch k, q := e.Key(), e.limiter(); {
	case k != nil && k.slotCount >= limit:
		return &k.share
	case q != nil && q.slotCount >= limit:
		return &q.share
	case e.IsBatchMember && s.batches.slotCount >= limit:
		return &s.batches
	}
	return nil
}

// Admit gives a slot to a new or blocked entry, even if that exceeds the capacity.
func (s *Scheduler[T]) Admit(e *Entry[T]) {
	s.unlink(e)
	if last := s.getLists(e).queued.Back(); e.Constraints == nil && last != nil && e.sequence < last.sequence {
		e.heap = &s.runnable.queues[firstAttempt][levelIndex(e.Level)].outOfOrder
		e.heap.Push(e, e.getRank(), &e.Position)
	}
	s.link(e, hasSlot)
}

// Block makes a new entry wait for a slot.
func (s *Scheduler[T]) Block(e *Entry[T]) { s.link(e, awaitsSlot) }

// NextAdmissible returns the blocked entry that may have a slot now, or nil. The
// order is by level, then preferred first, and then by arrival.
func (s *Scheduler[T]) NextAdmissible() *Entry[T] {
	for {
		e, _ := s.candidates.Front()
		if e == nil || s.CountFreeSlots(e.Level) <= 0 {
			return nil
		}
		fullShare := s.findFullShare(e, s.maxShare())
		if fullShare == nil {
			return e
		}
		e.moveBlocked(&fullShare.deferred)
		s.updateShares(e, 0)
	}
}

// moveBlocked takes e out of the heap that it is in, if any, and adds it to destination.
func (e *Entry[T]) moveBlocked(destination *heap.Heap[Entry[T]]) {
	e.leaveHeap()
	rank := heap.Rank{Primary: -2 * int64(e.Level), Sequence: e.sequence}
	if e.IsPreferred {
		rank.Primary--
	}
	e.heap = destination
	e.heap.Push(e, rank, &e.Position)
}

func (e *Entry[T]) leaveHeap() {
	if e.heap != nil {
		e.heap.Remove(&e.Position)
		e.heap = nil
	}
}

// updateShares adds change to the slots of each of e's shares.
func (s *Scheduler[T]) updateShares(e *Entry[T], change int) {
	if e.IsBatchMember {
		s.updateShare(&s.batches, change)
	}
	if q := e.limiter(); q != nil {
		s.updateShare(&q.share, change)
	}
	if k := e.Key(); k != nil {
		s.updateShare(&k.share, change)
		s.keyedQueuedCount += change
	}
	if e.Constraints != nil {
		s.updateWeight(e.getFirstOfKey())
	}
}

// updateShare also makes a candidate of the first deferred entry, if the share is below its cap.
// When that one stops being a candidate, it does the same for the next.
func (s *Scheduler[T]) updateShare(share *share[T], change int) {
	share.slotCount += change
	if first, _ := share.deferred.Front(); first != nil && share.slotCount < s.maxShare() {
		first.moveBlocked(&s.candidates)
	}
}

// link makes e, which has noSlot, queued or blocked.
func (s *Scheduler[T]) link(e *Entry[T], slot slotState) {
	e.slot, e.linkSequence = slot, s.nextSequence()
	if e.Constraints == nil {
		s.runnable.updateCount(e.class, e.Level, 1)
	}
	if slot == awaitsSlot {
		s.blockedCount++
		s.getLists(e).blocked.PushBack(e, &e.Node)
		e.moveBlocked(&s.candidates)
	} else {
		s.queuedCount++
		s.getLists(e).queued.PushBack(e, &e.Node)
	}
	if slot == hasSlot {
		s.slotCounts[levelIndex(e.Level)]++
		if e.hasShare() {
			s.updateShares(e, 1)
		}
	}
	if q := e.limiter(); q != nil {
		s.updateProxy(q)
	}
}

// unlink releases e's slot, or ends its wait for one.
func (s *Scheduler[T]) unlink(e *Entry[T]) {
	change := 0
	switch e.slot {
	case noSlot:
		return
	case hasSlot:
		change = -1
		s.slotCounts[levelIndex(e.Level)]--
		fallthrough
	case exempt:
		s.queuedCount--
		s.getLists(e).queued.Remove(&e.Node)
	default:
		s.blockedCount--
		s.getLists(e).blocked.Remove(&e.Node)
	}
	e.leaveHeap()
	e.slot = noSlot
	if e.Constraints == nil {
		s.runnable.updateCount(e.class, e.Level, -1)
	}
	if e.hasShare() {
		s.updateShares(e, change)
	}
}

// FindEvictionCandidate returns the entry whose slot e would take, or nil. A key or
// a limiter that has slots loses its own oldest, and no level loses a slot to another.
func (s *Scheduler[T]) FindEvictionCandidate(e *Entry[T]) (oldest *Entry[T]) {
	index := levelIndex(e.Level)
	switch k, q := e.Key(), e.limiter(); {
	case k != nil && k.slotCount > 0:
		oldest = k.queue.Front()
	case q != nil && q.slotCount > 0:
		oldest, _ = q.ready.queues[firstAttempt][index].byAge.Front()
	default:
		oldest = findOldest(s.getQueuedLists(index, index))
	}
	if oldest == e {
		return nil
	}
	return oldest
}

func (s *Scheduler[T]) getQueuedLists(firstIndex, lastIndex int) (lists []*list.List[Entry[T]]) {
	for i := firstIndex; i <= lastIndex; i++ {
		lists = append(lists, &s.runnable.queues[firstAttempt][i].queued, &s.runnable.queues[retry][i].queued, &s.constrained[i].queued)
	}
	return lists
}

// FindOldestQueued returns the queued entry that was admitted first, or nil.
func (s *Scheduler[T]) FindOldestQueued() *Entry[T] {
	return findOldest(s.getQueuedLists(0, LevelCount-1))
}

// Queued yields the queued entries in order of admission.
func (s *Scheduler[T]) Queued() iter.Seq[*Entry[T]] {
	return mergeByAge(s.getQueuedLists(0, LevelCount-1))
}

// Blocked yields the blocked entries, oldest first.
func (s *Scheduler[T]) Blocked() iter.Seq[*Entry[T]] {
	var lists []*list.List[Entry[T]]
	for index := range LevelCount {
		lists = append(lists, &s.runnable.queues[firstAttempt][index].blocked, &s.constrained[index].blocked)
	}
	return mergeByAge(lists)
}

func findOldest[T any](lists []*list.List[Entry[T]]) *Entry[T] {
	for e := range mergeByAge(lists) {
		return e
	}
	return nil
}

// mergeByAge yields the entries of lists. None may be added or removed meanwhile.
func mergeByAge[T any](lists []*list.List[Entry[T]]) iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		fronts := make([]*Entry[T], len(lists))
		for i, l := range lists {
			fronts[i] = l.Front()
		}
		for {
			oldest := 0
			for i, e := range fronts {
				if e != nil && (fronts[oldest] == nil || e.linkSequence < fronts[oldest].linkSequence) {
					oldest = i
				}
			}
			if fronts[oldest] == nil || !yield(fronts[oldest]) {
				return
			}
			fronts[oldest] = fronts[oldest].Node.Next()
		}
	}
}
