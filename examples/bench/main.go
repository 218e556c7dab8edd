// Bench measures Galley and other Go worker pools, and compares each result
// with its target.
//
//	go run ./examples/bench                          # all rows, in about 15 minutes
//	go run ./examples/bench -run 'empty/w2 ' -only 'Go|pond' -cpuprofile cpu.out
//	go run ./examples/bench -markdown docs/benchmarks.md -svg docs/performance.svg
//
// A section is a table, a row is one workload, and an implementation is one library's
// code for it. The implementations of a row are interleaved, so that noise
// affects them equally. A result is the median of the rounds, and a
// ratio is the quotient of two medians.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime/pprof"
	"time"
)

// listSections returns the whole benchmark, in the order of the report.
func listSections() []section {
	return []section{
		newInvokeSection(), newBatchesSection(), newFuturesSection(), newCompletionSection(), newExecuteSection(), newPromxSection(), newOtelxSection(),
		newKeysSection(), newWaitingKeySection(), newPerTaskSection(), newErrgroupSection(), newInstrumentSection(), newServerSection(), newMedianSection(),
		newShortQueueSection(), newEmptySection(), newWorkSection(), newHeldOutSection(), newInspectSection(),
	}
}

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	plan := plan{rows: regexp.MustCompile(""), implementations: regexp.MustCompile("")}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.TextVar(plan.rows, "run", plan.rows, "run only the rows whose section/row matches `regexp`")
	flags.TextVar(plan.implementations, "only", plan.implementations, "run only the implementations that match `regexp`")
	flags.IntVar(&plan.rounds, "rounds", 7, "samples of each implementation")
	flags.DurationVar(&plan.sampleTime, "time", 40*time.Millisecond, "length of a sample")
	flags.BoolVar(&plan.isSmoke, "smoke", false, "run each row at a minimal size; the results are not valid measurements")
	profilePath := flags.String("cpuprofile", "", "write a CPU profile to `file`")
	markdownPath := flags.String("markdown", "", "rewrite `file` between "+beginMarker+" and "+endMarker)
	svgPath := flags.String("svg", "", "draw the results against their targets in `file`")
	_ = flags.Parse(args) // exits on error
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose rows with -run", flags.Arg(0))
	case plan.rounds < 1 || plan.sampleTime <= 0:
		return errors.New("-rounds and -time must be positive")
	}
	if plan.isSmoke {
		plan.rounds, plan.sampleTime = 1, time.Nanosecond
	}
	if *markdownPath != "" {
		if _, _, err := splitAtMarkers(*markdownPath); err != nil { // before the long run
			return err
		}
	}
	if *profilePath != "" {
		f, err := os.Create(*profilePath)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	defer parkConnections()()
	startTime := time.Now()
	benchReport := report{method: describeMethod(args, plan)}
	fmt.Fprintln(out, benchReport.method)
	for _, s := range listSections() {
		t, err := plan.measureSection(s)
		if err != nil {
			return err
		}
		if len(t.lines) > 0 {
			benchReport.tables = append(benchReport.tables, t)
			writeTable(out, t)
		}
	}
	if len(benchReport.tables) == 0 {
		return errors.New("nothing matches -run and -only")
	}
	writeTargetResults(out, benchReport.evaluateTargets())
	fmt.Fprintf(out, "Took %v.\n", time.Since(startTime).Round(time.Second))

	if *markdownPath != "" {
		if err := rewriteMarkdownFile(*markdownPath, benchReport); err != nil {
			return err
		}
	}
	if *svgPath != "" {
		return os.WriteFile(*svgPath, drawChart(benchReport.evaluateTargets()), 0o666)
	}
	return nil
}
