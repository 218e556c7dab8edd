package executortest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
)

// runAsTest emulates package testing, and prints why the test failed.
func runAsTest(test func(t testing.TB)) {
	failures := runFakeTest(test).failures
	for _, failure := range failures {
		fmt.Println("FAIL:", failure)
	}
	if len(failures) == 0 {
		fmt.Println("PASS")
	}
}

type receipt struct{}

func (receipt) send(context.Context) error { return errors.New("mailbox is full") }

func ExampleNewPool() {
	runAsTest(func(t testing.TB) {
		pool := executortest.NewPool(t, executor.Fixed(2))
		if err := pool.Execute(context.Background(), receipt{}.send, executor.Named("receipt")); err != nil {
			t.Fatal(err)
		}
	})
	// Output:
	// FAIL: executortest: task "receipt" has a lost error (unhandled): mailbox is full
}

func ExampleNewSaturatedPool() {
	runAsTest(func(t testing.TB) {
		pool := executortest.NewSaturatedPool(t)
		if err := pool.Execute(context.Background(), receipt{}.send); !errors.Is(err, executor.ErrFull) {
			t.Errorf("Execute returned %v, expected ErrFull", err)
		}
	})
	// Output:
	// PASS
}
