package main

import (
	"fmt"
	"math"
	"regexp"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

// A section is one table of the report.
type section struct {
	name, title string
	description string
	rows        []row
	ratios      []ratio
}

// A row is one workload.
type row struct {
	name              string
	background        backgroundLoad
	work              func()   // the body of a task; nil is empty
	minOperationCount int      // of a sample
	metrics           []string // names sample.values; nil is nanoseconds per operation
	implementations   []implementation
}

// getFullName adds the background load to the name of r.
func (r row) getFullName() string {
	if r.background == (backgroundLoad{}) {
		return r.name
	}
	return r.name + ", " + r.background.String()
}

// An implementation is one library's code for a row's workload.
type implementation struct {
	name string
	run  func(*sample)
}

// A sample is one measurement of one implementation, which does operationCount operations
// inside measure. Every task that it starts has ended when it returns.
type sample struct {
	operationCount int
	work           func() // to be run once by each operation
	warmUpWork     func() // the same work, for tasks that are not operations
	plan           plan
	background     backgroundLoad

	expectedRunCount int       // how often work is to run; usually operationCount
	values           []float64 // set by the implementations of a row that has metrics

	elapsed         time.Duration
	allocationCount uint64
	err             atomic.Pointer[error]
}

// measure times f, and counts its allocations.
func (s *sample) measure(f func()) {
	var before, after runtime.MemStats
	if !s.plan.isSmoke {
		runtime.GC() // so that no sample collects the garbage of another
	}
	runtime.ReadMemStats(&before)
	s.background.runWithLoad(func() {
		startTime := time.Now()
		f()
		s.elapsed = time.Since(startTime)
	})
	runtime.ReadMemStats(&after)
	s.allocationCount = after.Mallocs - before.Mallocs
}

// distributeOperations divides the sample's operations among producers, at most maxBatchSize at a
// time, and waits for them. With CPU-bound goroutines a few operations may all fit
// in one time slice or all miss it, so in that case the producers run for sampleTime.
func (s *sample) distributeOperations(producerCount, maxBatchSize int, newBatchRunner func() (runBatch func(n int))) {
	if s.background.busyCount == 0 {
		runConcurrently(producerCount, s.operationCount, func(n int) { forEachBatch(maxBatchSize, n, newBatchRunner()) })
		return
	}
	var hasTimedOut atomic.Bool
	var completedCount atomic.Int64
	defer time.AfterFunc(s.plan.sampleTime, func() { hasTimedOut.Store(true) }).Stop()
	runConcurrently(producerCount, 0, func(int) {
		n := 0
		for runBatch := newBatchRunner(); n == 0 || !hasTimedOut.Load(); n += maxBatchSize {
			runBatch(maxBatchSize)
		}
		completedCount.Add(int64(n))
	})
	s.operationCount = int(completedCount.Load())
	s.expectedRunCount = s.operationCount
}

// check fails the sample if err is not nil, and reports whether it is nil.
func (s *sample) check(err error) bool {
	if err != nil {
		s.fail(err)
	}
	return err == nil
}

// fail is separate from check so that only a failure moves err to the heap.
//
//go:noinline
func (s *sample) fail(err error) { s.err.CompareAndSwap(nil, &err) }

// must panics if err is not nil. It is for setup, which fails only for a bug in the benchmark.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A plan specifies the rows to measure and the duration of their samples.
type plan struct {
	rows, implementations *regexp.Regexp
	rounds                int
	sampleTime            time.Duration
	isSmoke               bool // only check that the rows run
}

// limitSize returns n, or a small number in a smoke run.
func (p plan) limitSize(n int) int {
	if p.isSmoke {
		return min(n, 70)
	}
	return n
}

func (p plan) measureSection(s section) (table, error) {
	t := table{section: s}
	for _, r := range s.rows {
		totalCount := len(r.implementations)
		r.implementations = slices.DeleteFunc(slices.Clone(r.implementations), func(impl implementation) bool {
			return !p.rows.MatchString(s.name+"/"+r.getFullName()) || !p.implementations.MatchString(impl.name)
		})
		t.isPartial = t.isPartial || len(r.implementations) < totalCount
		if len(r.implementations) == 0 {
			continue
		}
		lines, err := p.measureRow(r)
		if err != nil {
			return t, fmt.Errorf("%s/%s: %w", s.name, r.getFullName(), err)
		}
		t.lines = append(t.lines, lines...)
	}
	return t, nil
}

const busyTimeFactor, maxBusyRounds = 8, 5

// measureRow returns a line for each of the row's metrics.
func (p plan) measureRow(r row) ([]line, error) {
	if r.work == nil {
		r.work = func() {}
	}
	r.minOperationCount = p.limitSize(max(1, r.minOperationCount))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(r.background.procCount))
	name, background := r.getFullName(), r.background
	if p.isSmoke {
		r.background.busyCount = 0
	} else if r.background.busyCount > 0 { // a sample must span many time slices of the CPU-bound goroutines
		p.sampleTime, p.rounds = busyTimeFactor*p.sampleTime, min(p.rounds, maxBusyRounds)
	}
	defer runtime.KeepAlive(r.background.allocateLiveHeap())
	sizes := make([]int, len(r.implementations))
	for i, impl := range r.implementations {
		var err error
		if sizes[i], err = p.calibrate(r, impl); err != nil {
			return nil, err
		}
	}
	samples := make([][]*sample, len(r.implementations))
	for round := range p.rounds {
		for offset := range r.implementations {
			i := (round + offset) % len(r.implementations) // rotates the order in each round
			s, err := p.takeSample(r, r.implementations[i], sizes[i], r.work)
			if err != nil {
				return nil, err
			}
			samples[i], sizes[i] = append(samples[i], s), p.getNextCount(r, s)
		}
	}

	lines := make([]line, max(1, len(r.metrics)))
	for m := range lines {
		lines[m].name, lines[m].background = name, background
		if r.metrics != nil {
			lines[m].name += ", " + r.metrics[m]
		}
		for i, impl := range r.implementations {
			var costs, allocs []float64
			for _, s := range samples[i] {
				costs = append(costs, s.values[m])
				allocs = append(allocs, float64(s.allocationCount)/float64(s.operationCount))
			}
			lines[m].cells = append(lines[m].cells, cell{impl.name, computeQuantile(costs, 0.5), computeQuantile(allocs, 0.5)})
		}
	}
	return lines, nil
}

