// Package wrap has only tests: they call executor.Wrap with the real ants
// and pond.
package wrap
