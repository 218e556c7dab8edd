package main

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/hooks"
)

// A lessonCheck checks a lesson's text against the pool, from the moment that the text appears.
type lessonCheck func(*testing.T, *playground)

// lessonChecks has one for each variant of each lesson.
var lessonChecks = map[string][]lessonCheck{
	"seven": {func(t *testing.T, p *playground) {
		if s := advanceClock(p, 2*time.Second); s.Workers != 2 || s.Queued != 2 {
			t.Errorf("after four tasks: %+v", s)
		}
		s := advanceClock(p, 2*time.Second)
		snapshot := p.currentSession().pool.Snapshot(10)
		running, queued := joinNames(snapshot.Running), joinNames(snapshot.Queued)
		if running != "task 1, task 2, task 5, task 6" || queued != "task 3, task 4" || s.Rejected != 1 || s.Submitted != 7 {
			t.Errorf("running: %s; queued: %s; %+v", running, queued, s)
		}
	}},
	"caller-runs": {func(t *testing.T, p *playground) {
		// Two workers and the producer finish 5 a second.
		if s := advanceClock(p, 10*time.Second); s.Submitted > 60 || s.Succeeded < 45 || s.Rejected+s.Dropped != 0 {
			t.Errorf("%+v", s)
		}
	}},
	"discard": {func(t *testing.T, p *playground) {
		s := advanceClock(p, 10*time.Second)
		unfinished := uint64(s.Running + s.Queued)
		if s.Submitted != 200 || s.Succeeded < 28 || s.Succeeded > 34 || s.Succeeded+unfinished+s.DroppedBy.Discarded != 200 {
			t.Errorf("%+v", s)
		}
	}},
	"idle": {func(t *testing.T, p *playground) {
		if s := advanceClock(p, 4*time.Second); s.Workers != 8 || s.Running != 0 {
			t.Errorf("after the burst: %+v", s)
		}
		if s := advanceClock(p, time.Minute); s.Workers != 2 || s.Reaped != 6 {
			t.Errorf("after a minute: %+v", s)
		}
	}},
	"unread": {func(t *testing.T, p *playground) {
		if s := advanceClock(p, 1600*time.Millisecond); s.Failed != 1 {
			t.Errorf("as the task fails: %+v", s)
		}
		if s := advanceClock(p, 2900*time.Millisecond); s.Lost != 0 {
			t.Errorf("under three seconds later: %+v", s)
		}
		if s := advanceClock(p, 200*time.Millisecond); s.LostBy.Unread != 1 {
			t.Errorf("over three seconds later: %+v", s)
		}
	}},
	"tenant": {
		assertSteadyState(func(s hooks.Stats, noisy, quiet senderStats) bool {
			return quiet.Finished >= 5 && quiet.Wait == 0 && quiet.NotRun == 0 && noisy.NotRun > 20 && s.Running >= 3
		}),
		assertSteadyState(isSecondSenderDelayed(2)),
	},
	"urgent": {
		assertSteadyState(func(s hooks.Stats, bulk, urgent senderStats) bool {
			return s.Queued >= 2 && urgent.Finished >= 1 && urgent.NotRun == 0 && urgent.Wait < 1.5 && bulk.Wait > 2
		}),
		assertSteadyState(isSecondSenderDelayed(1.5)),
	},
	"overload": {
		assertSteadyState(func(s hooks.Stats, all, _ senderStats) bool {
			return s.DroppedBy.Shed > 0 && all.Finished >= 24 && all.NotRun >= 40 && all.TimedOut <= 2
		}),
		assertSteadyState(func(s hooks.Stats, all, _ senderStats) bool {
			return s.Running == 2 && all.Finished <= 2 && all.NotRun == 0 && all.TimedOut >= 70
		}),
	},
}

// isSecondSenderDelayed returns the condition that the pool is full, and that the
// second sender's tasks are rejected or wait for more than minWait seconds.
func isSecondSenderDelayed(minWait float64) func(s hooks.Stats, first, second senderStats) bool {
	return func(s hooks.Stats, _, second senderStats) bool {
		return s.Running == s.Settings.Max && s.Queued >= s.Settings.QueueSize-2 &&
			second.Finished+second.NotRun > 0 && (second.Finished == 0 || second.Wait > minWait)
	}
}

