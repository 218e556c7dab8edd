package join_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
)

var errTest = errors.New("test error")

func TestRun_FetchesOnlyUpToPoolCapacity(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithWorkers(2, 2), executor.WithQueue(3, executor.Abort))
	f.publish(slices.Repeat([]string{"x"}, 50)...)
	fastHandle, slowPool := f.Handle, f.Pool
	_, release := f.blockTasks()
	f.startRun()
	f.waitUntil("the slow pool to fill", func() bool { return slowPool.Stats().Queued == 3 })

	f.Handle, f.Pool = fastHandle, f.newPool()
	f.startRun()
	f.waitUntil("the second pool to run and acknowledge the other 45 messages", func() bool {
		return f.Pool.Stats().Succeeded == 45 && f.getInfo().NumAckPending == 5
	})
	if actual := slowPool.Stats().Submitted; actual != 5 {
		t.Errorf("the slow pool received %d messages, expected 5", actual)
	}
	release()
	f.waitUntilAcknowledged(50)
}

func TestRun_SendsHeartbeatsForRunningAndQueuedMessages(t *testing.T) {
	const ackWait = time.Second
	f := newFixture(t, jetstream.ConsumerConfig{AckWait: ackWait}, executor.WithQueue(2, executor.Block))
	started, release := f.blockTasks()
	f.publish("running", "queued") // which leaves capacity for a redelivery
	f.startRun()
	receiveValue(f, started)
	time.Sleep(ackWait * 3 / 2)
	release()
	f.waitUntilAcknowledged(2)
}

func TestRun_SubmitsMessagesInOrder(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{MaxRequestBatch: 7, MaxRequestExpires: 100 * time.Millisecond}, executor.WithQueue(30, executor.Block))
	started, release := f.blockTasks()
	release()
	expected := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
	f.publish(expected...)
	f.startRun()
	for _, body := range expected {
		if actual := receiveValue(f, started); actual != body {
			t.Fatalf("got %q, expected %q", actual, body)
		}
	}
}

func TestRun_RetriesWithBackoffUpToDeliveries(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	runTimes := make(chan time.Time, 10)
	f.Deliveries, f.Backoff = 3, 50*time.Millisecond
	f.Handle = func(context.Context, join.Message) error { runTimes <- time.Now(); panic(errTest) }
	f.publish("x")
	f.startRun()
	if cause := receiveValue(f, f.causes); !errors.Is(cause, errTest) {
		t.Errorf("GiveUp received %v", cause)
	}
	f.waitUntilAcknowledged(3)
	first, second, third := receiveValue(f, runTimes), receiveValue(f, runTimes), receiveValue(f, runTimes)
	if second.Sub(first) < f.Backoff || third.Sub(second) < 2*f.Backoff {
		t.Errorf("waited %v and %v, expected at least %v and twice that", second.Sub(first), third.Sub(second), f.Backoff)
	}
}

func TestDeadLetter_PermanentFailureIsNotRetried(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	f.Handle = func(context.Context, join.Message) error {
		return fmt.Errorf("%w: two\r\nlines\xff%s", join.ErrPermanent, strings.Repeat("x", 2<<20))
	}
	f.GiveUp = join.DeadLetter(f.js, "dead")
	must(join.Publish(t.Context(), f.js, &nats.Msg{Subject: "job", Data: []byte("body"), Header: nats.Header{"Tenant": {"a"}}},
		jetstream.WithMsgID("1"), jetstream.WithExpectLastSequence(0)))
	f.startRun()
	f.waitUntilAcknowledged(1)
	deadLetter := must(f.stream.GetLastMsgForSubject(t.Context(), "dead"))
	if string(deadLetter.Data) != "body" || deadLetter.Header.Get("Tenant") != "a" || deadLetter.Header.Get(join.SubjectHeader) != "job" ||
		!strings.HasPrefix(deadLetter.Header.Get(join.CauseHeader), `"permanent failure: two\r\nlines\xffxx`) {
		t.Errorf("got %q with %v", deadLetter.Data, deadLetter.Header)
	}
}

// Capacity is not reserved, so another submitter can take it while a fetch waits.
func TestRun_MessageIsNotLostWhenPoolFillsDuringFetch(t *testing.T) {
	t.Parallel()
	for policy, deliveries := range map[executor.Policy]uint64{
		executor.Abort: 2, executor.Discard: 2, executor.Block: 1, executor.CallerRuns: 1,
	} {
		t.Run(string(policy), func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithQueue(0, policy))
			released, pool := make(chan struct{}), f.Pool
			f.JetStream = fetchInterceptor{f.js, sync.OnceFunc(func() {
				if err := pool.Go(func() { <-released }); err != nil {
					t.Error(err)
				}
			})}
			f.Deliveries = 1 // which the rejection must not consume
			f.publish("x")
			f.startRun()
			f.waitUntil("the message's submit to saturate the pool", func() bool { return pool.Stats().Saturated == 1 })
			close(released)
			f.waitUntilAcknowledged(deliveries)
			f.waitUntil("both tasks to succeed", func() bool { return pool.Stats().Succeeded == 2 })
		})
	}
}

