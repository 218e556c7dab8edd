package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
)

// workerEnv holds settings as JSON, and makes the program a worker.
const workerEnv = "GALLEY_FLEET_WORKER"

// settings are the parameters of a worker process.
type settings struct {
	URL, Stream            string
	WorkerCount, QueueSize int
	JobDuration            time.Duration // how long a job takes
	GracePeriod            time.Duration // how long tasks may continue after SIGTERM
}

// hasFollowUp reports whether a job publishes a second message when it is done.
func hasFollowUp(job int) bool { return job%50 == 0 }

// runWorker processes jobs until ctx is done or its standard input ends, so that it
// does not outlive its parent.
func runWorker(ctx context.Context, encoded string) error {
	var config settings
	if err := json.Unmarshal([]byte(encoded), &config); err != nil {
		return fmt.Errorf("%s: %w", workerEnv, err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()

	q, err := dialQueue(config.URL, config.Stream)
	if err != nil {
		return err
	}
	defer q.js.Conn().Close()
	consumer, err := q.js.Consumer(ctx, q.name, consumerName)
	if err != nil {
		return err
	}
	ledger, err := q.js.KeyValue(ctx, q.name)
	if err != nil {
		return err
	}
	pool, err := executor.New("jobs",
		executor.WithWorkers(config.WorkerCount, config.WorkerCount),
		executor.WithQueue(config.QueueSize, executor.Block),
		executor.WithHooks(otelx.New(otelx.WithTracerProvider(sdktrace.NewTracerProvider()))),
	)
	if err != nil {
		return err
	}
	defer pool.Close()
	context.AfterFunc(ctx, func() {
		time.AfterFunc(config.GracePeriod, func() { pool.ShutdownNow() })
	})

	if err := writeRecord(ctx, eventReady, 0); err != nil {
		return err
	}
	return join.Run(ctx, join.Config{
		JetStream: q.js,
		Consumer:  consumer,
		Ledger:    ledger,
		Pool:      pool,
		Handle: func(ctx context.Context, msg join.Message) error {
			return handleMessage(ctx, q, config.JobDuration, msg)
		},
		GiveUp:      join.DeadLetter(q.js, q.getDeadLetterSubject()),
		Backoff:     100 * time.Millisecond,
		TaskOptions: []executor.TaskOption{executor.Timeout(config.JobDuration + 2*time.Second)},
	})
}

func handleMessage(ctx context.Context, q queue, jobDuration time.Duration, msg join.Message) error {
	job, err := strconv.Atoi(string(msg.Data()))
	if err != nil {
		return fmt.Errorf("%w: %w", join.ErrPermanent, err)
	}
	if msg.Subject() == q.formatSubject("follow-up") {
		return writeRecord(ctx, eventFollowUp, job)
	}
	if err := writeRecord(ctx, eventStarted, job); err != nil {
		return err
	}
	select {
	case <-time.After(jobDuration):
	case <-ctx.Done():
		return ctx.Err()
	}
	if hasFollowUp(job) {
		if err := q.publish(ctx, "follow-up", strconv.Itoa(job)); err != nil {
			return err
		}
	}
	return writeRecord(ctx, eventFinished, job)
}

// writeRecord writes a record to standard output in one unbuffered write, so that
// what a task has recorded is not lost on SIGKILL.
func writeRecord(ctx context.Context, e event, job int) error {
	return json.NewEncoder(os.Stdout).Encode(record{e, job, trace.SpanContextFromContext(ctx).TraceID().String(), time.Now()})
}
