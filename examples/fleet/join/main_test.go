package join

import (
	"flag"
	"log"
	"testing"
	"time"
)

// ReplyRetryPeriod returns how long a reply is retried before that is logged or abandoned.
func ReplyRetryPeriod() time.Duration { return time.Duration(maxReplyAttempts) * replyTimeout }

func TestMain(m *testing.M) {
	// The tests wait for the server's timers and use little CPU, so by default more than GOMAXPROCS run in parallel.
	if err := flag.Set("test.parallel", "12"); err != nil {
		log.Fatal(err)
	}
	maxReplyAttempts = 5 // the outage tests wait for all attempts, and have no leader election
	m.Run()
}