// fetchInterceptor calls beforeFetch between WaitRoom and the fetch.
type fetchInterceptor struct {
	jetstream.JetStream
	beforeFetch func()
}

func (js fetchInterceptor) Options() jetstream.JetStreamOptions {
	js.beforeFetch()
	return js.JetStream.Options()
}

func TestRun_DroppedMessageIsRedelivered(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithQueue(1, executor.DiscardOldest))
	started, release := f.blockTasks()
	f.Deliveries = 1 // which the drop must not consume
	f.publish("running", "evicted")
	f.startRun()
	receiveValue(f, started)
	f.waitUntil("the queue to fill", func() bool { return f.Pool.Stats().Queued == 1 })
	if err := f.Pool.Go(func() {}); err != nil {
		t.Fatal(err)
	}
	release()
	f.waitUntilAcknowledged(3)
	if actual := receiveValue(f, started); actual != "evicted" {
		t.Errorf("%q ran, expected the evicted message", actual)
	}
}

func TestRun_CancelDrainsFetchedMessages(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithQueue(1, executor.Block))
	_, release := f.blockTasks()
	f.publish("running", "queued", "unfetched")
	cancel, wait := f.startRun()
	f.waitUntil("the queue to fill", func() bool { return f.Pool.Stats().Queued == 1 })
	cancel()
	release()
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	if succeededCount, info := f.Pool.Stats().Succeeded, f.getInfo(); succeededCount != 2 || info.Delivered.Consumer != 2 {
		t.Errorf("%d tasks done of %d delivered, expected 2 of 2", succeededCount, info.Delivered.Consumer)
	}
	f.waitUntil("both to be acknowledged", func() bool { return f.getInfo().NumAckPending == 0 })
}

func TestRun_ShutdownNowNaksRunningAndQueuedMessages(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithQueue(1, executor.Block))
	fastHandle := f.Handle
	f.blockTasks()
	f.publish("running", "queued")
	_, wait := f.startRun()
	f.waitUntil("the queue to fill", func() bool { return f.Pool.Stats().Queued == 1 })
	f.Pool.ShutdownNow()
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	f.Handle, f.Pool = fastHandle, f.newPool()
	f.startRun()
	f.waitUntilAcknowledged(4)
}

func TestRun_ReturnsErrorWhenConsumerOrConnectionEnds(t *testing.T) {
	t.Parallel()
	for expected, end := range map[error]func(*fixture) error{
		jetstream.ErrConsumerNotFound: func(f *fixture) error { return f.stream.DeleteConsumer(f.Context(), "workers") },
		jetstream.ErrStreamNotFound:   func(f *fixture) error { return f.js.DeleteStream(f.Context(), "JOBS") },
		nats.ErrConnectionClosed:      func(f *fixture) error { f.js.Conn().Close(); return nil },
	} {
		t.Run(expected.Error(), func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{})
			if err := end(f); err != nil {
				t.Fatal(err)
			}
			if _, wait := f.startRun(); !errors.Is(wait(), expected) {
				t.Errorf("Run returned %v, expected %q", wait(), expected)
			}
		})
	}
}

func TestRun_RejectsUnsafeSettings(t *testing.T) {
	t.Parallel()
	for expected, c := range map[string]struct {
		consumer jetstream.ConsumerConfig
		change   func(*fixture)
	}{
		"AckExplicitPolicy":    {consumer: jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy}},
		"MaxDeliver":           {consumer: jetstream.ConsumerConfig{MaxDeliver: 3}},
		"BackOff":              {consumer: jetstream.ConsumerConfig{BackOff: []time.Duration{time.Second}}},
		"HeadersOnly":          {consumer: jetstream.ConsumerConfig{HeadersOnly: true}},
		"PriorityGroups":       {consumer: jetstream.ConsumerConfig{PriorityPolicy: jetstream.PriorityPolicyOverflow, PriorityGroups: []string{"a"}}},
		"required":             {change: func(f *fixture) { f.GiveUp = nil }},
		"JetStream and Ledger": {change: func(f *fixture) { f.Ledger = nil }},
		"TTL":                  {change: func(f *fixture) { f.MaxBackoff = 23 * time.Hour }},
		"negative":             {change: func(f *fixture) { f.Deliveries = -1 }},
		"above the Max":        {change: func(f *fixture) { f.MaxBackoff = time.Nanosecond }},
		"shorten the queue":    {change: func(f *fixture) { f.Pool = must(executor.New("default")) }},
		"unbounded":            {change: func(f *fixture) { f.Pool = f.newPool(executor.WithQueue(executor.Unbounded, executor.Block)) }},
		"wrapped":              {change: func(f *fixture) { f.Pool = must(executor.Wrap("w", func(task func()) error { task(); return nil })) }},
		"AckNone": {change: func(f *fixture) {
			f.Consumer = must(f.stream.OrderedConsumer(f.Context(), jetstream.OrderedConsumerConfig{}))
		}},
	} {
		t.Run(expected, func(t *testing.T) {
			f := newFixture(t, c.consumer)
			if c.change != nil {
				c.change(f)
			}
			if _, wait := f.startRun(); wait() == nil || !strings.Contains(wait().Error(), expected) {
				t.Errorf("Run returned %v, expected %q", wait(), expected)
			}
		})
	}
}
