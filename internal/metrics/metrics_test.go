package metrics

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/galley/galley/hooks"
)

type fakePool struct{ stats hooks.Stats }

func (*fakePool) Name() string         { return "fake" }
func (p *fakePool) Stats() hooks.Stats { return p.stats }

// A fixture is a Registry of fake pools, which all have the same name.
type fixture struct{ registry Registry[string] }

func (f *fixture) register(p hooks.Pool) *Registration[string] {
	return f.registry.Register(p, Limits{Pools: 1}, func(_, task string) string { return task })
}

func (f *fixture) getPoints(m *Metric) map[string]float64 {
	values := map[string]float64{}
	for p := range f.registry.ListAggregates()[0].TakeSnapshot().Points(m) {
		values[p.Label] = p.Value
	}
	return values
}

func checkPoint(t *testing.T, f *fixture, m *Metric, label string, expected float64) {
	t.Helper()
	if actual, ok := f.getPoints(m)[label]; !ok || actual != expected {
		t.Errorf("%s [%s] = %v (present: %t), expected %v", m.Help, label, actual, ok, expected)
	}
}

func TestAggregate_CombinesPoolsByKindAndRetainsCounters(t *testing.T) {
	var f fixture
	first := f.register(&fakePool{hooks.Stats{Submitted: 5, Queued: 2, OldestQueued: 3 * time.Second}})
	f.register(&fakePool{hooks.Stats{Submitted: 7, Queued: 1, OldestQueued: time.Second}})
	checkPoint(t, &f, Submitted, "", 12)
	checkPoint(t, &f, Queued, "", 3)
	checkPoint(t, &f, OldestQueued, "", 3)

	first.Terminated(hooks.Stats{})
	checkPoint(t, &f, Submitted, "", 12)
	checkPoint(t, &f, Queued, "", 1)
	checkPoint(t, &f, OldestQueued, "", 1)
}

func TestAggregate_CapacityIsInfiniteWhileUnboundedPoolIsLive(t *testing.T) {
	var f fixture
	f.register(&fakePool{hooks.Stats{Settings: hooks.Settings{QueueSize: 10}}})
	registration := f.register(&fakePool{hooks.Stats{Settings: hooks.Settings{QueueSize: hooks.Unbounded}}})
	checkPoint(t, &f, Capacity, "", math.Inf(1))
	registration.Terminated(hooks.Stats{})
	checkPoint(t, &f, Capacity, "", 10)
}

// Each order is an interleaving of two rejections (s: Stats counts one, h: its hook runs) with
// termination (T).
func TestRejected_CountsOnceAndMonotonicallyDuringTermination(t *testing.T) {
	for _, order := range []string{"shshT", "shsTh", "shTsh", "sshTh", "ssThh", "sThsh", "sTshh", "Tshsh", "Tsshh"} {
		t.Run(order, func(t *testing.T) {
			var f fixture
			p := new(fakePool)
			registration := f.register(p)
			var previous float64
			for _, step := range order {
				switch step {
				case 's':
					p.stats.Submitted++
					p.stats.RejectedBy.Closed++
				case 'h':
					registration.Rejected(t.Context(), hooks.TaskInfo{}, hooks.Failure{Reason: hooks.ReasonClosed})
				case 'T':
					registration.Terminated(p.stats)
				}
				current := f.getPoints(Rejected)["closed"]
				if current < previous {
					t.Errorf("decreased from %v to %v", previous, current)
				}
				previous = current
			}
			checkPoint(t, &f, Rejected, "closed", 2)
			checkPoint(t, &f, Submitted, "", 2)
		})
	}
}

// A reason that is added to Stats must also appear in the metrics.
func TestDefinitions_HavePointForEveryReason(t *testing.T) {
	for field, m := range map[string]*Metric{
		"RejectedBy": Rejected, "DroppedBy": Dropped, "FailedBy": Completed, "LostBy": Lost, "StoppedBy": Stopped,
	} {
		p := new(fakePool)
		var f fixture
		f.register(p)
		byReason := reflect.ValueOf(&p.stats).Elem().FieldByName(field)
		for i := range byReason.NumField() {
			byReason.Field(i).SetUint(uint64(i + 1))
		}
		for i := range byReason.NumField() {
			checkPoint(t, &f, m, strings.ToLower(byReason.Type().Field(i).Name), float64(i+1))
		}
	}
}

func identity(name string) string { return name }

func TestNameMap_NamesOverLimitShareOneValue(t *testing.T) {
	var n NameMap[string]
	var actual []string
	for _, name := range []string{"a\xff", "b", "c", "a\xfe", "d", "b"} {
		actual = append(actual, n.Get(name, 2, identity))
	}
	if expected := []string{"a\uFFFD", "b", Other, "a\uFFFD", Other, "b"}; !slices.Equal(actual, expected) {
		t.Errorf("values = %q, expected %q", actual, expected)
	}
	if allocs := testing.AllocsPerRun(100, func() { n.Get(actual[1], 2, identity); n.Get("new", 2, identity) }); allocs != 0 {
		t.Errorf("a look-up allocates %v times", allocs)
	}
}

func TestNameMap_ConcurrentCallsAreConsistentAndBounded(t *testing.T) {
	var n NameMap[string]
	var wg sync.WaitGroup
	actual := make([][]string, 8)
	for g := range actual {
		wg.Go(func() {
			for i := range 200 {
				actual[g] = append(actual[g], n.Get(fmt.Sprint(i), 50, identity))
			}
		})
	}
	wg.Wait()
	for g := range actual {
		if !slices.Equal(actual[g], actual[0]) {
			t.Errorf("goroutine %d has the values %q, expected those of goroutine 0, %q", g, actual[g], actual[0])
		}
	}
	if all := slices.Collect(n.All()); len(all) != 51 {
		t.Errorf("%d names, expected 50 and %s", len(all), Other)
	}
}

func TestTaskName_IsCorrectDespiteCacheCollisions(t *testing.T) {
	// Far more addresses than the cache has slots, in many functions.
	start := reflect.ValueOf(fmt.Sprint).Pointer()
	for range 2 {
		for pc := start; pc < start+1<<14; pc += 32 {
			task := hooks.TaskInfo{PC: pc}
			if actual := TaskName(task); actual != task.Name() {
				t.Fatalf("TaskName = %q, expected %q", actual, task.Name())
			}
		}
	}
}
