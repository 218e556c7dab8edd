package recipes

import (
	"testing"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// newPool returns a pool that is closed when the test ends.
func newPool(t *testing.T, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.New("test", opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}
