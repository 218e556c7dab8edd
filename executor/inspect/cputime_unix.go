//go:build unix

package inspect

import (
	"syscall"
	"time"
)

// readProcessCPUTime returns the CPU time that the process has used, or zero if that is
// unknown. The values in runtime/metrics are unsuitable: they change only when the
// garbage collector runs.
func readProcessCPUTime() time.Duration {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
