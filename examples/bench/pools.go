package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/panjf2000/ants/v2"
	concpool "github.com/sourcegraph/conc/pool"
	"golang.org/x/sync/errgroup"

	"github.com/galley/galley/executor"
)

// A poolConfig is the bounds of a pool and the number of goroutines that submit to it.
type poolConfig struct{ workerCount, producerCount, queueSize int }

func (config poolConfig) String() string {
	if config.queueSize == executor.Unbounded {
		return fmt.Sprintf("w%d p%d unbounded", config.workerCount, config.producerCount)
	}
	return fmt.Sprintf("w%d p%d q%d", config.workerCount, config.producerCount, config.queueSize)
}

// A pool is the interface that is common to all libraries.
type pool struct {
	// bind returns a call that submits task, waiting for capacity. Adapting the
	// task to the library's signature happens in bind, which is not timed.
	bind func(task func()) (submit func() error)
	// close waits for the tasks and stops the workers.
	close func() error
}

// A library is a named pool constructor.
type library struct {
	name string
	open func(poolConfig) pool
}

var (
	galleyGo      = library{"Go", func(config poolConfig) pool { return adaptGo(newGalley(config)) }}
	galleyExecute = newGalleyLibrary("Execute")
	antsLib       = library{"ants", openAnts}
	pondLib       = library{"pond", openPond}
	concLib       = library{"conc", openConc}
	errgroupLib   = library{"errgroup", func(config poolConfig) pool { return adaptGroup(new(errgroup.Group), config) }}
	channelLib    = library{"channel", openChannel}
)

func newGalley(config poolConfig, opts ...executor.Option) *executor.Pool {
	bounds := []executor.Option{executor.WithWorkers(config.workerCount, config.workerCount), executor.WithQueue(config.queueSize, executor.Block)}
	return must(executor.New("bench", append(bounds, opts...)...))
}

// newGalleyLibrary submits through Execute, with a request's context, to a pool with the given options.
func newGalleyLibrary(name string, opts ...executor.Option) library {
	return library{name, func(config poolConfig) pool { return adaptWithRequest(newGalley(config, opts...)) }}
}

// adaptWithRequest submits with a context that can be canceled. The baselines pass no
// context to a task.
func adaptWithRequest(p *executor.Pool) pool {
	ctx, cancel := context.WithCancel(context.Background())
	return pool{adaptExecute(ctx, p).bind, func() error { defer cancel(); return p.Close() }}
}

func adaptGo(p *executor.Pool) pool {
	return pool{func(task func()) func() error {
		return func() error { return p.Go(task) }
	}, p.Close}
}

func adaptExecute(ctx context.Context, p *executor.Pool) pool {
	return pool{func(task func()) func() error {
		fn := newWorkTask(task)
		return func() error { return p.Execute(ctx, fn) }
	}, p.Close}
}

// newWorkTask returns a task that calls work and the Done method of its context.
func newWorkTask(work func()) executor.Task {
	return func(ctx context.Context) error { work(); _ = ctx.Done(); return nil }
}

func openAnts(config poolConfig) pool {
	p := must(ants.NewPool(config.workerCount))
	return pool{func(task func()) func() error {
		return func() error { return p.Submit(task) }
	}, func() error { return p.ReleaseTimeout(time.Minute) }}
}

func getPondQueueOption(config poolConfig) pond.Option {
	if config.queueSize == executor.Unbounded {
		return pond.WithQueueSize(pond.Unbounded)
	}
	return pond.WithQueueSize(config.queueSize)
}

func openPond(config poolConfig) pool {
	p := pond.NewPool(config.workerCount, getPondQueueOption(config))
	return pool{func(task func()) func() error {
		return func() error { return p.Go(task) } // Submit would allocate a future
	}, func() error { return p.Stop().Wait() }}
}

func openConc(config poolConfig) pool {
	p := concpool.New().WithMaxGoroutines(config.workerCount)
	return pool{func(task func()) func() error {
		return func() error { p.Go(task); return nil }
	}, func() error { p.Wait(); return nil }}
}

// A group is an errgroup.Group, the original or Galley's.
type group interface {
	SetLimit(int)
	Go(func() error)
	Wait() error
}

func adaptGroup(g group, config poolConfig) pool {
	g.SetLimit(config.workerCount)
	return pool{func(task func()) func() error {
		fn := func() error { task(); return nil }
		return func() error { g.Go(fn); return nil }
	}, g.Wait}
}

// startChannel starts workers that range over a channel.
func startChannel(config poolConfig) (tasks chan<- func(), stop func() error) {
	ch := make(chan func(), config.queueSize)
	var workers sync.WaitGroup
	for range config.workerCount {
		workers.Go(func() {
			for task := range ch {
				task()
			}
		})
	}
	return ch, func() error { close(ch); workers.Wait(); return nil }
}

func openChannel(config poolConfig) pool {
	tasks, stop := startChannel(config)
	return pool{func(task func()) func() error {
		return func() error { tasks <- task; return nil }
	}, stop}
}
