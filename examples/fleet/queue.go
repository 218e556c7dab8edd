package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/join"
)

const consumerName = "workers"

// A queue is the client of one run's stream, for the publisher and the workers.
// Messages go to NAME.work.job and NAME.work.follow-up, and their body is the
// number of a job. Dead letters go to NAME.dead.
type queue struct {
	js   jetstream.JetStream
	name string
}

func dialQueue(url, name string) (queue, error) {
	conn, err := nats.Connect(url, nats.Timeout(10*time.Second), nats.MaxReconnects(-1), nats.ReconnectWait(200*time.Millisecond))
	if err != nil {
		return queue{}, fmt.Errorf("connecting to NATS: %w", err)
	}
	js, err := jetstream.New(conn)
	return queue{js, name}, err
}

func (q queue) formatSubject(kind string) string { return q.name + ".work." + kind }
func (q queue) getDeadLetterSubject() string     { return q.name + ".dead" }

// createStream creates the stream, and the consumer and the ledger that the workers share.
func (q queue) createStream(ctx context.Context, ackWait time.Duration) (jetstream.Consumer, error) {
	stream, err := q.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: q.name, Subjects: []string{q.name + ".>"}, Storage: jetstream.FileStorage,
	})
	if err != nil {
		return nil, fmt.Errorf("creating the stream %q, which needs JetStream: %w", q.name, err)
	}
	if _, err := q.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: q.name, TTL: 24 * time.Hour}); err != nil {
		return nil, fmt.Errorf("creating the key-value bucket for %q: %w", q.name, err)
	}
	return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: consumerName, FilterSubject: q.formatSubject("*"), AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
	})
}

// publish publishes a message. Its id lets the broker drop a duplicate, such as the
// follow-up of a job that runs twice.
func (q queue) publish(ctx context.Context, kind, body string) error {
	msg := &nats.Msg{Subject: q.formatSubject(kind), Data: []byte(body)}
	_, err := join.Publish(ctx, q.js, msg, jetstream.WithMsgID(kind+" "+body))
	return err
}

// countDeadLetters counts the messages on the dead-letter subject.
func (q queue) countDeadLetters(ctx context.Context) (int, error) {
	stream, err := q.js.Stream(ctx, q.name)
	if err != nil {
		return 0, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(q.getDeadLetterSubject()))
	if err != nil {
		return 0, err
	}
	return int(info.State.Subjects[q.getDeadLetterSubject()]), nil
}
