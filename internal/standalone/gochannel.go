package standalone

import (
	"context"
	"runtime"
	"weak"
)

// A goChannel is a Go channel of any element type. Two are equal if the channel is the same.
type goChannel interface {
	getSize() (length, capacity int)
}

type typedChannel[T any] <-chan T

func (c typedChannel[T]) getSize() (length, capacity int) { return len(c), cap(c) }

// A goSource is the [source] for a Go channel.
type goSource[T any] struct {
	ctx    context.Context
	values <-chan T
}

// Range is a worker that calls yield for each of values, with a context derived from ctx.
func (o *Observer) Range[T any](ctx context.Context, values <-chan T, options Options, yield func(context.Context, T) bool) {
	w := o.newWorker(yield, options)
	var channel goChannel = typedChannel[T](values)
	w.goChannel = weak.Make(&channel)
	w.runLoop(&goSource[T]{ctx, values}, yield)
	runtime.KeepAlive(&channel)
}

func (s *goSource[T]) receiveAndUnlock(w *worker) (_ *taskContext, value T) {
	o, isReceived := w.observer, false
	select {
	case value, isReceived = <-s.values:
	default:
		w.idleAndUnlock()
		value, isReceived = <-s.values
		o.mu.Lock()
	}
	if !isReceived {
		o.mu.UnlockAsync()
		return nil, value
	}
	if o.isOpenLocked() {
		o.precountLocked(1)
		o.precountedCount--
	}
	w.beginLocked(0)
	o.mu.UnlockAsync()
	return newTaskContext(s.ctx), value
}

// precountLocked makes Totals.Submitted include at least count items of Go channels that have not begun.
func (o *Observer) precountLocked(count int) {
	if count > o.precountedCount {
		o.Totals.Submitted += uint64(count - o.precountedCount)
		o.precountedCount = count
	}
}
