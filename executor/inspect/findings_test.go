package inspect

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func TestFindings_CPULoadOutsidePools(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.cpuUtilization = 0.97
		s.startPool(executor.Fixed(runtime.GOMAXPROCS(0)))
		s.assertFinding(s.requireFindingsAfter(15*time.Second, "cpu-elsewhere")[0], note, "uses 97% of its", "outside these pools")

		s.submitBurst(runtime.GOMAXPROCS(0), waitForCancel) // the pool's tasks now explain the utilization
		s.requireFindingsAfter(15 * time.Second)
	})
}

func TestReadProcessCPUTime_ExcludesSleep(t *testing.T) {
	startTime, before := time.Now(), readProcessCPUTime()
	if before == 0 {
		t.Skip("this platform does not report CPU time")
	}
	for readProcessCPUTime()-before < 50*ms {
		if time.Since(startTime) > time.Minute {
			t.Fatal("a minute of busy-waiting took no CPU time")
		}
	}
	before = readProcessCPUTime()
	time.Sleep(200 * ms)
	if used := readProcessCPUTime() - before; used > 150*ms {
		t.Errorf("200 ms of sleep took %v of CPU time", used)
	}
}

func TestFindings_StuckTask(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.Fixed(2), executor.WithStuckAfter(time.Minute))
		s.submitBurst(1, newSleepTask(10*time.Minute), executor.Timeout(time.Hour))
		s.assertNoProblems(11 * time.Minute)

		s.submitBurst(1, waitForCancel, executor.Named("export"))
		s.assertFinding(s.requireFindingsAfter(2*time.Minute, "stuck")[0], warning,
			"1 task stuck. “export” has run for 2 min, and is in inspect.waitForCancel at helpers_test.go:")
		s.submitBurst(2, waitForCancel, executor.Named("export"))
		s.assertFinding(s.requireFindingsAfter(2*time.Minute, "stuck")[0], critical, "2 tasks stuck", "has run for 4 min")
	})
}

// newNestedTask returns a task that submits inner to pool and waits for it. Invoke
// would run inner on its caller, whose slot a task nested in that could then use.
func newNestedTask(pool *executor.Pool, name string, inner executor.Task) executor.Task {
	return func(ctx context.Context) error {
		future, err := executor.Submit(ctx, pool, func(ctx context.Context) (int, error) { return 0, inner(ctx) }, executor.Named(name))
		if err == nil {
			_, err = future.Get(ctx)
		}
		return err
	}
}

func TestFindings_StuckTaskNamesAwaitedPool(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool()
		s.submitBurst(1, newNestedTask(newPool(s.t, s.view, "database"), "query", waitForCancel))
		f := s.requireFindingsAfter(6*time.Minute, "stuck")[0]
		s.assertFinding(f, warning, "is in inspect.newNestedTask", "It waits for the pool “database”")
		if f.AwaitedPool != "database" {
			s.t.Errorf("awaitedPool = %q, expected database", f.AwaitedPool)
		}
	})
}

func TestFindings_DeadlockListsWaits(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.Fixed(1))
		other := newPool(s.t, s.view, "other", executor.Fixed(1))
		s.submitBurst(1, newNestedTask(other, "slow", newSleepTask(3*time.Minute))) // no cycle
		s.assertNoProblems(4 * time.Minute)

		s.submitBurst(1, newNestedTask(other, "reserve", newNestedTask(s.pool, "confirm", waitForCancel)), executor.Named("order"))
		actual := s.requireFindingsAfter(10*time.Minute, "deadlock")[0].Waits
		expected := []wait{{"pool", "order", "other", "reserve", false, 1}, {"other", "reserve", "pool", "confirm", false, 1}}
		if !slices.Equal(actual, expected) {
			s.t.Errorf("waits = %v, expected %v", actual, expected)
		}
	})
}

func TestFindings_LostErrors(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool()
		s.callAtRate(time.Minute, 10, func() { _ = s.pool.InvokeTask(s.ctx, returnError) }) // the caller receives the error
		s.assertNoProblems(2 * time.Minute)

		lostAt := time.Now()
		s.submitBurst(3, returnError, executor.Named("mail"))
		s.assertFinding(s.requireFindingsAfter(5*time.Second, "lost-errors")[0], warning, "an error of “mail”", "lost 3 errors")
		s.assertInterval(s.requireFindingsAfter(19*time.Minute, "lost-errors")[0], lostAt, lostAt)
		s.requireFindingsAfter(time.Minute)

		s.submitBurst(1, returnError)
		_ = s.pool.Close() // fails only when a task calls it
		s.requireFindingsAfter(time.Minute, "lost-errors")
		s.requireFindingsAfter(retention)
	})
}

