package recipes

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func getHTTPStatus(r *http.Request, err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(r.Context().Err(), context.Canceled):
		return 499 // the client disconnected
	case errors.Is(err, executor.ErrFull), errors.Is(err, executor.ErrClosed), errors.Is(err, executor.ErrDropped):
		return http.StatusServiceUnavailable // the task never ran
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	case errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable // ShutdownNow stopped it
	}
	return http.StatusInternalServerError
}

func TestGetHTTPStatus_MapsEachOutcome(t *testing.T) {
	type scenario struct {
		pool          *executor.Pool
		cancelRequest context.CancelFunc
	}
	cancelRequest := func(s scenario) { s.cancelRequest() }
	stopPool := func(s scenario) { s.pool.ShutdownNow() }
	for name, c := range map[string]struct {
		earlierTaskCount int // tasks that hold the one worker and the one queue slot
		policy           executor.Policy
		interrupt        func(scenario)
		expected         int
	}{
		"rejected":                {2, executor.Abort, nil, 503},
		"discarded":               {2, executor.Discard, nil, 503},
		"timed out while blocked": {2, executor.Block, nil, 503},
		"expired in the queue":    {1, executor.Block, nil, 503},
		"timed out while running": {0, executor.Block, nil, 504},
		"canceled while blocked":  {2, executor.Block, cancelRequest, 499},
		"canceled while queued":   {1, executor.Block, cancelRequest, 499},
		"canceled while running":  {0, executor.Block, cancelRequest, 499},
		"stopped while blocked":   {2, executor.Block, stopPool, 503},
		"stopped while queued":    {1, executor.Block, stopPool, 503},
		"stopped while running":   {0, executor.Block, stopPool, 503},
	} {
		synctest.Test(t, func(t *testing.T) {
			pool := newPool(t, executor.Single(), executor.WithQueue(1, c.policy))
			for range c.earlierTaskCount {
				require.NoError(t, pool.Go(func() { time.Sleep(time.Minute) }))
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
			if c.interrupt != nil {
				time.AfterFunc(time.Millisecond, func() { c.interrupt(scenario{pool, cancel}) })
			}
			_, err := executor.Invoke(ctx, pool, func(ctx context.Context) (int, error) {
				<-ctx.Done()
				return 0, ctx.Err()
			})
			if actual := getHTTPStatus(r, err); actual != c.expected {
				t.Errorf("%s: got %d for %v, expected %d", name, actual, err, c.expected)
			}
		})
	}

	pool, r := newPool(t), httptest.NewRequest(http.MethodGet, "/", nil)
	_, successErr := executor.Invoke(t.Context(), pool, func(context.Context) (int, error) { return 1, nil })
	_, panicErr := executor.Invoke(t.Context(), pool, func(context.Context) (int, error) { panic("bug") })
	if getHTTPStatus(r, successErr) != 200 || getHTTPStatus(r, panicErr) != 500 {
		t.Errorf("got %d for a success and %d for a panic", getHTTPStatus(r, successErr), getHTTPStatus(r, panicErr))
	}
}
