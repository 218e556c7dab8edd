package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/galley/galley/executor"
)

// A request is one client's use of a pool.
type request func(context.Context, *executor.Pool) error

// sendRequests starts requests at random (Poisson), ratePerSecond on average. It calls
// newRequest on one goroutine, so the workload is the same in every run.
func sendRequests(ratePerSecond float64, newRequest func(*rand.Rand) request) func(*instance) {
	return func(s *instance) {
		random := rand.New(rand.NewPCG(1, 1))
		for sleepFor(drawDuration(random, time.Duration(float64(time.Second)/ratePerSecond)))(s.ctx) == nil {
			send := newRequest(random)
			s.callers.Go(func() { _ = send(s.ctx, s.pool) }) // the metrics count its failures
		}
	}
}

// newInvoke returns a request for one task with a mean run time of a second.
func newInvoke(random *rand.Rand, opts ...executor.TaskOption) request {
	task := sleepFor(drawDuration(random, time.Second))
	return func(ctx context.Context, pool *executor.Pool) error { return pool.InvokeTask(ctx, task, opts...) }
}

// newBatch returns a request that passes to invoke, which is InvokeAll or InvokeAny,
// taskCount tasks with a mean run time of a second.
func newBatch[Result any](random *rand.Rand, taskCount int, invoke batchFunction[Result]) request {
	var tasks []func(context.Context) (int, error)
	for range taskCount {
		task := sleepFor(drawDuration(random, time.Second))
		tasks = append(tasks, func(ctx context.Context) (int, error) { return 0, task(ctx) })
	}
	return func(ctx context.Context, pool *executor.Pool) error {
		_, err := invoke(ctx, pool, tasks)
		return err
	}
}

type batchFunction[Result any] = func(context.Context, *executor.Pool, []func(context.Context) (int, error), ...executor.TaskOption) (Result, error)

func (send request) withDeadline(timeout time.Duration) request {
	return func(ctx context.Context, pool *executor.Pool) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return send(ctx, pool)
	}
}

// cancelAfter is withDeadline for a context that has no deadline, as in a handler of net/http.
func (send request) cancelAfter(timeout time.Duration) request {
	return func(ctx context.Context, pool *executor.Pool) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(timeout, cancel).Stop()
		return send(ctx, pool)
	}
}

// hedgeWith also sends backup if send has not ended after delay, and cancels the slower one.
func (send request) hedgeWith(backup request, delay time.Duration) request {
	return func(ctx context.Context, pool *executor.Pool) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		errs := make(chan error, 2)
		go func() { errs <- send(ctx, pool) }()
		defer time.AfterFunc(delay, func() { errs <- backup(ctx, pool) }).Stop()
		return <-errs
	}
}

const clientTimeout = 20 * time.Second

func TestAlerts_OverloadFiresCriticalAlert(t *testing.T) {
	newCancelingCall := func(random *rand.Rand) request { return newInvoke(random).cancelAfter(clientTimeout) }
	runScenarios(t, []scenario{
		{name: "callers that cancel", alerts: []string{rejectionSpikeAlert}, workload: sendRequests(6, newCancelingCall)},
		{name: "callers that cancel just before their deadline", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: sendRequests(6, func(random *rand.Rand) request {
			return newCancelingCall(random).withDeadline(clientTimeout + time.Millisecond)
		})},
		{name: "callers that cancel, on one worker", alerts: []string{rejectionSpikeAlert}, workload: sendRequests(3, newCancelingCall), opts: listOptions(executor.Single())},
		{name: "callers that cancel, with keys", alerts: []string{rejectionSpikeAlert}, workload: sendRequests(6, func(random *rand.Rand) request {
			return newInvoke(random, executor.Serial(strconv.Itoa(random.IntN(4)))).cancelAfter(clientTimeout)
		})},
		{name: "InvokeAll with deadlines", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: sendRequests(1.5, func(random *rand.Rand) request {
			return newBatch(random, 4, executor.InvokeAll[int]).withDeadline(clientTimeout)
		})},
		{name: "rate-limited calls", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: func(s *instance) {
			paced := executor.Paced(rate.NewLimiter(1, 1))
			sendRequests(1.5, func(random *rand.Rand) request { return newInvoke(random, paced).withDeadline(clientTimeout) })(s)
		}},
	})
}

// newHedgedCall repeats a call that has taken two mean run times, with an independent run time.
func newHedgedCall(random *rand.Rand) request {
	return newInvoke(random).hedgeWith(newInvoke(random), 2*time.Second).cancelAfter(clientTimeout)
}

func TestAlerts_CancellationsBelowCapacityFireNoAlert(t *testing.T) {
	runScenarios(t, []scenario{
		{name: "a tenth of the clients cancel early at 0.9x", workload: sendRequests(1.8, func(random *rand.Rand) request {
			timeout := clientTimeout
			if random.IntN(10) == 0 {
				timeout = time.Duration(random.Int64N(int64(clientTimeout)))
			}
			return newInvoke(random).cancelAfter(timeout)
		})},
		{name: "hedged calls on 8 workers at 0.6x", workload: sendRequests(4.8, newHedgedCall), opts: listOptions(executor.Fixed(8))},
		{name: "InvokeAny at 0.8x", workload: sendRequests(1.6, func(random *rand.Rand) request {
			return newBatch(random, 3, executor.InvokeAny[int]).withDeadline(clientTimeout)
		})},
	})
}
