package executor_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// detachedCalls has a function for each call that is not attached. It submits a task with ctx,
// and returns the task's context after the task has returned.
var detachedCalls = map[string]func(*testing.T, context.Context, *executor.Pool) context.Context{
	"Execute": func(t *testing.T, ctx context.Context, p *executor.Pool) context.Context {
		got := make(chan context.Context, 1)
		require.NoError(t, p.Execute(ctx, func(ctx context.Context) error {
			got <- ctx
			return nil
		}))
		synctest.Wait()
		return <-got
	},
	"Submit": func(t *testing.T, ctx context.Context, p *executor.Pool) context.Context {
		f, err := executor.Submit(ctx, p, returnContext)
		require.NoError(t, err)
		got, err := f.Get(bg)
		require.NoError(t, err)
		return got
	},
	"Schedule": func(t *testing.T, ctx context.Context, p *executor.Pool) context.Context {
		f, err := executor.Schedule(ctx, p, time.Second, returnContext)
		require.NoError(t, err)
		got, err := f.Get(bg)
		require.NoError(t, err)
		return got
	},
}

func returnContext(ctx context.Context) (context.Context, error) { return ctx, nil }

func TestTaskContext_HasCallerValuesWithoutCancellation(t *testing.T) {
	for name, run := range detachedCalls {
		runSynctest(t, name, func(t *testing.T) {
			caller, cancel := context.WithCancelCause(context.WithValue(newTimeoutContext(t, time.Minute), contextKey("trace"), "abc"))
			cancel(errTest)
			ctx := run(t, caller, newPool(t))
			checkEqual(t, "value", ctx.Value(contextKey("trace")), "abc")
			checkEqual(t, "Err", ctx.Err(), nil)
			checkEqual(t, "Cause", context.Cause(ctx), nil)
			checkEqual(t, "Done", isClosed(ctx.Done()), false)
			_, hasDeadline := ctx.Deadline()
			checkEqual(t, "has a deadline", hasDeadline, false)
		})
	}
}

func TestTaskContext_IsSafeToRetain(t *testing.T) {
	for name, run := range detachedCalls {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Single())
			ctx := run(t, context.WithValue(t.Context(), contextKey("trace"), "first"), p)
			for range 10 {
				run(t, context.WithValue(t.Context(), contextKey("trace"), "later"), p)
			}
			require.NoError(t, p.Close())
			checkEqual(t, "value", ctx.Value(contextKey("trace")), "first")
			checkEqual(t, "Err", ctx.Err(), nil)
		})
	}
}

func TestTaskContext_DerivingStartsNoGoroutine(t *testing.T) {
	for name, opts := range map[string][]executor.TaskOption{
		"plain": nil, "attached": {executor.Attached()}, "timeout": {executor.Timeout(time.Hour)},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t)
			var children syncSlice[context.Context]
			derive := func(ctx context.Context) (int, error) {
				for range 100 {
					child, cancel := context.WithCancel(context.WithValue(ctx, contextKey("k"), 1))
					defer cancel()
					children.add(child)
				}
				<-t.Context().Done()
				return 0, nil
			}
			before := runtime.NumGoroutine()
			require.NoError(t, p.Execute(t.Context(), toTask(derive), opts...))
			require.NoError(t, p.Tune(executor.WithWorkers(2, 2)))
			_, err := executor.Submit(t.Context(), p, derive, opts...)
			require.NoError(t, err)
			synctest.Wait()
			if growth := runtime.NumGoroutine() - before; growth > 10 {
				t.Errorf("200 derived contexts started %d goroutines", growth)
			}
			p.ShutdownNow()
			synctest.Wait()
			for _, child := range children.snapshot() {
				checkErrorIs(t, child.Err(), context.Canceled)
			}
		})
	}
}

func TestExecute_TaskOutlivesCallerDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		request := newTimeoutContext(t, time.Second)
		sleepOneMinute := func(ctx context.Context) (int, error) {
			time.Sleep(time.Minute)
			return 0, ctx.Err()
		}
		for range 2 { // one runs and one is queued when the request ends
			require.NoError(t, p.Execute(request, toTask(sleepOneMinute)))
		}
		require.NoError(t, p.Close())
		checkEqual(t, "Succeeded", p.Stats().Succeeded, 2)
	})
}

func TestTimeout_CountsFromTaskStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		submitJob(t, p, returnAfter(time.Minute, 0, nil))
		expected := time.Now().Add(time.Minute + time.Second)
		f := submitJob(t, p, func(ctx context.Context) (int, error) {
			deadline, _ := ctx.Deadline()
			checkEqual(t, "deadline is a second after the start", deadline.Equal(expected), true)
			<-ctx.Done()
			checkErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
			return 0, ctx.Err()
		}, executor.Timeout(time.Second))
		synctest.Sleep(time.Minute + time.Second - 1)
		checkEqual(t, "State", f.State(), executor.Running)
		synctest.Sleep(1)
		checkErrorIs(t, requireResolved(t, f), context.DeadlineExceeded)
		rec.checkEvents(t, "AfterExecute", "success", "timeout")
	})
}

func TestTimeout_ZeroOrNegativeExpiresImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		for _, d := range []time.Duration{0, -time.Second} {
			f := submitJob(t, p, waitForCancel, executor.Timeout(d))
			synctest.Wait()
			checkErrorIs(t, requireResolved(t, f), context.DeadlineExceeded)
		}
	})
}

func TestTimeout_ReleasesTimerOnReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, err := executor.Invoke(bg, newPool(t), returnContext, executor.Timeout(time.Hour))
		require.NoError(t, err)
		checkCanceledOnReturn(t, ctx)
	})
}

func TestAttached_FollowsCallerCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		deadlineCtx := newTimeoutContext(t, time.Hour)
		caller, cancel := context.WithCancelCause(deadlineCtx)
		running, err := executor.Submit(caller, p, func(ctx context.Context) (int, error) {
			got, _ := ctx.Deadline()
			expected, _ := deadlineCtx.Deadline()
			checkEqual(t, "deadline", got, expected)
			<-ctx.Done()
			checkErrorIs(t, context.Cause(ctx), errTest)
			return 0, ctx.Err()
		}, executor.Attached())
		require.NoError(t, err)
		synctest.Wait()
		cancel(errTest)
		synctest.Wait()
		checkErrorIs(t, requireResolved(t, running), context.Canceled)
		rec.checkEvents(t, "AfterExecute", "canceled")
	})
}

func TestAttached_QueuedTaskIsDroppedWhenCallerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		occupyWorkers(t, p, 1)
		caller := newTimeoutContext(t, time.Second)
		require.NoError(t, p.Execute(caller, toTask(failIfCalled(t)), executor.Attached()))
		f, err := executor.Submit(caller, p, failIfCalled(t), executor.Attached())
		require.NoError(t, err)
		synctest.Sleep(time.Second)
		checkLoad(t, p, 1, 1, 0)
		checkErrorIs(t, requireResolved(t, f), executor.ErrDropped, context.DeadlineExceeded)
		rec.checkEvents(t, "Dropped", "expired", "expired")
	})
}

func TestAttached_CanceledCallerIsRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		err := p.Execute(newCanceledContext(), toTask(failIfCalled(t)), executor.Attached())
		checkErrorIs(t, err, context.Canceled)
		checkEqual(t, "matches ErrFull", errors.Is(err, executor.ErrFull), false)
		_, err = executor.Schedule(newCanceledContext(), p, time.Hour, failIfCalled(t), executor.Attached())
		checkErrorIs(t, err, context.Canceled)
		_, err = p.Repeat(newCanceledContext(), executor.FixedRate(0, time.Hour), toTask(failIfCalled(t)))
		checkErrorIs(t, err, context.Canceled)
		_, err = executor.NewCompletion[int](newCanceledContext(), p).Submit(failIfCalled(t))
		checkErrorIs(t, err, context.Canceled)
		require.NoError(t, p.Close())
		checkErrorIs(t, p.Execute(newCanceledContext(), toTask(failIfCalled(t)), executor.Attached()), executor.ErrClosed)
		rec.checkEvents(t, "Rejected", "canceled", "canceled", "canceled", "canceled", "closed")
	})
}

// An overlayContext wraps a task's context, as a plugin does.
type overlayContext struct{ context.Context }

func (c overlayContext) Base() context.Context { return c.Context }

func (overlayContext) Rebase(base context.Context) context.Context {
	if _, isOverlay := base.(overlayContext); isOverlay {
		return base
	}
	return overlayContext{base}
}

func TestExecute_SelfResubmittingTaskUsesBoundedMemory(t *testing.T) {
	for name, opts := range map[string][]executor.TaskOption{
		"plain": nil, "timeout": {executor.Timeout(time.Hour)}, "attached": {executor.Attached()},
		"attached and traced": {executor.Attached()},
	} {
		t.Run(name, func(t *testing.T) {
			generationCount := 4000 + scaleCount(100_000)
			var plugin hooks.Hooks
			if name == "attached and traced" {
				plugin.BeforeExecute = func(ctx context.Context, _ hooks.TaskInfo) context.Context { return overlayContext{ctx} }
			}
			p := newPool(t, executor.Single(), executor.WithHooks(plugin))
			var baselineBytes, finalBytes int64
			var task executor.Task
			generation := 0
			task = func(ctx context.Context) error {
				switch generation++; generation {
				case 2000:
					baselineBytes = measureLiveBytes()
				case generationCount:
					finalBytes = measureLiveBytes()
					checkEqual(t, "value", ctx.Value(contextKey("trace")), "abc")
					return nil
				}
				return p.Execute(ctx, task, opts...)
			}
			require.NoError(t, p.Execute(context.WithValue(t.Context(), contextKey("trace"), "abc"), task))
			require.NoError(t, p.Wait(bg))
			checkEqual(t, "generations", generation, generationCount)
			// A growing chain of contexts would slow each generation, and would show as heap growth.
			if growth := finalBytes - baselineBytes; growth > 128<<10 {
				t.Errorf("%d generations retained %d bytes", generationCount, growth)
			}
		})
	}
}
