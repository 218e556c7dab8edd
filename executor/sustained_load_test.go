package executor_test

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// drawExponential returns a random duration with this mean.
func drawExponential(random *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration(random.ExpFloat64() * float64(mean))
}

// sendRequests calls request on a new goroutine at Poisson arrival times, with a task whose run time
// has this mean. It returns the latencies of all calls, in order of their end.
func sendRequests(seed uint64, ratePerSecond int, duration, meanRunTime time.Duration, request func(job)) []time.Duration {
	var requests sync.WaitGroup
	var latencies syncSlice[time.Duration]
	random := rand.New(rand.NewPCG(seed, 0))
	for startTime := time.Now(); time.Since(startTime) < duration; {
		time.Sleep(drawExponential(random, time.Second/time.Duration(ratePerSecond)))
		fn := returnAfter(drawExponential(random, meanRunTime), 0, nil)
		requests.Go(func() {
			requestTime := time.Now()
			request(fn)
			latencies.add(time.Since(requestTime))
		})
	}
	requests.Wait()
	return latencies.snapshot()
}

// The load is 0.7x, and a pause leaves many blocked submitters. Tasks that waited behind those
// would keep so many workers unused that the backlog could only grow.
func TestNestedSubmit_PoolRecoversFromABurst(t *testing.T) {
	for name, test := range map[string]struct{ subtaskCount, queueSize int }{"one subtask": {1, 64}, "three subtasks": {3, 64}, "no queue": {1, 0}} {
		runSynctest(t, name, func(t *testing.T) {
			subtaskCount := test.subtaskCount
			p := newPool(t, fixedPoolOptions(16, test.queueSize, executor.Block)...)
			require.NoError(t, p.Pause())
			time.AfterFunc(3*time.Second, p.Resume)
			var requestCount atomic.Int64
			latencies := sendRequests(1, 448/(1+subtaskCount), 40*time.Second, 50*time.Millisecond, func(fn job) {
				isNested := requestCount.Add(1)%2 == 0
				require.NoError(t, p.InvokeTask(bg, func(ctx context.Context) error {
					if !isNested {
						return toTask(fn)(ctx)
					}
					time.Sleep(time.Millisecond)
					var futures []*executor.Future[int]
					for range subtaskCount {
						futures = append(futures, submitJob(t, p, fn))
					}
					for _, f := range futures {
						_, err := f.Get(ctx)
						require.NoError(t, err)
					}
					return nil
				}))
			})
			checkAtMost(t, "latency at the end, in seconds", slices.Max(latencies[len(latencies)-100:]).Seconds(), 2)
		})
	}
}

// One producer keeps the queue full, and one task in four submits another, for which it does not wait.
func TestNestedSubmit_FollowUpTasksKeepWorkersBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workerCount, taskCount = 8, 4000
		p, random := newPool(t, fixedPoolOptions(workerCount, 64, executor.Block)...), rand.New(rand.NewPCG(1, 0))
		var totalRunTime time.Duration
		drawTask := func() executor.Task {
			runTime := drawExponential(random, 50*time.Millisecond)
			totalRunTime += runTime
			return toTask(returnAfter(runTime, 0, nil))
		}
		startTime := time.Now()
		for i := range taskCount {
			task := drawTask()
			if i%4 == 0 {
				first, followUp := task, drawTask()
				task = func(ctx context.Context) error { return cmp.Or(first(ctx), p.Execute(ctx, followUp)) }
			}
			require.NoError(t, p.Execute(bg, task))
		}
		require.NoError(t, p.Wait(bg))
		checkAtMost(t, "idle fraction", 1-float64(totalRunTime)/float64(workerCount*time.Since(startTime)), 0.1)
	})
}

// While submitters are blocked, the queue is always full, and the other workers wait for the lock.
func TestNestedSubmit_OfAFutureUnderALockDoesNotStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, lock := newPool(t, fixedPoolOptions(4, 16, executor.Block)...), make(chan struct{}, 1) // a mutex would stop the bubble's clock
		startTime := time.Now()
		for range 200 {
			require.NoError(t, p.Go(func() {
				lock <- struct{}{}
				defer func() { <-lock }()
				time.Sleep(time.Millisecond)
				_, err := submitJob(t, p, returnOne).Get(bg)
				require.NoError(t, err)
			}))
		}
		checkAtMost(t, "seconds for the submits", time.Since(startTime).Seconds(), 1)
		require.NoError(t, p.Wait(bg))
	})
}

