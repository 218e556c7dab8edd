package join_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func (f *fixture) updateConsumer(update func(*jetstream.ConsumerConfig)) {
	cfg := f.getInfo().Config
	update(&cfg)
	must(f.stream.UpdateConsumer(f.Context(), cfg))
}

// waitForLease waits until a Run has read the consumer's settings for the first time.
func (f *fixture) waitForLease() {
	f.Helper()
	f.waitUntil("the lease", func() bool { return must(f.Ledger.Status(f.Context())).Values() > 0 })
}

func TestRun_TrafficIsProportionalToAckWait(t *testing.T) {
	t.Parallel()
	const period = 3 * time.Second
	for _, ackWait := range []time.Duration{10 * time.Second, 5 * time.Minute} {
		t.Run(ackWait.String(), func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{AckWait: ackWait}, executor.WithWorkers(3, 3))
			started, release := f.blockTasks()
			var heartbeatCount, requestCount atomic.Int64
			observer := f.connect()
			countMessages := func(subject string, count *atomic.Int64) {
				must(observer.Subscribe(subject, func(*nats.Msg) { count.Add(1) }))
			}
			f.publish("a", "b")
			f.startRun()
			receiveValue(f, started)
			receiveValue(f, started)
			f.waitForLease()
			start := time.Now()
			countMessages("$JS.ACK.>", &heartbeatCount)
			countMessages("$JS.API.CONSUMER.INFO.>", &requestCount)
			countMessages("$KV.>", &requestCount)
			require.NoError(t, observer.Flush())
			time.Sleep(period)

			heartbeats, requests := heartbeatCount.Load(), requestCount.Load()
			elapsed := time.Since(start)
			// Two messages with 10 heartbeats per AckWait, and a read and a renewal per refresh.
			maxHeartbeats := 2 * int64((elapsed+time.Second)/(ackWait/10))
			maxRequests := 2 * int64((elapsed+2*time.Second)/min(ackWait/3, time.Minute))
			if heartbeats > maxHeartbeats || requests > maxRequests {
				t.Errorf("%d heartbeats and %d requests in %v, expected at most %d and %d", heartbeats, requests, elapsed, maxHeartbeats, maxRequests)
			}
			if ackWait < waitTimeout {
				f.waitUntil("heartbeats and requests", func() bool { return heartbeatCount.Load() >= 4 && requestCount.Load() >= 2 })
			}
			release()
			f.waitUntilAcknowledged(2)
		})
	}
}

func TestRun_ReturnsErrorAfterMaxDeliverIsSet(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ackWait time.Duration
		bodies  []string // published after the update
	}{
		"at the next refresh": {ackWait: 3 * time.Second},
		"after a redelivery":  {time.Hour, []string{"fails"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{AckWait: c.ackWait})
			f.Handle = func(context.Context, join.Message) error { return errTest }
			_, wait := f.startRun()
			f.waitForLease()
			f.updateConsumer(func(cfg *jetstream.ConsumerConfig) { cfg.MaxDeliver = 3 })
			f.publish(c.bodies...)
			if err := wait(); err == nil || !strings.Contains(err.Error(), "MaxDeliver") {
				t.Errorf("Run returned %v, expected an error that names MaxDeliver", err)
			}
		})
	}
}

func TestRun_HandlesNoMessageAfterHeadersOnlyIsSet(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	started, release := f.blockTasks()
	release()
	_, wait := f.startRun()
	f.waitForLease()
	f.updateConsumer(func(cfg *jetstream.ConsumerConfig) { cfg.HeadersOnly = true })
	f.publish("body")
	if err := wait(); err == nil || !strings.Contains(err.Error(), "HeadersOnly") || len(started)+len(f.causes) > 0 {
		t.Fatalf("got %v after %d calls of Handle and %d of GiveUp", err, len(started), len(f.causes))
	}

	f.updateConsumer(func(cfg *jetstream.ConsumerConfig) { cfg.HeadersOnly = false })
	f.getInfo()
	f.startRun()
	if body := receiveValue(f, started); body != "body" {
		t.Errorf("Handle received %q, expected the original body", body)
	}
}

// A stream that republishes only headers stores such messages.
func TestRun_HandlesEmptyMessageWithSizeHeader(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	must(f.js.PublishMsg(t.Context(), &nats.Msg{Subject: "job", Header: nats.Header{nats.MsgSize: {"4"}}}))
	f.startRun()
	f.waitUntilAcknowledged(1)
	if succeeded := f.Pool.Stats().Succeeded; succeeded != 1 {
		t.Errorf("%d tasks succeeded, expected 1", succeeded)
	}
}

func TestRun_LongJobRunsOnceAfterAckWaitIsShortened(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		workerCount             int // of the process that runs the job
		startBefore, startAfter bool
	}{
		"redelivered to its own process":   {workerCount: 2},
		"redelivered to a running process": {workerCount: 1, startBefore: true},
		"redelivered to a new process":     {workerCount: 1, startAfter: true},
	} {
		t.Run(name, func(t *testing.T) {
			const ackWait = time.Second
			f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithWorkers(c.workerCount, c.workerCount))
			started, release := f.blockTasks()
			f.publish("long")
			f.startRun()
			receiveValue(f, started)
			f.waitForLease()
			f.Pool = f.newPool()
			if c.startBefore {
				f.startRun()
			}
			f.updateConsumer(func(cfg *jetstream.ConsumerConfig) { cfg.AckWait = ackWait })
			if c.startAfter {
				f.getInfo()
				f.startRun()
			}
			f.waitUntil("a redelivery", func() bool { return f.getInfo().Delivered.Consumer > 1 })
			time.Sleep(2 * ackWait) // allows an unexpected start to occur
			if len(started) > 0 {
				t.Errorf("the job ran %d times, expected 1", 1+len(started))
			}
			release()
			f.waitUntil("the acknowledgement", func() bool { return f.getInfo().NumAckPending == 0 })
		})
	}
}

func TestRun_HeartbeatsUseShortenedAckWait(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithWorkers(2, 2))
	started, _ := f.blockTasks()
	heartbeats := make(chan *nats.Msg, 100)
	must(f.js.Conn().ChanSubscribe("$JS.ACK.>", heartbeats))
	f.publish("long")
	f.startRun()
	receiveValue(f, started)
	f.waitForLease()
	f.updateConsumer(func(cfg *jetstream.ConsumerConfig) { cfg.AckWait = time.Second })
	for range 3 {
		receiveValue(f, heartbeats)
	}
}

func TestRun_PostponedMessageOfCrashedProcessRunsAfterLease(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{AckWait: 4 * time.Second})
	started, release := f.blockTasks()
	defer release()
	f.publish("x")
	crashingClient := must(jetstream.New(f.connect()))
	cfg := f.Config
	f.JetStream, f.Consumer, f.Ledger = crashingClient, must(crashingClient.Consumer(t.Context(), "JOBS", "workers")), must(crashingClient.KeyValue(t.Context(), "ledger"))
	f.startRun()
	receiveValue(f, started)
	f.Config = cfg
	f.waitForLease()
	crashingClient.Conn().Close()

	f.updateConsumer(func(cfg *jetstream.ConsumerConfig) { cfg.AckWait = time.Second })
	f.Pool = f.newPool()
	f.startRun()
	f.waitForLog("AckWait was shortened")
	receiveValue(f, started)
	if lines := f.findLogLines("running it in isolation"); len(lines) > 0 {
		t.Errorf("the postponement counted as a crash: %v", lines)
	}
}
