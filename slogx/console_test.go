package slogx_test

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/galley/galley/slogx"
)

// A terminal is a buffer whose Stat reports a character device.
type terminal struct{ strings.Builder }

func (*terminal) Stat() (fs.FileInfo, error) {
	return fstest.MapFS{"tty": {Mode: fs.ModeDevice | fs.ModeCharDevice}}.Stat("tty")
}

var (
	timestampPattern = regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d\.\d{3} `)
	colorPattern     = regexp.MustCompile("\x1b\\[[0-9;]*m")
)

func TestConsole_UsesColorOnlyOnTerminal(t *testing.T) {
	t.Setenv("NO_COLOR", "")
	var tty terminal
	slogx.Console(&tty, nil).Info("hello")
	if !colorPattern.MatchString(tty.String()) {
		t.Errorf("no color on a terminal: %q", tty.String())
	}

	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	slogx.Console(file, nil).Info("hello")
	if out, err := os.ReadFile(file.Name()); err != nil || timestampPattern.ReplaceAllString(string(out), "") != "INF hello\n" {
		t.Errorf("the file has %q with error %v, expected one uncolored INF line", out, err)
	}

	t.Setenv("NO_COLOR", "1")
	tty.Reset()
	slogx.Console(&tty, nil).Info("hello")
	if colorPattern.MatchString(tty.String()) {
		t.Errorf("color despite NO_COLOR: %q", tty.String())
	}
}

func TestConsole_PrintsStackBelowLine(t *testing.T) {
	var out strings.Builder
	logger := slogx.Console(&out, slog.LevelWarn).With("app", "shop").WithGroup("g")
	logger.Info("too low")
	logger.Error("crash", "stack", "main.f()\n\tf.go:1\x1b[2J\r\n", "n", 1)
	logger.Warn("next", "n", 2)

	const expected = "ERR crash app=shop g.n=1\n    main.f()\n    \tf.go:1?[2J?\nWRN next app=shop g.n=2\n"
	if actual := timestampPattern.ReplaceAllString(out.String(), ""); actual != expected {
		t.Errorf("actual   %q\nexpected %q", actual, expected)
	}
}

func TestConsole_EscapesUserText(t *testing.T) {
	for _, noColor := range []string{"", "1"} {
		t.Setenv("NO_COLOR", noColor)
		for _, text := range []string{"a\nb", "a\x1b[2Jb", `a \x1b[2Jb`, "a\xffb", "a\uFFFDb", "a\rb", "a\u009b2Jb"} {
			var tty terminal
			slogx.Console(&tty, nil).Info("m", "task", text+"end", "error", errors.New(text+"end"))
			actual := strings.TrimSuffix(colorPattern.ReplaceAllString(tty.String(), ""), "\n")
			if strings.ContainsAny(actual, "\n\r\x1b\u009b") || strings.Count(actual, "bend") != 2 {
				t.Errorf("NO_COLOR=%q: %q is printed as %q", noColor, text, actual)
			}
		}
	}
}

const clearScreen = "\x1b[2J"

type (
	stringer   struct{}
	marshaler  struct{}
	groupValue struct{}
)

func (stringer) String() string                { return clearScreen }
func (marshaler) MarshalText() ([]byte, error) { return []byte(clearScreen), nil }
func (groupValue) LogValue() slog.Value {
	return slog.GroupValue(slog.Group(clearScreen, "k", 1))
}

func TestConsole_EscapesEveryKindOfKeyAndValue(t *testing.T) {
	t.Setenv("NO_COLOR", "")
	for i, log := range []func(*slog.Logger){
		func(l *slog.Logger) { l.Info(clearScreen) },
		func(l *slog.Logger) { l.Info("m", "k", []string{clearScreen}) },
		func(l *slog.Logger) { l.Info("m", "k", map[string]int{clearScreen: 1}) },
		func(l *slog.Logger) { l.Info("m", "k", struct{ S string }{clearScreen}) },
		func(l *slog.Logger) { l.Info("m", "k", stringer{}) },
		func(l *slog.Logger) { l.Info("m", "k", marshaler{}) },
		func(l *slog.Logger) { l.Info("m", "k", groupValue{}) },
		func(l *slog.Logger) { l.LogAttrs(t.Context(), slog.LevelInfo, "m", slog.Int(clearScreen, 1)) },
		func(l *slog.Logger) { l.With(slog.Group(clearScreen, "k", 1)).Info("m") },
		func(l *slog.Logger) { l.WithGroup(clearScreen).Info("m", "k", 1) },
	} {
		var tty terminal
		log(slogx.Console(&tty, nil))
		if actual := tty.String(); strings.Contains(actual, clearScreen) || !strings.Contains(actual, "␛[2J") {
			t.Errorf("case %d is printed as %q", i, actual)
		}
	}
}
