package executor

import (
	"context"
	"time"

	"github.com/galley/galley/internal/errclass"
	"github.com/galley/galley/internal/taskctx"
)

// Permanent wraps err so that [Retry] does not retry it. It returns nil if err is nil.
// If a task returns the result without wrapping it, its caller and the hooks get err
// itself.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &errclass.RetryHint{Err: err, IsPermanent: true}
}

// RetryAfter wraps err so that, if [Retry] retries it, the delay is exactly d, as for a
// Retry-After header. If d is zero or less, the ordinary back-off applies. It handles
// nil and is unwrapped as [Permanent] is.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &errclass.RetryHint{Err: err, Delay: max(0, d)}
}

// Attempt returns the number of the attempt that ctx belongs to, counting from 1. It
// returns 1 for a task without [Retry], and for a context that is not a task's.
func Attempt(ctx context.Context) int {
	if c := taskctx.Find(ctx); c != nil {
		return max(1, c.Attempt())
	}
	return 1
}
