package conformance

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/galley/galley/executor"
)

// Any call that changes the pool's state masks a lost wake-up. So each of
// these tests races a few calls, and then waits for the result with no further call.

// newSizingOptions returns the options of pools that start and stop up to maxWorkers in different ways.
func newSizingOptions(maxWorkers int) map[string][]executor.Option {
	fixed := executor.Fixed(maxWorkers)
	return map[string][]executor.Option{
		"fixed":    {fixed},
		"reaped":   {fixed, executor.WithKeepAlive(0), executor.WithCoreTimeout(true)},
		"eager":    {executor.WithWorkers(1, maxWorkers), executor.WithEagerGrowth(true), executor.WithKeepAlive(20 * time.Microsecond)},
		"per task": {executor.PerTask(maxWorkers)},
	}
}

// forEachSizing calls runRound roundCount times on a pool for each entry of newSizingOptions.
func forEachSizing(t *testing.T, maxWorkers, roundCount int, queueSize executor.Option, runRound func(*testing.T, *executor.Pool)) {
	runAtEachParallelism(t, func(t *testing.T) {
		for name, opts := range newSizingOptions(maxWorkers) {
			stop := startWatchdog(t.Name() + " on the " + name + " pool")
			p := newPool(t, append(opts, queueSize)...)
			for range selectSize(roundCount, 300*roundCount) {
				runRound(t, p)
				if t.Failed() {
					t.Fatalf("failed on the %s pool", name)
				}
			}
			checkNoError(t, p.Close())
			stop()
		}
	})
}

// runConcurrently calls f on n goroutines and waits for them.
func runConcurrently(n int, f func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(f)
	}
	wg.Wait()
}

// With no queue and Abort, it also needs the worker slots to be free when Get returns.
func TestSubmit_AllTasksReachBarrier(t *testing.T) {
	const submitterCount, tasksPerSubmitter = 2, 2
	forEachSizing(t, submitterCount*tasksPerSubmitter, 200, executor.WithQueue(0, executor.Abort), func(t *testing.T, p *executor.Pool) {
		var barrier sync.WaitGroup
		barrier.Add(submitterCount * tasksPerSubmitter)
		waitAtBarrier := func(context.Context) (int, error) { barrier.Done(); barrier.Wait(); return 0, nil }
		runConcurrently(submitterCount, func() {
			for range tasksPerSubmitter {
				if f, err := executor.Submit(backgroundCtx, p, waitAtBarrier); err != nil {
					t.Error(err)
					barrier.Done()
				} else {
					defer func() { <-f.Done() }()
				}
			}
		})
	})
}

func TestBlock_WakesEverySubmitter(t *testing.T) {
	const submitterCount, tasksPerSubmitter = 4, 5
	for _, queueSize := range []int{0, 1} {
		forEachSizing(t, 2, 40, executor.WithQueue(queueSize, executor.Block), func(t *testing.T, p *executor.Pool) {
			var unfinished sync.WaitGroup
			unfinished.Add(submitterCount * tasksPerSubmitter)
			runConcurrently(submitterCount, func() {
				for range tasksPerSubmitter {
					checkNoError(t, p.Go(unfinished.Done))
				}
			})
			unfinished.Wait()
		})
	}
}

// A submitter whose context ends as it is admitted is either accepted, or leaves the slot to the next.
func TestBlock_CanceledSubmitterLeaksNoSlot(t *testing.T) {
	forEachSizing(t, 1, 60, executor.WithQueue(0, executor.Block), func(t *testing.T, p *executor.Pool) {
		ctx, cancel := context.WithCancel(backgroundCtx)
		defer cancel()
		var acceptedCount, runCount atomic.Int32
		checkNoError(t, p.Go(func() { runtime.Gosched(); runtime.Gosched(); cancel() }))
		var callCount atomic.Int32
		runConcurrently(6, func() {
			ctx := []context.Context{backgroundCtx, ctx, ctx}[callCount.Add(1)%3]
			if p.Execute(ctx, func(context.Context) error { runCount.Add(1); return nil }) == nil {
				acceptedCount.Add(1)
			}
		})
		checkNoError(t, p.Wait(backgroundCtx))
		if runCount.Load() != acceptedCount.Load() || runCount.Load() < 2 {
			t.Errorf("Wait returned when %d of %d had run", runCount.Load(), acceptedCount.Load())
		}
	})
}

