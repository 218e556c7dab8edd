package hooks_test

import (
	"context"
	"fmt"
	"log"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func ExampleHooks() {
	report := hooks.Hooks{
		AfterExecute: func(_ context.Context, task hooks.TaskInfo, r hooks.Result) {
			fmt.Println(task.Name(), r.Outcome)
		},
	}
	pool, err := executor.New("mail", executor.WithHooks(report))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	send := func(context.Context) error { return nil }
	if err := pool.Execute(context.Background(), send, executor.Named("receipt")); err != nil {
		log.Fatal(err)
	}
	// Output: receipt success
}
