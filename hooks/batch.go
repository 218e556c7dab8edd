package hooks

import "time"

// BatchInfo identifies the batch of an event. A batch is a set of tasks that one caller
// submits and waits for together.
type BatchInfo struct {
	Kind BatchKind
	// Label is the name given with errgroup.WithName, if any.
	Label string
	// PC is within the call that started the batch, or zero if unknown.
	PC uintptr
}

// Name returns the batch's label or, without one, the name of the function that
// started it, in the form of [TaskInfo.Name].
func (b BatchInfo) Name() string { return TaskInfo{Label: b.Label, PC: b.PC}.Name() }

// A BatchKind is the call that created a batch. The values are suitable for metric
// labels.
type BatchKind string

// The kinds of batch.
const (
	BatchGroup      BatchKind = "group" // of package executor or errgroup
	BatchAll        BatchKind = "all"   // InvokeAll
	BatchAny        BatchKind = "any"   // InvokeAny
	BatchMap        BatchKind = "map"   // one loop over Map
	BatchCompletion BatchKind = "completion"
)

// BatchResult is the result of a batch.
type BatchResult struct {
	// Err is the error that the caller gets for the whole batch. It excludes the errors
	// that Map and a Completion yield for single tasks.
	Err     error
	Outcome Outcome

	// Abandoned reports that no caller waited for the batch, and that it has been idle for
	// Settings.UnreadAfter or the pool is terminating. The caller may still use the batch,
	// but no further batch hook is called for it.
	Abandoned bool
	Idle      time.Duration // if Abandoned, the time since its last activity, to about a second
}