// assertSteadyState waits ten seconds for the pool to reach a steady state, and then
// checks the condition each second for a minute.
func assertSteadyState(condition func(s hooks.Stats, first, last senderStats) bool) lessonCheck {
	return func(t *testing.T, p *playground) {
		advanceClock(p, 9*time.Second+time.Millisecond) // so that no check coincides with an arrival
		for second := 10; second < 70; second++ {
			s, st := advanceClock(p, time.Second), p.buildState()
			if !condition(s, st.Senders[0], st.Senders[len(st.Senders)-1]) {
				t.Fatalf("%q is false after %d s: %+v, with %d running and %d queued", st.Description, second, st.Senders, s.Running, s.Queued)
			}
		}
	}
}

func joinNames(tasks []hooks.TaskAge) string {
	var names []string
	for _, task := range tasks {
		names = append(names, task.Task.Name())
	}
	return strings.Join(names, ", ")
}

func TestLessons_MatchTheirDescriptions(t *testing.T) {
	for _, l := range lessons {
		t.Run(l.ID, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if len(lessonChecks[l.ID]) != len(l.variants) {
					t.Fatalf("%d lessonChecks for %d variants", len(lessonChecks[l.ID]), len(l.variants))
				}
				p := startPlayground(t)
				postAction(t, p, "lesson", "id="+l.ID, 0)
				// A lesson with two variants is toggled twice.
				for step := range 2*len(l.variants) - 1 {
					if step > 0 {
						toggle := p.buildState().Toggle
						postAction(t, p, "tune", url.Values{toggle.Control: {toggle.Value}}.Encode(), 0)
					}
					variant := step % len(l.variants)
					if actual := p.buildState(); actual.Lesson != l.ID || actual.Description != l.variants[variant].description {
						t.Fatalf("on variant %d the page shows %+v", variant, actual.lessonSummary)
					}
					lessonChecks[l.ID][variant](t, p)
				}
			})
		})
	}
}

// The diagram is refreshed four times a second, so a shorter wait would rarely be shown.
func TestUrgentLesson_UrgentTaskIsOftenQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		postAction(t, p, "lesson", "id=urgent", 5*time.Second+time.Millisecond)
		const sampleCount = 200
		queuedCount := 0
		for range sampleCount {
			advanceClock(p, 260*time.Millisecond)
			if strings.Contains(joinNames(p.currentSession().pool.Snapshot(10).Queued), "urgent") {
				queuedCount++
			}
		}
		if queuedCount < sampleCount/6 {
			t.Errorf("an urgent task was queued in %d of %d samples", queuedCount, sampleCount)
		}
	})
}

func TestTenantLesson_FindingsNameTheKeyLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		postAction(t, p, "lesson", "id=tenant", 15*time.Second)
		for range 100 {
			advanceClock(p, 730*time.Millisecond)
			report := serveRequest(p, httptest.NewRequest(http.MethodGet, "http://localhost/pools?format=json&brief", nil)).Body.String()
			if strings.Contains(report, "Every worker is busy") || !strings.Contains(report, "wait for their key") {
				t.Fatalf("the view reports %s", report)
			}
		}
	})
}

func TestLessons_DescriptionRemovedAfterChange(t *testing.T) {
	for _, c := range []struct {
		action, form string
		keepsText    bool
	}{
		{"tune", "queue=3", false},
		{"tune", "duration=5", false},
		{"task", "", false},
		{"burst", "", false},
		{"shutdown", "", false},
		{"shutdown-now", "", false},
		{"tune", "queue=2", true}, // the initial value
		{"tune", "core=9", true},  // invalid
	} {
		synctest.Test(t, func(t *testing.T) {
			p := startPlayground(t)
			postAction(t, p, "lesson", "id=seven", 0)
			before := p.buildState().lessonSummary
			serveRequest(p, newActionRequest(c.action, c.form))
			// Restoring the settings does not restore the description.
			serveRequest(p, newActionRequest("tune", "queue=2&duration=20000"))
			actual := p.buildState().lessonSummary
			if (actual.Description == before.Description) != c.keepsText || (actual.Lesson == "seven") != c.keepsText {
				t.Errorf("after %s %s the page shows %+v", c.action, c.form, actual)
			}
		})
	}
}
