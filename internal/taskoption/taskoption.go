// Package taskoption is the representation of executor.TaskOption, which packages
// executor and instrument both read.
package taskoption

import (
	"context"
	"time"
)

// A Kind is the name of the function that made an option. That of the zero option is empty.
type Kind string

// The kinds.
const (
	Named      Kind = "Named"
	Timeout    Kind = "Timeout"
	Attached   Kind = "Attached"
	Limit      Kind = "Limit or Serial"
	Priority   Kind = "Priority"
	Paced      Kind = "Paced"
	Retry      Kind = "Retry"
	OnComplete Kind = "OnComplete"
)

// A Value is an option's kind and arguments.
type Value struct {
	Kind            Kind
	Text            string
	Number          int
	Delay, MaxDelay time.Duration
	Limiter         interface{ Wait(context.Context) error }
	IsRetryable     func(error) bool
	Callback        func(context.Context, error)
}

// Opaque holds a Value. A public type can embed it without exporting a field or a method.
type Opaque struct{ value Value }

// Wrap returns an Opaque that holds value.
func Wrap(value Value) Opaque { return Opaque{value} }

// Unwrap returns the Value of an option that embeds Opaque.
func Unwrap[O interface{ unwrap() Value }](option O) Value { return option.unwrap() }

func (o Opaque) unwrap() Value { return o.value }
