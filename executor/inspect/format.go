package inspect

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// quoteName does not escape name, since %q would escape the zero-width joiners in Persian and in emoji. The page
// isolates the writing direction of text between these quotation marks.
func quoteName(name string) string { return "“" + name + "”" }

// formatNumber keeps two significant digits of a small number, and groups the digits of a large one.
func formatNumber(x float64) string {
	if x < 10 {
		return strconv.FormatFloat(roundToTwoDigits(x), 'f', -1, 64)
	}
	digits := strconv.FormatFloat(math.Round(x), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func roundToTwoDigits(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 2, 64), 64) // FormatFloat's output is valid
	return rounded
}

func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return formatNumber(float64(count)) + " " + noun
}

func formatPercent(fraction float64) string {
	if fraction < 0.01 {
		return "under 1%"
	}
	return fmt.Sprintf("%.0f%%", 100*min(fraction, 1))
}

func formatRatio(part, total int) string { return formatPercent(float64(part) / float64(total)) }

// formatDuration keeps two significant digits, since most durations are estimates.
func formatDuration(d time.Duration) string {
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}} {
		if d >= unit.length-unit.length/200 { // or it would round to 1,000 ms
			return formatNumber(roundToTwoDigits(float64(d)/float64(unit.length))) + " " + unit.name
		}
	}
	return formatNumber(roundToTwoDigits(float64(d)/float64(time.Microsecond))) + " µs"
}

func toDuration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
