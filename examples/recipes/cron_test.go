package recipes

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/netresearch/go-cron"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func repeatOnWeekdays(ctx context.Context, pool *executor.Pool, report executor.Task) (*executor.Series, error) {
	schedule, err := cron.ParseStandard("CRON_TZ=Europe/Berlin 30 6 * * MON-FRI")
	if err != nil {
		return nil, err
	}
	return pool.Repeat(ctx, executor.Calendar(schedule), report, executor.Timeout(time.Hour))
}

func TestRepeatOnWeekdays_RunsAtTheScheduledTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which starts on Saturday 1 January 2000
		var runTimes []string
		pool := newPool(t)
		_, err := repeatOnWeekdays(t.Context(), pool, func(context.Context) error {
			runTimes = append(runTimes, time.Now().UTC().Format("Mon 15:04"))
			return nil
		})
		require.NoError(t, err)
		time.Sleep(4 * 24 * time.Hour)
		require.NoError(t, pool.Close())
		if expected := []string{"Mon 05:30", "Tue 05:30"}; !slices.Equal(runTimes, expected) {
			t.Errorf("ran at %q, expected %q", runTimes, expected)
		}
	})
}
