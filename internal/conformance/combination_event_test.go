package conformance

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/galley/galley/executor"
)

// A combinationEvent changes the pool or its environment while the clients run.
type combinationEvent struct {
	name   string
	offset time.Duration
	apply  func(*combinationRun)
}

func (g *combinationGenerator) addEvent(name string, offset time.Duration, apply func(*combinationRun)) {
	g.program.events = append(g.program.events, combinationEvent{name, offset, apply})
}

// addInterval adds an event that calls set with true, and a later one that calls it with false.
func (g *combinationGenerator) addInterval(name string, set func(r *combinationRun, isActive bool)) {
	offset := g.drawDuration(30)
	g.addEvent("begin "+name, offset, func(r *combinationRun) { set(r, true) })
	g.addEvent("end "+name, offset+combinationTick+g.drawDuration(150), func(r *combinationRun) { set(r, false) })
}

func (g *combinationGenerator) generateEvents() {
	p := g.program
	if g.drawOneIn(5) {
		g.addInterval("pause", (*combinationRun).setPaused)
	}
	if p.hasOutage {
		g.addInterval("outage", func(r *combinationRun, isActive bool) { r.isBackendDown.Store(isActive) })
	}
	for index := range p.limiterIntervals {
		if g.drawOneIn(2) {
			newInterval := g.drawDuration(10)
			g.addInterval(fmt.Sprintf("rate 0 of limiter %d, then one token per %v", index, newInterval), func(r *combinationRun, isActive bool) {
				if isActive {
					time.Sleep(time.Nanosecond) // so that it does not fall between the pool's calls of Limit and Wait
				}
				r.limiters[index].setRate(newInterval, isActive)
			})
		}
	}
	if g.drawOneIn(8) {
		g.addEvent("overload", g.drawDuration(10), (*combinationRun).sendOverload)
	}
	if g.drawOneIn(4) {
		method := g.drawFrom("Shutdown", "Drain", "ShutdownNow")
		g.addEvent(method+" during the next back-off", g.drawDuration(40), func(r *combinationRun) { r.shutDownDuringBackoff(method) })
	}
}

func (r *combinationRun) setPaused(isPaused bool) {
	if !isPaused {
		r.pool.Resume()
	} else if err := r.pool.Pause(); !r.isClosed.Load() {
		r.checkNoError(err)
	}
}

// sendOverload sends three times the pool's capacity, as calls that have no deadline and cancel after a delay.
func (r *combinationRun) sendOverload() {
	const tickCount, runTime, cancelAfter = 60, 3 * combinationTick, 5 * combinationTick
	var callers sync.WaitGroup
	for range tickCount {
		for range r.sizing.max {
			callers.Go(func() {
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				defer time.AfterFunc(cancelAfter, cancel).Stop()
				_ = r.pool.InvokeTask(ctx, func(context.Context) error { // most fail
					r.computeFor(runTime)
					return nil
				}, executor.Named(combinationTrafficLabel))
			})
		}
		time.Sleep(combinationTick)
	}
	callers.Wait()
}

// shutDownDuringBackoff calls method once a task is in back-off, or after a timeout. It does not wait for termination.
func (r *combinationRun) shutDownDuringBackoff(method string) {
	const maxTickCount = 30
	for tick := 0; tick < maxTickCount && r.pool.Stats().WaitingFor.Backoff == 0; tick++ {
		time.Sleep(combinationTick)
	}
	r.isClosed.Store(true)
	switch method {
	case "Shutdown":
		_ = r.pool.Shutdown(canceledCtx)
	case "Drain":
		_ = r.pool.Drain(canceledCtx)
	default:
		r.isStopped.Store(true)
		r.pool.ShutdownNow()
	}
}
