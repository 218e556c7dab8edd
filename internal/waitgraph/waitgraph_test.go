package waitgraph_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/galley/galley/internal/waitgraph"
)

// A graph has, at each node's index, the nodes that it waits for.
type graph [][]int

func (g graph) getSuccessors(node int) []int { return g[node] }

func TestFindDeadlock(t *testing.T) {
	for _, c := range []struct {
		name            string
		graph           graph
		roots, expected []int
	}{
		{"no roots", graph{{0}}, nil, nil},
		{"no edges", graph{{}}, []int{0}, nil},
		{"chain", graph{{1}, {2}, {}}, []int{0}, nil},
		{"self-loop", graph{{0}}, []int{0}, []int{0}},
		{"cycle", graph{{1}, {2}, {0}}, []int{1}, []int{1, 2, 0}},
		{"cycle with a successor that can progress", graph{{1}, {0, 2}, {}}, []int{0}, nil},
		{"chain into a cycle", graph{{1}, {2}, {3}, {2}}, []int{0}, []int{2, 3}},
		{"diamond into a cycle", graph{{1, 2}, {3}, {3}, {3}}, []int{0}, []int{3}},
		{"cycle behind a node that can progress", graph{{1, 2}, {}, {3}, {2}}, []int{0}, []int{2, 3}},
		{"unreachable cycle", graph{{}, {2}, {1, 0}, {3}}, []int{0}, nil},
		{"two roots with separate cycles", graph{{1}, {0}, {3}, {2}}, []int{2, 0}, []int{2, 0, 3, 1}},
		{"breadth-first order", graph{{1, 2}, {3}, {0}, {0}}, []int{0}, []int{0, 1, 2, 3}},
		{"duplicate roots and edges", graph{{1, 1}, {2, 2}, {1}}, []int{0, 0}, []int{1, 2}},
		// Node 2 is on no cycle, but the first cycle could progress if node 2 could.
		{"path from one cycle to another", graph{{1}, {0, 2}, {3}, {3}}, []int{0}, []int{0, 1, 2, 3}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if actual := waitgraph.FindDeadlock(c.roots, c.graph.getSuccessors); !slices.Equal(actual, c.expected) {
				t.Errorf("FindDeadlock(%v, %v) = %v, expected %v", c.roots, c.graph, actual, c.expected)
			}
		})
	}
}

// listReachable returns roots and the nodes that can be reached from them, in breadth-first order.
func (g graph) listReachable(roots []int) (reachable []int) {
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		if node := queue[0]; !slices.Contains(reachable, node) {
			reachable = append(reachable, node)
			queue = append(queue, g[node]...)
		}
	}
	return reachable
}

// findDeadlockByFixpoint returns the reachable nodes that cannot progress, and that are on
// a cycle of such nodes or can be reached from one.
func (g graph) findDeadlockByFixpoint(roots []int) []int {
	canProgress := make([]bool, len(g))
	for range g { // each iteration before the fixpoint adds a node
		for node, successors := range g {
			canProgress[node] = len(successors) == 0 || slices.ContainsFunc(successors, func(n int) bool { return canProgress[n] })
		}
	}
	reachable := g.listReachable(roots)
	var onCycle []int
	for _, node := range reachable {
		if !canProgress[node] && slices.Contains(g.listReachable(g[node]), node) {
			onCycle = append(onCycle, node)
		}
	}
	deadlocked := g.listReachable(onCycle)
	return slices.DeleteFunc(reachable, func(node int) bool { return !slices.Contains(deadlocked, node) })
}

func TestFindDeadlock_MatchesFixpoint(t *testing.T) {
	const graphCount = 3000
	random := rand.New(rand.NewPCG(1, 1))
	deadlockCount := 0
	for range graphCount {
		g := make(graph, 1+random.IntN(10))
		getRandomNodes := func(count int) (nodes []int) {
			for range count {
				nodes = append(nodes, random.IntN(len(g)))
			}
			return nodes
		}
		for node := range g {
			g[node] = getRandomNodes([]int{0, 1, 1, 1, 2, 3}[random.IntN(6)])
		}
		roots := getRandomNodes(1 + random.IntN(3))

		var visited []int
		actual := waitgraph.FindDeadlock(roots, func(node int) []int {
			visited = append(visited, node)
			return g[node]
		})
		if expected := g.findDeadlockByFixpoint(roots); !slices.Equal(actual, expected) {
			t.Fatalf("FindDeadlock(%v, %v) = %v, expected %v", roots, g, actual, expected)
		}
		if expected := g.listReachable(roots); !slices.Equal(visited, expected) {
			t.Fatalf("FindDeadlock(%v, %v) called waitsFor for %v, expected once for each of %v", roots, g, visited, expected)
		}
		if len(actual) > 0 {
			deadlockCount++
		}
	}
	if deadlockCount < graphCount/4 || deadlockCount > graphCount*3/4 {
		t.Errorf("%d of %d graphs have a deadlock, expected 25%% to 75%%", deadlockCount, graphCount)
	}
}
