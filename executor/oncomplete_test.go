package executor_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func recordCompletions(errs *syncSlice[error]) executor.TaskOption {
	return executor.OnComplete(func(_ context.Context, err error) { errs.add(err) })
}

func TestOnComplete_IsCalledOnceAndReceivesTheError(t *testing.T) {
	for name, run := range map[string]func(*executor.Pool, executor.TaskOption){
		"Execute": func(p *executor.Pool, o executor.TaskOption) { _ = p.Execute(bg, fail, o) },
		"Retry": func(p *executor.Pool, o executor.TaskOption) {
			_ = p.Execute(bg, fail, o, withAttempts(3, time.Second))
		},
		"Submit": func(p *executor.Pool, o executor.TaskOption) { _, _ = executor.Submit(bg, p, returnError, o) },
		"Schedule": func(p *executor.Pool, o executor.TaskOption) {
			_, _ = executor.Schedule(bg, p, time.Second, returnError, o)
		},
		"InvokeTask": func(p *executor.Pool, o executor.TaskOption) { _ = p.InvokeTask(bg, fail, o) },
		"Group":      func(p *executor.Pool, o executor.TaskOption) { executor.NewGroup(bg, p).Go(fail, o) },
		"a panic": func(p *executor.Pool, o executor.TaskOption) {
			_ = p.Execute(bg, func(context.Context) error { panic(errTest) }, o)
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			wrapped, _ := newWrappedPool(t, runOnCallerDirectly)
			for _, p := range []*executor.Pool{newPool(t), wrapped} {
				var errs syncSlice[error]
				run(p, recordCompletions(&errs))
				synctest.Sleep(time.Hour)
				checkEqual(t, "calls", len(errs.snapshot()), 1)
				checkErrorIs(t, errs.snapshot()[0], errTest)
				checkEqual(t, "lost errors", p.Stats().Lost, 0)
			}
		})
	}
}

func TestOnComplete_IsCalledForADropAndNotForARejection(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(1, 1, policy)...)
		occupyWorkers(t, p, 1)
		var errs syncSlice[error]
		acceptedCount := 0
		for range 3 {
			if p.Execute(newTimeoutContext(t, time.Second), succeed, recordCompletions(&errs)) == nil {
				acceptedCount++
			}
		}
		p.ShutdownNow()
		synctest.Wait()
		checkEqual(t, "calls", len(errs.snapshot()), acceptedCount)
		checkErrorIs(t, errs.snapshot()[acceptedCount-1], executor.ErrDropped)
	})
}

func TestOnComplete_PrecedesTheNextTaskOfItsKey(t *testing.T) {
	for name, end := range map[string]func(first, second *executor.Future[int]){
		"no cancellation":       func(_, _ *executor.Future[int]) {},
		"canceled in back-off":  func(first, _ *executor.Future[int]) { first.Cancel() },
		"canceled while queued": func(first, second *executor.Future[int]) { go second.Cancel(); synctest.Wait(); first.Cancel() },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(4))
			var events syncSlice[string]
			newCallback := func(name string, duration time.Duration) executor.TaskOption {
				return executor.OnComplete(func(context.Context, error) {
					time.Sleep(duration)
					events.add(name)
				})
			}
			key := executor.Serial("k")
			first := submitJob(t, p, returnError, key, withAttempts(2, time.Minute), newCallback("first", time.Second))
			second := submitJob(t, p, returnOne, key, newCallback("second", time.Minute))
			require.NoError(t, p.Execute(bg, newAppendTask(&events, "third"), key))
			synctest.Wait()
			end(first, second)
			require.NoError(t, p.Close())
			checkSlice(t, "events", events.snapshot(), "first", "second", "third")
		})
	}
}

func TestOnComplete_ContextHasValuesAndDoesNotEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		p := newPool(t, executor.Single())
		var seen syncSlice[string]
		callback := executor.OnComplete(func(ctx context.Context, _ error) { seen.add(fmt.Sprint(ctx.Value(key{}), ctx.Err())) })
		ctx := context.WithValue(newTimeoutContext(t, time.Second), key{}, 7)
		require.NoError(t, p.Execute(ctx, toTask(waitForCancel), executor.Timeout(time.Minute), callback))
		require.NoError(t, p.Execute(ctx, succeed, executor.Attached(), callback))
		require.NoError(t, p.Close())
		checkSlice(t, "values and errors", seen.snapshot(), "7 <nil>", "7 <nil>")
	})
}

func TestOnComplete_PanicOrGoexitIsIsolated(t *testing.T) {
	for name, callback := range map[string]func(context.Context, error){
		"panic":  func(context.Context, error) { panic("test panic") },
		"Goexit": func(context.Context, error) { runtime.Goexit() },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Single())
			for range 3 {
				value, err := submitJob(t, p, returnOne, executor.Serial("k"), executor.OnComplete(callback)).Get(bg)
				require.NoError(t, err)
				checkEqual(t, "value", value, 1)
			}
		})
	}
}

func TestOnComplete_RejectsInvalidArguments(t *testing.T) {
	p := newPool(t)
	callback := recordCompletions(new(syncSlice[error]))
	err := errors.Join(p.Execute(bg, succeed, executor.OnComplete(nil)), p.Execute(bg, succeed, callback, callback), p.InvokeTask(bg, nil))
	checkContains(t, "errors", fmt.Sprint(err), "OnComplete is nil", "two OnComplete", "function is nil")
}

func TestWaitRoom_CapacityAppliesToTasksOfOneKeyOrLimiter(t *testing.T) {
	for name, option := range map[string]executor.TaskOption{"key": executor.Serial("k"), "limiter": executor.Paced(limiterFunc(toTask(waitForCancel)))} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(8, 100, executor.Abort)...)
			defer p.ShutdownNow()
			capacity, err := p.WaitRoom(bg)
			require.NoError(t, err)
			checkEqual(t, "capacity", capacity, 108)
			for range capacity {
				require.NoError(t, p.Execute(bg, toTask(waitForCancel), option))
			}
			_, err = p.WaitRoom(newTimeoutContext(t, time.Second))
			checkErrorIs(t, err, executor.ErrFull)
		})
	}
}

// A lookup passes through every layer of a context, so the depth of its stack counts them.
func TestOnComplete_ResubmitsAddNoContextLayers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const generationCount = 100
		p, root := newPool(t, executor.Fixed(1)), &depthRecorder{Context: bg}
		var depths []int
		var resubmit func(context.Context, error)
		resubmit = func(ctx context.Context, _ error) {
			if len(depths) < generationCount {
				require.NoError(t, p.Execute(ctx, func(ctx context.Context) error {
					depths = append(depths, ctx.Value(root).(int))
					return nil
				}, executor.OnComplete(resubmit)))
			}
		}
		resubmit(root, nil)
		require.NoError(t, p.Wait(bg))
		checkEqual(t, "depth in the last generation", depths[generationCount-1], depths[0])
	})
}

// A depthRecorder is a context whose value for itself is the number of context layers on the stack.
type depthRecorder struct{ context.Context }

func (r *depthRecorder) Value(key any) any {
	if key != r {
		return nil
	}
	return strings.Count(string(debug.Stack()), ").Value(")
}
