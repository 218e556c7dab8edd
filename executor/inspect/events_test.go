package inspect

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

var fullFailure = hooks.Failure{Reason: hooks.ReasonFull, Err: executor.ErrFull}

// countEvents returns how many events of a kind the list represents.
func countEvents(events []event, kind string) (n uint64) {
	for _, e := range events {
		if e.Kind == kind {
			n += 1 + e.DuplicateCount
		}
	}
	return n
}

func TestEvents_MergeDuplicates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		h := attachStub(t, v, &stubPool{})
		h.Lost(t.Context(), hooks.TaskInfo{}, hooks.Failure{Reason: hooks.ReasonUnhandled})
		h.Rejected(t.Context(), hooks.TaskInfo{Label: "rare"}, fullFailure)
		for range 1000 {
			time.Sleep(time.Millisecond)
			h.Rejected(t.Context(), hooks.TaskInfo{Label: "burst"}, fullFailure)
		}

		events := fetchPoolReport(t, v).Events
		if len(events) != 3 || countEvents(events, "rejected") != 1001 || countEvents(events, "lost") != 1 {
			t.Fatalf("events = %+v", events)
		}
		if e := events[0]; e.Task.Name != "burst" || time.Since(e.Time) != 0 || time.Since(e.FirstTime) != 999*time.Millisecond {
			t.Errorf("the burst is %+v, expected the times of its first and last events", e)
		}
	})
}

func TestEvents_KeepNewestAndCountEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		h := attachStub(t, v, &stubPool{})
		h.Dropped(t.Context(), hooks.TaskInfo{}, fullFailure)
		for i := range 50 {
			h.Rejected(t.Context(), hooks.TaskInfo{Label: strconv.Itoa(i / 2)}, fullFailure)
		}

		p := fetchPoolReport(t, v)
		actual := mapSlice(p.Events, func(e event) string { return e.Task.Name })
		if expected := []string{"", "24", "23", "22", "21", "20", "19", "18", "17", "16", "15"}; !slices.Equal(actual, expected) {
			t.Errorf("events = %q, expected %q", actual, expected)
		}
		if expected := map[string]uint64{"rejected": 30}; !maps.Equal(p.EvictedCounts, expected) {
			t.Errorf("unlisted = %v, expected %v", p.EvictedCounts, expected)
		}
	})
}

func TestHooks_AllocateNothingPerEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := attachStub(t, New(), &stubPool{})
		callHooks := func() {
			h.Lost(context.Background(), hooks.TaskInfo{}, hooks.Failure{Reason: hooks.ReasonUnhandled})
			h.Rejected(context.Background(), hooks.TaskInfo{Key: "acme"}, fullFailure)
		}
		for range maxEventsPerKind {
			callHooks()
		}
		if n := testing.AllocsPerRun(100, callHooks); n != 0 {
			t.Errorf("%v allocations per event, expected 0", n)
		}
	})
}

// BenchmarkRejection measures the view's overhead for each rejection in an overload.
func BenchmarkRejection(b *testing.B) {
	for _, c := range []struct {
		name   string
		plugin hooks.Plugin
	}{{"bare", hooks.Hooks{}}, {"view", New()}} {
		b.Run(c.name, func(b *testing.B) {
			pool := newPool(b, c.plugin, "full", executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Abort))
			executeNamed(b, pool, "running", waitForCancel)
			for b.Loop() {
				if pool.Execute(context.Background(), waitForCancel) == nil {
					b.Fatal("a full pool accepted a task")
				}
			}
		})
	}
}

// BenchmarkReport shows that a request costs no more once the queue is longer than reportQueueLimit.
func BenchmarkReport(b *testing.B) {
	for _, n := range []int{reportQueueLimit, 1_000_000} {
		b.Run("queued="+strconv.Itoa(n), func(b *testing.B) {
			v := New()
			pool := newPool(b, v, "long", executor.WithWorkers(1, 1), executor.WithQueue(n, executor.Abort))
			for range n + 1 {
				executeNamed(b, pool, "task", waitForCancel)
			}
			for b.Loop() {
				sendGet(v, "/?format=json")
			}
		})
	}
}
