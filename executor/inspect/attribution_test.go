package inspect

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func TestNames_CountAllRunningTasks(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startPool(executor.WithWorkers(500, 500), executor.WithQueue(300, executor.Abort))
		s.submitBurst(70, waitForCancel, executor.Named("long poll"))
		time.Sleep(time.Minute)
		s.submitBurst(430+200, waitForCancel, executor.Named("query"))
		s.submitBurst(100+7, waitForCancel, executor.Named("export"))

		for _, c := range []struct {
			delay         time.Duration
			unservedCount int
		}{{0, 7}, {50 * time.Second, 7}, {15 * time.Second, 0}} {
			time.Sleep(c.delay)
			expected := []nameLoad{{"query", 430, 200, 0}, {"export", 0, 100, c.unservedCount}, {"long poll", 70, 0, 0}}
			if actual := fetchPoolReport(s.t, s.view).Names; !slices.Equal(actual, expected) {
				s.t.Errorf("after another %v, names = %v, expected %v", c.delay, actual, expected)
			}
		}
	})
}

func TestKeys_FindFrequentKeyInBoundedMemory(t *testing.T) {
	runScenario(t, func(s *scenario) {
		const rejectionCount = 30_000
		h := attachStub(s.t, s.view, &stubPool{})
		for i := range rejectionCount {
			key := fmt.Sprint("tenant ", i)
			if i%3 == 0 {
				key = "noisy"
			}
			h.Rejected(s.ctx, hooks.TaskInfo{Label: key, Key: key}, fullFailure)
		}
		if counts := s.view.listMonitors()[0].unserved.read(false); len(counts.byKey) > maxGroups || len(counts.byName) > maxGroups {
			s.t.Errorf("%d keys and %d names are stored, expected at most %d of each", len(counts.byKey), len(counts.byName), maxGroups)
		}
		time.Sleep(10 * time.Second)
		first := fetchPoolReport(s.t, s.view).Keys[0]
		if undercount := rejectionCount/3 - first.Unserved; first.Key != "noisy" || undercount < 0 || undercount > rejectionCount/maxGroups {
			s.t.Errorf("the first key is %+v, expected noisy with nearly %d unserved", first, rejectionCount/3)
		}
	})
}
