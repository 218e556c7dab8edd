// Package scheduler holds the tasks that are due and have not started. It decides
// which of them starts next, and which blocked one gets the next queue slot. It has
// no lock, clock or goroutine, and makes no callback.
//
// An entry is ready when it is the first of its key and the key has a free permit.
// It is runnable when it is ready and its limiter, if any, has a token. Whether it
// has a queue slot makes no difference to either: admission is only accounting.
//
// Of the runnable entries, the next has the highest level, then the key with the
// fewest running entries, and then has been ready longest. An entry with no key is
// a key of its own, and a key has the level of its most urgent waiting entry. A retry
// goes before a first attempt that is blocked, or was queued after it.
// Three rules prevent starvation:
//
//   - A level that has been skipped 19 times in a row is next.
//   - So does, within a level, the ready entry that arrived first. A key runs one
//     such entry at a time; otherwise a key with slow tasks would take every worker
//     from those with fast ones.
//   - Retries are held to a number while first attempts are runnable.
//
// An entry with no key or limiter is always runnable, so the list that records its
// slot also orders it for starting. Operations on it take O(1) unless it has been blocked.
// Others take O(log n).
package scheduler

import (
	"context"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/heap"
	"github.com/galley/galley/internal/list"
)

// LevelCount is the number of priority levels.
const LevelCount = int(hooks.Highest-hooks.Lowest) + 1

func levelIndex(level hooks.Level) int { return int(level - hooks.Lowest) }

// A Limiter gives out tokens. The scheduler uses limiters as map keys.
type Limiter interface {
	Wait(context.Context) error
}

// An Entry is one task, through all of its attempts. Its user sets the exported
// fields before Add or, for IsPreferred, before Block, and does not change them until Remove.
type Entry[T any] struct {
	Item        *T
	Constraints *Constraints[T] // nil if it has neither key nor limiter

	heap         *heap.Heap[Entry[T]] // the one that it is in, while it is blocked or out of order
	sequence     uint64               // its order of arrival
	linkSequence uint64               // its order among those that are queued or blocked

	// These are the scheduler's while the entry is waiting, and otherwise its user's.
	Node     list.Node[Entry[T]]
	Position heap.Position

	Level         hooks.Level
	IsBatchMember bool
	IsPreferred   bool // while it is blocked, it gets a slot before the others of its level

	state state
	class class
	slot  slotState
}

// Constraints are an entry's key and limiter.
type Constraints[T any] struct {
	Key     string
	Limit   int // permits of the key, as far as this entry is concerned; zero if it has no key
	Limiter Limiter

	key         *Key[T]
	droppedFrom *Key[T] // see Drop
	keyNode     list.Node[Entry[T]]
	limiter     *LimiterQueue[T] // while it is waiting
	isAged      bool             // it was started for its age

	isReady                   bool
	readyLevel                hooks.Level
	readyNode                 list.Node[Entry[T]]
	rank                      heap.Rank
	rankPosition, agePosition heap.Position
	weight                    int // queued entries that have a free permit with it, itself included
}

type state uint8

const (
	inactive state = iota // removed or, between attempts, suspended with its permit
	waiting
	running
)

// A class says whether an entry waits for its first attempt.
type class uint8

const (
	firstAttempt class = iota
	retry
	classCount
)

// Sequence returns a number that orders the waiting entries by age.
func (e *Entry[T]) Sequence() uint64 { return e.sequence }

// IsWaiting reports whether e has been added and has not started.
func (e *Entry[T]) IsWaiting() bool { return e.state == waiting }

// Key returns the key of an entry that has been added, or nil if it has none.
func (e *Entry[T]) Key() *Key[T] {
	if e.Constraints == nil {
		return nil
	}
	return e.Constraints.key
}

func (e *Entry[T]) limiter() *LimiterQueue[T] {
	if e.Constraints == nil {
		return nil
	}
	return e.Constraints.limiter
}

// A Scheduler holds entries. The zero Scheduler is empty, and has no queue slots.
type Scheduler[T any] struct {
	sequence uint64
	runnable readySet[T] // has the proxies of each limiter with a token
	keys     keyTable[T]
	admission[T]

	limiters        map[Limiter]*LimiterQueue[T]
	changedLimiters []*LimiterQueue[T]
	tokenCount      int

	runningRetryCount int

	// For CountWaits.
	keyedQueuedCount, keyedWeight, pacedWeight int
}

func (s *Scheduler[T]) nextSequence() uint64 {
	s.sequence++
	return s.sequence
}

// Add makes a new entry wait, without a slot. Before any other entry is added, the
// caller must call Start, Admit, Block or Remove for it.
func (s *Scheduler[T]) Add(e *Entry[T]) {
	e.state, e.class, e.sequence = waiting, firstAttempt, s.nextSequence()
	if e.Constraints == nil {
		return
	}
	s.joinLimiterQueue(e)
	c := e.Constraints
	if c.Limit == 0 {
		s.setReady(e, e.Level, 0)
		return
	}
	c.key = s.keys.getOrCreate(c.Key)
	c.key.queue.PushBack(e, &c.keyNode)
	c.key.levelCounts[levelIndex(e.Level)]++
	s.updateKey(c.key)
}

