// Service generates thumbnails over HTTP, and shows how to run pools in production.
//
//	go run ./examples/service
//	curl --data-binary @photo.jpg -o small.png http://127.0.0.1:8080/thumbnails
//
// It responds with 503 when it is overloaded, archives each thumbnail
// asynchronously, serves Prometheus metrics, exports OTLP when the OTEL_*
// variables enable it, reloads its pools' settings on SIGHUP, and drains on
// SIGTERM. See docs/service.md.
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

// Each timeout exceeds the sum of those that it includes, and a drain and a flush together
// fit in the 30 seconds that Kubernetes allows by default.
const (
	readTimeout  = 10 * time.Second // for a request's headers and body
	workTimeout  = 10 * time.Second // for its tasks, time in the queue included
	writeTimeout = readTimeout + workTimeout + 2*time.Second
	drainTimeout = writeTimeout + 2*time.Second
	flushTimeout = 4 * time.Second // for telemetry, after the drain
)

// extraConnectionCount is how many connections are served beyond those that the pool can
// hold. Each may buffer an upload, so this limit bounds memory use.
const extraConnectionCount = 128

type config struct {
	addr, metricsAddr string
	dir, pools        string
	workers, queue    int
	drain             time.Duration
	level             slog.Level
}

func main() {
	var cfg config
	flag.StringVar(&cfg.addr, "addr", "127.0.0.1:8080", "`address` for /thumbnails")
	flag.StringVar(&cfg.metricsAddr, "metrics-addr", "127.0.0.1:8081", "`address` for /metrics")
	flag.StringVar(&cfg.dir, "dir", "", "`directory` of the archive (default: a new temporary one)")
	flag.IntVar(&cfg.workers, "workers", executor.CPUBound(), "number of thumbnails generated concurrently")
	flag.IntVar(&cfg.queue, "queue", 8, "queue capacity; requests beyond it get 503")
	flag.StringVar(&cfg.pools, "pools", "", "YAML or JSON `file` of settings for the pools, read again on SIGHUP")
	flag.DurationVar(&cfg.drain, "drain", drainTimeout, "timeout for completing accepted tasks after SIGTERM")
	flag.TextVar(&cfg.level, "log-level", slog.LevelInfo, "minimum `level` to log; debug shows every task")
	flag.Parse()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: cfg.level})))

	if err := run(cfg); err != nil {
		slog.Error("service failed", "error", err)
		os.Exit(1)
	}
}

// run serves until it receives a signal. It then stops the components in reverse
// start order, so telemetry stops after the pools.
func run(cfg config) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	flush, err := startTelemetry(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopWithTimeout(flushTimeout, flush)) }()

	// Metrics have a separate listener. It is not public, it responds when
	// the other is at its connection limit, and it stays open during the drain.
	metricsListener, err := net.Listen("tcp", cfg.metricsAddr)
	if err != nil {
		return err
	}
	defer metricsListener.Close()
	listener, err := net.Listen("tcp", cfg.addr)
	if err != nil {
		return err
	}
	defer listener.Close()

	store, err := openArchive(cfg.dir)
	if err != nil {
		return err
	}
	svc, err := newService(cfg.workers, cfg.queue, store.save,
		otelx.New(), promx.New(prometheus.DefaultRegisterer), slogx.New(slog.Default()))
	if err != nil {
		return err
	}

	maxConnections := cfg.workers + cfg.queue + extraConnectionCount
	if cfg.pools != "" {
		stopReloading, err := newPoolsFile(cfg.pools, maxConnections, svc.thumbnails, svc.archive).reloadOnSignal()
		if err != nil {
			return errors.Join(err, stopWithTimeout(cfg.drain, svc.shutdown))
		}
		defer stopReloading()
	}

	metrics := newServer(newMetricsHandler())
	defer metrics.Close()
	serveErrors := make(chan error, 2)
	go func() { serveErrors <- metrics.Serve(metricsListener) }()
	go func() { serveErrors <- svc.server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	slog.Info("listening", "addr", listener.Addr().String(), "metrics_addr", metricsListener.Addr().String(), "dir", store.dir)

	select {
	case <-ctx.Done():
	case err = <-serveErrors:
	}
	stop() // a second signal kills the process
	slog.Info("draining", "deadline", cfg.drain.String())
	return errors.Join(err, stopWithTimeout(cfg.drain, svc.shutdown))
}

func newServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler:        h,
		ReadTimeout:    readTimeout, // also bounds an idle connection
		WriteTimeout:   writeTimeout,
		MaxHeaderBytes: 16 << 10,
	}
}

func newMetricsHandler() http.Handler {
	mux := http.NewServeMux()
	// The plain text format does not support exemplars.
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.DefaultGatherer, promhttp.HandlerOpts{EnableOpenMetrics: true}))
	return mux
}

// stopWithTimeout calls stop with a new context that times out after d. The signal
// has already canceled the main context.
func stopWithTimeout(d time.Duration, stop func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return stop(ctx)
}
