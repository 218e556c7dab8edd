package scheduler

import (
	"cmp"
	"math"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/heap"
	"github.com/galley/galley/internal/list"
)

// maxSkipCount is how often in a row a level, or the oldest entry of a level, may be skipped.
const maxSkipCount = 19

// A readySet holds ready entries, and chooses among them.
type readySet[T any] struct {
	length     int
	counts     [classCount][LevelCount]int32
	credits    [LevelCount]int // see RecordWaste
	skipCounts skipCounts
	peeked     choice[T] // has no entry, which would keep a finished task reachable
	queues     [classCount][LevelCount]readyQueue[T]
}

// A choice is the entry that is next.
type choice[T any] struct {
	entry      *Entry[T]
	skipCounts skipCounts // once it has started
	isAged     bool       // it is chosen for its age, over an entry with a better rank
}

type skipCounts struct{ level, oldest [LevelCount]uint8 }

// A readyQueue holds the ready entries of one class and level. Each list is in order of rank.
// That suits most entries with constraints too: they become ready with none of their key running.
type readyQueue[T any] struct {
	slotLists[T]                     // of the entries with no constraints
	outOfOrder   heap.Heap[Entry[T]] // those of them that got a slot after a later arrival did
	inOrder      list.List[Entry[T]]
	byRank       heap.Heap[Entry[T]]
	byAge        heap.Heap[Entry[T]] // those with constraints that may be started for their age, by arrival
}

// getRank returns how many entries of e's key are running, and since when e is ready.
func (e *Entry[T]) getRank() heap.Rank {
	if e.Constraints == nil {
		return heap.Rank{Sequence: e.sequence}
	}
	return e.Constraints.rank
}

// getQueuedSequence returns when e got its slot, or the maximum if it is blocked.
func (e *Entry[T]) getQueuedSequence() uint64 {
	if e.IsBlocked() {
		return math.MaxUint64
	}
	return e.linkSequence
}

// add and remove are for entries with constraints.
func (r *readySet[T]) add(e *Entry[T]) {
	c := e.Constraints
	r.updateCount(e.class, c.readyLevel, 1)
	q := &r.queues[e.class][levelIndex(c.readyLevel)]
	if last := q.inOrder.Back(); c.rank.Primary == 0 && (last == nil || last.getRank().Before(c.rank)) {
		q.inOrder.PushBack(e, &c.readyNode)
	} else {
		q.byRank.Push(e, c.rank, &c.rankPosition)
	}
	if e.class == retry || c.key == nil || c.key.agedCount == 0 {
		q.byAge.Push(e, heap.Rank{Sequence: e.sequence}, &c.agePosition)
	}
}

func (r *readySet[T]) remove(e *Entry[T]) {
	c := e.Constraints
	r.updateCount(e.class, c.readyLevel, -1)
	q := &r.queues[e.class][levelIndex(c.readyLevel)]
	if !q.inOrder.Remove(&c.readyNode) {
		q.byRank.Remove(&c.rankPosition)
	}
	q.byAge.Remove(&c.agePosition)
}

func (r *readySet[T]) updateCount(class class, level hooks.Level, change int32) {
	r.length += int(change)
	index := levelIndex(level)
	r.counts[class][index] += change
	if r.counts[firstAttempt][index] == 0 {
		r.credits[index] = 0
	}
}

// count returns the entries of a level whose class is at most lastClass.
func (r *readySet[T]) count(index int, lastClass class) int {
	if lastClass == firstAttempt {
		return int(r.counts[firstAttempt][index])
	}
	return int(r.counts[firstAttempt][index] + r.counts[retry][index])
}

// choose returns the entry that is next. The set must not be empty. Unless
// allowsRetries, that is a retry only if there is no first attempt.
func (r *readySet[T]) choose(allowsRetries bool) choice[T] {
	if !allowsRetries {
		if c := r.chooseAmong(firstAttempt); c.entry != nil {
			return c
		}
	}
	return r.chooseAmong(retry)
}

