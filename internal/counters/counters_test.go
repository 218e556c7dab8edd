package counters

import (
	"reflect"
	"strings"
	"testing"

	"github.com/galley/galley/hooks"
)

// incrementEachReason increments the nth reason of table n times, and returns the count for
// each reason.
func incrementEachReason[R ~string](table *Table[R], s *hooks.Stats) map[string]uint64 {
	counts := map[string]uint64{}
	for _, row := range table.Rows {
		for range len(counts) + 1 {
			table.Increment(s, row.Reason)
			counts[string(row.Reason)]++
		}
	}
	return counts
}

func TestIncrement_UpdatesStatsFieldOfSameName(t *testing.T) {
	var s hooks.Stats
	counts := map[string]map[string]uint64{
		"Rejected": incrementEachReason(&Rejected, &s), "Dropped": incrementEachReason(&Dropped, &s), "Failed": incrementEachReason(&Failed, &s),
		"Lost": incrementEachReason(&Lost, &s), "Stopped": incrementEachReason(&Stopped, &s),
	}
	statsValue := reflect.ValueOf(s)
	for field, byReason := range statsValue.Fields() {
		kind, ok := strings.CutSuffix(field.Name, "By")
		if !ok || byReason.Field(0).Kind() != reflect.Uint64 {
			continue
		}
		var sum uint64
		for reason, n := range byReason.Fields() {
			if expected := counts[kind][strings.ToLower(reason.Name)]; expected == 0 || n.Uint() != expected {
				t.Errorf("%s.%s is %d after %d events", field.Name, reason.Name, n.Uint(), expected)
			}
			sum += n.Uint()
		}
		if total := statsValue.FieldByName(kind); total.IsValid() && total.Uint() != sum {
			t.Errorf("%s is %d, expected %d", kind, total.Uint(), sum)
		}
	}
}

func TestIncrement_PanicsForReasonOfAnotherTable(t *testing.T) {
	var s hooks.Stats
	defer func() {
		if recover() == nil || s != (hooks.Stats{}) {
			t.Errorf("no panic, or something was counted: %+v", s)
		}
	}()
	Rejected.Increment(&s, hooks.ReasonEvicted)
}
