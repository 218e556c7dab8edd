package main

import (
	"log"
	"os"
	"strings"
	"testing"
)

func TestDeliverAll_DeliversInOrderToEachHealthyTenant(t *testing.T) {
	var lines strings.Builder
	log.SetOutput(&lines) // where the default slog logger writes
	defer log.SetOutput(os.Stderr)
	r := newReceiver()
	if err := deliverAll(t.Context(), r); err != nil {
		t.Fatal(err)
	}
	actual := r.getCounts()
	if actual.deliveredCount != (tenantCount-1)*eventCount || actual.outOfOrderCount > 0 || actual.throttledCount == 0 || actual.earlyRetryCount > 0 || actual.failingTenantAttemptCount != eventCount*backoff.Attempts {
		t.Error(actual)
	}
	// Network delays can cluster requests, but by no more than workerCount.
	if actual.peakRequestRate > requestsPerSecond+burst+1+workerCount {
		t.Error(actual)
	}
	for _, expected := range []string{"task error lost", "key=" + failingTenant, "attempt=4"} {
		if n := strings.Count(lines.String(), expected); n != eventCount {
			t.Errorf("%q is in the log %d times:\n%s", expected, n, &lines)
		}
	}
}
