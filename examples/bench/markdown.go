package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

const (
	beginMarker = "<!-- bench:begin -->"
	endMarker   = "<!-- bench:end -->"
)

// describeMethod returns the description of the measurement method and of the table notation.
func describeMethod(args []string, p plan) string {
	command := "go run ./examples/bench"
	for _, arg := range args {
		if strings.ContainsAny(arg, ` |^$*?()[]\`) {
			arg = "'" + arg + "'"
		}
		command += " " + arg
	}
	return fmt.Sprintf("Measured by `%s`\n"+
		"with %s on %s/%s, %s, %d cores: medians of %d interleaved samples of %v, or of %d of %v\n"+
		"beside busy goroutines.\n\n"+
		"Figures are nanoseconds of wall time per task unless a row says otherwise. A ratio is the baseline's\n"+
		"figure over Galley's, so above 1x Galley is faster; ✗ marks a row that misses a target. `w8 p4 q1024`\n"+
		"is 8 workers, 4 producers and a queue of 1024. Allocations are per task, for the first column.\n"+
		"`idle/2` is an idle process with GOMAXPROCS 2, and `busy/16` one with GOMAXPROCS 16 in which 8 other\n"+
		"goroutines compute without pause. A table with such columns gives its times for the first of them.\n",
		command, runtime.Version(), runtime.GOOS, runtime.GOARCH, getCPUModel(), runtime.NumCPU(), p.rounds, p.sampleTime, min(p.rounds, maxBusyRounds), busyTimeFactor*p.sampleTime)
}

func getCPUModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if m := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); m != nil {
		return string(m[1])
	}
	return "CPU model unknown"
}

// writeGrid writes a Markdown table whose columns are also aligned in a terminal.
// The first textColumnCount columns are aligned left, and the rest right.
func writeGrid(w io.Writer, textColumnCount int, header []string, body [][]string) {
	delimiterRow := slices.Concat(slices.Repeat([]string{"---"}, textColumnCount), slices.Repeat([]string{"--:"}, len(header)-textColumnCount))
	tw := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	for _, cells := range slices.Concat([][]string{header, delimiterRow}, body) {
		fmt.Fprintf(tw, "| %s\t|\n", strings.Join(cells, "\t| "))
	}
	tw.Flush()
	fmt.Fprintln(w)
}

func writeTable(w io.Writer, t table) {
	var names []string
	for _, l := range t.lines {
		for _, c := range l.cells {
			if !slices.Contains(names, c.name) {
				names = append(names, c.name)
			}
		}
	}
	// A row of the grid is one workload, in all its background loads.
	var workloads []string
	var backgrounds []backgroundLoad
	header := slices.Concat([]string{t.name}, names, []string{"allocs"})
	var body [][]string
	for _, l := range t.lines {
		if !slices.Contains(backgrounds, l.background) {
			backgrounds = append(backgrounds, l.background)
		}
		if slices.Contains(workloads, l.getWorkload()) {
			continue
		}
		cells := make([]string, len(header))
		cells[0], cells[len(header)-1] = l.getWorkload(), fmt.Sprintf("%.1f", l.cells[0].allocs)
		for _, c := range l.cells {
			cells[1+slices.Index(names, c.name)] = formatCost(c)
		}
		workloads, body = append(workloads, l.getWorkload()), append(body, cells)
	}
	means := make([]string, len(header))
	means[0] = "geometric mean"
	for _, r := range t.ratios {
		for _, background := range backgrounds {
			lines := slices.DeleteFunc(slices.Clone(t.lines), func(l line) bool { return l.background != background })
			meanResult, ok := evaluateTarget(r, target{isMean: true}, lines)
			if !ok {
				continue
			}
			column, label := make([]string, len(body)), r.label
			for _, l := range lines {
				column[slices.Index(workloads, l.getWorkload())] = formatLineRatio(r, l)
			}
			if background == backgrounds[0] && background != (backgroundLoad{}) {
				label += ", " + background.String()
			} else if background != (backgroundLoad{}) {
				label = background.String()
			}
			header, means = append(header, label), append(means, formatRatio(meanResult.value))
			for i := range body {
				body[i] = append(body[i], column[i])
			}
		}
	}
	if len(body) > 1 && len(header) > len(names)+2 {
		body = append(body, means)
	}

	fmt.Fprintf(w, "### %s\n\n%s\n\n", t.title, t.description)
	writeGrid(w, 1, header, body)
}

func formatCost(c cell) string {
	if c.cost < 100 {
		return fmt.Sprintf("%.1f", c.cost)
	}
	return fmt.Sprintf("%.0f", c.cost)
}

func formatRatio(x float64) string { return fmt.Sprintf("%.2fx", x) }

func formatLineRatio(r ratio, l line) string {
	x, ok := r.compute(l)
	switch {
	case !ok:
		return ""
	case r.missesTarget(l):
		return "✗ " + formatRatio(x)
	}
	return formatRatio(x)
}

func writeTargetResults(w io.Writer, targetResults []targetResult) {
	if len(targetResults) == 0 {
		return
	}
	var body [][]string
	metCount := 0
	for _, result := range targetResults {
		status, basis := "**missed**", "worst row: "+result.worstLine
		if result.isMet {
			status = "met"
			metCount++
		}
		if result.isPartial {
			status += " (partial run)"
		}
		if result.isMean {
			basis = fmt.Sprintf("geometric mean of %d", len(result.ratios))
		}
		body = append(body, []string{result.section, result.text, status, basis, formatRatio(result.value)})
	}
	fmt.Fprintf(w, "### Targets\n\n%d of %d met.\n\n", metCount, len(targetResults))
	writeGrid(w, 4, []string{"Work", "Target", "Result", "Basis", "Measured"}, body)
}

// splitAtMarkers returns the text of a page before and after its markers.
func splitAtMarkers(path string) (before, after []byte, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	before, rest, _ := bytes.Cut(content, []byte(beginMarker))
	_, after, ok := bytes.Cut(rest, []byte(endMarker))
	if !ok {
		return nil, nil, fmt.Errorf("%s needs %s and then %s", path, beginMarker, endMarker)
	}
	return before, after, nil
}

func rewriteMarkdownFile(path string, benchReport report) error {
	before, after, err := splitAtMarkers(path)
	if err != nil {
		return err
	}
	var content bytes.Buffer
	fmt.Fprintf(&content, "%s%s\n\n%s\n", before, beginMarker, benchReport.method)
	writeTargetResults(&content, benchReport.evaluateTargets())
	for _, t := range benchReport.tables {
		writeTable(&content, t)
	}
	fmt.Fprintf(&content, "%s%s", endMarker, after)
	return os.WriteFile(path, content.Bytes(), 0o666)
}
