// Package logtest records slog lines for tests.
package logtest

import (
	"encoding/json"
	"log"
	"log/slog"
	"slices"
	"sync"
	"testing"
)

// A Line is a log line as slog's JSON handler wrote it. Numbers are float64s.
type Line map[string]any

// A Recorder keeps the lines of a logger. It is safe for concurrent use.
type Recorder struct {
	Logger *slog.Logger

	mu    sync.Mutex
	lines []Line
}

// New returns a Recorder whose logger is enabled from level up.
func New(level slog.Level) *Recorder {
	r := new(Recorder)
	r.Logger = slog.New(slog.NewJSONHandler(r, &slog.HandlerOptions{Level: level}))
	return r
}

// Default makes a new Recorder slog's default logger until the test ends.
func Default(t testing.TB) *Recorder {
	r, previous := New(slog.LevelInfo), slog.Default()
	output, flags := log.Writer(), log.Flags() // which SetDefault also changes
	slog.SetDefault(r.Logger)
	t.Cleanup(func() {
		slog.SetDefault(previous)
		log.SetOutput(output)
		log.SetFlags(flags)
	})
	return r
}

// Write records one line of JSON.
func (r *Recorder) Write(p []byte) (int, error) {
	var line Line
	if err := json.Unmarshal(p, &line); err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, line)
	return len(p), nil
}

// Lines returns the lines that have one of the messages, or with none, all.
func (r *Recorder) Lines(msgs ...string) []Line {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.lines), func(l Line) bool {
		return len(msgs) > 0 && !slices.Contains(msgs, l.String(slog.MessageKey))
	})
}

// RequireLine returns the only line with the message msg, and checks that it has the attributes of
// expected. A nil value in expected means that the attribute is absent.
func (r *Recorder) RequireLine(t testing.TB, msg string, expected Line) Line {
	t.Helper()
	lines := r.Lines(msg)
	if len(lines) != 1 {
		t.Fatalf("%d lines have the message %q, expected 1; the log is %v", len(lines), msg, r.Lines())
	}
	for key, value := range expected {
		if actualJSON, expectedJSON := toJSON(t, lines[0][key]), toJSON(t, value); actualJSON != expectedJSON {
			t.Errorf("%q has %s = %s, expected %s", msg, key, actualJSON, expectedJSON)
		}
	}
	return lines[0]
}

// String returns the attribute key if it is a string, and otherwise "".
func (l Line) String(key string) string {
	s, _ := l[key].(string)
	return s
}

func toJSON(t testing.TB, v any) string {
	b, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}
