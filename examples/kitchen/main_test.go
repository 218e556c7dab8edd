package main

import (
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"unicode/utf8"
)

// A syncBuffer is safe for concurrent writes, as standard output is.
type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func captureOutput(t *testing.T, verbose bool) string {
	var out syncBuffer
	synctest.Test(t, func(t *testing.T) {
		if err := run(&out, verbose); err != nil {
			t.Fatal(err)
		}
	})
	return out.text.String()
}

func TestRun_PrintsTheStepsInOrder(t *testing.T) {
	actual := captureOutput(t, false)
	id := regexp.MustCompile(`trace, (\w{8}),`).FindStringSubmatch(actual)
	if id == nil {
		t.Fatalf("no trace ID in:\n%s", actual)
	}
	remaining := strings.ReplaceAll(actual, id[1], "ID")
	for _, expected := range []string{
		"task 1: workers=1 queued=0\ntask 2: workers=2 queued=0\ntask 3: workers=2 queued=1\n" +
			"task 4: workers=2 queued=2\ntask 5: workers=3 queued=2\ntask 6: workers=4 queued=2\n",
		`WRN task rejected task="task 7" held_by="task 1 (600ms)`, "trace_id=ID\ntask 7: rejected\n",
		"\n2. ", `ERR task error not read yet task="task 8" error="disk full"`, "trace_id=ID\n",
		"\n3. ", "INF worker reaped pool=kitchen", "INF worker reaped pool=kitchen",
		"\n4. ", "request\n├─ task 1         success   worker 1, queued   0ms, ran 700ms\n",
		"├─ task 3 ", "queued 500ms, ran 100ms\n",
		"├─ task 7         rejected ",
		"└─ task 8         error     disk full\n   └─ lost error  unread    disk full\n",
		"\n5. ", `executor_errors_lost_total{pool="kitchen",reason="unread"} 1`,
		`executor_tasks_completed_total{outcome="success",pool="kitchen"} 6`,
		`executor_tasks_rejected_total{pool="kitchen",reason="full"} 1`,
		`executor_workers_stopped_total{pool="kitchen",reason="idle"} 2`,
	} {
		var ok bool
		if _, remaining, ok = strings.Cut(remaining, expected); !ok {
			t.Fatalf("%q is missing or out of order in:\n%s", expected, actual)
		}
	}
	if strings.Contains(actual, "} 0\n") {
		t.Errorf("an unchanged series is in:\n%s", actual)
	}
}

func TestRun_OutputFitsOneScreen(t *testing.T) {
	lines := strings.Split(captureOutput(t, false), "\n")
	if len(lines) > 45 {
		t.Errorf("the output has %d lines, expected at most 45", len(lines))
	}
	for _, line := range lines {
		if utf8.RuneCountInString(line) > 110 {
			t.Errorf("the line exceeds 110 columns: %s", line)
		}
	}
}

func TestRun_VerbosePrintsFullLogLines(t *testing.T) {
	actual := captureOutput(t, true)
	if !regexp.MustCompile(`pool full pool=kitchen .* trace_id=\w{32} span_id=\w{16}`).MatchString(actual) {
		t.Errorf("no full log line about the full pool in:\n%s", actual)
	}
}
