package repocheck_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

// The README's commands, which a user runs in their own module.
const (
	cloneCommand   = "git clone $GALLEY_URL ../galley"
	requireCommand = "go mod edit -require=" + module + "@v0.0.0 -replace=" + module + "=../galley"
	tidyCommand    = "go mod tidy"
)

func TestReadme_HasInstallCommands(t *testing.T) {
	readme := readFiles(t, ".md")["README.md"]
	for _, command := range []string{cloneCommand, requireCommand, tidyCommand} {
		if !strings.Contains(readme, command) {
			t.Errorf("README.md does not contain %q", command)
		}
	}
}

func TestInstall_ExternalProgramBuildsAndRuns(t *testing.T) {
	if testing.Short() {
		t.Skip("builds two programs")
	}
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs git")
	}
	url := publishRepository(t)
	// The build cache is keyed by path and content, so the second subtest compiles
	// only the packages whose files differ from the first's.
	directory := filepath.Join(t.TempDir(), "projects")

	t.Run("git URL", func(t *testing.T) {
		app := newApp(t, directory)
		runCommand(t, app, newIsolatedEnv(), strings.Fields(strings.ReplaceAll(cloneCommand, "$GALLEY_URL", url))...)
		installAndRun(t, app)
	})

	// A module zip has no nested module and no symbolic link, and limits its files' names and
	// sizes. The go command creates one from the repository, as a proxy would, and unpacks it.
	// It uses a temporary module cache, so that the test's pseudo-version is not added to the
	// real one.
	t.Run("module zip", func(t *testing.T) {
		app := newApp(t, directory)
		var download struct{ Dir string }
		require.NoError(t, json.Unmarshal(runCommand(t, t.TempDir(), newIsolatedEnv(
			"GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw", "GOPRIVATE="+module, "GONOPROXY="+module, "GOVCS="+module+":git",
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+url+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		), "go", "mod", "download", "-json", module+"@main"), &download))
		require.NoError(t, os.Rename(download.Dir, filepath.Join(app, "../galley")))
		installAndRun(t, app)
	})
}

// newIsolatedEnv returns an environment in which git accesses only local files, and
// the go command only its module cache and proxy.
func newIsolatedEnv(extra ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	return slices.Concat(env, []string{
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull,
		"GOVCS=*:off", "GOSUMDB=off", "GOWORK=off", "GOFLAGS=-buildvcs=false",
	}, extra)
}

// publishRepository commits the working tree to a new repository, and returns its URL.
func publishRepository(t *testing.T) string {
	repo := t.TempDir()
	runCommand(t, repo, newIsolatedEnv(), "git", "init", "--bare", "--initial-branch=main")
	env := newIsolatedEnv("GIT_DIR="+repo, "GIT_WORK_TREE=.")
	runCommand(t, root, env, "git", "add", ".")
	runCommand(t, root, env, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "--message=Snapshot")
	return "file:///" + strings.TrimPrefix(filepath.ToSlash(repo), "/")
}

// newApp creates a module that imports Galley, below parent, and returns its
// directory. It removes parent when t ends.
func newApp(t *testing.T, parent string) string {
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(parent)) })
	app := filepath.Join(parent, "app")
	require.NoError(t, os.CopyFS(app, os.DirFS("testdata/app")))
	runCommand(t, app, newIsolatedEnv(), "go", "mod", "init", "app")
	return app
}

func installAndRun(t *testing.T, app string) {
	runCommand(t, app, newIsolatedEnv(), strings.Fields(requireCommand)...)
	runCommand(t, app, newIsolatedEnv(), strings.Fields(tidyCommand)...)
	runApp(t, app)
}

// runApp runs the program of testdata/app, and checks the output of each plugin.
func runApp(t *testing.T, app string) {
	// Galley's packages are recompiled for each temporary directory, which is faster without optimization.
	out := string(runCommand(t, app, newIsolatedEnv(), "go", "run", "-gcflags="+module+"/...=-N -l", "-ldflags=-s -w", "."))
	for plugin, expected := range map[string]string{
		"otelx": "status=Error",
		"promx": `executor_errors_lost_total{pool="mail",reason="unhandled"} 1`,
		"slogx": `"error":"mailbox is full"`,
	} {
		if !strings.Contains(out, expected) {
			t.Errorf("%s did not print %s in:\n%s", plugin, expected, out)
		}
	}
}
