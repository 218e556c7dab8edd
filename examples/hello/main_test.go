package main

import (
	"log"
	"os"
	"strings"
	"testing"
)

func TestHello_LogsTheUnhandledError(t *testing.T) {
	var lines strings.Builder
	log.SetOutput(&lines) // where the default slog logger writes
	defer log.SetOutput(os.Stderr)
	main()
	for _, expected := range []string{"task error lost", "task=main.sendEmail", `error="connection refused"`, "succeeded=1 failed=1"} {
		// Under go test, symbols of package main use the directory's name.
		if actual := strings.ReplaceAll(lines.String(), "hello.", "main."); !strings.Contains(actual, expected) {
			t.Errorf("the log lacks %s:\n%s", expected, actual)
		}
	}
}
