package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

// A report holds the statistics that are written to standard error.
type report struct {
	startTime     time.Time
	registry      *prometheus.Registry
	spanProcessor slowestSpanProcessor

	fileCount, byteCount, failedCount, skippedCount atomic.Int64
}

func (r *report) recordFailure(err error) {
	r.failedCount.Add(1)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		log.Printf("%s: %v", quotePath(e.Path), e.Err)
	} else {
		log.Print(err)
	}
}

func (r *report) recordSkip(path string, mode fs.FileMode) {
	r.skippedCount.Add(1)
	kind := "special file"
	if mode&fs.ModeSymlink != 0 {
		kind = "symbolic link"
	}
	log.Printf("%s: %s skipped", quotePath(path), kind)
}

func (r *report) formatProgress() string {
	return fmt.Sprintf("%d hashed, %.1f MB read in %v",
		r.fileCount.Load(), float64(r.byteCount.Load())/1e6, time.Since(r.startTime).Round(time.Millisecond))
}

// showProgress prints a line each second until stop is called.
func (r *report) showProgress() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-tick:
				log.Print(r.formatProgress(), " so far")
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop
}

// printSummary prints the totals, and a statistic from the metrics and one from the spans.
func (r *report) printSummary() {
	log.Printf("%s; %d unreadable, %d skipped", r.formatProgress(), r.failedCount.Load(), r.skippedCount.Load())
	families, err := r.registry.Gather()
	if err != nil {
		log.Print(err)
	}
	for _, f := range families {
		if h := f.Metric[0].GetHistogram(); f.GetName() == "executor_task_run_seconds" && h.GetSampleCount() > 0 {
			mean := time.Duration(h.GetSampleSum() / float64(h.GetSampleCount()) * float64(time.Second))
			log.Printf("from the metrics: a task took %v on average", mean.Round(time.Microsecond))
		}
	}
	if path, duration := r.spanProcessor.getSlowest(); path != "" {
		log.Printf("from the spans: the slowest took %v, for %s", duration.Round(time.Microsecond), path)
	}
}

// A slowestSpanProcessor records which file took longest.
type slowestSpanProcessor struct {
	mu       sync.Mutex
	path     string
	duration time.Duration
}

func (s *slowestSpanProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	duration := span.EndTime().Sub(span.StartTime())
	for _, a := range span.Attributes() {
		if a.Key == semconv.FilePathKey && duration >= s.duration {
			s.path, s.duration = a.Value.AsString(), duration
		}
	}
}

func (s *slowestSpanProcessor) getSlowest() (path string, duration time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.path, s.duration
}

func (*slowestSpanProcessor) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (*slowestSpanProcessor) ForceFlush(context.Context) error                { return nil }
func (*slowestSpanProcessor) Shutdown(context.Context) error                  { return nil }
