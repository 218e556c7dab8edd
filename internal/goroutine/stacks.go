package goroutine

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"
)

// profileMu is held during a profile and the cooldown after it.
var profileMu sync.Mutex

// cooldownFactor keeps all profiles together under 5% of a core, including the collection of
// their garbage.
const cooldownFactor = 40

// Stacks waits for the previous profile's cooldown, calls getMarks, and returns the stacks of
// the goroutines that have those marks.
//
// It reads the goroutine profile, which stops the world for microseconds, where
// [runtime.Stack] stops it for as long as it takes to print every goroutine. The
// profile keeps only the innermost 128 calls of a stack (GODEBUG profstackdepth),
// so a mark that lies deeper is not found.
func Stacks(getMarks func() []Mark) map[Mark][]byte {
	profileMu.Lock()
	marks := getMarks()
	if len(marks) == 0 {
		profileMu.Unlock()
		return nil
	}
	stacks := make(map[Mark][]byte, len(marks))
	for _, m := range marks {
		stacks[m] = nil
	}
	startTime := time.Now()
	collectStacks(stacks)
	if elapsed := time.Since(startTime); elapsed > 0 {
		time.AfterFunc(cooldownFactor*elapsed, profileMu.Unlock)
	} else {
		profileMu.Unlock() // in a synctest bubble, whose timers may never fire
	}
	return stacks
}

func collectStacks(stacks map[Mark][]byte) {
	var profile bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Buffer does not fail
	var stack []uintptr
	for line := range bytes.Lines(profile.Bytes()) {
		// Each stack has a line such as "3 @ 0x47f2ae 0x40d3c5".
		_, pcs, ok := bytes.Cut(line, []byte(" @ "))
		if !ok || line[0] == '#' {
			continue
		}
		stack = stack[:0]
		for field := range bytes.FieldsSeq(pcs) {
			pc, _ := strconv.ParseUint(string(field), 0, 64)
			stack = append(stack, uintptr(pc))
		}
		for m := range decodeMarks(stack) {
			if _, isRequested := stacks[m]; isRequested {
				stacks[m] = formatStack(stack)
			}
		}
	}
}

// formatStack writes a function on one line and its source location on the next, as
// runtime.Stack does. It omits the frames of encodeMark.
func formatStack(stack []uintptr) (text []byte) {
	frames := runtime.CallersFrames(stack)
	for more := true; more; {
		var f runtime.Frame
		if f, more = frames.Next(); !strings.HasSuffix(f.Function, "/internal/goroutine.encodeMark") {
			text = fmt.Appendf(text, "%s(...)\n\t%s:%d\n", f.Function, f.File, f.Line)
		}
	}
	return text
}
