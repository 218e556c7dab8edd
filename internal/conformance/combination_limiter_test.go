package conformance

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// A combinationLimiter issues one token per interval, or none while its rate is zero.
type combinationLimiter struct {
	waiterCount, tokenCount atomic.Int32
	// ignoresChanges prevents setRate from ending or extending a Wait, as in package rate.
	// So one that began at rate zero lasts until it is canceled.
	ignoresChanges bool

	mu         sync.Mutex
	interval   time.Duration
	isRateZero bool
	lastTime   time.Time
	changed    chan struct{} // closed by the next setRate
}

func newCombinationLimiter(interval time.Duration, ignoresChanges bool) *combinationLimiter {
	return &combinationLimiter{interval: interval, ignoresChanges: ignoresChanges, changed: make(chan struct{})}
}

func (l *combinationLimiter) setRate(interval time.Duration, isZero bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.interval, l.isRateZero, l.changed = interval, isZero, make(chan struct{})
}

// Limit returns the tokens per second. The pool polls it during a Wait.
func (l *combinationLimiter) Limit() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isRateZero {
		return 0
	}
	return min(1/l.interval.Seconds(), math.MaxFloat32)
}

func (l *combinationLimiter) Wait(ctx context.Context) error {
	l.waiterCount.Add(1)
	defer l.waiterCount.Add(-1)
	for hasReservation := false; ctx.Err() == nil; {
		var due <-chan time.Time
		l.mu.Lock()
		delay, changed := time.Until(l.lastTime.Add(l.interval)), l.changed
		if l.ignoresChanges {
			changed = nil
		}
		switch {
		case l.isRateZero && !hasReservation:
		case delay > 0:
			due, hasReservation = time.After(delay), l.ignoresChanges
		default:
			l.lastTime = time.Now()
			l.tokenCount.Add(1)
			l.mu.Unlock()
			return nil
		}
		l.mu.Unlock()
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
