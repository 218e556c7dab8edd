package promx_test

import (
	"context"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/promx"
)

// forEachTaskSetting calls f with promx's per-task work, in several settings.
func forEachTaskSetting(t testing.TB, f func(name string, task func())) {
	pool := newPool(t, "p", hooks.Hooks{})
	defer pool.Close()
	for _, c := range []struct {
		name string
		ctx  context.Context
		opts []promx.Option
	}{
		{"untraced", context.Background(), nil},
		{"unsampled", newTracedContext(1, 0), nil},
		{"sampled", newTracedContext(1, trace.FlagsSampled), nil},
		{"task_label", context.Background(), []promx.Option{promx.WithTaskLabel(10)}},
	} {
		h, err := promx.New(prometheus.NewRegistry(), c.opts...).Attach(pool)
		require.NoError(t, err)
		if h.BeforeExecute != nil {
			t.Fatal("promx has a BeforeExecute hook, which adds to each task's cost")
		}
		info := hooks.TaskInfo{Label: "resize", Worker: hooks.Worker{ID: 1}}
		f(c.name, func() {
			h.AfterExecute(c.ctx, info, hooks.Result{Outcome: hooks.OutcomeSuccess, Waited: time.Millisecond, Ran: 70 * time.Microsecond})
		})
	}
}

func TestAfterExecute_AllocatesOnlyForExemplar(t *testing.T) {
	forEachTaskSetting(t, func(name string, task func()) {
		if allocs := testing.AllocsPerRun(100, task); allocs != 0 {
			t.Errorf("%s: %v allocations", name, allocs)
		}
	})
}

func BenchmarkTask(b *testing.B) {
	forEachTaskSetting(b, func(name string, task func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				task()
			}
		})
	})
}

// BenchmarkAttach times New and Close of a pool, without promx and with it.
func BenchmarkAttach(b *testing.B) {
	run := func(name string, plugin hooks.Plugin) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				pool, err := executor.New("p", executor.WithHooks(plugin))
				if err != nil || pool.Close() != nil {
					b.Fatal("no pool:", err)
				}
			}
		})
	}
	run("bare", hooks.Hooks{})
	run("promx", promx.New(prometheus.NewRegistry()))
}
