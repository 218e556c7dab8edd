package standalone

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/heap"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
)

// A backlog is the gauges of all of an observer's channels together.
type backlog struct {
	capacity, queuedCount, blockedCount int
	oldestAge                           time.Duration
}

// measureBacklogLocked also counts the items that are buffered in Go channels as submitted.
func (o *Observer) measureBacklogLocked(now monitor.Time) (total backlog) {
	if !o.isOpenLocked() {
		return o.finalBacklog
	}
	for channel := range o.getGoChannelsLocked() {
		length, capacity := channel.getSize()
		total.queuedCount += length
		total.capacity += capacity
	}
	o.precountLocked(total.queuedCount)
	for b := range o.buffers.All() {
		total.queuedCount += b.length
		total.capacity += len(b.sentAt)
		total.blockedCount += b.blockedCount
		if b.length > 0 {
			total.oldestAge = max(total.oldestAge, now.Since(b.sentAt[b.head]))
		}
	}
	return total
}

// getGoChannelsLocked yields each Go channel that has a worker, with one of those.
func (o *Observer) getGoChannelsLocked() iter.Seq2[goChannel, *worker] {
	return func(yield func(goChannel, *worker) bool) {
		isSeen := map[goChannel]bool{}
		for w := range o.workers.All() {
			channel := w.goChannel.Value()
			if channel == nil || isSeen[*channel] {
				continue
			}
			isSeen[*channel] = true
			if !yield(*channel, w) {
				return
			}
		}
	}
}

// Stats implements [hooks.Pool].
func (o *Observer) Stats() hooks.Stats {
	o.mu.Lock()
	defer o.mu.UnlockUnchanged()
	return o.getStatsLocked(o.mu.Now())
}

func (o *Observer) getStatsLocked(now monitor.Time) hooks.Stats {
	channels := o.measureBacklogLocked(now)
	s := o.GetStatsLocked(now)
	s.Queued, s.Blocked, s.OldestQueued = o.pending.Len()+channels.queuedCount, channels.blockedCount, channels.oldestAge
	s.WaitingFor.Worker = s.Queued
	if oldest := o.pending.Front(); oldest != nil {
		s.OldestQueued = max(s.OldestQueued, now.Since(oldest.SubmittedAt))
	}
	if s.Settings.Wrapped {
		s.Running = o.runningCount
		return s
	}
	for w := range o.workers.All() {
		if w.isRunning {
			s.Running++
		}
	}
	s.Workers, s.Inline = o.workers.Len(), o.runningCount-s.Running
	s.Settings.Core, s.Settings.Max = s.Workers, s.Workers+s.Inline // tasks beyond the maximum would count as a backlog
	s.Settings.QueueSize, s.Settings.Policy = channels.capacity, "block"
	return s
}

// Snapshot implements [hooks.Snapshotter].
func (o *Observer) Snapshot(limit int) hooks.Snapshot {
	limit = max(limit, 0)
	o.mu.Lock()
	now := o.mu.Now()
	s := hooks.Snapshot{Stats: o.getStatsLocked(now), Running: o.ListRunningLocked(now), Queued: o.listQueuedLocked(limit, now)}
	for w := range o.workers.All() {
		if !w.isRunning {
			s.Idle = append(s.Idle, hooks.IdleWorker{Worker: w.info.Worker, Idle: now.Since(w.idleSince)})
		}
	}
	o.mu.UnlockUnchanged()

	s.Running, s.Queued = observe.KeepOldest(s.Running, limit), observe.KeepOldest(s.Queued, limit)
	slices.SortStableFunc(s.Idle, func(a, b hooks.IdleWorker) int { return cmp.Compare(b.Idle, a.Idle) })
	s.Idle = s.Idle[:min(limit, len(s.Idle))]
	return s
}

// listQueuedLocked returns up to limit tasks of each kind of queue, which include the oldest.
func (o *Observer) listQueuedLocked(limit int, now monitor.Time) (tasks []hooks.TaskAge) {
	add := func(info hooks.TaskInfo, submittedAt monitor.Time) {
		info.Worker = hooks.Worker{}
		tasks = append(tasks, hooks.TaskAge{Task: info, Age: now.Since(submittedAt), WaitsFor: hooks.ReasonWorker})
	}
	for t := o.pending.Front(); t != nil && len(tasks) < limit; t = t.pendingNode.Next() {
		add(t.Info, t.SubmittedAt)
	}
	if !o.isOpenLocked() {
		return tasks
	}
	for b, sentAt := range o.getOldestItemsLocked(limit) {
		add(b.info, sentAt)
	}
	for channel, w := range o.getGoChannelsLocked() { // whose items have no age
		length, _ := channel.getSize()
		for range min(length, limit-len(tasks)) {
			add(w.info, 0)
		}
	}
	return tasks
}

// getOldestItemsLocked yields the buffer and the send time of the limit oldest items of all Channels.
func (o *Observer) getOldestItemsLocked(limit int) iter.Seq2[*buffer, monitor.Time] {
	type cursor struct {
		buffer   *buffer
		offset   int
		position heap.Position
	}
	return func(yield func(*buffer, monitor.Time) bool) {
		var cursors heap.Heap[cursor]
		addCursor := func(b *buffer, offset int) {
			if offset < b.length {
				c := &cursor{buffer: b, offset: offset}
				cursors.Push(c, heap.Rank{Primary: int64(b.sentAt[b.getIndex(offset)])}, &c.position)
			}
		}
		for b := range o.buffers.All() {
			addCursor(b, 0)
		}
		for range limit {
			c, rank := cursors.Front()
			if c == nil || !yield(c.buffer, monitor.Time(rank.Primary)) {
				return
			}
			cursors.Remove(&c.position)
			addCursor(c.buffer, c.offset+1)
		}
	}
}
