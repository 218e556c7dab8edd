package pool

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
	"github.com/galley/galley/internal/scheduler"
	"github.com/galley/galley/internal/taskctx"
	"github.com/galley/galley/internal/waitgraph"
)

// A deadlockReporter reports the deadlocks that a pool cannot resolve: those through
// other pools, through a task's other goroutines, or among running tasks.
//
// Each second, a pool publishes the waits for it that have lasted for minDeadlockAge, and
// searches what all pools have published. So no pool takes another's mutex, and
// shorter waits cost nothing but a list node.
type deadlockReporter struct {
	waiters      list.List[waiter] // those that act for a task of any pool, oldest first
	published    []actor
	timer        monitor.Timer
	isDeadlocked bool
}

const minDeadlockAge = 30 * time.Second

// reportState is the part of a waiter that acts for a task.
type reportState struct {
	node      list.Node[waiter]
	since     monitor.Time
	published *publishedWait
}

// An actor identifies a task by one of these.
type actor struct {
	execution *execution
	context   *taskctx.Context
}

// A graphNode is a running task, or the workers or a key of a pool. It does not change once published.
type graphNode struct {
	holders []*graphNode // of the workers or the key

	pool      string
	info      hooks.TaskInfo
	execution *execution       // nil unless it is a task
	context   *taskctx.Context // set once the task is stuck: only then does an inferred wait count

	// contextUserCount is how many running tasks have that context. The members of a batch share
	// one, so it takes as many inferred waits to show that a given member may be blocked.
	contextUserCount int
}

type publishedWait struct {
	pool       *Pool
	target     *graphNode
	wait       hooks.Wait // without the waiting task
	hasEnded   *atomic.Bool
	isReported bool // guarded by the mutex of pool
}

// publishedWaits is locked after a pool's mutex.
var publishedWaits = struct {
	mu      sync.Mutex
	byActor map[actor][]*publishedWait
}{byActor: make(map[actor][]*publishedWait)}

func (p *Pool) addTaskWaiterLocked(w *waiter) {
	w.report.since = p.mu.Now()
	p.reporter.waiters.PushBack(w, &w.report.node)
	p.reporter.timer.ScheduleLocked(w.report.since.Add(minDeadlockAge))
	awaited := p
	for _, e := range w.stack { // each waits for the one that it runs inline
		e.AwaitedPool.Store(&awaited.name)
		awaited = e.pool
	}
}

func (p *Pool) removeTaskWaiterLocked(w *waiter) {
	if !p.reporter.waiters.Remove(&w.report.node) {
		return
	}
	for _, e := range w.stack {
		e.AwaitedPool.Store(nil)
	}
	if wait := w.report.published; wait != nil {
		wait.hasEnded.Store(true)
		p.reporter.isDeadlocked = p.reporter.isDeadlocked && !wait.isReported
	}
	w.report = reportState{}
}

func (p *Pool) checkLongWaitsLocked(now monitor.Time) {
	var longWaiters []*waiter
	for w := range p.reporter.waiters.All() {
		if due := w.report.since.Add(minDeadlockAge); due > now {
			p.reporter.timer.ScheduleLocked(due)
			break
		}
		longWaiters = append(longWaiters, w)
	}
	var roots []*graphNode
	if len(longWaiters) > 0 {
		p.reporter.timer.ScheduleLocked(now.Add(time.Second))
		roots = p.describeWaitsLocked(longWaiters, now)
	}

	publishedWaits.mu.Lock()
	defer publishedWaits.mu.Unlock()
	p.publishLocked(longWaiters)
	deadlock, isFound := p.findDeadlockLocked(roots)
	if isFound && !p.reporter.isDeadlocked {
		p.mu.DeferLocked(func() { p.observer.Hooks.Deadlocked(deadlock) })
	}
	p.reporter.isDeadlocked = isFound
}

