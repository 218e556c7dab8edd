package main

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.opentelemetry.io/otel/baggage"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestTelemetry_BaggageReachesTheArchiveTask(t *testing.T) {
	t.Setenv("OTEL_SDK_DISABLED", "true")
	flush, err := startTelemetry(t.Context())
	require.NoError(t, err)
	defer func() { require.NoError(t, stopWithTimeout(time.Minute, flush)) }()

	tenant := make(chan string, 1)
	s := newTestService(t, func(ctx context.Context, _ string, _ []byte) error {
		tenant <- baggage.FromContext(ctx).Member("tenant").Value()
		return nil
	}, hooks.Hooks{})
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/thumbnails", bytes.NewReader(encodePNG(t, 8, 8)))
	r.Header.Set("Baggage", "tenant=acme")
	s.server.Handler.ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		t.Fatalf("got status %d", w.Code)
	}
	if actual := <-tenant; actual != "acme" {
		t.Errorf("the task has the tenant %q", actual)
	}
}

func TestTelemetry_InstanceIDIsUniquePerProcess(t *testing.T) {
	t.Parallel()
	otlp := startCollector(t)
	for _, attributes := range []string{"", "", "service.instance.id=pod-7"} {
		svc := startService(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.url, "OTEL_RESOURCE_ATTRIBUTES="+attributes)
		require.NoError(t, svc.Process.Signal(syscall.SIGTERM))
		require.NoError(t, svc.Wait())
	}
	if ids := otlp.getResourceValues("service.instance.id"); len(ids) != 3 || ids[2] != "pod-7" {
		t.Errorf("got the ids %q", ids)
	}
	if names := otlp.getResourceValues("service.name"); !slices.Equal(names, []string{"thumbnails"}) {
		t.Errorf("got the names %q", names)
	}
}
