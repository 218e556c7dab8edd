// Package goroutine tags goroutines with an integer, called a mark, and finds them by it.
//
// Go has no goroutine-local storage, but it exposes the calls on a stack: [runtime.Callers]
// for the current goroutine, and the goroutine profile for all of them. So a mark is encoded
// as stack frames, one for each hexadecimal digit. Setting a mark costs those few calls; only
// decoding is expensive.
package goroutine

import (
	"iter"
	"runtime"
	"slices"
	"sync"
)

// A Mark is an integer that is encoded in a goroutine's call stack. It identifies one value of a [Registry].
type Mark uint

// Run calls f with the calling goroutine marked.
func (m Mark) Run(f func()) {
	// Padding gives most marks the same depth, so that a flame graph shows the
	// workers of a pool together.
	const minDigitCount = 2
	encodeMark(m, minDigitCount, f)
}

const base = 16

// encodeMark calls itself once for each digit of m, from a separate line for each digit value,
// and then calls f.
//
//go:noinline
func encodeMark(m Mark, digits int, f func()) {
	if m == 0 && digits <= 0 {
		f()
		return
	}
	switch rest := m / base; m % base {
	case 0:
		encodeMark(rest, digits-1, f)
	case 1:
		encodeMark(rest, digits-1, f)
	case 2:
		encodeMark(rest, digits-1, f)
	case 3:
		encodeMark(rest, digits-1, f)
	case 4:
		encodeMark(rest, digits-1, f)
	case 5:
		encodeMark(rest, digits-1, f)
	case 6:
		encodeMark(rest, digits-1, f)
	case 7:
		encodeMark(rest, digits-1, f)
	case 8:
		encodeMark(rest, digits-1, f)
	case 9:
		encodeMark(rest, digits-1, f)
	case 10:
		encodeMark(rest, digits-1, f)
	case 11:
		encodeMark(rest, digits-1, f)
	case 12:
		encodeMark(rest, digits-1, f)
	case 13:
		encodeMark(rest, digits-1, f)
	case 14:
		encodeMark(rest, digits-1, f)
	case 15:
		encodeMark(rest, digits-1, f)
	}
}

// callSites has the return addresses of the calls in encodeMark.
type callSites struct {
	functionCall uintptr // the call of f
	digits       [base]uintptr
}

var loadCallSites = sync.OnceValue(func() *callSites {
	var sites callSites
	for digit := range Mark(base) {
		var pcs [2]uintptr
		encodeMark(digit, 1, func() { runtime.Callers(2, pcs[:]) })
		sites.functionCall, sites.digits[digit] = pcs[0], pcs[1]
	}
	return &sites
})

// decodeMarks yields the marks on a stack, innermost first.
func decodeMarks(stack []uintptr) iter.Seq[Mark] {
	return func(yield func(Mark) bool) {
		sites := loadCallSites()
		for i, pc := range stack {
			if pc != sites.functionCall {
				continue
			}
			var m Mark
			for _, pc := range stack[i+1:] {
				digit := slices.Index(sites.digits[:], pc)
				if digit >= 0 {
					m = m*base + Mark(digit)
					continue
				}
				if !yield(m) { // only here, since a truncated stack may end within the mark
					return
				}
				break
			}
		}
	}
}
