package main

import (
	"crypto/sha256"
	"encoding/json"
	"math/rand/v2"
	"time"
)

// newHeldOutSection has configurations and tasks that the pool is not tuned on, to show
// whether the other results generalize. After tuning on one of its rows, move
// that row to another section and add a new one.
func newHeldOutSection() section {
	libs := []library{newGalleyLibrary("Galley"), antsLib, pondLib, errgroupLib}
	block, document := make([]byte, 4<<10), []byte(`{"id":7,"tags":["sale","books"],"price":4.5}`)
	runShortWork, runLongWork := newComputeWork(200*time.Nanosecond), newComputeWork(50*time.Microsecond)
	runMixedWork := func() {
		if rand.N(100) == 0 {
			runLongWork()
		} else {
			runShortWork()
		}
	}
	decodeJSON := func() {
		var order struct {
			ID    int
			Tags  []string
			Price float64
		}
		if err := json.Unmarshal(document, &order); err != nil {
			panic(err)
		}
	}
	withWork := func(name string, work func(), r row) row {
		r.name, r.work = name+": "+r.name, work
		return r
	}
	hashBlock := func() { sha256.Sum256(block) }
	smallConfig, largeConfig := poolConfig{6, 11, 10}, poolConfig{20, 3, 300}
	return section{
		name: "heldout", title: "Held-out workloads",
		description: "Other configurations, and tasks that decode JSON, hash 4 KiB, or take 200 ns but 50 µs one time in a hundred.",
		rows: repeatForEachBackground(
			withWork("JSON", decodeJSON, newInvokeRow("Invoke", newDerivingTask, smallConfig, 3)),
			withWork("hash", hashBlock, newInvokeRow("Invoke", newDoneTask, largeConfig, 7)),
			withWork("mixed", runMixedWork, newGroupRow(largeConfig, 200)),
			withWork("JSON", decodeJSON, newInvokeAllRow(smallConfig, 5)),
			withWork("hash", hashBlock, newMapRow(largeConfig, 2500)),
			withWork("mixed", runMixedWork, newPoolRow("Execute, "+smallConfig.String(), nil, smallConfig, submitContinuously, libs...)),
			withWork("JSON", decodeJSON, newPoolRow("Execute, "+largeConfig.String(), nil, largeConfig, submitContinuously, libs...)),
		),
		ratios: []ratio{{label: "vs best", subjects: []string{"Galley"}, baselines: libraryNames}},
	}
}
