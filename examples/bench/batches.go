package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/alitto/pond/v2"
	concpool "github.com/sourcegraph/conc/pool"
	"github.com/sourcegraph/conc/stream"
	"golang.org/x/sync/errgroup"

	"github.com/galley/galley/executor"
)

var batchBaselines = []string{"pond", "conc", "errgroup"}

func newBatchesSection() section {
	config := poolConfig{8, 1, 1024}
	var rows []row
	for _, size := range []int{4, 100, 10_000} {
		rows = append(rows, newGroupRow(config, size), newInvokeAllRow(config, size), newMapRow(config, size))
	}
	return section{
		name: "batches", title: "Batches",
		description: "One batch to a request, of tasks that call `Done`. conc is its context pool, its result pool and its stream.",
		rows:        repeatForEachBackground(append(rows, newGroupRow(poolConfig{12, 5, 1024}, 40))...),
		ratios:      []ratio{{label: "vs best", subjects: []string{"Galley"}, baselines: batchBaselines, targets: append(newTargets(2, "the best of errgroup, pond and conc", ""), minIdleRowTarget)}},
	}
}

func newBatchRow(name string, config poolConfig, size int, implementations ...implementation) row {
	return row{name: fmt.Sprintf("%s of %d, %v", name, size, config), minOperationCount: size * config.producerCount, implementations: implementations}
}

func newGroupRow(config poolConfig, size int) row {
	return newBatchRow("Group", config, size, newGalleyImplementation("Galley", config, size, newGalleyGroupHandler), newPondImplementation(pond.NewPool, config, size, newPondGroupHandler),
		newGoroutineImplementation("conc", config, size, newConcGroupHandler), newGoroutineImplementation("errgroup", config, size, newErrgroupHandlerFactory(errgroup.WithContext)))
}

func newInvokeAllRow(config poolConfig, size int) row {
	return newBatchRow("InvokeAll", config, size, newGalleyImplementation("Galley", config, size, newGalleyInvokeAllHandler), newPondImplementation(pond.NewResultPool[int], config, size, newPondResultsHandler),
		newGoroutineImplementation("conc", config, size, newConcResultsHandler), newGoroutineImplementation("errgroup", config, size, newErrgroupResultsHandler))
}

func newMapRow(config poolConfig, size int) row {
	return newBatchRow("Map", config, size, newGalleyImplementation("Galley", config, size, newGalleyMapHandler), newPondImplementation(pond.NewResultPool[int], config, size, newPondResultsHandler),
		newGoroutineImplementation("conc", config, size, newConcStreamHandler), newGoroutineImplementation("errgroup", config, size, newErrgroupResultsHandler))
}

// newRepeater returns a function that returns n copies of v, allocating only to grow.
func newRepeater[T any](v T) func(n int) []T {
	var copies []T
	return func(n int) []T {
		if n > len(copies) {
			copies = slices.Repeat([]T{v}, n)
		}
		return copies[:n]
	}
}

func newGalleyInvokeAllHandler(s *sample, p *executor.Pool) handler {
	fns := newRepeater(newDoneTask(s))
	return func(ctx context.Context, size int) {
		_, err := executor.InvokeAll(ctx, p, fns(size))
		s.check(err)
	}
}

func newPondResultsHandler(s *sample, p pond.ResultPool[int]) handler {
	fn := newDoneTask(s)
	return func(ctx context.Context, size int) {
		g := p.NewGroupContext(ctx)
		task := func() (int, error) { return fn(ctx) }
		for range size {
			g.SubmitErr(task)
		}
		_, err := g.Wait()
		s.check(err)
	}
}

func newConcResultsHandler(s *sample, config poolConfig) handler {
	fn := newDoneTask(s)
	return func(ctx context.Context, size int) {
		p := concpool.NewWithResults[int]().WithContext(ctx).WithMaxGoroutines(config.workerCount)
		for range size {
			p.Go(fn)
		}
		_, err := p.Wait()
		s.check(err)
	}
}

func newErrgroupResultsHandler(s *sample, config poolConfig) handler {
	fn := newDoneTask(s)
	return func(ctx context.Context, size int) {
		var g errgroup.Group
		g.SetLimit(config.workerCount)
		results := make([]int, size)
		for i := range results {
			g.Go(func() (err error) { results[i], err = fn(ctx); return err })
		}
		s.check(g.Wait())
	}
}

func newGalleyGroupHandler(s *sample, p *executor.Pool) handler {
	fn := discardResult(newDoneTask(s))
	return func(ctx context.Context, size int) {
		g := executor.NewGroup(ctx, p)
		for range size {
			g.Go(fn)
		}
		s.check(g.Wait())
	}
}

func newPondGroupHandler(s *sample, p pond.Pool) handler {
	fn := discardResult(newDoneTask(s))
	return func(ctx context.Context, size int) {
		g := p.NewGroupContext(ctx)
		task := func() error { return fn(g.Context()) }
		for range size {
			g.SubmitErr(task)
		}
		s.check(g.Wait())
	}
}

func newConcGroupHandler(s *sample, config poolConfig) handler {
	fn := discardResult(newDoneTask(s))
	return func(ctx context.Context, size int) {
		p := concpool.New().WithMaxGoroutines(config.workerCount).WithContext(ctx).WithCancelOnError()
		for range size {
			p.Go(fn)
		}
		s.check(p.Wait())
	}
}

// newErrgroupHandlerFactory returns a constructor of handlers that use the original errgroup or Galley's.
func newErrgroupHandlerFactory[G group](withContext func(context.Context) (G, context.Context)) func(*sample, poolConfig) handler {
	return func(s *sample, config poolConfig) handler {
		fn := discardResult(newDoneTask(s))
		return func(ctx context.Context, size int) {
			g, ctx := withContext(ctx)
			g.SetLimit(config.workerCount)
			task := func() error { return fn(ctx) }
			for range size {
				g.Go(task)
			}
			s.check(g.Wait())
		}
	}
}

func newGalleyMapHandler(s *sample, p *executor.Pool) handler {
	inputs, fn := newRepeater(1), newDoneTask(s)
	mapItem := func(ctx context.Context, _ int) (int, error) { return fn(ctx) }
	return func(ctx context.Context, size int) {
		for _, err := range executor.Map(ctx, p, slices.Values(inputs(size)), mapItem) {
			s.check(err)
		}
	}
}

func newConcStreamHandler(s *sample, config poolConfig) handler {
	fn := newDoneTask(s)
	return func(ctx context.Context, size int) {
		st := stream.New().WithMaxGoroutines(config.workerCount)
		task := func() stream.Callback { _, err := fn(ctx); return func() { s.check(err) } }
		for range size {
			st.Go(task)
		}
		st.Wait()
	}
}
