package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// formatRows returns the submissions as the page shows them, one string for each row.
func formatRows(p *playground) []string {
	var rows []string
	for _, row := range p.buildState().Submissions {
		texts := []string{row.Label}
		for _, group := range row.Groups {
			texts = append(texts, group.Text)
		}
		rows = append(rows, strings.Join(texts, " | "))
	}
	return rows
}

func assertRows(t *testing.T, p *playground, expected ...string) {
	t.Helper()
	if rows := formatRows(p); !slices.Equal(rows, expected) {
		t.Errorf("rows = %q, expected %q", rows, expected)
	}
}

func TestTracker_RecordsEachStatusOfTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		postAction(t, p, "tune", "rate=0&core=1&max=1&queue=1&policy=block&duration=1000", 0)
		for _, name := range []string{"first", "", "third", ""} {
			postAction(t, p, "task", "name="+name, 0)
		}
		assertRows(t, p, "One task | not yet submitted", "third | not yet submitted", "task 2 | queued", "first | running")
		advanceClock(p, time.Second)
		assertRows(t, p, "task 4 | not yet submitted", "third | queued", "task 2 | running", "first | succeeded")

		// Periodic arrivals add no rows and evict none.
		postAction(t, p, "tune", "rate=100", time.Minute)
		assertRows(t, p, "task 4 | succeeded", "third | succeeded", "task 2 | succeeded", "first | succeeded")
	})
}

func TestTracker_ReportsEveryResultOfBurst(t *testing.T) {
	for _, c := range []struct{ settings, action, expected string }{
		{"policy=abort", "", "8 succeeded | 12 rejected: pool full"},
		{"policy=block", "", "20 succeeded"},
		{"policy=caller-runs", "", "20 succeeded"},
		{"policy=discard", "", "8 succeeded | 12 dropped: pool full"},
		{"policy=discard-oldest", "", "8 succeeded | 12 dropped: evicted"},
		{"queue=15", "", "19 succeeded | task 20 rejected: pool full"},
		{"queue=16&failures=100", "", "20 failed: error reported as lost"},
		{"queue=16&failures=100&deadline=60000", "", "20 failed"},
		{"max=20&queue=0&deadline=500", "", "20 timed out"},
		{"policy=block", "shutdown", "8 succeeded | 12 rejected: pool shut down"},
		{"policy=caller-runs", "shutdown", "9 succeeded | 11 rejected: pool shut down"},
		{"policy=block", "shutdown-now", "4 canceled | 12 rejected: pool shut down | 4 dropped: pool stopped"},
	} {
		t.Run(c.settings+" "+c.action, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := startPlayground(t)
				postAction(t, p, "tune", "rate=0&"+c.settings, 0)
				postAction(t, p, "burst", "", 0)
				if c.action != "" {
					postAction(t, p, c.action, "", 0)
				}
				advanceClock(p, time.Minute)
				assertRows(t, p, "Burst of 20 | "+c.expected)
			})
		})
	}
}

// The rows must match the pool's own counters, also after old rows have been merged.
func TestTracker_CountsMatchPoolStats(t *testing.T) {
	for _, policy := range policies {
		for _, shutdown := range []string{"shutdown", "shutdown-now"} {
			t.Run(policy+" "+shutdown, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p := startPlayground(t)
					postAction(t, p, "tune", "rate=0&queue=30&duration=400&deadline=1500&policy="+policy, 0)
					requested := 0
					assertTotal := func() map[string]int {
						countByText, total := map[string]int{}, 0
						for _, row := range p.buildState().Submissions {
							for _, group := range row.Groups {
								total += group.Count
								for _, text := range []string{"succeeded", "rejected", "dropped"} {
									if strings.Contains(group.Text, text) {
										countByText[text] += group.Count
									}
								}
							}
						}
						if total != requested {
							t.Fatalf("%d tasks requested, %d in the rows: %q", requested, total, formatRows(p))
						}
						return countByText
					}
					for range 2 * maxSubmissions {
						if serveRequest(p, newActionRequest("burst", "")).Code < 400 {
							requested += burstSize
						}
						advanceClock(p, 710*time.Millisecond)
						assertTotal()
					}
					s := postAction(t, p, shutdown, "", time.Minute)
					counts := assertTotal()
					actual := fmt.Sprint(requested, counts["succeeded"], counts["rejected"], counts["dropped"])
					if expected := fmt.Sprint(s.Submitted, s.Succeeded, s.Rejected, s.Dropped); actual != expected {
						t.Errorf("submitted, succeeded, rejected, dropped: the rows have %s, the pool %s", actual, expected)
					}
					if rowCount := len(formatRows(p)); rowCount > maxSubmissions+1 {
						t.Errorf("%d rows, expected at most %d", rowCount, maxSubmissions+1)
					}
				})
			})
		}
	}
}
