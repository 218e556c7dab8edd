package slogx

import (
	"bytes"
	"context"
	"encoding"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/lmittmann/tint"

	"github.com/galley/galley/internal/eventlog"
)

// Console returns a logger with human-readable output, which writes lines of at least the
// given level to w; a nil level means Info. It uses color only if w is a terminal and the
// environment variable NO_COLOR is empty.
//
// A record's string attribute "stack" is printed below the line, indented.
// Control characters in other attributes never reach the terminal.
func Console(w io.Writer, level slog.Leveler) *slog.Logger {
	opts := tint.Options{
		Level:       level,
		TimeFormat:  "15:04:05.000",
		NoColor:     !isTerminal(w) || os.Getenv("NO_COLOR") != "",
		ReplaceAttr: replaceAttr,
	}
	return slog.New(newConsoleHandler(&lockedWriter{w: w}, func(w io.Writer) slog.Handler {
		return tint.NewTextHandler(w, new(opts))
	}))
}

// isTerminal reports whether w is a character device.
func isTerminal(w io.Writer) bool {
	f, ok := w.(interface{ Stat() (fs.FileInfo, error) })
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}

// escapeReplacer replaces the sequences that tint does not print as text. With color, tint
// writes ESC unescaped and converts the four characters `\x1b` to ESC. Without color, it
// truncates a value at U+FFFD.
var escapeReplacer = strings.NewReplacer("\x1b", "␛", `\x1b`, "␛", "\uFFFD", "?")

func escapeControlSequences(s string) string {
	return escapeReplacer.Replace(strings.ToValidUTF8(s, "?"))
}

// escapeKeys escapes the keys of a and of its nested attributes, since tint does not
// call replaceAttr for a group.
func escapeKeys(a slog.Attr) slog.Attr {
	if a.Key = escapeControlSequences(a.Key); a.Value.Kind() == slog.KindLogValuer && a.Value.Resolve().Kind() == slog.KindGroup {
		a.Value = a.Value.Resolve()
	}
	if a.Value.Kind() == slog.KindGroup {
		a.Value = slog.GroupValue(escapeAllKeys(a.Value.Group())...)
	}
	return a
}

func escapeAllKeys(attrs []slog.Attr) []slog.Attr {
	escaped := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		escaped[i] = escapeKeys(a)
	}
	return escaped
}

// replaceAttr escapes the value of a, and highlights an error.
func replaceAttr(_ []string, a slog.Attr) slog.Attr {
	switch v := a.Value.Any().(type) {
	case slog.Level, time.Time, time.Duration, bool, int64, uint64, float64, nil: // tint formats these itself
	case encoding.TextMarshaler:
		a.Value = slog.StringValue(escapeControlSequences(fmt.Sprint(textStringer{v})))
	default:
		a.Value = slog.StringValue(escapeControlSequences(fmt.Sprintf("%+v", v)))
	}
	if a.Key == eventlog.ErrorKey {
		const brightRed = 9
		return tint.Attr(brightRed, a)
	}
	return a
}

// textStringer prints a value's text form through package fmt, which recovers if a method panics.
type textStringer struct{ encoding.TextMarshaler }

func (m textStringer) String() string {
	text, err := m.MarshalText()
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// A consoleHandler wraps tint's handler to print stacks on separate lines. tint would
// quote a stack as one line.
type consoleHandler struct {
	slog.Handler // newHandler(w)

	w          *lockedWriter
	newHandler func(io.Writer) slog.Handler // creates the same handler with another writer
}

func newConsoleHandler(w *lockedWriter, newHandler func(io.Writer) slog.Handler) *consoleHandler {
	return &consoleHandler{newHandler(w), w, newHandler}
}

func (c *consoleHandler) Handle(ctx context.Context, r slog.Record) error {
	var stack string
	line := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	for a := range r.Attrs {
		if a.Key == eventlog.StackKey && a.Value.Kind() == slog.KindString {
			stack += indentLines(a.Value.String())
		} else {
			line.AddAttrs(escapeKeys(a))
		}
	}
	if stack == "" {
		return c.Handler.Handle(ctx, line)
	}

	// One write, so that no other line comes between this one and its stack.
	var buf bytes.Buffer
	if err := c.newHandler(&buf).Handle(ctx, line); err != nil {
		return err
	}
	buf.WriteString(stack)
	_, err := c.w.Write(buf.Bytes())
	return err
}

func (c *consoleHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	attrs = escapeAllKeys(attrs)
	return newConsoleHandler(c.w, func(w io.Writer) slog.Handler { return c.newHandler(w).WithAttrs(attrs) })
}

func (c *consoleHandler) WithGroup(name string) slog.Handler {
	return newConsoleHandler(c.w, func(w io.Writer) slog.Handler { return c.newHandler(w).WithGroup(escapeControlSequences(name)) })
}

type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.w.Write(p)
}

// indentLines indents every line of s, so that none can be mistaken for a log line, and
// replaces control characters other than tabs.
func indentLines(s string) string {
	var b strings.Builder
	for line := range strings.Lines(s) {
		b.WriteString("    ")
		b.WriteString(strings.Map(replaceNonPrintable, strings.TrimSuffix(line, "\n")))
		b.WriteByte('\n')
	}
	return b.String()
}

func replaceNonPrintable(r rune) rune {
	if r == '\t' || unicode.IsPrint(r) {
		return r
	}
	return '?'
}
