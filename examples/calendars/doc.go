// Package calendars has only tests: they call executor.Calendar with the schedules of the
// real netresearch/go-cron and robfig/cron, in several process zones.
package calendars