// A worker whose slot a caller has used must take the task that was queued meanwhile,
// even if a Goexit ends that caller.
func TestInvoke_TaskQueuedDuringCallRuns(t *testing.T) {
	for _, behavior := range []string{"succeed", "goexit"} {
		forEachSizing(t, 1, 100, executor.WithQueue(1, executor.Block), func(t *testing.T, p *executor.Pool) {
			var wg sync.WaitGroup
			for range 2 {
				wg.Add(1)
				wg.Go(func() {
					_, _ = executor.Invoke(backgroundCtx, p, func(ctx context.Context) (int, error) {
						go func() { checkNoError(t, p.Go(wg.Done)) }()
						runtime.Gosched()
						return 0, finishTask(ctx, behavior)
					})
				})
			}
			wg.Wait()
			checkNoError(t, p.Wait(backgroundCtx))
			if capacity, _ := p.WaitRoom(canceledCtx); capacity != 2 {
				t.Errorf("WaitRoom = %d after the behavior %q, expected 2", capacity, behavior)
			}
		})
	}
}

func TestAbort_ConcurrentSubmittersFillCapacityExactly(t *testing.T) {
	const workerCount, queueSize = 3, 20
	forEachSizing(t, workerCount, 40, executor.WithQueue(queueSize, executor.Abort), func(t *testing.T, p *executor.Pool) {
		release := make(chan struct{})
		var acceptedCount atomic.Int32
		runConcurrently(4, func() {
			for p.Go(func() { <-release }) == nil && acceptedCount.Add(1) <= workerCount+queueSize {
			}
		})
		if n := acceptedCount.Load(); n != workerCount+queueSize {
			t.Errorf("%d tasks were accepted, expected %d", n, workerCount+queueSize)
		}
		close(release)
		checkNoError(t, p.Wait(backgroundCtx))
	})
}

func TestTune_LowerMaxAppliesToLaterSubmits(t *testing.T) {
	runAtEachParallelism(t, func(t *testing.T) {
		defer startWatchdog(t.Name())()
		p := newPool(t, executor.Fixed(4))
		var activeCount atomic.Int32
		for round := range selectSize(200, 100_000) {
			var unfinished sync.WaitGroup
			for _, maxWorkers := range []int{4, 1 + round%3} {
				checkNoError(t, p.Tune(executor.Fixed(maxWorkers)))
				for range 8 {
					unfinished.Add(1)
					checkNoError(t, p.Go(func() {
						defer unfinished.Done()
						defer activeCount.Add(-1)
						if n := activeCount.Add(1); int(n) > maxWorkers {
							t.Errorf("%d tasks are running with a max of %d", n, maxWorkers)
						}
						runtime.Gosched()
					}))
				}
			}
			unfinished.Wait()
		}
		checkNoError(t, p.Close())
	})
}

func TestShutdown_ConcurrentSubmitRunsOrIsRejected(t *testing.T) {
	runAtEachParallelism(t, func(t *testing.T) {
		defer startWatchdog(t.Name())()
		for round := range selectSize(200, 100_000) {
			p := newPool(t, executor.Fixed(2))
			var acceptedCount, runCount atomic.Int32
			runConcurrently(2, func() {
				for p.Go(func() { runCount.Add(1) }) == nil {
					if int(acceptedCount.Add(1)) == 1+round%50 {
						_ = p.Shutdown(canceledCtx)
					}
				}
			})
			<-p.Terminated()
			if runCount.Load() != acceptedCount.Load() {
				t.Fatalf("%d of %d accepted tasks ran", runCount.Load(), acceptedCount.Load())
			}
		}
	})
}

