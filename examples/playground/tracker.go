package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/galley/galley/hooks"
)

// maxSubmissions is how many submissions have a separate row. Older ones share one row.
const maxSubmissions = 20

// A tracker is a plugin that records the status of each task that the user has
// requested, from the click to the result. Periodic arrivals are not tracked.
type tracker struct {
	mu     sync.Mutex
	recent []*submission // oldest first
	older  submission    // the tasks of all submissions before those
}

// A submission is the tasks of one action: a single task, a burst, or a lesson's initial tasks.
type submission struct {
	label    string // empty for a single task, which is labeled with its name
	tasks    []*trackedTask
	archived [statusCount]int // tasks that have ended and were removed from tasks
}

// A trackedTask's fields are guarded by tracker.mu.
type trackedTask struct {
	name   string // empty until it is submitted, unless the user specified one
	status taskStatus
}

// addSubmission starts a submission with no tasks.
func (t *tracker) addSubmission(label string) *submission {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &submission{label: label}
	t.recent = append(t.recent, s)
	if len(t.recent) > maxSubmissions {
		t.older.mergeSubmission(t.recent[0])
		t.recent = slices.Delete(t.recent, 0, 1)
	}
	return s
}

// mergeSubmission moves the tasks of other to s. Of those that have ended it keeps only
// counts, so the pool's capacity bounds its memory.
func (s *submission) mergeSubmission(other *submission) {
	s.tasks = slices.DeleteFunc(append(s.tasks, other.tasks...), func(task *trackedTask) bool {
		if task.status.hasEnded() {
			s.archived[task.status]++
		}
		return task.status.hasEnded()
	})
}

// addTask adds a task to s, or to the row of older submissions if s has been moved there.
func (t *tracker) addTask(s *submission, name string) *trackedTask {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.recent, s) {
		s = &t.older
	}
	task := &trackedTask{name: name}
	s.tasks = append(s.tasks, task)
	return task
}

type trackedTaskKey struct{}

// beginSubmit assigns defaultName to task if it has no name. It returns the context
// and the name to submit it with.
func (t *tracker) beginSubmit(ctx context.Context, task *trackedTask, defaultName string) (context.Context, string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if task.name == "" {
		task.name = defaultName
	}
	return context.WithValue(ctx, trackedTaskKey{}, task), task.name
}

// advanceStatus sets the status of the task in ctx, if there is one. A status never
// decreases, since a task may start or end before its submit returns. Of the
// results, only statusFailed has a successor.
func (t *tracker) advanceStatus(ctx context.Context, status taskStatus) {
	if task, ok := ctx.Value(trackedTaskKey{}).(*trackedTask); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !task.status.hasEnded() || task.status == statusFailed {
			task.status = max(task.status, status)
		}
	}
}

// Attach implements [hooks.Plugin].
func (t *tracker) Attach(hooks.Pool) (hooks.Hooks, error) {
	recordNotRun := func(ctx context.Context, _ hooks.TaskInfo, f hooks.Failure) {
		t.advanceStatus(ctx, statusByReason[f.Reason])
	}
	return hooks.Hooks{
		BeforeExecute: func(ctx context.Context, _ hooks.TaskInfo) context.Context {
			t.advanceStatus(ctx, statusRunning)
			return ctx
		},
		AfterExecute: func(ctx context.Context, _ hooks.TaskInfo, r hooks.Result) {
			t.advanceStatus(ctx, statusByOutcome[r.Outcome])
		},
		Lost:     func(ctx context.Context, _ hooks.TaskInfo, _ hooks.Failure) { t.advanceStatus(ctx, statusErrorLost) },
		Rejected: recordNotRun,
		Dropped:  recordNotRun,
	}, nil
}

// A submissionRow is a submission as the page shows it. The counts sum to its number of tasks.
type submissionRow struct {
	Label  string        `json:"label"`
	Groups []statusGroup `json:"groups"`
}

// A statusGroup is the tasks of a submission that have one status.
type statusGroup struct {
	Text  string `json:"text"`
	Style string `json:"style"` // a CSS class
	Count int    `json:"count"`
}

// listRows returns the submissions that have tasks, newest first.
func (t *tracker) listRows() []submissionRow {
	t.mu.Lock()
	defer t.mu.Unlock()
	var rows []submissionRow
	for _, s := range slices.Backward(t.recent) {
		rows = append(rows, s.buildRow(s.label))
	}
	rows = append(rows, t.older.buildRow("Earlier tasks"))
	return slices.DeleteFunc(rows, func(row submissionRow) bool { return len(row.Groups) == 0 })
}

func (s *submission) buildRow(label string) submissionRow {
	counts := s.archived
	var names [statusCount]string // of one task with each status
	for _, task := range s.tasks {
		counts[task.status]++
		names[task.status] = task.name
	}
	row := submissionRow{Label: label}
	for status, count := range counts {
		text := statusLabels[status].text
		switch {
		case count == 0:
			continue
		case label == "" && names[status] == "":
			row.Label = "One task"
		case label == "":
			row.Label = names[status]
		case count == 1 && names[status] != "" && taskStatus(status) > statusSucceeded:
			text = names[status] + " " + text
		default:
			text = fmt.Sprintf("%d %s", count, text)
		}
		row.Groups = append(row.Groups, statusGroup{text, statusLabels[status].style, count})
	}
	return row
}
