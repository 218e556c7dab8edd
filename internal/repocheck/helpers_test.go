// Package repocheck_test checks the repository as a whole: its import graph, that it can be
// installed, and that the docs match the code.
package repocheck_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

const (
	module = "github.com/galley/galley"
	root   = "../.."
)

// readFiles returns the text of each file with the given extension, by its
// slash-separated path from the root.
func readFiles(t *testing.T, ext string) map[string]string {
	t.Helper()
	tree, texts := os.DirFS(root), map[string]string{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && name != "." && (d.Name()[0] == '.' || d.Name() == "node_modules"):
			return fs.SkipDir
		case path.Ext(name) != ext:
			return nil
		}
		data, err := fs.ReadFile(tree, name)
		texts[name] = string(data)
		return err
	}))
	if len(texts) == 0 {
		t.Fatalf("found no %s file", ext)
	}
	return texts
}

// isUnderPath reports whether name is one of paths or is below one.
func isUnderPath(name string, paths ...string) bool {
	for _, p := range paths {
		if name == p || strings.HasPrefix(name, p+"/") {
			return true
		}
	}
	return false
}

func isTest(name string) bool { return strings.HasSuffix(name, "_test.go") }

// runCommand runs a command in dir and returns its standard output. If env is nil, the command
// inherits the test's environment.
func runCommand(t *testing.T, dir string, env []string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return out
}
