package migration

import (
	"time"

	"github.com/panjf2000/ants/v2"

	"github.com/galley/galley/executor"
)

func Example_ants() {
	runSnippet(runAntsOriginal)
	runSnippet(runAntsWrapped)
	runSnippet(runAntsNative)
	// Output:
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
	// [1 2 3 4 5 6]
}

func runAntsOriginal() error {
	antsPool, err := ants.NewPool(4)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		if err := antsPool.Submit(func() { handleJob(job) }); err != nil {
			return err
		}
	}
	return antsPool.ReleaseTimeout(time.Minute)
}

func runAntsWrapped() error {
	antsPool, err := ants.NewPool(4)
	if err != nil {
		return err
	}
	defer antsPool.Release()

	pool, err := executor.Wrap("jobs", antsPool.Submit, withPlugins)
	return submitAllJobs(pool, err)
}

func runAntsNative() error {
	pool, err := executor.New("jobs", executor.Cached(4), executor.WithKeepAlive(time.Second), withPlugins)
	return submitAllJobs(pool, err)
}
