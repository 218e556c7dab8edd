package conformance

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// A countdownContext is canceled by a chosen call of its Err method. So it can end between
// two reads that the pool makes under its mutex, which a race does only once in millions of tasks.
type countdownContext struct {
	context.Context
	cancel         context.CancelFunc
	remainingCount atomic.Int32
}

func (c *countdownContext) Err() error {
	if c.remainingCount.Add(-1) == 0 {
		c.cancel()
	}
	return c.Context.Err()
}

// Value answers the query for the nearest cancelable context with c, so that the pool reads c.
func (c *countdownContext) Value(key any) any {
	if value := c.Context.Value(key); value != c.Context {
		return value
	}
	return c
}

func TestAttached_ContextThatEndsAtAnyReadLosesNoWakeUp(t *testing.T) {
	const maxReadCount = 16
	r := rand.New(rand.NewPCG(1, 0))
	sizings := slices.Sorted(maps.Keys(newSizingOptions(1)))
	for index := range selectSize(300, 10_000) {
		c := cancellationCase{
			sizing: drawFrom(r, sizings...), kind: drawFrom(r, submitKinds...),
			maxWorkers: 1 + r.IntN(2), queueSize: r.IntN(2), earlierTaskCount: r.IntN(4),
			hasWorkerHook: r.IntN(2) == 0, isNested: r.IntN(3) == 0, hasKey: r.IntN(3) == 0, hasRetry: r.IntN(3) == 0,
		}
		for readCount := range int32(maxReadCount) {
			synctest.Test(t, func(t *testing.T) { c.checkLaterTaskRuns(t, 1+readCount) })
			if t.Failed() {
				t.Fatalf("case %d failed: %+v", index, c)
			}
		}
	}
}

// A cancellationCase is a pool, its load, and a submit whose context ends.
type cancellationCase struct {
	sizing                                    string
	kind                                      submitKind
	maxWorkers, queueSize, earlierTaskCount   int
	hasWorkerHook, isNested, hasKey, hasRetry bool
}

// checkLaterTaskRuns submits a task whose context ends at its read number readCount, and then another task.
func (c cancellationCase) checkLaterTaskRuns(t *testing.T, readCount int32) {
	poolOptions := append(newSizingOptions(c.maxWorkers)[c.sizing], executor.WithQueue(c.queueSize, executor.Block))
	if c.hasWorkerHook {
		poolOptions = append(poolOptions, executor.WithHooks(hooks.Hooks{WorkerStarted: func(hooks.Worker) {}}))
	}
	p := newPool(t, poolOptions...)
	for range c.earlierTaskCount {
		checkNoError(t, p.Go(func() { time.Sleep(time.Millisecond) }))
	}

	ctx := new(countdownContext)
	ctx.Context, ctx.cancel = context.WithCancel(backgroundCtx)
	ctx.remainingCount.Store(readCount)
	s := submission{
		ctx:     ctx,
		fn:      func(context.Context) error { return errInjected },
		opts:    []executor.TaskOption{executor.Attached(), executor.OnComplete(func(context.Context, error) {})},
		cadence: executor.FixedDelay(0, time.Hour),
	}
	if c.hasKey {
		s.opts = append(s.opts, executor.Serial("key"))
	}
	if c.hasRetry {
		s.opts = append(s.opts, executor.Retry(executor.Backoff{Attempts: 2, First: time.Millisecond}))
	}
	submit := func() { _, _, _ = c.kind.submit(p, s) } // which may fail with either error
	if c.isNested {
		checkNoError(t, p.Go(submit))
	} else {
		submit()
	}
	time.Sleep(time.Second)
	ctx.cancel()
	synctest.Wait()

	var hasRun atomic.Bool
	checkNoError(t, p.Go(func() { hasRun.Store(true) }))
	synctest.Wait()
	if stats := p.Stats(); !hasRun.Load() || countUnfinished(stats) != 0 {
		t.Errorf("after a context ended at read %d, tasks are unfinished: %+v", readCount, stats)
		checkNoError(t, p.Tune(executor.WithWorkers(3, 3)))
		p.Prestart() // a new worker takes the tasks, so that Close returns
	}
	checkNoError(t, p.Close())
}
