package loadshed

import (
	"context"
	"maps"
	"time"

	"github.com/galley/galley/hooks"
)

// A Task is a task's wait, and the two queues that it is in: that of its level, and
// that of its resource. So the overload of one resource sheds no task of another.
type Task struct {
	Wait          Wait
	Level         hooks.Level
	LevelQueue    Queue
	Resource      Resource
	ResourceQueue Queue // zero if it has no resource
}

// A Resource is a task's limiter or, if it has none, its key.
type Resource struct {
	Key     string
	Limiter interface{ Wait(context.Context) error }
}

// A Controller has the limits of one pool. The zero Controller sheds nothing.
// Its times are relative to an arbitrary epoch.
type Controller struct {
	levels      [hooks.Highest - hooks.Lowest + 1]waitLimit
	resources   map[Resource]*waitLimit // nil until the first miss
	sweepLength int                     // the length of resources at which inactive limits are removed
}

// MayShed reports whether ShouldShed could return true.
func (c *Controller) MayShed() bool { return c.resources != nil }

// RecordMiss records that t has missed its deadline after a long wait.
func (c *Controller) RecordMiss(now time.Duration, t Task) {
	if c.resources == nil {
		c.resources = make(map[Resource]*waitLimit)
	}
	if t.ResourceQueue.WaitingCount > 0 {
		c.getResourceLimit(now, t.Resource).recordMiss(now, t.Wait, t.ResourceQueue)
		return
	}
	c.levels[t.Level-hooks.Lowest].recordMiss(now, t.Wait, t.LevelQueue)
	c.propagateLimit(now, t.Level)
}

// ShouldShed reports whether t, which is next to start, must be dropped instead, and records that.
func (c *Controller) ShouldShed(now time.Duration, t Task) bool {
	if limit := c.resources[t.Resource]; limit != nil && t.ResourceQueue.WorkerCount > 0 && limit.shouldShed(now, t.Wait, t.ResourceQueue) {
		return true
	}
	if c.levels[t.Level-hooks.Lowest].shouldShed(now, t.Wait, t.LevelQueue) {
		c.propagateLimit(now, t.Level)
		return true
	}
	c.resetIfInactive(now)
	return false
}

// propagateLimit makes the levels below an overloaded one shed at least as much.
func (c *Controller) propagateLimit(now time.Duration, level hooks.Level) {
	for lower := range level - hooks.Lowest {
		c.levels[lower].inherit(now, &c.levels[level-hooks.Lowest])
	}
}

func (c *Controller) resetIfInactive(now time.Duration) {
	for i := range c.levels {
		if c.levels[i].isActive(now) {
			return
		}
	}
	for resource, limit := range c.resources {
		if limit.isActive(now) {
			return
		}
		delete(c.resources, resource)
	}
	*c = Controller{}
}

func (c *Controller) getResourceLimit(now time.Duration, resource Resource) *waitLimit {
	if c.resources[resource] == nil {
		if len(c.resources) >= c.sweepLength {
			maps.DeleteFunc(c.resources, func(_ Resource, limit *waitLimit) bool { return !limit.isActive(now) })
			c.sweepLength = 2 * len(c.resources)
		}
		c.resources[resource] = new(waitLimit)
	}
	return c.resources[resource]
}
