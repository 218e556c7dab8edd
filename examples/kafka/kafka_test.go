package kafka

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kotel"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/otelx"
)

// Values for kgo.AutoCommitInterval.
const (
	shortCommitInterval = 100 * time.Millisecond // the minimum
	longCommitInterval  = time.Hour              // so that only a revocation commits
)

var errDeclined = errors.New("card declined")

func acceptRecord(context.Context, *kgo.Record) error { return nil }

func TestConsumeTopic_OrdersEachKeyAndRunsKeysInParallel(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	keys := []string{"a", "b", "c", "d"}
	f.produceRecords(0, slices.Repeat(keys, 50)...)

	// The first records of all keys must be running concurrently, and then each needs a retry.
	var startedCount atomic.Int32
	wait, release := f.newLatch()
	f.startConsumer(shortCommitInterval, func(ctx context.Context, r *kgo.Record) error {
		if string(r.Value) != "0" || executor.Attempt(ctx) > 1 {
			return nil
		}
		if int(startedCount.Add(1)) == len(keys) {
			release()
		}
		wait()
		return errDeclined
	})
	f.waitForCommit(0, 200)
	for _, key := range keys {
		f.assertHandled(key, 50)
	}
}

func TestConsumeTopic_CommitsNoOffsetPastUnfinishedRecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.produceRecords(0, "a", "a", "slow", "a", "b")
	wait, release := f.newLatch()
	c := f.startConsumer(shortCommitInterval, func(_ context.Context, r *kgo.Record) error {
		if string(r.Key) == "slow" {
			wait()
		}
		return nil
	})
	f.waitUntil("4 finished records", func() bool { s := c.pool.Stats(); return s.Succeeded == 4 && s.Running == 1 })

	// A commit for the other partition also has all that was marked for this one.
	f.produceRecords(1, "c")
	f.waitForCommit(1, 1)
	f.assertCommittedOffset(0, 2)

	release()
	f.waitForCommit(0, 5)
}

func TestConsumeTopic_PollsNoMoreThanThePoolAccepts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.produceRecords(0, slices.Repeat([]string{"a"}, 500)...)
	wait, release := f.newLatch()
	c := f.startConsumer(shortCommitInterval, func(context.Context, *kgo.Record) error { wait(); return nil },
		executor.WithQueue(16, executor.Abort))
	f.waitUntil("a full queue", func() bool { return c.pool.Stats().Queued >= 16 })
	release()
	f.waitForCommit(0, 500)
	f.assertHandled("a", 500)
	if rejectedCount := c.pool.Stats().Rejected; rejectedCount != 0 {
		t.Errorf("%d records were rejected, expected 0", rejectedCount)
	}
}

// It replaces the default logger, so it is not parallel.
func TestConsumeTopic_HaltsAKeyAfterItsFinalFailure(t *testing.T) {
	for name, test := range map[string]struct {
		fail             func() error
		expectedAttempts int32
	}{
		"error": {func() error { return errDeclined }, 3},
		"panic": {func() error { panic(errDeclined) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			log, f := logtest.Default(t), newFixture(t)
			f.produceRecords(0, "a", "b", "a", "a", "b")
			var attemptCount atomic.Int32
			c := f.startConsumer(longCommitInterval, func(_ context.Context, r *kgo.Record) error {
				if r.Offset != 2 {
					return nil
				}
				attemptCount.Add(1)
				return test.fail()
			})
			f.waitUntil("the key to halt", func() bool { return len(log.Lines("key halted")) > 0 })
			f.produceRecords(0, "a", "b")
			f.waitUntil("the last record", func() bool { return len(f.getHandledValues("b")) == 3 })
			c.stop()
			f.assertHandled("a", 1)
			f.assertHandled("b", 3)
			f.assertCommittedOffset(0, 2)
			log.RequireLine(t, "key halted", logtest.Line{"key": "a", "offset": 2})
			if actual := attemptCount.Load(); actual != test.expectedAttempts {
				t.Errorf("the record had %d attempts, expected %d", actual, test.expectedAttempts)
			}

			// The partition's next owner resumes at the failed record.
			f.startConsumer(shortCommitInterval, acceptRecord)
			f.waitForCommit(0, 7)
			f.assertHandled("a", 4)
		})
	}
}

