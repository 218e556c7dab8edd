package pool

import (
	"errors"
	"fmt"
	"slices"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/waitgraph"
)

// A waitNode is a node of a pool's own wait-for graph. One of its fields is set.
type waitNode struct {
	waiter *waiter
	key    *resource
}

// getSuccessorsLocked returns nothing for a node that can progress. A wait for the workers
// can, because unblockWorkersLocked ensures that.
func (p *Pool) getSuccessorsLocked(n waitNode) (successors []waitNode) {
	if n.key != nil {
		for holder := range n.key.blockedHolders.All() {
			successors = append(successors, waitNode{waiter: holder.blocked.waiter})
		}
		return successors
	}
	switch e, d := n.waiter.getDependencyLocked(); {
	case e != nil && e.blocked.waiter != nil:
		return []waitNode{{waiter: e.blocked.waiter}}
	case d.Key != nil:
		if r := p.deadlocks.resources[resourceID{key: d.Key}]; r.isHeldOnlyByBlockedTasks() {
			return []waitNode{{key: r}}
		}
	}
	return nil
}

// breakKeyCycleLocked ends one wait of the cycle that w leads to, if that is a cycle of keys, or
// the pool has closed it by running an unawaited task in a waiter's slot.
func (p *Pool) breakKeyCycleLocked(w *waiter) {
	if len(p.deadlocks.resources)+p.deadlocks.slotlessWaiters.Len() == 0 || p.getSuccessorsLocked(waitNode{waiter: w}) == nil {
		return
	}
	var failed *waiter
	var keyNames []string
	nodes := waitgraph.FindDeadlock([]waitNode{{waiter: w}}, p.getSuccessorsLocked)
	for _, n := range nodes {
		switch {
		case n.key != nil:
			keyNames = append(keyNames, n.key.id.key.Name())
		case n.waiter.submitted != nil:
			p.overflowLocked(n.waiter)
			return
		case failed == nil:
			if _, d := n.waiter.getDependencyLocked(); d.Key != nil {
				failed = n.waiter
			}
		}
	}
	if failed == nil {
		p.breakSlotCycleLocked(nodes)
		return
	}
	t := failed.getTargetLocked()
	err := p.WrapError(newKeyCycleError(t, keyNames))
	if failed.isCancelable {
		failed.err = err
		p.wakeLocked(failed)
	} else { // its call cannot return before the task has ended
		p.dropLocked(t, newDropCause(hooks.ReasonCanceled, err))
	}
}

// breakSlotCycleLocked is for a cycle whose nodes are all waiters.
func (p *Pool) breakSlotCycleLocked(nodes []waitNode) {
	index := slices.IndexFunc(nodes, func(n waitNode) bool { return n.waiter.isCancelable && n.waiter.avoidance.nested == nil })
	if index >= 0 && slices.ContainsFunc(nodes, func(n waitNode) bool { return n.waiter.runsUnawaitedTask() }) {
		nodes[index].waiter.err = p.WrapError(errors.New("deadlock: the awaited task cannot resume until a task that runs in its slot has ended"))
		p.wakeLocked(nodes[index].waiter)
	}
}

// runsUnawaitedTask reports whether w's slot has an earlier task of its target's key, or the target of a waiter with no slot.
func (w *waiter) runsUnawaitedTask() bool {
	if w.avoidance.nested == nil {
		return false
	}
	h := w.avoidance.nested.task.handle
	return h == nil || h != w.handle && (h.batch == nil || h.batch != w.batch)
}

func newKeyCycleError(awaited *task, keyNames []string) error {
	const maxNameCount = 8
	c := awaited.entry.Constraints
	if len(keyNames) == 1 {
		return fmt.Errorf("deadlock: the awaited task needs key %q (limit %d), and the tasks that hold it wait for that key", c.Key, c.Limit)
	}
	slices.Sort(keyNames)
	return fmt.Errorf("deadlock: the awaited task needs key %q (limit %d), one of %d keys whose holders wait for each other: %q",
		c.Key, c.Limit, len(keyNames), keyNames[:min(len(keyNames), maxNameCount)])
}
