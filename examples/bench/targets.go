package main

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
)

// A table is a section with its results.
type table struct {
	section
	lines     []line
	isPartial bool // flags excluded some rows or implementations
}

// A line is one metric of one row.
type line struct {
	name       string
	cells      []cell
	background backgroundLoad
}

// getWorkload returns the line's name without its background load.
func (l line) getWorkload() string { return strings.Replace(l.name, ", "+l.background.String(), "", 1) }

// A cell holds an implementation's medians. A lower cost is better.
type cell struct {
	name         string
	cost, allocs float64
}

// A ratio is the speedup of Galley over a baseline: the cost of the
// fastest of baselines, divided by that of the slowest of subjects.
type ratio struct {
	label               string
	subjects, baselines []string
	targets             []target
}

// A target is a lower bound for a ratio.
type target struct {
	text        string
	minRatio    float64
	isMean      bool   // it is for the geometric mean of the lines, not for each
	linePattern string // a regexp for the lines that it covers
}

// findCells returns the cells of the named implementations, by ascending cost.
func (l line) findCells(names []string) []cell {
	cells := slices.DeleteFunc(slices.Clone(l.cells), func(c cell) bool {
		return !slices.Contains(names, c.name)
	})
	slices.SortFunc(cells, func(a, b cell) int { return cmp.Compare(a.cost, b.cost) })
	return cells
}

// compute returns the ratio on l, if l has an implementation for each side.
func (r ratio) compute(l line) (float64, bool) {
	subjectCells, baselineCells := l.findCells(r.subjects), l.findCells(r.baselines)
	if len(subjectCells) == 0 || len(baselineCells) == 0 {
		return 0, false
	}
	return baselineCells[0].cost / subjectCells[len(subjectCells)-1].cost, true
}

func (t target) covers(l line) bool { return regexp.MustCompile(t.linePattern).MatchString(l.name) }

// missesTarget reports whether l by itself misses one of the ratio's targets.
func (r ratio) missesTarget(l line) bool {
	return slices.ContainsFunc(r.targets, func(t target) bool {
		result, ok := evaluateTarget(r, t, []line{l})
		return ok && !t.isMean && !result.isMet
	})
}

// A targetResult is the measured value and the status of a target.
type targetResult struct {
	target
	section   string
	ratios    []float64 // of each line that the target covers
	value     float64   // their geometric mean, or their minimum
	worstLine string    // the line with the minimum
	isMet     bool
	isPartial bool
}

// evaluateTarget returns the result for t, unless nothing that it covers was measured.
func evaluateTarget(r ratio, t target, lines []line) (targetResult, bool) {
	result := targetResult{target: t, value: math.Inf(1)}
	for _, l := range lines {
		x, ok := r.compute(l)
		if !ok || !t.covers(l) {
			continue
		}
		result.ratios = append(result.ratios, x)
		if x < result.value {
			result.value, result.worstLine = x, l.name
		}
	}
	if t.isMean {
		result.value = computeGeometricMean(result.ratios)
	}
	result.isMet = result.value >= t.minRatio
	return result, len(result.ratios) > 0
}

func computeGeometricMean(xs []float64) float64 {
	var sum float64
	for _, x := range xs {
		sum += math.Log(x)
	}
	return math.Exp(sum / float64(len(xs)))
}

// A report is the outcome of a run.
type report struct {
	method string
	tables []table
}

func (benchReport report) evaluateTargets() []targetResult {
	var results []targetResult
	for _, resultTable := range benchReport.tables {
		for _, r := range resultTable.ratios {
			for _, t := range r.targets {
				if result, ok := evaluateTarget(r, t, resultTable.lines); ok {
					result.section, result.isPartial = resultTable.title, resultTable.isPartial
					results = append(results, result)
				}
			}
		}
	}
	return results
}
