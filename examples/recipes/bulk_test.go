package recipes

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func reindexPages(ctx context.Context, pool *executor.Pool, pages []string) error {
	for _, page := range pages {
		err := pool.Execute(ctx, func(ctx context.Context) error { return indexPage(ctx, page) },
			executor.Priority(executor.Low), executor.Limit("bulk", 6))
		if err != nil {
			return err
		}
	}
	return nil
}

func indexPage(ctx context.Context, _ string) error {
	time.Sleep(time.Minute)
	return ctx.Err()
}

func TestReindexPages_DoesNotDelayInteractiveCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, executor.Fixed(8))
		submitted := make(chan error)
		go func() { submitted <- reindexPages(t.Context(), pool, make([]string, 2000)) }()
		synctest.Wait()
		if s := pool.Stats(); s.Running != 6 || s.Blocked != 1 {
			t.Errorf("Running = %d and Blocked = %d, expected 6 and 1", s.Running, s.Blocked)
		}

		start := time.Now()
		waited, err := executor.Invoke(t.Context(), pool, func(context.Context) (time.Duration, error) {
			return time.Since(start), nil
		})
		if waited != 0 || err != nil {
			t.Errorf("Invoke waited %v and returned %v, expected no wait and no error", waited, err)
		}
		require.NoError(t, <-submitted)
	})
}
