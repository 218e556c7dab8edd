package main

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"golang.org/x/time/rate"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// A service is a workload of the overload table.
type service struct {
	workerCount      int
	runTime, timeout time.Duration // runTime is the mean
	distribution     string
	ignoresContext   bool
	keyCount         int
	isHeldOut        bool // it was not used to choose the shedding rule or its constants

	client    clientKind
	call      callKind
	batchSize int    // for the calls that take several tasks
	pool      string // a key of poolOptions

	minRatio float64 // of the capacity, for a service in which per-key FIFO order lowers goodput
}

// A clientKind specifies how a client cancels its call at the timeout.
type clientKind string

const (
	withDeadline      clientKind = ""
	withCancel        clientKind = "cancels"
	withLaterDeadline clientKind = "cancels 1ms before its deadline"
	withFarDeadline   clientKind = "cancels long before its deadline"
)

type callKind string

const (
	callInvoke    callKind = ""
	callPaced     callKind = "Paced" // by a limiter that limits worker utilization to 25%
	callFuture    callKind = "attached future"
	callInvokeAll callKind = "InvokeAll"
	callGroup     callKind = "Group"
	callMap       callKind = "Map"
)

var poolOptions = map[string]func(service) []executor.Option{
	"":        func(s service) []executor.Option { return listOptions(executor.Fixed(s.workerCount)) },
	"Cached":  func(s service) []executor.Option { return listOptions(executor.Cached(s.workerCount)) },
	"PerTask": func(s service) []executor.Option { return listOptions(executor.PerTask(s.workerCount)) },
	"Cached with MaxWait": func(s service) []executor.Option {
		return listOptions(executor.Cached(s.workerCount), executor.WithMaxWait(s.timeout/2))
	},
	"queue of 16, Abort": func(s service) []executor.Option {
		return listOptions(executor.Fixed(s.workerCount), executor.WithQueue(16, executor.Abort))
	},
	"core 2": func(s service) []executor.Option {
		return listOptions(executor.WithWorkers(2, s.workerCount), executor.WithQueue(100, executor.Block))
	},
}

func listOptions(opts ...executor.Option) []executor.Option { return opts }

// distributions sample a run time as a multiple of the mean.
var distributions = map[string]func(*rand.Rand) float64{
	"constant":    func(*rand.Rand) float64 { return 1 },
	"uniform":     func(r *rand.Rand) float64 { return 0.5 + r.Float64() },
	"exponential": (*rand.Rand).ExpFloat64,
	"log-normal":  func(r *rand.Rand) float64 { return math.Exp(r.NormFloat64()/2 - 0.125) },
	"bimodal":     func(r *rand.Rand) float64 { return 0.5 + 5*float64(r.IntN(10)/9) },
}

// getTaskInterval returns the time between tasks at the service's capacity.
func (s service) getTaskInterval() time.Duration {
	if s.call == callPaced {
		return 4 * s.runTime / time.Duration(s.workerCount)
	}
	return s.runTime / time.Duration(s.workerCount)
}

// A server runs the tasks of one request.
type server func(ctx context.Context, key int, tasks []call) error

func newPoolServer(opts ...executor.Option) func(*testing.T, service) server {
	return func(t *testing.T, s service) server {
		noLog := executor.WithHooks(hooks.Hooks{LogsFailures: true})
		p := must(executor.New("overload", slices.Concat(poolOptions[s.pool](s), opts, listOptions(noLog))...))
		t.Cleanup(func() { _ = p.Close() })
		limiter := rate.NewLimiter(rate.Every(s.getTaskInterval()), 1)
		return func(ctx context.Context, key int, tasks []call) error {
			var opts []executor.TaskOption
			if s.keyCount > 0 {
				opts = append(opts, executor.Limit(strconv.Itoa(key), 4))
			}
			if s.call == callPaced {
				opts = append(opts, executor.Paced(limiter))
			}
			return s.call.run(ctx, p, tasks, opts)
		}
	}
}

func (k callKind) run(ctx context.Context, p *executor.Pool, tasks []call, opts []executor.TaskOption) (err error) {
	switch k {
	case callInvoke, callPaced:
		_, err = executor.Invoke(ctx, p, tasks[0], opts...)
	case callFuture:
		var future *executor.Future[int]
		if future, err = executor.Submit(ctx, p, tasks[0], append(opts, executor.Attached())...); err == nil {
			_, err = future.Get(ctx)
		}
	case callInvokeAll:
		_, err = executor.InvokeAll(ctx, p, tasks, opts...)
	case callGroup:
		g := executor.NewGroup(ctx, p)
		for _, task := range tasks {
			g.Go(discardResult(task), opts...)
		}
		err = g.Wait()
	case callMap:
		runTask := func(ctx context.Context, task call) (int, error) { return task(ctx) }
		for _, itemErr := range executor.Map(ctx, p, slices.Values(tasks), runTask, opts...) {
			err = cmp.Or(err, itemErr)
		}
	}
	return err
}

func newFailsafeServer(_ *testing.T, s service) server {
	n := uint(s.workerCount)
	limiter := adaptivelimiter.NewBuilder[int]().WithLimits(1, n, n).WithQueueing(2, 3).Build()
	return func(ctx context.Context, _ int, tasks []call) error {
		permit, err := limiter.AcquirePermit(ctx)
		if err != nil {
			return err
		}
		defer permit.Record()
		_, err = tasks[0](ctx)
		return err
	}
}

