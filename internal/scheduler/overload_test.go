package scheduler_test

import (
	"testing"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/scheduler"
)

// addQueued adds an entry with a slot. Its limiter l may be nil.
func addQueued(s *scheduler.Scheduler[task], level hooks.Level, l *limiter) *entry {
	e := &entry{Level: level}
	if l != nil {
		e.Constraints = &constraints{Limiter: l}
	}
	s.Add(e)
	s.Admit(e)
	return e
}

// spendAllCredit returns in how many turns of next SpendCredit prefers the newest entry.
func spendAllCredit(s *scheduler.Scheduler[task], next *entry) (newestCount int) {
	for range 10_000 {
		if _, prefersNewest := s.SpendCredit(next); prefersNewest {
			newestCount++
		}
	}
	return newestCount
}

func TestRecordWaste_PaysForBoundedNumberOfReorderedStarts(t *testing.T) {
	for _, c := range []struct {
		name                               string
		callCount, startCount, workerCount int
		expectedCount                      int
	}{
		{"no waste", 0, 1, 4, 0},
		{"two starts are ignored", 2, 1, 4, 0},
		{"the third pays for 31", 3, 1, 4, 31},
		{"so does the fourth", 4, 1, 4, 62},
		{"workerCount is the maximum", 100, 1, 4, 4 * 31},
		{"one call counts in full", 1, 10, 4, 8 * 31},
		{"startCount is the maximum", 100, 10, 4, 10 * 31},
		{"no start", 100, 0, 4, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			var s scheduler.Scheduler[task]
			e := addQueued(&s, hooks.Normal, nil)
			for range c.callCount {
				s.RecordWaste(e, c.startCount, c.workerCount)
			}
			if actual := spendAllCredit(&s, e); actual != c.expectedCount {
				t.Errorf("%d starts are reordered, expected %d", actual, c.expectedCount)
			}
			if hasWaste, _ := s.SpendCredit(e); hasWaste != (c.callCount > 0) {
				t.Errorf("hasWaste = %t after %d RecordWaste calls", hasWaste, c.callCount)
			}
		})
	}
}

func TestRecordWaste_AffectsOnlyQueueOfEntry(t *testing.T) {
	first, second := new(limiter), new(limiter)
	queues := []struct {
		level   hooks.Level
		limiter *limiter
	}{{hooks.Normal, nil}, {hooks.High, nil}, {hooks.Normal, first}, {hooks.High, first}, {hooks.Normal, second}}
	for wastedIndex, wasted := range queues {
		var s scheduler.Scheduler[task]
		var entries []*entry
		for _, q := range queues {
			entries = append(entries, addQueued(&s, q.level, q.limiter))
		}
		ended := addQueued(&s, wasted.level, wasted.limiter)
		s.Remove(ended)
		s.RecordWaste(ended, 10, 1)
		for index, e := range entries {
			expected := index == wastedIndex
			if hasWaste, prefersNewest := s.SpendCredit(e); hasWaste != expected || prefersNewest != expected {
				t.Errorf("after waste in queue %d, SpendCredit for queue %d = %t, %t", wastedIndex, index, hasWaste, prefersNewest)
			}
		}
	}
}

func TestSpendCredit_HasNoCreditAfterQueueWasEmpty(t *testing.T) {
	for _, l := range []*limiter{nil, {}} {
		var s scheduler.Scheduler[task]
		addQueued(&s, hooks.Low, l) // so that the limiter keeps its state
		first := addQueued(&s, hooks.Normal, l)
		s.RecordWaste(first, 10, 1)
		s.Remove(first)
		second := addQueued(&s, hooks.Normal, l)
		if hasWaste, _ := s.SpendCredit(second); hasWaste {
			t.Errorf("with limiter %p, waste outlasts an empty queue", l)
		}
		s.Remove(second)
		s.RecordWaste(second, 10, 1)
		if hasWaste, _ := s.SpendCredit(addQueued(&s, hooks.Normal, l)); hasWaste {
			t.Errorf("with limiter %p, waste is recorded for an empty queue", l)
		}
	}
}
