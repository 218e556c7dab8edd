package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// newTestPoolsFile returns a poolsFile for the pools of a new service.
func newTestPoolsFile(t *testing.T) *poolsFile {
	s := newTestService(t, discardThumbnail, hooks.Hooks{})
	return newPoolsFile(filepath.Join(t.TempDir(), "pools.yml"), 100, s.thumbnails, s.archive)
}

func (f *poolsFile) loadText(t *testing.T, text string) error {
	require.NoError(t, os.WriteFile(f.path, []byte(text), 0o600))
	return f.loadSettings()
}

// assertSettings compares as YAML, which makes a difference readable.
func (f *poolsFile) assertSettings(t *testing.T, expected settings) {
	t.Helper()
	if actual, expected := marshalYAML(t, settings{f.thumbnails.Config(), f.archive.Config()}), marshalYAML(t, expected); actual != expected {
		t.Errorf("got\n%sexpected\n%s", actual, expected)
	}
}

func marshalYAML(t *testing.T, v any) string {
	data, err := yaml.Marshal(v)
	require.NoError(t, err)
	return string(data)
}

func TestPoolsFile_AcceptsEachSyntaxAndEncoding(t *testing.T) {
	const plain = "thumbnails:\n  policy: caller-runs\narchive:\n  queue: unbounded\n  maxWait: 1m30s\n"
	for name, text := range map[string]string{
		"plain":            plain,
		"CallerRuns":       strings.Replace(plain, "caller-runs", "CallerRuns", 1),
		"caller_runs":      strings.Replace(plain, "caller-runs", "caller_runs", 1),
		"-1":               strings.Replace(plain, "unbounded", "-1", 1),
		"quoted":           strings.Replace(plain, "1m30s", `"90s"`, 1),
		"blank value":      plain + "  core:\n",
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":           "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"document markers": "---\n" + plain + "---\n",
		"JSON, with tabs":  "{\n\t\"thumbnails\": {\"policy\": \"CALLER_RUNS\"},\n\t\"archive\": {\"queue\": -1, \"maxWait\": \"90s\"}\n}",
	} {
		t.Run(name, func(t *testing.T) {
			f := newTestPoolsFile(t)
			expected := f.base
			expected.Thumbnails.Policy = executor.CallerRuns
			expected.Archive.Queue, expected.Archive.MaxWait = new(executor.QueueSize(executor.Unbounded)), "1m30s"
			require.NoError(t, f.loadText(t, text))
			f.assertSettings(t, expected)

			require.NoError(t, f.loadText(t, "{}"))
			f.assertSettings(t, f.base)
		})
	}
}

func TestPoolsFile_InvalidFileChangesNeitherPool(t *testing.T) {
	const validText = "thumbnails: {queue: 5}\n"
	for text, expectedMessage := range map[string]string{
		validText + "archive: {keepAlive: 30}":   `"archive": keepAlive: 30 has no unit; write "30s"`,
		validText + "archive: {policy: reject}":  `"archive": policy: "reject" is unknown; write block, abort`,
		validText + "archive: {core: 5}":         `"archive": core (5) is above max (4); lower core or raise max`,
		validText + "archive: {queue: large}":    `queue: "large" is not a size; write a whole number`,
		validText + "archive: {queue: 1.5}":      `queue: "1.5" is not a size`,
		validText + "archive: {max: many}":       "line 2: cannot unmarshal !!str `many` into int",
		validText + "archive: {keep_alive: 30s}": "line 2: field keep_alive not found",
		validText + "archives: {}":               "line 2: field archives not found",
		validText + validText:                    `line 2: mapping key "thumbnails" already defined`,
		validText + "archive:\n\tqueue: 5":       "line 3: found character that cannot start any token; look for a tab",
		validText + "---\narchive: {queue: 5}":   "define both pools in one document",
		"thumbnails: {queue: 99}":                "must be less than the server's limit of 100 connections",
		"thumbnails: {queue: unbounded}":         "must be less than the server's limit of 100 connections",
		"# nothing yet\n":                        "the file is empty",
	} {
		f := newTestPoolsFile(t)
		if err := f.loadText(t, text); err == nil || !strings.Contains(err.Error(), expectedMessage) {
			t.Errorf("%q: got error %v, expected one that contains %s", text, err, expectedMessage)
		}
		f.assertSettings(t, f.base)
	}
}

func TestConfig_RoundTripsThroughYAML(t *testing.T) {
	f := newTestPoolsFile(t)
	require.NoError(t, f.loadText(t, "archive: {queue: -1, stuckAfter: 0}"))
	for _, c := range []struct {
		config       executor.Config
		expectedText string
	}{
		{f.thumbnails.Config(), "queue: 1\n"},
		{f.archive.Config(), "queue: unbounded\n"},
		{executor.Config{Core: new(0), Shedding: new(false)}, "core: 0\nshedding: false\n"},
		{executor.Config{}, "{}"},
	} {
		text := marshalYAML(t, c.config)
		var decoded executor.Config
		require.NoError(t, yaml.Unmarshal([]byte(text), &decoded))
		if !reflect.DeepEqual(decoded, c.config) || !strings.Contains(text, c.expectedText) {
			t.Errorf("%s was decoded as %s", text, marshalYAML(t, decoded))
		}
	}
}

func TestService_ReloadsOnSIGHUP(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "pools.yml")
	require.NoError(t, os.WriteFile(path, []byte(readFile(t, "pools.yml")), 0o600))
	svc := startServiceWith(t, nil, "-pools="+path)
	reload := func(text, logPattern string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		require.NoError(t, svc.Process.Signal(syscall.SIGHUP))
		svc.waitForOutput(t, logPattern)
	}
	assertQueueCapacity := func(size string) {
		t.Helper()
		resp, err := http.Get("http://" + svc.metricsAddr + "/metrics")
		require.NoError(t, err)
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		if expected := `executor_queue_capacity{pool="thumbnails"} ` + size + "\n"; !strings.Contains(string(page), expected) {
			t.Errorf("the metrics do not contain %s", expected)
		}
	}

	assertQueueCapacity("16")
	reload("thumbnails: {queue: 30}", `"msg":"settings reloaded"`)
	assertQueueCapacity("30")
	reload("thumbnails: {queue: 40}\narchive: {maxWait: 5}", `"level":"ERROR","msg":"settings not reloaded".*maxWait: 5 has no unit`)
	assertQueueCapacity("30")
	require.NoError(t, svc.Process.Signal(syscall.SIGTERM))
	require.NoError(t, svc.Wait())

	restarted := launchService(t, nil, "-pools="+path, "-dir="+svc.dir)
	restarted.waitForOutput(t, `"msg":"service failed".*pools.yml.*maxWait: 5 has no unit`)
	if restarted.Wait() == nil {
		t.Error("the service started with an invalid file")
	}
}
