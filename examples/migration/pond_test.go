package migration

import (
	"github.com/alitto/pond/v2"

	"github.com/galley/galley/executor"
)

func Example_pond() {
	runSnippet(runPondOriginal)
	runSnippet(runPondWrapped)
	runSnippet(runPondNative)
	// Output:
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
}

func runPondOriginal() error {
	pondPool := pond.NewPool(4)
	defer pondPool.StopAndWait()
	for _, job := range jobs {
		if err := pondPool.Go(func() { handleJob(job) }); err != nil {
			return err
		}
	}
	return nil
}

func runPondWrapped() error {
	pondPool := pond.NewPool(4)
	defer pondPool.StopAndWait()

	pool, err := executor.Wrap("jobs", pondPool.Go, withPlugins)
	return submitAllJobs(pool, err)
}

func runPondNative() error {
	pool, err := executor.New("jobs", executor.WithWorkers(4, 4), executor.WithQueue(executor.Unbounded, executor.Block), withPlugins)
	return submitAllJobs(pool, err)
}
