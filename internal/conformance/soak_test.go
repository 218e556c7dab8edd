package conformance

import (
	"context"
	"io"
	"log/slog"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
)

// The warm-up lasts until the maps in OpenTelemetry's SDK stop
// growing while pool names are added and removed.
const roundCount, warmUpRoundCount = 10, 5

// A resourceUsage is the memory, goroutines and metric series that the process retains.
type resourceUsage struct{ heapKiB, goroutineCount, seriesCount int }

// runSoak calls runRound in the caller's bubble, so that each resourceUsage is measured
// in a quiescent state, and checks that none exceeds that after the warm-up.
func runSoak(t *testing.T, m *telemetry, runRound func()) {
	var baseline, last resourceUsage
	for i := 1; i <= roundCount; i++ {
		runRound()
		synctest.Wait()
		last = resourceUsage{seriesCount: m.scrape(t).seriesCount, heapKiB: measureLiveHeapKiB(), goroutineCount: runtime.NumGoroutine()}
		noiseKiB := max(256, baseline.heapKiB/25) // the shards of each histogram depend on which workers have used it
		if i <= warmUpRoundCount {
			baseline = last
		} else if last.heapKiB > baseline.heapKiB+noiseKiB || last.goroutineCount > baseline.goroutineCount || last.seriesCount > baseline.seriesCount {
			t.Fatalf("%+v after round %d grew to %+v after round %d", baseline, warmUpRoundCount, last, i)
		}
	}
	t.Logf("%+v after round %d, %+v after round %d", baseline, warmUpRoundCount, last, roundCount)
}

func measureLiveHeapKiB() int {
	runtime.GC()
	runtime.GC() // a sync.Pool is emptied only by the second
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc >> 10)
}

// submitMixedTasks submits n tasks: mostly by Go, Execute and Submit, and one in 7 by any call.
// One in 101 has each of taskBehaviors in rotation.
func submitMixedTasks(ctx context.Context, t *testing.T, p *executor.Pool, totalCount int) {
	for i := range totalCount {
		k, behavior := submitKinds[i%3], "succeed"
		if i%7 == 0 {
			k = submitKinds[i/7%len(submitKinds)]
		}
		if k.isSeries {
			k = submitKinds[0]
		}
		if i%101 == 0 {
			behavior = taskBehaviors[i/101%len(taskBehaviors)]
		}
		s := submission{ctx: ctx, fn: func(ctx context.Context) error { return finishTask(ctx, behavior) }}
		switch i % 13 {
		case 0:
			s.opts = []executor.TaskOption{executor.Named("task " + strconv.Itoa(i))}
		case 1:
			s.opts = []executor.TaskOption{executor.Attached(), executor.Timeout(time.Hour)}
		}
		if k.waitsForResult {
			runConcurrently(1, func() { _, _, _ = k.submit(p, s) }) // the task may end its caller
			continue
		}
		f, _, err := k.submit(p, s)
		checkNoError(t, err)
		if f != nil && i%17 == 0 {
			f.Cancel()
		}
	}
}

