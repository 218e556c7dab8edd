package inspect

import (
	"time"

	"github.com/galley/galley/hooks"
)

// The types in this file are the JSON, which docs/inspect.md describes.
// Durations are in seconds.

type report struct {
	Pools    []poolReport `json:"pools"`
	Omitted  int          `json:"omitted"`  // pools beyond maxPoolsPerReport
	Total    int          `json:"total"`    // pools in the view, regardless of the query
	Findings []finding    `json:"findings"` // about the process
	Started  time.Time    `json:"started"`  // of the process
}

type poolReport struct {
	ID        int         `json:"id"`
	Name      string      `json:"name"`
	Ordinal   int         `json:"nth"`
	State     hooks.State `json:"state"`
	Paused    bool        `json:"paused"`
	CreatedAt time.Time   `json:"since"`
	Age       float64     `json:"age"`
	Findings  []finding   `json:"findings"`
	Settings  settings    `json:"settings"`
	Gauges    gauges      `json:"gauges"`
	Totals    totals      `json:"totals"`
	Rates     *rates      `json:"rates,omitempty"` // nil until the samples cover minRateSpan
	QueueWait float64     `json:"wait,omitempty"`
	History   history     `json:"history"`

	// These are nil in a brief report.
	Queued        []task            `json:"queued,omitzero"`
	Running       []task            `json:"running,omitzero"`
	Delayed       []delayedTask     `json:"delayed,omitzero"`
	Idle          []idleWorker      `json:"idle,omitzero"`
	Keys          []keyLoad         `json:"keys,omitzero"`
	Names         []nameLoad        `json:"names,omitzero"`
	Events        []event           `json:"events,omitzero"`
	EvictedCounts map[string]uint64 `json:"unlisted,omitzero"` // by kind, the events that newer ones have evicted
	Stacks        *stacks           `json:"stacks,omitempty"`
}

// A finding is a problem, or evidence about one.
type finding struct {
	Kind   string `json:"kind"`
	Level  level  `json:"level"`
	Title  string `json:"title"`           // short, with no user-supplied text
	Text   string `json:"text"`            // the evidence
	Advice string `json:"advice"`          // empty in a report, except for a pool's first finding
	Cause  string `json:"cause,omitempty"` // of an overload
	Waits  []wait `json:"waits,omitempty"` // of a deadlock

	// What the finding attributes the problem to, if anything.
	Task        string `json:"task,omitempty"`
	Key         string `json:"key,omitempty"`
	AwaitedPool string `json:"awaitedPool,omitempty"`

	// A report sets these from interval.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	interval
}

type level string

const (
	critical level = "critical" // work is being lost, or has stopped
	warning  level = "warning"
	note     level = "note" // informational
)

// A wait represents Count tasks with the same wait.
type wait struct {
	Pool        string `json:"pool"`
	Task        string `json:"task"`
	ForPool     string `json:"forPool"`
	ForTask     string `json:"forTask"`
	ForCapacity bool   `json:"forRoom"`
	Count       int    `json:"count"`
}

type settings struct {
	Wrapped           bool    `json:"wrapped"`
	Core              int     `json:"core"`
	Max               int     `json:"max"`
	QueueSize         int     `json:"queueSize"` // -1 for no bound: hooks.Unbounded varies with the platform
	Policy            string  `json:"policy"`
	KeepAlive         float64 `json:"keepAlive"`
	CoreTimeout       bool    `json:"coreTimeout"`
	EagerGrowth       bool    `json:"eagerGrowth"`
	PerTask           bool    `json:"perTask"`
	MaxWait           float64 `json:"maxWait"`
	Shedding          bool    `json:"shedding"`
	MaxDelayed        int     `json:"maxDelayed"`
	MaxPendingRetries int     `json:"maxPendingRetries"`
	UnreadAfter       float64 `json:"unreadAfter"`
	StuckAfter        float64 `json:"stuckAfter"`
}

type gauges struct {
	Workers    int        `json:"workers"`
	Running    int        `json:"running"`
	Inline     int        `json:"inline"`
	Queued     int        `json:"queued"`
	Delayed    int        `json:"delayed"`
	Blocked    int        `json:"blocked"`
	Stuck      int        `json:"stuck"`
	WaitingFor waitCounts `json:"waitingFor"`
}

type waitCounts struct {
	Worker  int `json:"worker"`
	Key     int `json:"key"`
	Pace    int `json:"pace"`
	Pause   int `json:"pause"`
	Backoff int `json:"backoff"`
}

