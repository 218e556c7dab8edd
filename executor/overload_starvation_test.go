package executor_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestOverload_CanceledLongBatchDoesNotStarveOldestCall(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const runTime, maxWait = 10 * time.Millisecond, 4 * time.Second
		sleep := func(context.Context) error { time.Sleep(runTime); return nil }
		p := newPool(t, executor.Fixed(2), executor.WithQueue(8, executor.Block))
		ctx, stop := context.WithCancel(bg)
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for ctx.Err() == nil {
					startTime := time.Now()
					_ = p.InvokeTask(ctx, sleep) // which fails only after stop
					checkAtMost(t, "duration of a call", time.Since(startTime), maxWait)
				}
			})
		}
		mapCtx, cancelMap := context.WithCancel(bg)
		time.AfterFunc(10*time.Second, cancelMap)
		sleepForItem := func(ctx context.Context, _ int) (int, error) { return 0, sleep(ctx) }
		for _, err := range executor.Map(mapCtx, p, slices.Values(make([]int, 10_000)), sleepForItem) {
			if err != nil {
				checkErrorIs(t, err, context.Canceled)
			}
		}
		time.Sleep(10 * maxWait)
		stop()
		callers.Wait()
		require.NoError(t, p.Close())
	})
}

func TestOverload_SheddingDoesNotStarveKeys(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]executor.TaskOption{
		"plain":      executor.Named("call"),
		"OnComplete": executor.OnComplete(func(context.Context, error) {}),
	} {
		runSynctest(t, name, func(t *testing.T) {
			const callCount, keyCount = 4000, 4
			p := newPool(t, executor.Fixed(4))
			var callers sync.WaitGroup
			var keyedCount, unkeyedCount atomic.Int32
			for i := range callCount {
				time.Sleep(5 * time.Millisecond)
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(bg, time.Second)
					defer cancel()
					opts, successCount := []executor.TaskOption{option}, &unkeyedCount
					if i%2 == 0 {
						opts, successCount = append(opts, executor.Serial(strconv.Itoa(i/2%keyCount))), &keyedCount
					}
					sleep := func(context.Context) error { time.Sleep(53 * time.Millisecond); return nil }
					if p.InvokeTask(ctx, sleep, opts...) == nil && ctx.Err() == nil {
						successCount.Add(1)
					}
				})
			}
			callers.Wait()
			checkAtMost(t, "unkeyed successes per keyed success", unkeyedCount.Load()/keyedCount.Load(), 8)
		})
	}
}
