package main

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/galley/galley/internal/require"
)

const (
	traceID      = "7a11e7000000000000000000000000a1"
	callerSpanID = "00000000000000c1"

	requestSpan = "POST /thumbnails"
	resizeSpan  = "resize"
	saveSpan    = "save"
)

// TestEndToEnd_OverloadLostErrorAndShutdown tests the service under an overload, a lost error and a
// SIGTERM under load, monitored by real servers. Each step depends on the previous one.
func TestEndToEnd_OverloadLostErrorAndShutdown(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for Prometheus and Alertmanager")
	}
	t.Parallel()
	otlp := startCollector(t)
	// With this export delay, only the flush at exit can deliver the last spans.
	svc := startService(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.url, "OTEL_BSP_SCHEDULE_DELAY=3600000")
	mon := startMonitoring(t, svc.metricsAddr, "promx", "exemplar-storage")
	c := &loadGenerator{url: svc.url, image: encodePNG(t, 1200, 800), statuses: map[int]int{}}

	runStep := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}
	const rejectionSpikeAlert = rejectionSpikeAlert + "/thumbnails"

	runStep("the overload alert is delivered, and the log has the task name", func(t *testing.T) {
		c.startOverload(t)
		mon.waitForAlert(t, rejectionSpikeAlert, "firing")
		svc.waitForOutput(t, `"msg":"task rejected".*"held_by":"resize`)
	})

	runStep("the 503s equal the rejected counter", func(t *testing.T) {
		if n := c.getCount(statusNoResponse); n > 0 {
			t.Errorf("%d requests got no response", n)
		}
		okCount, rejectedCount := c.getCount(http.StatusOK), c.getCount(http.StatusServiceUnavailable)
		// Both counters come from one scrape, so once this one is up to date
		// the other is too.
		require.WaitUntil(t, "a scrape of the last request", func() bool {
			return mon.queryLatest(t, `executor_tasks_submitted_total{pool="thumbnails"}`) >= float64(okCount+rejectedCount)
		})
		if actual := mon.queryLatest(t, "sum(executor_tasks_rejected_total)"); actual != float64(rejectedCount) {
			t.Errorf("the counter is %v after %d 503s", actual, rejectedCount)
		}
		t.Logf("%d responses were 200 and %d were 503", okCount, rejectedCount)
	})

	var unsavedID string
	runStep("a lost error fires an alert, and its trace id is in the log and the exemplars", func(t *testing.T) {
		require.WaitUntil(t, "the archive pool to complete every save", func() bool {
			return mon.queryLatest(t, `executor_tasks_completed_total{pool="archive",outcome="success"}`) == float64(c.getCount(http.StatusOK))
		})
		require.NoError(t, os.Rename(svc.dir, svc.dir+".moved"))
		unsavedID = c.postImage(t, "00-"+traceID+"-"+callerSpanID+"-01")
		mon.waitForAlert(t, "ExecutorErrorsLost/archive", "firing")
		require.NoError(t, os.Rename(svc.dir+".moved", svc.dir))

		line := svc.waitForOutput(t, `.*"msg":"task error lost".*\n`)[0]
		for _, expected := range []string{`"trace_id":"` + traceID + `"`, `"task":"save"`, unsavedID} {
			if !strings.Contains(line, expected) {
				t.Errorf("no %s in %s", expected, line)
			}
		}
		for _, pool := range []string{"thumbnails", "archive"} {
			require.WaitUntil(t, "an exemplar from "+pool, func() bool {
				return mon.hasExemplar(t, fmt.Sprintf("executor_task_run_seconds_bucket{pool=%q}", pool), traceID)
			})
		}
	})

	runStep("each selector of the rules matches a series", func(t *testing.T) { checkRules(t, mon) })
	runStep("every dashboard query has data", func(t *testing.T) { checkDashboard(t, mon, traceID) })
	runStep("the alert resolves", func(t *testing.T) { mon.waitForAlert(t, rejectionSpikeAlert, "resolved") })

	runStep("SIGTERM under load results in exit status 0", func(t *testing.T) {
		rejectedCount := c.getCount(http.StatusServiceUnavailable)
		c.startOverload(t)
		require.WaitUntil(t, "a full pool", func() bool { return c.getCount(http.StatusServiceUnavailable) > rejectedCount+20 })
		require.NoError(t, svc.Process.Signal(syscall.SIGTERM))
		require.NoError(t, svc.Wait())
	})

	runStep("no accepted task is lost", func(t *testing.T) {
		saved, err := os.ReadDir(svc.dir)
		require.NoError(t, err)
		if len(saved) != len(c.ids)-1 {
			t.Errorf("%d files for %d thumbnails, of which one could not be saved", len(saved), len(c.ids))
		}
		for _, id := range c.ids {
			if _, err := os.Stat(filepath.Join(svc.dir, id+".png")); err != nil && id != unsavedID {
				t.Error(err)
			}
		}
	})

	runStep("no span is lost", func(t *testing.T) {
		okCount, rejectedCount := c.getCount(http.StatusOK), c.getCount(http.StatusServiceUnavailable)
		actual := map[string]int{}
		for _, s := range otlp.getSpans() {
			actual[s.name]++
		}
		// An aborted request would have a span and no response. A
		// rejected task has a span, though it never ran.
		expected := map[string]int{requestSpan: okCount + rejectedCount, resizeSpan: okCount + rejectedCount, saveSpan: okCount, "lost error": 1}
		if !maps.Equal(actual, expected) {
			t.Errorf("spans: got %v, expected %v", actual, expected)
		}
		t.Logf("spans: %v", actual)
	})

	runStep("the resize and save spans are children of the request span", func(t *testing.T) {
		trace := map[string]span{}
		for _, s := range otlp.getSpans() {
			if s.traceID == traceID {
				trace[s.name] = s
			}
		}
		requestSpanID := trace[requestSpan].id
		for name, parent := range map[string]string{requestSpan: callerSpanID, resizeSpan: requestSpanID, saveSpan: requestSpanID} {
			if s, ok := trace[name]; !ok || s.parentID != parent {
				t.Errorf("no span %q with the parent %q in %v", name, parent, trace)
			}
		}
	})

	runStep("the pools' metrics are exported over OTLP", func(t *testing.T) {
		names := otlp.getMetricNames()
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "executor.") }) {
			t.Errorf("got the metrics %v, expected one with the prefix executor.", names)
		}
	})
}

