// Hello is the program in the README.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func main() {
	pool, err := executor.New("kitchen",
		executor.WithWorkers(2, 4),
		executor.WithQueue(100, executor.Abort),
		executor.WithHooks(otelx.New(), promx.New(prometheus.DefaultRegisterer), slogx.New(nil)),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close() // waits for every accepted task

	ctx := context.Background()
	fmt.Println(executor.Invoke(ctx, pool, getStatus)) // run it and wait

	// No caller waits for this task, yet its error is traced, counted and logged.
	if err := pool.Execute(ctx, sendEmail); err != nil {
		log.Print(err) // the pool is full or closed
	}
}

func getStatus(context.Context) (string, error) { return "ok", nil }
func sendEmail(context.Context) error           { return errors.New("connection refused") }
