package promx_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/promx"
)

func TestNew_ExportsEverySeriesFromStart(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	defer newPool(t, "p", promx.New(reg), executor.WithWorkers(2, 4), executor.WithQueue(9, executor.Abort)).Close()

	expected := values{"workers_core{pool=p}": 2, "workers_max{pool=p}": 4, "queue_capacity{pool=p}": 9}
	for pattern, substitutions := range map[string]string{
		"*{pool=p}": `tasks_submitted_total saturations_total ticks_skipped_total workers_started_total
			task_wait_seconds task_run_seconds queue_length submitters_blocked tasks_running tasks_delayed
			tasks_stuck oldest_queued_seconds oldest_running_seconds tasks_retried_total tasks_late_total paused deadlocked`,
		"tasks_waiting{pool=p,reason=*}":          "worker key pace pause backoff",
		"tasks_completed_total{outcome=*,pool=p}": "success error panic timeout canceled",
		"tasks_rejected_total{pool=p,reason=*}":   "full closed canceled",
		"tasks_dropped_total{pool=p,reason=*}":    "discarded evicted expired shed canceled limiter stopped",
		"errors_lost_total{pool=p,reason=*}":      "unhandled unread shadowed",
		"workers_stopped_total{pool=p,reason=*}":  "idle resized shutdown exited done",
		"workers{pool=p,state=*}":                 "busy idle",
	} {
		for substitution := range strings.FieldsSeq(substitutions) {
			expected[strings.Replace(pattern, "*", substitution, 1)] = 0
		}
	}
	actual := gatherMetrics(t, reg)
	const uptime = "uptime_seconds{pool=p}"
	if expected[uptime] = actual[uptime].GetGauge().GetValue(); expected[uptime] <= 0 {
		t.Error("the uptime is not positive")
	}
	actual.checkValues(t, expected)
	if len(actual) != len(expected) {
		t.Errorf("%d series, expected %d", len(actual), len(expected))
	}
}

func TestMetrics_PassLinterAndAreDocumented(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	defer newPool(t, "p", promx.New(reg, promx.WithTaskLabel(1))).Close()
	if problems, err := testutil.GatherAndLint(reg); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	doc, err := os.ReadFile("../docs/promx.md")
	require.NoError(t, err)
	for key := range gatherMetrics(t, reg) {
		if name, _, _ := strings.Cut(key, "{"); !strings.Contains(string(doc), "`executor_"+name+"`") {
			t.Errorf("docs/promx.md lacks executor_%s", name)
		}
	}
}

func TestMetrics_CountEveryOutcomeAndMeasureEveryRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, reg := t.Context(), prometheus.NewPedanticRegistry()
		pool := newPool(t, "p", promx.New(reg), executor.WithWorkers(1, 1), executor.WithQueue(1, executor.Abort))
		waitForCancel := func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }

		runTask(ctx, t, pool, noopTask)
		runTask(ctx, t, pool, func(context.Context) error { return errors.New("test error") })
		runTask(ctx, t, pool, func(context.Context) error { panic("test panic") })
		runTask(ctx, t, pool, func(context.Context) error { runtime.Goexit(); return nil })
		_, err := executor.Submit(ctx, pool, waitForCancel, executor.Timeout(time.Second))
		require.NoError(t, errors.Join(err, pool.Wait(ctx)))

		running, err := executor.Submit(ctx, pool, waitForCancel)
		require.NoError(t, err)
		queued, err := executor.Submit(ctx, pool, waitForCancel)
		require.NoError(t, err)
		_ = pool.Execute(ctx, noopTask) // full
		synctest.Wait()
		queued.Cancel()
		running.Cancel()
		require.NoError(t, pool.Close())
		_ = pool.Execute(ctx, noopTask) // closed

		gatherMetrics(t, reg).checkValues(t, values{
			"tasks_submitted_total{pool=p}":                  9,
			"tasks_completed_total{outcome=success,pool=p}":  1,
			"tasks_completed_total{outcome=error,pool=p}":    1,
			"tasks_completed_total{outcome=panic,pool=p}":    2,
			"tasks_completed_total{outcome=timeout,pool=p}":  1,
			"tasks_completed_total{outcome=canceled,pool=p}": 1,
			"tasks_rejected_total{pool=p,reason=full}":       1,
			"tasks_rejected_total{pool=p,reason=closed}":     1,
			"tasks_dropped_total{pool=p,reason=canceled}":    1,
			"saturations_total{pool=p}":                      1,
			"errors_lost_total{pool=p,reason=unhandled}":     3,
			"errors_lost_total{pool=p,reason=unread}":        1,
			"workers_started_total{pool=p}":                  2,
			"workers_stopped_total{pool=p,reason=exited}":    1,
			"task_wait_seconds{pool=p}":                      6,
			"task_run_seconds{pool=p}":                       6,
		})
	})
}

func TestGauges_ReportStuckTaskWhileItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, reg := t.Context(), prometheus.NewPedanticRegistry()
		pool := newPool(t, "p", promx.New(reg),
			executor.WithWorkers(1, 1), executor.WithQueue(1, executor.Block), executor.WithStuckAfter(time.Minute))
		defer pool.Close()
		release := make(chan struct{})
		require.NoError(t, pool.Go(func() { <-release }))
		time.Sleep(time.Minute)
		require.NoError(t, pool.Execute(ctx, noopTask))
		go pool.Execute(ctx, noopTask) //nolint:errcheck // the counters below verify it
		_, err := executor.Schedule(ctx, pool, time.Hour, func(context.Context) (int, error) { return 0, nil })
		require.NoError(t, err)
		time.Sleep(time.Minute)

		gatherMetrics(t, reg).checkValues(t, values{
			"oldest_running_seconds{pool=p}": 120, "oldest_queued_seconds{pool=p}": 60,
			"tasks_stuck{pool=p}": 1, "tasks_running{pool=p}": 1, "tasks_delayed{pool=p}": 1,
			"queue_length{pool=p}": 1, "submitters_blocked{pool=p}": 1,
			"workers{pool=p,state=busy}": 1, "workers{pool=p,state=idle}": 0,
			"task_run_seconds{pool=p}": 0,
		})
		close(release)
		synctest.Wait()
		gatherMetrics(t, reg).checkValues(t, values{
			"oldest_running_seconds{pool=p}": 0, "tasks_stuck{pool=p}": 0,
			"workers{pool=p,state=busy}": 0, "workers{pool=p,state=idle}": 1,
			"task_run_seconds{pool=p}": 3,
		})
	})
}

func TestMetrics_CountSkippedTicks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewRegistry()
		pool := newPool(t, "p", promx.New(reg))
		defer pool.Close()
		_, err := pool.Repeat(t.Context(), executor.FixedRate(0, time.Second), func(context.Context) error {
			time.Sleep(3500 * time.Millisecond)
			return nil
		})
		require.NoError(t, err)
		time.Sleep(3700 * time.Millisecond)
		gatherMetrics(t, reg).checkValues(t, values{"ticks_skipped_total{pool=p}": 3, "tasks_delayed{pool=p}": 1})
	})
}

func TestQueueCapacity_ReflectsTuneAndIsInfiniteWhenUnbounded(t *testing.T) {
	reg := prometheus.NewRegistry()
	pool := newPool(t, "p", promx.New(reg), executor.WithQueue(executor.Unbounded, executor.Block))
	defer pool.Close()
	gatherMetrics(t, reg).checkValues(t, values{"queue_capacity{pool=p}": math.Inf(1)})
	require.NoError(t, pool.Tune(executor.WithQueue(5, executor.Block)))
	gatherMetrics(t, reg).checkValues(t, values{"queue_capacity{pool=p}": 5})
}

func TestWrap_OmitsWorkerAndCapacitySeries(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	pool, err := executor.Wrap("p", func(f func()) error { go f(); return nil }, executor.WithHooks(promx.New(reg)))
	require.NoError(t, err)
	runTask(t.Context(), t, pool, noopTask)
	for range 2 { // open, then closed
		s := gatherMetrics(t, reg)
		s.checkValues(t, values{"tasks_submitted_total{pool=p}": 1, "task_run_seconds{pool=p}": 1, "tasks_running{pool=p}": 0})
		for key := range s {
			if strings.HasPrefix(key, "workers") || strings.HasPrefix(key, "queue_capacity") || strings.HasPrefix(key, "submitters") {
				t.Errorf("%s is present", key)
			}
		}
		require.NoError(t, pool.Close())
	}
}

func newSleepTask(d time.Duration) executor.Task {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func TestHistograms_DefaultBucketsSpanMicrosecondsToMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewRegistry()
		pool := newPool(t, "p", promx.New(reg))
		defer pool.Close()
		for _, d := range []time.Duration{50 * time.Microsecond, 100 * time.Millisecond, time.Minute} {
			runTask(t.Context(), t, pool, newSleepTask(d))
		}
		h := gatherMetrics(t, reg)["task_run_seconds{pool=p}"].Histogram
		var cumulativeCounts []uint64
		for _, b := range h.Bucket {
			cumulativeCounts = append(cumulativeCounts, b.GetCumulativeCount())
		}
		if cumulativeCounts = slices.Compact(cumulativeCounts); !slices.Equal(cumulativeCounts, []uint64{0, 1, 2, 3}) {
			t.Errorf("the finite buckets count %v", cumulativeCounts)
		}
		if len(h.PositiveSpan) != 3 {
			t.Errorf("native buckets: %v", h.PositiveSpan)
		}
	})
}

