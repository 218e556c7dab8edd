package migration

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func Example_errgroup() {
	runSnippet(runErrgroupOriginal)
	runSnippet(runErrgroupObserved)
	runSnippet(runErrgroupNative)
	// Output:
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
}

func runErrgroupObserved() error {
	stop, err := errgroup.Observe("groups", otelx.New(), promx.New(prometheus.DefaultRegisterer), slogx.New(logger))
	if err != nil {
		return err
	}
	defer stop()

	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(4)
	for _, job := range jobs {
		g.Go(func() error { return fetchJob(ctx, job) })
	}
	return g.Wait()
}

func runErrgroupNative() error {
	pool, err := executor.New("fetch", executor.Cached(4), withPlugins)
	if err != nil {
		return err
	}
	defer pool.Close()

	g := executor.NewGroup(ctx, pool)
	for _, job := range jobs {
		g.Go(func(ctx context.Context) error { return fetchJob(ctx, job) })
	}
	return g.Wait()
}
