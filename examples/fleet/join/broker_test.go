package join_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
)

func TestRun_LogsOutageAndRecoveryOnce(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{AckWait: 5 * time.Second}, executor.WithWorkers(3, 3))
	started, release := f.blockTasks()
	f.publish("a", "b")
	f.startRun()
	receiveValue(f, started)
	receiveValue(f, started)
	f.stopBroker()
	release() // so that acknowledgements fail throughout, and AckWait passes
	f.waitForLog("cannot fetch messages")
	time.Sleep(join.ReplyRetryPeriod() + time.Second) // allows an unexpected log line to occur
	f.restartBroker()
	f.waitForLog("fetching messages again")
	f.waitUntil("the acknowledgements", func() bool { return f.getInfo().NumAckPending == 0 })
	if lines := f.log.Lines(); len(lines) != 2 || len(started) > 0 {
		t.Errorf("%d jobs ran again; log:\n%v", len(started), lines)
	}
}

func TestRun_FullPoolDetectsOutageAndStops(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	started, release := f.blockTasks()
	f.publish("x")
	cancel, wait := f.startRun()
	receiveValue(f, started)
	f.stopBroker()
	f.waitForLog("cannot fetch messages")
	cancel()
	release()
	if err := wait(); err != nil || len(f.findLogLines("may deliver the message again")) != 1 {
		t.Errorf("got %v; log:\n%v", err, f.log.Lines())
	}
}

func TestRun_PausedConsumerIsNotLoggedAsOutage(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	must(f.stream.PauseConsumer(t.Context(), "workers", time.Now().Add(5*time.Second)))
	f.publish("x")
	f.startRun()
	f.waitUntilAcknowledged(1)
	if lines := f.log.Lines(); len(lines) > 0 {
		t.Errorf("log:\n%v", lines)
	}
}
