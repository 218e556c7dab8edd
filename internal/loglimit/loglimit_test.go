package loglimit

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var limit = Limit{Burst: 3, Window: 10 * time.Second}

type summarizerFunc func(kind string, n uint64)

func (f summarizerFunc) Summarize(kind string, n uint64) { f(kind, n) }

// A fixture is a Limiter and the summaries that it has delivered.
type fixture struct {
	Limiter[string]
	mu        sync.Mutex
	summaries []string
}

func (f *fixture) Summarize(kind string, n uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.summaries = append(f.summaries, fmt.Sprint(kind, " ", n))
}

func (f *fixture) sendEvents(t *testing.T, kind string, n, expectedAllowed int) {
	t.Helper()
	allowedCount := 0
	for range n {
		if f.Allow(kind, Fingerprints{}, limit, f) {
			allowedCount++
		}
	}
	if allowedCount != expectedAllowed {
		t.Errorf("%d of %d events of kind %s were allowed, expected %d", allowedCount, n, kind, expectedAllowed)
	}
}

// checkSummariesAfter advances the clock by d, and checks the summaries since the last call.
func (f *fixture) checkSummariesAfter(t *testing.T, d time.Duration, expected ...string) {
	t.Helper()
	synctest.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.summaries, expected) {
		t.Errorf("summaries = %q, expected %q", f.summaries, expected)
	}
	f.summaries = nil
}

func TestAllow_SummarizesWhenWindowEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f fixture
		f.sendEvents(t, "a", 2, 2)
		f.checkSummariesAfter(t, 4*time.Second)
		f.sendEvents(t, "a", 100, 1)
		f.checkSummariesAfter(t, 6*time.Second-1)
		f.checkSummariesAfter(t, 1, "a 99")

		f.sendEvents(t, "a", 4, 3)
		f.checkSummariesAfter(t, time.Hour, "a 1")
	})
}

func TestAllow_LimitsEachKindSeparately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f fixture
		f.sendEvents(t, "a", 100, 3)
		f.checkSummariesAfter(t, time.Second)
		f.sendEvents(t, "b", 5, 3)
		f.checkSummariesAfter(t, time.Hour, "a 97", "b 2")
	})
}

func TestAllow_StartsNoTimerUntilSummaryIsPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f fixture
		for range 5 {
			f.sendEvents(t, "a", 3, 3)
			f.checkSummariesAfter(t, limit.Window)
		}
		f.Flush()
		f.checkSummariesAfter(t, 0)
		if f.states["a"].timer != nil {
			t.Error("a timer was started")
		}
	})
}

func TestFlush_SummarizesOnceAndKeepsLimiterUsable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f fixture
		f.sendEvents(t, "a", 10, 3)
		f.Flush()
		f.Flush()
		f.checkSummariesAfter(t, time.Second, "a 7")

		f.sendEvents(t, "a", 2, 0)
		f.checkSummariesAfter(t, time.Hour, "a 2")
	})
}

func TestFlush_WaitsForSlowSummaryWithoutBlockingAllow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter[string]
		var summaryDone atomic.Bool
		slowSummarizer := summarizerFunc(func(string, uint64) {
			time.Sleep(time.Minute)
			summaryDone.Store(true)
		})
		for range 4 {
			limiter.Allow("a", Fingerprints{}, limit, slowSummarizer)
		}
		time.Sleep(limit.Window + time.Second)

		if !limiter.Allow("a", Fingerprints{}, limit, slowSummarizer) || summaryDone.Load() {
			t.Error("an event was not allowed while the summary was being written")
		}
		limiter.Flush()
		if !summaryDone.Load() {
			t.Error("Flush returned before the summary was written")
		}
	})
}

func TestLimiter_CountsExactlyUnderConcurrentTimersAndFlushes(t *testing.T) {
	const senderCount, eventsPerSender = 4, 20000
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter[string]
		var total atomic.Uint64
		countingSummarizer := summarizerFunc(func(_ string, n uint64) {
			if n == 0 {
				t.Error("a summary counts 0 events, expected at least 1")
			}
			total.Add(n)
		})
		var wg sync.WaitGroup
		for range senderCount {
			wg.Go(func() {
				for i := range eventsPerSender {
					if limiter.Allow("ab"[i%2:], Fingerprints{}, limit, countingSummarizer) {
						total.Add(1)
					}
					if i%170 == 0 {
						limiter.Flush()
					}
					if i%100 == 0 {
						time.Sleep(limit.Window / 2)
					}
				}
			})
		}
		wg.Wait()
		limiter.Flush()
		if actual := total.Load(); actual != senderCount*eventsPerSender {
			t.Errorf("allowed + suppressed = %d, expected %d", actual, senderCount*eventsPerSender)
		}
	})
}

func BenchmarkSuppressed(b *testing.B) {
	var f fixture
	defer f.Flush()
	for b.Loop() {
		f.Allow("a", Fingerprints{}, limit, &f)
	}
}
