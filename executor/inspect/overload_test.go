package inspect

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/executor"
)

func TestOverload_ReportsArrivalRateIncreaseAndInterval(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(smallPool...)
		s.submitAtRate(time.Hour, 20, newSleepTask(100*ms))
		s.assertNoProblems(time.Minute)
		startTime := time.Now()
		s.submitAtRate(10*time.Minute, 60, newSleepTask(100*ms))
		for _, delay := range []time.Duration{90 * time.Second, 8 * time.Minute} {
			f := s.requireFindingsAfter(delay, "overload")[0]
			s.assertFinding(f, critical, "Overloaded: arrivals rose. 50% of tasks, 40 a second", "from 20 to 80 a second", "take about 100 ms")
			s.assertInterval(f, startTime, time.Time{})
			if f.Cause != "arrivals" {
				s.t.Errorf("cause = %q, expected arrivals", f.Cause)
			}
		}
		for _, delay := range []time.Duration{90 * time.Second, 18 * time.Minute} {
			f := s.requireFindingsAfter(delay, "overload")[0]
			s.assertFinding(f, critical, "Overloaded: arrivals rose", "from 20 to 80")
			s.assertInterval(f, startTime, startTime.Add(10*time.Minute))
		}
		s.requireFindingsAfter(2 * time.Minute)
	})
}

func TestOverload_RecurrenceStartsNewInterval(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(smallPool...)
		for range 2 {
			startTime := time.Now()
			s.submitAtRate(20*time.Second, 100, newSleepTask(100*ms))
			s.assertInterval(s.requireFindingsAfter(6*time.Minute, "overload")[0], startTime, startTime.Add(20*time.Second))
		}
	})
}

func TestOverload_StaysActiveBetweenBursts(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(smallPool...)
		startTime := time.Now().Add(15 * time.Second)
		s.callAtRate(time.Hour, 1.0/15, func() { s.submitBurst(171, newSleepTask(100*ms)) })
		time.Sleep(2 * time.Minute)
		for range 60 {
			f := s.requireFindingsAfter(730*ms, "overload")[0]
			s.assertFinding(f, critical, "Overloaded: bursts. 86% of tasks", "Increase the queue size")
			s.assertInterval(f, startTime, time.Time{})
		}
	})
}

func TestOverload_SlowdownAdviceIsToCheckDependencies(t *testing.T) {
	for _, c := range []struct {
		before, after   time.Duration
		ratePerSecond   float64
		cause, expected string
	}{
		{100 * ms, 400 * ms, 20, "slowdown", "Arrivals are 20 a second, and tasks take about 400 ms; the baseline is "},
		{time.Microsecond, 400 * ms, 20, "slowdown", "the baseline is under "},
		{100 * ms, 2 * time.Minute, 20, "slowdown", "no task has ended in 1"},
		{100 * ms, 400 * ms, 60, "both", "arrivals rose, tasks slowed"},
	} {
		runScenario(t, func(s *scenario) {
			s.cpuUtilization = 0.01 // which alone would suggest more workers
			s.startPool(smallPool...)
			s.submitAtRate(time.Minute, 20, newSleepTask(c.before))
			time.Sleep(time.Minute)
			s.submitAtRate(time.Hour, c.ratePerSecond, newSleepTask(c.after))
			f := s.requireFindingsAfter(90*time.Second, "overload")[0]
			s.assertFinding(f, critical, c.expected, "Check the tasks' dependencies")
			if f.Cause != c.cause {
				s.t.Errorf("cause = %q, expected %q", f.Cause, c.cause)
			}
		})
	}
}

func TestOverload_DetectsDroppedTasks(t *testing.T) {
	for _, policy := range []executor.Policy{executor.Discard, executor.DiscardOldest} {
		runScenario(t, func(s *scenario) {
			s.startPool(executor.WithWorkers(4, 4), executor.WithQueue(20, policy))
			s.submitAtRate(time.Hour, 80, newSleepTask(100*ms))
			s.assertFinding(s.requireFindingsAfter(30*time.Second, "overload")[0], critical, "rejected, dropped", "since the pool started")
		})
	}
}

func TestOverload_DetectsCallersThatTimeOut(t *testing.T) {
	for _, isShedding := range []bool{true, false} {
		runScenario(t, func(s *scenario) {
			s.startPool(executor.Fixed(2), executor.WithShedding(isShedding))
			s.callAtRate(time.Hour, 30, func() {
				s.submitters.Go(func() {
					ctx, cancel := context.WithTimeout(context.Background(), time.Second)
					defer cancel()
					_ = s.pool.InvokeTask(ctx, newSleepTask(200*ms))
				})
			})
			s.assertFinding(s.requireFindingsAfter(30*time.Second, "overload")[0], critical, "Overloaded")
		})
	}
}

