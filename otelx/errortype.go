package otelx

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/galley/galley/hooks"
)

// maxErrorTypes limits the values of error.type for one pool name. A program
// has few types, but an error's ErrorType method may return any string.
const maxErrorTypes = 64

// getErrorTypeAttribute returns the error.type attribute of a failure.
func (o *observer) getErrorTypeAttribute(err error, outcome hooks.Outcome) attribute.KeyValue {
	if outcome != hooks.OutcomeError {
		return semconv.ErrorTypeKey.String(string(outcome))
	}
	return o.registration.OverflowRow().errorTypes.Get(getErrorTypeName(err), maxErrorTypes, semconv.ErrorTypeKey.String)
}

// getErrorTypeName returns the name of err's type, even if its methods panic.
func getErrorTypeName(err error) (name string) {
	defer func() {
		if recover() != nil {
			name = fmt.Sprintf("%T", err)
		}
	}()
	name = semconv.ErrorType(err).Value.AsString()
	if name != multiWrapTypeName && !strings.HasPrefix(name, ownTypePrefix) {
		return name
	}
	for err != nil && fmt.Sprintf("%T", err) != name { // the wrappers that semconv has skipped
		err = getOperands(err)[0]
	}
	for _, operand := range getOperands(err) { // of which some are usually sentinels
		if name = getErrorTypeName(operand); name != sentinelTypeName {
			break
		}
	}
	return name
}

// getOperands returns the errors that err wraps directly.
func getOperands(err error) []error {
	if wrapper, ok := err.(interface{ Unwrap() []error }); ok {
		return wrapper.Unwrap()
	}
	return []error{errors.Unwrap(err)}
}

// ownTypePrefix begins the names of the types with which Galley wraps an error.
const ownTypePrefix = "*errclass."

// The types of the results of errors.New, and of fmt.Errorf with several %w, which semconv does not unwrap.
var (
	sentinelTypeName  = fmt.Sprintf("%T", io.EOF)
	multiWrapTypeName = fmt.Sprintf("%T", fmt.Errorf("%w: %w", io.EOF, io.EOF))
)
