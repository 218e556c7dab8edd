// Package sanitize validates and truncates user-supplied text for log lines, labels and spans.
package sanitize

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

const ellipsis = "…"

// String returns s as valid UTF-8 of at most limit bytes. Each run of invalid bytes becomes
// U+FFFD, and truncated text ends in "…" if limit is at least its length. Control characters
// are kept: the output format escapes them.
//
// The run time depends on limit, not on the length of s. Text that needs no change is returned
// without allocating.
func String(s string, limit int) string {
	limit = max(limit, 0)
	if len(s) <= limit && utf8.ValidString(s) {
		return s
	}
	valid := strings.ToValidUTF8(truncate(s, limit), string(utf8.RuneError))
	if len(s) <= limit && len(valid) <= limit {
		return valid
	}
	if limit < len(ellipsis) {
		return truncate(valid, limit)
	}
	return truncate(valid, limit-len(ellipsis)) + ellipsis
}

// truncate returns at most n bytes of s, without splitting a character.
func truncate(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for i := n; i >= 0 && i > n-utf8.UTFMax; i-- {
		if utf8.RuneStart(s[i]) {
			return s[:i]
		}
	}
	return s[:n]
}

// Error returns the sanitized message of err, or "" if err is nil. If err redacts itself, the
// message is the text of [ResolveLogValue]. If the Error method panics, as that of a nil
// pointer may, the result names err's type.
func Error(err error, limit int) (msg string) {
	if err == nil {
		return ""
	}
	if v, ok := ResolveLogValue(err); ok {
		return String(v.String(), limit)
	}
	defer func() {
		if recover() != nil {
			msg = String(fmt.Sprintf("(%T).Error panicked", err), limit)
		}
	}()
	return String(err.Error(), limit)
}

// ResolveLogValue returns the value of a [slog.LogValuer] in err's tree. It also replaces the
// errors that wrap it, since they repeat the message that it may redact, but not its siblings
// in a join.
func ResolveLogValue(err error) (v slog.Value, ok bool) {
	defer func() { _ = recover() }() // the Unwrap method of a nil pointer
	var valuer slog.LogValuer
	if !errors.As(err, &valuer) {
		return v, false
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if _, isLogValuer := err.(slog.LogValuer); isLogValuer {
			break
		}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			var parts []string
			for _, part := range joined.Unwrap() {
				parts = append(parts, Error(part, math.MaxInt))
			}
			return slog.StringValue(strings.Join(parts, "\n")), true
		}
	}
	return resolveRecursively(slog.AnyValue(valuer)), true
}

// resolveRecursively also resolves the members of a group, which Value.String prints
// unresolved.
func resolveRecursively(v slog.Value) slog.Value {
	if v = v.Resolve(); v.Kind() != slog.KindGroup {
		return v
	}
	attrs := slices.Clone(v.Group())
	for i := range attrs {
		attrs[i].Value = resolveRecursively(attrs[i].Value)
	}
	return slog.GroupValue(attrs...)
}
