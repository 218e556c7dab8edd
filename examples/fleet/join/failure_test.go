package join_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
)

// countRunsUntilGiveUp calls Run with a Handle that fails, and returns how often
// that was called before the message was reported.
func (f *fixture) countRunsUntilGiveUp() int32 {
	f.Helper()
	var runCount atomic.Int32
	f.Pool = f.newPool()
	f.Handle = func(context.Context, join.Message) error { runCount.Add(1); return errTest }
	f.startRun()
	if cause := receiveValue(f, f.causes); !errors.Is(cause, errTest) {
		f.Errorf("GiveUp received %v", cause)
	}
	return runCount.Load()
}

func TestDeliveries_ExcludeUnhandledDeliveries(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	f.Deliveries, f.MaxBackoff = 2, time.Millisecond
	f.publish("x")
	f.skipDeliveries(20)
	if runCount := f.countRunsUntilGiveUp(); runCount != 2 {
		t.Errorf("GiveUp called after %d failures, expected 2", runCount)
	}
}

func TestDeliveries_ExcludeRunsInterruptedByShutdown(t *testing.T) {
	t.Parallel()
	for name, skippedCount := range map[string]int{"not isolated": 0, "isolated": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{})
			f.Deliveries, f.MaxBackoff = 2, time.Millisecond
			started := make(chan struct{}, 1)
			f.Handle = func(ctx context.Context, _ join.Message) error {
				started <- struct{}{}
				<-ctx.Done()
				return fmt.Errorf("%w: connection reset", join.ErrPermanent) // does not wrap the cancellation
			}
			f.publish("x")
			for range 4 {
				f.skipDeliveries(skippedCount)
				f.Pool = f.newPool()
				_, wait := f.startRun()
				receiveValue(f, started)
				f.Pool.ShutdownNow()
				if err := wait(); err != nil {
					t.Fatal(err)
				}
			}
			if runCount := f.countRunsUntilGiveUp(); runCount != 2 {
				t.Errorf("GiveUp called after %d failures, expected 2", runCount)
			}
		})
	}
}

func TestDeliveries_CountTimeoutsAcrossProcesses(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	f.Deliveries, f.TaskOptions = 3, []executor.TaskOption{executor.Timeout(time.Millisecond)}
	pool := f.Pool
	f.Handle = func(ctx context.Context, _ join.Message) error {
		_ = pool.Shutdown(ctx) // from a task it does not wait, and it makes this run the last
		<-ctx.Done()
		return ctx.Err()
	}
	f.publish("x")
	if _, wait := f.startRun(); wait() != nil {
		t.Fatal(wait())
	}
	if runCount := f.countRunsUntilGiveUp(); runCount != 2 {
		t.Errorf("GiveUp called after a timeout and %d failures, expected 2", runCount)
	}
}

func TestIsolation_RunsAfterEarlierAndBeforeLaterTasks(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithWorkers(4, 4))
	started, finish := make(chan string, 3), make(chan struct{})
	f.Handle = func(ctx context.Context, msg join.Message) error {
		started <- string(msg.Data())
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return nil
	}
	f.publish("isolated")
	f.skipDeliveries(1)
	second := must(f.Consumer.Next())
	f.publish("earlier")
	f.startRun()
	for i, expected := range []string{"earlier", "isolated", "later"} {
		if actual := receiveValue(f, started); actual != expected {
			t.Fatalf("%q started, expected %q", actual, expected)
		}
		if i == 0 {
			if err := second.Nak(); err != nil {
				t.Fatal(err)
			}
			f.waitForLog("running it in isolation")
			f.publish("later")
		}
		time.Sleep(200 * time.Millisecond) // allows an unexpected start to occur; load cannot cause a failure
		if len(started) > 0 {
			t.Fatalf("%q started concurrently with %q", <-started, expected)
		}
		finish <- struct{}{}
	}
	f.waitUntilAcknowledged(5)
}

func TestIsolation_IsExclusiveAcrossConsumers(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	started, release := f.blockTasks()
	f.publish("x")
	other := must(f.stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "others", FilterSubject: "job"}))
	for _, f.Consumer = range []jetstream.Consumer{other, f.Consumer} {
		f.skipDeliveries(2)
		f.Pool = f.newPool()
		f.startRun()
	}
	receiveValue(f, started)
	f.waitUntil("both to require isolation", func() bool { return len(f.findLogLines("running it in isolation")) == 2 })
	time.Sleep(200 * time.Millisecond) // allows an unexpected start to occur
	if len(started) > 0 {
		t.Error("two isolated messages ran concurrently")
	}
	release()
	receiveValue(f, started)
}

func TestIsolation_KillDuringShutdownIsNotCounted(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	started, release := f.blockTasks()
	defer release()
	f.publish("x")
	f.skipDeliveries(2)
	cancel, _ := f.startRun()
	receiveValue(f, started)
	readRecords := func() (values string) {
		for _, key := range must(f.Ledger.Keys(t.Context())) {
			values += string(must(f.Ledger.Get(t.Context(), key)).Value())
		}
		return values
	}
	if !strings.Contains(readRecords(), `"deaths":1`) {
		t.Errorf("the ledger has %s during the isolated run, expected a crash count of 1", readRecords())
	}
	cancel()
	f.waitUntil("the crash count to be restored", func() bool { return strings.Contains(readRecords(), `"deaths":0`) })
}

func TestGiveUp_IsRetriedWithoutRerunningTask(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	var runCount, reportCount atomic.Int32
	f.TaskOptions = []executor.TaskOption{executor.Retry(executor.Backoff{Attempts: 3, First: time.Millisecond})}
	f.Handle = func(context.Context, join.Message) error {
		runCount.Add(1)
		return fmt.Errorf("%w: no such user", join.ErrPermanent)
	}
	f.GiveUp = func(_ context.Context, _ join.Message, cause error) error {
		if !errors.Is(cause, join.ErrPermanent) || cause.Error() != "permanent failure: no such user" {
			t.Errorf("GiveUp received %v", cause)
		}
		if reportCount.Add(1) < 3 {
			return errTest
		}
		return nil
	}
	f.publish("x")
	f.startRun()
	f.waitUntilAcknowledged(3)
	if runCount.Load() != 1 {
		t.Errorf("the task ran %d times, expected 1", runCount.Load())
	}
}

func TestRun_DeletedLedgerDelaysOnlyFailedMessages(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	f.Handle = func(_ context.Context, msg join.Message) error {
		if string(msg.Data()) == "failing" {
			return errTest
		}
		return nil
	}
	if err := f.js.DeleteKeyValue(t.Context(), "ledger"); err != nil {
		t.Fatal(err)
	}
	f.publish("failing")
	f.startRun()
	f.waitForLog("writing the ledger")
	f.waitForLog("reading the ledger")
	f.publish("succeeding")
	f.waitUntil("only the new message to be acknowledged", func() bool { return f.Pool.Stats().Succeeded == 1 && f.getInfo().NumAckPending == 1 })
	if len(f.causes) > 0 {
		t.Errorf("GiveUp received %v", <-f.causes)
	}
}