// AddRetry makes a suspended entry wait for another attempt. It is queued, but
// uses no slot: the first attempt was already admitted.
func (s *Scheduler[T]) AddRetry(e *Entry[T]) {
	e.state, e.class, e.sequence = waiting, retry, s.nextSequence()
	s.link(e, exempt)
	if e.Constraints == nil {
		return
	}
	s.joinLimiterQueue(e)
	level := e.Level
	if k := e.Key(); k != nil {
		k.retries.PushBack(e, &e.Constraints.keyNode)
		level = max(level, k.retryLevel)
	}
	s.setReady(e, level, 0)
}

func (s *Scheduler[T]) endWaiting(e *Entry[T]) {
	s.unlink(e)
	if e.Constraints == nil {
		return
	}
	s.setUnready(e)
	if k := e.Key(); k != nil {
		k.unlink(e)
	}
	s.leaveLimiterQueue(e)
}

// HasRunnable reports whether some entry is runnable.
func (s *Scheduler[T]) HasRunnable() bool { return s.runnable.length > 0 }

// CountRunnable returns the number of runnable entries that compete at level.
func (s *Scheduler[T]) CountRunnable(level hooks.Level) int {
	return s.runnable.count(levelIndex(level), retry)
}

// Peek returns the entry that is next. Some entry must be runnable. While a first
// attempt is, at most maxRetries retries run at a time.
func (s *Scheduler[T]) Peek(maxRetries int) *Entry[T] {
	if common := &s.runnable.queues[firstAttempt][hooks.Normal-hooks.Lowest].queued; common.Len() == s.runnable.length {
		s.runnable.peeked = choice[T]{}
		return common.Front()
	}
	allowsRetries := s.runningRetryCount < maxRetries
	next := s.runnable.peek(allowsRetries)
	if q := next.limiter(); q != nil {
		return q.ready.peek(allowsRetries)
	}
	return next
}

// Start starts a runnable entry. If isNext, Peek has just returned it, and the entries that it skips are counted.
func (s *Scheduler[T]) Start(e *Entry[T], isNext bool) {
	isAged := isNext && s.runnable.commit()
	e.state = running
	if e.class == retry {
		s.runningRetryCount++
	}
	if e.Constraints == nil {
		s.unlink(e)
		return
	}
	if q := e.limiter(); q != nil {
		isAged = isNext && q.ready.commit() || isAged
		q.hasToken = false
	}
	s.endWaiting(e)
	if k := e.Key(); k != nil {
		k.runningCount++
		if isAged {
			e.Constraints.isAged = true
			k.agedCount++
		}
		if e.class == firstAttempt {
			k.permitCount++
		}
		k.version = s.nextSequence()
		s.updateKey(k)
	}
}

// Suspend ends the attempt or the wait of e, if it has either. It then holds a permit of its key until Remove.
func (s *Scheduler[T]) Suspend(e *Entry[T]) {
	s.suspend(e)
	if k := e.Key(); k != nil {
		s.updateKey(k)
	}
}

// Drop is Suspend for an entry that will not start, so that the next of its key waits for its removal.
// Drops that keep overlapping would starve the key. So from the removal of one of several
// until none is left, further ones hold no permit.
func (s *Scheduler[T]) Drop(e *Entry[T]) {
	if k := e.Key(); e.IsWaiting() && e.NeedsPermit() {
		e.Constraints.droppedFrom = k
		k.droppedCount++
		if k.ignoresDrops {
			s.release(e)
			return
		}
	}
	s.Suspend(e)
}

func (s *Scheduler[T]) suspend(e *Entry[T]) {
	switch e.state {
	case waiting:
		if e.NeedsPermit() {
			e.Key().permitCount++
		}
		s.endWaiting(e)
	case running:
		s.endRunning(e)
	}
	e.state = inactive
}

func (s *Scheduler[T]) endRunning(e *Entry[T]) {
	if e.class == retry {
		s.runningRetryCount--
	}
	if k := e.Key(); k != nil {
		k.runningCount--
		if e.Constraints.isAged {
			e.Constraints.isAged = false
			k.agedCount--
		}
		k.version = s.nextSequence()
	}
}

// Remove takes e out, whatever its state, and releases its slot and its permit.
func (s *Scheduler[T]) Remove(e *Entry[T]) {
	s.release(e)
	if c := e.Constraints; c != nil && c.droppedFrom != nil {
		k := c.droppedFrom
		c.droppedFrom = nil
		k.droppedCount--
		k.ignoresDrops = k.droppedCount > 0
		s.updateKey(k)
	}
}

func (s *Scheduler[T]) release(e *Entry[T]) {
	s.suspend(e)
	if k := e.Key(); k != nil {
		e.Constraints.key = nil
		k.permitCount--
		s.updateKey(k)
	}
}
