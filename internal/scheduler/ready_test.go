package scheduler_test

import (
	"testing"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/scheduler"
)

// Peek has a fast path for when all runnable entries are unconstrained and at hooks.Normal.
// Random operations rarely reach a skip limit soon enough after it to test its effect.
func TestStart_ResetsSkipCountOfEmptyLevel(t *testing.T) {
	var s scheduler.Scheduler[task]
	addEntry := func(level hooks.Level) *entry {
		e := &entry{Level: level}
		s.Add(e)
		s.Admit(e)
		return e
	}
	startNext := func() *entry {
		addEntry(hooks.Normal)
		e := s.Peek(1)
		s.Start(e, true)
		s.Remove(e)
		return e
	}
	removed := addEntry(hooks.Low)
	for range maxSkipCount / 2 {
		startNext()
	}
	s.Remove(removed)
	startNext()

	low := addEntry(hooks.Low)
	for skipCount := range maxSkipCount + 1 {
		if actual, expected := startNext() == low, skipCount == maxSkipCount; actual != expected {
			t.Fatalf("after %d skips, the entry at hooks.Low is next = %t, expected %t", skipCount, actual, expected)
		}
	}
}
