package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"go.opentelemetry.io/contrib/exporters/autoexport"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

// startTelemetry installs the global OpenTelemetry providers, which otelx and
// otelhttp use. Call flush last: it exports the buffered telemetry.
//
// With no exporter, spans are still created, so that log lines carry trace ids.
func startTelemetry(ctx context.Context) (flush func(context.Context) error, err error) {
	res, err := resource.New(ctx,
		resource.WithService(), // for service.instance.id, which distinguishes replicas' metrics
		resource.WithAttributes(semconv.ServiceName("thumbnails")),
		resource.WithTelemetrySDK(),
		resource.WithFromEnv(), // last, so that OTEL_SERVICE_NAME takes precedence
	)
	if err != nil {
		return nil, err
	}

	traceOpts := []sdktrace.TracerProviderOption{sdktrace.WithResource(res)}
	if isExportConfigured("TRACES") {
		exporter, err := autoexport.NewSpanExporter(ctx)
		if err != nil {
			return nil, fmt.Errorf("exporting traces: %w", err)
		}
		traceOpts = append(traceOpts, sdktrace.WithBatcher(exporter))
	}
	meterOpts := []sdkmetric.Option{sdkmetric.WithResource(res)}
	if isExportConfigured("METRICS") {
		reader, err := autoexport.NewMetricReader(ctx)
		if err != nil {
			return nil, fmt.Errorf("exporting metrics: %w", err)
		}
		meterOpts = append(meterOpts, sdkmetric.WithReader(reader))
	}

	traces := sdktrace.NewTracerProvider(traceOpts...)
	meters := sdkmetric.NewMeterProvider(meterOpts...)
	otel.SetTracerProvider(traces)
	otel.SetMeterProvider(meters)
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		slog.Warn("telemetry failed", "error", err)
	}))
	return func(ctx context.Context) error {
		if err := errors.Join(traces.Shutdown(ctx), meters.Shutdown(ctx)); err != nil {
			return fmt.Errorf("flushing telemetry: %w", err)
		}
		return nil
	}, nil
}

// isExportConfigured reports whether the environment names an exporter or an endpoint
// for a signal. By default, autoexport would send to localhost.
func isExportConfigured(signal string) bool {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false
	}
	return os.Getenv("OTEL_"+signal+"_EXPORTER") != "" ||
		os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT") != "" ||
		os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != ""
}
