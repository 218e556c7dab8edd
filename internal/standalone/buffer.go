package standalone

import (
	"context"
	"fmt"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// A buffer is the observer's view of a [Channel]: a ring buffer of send times, with the same
// indexes as the Channel's items. It refers to no item, so an unreachable Channel that has
// items is garbage collected, as a Go channel is. The observer's mutex guards it.
type buffer struct {
	node         list.Node[buffer]
	info         hooks.TaskInfo // of the tasks that have no worker yet
	sentAt       []monitor.Time
	head, length int
	blockedCount int
}

func (b *buffer) isFull() bool { return b.length == len(b.sentAt) }

// getIndex returns the index of the item at offset from the head.
func (b *buffer) getIndex(offset int) int {
	index := b.head + offset
	if index >= len(b.sentAt) {
		index -= len(b.sentAt)
	}
	return index
}

func (b *buffer) push(sentAt monitor.Time) (index int) {
	index = b.getIndex(b.length)
	b.sentAt[index] = sentAt
	b.length++
	return index
}

func (b *buffer) pop() (index int, sentAt monitor.Time) {
	index = b.head
	b.head = b.getIndex(1)
	b.length--
	return index, b.sentAt[index]
}

var errCollected = fmt.Errorf("%w: its Channel was garbage collected", errclass.ErrDropped)

// discardBuffer removes the buffer of a Channel that has been collected. It runs outside
// of any synctest bubble, so it must use no timer or channel. It therefore leaves the hooks
// to the next goroutine that releases the mutex: a sender, a worker or a caller of Close.
func (o *Observer) discardBuffer(b *buffer) {
	o.mu.Lock()
	defer o.mu.UnlockUnchanged()
	if !o.buffers.Remove(&b.node) || !o.isOpenLocked() {
		return
	}
	report := func() {
		o.Hooks.Dropped(context.Background(), b.info, hooks.Failure{Reason: hooks.ReasonCanceled, Err: errCollected})
	}
	for range b.length {
		counters.Dropped.Increment(&o.Totals, hooks.ReasonCanceled)
		o.mu.DeferLocked(report)
	}
}
