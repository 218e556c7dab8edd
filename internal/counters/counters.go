// Package counters maps each reason and outcome to its counter in [hooks.Stats]. The pool
// increments counters through it, and the metrics, the log and the live view read them.
//
// To add a reason, add a constant and a field to package hooks, and a row here.
package counters

import (
	"fmt"
	"slices"

	"github.com/galley/galley/hooks"
)

type stats = hooks.Stats

// The events that [hooks.Stats] counts by reason.
var (
	Rejected = Table[hooks.Reason]{func(s *stats) *uint64 { return &s.Rejected }, []Row[hooks.Reason]{
		{hooks.ReasonFull, func(s *stats) *uint64 { return &s.RejectedBy.Full }},
		{hooks.ReasonClosed, func(s *stats) *uint64 { return &s.RejectedBy.Closed }},
		{hooks.ReasonCanceled, func(s *stats) *uint64 { return &s.RejectedBy.Canceled }},
	}}
	Dropped = Table[hooks.Reason]{func(s *stats) *uint64 { return &s.Dropped }, []Row[hooks.Reason]{
		{hooks.ReasonDiscarded, func(s *stats) *uint64 { return &s.DroppedBy.Discarded }},
		{hooks.ReasonEvicted, func(s *stats) *uint64 { return &s.DroppedBy.Evicted }},
		{hooks.ReasonExpired, func(s *stats) *uint64 { return &s.DroppedBy.Expired }},
		{hooks.ReasonShed, func(s *stats) *uint64 { return &s.DroppedBy.Shed }},
		{hooks.ReasonCanceled, func(s *stats) *uint64 { return &s.DroppedBy.Canceled }},
		{hooks.ReasonLimiter, func(s *stats) *uint64 { return &s.DroppedBy.Limiter }},
		{hooks.ReasonStopped, func(s *stats) *uint64 { return &s.DroppedBy.Stopped }},
	}}
	Failed = Table[hooks.Outcome]{func(s *stats) *uint64 { return &s.Failed }, []Row[hooks.Outcome]{
		{hooks.OutcomeError, func(s *stats) *uint64 { return &s.FailedBy.Error }},
		{hooks.OutcomePanic, func(s *stats) *uint64 { return &s.FailedBy.Panic }},
		{hooks.OutcomeTimeout, func(s *stats) *uint64 { return &s.FailedBy.Timeout }},
		{hooks.OutcomeCanceled, func(s *stats) *uint64 { return &s.FailedBy.Canceled }},
	}}
	Lost = Table[hooks.Reason]{func(s *stats) *uint64 { return &s.Lost }, []Row[hooks.Reason]{
		{hooks.ReasonUnhandled, func(s *stats) *uint64 { return &s.LostBy.Unhandled }},
		{hooks.ReasonUnread, func(s *stats) *uint64 { return &s.LostBy.Unread }},
		{hooks.ReasonShadowed, func(s *stats) *uint64 { return &s.LostBy.Shadowed }},
	}}
	Stopped = Table[hooks.Reason]{nil, []Row[hooks.Reason]{
		{hooks.ReasonIdle, func(s *stats) *uint64 { return &s.StoppedBy.Idle }},
		{hooks.ReasonResized, func(s *stats) *uint64 { return &s.StoppedBy.Resized }},
		{hooks.ReasonShutdown, func(s *stats) *uint64 { return &s.StoppedBy.Shutdown }},
		{hooks.ReasonExited, func(s *stats) *uint64 { return &s.StoppedBy.Exited }},
		{hooks.ReasonDone, func(s *stats) *uint64 { return &s.StoppedBy.Done }},
	}}
)

// A Table lists every reason for one kind of event.
type Table[R ~string] struct {
	total func(*stats) *uint64 // nil if Stats has no sum for it
	Rows  []Row[R]
}

// A Row is a reason, and a function that returns its counter in a Stats.
type Row[R ~string] struct {
	Reason  R
	Counter func(*stats) *uint64
}

// Increment adds one to the counter for reason in s, and to the total. It panics if reason has
// no row, instead of incrementing a wrong counter.
func (table *Table[R]) Increment(s *hooks.Stats, reason R) {
	index := slices.IndexFunc(table.Rows, func(r Row[R]) bool { return r.Reason == reason })
	if index < 0 {
		panic(fmt.Sprintf("galley: the reason %q is missing from its table", reason))
	}
	*table.Rows[index].Counter(s)++
	if table.total != nil {
		*table.total(s)++
	}
}

var overloadReasons = []hooks.Reason{hooks.ReasonFull, hooks.ReasonDiscarded, hooks.ReasonEvicted, hooks.ReasonExpired, hooks.ReasonShed}

// IsOverload reports whether reason, of a rejection or a drop, indicates overload.
func IsOverload(reason hooks.Reason) bool { return slices.Contains(overloadReasons, reason) }
