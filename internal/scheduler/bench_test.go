package scheduler_test

import (
	"fmt"
	"math"
	"strconv"
	"testing"

	"github.com/galley/galley/internal/scheduler"
)

// BenchmarkNext starts the next entry, removes it, and adds another for its key.
// Each key has limit 1 and two entries, so the number of keys is constant and all are ready.
func BenchmarkNext(b *testing.B) {
	const entriesPerKey = 2
	for _, keyCount := range []int{1_000, 1_000_000} {
		b.Run(fmt.Sprint("keys=", keyCount), func(b *testing.B) {
			var s scheduler.Scheduler[struct{}]
			s.SetCapacity(math.MaxInt)
			addEntry := func(e *scheduler.Entry[struct{}]) {
				s.Add(e)
				if !s.TryAdmit(e, true) {
					b.Fatal("TryAdmit = false with capacity math.MaxInt, expected true")
				}
			}
			for index := range entriesPerKey * keyCount {
				addEntry(&scheduler.Entry[struct{}]{Constraints: &scheduler.Constraints[struct{}]{Key: strconv.Itoa(index % keyCount), Limit: 1}})
			}
			b.ReportAllocs()
			for b.Loop() {
				e := s.Peek(1)
				s.Start(e, true)
				s.Remove(e)
				addEntry(e)
			}
		})
	}
}