func TestOverload_DetectsLowRate(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Abort))
		s.submitAtRate(time.Hour, 0.125, newSleepTask(20*time.Second))
		s.assertFinding(s.requireFindingsAfter(5*time.Minute, "overload")[0], critical, "Overloaded")
	})
}

func TestOverload_GrowingBacklogIsNoteUntilSustained(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.WithWorkers(4, 4), executor.WithQueue(executor.Unbounded, executor.Block))
		startTime := time.Now()
		s.submitAtRate(time.Hour, 8, newSleepTask(time.Second))
		s.assertFinding(s.requireFindingsAfter(time.Minute, "overload")[0], note, "Backlog growing", "They wait about 1 min")
		f := s.requireFindingsAfter(6*time.Minute, "overload")[0]
		s.assertFinding(f, critical, "Falling behind", "Raise the number of workers")
		s.assertInterval(f, startTime, time.Time{})
	})
}

func TestOverload_BacklogOfKeyDoesNotSuggestWorkers(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.cpuUtilization = 0.01
		s.startPool(executor.Fixed(4))
		s.submitAtRate(time.Hour, 20, newSleepTask(100*ms), executor.Serial("acme"))
		s.assertFinding(s.requireFindingsAfter(20*time.Second, "overload")[0], note, "More workers alone will not help")
	})
}

func TestOverload_NamesRejectedKeyInEveryPoll(t *testing.T) {
	for _, runTime := range []time.Duration{2 * ms, 750 * ms, 5 * time.Second} {
		for _, queueSize := range []int{0, 16} {
			t.Run(fmt.Sprint(runTime, " queue ", queueSize), func(t *testing.T) {
				runScenario(t, func(s *scenario) {
					s.cpuUtilization = 0.01
					s.startPool(executor.WithWorkers(8, 8), executor.WithQueue(queueSize, executor.Abort))
					s.callAtRate(time.Hour, 1, func() { s.submitBurst(50, newSleepTask(runTime), executor.Limit("noisy", 3)) })
					tenant := 0
					s.callAtRate(time.Hour, 4, func() {
						tenant++
						s.submitBurst(1, newSleepTask(500*ms), executor.Limit(fmt.Sprint("tenant ", tenant), 3))
					})
					time.Sleep(5 * time.Second)
					for range 100 {
						f := s.requireFindingsAfter(730*ms, "overload")[0]
						if f.Key != "noisy" || !strings.Contains(f.Text, "The key “noisy” has 100%") || strings.Contains(f.Advice, "number of workers") {
							s.t.Fatalf("finding = %+v, expected it to name the key noisy and not to suggest workers", f)
						}
					}
				})
			})
		}
	}
}

func TestOverload_NamesAwaitedPool(t *testing.T) {
	invoke := func(ctx context.Context, pool *executor.Pool) error {
		return pool.InvokeTask(ctx, newSleepTask(100*ms))
	}
	submitAndGet := func(ctx context.Context, pool *executor.Pool) error {
		future, err := executor.Submit(ctx, pool, func(context.Context) (int, error) { time.Sleep(100 * ms); return 0, nil })
		if err == nil {
			_, err = future.Get(ctx)
		}
		return err
	}
	for _, call := range []func(context.Context, *executor.Pool) error{invoke, submitAndGet} {
		runScenario(t, func(s *scenario) {
			s.cpuUtilization = 0.01
			database := newPool(s.t, s.view, "database", executor.Fixed(2))
			s.startPool(executor.WithWorkers(16, 16), executor.WithQueue(20, executor.Abort))
			s.submitAtRate(time.Hour, 50, func(ctx context.Context) error { return call(ctx, database) })
			f := s.requireFindingsAfter(time.Minute, "overload")[0]
			s.assertFinding(f, critical, "Overloaded: waits for another pool", "wait for the pool “database”", "More workers here would only wait")
			if f.AwaitedPool != "database" {
				s.t.Errorf("awaitedPool = %q, expected database", f.AwaitedPool)
			}
		})
	}
}

func TestOverload_AdviceDependsOnCPUUtilization(t *testing.T) {
	for _, c := range []struct {
		cpuUtilization float64
		kind, advice   string
	}{
		{0.03, "cpu-idle", "Raise the number of workers"},
		{0.97, "cpu-full", "More workers will not help"},
	} {
		runScenario(t, func(s *scenario) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
			s.cpuUtilization = c.cpuUtilization
			s.startPool(smallPool...)
			s.submitAtRate(time.Hour, 80, newSleepTask(100*ms))
			findings := s.requireFindingsAfter(30*time.Second, "overload", c.kind)
			s.assertFinding(findings[0], critical, c.advice)
			s.assertFinding(findings[1], note, "uses "+formatPercent(c.cpuUtilization)+" of its 4 CPUs")
		})
	}
}

