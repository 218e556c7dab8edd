package instrument_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"sync"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
)

// printer is a plugin that prints how each task ends. A real program has otelx, promx or slogx.
var printer = hooks.Hooks{
	AfterExecute: func(_ context.Context, task hooks.TaskInfo, r hooks.Result) {
		fmt.Printf("%s: %s\n", task.Name(), r.Outcome)
	},
	LogsFailures: true,
}

func newObserver() *instrument.Observer {
	observer, err := instrument.NewObserver("jobs", printer)
	if err != nil {
		log.Fatal(err)
	}
	return observer
}

func ExampleNewObserver() {
	observer, err := instrument.NewObserver("jobs", printer)
	if err != nil {
		log.Fatal(err)
	}
	defer observer.Close()

	fmt.Println(observer.RunTask(context.Background(), succeed))
	// Output:
	// instrument_test.succeed: success
	// <nil>
}

func ExampleObserver_Close() {
	observer := newObserver()
	observer.Close()

	// The function still runs, but is not reported.
	fmt.Println(observer.RunTask(context.Background(), func(context.Context) error { return errors.New("disk is full") }))
	// Output:
	// disk is full
}

func ExampleObserver_RunTask() {
	observer := newObserver()
	defer observer.Close()

	semaphore := make(chan struct{}, 1)
	var running sync.WaitGroup
	for _, text := range []string{"1", "two"} {
		semaphore <- struct{}{}
		running.Go(func() {
			defer func() { <-semaphore }()
			err := observer.RunTask(context.Background(), func(context.Context) error {
				_, err := strconv.Atoi(text)
				return err
			}, executor.Named("parse"))
			fmt.Println(err)
		})
	}
	running.Wait()
	// Output:
	// parse: success
	// <nil>
	// parse: error
	// strconv.Atoi: parsing "two": invalid syntax
}

func ExampleObserver_RangeChannel() {
	observer := newObserver()
	defer observer.Close()

	files := make(chan string, 2)
	files <- "a.txt"
	files <- "b.txt"
	close(files)
	for _, file := range observer.RangeChannel(context.Background(), files, executor.Named("check")) {
		fmt.Println(file)
	}
	// Output:
	// a.txt
	// check: success
	// b.txt
	// check: success
}

func ExampleRecordError() {
	observer := newObserver()
	defer observer.Close()

	texts := make(chan string, 2)
	texts <- "one"
	texts <- "2"
	close(texts)
	for ctx, text := range observer.RangeChannel(context.Background(), texts, executor.Named("parse")) {
		number, err := strconv.Atoi(text)
		if err != nil {
			instrument.RecordError(ctx, err)
			continue
		}
		fmt.Println(number)
	}
	// Output:
	// parse: error
	// 2
	// parse: success
}

func ExampleObserver_NewChannel() {
	observer := newObserver()
	defer observer.Close()

	files := observer.NewChannel[string](16)
	var worker sync.WaitGroup
	worker.Go(func() {
		for _, file := range files.All(executor.Named("check")) {
			fmt.Println(file)
		}
	})
	if err := files.Send(context.Background(), "a.txt"); err != nil {
		log.Fatal(err)
	}
	files.Close()
	worker.Wait()
	// Output:
	// a.txt
	// check: success
}

func ExampleChannel_All() {
	observer := newObserver()
	defer observer.Close()

	type requestIDKey struct{}
	files := observer.NewChannel[string](1)
	if err := files.Send(context.WithValue(context.Background(), requestIDKey{}, 42), "a.txt"); err != nil {
		log.Fatal(err)
	}
	files.Close()
	for ctx, file := range files.All(executor.Named("check")) {
		fmt.Println(file, "for request", ctx.Value(requestIDKey{}))
	}
	// Output:
	// a.txt for request 42
	// check: success
}

func ExampleChannel_Send() {
	observer := newObserver()
	defer observer.Close()

	files := observer.NewChannel[string](1)
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // which ends only a wait for capacity
	fmt.Println(files.Send(ctx, "a.txt"))
	fmt.Println(files.Send(ctx, "b.txt"))
	// Output:
	// <nil>
	// executor "jobs": pool is full: context canceled
}

func ExampleChannel_TrySend() {
	observer := newObserver()
	defer observer.Close()

	files := observer.NewChannel[string](1)
	for _, file := range []string{"a.txt", "b.txt"} {
		if err := files.TrySend(context.Background(), file); errors.Is(err, executor.ErrFull) {
			fmt.Println("skipped", file)
		}
	}
	// Output:
	// skipped b.txt
}

func ExampleChannel_Close() {
	observer := newObserver()
	defer observer.Close()

	files := observer.NewChannel[string](1)
	files.Close()
	fmt.Println(files.Send(context.Background(), "a.txt"))
	// Output:
	// executor "jobs": send on a closed Channel: pool is closed
}
