package standalone

import (
	"context"
	"errors"
	"runtime"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/taskctx"
)

// A Channel is a Go channel's algorithm under the observer's mutex: a ring buffer of items, a
// list of blocked senders and a list of idle receivers. So an item and its counters change
// atomically. A Go channel cannot peek at its oldest item, or be closed while a sender is
// blocked.
//
// There are idle receivers only while the ring is empty, and blocked senders only while it is full.
type Channel[T any] struct {
	observer *Observer

	// Guarded by the observer's mutex.
	buffer    *buffer
	items     []item[T]
	senders   list.List[sender[T]]
	receivers list.List[receiver[T]]
	isClosed  bool
}

// A sender is a call of Send that is blocked. It is woken once: when its item
// is accepted, or when the Channel is closed.
type sender[T any] struct {
	node       list.Node[sender[T]]
	item       item[T]
	sentAt     monitor.Time
	wakeup     chan struct{}
	isAccepted bool
}

// A receiver is the [source] of one worker. While it is idle it is woken once: with
// an item, or with none when the Channel is closed.
type receiver[T any] struct {
	node    list.Node[receiver[T]]
	channel *Channel[T]
	worker  *worker
	item    item[T]
	wakeup  chan struct{}
}

// NewChannel returns a Channel. Until it has a worker, its tasks are named after the function at pc.
func (o *Observer) NewChannel[T any](capacity int, pc uintptr) *Channel[T] {
	b := &buffer{info: hooks.TaskInfo{PC: pc}, sentAt: make([]monitor.Time, capacity)}
	c := &Channel[T]{observer: o, buffer: b, items: make([]item[T], capacity)}
	runtime.AddCleanup(c, o.discardBuffer, b)
	o.mu.Lock()
	defer o.mu.UnlockUnchanged()
	if o.isOpenLocked() {
		o.Totals.Settings.Wrapped = false
		o.buffers.PushBack(b, &b.node)
	}
	return c
}

// Send adds value, whose task gets the values of ctx. If c is full and canBlock, it
// waits until there is capacity, ctx is done or c is closed.
func (c *Channel[T]) Send(ctx context.Context, value T, canBlock bool) error {
	o := c.observer
	sent, sentAt := item[T]{taskctx.StripLayers(ctx), value}, o.mu.Now()
	o.mu.Lock()
	if o.isOpenLocked() {
		o.Totals.Submitted++
	}
	switch r := c.receivers.Front(); {
	case c.isClosed:
		return c.rejectAndUnlock(ctx, hooks.Failure{Reason: hooks.ReasonClosed, Err: o.errClosed}, false)
	case r != nil:
		c.receivers.Remove(&r.node)
		r.item = sent
		r.worker.beginLocked(sentAt)
		o.mu.SignalLocked(r.wakeup)
	case !c.buffer.isFull():
		c.items[c.buffer.push(sentAt)] = sent
	case canBlock:
		return c.blockAndUnlock(ctx, &sender[T]{item: sent, sentAt: sentAt, wakeup: make(chan struct{}, 1)})
	default:
		return c.rejectAndUnlock(ctx, hooks.Failure{Reason: hooks.ReasonFull, Err: o.errFull}, true)
	}
	o.mu.Unlock()
	return nil
}

func (c *Channel[T]) rejectAndUnlock(ctx context.Context, failure hooks.Failure, isSaturated bool) error {
	o := c.observer
	if !o.isOpenLocked() {
		o.mu.UnlockUnchanged()
		return failure.Err
	}
	return o.RejectAndUnlock(observe.Rejection{Context: ctx, Info: c.buffer.info, Failure: failure, IsSaturated: isSaturated})
}

func (c *Channel[T]) blockAndUnlock(ctx context.Context, s *sender[T]) (err error) {
	o := c.observer
	c.senders.PushBack(s, &s.node)
	c.buffer.blockedCount++
	if o.isOpenLocked() {
		o.Totals.Saturated++
		if o.Hooks.HasSaturated {
			info := c.buffer.info
			o.mu.DeferLocked(func() { o.Hooks.Saturated(ctx, info) })
		}
	}
	defer func() { err = c.waitForCapacity(ctx, s) }() // even if a hook calls runtime.Goexit
	o.mu.Unlock()
	return nil
}

