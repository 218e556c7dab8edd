package inspect

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/galley/galley/hooks"
)

// maxGroups bounds the names, and the keys, that are counted for one sample.
const maxGroups = 32

// A taskName has the inputs of [hooks.TaskInfo.Name], which is too slow to call for each task.
type taskName struct {
	label string
	pc    uintptr
}

func (n taskName) String() string {
	return sanitizeName(hooks.TaskInfo{Label: n.label, PC: n.pc}.Name())
}

// unservedCounts counts the tasks that were rejected as full or dropped for overload.
// A count by name or key is exact for up to maxGroups of them, and otherwise too low
// by at most total/maxGroups.
type unservedCounts struct {
	total  int
	byName map[taskName]int
	byKey  map[string]int
}

// An unservedCounter collects the unservedCounts between two samples.
type unservedCounter struct {
	mu     sync.Mutex
	counts unservedCounts
}

func (c *unservedCounter) add(info hooks.TaskInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts.total == 0 {
		c.counts.byName, c.counts.byKey = map[taskName]int{}, map[string]int{}
	}
	c.counts.total++
	incrementBounded(c.counts.byName, taskName{info.Label, info.PC})
	incrementBounded(c.counts.byKey, info.Key)
}

func (c *unservedCounter) read(shouldReset bool) unservedCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := unservedCounts{c.counts.total, maps.Clone(c.counts.byName), maps.Clone(c.counts.byKey)}
	if shouldReset {
		c.counts = unservedCounts{}
	}
	return counts
}

// incrementBounded is the Misra-Gries algorithm for frequent items.
func incrementBounded[K comparable](counts map[K]int, key K) {
	counts[key]++
	if len(counts) <= maxGroups {
		return
	}
	for key := range counts {
		counts[key]--
		if counts[key] == 0 {
			delete(counts, key)
		}
	}
}

// A load counts the tasks of a group.
type load struct {
	running, queued, unserved int
	runnable                  int // the part of queued that waits only for a worker
}

func (l load) add(other load) load {
	return load{l.running + other.running, l.queued + other.queued, l.unserved + other.unserved, l.runnable + other.runnable}
}

// groups has the load of each name, key or awaited pool. Tasks that have none count under "".
type groups map[string]load

func (g groups) add(name string, l load) { g[name] = g[name].add(l) }

// sortNames returns the names in descending order of metric.
func (g groups) sortNames(metric func(load) int) []string {
	return slices.SortedFunc(maps.Keys(g), func(a, b string) int {
		return cmp.Or(cmp.Compare(metric(g[b]), metric(g[a])), cmp.Compare(a, b))
	})
}

// findDominant returns the name that has over minFraction of metric in total, or "".
func (g groups) findDominant(metric func(load) int, total load, minFraction float64) string {
	for _, name := range g.sortNames(metric) {
		if name != "" && float64(metric(g[name])) > minFraction*float64(metric(total)) {
			return name
		}
	}
	return ""
}

// truncate returns the maxGroups largest groups.
func (g groups) truncate() groups {
	retained := groups{}
	for _, name := range truncateSlice(g.sortNames(countAll), maxGroups) {
		retained[name] = g[name]
	}
	return retained
}

func countRunning(l load) int  { return l.running }
func countUnserved(l load) int { return l.unserved }
func countAll(l load) int      { return l.running + l.queued + l.unserved }

// An attribution groups the load of one sample, or the sum of several, by name, key and awaited pool.
type attribution struct {
	total                        load
	byName, byKey, byAwaitedPool groups
}

// attributeLoad returns nil if there is nothing to count.
func attributeLoad(snapshot *hooks.Snapshot, unserved unservedCounts) *attribution {
	if len(snapshot.Running)+len(snapshot.Queued)+unserved.total == 0 {
		return nil
	}
	a := &attribution{load{unserved: unserved.total}, groups{}, groups{}, groups{}}
	byName := map[taskName]load{}
	addTask := func(info *hooks.TaskInfo, l load) {
		name := taskName{info.Label, info.PC}
		a.total, byName[name] = a.total.add(l), byName[name].add(l)
		a.byKey.add(sanitizeName(info.Key), l)
	}
	for _, t := range snapshot.Running {
		addTask(&t.Task, load{running: 1})
		a.byAwaitedPool.add(sanitizeName(t.AwaitedPool), load{running: 1})
	}
	for _, t := range snapshot.Queued {
		l := load{queued: 1}
		if t.WaitsFor == hooks.ReasonWorker {
			l.runnable = 1
		}
		addTask(&t.Task, l)
	}
	for _, k := range snapshot.Keys { // another key's tasks may fill snapshot.Queued
		if key := sanitizeName(k.Key); k.Running == 0 && a.byKey[key].queued == 0 && snapshot.Stats.WaitingFor.Worker > 0 {
			a.byKey.add(key, load{queued: k.Queued, runnable: 1})
		}
	}
	for name, count := range unserved.byName {
		byName[name] = byName[name].add(load{unserved: count})
	}
	for key, count := range unserved.byKey {
		a.byKey.add(key, load{unserved: count})
	}
	for name, l := range byName {
		a.byName.add(name.String(), l)
	}
	a.byName, a.byKey, a.byAwaitedPool = a.byName.truncate(), a.byKey.truncate(), a.byAwaitedPool.truncate()
	return a
}

// sumAttributions returns the sum over the samples after w's first, and how many had an attribution.
func (w window) sumAttributions() (sum attribution, sampleCount int) {
	sum = attribution{byName: groups{}, byKey: groups{}, byAwaitedPool: groups{}}
	addAll := func(sum, addend groups) {
		for name, l := range addend {
			sum.add(name, l)
		}
	}
	for i := 1; i < len(w); i++ {
		if a := w[i].attribution; a != nil {
			sampleCount++
			sum.total = sum.total.add(a.total)
			addAll(sum.byName, a.byName)
			addAll(sum.byKey, a.byKey)
			addAll(sum.byAwaitedPool, a.byAwaitedPool)
		}
	}
	return sum, sampleCount
}
