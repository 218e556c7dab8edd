package executor_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// These cover workloads whose cost per task must not depend on the number of waiters.

// A waitingLoad sets up waiterCount waits, and returns their pool, which has two free workers.
// The release function ends the waits, and returns how many tasks ran because of that.
type waitingLoad func(b *testing.B, waiterCount int) (p *executor.Pool, release func() (taskCount int))

// benchmarkLoad reports the cost of unrelated tasks during the waits, and of the awaited
// tasks.
func benchmarkLoad(b *testing.B, prepare waitingLoad, waiterCounts ...int) {
	const unrelatedCount, burstSize = 1000, 10
	for _, waiterCount := range waiterCounts {
		b.Run(strconv.Itoa(waiterCount), func(b *testing.B) {
			var unrelatedTime, awaitedTime time.Duration
			var awaitedCount int
			for b.Loop() {
				p, release := prepare(b, waiterCount)
				startTime := time.Now()
				for range unrelatedCount / burstSize {
					require.NoError(b, submitAndGet(bg, p, repeatJob(burstSize, returnOne), executor.Priority(executor.High)))
				}
				unrelatedTime += time.Since(startTime)
				startTime = time.Now()
				awaitedCount += release()
				awaitedTime += time.Since(startTime)
				require.NoError(b, p.Close())
			}
			b.ReportMetric(0, "ns/op") // which would include the preparation
			b.ReportMetric(float64(unrelatedTime)/float64(b.N*unrelatedCount), "ns/unrelated-task")
			b.ReportMetric(float64(awaitedTime)/float64(awaitedCount), "ns/own-task")
		})
	}
}

func newBenchmarkPool(b *testing.B, opts ...executor.Option) *executor.Pool {
	p, err := executor.New("scaling", append(opts, withoutDefaultLog)...)
	if err != nil {
		b.Fatal(err)
	}
	return p
}

// startFuture submits fn.
func startFuture(b *testing.B, p *executor.Pool, fn job, opts ...executor.TaskOption) *executor.Future[int] {
	f, err := executor.Submit(bg, p, fn, opts...)
	if err != nil {
		b.Fatal(err)
	}
	return f
}

func spinUntil(isMet func() bool) {
	for !isMet() {
		runtime.Gosched()
	}
}

// Each key is held by a task in back-off, and has a submitter that is blocked on the full queue.
func BenchmarkKeysWaitForAFullQueue(b *testing.B) {
	const queueSize = 16
	benchmarkLoad(b, func(b *testing.B, keyCount int) (*executor.Pool, func() int) {
		p := newBenchmarkPool(b, fixedPoolOptions(2, queueSize, executor.Block)...)
		var holders []*executor.Future[int]
		for index := range keyCount {
			holders = append(holders, startFuture(b, p, returnError, executor.Serial(strconv.Itoa(index)), withAttempts(2, time.Hour)))
		}
		spinUntil(func() bool { return p.Stats().Delayed == keyCount })
		var submitters sync.WaitGroup
		for index := range keyCount {
			submitters.Go(func() { require.NoError(b, p.Execute(bg, succeed, executor.Serial(strconv.Itoa(index)))) })
		}
		spinUntil(func() bool { return p.Stats().Blocked == keyCount-queueSize })
		return p, func() int {
			for _, holder := range holders {
				holder.Cancel()
			}
			submitters.Wait()
			require.NoError(b, p.Wait(bg))
			return keyCount
		}
	}, 500, 5000)
}

func BenchmarkRetriesOfOneKeyAreDue(b *testing.B) {
	benchmarkLoad(b, func(b *testing.B, retryCount int) (*executor.Pool, func() int) {
		p := newBenchmarkPool(b, fixedPoolOptions(2, executor.Unbounded, executor.Block)...)
		return p, func() int {
			for range retryCount {
				require.NoError(b, p.Execute(bg, fail, executor.Limit("k", retryCount), withAttempts(10, 0)))
			}
			require.NoError(b, p.Wait(bg))
			return retryCount
		}
	}, 500, 5000)
}

func BenchmarkCallersWaitForARetry(b *testing.B) {
	benchmarkLoad(b, func(b *testing.B, callerCount int) (*executor.Pool, func() int) {
		p := newBenchmarkPool(b, executor.Fixed(2))
		retried := startFuture(b, p, returnError, withAttempts(2, time.Hour))
		var started, callers sync.WaitGroup
		started.Add(callerCount)
		for range callerCount {
			callers.Go(func() { started.Done(); require.NoError(b, p.Wait(bg)) })
		}
		started.Wait()
		return p, func() int {
			retried.Cancel()
			callers.Wait()
			return callerCount
		}
	}, 500, 5000)
}

