package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/alitto/pond/v2"

	"github.com/galley/galley/executor"
)

func newMedianSection() section {
	config := poolConfig{12, 5, 1024}
	newRow := func(name string, taskCount int, galley func(*sample, *executor.Pool) handler, baseline implementation) row {
		return row{name: name + ", " + config.String(), background: backgroundLoad{2, 8}, implementations: []implementation{{name: "Galley", run: func(s *sample) {
			p := newGalley(config)
			measureMedianLatency(s, config, taskCount, func() handler { return galley(s, p) })
			s.check(p.Close())
		}}, baseline}}
	}
	invoke := func(s *sample, p *executor.Pool) handler { return newGalleyInvokeHandler(s, p, newDoneTask(s)) }
	const memberCount = 8
	return section{
		name: "median", title: "The median request",
		description: "Nanoseconds that the median request takes beside busy goroutines. Unlike a mean, it leaves out their time slices.",
		rows: []row{
			newRow("Invoke", 1, invoke, newTimedPondImplementation(pond.NewResultPool[int], config, 1, newPondFuturesHandler)),
			newRow("Submit and Get", 1, newGalleyFuturesHandler, newTimedPondImplementation(pond.NewResultPool[int], config, 1, newPondFuturesHandler)),
			newRow("Group of 8", memberCount, newGalleyGroupHandler, newTimedPondImplementation(pond.NewPool, config, memberCount, newPondGroupHandler)),
		},
		ratios: []ratio{{label: "vs pond", subjects: []string{"Galley"}, baselines: []string{"pond"}}},
	}
}

func newTimedPondImplementation[P pond.BasePool](open func(int, ...pond.Option) P, config poolConfig, taskCount int, newHandler func(*sample, P) handler) implementation {
	return implementation{name: "pond", run: func(s *sample) {
		p := open(config.workerCount, getPondQueueOption(config))
		measureMedianLatency(s, config, taskCount, func() handler { return newHandler(s, p) })
		p.StopAndWait()
	}}
}

// measureMedianLatency runs requests on the configured producers for
// sampleTime, and records their median latency.
func measureMedianLatency(s *sample, config poolConfig, taskCount int, newHandler func() handler) {
	var mu sync.Mutex
	var latencies []float64
	s.measure(func() {
		startTime := time.Now()
		runConcurrently(config.producerCount, 0, func(int) {
			var localLatencies []float64
			for handle, lastStartTime := newHandler(), time.Now(); localLatencies == nil || lastStartTime.Sub(startTime) < s.plan.sampleTime; {
				ctx, cancel := context.WithCancel(context.Background())
				lastStartTime = time.Now()
				handle(ctx, taskCount)
				localLatencies = append(localLatencies, float64(time.Since(lastStartTime)))
				cancel()
			}
			mu.Lock()
			defer mu.Unlock()
			latencies = slices.Concat(latencies, localLatencies)
		})
	})
	s.operationCount, s.expectedRunCount, s.values = len(latencies), len(latencies)*taskCount, []float64{computeQuantile(latencies, 0.5)}
}
