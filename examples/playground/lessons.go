package main

import "time"

// A lesson is a new pool, configured to show one behavior.
type lesson struct {
	ID, Title string
	variants  []variant // the lesson starts with the first
	initial   initialTasks
}

// A variant is a configuration with the description of its behavior.
// A comparison lesson has two, which differ in one control.
type variant struct {
	config      config
	description string
	toggle      presetButton // selects the other variant
}

// A presetButton is a button that sets one control.
type presetButton struct {
	Label   string `json:"label"`
	Control string `json:"control"`
	Value   string `json:"value"`
}

// initialTasks are the tasks that a lesson starts with, besides the periodic arrivals.
type initialTasks struct {
	count    int
	interval time.Duration // before each
}

// applyEdit returns a copy of c after edit has been applied to it.
func (c config) applyEdit(edit func(*config)) config {
	edit(&c)
	return c
}

// defaultLesson is the lesson at startup and after a reset.
var defaultLesson = lesson{
	Title: "Custom",
	variants: []variant{{
		config:      defaults,
		description: "A producer submits tasks, which wait in the queue and run on the workers. Select a lesson, or change any setting while the pool runs.",
	}},
}

// The loads that several variants share. Each exceeds the capacity of its pool.
var (
	excessLoad = defaults.applyEdit(func(c *config) { c.Max, c.Rate, c.Duration = 2, 20, 600 })
	tenantLoad = defaults.applyEdit(func(c *config) { c.Core, c.Queue, c.Rate, c.Duration, c.Mix = 4, 16, 10, 750, mixTenants })
	// The queue is short and the tasks are long, so that the diagram shows an urgent task while it waits.
	bulkLoad     = defaults.applyEdit(func(c *config) { c.Max, c.Queue, c.Rate, c.Duration, c.Mix = 2, 3, 4, 1600, mixUrgent })
	deadlineLoad = defaults.applyEdit(func(c *config) { c.Max, c.Queue, c.Rate, c.Duration, c.Deadline = 2, 100, 15, 400, 2000 })
)

var lessons = []lesson{
	{
		ID:      "seven",
		Title:   "Seven tasks",
		initial: initialTasks{7, 500 * time.Millisecond},
		variants: []variant{{
			config:      defaults.applyEdit(func(c *config) { c.Queue, c.Rate, c.Duration = 2, 0, 20_000 }),
			description: "Tasks 1 and 2 start the core workers, and 3 and 4 queue. Only a full queue makes the pool grow, so 5 and 6 overtake them on extra workers, and 7 is rejected.",
		}},
	},
	{
		ID:    "caller-runs",
		Title: "A slowed producer",
		variants: []variant{{
			config:      excessLoad.applyEdit(func(c *config) { c.Policy = "caller-runs" }),
			description: "The producer tries to submit 20 tasks a second, but under caller-runs a full pool makes it run the task itself. It slows to what it and the pool can finish, and nothing is lost.",
		}},
	},
	{
		ID:    "discard",
		Title: "Discarded work",
		variants: []variant{{
			config:      excessLoad.applyEdit(func(c *config) { c.Policy = "discard" }),
			description: "20 tasks arrive each second and two workers finish about 3. Under discard the producer is never slowed and gets no error, but every task that is dropped is counted and reported.",
		}},
	},
	{
		ID:      "idle",
		Title:   "Idle workers",
		initial: initialTasks{8, 100 * time.Millisecond},
		variants: []variant{{
			config: defaults.applyEdit(func(c *config) {
				c.Max, c.Queue, c.Policy, c.KeepAlive, c.Rate, c.Duration = 8, 0, "block", 3, 0, 1500
			}),
			description: "A burst grows the pool to eight workers. When it ends, their keep-alive expires and they are reaped, until only the two core workers are left.",
		}},
	},
	{
		ID:      "unread",
		Title:   "An unread failure",
		initial: initialTasks{1, 100 * time.Millisecond},
		variants: []variant{{
			config:      defaults.applyEdit(func(c *config) { c.Max, c.Queue, c.Rate, c.Duration, c.Failures = 2, 2, 0, 1500, 100 }),
			description: "The task fails and its result is never read. It counts as failed at once; three seconds later the pool reports the error as lost.",
		}},
	},
	{
		ID:    "tenant",
		Title: "A noisy tenant",
		variants: []variant{{
			config:      tenantLoad.applyEdit(func(c *config) { c.Limit = 3 }),
			description: "Noisy sends 9 tasks a second and quiet sends 1. With a limit of 3 workers each, the fourth is free for quiet, which starts at once. Only noisy is rejected, once it has half of the queue.",
			toggle:      presetButton{"Remove the limit", "limit", "0"},
		}, {
			config:      tenantLoad,
			description: "With no limit, noisy fills the workers and the queue. Quiet, which sends only 1 task a second, waits over 2 seconds behind it or is rejected.",
			toggle:      presetButton{"Limit each to 3", "limit", "3"},
		}},
	},
	{
		ID:    "urgent",
		Title: "Urgent work",
		variants: []variant{{
			config:      bulkLoad.applyEdit(func(c *config) { c.Priority = high }),
			description: "Bulk work fills the queue. An urgent task of high priority is still queued, and takes the next free worker: it waits under 1.5 seconds, while bulk work waits over 2 seconds.",
			toggle:      presetButton{"Make it normal", "priority", normal},
		}, {
			config:      bulkLoad,
			description: "At normal priority an urgent task is queued in FIFO order. It waits over 1.5 seconds behind the bulk work, or is rejected because the queue is full.",
			toggle:      presetButton{"Make it high", "priority", high},
		}},
	},
	{
		ID:    "overload",
		Title: "Overload",
		variants: []variant{{
			config:      deadlineLoad,
			description: "15 callers a second each have a deadline of 2 seconds, and the pool can serve 5. Once some time out, it sheds: it drops tasks that have waited too long, and throughput stays at 5 a second.",
			toggle:      presetButton{"Turn shedding off", "shedding", off},
		}, {
			config:      deadlineLoad.applyEdit(func(c *config) { c.Shedding = off }),
			description: "Without shedding the queue grows until each task starts just before its deadline. Both workers are always busy, but the tasks time out, and throughput falls to zero.",
			toggle:      presetButton{"Turn shedding on", "shedding", on},
		}},
	},
}
