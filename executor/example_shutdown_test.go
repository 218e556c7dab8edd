package executor_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/galley/galley/executor"
)

func ExamplePool_Wait() {
	pool, err := executor.New("steps", executor.Single())
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	for _, step := range []string{"compile", "link"} {
		if err := pool.Go(func() { fmt.Println(step) }); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("waited:", pool.Wait(context.Background()))
	// Output:
	// compile
	// link
	// waited: <nil>
}

func ExamplePool_Drain() {
	ctx := context.Background()
	pool, err := executor.New("crawl")
	if err != nil {
		log.Fatal(err)
	}
	var visit func(depth int)
	visit = func(depth int) {
		fmt.Println("depth", depth)
		if depth < 2 {
			if err := pool.Go(func() { visit(depth + 1) }); err != nil {
				log.Print(err)
			}
		}
	}
	visit(0)
	fmt.Println("drained:", pool.Drain(ctx))
	// Output:
	// depth 0
	// depth 1
	// depth 2
	// drained: <nil>
}

// Wait for a grace period, and then cancel the remaining tasks.
func ExamplePool_Shutdown() {
	pool, err := executor.New("export", executor.Single())
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"orders", "invoices"} {
		err := pool.Execute(context.Background(), func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		}, executor.Named(name))
		if err != nil {
			log.Fatal(err)
		}
	}
	const grace = 10 * time.Millisecond

	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if err := pool.Shutdown(ctx); err != nil {
		fmt.Println(err)
		for _, task := range pool.ShutdownNow() {
			fmt.Println("never started:", task.Info.Name())
		}
		<-pool.Terminated() // until the canceled tasks have returned
	}
	// Output:
	// executor "export": shutdown gave up with 1 running, 1 queued and 0 delayed: context deadline exceeded
	// never started: invoices
}

func ExamplePool_ShutdownNow() {
	ctx := context.Background()
	pool, err := executor.New("reminders")
	if err != nil {
		log.Fatal(err)
	}
	sendReminder := func(context.Context) (int, error) { return fmt.Println("renew the certificate") }
	if _, err := executor.Schedule(ctx, pool, time.Hour, sendReminder); err != nil {
		log.Fatal(err)
	}

	for _, task := range pool.ShutdownNow() {
		if err := task.Run(task.Context); err != nil {
			log.Print(err)
		}
	}
	// Output: renew the certificate
}
