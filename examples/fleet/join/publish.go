package join

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
)

// statusHeader is the header in which nats.go stores the code of a server's status message.
const statusHeader = "Status"

var errStatus = errors.New("a message with a Status header needs a body, or NATS clients parse it as a server status")

func isStatusLike(msg *nats.Msg) bool {
	return len(msg.Data) == 0 && msg.Header.Get(statusHeader) != ""
}

// Publish publishes msg with the trace and baggage of ctx in its headers, and
// waits until the stream has stored it. It does not change msg. It rejects a
// message that has a header named Status and no body, which breaks the fetches
// of other NATS clients. Given the headers of a dead letter, it omits the
// Nats-Msg-Id that [DeadLetter] set, so the stream does not drop the message as a duplicate.
func Publish(ctx context.Context, js jetstream.Publisher, msg *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	if isStatusLike(msg) {
		return nil, fmt.Errorf("join: %w", errStatus)
	}
	out := nats.NewMsg(msg.Subject)
	out.Data = msg.Data
	maps.Copy(out.Header, msg.Header)
	if hasDeadLetterMsgID(out.Header) {
		out.Header.Del(jetstream.MsgIDHeader)
	}
	// Inject replaces the baggage headers, so it is given their members too.
	messageBaggage := baggage.FromContext(propagation.Baggage{}.Extract(ctx, headerCarrier(msg.Header)))
	mergedBaggage, _ := baggage.New(append(messageBaggage.Members(), baggage.FromContext(ctx).Members()...)...) // past W3C's limits, it keeps what fits
	propagator.Inject(baggage.ContextWithBaggage(ctx, mergedBaggage), headerCarrier(out.Header))
	return js.PublishMsg(ctx, out, opts...)
}

// propagator is not the global one, which is a no-op by default.
var propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// headerCarrier is a propagation.TextMapCarrier. NATS preserves the case of a key, and publishers differ:
// some write "traceparent", and those that use http.Header "Traceparent".
type headerCarrier nats.Header

func (h headerCarrier) Get(key string) string {
	if values := h.Values(key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// Values is called by the propagator for baggage and tracestate, which may each be
// split over several headers.
func (h headerCarrier) Values(key string) (values []string) {
	for k, v := range h {
		if strings.EqualFold(k, key) {
			values = append(values, v...)
		}
	}
	return values
}

func (h headerCarrier) Set(key, value string) {
	maps.DeleteFunc(h, func(k string, _ []string) bool { return strings.EqualFold(k, key) })
	h[key] = []string{value}
}

func (h headerCarrier) Keys() []string { return slices.Collect(maps.Keys(h)) }
