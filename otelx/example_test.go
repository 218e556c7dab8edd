package otelx_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
)

func send(context.Context) error { return errors.New("mailbox is full") }

func Example() {
	spans := tracetest.NewSpanRecorder() // a real program has an exporter
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))

	pool, err := executor.New("mail", executor.WithHooks(otelx.New()))
	if err != nil {
		log.Fatal(err)
	}
	ctx, request := otel.Tracer("shop").Start(context.Background(), "checkout")
	if err := pool.Execute(ctx, send, executor.Named("receipt")); err != nil {
		log.Fatal(err)
	}
	request.End()
	pool.Close() // before the provider's Shutdown, so that no span is missed

	for _, s := range spans.Started() {
		fmt.Println(s.Name(), s.Status(), s.SpanContext().TraceID() == request.SpanContext().TraceID())
	}
	// Output:
	// checkout {Unset } true
	// receipt {Error mailbox is full} true
	// lost error {Error mailbox is full} true
}

func ExampleWithNewTraces() {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	plugin := otelx.New(otelx.WithTracerProvider(provider), otelx.WithNewTraces())
	pool, err := executor.New("reports", executor.WithHooks(plugin))
	if err != nil {
		log.Fatal(err)
	}
	ctx, request := provider.Tracer("shop").Start(context.Background(), "order report")
	defer request.End()
	if err := pool.Execute(ctx, func(context.Context) error { return nil }); err != nil {
		log.Fatal(err)
	}
	pool.Close()

	task := spans.Ended()[0]
	fmt.Println("has a parent:", task.Parent().IsValid())
	fmt.Println("links to the request:", task.Links()[0].SpanContext.Equal(request.SpanContext()))
	// Output:
	// has a parent: false
	// links to the request: true
}

func ExampleContextWithSpanOptions() {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	pool, err := executor.New("orders", executor.WithHooks(otelx.New(otelx.WithTracerProvider(provider))))
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	process := func(context.Context) error { return nil }

	ctx = otelx.ContextWithSpanOptions(ctx,
		trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(attribute.String("messaging.destination.name", "orders")))
	err = pool.Execute(ctx, process, executor.Named("process orders"))
	if err != nil {
		log.Fatal(err)
	}
	pool.Close()

	task := spans.Ended()[0]
	attributes := attribute.NewSet(task.Attributes()...)
	destination, _ := attributes.Value("messaging.destination.name")
	fmt.Printf("%s: %v of %s\n", task.Name(), task.SpanKind(), destination.AsString())
	// Output:
	// process orders: consumer of orders
}