func TestConsumeTopic_KeepsAFailedRecordAfterALaterOneIsDropped(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.produceRecords(0, "b", "a", "a")
	wait, release := f.newLatch()
	c := f.startConsumer(longCommitInterval, func(_ context.Context, r *kgo.Record) error {
		if r.Offset == 0 {
			return nil
		}
		wait()
		return errDeclined
	}, executor.WithMaxWait(50*time.Millisecond))
	f.waitUntil("the last record to expire", func() bool { return c.pool.Stats().Dropped == 1 })
	release()
	c.stop()
	f.assertCommittedOffset(0, 1)
}

func TestConsumeTopic_RebalanceLosesAndRepeatsNoRecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	produceToBothPartitions := func() {
		f.produceRecords(0, slices.Repeat([]string{"a", "b"}, 10)...)
		f.produceRecords(1, slices.Repeat([]string{"c", "d"}, 10)...)
	}
	produceToBothPartitions()
	wait, release := f.newLatch()
	first := f.startConsumer(longCommitInterval, func(_ context.Context, r *kgo.Record) error {
		if string(r.Value) == "5" {
			wait()
		}
		return nil
	})
	f.waitUntil("each key to block", func() bool { s := first.pool.Stats(); return s.Submitted == 40 && s.Succeeded == 20 })

	// A second member joins while the first has running and queued records of both partitions.
	second := f.startConsumer(longCommitInterval, acceptRecord)
	f.waitUntil("the second member to join", func() bool { return len(f.cluster.GroupInfo(groupName).Members) == 2 })
	time.Sleep(500 * time.Millisecond) // ten heartbeats, in which a consumer that does not drain would release a partition
	release()
	f.waitUntil("the second member's assignment", func() bool {
		members := f.cluster.GroupInfo(groupName).Members
		return len(members) == 2 && members[0].NumAssigned() == 1 && members[1].NumAssigned() == 1
	})
	produceToBothPartitions()
	f.waitUntil("a partition on each member", func() bool { return first.pool.Stats().Succeeded == 60 && second.pool.Stats().Succeeded == 20 })

	// The first member leaves, and the second is assigned its partition.
	first.stop()
	produceToBothPartitions()
	f.waitUntil("both partitions on the second member", func() bool { return second.pool.Stats().Succeeded >= 60 })
	second.stop()
	for _, key := range []string{"a", "b", "c", "d"} {
		f.assertHandled(key, 30)
	}
	f.assertCommittedOffset(0, 60)
	f.assertCommittedOffset(1, 60)
}

func TestConsumeTopic_ContinuesTheProducersTrace(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	f := newFixture(t, kgo.WithHooks(kotel.NewTracer(kotel.TracerProvider(provider), kotel.TracerPropagator(propagation.TraceContext{}))))
	f.produceRecords(0, "a", "b", "a")
	var handlerSpanIDs sync.Map
	f.startConsumer(shortCommitInterval, func(ctx context.Context, _ *kgo.Record) error {
		handlerSpanIDs.Store(trace.SpanContextFromContext(ctx).SpanID(), true)
		return nil
	}, executor.WithHooks(otelx.New(otelx.WithTracerProvider(provider))))
	f.waitForCommit(0, 3)

	spansByKind := map[trace.SpanKind][]sdktrace.ReadOnlySpan{}
	for _, span := range spans.Ended() {
		spansByKind[span.SpanKind()] = append(spansByKind[span.SpanKind()], span)
	}
	producerSpans, consumerSpans := spansByKind[trace.SpanKindProducer], spansByKind[trace.SpanKindConsumer]
	if len(producerSpans) != 3 || len(consumerSpans) != 3 {
		t.Fatalf("got %d producer and %d consumer spans, expected 3 of each", len(producerSpans), len(consumerSpans))
	}
	for _, parent := range producerSpans {
		index := slices.IndexFunc(consumerSpans, func(span sdktrace.ReadOnlySpan) bool { return span.Parent().SpanID() == parent.SpanContext().SpanID() })
		if index < 0 {
			t.Fatalf("the producer span %v has no child", parent.SpanContext().SpanID())
		}
		child := consumerSpans[index]
		if child.Name() != "process orders" || child.SpanContext().TraceID() != parent.SpanContext().TraceID() {
			t.Errorf("the child is %q in trace %v, expected \"process orders\" in %v", child.Name(), child.SpanContext().TraceID(), parent.SpanContext().TraceID())
		}
		if _, isCurrent := handlerSpanIDs.Load(child.SpanContext().SpanID()); !isCurrent {
			t.Errorf("no handler ran in the consumer span %v", child.SpanContext().SpanID())
		}
	}
}
