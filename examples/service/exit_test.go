package main

import (
	"testing"
	"time"

	"github.com/galley/galley/executor"
)

// listExitTimes returns every sample time from first to last.
func listExitTimes(first, last time.Duration) (exitTimes []time.Duration) {
	for exitTime := first; exitTime <= last; exitTime += sampleInterval {
		exitTimes = append(exitTimes, exitTime)
	}
	return exitTimes
}

// In each scenario the process exits before its condition has lasted long enough to
// fire, so an alert can only come from a last sample that is treated as current.
func TestAlerts_ExitedProcessFiresNoAlert(t *testing.T) {
	abort := listOptions(executor.WithQueue(2, executor.Abort))
	runScenarios(t, []scenario{
		{name: "a burst after a minute of uptime", opts: abort, workload: offerBurstAt(65 * time.Second), exitTimes: listExitTimes(75*time.Second, 150*time.Second)},
		{name: "a burst after three minutes of uptime", opts: abort, workload: offerBurstAt(215 * time.Second), exitTimes: listExitTimes(225*time.Second, 300*time.Second)},
		{name: "a burst that is shed", workload: offerBurstAt(170 * time.Second), exitTimes: listExitTimes(180*time.Second, 240*time.Second)},
		{name: "a stuck task", workload: submitHungTasks(1), exitTimes: listExitTimes(315*time.Second, 345*time.Second)},
		{name: "a pause", workload: pauseBeforeWorkload(func(*instance) {}), exitTimes: []time.Duration{30*time.Minute - sampleInterval}},
		{name: "a growing queue", workload: offerLoadWithoutTimeout(1.5), exitTimes: []time.Duration{7 * time.Minute}},
		{name: "a stall, which fires only a warning", alerts: []string{taskStuckAlert}, workload: submitHungTasks(3), exitTimes: []time.Duration{10*time.Minute - sampleInterval}},
	})
}
