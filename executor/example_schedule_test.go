package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/galley/galley/executor"
)

func ExampleSchedule() {
	ctx := context.Background()
	pool, err := executor.New("timers")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	expireSession := func(context.Context) (string, error) { return "expired", nil }

	future, err := executor.Schedule(ctx, pool, 5*time.Millisecond, expireSession)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(future.Get(ctx))
	// Output: expired <nil>
}

func ExampleFuture_Cancel() {
	ctx := context.Background()
	pool, err := executor.New("timers")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	future, err := executor.Schedule(ctx, pool, time.Hour, func(context.Context) (string, error) { return "expired", nil })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("will never start:", future.Cancel())
	_, err = future.Get(ctx)
	fmt.Println("dropped:", errors.Is(err, executor.ErrDropped))
	// Output:
	// will never start: true
	// dropped: true
}

func ExamplePool_Repeat() {
	pool, err := executor.New("poller")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	pollCount := 0 // runs never overlap, so this needs no lock
	poll := func(context.Context) error {
		pollCount++
		if pollCount == 3 {
			cancel()
		}
		return nil
	}

	series, err := pool.Repeat(ctx, executor.FixedRate(0, time.Millisecond), poll,
		executor.Named("poll"), executor.Timeout(time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer series.Stop()

	<-series.Done()
	fmt.Println(pollCount, "polls")
	// Output: 3 polls
}
