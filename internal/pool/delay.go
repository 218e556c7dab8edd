package pool

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/heap"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
)

// This file is the tasks that are not yet due.

type delayState struct {
	timer    monitor.Timer
	sequence uint64           // keeps tasks that are due together in order
	backoff  list.List[entry] // delayed tasks that are between attempts, longest first

	delayedSeries list.List[Series] // those whose next run is not due
	dueSeries     list.List[Series] // the others
	calendarTimer monitor.Timer
}

// scheduleAndUnlock accepts t, to be due after delay, unless too many tasks are delayed.
func (p *Pool) scheduleAndUnlock(ctx context.Context, t *task, delay time.Duration) error {
	if maxDelayed := min(p.settings.MaxDelayed, math.MaxInt32); p.countDelayedLocked() >= maxDelayed {
		err := fmt.Errorf("%w: %d tasks are delayed, the limit of WithMaxDelayed", p.errFull, maxDelayed)
		return p.rejectAndUnlock(ctx, t, observe.Rejection{}, hooks.ReasonFull, err)
	}
	now := p.mu.Now()
	due := now.Add(max(delay, 0))
	if t.kind == KindSeries {
		p.delayRunLocked(t, due)
	} else {
		p.delayLocked(t, due)
	}
	if due <= now {
		p.releaseDueLocked(now)
	}
	p.mu.Unlock()
	return nil
}

// countDelayedLocked includes the tasks that have become due and are blocked.
func (p *Pool) countDelayedLocked() int {
	return p.delayed.Len() + p.scheduler.BlockedCount() + p.admission.retryThrottled.Len() - p.admission.submitters.Len()
}

func (p *Pool) delayLocked(t *task, due monitor.Time) {
	p.delays.sequence++
	p.delayed.Push(t, heap.Rank{Primary: int64(due), Sequence: p.delays.sequence}, &t.entry.Position)
	p.delays.timer.ScheduleLocked(due)
	if t.getAttempt() > 1 {
		p.delays.backoff.PushBack(&t.entry, &t.entry.Node)
	}
	p.setStateLocked(t, stateDelayed)
	p.watchParentLocked(t)
}

func (p *Pool) removeDelayedLocked(t *task) {
	p.delayed.Remove(&t.entry.Position)
	p.delays.backoff.Remove(&t.entry.Node)
}

// getNextDueLocked returns when the first delayed task is due, or zero if there is
// none. It drops those in front whose parents have ended, as is about to happen anyway.
func (p *Pool) getNextDueLocked() monitor.Time {
	for {
		t, rank := p.delayed.Front()
		if t == nil || !t.getParent().IsDone() {
			return monitor.Time(rank.Primary)
		}
		p.dropForParentLocked(t)
	}
}

// releaseDueLocked moves the tasks that are due to the scheduler.
func (p *Pool) releaseDueLocked(now monitor.Time) {
	const maxReleaseCount = 1024 // then other goroutines get the mutex
	for count := 0; p.delayed.Len() > 0; count++ {
		t, rank := p.delayed.Front()
		due := monitor.Time(rank.Primary)
		if due > now || count == maxReleaseCount {
			p.delays.timer.ScheduleLocked(due)
			return
		}
		p.removeDelayedLocked(t)
		if p.postponeEarlyRunLocked(t, now) {
			continue
		}
		t.waitingSince = due
		p.admitDueLocked(t)
		p.dispatchLocked()
		p.limitReservedCountLocked()
	}
}

func (p *Pool) admitDueLocked(t *task) {
	if t.kind == KindSeries {
		s := t.handle.series
		s.link.MoveTo(&p.delays.dueSeries, s)
	}
	switch {
	case t.getAttempt() > 1:
		p.scheduler.AddRetry(&t.entry)
		p.setStateLocked(t, stateWaiting)
		p.recheckKeyLocked(t.entry.Key())
		p.watchQueuedLocked(t)
	case p.delegate != nil:
		p.addBlockedLocked(t)
	case !p.tryAdmitLocked(t):
		p.scheduler.Block(&t.entry)
		p.reportSaturatedLocked(t.values, t)
	}
}