func TestFindings_ShadowedErrorsAreIgnoredAndEvictNothing(t *testing.T) {
	runScenario(t, func(s *scenario) {
		h := attachStub(s.t, s.view, &stubPool{})
		loseShadowedErrors := func() {
			for name := range strings.SplitSeq("abcdefghijklmnop", "") {
				h.Lost(s.ctx, hooks.TaskInfo{Label: name}, hooks.Failure{Reason: hooks.ReasonShadowed})
			}
		}
		loseShadowedErrors()
		s.assertNoProblems(time.Second)
		h.Lost(s.ctx, hooks.TaskInfo{Label: "fetch"}, hooks.Failure{Reason: hooks.ReasonUnread})
		loseShadowedErrors()
		s.assertFinding(fetchPoolReport(s.t, s.view).Findings[0], warning, "“fetch”", "Call Get")
	})
}

func TestFindings_RetryStorm(t *testing.T) {
	retry := executor.Retry(executor.Backoff{Attempts: 4, First: time.Second})
	failUntilAttempt := func(attempt int) executor.Task {
		return func(ctx context.Context) error {
			if executor.Attempt(ctx) < attempt {
				return errors.New("busy")
			}
			return nil
		}
	}
	runScenario(t, func(s *scenario) {
		s.startPool()
		s.submitAtRate(time.Hour, 10, failUntilAttempt(1), retry)
		s.submitAtRate(time.Hour, 2, failUntilAttempt(2), retry, executor.Named("flaky"))
		s.assertNoProblems(time.Minute)

		s.submitAtRate(time.Minute, 10, failUntilAttempt(4), retry, executor.Named("geocode"))
		s.assertFinding(s.requireFindingsAfter(30*time.Second, "retry-storm")[0], warning, "“geocode” has the most")
		f := s.requireFindingsAfter(2*time.Minute, "retry-storm")[0]
		if f.Ended.IsZero() || f.Task != "geocode" {
			s.t.Errorf("finding = %+v, expected one about geocode that has ended", f)
		}
	})
}

func TestFindings_Pause(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(smallPool...)
		pausedAt := time.Now()
		if err := s.pool.Pause(); err != nil {
			s.t.Fatal(err)
		}
		s.requireFindingsAfter(5 * time.Minute)
		s.submitBurst(5, newSleepTask(ms))
		s.assertFinding(s.requireFindingsAfter(time.Minute, "paused")[0], note, "paused for 6 min, with 5 tasks")
		s.assertFinding(s.requireFindingsAfter(25*time.Minute, "paused")[0], warning, "paused for 31 min")
		s.submitAtRate(20*time.Second, 50, newSleepTask(ms))
		s.assertFinding(s.requireFindingsAfter(20*time.Second, "paused")[0], critical, "rejecting tasks")

		resumedAt := time.Now()
		s.pool.Resume()
		s.assertInterval(s.requireFindingsAfter(5*time.Second, "paused")[0], pausedAt, resumedAt) // and no overload
	})
}

func TestFindings_SubmitsToClosedPool(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool()
		_ = s.pool.Close() // fails only when a task calls it
		s.submitAtRate(3*time.Second, 10, waitForCancel, executor.Named("racing"))
		s.requireFindingsAfter(time.Minute)

		for range maxTerminatedPools { // which evict it
			_ = newPool(s.t, s.view, "other").Close()
		}
		startTime := time.Now()
		s.submitAtRate(time.Minute, 1, waitForCancel, executor.Named("resize"))
		f := s.requireFindingsAfter(30*time.Second, "closed")[0]
		s.assertFinding(f, warning, "Closed, but still in use", "The latest was “resize”")
		s.assertInterval(f, startTime, time.Time{})
		s.assertInterval(s.requireFindingsAfter(5*time.Minute, "closed")[0], startTime, startTime.Add(time.Minute))
	})
}

func TestFindings_ActiveProblemPrecedesEndedOne(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(smallPool...)
		s.submitBurst(200, newSleepTask(ms))
		time.Sleep(time.Minute)
		s.submitBurst(1, returnError)
		s.requireFindingsAfter(time.Second, "lost-errors", "overload")
		s.requireFindingsAfter(time.Minute, "overload", "lost-errors")
	})
}

func TestFindings_DoNotEscapeNames(t *testing.T) {
	runScenario(t, func(s *scenario) {
		const name = "نامه\u200cها 👩\u200d💻 \"x\""
		s.startPool()
		s.submitBurst(1, returnError, executor.Named(name))
		s.assertFinding(s.requireFindingsAfter(time.Second, "lost-errors")[0], warning, "“"+name+"”")
	})
}

func TestFormat_RoundsNumbers(t *testing.T) {
	for actual, expected := range map[string]string{
		formatNumber(0.004): "0.004", formatNumber(2.345): "2.3", formatNumber(9.99): "10", formatNumber(1234567.8): "1,234,568",
		formatDuration(90 * time.Second): "1.5 min", formatDuration(0): "0 µs", formatPercent(0.001): "under 1%", formatPercent(1.2): "100%",
	} {
		if actual != expected {
			t.Errorf("formatted as %q, expected %q", actual, expected)
		}
	}
}
