package executor_test

import (
	"testing"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestConfig_RoundTripKeepsOriginOfRetryLimit(t *testing.T) {
	for expected, option := range map[int]executor.Option{
		16*500 + 1024: executor.WithShedding(true),
		7:             executor.WithMaxPendingRetries(7),
	} {
		config := newPool(t, executor.Fixed(1), option).Config()
		config.Core, config.Max = new(500), new(500)
		checkEqual(t, "MaxPendingRetries", newPool(t, executor.WithConfig(config)).Stats().Settings.MaxPendingRetries, expected)

		p := newPool(t, executor.Fixed(1), option)
		require.NoError(t, p.Tune(executor.WithConfig(config)))
		checkEqual(t, "MaxPendingRetries after Tune", p.Stats().Settings.MaxPendingRetries, expected)
	}
}