// statusNoResponse is the status of a request whose connection was refused or closed.
const statusNoResponse = 0

// A loadGenerator sends one image repeatedly, and counts the responses by status.
type loadGenerator struct {
	url   string
	image []byte

	mu       sync.Mutex
	statuses map[int]int
	ids      []string // of the thumbnails received
}

// startOverload keeps more requests in flight than the service's capacity, until the test
// ends. It then waits for their responses, so that the counts are complete.
func (c *loadGenerator) startOverload(t *testing.T) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for range 8 {
		wg.Go(func() {
			for t.Context().Err() == nil {
				if c.postImage(t, "") == "" {
					time.Sleep(50 * time.Millisecond)
				}
			}
		})
	}
}

// postImage sends one request, and returns the thumbnail's id if the response has one.
func (c *loadGenerator) postImage(t *testing.T, traceparent string) (id string) {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, c.url, bytes.NewReader(c.image))
	if err != nil {
		t.Error(err)
		return ""
	}
	req.Header.Set("Traceparent", traceparent)
	req.Close = true // an idle connection that sends nothing would delay the drain

	status := statusNoResponse
	if resp, err := http.DefaultClient.Do(req); err == nil {
		defer resp.Body.Close()
		status, id = resp.StatusCode, resp.Header.Get("Thumbnail-Id")
		if _, err := png.Decode(resp.Body); err != nil && status != http.StatusServiceUnavailable && status != http.StatusGatewayTimeout {
			t.Errorf("%s, and no thumbnail: %v", resp.Status, err)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.statuses[status]++
	if id != "" {
		c.ids = append(c.ids, id)
	}
	return id
}

func (c *loadGenerator) getCount(status int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.statuses[status]
}
