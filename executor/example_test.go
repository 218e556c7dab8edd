package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func Example() {
	ctx := context.Background()
	pool, err := executor.New("text", executor.Fixed(4))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	upperCase, err := executor.Invoke(ctx, pool, func(context.Context) (string, error) {
		return strings.ToUpper("hello"), nil
	})
	fmt.Println(upperCase, err)
	// Output: HELLO <nil>
}

// Tasks fill the core workers, then the queue, then the workers up to max.
func ExampleNew() {
	pool, err := executor.New("api",
		executor.WithWorkers(2, 4),
		executor.WithQueue(2, executor.Abort),
		executor.WithKeepAlive(30*time.Second),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	release := make(chan struct{})
	defer close(release)
	for i := range 7 {
		if err := pool.Go(func() { <-release }); errors.Is(err, executor.ErrFull) {
			fmt.Printf("task %d: %v\n", i+1, err)
			break
		}
		s := pool.Stats()
		fmt.Printf("task %d: workers=%d queued=%d\n", i+1, s.Workers, s.Queued)
	}
	// Output:
	// task 1: workers=1 queued=0
	// task 2: workers=2 queued=0
	// task 3: workers=2 queued=1
	// task 4: workers=2 queued=2
	// task 5: workers=3 queued=2
	// task 6: workers=4 queued=2
	// task 7: executor "api": pool is full
}

func ExampleWrap() {
	var existingWorkers sync.WaitGroup // represents the workers that you already have
	pool, err := executor.Wrap("legacy", func(f func()) error {
		existingWorkers.Go(f)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	n, err := executor.Invoke(context.Background(), pool, func(context.Context) (int, error) { return 42, nil })
	fmt.Println(n, err, pool.Stats().Succeeded)
	// Output: 42 <nil> 1
}

// The task has the request's values, and continues after the request is canceled.
func ExamplePool_Execute() {
	pool, err := executor.New("mail")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	type userKey struct{}
	request, cancelRequest := context.WithCancel(context.WithValue(context.Background(), userKey{}, "ada"))
	defer cancelRequest()

	err = pool.Execute(request, func(ctx context.Context) error {
		<-request.Done()
		fmt.Println("mailing", ctx.Value(userKey{}), ctx.Err())
		return nil
	}, executor.Named("welcome"), executor.Timeout(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	// Output: mailing ada <nil>
}

// InvokeTask waits for a task that has only an error to return.
func ExamplePool_InvokeTask() {
	pool, err := executor.New("mail")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	err = pool.InvokeTask(context.Background(), func(context.Context) error {
		fmt.Println("sending")
		return errors.New("mailbox is full")
	})
	fmt.Println(err)
	// Output:
	// sending
	// mailbox is full
}

func ExampleAttached() {
	pool, err := executor.New("search")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	request, cancelRequest := context.WithCancel(context.Background())
	defer cancelRequest()
	future, err := executor.Submit(request, pool, func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}, executor.Attached())
	if err != nil {
		log.Fatal(err)
	}
	cancelRequest()
	_, err = future.Get(context.Background())
	fmt.Println(errors.Is(err, context.Canceled))
	// Output: true
}

func ExampleTimeout() {
	pool, err := executor.New("search")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	_, err = executor.Invoke(context.Background(), pool, func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}, executor.Timeout(time.Millisecond))
	fmt.Println(err)
	// Output: context deadline exceeded
}

func ExampleSubmit() {
	ctx := context.Background()
	pool, err := executor.New("render")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	render := func(context.Context) (string, error) { return "cat.png", nil }

	future, err := executor.Submit(ctx, pool, render)
	if err != nil {
		log.Fatal(err) // rejected: render will not run
	}
	image, err := future.Get(ctx)
	fmt.Println(image, err)
	// Output: cat.png <nil>
}

// A task may wait for tasks of its own pool, even with a single worker.
func ExampleSubmit_forkAndJoin() {
	pool, err := executor.New("sum", executor.Single())
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	var sum func(ctx context.Context, numbers []int) (int, error)
	sum = func(ctx context.Context, numbers []int) (int, error) {
		if len(numbers) == 1 {
			return numbers[0], nil
		}
		left, err := executor.Submit(ctx, pool, func(ctx context.Context) (int, error) {
			return sum(ctx, numbers[:len(numbers)/2])
		})
		if err != nil {
			return 0, err
		}
		b, errB := sum(ctx, numbers[len(numbers)/2:])
		a, errA := left.Get(ctx)
		return a + b, errors.Join(errA, errB)
	}
	fmt.Println(sum(context.Background(), []int{1, 2, 3, 4, 5, 6, 7, 8}))
	// Output: 36 <nil>
}

func ExampleFuture_Result() {
	pool, err := executor.New("render")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	future, err := executor.Submit(context.Background(), pool, func(context.Context) (int, error) { return 42, nil })
	if err != nil {
		log.Fatal(err)
	}
	<-future.Done()
	if result, ok := future.Result(); ok {
		fmt.Println(future.State() == executor.Succeeded, result.Value)
	}
	// Output: true 42
}

func ExamplePanicError() {
	ctx := context.Background()
	pool, err := executor.New("parse")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	_, err = executor.Invoke(ctx, pool, func(context.Context) (int, error) { panic("bad header") })
	if p, ok := errors.AsType[*executor.PanicError](err); ok {
		fmt.Println(p.Value) // p.Stack has the stack trace
	}
	// Output: bad header
}

// The future is never read, so its error is reported when the pool closes.
func ExampleWithHooks() {
	lost := hooks.Hooks{
		Lost: func(_ context.Context, task hooks.TaskInfo, f hooks.Failure) {
			fmt.Printf("%s: %v (%s)\n", task.Name(), f.Err, f.Reason)
		},
	}
	pool, err := executor.New("mail", executor.WithHooks(lost))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	send := func(context.Context) (int, error) { return 0, errors.New("mailbox is full") }
	if _, err := executor.Submit(context.Background(), pool, send, executor.Named("receipt")); err != nil {
		log.Fatal(err)
	}
	// Output: receipt: mailbox is full (unread)
}

func ExamplePool_Tune() {
	pool, err := executor.New("import", executor.Fixed(2))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	err = pool.Tune(executor.WithWorkers(8, 8), executor.WithQueue(50, executor.Abort))
	fmt.Println(err, pool.Prestart())
	fmt.Println(pool.Tune(executor.WithWorkers(9, 8)))
	// Output:
	// <nil> 8
	// executor "import": WithWorkers: core (9) is above max (8); lower core or raise max
}

// A consumer fetches only as many messages as the pool can accept.
func ExamplePool_WaitRoom() {
	ctx := context.Background()
	pool, err := executor.New("consumer", executor.WithWorkers(2, 2), executor.WithQueue(3, executor.Abort))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	capacity, err := pool.WaitRoom(ctx)
	fmt.Println(capacity, err)
	// Output: 5 <nil>
}

func ExamplePool_Snapshot() {
	pool, err := executor.New("reports", executor.Single())
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	started, release := make(chan struct{}, 2), make(chan struct{})
	defer close(release)
	for _, name := range []string{"daily", "weekly"} {
		err := pool.Execute(context.Background(), func(context.Context) error {
			started <- struct{}{}
			<-release
			return nil
		}, executor.Named(name))
		if err != nil {
			log.Fatal(err)
		}
	}
	<-started
	s := pool.Snapshot(10)
	fmt.Println("running:", s.Running[0].Task.Name(), "queued:", s.Queued[0].Task.Name())
	// Output: running: daily queued: weekly
}

func ExampleIOBound() {
	workers := executor.IOBound(90*time.Millisecond, 10*time.Millisecond)
	pool, err := executor.New("fetch", executor.Cached(workers))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	fmt.Println(workers/executor.CPUBound(), "workers per core")
	// Output: 10 workers per core
}
