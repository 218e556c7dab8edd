// Checksum prints the SHA-256 of every file in a tree, hashing them on a pool
// that has all three plugins.
//
// Usage:
//
//	checksum [-workers n] [-v] DIR...
//
// Standard output equals that of this command, so "sha256sum -c" can check it:
//
//	find -H DIR -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
//
// Progress, a summary, and the names of symbolic links and special files, which
// are skipped, are written to standard error. The exit status is 1 if anything could not
// be read, 2 for an invalid command line and 130 after Ctrl-C.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

// Exit statuses.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("checksum: ")
	workerCount := flag.Int("workers", executor.CPUBound(), "hash `n` files at a time")
	verbose := flag.Bool("v", false, "log every event of the pool")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: checksum [-workers n] [-v] DIR...")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() == 0 {
		flag.Usage()
		os.Exit(exitUsage)
	}
	level := slog.LevelError
	if *verbose {
		level = slog.LevelDebug
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second Ctrl-C terminates the process
	os.Exit(run(ctx, flag.Args(), *workerCount, slogx.Console(os.Stderr, level), os.Stdout))
}

// run hashes the trees and returns the exit status.
func run(ctx context.Context, roots []string, workerCount int, logger *slog.Logger, out io.Writer) int {
	summary := &report{startTime: time.Now(), registry: prometheus.NewRegistry()}
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(&summary.spanProcessor))
	pool, err := executor.New("checksum",
		executor.Fixed(workerCount),
		executor.WithHooks(otelx.New(otelx.WithTracerProvider(traces)), promx.New(summary.registry), slogx.New(logger)),
	)
	if err != nil {
		log.Printf("-workers: %v", err)
		return exitUsage
	}
	defer pool.Close()
	defer summary.showProgress()()

	status := 0
	// Map yields in the order of the walk, and walks only with bounded lookahead.
	for line, err := range executor.Map(ctx, pool, walkFiles(ctx, roots, summary.recordSkip), summary.hashFile, executor.Named("hash")) {
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			summary.recordFailure(err)
			status = exitFailed
			continue
		}
		if _, err := io.WriteString(out, line); err != nil {
			log.Print(err)
			return exitFailed
		}
		summary.fileCount.Add(1)
	}
	if ctx.Err() != nil {
		log.Print("interrupted; the list is incomplete")
		status = exitInterrupted
	}
	summary.printSummary()
	return status
}
