package repocheck_test

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/galley/galley/internal/require"
)

// testsByCommand maps the prefix of each command that is not `go run` or `go test` to the test
// that runs it.
var testsByCommand = map[string]string{
	cloneCommand:   "TestInstall_ExternalProgramBuildsAndRuns",
	requireCommand: "TestInstall_ExternalProgramBuildsAndRuns",
	tidyCommand:    "TestInstall_ExternalProgramBuildsAndRuns",
	"curl ":        "TestServiceDoc_CommandsSucceed",

	"promtool test rules promx/alerts_test.yml": "TestAlertRulesPassTheirTests",
}

var (
	goCommandPattern = regexp.MustCompile(`^(?:[A-Z_]+=\S+ )*go (run|test) (.+)`)
	flagNamePattern  = regexp.MustCompile(`\bflags?\.\w+\((?:[^",\n]+, )?"([\w.-]+)"`)

	goTestFlags = []string{"bench", "benchtime", "count", "cpu", "race", "run", "short", "timeout", "v"}
)

// Most go commands in the docs take minutes, rewrite files or listen on a fixed port. So this
// test checks that their arguments exist, and does not run them.
func TestDocs_CommandArgumentsExist(t *testing.T) {
	sources, commandCount := readFiles(t, ".go"), 0
	for name, page := range readFiles(t, ".md") {
		if name == "CHANGELOG.md" {
			continue // it also mentions what has been removed
		}
		for _, command := range extractCommands(page) {
			commandCount++
			if m := goCommandPattern.FindStringSubmatch(command); m != nil {
				for _, problem := range findInvalidArguments(t, sources, m[1], strings.Fields(m[2])) {
					t.Errorf("%s: %s: %s", name, command, problem)
				}
			} else if !hasCommandTest(sources, command) {
				t.Errorf("%s: no test runs %s", name, command)
			}
		}
	}
	if commandCount == 0 {
		t.Error("found no command in the docs")
	}
}

func TestFindInvalidArguments_DetectsMissingTargets(t *testing.T) {
	sources := readFiles(t, ".go")
	for _, command := range []string{
		"run ./examples/missing", "run ./executor", "run ./examples/playground -port 80", "run ./examples/bench -overload x",
		"test ./docs/...", "test ./executor -run NoSuchName", "test ./hooks -bench .", "test ./internal/conformance -rapid.missing=1",
		"test ./internal/conformance ./executor -long",
	} {
		if words := strings.Fields(command); len(findInvalidArguments(t, sources, words[0], words[1:])) != 1 {
			t.Errorf("go %s: expected one invalid argument", command)
		}
	}
}

func TestReadme_FirstCommandRuns(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program")
	}
	if _, err := os.Stat(path.Join(root, "go.work")); err != nil || os.Getenv("GOWORK") == "off" {
		t.Skip("the examples need the workspace")
	}
	firstCommand := extractCommands(readFiles(t, ".md")["README.md"])[0]
	if firstCommand != "go run ./examples/kitchen" {
		t.Fatalf("the README's first command is %q", firstCommand)
	}
	if out := runCommand(t, root, nil, strings.Fields(firstCommand)...); !strings.Contains(string(out), "executor_") {
		t.Errorf("the command printed no metric:\n%s", out)
	}
}

// extractCommands returns the lines of a page's sh blocks, and the go commands in its prose.
func extractCommands(page string) (all []string) {
	for _, block := range fencePattern.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[2]) {
			if command, _, _ := strings.Cut(line, "#"); block[1] == "sh" && strings.TrimSpace(command) != "" {
				all = append(all, strings.TrimSpace(command))
			}
		}
	}
	for _, span := range codeSpanPattern.FindAllString(fencePattern.ReplaceAllString(page, ""), -1) {
		if command := strings.Join(strings.Fields(strings.Trim(span, "`")), " "); goCommandPattern.MatchString(command) {
			all = append(all, command)
		}
	}
	return all
}

func hasCommandTest(sources map[string]string, command string) bool {
	for prefix, testName := range testsByCommand {
		for _, src := range sources {
			if strings.HasPrefix(command, prefix) && strings.Contains(src, "\nfunc "+testName+"(") {
				return true
			}
		}
	}
	return false
}

// findInvalidArguments describes each package, flag and test among the arguments of `go run`
// or `go test` that does not exist.
func findInvalidArguments(t *testing.T, sources map[string]string, subcommand string, args []string) (problems []string) {
	for _, pkg := range args {
		if !strings.HasPrefix(pkg, "./") {
			continue
		}
		code := concatSources(sources, pkg, subcommand == "test")
		if subcommand == "run" && !strings.Contains(code, "\nfunc main(") || subcommand == "test" && !strings.Contains(code, "\nfunc Test") {
			problems = append(problems, pkg+" has no function for go "+subcommand)
			continue
		}
		for i, arg := range args {
			name, isFlag := strings.CutPrefix(arg, "-")
			if !isFlag {
				continue
			}
			name, value, hasInlineValue := strings.Cut(name, "=")
			if !hasInlineValue && i+1 < len(args) {
				value = strings.Trim(args[i+1], "'")
			}
			switch {
			case subcommand != "test" || !slices.Contains(goTestFlags, name):
				if !definesFlag(t, code, name) {
					problems = append(problems, pkg+" has no flag -"+name)
				}
			case name == "run" && value != "^$" && !hasFunc(code, "Test", value), name == "bench" && !hasFunc(code, "Benchmark", value):
				problems = append(problems, "-"+name+" "+value+" matches nothing in "+pkg)
			}
		}
	}
	return problems
}

// concatSources joins the Go files of the packages that pattern matches.
func concatSources(sources map[string]string, pattern string, withTests bool) string {
	dir, isRecursive := strings.CutSuffix(strings.TrimPrefix(pattern, "./"), "/...")
	var code strings.Builder
	for name, src := range sources {
		if (path.Dir(name) == dir || isRecursive && isUnderPath(name, dir)) && (withTests || !isTest(name)) {
			code.WriteString(src)
		}
	}
	return code.String()
}

func definesFlag(t *testing.T, code, name string) bool {
	const rapid = "pgregory.net/rapid"
	if strings.HasPrefix(name, "rapid.") && strings.Contains(code, `"`+rapid+`"`) {
		dir := strings.TrimSpace(string(runCommand(t, root, nil, "go", "list", "-f", "{{.Dir}}", rapid)))
		engine, err := os.ReadFile(path.Join(dir, "engine.go"))
		require.NoError(t, err)
		code = string(engine)
	}
	return slices.ContainsFunc(flagNamePattern.FindAllStringSubmatch(code, -1), func(m []string) bool { return m[1] == name })
}

// hasFunc reports whether a pattern of -run or -bench selects a function of that kind.
func hasFunc(code, kind, pattern string) bool {
	topLevelPattern, _, _ := strings.Cut(pattern, "/")
	re, err := regexp.Compile(topLevelPattern)
	return err == nil && slices.ContainsFunc(funcNamePattern.FindAllStringSubmatch(code, -1), func(m []string) bool {
		return strings.HasPrefix(m[1], kind) && re.MatchString(m[1])
	})
}
