package join_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/internal/broker"
	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
)

// These tests connect to a real server over TCP, so they cannot use a fake clock.
// They wait for conditions, and reach this timeout only when they fail.
const waitTimeout = 20 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A fixture is a server with a work queue, and a Config for it.
type fixture struct {
	*testing.T
	join.Config
	js         jetstream.JetStream
	stream     jetstream.Stream
	causes     chan error // the causes that GiveUp received
	log        *logtest.Recorder
	url, dir   string
	stopBroker func()
}

// newFixture's consumer has an AckWait of an hour unless consumerConfig sets one, so a
// message that is redelivered was negatively acknowledged.
func newFixture(t *testing.T, consumerConfig jetstream.ConsumerConfig, opts ...executor.Option) *fixture {
	t.Parallel()
	f := startFixture(t, t.TempDir())
	f.stream = must(f.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"job", "dead"}}))
	consumerConfig.Durable, consumerConfig.FilterSubject = "workers", "job"
	consumerConfig.AckWait = cmp.Or(consumerConfig.AckWait, time.Hour)
	f.Consumer = must(f.stream.CreateConsumer(t.Context(), consumerConfig))
	f.Ledger = must(f.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "ledger", TTL: 24 * time.Hour}))
	f.Pool = f.newPool(opts...)
	return f
}

// startFixture starts a server on the store in dir. The caller sets the stream, Consumer, Ledger and Pool.
func startFixture(t *testing.T, dir string) *fixture {
	f := &fixture{T: t, dir: dir, log: logtest.New(slog.LevelInfo), causes: make(chan error, 100)}
	f.startBroker(broker.AnyPort)
	f.js = must(jetstream.New(f.connect()))
	f.Config = join.Config{
		JetStream: f.js,
		Handle:    func(context.Context, join.Message) error { return nil },
		GiveUp:    func(_ context.Context, _ join.Message, cause error) error { f.causes <- cause; return nil },
		Backoff:   time.Millisecond,
		Logger:    f.log.Logger,
	}
	return f
}

func (f *fixture) startBroker(port int) {
	var err error
	if f.url, f.stopBroker, err = broker.Start(f.dir, port); err != nil {
		f.Fatal(err)
	}
	f.Cleanup(f.stopBroker)
}

// restartBroker starts the broker with the port and the directory that it had before stopBroker.
func (f *fixture) restartBroker() {
	f.startBroker(must(strconv.Atoi(must(url.Parse(f.url)).Port())))
}

func (f *fixture) connect() *nats.Conn {
	conn := must(nats.Connect(f.url, nats.Timeout(waitTimeout), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond)))
	f.Cleanup(conn.Close)
	return conn
}

// findLogLines returns the log lines that contain text.
func (f *fixture) findLogLines(text string) []logtest.Line {
	return slices.DeleteFunc(f.log.Lines(), func(line logtest.Line) bool { return !strings.Contains(fmt.Sprint(line), text) })
}

func (f *fixture) waitForLog(text string) {
	f.Helper()
	f.waitUntil("a log line with "+text, func() bool { return len(f.findLogLines(text)) > 0 })
}

// skipDeliveries receives n deliveries and records none, as processes that crash do. The
// broker redelivers each immediately, so that no test waits for AckWait.
func (f *fixture) skipDeliveries(n int) {
	for range n {
		if err := must(f.Consumer.Next()).Nak(); err != nil {
			f.Fatal(err)
		}
	}
}

// newPool has one worker and no queue, unless opts override that.
func (f *fixture) newPool(opts ...executor.Option) *executor.Pool {
	p := must(executor.New("jobs", append([]executor.Option{
		executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Block), executor.WithHooks(hooks.Hooks{LogsFailures: true}),
	}, opts...)...))
	f.Cleanup(func() { p.ShutdownNow() })
	return p
}

// startRun calls Run with a copy of the current Config. wait returns its result.
func (f *fixture) startRun() (cancel func(), wait func() error) {
	ctx, cancel := context.WithCancel(f.Context())
	cfg, result := f.Config, make(chan error, 1)
	go func() { result <- join.Run(ctx, cfg) }()
	return cancel, sync.OnceValue(func() error { return receiveValue(f, result) })
}

func (f *fixture) publish(bodies ...string) {
	for _, body := range bodies {
		must(f.js.Publish(f.Context(), "job", []byte(body)))
	}
}

func (f *fixture) getInfo() *jetstream.ConsumerInfo {
	return must(f.Consumer.Info(f.Context()))
}

func (f *fixture) waitUntil(description string, cond func() bool) {
	f.Helper()
	for start := time.Now(); !cond(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > waitTimeout {
			f.Fatalf("timed out waiting for %s; log:\n%v", description, f.log.Lines())
		}
	}
}

// waitUntilAcknowledged waits until every message is acknowledged, and checks how many deliveries that took.
func (f *fixture) waitUntilAcknowledged(deliveries uint64) {
	f.Helper()
	f.waitUntil("every message to be acknowledged", func() bool {
		info := f.getInfo()
		// Nothing is pending, too, until the consumer is notified of a new message.
		return info.Delivered.Consumer >= deliveries && info.NumPending == 0 && info.NumAckPending == 0
	})
	if actual := f.getInfo().Delivered.Consumer; actual != deliveries {
		f.Errorf("%d deliveries, expected %d", actual, deliveries)
	}
}

// blockTasks makes tasks wait for release or their context. started receives each message's body.
func (f *fixture) blockTasks() (started <-chan string, release func()) {
	bodies, released := make(chan string, 100), make(chan struct{})
	f.Handle = func(ctx context.Context, msg join.Message) error {
		bodies <- string(msg.Data())
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return bodies, func() { close(released) }
}

func receiveValue[T any](f *fixture, ch <-chan T) T {
	f.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(waitTimeout):
		f.Fatal("timed out waiting to receive")
		panic("unreachable")
	}
}
