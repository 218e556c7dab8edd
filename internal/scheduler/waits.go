package scheduler

import "github.com/galley/galley/hooks"

// This file says what entries wait for.

// A Dependency is what a waiting entry needs next. Exactly one field is set.
type Dependency[T any] struct {
	// Runnable lacks only a worker, and is the next that must start.
	// It is the entry itself, the first of its key, or a retry that holds a permit.
	Runnable *Entry[T]
	// Limiter has no token for the entry that would otherwise be Runnable.
	Limiter *LimiterQueue[T]
	// Key has no free permit, and its holders are running or between attempts.
	Key *Key[T]
}

// GetDependency returns what e, which is waiting, needs next.
func (e *Entry[T]) GetDependency() Dependency[T] {
	next := e.getFirstOfKey()
	if e.NeedsPermit() && !next.Constraints.isReady {
		next = e.Key().retries.Front()
	}
	switch {
	case next == nil:
		return Dependency[T]{Key: e.Key()}
	case next.limiter() != nil && !next.limiter().hasToken:
		return Dependency[T]{Limiter: next.limiter()}
	}
	return Dependency[T]{Runnable: next}
}

// FindSkipped reports whether e, which is runnable, or the entry that gets its limiter's
// token, may be skipped until some running entry ends: a retry while maxRetries are
// running, or an entry whose key has had its start for age. The sequence identifies that entry.
func (s *Scheduler[T]) FindSkipped(e *Entry[T], maxRetries int) (sequence uint64, isSkipped bool) {
	isCapped := func(e *Entry[T]) bool {
		return e.class == retry && s.runningRetryCount >= maxRetries || e.Key() != nil && e.Key().agedCount > 0
	}
	if q := e.limiter(); q != nil {
		if next := q.ready.choose(s.runningRetryCount < maxRetries).entry; isCapped(next) {
			return next.getRank().Sequence, true
		}
	}
	return e.getRank().Sequence, isCapped(e)
}

// FindRunnableRetry returns the oldest runnable entry that waits for another attempt,
// or nil. It takes time in proportion to the limiters.
func (s *Scheduler[T]) FindRunnableRetry() *Entry[T] {
	var oldest candidate[T]
	consider := func(set *readySet[T]) {
		for index := range LevelCount {
			oldest.considerEntry(set.queues[retry][index].queued.Front())
			oldest.consider(set.queues[retry][index].byAge.Front())
		}
	}
	for _, q := range s.limiters {
		if q.hasToken {
			consider(&q.ready)
		}
	}
	consider(&s.runnable) // last, so that a proxy loses the tie with its entry
	return oldest.entry
}

// IsRunnable reports whether e lacks only a worker.
func (e *Entry[T]) IsRunnable() bool {
	c := e.Constraints
	return e.state == waiting && (c == nil || c.isReady && (c.limiter == nil || c.limiter.hasToken))
}

// EffectiveLevel returns the level at which e, which is runnable, competes for a worker.
func (e *Entry[T]) EffectiveLevel() hooks.Level {
	if e.Constraints == nil {
		return e.Level
	}
	return e.Constraints.readyLevel
}

// NeedsPermit reports whether e waits for its first attempt, and has a key.
func (e *Entry[T]) NeedsPermit() bool { return e.Key() != nil && e.class == firstAttempt }

func (e *Entry[T]) getFirstOfKey() *Entry[T] {
	if e.NeedsPermit() {
		return e.Key().queue.Front()
	}
	return e
}

// updateWeight recounts the queued entries for which e, which has constraints, stands.
func (s *Scheduler[T]) updateWeight(e *Entry[T]) {
	c, weight := e.Constraints, 0
	switch {
	case !c.isReady:
	case e.NeedsPermit():
		weight = min(c.key.slotCount, c.Limit-c.key.permitCount)
	case e.IsQueued():
		weight = 1
	}
	change := weight - c.weight
	c.weight = weight
	if e.NeedsPermit() {
		s.keyedWeight += change
	}
	if c.Limiter != nil {
		s.pacedWeight += change
	}
}

// CountWaits divides the queued entries by what they wait for. One that has a free
// permit but is not the first of its key waits for whatever the first does.
func (s *Scheduler[T]) CountWaits() hooks.Waits {
	waits := hooks.Waits{Key: s.keyedQueuedCount - s.keyedWeight, Pace: max(0, s.pacedWeight-s.tokenCount)}
	waits.Worker = s.queuedCount - waits.Key - waits.Pace
	return waits
}

// GetWaitReason returns what e, which is queued, waits for. It takes time in
// proportion to the entries of its key that are ahead of it and have a free permit.
func (e *Entry[T]) GetWaitReason() hooks.Reason {
	first := e.getFirstOfKey()
	if e.NeedsPermit() {
		freePermitCount := first.Constraints.Limit - e.Key().permitCount
		for ahead := first; ahead != e && freePermitCount > 0; ahead = ahead.Constraints.keyNode.Next() {
			freePermitCount--
		}
		if freePermitCount <= 0 {
			return hooks.ReasonKey
		}
	}
	if q := first.limiter(); q != nil && (!q.hasToken || q.ready.choose(true).entry != e) {
		return hooks.ReasonPace
	}
	return hooks.ReasonWorker
}
