package main

import (
	"runtime"
	"sync"
	"time"

	"github.com/galley/galley/executor"
)

// A loadGenerator submits the operations of a sample to a pool.
type loadGenerator func(*sample, poolConfig, pool)

// newImplementation returns an implementation that runs generateLoad on a new pool of l, after a warm-up.
func (l library) newImplementation(config poolConfig, generateLoad loadGenerator) implementation {
	return implementation{l.name, func(s *sample) {
		p := l.open(config)
		warmUp := &sample{operationCount: s.plan.limitSize(config.workerCount), work: s.warmUpWork}
		submitTasks(warmUp, p, 1)
		s.err.CompareAndSwap(nil, warmUp.err.Load())
		generateLoad(s, config, p)
		s.check(p.close())
	}}
}

// newPoolRow returns a row that runs generateLoad on each of libs.
func newPoolRow(name string, work func(), config poolConfig, generateLoad loadGenerator, libs ...library) row {
	r := row{name: name, work: work, minOperationCount: 4 * max(config.workerCount, config.producerCount)}
	for _, l := range libs {
		if l.name != channelLib.name || config.queueSize != executor.Unbounded { // no channel is unbounded
			r.implementations = append(r.implementations, l.newImplementation(config, generateLoad))
		}
	}
	return r
}

// submitContinuously submits at the highest rate that the pool accepts.
func submitContinuously(s *sample, config poolConfig, p pool) {
	s.measure(func() { submitTasks(s, p, config.producerCount) })
}

// submitTasks submits the sample's tasks and waits for them. Libraries wait in different
// ways, some only by closing, and a counter shared by all tasks would cost more
// than the pool. So one short task in 64 signals its completion, as does each producer's last.
func submitTasks(s *sample, p pool, producerCount int) {
	stride := 64
	if s.operationCount < 20_000 && s.background.busyCount == 0 { // the tasks are long, and the last few would be missed
		stride = 1
	}
	var completions sync.WaitGroup
	work := s.work
	submitPlain, submitSignaling := p.bind(work), p.bind(func() { work(); completions.Done() })
	s.distributeOperations(producerCount, 256, func() func(int) {
		return func(n int) {
			completions.Add((n + stride - 1) / stride)
			for remaining := n - 1; remaining >= 0; remaining-- {
				if remaining&(stride-1) != 0 {
					s.check(submitPlain())
				} else if !s.check(submitSignaling()) {
					completions.Done()
				}
			}
		}
	})
	completions.Wait()
}

// runConcurrently divides n operations among goroutines and waits for them.
func runConcurrently(goroutineCount, n int, runBatch func(n int)) {
	var wg sync.WaitGroup
	for i := range goroutineCount {
		wg.Go(func() { runBatch((n + i) / goroutineCount) })
	}
	wg.Wait()
}

// forEachBatch divides n operations into batches of the given size, and a remainder.
func forEachBatch(size, n int, runBatch func(size int)) {
	for ; n > 0; n -= size {
		runBatch(min(size, n))
	}
}

// spinUntilParked waits for a pool's workers to park. It spins, since a sleep this short would
// take a millisecond.
func spinUntilParked() {
	for startTime := time.Now(); time.Since(startTime) < 100*time.Microsecond; {
	}
}

// submitBursts submits 64 tasks at a time to an idle pool. The pauses are not timed.
func submitBursts(s *sample, _ poolConfig, p pool) {
	var burst sync.WaitGroup
	var busyTime time.Duration
	submit := p.bind(func() { s.work(); burst.Done() })
	s.measure(func() {
		forEachBatch(64, s.operationCount, func(size int) {
			spinUntilParked()
			startTime := time.Now()
			burst.Add(size)
			for range size {
				if !s.check(submit()) {
					burst.Done()
				}
			}
			burst.Wait()
			busyTime += time.Since(startTime)
		})
	})
	s.values = []float64{float64(busyTime) / float64(s.operationCount)}
}

// newComputeWork returns work that keeps a core busy for about d and shares no memory.
func newComputeWork(d time.Duration) func() {
	stepCount := int(float64(d) * stepsPerNanosecond())
	return func() { runSpinLoop(stepCount) }
}

var stepsPerNanosecond = sync.OnceValue(func() float64 {
	const stepCount = 100_000
	minDuration := time.Hour
	for range 20 {
		startTime := time.Now()
		runSpinLoop(stepCount)
		minDuration = min(minDuration, time.Since(startTime))
	}
	return stepCount / float64(max(1, minDuration))
})

//go:noinline
func runSpinLoop(stepCount int) {
	x := uint64(1)
	for range stepCount {
		x = x*6364136223846793005 + x>>7
	}
	runtime.KeepAlive(x) // prevents dead-code elimination of the loop
}