func (c *Channel[T]) waitForCapacity(ctx context.Context, s *sender[T]) error {
	o := c.observer
	failure := hooks.Failure{Reason: hooks.ReasonClosed, Err: o.errClosed}
	select {
	case <-s.wakeup:
		if s.isAccepted {
			return nil
		}
	case <-ctx.Done():
		failure = hooks.Failure{Reason: hooks.ReasonCanceled, Err: errclass.Chain(o.errFull, errclass.ContextError(ctx))}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			failure.Reason = hooks.ReasonFull
		}
	}
	o.mu.Lock()
	if s.isAccepted { // concurrently with the cancellation of ctx, so the Channel owns the item
		o.mu.UnlockUnchanged()
		return nil
	}
	c.removeSenderLocked(s)
	return c.rejectAndUnlock(ctx, failure, false)
}

func (c *Channel[T]) removeSenderLocked(s *sender[T]) {
	c.senders.Remove(&s.node)
	c.buffer.blockedCount--
	c.unregisterIfDrainedLocked()
}

// unregisterIfDrainedLocked removes c from the observer once it can have no further task.
func (c *Channel[T]) unregisterIfDrainedLocked() {
	if b := c.buffer; c.isClosed && b.length+b.blockedCount == 0 {
		c.observer.buffers.Remove(&b.node)
	}
}

// Close rejects blocked and future sends. The workers end once c is empty.
func (c *Channel[T]) Close() {
	o := c.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	if c.isClosed {
		return
	}
	c.isClosed = true
	for s := range c.senders.All() {
		o.mu.SignalLocked(s.wakeup)
	}
	for r := range c.receivers.All() {
		c.receivers.Remove(&r.node)
		o.mu.SignalLocked(r.wakeup)
	}
	c.unregisterIfDrainedLocked()
}

// Range is a worker that calls yield for each value of c.
func (c *Channel[T]) Range(options Options, yield func(context.Context, T) bool) {
	o := c.observer
	w := o.newWorker(yield, options)
	o.mu.Lock()
	c.buffer.info = w.info
	o.mu.UnlockUnchanged()
	w.runLoop(&receiver[T]{channel: c, worker: w, wakeup: make(chan struct{}, 1)}, yield)
}

func (r *receiver[T]) receiveAndUnlock(w *worker) (*taskContext, T) {
	c := r.channel
	received, sentAt := c.takeLocked()
	switch {
	case received.ctx != nil:
		w.beginLocked(sentAt)
		c.observer.mu.UnlockAsync()
	case c.isClosed:
		c.observer.mu.UnlockAsync()
	default:
		c.receivers.PushBack(r, &r.node)
		w.idleAndUnlock()
		<-r.wakeup
		received, r.item = r.item, item[T]{}
	}
	if received.ctx == nil {
		return nil, received.value
	}
	return newDetachedContext(received.ctx), received.value
}

// takeLocked removes the oldest item, and accepts that of the first blocked sender.
// It returns the zero item if there is none.
func (c *Channel[T]) takeLocked() (taken item[T], sentAt monitor.Time) {
	if c.buffer.length > 0 {
		var index int
		index, sentAt = c.buffer.pop()
		taken, c.items[index] = c.items[index], item[T]{}
		c.unregisterIfDrainedLocked()
	}
	s := c.senders.Front()
	if s == nil || c.isClosed {
		return taken, sentAt
	}
	s.isAccepted = true
	c.removeSenderLocked(s)
	c.observer.mu.SignalLocked(s.wakeup)
	if taken.ctx == nil { // c is unbuffered
		return s.item, s.sentAt
	}
	c.items[c.buffer.push(s.sentAt)] = s.item
	return taken, sentAt
}
