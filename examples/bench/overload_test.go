package main

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/executor"
)

// The overload tables are a test because only a test can have virtual time.
var overloadPage = flag.String("overload", "", "run the whole overload tables, and rewrite them in `file`")

const ms = time.Millisecond

// deadlineServices call Invoke with a deadline.
var deadlineServices = []service{
	{workerCount: 2, runTime: 200 * ms, timeout: 1000 * ms, distribution: "constant"},
	{workerCount: 2, runTime: 200 * ms, timeout: 2000 * ms, distribution: "constant"},
	{workerCount: 8, runTime: 200 * ms, timeout: 1000 * ms, distribution: "constant"},
	{workerCount: 8, runTime: 10 * ms, timeout: 100 * ms, distribution: "exponential", ignoresContext: true},
	{workerCount: 8, runTime: 50 * ms, timeout: 500 * ms, distribution: "log-normal"},
	{workerCount: 32, runTime: 5 * ms, timeout: 200 * ms, distribution: "log-normal", ignoresContext: true},
	{workerCount: 1, runTime: 100 * ms, timeout: 3000 * ms, distribution: "uniform", isHeldOut: true},
	{workerCount: 4, runTime: 1000 * ms, timeout: 20_000 * ms, distribution: "bimodal", ignoresContext: true, isHeldOut: true},
	{workerCount: 16, runTime: 20 * ms, timeout: 300 * ms, distribution: "uniform", keyCount: 20, isHeldOut: true},
	{workerCount: 64, runTime: 30 * ms, timeout: 240 * ms, distribution: "uniform", ignoresContext: true, isHeldOut: true},
	{workerCount: 3, runTime: 70 * ms, timeout: 900 * ms, distribution: "log-normal", isHeldOut: true},
	{workerCount: 12, runTime: 400 * ms, timeout: 5000 * ms, distribution: "exponential", keyCount: 500, isHeldOut: true},
	{workerCount: 100, runTime: 2 * ms, timeout: 50 * ms, distribution: "bimodal", isHeldOut: true},
}

// callServices vary the client, the call and the pool.
var callServices = []service{
	applyDefaultSizes(service{client: withCancel}),
	applyDefaultSizes(service{client: withCancel, ignoresContext: true}),
	applyDefaultSizes(service{client: withLaterDeadline}),
	applyDefaultSizes(service{client: withFarDeadline}),
	applyDefaultSizes(service{client: withLaterDeadline, keyCount: 20}),
	applyDefaultSizes(service{client: withCancel, call: callFuture}),
	applyDefaultSizes(service{call: callInvokeAll, batchSize: 4}),
	applyDefaultSizes(service{call: callGroup, batchSize: 4}),
	applyDefaultSizes(service{call: callGroup, batchSize: 4, client: withCancel}),
	applyDefaultSizes(service{call: callInvokeAll, batchSize: 4, pool: "queue of 16, Abort"}),
	applyDefaultSizes(service{call: callInvokeAll, batchSize: 4, pool: "queue of 16, Abort", client: withCancel}),
	applyDefaultSizes(service{call: callPaced}),
	applyDefaultSizes(service{call: callPaced, client: withCancel}),
	applyDefaultSizes(service{pool: "Cached with MaxWait"}),
	applyDefaultSizes(service{pool: "Cached", client: withCancel}),
	applyDefaultSizes(service{pool: "PerTask", keyCount: 20}),
	applyDefaultSizes(service{pool: "PerTask", client: withCancel}),
	applyDefaultSizes(service{pool: "core 2"}),
	applyDefaultSizes(service{pool: "core 2", client: withCancel}),

	{workerCount: 2, runTime: 100 * ms, timeout: 2000 * ms, distribution: "uniform", client: withCancel, isHeldOut: true},
	{workerCount: 100, runTime: 20 * ms, timeout: 300 * ms, distribution: "exponential", ignoresContext: true, client: withCancel, isHeldOut: true},
	{workerCount: 32, runTime: 10 * ms, timeout: 400 * ms, distribution: "log-normal", call: callInvokeAll, batchSize: 20, client: withCancel},
	{workerCount: 16, runTime: 30 * ms, timeout: 900 * ms, distribution: "uniform", call: callGroup, batchSize: 10, pool: "Cached", isHeldOut: true},
	{workerCount: 12, runTime: 40 * ms, timeout: 1500 * ms, distribution: "bimodal", call: callMap, batchSize: 6, client: withCancel, isHeldOut: true},
	{workerCount: 4, runTime: 80 * ms, timeout: 3000 * ms, distribution: "exponential", call: callInvokeAll, batchSize: 3, keyCount: 50, minRatio: 0.3},
	{workerCount: 6, runTime: 25 * ms, timeout: 1200 * ms, distribution: "log-normal", call: callGroup, batchSize: 15, client: withFarDeadline, isHeldOut: true},
	{workerCount: 20, runTime: 60 * ms, timeout: 800 * ms, distribution: "uniform", call: callGroup, batchSize: 2, keyCount: 30, pool: "PerTask", minRatio: 0.9, isHeldOut: true},
	{workerCount: 40, runTime: 20 * ms, timeout: 200 * ms, distribution: "uniform", call: callPaced, pool: "PerTask", client: withLaterDeadline, isHeldOut: true},
}

