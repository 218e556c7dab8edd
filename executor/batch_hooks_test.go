package executor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// A batchRecorder is a plugin that records the calls of the batch hooks.
type batchRecorder struct {
	mu     sync.Mutex
	events []string
}

type batchNameKey struct{}

func (rec *batchRecorder) record(format string, args ...any) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.events = append(rec.events, fmt.Sprintf(format, args...))
}

func (rec *batchRecorder) Attach(hooks.Pool) (hooks.Hooks, error) {
	return hooks.Hooks{
		BeforeBatch: func(ctx context.Context, b hooks.BatchInfo) context.Context {
			return context.WithValue(ctx, batchNameKey{}, string(b.Kind)+" "+b.Name())
		},
		AfterExecute: func(ctx context.Context, _ hooks.TaskInfo, _ hooks.Result) {
			rec.record("task of %v", ctx.Value(batchNameKey{}))
		},
		AfterBatch: func(ctx context.Context, _ hooks.BatchInfo, r hooks.BatchResult) {
			if r.Abandoned {
				rec.record("%v abandoned after %v", ctx.Value(batchNameKey{}), r.Idle)
			} else {
				rec.record("%v: %s %v", ctx.Value(batchNameKey{}), r.Outcome, r.Err)
			}
		},
		Terminated:   func(hooks.Stats) { rec.record("terminated") },
		LogsFailures: true,
	}, nil
}

func (rec *batchRecorder) checkEvents(t *testing.T, expected ...string) {
	t.Helper()
	synctest.Wait()
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if !slices.Equal(rec.events, expected) {
		t.Errorf("the hooks recorded %q, expected %q", rec.events, expected)
	}
	rec.events = nil
}

func runWithBatchRecorder(t *testing.T, f func(*testing.T, *executor.Pool, *batchRecorder)) {
	synctest.Test(t, func(t *testing.T) {
		rec := new(batchRecorder)
		p, err := executor.New("p", executor.WithHooks(rec))
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		f(t, p, rec)
	})
}

func returnEOF(context.Context) (int, error) { return 0, io.EOF }

// runEveryBatch creates each batch outside any function literal, so all are named after it.
func runEveryBatch(ctx context.Context, p *executor.Pool) {
	jobs := []func(context.Context) (int, error){returnEOF}
	g := executor.NewGroup(ctx, p)
	g.Go(func(context.Context) error { return io.EOF })
	_, _ = g.Wait(), g.Wait()
	_, _ = executor.InvokeAll(ctx, p, jobs)
	_, _ = executor.InvokeAny(ctx, p, jobs)
	for _, err := range executor.Map(ctx, p, slices.Values([]int{1}), func(context.Context, int) (int, error) { return 0, io.EOF }) {
		_ = err
	}
	c := executor.NewCompletion[int](ctx, p)
	_, _ = c.Submit(returnEOF)
	for f := range c.All() {
		_, _ = f.Result()
	}
}

func TestBatchHooks_FireOnceAroundTasks(t *testing.T) {
	runWithBatchRecorder(t, func(t *testing.T, p *executor.Pool, rec *batchRecorder) {
		runEveryBatch(t.Context(), p)
		time.Sleep(time.Minute)
		var expected []string
		for _, c := range [][2]string{{"group", "error EOF"}, {"all", "error EOF"}, {"any", "error EOF"}, {"map", "success <nil>"}, {"completion", "success <nil>"}} {
			name := c[0] + " executor_test.runEveryBatch"
			expected = append(expected, "task of "+name, name+": "+c[1])
		}
		rec.checkEvents(t, expected...)
	})
}

func startGroup(ctx context.Context, p *executor.Pool, d time.Duration) *executor.Group {
	g := executor.NewGroup(ctx, p)
	g.Go(func(context.Context) error { time.Sleep(d); return nil })
	return g
}

func TestBatchHooks_ReportAbandonedBatchWithoutWait(t *testing.T) {
	const group = "group executor_test.startGroup"
	runWithBatchRecorder(t, func(t *testing.T, p *executor.Pool, rec *batchRecorder) {
		g := startGroup(t.Context(), p, time.Minute+time.Second/2)
		time.Sleep(69 * time.Second)
		rec.checkEvents(t, "task of "+group)
		time.Sleep(time.Second)
		rec.checkEvents(t, group+" abandoned after 10s")
		_ = g.Wait()
		rec.checkEvents(t)

		startGroup(t.Context(), p, 0)
		_ = p.Close()
		rec.checkEvents(t, "task of "+group, group+" abandoned after 0s", "terminated")
		_ = startGroup(t.Context(), p, 0).Wait()
		rec.checkEvents(t)
	})
}

func TestBatchHooks_ReportCallerCancellationAsCanceled(t *testing.T) {
	runWithBatchRecorder(t, func(t *testing.T, p *executor.Pool, rec *batchRecorder) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := startGroup(ctx, p, 0).Wait(); !errors.Is(err, context.Canceled) {
			t.Errorf("Wait = %v", err)
		}
		rec.checkEvents(t, "group executor_test.startGroup: canceled context canceled")
	})
}
