package main

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/galley/galley/executor"
)

const (
	rejectionSpikeAlert = "ExecutorRejectionSpike"
	saturatedAlert      = "ExecutorSaturated"
	tasksDroppedAlert   = "ExecutorTasksDropped"
	taskStuckAlert      = "ExecutorTaskStuck"
)

// callEvery calls f on a new goroutine each period.
func (s *instance) callEvery(period time.Duration, f func()) {
	for sleepFor(period)(s.ctx) == nil {
		s.callers.Go(f)
	}
}

func sleepFor(d time.Duration) executor.Task {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *instance) invokeWithTimeout(timeout time.Duration, task executor.Task, opts ...executor.TaskOption) {
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	_, _ = executor.Invoke(ctx, s.pool, func(ctx context.Context) (int, error) { return 0, task(ctx) }, opts...)
}

// offerLoad makes calls that run for 1 s, with a deadline of 5 s, at a multiple of capacity.
func offerLoad(loadFactor float64) func(*instance) {
	return func(s *instance) {
		s.callEvery(time.Duration(float64(time.Second)/2/loadFactor), func() { s.invokeWithTimeout(5*time.Second, sleepFor(time.Second)) })
	}
}

// offerLoadWithoutTimeout is offerLoad for callers whose deadline is never reached.
func offerLoadWithoutTimeout(loadFactor float64, opts ...executor.TaskOption) func(*instance) {
	return func(s *instance) {
		s.callEvery(time.Duration(float64(time.Second)/2/loadFactor), func() { s.invokeWithTimeout(time.Hour, sleepFor(time.Second), opts...) })
	}
}

// offerBurstAt offers half of the capacity throughout, and ten times the capacity for 20 seconds from start.
func offerBurstAt(start time.Duration) func(*instance) {
	return func(s *instance) {
		s.callers.Go(func() { offerLoad(0.5)(s) })
		_ = sleepFor(start)(s.ctx)
		ctx, cancel := context.WithTimeout(s.ctx, 20*time.Second)
		defer cancel()
		offerLoad(10)(&instance{ctx: ctx, pool: s.pool, callers: s.callers})
	}
}

// failEveryNthCall makes one call per second, of which one in n fails on each of its attempts.
func failEveryNthCall(n int) func(*instance) {
	return func(s *instance) {
		s.callEvery(time.Second, func() {
			var err error
			if time.Now().Second()%n == 0 {
				err = errors.New("task failed")
			}
			s.invokeWithTimeout(time.Minute, func(context.Context) error { return err }, executor.Retry(executor.Backoff{Attempts: 4, First: time.Second}))
		})
	}
}

func submitFailingTask(delay time.Duration) func(*instance) {
	return func(s *instance) {
		time.Sleep(delay)
		_ = s.pool.Execute(s.ctx, func(context.Context) error { return errors.New("task failed") })
	}
}

func pauseBeforeWorkload(workload func(*instance)) func(*instance) {
	return func(s *instance) {
		_ = s.pool.Pause()
		workload(s)
	}
}

func listOptions(opts ...executor.Option) []executor.Option { return opts }

var (
	noShedding = executor.WithShedding(false)
	smallQueue = executor.WithQueue(2, executor.Block)
)

