package executor_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func doubleItem(_ context.Context, n int) (int, error) { return 2 * n, nil }

func TestMap_KeepsInputOrderAndContinuesAfterError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startTime := time.Now()
		results := executor.Map(bg, newPool(t, executor.Fixed(4)), rangeInts(4), func(_ context.Context, n int) (int, error) {
			time.Sleep(time.Duration(4-n) * time.Second)
			if n == 2 {
				return n, errTest
			}
			return n, nil
		})
		var values []int
		var errs []error
		for v, err := range results {
			values, errs = append(values, v), append(errs, err)
		}
		checkSlice(t, "values", values, 0, 1, 2, 3)
		checkSlice(t, "errors", errs, nil, nil, errTest, nil)
		checkEqual(t, "elapsed", time.Since(startTime), 4*time.Second)
	})
}

func TestMap_IsLazy(t *testing.T) {
	p := newPool(t)
	results := executor.Map(bg, p, rangeInts(3), doubleItem)
	checkEqual(t, "Submitted", p.Stats().Submitted, 0)
	for range 2 {
		sum := 0
		for v, err := range results {
			require.NoError(t, err)
			sum += v
		}
		checkEqual(t, "sum", sum, 6)
	}
}

func TestMap_BoundsReadAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(4, executor.Unbounded, executor.Block)...)
		for _, err := range executor.Map(bg, p, rangeInts(1_000_000), func(_ context.Context, n int) (int, error) {
			if n == 0 {
				time.Sleep(time.Hour)
			}
			return n, nil
		}) {
			require.NoError(t, err)
			break
		}
		checkEqual(t, "items read while the first ran", p.Stats().Submitted, 2*4+256)
	})
}

func TestMap_CancelsTasksWhenLoopEnds(t *testing.T) {
	for _, exitKind := range []string{"break", "panic"} {
		runSynctest(t, exitKind, func(t *testing.T) {
			p := newPool(t, executor.Fixed(4))
			func() {
				defer func() { checkEqual(t, "panicked", recover() != nil, exitKind == "panic") }()
				for _, err := range executor.Map(bg, p, rangeInts(math.MaxInt), func(ctx context.Context, n int) (int, error) {
					defer time.Sleep(time.Second)
					if n == 0 {
						return 0, nil
					}
					return waitForCancel(ctx)
				}) {
					require.NoError(t, err)
					if exitKind == "panic" {
						panic("in the loop")
					}
					break
				}
			}()
			checkEqual(t, "unfinished", countUnfinished(p.Stats()), 0)
			require.NoError(t, p.Close())
			checkEqual(t, "Lost", p.Stats().Lost, 0)
		})
	}
}

func TestMap_UnyieldedErrorIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(2))
		for _, err := range executor.Map(bg, p, rangeInts(2), func(_ context.Context, n int) (int, error) {
			if n == 1 {
				return 0, errTest
			}
			time.Sleep(time.Second)
			return 0, nil
		}) {
			require.NoError(t, err)
			break
		}
		require.NoError(t, p.Close())
		checkEqual(t, "lost error", rec.requireSingleEvent(t, "Lost").err, errTest)
	})
}

func TestMap_InfiniteInputEndsWithContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last error
		n := 0
		for _, last = range executor.Map(newTimeoutContext(t, time.Second), newPool(t), rangeInts(math.MaxInt), func(ctx context.Context, _ int) (int, error) {
			return waitForCancel(ctx)
		}) {
			if n++; n > 10_000 {
				t.Fatal("Map continues to read after its context has ended")
			}
		}
		checkErrorIs(t, last, context.DeadlineExceeded)
	})
}

func TestMap_UsesBoundedMemory(t *testing.T) {
	itemCount := scaleCount(1_000_000)
	before := measureLiveBytes()
	var peak int64
	index := 0
	for v, err := range executor.Map(bg, newPool(t), rangeInts(itemCount), doubleItem) {
		if err != nil || v != 2*index {
			t.Fatalf("item %d returned %d, %v", index, v, err)
		}
		if index++; index%(itemCount/10) == 0 {
			peak = max(peak, measureLiveBytes()-before)
		}
	}
	checkEqual(t, "items", index, itemCount)
	t.Logf("%d items retained at most %d bytes", itemCount, peak)
	if peak > 1<<20 {
		t.Errorf("Map retained %d bytes", peak)
	}
}

func TestMap_ShutdownTimeoutReportsUnyieldedErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(2))
		batch := startAsync(func() error { return batches["Map"](bg, p, []job{returnAfter(time.Hour, 0, nil), returnError}) })
		checkErrorIs(t, p.Shutdown(newTimeoutContext(t, time.Second)), context.DeadlineExceeded)
		rec.checkEvents(t, "Lost", "unread")
		checkErrorIs(t, <-batch, errTest)
	})
}

func TestMap_GrowsThePoolAtItsReadAhead(t *testing.T) {
	for _, c := range []struct{ itemCount, maxWorkers, queueSize int }{{5000, 16, 1000}, {5000, 160, 10_000}, {5000, 16, 10}} {
		forEachTraffic(t, fmt.Sprintf("%+v", c), func(t *testing.T, addTraffic func(*executor.Pool)) {
			p := newPool(t, executor.WithWorkers(2, c.maxWorkers), executor.WithQueue(c.queueSize, executor.Block))
			addTraffic(p)
			checkEqual(t, "peak concurrency", measureConcurrency(t, p, batches["Map"], c.itemCount), c.maxWorkers)
		})
	}
}
