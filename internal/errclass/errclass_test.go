package errclass_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"testing"

	"github.com/galley/galley/internal/errclass"
)

func newCanceledContext(cause error) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return ctx
}

func TestIsCancellation_MatchesOnlyCancellationErrors(t *testing.T) {
	canceled, cause, unrelated := context.Canceled, io.EOF, errors.New("rollback failed")
	wrapError := func(err error) error { return fmt.Errorf("fetch: %w", err) }
	for name, c := range map[string]struct {
		err      error
		expected bool
	}{
		"the context's error":        {canceled, true},
		"its cause":                  {cause, true},
		"wrapped":                    {wrapError(wrapError(cause)), true},
		"one failure with two %w":    {fmt.Errorf("%w: %w", unrelated, canceled), true},
		"joined cancellation errors": {errors.Join(canceled, wrapError(cause)), true},
		"formatted with %v":          {errors.New("fetch: " + canceled.Error()), true},
		"a gRPC status":              {errors.New("rpc error: code = Canceled desc = context canceled"), true},
		"the text of a joined error": {errors.New(errors.Join(unrelated, canceled).Error()), false},
		"the text of its cause":      {errors.New(cause.Error()), false},
		"nil":                        {nil, false},
		"another error":              {unrelated, false},
		"another context's error":    {context.DeadlineExceeded, false},
		"joined to another":          {errors.Join(canceled, unrelated), false},
		"joined, then wrapped":       {wrapError(errors.Join(unrelated, canceled)), false},
		"joined twice":               {errors.Join(canceled, wrapError(errors.Join(cause, unrelated))), false},
		"a nil pointer that unwraps": {(*fs.PathError)(nil), false},
		"an empty list of errors":    {validationError{}, false},
		"joined to an empty list":    {errors.Join(canceled, validationError{}), false},
	} {
		if actual := errclass.IsCancellation(newCanceledContext(cause), c.err); actual != c.expected {
			t.Errorf("%s: IsCancellation = %t, expected %t", name, actual, c.expected)
		}
	}
}

func TestIsCancellation_IsFalseForActiveContext(t *testing.T) {
	for _, err := range []error{nil, context.Canceled} {
		if errclass.IsCancellation(t.Context(), err) {
			t.Errorf("IsCancellation(%v) = true for a context that is not done, expected false", err)
		}
	}
}

func TestIsCancellation_MatchesJoinedCause(t *testing.T) {
	cause := errors.Join(io.EOF, fs.ErrClosed)
	if !errclass.IsCancellation(newCanceledContext(cause), fmt.Errorf("fetch: %w", cause)) {
		t.Error("IsCancellation = false for the wrapped cause, expected true")
	}
	if errclass.IsCancellation(newCanceledContext(cause), errors.Join(cause, fs.ErrExist)) {
		t.Error("IsCancellation = true for the cause joined to another error, expected false")
	}
}

func TestIsServerClosed_MatchesOnlyShutdownErrors(t *testing.T) {
	for _, c := range []struct {
		err      error
		expected bool
	}{
		{http.ErrServerClosed, true},
		{fmt.Errorf("api: %w", http.ErrServerClosed), true},
		{errors.Join(http.ErrServerClosed, http.ErrServerClosed), true},
		{errors.Join(http.ErrServerClosed, io.EOF), false},
		{http.ErrHandlerTimeout, false},
		{validationError{}, false},
		{fmt.Errorf("form: %w", validationError{}), false},
		{errors.Join(http.ErrServerClosed, validationError{}), false},
		{(*fs.PathError)(nil), false},
	} {
		if actual := errclass.IsServerClosed(c.err); actual != c.expected {
			t.Errorf("IsServerClosed(%#v) = %t, expected %t", c.err, actual, c.expected)
		}
	}
}

// A validationError wraps the errors of its fields, of which there may be none.
type validationError struct{ fieldErrors []error }

func (validationError) Error() string     { return "invalid form" }
func (e validationError) Unwrap() []error { return e.fieldErrors }

func TestIsPureCancellation_RequiresEveryWrappedErrorToMatch(t *testing.T) {
	canceled, diskFull := context.Canceled, errors.New("disk full")
	cause := fmt.Errorf("%w: %w", io.EOF, fs.ErrClosed)
	ctx, otherCtx := newCanceledContext(cause), newCanceledContext(fs.ErrExist)
	rollbackErr := fmt.Errorf("rollback failed: %w (after %w)", diskFull, canceled)
	for name, c := range map[string]struct {
		err      error
		expected bool
	}{
		"the context's error":            {fmt.Errorf("fetch: %w", canceled), true},
		"a cause with two %w":            {fmt.Errorf("fetch: %w", cause), true},
		"the error and the cause":        {fmt.Errorf("%w: %w", canceled, cause), true},
		"formatted with %v":              {fmt.Errorf("fetch: %w", errors.New("rpc: "+canceled.Error())), true},
		"ContextError":                   {errclass.ContextError(ctx), true},
		"another context's ContextError": {fmt.Errorf("fetch: %w", errclass.ContextError(otherCtx)), true},
		"WithCause of the cause":         {errclass.WithCause(otherCtx, fmt.Errorf("fetch: %w", fs.ErrExist)), true},
		"a drop":                         {fmt.Errorf("%w: %w", errclass.ErrDropped, errclass.ContextError(ctx)), true},
		"a rejection":                    {fmt.Errorf("%w: %w", errclass.WithPoolName("a", errclass.ErrFull), canceled), true},
		"stopped servers":                {errors.Join(http.ErrServerClosed, http.ErrServerClosed), true},
		"a failure and the error":        {rollbackErr, false},
		"a failure and the cause":        {fmt.Errorf("%w (after %w)", diskFull, cause), false},
		"a failure and the error's text": {fmt.Errorf("%w (after %s)", diskFull, canceled.Error()), false},
		"a failure, wrapped":             {fmt.Errorf("save: %w", rollbackErr), false},
		"a failure, joined":              {errors.Join(canceled, rollbackErr), false},
		"WithCause of a failure":         {errclass.WithCause(ctx, rollbackErr), false},
		"a custom list":                  {validationError{[]error{canceled, diskFull}}, false},
		"a nil pointer that unwraps":     {(*fs.PathError)(nil), false},
	} {
		if actual := errclass.IsPureCancellation(ctx, c.err); actual != c.expected {
			t.Errorf("%s: IsPureCancellation = %t, expected %t", name, actual, c.expected)
		}
	}
}