func applyDefaultSizes(s service) service {
	s.workerCount, s.runTime, s.timeout, s.distribution = 8, 50*ms, time.Second, "uniform"
	return s
}

func (s service) String() string {
	parts := []string{fmt.Sprintf("w%d, %v %s in %v", s.workerCount, s.runTime, s.distribution, s.timeout), string(s.call), s.pool, string(s.client)}
	if s.batchSize > 0 {
		parts[1] += fmt.Sprintf(" of %d", s.batchSize)
	}
	if s.keyCount > 0 {
		parts = append(parts, fmt.Sprintf("%d keys", s.keyCount))
	}
	if s.ignoresContext {
		parts = append(parts, "ignores context")
	}
	name := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
	if s.isHeldOut {
		name += " ‡"
	}
	return name
}

var (
	withShedding = newPoolServer()
	fifoQueue    = newPoolServer(executor.WithShedding(false))

	overloads = []traffic{{name: "1.1x", load: 1.1}, {name: "1.5x", load: 1.5}, {name: "3x", load: 3}, {name: "10x", load: 10}}
	burst     = traffic{name: "burst", isBursty: true}

	belowCapacity = []traffic{
		{name: "0.7x", load: 0.7}, {name: "0.9x", load: 0.9}, burst, {name: "recovery", load: 0.7, hasStall: true},
		{name: "early cancellations", load: 0.9, earlyCancelRatio: 0.1}, {name: "a burst with early cancellations", isBursty: true, earlyCancelRatio: 0.1},
		{name: "hedged", load: 0.6, isHedged: true},
	}
)

// useOneProcessor halves the CPU time of a simulation, in which one goroutine runs at a time.
func useOneProcessor(t *testing.T) {
	procCount, gcPercent := runtime.GOMAXPROCS(1), debug.SetGCPercent(400)
	t.Cleanup(func() {
		runtime.GOMAXPROCS(procCount)
		debug.SetGCPercent(gcPercent)
	})
}

// selectServices returns every fourth service under the race detector, which makes a
// simulation ten times slower, and otherwise all of them.
func selectServices(services []service) (selected []service) {
	build, _ := debug.ReadBuildInfo()
	hasRaceDetector := slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	for i, s := range services {
		if !hasRaceDetector || i%4 == 0 {
			selected = append(selected, s)
		}
	}
	return selected
}

func isFullRun() bool { return *overloadPage != "" }

func TestOverload_InvokeWithDeadline(t *testing.T) {
	useOneProcessor(t)
	var rows [][]string
	for _, s := range selectServices(deadlineServices) {
		if !isFullRun() && (s.isHeldOut || s.workerCount > 8) {
			continue
		}
		results := checkOverloads(t, s, 0.97)
		checkBelowCapacity(t, s)
		if !isFullRun() {
			continue
		}
		row := []string{s.String()}
		for i, tr := range overloads {
			row = append(row, fmt.Sprintf("**%.1f** (%.0f) / %.0f / %.0f", 100*results[i].capacityRatio, 100*results[i].latency,
				100*s.simulate(t, tr, fifoQueue).capacityRatio, 100*s.simulate(t, tr, newFailsafeServer).capacityRatio))
		}
		fifoCount := float64(s.simulate(t, burst, fifoQueue).requestCount)
		rows = append(rows, append(row, fmt.Sprintf("**%.1f** / %.1f", 100*float64(s.simulate(t, burst, withShedding).requestCount)/fifoCount,
			100*float64(s.simulate(t, burst, newFailsafeServer).requestCount)/fifoCount)))
	}
	if isFullRun() {
		rewriteGrid(t, "deadlines", []string{"Service", "1.1x", "1.5x", "3x", "10x", "burst"}, rows)
	}
}