// The load is 0.8x. While one follow-up task runs, the next ranks behind every call that has no key.
func TestNestedSubmit_KeyedTaskIsNotStarvedWithoutAQueue(t *testing.T) {
	for name, preset := range map[string]executor.Option{"Cached": executor.Cached(8), "PerTask": executor.PerTask(8)} {
		runSynctest(t, name, func(t *testing.T) {
			const eventCount, interval = 480, time.Second / 16
			p := newPool(t, preset)
			var calls sync.WaitGroup
			defer calls.Wait()
			calls.Go(func() {
				sendRequests(1, 64, eventCount*interval, 50*time.Millisecond, func(fn job) { require.NoError(t, p.InvokeTask(bg, toTask(fn))) })
			})
			startTime, random := time.Now(), rand.New(rand.NewPCG(2, 0))
			due := startTime
			for range eventCount {
				due = due.Add(drawExponential(random, interval))
				time.Sleep(time.Until(due))
				require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
					time.Sleep(time.Millisecond)
					return p.Execute(ctx, toTask(returnAfter(200*time.Millisecond, 0, nil)), executor.Limit("mail", 6))
				}))
			}
			checkAtMost(t, "lag of the last event, in seconds", time.Since(due).Seconds(), 2)
		})
	}
}

// The clients of one endpoint cancel after 1 s, since its back end hangs. In order, each such task holds
// a worker briefly. Newest first it would hold one for the whole second, and healthy calls would fail.
func TestOverload_HungEndpointDoesNotFailHealthyCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8))
		invoke := func(fn job, timeout time.Duration) error {
			ctx, cancel := context.WithCancel(bg)
			defer time.AfterFunc(timeout, cancel).Stop()
			return p.InvokeTask(ctx, toTask(fn))
		}
		var hung sync.WaitGroup
		defer hung.Wait()
		hung.Go(func() {
			sendRequests(2, 30, 30*time.Second, 0, func(job) { checkErrorIs(t, invoke(waitForCancel, time.Second), context.Canceled) })
		})
		var failureCount atomic.Int64
		latencies := sendRequests(1, 120, 30*time.Second, 20*time.Millisecond, func(fn job) {
			if invoke(fn, 2*time.Second) != nil {
				failureCount.Add(1)
			}
		})
		checkAtMost(t, "fraction of failures", float64(failureCount.Load())/float64(len(latencies)), 0.02)
	})
}

// Each page's task submits the next page, and then processes its own.
func TestNestedSubmit_ChainOfTasksDoesNotStarveOtherSubmitters(t *testing.T) {
	for name, queueSize := range map[string]int{"no queue": 0, "a short queue": 4} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(8, queueSize, executor.Block)...)
			var pageCount atomic.Int64
			var processPage executor.Task
			processPage = func(ctx context.Context) error {
				index := pageCount.Add(1)
				err := p.Execute(ctx, processPage)
				time.Sleep(time.Duration(100+index*7919%50) * time.Millisecond)
				return err
			}
			for range 1 + queueSize {
				require.NoError(t, p.Execute(bg, processPage))
			}
			time.Sleep(time.Second)
			require.NoError(t, p.InvokeTask(newTimeoutContext(t, time.Second), succeed))
		})
	}
}

// A lateContext ends shortly after its deadline, as every context does in real time.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

// The load is 3x, and most clients cancel after 1 s. Neither case may suspend newest first.
func TestOverload_GoodputHoldsBesideOtherClients(t *testing.T) {
	const workerCount, runTime, duration = 4, 100 * time.Millisecond, 2 * time.Minute
	task := func(ctx context.Context) error {
		select {
		case <-time.After(runTime):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	for name, test := range map[string]struct {
		maxWaste   float64
		addClients func(*executor.Pool)
	}{
		"deadlines that pass late": {0.02, func(p *executor.Pool) {
			sendRequests(2, 100, duration, 0, func(job) {
				ctx, cancel := context.WithTimeout(bg, time.Second+time.Microsecond)
				defer cancel()
				_ = p.InvokeTask(lateContext{ctx, time.Now().Add(time.Second)}, task)
			})
		}},
		"a stream that is canceled after a minute": {0.14, func(p *executor.Pool) { // which itself wastes an eighth
			for hasStarted := false; !hasStarted; time.Sleep(5 * time.Second) {
				ctx, cancel := context.WithCancel(bg)
				timer := time.AfterFunc(50*time.Millisecond, cancel) // so that it can start only as the newest
				_ = p.InvokeTask(ctx, func(ctx context.Context) error {
					hasStarted = time.Now().Second() >= 5 && timer.Reset(time.Minute)
					return toTask(waitForCancel)(ctx)
				})
			}
		}},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(workerCount))
			var clients sync.WaitGroup
			clients.Go(func() { test.addClients(p) })
			sendRequests(1, 100, duration, 0, func(job) {
				ctx, cancel := context.WithCancel(bg)
				defer time.AfterFunc(time.Second, cancel).Stop()
				_ = p.InvokeTask(ctx, task)
			})
			clients.Wait()
			checkAtMost(t, "fraction of the capacity that is wasted", 1-float64(p.Stats().Succeeded)/float64(workerCount*duration/runTime), test.maxWaste)
		})
	}
}