type totals struct {
	Submitted uint64 `json:"submitted"`
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
	Rejected  uint64 `json:"rejected"`
	Dropped   uint64 `json:"dropped"`
	Lost      uint64 `json:"lost"`
	Retried   uint64 `json:"retried"`
	Late      uint64 `json:"late"`
	Saturated uint64 `json:"saturated"`
	Skipped   uint64 `json:"skipped"`
	Started   uint64 `json:"started"`
	Reaped    uint64 `json:"reaped"`

	FailedBy   map[hooks.Outcome]uint64 `json:"failedBy"`
	RejectedBy map[hooks.Reason]uint64  `json:"rejectedBy"`
	DroppedBy  map[hooks.Reason]uint64  `json:"droppedBy"`
	LostBy     map[hooks.Reason]uint64  `json:"lostBy"`
}

// rates are per second.
type rates struct {
	Window    float64 `json:"over"` // the time that they are averaged over
	Submitted float64 `json:"submitted"`
	Succeeded float64 `json:"succeeded"`
	Finished  float64 `json:"finished"`
	Rejected  float64 `json:"rejected"`
	Dropped   float64 `json:"dropped"`
	Lost      float64 `json:"lost"`
	Retried   float64 `json:"retried"`
}

// A history is a column-oriented table, oldest row first.
type history struct {
	Age       []float64 `json:"age"`
	Submitted []float64 `json:"submitted"`
	Succeeded []float64 `json:"succeeded"`
	Finished  []float64 `json:"finished"`
	Rejected  []float64 `json:"rejected"`
	Dropped   []float64 `json:"dropped"`
	Queued    []int     `json:"queued"`
	Running   []int     `json:"running"`
	Workers   []int     `json:"workers"`
}

type task struct {
	Name      string       `json:"name"`
	Source    string       `json:"source,omitempty"`
	Worker    int          `json:"worker,omitempty"`
	Age       float64      `json:"age,omitempty"`
	Key       string       `json:"key,omitempty"`
	Priority  string       `json:"priority,omitempty"` // empty for normal
	Attempt   int          `json:"attempt,omitempty"`
	Repeating bool         `json:"repeating,omitempty"`
	WaitsFor  hooks.Reason `json:"waitsFor,omitempty"`
	Stuck     bool         `json:"stuck,omitempty"`
	Stack     []frame      `json:"stack,omitempty"` // innermost first
}

type frame struct {
	Function string `json:"function"`
	Source   string `json:"source"`
	User     bool   `json:"user,omitempty"` // neither the standard library's nor Galley's
}

// stacks has the stack traces of a pool's running tasks at Time.
type stacks struct {
	Time    time.Time    `json:"time"`
	Groups  []stackGroup `json:"groups"`
	Omitted int          `json:"omitted"` // running tasks that are in no group
}

// A stackGroup represents Count tasks with the same name and stack.
type stackGroup struct {
	Name  string  `json:"name"`
	Count int     `json:"count"`
	Stuck int     `json:"stuck"`
	Age   float64 `json:"age"` // of the oldest
	Stack []frame `json:"stack"`
}

type delayedTask struct {
	task
	DueIn  float64   `json:"dueIn"`
	Due    time.Time `json:"due,omitzero"` // zero if it is due and waits for a queue slot
	Period float64   `json:"period,omitempty"`
}

type idleWorker struct {
	Worker int      `json:"worker"`
	Idle   float64  `json:"idle"`
	ReapIn *float64 `json:"reapIn,omitempty"` // nil if the worker is not reapable
}

type keyLoad struct {
	Key      string `json:"key"`
	Running  int    `json:"running"`
	Queued   int    `json:"queued"`
	Unserved int    `json:"unserved"` // in the last minute
}

type nameLoad struct {
	Name     string `json:"name"`
	Running  int    `json:"running"`
	Queued   int    `json:"queued"`   // among the oldest reportQueueLimit
	Unserved int    `json:"unserved"` // in the last minute
}

// An event is one or more equal events of a pool.
type event struct {
	Time           time.Time    `json:"time"` // of the latest
	Kind           string       `json:"kind"`
	Reason         hooks.Reason `json:"reason,omitempty"`
	Task           task         `json:"task,omitzero"`
	Worker         int          `json:"worker,omitempty"`
	Error          string       `json:"error,omitempty"`
	DuplicateCount uint64       `json:"more,omitempty"` // occurrences before the latest
	FirstTime      time.Time    `json:"first,omitzero"` // zero unless DuplicateCount is positive
}
