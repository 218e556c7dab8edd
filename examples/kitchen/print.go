package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// compactHandler is a log handler that filters messages and attributes, so that the output fits on one screen.
type compactHandler struct{ slog.Handler }

// attributesByMessage has the messages that compactHandler prints, and their attributes.
var attributesByMessage = map[string][]string{
	"task rejected":           {"task", "held_by"},
	"task error not read yet": {"task", "error", "defined"},
	"worker reaped":           {"pool", "worker", "reason"},
}

func (h compactHandler) Handle(ctx context.Context, r slog.Record) error {
	keys, ok := attributesByMessage[r.Message]
	if !ok {
		return nil
	}
	line := slog.NewRecord(time.Time{}, r.Level, r.Message, r.PC)
	for a := range r.Attrs {
		if a.Key == "trace_id" {
			line.Add(a.Key, shortenTraceID(a.Value.String()))
		} else if slices.Contains(keys, a.Key) {
			line.AddAttrs(a)
		}
	}
	return h.Handler.Handle(ctx, line)
}

func shortenTraceID(traceID string) string { return traceID[:8] }

// printTrace prints the span root and its descendants.
func printTrace(out io.Writer, spans []sdktrace.ReadOnlySpan, root trace.SpanID) {
	// The tasks are named in the order of their submits, which is not that of their starts.
	slices.SortFunc(spans, func(a, b sdktrace.ReadOnlySpan) int { return cmp.Compare(a.Name(), b.Name()) })
	children := make(map[trace.SpanID][]sdktrace.ReadOnlySpan)
	for _, s := range spans {
		children[s.Parent().SpanID()] = append(children[s.Parent().SpanID()], s)
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()

	var printChildren func(parent trace.SpanID, indent string)
	printChildren = func(parent trace.SpanID, indent string) {
		for i, s := range children[parent] {
			branch, childIndent := "├─ ", "│  "
			if i == len(children[parent])-1 {
				branch, childIndent = "└─ ", "   "
			}
			fmt.Fprintf(w, "%s%s%s\t%s\n", indent, branch, s.Name(), describeSpan(s))
			printChildren(s.SpanContext().SpanID(), indent+childIndent)
		}
	}
	fmt.Fprintln(w, children[trace.SpanID{}][0].Name())
	printChildren(root, "")
}

// describeSpan returns two columns: the outcome of s, and the details.
func describeSpan(s sdktrace.ReadOnlySpan) string {
	attrs := attribute.NewSet(s.Attributes()...)
	outcome, ok := attrs.Value("executor.task.outcome")
	if !ok {
		outcome, _ = attrs.Value("executor.reason")
	}
	if message := s.Status().Description; message != "" {
		return outcome.AsString() + "\t" + message
	}
	worker, _ := attrs.Value("executor.worker.id")
	wait, _ := attrs.Value("executor.task.wait.duration")
	return fmt.Sprintf("%s\tworker %d, queued %3.0fms, ran %v", outcome.AsString(), worker.AsInt64(),
		wait.AsFloat64()*1000, s.EndTime().Sub(s.StartTime()).Round(time.Millisecond))
}

// scrapeMetrics returns the lines of the Prometheus text exposition.
func scrapeMetrics(registry prometheus.Gatherer) ([]string, error) {
	families, err := registry.Gather()
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	for _, f := range families {
		if _, err := expfmt.MetricFamilyToText(&text, f); err != nil {
			return nil, err
		}
	}
	return strings.Split(text.String(), "\n"), nil
}

// printChangedSeries prints the lines that changed, except the buckets and sums of histograms.
func printChangedSeries(out io.Writer, before, after []string) {
	for _, line := range after {
		if !slices.Contains(before, line) && !strings.Contains(line, "_bucket{") && !strings.Contains(line, "_sum{") {
			fmt.Fprintln(out, line)
		}
	}
}
