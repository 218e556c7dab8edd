package repocheck_test

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// coreLayers is the packages of the core, highest first. Each imports only those of lower layers.
var coreLayers = [][]string{
	{"executor"},
	{"internal/pool"},
	{"internal/observe", "internal/scheduler"},
	{"internal/eventlog", "internal/monitor"},
	{
		"internal/errclass", "internal/loglimit", "internal/goroutine", "internal/heap", "internal/list",
		"internal/loadshed", "internal/counters", "internal/taskctx", "internal/taskoption", "internal/sanitize", "internal/waitgraph",
	},
	{"hooks"},
}

func TestCore_ImportsOnlyLowerLayers(t *testing.T) {
	graph := readImports(t, false)
	for index, layer := range coreLayers {
		lowerPackages := slices.Concat(coreLayers[index+1:]...)
		for _, pkg := range layer {
			imports, exists := graph[pkg]
			if !exists {
				t.Errorf("package %s does not exist", pkg)
			}
			for _, imported := range imports {
				if !slices.Contains(lowerPackages, imported) {
					t.Errorf("%s imports %s, which is not in a lower layer", pkg, imported)
				}
			}
		}
	}
}

func TestScheduler_HasNoLockClockOrGoroutine(t *testing.T) {
	for name, source := range readFiles(t, ".go") {
		if path.Dir(name) != "internal/scheduler" || isTest(name) {
			continue
		}
		for _, forbidden := range []string{`"sync`, `"time"`, "\tgo ", "internal/monitor"} {
			if strings.Contains(source, forbidden) {
				t.Errorf("%s contains %q", name, forbidden)
			}
		}
	}
}

func TestCore_StaysWithinLineLimit(t *testing.T) {
	const maxExecutorLineCount, maxCoreLineCount = 3_000, 13_150
	lineCounts := map[string]int{}
	for name, source := range readFiles(t, ".go") {
		if !isTest(name) {
			lineCounts[path.Dir(name)] += strings.Count(source, "\n")
		}
	}
	coreLineCount := 0
	for _, pkg := range slices.Concat(coreLayers...) {
		t.Logf("%s has %d lines", pkg, lineCounts[pkg])
		coreLineCount += lineCounts[pkg]
	}
	if lineCounts["executor"] > maxExecutorLineCount {
		t.Errorf("executor has %d lines of source, expected at most %d", lineCounts["executor"], maxExecutorLineCount)
	}
	if coreLineCount > maxCoreLineCount {
		t.Errorf("executor and its imports have %d lines of source, expected at most %d", coreLineCount, maxCoreLineCount)
	}
}
