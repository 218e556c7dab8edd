package main

import (
	"fmt"

	original "golang.org/x/sync/errgroup"

	"github.com/galley/galley/executor/errgroup"
)

func newErrgroupSection() section {
	var rows []row
	for _, c := range []struct {
		poolConfig
		size int
	}{{poolConfig{8, 1, 0}, 1000}, {poolConfig{16, 5, 0}, 16}} {
		unobserved := newGoroutineImplementation("unobserved", c.poolConfig, c.size, newErrgroupHandlerFactory(errgroup.WithContext))
		observed := implementation{name: "promx", run: func(s *sample) {
			defer must(errgroup.Observe("bench", newPromx()))()
			unobserved.run(s)
		}}
		rows = append(rows, row{
			name: fmt.Sprintf("%d functions, limit %d, p%d", c.size, c.workerCount, c.producerCount), minOperationCount: c.size * c.producerCount,
			implementations: []implementation{observed, unobserved, newGoroutineImplementation("original", c.poolConfig, c.size, newErrgroupHandlerFactory(original.WithContext))},
		})
	}
	return section{
		name: "errgroup", title: "errgroup",
		description: "Galley's errgroup, observed with promx and unobserved, beside the original. One group to a request, of functions that call `Done`.",
		rows:        repeatForEachBackground(rows...),
		ratios: []ratio{
			{label: "promx vs original", subjects: []string{"promx"}, baselines: []string{"original"}, targets: newTargets(0.5, "the original, with promx", "")},
			{label: "unobserved", subjects: []string{"unobserved"}, baselines: []string{"original"}},
		},
	}
}