// chooseAmong returns no entry if there is none whose class is at most lastClass.
func (r *readySet[T]) chooseAmong(lastClass class) (c choice[T]) {
	skips, chosen := &r.skipCounts, -1
	for index := LevelCount - 1; index >= 0; index-- {
		if r.count(index, lastClass) == 0 {
			continue
		}
		c.skipCounts.level[index], c.skipCounts.oldest[index] = skips.level[index]+1, skips.oldest[index]
		if chosen < 0 || skips.level[index] > max(maxSkipCount-1, skips.level[chosen]) {
			chosen = index
		}
	}
	if chosen < 0 {
		return c
	}
	c.skipCounts.level[chosen], c.skipCounts.oldest[chosen] = 0, 0

	var best, oldest candidate[T]
	for class := range lastClass + 1 {
		if r.counts[class][chosen] == 0 {
			continue
		}
		if best.entry != nil { // a retry is queued at once, so it goes before a first attempt that was queued later
			best.rank.Sequence = max(best.rank.Sequence, best.entry.getQueuedSequence())
		}
		q := &r.queues[class][chosen]
		first, rank := q.findFirstUnconstrained()
		oldest.consider(first, rank)
		oldest.consider(q.byAge.Front())
		best.consider(first, rank)
		best.consider(q.byRank.Front())
		best.considerEntry(q.inOrder.Front())
	}
	c.entry = best.entry
	switch {
	case oldest.entry == nil || oldest.entry == best.entry:
	case skips.oldest[chosen] >= maxSkipCount:
		c.entry, c.isAged = oldest.entry, true
	default:
		c.skipCounts.oldest[chosen] = skips.oldest[chosen] + 1
	}
	return c
}

func (q *readyQueue[T]) findFirstUnconstrained() (*Entry[T], heap.Rank) {
	var first candidate[T]
	first.considerEntry(q.queued.Front())
	first.considerEntry(q.blocked.Front())
	outOfOrder, _ := q.outOfOrder.Front()
	first.considerEntry(outOfOrder)
	return first.entry, first.rank
}

// peek is choose, for an entry that may then be started with commit.
func (r *readySet[T]) peek(allowsRetries bool) (next *Entry[T]) {
	r.peeked = r.choose(allowsRetries)
	next, r.peeked.entry = r.peeked.entry, nil
	return next
}

// commit records that the peeked entry starts, and reports whether that is for its age.
func (r *readySet[T]) commit() (isAged bool) {
	r.skipCounts = r.peeked.skipCounts
	return r.peeked.isAged
}

// A candidate is the entry with the lowest rank so far.
type candidate[T any] struct {
	entry *Entry[T]
	rank  heap.Rank
}

func (c *candidate[T]) consider(e *Entry[T], rank heap.Rank) {
	if e != nil && (c.entry == nil || rank.Before(c.rank)) {
		c.entry, c.rank = e, rank
	}
}

func (c *candidate[T]) considerEntry(e *Entry[T]) {
	if e != nil {
		c.consider(e, e.getRank())
	}
}

func (s *Scheduler[T]) getReadySet(e *Entry[T]) *readySet[T] {
	if q := e.limiter(); q != nil {
		return &q.ready
	}
	return &s.runnable
}

// setReady makes e, which has constraints, ready or, if it is, moves it to its new level and rank.
func (s *Scheduler[T]) setReady(e *Entry[T], level hooks.Level, runningCount int) {
	set, c := s.getReadySet(e), e.Constraints
	switch {
	case !c.isReady && e.NeedsPermit():
		c.key.readySequence = cmp.Or(c.key.readySequence, s.nextSequence())
		c.rank.Sequence = c.key.readySequence
	case !c.isReady:
		c.rank.Sequence = s.nextSequence()
	case level == c.readyLevel && int64(runningCount) == c.rank.Primary:
		s.updateWeight(e)
		return
	default:
		set.remove(e)
	}
	c.isReady, c.readyLevel, c.rank.Primary = true, level, int64(runningCount)
	set.add(e)
	s.followReadiness(e)
}

func (s *Scheduler[T]) setUnready(e *Entry[T]) {
	if e.Constraints.isReady {
		s.getReadySet(e).remove(e)
		e.Constraints.isReady = false
		s.followReadiness(e)
	}
}

func (s *Scheduler[T]) followReadiness(e *Entry[T]) {
	s.updateWeight(e)
	if q := e.limiter(); q != nil {
		s.updateProxy(q)
	}
}
