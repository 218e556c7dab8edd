package scheduler_test

import (
	"testing"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/scheduler"
)

func TestGetWaitReason_CountsFreePermitsBehindBlockedEntry(t *testing.T) {
	var s scheduler.Scheduler[int]
	addEntry := func() *scheduler.Entry[int] {
		e := &scheduler.Entry[int]{Constraints: &scheduler.Constraints[int]{Key: "a", Limit: 2}}
		s.Add(e)
		return e
	}
	s.Block(addEntry())
	for index, expected := range []hooks.Reason{hooks.ReasonWorker, hooks.ReasonKey} {
		e := addEntry()
		s.Admit(e)
		if actual := e.GetWaitReason(); actual != expected {
			t.Errorf("GetWaitReason of queued entry %d, with limit 2 and 1 blocked entry ahead = %q, expected %q", index, actual, expected)
		}
	}
}
