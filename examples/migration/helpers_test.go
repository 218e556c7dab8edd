package migration

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

var (
	ctx    = context.Background()
	logger = slog.New(slog.DiscardHandler)
	jobs   = []int{1, 2, 3, 4, 5, 6}
)

var withPlugins = executor.WithHooks(otelx.New(), promx.New(prometheus.DefaultRegisterer), slogx.New(logger))

var (
	mu          sync.Mutex
	handledJobs []int
)

func handleJob(job int) {
	mu.Lock()
	defer mu.Unlock()
	handledJobs = append(handledJobs, job)
}

func fetchJob(ctx context.Context, job int) error {
	handleJob(job)
	return ctx.Err()
}

// submitAllJobs runs the jobs on a new pool, unless its constructor returned err.
func submitAllJobs(pool *executor.Pool, err error) error {
	if err != nil {
		return err
	}
	defer pool.Close()
	for _, job := range jobs {
		if err := pool.Go(func() { handleJob(job) }); err != nil {
			return err
		}
	}
	return nil
}

// runSnippet runs a snippet, and prints the jobs that were done when it returned.
func runSnippet(snippet func() error) {
	if err := snippet(); err != nil {
		log.Fatal(err)
	}
	mu.Lock()
	defer mu.Unlock()
	slices.Sort(handledJobs)
	fmt.Println(handledJobs)
	handledJobs = nil
}
