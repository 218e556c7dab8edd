package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/galley/galley/executor"
)

// A failure does not stop the later tasks of a key, so each step checks for an earlier error.
func ExampleSerial() {
	ctx := context.Background()
	pool, err := executor.New("ledger")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	applyStep := func(step string) error {
		if step == "deposit" {
			return errors.New("card declined")
		}
		return nil
	}

	var firstErr atomic.Pointer[error] // the callback of a dropped step may overlap an earlier step
	for _, step := range []string{"open", "deposit", "close"} {
		err := pool.Execute(ctx, func(context.Context) error {
			if err := firstErr.Load(); err != nil {
				return fmt.Errorf("skipped after: %w", *err)
			}
			return applyStep(step)
		}, executor.Serial("account 42"), executor.OnComplete(func(_ context.Context, err error) {
			if err != nil {
				firstErr.CompareAndSwap(nil, &err)
			}
			fmt.Printf("%s: %v\n", step, err)
		}))
		if err != nil {
			log.Print(err)
			break // a rejected step also ends the sequence
		}
	}
	// Output:
	// open: <nil>
	// deposit: card declined
	// close: skipped after: card declined
}

// A message is acknowledged once, after its last attempt.
func ExampleOnComplete() {
	pool, err := executor.New("consumer")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	storeMessage := func(ctx context.Context) error {
		fmt.Println("attempt", executor.Attempt(ctx))
		return errors.New("database is down")
	}
	acknowledgeMessage := func(_ context.Context, err error) {
		if err != nil {
			fmt.Println("nack:", err)
			return
		}
		fmt.Println("ack")
	}

	err = pool.Execute(context.Background(), storeMessage,
		executor.Retry(executor.Backoff{Attempts: 2, First: time.Millisecond}), executor.OnComplete(acknowledgeMessage))
	if err != nil {
		log.Fatal(err) // rejected: acknowledgeMessage is not called
	}
	// Output:
	// attempt 1
	// attempt 2
	// nack: database is down
}

func ExampleRetry() {
	ctx := context.Background()
	pool, err := executor.New("quotes")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	fetch := func(ctx context.Context) (int, error) {
		if executor.Attempt(ctx) < 3 {
			return 0, errors.New("service unavailable")
		}
		return 99, nil
	}

	price, err := executor.Invoke(ctx, pool, fetch,
		executor.Retry(executor.Backoff{Attempts: 5, First: time.Millisecond, Max: time.Second}),
		executor.Timeout(time.Second))
	fmt.Println(price, err)
	// Output: 99 <nil>
}

// During an outage, pending retries fill the pool for new tasks that have Retry.
func ExampleWithMaxPendingRetries() {
	ctx := context.Background()
	pool, err := executor.New("webhooks", executor.Single(), executor.WithQueue(10, executor.Abort), executor.WithMaxPendingRetries(2))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.ShutdownNow() // Close would wait for the retries
	deliver := func(context.Context) error { return errors.New("connection refused") }
	retry := executor.Retry(executor.Backoff{Attempts: 5, First: time.Hour})

	for range 2 {
		if err := pool.Execute(ctx, deliver, retry); err != nil {
			log.Fatal(err)
		}
	}
	// This task runs after both first attempts, since the pool has one worker.
	fmt.Println("without Retry:", pool.InvokeTask(ctx, deliver))
	fmt.Println("pending retries:", pool.Stats().WaitingFor.Backoff)
	fmt.Println("full with Retry:", errors.Is(pool.Execute(ctx, deliver, retry), executor.ErrFull))
	// Output:
	// without Retry: connection refused
	// pending retries: 2
	// full with Retry: true
}
