package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric/noop"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/slogx"
)

// signals is the output of a scenario with all three plugins.
type signals struct {
	lines   []logtest.Line
	spans   []sdktrace.ReadOnlySpan
	metrics map[string]recording
}

// recordSignals adds sc to the batch, with spans and log lines enabled.
func (b *scenarioBatch) recordSignals(t *testing.T, sc scenario) signals {
	log, spans := logtest.New(slog.LevelInfo), tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	sc.plugins = []hooks.Plugin{otelx.New(otelx.WithTracerProvider(traces), otelx.WithMeterProvider(noop.NewMeterProvider())), slogx.New(log.Logger)}
	sc.observesErrgroup = true
	metrics := b.addScenario(t, sc)
	if startedCount, endedCount := len(spans.Started()), len(spans.Ended()); startedCount != endedCount || startedCount == 0 {
		t.Errorf("%d spans started and %d ended", startedCount, endedCount)
	}
	return signals{log.Lines(), spans.Ended(), metrics}
}

// An idleListener has no clients, and so needs no network.
type idleListener struct {
	closed chan struct{}
	once   sync.Once
}

func (l *idleListener) Accept() (net.Conn, error) { <-l.closed; return nil, net.ErrClosed }
func (l *idleListener) Close() error              { l.once.Do(func() { close(l.closed) }); return nil }
func (*idleListener) Addr() net.Addr              { return &net.TCPAddr{} }

func serveIdleListener(server *http.Server) error {
	return server.Serve(&idleListener{closed: make(chan struct{})})
}

// newDisconnectingContext returns the context of a client that disconnects after a second.
func newDisconnectingContext(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(time.Second, cancel)
	return ctx
}

// callGRPC fails as a gRPC client does when its context ends.
func callGRPC(ctx context.Context) error {
	<-ctx.Done()
	return grpcstatus.FromContextError(ctx.Err()).Err()
}

// newDelayedResult returns a function that returns err after d.
func newDelayedResult(d time.Duration, err error) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return 0, errors.Join(sleepFor(d)(ctx), err) }
}

var errDiskFull = errors.New("the disk is full")

var healthyWorkloads = map[string]func(*instance){
	"a server shuts down gracefully": func(s *instance) {
		g, ctx := errgroup.WithContext(newDisconnectingContext(s.ctx))
		server := new(http.Server)
		g.Go(func() error { return serveIdleListener(server) })
		g.Go(func() error { <-ctx.Done(); return server.Shutdown(context.Background()) })
		g.Go(func() error { <-ctx.Done(); return ctx.Err() })
		_ = g.Wait()
	},
	"a server on a pool shuts down gracefully": func(s *instance) {
		server := new(http.Server)
		_ = s.pool.Execute(s.ctx, func(context.Context) error { return fmt.Errorf("api: %w", serveIdleListener(server)) })
		time.Sleep(time.Second)
		_ = server.Shutdown(s.ctx)
	},
	"clients disconnect": func(s *instance) {
		errorGroup, ctx := errgroup.WithContext(newDisconnectingContext(s.ctx))
		poolGroup := executor.NewGroup(newDisconnectingContext(s.ctx), s.pool)
		for range 8 {
			errorGroup.Go(func() error { return callGRPC(ctx) })
			poolGroup.Go(callGRPC)
		}
		_, _ = errorGroup.Wait(), poolGroup.Wait()
		s.callers.Go(func() {
			_, _ = executor.Invoke(newDisconnectingContext(s.ctx), s.pool, newDelayedResult(time.Minute, nil))
		})
		_, _ = executor.InvokeAll(newDisconnectingContext(s.ctx), s.pool, slices.Repeat([]func(context.Context) (int, error){newDelayedResult(time.Minute, nil)}, 5))
	},
	"calls are hedged": func(s *instance) {
		slow := slices.Repeat([]func(context.Context) (int, error){newDelayedResult(time.Minute, nil)}, 4)
		_, _ = executor.InvokeAny(s.ctx, s.pool, slices.Insert(slow, 0, newDelayedResult(time.Second, nil)))
	},
	"retries succeed": func(s *instance) {
		_ = s.pool.Execute(s.ctx, func(ctx context.Context) error {
			if executor.Attempt(ctx) < 3 {
				return errDiskFull
			}
			return nil
		}, executor.Retry(executor.Backoff{Attempts: 3, First: time.Second}))
	},
	"a long task ends within its timeout": func(s *instance) {
		_ = s.pool.Execute(s.ctx, sleepFor(10*time.Minute), executor.Timeout(time.Hour))
	},
	"futures are read in order": func(s *instance) { readFuturesInOrder(s, nil) },
}

