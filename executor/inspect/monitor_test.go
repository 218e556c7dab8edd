package inspect

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func TestReport_FirstRequestHasRatesAndHistory(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.WithWorkers(2, 2), executor.WithQueue(0, executor.Abort))
		s.submitAtRate(time.Hour, 20, newSleepTask(190*time.Millisecond))
		time.Sleep(10 * time.Minute)

		for query, rows := range map[string]int{"": 128, "&brief": 32} {
			p := fetchReport(s.t, s.view, query).Pools[0]
			if r := p.Rates; r == nil || !isApproximately(r.Submitted, 20) || !isApproximately(r.Finished, 10) || !isApproximately(r.Rejected, 10) {
				s.t.Errorf("%q: rates = %+v, expected 20 submitted, 10 finished and 10 rejected", query, r)
			}
			h := p.History
			if len(h.Age) < rows || len(h.Age) > rows+1 || !isApproximately(p.Age-h.Age[0], chartSpan.Seconds()) {
				s.t.Errorf("%q: the history has rows at %v, expected %d over two minutes", query, h.Age, rows)
			}
			if low, high := slices.Min(h.Rejected), slices.Max(h.Rejected); low < 8 || high > 12 {
				s.t.Errorf("%q: the history has from %v to %v rejections a second, expected about 10", query, low, high)
			}
		}
	})
}

func isApproximately(actual, expected float64) bool {
	return actual > 0.95*expected && actual < 1.05*expected
}

func TestReport_OmitsRatesOfNewPool(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool()
		s.submitAtRate(time.Hour, 100, newSleepTask(0))
		if p := fetchPoolReport(s.t, s.view); p.Rates != nil || len(p.History.Age) > 0 {
			s.t.Errorf("at time zero: rates = %+v, history = %+v", p.Rates, p.History)
		}
		time.Sleep(505 * time.Millisecond)
		if p := fetchPoolReport(s.t, s.view); p.Rates == nil || !isApproximately(p.Rates.Submitted, 100) || len(p.History.Age) != 1 {
			s.t.Errorf("before the first timed sample: rates = %+v, history = %+v", p.Rates, p.History)
		}
	})
}

func TestSampling_StopsAtTermination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		h := attachStub(t, v, &stubPool{})
		time.Sleep(time.Minute)
		h.Terminated(hooks.Stats{})
		endTime := v.listMonitors()[0].getAge()
		time.Sleep(time.Minute)
		if last := v.listMonitors()[0].samples.last().timestamp; last != endTime {
			t.Errorf("the pool terminated at %v and was last sampled at %v", endTime, last)
		}
	})
}

func TestSampling_KeepsNothingReachable(t *testing.T) {
	pool := &stubPool{}
	pointer := weak.Make(pool)
	attachStub(t, New(), pool)
	for range 3 { // a sample may be in progress during one
		runtime.GC()
	}
	if pointer.Value() != nil {
		t.Error("a pool is reachable although its view is not")
	}
}

func TestSampling_BoundsMemory(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(smallPool...)
		s.submitAtRate(2*time.Hour, 2, newSleepTask(4*time.Second))
		synctest.Sleep(time.Hour)
		m := s.view.listMonitors()[0]
		m.mu.Lock()
		defer m.mu.Unlock()
		attributionCount := int(m.samples.getFraction(func(s *sample) bool { return s.attribution != nil }) * float64(len(m.samples)))
		if len(m.samples) > 220 || m.samples.span() < historySpan || attributionCount > 80 {
			s.t.Errorf("%d samples cover %v and have %d attributions, expected at most 220 over %v with 80",
				len(m.samples), m.samples.span(), attributionCount, historySpan)
		}
	})
}

func TestSampling_BoundsAllocationsWithEmptyQueue(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.Fixed(100))
		s.submitBurst(99, waitForCancel, executor.Timeout(time.Hour))
		time.Sleep(30 * time.Minute)
		if count := testing.AllocsPerRun(100, func() { time.Sleep(samplePeriod) }); count > 16 {
			s.t.Errorf("%v allocations per sample, expected at most 16 for any number of tasks", count)
		}
	})
}

// BenchmarkSample measures the cost of one sample of a pool with a long queue.
func BenchmarkSample(b *testing.B) {
	v := New()
	pool := newPool(b, v, "backlog", executor.Fixed(12))
	for range 1000 {
		executeNamed(b, pool, "task", waitForCancel)
	}
	m := v.listMonitors()[0]
	for b.Loop() {
		m.mu.Lock()
		m.samples = m.samples[:1] // or they would accumulate, since the elapsed time is too short for downsampling
		m.recordSampleLocked()
		m.mu.Unlock()
	}
}
