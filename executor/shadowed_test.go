package executor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

var errDiskFull = errors.New("disk full")

func failRollback(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, fmt.Errorf("rollback failed: %w (after %w)", errDiskFull, ctx.Err())
}

// cancelAfter returns a context that is canceled with a cause after delay.
func cancelAfter(delay time.Duration) context.Context {
	ctx, cancel := context.WithCancelCause(bg)
	time.AfterFunc(delay, func() { cancel(errors.New("client disconnected")) })
	return ctx
}

// cancellations each run fn, cancel it after a second, and do not receive its error.
var cancellations = map[string]func(t *testing.T, p *executor.Pool, fn job){
	"Execute": func(t *testing.T, p *executor.Pool, fn job) {
		require.NoError(t, p.Execute(cancelAfter(time.Second), toTask(fn), executor.Attached()))
	},
	"Future.Cancel": func(t *testing.T, p *executor.Pool, fn job) {
		defer submitJob(t, p, fn).Cancel()
		synctest.Sleep(time.Second)
	},
	"Series.Stop": func(t *testing.T, p *executor.Pool, fn job) {
		defer startSeries(t, p, executor.FixedRate(0, time.Hour), toTask(fn)).Stop()
		synctest.Sleep(time.Second)
	},
	"Group with a failed member": func(t *testing.T, p *executor.Pool, fn job) {
		g := executor.NewGroup(bg, p)
		g.Go(toTask(fn))
		g.Go(toTask(returnAfter(time.Second, 0, errTest)))
		checkErrorIs(t, g.Wait(), errTest)
	},
	"Group with a canceled caller": func(t *testing.T, p *executor.Pool, fn job) {
		g := executor.NewGroup(cancelAfter(time.Second), p)
		g.Go(toTask(waitForCancel))
		g.Go(func(ctx context.Context) error {
			defer time.Sleep(time.Second) // so that its error is not the first
			return toTask(fn)(ctx)
		})
		checkErrorIs(t, g.Wait(), context.Canceled)
	},
	"Completion": func(t *testing.T, p *executor.Pool, fn job) {
		_, err := executor.NewCompletion[int](cancelAfter(time.Second), p).Submit(fn)
		require.NoError(t, err)
	},
	"Map": func(t *testing.T, p *executor.Pool, fn job) {
		call := func(ctx context.Context, item job) (int, error) { return item(ctx) }
		for _, err := range executor.Map(bg, p, slices.Values([]job{returnAfter(time.Second, 0, nil), fn}), call) {
			require.NoError(t, err)
			break
		}
	},
}

func TestCanceledTask_WrappedFailureIsShadowed(t *testing.T) {
	for name, runAndCancel := range cancellations {
		runSynctest(t, name, func(t *testing.T) {
			log, p := logtest.Default(t), newPoolWithDefaultLog(t, executor.Fixed(2))
			runAndCancel(t, p, failRollback)
			synctest.Sleep(time.Minute)
			s := p.Stats()
			checkSlice(t, "lost, shadowed", []uint64{s.Lost, s.LostBy.Shadowed}, 1, 1)
			log.RequireLine(t, "task error lost", logtest.Line{
				"level": "WARN", "reason": "shadowed", "error": "rollback failed: disk full (after context canceled)",
			})
		})
	}
}

func TestCanceledTask_ReceivedFailureIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		future := submitJob(t, p, failRollback)
		synctest.Sleep(time.Second)
		future.Cancel()
		synctest.Sleep(time.Second)
		checkErrorIs(t, requireResolved(t, future), errDiskFull, context.Canceled)

		_, err := executor.Invoke(cancelAfter(time.Second), p, failRollback)
		checkErrorIs(t, err, errDiskFull, context.Canceled)

		g := executor.NewGroup(cancelAfter(time.Second), p)
		g.Go(toTask(failRollback))
		synctest.Sleep(2 * time.Second)
		checkErrorIs(t, g.Wait(), errDiskFull, context.Canceled)

		require.NoError(t, p.Close())
		checkEqual(t, "Lost", p.Stats().Lost, 0)
	})
}

func TestCanceledTask_ErrorOfNestedCallIsNotLost(t *testing.T) {
	// The nested call's task is canceled while it is running, queued or blocked.
	for occupiedCount, state := range []string{"running", "queued", "blocked"} {
		for name, runAndCancel := range cancellations {
			runSynctest(t, name+"/"+state, func(t *testing.T) {
				p, inner := newPool(t, executor.Fixed(2)), newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
				occupyWorkers(t, inner, occupiedCount)
				var errs syncSlice[error]
				runAndCancel(t, p, func(ctx context.Context) (int, error) {
					_, err := executor.Invoke(ctx, inner, waitForCancel)
					errs.add(err)
					return 0, fmt.Errorf("fetch: %w", err)
				})
				synctest.Sleep(time.Minute)
				checkErrorIs(t, errors.Join(errs.snapshot()...), context.Canceled)
				checkEqual(t, "Lost", p.Stats().Lost, 0)
			})
		}
	}
}
