package calendars

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	netresearch "github.com/netresearch/go-cron"
	robfig "github.com/robfig/cron/v3"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

type schedule = interface{ Next(time.Time) time.Time }

var parsers = map[string]func(spec string) (schedule, error){
	"netresearch": func(spec string) (schedule, error) { return netresearch.ParseStandard(spec) },
	"robfig":      func(spec string) (schedule, error) { return robfig.ParseStandard(spec) },
}

// A process reads its zone once, so each zone needs a process of its own.
func TestCalendar_InEachProcessZone(t *testing.T) {
	for _, zone := range []string{"UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Australia/Lord_Howe"} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestCron_", "-test.v")
		cmd.Env = append(os.Environ(), "TZ="+zone)
		if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
			t.Errorf("TZ=%s: %v\n%s", zone, err, output)
		}
	}
}

// These times are shortly before each zone's DST transition in 2026.
const (
	newYorkFall   = "2026-11-01T00:00:00-04:00"
	newYorkSpring = "2026-03-08T00:00:00-05:00"
	berlinFall    = "2026-10-25T01:00:00+02:00"
)

func TestCron_RunsEachTimeOnceWhenDSTEnds(t *testing.T) {
	for _, c := range []struct{ zone, spec, start, expected string }{
		{"America/New_York", "30 1 * * *", newYorkFall, "01:30-0400"},
		{"America/New_York", "15,45 1 * * *", newYorkFall, "01:15-0400 01:45-0400"},
		{"America/New_York", "0 0-2 * * *", newYorkFall, "01:00-0400 02:00-0500"},
		{"America/New_York", "*/20 1 * * *", newYorkFall, "01:00-0400 01:20-0400 01:40-0400"},
		{"America/New_York", "15,45 1 * * *", "2026-11-01T01:30:00-04:00", "01:45-0400"},
		{"America/New_York", "30 1,3 * * *", "2026-11-01T01:10:00-05:00", "03:30-0500"},
		{"America/New_York", "30 * * * *", newYorkFall, "00:30-0400 01:30-0400 01:30-0500 02:30-0500"},
		{"America/New_York", "0 * * * SUN", newYorkFall, "01:00-0400 01:00-0500 02:00-0500 03:00-0500"},
		{"Europe/Berlin", "30 2 * * *", berlinFall, "02:30+0200"},
		{"Australia/Lord_Howe", "45 1 * * *", "2026-04-05T00:00:00+11:00", "01:45+1100"},
		{"America/Santiago", "30 23 * * *", "2026-04-04T22:00:00-03:00", "23:30-0300"},
		{"America/Havana", "30 0 * * *", "2026-10-31T23:00:00-04:00", "00:30-0400"},
		{"UTC", "0 0,1 * * *", berlinFall, "00:00+0000 01:00+0000"},
		{"UTC", "0 5,6 * * *", newYorkFall, "05:00+0000 06:00+0000"},
	} {
		zone, err := time.LoadLocation(c.zone)
		require.NoError(t, err)
		forEachParser(t, "CRON_TZ="+c.zone+" "+c.spec, func(t *testing.T, _ string, s schedule) {
			checkRunTimes(t, s, c.start, zone, c.expected)
		})
		if os.Getenv("TZ") == c.zone {
			forEachParser(t, c.spec, func(t *testing.T, _ string, s schedule) { checkRunTimes(t, s, c.start, zone, c.expected) })
			forEachParser(t, c.spec, func(t *testing.T, _ string, s schedule) {
				checkRunTimes(t, scheduleWrapper{s}, c.start, zone, c.expected)
			})
		}
	}
}

// A scheduleWrapper hides the field Location of its schedule.
type scheduleWrapper struct{ schedule }

// A zonedScheduleWrapper declares it again.
type zonedScheduleWrapper struct {
	schedule
	Location *time.Location
}