func TestOverload_EachClientCallAndPreset(t *testing.T) {
	useOneProcessor(t)
	var rows [][]string
	for _, s := range selectServices(callServices) {
		if !isFullRun() && s.isHeldOut {
			continue
		}
		results := checkOverloads(t, s, 0.95)
		if !isFullRun() && s.pool != "" {
			continue
		}
		row := []string{s.String()}
		for i, result := range results {
			if isFullRun() {
				row = append(row, fmt.Sprintf("**%.1f** / %.0f", 100*result.capacityRatio, 100*s.simulate(t, overloads[i], fifoQueue).capacityRatio))
			}
		}
		rows = append(rows, append(row, fmt.Sprintf("%.1f", 100*checkBelowCapacity(t, s))))
	}
	if isFullRun() {
		rewriteGrid(t, "calls", []string{"Service", "1.1x", "1.5x", "3x", "10x", "below capacity"}, rows)
	}
}

// checkOverloads requires minRatio of the capacity from 1.5x up, and 2% less at 1.1x.
func checkOverloads(t *testing.T, s service, minRatio float64) (results []goodput) {
	for _, tr := range overloads {
		if !isFullRun() && tr.load > 3 {
			continue
		}
		result, expectedRatio, maxLatency := s.simulate(t, tr, withShedding), cmp.Or(s.minRatio, minRatio), 0.35
		if tr.load < 1.5 {
			expectedRatio -= 0.02
		}
		if tr.load < 1.5 || s.timeout < 10*s.runTime || s.batchSize > 0 {
			maxLatency = 1
		}
		t.Logf("%v at %s: %+v", s, tr.name, result)
		if result.capacityRatio < expectedRatio || result.latency >= maxLatency {
			t.Errorf("%v at %s: %+v, expected a goodput of %v and a latency under %v", s, tr.name, result, expectedRatio, maxLatency)
		}
		results = append(results, result)
	}
	return results
}

// checkBelowCapacity returns the lowest ratio of successful requests to those of a FIFO queue.
func checkBelowCapacity(t *testing.T, s service) float64 {
	minRatio, expectedRatio := math.Inf(1), 0.999
	if s.isHeldOut {
		expectedRatio = 0.98
	}
	for _, tr := range belowCapacity {
		result := s.simulate(t, tr, withShedding)
		if result.missedCount == 0 && !isFullRun() { // so a FIFO queue cannot have more successes
			continue
		}
		successCount, fifoCount := result.requestCount, s.simulate(t, tr, fifoQueue).requestCount
		ratio := float64(successCount) / float64(fifoCount)
		if ratio < expectedRatio {
			t.Errorf("%v, %s: %d requests succeeded, and %d with a FIFO queue", s, tr.name, successCount, fifoCount)
		}
		minRatio = min(minRatio, ratio)
	}
	return minRatio
}

// rewriteGrid replaces the table that follows a marker in the page.
func rewriteGrid(t *testing.T, marker string, header []string, rows [][]string) {
	var grid strings.Builder
	fmt.Fprintf(&grid, "<!-- overload:%s -->\n\n", marker)
	writeGrid(&grid, 1, header, rows)
	oldTable, page := regexp.MustCompile(`<!-- overload:`+marker+` -->\n\n(\|.*\n)*\n`), must(os.ReadFile(*overloadPage))
	if !oldTable.Match(page) {
		t.Fatalf("%s has no table %q", *overloadPage, marker)
	}
	if err := os.WriteFile(*overloadPage, oldTable.ReplaceAllLiteral(page, []byte(grid.String())), 0o666); err != nil {
		t.Fatal(err)
	}
}
