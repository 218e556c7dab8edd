package main

import (
	"context"
	"log"
	"testing"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// The back end serves 8 calls at a time, and does not abort those that are canceled.
func TestAdaptiveLimiter_TunesOversizedPool(t *testing.T) {
	s := service{workerCount: 8, runTime: 100 * ms, timeout: 1000 * ms, distribution: "uniform", ignoresContext: true}
	addBackEnd := func(newServer func(*testing.T, service) server) func(*testing.T, service) server {
		return func(t *testing.T, s service) server {
			permits := make(chan struct{}, s.workerCount)
			s.workerCount = 200
			serve := newServer(t, s)
			return func(ctx context.Context, key int, tasks []call) error {
				return serve(ctx, key, []call{func(ctx context.Context) (int, error) {
					permits <- struct{}{}
					defer func() { <-permits }()
					return tasks[0](ctx)
				}})
			}
		}
	}
	tr := traffic{load: 3}
	unlimited, sized := s.simulate(t, tr, addBackEnd(withShedding)), s.simulate(t, tr, addBackEnd(newSizedServer))
	t.Logf("without the limiter: %+v; with the limiter: %+v", unlimited, sized)
	if unlimited.capacityRatio > 0.1 || sized.capacityRatio < 0.95 {
		t.Error("expected a goodput under 0.1 without the limiter, and of at least 0.95 with it")
	}
}

func newSizedServer(t *testing.T, _ service) server {
	pool := must(executor.New("sized", executor.Fixed(20), executor.WithHooks(hooks.Hooks{LogsFailures: true})))
	t.Cleanup(func() { _ = pool.Close() })
	limiter := adaptivelimiter.NewBuilder[int]().
		WithLimits(1, 200, 20). // the minimum, the maximum and the initial limit
		WithQueueing(2, 3).
		OnLimitChanged(func(e adaptivelimiter.LimitChangedEvent) {
			if err := pool.Tune(executor.Fixed(int(e.NewLimit))); err != nil {
				log.Print(err) // the pool is closed
			}
		}).Build()

	return func(ctx context.Context, _ int, tasks []call) error {
		query := discardResult(tasks[0])
		_, err := executor.Invoke(ctx, pool, func(ctx context.Context) (int, error) {
			permit, err := limiter.AcquirePermit(ctx)
			if err != nil {
				return 0, err
			}
			defer permit.Record()
			return 0, query(ctx)
		})
		return err
	}
}
