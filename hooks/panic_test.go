package hooks_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/galley/galley/hooks"
)

func TestPanicError_MessageHasValueAndNoStack(t *testing.T) {
	for expected, value := range map[string]any{
		"panic: 42":                 42,
		"panic: EOF":                io.EOF,
		"panic: <nil>":              (*fs.PathError)(nil), // whose Error method panics
		"runtime.Goexit was called": nil,
	} {
		err := &hooks.PanicError{Value: value, Stack: []byte("goroutine 1")}
		if actual := err.Error(); actual != expected {
			t.Errorf("Error() = %q, expected %q", actual, expected)
		}
	}
}

func TestPanicError_UnwrapsOnlyErrorValues(t *testing.T) {
	if !errors.Is(&hooks.PanicError{Value: io.EOF}, io.EOF) {
		t.Error("a panic with io.EOF does not match io.EOF")
	}
	if err := errors.Unwrap(&hooks.PanicError{Value: "EOF"}); err != nil {
		t.Errorf("a panic with a string unwraps to %v, expected nil", err)
	}
}

func TestPanicError_MessageHasSourceLocation(t *testing.T) {
	var line int
	var nilMap map[int]int
	for expected, f := range map[string]func(){
		"panic: 42":                             func() { line = getCallerLine(); panic(42) },
		"panic: assignment to entry in nil map": func() { line = getCallerLine(); nilMap[0]++ },
		"runtime.Goexit was called":             func() { line = getCallerLine(); runtime.Goexit() },
	} {
		errs := make(chan error)
		go func() {
			defer func() { errs <- &hooks.PanicError{Value: recover(), Stack: debug.Stack()} }()
			f()
		}()
		actual := (<-errs).Error()
		if expected += fmt.Sprintf(" (in hooks_test.%s at panic_test.go:%d)", t.Name(), line); actual != expected {
			t.Errorf("Error() = %q, expected %q", actual, expected)
		}
	}
}
