// Record wrote the directory "store" beside this file: a JetStream store with
// the ledger and the dead letters of the release at commit db2178f.
// To write it again, copy this file to examples/fleet/record in a checkout of that commit:
//
//	go run ./examples/fleet/record OUTPUT_DIRECTORY
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/internal/broker"
	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var ctx = context.Background()

func main() {
	url, stop, err := broker.Start(os.Args[1], broker.AnyPort)
	if err != nil {
		panic(err)
	}
	defer stop()
	js := must(jetstream.New(must(nats.Connect(url))))
	// Nothing expires, and every message stays inside the duplicate window.
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "ledger"}))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"job.*", "dead"}, Duplicates: 100 * 365 * 24 * time.Hour}))

	// publish stores msg for a consumer of its own.
	publish := func(consumer string, msg nats.Msg) {
		msg.Subject = "job." + consumer
		must(js.CreateConsumer(ctx, "JOBS", jetstream.ConsumerConfig{Durable: consumer, FilterSubject: msg.Subject, AckWait: time.Second}))
		must(js.PublishMsg(ctx, &msg))
	}
	// runOnce runs a process for one delivery that reaches Handle or GiveUp. With a nil
	// handleErr, the process loses its connection in Handle, as it does in a crash.
	runOnce := func(consumer string, handleErr, giveUpErr error) {
		conn := must(nats.Connect(url))
		defer conn.Close()
		js := must(jetstream.New(conn))
		runCtx, cancel := context.WithCancel(ctx)
		defer cancel()
		err := join.Run(runCtx, join.Config{
			JetStream: js,
			Consumer:  must(js.Consumer(ctx, "JOBS", consumer)),
			Ledger:    must(js.KeyValue(ctx, "ledger")),
			Pool:      must(executor.New("jobs", executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Block))),
			Handle: func(context.Context, join.Message) error {
				if handleErr == nil {
					conn.Close()
				}
				cancel()
				return handleErr
			},
			GiveUp: func(ctx context.Context, msg join.Message, cause error) error {
				cancel()
				if giveUpErr != nil {
					return giveUpErr
				}
				return join.DeadLetter(js, "dead")(ctx, msg, cause)
			},
			Backoff: time.Second, MaxBackoff: time.Second,
		})
		if err != nil && !errors.Is(err, nats.ErrConnectionClosed) {
			panic(err)
		}
	}
	permanent := fmt.Errorf("%w: no such user", join.ErrPermanent)

	publish("failed", nats.Msg{Data: []byte("failed")})
	for range 3 {
		runOnce("failed", errors.New("connection reset"), nil)
	}
	publish("unreported", nats.Msg{Data: []byte("unreported")})
	runOnce("unreported", permanent, errors.New("no stream"))
	for consumer, crashCount := range map[string]int{"crashed": 3, "poison": 5} { // the first two are not isolated
		publish(consumer, nats.Msg{Data: []byte(consumer)})
		for range crashCount {
			runOnce(consumer, nil, nil)
		}
	}
	publish("dead", nats.Msg{Data: []byte("body\x00\xff"), Header: nats.Header{"Tenant": {"a", "b"}, jetstream.MsgIDHeader: {"1"}}})
	runOnce("dead", permanent, nil)
	publish("status", nats.Msg{Header: nats.Header{"Status": {"404"}}})
	runOnce("status", permanent, nil)

	ledger := must(js.KeyValue(ctx, "ledger"))
	for _, key := range must(ledger.Keys(ctx)) {
		fmt.Printf("%s %s\n", key, must(ledger.Get(ctx, key)).Value())
	}
}
