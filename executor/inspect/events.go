package inspect

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/galley/galley/hooks"
)

const maxEventsPerKind = 10

// An eventRecord is an event and its earlier duplicates. Names and source locations
// are resolved only for a report.
type eventRecord struct {
	kind      string
	reason    hooks.Reason
	task      hooks.TaskInfo
	runTime   time.Duration
	workerID  int
	errorText string

	// These are set by the buffer.
	firstAt, lastAt time.Duration
	count           uint64
}

func (r *eventRecord) isDuplicate(other *eventRecord) bool {
	return r.task.PC == other.task.PC && r.task.Label == other.task.Label && r.task.Key == other.task.Key &&
		r.kind == other.kind && r.reason == other.reason && r.workerID == other.workerID && r.errorText == other.errorText
}

// An eventBuffer keeps the newest events of one kind. Duplicates share a record, so a
// burst of one task evicts no other. The log's rate limiter is unsuitable here: it
// allows the first events of a burst, and the view must show the last.
type eventBuffer struct {
	mu           sync.Mutex
	records      []eventRecord // in ascending order of lastAt
	evictedCount uint64
}

// add allocates nothing once the buffer is full.
func (b *eventBuffer) add(now time.Duration, record eventRecord) {
	record.firstAt, record.lastAt, record.count = now, now, 1
	b.mu.Lock()
	defer b.mu.Unlock()
	index := len(b.records) - 1
	for index >= 0 && !b.records[index].isDuplicate(&record) {
		index--
	}
	switch {
	case index >= 0:
		record.firstAt, record.count = b.records[index].firstAt, b.records[index].count+1
		b.records = slices.Delete(b.records, index, index+1)
	case len(b.records) == maxEventsPerKind:
		b.evictedCount += b.records[0].count
		b.records = slices.Delete(b.records, 0, 1)
	}
	b.records = append(b.records, record)
}

func (b *eventBuffer) getLatest() (record eventRecord, exists bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.records) == 0 {
		return eventRecord{}, false
	}
	return b.records[len(b.records)-1], true
}

// listEvents returns the events of every kind, latest first, and how many of each kind were evicted.
func (m *poolMonitor) listEvents() (events []event, evictedCounts map[string]uint64) {
	var records []eventRecord
	evictedCounts = map[string]uint64{}
	for _, b := range []*eventBuffer{&m.rejected, &m.rejectedAsClosed, &m.dropped, &m.lost, &m.shadowed, &m.stuck, &m.reaped, &m.lifecycle} {
		b.mu.Lock()
		records = append(records, b.records...)
		if b.evictedCount > 0 {
			evictedCounts[b.records[0].kind] += b.evictedCount
		}
		b.mu.Unlock()
	}
	slices.SortStableFunc(records, func(a, b eventRecord) int { return cmp.Compare(a.lastAt, b.lastAt) })
	slices.Reverse(records)
	return mapSlice(records, func(r eventRecord) event {
		e := event{
			Time: m.createdAt.Add(r.lastAt), Kind: r.kind, Reason: r.reason,
			Task: describeTask(r.task, r.runTime), Worker: r.workerID, Error: r.errorText, DuplicateCount: r.count - 1,
		}
		if r.count > 1 {
			e.FirstTime = m.createdAt.Add(r.firstAt)
		}
		return e
	}), evictedCounts
}
