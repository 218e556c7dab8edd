// Package loglimit rate-limits log events by kind, and counts those that it suppresses.
package loglimit

import (
	"math"
	"sync"
	"time"
)

// A Limit allows Burst events per Window. A window starts with its first event.
type Limit struct {
	Burst  int
	Window time.Duration
}

// Fingerprints distinguish events of one kind, such as by task and by error. Each is a hash,
// or zero for none. After the burst is exhausted, an event is still allowed if one of its
// fingerprints is new in the window, so that a frequent event does not suppress a rare one.
// Each index has a separate quota, so many distinct values at one index do not exhaust the
// quota of the other.
type Fingerprints [2]uint32

// fingerprintBurstMultiplier is that quota, as a multiple of Limit.Burst.
const fingerprintBurstMultiplier = 5

// A Summarizer receives the number of suppressed events of a kind. It is called with no lock
// held, from a timer's goroutine or from [Limiter.Flush].
type Summarizer[K any] interface {
	Summarize(kind K, suppressed uint64)
}

// A Limiter limits each kind of event separately. It keeps state for every kind that it has
// seen, so kinds must come from a fixed set. It has a timer only while a summary is pending.
//
// The zero Limiter is ready to use, and is safe for concurrent use.
type Limiter[K comparable] struct {
	mu     sync.Mutex
	states map[K]*windowState
}

// A windowState is the state of one kind.
type windowState struct {
	windowEnd    time.Time
	allowedCount int                                  // in this window
	seen         [len(Fingerprints{})]map[uint32]bool // in this window

	suppressedCount uint64        // since the last summary; unless it is zero, a summary is pending
	timer           *time.Timer   // for the latest summary
	summarize       func()        // the function of timer
	summaryDone     chan struct{} // closed when summarize has returned
}

// Allow reports whether an event may be logged. If not, the event is counted in a summary that
// s receives when the window ends.
func (l *Limiter[K]) Allow(kind K, fingerprints Fingerprints, limit Limit, s Summarizer[K]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.states[kind]
	if state == nil {
		if l.states == nil {
			l.states = make(map[K]*windowState)
		}
		state = new(windowState)
		l.states[kind] = state
	}
	now := time.Now()
	if !now.Before(state.windowEnd) {
		state.windowEnd, state.allowedCount = now.Add(limit.Window), 0
		clear(state.seen[:])
	}
	quota := fingerprintBurstMultiplier * min(limit.Burst, math.MaxInt/fingerprintBurstMultiplier)
	if state.recordFingerprintsLocked(fingerprints, quota) || state.allowedCount < limit.Burst {
		state.allowedCount++
		return true
	}
	state.suppressedCount++
	if state.suppressedCount == 1 {
		l.scheduleLocked(kind, state.windowEnd.Sub(now), s)
	}
	return false
}

// recordFingerprintsLocked adds fingerprints to seen, up to capacity per index, and reports
// whether it added any.
func (state *windowState) recordFingerprintsLocked(fingerprints Fingerprints, capacity int) (hasNew bool) {
	for i, fingerprint := range fingerprints {
		if fingerprint != 0 && len(state.seen[i]) < capacity && !state.seen[i][fingerprint] {
			if state.seen[i] == nil {
				state.seen[i] = make(map[uint32]bool)
			}
			state.seen[i][fingerprint], hasNew = true, true
		}
	}
	return hasNew
}

func (l *Limiter[K]) scheduleLocked(kind K, delay time.Duration, s Summarizer[K]) {
	state, summaryDone := l.states[kind], make(chan struct{})
	state.summaryDone = summaryDone
	state.summarize = func() {
		defer close(summaryDone)
		l.mu.Lock()
		suppressedCount := state.suppressedCount
		state.suppressedCount = 0
		l.mu.Unlock()
		s.Summarize(kind, suppressedCount)
	}
	state.timer = time.AfterFunc(delay, state.summarize)
}

// Flush delivers the pending summaries and stops their timers. It waits for a summary that a
// timer is delivering, since the process may be about to exit. The Limiter stays usable, and
// its windows are not reset.
func (l *Limiter[K]) Flush() {
	l.mu.Lock()
	states := make([]windowState, 0, len(l.states))
	for _, state := range l.states {
		states = append(states, *state)
	}
	l.mu.Unlock()
	for _, state := range states {
		switch {
		case state.timer == nil:
		case state.timer.Stop():
			state.summarize()
		default:
			<-state.summaryDone
		}
	}
}
