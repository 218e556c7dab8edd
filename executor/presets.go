package executor

import (
	"math"
	"runtime"
	"time"
)

// newPreset returns an option that sets the workers, the queue and the growth mode together.
// Every preset is bounded and makes submitters wait, so none loses work.
// It leaves a queue that the user has chosen.
func newPreset(name string, core, max, queue int, perTask bool) Option {
	return Option{name, func(c *configBuilder) {
		c.Core, c.Max, c.workersOption = core, max, name
		c.EagerGrowth, c.PerTask = perTask, perTask
		if c.isQueueExplicit {
			c.EagerGrowth = core < max // or the queue would keep the pool from growing
		} else {
			c.QueueSize, c.Policy, c.isQueueChosen = queue, string(Block), true
		}
	}}
}

// Fixed sets core and max to n, with a queue of 1024 and [Block].
func Fixed(n int) Option { return newPreset("Fixed", n, n, defaultQueueSize, false) }

// Single is [Fixed] with one worker. It runs tasks one at a time in order of arrival,
// though not always on one goroutine. The exception is a task that the running task
// waits for, which starts at once.
func Single() Option { return newPreset("Single", 1, 1, defaultQueueSize, false) }

// Cached starts workers on demand, up to max, and reaps them after the keep-alive.
// There is no queue: when max workers are busy, submitters block.
func Cached(max int) Option { return newPreset("Cached", 0, max, 0, false) }

// PerTask runs each task on a goroutine of its own, at most limit at a time.
// There is no queue: at the limit, submitters block.
func PerTask(limit int) Option { return newPreset("PerTask", 0, limit, 0, true) }

// CPUBound returns the number of workers for tasks that only compute: GOMAXPROCS.
func CPUBound() int { return runtime.GOMAXPROCS(0) }

// IOBound returns the number of workers that keeps every core busy with tasks that wait
// and compute for about the given times: GOMAXPROCS × (1 + wait/compute), rounded up.
// If wait is negative or compute is not positive, it returns 0, which [New] rejects.
func IOBound(wait, compute time.Duration) int {
	if wait < 0 || compute <= 0 {
		return 0
	}
	cores := float64(CPUBound())
	return int(min(cores+math.Ceil(cores*float64(wait)/float64(compute)), math.MaxInt32))
}
