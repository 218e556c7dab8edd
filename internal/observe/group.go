package observe

import (
	"context"
	"sync"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/errclass"
)

// A GroupError is the first error of a group. It decides what becomes of that and
// of the later ones. The zero GroupError has none.
type GroupError struct {
	mu          sync.Mutex
	first       error
	unread      *UnreadError // if first came while no caller was waiting
	waiterCount int
}

// Record reports whether err is the group's first error.
func (g *GroupError) Record(err error) (isFirst bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.first != nil {
		return false
	}
	g.first = err
	return true
}

// Classify sets the disposition of a failure whose error has been recorded. The
// group's context is derived from callerCtx.
func (g *GroupError) Classify(callerCtx context.Context, o *Observer, f *Failure, isFirst bool, activity Activity) {
	g.mu.Lock()
	first, isAwaited := g.first, g.waiterCount > 0
	if isFirst && !isAwaited {
		g.unread = o.SetUnread(f, nil, activity)
	}
	g.mu.Unlock()

	switch {
	case isFirst && isAwaited:
		f.Disposition = Delivered
	case isFirst:
	case f.Outcome == hooks.OutcomePanic: // which is a bug, whatever else has failed
		f.Disposition = Unhandled
	case f.IsRequested || callerCtx.Err() != nil || errclass.IsDuplicate(f.Err, first):
		f.SetDisposition(Duplicate)
	case !isAwaited && errclass.IsServerClosed(first): // which is no loss, so nothing else would raise an alert
		f.SetDisposition(Unhandled)
	default:
		f.SetDisposition(Shadowed)
	}
}

// BeginWait records that a caller is going to receive the first error.
func (g *GroupError) BeginWait() {
	g.mu.Lock()
	g.waiterCount++
	unread := g.unread
	g.unread = nil
	g.mu.Unlock()
	if unread != nil {
		unread.MarkRead()
	}
}

// EndWait ends what BeginWait began, and returns the first error.
func (g *GroupError) EndWait() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiterCount--
	return g.first
}