var scenarios = []scenario{
	{name: "calls are shed", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: offerLoad(3)},
	{name: "shedding is off", alerts: []string{rejectionSpikeAlert}, workload: offerLoad(3), opts: listOptions(noShedding)},
	{name: "calls expire", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, opts: listOptions(noShedding), workload: func(s *instance) {
		s.callEvery(time.Second/6, func() {
			s.invokeWithTimeout(5*time.Second, func(context.Context) error { return sleepFor(time.Second)(s.ctx) })
		})
	}},
	{name: "calls reach MaxWait", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: offerLoad(3), opts: listOptions(executor.WithMaxWait(time.Second))},
	{name: "calls only time out after a wait", alerts: []string{rejectionSpikeAlert}, workload: offerLoad(1.1), opts: listOptions(noShedding)},
	{name: "calls are rejected", alerts: []string{rejectionSpikeAlert}, workload: offerLoad(3), opts: listOptions(executor.WithQueue(2, executor.Abort))},
	{name: "calls block and are shed", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: offerLoad(3), opts: listOptions(smallQueue)},
	{name: "calls are discarded", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: offerLoad(3), opts: listOptions(executor.WithQueue(2, executor.Discard))},
	{name: "calls are evicted", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: offerLoad(3), opts: listOptions(executor.WithQueue(2, executor.DiscardOldest))},
	{name: "a deadlock", alerts: []string{"ExecutorDeadlocked", taskStuckAlert, tasksDroppedAlert}, opts: listOptions(executor.WithStuckAfter(30 * time.Second)), workload: func(s *instance) {
		for range 2 {
			_ = s.pool.Execute(s.ctx, func(ctx context.Context) error {
				time.Sleep(time.Second)
				var submitter sync.WaitGroup
				submitter.Go(func() { _, _ = executor.Invoke(ctx, s.pool, func(context.Context) (int, error) { return 0, nil }) })
				submitter.Wait()
				return nil
			})
		}
		offerLoad(0.5)(s)
	}},
	{name: "a retry storm", alerts: []string{"ExecutorRetryStorm"}, workload: failEveryNthCall(2)},
	{name: "a long pause", alerts: []string{"ExecutorPaused"}, workload: pauseBeforeWorkload(offerLoadWithoutTimeout(0.1)), opts: listOptions(smallQueue), minutes: 34},
	{name: "an error lost before the first scrape", alerts: []string{"ExecutorErrorsLost"}, workload: submitFailingTask(0), firstSampleDelay: time.Minute},
	{name: "an error lost after an hour of uptime", alerts: []string{"ExecutorErrorsLost"}, workload: submitFailingTask(65 * time.Minute), firstSampleDelay: time.Hour},
	{name: "an error lost by a task name that is new", alerts: []string{"ExecutorErrorsLost"}, workload: submitFailingTask(80 * time.Minute), firstSampleDelay: time.Hour, minutes: 22, byTask: true},
	{name: "calls are shed, by task", alerts: []string{rejectionSpikeAlert, tasksDroppedAlert}, workload: offerLoad(3), byTask: true},

	// Similar workloads that must fire no alert.
	{name: "a short pause, by task", workload: pauseBeforeWorkload(offerLoadWithoutTimeout(0.1)), opts: listOptions(smallQueue), byTask: true},
	{name: "old errors by task and a new Prometheus", workload: submitFailingTask(0), firstSampleDelay: 20 * time.Minute, minutes: 20, byTask: true},
	{name: "a busy pool", workload: offerLoad(0.95)},
	{name: "bursts within capacity", workload: func(s *instance) {
		s.callEvery(10*time.Second, func() {
			for range 18 {
				s.callers.Go(func() { s.invokeWithTimeout(5*time.Second, sleepFor(time.Second/2)) })
			}
		})
	}},
	{name: "an overload of 20 seconds", workload: offerBurstAt(3 * time.Minute)},
	{name: "calls time out with no wait", workload: func(s *instance) {
		s.callEvery(time.Second, func() { s.invokeWithTimeout(time.Second/2, sleepFor(time.Second)) })
	}},
	{name: "one key has a long backlog", workload: offerLoadWithoutTimeout(0.75, executor.Serial("slow"))},
	{name: "a short pause", workload: pauseBeforeWorkload(offerLoadWithoutTimeout(0.1)), opts: listOptions(smallQueue)},
	{name: "a low retry rate", workload: failEveryNthCall(10)},
	{name: "old errors and a new Prometheus", workload: submitFailingTask(0), firstSampleDelay: 20 * time.Minute},
}

// Recorded series cover behavior that the rules' synthetic input omits.
func TestAlerts_RecordedPoolsFireExactlyTheExpectedAlerts(t *testing.T) {
	runScenarios(t, scenarios)
}