func TestExemplar_LinksBucketToSampledTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewPedanticRegistry()
		pool := newPool(t, "p", promx.New(reg, promx.WithBuckets(1, 10)))
		defer pool.Close()
		checkExemplar := func(le, id string) {
			t.Helper()
			req, resp := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
			req.Header.Set("Accept", "application/openmetrics-text; version=1.0.0")
			promhttp.HandlerFor(reg, promhttp.HandlerOpts{EnableOpenMetrics: true}).ServeHTTP(resp, req)
			_, line, _ := strings.Cut(resp.Body.String(), `run_seconds_bucket{pool="p",le="`+le+`"}`)
			line, _, _ = strings.Cut(line, "\n")
			if !strings.Contains(line, `trace_id="`+id) || !strings.Contains(line, `span_id="`+id) {
				t.Errorf("bucket %s: the line is %q, expected trace %s", le, line, id)
			}
		}

		runTask(newTracedContext(1, 0), t, pool, newSleepTask(5*time.Second))
		runTask(newTracedContext(2, trace.FlagsSampled), t, pool, noopTask)
		runTask(newTracedContext(3, trace.FlagsSampled), t, pool, newSleepTask(5*time.Second))
		runTask(newTracedContext(4, trace.FlagsSampled), t, pool, newSleepTask(time.Hour))
		checkExemplar("1.0", "02")
		checkExemplar("10.0", "03")
		checkExemplar("+Inf", "04")

		runTask(newTracedContext(5, trace.FlagsSampled), t, pool, newSleepTask(5*time.Second))
		checkExemplar("10.0", "05")
		if native := gatherMetrics(t, reg)["task_run_seconds{pool=p}"].Histogram.Exemplars; len(native) != 3 {
			t.Errorf("the native histogram's exemplars: %v", native)
		}
	})
}

func TestOptions_ApplyToSeries(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	pool := newPool(t, "p", promx.New(reg, promx.WithNamespace("shop"), promx.WithTaskLabel(2),
		promx.WithConstLabels(prometheus.Labels{"az": "a"}), promx.WithBuckets(1, 2, math.Inf(1))))
	defer pool.Close()
	for _, name := range []string{"a", "", "b", "c", "a"} {
		runTask(t.Context(), t, pool, noopTask, executor.Named(name))
	}
	s := gatherMetrics(t, reg)
	s.checkValues(t, values{
		"shop_executor_tasks_submitted_total{az=a,pool=p}":                      5,
		"shop_executor_task_run_seconds{az=a,pool=p,task=a}":                    2,
		"shop_executor_task_wait_seconds{az=a,pool=p,task=promx_test.noopTask}": 1,
		"shop_executor_task_run_seconds{az=a,pool=p,task=_OTHER}":               2,
	})
	if b := s["shop_executor_task_run_seconds{az=a,pool=p,task=a}"].GetHistogram().GetBucket(); len(b) != 2 {
		t.Errorf("buckets: %v", b)
	}
}

func TestNew_InvalidSetupReturnsDescriptiveError(t *testing.T) {
	emptyRegistry, populatedRegistry := prometheus.NewRegistry(), prometheus.NewRegistry()
	promx.New(populatedRegistry)
	for _, c := range []struct {
		expected string
		plugin   hooks.Plugin
	}{
		{"Registerer is nil", promx.New(nil)},
		{"WithBuckets", promx.New(emptyRegistry, promx.WithBuckets())},
		{"bound 2 is 1", promx.New(emptyRegistry, promx.WithBuckets(1, 1))},
		{"bound 1 is NaN", promx.New(emptyRegistry, promx.WithBuckets(math.NaN()))},
		{"bound 1 is -1", promx.New(emptyRegistry, promx.WithBuckets(-1))},
		{"WithTaskLabel(0)", promx.New(emptyRegistry, promx.WithTaskLabel(0))},
		{"WithMaxPoolNames(0)", promx.New(emptyRegistry, promx.WithMaxPoolNames(0))},
		{`"le"`, promx.New(emptyRegistry, promx.WithConstLabels(prometheus.Labels{"le": "x"}))},
		{"UTF-8", promx.New(emptyRegistry, promx.WithConstLabels(prometheus.Labels{"az": "\xff"}))},
		{"metric name", promx.New(emptyRegistry, promx.WithNamespace("\xff"))},
		{"other buckets", promx.New(populatedRegistry, promx.WithBuckets(1))},
		{"label names", promx.New(populatedRegistry, promx.WithTaskLabel(1))},
	} {
		if _, err := executor.New("p", executor.WithHooks(c.plugin)); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("New returned %v, expected an error with %q", err, c.expected)
		}
	}
}
