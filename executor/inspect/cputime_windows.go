package inspect

import (
	"syscall"
	"time"
)

// readProcessCPUTime returns the CPU time that the process has used, or zero if that is unknown.
func readProcessCPUTime() time.Duration {
	var created, exited, kernel, user syscall.Filetime
	process, err := syscall.GetCurrentProcess()
	if err != nil || syscall.GetProcessTimes(process, &created, &exited, &kernel, &user) != nil {
		return 0
	}
	// Filetime.Nanoseconds is for dates: it subtracts the Unix epoch.
	countTicks := func(t syscall.Filetime) int64 { return int64(t.HighDateTime)<<32 | int64(t.LowDateTime) }
	return time.Duration(countTicks(kernel)+countTicks(user)) * 100 * time.Nanosecond
}
