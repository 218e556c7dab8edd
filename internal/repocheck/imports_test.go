package repocheck_test

import (
	"encoding/json"
	"go/parser"
	"go/token"
	"path"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

// An importGraph has the imports of each package in the root module. Paths of the module's own
// packages are relative to it, and the standard library's are omitted.
type importGraph map[string][]string

// readImports reads the files for every platform, and test files if includeTests is true.
func readImports(t *testing.T, includeTests bool) importGraph {
	graph := importGraph{}
	for name, src := range readFiles(t, ".go") {
		if isUnderPath(name, "examples") || isTest(name) && !includeTests {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, src, parser.ImportsOnly)
		require.NoError(t, err)
		imports := graph[path.Dir(name)]
		for _, spec := range file.Imports {
			if p := strings.Trim(spec.Path.Value, `"`); hasHostName(p) {
				imports = append(imports, strings.TrimPrefix(p, module+"/"))
			}
		}
		graph[path.Dir(name)] = imports
	}
	return graph
}

// hasHostName reports whether an import path starts with a host name.
func hasHostName(importPath string) bool {
	host, _, _ := strings.Cut(importPath, "/")
	return strings.Contains(host, ".")
}

// getTransitiveImports returns what pkg imports, directly or through the module's other
// packages.
func (g importGraph) getTransitiveImports(pkg string) (all []string) {
	for _, p := range g[pkg] {
		all = append(append(all, p), g.getTransitiveImports(p)...)
	}
	return all
}

const (
	otel       = "go.opentelemetry.io/otel"
	prometheus = "github.com/prometheus/client_golang"
	tint       = "github.com/lmittmann/tint"
	xsync      = "golang.org/x/sync"
)

func TestImports_PublicPackagesLinkOnlyAllowedPackages(t *testing.T) {
	allowed := map[string][]string{
		"hooks":                 nil,
		"executor":              {"hooks", "internal"},
		"executor/errgroup":     {"hooks", "internal"},
		"executor/executortest": {"hooks", "internal", "executor"},
		"executor/instrument":   {"hooks", "internal", "executor"},
		"executor/inspect":      {"hooks", "internal", "executor"},
		"otelx":                 {"hooks", "internal", otel},
		"promx":                 {"hooks", "internal", prometheus, "github.com/prometheus/client_model", otel + "/trace"},
		"slogx":                 {"hooks", "internal", tint, otel + "/trace"},
	}
	graph := readImports(t, false)
	for pkg := range graph {
		if _, ok := allowed[pkg]; !ok && !isUnderPath(pkg, "internal") && !strings.Contains(pkg, "/testdata") {
			t.Errorf("package %s has no entry in the allowlist", pkg)
		}
	}
	for pkg, allowedPrefixes := range allowed {
		if _, ok := graph[pkg]; !ok {
			t.Errorf("package %s is missing", pkg)
		}
		for _, p := range graph.getTransitiveImports(pkg) {
			// The choice of an OpenTelemetry SDK and exporter is left to the application.
			if !isUnderPath(p, allowedPrefixes...) || isUnderPath(p, otel+"/sdk", otel+"/exporters") {
				t.Errorf("%s links %s", pkg, p)
			}
		}
	}
}

func TestImports_RootModuleHasFewDependencies(t *testing.T) {
	allowed := func(p string) bool {
		return isUnderPath(p, otel, prometheus, tint, xsync,
			// For tests.
			"github.com/prometheus/client_model", "github.com/prometheus/common",
			"pgregory.net/rapid",
		) && !isUnderPath(p, otel+"/exporters")
	}
	for pkg, imports := range readImports(t, true) {
		for _, p := range imports {
			if hasHostName(p) && !allowed(p) || isUnderPath(p, "examples") {
				t.Errorf("%s imports %s, which belongs in the examples module", pkg, p)
			}
		}
	}

	var mod struct {
		Require []struct {
			Path     string
			Indirect bool
		}
		Replace []struct{}
	}
	require.NoError(t, json.Unmarshal(runCommand(t, root, nil, "go", "mod", "edit", "-json"), &mod))
	for _, r := range mod.Require {
		if !r.Indirect && !allowed(r.Path) {
			t.Errorf("go.mod requires %s, which belongs in examples/go.mod", r.Path)
		}
	}
	if n := len(mod.Require); n > 30 {
		t.Errorf("go.mod has %d requirements, expected at most 30", n)
	}
	if len(mod.Replace) > 0 {
		t.Error("go.mod has a replace directive, which dependent modules would ignore")
	}
}
