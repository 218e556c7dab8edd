package otelx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func TestErrorType_UnwrapsErrorsAndPrefersMethod(t *testing.T) {
	path := &fs.PathError{Op: "open", Path: "x", Err: io.EOF}
	canceled, cancel := context.WithCancelCause(t.Context())
	cancel(path)
	rejection := newPool(t, "nested", hooks.Hooks{}).InvokeTask(canceled, func(context.Context) error { return nil })
	for _, c := range []struct {
		err      error
		expected string
	}{
		{io.EOF, "*errors.errorString"},
		{syscall.Errno(1), "syscall.Errno"},
		{fmt.Errorf("a: %w", errors.Join(fmt.Errorf("b: %w", path))), "*fs.PathError"},
		{fmt.Errorf("a: %w", executor.Permanent(fmt.Errorf("b: %w", path))), "*fs.PathError"},
		{fmt.Errorf("a: %w", fmt.Errorf("%w: %w: %w", io.EOF, path, syscall.Errno(1))), "*fs.PathError"},
		{fmt.Errorf("%w: %w", io.EOF, io.ErrClosedPipe), "*errors.errorString"},
		{errors.Join(executor.Permanent(path)), "*fs.PathError"},
		{rejection, "*fs.PathError"},
		{errors.Join(path, io.EOF), "*errors.joinError"},
		{fmt.Errorf("a: %w", &typedError{"quota"}), "quota"},
		{&typedError{""}, "*otelx_test.typedError"},
	} {
		f := newFixture(t)
		runTask(t.Context(), t, newPool(t, "p", f.newPlugin()), func(context.Context) error { return c.err }, executor.Named("send"))
		f.checkSpan(f.requireSpan("send"), trace.SpanContext{}, attrs{"error.type": c.expected})
	}
}
