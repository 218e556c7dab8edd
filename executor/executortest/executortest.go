// Package executortest has pools for tests of code that uses one.
//
//	pool := executortest.NewPool(t)
//
// They are real pools, so every option and every kind of call works. Each is closed when
// the test ends, and fails the test for a lost error, or a task that panics or hangs.
//
// They work in and out of a [testing/synctest] bubble. In one, create the pool with the
// bubble's *testing.T.
package executortest

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// NewPool returns a pool that has the test's name and these options. An invalid option
// ends the test. The pool fails t, with the task's name and its error or stack, if:
//
//   - An error is lost as unhandled or unread. A shadowed one does not count, since the
//     caller of its group gets another.
//   - A task panics or calls [runtime.Goexit], even if a caller receives that as an error.
//   - A task is unfinished ten seconds after the pool's cleanup has begun. In a bubble,
//     those are on its fake clock.
//
// The cleanup calls [executor.Pool.Drain], so tasks may still submit further ones. Tasks
// that are scheduled for after those ten seconds are dropped, and do not fail t. The
// test may also shut the pool down itself.
func NewPool(t testing.TB, opts ...executor.Option) *executor.Pool {
	t.Helper()
	reporter := newReporter(t)
	pool, err := executor.New(t.Name(), append(slices.Clip(opts), executor.WithHooks(reporter.getHooks()))...)
	if err != nil {
		t.Fatalf("executortest: %v", err)
	}
	t.Cleanup(func() {
		t.Helper()
		reporter.closePool(pool)
	})
	return pool
}

// NewSaturatedPool is [NewPool] for a pool that is full for every submit, whatever its task
// options. Its policy is [executor.Abort], so a submit returns [executor.ErrFull], unless
// opts has a WithQueue with another. Batches and scheduled tasks wait under every policy.
//
// Whatever sizes opts sets, the pool has no queue and one worker, which a task named
// "executortest.placeholder" occupies until shutdown begins.
func NewSaturatedPool(t testing.TB, opts ...executor.Option) *executor.Pool {
	t.Helper()
	shutdownBegan := make(chan struct{})
	pool := NewPool(t, slices.Concat([]executor.Option{
		executor.WithQueue(0, executor.Abort),
		executor.WithHooks(hooks.Hooks{ShutdownBegan: func(hooks.Stats) { close(shutdownBegan) }}),
	}, opts)...)

	policy := executor.Policy(pool.Stats().Settings.Policy)
	if policy == executor.DiscardOldest { // which needs a queue, and drops the new task if it can evict none
		policy = executor.Discard
	}
	if err := pool.Tune(executor.WithWorkers(0, 1), executor.WithQueue(0, policy)); err != nil {
		t.Fatalf("executortest: %v", err)
	}
	occupyWorker := func(context.Context) error {
		<-shutdownBegan
		return nil
	}
	neverStuck := executor.Timeout(math.MaxInt64)
	if err := pool.Execute(context.Background(), occupyWorker, executor.Named("executortest.placeholder"), neverStuck); err != nil {
		t.Fatalf("executortest: %v", err)
	}
	return pool
}