// describeWaitsLocked sets report.published of each waiter, and returns their targets.
func (p *Pool) describeWaitsLocked(waiters []*waiter, now monitor.Time) (targets []*graphNode) {
	workers, tasks, keys := new(graphNode), map[*execution]*graphNode{}, map[*scheduler.Key[task]]*graphNode{}
	contextUserCounts := map[*taskctx.Context]int{}
	for running := range p.observer.Running() {
		contextUserCounts[running.Function.(*execution).context]++
	}
	for running := range p.observer.Running() {
		e := running.Function.(*execution)
		n := &graphNode{pool: p.name, info: e.Info, execution: e, contextUserCount: contextUserCounts[e.context]}
		if e.GetAgeLocked(now).Stuck {
			n.context = e.context
		}
		tasks[e] = n
		if e.worker != nil {
			workers.holders = append(workers.holders, n)
		}
		if k := e.task.entry.Key(); k != nil {
			if keys[k] == nil {
				keys[k] = new(graphNode)
			}
			keys[k].holders = append(keys[k].holders, n)
		}
	}
	for _, w := range waiters {
		published := &publishedWait{pool: p, hasEnded: new(atomic.Bool), target: new(graphNode), wait: hooks.Wait{ForPool: p.name, ForRoom: w.submitted != nil}}
		switch e, d := w.getDependencyLocked(); {
		case tasks[e] != nil:
			published.target, published.wait.ForTask = tasks[e], e.Info
		case p.isPaused: // so it waits for Resume, after which the pool may resolve the wait
		case d.Runnable != nil && p.assigned.Len() == 0:
			published.target, published.wait.ForTask = workers, w.getTargetLocked().getInfo()
		case keys[d.Key] != nil && len(keys[d.Key].holders) == d.Key.PermitCount():
			published.target, published.wait.ForTask = keys[d.Key], w.getTargetLocked().getInfo()
		}
		w.report.published = published
		targets = append(targets, published.target)
	}
	return targets
}

// publishLocked replaces what p has published. The caller also holds publishedWaits.mu.
func (p *Pool) publishLocked(waiters []*waiter) {
	byActor := publishedWaits.byActor
	for _, a := range p.reporter.published {
		byActor[a] = slices.DeleteFunc(byActor[a], func(w *publishedWait) bool { return w.pool == p })
		if len(byActor[a]) == 0 {
			delete(byActor, a)
		}
	}
	p.reporter.published = nil
	publish := func(a actor, wait *publishedWait) {
		byActor[a] = append(byActor[a], wait)
		p.reporter.published = append(p.reporter.published, a)
	}
	for _, w := range waiters {
		wait := w.report.published
		if w.inferred != nil {
			publish(actor{context: w.inferred}, wait)
		}
		for _, e := range w.stack { // each waits for the one that it runs inline
			publish(actor{execution: e}, wait)
			target := &graphNode{pool: e.pool.name, info: e.Info, execution: e}
			wait = &publishedWait{pool: p, hasEnded: wait.hasEnded, target: target, wait: hooks.Wait{ForPool: target.pool, ForTask: e.Info}}
		}
	}
}

func (p *Pool) unpublishLocked() {
	if len(p.reporter.published) > 0 {
		publishedWaits.mu.Lock()
		defer publishedWaits.mu.Unlock()
		p.publishLocked(nil)
	}
}

// getWaits returns the waits of a task's own goroutine or, if it has none, the inferred ones.
func (n *graphNode) getWaits() []*publishedWait {
	if waits := (actor{execution: n.execution}).listWaits(); len(waits) > 0 {
		return waits
	}
	if waits := (actor{context: n.context}).listWaits(); len(waits) >= n.contextUserCount {
		return waits
	}
	return nil
}

// listWaits returns the published waits of a that have not ended.
func (a actor) listWaits() []*publishedWait {
	return slices.DeleteFunc(slices.Clone(publishedWaits.byActor[a]), func(w *publishedWait) bool { return w.hasEnded.Load() })
}

func (n *graphNode) getSuccessors() (successors []*graphNode) {
	if n.execution == nil {
		return n.holders
	}
	for _, w := range n.getWaits() {
		successors = append(successors, w.target)
	}
	return successors
}

// findDeadlockLocked returns a deadlock that is p's to report, and marks the waits for p that are part
// of it. That is one through p's workers or keys, or one among running tasks alone.
func (p *Pool) findDeadlockLocked(roots []*graphNode) (deadlock hooks.Deadlock, isFound bool) {
	nodes := waitgraph.FindDeadlock(roots, (*graphNode).getSuccessors)
	hasResource := slices.ContainsFunc(nodes, func(n *graphNode) bool { return n.execution == nil })
	var otherWaits []hooks.Wait
	isDescribed := map[*execution]bool{} // a task that runs inline can have two nodes
	for _, n := range nodes {
		if isDescribed[n.execution] {
			continue
		}
		isDescribed[n.execution] = true
		for _, w := range n.getWaits() {
			if w.pool == p && (w.target.execution == nil || !hasResource) {
				w.isReported, isFound = true, true
			}
			wait := w.wait
			wait.Pool, wait.Task = n.pool, n.info
			if n.pool == p.name {
				deadlock.Waits = append(deadlock.Waits, wait)
			} else {
				otherWaits = append(otherWaits, wait)
			}
		}
	}
	deadlock.Waits = append(deadlock.Waits, otherWaits...)
	return deadlock, isFound
}
