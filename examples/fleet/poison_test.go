package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// crashingWorkerEnv holds "URL STREAM", and makes the test binary a worker that the
// job "poison" crashes. It prints the other jobs as they finish.
const crashingWorkerEnv = "GALLEY_FLEET_CRASHING_WORKER"

func runCrashingWorker(url, stream string) {
	ctx, stop := context.WithCancel(context.Background())
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()
	q := must(dialQueue(url, stream))
	err := join.Run(ctx, join.Config{
		JetStream: q.js,
		Consumer:  must(q.js.Consumer(context.Background(), stream, consumerName)),
		Ledger:    must(q.js.KeyValue(context.Background(), stream)),
		Pool:      must(executor.New("jobs", executor.WithWorkers(20, 20), executor.WithQueue(4, executor.Block))),
		Handle: func(_ context.Context, msg join.Message) error {
			if string(msg.Data()) == "poison" {
				time.Sleep(10 * time.Millisecond) // while the other jobs start
				return must(os.FindProcess(os.Getpid())).Kill()
			}
			time.Sleep(100 * time.Millisecond)
			fmt.Printf("%s\n", msg.Data())
			return nil
		},
		GiveUp:     join.DeadLetter(q.js, q.getDeadLetterSubject()),
		Deliveries: 1,
		Logger:     slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
}

func TestPoisonMessage_OnlyCrashingJobIsDeadLettered(t *testing.T) {
	skipIfShortElseParallel(t)
	f := startFleet(t, settings{}, time.Second, 0, 0)
	var healthyJobs []string
	for job := range 20 {
		body := "poison"
		if job != 7 {
			body = strconv.Itoa(job)
			healthyJobs = append(healthyJobs, body)
		}
		require.NoError(t, f.queue.publish(t.Context(), "job", body))
	}

	var out strings.Builder
	crashCount := 0
	for isAcknowledged := false; !isAcknowledged; {
		p, err := spawnProcess(crashingWorkerEnv+"="+f.settings.URL+" "+f.queue.name, func(r io.Reader) error {
			_, err := io.Copy(&out, r)
			return err
		})
		require.NoError(t, err)
		t.Cleanup(func() { _ = p.kill() })
		waitUntil(t, "the worker to crash or finish", func(ctx context.Context) bool {
			select {
			case <-p.exited:
				crashCount++
				return true
			default:
				info, err := f.consumer.Info(ctx)
				isAcknowledged = err == nil && info.Delivered.Stream >= 20 && info.NumAckPending == 0
				return isAcknowledged
			}
		})
		_ = p.kill() // it may have exited
		if crashCount > 5 {
			t.Fatal("more than two crashes without isolation and three with it")
		}
	}

	slices.Sort(healthyJobs)
	if finishedJobs := slices.Compact(slices.Sorted(strings.FieldsSeq(out.String()))); !slices.Equal(finishedJobs, healthyJobs) {
		t.Errorf("the finished jobs are %v, expected %v", finishedJobs, healthyJobs)
	}
	deadLetter := must(must(f.queue.js.Stream(t.Context(), f.queue.name)).GetLastMsgForSubject(t.Context(), f.queue.getDeadLetterSubject()))
	n, cause := must(f.queue.countDeadLetters(t.Context())), deadLetter.Header.Get(join.CauseHeader)
	if n != 1 || string(deadLetter.Data) != "poison" || cause != strconv.Quote(join.ErrUnsettled.Error()) || crashCount < 3 {
		t.Errorf("%d dead letters after %d crashes, the last %q for %s", n, crashCount, deadLetter.Data, cause)
	}
}