// calibrate finds how many operations fill a sample, and checks that the
// implementation runs exactly the tasks that it is given. The count is taken here
// and not in the timed rounds, where it would cost more than an empty task.
func (p plan) calibrate(r row, impl implementation) (n int, err error) {
	for n = r.minOperationCount; ; {
		var runCount atomic.Int64
		s, err := p.takeSample(r, impl, n, func() { r.work(); runCount.Add(1) })
		if err != nil {
			return 0, err
		}
		if actual := int(runCount.Load()); actual != s.expectedRunCount {
			return 0, fmt.Errorf("%s ran %d tasks, expected %d", impl.name, actual, s.expectedRunCount)
		}
		if n = p.getNextCount(r, s); s.elapsed >= p.sampleTime/4 {
			return n, nil
		}
	}
}

func (p plan) takeSample(r row, impl implementation, n int, work func()) (*sample, error) {
	s := &sample{operationCount: n, expectedRunCount: n, work: work, warmUpWork: r.work, plan: p, background: r.background}
	impl.run(s)
	if err := s.err.Load(); err != nil {
		return nil, fmt.Errorf("%s: %w", impl.name, *err)
	}
	if s.values == nil {
		s.values = []float64{float64(s.elapsed) / float64(s.operationCount)}
	}
	return s, nil
}

// getNextCount returns the number of operations for the sample after t.
func (p plan) getNextCount(r row, s *sample) int {
	const maxGrowth = 10 // a very short sample is imprecise
	return max(r.minOperationCount, int(float64(s.operationCount)*min(maxGrowth, float64(p.sampleTime)/float64(s.elapsed))))
}

// computeQuantile sorts xs and interpolates between the two nearest values.
func computeQuantile(xs []float64, q float64) float64 {
	slices.Sort(xs)
	i, frac := math.Modf(q * float64(len(xs)-1))
	return xs[int(i)]*(1-frac) + xs[min(int(i)+1, len(xs)-1)]*frac
}
