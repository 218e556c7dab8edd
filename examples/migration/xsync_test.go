package migration

import "golang.org/x/sync/errgroup"

func runErrgroupOriginal() error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(4)
	for _, job := range jobs {
		g.Go(func() error { return fetchJob(ctx, job) })
	}
	return g.Wait()
}
