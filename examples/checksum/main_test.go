//go:build unix

package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/internal/require"
)

// TestMain runs the test binary as the command if RUN_AS_CHECKSUM is set.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_CHECKSUM") == "" {
		os.Exit(m.Run())
	}
	if os.Getuid() == 0 { // root can read anything
		if err := syscall.Setuid(65534); err != nil {
			log.Fatal(err)
		}
	}
	main()
}

func newCommand(t *testing.T, dir string, args ...string) *exec.Cmd {
	t.Helper()
	executable, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), executable, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "RUN_AS_CHECKSUM=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func runChecksum(t *testing.T, dir string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errs strings.Builder
	cmd := newCommand(t, dir, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // the status is returned
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// createTree creates a directory of files that each contain their own name.
func createTree(t *testing.T, names ...string) string {
	t.Helper()
	defer syscall.Umask(syscall.Umask(0o022))
	dir := t.TempDir()
	for _, name := range names {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(name), 0o644))
	}
	return dir
}

// formatExpectedOutput returns the output for plain names from [createTree], under ".".
func formatExpectedOutput(names ...string) string {
	var b strings.Builder
	for _, name := range names {
		fmt.Fprintf(&b, "%x  ./%s\n", sha256.Sum256([]byte(name)), name)
	}
	return b.String()
}

func assertContains(t *testing.T, text string, expectedTexts ...string) {
	t.Helper()
	for _, expected := range expectedTexts {
		if !strings.Contains(text, expected) {
			t.Errorf("no %q in:\n%s", expected, text)
		}
	}
}

func TestChecksum_OutputMatchesSha256sum(t *testing.T) {
	if version, _ := exec.Command("sha256sum", "--version").Output(); !bytes.Contains(version, []byte("GNU")) {
		if os.Getenv("CI") == "true" {
			t.Fatal("GNU sha256sum is not installed")
		}
		t.Skip("GNU sha256sum is not installed")
	}
	dir := createTree(t, "d/a.go", "d/a/b.go", "d/a0", "d/B", "d/.hidden", "d/-", "d/two  spaces ", "d/new\nline",
		`d/back\slash`, "d/return\r", "d/tab\t", "d/\xff\xfe", "d/é", "d/*star", "d/\xef\xbb\xbfmark\r\n\x1a")
	for name, size := range map[string]int{"empty": 0, "aligned": 1 << 20, "unaligned": 2<<20 + 1} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "d", name), bytes.Repeat([]byte{0xe9}, size), 0o644))
	}
	require.NoError(t, os.Symlink("d", filepath.Join(dir, "link")))

	for _, root := range []string{".", "d", "d/", "./d/a/..", "link", "d/B"} {
		reference := exec.Command("sh", "-c", `find -H "$0" -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum`, root)
		reference.Dir = dir
		expected, err := reference.Output()
		require.NoError(t, err)
		if actual, stderr, status := runChecksum(t, dir, "-workers=8", root); actual != string(expected) || status != 0 {
			t.Errorf("%s: status %d\n got %q\nexpected %q\n%s", root, status, actual, expected, stderr)
		}
	}
}

func TestChecksum_ReportsAndSkipsLinksAndPipes(t *testing.T) {
	dir := createTree(t, "file")
	require.NoError(t, os.Symlink(".", filepath.Join(dir, "loop")))
	require.NoError(t, os.Symlink("nonexistent", filepath.Join(dir, "dangling")))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o644))

	stdout, stderr, status := runChecksum(t, dir, ".")
	if stdout != formatExpectedOutput("file") || status != 0 {
		t.Errorf("status %d, output %q", status, stdout)
	}
	assertContains(t, stderr, "./loop: symbolic link", "./dangling: symbolic link", "./pipe: special file",
		"1 hashed", "0 unreadable, 3 skipped", "from the metrics", "for ./file")

	_, stderr, status = runChecksum(t, dir, "pipe")
	if status != exitFailed {
		t.Errorf("status %d for a pipe on the command line", status)
	}
	assertContains(t, stderr, "pipe: not a regular file")
}

func TestChecksum_ReportsUnreadablePathsAndContinues(t *testing.T) {
	unreadableNames := []string{"m\x1b[2J"}
	for i := range 30 { // more than the log's rate limit
		unreadableNames = append(unreadableNames, fmt.Sprint("m", i))
	}
	dir := createTree(t, append([]string{"a", "locked/x", "z"}, unreadableNames...)...)
	for _, name := range append(unreadableNames, "locked") {
		require.NoError(t, os.Chmod(filepath.Join(dir, name), 0))
	}
	t.Cleanup(func() { require.NoError(t, os.Chmod(filepath.Join(dir, "locked"), 0o755)) })

	stdout, stderr, status := runChecksum(t, dir, ".", "missing", "")
	if stdout != formatExpectedOutput("a", "z") || status != exitFailed {
		t.Errorf("status %d, output %q", status, stdout)
	}
	assertContains(t, stderr, "./locked: permission denied", `"./m\x1b[2J": permission denied`,
		"missing: no such file", `"": no such file`, "34 unreadable")
	for _, name := range unreadableNames[1:] {
		assertContains(t, stderr, "./"+name+": permission denied")
	}
	if strings.Contains(stderr, "\x1b") {
		t.Errorf("a name's escape sequence reached the terminal: %q", stderr)
	}
}

func TestChecksum_InterruptStopsWithinAFile(t *testing.T) {
	dir := createTree(t, "a", "huge", "z")
	require.NoError(t, os.Truncate(filepath.Join(dir, "huge"), 1<<40)) // sparse
	var stderr strings.Builder
	cmd := newCommand(t, dir, "-workers=2", ".")
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	stdout := bufio.NewReader(pipe)
	first, err := stdout.ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	remaining, err := io.ReadAll(stdout)
	require.NoError(t, err)
	_ = cmd.Wait() // the status is checked
	if actual, status := first+string(remaining), cmd.ProcessState.ExitCode(); actual != formatExpectedOutput("a") || status != exitInterrupted {
		t.Errorf("status %d, output %q", status, actual)
	}
	assertContains(t, stderr.String(), "interrupted", "1 hashed", "0 unreadable")
}

func TestChecksum_FailsOnWriteError(t *testing.T) {
	dir := createTree(t, "a")
	readOnly, err := os.Open(filepath.Join(dir, "a"))
	require.NoError(t, err)
	defer readOnly.Close()
	var stderr strings.Builder
	cmd := newCommand(t, dir, ".")
	cmd.Stdout, cmd.Stderr = readOnly, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != exitFailed {
		t.Errorf("got %v, expected status %d", err, exitFailed)
	}
	assertContains(t, stderr.String(), "write /dev/stdout")
}

func TestChecksum_ReportsInvalidArguments(t *testing.T) {
	for expected, args := range map[string][]string{"usage:": nil, "-workers:": {"-workers=0", "."}} {
		_, stderr, status := runChecksum(t, t.TempDir(), args...)
		if status != exitUsage {
			t.Errorf("%q: status %d", args, status)
		}
		assertContains(t, stderr, expected)
	}
}

func TestShowProgress_PrintsEachSecond(t *testing.T) {
	var stderr strings.Builder
	log.SetOutput(&stderr)
	defer log.SetOutput(os.Stderr)
	synctest.Test(t, func(*testing.T) {
		r := &report{startTime: time.Now()}
		r.fileCount.Store(3)
		r.byteCount.Store(2_500_000)
		defer r.showProgress()()
		time.Sleep(2500 * time.Millisecond)
	})
	assertContains(t, stderr.String(), "3 hashed, 2.5 MB read in 1s so far", "in 2s so far")
}