func TestCron_WrappedScheduleSkipsNoRunInAnyProcessZone(t *testing.T) {
	forEachParser(t, "CRON_TZ=UTC 0 0,1 * * *", func(t *testing.T, _ string, s schedule) {
		checkRunTimes(t, scheduleWrapper{s}, berlinFall, time.UTC, "00:00+0000 01:00+0000")
	})
}

func TestCron_WrappedScheduleMayDeclareItsZone(t *testing.T) {
	zone, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	forEachParser(t, "CRON_TZ=America/New_York 30 1 * * *", func(t *testing.T, _ string, s schedule) {
		checkRunTimes(t, zonedScheduleWrapper{s, zone}, newYorkFall, zone, "01:30-0400")
	})
}

func TestCron_EveryIgnoresTheRepeatedHour(t *testing.T) {
	forEachParser(t, "@every 70m", func(t *testing.T, _ string, s schedule) {
		checkRunTimes(t, s, newYorkFall, time.UTC, "05:10+0000 06:20+0000 07:30+0000")
	})
}

func TestCron_SkippedHourDependsOnTheParser(t *testing.T) {
	zone, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	expected := map[string]string{"netresearch": "03:30-0400", "robfig": ""}
	forEachParser(t, "CRON_TZ=America/New_York 30 2 * * *", func(t *testing.T, parser string, s schedule) {
		checkRunTimes(t, s, newYorkSpring, zone, expected[parser])
	})
}

func TestCron_DateThatDoesNotExistIsAnError(t *testing.T) {
	forEachParser(t, "0 0 31 2 *", func(t *testing.T, _ string, s schedule) {
		_, err := newPool(t).Repeat(t.Context(), executor.Calendar(s), func(context.Context) error { return nil })
		if err == nil || !strings.Contains(err.Error(), "has no time after") {
			t.Errorf("Repeat = %v, expected an error about the schedule", err)
		}
	})
}

func TestCron_SkippedCountsTimesWhileTheWorkerIsBusy(t *testing.T) {
	forEachParser(t, "* * * * *", func(t *testing.T, _ string, s schedule) {
		pool := newPool(t)
		require.NoError(t, pool.Go(func() { time.Sleep(6*time.Minute + time.Second) }))
		series, err := pool.Repeat(t.Context(), executor.Calendar(s), func(context.Context) error { return nil })
		require.NoError(t, err)
		synctest.Sleep(10 * time.Minute)
		if series.Skipped() != 5 {
			t.Errorf("Skipped = %d, expected 5", series.Skipped())
		}
	})
}

// checkRunTimes compares the times of the runs in the four hours after start, in zone.
func checkRunTimes(t *testing.T, s schedule, start string, zone *time.Location, expected string) {
	t.Helper()
	startTime, err := time.Parse(time.RFC3339, start)
	require.NoError(t, err)
	time.Sleep(time.Until(startTime))
	var runTimes []string
	pool := newPool(t)
	series, err := pool.Repeat(t.Context(), executor.Calendar(s), func(context.Context) error {
		runTimes = append(runTimes, time.Now().In(zone).Format("15:04-0700"))
		return nil
	})
	require.NoError(t, err)
	synctest.Sleep(4 * time.Hour)
	require.NoError(t, pool.Close())
	if actual := strings.Join(runTimes, " "); actual != expected || series.Skipped() != 0 {
		t.Errorf("ran at %q and skipped %d, expected %q and 0", actual, series.Skipped(), expected)
	}
}

// forEachParser runs test in a synctest bubble for each parser's schedule for spec.
func forEachParser(t *testing.T, spec string, test func(t *testing.T, parser string, s schedule)) {
	for name, parse := range parsers {
		t.Run(name+" "+spec, func(t *testing.T) {
			s, err := parse(spec)
			require.NoError(t, err)
			synctest.Test(t, func(t *testing.T) { test(t, name, s) })
		})
	}
}

func newPool(t *testing.T) *executor.Pool {
	t.Helper()
	pool, err := executor.New("test", executor.Single(), executor.WithStuckAfter(0))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}
