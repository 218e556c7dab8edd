package slogx_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/slogx"
)

// newDeterministicLogger prints errors, without the attributes that vary.
func newDeterministicLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		Level: slog.LevelError,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey || a.Key == "defined" {
				return slog.Attr{}
			}
			return a
		},
	}))
}

func sendMail(context.Context) error { return errors.New("mailbox full") }

func Example() {
	logger := newDeterministicLogger()

	pool, err := executor.New("mail", executor.WithHooks(slogx.New(logger)))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	if err := pool.Execute(context.Background(), sendMail); err != nil {
		log.Print(err)
	}
	// Output:
	// level=ERROR msg="task error lost" pool=mail task=slogx_test.sendMail worker=1 reason=unhandled error="mailbox full"
}

func ExampleWithFloodLimit() {
	logger := newDeterministicLogger()

	plugin := slogx.New(logger, slogx.WithFloodLimit(2, time.Minute))

	pool, err := executor.New("mail", executor.Single(), executor.WithHooks(plugin))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	for range 500 {
		if err := pool.Execute(context.Background(), sendMail, executor.Named("send")); err != nil {
			log.Print(err)
		}
	}
	// Output:
	// level=ERROR msg="task error lost" pool=mail task=send worker=1 reason=unhandled error="mailbox full"
	// level=ERROR msg="task error lost" pool=mail task=send worker=1 reason=unhandled error="mailbox full"
	// level=ERROR msg="task error lost" pool=mail reason=unhandled suppressed=498
}

func ExampleConsole() {
	logger := slogx.Console(os.Stderr, slog.LevelInfo)

	logger.Debug("below the level, so not shown")
	fmt.Println(logger.Enabled(context.Background(), slog.LevelInfo))
	// Output: true
}
