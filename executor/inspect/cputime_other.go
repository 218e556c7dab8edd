//go:build !unix && !windows

package inspect

import "time"

// readProcessCPUTime returns zero, for unknown, so there are no findings about the CPU.
func readProcessCPUTime() time.Duration { return 0 }
