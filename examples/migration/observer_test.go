package migration

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func Example_observer() {
	for _, program := range []func(*instrument.Observer) error{observeLoop, observeChannel, observeSemaphore} {
		runSnippet(func() error { return runWithObserver(program) })
	}
	// Output:
	// 6 tasks
	// [1 2 3 4 5 6]
	// 6 tasks
	// [1 2 3 4 5 6]
	// 6 tasks
	// [1 2 3 4 5 6]
}

func runWithObserver(program func(*instrument.Observer) error) error {
	registry := prometheus.NewRegistry()
	observer, err := instrument.NewObserver("jobs", otelx.New(), promx.New(registry), slogx.New(logger)) // new
	if err != nil {
		return err
	}
	defer observer.Close()
	return errors.Join(program(observer), printTaskCount(registry))
}

func printTaskCount(registry *prometheus.Registry) error {
	families, err := registry.Gather()
	for _, family := range families {
		if family.GetName() == "executor_task_run_seconds" {
			fmt.Println(family.GetMetric()[0].GetHistogram().GetSampleCount(), "tasks")
		}
	}
	return err
}

func observeLoop(observer *instrument.Observer) error {
	ch := make(chan int, 100)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for ctx, job := range observer.RangeChannel(ctx, ch) { // was: for job := range ch {
				if err := fetchJob(ctx, job); err != nil {
					instrument.RecordError(ctx, err) // new
					logger.Error("fetch failed", "error", err)
				}
			}
		})
	}
	for _, job := range jobs {
		ch <- job
	}
	close(ch)
	wg.Wait()
	return nil
}

func observeChannel(observer *instrument.Observer) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ch := observer.NewChannel[int](100) // was: make(chan int, 100)
	defer ch.Close()
	wg.Go(func() {
		for ctx, job := range ch.All() {
			instrument.RecordError(ctx, fetchJob(ctx, job))
		}
	})
	for _, job := range jobs {
		if err := ch.Send(ctx, job); err != nil { // was: ch <- job
			return err
		}
	}
	return nil
}

func observeSemaphore(observer *instrument.Observer) error {
	semaphore, errs := make(chan struct{}, 4), make([]error, len(jobs))
	var wg sync.WaitGroup
	for i, job := range jobs {
		semaphore <- struct{}{}
		wg.Go(func() {
			defer func() { <-semaphore }()
			errs[i] = observer.RunTask(ctx, func(ctx context.Context) error { return fetchJob(ctx, job) }, executor.Named("fetch"))
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
