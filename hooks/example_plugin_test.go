package hooks_test

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// sequencePlugin assigns each task a sequence number within its pool.
type sequencePlugin struct{}

type sequenceKey struct{}

func (sequencePlugin) Attach(pool hooks.Pool) (hooks.Hooks, error) {
	var taskCount atomic.Int64 // one for each pool
	return hooks.Hooks{
		BeforeExecute: func(ctx context.Context, _ hooks.TaskInfo) context.Context {
			return context.WithValue(ctx, sequenceKey{}, taskCount.Add(1))
		},
		AfterExecute: func(ctx context.Context, _ hooks.TaskInfo, r hooks.Result) {
			fmt.Println(pool.Name(), "task", ctx.Value(sequenceKey{}), r.Outcome)
		},
		Terminated: func(s hooks.Stats) {
			fmt.Println(pool.Name(), "closed after", s.Succeeded)
		},
	}, nil
}

func ExamplePlugin() {
	pool, err := executor.New("mail", executor.Single(), executor.WithHooks(sequencePlugin{}))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	for range 2 {
		if err := pool.Go(func() {}); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// mail task 1 success
	// mail task 2 success
	// mail closed after 2
}
