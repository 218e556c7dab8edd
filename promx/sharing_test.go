package promx_test

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/promx"
)

func TestNew_PoolsShareRegistry(t *testing.T) {
	unwrapped, wrapped := prometheus.NewPedanticRegistry(), prometheus.NewPedanticRegistry()
	for prefix, reg := range map[string]struct {
		prometheus.Registerer
		prometheus.Gatherer
	}{"": {unwrapped, unwrapped}, "x_executor_": {prometheus.WrapRegistererWithPrefix("x_", wrapped), wrapped}} {
		var last *executor.Pool
		for _, name := range []string{"a", "b", "a"} {
			last = newPool(t, name, promx.New(reg.Registerer), executor.Fixed(3))
			defer last.Close()
			runTask(t.Context(), t, last, noopTask)
		}
		expected := values{
			prefix + "tasks_submitted_total{pool=a}": 2, prefix + "task_run_seconds{pool=a}": 2,
			prefix + "tasks_submitted_total{pool=b}": 1, prefix + "workers_max{pool=a}": 6,
		}
		gatherMetrics(t, reg).checkValues(t, expected)
		require.NoError(t, last.Close())
		expected[prefix+"workers_max{pool=a}"] = 3
		gatherMetrics(t, reg).checkValues(t, expected)
	}
}

func TestCollect_SanitizesUnusualNames(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	plugin := promx.New(reg, promx.WithTaskLabel(100))
	longName := strings.Repeat("é", 1<<19)
	names := []string{"a\xff", "a\xfe", "a\uFFFD", "line\nbreak", `"} 1\`, "\x00", longName + "1", longName + "2", "_OTHER"}
	for _, name := range names {
		pool := newPool(t, name, plugin)
		defer pool.Close()
		for _, task := range names {
			runTask(t.Context(), t, pool, noopTask, executor.Named(task))
		}
	}
	gatherMetrics(t, reg).checkValues(t, values{"task_run_seconds{pool=a\uFFFD,task=a\uFFFD}": 9})

	families, err := reg.Gather()
	require.NoError(t, err)
	var text bytes.Buffer
	for _, f := range families {
		_, err := expfmt.MetricFamilyToText(&text, f)
		require.NoError(t, err)
	}
	for line := range bytes.Lines(text.Bytes()) {
		if len(line) > 400 {
			t.Fatalf("a line has %d bytes, expected at most 400", len(line))
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	_, err = parser.TextToMetricFamilies(&text)
	require.NoError(t, err)
}

func TestCounters_AreExactAndMonotonicDuringClose(t *testing.T) {
	reg := prometheus.NewRegistry()
	plugin := promx.New(reg)
	var submitCount, rejected atomic.Int64
	previous := scrape{}
	for range 100 {
		pool := newPool(t, "p", plugin, executor.WithWorkers(1, 1), executor.WithQueue(1, executor.Block))
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for remainingCount := 20; remainingCount > 0; {
					submitCount.Add(1)
					if pool.Go(runtime.Gosched) != nil {
						rejected.Add(1)
						remainingCount--
					}
				}
			})
		}
		wg.Go(func() { pool.Close() })
		for range 3 {
			current := gatherMetrics(t, reg)
			for key, m := range previous {
				if m.Gauge == nil && getValue(current[key]) < getValue(m) {
					t.Errorf("%s decreased from %v to %v", key, getValue(m), getValue(current[key]))
				}
			}
			previous = current
		}
		wg.Wait()
	}
	gatherMetrics(t, reg).checkValues(t, values{
		"tasks_submitted_total{pool=p}":              float64(submitCount.Load()),
		"tasks_rejected_total{pool=p,reason=closed}": float64(rejected.Load()),
		"task_run_seconds{pool=p}":                   float64(submitCount.Load() - rejected.Load()),
	})
}

func TestTerminated_ReleasesPool(t *testing.T) {
	reg := prometheus.NewRegistry()
	pool := newPool(t, "p", promx.New(reg))
	require.NoError(t, pool.Close())
	_ = pool.Go(func() {})
	pointer := weak.Make(pool)
	// The goroutine that terminated the pool may not have returned yet.
	for i := 0; pointer.Value() != nil; i++ {
		if i == 100 {
			t.Fatal("the pool is still reachable")
		}
		runtime.GC()
	}
	gatherMetrics(t, reg).checkValues(t, values{"tasks_rejected_total{pool=p,reason=closed}": 1})
}

func TestCollect_ShortLivedPoolsKeepHeapAndSeriesBounded(t *testing.T) {
	reg := prometheus.NewRegistry()
	plugin := promx.New(reg)
	createdCount, last := 0, map[string]float64{} // the last scraped count of each pool name
	createPools := func(targetCount int) (series int, heap int64) {
		for ; createdCount < targetCount; createdCount++ {
			name := fmt.Sprint("request-", createdCount%2*createdCount) // every other one is new
			pool := newPool(t, name, plugin, executor.WithQueue(1, executor.Block))
			require.NoError(t, pool.Execute(t.Context(), noopTask))
			require.NoError(t, pool.Close())
		}
		var submitted float64
		for key, m := range gatherMetrics(t, reg) {
			series++
			if strings.HasPrefix(key, "tasks_submitted_total") {
				last[key] = getValue(m)
			}
		}
		for _, n := range last {
			submitted += n
		}
		if submitted != float64(createdCount) {
			t.Errorf("the submitted counters sum to %v, expected %d", submitted, createdCount)
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		runtime.KeepAlive(reg)
		return series, int64(m.HeapAlloc)
	}
	series1, heap1 := createPools(1000)
	series2, heap2 := createPools(1000 + 20_000/sizeDivisor)
	if series2 != series1 || heap2-heap1 > 150_000 { // under 8 bytes per pool
		t.Errorf("from %d series and %d bytes to %d and %d, expected the same series and under 150000 more bytes", series1, heap1, series2, heap2)
	}
}

func TestWithMaxPoolNames_NamesOverLimitShareSeries(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	plugin := promx.New(reg, promx.WithMaxPoolNames(1))
	for _, name := range []string{"a", "b", "c", "a"} {
		defer newPool(t, name, plugin, executor.Fixed(1)).Close()
	}
	gatherMetrics(t, reg).checkValues(t, values{"workers_max{pool=a}": 2, "workers_max{pool=_OTHER}": 2})
}
