// Package waitgraph finds deadlocks in a wait-for graph.
package waitgraph

import "slices"

// FindDeadlock returns the nodes of the deadlocks that can be reached from roots,
// in breadth-first order. It takes time linear in the number of edges that it reaches.
//
// A node is a task or a resource, and waitsFor returns the nodes that it waits
// for. A node can progress if it waits for none, or if any one of those can
// progress: a resource is released by the first of its holders to finish. A node
// that cannot progress, but only waits for a cycle, is excluded from the result.
func FindDeadlock[N comparable](roots []N, waitsFor func(N) []N) []N {
	successors, predecessors := map[N][]N{}, map[N][]N{}
	var sinks []N
	nodes, _ := traverse(roots, func(n N) []N {
		successors[n] = waitsFor(n)
		if len(successors[n]) == 0 {
			sinks = append(sinks, n)
		}
		for _, successor := range successors[n] {
			predecessors[successor] = append(predecessors[successor], n)
		}
		return successors[n]
	})
	_, canProgress := traverse(sinks, func(n N) []N { return predecessors[n] })

	// Of the other nodes, those with no waiter are excluded until only nodes with waiters remain.
	waiterCounts := map[N]int{}
	updateWaiterCounts := func(n N, change int) (unawaited []N) {
		for _, successor := range successors[n] {
			waiterCounts[successor] += change
			if waiterCounts[successor] == 0 {
				unawaited = append(unawaited, successor)
			}
		}
		return unawaited
	}
	nodes = slices.DeleteFunc(nodes, func(n N) bool { return canProgress[n] })
	for _, n := range nodes {
		updateWaiterCounts(n, 1)
	}
	unawaited := slices.DeleteFunc(slices.Clone(nodes), func(n N) bool { return waiterCounts[n] > 0 })
	traverse(unawaited, func(n N) []N { return updateWaiterCounts(n, -1) })
	return slices.DeleteFunc(nodes, func(n N) bool { return waiterCounts[n] == 0 })
}

// traverse returns the nodes that can be reached from roots, in breadth-first order and as
// a set. It calls getNeighbors once for each.
func traverse[N comparable](roots []N, getNeighbors func(N) []N) (nodes []N, isReached map[N]bool) {
	isReached = map[N]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; !isReached[n] {
			isReached[n] = true
			nodes = append(nodes, n)
			queue = append(queue, getNeighbors(n)...)
		}
	}
	return nodes, isReached
}
