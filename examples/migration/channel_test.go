package migration

import (
	"sync"

	"github.com/galley/galley/executor"
)

func Example_channel() {
	runSnippet(runChannelOriginal)
	runSnippet(runChannelWrapped)
	runSnippet(runChannelNative)
	// Output:
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
}

func runChannelOriginal() error {
	ch := make(chan int, 100)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for job := range ch {
				handleJob(job)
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

func runChannelWrapped() error {
	ch := make(chan func(), 100)
	defer close(ch)
	for range 4 {
		go func() {
			for run := range ch {
				run()
			}
		}()
	}
	pool, err := executor.Wrap("jobs", func(run func()) error { ch <- run; return nil }, withPlugins)
	return submitAllJobs(pool, err)
}

func runChannelNative() error {
	pool, err := executor.New("jobs", executor.WithWorkers(4, 4), executor.WithQueue(100, executor.Block), withPlugins)
	return submitAllJobs(pool, err)
}
