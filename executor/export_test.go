package executor

import (
	"sync/atomic"
	"time"
)

// WallClockOffset is added, in nanoseconds, to the system clock that calendars read.
var WallClockOffset atomic.Int64

func init() {
	read := readWallClock
	readWallClock = func() time.Time { return read().Add(time.Duration(WallClockOffset.Load())) }
}
