package executor_test

import (
	"context"
	"runtime"
	"sync"
	"testing"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func getTotals(s hooks.Stats) []uint64 {
	return []uint64{s.Submitted, s.Rejected, s.Dropped, s.Succeeded, s.Failed, s.Lost, s.Saturated, s.Started, s.Reaped}
}

func TestStats_StayInRangeUnderLoad(t *testing.T) {
	for _, policy := range policies {
		t.Run(string(policy), func(t *testing.T) {
			const producerCount, tasksPerProducer, maxWorkers, queueSize = 4, 2000, 3, 8
			p := newPool(t, executor.WithWorkers(1, maxWorkers), executor.WithQueue(queueSize, policy))
			var wg sync.WaitGroup
			for range producerCount {
				wg.Go(func() {
					for i := range tasksPerProducer {
						_ = p.Execute(bg, func(context.Context) error {
							if i%7 == 0 {
								return errTest
							}
							return nil
						})
					}
				})
			}
			go func() {
				wg.Wait()
				_ = p.Close()
			}()

			var previous hooks.Stats
			for previous.State != hooks.StateTerminated && !t.Failed() {
				s := p.Stats()
				checkStatsInvariant(t, s)
				for _, gauge := range [][2]int{
					{s.Workers, maxWorkers}, {s.Running, s.Workers}, {s.Queued, queueSize}, {s.Blocked, producerCount}, {s.Inline, producerCount},
				} {
					if gauge[0] < 0 || gauge[0] > gauge[1] {
						t.Errorf("a gauge is out of range: %+v", s)
					}
				}
				for i, total := range getTotals(s) {
					if total < getTotals(previous)[i] {
						t.Errorf("a total decreased, from %+v to %+v", previous, s)
					}
				}
				previous = s
				runtime.Gosched()
			}
			checkEqual(t, "Submitted", previous.Submitted, producerCount*tasksPerProducer)
		})
	}
}
