package join_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/baggage"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
)

const remoteTraceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestPublish_PropagatesTraceToTaskAndFollowUp(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	tracing := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithHooks(otelx.New(otelx.WithTracerProvider(tracing))))
	f.Handle = func(ctx context.Context, msg join.Message) (err error) {
		if string(msg.Data()) == "first" {
			_, err = join.Publish(ctx, f.js, &nats.Msg{Subject: "job"})
		}
		return err
	}
	ctx, publisher := tracing.Tracer("test").Start(t.Context(), "publish")
	first := &nats.Msg{Subject: "job", Data: []byte("first"), Header: nats.Header{"Traceparent": {remoteTraceParent}}}
	must(join.Publish(ctx, f.js, first))
	if len(first.Header) != 1 || first.Header.Get("Traceparent") != remoteTraceParent {
		t.Errorf("Publish changed its argument: %v", first.Header)
	}
	f.startRun()
	f.waitUntil("two tasks", func() bool { return len(spans.Ended()) == 2 })

	parent := publisher.SpanContext()
	for i, span := range spans.Ended() {
		if !span.Parent().Equal(parent.WithRemote(true)) || span.Name() != "workers" {
			t.Errorf("span %d is %q under %v, expected it under %v", i, span.Name(), span.Parent(), parent)
		}
		parent = span.SpanContext()
	}
}

func TestRun_TraceHeaderIsCaseInsensitive(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	traces := make(chan trace.TraceID, 1)
	f.Handle = func(ctx context.Context, _ join.Message) error {
		traces <- trace.SpanContextFromContext(ctx).TraceID()
		return nil
	}
	f.startRun()
	for _, key := range []string{"traceparent", "Traceparent"} {
		must(f.js.PublishMsg(t.Context(), &nats.Msg{Subject: "job", Header: nats.Header{key: {remoteTraceParent}}}))
		if actual := receiveValue(f, traces); actual.String() != remoteTraceParent[3:35] {
			t.Errorf("%s: ran in trace %v", key, actual)
		}
	}
}

func TestRun_MergesBaggageAndTraceStateHeaders(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	contexts := make(chan context.Context, 2)
	f.Handle = func(ctx context.Context, _ join.Message) error { contexts <- ctx; return nil }
	msg := &nats.Msg{Subject: "job", Header: nats.Header{
		"baggage": {"a=1", "b=2"}, "Baggage": {"c=3"}, "traceparent": {remoteTraceParent}, "tracestate": {"x=1", "y=2"},
	}}
	must(f.js.PublishMsg(t.Context(), msg))
	must(join.Publish(baggage.ContextWithBaggage(t.Context(), must(baggage.Parse("c=new,d=4"))), f.js, msg))
	f.startRun()
	for _, expected := range []string{"a=1,b=2,c=3", "a=1,b=2,c=new,d=4"} {
		ctx := receiveValue(f, contexts)
		members := strings.Split(baggage.FromContext(ctx).String(), ",")
		if slices.Sort(members); strings.Join(members, ",") != expected {
			t.Errorf("baggage %v, expected %s", members, expected)
		}
		if actual := trace.SpanContextFromContext(ctx).TraceState().String(); actual != "x=1,y=2" {
			t.Errorf("tracestate %q", actual)
		}
	}
}
