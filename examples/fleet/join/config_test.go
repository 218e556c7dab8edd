package join

import (
	"math"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func TestBackoff_DoublesUpToMaxWithoutOverflow(t *testing.T) {
	c := Config{Backoff: time.Second, MaxBackoff: time.Minute}
	for delivery, expected := range map[uint64]time.Duration{
		1: time.Second, 2: 2 * time.Second, 6: 32 * time.Second, 7: time.Minute, 64: time.Minute, math.MaxUint64: time.Minute,
	} {
		if actual := c.getBackoff(delivery); actual != expected {
			t.Errorf("after delivery %d: %v, expected %v", delivery, actual, expected)
		}
	}
}

func TestFetch_UsesClientDomainOrPrefix(t *testing.T) {
	for _, c := range []struct{ domain, prefix, expected string }{
		{"", "", "$JS.API."}, {"hub", "", "$JS.hub.API."}, {"", "other.API", "other.API."}, {"", "other.API.", "other.API."},
	} {
		if actual := getAPIPrefix(jetstream.JetStreamOptions{Domain: c.domain, APIPrefix: c.prefix}); actual != c.expected {
			t.Errorf("%+v: got %q", c, actual)
		}
	}
}

func TestIntervals_ScaleWithAckWait(t *testing.T) {
	for _, c := range []struct{ ackWait, heartbeat, refresh time.Duration }{
		{900 * time.Millisecond, 300 * time.Millisecond, time.Second},
		{3 * time.Second, 500 * time.Millisecond, time.Second},
		{30 * time.Second, 3 * time.Second, 10 * time.Second},
		{5 * time.Minute, 30 * time.Second, time.Minute},
	} {
		if heartbeat, refresh := getHeartbeatInterval(c.ackWait), getRefreshInterval(c.ackWait); heartbeat != c.heartbeat || refresh != c.refresh {
			t.Errorf("AckWait %v: heartbeats every %v and refreshes every %v, expected %v and %v", c.ackWait, heartbeat, refresh, c.heartbeat, c.refresh)
		}
	}
}
