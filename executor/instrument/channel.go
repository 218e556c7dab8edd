package instrument

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/standalone"
)

// A Channel is a first-in, first-out channel that carries each sender's context values
// and send time. So a task's span is a child of its sender's, and waits, blocked senders
// and rejections are reported as a pool's are. Its methods may be called from any goroutine.
//
// Create one with [Observer.NewChannel]. If it is garbage collected with items in it, they
// count as dropped, with the reason canceled. Their hooks are called when the observer is next used.
type Channel[T any] struct {
	observer *Observer
	core     *standalone.Channel[T]
}

var errNoChannel = errors.New("instrument: the Channel is nil or the zero value; create it with Observer.NewChannel")

// NewChannel returns a Channel that buffers capacity items. With a capacity of zero, a
// send needs a loop that is waiting for it. NewChannel panics if capacity is negative.
func (o *Observer) NewChannel[T any](capacity int) *Channel[T] {
	if err := o.checkCreated(); err != nil {
		panic(err)
	}
	if capacity < 0 {
		panic(o.core.WrapError(fmt.Errorf("the Channel's capacity is negative (%d); use 0 or more", capacity)))
	}
	var returnAddress [1]uintptr
	runtime.Callers(2, returnAddress[:])
	return &Channel[T]{o, o.core.NewChannel[T](capacity, returnAddress[0]-1)}
}

// Send adds value to the channel, and waits while that is full. It returns an error only
// if no loop will receive value. The task gets the values of ctx, and the cancellation of ctx
// bounds only the wait, as for [executor.Pool.Execute].
//
// If ctx ends the wait, the error matches [executor.ErrFull] and the error and cause of ctx.
// If the channel is closed before or during the wait, it matches [executor.ErrClosed].
func (c *Channel[T]) Send(ctx context.Context, value T) error { return c.send(ctx, value, true) }

// TrySend is [Channel.Send], but returns an error that matches [executor.ErrFull] instead of waiting.
func (c *Channel[T]) TrySend(ctx context.Context, value T) error { return c.send(ctx, value, false) }

func (c *Channel[T]) send(ctx context.Context, value T, canBlock bool) error {
	if err := c.checkCreated(); err != nil {
		return err
	}
	if err := c.observer.checkContext(ctx); err != nil {
		return err
	}
	return c.core.Send(ctx, value, canBlock)
}

// All returns an iterator that receives from the channel until that is closed and empty,
// and makes each iteration a task. Its context has the sender's values, and is canceled
// only by [executor.Timeout].
//
// Any number of loops may use the iterator, and each is a worker while it runs. Queued and
// rejected items are named after the loop that started last or, before the first, after the
// caller of NewChannel. All panics if an option does not apply.
func (c *Channel[T]) All(opts ...executor.TaskOption) iter.Seq2[context.Context, T] {
	if err := c.checkCreated(); err != nil {
		panic(err)
	}
	options, err := c.observer.parseOptions(opts)
	if err != nil {
		panic(err)
	}
	return func(yield func(context.Context, T) bool) { c.core.Range(options, yield) }
}

// Close makes blocked and later sends fail. The loops receive the items that are buffered,
// and then end. Close does not wait for them, and may be called more than once.
func (c *Channel[T]) Close() {
	if err := c.checkCreated(); err != nil {
		panic(err)
	}
	c.core.Close()
}

func (c *Channel[T]) checkCreated() error {
	if c == nil || c.core == nil {
		return errNoChannel
	}
	return nil
}
