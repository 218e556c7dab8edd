package main

import (
	"context"
	"fmt"

	"github.com/alitto/pond/v2"

	"github.com/galley/galley/executor"
)

func newFuturesSection() section {
	var rows []row
	for _, size := range []int{1, 100} {
		for _, config := range basicConfigs {
			rows = append(rows, row{name: fmt.Sprintf("%d at a time, %v", size, config), minOperationCount: size * config.producerCount, implementations: []implementation{
				newGalleyImplementation("Galley", config, size, newGalleyFuturesHandler), newPondImplementation(pond.NewResultPool[int], config, size, newPondFuturesHandler),
			}})
		}
	}
	return section{
		name: "futures", title: "Futures",
		description: "A request submits 1 or 100 tasks that call `Done`, then reads each result.",
		rows:        repeatForEachBackground(rows...),
		ratios:      []ratio{{label: "vs pond", subjects: []string{"Galley"}, baselines: []string{"pond"}, targets: newTargets(1.5, "pond", "")}},
	}
}

func newGalleyFuturesHandler(s *sample, p *executor.Pool) handler {
	fn := newDoneTask(s)
	var futures []*executor.Future[int]
	return func(ctx context.Context, size int) {
		futures = futures[:0]
		for range size {
			if f, err := executor.Submit(ctx, p, fn); s.check(err) {
				futures = append(futures, f)
			}
		}
		for _, f := range futures {
			_, err := f.Get(ctx)
			s.check(err)
		}
	}
}

func newPondFuturesHandler(s *sample, p pond.ResultPool[int]) handler {
	fn := newDoneTask(s)
	var futures []pond.ResultTask[int]
	return func(ctx context.Context, size int) {
		futures = futures[:0]
		task := func() (int, error) { return fn(ctx) }
		for range size {
			futures = append(futures, p.SubmitErr(task))
		}
		for _, f := range futures {
			waitForPondTask(ctx, s, f)
		}
	}
}

func newCompletionSection() section {
	const size = 100
	config := poolConfig{8, 1, 1024}
	return section{
		name: "completion", title: "Completion",
		description: "A request reads 100 results as they come. pond has nothing for this, so its tasks send them down a channel.",
		rows: repeatForEachBackground(row{name: config.String(), minOperationCount: size, implementations: []implementation{
			newGalleyImplementation("Galley", config, size, newGalleyCompletionHandler), newPondImplementation(pond.NewPool, config, size, newPondCompletionHandler),
		}}),
		ratios: []ratio{{label: "vs pond", subjects: []string{"Galley"}, baselines: []string{"pond"}, targets: newTargets(1, "pond with a channel", "")}},
	}
}

func newGalleyCompletionHandler(s *sample, p *executor.Pool) handler {
	fn := newDoneTask(s)
	return func(ctx context.Context, size int) {
		c := executor.NewCompletion[int](ctx, p)
		for range size {
			_, err := c.Submit(fn)
			s.check(err)
		}
		for f := range c.All() {
			_, err := f.Get(ctx)
			s.check(err)
		}
	}
}

func newPondCompletionHandler(s *sample, p pond.Pool) handler {
	fn := newDoneTask(s)
	return func(ctx context.Context, size int) {
		results := make(chan executor.Result[int], size)
		task := func() { v, err := fn(ctx); results <- executor.Result[int]{Value: v, Err: err} }
		for range size {
			if !s.check(p.Go(task)) {
				return
			}
		}
		for range size {
			select {
			case r := <-results:
				s.check(r.Err)
			case <-ctx.Done():
			}
		}
	}
}
