package errgroup_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/hooks"
)

func ExampleWithName() {
	stop, err := errgroup.Observe("groups", hooks.Hooks{
		AfterBatch: func(_ context.Context, group hooks.BatchInfo, r hooks.BatchResult) {
			fmt.Println(group.Name(), r.Outcome)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	ctx := context.Background()
	upload := func(ctx context.Context) error { return ctx.Err() }

	g, _ := errgroup.WithName(ctx, "parts")
	g.GoContext(upload)
	if err := g.Wait(); err != nil {
		log.Fatal(err)
	}
	// Output: parts success
}

func ExampleObserve() {
	// A program would pass otelx, promx and slogx here.
	stop, err := errgroup.Observe("groups", hooks.Hooks{
		Lost: func(_ context.Context, _ hooks.TaskInfo, f hooks.Failure) {
			fmt.Println("lost:", f.Err)
		},
		LogsFailures: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	g, ctx := errgroup.WithContext(context.Background())
	g.Go(func() error {
		return errors.New("query failed")
	})
	g.Go(func() error {
		<-ctx.Done()
		return ctx.Err() // only reports the cancellation, so not lost
	})
	g.Go(func() error {
		<-ctx.Done()
		return errors.New("rollback failed")
	})
	fmt.Println("Wait:", g.Wait())
	// Output:
	// lost: rollback failed
	// Wait: query failed
}