func readFuturesInOrder(s *instance, secondErr error) {
	slow, _ := executor.Submit(s.ctx, s.pool, newDelayedResult(45*time.Second, nil))
	fast, _ := executor.Submit(s.ctx, s.pool, newDelayedResult(0, secondErr), executor.Named("fast"))
	_, _ = slow.Get(s.ctx)
	_, _ = fast.Get(s.ctx)
}

func TestSignals_HealthyProgramsReportNoError(t *testing.T) {
	var batch scenarioBatch
	for name, workload := range healthyWorkloads {
		t.Run(name, func(t *testing.T) { batch.recordSignals(t, scenario{workload: workload}).assertNoErrorExcept(t) })
	}
	// These tasks do fail, so their own spans must have an error status. But their caller receives the error.
	t.Run("futures are read in order, and one has failed", func(t *testing.T) {
		batch.recordSignals(t, scenario{workload: func(s *instance) { readFuturesInOrder(s, errDiskFull) }}).assertNoErrorExcept(t, "fast")
	})
	t.Run("three members fail with the same error", func(t *testing.T) {
		batch.recordSignals(t, scenario{workload: func(s *instance) {
			g, _ := errgroup.WithName(s.ctx, "backup")
			for range 3 {
				g.Go(writeToFullDisk)
			}
			_ = g.Wait()
		}}).assertNoErrorExcept(t, "backup", hooks.TaskInfo{PC: getFunctionPC(writeToFullDisk)}.Name())
	})
	batch.checkAlerts(t)
}

func writeToFullDisk() error { return errDiskFull }

func (s signals) assertNoErrorExcept(t *testing.T, failedSpans ...string) {
	for _, line := range s.lines {
		if line.String("level") == "ERROR" || line.String("msg") == "task stuck" {
			t.Errorf("the log has %v", line)
		}
	}
	for _, span := range s.spans {
		if span.Status().Code == codes.Error && !slices.Contains(failedSpans, span.Name()) {
			t.Errorf("the span %q has the status %v", span.Name(), span.Status())
		}
	}
}

// A lossCase is one task or error that is lost, and how each signal must report it.
type lossCase struct {
	workload       func(*instance)
	opts           []executor.Option
	line, span     string
	metric, reason string
	alerts         []string
}

func newLostErrorCase(reason, line string, workload func(*instance)) lossCase {
	return lossCase{workload: workload, line: line, span: "lost error", metric: "lost_total", reason: reason, alerts: []string{"ExecutorErrorsLost"}}
}

// submitToFullPool submits the task "excess" to a pool whose workers are busy.
func submitToFullPool(s *instance) {
	for range 2 {
		_ = s.pool.Execute(s.ctx, sleepFor(time.Minute))
	}
	_ = s.pool.Execute(s.ctx, sleepFor(0), executor.Named("excess"))
}

