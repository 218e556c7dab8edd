package hooks

import "fmt"

// TaskInfo identifies the task of an event.
type TaskInfo struct {
	// Label is the name given with executor.Named, if any. See [TaskInfo.Name].
	Label string
	// PC is the entry point of the task's function, or zero if unknown.
	PC uintptr
	// Worker is the worker in whose slot the task runs or ran, which may be on its
	// caller's goroutine. It is zero for a task that has not started, or that ran under
	// CallerRuns or on a wrapped pool. A task that runs in the slot of one that awaits
	// it has that one's Worker, but a goroutine of its own.
	Worker Worker
	// Repeating reports that the task is one run of a series.
	Repeating bool
	// Priority is the level given with executor.Priority.
	Priority Level
	// Key is the key given with executor.Limit or Serial, if any. Keys have unbounded
	// cardinality, so they are not suitable for metric labels.
	Key string
	// Attempt counts from 1 for a task with executor.Retry, and is otherwise zero.
	Attempt int
	// RetryID is the same for each attempt of a task with executor.Retry, and differs
	// between the tasks of a pool. It is zero for any other task.
	RetryID uint64
}

// A Level is a task's priority.
type Level int8

// The levels.
const (
	Lowest Level = iota - 2
	Low
	Normal
	High
	Highest
)

// String returns the level's name in lower case.
func (l Level) String() string {
	if l < Lowest || l > Highest {
		return fmt.Sprintf("Level(%d)", int8(l))
	}
	return [...]string{"lowest", "low", "normal", "high", "highest"}[l-Lowest]
}

// Name returns the task's label or, without one, the name of its function, such as
// "mail.(*Sender).Flush". A function literal is named by its enclosing function and
// source location, as in "main.serve (main.go:42)". So is a generic method, or a
// function with its caller's type parameters, which the compiler wraps in a literal.
//
// Each call looks up the function's name, so call Name only when the name is needed.
func (t TaskInfo) Name() string {
	if t.Label != "" {
		return t.Label
	}
	return getFunctionName(t.PC)
}

// Source returns where the task's function is defined, or "" and 0 if that is
// unknown, as it is for a method value.
func (t TaskInfo) Source() (file string, line int) { return getSourceLocation(t.PC) }

// A Worker is one of a pool's slots for a running task, and that slot's goroutine.
// The zero Worker means no worker.
type Worker struct {
	// ID counts from 1 within a pool and is never reused.
	ID int
}
