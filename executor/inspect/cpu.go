package inspect

import (
	"fmt"
	"runtime"
	"time"
)

// Fractions of GOMAXPROCS.
const cpuIdleThreshold, cpuFullThreshold = 0.25, 0.9

// getCPUUtilization returns the fraction of GOMAXPROCS that the process used, if that is known.
func (w window) getCPUUtilization() (utilization float64, isKnown bool) {
	if w.span() < rateSpan || w.first().cpuTime == 0 || w.last().cpuTime == 0 {
		return 0, false
	}
	return (w.last().cpuTime - w.first().cpuTime).Seconds() / w.span().Seconds() / float64(runtime.GOMAXPROCS(0)), true
}

// detectCPUUsage returns a finding on whether the CPU has capacity for more workers in an overloaded pool.
func (a *analysis) detectCPUUsage(w window, startedAt time.Duration) *finding {
	utilization, isKnown := w.getCPUUtilization()
	if !isKnown || a.stats.Settings.Wrapped || w.getFraction(func(s *sample) bool { return s.running > 0 && s.running >= s.workers }) < 0.8 {
		return nil
	}
	f := &finding{Level: note, Text: fmt.Sprintf("Every worker is busy, and %s.", describeCPUUtilization(utilization)), interval: interval{startedAt: startedAt, lastSeenAt: a.now}}
	switch {
	case utilization <= cpuIdleThreshold:
		f.Kind, f.Title = "cpu-idle", "Workers busy, CPU idle"
	case utilization >= cpuFullThreshold:
		f.Kind, f.Title = "cpu-full", "Workers busy, CPU full"
		f.Advice = "More workers will not help. Take a CPU profile, or add CPUs or instances."
	default:
		return nil
	}
	return f
}

// detectCPULoadOutsidePools detects that the CPU is saturated while workers are idle. That affects
// all pools, so it is a finding of the process.
func detectCPULoadOutsidePools(monitors []*poolMonitor) []finding {
	var maxUtilization, runningCount float64
	for _, m := range monitors {
		m.mu.Lock()
		if recent := m.samples.takeLast(rateSpan); m.timer != nil {
			utilization, _ := recent.getCPUUtilization()
			maxUtilization, runningCount = max(maxUtilization, utilization), runningCount+recent.getMeanRunning()
		}
		m.mu.Unlock()
	}
	if maxUtilization < cpuFullThreshold || 2*runningCount >= maxUtilization*float64(runtime.GOMAXPROCS(0)) {
		return []finding{}
	}
	return []finding{{
		Kind: "cpu-elsewhere", Level: note, Title: "CPU full, workers idle",
		Text:   fmt.Sprintf("All pools together run %s tasks at a time, yet %s.", formatNumber(runningCount), describeCPUUtilization(maxUtilization)),
		Advice: "Work outside these pools saturates the CPU, and slows their tasks. Take a CPU profile.",
	}}
}

func describeCPUUtilization(utilization float64) string {
	return fmt.Sprintf("the process uses %s of its %s", formatPercent(utilization), formatCount(runtime.GOMAXPROCS(0), "CPU"))
}
