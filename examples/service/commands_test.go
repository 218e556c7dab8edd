package main

import (
	"bytes"
	"image"
	"image/jpeg"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/galley/galley/internal/require"
)

// The page's curl commands run against each of its commands that start
// the service. Only the addresses are changed, to those that the test listens on.
func TestServiceDoc_CommandsSucceed(t *testing.T) {
	t.Parallel()
	findProgram(t, "curl")
	page := readFile(t, "../../docs/service.md")
	startCommands := regexp.MustCompile(`(?m)^(.*)go run \./examples/service$`).FindAllStringSubmatch(page, -1)
	curlCommands := regexp.MustCompile(`(?m)^curl .*$`).FindAllString(page, -1)
	if len(startCommands) != 3 || len(curlCommands) != 2 {
		t.Fatalf("the page has the commands %q and %q", startCommands, curlCommands)
	}
	var photo bytes.Buffer
	require.NoError(t, jpeg.Encode(&photo, image.NewGray(image.Rect(0, 0, 1024, 512)), nil))

	for _, start := range startCommands {
		otlp, dir := startCollector(t), t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "photo.jpg"), photo.Bytes(), 0o600))
		svc := startService(t, strings.Fields(replaceURLs(t, start[1], map[string]string{"http://127.0.0.1:4318": otlp.url}))...)

		var out []byte
		for _, curl := range curlCommands {
			cmd := exec.CommandContext(t.Context(), "sh", "-c", replaceURLs(t, curl, map[string]string{
				"http://127.0.0.1:8080/thumbnails": svc.url,
				"http://127.0.0.1:8081/metrics":    "http://" + svc.metricsAddr + "/metrics",
			}))
			cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
			var err error
			if out, err = cmd.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", curl, err, out)
			}
		}
		if thumbnail, err := png.DecodeConfig(strings.NewReader(readFile(t, filepath.Join(dir, "small.png")))); err != nil || thumbnail.Width != 256 {
			t.Errorf("small.png has a width of %d: %v", thumbnail.Width, err)
		}
		if !bytes.Contains(out, []byte(`pool="thumbnails"`)) {
			t.Errorf("the metrics are:\n%s", out)
		}

		require.NoError(t, svc.Process.Signal(syscall.SIGTERM))
		require.NoError(t, svc.Wait())
		sent, printed := len(otlp.getResourceValues("service.name")) > 0, strings.Contains(readFile(t, svc.log), `"SpanContext"`)
		if sent != strings.Contains(start[1], "ENDPOINT") || printed != strings.Contains(start[1], "console") {
			t.Errorf("%s: telemetry was sent: %t, and printed: %t", start[0], sent, printed)
		}
	}
}

// replaceURLs replaces every URL in command. It fails the test if replacements has no entry for one.
func replaceURLs(t *testing.T, command string, replacements map[string]string) string {
	t.Helper()
	return regexp.MustCompile(`\w+://\S+`).ReplaceAllStringFunc(command, func(url string) string {
		if replacements[url] == "" {
			t.Fatalf("%s: no replacement for the URL %s", command, url)
		}
		return replacements[url]
	})
}
