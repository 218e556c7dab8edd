package scheduler

import (
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
)

// A Key exists while it has entries. It may then be used again under another name.
type Key[T any] struct {
	share[T]
	name        string
	queue       list.List[Entry[T]] // waiting for their first attempt
	retries     list.List[Entry[T]] // waiting for another
	levelCounts [LevelCount]int32   // of queue
	retryLevel  hooks.Level         // the highest level of queue, as of the last update of retries

	// readySequence is when the first of queue became ready. Until an entry starts, it passes
	// to the next. Otherwise a key whose entries keep being dropped would starve.
	readySequence uint64

	permitCount  int // entries keep a permit from their first start to their removal
	runningCount int
	agedCount    int  // running entries that were started for their age
	droppedCount int  // entries that were dropped and have not been removed
	ignoresDrops bool // see Drop
	version      uint64
}

// Name returns the key's name.
func (k *Key[T]) Name() string { return k.name }

// PermitCount returns the number of entries that hold a permit.
func (k *Key[T]) PermitCount() int { return k.permitCount }

// RunningCount returns the number of permit holders that are not between attempts.
func (k *Key[T]) RunningCount() int { return k.runningCount }

// WaitingCount returns the number of entries that wait for a permit, with or without a slot.
func (k *Key[T]) WaitingCount() int { return k.queue.Len() }

// QueuedCount returns the number of entries that have a slot.
func (k *Key[T]) QueuedCount() int { return k.slotCount }

// Version returns a number that changes when an attempt starts or ends.
func (k *Key[T]) Version() uint64 { return k.version }

// getHighestLevel returns the highest level of an entry that waits for a permit, or Lowest.
func (k *Key[T]) getHighestLevel() hooks.Level {
	level := hooks.Highest
	for level > hooks.Lowest && k.levelCounts[levelIndex(level)] == 0 {
		level--
	}
	return level
}

func (k *Key[T]) unlink(e *Entry[T]) {
	if e.class == retry {
		k.retries.Remove(&e.Constraints.keyNode)
		return
	}
	k.queue.Remove(&e.Constraints.keyNode)
	k.levelCounts[levelIndex(e.Level)]--
	if e.state == running || k.queue.Len() == 0 {
		k.readySequence = 0
	}
}

// updateKey follows any change to k, and frees it if it has no entries. They compete at its highest level or above. If that
// has changed, it takes time in proportion to the retries of k that are due.
func (s *Scheduler[T]) updateKey(k *Key[T]) {
	level := k.getHighestLevel()
	switch first := k.queue.Front(); {
	case first == nil && k.permitCount+k.droppedCount == 0:
		s.keys.remove(k)
		return
	case first == nil:
	case k.permitCount < first.Constraints.Limit:
		s.setReady(first, level, k.runningCount)
	default:
		s.setUnready(first)
	}
	if level == k.retryLevel {
		return
	}
	k.retryLevel = level
	for e := k.retries.Front(); e != nil; e = e.Constraints.keyNode.Next() {
		s.setReady(e, max(e.Level, level), 0)
	}
}

// FindKey returns the key with this name, or nil if it has no entries.
func (s *Scheduler[T]) FindKey(name string) *Key[T] { return s.keys.byName[name] }

// A keyTable is the keys that have entries.
type keyTable[T any] struct {
	byName    map[string]*Key[T]
	maxLength int                   // that byName has had
	free      list.FreeList[Key[T]] // with many keys, most have one task and end with it
}

// minShrinkLength is the size up to which a map is not worth reallocating.
const minShrinkLength = 1024

func (t *keyTable[T]) getOrCreate(name string) *Key[T] {
	k := t.byName[name]
	if k != nil {
		return k
	}
	k = t.free.Get()
	if t.byName == nil {
		t.byName = make(map[string]*Key[T])
	}
	k.name = name
	t.byName[name] = k
	t.maxLength = max(t.maxLength, len(t.byName))
	return k
}

func (t *keyTable[T]) remove(k *Key[T]) {
	delete(t.byName, k.name)
	k.name = ""
	t.free.Put(k)
	if len(t.byName) == 0 && t.maxLength > minShrinkLength { // a map never shrinks
		*t = keyTable[T]{}
	}
}
