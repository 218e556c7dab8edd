package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// The queue has a slot for every client, but they cannot all be served before the timeout.
// Prometheus scrapes this process with a timeout of scrapeInterval, so only the subtests are parallel.
func TestEndToEnd_SheddingWithoutRejections(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for Prometheus and Alertmanager")
	}
	// With native histograms, Prometheus omits promx's classic buckets.
	for plugin, feature := range map[string]string{"promx": "native-histograms", "otelx": "exemplar-storage"} {
		t.Run(plugin, func(t *testing.T) {
			t.Parallel()
			registry := prometheus.NewRegistry()
			slowResizeHooks := hooks.Hooks{LogsFailures: true, BeforeExecute: func(ctx context.Context, task hooks.TaskInfo) context.Context {
				if task.Label == resizeSpan {
					time.Sleep(40 * time.Millisecond)
				}
				return ctx
			}}
			svc, err := newService(1, 100, func(context.Context, string, []byte) error { return nil }, slowResizeHooks, pluginFactories[plugin](t, registry, false))
			require.NoError(t, err)
			svc.timeout = 200 * time.Millisecond
			defer func() { require.NoError(t, svc.shutdown(context.Background())) }()
			server, metrics := httptest.NewServer(svc.server.Handler), httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
			defer server.Close()
			defer metrics.Close()
			mon := startMonitoring(t, metrics.Listener.Addr().String(), plugin, feature)
			c := &loadGenerator{url: server.URL + "/thumbnails", image: encodePNG(t, 16, 16), statuses: map[int]int{}}

			t.Run("the alert is delivered", func(t *testing.T) {
				c.startOverload(t)
				mon.waitForAlert(t, "ExecutorRejectionSpike/thumbnails", "firing")
				checkRules(t, mon)
				checkDashboard(t, mon, "")
			})
			s := svc.thumbnails.Stats()
			if rejectedCount := c.getCount(http.StatusServiceUnavailable); s.RejectedBy.Full != 0 || s.DroppedBy.Shed == 0 || uint64(rejectedCount) != s.DroppedBy.Shed {
				t.Errorf("%d responses were 503, with %+v", rejectedCount, s)
			}
		})
	}
}
