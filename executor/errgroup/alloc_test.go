package errgroup_test

import (
	"context"
	"fmt"
	"testing"

	original "golang.org/x/sync/errgroup"

	"github.com/galley/galley/executor/errgroup"
)

func runOriginalGroup(functionCount int) {
	g, _ := original.WithContext(context.Background())
	for range functionCount {
		g.Go(succeed)
	}
	_ = g.Wait()
}

func runGalleyGroup(functionCount int) {
	g, _ := errgroup.WithContext(context.Background())
	for range functionCount {
		g.Go(succeed)
	}
	_ = g.Wait()
}

func TestGo_UnobservedAllocatesAsMuchAsOriginal(t *testing.T) {
	measureExtraAllocations := func(run func(int)) float64 {
		return testing.AllocsPerRun(1000, func() { run(5) }) - testing.AllocsPerRun(1000, func() { run(1) })
	}
	if got, expected := measureExtraAllocations(runGalleyGroup), measureExtraAllocations(runOriginalGroup); got != expected {
		t.Errorf("%v allocations, and %v in the original", got, expected)
	}
}

func BenchmarkGroup(b *testing.B) {
	for _, functionCount := range []int{1, 100} {
		runBenchmark := func(name string, run func(int)) {
			b.Run(fmt.Sprintf("functions=%d/group=%s", functionCount, name), func(b *testing.B) {
				if name == "observed" {
					startObserving(b)
				}
				b.ReportAllocs()
				for b.Loop() {
					run(functionCount)
				}
			})
		}
		runBenchmark("original", runOriginalGroup)
		runBenchmark("unobserved", runGalleyGroup)
		runBenchmark("observed", runGalleyGroup)
	}
}
