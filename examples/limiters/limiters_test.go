package limiters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the pools log the tasks that each test leaves queued
	m.Run()
}

// A startLog has the start times of tasks, in order.
type startLog struct {
	mu    sync.Mutex
	times []time.Time
}

func (l *startLog) recordStart(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times = append(l.times, time.Now())
	return nil
}

func (l *startLog) getTimes() []time.Time {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.times)
}

// checkCount fails t unless the number of starts is between minCount and maxCount.
func (l *startLog) checkCount(t *testing.T, description string, minCount, maxCount int) {
	t.Helper()
	if count := len(l.getTimes()); count < minCount || count > maxCount {
		t.Errorf("%s: %d tasks have started, expected %d to %d", description, count, minCount, maxCount)
	}
}

// checkRate fails t if any interval has more starts than limit allows, plus burst.
func checkRate(t *testing.T, times []time.Time, limit rate.Limit, burst int) {
	t.Helper()
	for i, first := range times {
		for j, last := range times[i:] {
			interval := last.Sub(first) + time.Microsecond // package rate truncates each delay
			if float64(j+1) > float64(burst)+float64(limit)*interval.Seconds() {
				t.Fatalf("%d tasks started in %v, at a limit of %v and a burst of %d", j+1, last.Sub(first), limit, burst)
			}
		}
	}
}

// startPacedTasks submits taskCount tasks to a new pool, and returns their log.
func startPacedTasks(t *testing.T, limiter interface{ Wait(context.Context) error }, taskCount int) *startLog {
	t.Helper()
	pool, starts := executortest.NewPool(t, executor.Fixed(4), executor.WithQueue(executor.Unbounded, executor.Block)), new(startLog)
	t.Cleanup(func() { pool.ShutdownNow() })
	for range taskCount {
		if err := pool.Execute(t.Context(), starts.recordStart, executor.Paced(limiter)); err != nil {
			t.Fatal(err)
		}
	}
	synctest.Wait()
	return starts
}

func TestPaced_RaisedRateTakesEffect(t *testing.T) {
	for name, lowRate := range map[string]rate.Limit{"from zero": 0, "from one a day": rate.Every(24 * time.Hour)} {
		for _, burst := range []int{1, 5} {
			t.Run(fmt.Sprintf("%s, burst %d", name, burst), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					limiter := rate.NewLimiter(100, burst)
					limiter.SetLimit(lowRate)
					starts := startPacedTasks(t, limiter, 50)
					time.Sleep(time.Minute)
					starts.checkCount(t, "at the low rate", burst, burst)

					limiter.SetLimit(100)
					time.Sleep(1500 * time.Millisecond) // a poll interval, and 50 tokens
					starts.checkCount(t, "at the raised rate", 50, 50)
					checkRate(t, starts.getTimes(), 100, burst+1)
				})
			})
		}
	}
}

func TestPaced_LoweredRateTakesEffectAfterOneTask(t *testing.T) {
	for _, lowRate := range []rate.Limit{0, 0.1, 2} {
		t.Run(fmt.Sprint(lowRate), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter := rate.NewLimiter(100, 1)
				starts := startPacedTasks(t, limiter, 500)
				time.Sleep(1005 * time.Millisecond)
				starts.checkCount(t, "at the first rate", 101, 101)

				limiter.SetLimit(lowRate) // the Wait in progress keeps its reservation
				time.Sleep(time.Minute)
				expectedCount := 102 + int(60*lowRate)
				starts.checkCount(t, "at the lowered rate", max(102, expectedCount-1), expectedCount)
			})
		})
	}
}

func TestPaced_BurstOfZeroDropsTasksUntilItIsRaised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, limiter, starts := executortest.NewPool(t), rate.NewLimiter(100, 0), new(startLog)
		err := pool.InvokeTask(t.Context(), starts.recordStart, executor.Paced(limiter))
		if !errors.Is(err, executor.ErrDropped) || errors.Is(err, executor.ErrFull) || !strings.Contains(err.Error(), "exceeds limiter's burst 0") {
			t.Errorf("got %v, expected ErrDropped with the limiter's error", err)
		}
		starts.checkCount(t, "with a burst of 0", 0, 0)

		limiter.SetBurst(1)
		if err := pool.InvokeTask(t.Context(), starts.recordStart, executor.Paced(limiter)); err != nil {
			t.Error(err)
		}
		starts.checkCount(t, "with a burst of 1", 1, 1)
	})
}

func TestPaced_TwoPoolsShareALimiter(t *testing.T) {
	for _, limit := range []rate.Limit{0.2, 10} { // at the first, both pools poll Limit
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter := rate.NewLimiter(limit, 1)
				first, second := startPacedTasks(t, limiter, 200), startPacedTasks(t, limiter, 200)
				time.Sleep(time.Duration(200 / float64(limit) * float64(time.Second)))
				first.checkCount(t, "the first pool", 99, 102)
				second.checkCount(t, "the second pool", 99, 102)
				checkRate(t, slices.SortedFunc(slices.Values(append(first.getTimes(), second.getTimes()...)), time.Time.Compare), limit, 1)
			})
		})
	}
}

// A countingLimiter counts the calls of Limit.
type countingLimiter struct {
	*rate.Limiter
	pollCount atomic.Int64
}

func (l *countingLimiter) Limit() rate.Limit {
	l.pollCount.Add(1)
	return l.Limiter.Limit()
}

func TestPaced_PollingDoesNotExceedRate(t *testing.T) {
	for _, limit := range []rate.Limit{0.01, 0.3, 0.5, 0.9, 1} { // a Wait lasts until a poll, or ends with one
		for _, burst := range []int{1, 3} {
			t.Run(fmt.Sprintf("limit %v, burst %d", limit, burst), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					limiter := &countingLimiter{Limiter: rate.NewLimiter(limit, burst)}
					starts := startPacedTasks(t, limiter, 700)
					time.Sleep(10*time.Minute + time.Millisecond)
					expectedCount := burst + int(600*limit)
					starts.checkCount(t, "after 10 minutes", expectedCount, expectedCount)
					checkRate(t, starts.getTimes(), limit, burst)
					if count := limiter.pollCount.Load(); count > 1210 || count == 0 && limit < 1 {
						t.Errorf("%d calls of Limit in 600 seconds, expected 1 to 1,210", count)
					}
				})
			})
		}
	}
}
