package main

import (
	"fmt"

	"github.com/galley/galley/hooks"
)

// state is the data that the page renders besides the view. It is stored only on
// the server, so all tabs are consistent.
type state struct {
	Session  string   `json:"session"`
	Config   config   `json:"config"`
	Disabled []string `json:"disabled,omitempty"` // the controls and actions that currently have no effect
	lessonSummary
	PendingNotice string          `json:"pendingNotice"` // why the user's tasks are not yet submitted, or empty
	Submissions   []submissionRow `json:"submissions,omitempty"`
	Senders       []senderStats   `json:"senders,omitempty"`
}

// A lessonSummary is the text above the diagram.
type lessonSummary struct {
	Lesson      string       `json:"lesson"` // its ID, while its description matches the session
	Title       string       `json:"title"`
	Description string       `json:"description"`
	Toggle      presetButton `json:"toggle,omitzero"`
}

func (s *session) buildState() state {
	c, stats := s.getConfig(), s.pool.Stats()
	st := state{
		Session:       s.id,
		Config:        c,
		Disabled:      s.listDisabled(c, stats),
		lessonSummary: s.summarizeLesson(stats),
		PendingNotice: describePendingSubmits(s.producer.countUnsubmitted(), stats),
		Submissions:   s.tracker.listRows(),
	}
	// The view's totals suffice, unless there are senders to compare or tasks have deadlines.
	if c.Mix != mixUniform || c.Deadline > 0 {
		for _, sender := range c.listSenders() {
			st.Senders = append(st.Senders, s.senderStats.getStats(sender))
		}
	}
	return st
}

func (s *session) listDisabled(c config, stats hooks.Stats) []string {
	var names []string
	if c.Mix != mixUrgent {
		names = append(names, "priority")
	}
	if s.closed {
		names = append(names, "shutdown")
		for _, k := range poolControls {
			names = append(names, k.Name)
		}
	}
	if stats.State == hooks.StateTerminated {
		names = append(names, "shutdown-now")
	}
	return names
}

func (s *session) summarizeLesson(stats hooks.Stats) lessonSummary {
	const restartHint = "A new task is rejected. Press Reset or select a lesson for a new pool."
	switch {
	case stats.State == hooks.StateTerminated:
		return lessonSummary{Title: "Shut down", Description: "The pool has terminated. " + restartHint}
	case s.closed:
		return lessonSummary{Title: "Shutting down", Description: "The pool is finishing the tasks that it had accepted. " + restartHint}
	case s.variantIndex != noVariant:
		variant := s.lesson.variants[s.variantIndex]
		return lessonSummary{s.lesson.ID, s.lesson.Title, variant.description, variant.toggle}
	case s.lesson.ID == defaultLesson.ID:
		return lessonSummary{Title: defaultLesson.Title, Description: defaultLesson.variants[0].description}
	default:
		return lessonSummary{
			Title:       defaultLesson.Title,
			Description: fmt.Sprintf("The pool has been changed, so “%s” no longer describes it. Continue, or select a lesson for a new pool.", s.lesson.Title),
		}
	}
}

// describePendingSubmits explains why pendingCount of the user's tasks are not yet submitted. It
// returns "" unless the producer is blocked or runs a task.
func describePendingSubmits(pendingCount int, stats hooks.Stats) string {
	var reason string
	switch {
	case pendingCount == 0:
		return ""
	case stats.Blocked > 0:
		reason = "blocked until the pool has capacity"
	case stats.Inline > 0:
		reason = "running a task itself"
	default:
		return ""
	}
	return fmt.Sprintf("The producer is %s, and has not yet submitted %d of your tasks.", reason, pendingCount)
}
