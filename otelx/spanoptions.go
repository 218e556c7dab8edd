package otelx

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/trace"
)

// spanOptionsKey is the context key of a []trace.SpanStartOption.
type spanOptionsKey struct{}

// ContextWithSpanOptions sets attributes, links and kind for the spans of tasks that are
// submitted with the returned context, and not for those of their subtasks. They are given
// when a span starts, so a sampler sees them. Other options have no effect.
//
// They apply to each attempt, to each run of a series, to a task that is rejected or
// dropped, and to a batch's members but not to the batch's own span. A further call adds its
// options to those that ctx has for such tasks.
func ContextWithSpanOptions(ctx context.Context, opts ...trace.SpanStartOption) context.Context {
	config := trace.NewSpanStartConfig(opts...)
	added := []trace.SpanStartOption{trace.WithAttributes(config.Attributes()...), trace.WithLinks(config.Links()...)}
	if kind := config.SpanKind(); kind != trace.SpanKindUnspecified {
		added = append(added, trace.WithSpanKind(kind))
	}
	return context.WithValue(ctx, spanOptionsKey{}, slices.Concat(getSpanOptions(ctx), added))
}

func getSpanOptions(ctx context.Context) []trace.SpanStartOption {
	opts, _ := ctx.Value(spanOptionsKey{}).([]trace.SpanStartOption)
	return opts
}

// appendSpanOptions returns opts and the options of ctx. It does not modify opts, which may be shared.
func appendSpanOptions(ctx context.Context, opts []trace.SpanStartOption) []trace.SpanStartOption {
	return append(slices.Clip(opts), getSpanOptions(ctx)...)
}