func BenchmarkTasksAwaitOneKey(b *testing.B) {
	const tasksPerWaiter = 5
	benchmarkLoad(b, func(b *testing.B, waiterCount int) (*executor.Pool, func() int) {
		p := newBenchmarkPool(b, fixedPoolOptions(waiterCount+3, executor.Unbounded, executor.Block)...)
		key := executor.Serial("k")
		holder := startFuture(b, p, waitForCancel, key)
		for range waiterCount {
			require.NoError(b, p.Execute(bg, func(ctx context.Context) error {
				require.NoError(b, invokeEach(ctx, p, repeatJob(tasksPerWaiter, returnOne), key))
				return nil
			}))
		}
		spinUntil(func() bool { return p.Stats().Queued == waiterCount })
		return p, func() int {
			holder.Cancel()
			require.NoError(b, p.Wait(bg))
			return waiterCount * tasksPerWaiter
		}
	}, 30, 300, 3000)
}

// The only task of each pool waits for a task of its own pool, which waits for a key of a shared pool.
func BenchmarkPoolsHaveNestedWaits(b *testing.B) {
	const callsPerPool = 5
	benchmarkLoad(b, func(b *testing.B, poolCount int) (*executor.Pool, func() int) {
		shared := newBenchmarkPool(b, fixedPoolOptions(3, executor.Unbounded, executor.Block)...)
		key := executor.Serial("k")
		holder := startFuture(b, shared, waitForCancel, key)
		callShared := func(ctx context.Context) (int, error) { return executor.Invoke(ctx, shared, returnOne, key) }
		var pools []*executor.Pool
		for range poolCount {
			p := newBenchmarkPool(b, executor.Single())
			pools = append(pools, p)
			require.NoError(b, p.Execute(bg, func(ctx context.Context) error {
				require.NoError(b, invokeEach(ctx, p, repeatJob(callsPerPool, callShared)))
				return nil
			}))
		}
		spinUntil(func() bool { return shared.Stats().Queued == poolCount })
		return shared, func() int {
			holder.Cancel()
			for _, p := range pools {
				require.NoError(b, p.Close())
			}
			return 2 * poolCount * callsPerPool
		}
	}, 20, 200, 2000)
}

// A pool with a long-running wait searches for a deadlock each second. The memory that
// the search allocates is proportional to the part of the graph that it visits.
func TestDeadlocked_SearchCostPerPoolIsConstant(t *testing.T) {
	const measuredSeconds = 10
	for name, getCallee := range map[string]func(pools []*executor.Pool, index int) *executor.Pool{
		"each waits for itself":  func(pools []*executor.Pool, index int) *executor.Pool { return pools[index] },
		"each waits for another": func(pools []*executor.Pool, index int) *executor.Pool { return pools[index^1] },
		"all wait for one":       func(pools []*executor.Pool, _ int) *executor.Pool { return pools[0] },
	} {
		measureBytesPerPool := func(t *testing.T, poolCount int) (byteCount int) {
			synctest.Test(t, func(t *testing.T) {
				var pools []*executor.Pool
				for range poolCount {
					pools = append(pools, newPool(t, executor.Fixed(2)))
				}
				for index, p := range pools {
					submitJob(t, p, func(ctx context.Context) (int, error) {
						time.Sleep(time.Second) // until every pool has this task
						return submitJob(t, getCallee(pools, index), waitForCancel).Get(ctx)
					})
				}
				synctest.Sleep(40 * time.Second)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				synctest.Sleep(measuredSeconds * time.Second)
				runtime.ReadMemStats(&after)
				byteCount = int(after.TotalAlloc-before.TotalAlloc) / poolCount / measuredSeconds
				for _, p := range pools {
					p.ShutdownNow()
				}
			})
			return byteCount
		}
		t.Run(name, func(t *testing.T) {
			baselineBytes := measureBytesPerPool(t, 20)
			checkAtMost(t, fmt.Sprintf("bytes per pool and second with 200 pools (%d with 20)", baselineBytes), measureBytesPerPool(t, 200), 2*baselineBytes)
		})
	}
}
