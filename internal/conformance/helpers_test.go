// Package conformance tests the guarantees of package executor: against a
// model, under races and faults, and under load. It has only tests, and uses
// only the exported API. See docs/testing.md.
package conformance

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

var isLongRun = flag.Bool("long", false, "run the long forms")

// selectSize returns the size of a test in its quick or its long form.
func selectSize(quick, full int) int {
	if *isLongRun {
		return full
	}
	return quick
}

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// The command line overrides what is set between the two passes over it.
	flag.Parse()
	for name, value := range map[string]string{
		"rapid.seed":       "1",
		"rapid.checks":     strconv.Itoa(selectSize(1000, 200_000)),
		"rapid.steps":      "60",
		"rapid.nofailfile": "true",
	} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	flag.Parse()
	m.Run()
}

var (
	backgroundCtx = context.Background()
	canceledCtx   = func() context.Context {
		ctx, cancel := context.WithCancel(backgroundCtx)
		cancel()
		return ctx
	}()
)

func newPool(t testing.TB, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p, err := executor.New("conformance", opts...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// checkNoError reports err, which may come from any goroutine.
func checkNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

// runAtEachParallelism runs f with GOMAXPROCS of 1, 2 and 16. With more threads
// than cores, the system suspends goroutines between any two instructions.
func runAtEachParallelism(t *testing.T, f func(*testing.T)) {
	for _, procs := range []int{1, 2, 16} {
		t.Run(fmt.Sprint("procs=", procs), func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
			f(t)
		})
	}
}

// startWatchdog panics, after printing every goroutine's stack and the pools' state, unless stop is called
// before a timeout. That detects a lost wake-up outside a synctest bubble.
func startWatchdog(what string, pools ...*executor.Pool) (stop func() bool) {
	return time.AfterFunc(time.Duration(selectSize(1, 10))*time.Minute, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		for _, p := range pools {
			fmt.Fprintf(os.Stderr, "%+v\n", p.Snapshot(10))
		}
		panic(what + " hangs")
	}).Stop
}

// countUnfinished returns how many tasks s counts as not having ended.
func countUnfinished(s hooks.Stats) int {
	return s.Running + s.Inline + s.Queued + s.Delayed + s.Blocked
}

var errInjected = errors.New("injected")

// mergeErrorClasses returns the class of an error that wraps errors of classes a and b.
func mergeErrorClasses(a, b string) string {
	names := slices.DeleteFunc([]string{"full", "closed", "dropped", "canceled", "deadline", "injected"}, func(name string) bool {
		return !strings.Contains(a+b, name)
	})
	return strings.Join(names, " ")
}

// classifyError returns the names of the errors that err matches, such as "dropped canceled", or "ok" for nil.
func classifyError(err error) string {
	if err == nil {
		return "ok"
	}
	var names []string
	for _, c := range []struct {
		name string
		err  error
	}{
		{"full", executor.ErrFull}, {"closed", executor.ErrClosed}, {"dropped", executor.ErrDropped},
		{"canceled", context.Canceled}, {"deadline", context.DeadlineExceeded}, {"injected", errInjected},
	} {
		if errors.Is(err, c.err) {
			names = append(names, c.name)
		}
	}
	if _, ok := errors.AsType[*executor.PanicError](err); ok {
		names = append(names, "panic")
	}
	return cmp.Or(strings.Join(names, " "), "other")
}
