package hooks_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/galley/galley/hooks"
	mail "github.com/galley/galley/hooks/testdata/mail.v2"
)

type sender struct{}

func (*sender) flush() {}

func func1() {}

func getOwnLine() int { _, _, line, _ := runtime.Caller(0); return line }

func newTaskInfo(f any) hooks.TaskInfo { return hooks.TaskInfo{PC: reflect.ValueOf(f).Pointer()} }

func TestName_ReturnsLabelOrFunctionName(t *testing.T) {
	for expected, info := range map[string]hooks.TaskInfo{
		"a/b-fm":                     {Label: "a/b-fm", PC: newTaskInfo(getOwnLine).PC},
		"hooks_test.getOwnLine":      newTaskInfo(getOwnLine),
		"hooks_test.(*sender).flush": newTaskInfo(new(sender).flush),
		"filepath.Base":              newTaskInfo(filepath.Base),
		"":                           {},
		"hooks_test.func1":           newTaskInfo(func1),
	} {
		if actual := info.Name(); actual != expected {
			t.Errorf("Name() = %q, expected %q", actual, expected)
		}
	}
}

func TestSource_ReturnsDefinitionLocation(t *testing.T) {
	if file, line := newTaskInfo(getOwnLine).Source(); filepath.Base(file) != "task_test.go" || line != getOwnLine() {
		t.Errorf("Source() = %s:%d, expected task_test.go:%d", file, line, getOwnLine())
	}
	for _, unknown := range []hooks.TaskInfo{{}, newTaskInfo(new(sender).flush)} {
		if file, line := unknown.Source(); file != "" || line != 0 {
			t.Errorf("Source() of %q = %s:%d, expected no location", unknown.Name(), file, line)
		}
	}
}

// getCallerLine returns the line of its call.
func getCallerLine() int { _, _, line, _ := runtime.Caller(1); return line }

//go:noinline
func newLiteral[T any]() (func() T, int) { return func() (zero T) { return zero }, getCallerLine() }

func TestName_OfLiteralHasEnclosingFunctionAndLine(t *testing.T) {
	assertName := func(functionName string, f any, line int) {
		t.Helper()
		if actual, expected := newTaskInfo(f).Name(), fmt.Sprintf("hooks_test.%s (task_test.go:%d)", functionName, line); actual != expected {
			t.Errorf("Name() = %q, expected %q", actual, expected)
		}
	}
	assertName(t.Name(), func() {}, getCallerLine())
	func() {
		assertName(t.Name(), func() {}, getCallerLine())
	}()
	for range slices.Values([]int{1}) {
		assertName(t.Name(), func() {}, getCallerLine())
	}
	f, line := newLiteral[int]()
	assertName("newLiteral", f, line)
}

type cache[T any] struct{}

func (*cache[T]) refresh() {}
func (cache[T]) list()     {}

func (*sender) encode[T any]() {}

func fetch[T any]() {}

func TestName_OmitsVersionsAndTypeArguments(t *testing.T) {
	for expected, function := range map[string]any{
		"mail.Send":                   mail.Send,
		"mail.NewSender (mail.go:8)":  mail.NewSender(),
		"rand.Int":                    rand.Int,
		"hooks_test.fetch":            fetch[map[string]*rand.Rand],
		"hooks_test.(*cache).refresh": new(cache[int]).refresh,
		"hooks_test.cache.list":       cache[int].list,
	} {
		if actual := newTaskInfo(function).Name(); actual != expected {
			t.Errorf("Name() = %q, expected %q", actual, expected)
		}
	}
}

//go:noinline
func instantiateFetch[T any]() (function func(), line int) { return fetch[T], getCallerLine() }

//go:noinline
func bindEncode() (function func(), line int) { return new(sender).encode[int], getCallerLine() }

// The symbol of such a wrapper does not name the function that it calls.
func TestName_OfGenericWrapperIsItsSourceLine(t *testing.T) {
	for functionName, getFunction := range map[string]func() (func(), int){"instantiateFetch": instantiateFetch[int], "bindEncode": bindEncode} {
		function, line := getFunction()
		if actual, expected := newTaskInfo(function).Name(), fmt.Sprintf("hooks_test.%s (task_test.go:%d)", functionName, line); actual != expected {
			t.Errorf("Name() = %q, expected %q", actual, expected)
		}
	}
}

func TestPanicError_OmitsPackageVersion(t *testing.T) {
	defer func() {
		err := &hooks.PanicError{Value: recover(), Stack: debug.Stack()}
		if expected := "panic: no recipient (in mail.Send at mail.go:5)"; err.Error() != expected {
			t.Errorf("Error() = %q, expected %q", err, expected)
		}
	}()
	mail.Send()
}
