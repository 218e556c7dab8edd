package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"testing"

	"github.com/galley/galley/internal/require"
)

// TestMain runs the test binary as the service if RUN_AS_SERVICE is set, which avoids a build
// and runs the service under the race detector along with the tests.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_SERVICE") != "" {
		main()
		return
	}
	// The end-to-end tests mostly wait for Prometheus, so those that are parallel can all run at once.
	// The command line is parsed later, and overrides this.
	if err := flag.Set("test.parallel", "32"); err != nil {
		log.Fatal(err)
	}
	debug.SetGCPercent(400) // the recordings allocate much and retain little
	m.Run()
}

// A process is a program that a test started. It is killed when the test ends.
type process struct {
	*exec.Cmd
	log string // the path of its output file
}

// startProcess runs a program with no environment but env.
func startProcess(t *testing.T, env []string, path string, args ...string) *process {
	t.Helper()
	p := &process{exec.CommandContext(t.Context(), path, args...), filepath.Join(t.TempDir(), "log")}
	out, err := os.Create(p.log)
	require.NoError(t, err)
	defer out.Close()
	p.Env, p.Stdout, p.Stderr = append([]string{}, env...), out, out
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		_ = p.Wait() // it was killed, or the test has waited already
		if t.Failed() {
			text := readFile(t, p.log)
			t.Logf("the last output of %s:\n%s", filepath.Base(path), text[max(0, len(text)-4000):])
		}
	})
	return p
}

// waitForOutput waits for the output to match pattern, and returns the submatches.
func (p *process) waitForOutput(t *testing.T, pattern string) (match []string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	require.WaitUntil(t, "output that matches "+pattern, func() bool {
		match = re.FindStringSubmatch(readFile(t, p.log))
		return match != nil
	})
	return match
}

// A serviceProcess is the service, running on ephemeral ports.
type serviceProcess struct {
	*process
	url, metricsAddr, dir string
}

func startService(t *testing.T, env ...string) serviceProcess {
	t.Helper()
	return startServiceWith(t, env)
}

func launchService(t *testing.T, env []string, flags ...string) *process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return startProcess(t, append(env, "RUN_AS_SERVICE=1", "GORACE=atexit_sleep_ms=0"), self,
		append(flags, "-addr=127.0.0.1:0", "-metrics-addr=127.0.0.1:0", "-workers=1", "-queue=2")...)
}

func startServiceWith(t *testing.T, env []string, flags ...string) serviceProcess {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "archive")
	p := launchService(t, env, append(flags, "-dir="+dir)...)
	addrs := p.waitForOutput(t, `"addr":"(.+?)","metrics_addr":"(.+?)"`)
	return serviceProcess{p, "http://" + addrs[1] + "/thumbnails", addrs[2], dir}
}

// findProgram returns the path of the first of names that is installed.
func findProgram(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	reportMissingProgram(t, names[0])
	return ""
}

// versionOutputs caches the output of --version, by the path of the program.
var versionOutputs sync.Map

// findPrometheusProgram returns the first program in PATH that has this name and major version.
func findPrometheusProgram(t *testing.T, name string, major int) string {
	t.Helper()
	for _, directory := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(directory, name))
		if err != nil {
			continue
		}
		output, isCached := versionOutputs.Load(path)
		if !isCached {
			text, err := exec.CommandContext(t.Context(), path, "--version").CombinedOutput()
			require.NoError(t, err)
			output = string(text)
			versionOutputs.Store(path, output)
		}
		if strings.Contains(output.(string), fmt.Sprintf(", version %d.", major)) {
			return path
		}
	}
	reportMissingProgram(t, fmt.Sprintf("%s %d.x", name, major))
	return ""
}

// reportMissingProgram skips the test or, in CI, fails it.
func reportMissingProgram(t *testing.T, name string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not in PATH", name)
	}
	t.Skipf("%s is not in PATH; .ci/run installs it", name)
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}
