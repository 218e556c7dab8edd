package goroutine

import (
	"context"
	"runtime/pprof"
)

// SetLabelsIfAny gives the calling goroutine the pprof labels of ctx, and reports whether that has any.
// Otherwise the goroutine keeps its own, which cannot be read, and so could not be restored.
func SetLabelsIfAny(ctx context.Context) (isSet bool) {
	pprof.ForLabels(ctx, func(_, _ string) bool {
		pprof.SetGoroutineLabels(ctx)
		isSet = true
		return false
	})
	return isSet
}
