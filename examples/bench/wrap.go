package main

import (
	"context"
	"errors"
	"time"

	"github.com/galley/galley/executor"
)

// openWrapped returns workers that receive from a channel, wrapped by Wrap with the plugin.
func (tel telemetry) openWrapped(config poolConfig) pool {
	tasks, stop := startChannel(config)
	ctx, cancel := context.WithCancel(tel.requestCtx)
	p := must(executor.Wrap("bench", func(task func()) error { tasks <- task; return nil }, executor.WithHooks(tel.plugin)))
	return pool{adaptExecute(ctx, p).bind, func() error { defer cancel(); return errors.Join(p.Close(), stop()) }}
}

// openWithManualTelemetry returns the same workers, with the telemetry around each task.
func (tel telemetry) openWithManualTelemetry(config poolConfig) pool {
	tasks, stop := startChannel(config)
	return pool{func(task func()) func() error {
		return func() error {
			tel.recordSend()
			sentAt := time.Now()
			tasks <- func() { tel.runTask(tel.requestCtx, sentAt, task) }
			return nil
		}
	}, stop}
}
