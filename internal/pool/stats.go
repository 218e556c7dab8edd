package pool

import (
	"cmp"
	"iter"
	"slices"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
)

// Stats returns the pool's settings, gauges and totals at one instant.
func (p *Pool) Stats() hooks.Stats {
	p.mu.Lock()
	defer p.mu.UnlockUnchanged()
	return p.getStatsLocked(p.mu.Now())
}

func (p *Pool) getStatsLocked(now monitor.Time) hooks.Stats {
	s := p.observer.GetStatsLocked(now)
	s.Workers, s.Paused, s.Deadlocked = p.workers.count, p.isPaused, p.reporter.isDeadlocked
	s.Running, s.Inline, s.Queued = p.workers.busyCount+p.assigned.Len(), p.inlineCount, p.scheduler.QueuedCount()
	s.Delayed, s.Blocked = p.countDelayedLocked(), p.admission.submitters.Len()+p.pendingPolicyCount
	s.WaitingFor = p.scheduler.CountWaits()
	if p.delegate != nil { // the pool cannot observe whether an assigned task has a worker
		s.Running, s.Inline = s.Inline, 0
		s.Queued += p.assigned.Len()
		s.WaitingFor.Worker = s.Queued
	}
	if p.isPaused {
		s.WaitingFor = hooks.Waits{Pause: s.Queued}
	}
	s.WaitingFor.Backoff = p.delays.backoff.Len()
	for series := range p.delays.dueSeries.All() {
		s.Skipped += series.countCurrentSkipsLocked(now)
	}
	for e := range p.getQueuedLocked() {
		s.OldestQueued = now.Since(p.getWaitStartLocked(e.Item))
		break
	}
	return s
}

// getQueuedLocked yields the tasks that Stats counts as queued, oldest first.
func (p *Pool) getQueuedLocked() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e := p.assigned.Front(); e != nil && p.delegate != nil; e = e.Node.Next() {
			if !yield(e) {
				return
			}
		}
		p.scheduler.Queued()(yield)
	}
}

// Snapshot lists at most limit tasks of each state, keys and idle workers.
func (p *Pool) Snapshot(limit int) hooks.Snapshot {
	limit = max(limit, 0)
	p.mu.Lock()
	now := p.mu.Now()
	s := hooks.Snapshot{
		Stats:   p.getStatsLocked(now),
		Running: p.listRunningLocked(limit, now),
		Queued:  p.listQueuedLocked(limit, now),
		Backoff: p.listBackoffLocked(limit, now),
		Delayed: p.listDelayedLocked(limit, now),
		Idle:    p.listIdleLocked(limit, now),
	}
	s.Keys = p.listKeysLocked(s.Running, s.Backoff)
	p.mu.UnlockUnchanged()

	s.Running = observe.KeepOldest(s.Running, limit)
	slices.SortFunc(s.Keys, func(a, b hooks.KeyLoad) int {
		return cmp.Or(cmp.Compare(b.Running+b.Queued, a.Running+a.Queued), cmp.Compare(a.Key, b.Key))
	})
	s.Keys = s.Keys[:min(limit, len(s.Keys))]
	return s
}

// appendUpTo appends a description of each of values until there are limit.
func appendUpTo[V, D any](descriptions []D, limit int, values iter.Seq[V], describe func(V) D) []D {
	for v := range values {
		if len(descriptions) >= limit {
			break
		}
		descriptions = append(descriptions, describe(v))
	}
	return descriptions
}

func (p *Pool) listRunningLocked(limit int, now monitor.Time) []hooks.TaskAge {
	tasks := p.observer.ListRunningLocked(now)
	if p.delegate != nil {
		return tasks
	}
	return appendUpTo(tasks, limit, p.assigned.All(), func(e *entry) hooks.TaskAge { return hooks.TaskAge{Task: e.Item.getInfo()} })
}

func (p *Pool) listQueuedLocked(limit int, now monitor.Time) []hooks.TaskAge {
	return appendUpTo(nil, limit, p.getQueuedLocked(), func(e *entry) hooks.TaskAge {
		reason := hooks.ReasonPause
		if !p.isPaused {
			reason = e.GetWaitReason()
		}
		return hooks.TaskAge{Task: e.Item.getInfo(), Age: now.Since(p.getWaitStartLocked(e.Item)), WaitsFor: reason}
	})
}

func (p *Pool) listBackoffLocked(limit int, now monitor.Time) []hooks.TaskAge {
	return appendUpTo(nil, limit, p.delays.backoff.All(), func(e *entry) hooks.TaskAge {
		return hooks.TaskAge{Task: e.Item.getInfo(), Age: now.Since(e.Item.options.retry.failedAt), WaitsFor: hooks.ReasonBackoff}
	})
}

func (p *Pool) listDelayedLocked(limit int, now monitor.Time) (tasks []hooks.DelayedTask) {
	add := func(t *task, due monitor.Time) {
		delayed := hooks.DelayedTask{Task: t.getInfo(), DueIn: due.Since(now)}
		if t.kind == KindSeries {
			delayed.Period = t.handle.series.recurrence.Period()
		}
		tasks = append(tasks, delayed)
	}
	for e := range p.scheduler.Blocked() {
		if len(tasks) == min(limit, p.countDelayedLocked()-p.delayed.Len()) {
			break
		}
		if e.Item.submitter == nil {
			add(e.Item, now)
		}
	}
	for t, rank := range p.delayed.All() {
		if len(tasks) == limit {
			break
		}
		add(t, monitor.Time(rank.Primary))
	}
	return tasks
}

func (p *Pool) listIdleLocked(limit int, now monitor.Time) []hooks.IdleWorker {
	p.stampIdleWorkersLocked(now)
	reapableCount := p.countReapableLocked()
	return appendUpTo(nil, limit, p.workers.parked.All(), func(w *worker) hooks.IdleWorker {
		idle := hooks.IdleWorker{Worker: w.id, Idle: now.Since(w.idleSince), Reapable: reapableCount > 0}
		if idle.Reapable {
			idle.ReapIn = max(0, p.settings.KeepAlive-idle.Idle)
		}
		reapableCount--
		return idle
	})
}

// listKeysLocked counts the tasks of each key that has a task in the lists or near the
// front of the queue. There may be as many keys as queued tasks, so it cannot list
// them all, but a busy key is seldom absent from both.
func (p *Pool) listKeysLocked(lists ...[]hooks.TaskAge) (keys []hooks.KeyLoad) {
	const frontLength = 512
	names := appendUpTo(nil, frontLength, p.scheduler.Queued(), func(e *entry) string { return e.Item.getInfo().Key })
	for _, t := range slices.Concat(lists...) {
		names = append(names, t.Task.Key)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if k := p.scheduler.FindKey(name); k != nil && k.PermitCount()+k.QueuedCount() > 0 {
			keys = append(keys, hooks.KeyLoad{Key: name, Running: k.PermitCount(), Queued: k.QueuedCount()})
		}
	}
	return keys
}
