package main

import (
	"slices"
	"time"

	"github.com/galley/galley/executor"
)

var (
	typicalConfigs = []poolConfig{{2, 1, 1024}, {16, 8, 1024}, {256, 64, 1024}}
	extremeConfigs = []poolConfig{{1, 1, 1024}, {10_000, 100, 1024}, {8, 4, 0}, {8, 4, executor.Unbounded}}
	// basicConfigs are for the sections that vary another parameter.
	basicConfigs = []poolConfig{{2, 1, 1024}, {64, 16, 1024}}

	galleyNames  = []string{"Go", "Execute"}
	libraryNames = []string{"ants", "pond", "conc", "errgroup"}
)

// newThroughputRows returns a row for each configuration.
func newThroughputRows(prefix string, work func(), configs []poolConfig, libs ...library) []row {
	var rows []row
	for _, config := range configs {
		rows = append(rows, newPoolRow(prefix+config.String(), work, config, submitContinuously, libs...))
	}
	return rows
}

func newExecuteSection() section {
	return section{
		name: "execute", title: "Execute",
		description: "Tasks that no caller waits for, with one request's context. Galley's call `Done`.",
		rows:        repeatForEachBackground(newThroughputRows("", nil, basicConfigs, galleyExecute, pondLib)...),
		ratios: []ratio{
			{label: "vs pond", subjects: galleyNames, baselines: []string{"pond"}, targets: newTargets(1.5, "pond", "")},
		},
	}
}

func newShortQueueSection() section {
	return section{
		name: "shortqueue", title: "Blocked submitters",
		description: "`Execute` with a request's context, with so short a queue that submitters often block.",
		rows:        repeatForEachBackground(newThroughputRows("", nil, []poolConfig{{8, 1, 0}, {8, 4, 0}, {4, 16, 4}}, galleyExecute, pondLib)...),
		ratios:      []ratio{{label: "vs pond", subjects: galleyNames, baselines: []string{"pond"}}},
	}
}

func newEmptySection() section {
	return section{
		name: "empty", title: "Empty tasks",
		description: "What the pool itself costs, through `Go`. ants, conc and errgroup have no queue to size: their submitters\n" +
			"wait for a worker.",
		rows: slices.Concat(
			newThroughputRows("", nil, typicalConfigs[:1], galleyGo, antsLib, pondLib, concLib, errgroupLib, channelLib),
			newThroughputRows("", nil, slices.Concat(typicalConfigs[1:], extremeConfigs), galleyGo, antsLib, pondLib, concLib, errgroupLib),
		),
		ratios: []ratio{
			{label: "vs pond", subjects: galleyNames, baselines: []string{"pond"}, targets: []target{{text: "1.3x pond", minRatio: 1.3, isMean: true}}},
			{label: "vs best library", subjects: galleyNames, baselines: libraryNames},
			{label: "vs channel", subjects: galleyNames, baselines: []string{"channel"}},
		},
	}
}

func newWorkSection() section {
	libs := []library{galleyExecute, antsLib, pondLib, concLib, errgroupLib}
	microsecondWork, burstConfig := newComputeWork(time.Microsecond), poolConfig{8, 1, 1024}
	return section{
		name: "work", title: "Longer tasks",
		description: "Tasks that compute or sleep. Once the cores or the workers are the limit, every pool is close to 1x.",
		rows: slices.Concat(
			newThroughputRows("1µs ", microsecondWork, []poolConfig{{2, 1, 1024}, {64, 16, 1024}, {3, 7, 16}}, libs...),
			newThroughputRows("100µs ", newComputeWork(100*time.Microsecond), []poolConfig{{64, 16, 1024}}, libs...),
			newThroughputRows("sleep 1ms ", func() { time.Sleep(time.Millisecond) }, []poolConfig{{256, 4, 1024}}, libs...),
			[]row{newPoolRow("bursts of 64 × 1µs "+burstConfig.String(), microsecondWork, burstConfig, submitBursts, libs...)},
		),
		ratios: []ratio{{label: "vs best library", subjects: galleyNames, baselines: libraryNames}},
	}
}

func newPerTaskSection() section {
	galley := library{"Galley", func(config poolConfig) pool {
		return adaptWithRequest(must(executor.New("bench", executor.PerTask(config.workerCount))))
	}}
	return section{
		name: "pertask", title: "PerTask",
		description: "`Execute` with a goroutine for each task.",
		rows:        repeatForEachBackground(newThroughputRows("", nil, []poolConfig{{64, 4, 0}}, galley, antsLib, pondLib, errgroupLib)...),
		ratios:      []ratio{{label: "vs best library", subjects: []string{"Galley"}, baselines: libraryNames, targets: newTargets(0.8, "the best library", "")}},
	}
}
