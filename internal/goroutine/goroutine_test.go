package goroutine

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"testing"
)

var registry Registry[string]

func acquireMark(t *testing.T, name string) Mark {
	lease := registry.Acquire()
	*lease.Value = name
	t.Cleanup(func() { registry.Release(lease) })
	return lease.Mark
}

func assertMarks(t *testing.T, expected ...string) {
	t.Helper()
	var got []string
	for _, name := range registry.AppendCurrent(nil) {
		got = append(got, *name)
	}
	if !slices.Equal(got, expected) {
		t.Errorf("the goroutine has the marks %q, expected %q", got, expected)
	}
}

// callAtDepth calls f with depth more frames on the stack.
func callAtDepth(depth int, f func()) {
	if depth == 0 {
		f()
		return
	}
	callAtDepth(depth-1, f)
}

// This fails if the compiler ever merges the calls in encodeMark.
func TestDecodeMarks_RoundTripsEveryValue(t *testing.T) {
	for m := range Mark(70_000) {
		m.Run(func() {
			var pcs [16]uintptr
			if got := slices.Collect(decodeMarks(pcs[:runtime.Callers(0, pcs[:])])); !slices.Equal(got, []Mark{m}) {
				t.Fatalf("mark %d was read as %v", m, got)
			}
		})
	}
}

func TestMark_LastsForCallAndIsListedInnermostFirst(t *testing.T) {
	assertMarks(t)
	acquireMark(t, "outer").Run(func() {
		acquireMark(t, "inner").Run(func() { assertMarks(t, "inner", "outer") })
		assertMarks(t, "outer")
	})
	assertMarks(t)
}

func TestMark_IsNotInheritedByNewGoroutine(t *testing.T) {
	acquireMark(t, "outer").Run(func() {
		var wg sync.WaitGroup
		wg.Go(func() { assertMarks(t) })
		wg.Wait()
	})
}

func TestMark_IsFoundAtAnyDepth(t *testing.T) {
	callAtDepth(100, func() {
		acquireMark(t, "middle").Run(func() {
			for depth := range 600 {
				callAtDepth(depth, func() { assertMarks(t, "middle") })
			}
		})
	})
}

func TestRegistry_RemovesCollectedLease(t *testing.T) {
	var other Registry[string]
	dropped := other.Acquire().Mark
	dropped.Run(func() { assertMarks(t) }) // it is not one of registry's
	for isKnown := true; isKnown; runtime.GC() {
		dropped.Run(func() { isKnown = len(other.AppendCurrent(nil)) > 0 })
	}
}

func TestMark_IsVisibleToDeferredCallsAfterPanicOrGoexit(t *testing.T) {
	for _, crash := range []func(){runtime.Goexit, func() { panic("on purpose") }} {
		done := make(chan struct{})
		go acquireMark(t, "outer").Run(func() {
			defer close(done)
			defer func() { _ = recover() }()
			defer assertMarks(t, "outer")
			crash()
		})
		<-done
	}
}

func waitForRelease(started *sync.WaitGroup, release <-chan struct{}) {
	started.Done()
	<-release
}

func TestStacks_ReturnsOnlyRequestedGoroutines(t *testing.T) {
	const n = 100
	var started, ended sync.WaitGroup
	release := make(chan struct{})
	defer ended.Wait()
	defer close(release)
	var marks []Mark
	for i := range 2 * n {
		m := acquireMark(t, "waits")
		marks = append(marks, m)
		started.Add(1)
		ended.Go(func() {
			m.Run(func() { callAtDepth(i, func() { waitForRelease(&started, release) }) })
		})
	}
	started.Wait()

	stacks := Stacks(func() []Mark { return marks[:n] })
	if len(stacks) != n {
		t.Errorf("%d stacks, expected %d", len(stacks), n)
	}
	for i, m := range marks[:n] {
		s := stacks[m]
		if bytes.Count(s, []byte("waitForRelease")) != 1 || bytes.Count(s, []byte(".callAtDepth(")) != i+1 || bytes.Contains(s, []byte("encodeMark")) {
			t.Fatalf("goroutine %d has the stack\n%s", i, s)
		}
	}
}
