package migration

import (
	"math"
	"sync"

	"github.com/galley/galley/executor"
)

func Example_waitGroup() {
	runSnippet(runWaitGroupOriginal)
	runSnippet(runWaitGroupWrapped)
	runSnippet(runWaitGroupNative)
	// Output:
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
}

func runWaitGroupOriginal() error {
	var wg sync.WaitGroup
	for _, job := range jobs {
		wg.Go(func() { handleJob(job) })
	}
	wg.Wait()
	return nil
}

func runWaitGroupWrapped() error {
	pool, err := executor.Wrap("jobs", func(run func()) error { go run(); return nil }, withPlugins)
	return submitAllJobs(pool, err)
}

func runWaitGroupNative() error {
	pool, err := executor.New("jobs", executor.PerTask(math.MaxInt32), withPlugins)
	return submitAllJobs(pool, err)
}
