package join_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/examples/fleet/internal/broker"
	"github.com/galley/galley/examples/fleet/join"
	"github.com/galley/galley/executor"
)

func ExampleRun() {
	dir := must(os.MkdirTemp("", "join-"))
	defer os.RemoveAll(dir)
	url, stopBroker, err := broker.Start(dir, broker.AnyPort)
	if err != nil {
		log.Fatal(err)
	}
	defer stopBroker()
	conn := must(nats.Connect(url, nats.MaxReconnects(-1)))
	defer conn.Close()
	js := must(jetstream.New(conn))

	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer stop()
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "MAIL", Subjects: []string{"mail.*"}}))
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "senders", FilterSubject: "mail.send"}))
	must(join.Publish(ctx, js, &nats.Msg{Subject: "mail.send", Data: []byte("the invoice")}))
	sendMail := func(_ context.Context, msg join.Message) error {
		fmt.Printf("sent %s\n", msg.Data())
		stop()
		return nil
	}

	ledger, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "mail-ledger", TTL: 24 * time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := executor.New("mail", executor.WithWorkers(16, 16), executor.WithQueue(4, executor.Block))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	context.AfterFunc(ctx, func() { // after SIGTERM, tasks have 20 seconds
		time.AfterFunc(20*time.Second, func() { pool.ShutdownNow() })
	})

	err = join.Run(ctx, join.Config{
		JetStream:   js,
		Consumer:    consumer,
		Ledger:      ledger,
		Pool:        pool,
		Handle:      sendMail,
		GiveUp:      join.DeadLetter(js, "mail.dead"),
		TaskOptions: []executor.TaskOption{executor.Timeout(time.Minute)},
	})
	fmt.Println(err)
	// Output:
	// sent the invoice
	// <nil>
}
