// App fails one task and prints what each plugin reports.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http/httptest"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func main() {
	spans := tracetest.NewSpanRecorder()
	pool, err := executor.New("mail", executor.WithHooks(
		otelx.New(otelx.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))),
		promx.New(prometheus.DefaultRegisterer),
		slogx.New(slog.New(slog.NewJSONHandler(os.Stdout, nil))),
	))
	if err != nil {
		log.Fatal(err)
	}
	err = pool.Execute(context.Background(), func(context.Context) error { return errors.New("mailbox is full") })
	if err := errors.Join(err, pool.Close()); err != nil {
		log.Fatal(err)
	}

	for _, span := range spans.Ended() {
		fmt.Printf("span %s status=%v\n", span.Name(), span.Status().Code)
	}
	scrape := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	fmt.Print(scrape.Body)
}