var lossCases = map[string]lossCase{
	"an error of Execute": newLostErrorCase("unhandled", "task error lost", submitFailingTask(0)),
	"a panic":             newLostErrorCase("unhandled", "task panic lost", func(s *instance) { _ = s.pool.Go(func() { panic("test panic") }) }),
	"a timeout": newLostErrorCase("unhandled", "task error lost", func(s *instance) {
		_ = s.pool.Execute(s.ctx, sleepFor(time.Minute), executor.Timeout(time.Second))
	}),
	"the last attempt": newLostErrorCase("unhandled", "task error lost", func(s *instance) {
		_ = s.pool.Execute(s.ctx, func(context.Context) error { return errDiskFull }, executor.Retry(executor.Backoff{Attempts: 3}))
	}),
	"a future that is never read": newLostErrorCase("unread", "task error not read yet", func(s *instance) {
		_, _ = executor.Submit(s.ctx, s.pool, newDelayedResult(0, errDiskFull))
	}),
	"a group with no call of Wait": newLostErrorCase("unread", "task error not read yet", func(s *instance) {
		executor.NewGroup(s.ctx, s.pool).Go(func(context.Context) error { return errDiskFull })
	}),
	"an errgroup with no call of Wait": newLostErrorCase("unread", "task error not read yet", func(*instance) {
		new(errgroup.Group).Go(writeToFullDisk)
	}),
	"an error after a graceful shutdown, with no call of Wait": newLostErrorCase("unhandled", "task error lost", func(s *instance) {
		g, ctx := errgroup.WithContext(s.ctx)
		g.Go(func() error { return http.ErrServerClosed })
		g.Go(func() error { <-ctx.Done(); return errDiskFull })
	}),
	"a second error of a group": {line: "task error lost", span: "lost error", metric: "lost_total", reason: "shadowed", workload: func(s *instance) {
		g, ctx := errgroup.WithContext(s.ctx)
		g.Go(writeToFullDisk)
		g.Go(func() error { <-ctx.Done(); return errors.New("rollback failed") })
		_ = g.Wait()
	}},
	"a rejection": {
		line: "task rejected", span: "excess", metric: "rejected_total", reason: "full",
		workload: submitToFullPool, opts: listOptions(executor.WithQueue(0, executor.Abort)),
	},
	"a task that expires": {
		line: "task dropped", span: "excess", metric: "dropped_total", reason: "expired",
		workload: submitToFullPool, opts: listOptions(executor.WithMaxWait(time.Second)),
	},
	"a rejection by an errgroup": {
		line: "task rejected", span: hooks.TaskInfo{PC: getFunctionPC(writeToFullDisk)}.Name(), metric: "rejected_total", reason: "full",
		workload: func(*instance) {
			var g errgroup.Group
			g.SetLimit(0)
			g.TryGo(writeToFullDisk)
			_ = g.Wait()
		},
	},
}

func TestSignals_EachLossIsReportedOnce(t *testing.T) {
	var batch scenarioBatch
	for name, l := range lossCases {
		t.Run(name, func(t *testing.T) {
			s := batch.recordSignals(t, scenario{workload: l.workload, opts: l.opts, alerts: l.alerts, byTask: true})
			counts := map[string]int{}
			for _, line := range s.lines {
				if line.String("msg") == l.line && line.String("reason") == l.reason {
					counts["log"]++
				}
			}
			for _, span := range s.spans {
				if span.Name() == l.span && strings.Contains(fmt.Sprint(tracetest.SpanStubFromReadOnlySpan(span).Attributes), l.reason) {
					counts["spans"]++
				}
			}
			for plugin, series := range s.metrics {
				for name, values := range series {
					if strings.Contains(name, l.metric) && strings.Contains(name, strconv.Quote(l.reason)) {
						n, err := strconv.Atoi(values[len(values)-1])
						require.NoError(t, err)
						counts[plugin] += n
					}
				}
			}
			for _, signal := range []string{"log", "spans", "promx", "otelx"} {
				if counts[signal] != 1 {
					t.Errorf("the loss is reported %d times in %s, expected 1", counts[signal], signal)
				}
			}
		})
	}
	batch.checkAlerts(t)
}

func TestAlerts_ErrgroupRejectionsFireCriticalAlert(t *testing.T) {
	var batch scenarioBatch
	batch.recordSignals(t, scenario{alerts: []string{rejectionSpikeAlert}, workload: func(s *instance) {
		var g errgroup.Group
		g.SetLimit(2)
		for sleepFor(time.Second)(s.ctx) == nil {
			g.TryGo(func() error { return sleepFor(4 * time.Second)(context.Background()) })
		}
		_ = g.Wait()
	}})
	batch.checkAlerts(t)
}

func getFunctionPC(f func() error) uintptr { return reflect.ValueOf(f).Pointer() }
