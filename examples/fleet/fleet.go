package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// A fleet is a stream, the worker processes that consume it, and their records.
type fleet struct {
	settings settings
	queue    queue
	consumer jetstream.Consumer
	workers  []*process
	log      jobLog
}

// newFleet creates a uniquely named stream on the server at config.URL.
func newFleet(ctx context.Context, config settings, ackWait time.Duration) (*fleet, error) {
	config.Stream = "galley-fleet-" + rand.Text()[:8]
	q, err := dialQueue(config.URL, config.Stream)
	if err != nil {
		return nil, err
	}
	f := &fleet{settings: config, queue: q, log: jobLog{traces: map[int]string{}, records: map[int][]record{}}}
	if f.consumer, err = q.createStream(ctx, ackWait); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// close kills the remaining workers and deletes the stream and the ledger.
func (f *fleet) close() {
	for _, w := range f.workers {
		_ = w.kill() // most have exited already
	}
	// They may not exist.
	_ = f.queue.js.DeleteStream(context.Background(), f.queue.name)
	_ = f.queue.js.DeleteKeyValue(context.Background(), f.queue.name)
	f.queue.js.Conn().Close()
}

// startWorkers starts n worker processes and waits until each is ready.
func (f *fleet) startWorkers(ctx context.Context, n int) error {
	encoded, err := json.Marshal(f.settings)
	if err != nil {
		return err
	}
	for range n {
		worker, isReady := len(f.workers), make(chan struct{})
		p, err := spawnProcess(workerEnv+"="+string(encoded), func(out io.Reader) error {
			for lines := json.NewDecoder(out); lines.More(); {
				var r record
				if err := lines.Decode(&r); err != nil {
					return err
				}
				if r.Event == eventReady {
					close(isReady)
				} else {
					f.log.addRecord(worker, r)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		f.workers = append(f.workers, p)
		select {
		case <-isReady:
		case <-p.exited:
			return fmt.Errorf("worker %d exited during startup: %w", worker+1, p.err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// publishJobs publishes the jobs from 1 to n, each in a trace of its own.
func (f *fleet) publishJobs(ctx context.Context, n int) error {
	tracer := sdktrace.NewTracerProvider().Tracer("fleet")
	for job := 1; job <= n; job++ {
		ctx, span := tracer.Start(ctx, "publish")
		err := f.queue.publish(ctx, "job", strconv.Itoa(job))
		span.End()
		if err != nil {
			return fmt.Errorf("publishing job %d: %w", job, err)
		}
		f.log.addPublished(job, span.SpanContext().TraceID().String())
	}
	return nil
}

// waitUntilFinished waits until n runs of jobs have finished.
func (f *fleet) waitUntilFinished(ctx context.Context, n int) error {
	return f.waitUntil(ctx, func() bool { return f.log.countFinished() >= n })
}

// drainAndCount waits until the broker has no pending messages, stops the workers,
// and counts their records. The counts come from the records and not from the
// broker, so a job that was acknowledged without running counts as lost.
func (f *fleet) drainAndCount(ctx context.Context) (jobCounts, error) {
	err := f.waitUntil(ctx, func() bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		info, err := f.consumer.Info(ctx) // fails while the broker is unreachable
		return err == nil && info.NumPending == 0 && info.NumAckPending == 0
	})
	if err != nil {
		return jobCounts{}, err
	}
	for _, w := range f.workers {
		w.stdin.Close()
	}
	for i, w := range f.workers {
		if <-w.exited; w.err != nil && !w.wasKilled {
			return jobCounts{}, fmt.Errorf("worker %d: %w", i+1, w.err)
		}
	}
	counts := f.log.countJobs()
	counts.deadLetterCount, err = f.queue.countDeadLetters(ctx)
	return counts, err
}

// waitUntil polls cond for as long as the workers continue to finish jobs.
func (f *fleet) waitUntil(ctx context.Context, cond func() bool) error {
	const progressTimeout = 20 * time.Second
	finishedCount, lastProgressTime := f.log.countFinished(), time.Now()
	for !cond() {
		if currentCount := f.log.countFinished(); currentCount > finishedCount {
			finishedCount, lastProgressTime = currentCount, time.Now()
		} else if time.Since(lastProgressTime) > progressTimeout {
			return fmt.Errorf("no job has finished for %v: %v", progressTimeout, f.log.countJobs())
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// A process is a child process that runs this executable.
type process struct {
	*os.Process
	stdin     io.Closer
	wasKilled bool
	exited    chan struct{} // closed when it has exited and its output is read
	err       error         // valid once exited is closed
}

// spawnProcess starts a process with one more variable in its environment, and passes
// its standard output to read.
func spawnProcess(env string, read func(io.Reader) error) (*process, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(executable)
	cmd.Env, cmd.Stderr = append(os.Environ(), env), os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{Process: cmd.Process, stdin: stdin, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		p.err = errors.Join(read(stdout), cmd.Wait())
	}()
	return p, nil
}

// kill sends SIGKILL and waits for the exit.
func (p *process) kill() error {
	p.wasKilled = true
	err := p.Kill()
	<-p.exited
	return err
}
