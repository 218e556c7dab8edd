package join_test

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/internal/require"
)

// newRecordedFixture serves a copy of the store that testdata/db2178f/record.go wrote with
// the code of that commit, and binds to one of its consumers. Each has one message.
func newRecordedFixture(t *testing.T, consumer string) *fixture {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/db2178f/store")))
	f := startFixture(t, dir)
	f.stream = must(f.js.Stream(t.Context(), "JOBS"))
	f.Consumer = must(f.stream.Consumer(t.Context(), consumer))
	f.Ledger = must(f.js.KeyValue(t.Context(), "ledger"))
	f.Pool = f.newPool()
	f.MaxBackoff = time.Millisecond
	return f
}

func TestLedger_ReadsRecordsOfEarlierRelease(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		consumer    string
		deliveries  int
		runCount    uint64 // until the message is reported
		isIsolated  bool
		cause       string
		expectedErr error
	}{
		"three failures of five":     {"failed", 5, 2, false, errTest.Error(), errTest},
		"three failures of three":    {"failed", 3, 0, false, "connection reset", nil},
		"permanent failure":          {"unreported", 5, 0, false, "permanent failure: no such user", join.ErrPermanent},
		"one crash in isolation":     {"crashed", 1, 1, true, errTest.Error(), errTest},
		"three crashes in isolation": {"poison", 5, 0, false, join.ErrUnsettled.Error(), join.ErrUnsettled},
	} {
		t.Run(name, func(t *testing.T) {
			f := newRecordedFixture(t, c.consumer)
			f.Deliveries = c.deliveries
			f.Handle = func(context.Context, join.Message) error { return errTest }
			f.startRun()
			cause := receiveValue(f, f.causes)
			if cause.Error() != c.cause || c.expectedErr != nil && !errors.Is(cause, c.expectedErr) {
				t.Errorf("GiveUp received %v, expected %s", cause, c.cause)
			}
			if runCount := f.Pool.Stats().Submitted; runCount != c.runCount {
				t.Errorf("%d runs, expected %d", runCount, c.runCount)
			}
			lines := f.findLogLines("running it in isolation")
			if (len(lines) > 0) != c.isIsolated || c.isIsolated && lines[0]["deaths"] != 1.0 {
				t.Errorf("log: %v", f.log.Lines())
			}
		})
	}
}

func TestDeadLetter_OfEarlierReleaseIsCompleteAndCanBeRepublished(t *testing.T) {
	f := newRecordedFixture(t, "dead")
	deadLetters := f.readDeadLetters()
	if len(deadLetters) != 2 {
		t.Fatalf("%d dead letters, expected 2", len(deadLetters))
	}
	if h := deadLetters[1].Headers(); h.Get("Dead-Status") != "404" || h.Get(join.SubjectHeader) != "job.status" || !strings.Contains(h.Get(join.CauseHeader), "Status header") {
		t.Errorf("the empty message has the headers %v", h)
	}

	deadLetter := &nats.Msg{Subject: deadLetters[0].Headers().Get(join.SubjectHeader), Data: deadLetters[0].Data(), Header: deadLetters[0].Headers()}
	if !must(f.js.PublishMsg(t.Context(), deadLetter)).Duplicate {
		t.Fatalf("the recorded %s is not inside the duplicate window", jetstream.MsgIDHeader)
	}
	messages := make(chan join.Message, 1)
	f.Handle = func(_ context.Context, msg join.Message) error { messages <- msg; return nil }
	must(join.Publish(t.Context(), f.js, deadLetter))
	f.startRun()
	msg := receiveValue(f, messages)
	expected := nats.Header{"Tenant": {"a", "b"}, join.SubjectHeader: {"job.dead"}, join.CauseHeader: {`"permanent failure: no such user"`}}
	if string(msg.Data()) != "body\x00\xff" || !reflect.DeepEqual(msg.Headers(), expected) {
		t.Errorf("Handle got %q with %v, expected the headers %v", msg.Data(), msg.Headers(), expected)
	}
}
