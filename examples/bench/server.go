package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
)

const fanOutCount = 8

func newServerSection() section {
	config := poolConfig{32, 8, 1024}
	tracing, _ := newTracing(sdktrace.AlwaysSample())
	tracer, metrics := tracing.Tracer("bench"), newPromxTelemetry()
	spanOptions := []trace.SpanStartOption{trace.WithAttributes(recordOtelxSpan().Attributes()...)}
	galley := implementation{name: "Galley", run: func(s *sample) {
		p := newGalley(config, executor.WithHooks(otelx.New(otelx.WithTracerProvider(tracing)), newPromx(), newSlogx()))
		task := newWorkTask(s.work)
		serveHTTP(s, config, tracer, func(ctx context.Context) error {
			g := executor.NewGroup(ctx, p)
			for range fanOutCount {
				g.Go(task)
			}
			return g.Wait()
		})
		s.check(p.Close())
	}}
	baseline := implementation{name: "errgroup", run: func(s *sample) {
		task := newWorkTask(s.work)
		serveHTTP(s, config, tracer, func(ctx context.Context) error {
			ctx, groupSpan := tracer.Start(ctx, "group")
			defer groupSpan.End()
			g, ctx := errgroup.WithContext(ctx)
			for range fanOutCount {
				metrics.recordSend()
				sentAt := time.Now()
				g.Go(func() (err error) {
					ctx, span := tracer.Start(ctx, "task", spanOptions...)
					defer span.End()
					metrics.runTask(ctx, sentAt, func() { err = task(ctx) })
					return err
				})
			}
			return g.Wait()
		})
	}}
	return section{
		name: "server", title: "An HTTP server",
		description: "Clients on loopback call a handler that runs 8 tasks of 5 µs in a `Group`, with all three plugins and a sampled trace.\n" +
			"errgroup has the same spans and metrics, recorded manually, and no limit. Requests a second are a million over the first row.",
		rows: []row{{
			name: config.String(), work: newComputeWork(5 * time.Microsecond), minOperationCount: config.producerCount, implementations: []implementation{galley, baseline},
			metrics: []string{"µs per request", "median µs", "99th percentile µs"},
		}},
		ratios: []ratio{{label: "vs errgroup", subjects: []string{"Galley"}, baselines: []string{"errgroup"}}},
	}
}

// serveHTTP sends the sample's operations as HTTP requests, from the configured producers to a handler that calls fanOut.
func serveHTTP(s *sample, config poolConfig, tracer trace.Tracer, fanOut executor.Task) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := tracer.Start(r.Context(), "request")
		defer span.End()
		if err := fanOut(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = config.producerCount
	runConcurrently(config.producerCount, config.producerCount, func(int) { s.check(sendRequest(client, server.URL)) }) // which opens the connections

	var mu sync.Mutex
	var latencies []float64
	s.measure(func() {
		runConcurrently(config.producerCount, s.operationCount, func(requestCount int) {
			localLatencies := make([]float64, requestCount)
			for i := range localLatencies {
				startTime := time.Now()
				s.check(sendRequest(client, server.URL))
				localLatencies[i] = time.Since(startTime).Seconds() * 1e6
			}
			mu.Lock()
			defer mu.Unlock()
			latencies = slices.Concat(latencies, localLatencies)
		})
	})
	s.expectedRunCount = (s.operationCount + config.producerCount) * fanOutCount
	s.values = []float64{s.elapsed.Seconds() * 1e6 / float64(s.operationCount), computeQuantile(latencies, 0.5), computeQuantile(latencies, 0.99)}
}

func sendRequest(client *http.Client, url string) error {
	response, err := client.Do(must(http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d, body %q, read error %w", response.StatusCode, body, err)
	}
	return nil
}
