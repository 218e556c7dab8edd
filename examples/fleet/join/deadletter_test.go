package join_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

// readDeadLetters reads the dead letters as any other client would.
func (f *fixture) readDeadLetters() (deadLetters []jetstream.Msg) {
	reader := must(f.stream.CreateConsumer(f.Context(), jetstream.ConsumerConfig{FilterSubject: "dead"}))
	for range reader.CachedInfo().NumPending {
		deadLetters = append(deadLetters, must(reader.Next()))
	}
	return deadLetters
}

func TestStatusHeader_EmptyMessageIsRejectedOrDeadLettered(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{}, executor.WithQueue(20, executor.Block))
	f.GiveUp = join.DeadLetter(f.js, "dead")
	statuses := []string{"shipped", "100", "404", "408", "409", "503"} // nats.go treats each differently
	for _, status := range statuses {
		statusLike := &nats.Msg{Subject: "job", Header: nats.Header{"Status": {status}}}
		if _, err := join.Publish(t.Context(), f.js, statusLike); err == nil || !strings.Contains(err.Error(), "Status header") {
			t.Errorf("Publish of %q: %v", status, err)
		}
		must(f.js.PublishMsg(t.Context(), statusLike))
	}
	for range 7 {
		must(join.Publish(t.Context(), f.js, &nats.Msg{Subject: "job", Data: []byte("valid"), Header: nats.Header{"Status": {"404"}}}))
	}
	f.startRun()
	f.waitUntilAcknowledged(uint64(len(statuses)) + 7)
	var reported []string
	for _, deadLetter := range f.readDeadLetters() {
		reported = append(reported, deadLetter.Headers().Get("Dead-Status"))
	}
	slices.Sort(reported)
	if slices.Sort(statuses); f.Pool.Stats().Succeeded != 7 || !slices.Equal(reported, statuses) {
		t.Errorf("%d tasks succeeded, and %q were reported", f.Pool.Stats().Succeeded, reported)
	}
}

func TestDeadLetter_KeepsBodyNearSizeLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		streamLimit, bytesBelowLimit int
		subject                      string // in the dead letter
	}{
		"100 bytes under the server's": {0, 100, "job"},
		"at the server's":              {0, 0, ""},
		"50 bytes under the stream's":  {4096, 50, "job"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{})
			limit := int(f.js.Conn().MaxPayload())
			if c.streamLimit > 0 {
				limit = c.streamLimit
				cfg := f.stream.CachedInfo().Config
				cfg.MaxMsgSize = int32(limit)
				must(f.js.UpdateStream(t.Context(), cfg))
			}
			body := strings.Repeat("x", limit-c.bytesBelowLimit)
			f.Handle = func(context.Context, join.Message) error { return join.ErrPermanent }
			f.GiveUp = join.DeadLetter(f.js, "dead")
			f.publish(body)
			f.startRun()
			f.waitUntilAcknowledged(1)
			deadLetters := f.readDeadLetters()
			if len(deadLetters) != 1 {
				t.Fatalf("%d dead letters", len(deadLetters))
			}
			if deadLetter := deadLetters[0]; !bytes.Equal(deadLetter.Data(), []byte(body)) || deadLetter.Headers().Get(join.SubjectHeader) != c.subject {
				t.Errorf("got %d bytes of %d, with %v", len(deadLetter.Data()), len(body), deadLetter.Headers())
			}
			f.log.RequireLine(t, "message given up", logtest.Line{"subject": "job", "sequence": 1.0, "delivery": 1.0, "error": "permanent failure"})
		})
	}
}

func TestDeadLetter_RepublishedWithItsHeadersRuns(t *testing.T) {
	t.Parallel()
	for name, subject := range map[string]string{"JOBS": "dead", "DEAD": "other"} {
		t.Run("stream "+name, func(t *testing.T) {
			f := newFixture(t, jetstream.ConsumerConfig{})
			must(f.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"other"}}))
			stream := must(f.js.Stream(t.Context(), name))
			f.Handle = func(context.Context, join.Message) error { return join.ErrPermanent }
			f.GiveUp = join.DeadLetter(f.js, subject)
			must(f.js.Publish(t.Context(), "job", []byte("body"), jetstream.WithMsgID("1")))
			f.startRun()
			f.waitUntilAcknowledged(1)
			for runCount := uint64(2); runCount <= 3; runCount++ { // each run leaves a new dead letter
				deadLetter := must(stream.GetLastMsgForSubject(t.Context(), subject))
				ack := must(f.js.PublishMsg(t.Context(), &nats.Msg{Subject: deadLetter.Header.Get(join.SubjectHeader), Data: deadLetter.Data, Header: deadLetter.Header}))
				if ack.Duplicate {
					t.Fatalf("the broker dropped a message with %v as a duplicate", deadLetter.Header)
				}
				f.waitUntilAcknowledged(runCount)
			}
			if runCount := f.Pool.Stats().Failed; runCount != 3 {
				t.Errorf("the job ran %d times, expected 3", runCount)
			}
		})
	}
}

func TestDeadLetter_RepeatedReportIsDroppedOrIdentifiable(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	other := must(f.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"other"}}))
	f.publish("body")
	msg := must(f.Consumer.Next())
	for _, subject := range []string{"dead", "dead", "other", "other"} {
		require.NoError(t, join.DeadLetter(f.js, subject)(t.Context(), msg, errTest))
	}
	if count := must(other.Info(t.Context())).State.Msgs; count != 1 {
		t.Errorf("%d dead letters in another stream, expected 1", count)
	}
	deadLetters := f.readDeadLetters()
	if id := deadLetters[0].Headers().Get(join.IDHeader); id == "" || id != deadLetters[1].Headers().Get(join.IDHeader) {
		t.Errorf("in the same stream, the headers are %v and %v", deadLetters[0].Headers(), deadLetters[1].Headers())
	}
}

func TestPublish_KeepsCallersMsgIDOnDeadLetter(t *testing.T) {
	f := newFixture(t, jetstream.ConsumerConfig{})
	msg := &nats.Msg{Subject: "job", Header: nats.Header{join.SubjectHeader: {"job"}, jetstream.MsgIDHeader: {"replay.1"}}}
	if first, second := must(join.Publish(t.Context(), f.js, msg)), must(join.Publish(t.Context(), f.js, msg)); first.Duplicate || !second.Duplicate {
		t.Errorf("got %+v and %+v, expected only the second to be a duplicate", first, second)
	}
}