func TestSoak_TasksLeakNothing(t *testing.T) {
	const submitterCount, idleInvokeCount = 4, 500
	totalCount := selectSize(80_000, 100_000_000)
	synctest.Test(t, func(t *testing.T) {
		m := newTelemetry(slog.NewJSONHandler(io.Discard, nil))
		p := newPool(t, executor.Fixed(8), executor.WithQueue(64, executor.Block), m.plugins)
		defer p.Close()
		ctx, span := m.tracers.Tracer("conformance").Start(t.Context(), "a request that outlives the tasks")
		// In submitMixedTasks a Cancel seldom finds its task running, and OpenTelemetry
		// has no series for that outcome until one does.
		cancelableCtx, cancel := context.WithCancel(ctx)
		checkNoError(t, p.Execute(cancelableCtx, func(ctx context.Context) error { cancel(); return ctx.Err() }, executor.Attached()))
		runSoak(t, m, func() {
			runConcurrently(submitterCount, func() { submitMixedTasks(ctx, t, p, totalCount/roundCount/submitterCount) })
			time.Sleep(time.Minute) // for unread failures and log summaries
			// Now that the workers are idle, these run on their callers.
			for i := range idleInvokeCount {
				runConcurrently(1, func() {
					_, _ = executor.Invoke(ctx, p, func(ctx context.Context) (int, error) { return 0, finishTask(ctx, taskBehaviors[i%len(taskBehaviors)]) })
				})
			}
			time.Sleep(time.Minute)
		})
		span.End()
		checkNoError(t, p.Close())
		s := p.Stats()
		m.checkMatchesStats(t, s)
		if expected := uint64(1 + totalCount + roundCount*idleInvokeCount); s.Submitted != expected {
			t.Errorf("%d tasks were submitted, expected %d", s.Submitted, expected)
		}
		t.Logf("%d succeeded, %d failed, %d were dropped and %d errors lost", s.Succeeded, s.Failed, s.Dropped, s.Lost)
	})
}

// Every pool has a name of its own, and every timer set when it is shut down.
func TestSoak_ShortLivedPoolsLeakNothing(t *testing.T) {
	totalCount := selectSize(1500, 100_000)
	synctest.Test(t, func(t *testing.T) {
		m := newTelemetry(slog.NewJSONHandler(io.Discard, nil))
		m.hasChangingNames = true
		var total hooks.Stats
		poolCount := 0
		runSoak(t, m, func() {
			for range totalCount / roundCount {
				poolCount++
				p, err := executor.New("pool "+strconv.Itoa(poolCount), executor.Fixed(2), executor.WithCoreTimeout(true), executor.WithMaxWait(time.Hour), m.plugins)
				if err != nil {
					t.Fatal(err)
				}
				_, err = p.Repeat(t.Context(), executor.FixedRate(time.Hour, time.Hour), failTask)
				checkNoError(t, err)
				for range 3 {
					_, err = executor.Submit(t.Context(), p, failFunction, executor.Attached())
					checkNoError(t, err)
				}
				checkNoError(t, p.Close())
				addTotals(&total, p.Stats())
			}
			time.Sleep(2 * time.Hour) // the runtime keeps a stopped timer until it sweeps past it
		})
		m.checkMatchesStats(t, total)
		if total.Lost != 3*uint64(totalCount) {
			t.Errorf("%d errors were lost, expected %d", total.Lost, 3*totalCount)
		}
	})
}

func failFunction(context.Context) (int, error) { return 0, errInjected }

func TestSoak_UnreadErrorsAreBoundedAndCounted(t *testing.T) {
	totalCount := selectSize(30_000, 1_000_000)
	synctest.Test(t, func(t *testing.T) {
		log := logtest.New(slog.LevelInfo)
		m := newTelemetry(log.Logger.Handler())
		p := newPool(t, executor.Fixed(4), executor.WithQueue(64, executor.Block), m.plugins)
		defer p.Close()
		runSoak(t, m, func() {
			for range totalCount / roundCount {
				_, err := executor.Submit(backgroundCtx, p, failFunction)
				checkNoError(t, err)
			}
			checkNoError(t, p.Wait(backgroundCtx))
			synctest.Sleep(time.Minute)
			if s := p.Stats(); s.Failed != s.Lost {
				t.Errorf("%d of %d failures are not reported", s.Failed-s.Lost, s.Failed)
			}
		})
		checkNoError(t, p.Close())
		m.checkMatchesStats(t, p.Stats())
		if counted, logged := p.Stats().LostBy.Unread, countLogged(log, hooks.ReasonUnread); counted != uint64(totalCount) || logged != totalCount {
			t.Errorf("%d were counted and %d logged, expected %d", counted, logged, totalCount)
		}
		t.Logf("%d log lines", len(log.Lines()))
	})
}
