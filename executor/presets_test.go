package executor_test

import (
	"encoding/json"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestPresets_BoundConcurrencyAndRunEveryTask(t *testing.T) {
	for name, c := range map[string]struct {
		preset executor.Option
		limit  int
	}{
		"Fixed": {executor.Fixed(3), 3}, "Single": {executor.Single(), 1},
		"Cached": {executor.Cached(5), 5}, "PerTask": {executor.PerTask(7), 7},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, c.preset)
			var running concurrencyTracker
			for range 1500 {
				require.NoError(t, p.Go(running.sleepOneSecond))
			}
			require.NoError(t, p.Close())
			s := p.Stats()
			checkEqual(t, "peak concurrency", running.getPeak(), c.limit)
			checkEqual(t, "Succeeded", s.Succeeded, 1500)
			checkEqual(t, "the producer was blocked", s.Saturated > 0, true)
		})
	}
}

func TestSingle_KeepsOrderBeyondQueueCapacity(t *testing.T) {
	p := newPool(t, executor.Single())
	var order []int
	for i := range 10_000 {
		require.NoError(t, p.Go(func() { order = append(order, i) }))
	}
	require.NoError(t, p.Close())
	checkEqual(t, "in order", slices.Equal(order, slices.Collect(rangeInts(10_000))), true)
}

func TestCached_ReusesWorkersAndShrinksToZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Cached(100))
		occupyWorkers(t, p, 10)()
		occupyWorkers(t, p, 10)()
		checkEqual(t, "Started", p.Stats().Started, 10)
		synctest.Sleep(time.Minute)
		checkLoad(t, p, 0, 0, 0)
	})
}

func TestPerTask_StartsNewGoroutineForEachTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.PerTask(2))
		var ids syncSlice[string]
		for range 20 {
			require.NoError(t, p.Go(func() {
				ids.add(getGoroutineID())
				time.Sleep(time.Second)
			}))
		}
		require.NoError(t, p.Wait(bg))
		synctest.Wait()
		checkEqual(t, "goroutines", len(slices.Compact(slices.Sorted(slices.Values(ids.snapshot())))), 20)
		checkLoad(t, p, 0, 0, 0)
		checkEqual(t, "done", p.Stats().StoppedBy.Done, 20)
	})
}

func TestSizing_FollowsGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	checkEqual(t, "CPUBound", executor.CPUBound(), 4)
	checkEqual(t, "no wait", executor.IOBound(0, time.Second), 4)
	checkEqual(t, "wait ratio of 9", executor.IOBound(90*time.Millisecond, 10*time.Millisecond), 40)
	checkEqual(t, "wait ratio of 0.5", executor.IOBound(time.Second, 2*time.Second), 6)
	checkEqual(t, "rounded up", executor.IOBound(1, time.Second), 5)
	checkEqual(t, "maximum", executor.IOBound(math.MaxInt64, 1), math.MaxInt32)
	for _, c := range [][2]time.Duration{{time.Second, 0}, {0, 0}, {-time.Second, 1}, {1, -1}} {
		if _, err := executor.New("test", executor.Fixed(executor.IOBound(c[0], c[1]))); err == nil {
			t.Errorf("IOBound(%v, %v) returned a size that New accepts", c[0], c[1])
		}
	}
}

func TestPerTask_RunsQueuedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.PerTask(1), executor.WithQueue(2, executor.Block))
		release := occupyWorkers(t, p, 3)
		checkLoad(t, p, 1, 1, 2)
		release()
		checkLoad(t, p, 0, 0, 0)
	})
}

func TestPresets_KeepAnExplicitQueue(t *testing.T) {
	var config executor.Config
	require.NoError(t, json.Unmarshal([]byte(`{"queue": 16, "policy": "abort"}`), &config))
	for presetName, preset := range map[string]executor.Option{
		"Fixed": executor.Fixed(8), "Single": executor.Single(), "Cached": executor.Cached(8), "PerTask": executor.PerTask(8),
	} {
		for queueName, queue := range map[string]executor.Option{"WithQueue": executor.WithQueue(16, executor.Abort), "WithConfig": executor.WithConfig(config)} {
			runSynctest(t, presetName+"/"+queueName, func(t *testing.T) {
				tunedLater := newPool(t, queue)
				require.NoError(t, tunedLater.Tune(preset))
				tunedInOneCall := newPool(t)
				require.NoError(t, tunedInOneCall.Tune(queue, preset))
				for order, p := range map[string]*executor.Pool{
					"queue, preset": newPool(t, queue, preset), "preset, queue": newPool(t, preset, queue),
					"queue, Tune(preset)": tunedLater, "Tune(queue, preset)": tunedInOneCall,
				} {
					s := p.Stats().Settings
					checkEqual(t, order+": QueueSize", s.QueueSize, 16)
					checkEqual(t, order+": Policy", executor.Policy(s.Policy), executor.Abort)
					occupyWorkers(t, p, s.Max+16)
					checkErrorIs(t, p.Execute(newTimeoutContext(t, time.Second), succeed), executor.ErrFull)
				}
			})
		}
	}
}

func TestCached_GrowsForATaskThatBecomesRunnableLater(t *testing.T) {
	for name, c := range map[string]struct {
		task executor.Task
		opt  executor.TaskOption
	}{
		"a token":    {succeed, executor.Paced(limiterFunc(newSleepTask(time.Second)))},
		"an attempt": {failOnce(time.Second, succeed), withAttempts(2, 0)},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Cached(4))
			f := submitJob(t, p, toJob(c.task), c.opt)
			synctest.Wait()
			occupyWorkers(t, p, 1)
			synctest.Sleep(time.Second)
			require.NoError(t, requireResolved(t, f))
		})
	}
}
