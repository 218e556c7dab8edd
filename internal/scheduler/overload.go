package scheduler

import "iter"

// An overloaded queue grows until each entry starts just before its caller cancels.
// This file says when to start the newest entries instead.
//
// Each start in order that was wasted adds credit for reorderCredit starts out of order. So
// little work is wasted, and the oldest entries still get one start in 32. Each level,
// and each level of a limiter, has its own credit, which it loses when it is empty.
const (
	reorderCredit = 31
	// minReorderCredit keeps a few isolated cancellations from putting the newest first.
	minReorderCredit = 2 * reorderCredit
	// maxWastedCount keeps one long batch from delaying the oldest entries in proportion to its length.
	maxWastedCount = 16
)

// RecordWaste records that startCount starts in order from e's queue were of no use to
// their caller. As many as workerCount may be wasted before the first is known to be.
func (s *Scheduler[T]) RecordWaste(e *Entry[T], startCount, workerCount int) {
	set, index := &s.runnable, levelIndex(e.Level)
	if c := e.Constraints; c != nil && s.limiters[c.Limiter] != nil {
		set = &s.limiters[c.Limiter].ready
	}
	if set.counts[firstAttempt][index] > 0 {
		maxCredit := minReorderCredit + reorderCredit*max(workerCount, min(startCount, maxWastedCount))
		set.credits[index] = max(1, min(set.credits[index]+reorderCredit*startCount, maxCredit))
	}
}

// SpendCredit is called before each start of next, which waits for its first
// attempt. It reports whether any start has been wasted since the queue was empty, and
// whether so many have that a newer entry of its queue should start instead.
func (s *Scheduler[T]) SpendCredit(next *Entry[T]) (hasWaste, prefersNewest bool) {
	credit := &s.getReadySet(next).credits[levelIndex(next.Level)]
	if *credit > 1 {
		*credit--
	}
	return *credit > 0, *credit >= minReorderCredit
}

// SharesQueue reports whether e and other, which are waiting, have the same level and limiter.
func (e *Entry[T]) SharesQueue(other *Entry[T]) bool {
	return e.Level == other.Level && e.limiter() == other.limiter()
}

// Newest yields the entries of e's queue that wait for their first attempt, newest first. It
// leaves out some that have a key. None may be added or removed meanwhile.
func (s *Scheduler[T]) Newest(e *Entry[T]) iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		q := &s.getReadySet(e).queues[firstAttempt][levelIndex(e.Level)]
		if e.limiter() != nil {
			q.inOrder.Backward()(yield)
			return
		}
		for blocked, queued := q.blocked.Back(), q.queued.Back(); blocked != nil || queued != nil; {
			newer := &queued
			if queued == nil || blocked != nil && blocked.sequence > queued.sequence {
				newer = &blocked
			}
			if !yield(*newer) {
				return
			}
			*newer = (*newer).Node.Prev()
		}
	}
}
