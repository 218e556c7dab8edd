package hooks

import (
	"fmt"
	"path"
	"strings"
)

// A PanicError is the error of a task that panicked or called [runtime.Goexit].
type PanicError struct {
	Value any    // the argument of panic; nil after runtime.Goexit
	Stack []byte // of the goroutine at that point, without its pprof labels
}

// Error returns the value and its source location, as in "panic: bad
// header (in mail.parse at parse.go:17)".
func (e *PanicError) Error() string {
	if e.Value == nil {
		return "runtime.Goexit was called" + e.describeLocation()
	}
	return fmt.Sprintf("panic: %v%s", e.Value, e.describeLocation())
}

// Unwrap returns the value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// describeLocation describes the innermost frame below the panic that is not in the
// runtime. It returns "" if there is none.
func (e *PanicError) describeLocation() string {
	// After the header, each frame is a line "pkg.f(args)" and a line "\tfile:line +0x1d".
	lines := strings.Split(string(e.Stack), "\n")
	isUnwinding := false
	for i := 1; i+1 < len(lines); i += 2 {
		function := lines[i][:max(0, strings.LastIndexByte(lines[i], '('))]
		switch {
		case function == "panic" || function == "runtime.Goexit":
			isUnwinding = true
		case strings.Contains(function, "/galley/internal/standalone."): // which resumes an earlier panic
			isUnwinding = false
		case isUnwinding && !strings.HasPrefix(function, "runtime.") && !strings.HasPrefix(function, "internal/runtime/"):
			name, _ := parseSymbol(function)
			location, _, _ := strings.Cut(path.Base(lines[i+1]), " +0x")
			return fmt.Sprintf(" (in %s at %s)", name, strings.TrimSpace(location))
		}
	}
	return ""
}
