package main

import (
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"
)

func newInspectSection() section {
	return section{
		name: "inspect", title: "With inspect",
		description: "Tasks of 1 µs with the live view attached and no page open.",
		rows: newThroughputRows("1µs ", newComputeWork(time.Microsecond), basicConfigs,
			newGalleyLibrary("inspect", executor.WithHooks(inspect.New())), newGalleyLibrary("no plugin")),
		ratios: []ratio{{label: "vs no plugin", subjects: []string{"inspect"}, baselines: []string{"no plugin"}, targets: []target{
			{text: "under 5% overhead", minRatio: 1 / 1.05, isMean: true},
		}}},
	}
}
