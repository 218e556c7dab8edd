// Kitchen demonstrates Galley in one screen of output. It submits past a small pool's capacity,
// leaves an error unread and waits for non-core workers to be reaped, and prints
// the resulting logs, trace and metrics.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func main() {
	verbose := flag.Bool("v", false, "print every log line, in full")
	flag.Parse()
	if err := run(os.Stdout, *verbose); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, verbose bool) error {
	logger := slogx.Console(out, slog.LevelInfo)
	if !verbose {
		logger = slog.New(compactHandler{logger.Handler()})
	}
	spans := tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans), sdktrace.WithSampler(sdktrace.AlwaysSample()))
	registry := prometheus.NewRegistry()
	lost, reaped := make(chan struct{}, 1), make(chan struct{}, 4)

	pool, err := executor.New("kitchen",
		executor.WithWorkers(2, 4),
		executor.WithQueue(2, executor.Abort),
		executor.WithKeepAlive(1500*time.Millisecond),
		executor.WithUnreadAfter(500*time.Millisecond),
		executor.WithHooks(
			otelx.New(otelx.WithTracerProvider(traces)),
			promx.New(registry),
			slogx.New(logger),
			hooks.Hooks{ // a custom plugin, so that each step waits for its event
				Lost:          func(context.Context, hooks.TaskInfo, hooks.Failure) { lost <- struct{}{} },
				WorkerStopped: func(hooks.Worker, hooks.Stop) { reaped <- struct{}{} },
			},
		),
	)
	if err != nil {
		return err
	}
	defer pool.Close()
	before, err := scrapeMetrics(registry)
	if err != nil {
		return err
	}
	ctx, rootSpan := traces.Tracer("kitchen").Start(context.Background(), "request")

	fmt.Fprintln(out, "A pool with core 2, max 4, a queue of 2 and Abort. (Log lines are shortened, unless you pass -v.)")
	fmt.Fprintln(out, "\n1. Seven tasks block. The pool starts its core workers, queues, grows to max, and then rejects.")
	if err := submitOverCapacity(ctx, pool, out); err != nil {
		return err
	}

	fmt.Fprintln(out, "\n2. Task 8 is a future. It fails and its result is never read, so the pool reports the error.")
	failingTask := func(context.Context) (string, error) { return "", errors.New("disk full") }
	if _, err := executor.Submit(ctx, pool, failingTask, executor.Named("task 8")); err != nil {
		return err
	}
	<-lost

	fmt.Fprintln(out, "\n3. The keep-alive expires, so the two non-core workers are reaped.")
	<-reaped
	<-reaped
	rootSpan.End()

	fmt.Fprintf(out, "\n4. Every task is in its caller's trace, %s, even the one that never ran.\n", shortenTraceID(rootSpan.SpanContext().TraceID().String()))
	printTrace(out, spans.Ended(), rootSpan.SpanContext().SpanID())

	fmt.Fprintln(out, "\n5. These Prometheus series have changed:")
	after, err := scrapeMetrics(registry)
	printChangedSeries(out, before, after)
	return err
}

// submitOverCapacity submits one task more than the pool's capacity, and then releases them.
func submitOverCapacity(ctx context.Context, pool *executor.Pool, out io.Writer) error {
	blockCtx, releaseTasks := context.WithCancel(context.Background())
	defer releaseTasks()
	blockingTask := func(context.Context) error {
		<-blockCtx.Done()
		time.Sleep(100 * time.Millisecond)
		return nil
	}
	for i := range 7 {
		name := fmt.Sprint("task ", i+1)
		err := pool.Execute(ctx, blockingTask, executor.Named(name))
		if errors.Is(err, executor.ErrFull) {
			fmt.Fprintf(out, "%s: rejected\n", name)
			continue
		}
		if err != nil {
			return err
		}
		s := pool.Stats()
		fmt.Fprintf(out, "%s: workers=%d queued=%d\n", name, s.Workers, s.Queued)
		time.Sleep(100 * time.Millisecond)
	}
	releaseTasks()
	return pool.Wait(ctx)
}
