package main

import (
	"context"
	"fmt"

	"github.com/alitto/pond/v2"

	"github.com/galley/galley/executor"
)

// A call is a task with a result.
type call = func(context.Context) (int, error)

func newWorkCall(work func()) call {
	return func(context.Context) (int, error) { work(); return 1, nil }
}

// newDoneTask returns a task that calls Done on its context, as most I/O does.
func newDoneTask(s *sample) call {
	return func(ctx context.Context) (int, error) { s.work(); return cap(ctx.Done()), nil }
}

// newDerivingTask returns a task that derives a child context, as an HTTP or SQL client does.
func newDerivingTask(s *sample) call {
	return func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		s.work()
		return cap(ctx.Done()), nil
	}
}

func discardResult(fn call) executor.Task {
	return func(ctx context.Context) error { _, err := fn(ctx); return err }
}

// A handler runs the given number of tasks for one request, and waits for them.
type handler func(ctx context.Context, taskCount int)

// serveRequests times the configured producers as they handle requests, each with a
// context of its own that is canceled afterwards, as net/http's is.
func serveRequests(s *sample, config poolConfig, taskCount int, newHandler func() handler) {
	s.measure(func() {
		s.distributeOperations(config.producerCount, taskCount, func() func(int) {
			handle := newHandler()
			return func(taskCount int) {
				ctx, cancel := context.WithCancel(context.Background())
				handle(ctx, taskCount)
				cancel()
			}
		})
	})
}

// newGalleyImplementation returns an implementation that serves requests from one Galley pool.
func newGalleyImplementation(name string, config poolConfig, taskCount int, newHandler func(*sample, *executor.Pool) handler) implementation {
	return implementation{name: name, run: func(s *sample) {
		p := newGalley(config)
		p.Prestart()
		serveRequests(s, config, taskCount, func() handler { return newHandler(s, p) })
		s.check(p.Close())
	}}
}

// newPondImplementation returns an implementation that serves requests from one pond pool.
func newPondImplementation[P pond.BasePool](open func(int, ...pond.Option) P, config poolConfig, taskCount int, newHandler func(*sample, P) handler) implementation {
	return implementation{name: "pond", run: func(s *sample) {
		p := open(config.workerCount, getPondQueueOption(config))
		serveRequests(s, config, taskCount, func() handler { return newHandler(s, p) })
		p.StopAndWait()
	}}
}

// newGoroutineImplementation returns an implementation that starts its own goroutines for each request.
func newGoroutineImplementation(name string, config poolConfig, taskCount int, newHandler func(*sample, poolConfig) handler) implementation {
	return implementation{name, func(s *sample) { serveRequests(s, config, taskCount, func() handler { return newHandler(s, config) }) }}
}

func newInvokeSection() section {
	var rows []row
	for _, variant := range []struct {
		name string
		task func(*sample) call
	}{{"Done", newDoneTask}, {"derives", newDerivingTask}} {
		for _, callCount := range []int{1, 20} {
			for _, config := range []poolConfig{{12, 1, 1024}, {12, 5, 1024}} {
				rows = append(rows, newInvokeRow(variant.name, variant.task, config, callCount))
			}
		}
	}
	return section{
		name: "invoke", title: "Invoke",
		description: "One call after another, 1 or 20 to a request. The task asks for its context's `Done`, or derives a context from it.\n" +
			"pond's task uses the request's context, and its caller waits for the task or for that. The ratio is for the\nslower of `Invoke` (Galley) and `InvokeTask`.",
		rows:   repeatForEachBackground(rows...),
		ratios: []ratio{{label: "vs pond", subjects: []string{"Galley", "InvokeTask"}, baselines: []string{"pond"}, targets: append(newTargets(2, "pond", ""), minIdleRowTarget)}},
	}
}

func newInvokeRow(name string, task func(*sample) call, config poolConfig, callCount int) row {
	return row{name: fmt.Sprintf("%s, %d a request, %v", name, callCount, config), minOperationCount: callCount * config.producerCount, implementations: []implementation{
		newGalleyImplementation("Galley", config, callCount, func(s *sample, p *executor.Pool) handler { return newGalleyInvokeHandler(s, p, task(s)) }),
		newGalleyImplementation("InvokeTask", config, callCount, func(s *sample, p *executor.Pool) handler {
			return newGalleyInvokeTaskHandler(s, p, discardResult(task(s)))
		}),
		newPondImplementation(pond.NewResultPool[int], config, callCount, func(s *sample, p pond.ResultPool[int]) handler { return newPondInvokeHandler(s, p, task(s)) }),
	}}
}

func newGalleyInvokeHandler(s *sample, p *executor.Pool, fn call) handler {
	return func(ctx context.Context, callCount int) {
		for range callCount {
			_, err := executor.Invoke(ctx, p, fn)
			s.check(err)
		}
	}
}

func newGalleyInvokeTaskHandler(s *sample, p *executor.Pool, fn executor.Task) handler {
	return func(ctx context.Context, callCount int) {
		for range callCount {
			s.check(p.InvokeTask(ctx, fn))
		}
	}
}

func newPondInvokeHandler(s *sample, p pond.ResultPool[int], fn call) handler {
	return func(ctx context.Context, callCount int) {
		for range callCount {
			waitForPondTask(ctx, s, p.SubmitErr(func() (int, error) { return fn(ctx) }))
		}
	}
}

// waitForPondTask waits as Invoke and Get do: for the task, or for the request to end.
func waitForPondTask(ctx context.Context, s *sample, task pond.ResultTask[int]) {
	select {
	case <-task.Done():
		_, err := task.Wait()
		s.check(err)
	case <-ctx.Done():
	}
}
