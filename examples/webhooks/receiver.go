package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	slowTenant       = "tenant-007" // takes half a second for each event
	failingTenant    = "tenant-013" // closes the connection
	throttleInterval = 40           // requests, after which a host responds with 503 and Retry-After
)

// A receiver is every tenant's endpoint, and counts its requests.
type receiver struct {
	startTime time.Time

	mu           sync.Mutex
	counts       deliveryCounts
	nextEvents   map[string]int         // by tenant: the next expected event
	notBefore    map[string]time.Time   // by tenant: the end of its Retry-After
	requestTimes map[string][]time.Time // by host
}

type deliveryCounts struct {
	deliveredCount, outOfOrderCount          int
	throttledCount, earlyRetryCount          int
	failingTenantAttemptCount                int
	peakRequestRate                          int
	slowTenantDuration, otherTenantsDuration time.Duration
}

func newReceiver() *receiver {
	return &receiver{startTime: time.Now(), nextEvents: map[string]int{}, notBefore: map[string]time.Time{}, requestTimes: map[string][]time.Time{}}
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name := strings.TrimPrefix(req.URL.Path, "/")
	body, _ := io.ReadAll(req.Body) // a truncated body fails in Atoi
	event, err := strconv.Atoi(string(body))
	switch {
	case err != nil:
		http.Error(w, "the event is not a number", http.StatusBadRequest)
	case !r.admitRequest(req.Host, name):
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusServiceUnavailable)
	case name == failingTenant:
		panic(http.ErrAbortHandler)
	case name == slowTenant:
		time.Sleep(time.Second / 2)
		fallthrough
	default:
		r.recordDelivery(name, event)
	}
}

// admitRequest records a request, and reports false if it is to be throttled. A tenant
// is throttled at most once.
func (r *receiver) admitRequest(host, name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.requestTimes[host] = append(r.requestTimes[host], now)
	notBefore, wasThrottled := r.notBefore[name]
	switch {
	case now.Before(notBefore):
		r.counts.earlyRetryCount++
	case name == failingTenant:
		r.counts.failingTenantAttemptCount++
	case len(r.requestTimes[host])%throttleInterval == 0 && !wasThrottled:
		r.counts.throttledCount++
		r.notBefore[name] = now.Add(time.Second)
		return false
	}
	return true
}

func (r *receiver) recordDelivery(name string, event int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts.deliveredCount++; event != r.nextEvents[name] {
		r.counts.outOfOrderCount++
	}
	if r.nextEvents[name] = event + 1; name == slowTenant {
		r.counts.slowTenantDuration = time.Since(r.startTime)
	} else {
		r.counts.otherTenantsDuration = time.Since(r.startTime)
	}
}

func (r *receiver) getCounts() deliveryCounts {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.counts
	for _, times := range r.requestTimes {
		windowStart := 0
		for i, requestTime := range times {
			for requestTime.Sub(times[windowStart]) >= time.Second {
				windowStart++
			}
			c.peakRequestRate = max(c.peakRequestRate, i-windowStart+1)
		}
	}
	return c
}

func (c deliveryCounts) String() string {
	return fmt.Sprintf(`
Counts at the receiver:
%5d events delivered, of %d; %d were out of order or repeated
%5d responses with 503; %d retries arrived before Retry-After
%5d attempts for the failing tenant's %d events, which are logged above
%5d requests per second at peak on one host, limited to %d with a burst of %d
The slow tenant finished after %.1f s, and all others after %.1f s.
`, c.deliveredCount, tenantCount*eventCount, c.outOfOrderCount, c.throttledCount, c.earlyRetryCount, c.failingTenantAttemptCount, eventCount,
		c.peakRequestRate, requestsPerSecond, burst, c.slowTenantDuration.Seconds(), c.otherTenantsDuration.Seconds())
}
