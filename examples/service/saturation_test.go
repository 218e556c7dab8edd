package main

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
)

const unreachableDuration = 100 * time.Hour // longer than any scenario

var (
	callerRuns     = executor.WithQueue(2, executor.CallerRuns)
	unboundedQueue = executor.WithQueue(executor.Unbounded, executor.Block)
)

// drawDuration returns an exponentially distributed duration.
func drawDuration(random *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration(random.ExpFloat64() * float64(mean))
}

// runProducers starts producerCount goroutines, startInterval apart. Each submits
// tasks that take runTime, as fast as the pool accepts them.
func runProducers(producerCount int, startInterval, runTime time.Duration, opts ...executor.TaskOption) func(*instance) {
	return func(s *instance) {
		for range producerCount {
			s.callers.Go(func() {
				for s.ctx.Err() == nil {
					_ = s.pool.Execute(s.ctx, func(context.Context) error { return sleepFor(runTime)(s.ctx) }, opts...)
				}
			})
			_ = sleepFor(startInterval)(s.ctx)
		}
	}
}

// runErrgroup keeps an errgroup at its limit with functions that take runTime.
func runErrgroup(runTime time.Duration) func(*instance) {
	return func(s *instance) {
		var g errgroup.Group
		g.SetLimit(2)
		for s.ctx.Err() == nil {
			g.Go(func() error { return sleepFor(runTime)(s.ctx) })
		}
		_ = g.Wait()
	}
}

func TestAlerts_BatchJobFiresNoAlert(t *testing.T) {
	runScenarios(t, []scenario{
		{name: "one producer", minutes: 60, workload: runProducers(1, 0, time.Second)},
		{name: "one producer under CallerRuns", minutes: 60, workload: runProducers(1, 0, time.Second), opts: listOptions(callerRuns)},
		{name: "producers with staggered starts", minutes: 60, workload: runProducers(8, time.Minute, time.Second), byTask: true},
		{name: "producers under CallerRuns", minutes: 60, workload: runProducers(8, 0, 4*time.Second), opts: listOptions(callerRuns)},
		{name: "an errgroup at its limit", minutes: 60, workload: runErrgroup(time.Second), observesErrgroup: true},
		{name: "a Map with random run times", minutes: 60, workload: func(s *instance) {
			random := rand.New(rand.NewPCG(1, 1))
			runTimes := func(yield func(time.Duration) bool) {
				for yield(drawDuration(random, time.Second)) {
				}
			}
			results := executor.Map(s.ctx, s.pool, runTimes, func(ctx context.Context, runTime time.Duration) (int, error) {
				return 0, sleepFor(runTime)(ctx)
			})
			for _, err := range results {
				if err != nil && s.ctx.Err() == nil {
					t.Errorf("Map: %v", err)
				}
			}
		}},
		{name: "consecutive Groups", minutes: 60, workload: func(s *instance) {
			for s.ctx.Err() == nil {
				g := executor.NewGroup(s.ctx, s.pool)
				for range 1500 {
					g.Go(sleepFor(time.Second))
				}
				_ = g.Wait()
			}
		}},
		{name: "an unbounded queue that is filled at once", minutes: 20, opts: listOptions(unboundedQueue), workload: func(s *instance) {
			_ = sleepFor(3 * time.Minute)(s.ctx)
			for range 5000 {
				_ = s.pool.Execute(s.ctx, sleepFor(time.Second))
			}
		}},
		{name: "a queue that takes two minutes to fill", workload: func(s *instance) {
			_ = sleepFor(3 * time.Minute)(s.ctx)
			for sleepFor(time.Second/10)(s.ctx) == nil {
				_ = s.pool.Execute(s.ctx, sleepFor(time.Second))
			}
		}},
		{name: "tasks of 20 minutes, within their timeout", minutes: 25, workload: runProducers(1, 0, 20*time.Minute, executor.Timeout(time.Hour))},
		{name: "errgroup functions of 8 minutes", minutes: 20, workload: runErrgroup(8 * time.Minute), observesErrgroup: true},
		{name: "instances with staggered starts", instances: 5, opts: listOptions(executor.WithQueue(50, executor.Block)), workload: func(s *instance) {
			_ = sleepFor(time.Duration(s.index+1) * 2 * time.Minute)(s.ctx)
			runProducers(1, 0, 4*time.Second)(s)
		}},
	})
}

func TestAlerts_GrowingBacklogFiresCriticalAlert(t *testing.T) {
	expected := []string{saturatedAlert}
	runScenarios(t, []scenario{
		{name: "an unbounded queue", alerts: expected, workload: offerLoadWithoutTimeout(1.5), opts: listOptions(unboundedQueue)},
		{name: "blocked submitters, by task", alerts: expected, workload: offerLoadWithoutTimeout(1.5), opts: listOptions(smallQueue), byTask: true},
		{name: "random arrivals at 1.1x", alerts: expected, minutes: 25, workload: func(s *instance) {
			random := rand.New(rand.NewPCG(1, 1))
			for sleepFor(drawDuration(random, time.Second*10/22))(s.ctx) == nil {
				s.callers.Go(func() { s.invokeWithTimeout(unreachableDuration, sleepFor(time.Second)) })
			}
		}},
		{name: "one instance of three", alerts: expected, instances: 3, workload: func(s *instance) {
			offerLoadWithoutTimeout([]float64{0.1, 0.1, 1.5}[s.index])(s)
		}},
		{name: "callers that run tasks and contend for a back end", alerts: expected, opts: listOptions(callerRuns), workload: func(s *instance) {
			connections := make(chan struct{}, 2)
			s.callEvery(time.Second/3, func() {
				_ = s.pool.Execute(s.ctx, func(context.Context) error {
					connections <- struct{}{}
					defer func() { <-connections }()
					return sleepFor(time.Second)(s.ctx)
				})
			})
		}},
	})
}

func TestAlerts_StalledPoolFiresCriticalAlert(t *testing.T) {
	runScenarios(t, []scenario{
		{name: "a blocked producer", alerts: []string{saturatedAlert, taskStuckAlert}, workload: runProducers(1, 0, unreachableDuration), opts: listOptions(executor.WithQueue(0, executor.Block))},
		{name: "a queue that is not full, by task", alerts: []string{saturatedAlert, taskStuckAlert}, byTask: true, workload: submitHungTasks(3)},
		{name: "an errgroup", alerts: []string{saturatedAlert}, workload: runErrgroup(unreachableDuration), observesErrgroup: true},
		{name: "no critical alert if no task is queued", alerts: []string{taskStuckAlert}, workload: submitHungTasks(2)},
		{name: "no critical alert if another worker makes progress", alerts: []string{taskStuckAlert}, workload: func(s *instance) {
			submitHungTasks(1)(s)
			runProducers(1, 0, time.Second)(s)
		}},
	})
}

func submitHungTasks(taskCount int) func(*instance) {
	return func(s *instance) {
		for range taskCount {
			_ = s.pool.Execute(s.ctx, sleepFor(unreachableDuration))
		}
	}
}
