package main

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// A backgroundLoad is the unrelated CPU load of the process during a row. The zero value adds none.
type backgroundLoad struct {
	procCount int // GOMAXPROCS
	busyCount int // CPU-bound goroutines
}

var backgroundLoads = []backgroundLoad{{2, 0}, {16, 0}, {2, 8}, {16, 8}}

func (load backgroundLoad) String() string {
	if load.busyCount == 0 {
		return fmt.Sprintf("idle/%d", load.procCount)
	}
	return fmt.Sprintf("busy/%d", load.procCount)
}

// Regexps for the lines of each kind of background load.
const idlePattern, busyPattern = `idle/\d+$`, `busy/\d+$`

// repeatForEachBackground repeats each row for each background load.
func repeatForEachBackground(rows ...row) (repeatedRows []row) {
	for _, r := range rows {
		for _, r.background = range backgroundLoads {
			repeatedRows = append(repeatedRows, r)
		}
	}
	return repeatedRows
}

// newTargets returns targets for the geometric means of the lines that match prefix: minRatio on idle
// cores and, with CPU-bound goroutines, 0.8x or minRatio if that is lower.
func newTargets(minRatio float64, baseline, prefix string) []target {
	busyMinRatio := min(0.8, minRatio)
	return []target{
		{text: fmt.Sprintf("%.2gx %s", minRatio, baseline), minRatio: minRatio, isMean: true, linePattern: prefix + ".*" + idlePattern},
		{text: fmt.Sprintf("busy: %.2gx %s", busyMinRatio, baseline), minRatio: busyMinRatio, isMean: true, linePattern: prefix + ".*" + busyPattern},
	}
}

var minIdleRowTarget = target{text: "no idle row under 1x", minRatio: 1, linePattern: idlePattern}

// allocateLiveHeap returns the live heap of a loaded process. With an almost empty heap it
// would collect garbage every few milliseconds, and each collection requeues the
// running goroutines after the busy ones.
func (load backgroundLoad) allocateLiveHeap() []byte {
	return make([]byte, min(load.busyCount, 1)*64<<20)
}

// runWithLoad runs f while the CPU-bound goroutines of load run.
func (load backgroundLoad) runWithLoad(f func()) {
	var stop atomic.Bool
	var busyGoroutines sync.WaitGroup
	defer busyGoroutines.Wait()
	defer stop.Store(true)
	for range load.busyCount {
		busyGoroutines.Go(func() {
			for !stop.Load() {
				runSpinLoop(1000)
			}
		})
	}
	f()
}

// parkConnections parks goroutines with a few kilobytes of stack, like a server's idle
// connections, until release is called. The runtime starts new goroutines with the
// average stack size that it has measured. Without these, every library that starts
// goroutines would spend time growing their stacks, which it would not in a service.
func parkConnections() (release func()) {
	const connectionCount = 500
	done := make(chan struct{})
	var parked, exited sync.WaitGroup
	parked.Add(connectionCount)
	for range connectionCount {
		exited.Go(func() {
			var frames [4 << 10]byte
			parked.Done()
			<-done
			keepFrameAlive(&frames)
		})
	}
	parked.Wait()
	return func() { close(done); exited.Wait() }
}

//go:noinline
func keepFrameAlive(*[4 << 10]byte) {}
