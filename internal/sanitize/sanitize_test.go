package sanitize

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestString_RepairsAndTruncates(t *testing.T) {
	for _, tt := range []struct {
		input    string
		limit    int
		expected string
	}{
		{"", 0, ""},
		{"abc", 3, "abc"},
		{"a\nb\x00", 9, "a\nb\x00"},
		{"abcdefgh", 7, "abcd…"},
		{"ééééé", 8, "éé…"},
		{"a😀😀b", 7, "a…"},
		{"a\xff\xfeb", 9, "a\uFFFDb"},
		{"a\xffb\xffc", 7, "a\uFFFD…"}, // repair makes it too long
		{strings.Repeat("\x80", 99), 10, "\uFFFD…"},
		{"abcd", 2, "ab"},
		{"éé", 1, ""},
		{"abc", -1, ""},
	} {
		if actual := String(tt.input, tt.limit); actual != tt.expected {
			t.Errorf("String(%q, %d) = %q, expected %q", tt.input, tt.limit, actual, tt.expected)
		}
	}
}

func TestString_IsAlwaysValidAndBounded(t *testing.T) {
	fragments := []string{"a", "é", "…", "😀", "\xff", "\x80", "\xf0\x9f", "\n"}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		var input string
		for range rng.IntN(10) {
			input += fragments[rng.IntN(len(fragments))]
		}
		limit := rng.IntN(20)
		actual := String(input, limit)
		if !utf8.ValidString(actual) || len(actual) > limit || String(actual, limit) != actual {
			t.Fatalf("String(%q, %d) = %q", input, limit, actual)
		}
		if len(input) > limit && limit >= len(ellipsis) && !strings.HasSuffix(actual, ellipsis) {
			t.Fatalf("String(%q, %d) = %q has no ellipsis", input, limit, actual)
		}
	}
}

func TestString_DoesNotCopyValidText(t *testing.T) {
	if n := testing.AllocsPerRun(100, func() { String("déjà vu", 64) }); n != 0 {
		t.Errorf("%v allocations, expected 0", n)
	}
}

func TestError_ReturnsSanitizedMessage(t *testing.T) {
	for _, tt := range []struct {
		err      error
		expected string
	}{
		{nil, ""},
		{errors.New("bad \xff"), "bad \uFFFD"},
		{errors.New(strings.Repeat("x", 41)), strings.Repeat("x", 37) + "…"},
		{(*fs.PathError)(nil), "(*fs.PathError).Error panicked"},
	} {
		if actual := Error(tt.err, 40); actual != tt.expected {
			t.Errorf("Error(%#v) = %q, expected %q", tt.err, actual, tt.expected)
		}
	}
}

type secretError struct{}

func (secretError) Error() string        { return "the password is hunter2" }
func (secretError) LogValue() slog.Value { return slog.StringValue("auth failed") }

func TestError_RedactionKeepsJoinedErrors(t *testing.T) {
	err := fmt.Errorf("login: %w", errors.Join(fmt.Errorf("as root: %w", secretError{}), errors.New("disk full")))
	if actual, expected := Error(err, 100), "auth failed\ndisk full"; actual != expected {
		t.Errorf("Error = %q, expected %q", actual, expected)
	}
}
