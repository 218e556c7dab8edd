package main

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// A collector receives OTLP over HTTP.
type collector struct {
	url string

	mu sync.Mutex
	// These have the wire format of the export requests. Merging each request
	// into them appends to their lists.
	traces  tracepb.TracesData
	metrics metricspb.MetricsData
}

func startCollector(t *testing.T) *collector {
	c := new(collector)
	mux := http.NewServeMux()
	for path, destination := range map[string]proto.Message{"/v1/traces": &c.traces, "/v1/metrics": &c.metrics} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				err = proto.UnmarshalOptions{Merge: true}.Unmarshal(body, destination)
			}
			if err != nil {
				t.Errorf("receiving %s: %v", path, err)
			}
			w.Header().Set("Content-Type", "application/x-protobuf")
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

type span struct{ name, traceID, id, parentID string }

func (c *collector) getSpans() (spans []span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range c.traces.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				spans = append(spans, span{s.Name, hex.EncodeToString(s.TraceId), hex.EncodeToString(s.SpanId), hex.EncodeToString(s.ParentSpanId)})
			}
		}
	}
	return spans
}

func (c *collector) getMetricNames() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range c.metrics.ResourceMetrics {
		for _, scope := range resource.ScopeMetrics {
			for _, m := range scope.Metrics {
				names = append(names, m.Name)
			}
		}
	}
	return names
}

// getResourceValues returns the distinct values that the metrics' resources have had for key.
func (c *collector) getResourceValues(key string) (values []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range c.metrics.ResourceMetrics {
		for _, a := range resource.Resource.Attributes {
			if v := a.Value.GetStringValue(); a.Key == key && !slices.Contains(values, v) {
				values = append(values, v)
			}
		}
	}
	return values
}
