package executor_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

// countLogLines returns the number of non-summary lines, and the sum of the summaries' counts.
func countLogLines(logs *logtest.Recorder) (fullCount, suppressedCount int) {
	for _, line := range logs.Lines() {
		count, isSummary := line["suppressed"].(float64)
		if !isSummary {
			fullCount++
		}
		suppressedCount += int(count)
	}
	return fullCount, suppressedCount
}

func getLoggedReasons(logs *logtest.Recorder) (reasons []string) {
	for _, line := range logs.Lines() {
		reasons = append(reasons, line.String("reason"))
	}
	return reasons
}

func TestDefaultLog_ReportsUnhandledPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPoolWithDefaultLog(t)
		logs := logtest.Default(t) // the default logger may be set after the pool is created
		require.NoError(t, p.Execute(bg, toTask(panicJob), executor.Named("render")))
		synctest.Wait()
		lines := logs.Lines()
		if len(lines) != 1 || lines[0].String("pool") != "test" || lines[0].String("task") != "render" ||
			!strings.Contains(lines[0].String("error"), "test panic") || !strings.Contains(lines[0].String("stack"), "executor_test.panicJob") {
			t.Errorf("logged %+v", lines)
		}
	})
}

// triggerLoggedEvents causes one of every event that the default log reports, and some that it
// does not.
func triggerLoggedEvents(t *testing.T, opts ...executor.Option) {
	p := newPoolWithDefaultLog(t, fixedPoolOptions(1, 1, executor.Abort, opts...)...)
	<-submitJob(t, p, returnOne).Done()
	_, err := submitJob(t, p, returnError).Get(bg)
	checkErrorIs(t, err, errTest)
	require.NoError(t, p.Execute(bg, fail)) // unhandled
	synctest.Wait()
	submitJob(t, p, returnError) // unread
	synctest.Sleep(time.Minute)

	occupyWorkers(t, p, 1)
	submitJob(t, p, returnOne).Cancel()
	checkErrorIs(t, p.Execute(newCanceledContext(), succeed, executor.Attached()), newCanceledContext().Err())
	require.NoError(t, p.Go(noop))
	checkErrorIs(t, p.Go(noop), executor.ErrFull) // full
	for _, policy := range []executor.Policy{executor.Discard, executor.DiscardOldest} {
		require.NoError(t, p.Tune(executor.WithQueue(1, policy)))
		require.NoError(t, p.Go(noop)) // discarded, evicted
	}
	p.ShutdownNow()                                 // stopped
	checkErrorIs(t, p.Go(noop), executor.ErrClosed) // closed
}

func TestDefaultLog_ReportsEachEventOnce(t *testing.T) {
	for name, opts := range map[string][]executor.Option{
		"without a plugin": nil, "with a plugin": {executor.WithHooks(newHooksForAllEvents(func(event) {}))},
	} {
		runSynctest(t, name, func(t *testing.T) {
			logs := logtest.Default(t)
			triggerLoggedEvents(t, opts...)
			checkSlice(t, "logged", getLoggedReasons(logs), "unhandled", "unread", "full", "discarded", "evicted", "stopped", "closed")
		})
	}
}

func TestDefaultLog_IsDisabledByLoggingPlugin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := logtest.Default(t)
		triggerLoggedEvents(t, withoutDefaultLog)
		checkSlice(t, "logged", getLoggedReasons(logs))
	})
}

func TestDefaultLog_NamesRejectedTaskAndRunningTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := logtest.Default(t)
		p := newPoolWithDefaultLog(t, fixedPoolOptions(1, 0, executor.Abort)...)
		submitJob(t, p, returnAfter(time.Minute, 0, nil), executor.Named("slow"))
		synctest.Wait()
		checkErrorIs(t, p.Execute(bg, succeed, executor.Named("rejected")), executor.ErrFull)
		if lines := logs.Lines(); len(lines) != 1 || lines[0].String("task") != "rejected" || !strings.Contains(lines[0].String("held_by"), "slow") {
			t.Errorf("logged %+v", lines)
		}
	})
}

func TestDefaultLog_SummaryCountsSuppressedLinesExactly(t *testing.T) {
	for name, flushSummary := range map[string]func(*testing.T, *executor.Pool){
		"after the window": func(*testing.T, *executor.Pool) { synctest.Sleep(time.Minute) },
		"at Close":         func(t *testing.T, p *executor.Pool) { require.NoError(t, p.Close()) },
		"when Shutdown times out": func(t *testing.T, p *executor.Pool) {
			occupyWorkers(t, p, 1)
			checkErrorIs(t, p.Shutdown(newCanceledContext()), newCanceledContext().Err())
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			logs := logtest.Default(t)
			p := newPoolWithDefaultLog(t)
			for i := range 1000 {
				require.NoError(t, p.Execute(bg, toTask(returnAfter(0, 0, fmt.Errorf("error %d", i)))))
			}
			synctest.Wait()
			initialCount, _ := countLogLines(logs)
			if initialCount == 0 || initialCount > 100 {
				t.Errorf("%d lines were written before the summary", initialCount)
			}
			flushSummary(t, p)
			fullCount, suppressedCount := countLogLines(logs)
			checkSlice(t, "full lines, suppressed", []int{fullCount, suppressedCount}, initialCount, 1000-initialCount)
		})
	}
}

func TestDefaultLog_LimitsEachKindSeparately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := logtest.Default(t)
		p := newPoolWithDefaultLog(t, fixedPoolOptions(1, 0, executor.Abort)...)
		release := occupyWorkers(t, p, 1)
		for range 1000 {
			checkErrorIs(t, p.Go(noop), executor.ErrFull)
		}
		release()
		require.NoError(t, p.Execute(bg, fail))
		synctest.Wait()
		lines := logs.Lines()
		checkEqual(t, "last line", lines[len(lines)-1].String("error"), errTest.Error())
	})
}

func TestDefaultLog_ReportsDeadlineInQueueAsExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, logs := newPoolWithDefaultLog(t, executor.Single()), logtest.Default(t)
		occupyWorkers(t, p, 1)
		_, err := executor.Invoke(newTimeoutContext(t, time.Second), p, failIfCalled(t))
		checkErrorIs(t, err, executor.ErrDropped, context.DeadlineExceeded)

		// Neither of these indicates overload.
		_, err = executor.Schedule(newTimeoutContext(t, time.Second), p, time.Hour, failIfCalled(t), executor.Attached())
		require.NoError(t, err)
		_, err = p.Repeat(newTimeoutContext(t, time.Second), executor.FixedRate(0, time.Hour), toTask(failIfCalled(t)))
		require.NoError(t, err)
		synctest.Sleep(time.Second)

		droppedBy := p.Stats().DroppedBy
		checkSlice(t, "expired, canceled", []uint64{droppedBy.Expired, droppedBy.Canceled}, 1, 2)
		checkSlice(t, "logged", getLoggedReasons(logs), "expired")
	})
}

func TestDefaultLog_SummarizesAfterTermination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, logs := newPoolWithDefaultLog(t), logtest.Default(t)
		require.NoError(t, p.Close())
		for range 50 {
			checkErrorIs(t, p.Go(noop), executor.ErrClosed)
		}
		synctest.Sleep(10 * time.Second)
		fullCount, suppressedCount := countLogLines(logs)
		checkSlice(t, "full, suppressed", []int{fullCount, suppressedCount}, 10, 40)
	})
}