func TestOverload_SuggestsEagerGrowth(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.WithWorkers(2, 16), executor.WithQueue(10_000, executor.Block))
		s.submitAtRate(time.Hour, 40, newSleepTask(100*ms))
		s.assertFinding(s.requireFindingsAfter(30*time.Second, "overload")[0], note, "Only 2 of 16 workers have started")
	})
}

func TestDominantConsumer_NamesTaskThatHoldsMostWorkers(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.WithWorkers(100, 100), executor.WithQueue(0, executor.Abort))
		s.submitAtRate(time.Hour, 20, newSleepTask(10*ms), executor.Named("checkout"))
		s.submitAtRate(time.Hour, 10, newSleepTask(30*time.Second), executor.Named("report"))
		findings := s.requireFindingsAfter(25*time.Second, "overload", "hog")
		s.assertFinding(findings[0], critical, "Restrict “report” with Limit")
		s.assertFinding(findings[1], warning, "Tasks of “report” hold 100% of the busy workers, while tasks of “checkout” are rejected")
	})
}

func TestDominantConsumer_NamesKeyThatHoldsMostWorkers(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.Fixed(4))
		s.submitBurst(400, newSleepTask(time.Minute), executor.Limit("acme", 8))
		s.submitBurst(1, newSleepTask(ms), executor.Limit("globex", 8))
		s.assertFinding(s.requireFindingsAfter(20*time.Second, "hog")[0], note, "the key “acme” hold 100%", "the key “globex” wait for one")
	})
}

func TestDominantConsumer_RequiresOtherTasksToWait(t *testing.T) {
	for name, submit := range map[string]func(*scenario){
		"one task name": func(s *scenario) { s.submitBurst(800, newSleepTask(time.Second)) },
		"a key that leaves a worker free": func(s *scenario) {
			s.submitBurst(400, newSleepTask(time.Second), executor.Limit("acme", 7))
			s.submitAtRate(time.Hour, 5, newSleepTask(10*ms), executor.Limit("globex", 7))
		},
		"two keys with equal shares": func(s *scenario) {
			for range 300 {
				s.submitBurst(1, newSleepTask(time.Second), executor.Limit("acme", 8))
				s.submitBurst(1, newSleepTask(time.Second), executor.Limit("globex", 8))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				s.startPool(executor.Fixed(8))
				submit(s)
				for range 10 {
					s.requireFindingsAfter(5 * time.Second)
				}
			})
		})
	}
}

// examples/service checks the healthy scenarios of the alerts, which include batch jobs.
func TestOverload_IgnoresHealthyLoad(t *testing.T) {
	for name, run := range map[string]func(*scenario){
		"random arrivals at 80% of capacity": func(s *scenario) {
			s.startPool(executor.Fixed(4))
			random := rand.New(rand.NewPCG(1, 2))
			s.callAtRate(time.Hour, 32, func() {
				if random.IntN(10) == 0 {
					s.submitBurst(1, newSleepTask(time.Second), executor.Named([]string{"a", "a", "a", "b"}[random.IntN(4)]))
				}
			})
		},
		"a long queue that drains slowly": func(s *scenario) {
			s.startPool(executor.Fixed(2))
			s.submitBurst(900, newSleepTask(time.Second))
			s.submitAtRate(time.Hour, 0.5, newSleepTask(time.Second))
		},
		"bursts that block briefly": func(s *scenario) {
			s.startPool(executor.Cached(4))
			s.callAtRate(time.Hour, 1, func() { s.submitBurst(8, newSleepTask(20*ms)) })
		},
		"bursts under CallerRuns": func(s *scenario) {
			s.startPool(executor.WithWorkers(4, 4), executor.WithQueue(8, executor.CallerRuns))
			s.callAtRate(time.Hour, 1, func() { s.submitBurst(20, newSleepTask(5*ms)) })
		},
		"short pauses": func(s *scenario) {
			s.startPool(executor.Fixed(4))
			s.submitAtRate(time.Hour, 10, newSleepTask(100*ms))
			s.callAtRate(time.Hour, 1.0/30, func() {
				_ = s.pool.Pause() // fails only after the test has ended
				time.Sleep(20 * time.Second)
				s.pool.Resume()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				run(s)
				s.assertNoProblems(8 * time.Minute)
			})
		})
	}
}
