// Package mail has an import path whose last element the compiler escapes in symbols.
package mail

// Send panics.
func Send() { panic("no recipient") }

// NewSender returns a function literal, and is small enough to be inlined.
func NewSender() func() { return func() {} }
