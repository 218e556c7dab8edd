package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The chart has an opaque background, since a page's theme may differ from the image's
// prefers-color-scheme. Blue and orange are distinguishable with colour blindness.
const chartStyle = `<style>
svg { --background: #fff; --foreground: #1f2328; --muted: #59636e; --grid: #e1e5ea; --met: #2f7ed8; --missed: #d95f02; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --background: #0d1117; --foreground: #e6edf3; --muted: #9aa4af; --grid: #2a313c; --met: #58a6ff; --missed: #ff9a4d } }
text { fill: var(--foreground) } .muted { fill: var(--muted) } .bold { font-weight: 600 } .end { text-anchor: end } .middle { text-anchor: middle }
.background { fill: var(--background) } .grid { stroke: var(--grid) } .axis { stroke: var(--muted) } .target { stroke: var(--foreground); stroke-width: 2 }
.met { fill: var(--met) } .missed { fill: var(--missed) } circle { fill: var(--background); stroke: var(--muted) }
</style>`

// drawChart draws a bar for each target, from 1x on a logarithmic scale, so
// that a slowdown and a speedup by the same factor have equal lengths.
func drawChart(targetResults []targetResult) []byte {
	const (
		width, plotTop, rowHeight = 1040, 84, 26
		plotLeft, plotRight       = 530, 900 // in pixels
	)
	minExponent, maxExponent := -1.0, 2.0 // powers of two
	for _, result := range targetResults {
		for _, x := range result.ratios {
			minExponent, maxExponent = min(minExponent, math.Floor(math.Log2(x))), max(maxExponent, math.Ceil(math.Log2(x)))
		}
	}
	minExponent, maxExponent = max(minExponent, -6), min(maxExponent, 6)
	getX := func(x float64) float64 {
		return plotLeft + (plotRight-plotLeft)*(min(max(math.Log2(x), minExponent), maxExponent)-minExponent)/(maxExponent-minExponent)
	}
	plotBottom := plotTop + rowHeight*len(targetResults)

	var b bytes.Buffer
	writeLine := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	drawText := func(x float64, y int, class, s string) {
		writeLine(`<text x="%.1f" y="%d" class="%s">%s</text>`, x, y, class, html.EscapeString(s))
	}
	drawVerticalLine := func(x float64, from, to int, class string) {
		writeLine(`<path d="M%.1f %dV%d" class="%s"/>`, x, from, to, class)
	}

	writeLine(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" role="img">`, width, plotBottom+16)
	writeLine(`<title>Galley's speed against each target</title>%s`, chartStyle)
	writeLine(`<rect width="100%%" height="100%%" rx="8" class="background"/>`)
	drawText(16, 28, "bold", "Galley's speed against each target")
	drawText(16, 48, "muted", "Right of 1x Galley is faster, left of it slower. A bar is the result, a tick its target, and a dot one row of the benchmark.")
	for exponent := minExponent; exponent <= maxExponent; exponent++ {
		x, class, label := getX(math.Exp2(exponent)), "grid", fmt.Sprintf("%gx", math.Exp2(exponent))
		if exponent == 0 {
			class = "axis"
		} else if exponent < 0 {
			label = fmt.Sprintf("1/%g", math.Exp2(-exponent))
		}
		drawVerticalLine(x, plotTop, plotBottom, class)
		drawText(x, plotTop-8, "muted middle", label)
	}
	for i, result := range targetResults {
		y := plotTop + rowHeight*i + rowHeight/2
		if i == 0 || result.section != targetResults[i-1].section {
			writeLine(`<path d="M16 %dH%d" class="grid"/>`, y-rowHeight/2, width-16)
			drawText(16, y+4, "bold", result.section)
		}
		status := "missed"
		if result.isMet {
			status = "met"
		}
		drawText(185, y+4, "", result.text)
		writeLine(`<rect x="%.1f" y="%d" width="%.1f" height="14" class="%s"/>`,
			min(getX(1), getX(result.value)), y-7, max(1, math.Abs(getX(result.value)-getX(1))), status)
		for _, x := range result.ratios {
			writeLine(`<circle cx="%.1f" cy="%d" r="2.5"/>`, getX(x), y)
		}
		drawVerticalLine(getX(result.minRatio), y-10, y+10, "target")
		drawText(plotRight+62, y+4, "end", formatRatio(result.value))
		drawText(plotRight+74, y+4, "bold "+status, status)
	}
	writeLine(`</svg>`)
	return b.Bytes()
}
