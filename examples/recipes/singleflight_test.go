package recipes

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
)

func renderOnce(ctx context.Context, pool *executor.Pool, calls *singleflight.Group, page string) (string, error) {
	results := calls.DoChan(page, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		return executor.Invoke(ctx, pool, func(ctx context.Context) (string, error) { return renderPage(ctx, page) })
	})
	select {
	case result := <-results:
		return result.Val.(string), result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func renderPage(ctx context.Context, page string) (string, error) {
	time.Sleep(2 * time.Second)
	return "<" + page + ">", ctx.Err()
}

func TestRenderOnce_SharesOneTaskThatOutlivesItsFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, calls := executortest.NewPool(t), new(singleflight.Group)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := renderOnce(ctx, pool, calls, "home"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the first caller got %v, expected DeadlineExceeded", err)
		}
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				if html, err := renderOnce(t.Context(), pool, calls, "home"); html != "<home>" || err != nil {
					t.Errorf("renderOnce returned %q and %v, expected <home>", html, err)
				}
			})
		}
		callers.Wait()
		if count := pool.Stats().Submitted; count != 1 {
			t.Errorf("%d tasks were submitted, expected 1", count)
		}
	})
}

func TestRenderOnce_ReturnsARejection(t *testing.T) {
	_, err := renderOnce(t.Context(), executortest.NewSaturatedPool(t), new(singleflight.Group), "home")
	if !errors.Is(err, executor.ErrFull) {
		t.Errorf("renderOnce returned %v, expected ErrFull", err)
	}
}