// Each burst queues more tasks than the pool keeps for reuse.
func TestUnboundedQueue_BurstsLoseNoTask(t *testing.T) {
	const workerCount, submitterCount, tasksPerSubmitter = 2, 3, 2000
	forEachSizing(t, workerCount, 2, executor.WithQueue(executor.Unbounded, executor.Block), func(t *testing.T, p *executor.Pool) {
		if p.Stats().Settings.PerTask {
			return // a goroutine for each of so many tasks is slow and adds no coverage
		}
		var unfinished, halfSubmitted sync.WaitGroup
		unfinished.Add(2 * submitterCount * tasksPerSubmitter)
		halfSubmitted.Add(submitterCount)
		runConcurrently(submitterCount, func() {
			for i := range 2 * tasksPerSubmitter {
				if i == tasksPerSubmitter {
					halfSubmitted.Done()
				}
				checkNoError(t, p.Go(func() { halfSubmitted.Wait(); unfinished.Done() }))
			}
		})
		unfinished.Wait()
	})
}

// The futures are canceled from the tail of the queue, while the workers dequeue them from the head.
func TestCancel_RacingWorkersKeepsCapacityExact(t *testing.T) {
	const workerCount, queueSize = 2, 200
	forEachSizing(t, workerCount, 5, executor.WithQueue(queueSize, executor.Block), func(t *testing.T, p *executor.Pool) {
		var runCount, uncanceledCount atomic.Int32
		runConcurrently(2, func() {
			var futures [queueSize]*executor.Future[int]
			for i := range futures {
				var err error
				futures[i], err = executor.Submit(backgroundCtx, p, func(context.Context) (int, error) { runCount.Add(1); runtime.Gosched(); return 0, nil })
				checkNoError(t, err)
			}
			for i := range futures {
				if i%8 == 0 || !futures[len(futures)-1-i].Cancel() {
					uncanceledCount.Add(1)
				}
			}
		})
		checkNoError(t, p.Wait(backgroundCtx))
		if capacity, _ := p.WaitRoom(canceledCtx); capacity != workerCount+queueSize || runCount.Load() != uncanceledCount.Load() {
			t.Errorf("%d of %d ran and WaitRoom returns %d, expected %d", runCount.Load(), uncanceledCount.Load(), capacity, workerCount+queueSize)
		}
	})
}

// Contexts are derived while their tasks return, through chains of
// attached tasks, and Err is never called.
func TestAttached_ContextThatOutlivesTaskEndsWithCaller(t *testing.T) {
	const chainCount, chainLength = 2, 4
	forEachSizing(t, 4, 50, executor.WithQueue(8, executor.Block), func(t *testing.T, p *executor.Pool) {
		root, cancel := context.WithCancelCause(backgroundCtx)
		var returned, ended sync.WaitGroup
		returned.Add(chainCount * chainLength)
		var newChainTask func(remainingCount int) executor.Task
		newChainTask = func(remainingCount int) executor.Task {
			return func(ctx context.Context) error {
				defer returned.Done()
				ended.Go(func() {
					child, stop := context.WithCancel(ctx)
					defer stop()
					<-child.Done()
					if classifyError(context.Cause(child)) != "injected" {
						t.Errorf("the cause is %v, expected the caller's", context.Cause(child))
					}
				})
				if remainingCount > 1 {
					checkNoError(t, p.Execute(ctx, newChainTask(remainingCount-1), executor.Attached()))
				}
				if remainingCount%2 == 0 {
					runtime.Gosched()
				}
				return nil
			}
		}
		runConcurrently(chainCount, func() { checkNoError(t, p.Execute(root, newChainTask(chainLength), executor.Attached())) })
		returned.Wait()
		cancel(errInjected)
		ended.Wait()
	})
}
