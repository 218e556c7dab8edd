package executor

import (
	"context"
	"iter"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/observe"
)

// Map runs fn on each item and yields the results in the order of the items. An item's
// error is yielded as its result, and the other items continue. If ctx is done or the
// pool rejects an item, Map reads no further: it yields the results of the submitted
// items, and then that error.
//
// Items are read on the goroutine that ranges over Map, between yields. It reads ahead
// by at most twice the pool's max workers (up to 16,384) plus its queue size (up to
// 256), so memory is bounded for any input. At that limit the pool grows to max, as it
// does when its queue is full.
//
// The tasks are [Attached] to ctx and wait for a queue slot under every policy. Their
// context ends with the loop: breaking out of it cancels them, and the loop ends once
// they have returned. The task that the loop is waiting for may run on its goroutine,
// as with [Invoke]. An error that was not yielded is reported as lost, unless it only
// reports the cancellation.
func Map[T, U any](ctx context.Context, p *Pool, items iter.Seq[T], fn func(context.Context, T) (U, error), opts ...TaskOption) iter.Seq2[U, error] {
	template := request{PC: observe.GetPC(fn)}
	err := p.parseRequest(ctx, fn == nil || items == nil, opts, &template)
	info := p.describeBatch(hooks.BatchMap)
	return func(yield func(U, error) bool) {
		if err != nil {
			yield(*new(U), err)
			return
		}
		m := &mapBatch[T, U]{request: template, fn: fn, yield: yield, readAhead: p.getReadAhead()}
		m.begin(ctx, p, info, nil)
		defer func() { m.observed.End(ctx, m.err) }()
		defer m.end()
		for item := range items {
			if !m.submitItem(item) {
				break
			}
		}
		if m.yieldResults(0) && m.err != nil {
			yield(*new(U), m.err)
		}
	}
}

func (p *Pool) getReadAhead() int {
	const maxWorkerCount, maxQueuedCount = 1 << 13, 256
	switch s := p.core.GetSettings(); {
	case s.Wrapped: // its sizes are unknown
		return 2*CPUBound() + maxQueuedCount
	case s.QueueSize == Unbounded:
		return 2*min(s.Max, maxWorkerCount) + maxQueuedCount
	default:
		return 2*min(s.Max, maxWorkerCount) + min(s.QueueSize, maxQueuedCount)
	}
}

// A mapBatch is one loop over a Map.
type mapBatch[T, U any] struct {
	batch
	request   request
	fn        func(context.Context, T) (U, error)
	yield     func(U, error) bool // nil once it has returned false
	readAhead int
	err       error // of the submit that ended the input

	calls list.List[mapCall[T, U]] // not yet yielded, in order
	free  list.FreeList[mapCall[T, U]]
}

// submitItem also yields results. It reports whether to read another item.
func (m *mapBatch[T, U]) submitItem(item T) bool {
	c := m.free.Get()
	c.fn, c.item = m.fn, item
	m.request.Function, m.request.Listener, m.request.Handle = c, c, &c.handle
	m.err = m.submit(&m.request)
	if m.err != nil {
		return false
	}
	m.calls.PushBack(c, &c.node)
	if m.calls.Len() == m.readAhead && !m.calls.Front().handle.IsDone() {
		m.pool.core.Grow()
	}
	return m.yieldResults(m.readAhead - 1)
}

// yieldResults yields the results that are ready, and waits for more until at most
// keepCount are left. It reports false if the loop has ended.
func (m *mapBatch[T, U]) yieldResults(keepCount int) bool {
	for m.yield != nil && m.calls.Len() > 0 {
		c := m.calls.Front()
		if !c.handle.IsDone() {
			if m.calls.Len() <= keepCount {
				break
			}
			c.handle.Wait(m.Context(), true)
		}
		value, err := c.read()
		m.calls.Remove(&c.node)
		*c = mapCall[T, U]{}
		m.free.Put(c)
		if !m.yield(value, err) {
			m.yield = nil
		}
	}
	return m.yield != nil
}

func (m *mapBatch[T, U]) end() {
	if m.calls.Len() > 0 {
		m.Parent.Cancel(nil)
	}
	m.Close(false)
	for c := range m.calls.All() {
		c.handle.ReportUnread()
	}
}

// A mapCall is a call of fn with one item.
type mapCall[T, U any] struct {
	futureCall[U]
	fn   func(context.Context, T) (U, error)
	item T
	node list.Node[mapCall[T, U]]
}

func (c *mapCall[T, U]) Call(ctx context.Context, _ bool) (err error) {
	c.call.Value = *new(U)
	c.call.Value, err = c.fn(ctx, c.item)
	return err
}

func (c *mapCall[T, U]) Detach() Task {
	fn, item := c.fn, c.item
	return func(ctx context.Context) error {
		_, err := fn(ctx, item)
		return err
	}
}

func (c *mapCall[T, U]) ClassifyFailure(f *observe.Failure, _ error) {
	c.handle.SetUnread(f, false)
}
