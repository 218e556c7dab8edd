// Fleet shows pools in several processes sharing one queue on NATS JetStream.
// It starts three workers, publishes jobs, kills a worker midway, and counts
// what the workers recorded.
//
//	go run ./examples/fleet                             # embeds nats-server on loopback
//	go run ./examples/fleet -url nats://127.0.0.1:4222  # creates a stream and a bucket there, and deletes them
//
// The reusable part is package join. worker.go is an example of its use.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/galley/galley/examples/fleet/internal/broker"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if settings, ok := os.LookupEnv(workerEnv); ok {
		err = runWorker(ctx, settings)
	} else {
		url := flag.String("url", "", "use this NATS server instead of an embedded one")
		jobCount := flag.Int("jobs", 5000, "how many jobs to publish")
		flag.Parse()
		err = runDemo(ctx, os.Stdout, *url, *jobCount)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func runDemo(ctx context.Context, out io.Writer, url string, jobCount int) error {
	const maxJobs = 1_000_000 // the job log is kept in memory
	if jobCount < 1 || jobCount > maxJobs {
		return fmt.Errorf("-jobs is %d, and must be from 1 to %d", jobCount, maxJobs)
	}
	if url == "" {
		dir, err := os.MkdirTemp("", "galley-fleet-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		var stop func()
		if url, stop, err = broker.Start(dir, broker.AnyPort); err != nil {
			return err
		}
		defer stop()
		fmt.Fprintf(out, "started nats-server at %s\n", url)
	}

	const ackWait = 2 * time.Second
	config := settings{URL: url, WorkerCount: 12, QueueSize: 4, JobDuration: 25 * time.Millisecond, GracePeriod: 5 * time.Second}
	f, err := newFleet(ctx, config, ackWait)
	if err != nil {
		return err
	}
	defer f.close()
	if err := f.startWorkers(ctx, 3); err != nil {
		return err
	}
	fmt.Fprintf(out, "started 3 worker processes, each a pool of %d with a queue of %d\n", config.WorkerCount, config.QueueSize)

	if err := f.queue.publish(ctx, "job", "not a number"); err != nil {
		return err
	}
	fmt.Fprintf(out, "publishing one malformed message, and %d jobs of %v\n", jobCount, config.JobDuration)
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return f.publishJobs(groupCtx, jobCount) })
	group.Go(func() error {
		if err := f.waitUntilFinished(groupCtx, jobCount/2); err != nil {
			return err
		}
		fmt.Fprintf(out, "killing worker 1 with SIGKILL at %d done; its messages are redelivered after %v\n", f.log.countFinished(), ackWait)
		return f.workers[0].kill()
	})
	if err := group.Wait(); err != nil {
		return err
	}

	counts, err := f.drainAndCount(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(out)
	for i := range f.workers {
		fmt.Fprintf(out, "worker %d finished %d jobs\n", i+1, counts.finishedByWorker[i])
	}
	fmt.Fprintf(out, "%d terminated and stored as a dead letter\n", counts.deadLetterCount)
	fmt.Fprintf(out, "%d of %d follow-ups done; %d tasks ran outside their publisher's trace\n\n", counts.followUpCount, counts.expectedFollowUpCount, counts.wrongTraceCount)
	fmt.Fprintln(out, counts)
	if counts.countLost() > 0 || counts.followUpCount < counts.expectedFollowUpCount {
		return errors.New("work was lost")
	}
	return nil
}