// A traffic is an arrival pattern.
type traffic struct {
	name             string
	load             float64 // as a multiple of capacity, with Poisson arrivals
	isBursty         bool    // instead, bursts whose total run time is 95% of the timeout
	hasStall         bool    // at first the back end is 20 times slower; only later requests are measured
	earlyCancelRatio float64 // of clients, which cancel at a random time before the timeout
	isHedged         bool    // a client repeats a request that has taken two mean run times, and cancels the slower one
}

// A goodput describes the requests that succeeded before their timeout.
type goodput struct {
	requestCount  int
	missedCount   int     // the measured requests that failed or timed out
	capacityRatio float64 // total run time divided by the capacity
	latency       float64 // the median, as a fraction of the timeout
}

// simulate runs the service in virtual time.
func (s service) simulate(t *testing.T, tr traffic, newServer func(*testing.T, service) server) (result goodput) {
	synctest.Test(t, func(t *testing.T) {
		serve, random, startTime := newServer(t, s), rand.New(rand.NewPCG(1, 2)), time.Now()
		taskCount, taskInterval := max(1, s.batchSize), s.getTaskInterval()
		duration, stallEnd := max(40*s.timeout, 4000*taskInterval), time.Duration(0)
		if tr.hasStall {
			duration, stallEnd = 20*s.timeout, 10*s.timeout
		}
		var mu sync.Mutex
		var latencies []float64
		var clients sync.WaitGroup
		sendRequest := func() {
			sentAt := time.Since(startTime)
			var totalRunTime atomic.Int64
			tasks := make([]call, taskCount)
			for i := range tasks {
				// The offset makes end times unique, so that their order does not depend on Go's scheduler.
				runTime := time.Duration(float64(s.runTime)*distributions[s.distribution](random)) + (sentAt+time.Duration(i))%997
				tasks[i] = func(ctx context.Context) (int, error) {
					totalRunTime.Add(int64(min(runTime, max(0, duration-time.Since(startTime)))))
					return 0, s.sleep(ctx, min(20*runTime, runTime+max(0, stallEnd-time.Since(startTime))))
				}
			}
			key, timeout := random.IntN(max(1, s.keyCount)), s.timeout
			cancelsEarly := tr.earlyCancelRatio > 0 && random.Float64() < tr.earlyCancelRatio
			if cancelsEarly { // log-uniform, so that many fall within a wait
				timeout = time.Duration(float64(timeout) * math.Pow(0.01, random.Float64()))
			}
			clients.Go(func() {
				growStack(0)
				ctx, cancel := s.newRequestContext(timeout)
				defer cancel()
				err := s.sendHedgedRequest(ctx, tr, func(ctx context.Context) error { return serve(ctx, key, tasks) })
				mu.Lock()
				defer mu.Unlock()
				if latency := time.Since(startTime) - sentAt; err == nil && latency < s.timeout && sentAt >= stallEnd && !cancelsEarly {
					latencies = append(latencies, float64(latency)/float64(s.timeout))
					result.capacityRatio += float64(totalRunTime.Load()) / float64(duration) * float64(taskInterval) / float64(s.runTime)
				} else if sentAt >= stallEnd && !cancelsEarly {
					result.missedCount++
				}
			})
		}
		for time.Since(startTime) < duration {
			if !tr.isBursty {
				sendRequest()
				time.Sleep(time.Duration(random.ExpFloat64() * float64(taskInterval) * float64(taskCount) / tr.load))
				continue
			}
			for range int(0.95*float64(s.timeout)/float64(s.runTime)) * int(s.runTime/taskInterval) / taskCount {
				sendRequest()
				time.Sleep(time.Nanosecond) // to preserve the arrival order
			}
			time.Sleep(4 * s.timeout)
		}
		clients.Wait()
		if result.requestCount = len(latencies); result.requestCount > 0 {
			result.latency = computeQuantile(latencies, 0.5)
		}
	})
	return result
}

// growStack grows a new goroutine's stack while it has few frames to adjust. Growth
// deep inside a submission would take over a quarter of a simulation's CPU time.
//
//go:noinline
func growStack(index int) byte {
	var frame [4 << 10]byte
	return frame[index]
}

// newRequestContext returns a context that ends after timeout, by a cancellation if that is less than the service's.
func (s service) newRequestContext(timeout time.Duration) (context.Context, context.CancelFunc) {
	var ctx context.Context
	var cancel context.CancelFunc
	switch s.client {
	case withDeadline:
		ctx, cancel = context.WithTimeout(context.Background(), s.timeout)
		if timeout == s.timeout {
			return ctx, cancel
		}
	case withLaterDeadline:
		ctx, cancel = context.WithTimeout(context.Background(), s.timeout+time.Millisecond)
	case withFarDeadline:
		ctx, cancel = context.WithTimeout(context.Background(), 30*s.timeout)
	case withCancel:
		ctx, cancel = context.WithCancel(context.Background())
	}
	timer := time.AfterFunc(timeout, cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

// sendHedgedRequest returns nil if either request succeeds.
func (s service) sendHedgedRequest(ctx context.Context, tr traffic, request executor.Task) error {
	if !tr.isHedged {
		return request(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	errs := make(chan error, 2)
	send := func() { errs <- request(ctx) }
	go send()
	select {
	case err := <-errs:
		return err
	case <-time.After(2 * s.runTime):
	}
	go send()
	if <-errs == nil {
		return nil
	}
	return <-errs
}

func (s service) sleep(ctx context.Context, d time.Duration) error {
	if s.ignoresContext {
		ctx = context.Background()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
