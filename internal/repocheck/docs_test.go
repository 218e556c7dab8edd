package repocheck_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

var (
	fencePattern    = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	codeSpanPattern = regexp.MustCompile("`[^`]*`")
	linkPattern     = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|<img [^>]*src="([^"]+)"`)
	headingPattern  = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	notSlugPattern  = regexp.MustCompile(`[^\pL\pN_ -]`)
	testNamePattern = regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+)`")
	funcNamePattern = regexp.MustCompile(`(?m)^func (\w+)\(`)
)

func TestDocs_GoBlocksAreTestedCode(t *testing.T) {
	sources := readTestedSources(t)
	blockCount := 0
	for name, page := range readFiles(t, ".md") {
		for _, block := range fencePattern.FindAllStringSubmatch(page, -1) {
			if block[1] != "go" {
				continue
			}
			blockCount++
			code := normalizeWhitespace(block[2])
			if !slices.ContainsFunc(sources, func(src string) bool { return strings.Contains(src, code) }) {
				t.Errorf("%s: no test runs this code:\n%s", name, block[2])
			}
		}
	}
	if blockCount == 0 {
		t.Error("found no Go code block in the docs")
	}
}

// readTestedSources returns the whitespace-normalized Go files of the directories that have
// tests, without the examples that are compiled but not run.
func readTestedSources(t *testing.T) (sources []string) {
	all := readFiles(t, ".go")
	tested := map[string]bool{"internal/repocheck/testdata/app": true}
	for name := range all {
		if isTest(name) {
			tested[path.Dir(name)] = true
		}
	}
	for name, src := range all {
		if !tested[path.Dir(name)] {
			continue
		}
		fset := token.NewFileSet()
		file, err := parser.ParseFile(fset, name, src, parser.ParseComments)
		require.NoError(t, err)
		text := []byte(src)
		offset := func(pos token.Pos) int { return fset.Position(pos).Offset }
		for _, e := range doc.Examples(file) {
			if e.Output != "" || e.EmptyOutput {
				continue
			}
			if _, isWholeFile := e.Code.(*ast.File); isWholeFile {
				clear(text)
			} else {
				clear(text[offset(e.Code.Pos()):offset(e.Code.End())])
			}
		}
		sources = append(sources, normalizeWhitespace(string(text)))
	}
	return sources
}

// normalizeWhitespace drops indentation, alignment and blank lines, and leaves a newline
// on both sides of every line.
func normalizeWhitespace(code string) string {
	var b strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			b.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return b.String() + "\n"
}

func TestDocs_RelativeLinksResolve(t *testing.T) {
	pages := readFiles(t, ".md")
	for name, page := range pages {
		prose := codeSpanPattern.ReplaceAllString(fencePattern.ReplaceAllString(page, ""), "")
		for _, m := range linkPattern.FindAllStringSubmatch(prose, -1) {
			target := strings.Join(m[1:], "")
			if strings.Contains(target, ":") {
				continue // a URL
			}
			file, anchor, _ := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(name)
			}
			file = path.Join(path.Dir(name), file)
			if _, err := os.Stat(path.Join(root, file)); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target)
			} else if linked, ok := pages[file]; ok && anchor != "" && !slices.Contains(getAnchors(linked), anchor) {
				t.Errorf("%s links to %s, which matches no heading of that page", name, target)
			}
		}
	}
}

// getAnchors returns the ids that GitHub assigns to a page's headings.
func getAnchors(page string) (ids []string) {
	for _, m := range headingPattern.FindAllStringSubmatch(fencePattern.ReplaceAllString(page, ""), -1) {
		ids = append(ids, strings.ReplaceAll(notSlugPattern.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return ids
}

func TestDocs_NamedTestsExist(t *testing.T) {
	defined := map[string]bool{}
	for name, src := range readFiles(t, ".go") {
		if isTest(name) {
			for _, m := range funcNamePattern.FindAllStringSubmatch(src, -1) {
				defined[m[1]] = true
			}
		}
	}
	for name, page := range readFiles(t, ".md") {
		for _, m := range testNamePattern.FindAllStringSubmatch(page, -1) {
			if !defined[m[1]] {
				t.Errorf("%s names %s, which does not exist", name, m[1])
			}
		}
	}
}

func TestDocs_EveryPromiseNamesTests(t *testing.T) {
	promises := strings.Split(readFiles(t, ".md")["docs/promises.md"], "\n## ")[1:]
	if len(promises) != 10 {
		t.Errorf("docs/promises.md has %d promises, expected 10", len(promises))
	}
	for _, promise := range promises {
		if title, _, _ := strings.Cut(promise, "\n"); !testNamePattern.MatchString(promise) {
			t.Errorf("%q names no test", title)
		}
	}
}
