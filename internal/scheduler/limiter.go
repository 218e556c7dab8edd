package scheduler

import "context"

// A LimiterQueue is the waiting entries of one limiter, and exists while there are any.
//
// It holds at most one token, so tokens do not accumulate while the workers are busy. It asks
// for one when an entry is ready, and keeps that request or token even if the entry is dropped.
// Otherwise a key whose first entries keep being dropped would waste every token.
//
// With a token, a proxy competes for a worker on behalf of its next entry. If
// that is a retry, which may be deferred, another does so for its next first attempt.
type LimiterQueue[T any] struct {
	Limiter       Limiter
	CancelRequest context.CancelFunc // for the scheduler's user, while that waits for a token

	share[T]
	entryCount int
	ready      readySet[T]
	hasToken   bool
	isRunnable bool // it has a token and a ready entry, and counts in Scheduler.tokenCount
	needsToken bool // as last reported by TakeChangedLimiters

	proxies          [classCount]Entry[T]
	proxyConstraints [classCount]Constraints[T]
}

// joinLimiterQueue does nothing if e has no limiter.
func (s *Scheduler[T]) joinLimiterQueue(e *Entry[T]) {
	if e.Constraints == nil || e.Constraints.Limiter == nil {
		return
	}
	limiter := e.Constraints.Limiter
	q := s.limiters[limiter]
	if q == nil {
		if s.limiters == nil {
			s.limiters = make(map[Limiter]*LimiterQueue[T])
		}
		q = &LimiterQueue[T]{Limiter: limiter}
		s.limiters[limiter] = q
	}
	q.entryCount++
	e.Constraints.limiter = q
}

func (s *Scheduler[T]) leaveLimiterQueue(e *Entry[T]) {
	q := e.limiter()
	if q == nil {
		return
	}
	e.Constraints.limiter = nil
	q.entryCount--
	if q.entryCount == 0 {
		s.updateProxy(q)
		delete(s.limiters, q.Limiter)
	}
	if len(s.limiters) == 0 {
		s.limiters = nil // a map never shrinks
	}
}

// updateProxy follows any change to q's token or ready entries.
func (s *Scheduler[T]) updateProxy(q *LimiterQueue[T]) {
	if q.isRunnable {
		s.tokenCount--
	}
	q.isRunnable = q.hasToken && q.ready.length > 0
	if q.isRunnable {
		s.tokenCount++
	}
	if needsToken := !q.hasToken && (q.ready.length > 0 || q.needsToken && q.entryCount > 0); needsToken != q.needsToken {
		q.needsToken = needsToken
		s.changedLimiters = append(s.changedLimiters, q)
	}
	for class := range classCount {
		proxy, c := &q.proxies[class], &q.proxyConstraints[class]
		if c.isReady {
			s.runnable.remove(proxy)
			c.isReady = false
		}
		if !q.isRunnable {
			continue
		}
		if next := q.ready.choose(class == retry).entry; next.class == class {
			*c = Constraints[T]{limiter: q, key: next.Key(), isReady: true, readyLevel: next.Constraints.readyLevel, rank: next.getRank()}
			proxy.Constraints, proxy.class, proxy.sequence = c, class, next.sequence
			proxy.slot, proxy.linkSequence = next.slot, next.linkSequence
			s.runnable.add(proxy)
		}
	}
}

// CountPaced returns the number of entries that wait with limiter.
func (s *Scheduler[T]) CountPaced(limiter Limiter) int {
	if q := s.limiters[limiter]; q != nil {
		return q.entryCount
	}
	return 0
}

// HasChangedLimiters reports whether TakeChangedLimiters has anything to return.
func (s *Scheduler[T]) HasChangedLimiters() bool { return len(s.changedLimiters) > 0 }

// TakeChangedLimiters returns the queues for which NeedsToken may have changed since the last call.
func (s *Scheduler[T]) TakeChangedLimiters() (changed []*LimiterQueue[T]) {
	changed, s.changedLimiters = s.changedLimiters, nil
	return changed
}

// NeedsToken reports whether a token must be requested for q.
func (q *LimiterQueue[T]) NeedsToken() bool { return q.needsToken }

// GrantToken gives a token to a limiter that needs one, and returns its queue.
func (s *Scheduler[T]) GrantToken(limiter Limiter) *LimiterQueue[T] {
	q := s.limiters[limiter]
	q.hasToken = true
	s.updateProxy(q)
	return q
}

// DenyToken records that a limiter which needs a token has denied it, and
// returns the entry that the token was for, or nil if none is ready any longer.
func (s *Scheduler[T]) DenyToken(limiter Limiter) *Entry[T] {
	q := s.limiters[limiter]
	q.needsToken = false
	s.updateProxy(q)
	return q.ready.choose(true).entry
}

// IsSoleTokenWaiter reports whether e is ready, and is the only ready entry of its limiter.
func (e *Entry[T]) IsSoleTokenWaiter() bool {
	q := e.limiter()
	return q != nil && e.Constraints.isReady && q.ready.length == 1
}
