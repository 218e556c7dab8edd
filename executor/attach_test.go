package executor_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// An attachedCall runs fn as an attached task. It returns the task's error, if the call
// reports one.
type attachedCall = func(context.Context, *executor.Pool, job) error

func toAttachedCall(run batchFunc) attachedCall {
	return func(ctx context.Context, p *executor.Pool, fn job) error { return run(ctx, p, []job{fn}) }
}

func awaitFuture(f *executor.Future[int], err error) error {
	if err == nil {
		_, err = f.Get(bg)
	}
	return err
}

// callsWithoutHandle are the calls whose task context follows the caller's indefinitely.
var callsWithoutHandle = map[string]attachedCall{
	"Invoke": func(ctx context.Context, p *executor.Pool, fn job) error {
		_, err := executor.Invoke(ctx, p, fn)
		return err
	},
	"Execute": func(ctx context.Context, p *executor.Pool, fn job) error {
		return p.Execute(ctx, toTask(fn), executor.Attached())
	},
	"InvokeAll": toAttachedCall(batches["InvokeAll"]),
}

// callsWithHandle are the calls that have a handle, whose completion cancels the task context.
var callsWithHandle = map[string]attachedCall{
	"Submit": func(ctx context.Context, p *executor.Pool, fn job) error {
		return awaitFuture(executor.Submit(ctx, p, fn, executor.Attached()))
	},
	"Schedule": func(ctx context.Context, p *executor.Pool, fn job) error {
		return awaitFuture(executor.Schedule(ctx, p, 0, fn, executor.Attached()))
	},
	"Invoke with a Timeout": func(ctx context.Context, p *executor.Pool, fn job) error {
		_, err := executor.Invoke(ctx, p, fn, executor.Timeout(time.Hour))
		return err
	},
	"InvokeAny": toAttachedCall(batches["InvokeAny"]), "Group": toAttachedCall(batches["Group"]),
	"Completion": toAttachedCall(batches["Completion"]), "Map": toAttachedCall(batches["Map"]),
}

var attachedCalls = func() map[string]attachedCall {
	all := maps.Clone(callsWithoutHandle)
	maps.Copy(all, callsWithHandle)
	return all
}()

// A runFunc runs a task that is attached to the context, and waits until it has returned.
type runFunc = func(context.Context, func(context.Context))

// forEachAttachedCall passes f, for each of calls, a pool and a function that runs a task with
// that call.
func forEachAttachedCall(t *testing.T, calls map[string]attachedCall, f func(*testing.T, *executor.Pool, runFunc)) {
	for name, call := range calls {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(4))
			f(t, p, func(ctx context.Context, task func(context.Context)) {
				finished := make(chan struct{})
				require.NoError(t, call(ctx, p, func(ctx context.Context) (int, error) {
					defer close(finished)
					task(ctx)
					return 0, nil
				}))
				<-finished
				time.Sleep(time.Nanosecond)
			})
		})
	}
}

func deriveContext(t *testing.T, ctx context.Context) context.Context {
	child, cancel := context.WithCancel(context.WithValue(ctx, contextKey("k"), 1))
	t.Cleanup(cancel)
	return child
}

// callDone is a job that calls Done on its context, as most I/O does.
func callDone(ctx context.Context) (int, error) { return cap(ctx.Done()), nil }

// A countingContext counts the calls of Err and Value, and its AfterFunc registrations.
type countingContext struct {
	context.Context
	callCount, registrationCount runCounter
}

func (c *countingContext) Err() error {
	c.callCount.increment()
	return c.Context.Err()
}

// Value hides the embedded context, so that package context calls AfterFunc.
func (c *countingContext) Value(any) any {
	c.callCount.increment()
	return nil
}

func (c *countingContext) AfterFunc(f func()) (stop func() bool) {
	c.registrationCount.increment()
	cancel := context.AfterFunc(c.Context, f)
	return func() bool {
		c.registrationCount.Add(-1)
		return cancel()
	}
}

func TestTaskContext_FollowsCallerAfterReturn(t *testing.T) {
	forEachAttachedCall(t, callsWithoutHandle, func(t *testing.T, _ *executor.Pool, run runFunc) {
		caller, cancel := context.WithCancelCause(bg)
		retained := map[string]context.Context{}
		run(caller, func(ctx context.Context) { retained["unused"] = ctx })
		run(caller, func(ctx context.Context) { retained["parent"], retained["derived before"] = ctx, deriveContext(t, ctx) })
		run(caller, func(ctx context.Context) { retained["derived after"] = ctx })
		retained["derived after"] = deriveContext(t, retained["derived after"])
		for name, ctx := range retained {
			checkEqual(t, name+": Err before the caller is canceled", ctx.Err(), nil)
		}
		cancel(errTest)
		synctest.Wait()
		for name, ctx := range retained {
			checkEqual(t, name+": Done", isClosed(ctx.Done()), true)
			checkEqual(t, name+": Err", ctx.Err(), context.Canceled)
			checkEqual(t, name+": Cause", context.Cause(ctx), errTest)
		}
	})
}

func TestTaskContext_KeepsCallerDeadlineAfterReturn(t *testing.T) {
	forEachAttachedCall(t, callsWithoutHandle, func(t *testing.T, _ *executor.Pool, run runFunc) {
		expected := time.Now().Add(time.Second)
		var retained context.Context
		run(newTimeoutContext(t, time.Second), func(ctx context.Context) {
			// This sets no timer, since its parent's deadline is earlier.
			child, cancel := context.WithTimeout(ctx, time.Minute)
			t.Cleanup(cancel)
			retained = child
		})
		deadline, _ := retained.Deadline()
		checkEqual(t, "the deadline is the caller's", deadline.Equal(expected), true)
		synctest.Sleep(time.Until(expected) - 1)
		require.NoError(t, retained.Err())
		synctest.Sleep(1)
		checkErrorIs(t, retained.Err(), context.DeadlineExceeded)
	})
}

func TestTaskContext_OutlivesOtherCallsAndPool(t *testing.T) {
	forEachAttachedCall(t, callsWithoutHandle, func(t *testing.T, p *executor.Pool, run runFunc) {
		caller, cancel := context.WithCancel(bg)
		var retained []context.Context
		for _, caller := range []context.Context{caller, bg} {
			run(caller, func(ctx context.Context) { retained = append(retained, ctx, deriveContext(t, ctx)) })
		}
		for range 2000 {
			run(deriveContext(t, bg), func(ctx context.Context) { ctx.Done() })
		}
		p.ShutdownNow()
		require.NoError(t, p.Close())
		for _, ctx := range retained {
			require.NoError(t, ctx.Err())
		}
		cancel()
		checkSlice(t, "done", []bool{isClosed(retained[0].Done()), isClosed(retained[1].Done()), isClosed(retained[2].Done())}, true, true, false)
	})
}

// newStreamingJob returns a job that opens a response body that never ends, and a pointer that
// receives the body.
func newStreamingJob(t *testing.T) (job, *io.ReadCloser) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	body := new(io.ReadCloser)
	return func(ctx context.Context) (int, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		if err != nil {
			return 0, err
		}
		response, err := server.Client().Do(request) //nolint:bodyclose // the test reads it to its end
		if err == nil {
			*body = response.Body
		}
		return 0, err
	}, body
}

func TestInvoke_StreamingBodyIsCanceledWithCaller(t *testing.T) {
	p := newPool(t)
	openBody, body := newStreamingJob(t)
	caller, cancel := context.WithCancelCause(bg)
	require.NoError(t, callsWithoutHandle["Invoke"](caller, p, openBody))
	for range 2000 {
		require.NoError(t, callsWithoutHandle["Invoke"](deriveContext(t, bg), p, callDone))
	}
	require.NoError(t, p.Close())
	cancel(errTest)
	_, err := io.ReadAll(*body)
	checkErrorIs(t, err, errTest)
}

func TestGroup_StreamingBodyErrorExplainsCancellation(t *testing.T) {
	openBody, body := newStreamingJob(t)
	require.NoError(t, callsWithHandle["Group"](t.Context(), newPool(t), openBody))
	_, err := io.ReadAll(*body)
	if checkErrorIs(t, err, context.Canceled); !strings.Contains(err.Error(), "needs the caller's context") {
		t.Errorf("the read failed with %q", err)
	}
}

func TestTaskContext_IsCanceledWithHandleAndHasCause(t *testing.T) {
	forEachAttachedCall(t, callsWithHandle, func(t *testing.T, _ *executor.Pool, run runFunc) {
		var retained []context.Context
		for _, caller := range []context.Context{bg, t.Context()} {
			run(caller, func(ctx context.Context) { retained = append(retained, ctx) })
			run(caller, func(ctx context.Context) { retained = append(retained, ctx, deriveContext(t, ctx)) })
		}
		for _, ctx := range retained {
			checkCanceledOnReturn(t, ctx)
		}
	})
}

func checkCanceledOnReturn(t *testing.T, ctx context.Context) {
	t.Helper()
	checkEqual(t, "Done", isClosed(ctx.Done()), true)
	checkEqual(t, "Err", ctx.Err(), context.Canceled)
	cause := context.Cause(ctx)
	if checkErrorIs(t, cause, context.Canceled); cause == nil || !strings.Contains(cause.Error(), "task has returned") {
		t.Errorf("the cause is %v", cause)
	}
}

func TestTaskContext_OfMemberOrSeriesRunLastsUntilHandleEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var member, run context.Context
		g := executor.NewGroup(t.Context(), p)
		g.Go(func(ctx context.Context) error { member = deriveContext(t, ctx); return nil })
		_, err := p.Repeat(t.Context(), executor.FixedRate(0, time.Hour), func(ctx context.Context) error {
			run = deriveContext(t, ctx)
			return nil
		})
		require.NoError(t, err)
		synctest.Wait()
		require.NoError(t, errors.Join(member.Err(), run.Err()))
		for item, err := range executor.Map(t.Context(), p, maps.Keys(callsWithoutHandle), func(ctx context.Context, _ string) (context.Context, error) {
			return ctx, nil
		}) {
			require.NoError(t, errors.Join(err, item.Err()))
		}
		require.NoError(t, errors.Join(g.Wait(), p.Close()))
		checkCanceledOnReturn(t, member)
		checkCanceledOnReturn(t, run)
	})
}

func TestAttached_ErrorMatchesCallerCause(t *testing.T) {
	states := map[string]struct{ occupiedCount, queueSize int }{"running": {0, 1}, "queued": {1, 1}, "blocked": {1, 0}, "not submitted": {}}
	for name, call := range attachedCalls {
		for state, c := range states {
			if name == "Execute" && c.queueSize > 0 {
				continue // it has returned nil by then
			}
			runSynctest(t, name+" "+state, func(t *testing.T) {
				p := newPool(t, fixedPoolOptions(1, c.queueSize, executor.Block)...)
				occupyWorkers(t, p, c.occupiedCount)
				caller, cancel := context.WithCancelCause(bg)
				if state == "not submitted" {
					cancel(errTest)
				}
				call := startAsync(func() error { return call(caller, p, waitForCancel) })
				cancel(errTest)
				checkErrorIs(t, requireReturned(t, call), context.Canceled, errTest)
			})
		}
	}
}

func TestWait_TimeoutErrorMatchesCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 0, executor.Block)...)
		f := submitJob(t, p, waitForCancel)
		ctx, cancel := context.WithTimeoutCause(bg, time.Second, errTest)
		defer cancel()
		_, errGet := f.Get(ctx)
		_, errWaitRoom := p.WaitRoom(ctx)
		for _, err := range []error{errGet, errWaitRoom, p.Execute(ctx, succeed), p.Wait(ctx), p.Drain(ctx), p.Shutdown(ctx)} {
			checkErrorIs(t, err, context.DeadlineExceeded, errTest)
		}
	})
}

// A reusedContext fails the test if it is used after its call has returned.
type reusedContext struct {
	context.Context
	t          *testing.T
	isCustom   bool // package context cannot find the embedded context through Value
	isReleased atomic.Bool
}

func (c *reusedContext) checkNotReleased(method string) {
	if c.isReleased.Load() {
		c.t.Errorf("%s was called after the call had returned", method)
	}
}

func (c *reusedContext) Deadline() (time.Time, bool) {
	c.checkNotReleased("Deadline")
	return c.Context.Deadline()
}
func (c *reusedContext) Done() <-chan struct{} { c.checkNotReleased("Done"); return c.Context.Done() }
func (c *reusedContext) Err() error            { c.checkNotReleased("Err"); return c.Context.Err() }

func (c *reusedContext) Value(key any) any {
	if c.checkNotReleased("Value"); c.isCustom {
		return nil
	}
	return c.Context.Value(key)
}

func TestAttached_DoesNotUseCallerContextAfterCall(t *testing.T) {
	for name, isCustom := range map[string]bool{"wrapper": false, "custom": true} {
		t.Run(name, func(t *testing.T) {
			forEachAttachedCall(t, attachedCalls, func(t *testing.T, p *executor.Pool, run runFunc) {
				var derived []context.Context
				var cancels []context.CancelFunc
				for range 100 {
					request, cancel := context.WithCancel(bg)
					caller := &reusedContext{Context: request, t: t, isCustom: isCustom}
					run(caller, func(ctx context.Context) { derived = append(derived, deriveContext(t, ctx)) })
					caller.isReleased.Store(true)
					cancels = append(cancels, cancel)
				}
				for i, cancel := range cancels {
					if i == len(cancels)/2 {
						p.ShutdownNow()
					}
					cancel()
					synctest.Wait()
					checkErrorIs(t, derived[i].Err(), context.Canceled)
				}
			})
		})
	}
}

func TestAttached_CustomContextDeadlineExpiresTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		caller := &reusedContext{Context: newTimeoutContext(t, time.Second), t: t, isCustom: true}
		_, err := executor.InvokeAll(caller, p, []job{waitForCancel, waitForCancel, waitForCancel})
		checkErrorIs(t, err, context.DeadlineExceeded)
		rec.checkEvents(t, "AfterExecute", "timeout")
		rec.checkEvents(t, "Dropped", "expired", "expired")
	})
}

// This test fails if package context changes how it finds a standard parent context.
func TestAttached_StandardContextStartsNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		before := runtime.NumGoroutine()
		for range 100 {
			require.NoError(t, callsWithoutHandle["Invoke"](deriveContext(t, bg), p, callDone))
		}
		if growth := runtime.NumGoroutine() - before; growth > 10 {
			t.Errorf("100 callers started %d goroutines", growth)
		}
	})
}

func TestTaskContext_SubtasksFollowCallerAfterReturn(t *testing.T) {
	forEachAttachedCall(t, callsWithoutHandle, func(t *testing.T, p *executor.Pool, run runFunc) {
		caller, cancel := context.WithCancel(bg)
		var child, delayed *executor.Future[int]
		var series *executor.Series
		var group *executor.Group
		run(caller, func(ctx context.Context) {
			var errs [3]error
			child, errs[0] = executor.Submit(ctx, p, waitForCancel, executor.Attached())
			delayed, errs[1] = executor.Schedule(ctx, p, time.Hour, failIfCalled(t), executor.Attached())
			series, errs[2] = p.Repeat(ctx, executor.FixedRate(0, time.Minute), succeed)
			checkEqual(t, "error", errors.Join(errs[:]...), nil)
			group = executor.NewGroup(ctx, p)
			group.Go(toTask(waitForCancel))
			time.Sleep(time.Second) // so that all of them are attached before this task returns
		})
		waiting := startAsync(group.Wait)
		synctest.Sleep(10 * time.Minute)
		requireBlocked(t, waiting)
		checkSlice(t, "states", []executor.FutureState{child.State(), delayed.State()}, executor.Running, executor.Pending)
		checkEqual(t, "the series has ended", isClosed(series.Done()), false)

		cancel()
		checkErrorIs(t, requireReturned(t, waiting), context.Canceled)
		checkErrorIs(t, requireResolved(t, child), context.Canceled)
		checkErrorIs(t, requireResolved(t, delayed), executor.ErrDropped, context.Canceled)
		checkEqual(t, "the series has ended", isClosed(series.Done()), true)
	})
}

func TestTaskContext_OfMemberStaysCanceledAfterParentReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		var retained context.Context
		_, err := executor.Invoke(t.Context(), p, func(ctx context.Context) (int, error) {
			go executor.InvokeAll(ctx, p, []job{func(ctx context.Context) (int, error) { //nolint:errcheck // the member cannot fail
				time.Sleep(time.Minute)
				retained = ctx
				return 0, nil
			}})
			return returnAfter(time.Second, 0, nil)(ctx)
		}, executor.Timeout(time.Hour)) // so returning cancels it
		require.NoError(t, err)
		synctest.Sleep(time.Minute)
		checkErrorIs(t, retained.Err(), context.Canceled)
	})
}

func TestInvoke_NestedCallsShareOneContext(t *testing.T) {
	t.Parallel()
	const depth = 5000
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		ctx, cancel := context.WithCancel(bg)
		caller := &countingContext{Context: ctx}
		channels := map[<-chan struct{}]bool{}
		var newNestedJob func(remainingDepth int) job
		newNestedJob = func(remainingDepth int) job {
			return func(ctx context.Context) (int, error) {
				if channels[ctx.Done()] = true; remainingDepth > 0 {
					return executor.Invoke(ctx, p, newNestedJob(remainingDepth-1))
				}
				cancel()
				return waitForCancel(ctx)
			}
		}
		_, err := executor.Invoke(caller, p, newNestedJob(depth))
		checkErrorIs(t, err, context.Canceled)
		// With a chain of contexts, the number of calls would grow with each level.
		checkEqual(t, "channels", len(channels), 1)
		if n := caller.callCount.Load(); n > 4*depth {
			t.Errorf("%d levels made %d calls on the caller's context", depth, n)
		}
	})
}

func TestTimeout_DeadlineIsEarlierOfTimeoutAndCallerDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		for _, timeout := range []time.Duration{time.Second, time.Hour} {
			ctx, err := executor.Invoke(newTimeoutContext(t, time.Minute), p, returnContext, executor.Timeout(timeout))
			require.NoError(t, err)
			deadline, _ := ctx.Deadline()
			checkEqual(t, "remaining time", time.Until(deadline), min(timeout, time.Minute))
		}
	})
}

func TestAttached_UnregistersFromCallerAfterTaskEnds(t *testing.T) {
	forEachAttachedCall(t, callsWithHandle, func(t *testing.T, p *executor.Pool, run runFunc) {
		caller := &countingContext{Context: t.Context()}
		run(caller, func(ctx context.Context) { deriveContext(t, ctx) })
		checkEqual(t, "registrations after a run", caller.registrationCount.Load(), 0)

		f, err := executor.Schedule(caller, p, time.Hour, failIfCalled(t), executor.Attached())
		require.NoError(t, err)
		s, err := p.Repeat(caller, executor.FixedRate(0, time.Hour), succeed)
		require.NoError(t, err)
		synctest.Wait()
		checkEqual(t, "registrations while delayed", caller.registrationCount.Load(), 2)
		f.Cancel()
		s.Stop()
		checkEqual(t, "registrations after a drop", caller.registrationCount.Load(), 0)
	})
}

func TestAttached_RegistersOncePerCaller(t *testing.T) {
	forEachAttachedCall(t, callsWithoutHandle, func(t *testing.T, _ *executor.Pool, run runFunc) {
		caller := &countingContext{Context: t.Context()}
		run(caller, func(context.Context) { time.Sleep(time.Second) })
		checkEqual(t, "registrations if no task needs a channel", caller.registrationCount.Load(), 0)
		for range 10 {
			run(caller, func(ctx context.Context) { deriveContext(t, ctx) })
			synctest.Sleep(time.Minute)
			runtime.GC()
		}
		checkEqual(t, "registrations", caller.registrationCount.Load(), 1)
	})
}

func TestAttached_MemoryIsBoundedOverManyCallers(t *testing.T) {
	for name, newCaller := range map[string]func() (context.Context, context.CancelFunc){
		"long-lived":  func() (context.Context, context.CancelFunc) { return t.Context(), noop },
		"short-lived": func() (context.Context, context.CancelFunc) { return context.WithCancel(t.Context()) },
		"never canceled": func() (context.Context, context.CancelFunc) {
			ctx, cancel := context.WithCancel(bg)
			return ctx, func() { runtime.KeepAlive(cancel) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPool(t)
			measureAfterCalls := func(callCount int) int64 {
				for range callCount / 2 {
					for _, call := range []attachedCall{callsWithoutHandle["Invoke"], callsWithHandle["Group"]} {
						caller, cancelCaller := newCaller()
						require.NoError(t, call(caller, p, callDone))
						cancelCaller()
					}
				}
				return measureLiveBytes()
			}
			// Callers that are never canceled stay registered until they are garbage collected.
			baselineBytes := measureAfterCalls(scaleCount(20_000))
			checkAtMost(t, "heap growth in bytes", measureAfterCalls(scaleCount(200_000))-baselineBytes, 1_400_000) // under 8 per call
		})
	}
}

func TestAttached_MemoryIsBoundedForCrossPoolChain(t *testing.T) {
	pools := [2]*executor.Pool{newPool(t), newPool(t)}
	var baselineBytes int64
	growth := make(chan int64, 1)
	var newChainTask func(n int) executor.Task
	newChainTask = func(n int) executor.Task {
		return func(ctx context.Context) error {
			switch ctx.Done(); n {
			case 100:
				baselineBytes = measureLiveBytes()
			case 5000:
				growth <- measureLiveBytes() - baselineBytes
				return nil
			}
			return pools[n%2].Execute(ctx, newChainTask(n+1), executor.Attached())
		}
	}
	require.NoError(t, newChainTask(0)(t.Context()))
	if n := <-growth; n > 256<<10 {
		t.Errorf("the heap grew by %d bytes", n)
	}
}

// A reachabilityTracker allocates values and counts those that are still reachable.
type reachabilityTracker struct {
	syncSlice[weak.Pointer[[64]byte]]
}

func (r *reachabilityTracker) allocate(context.Context) (*[64]byte, error) {
	v := new([64]byte)
	r.add(weak.Make(v))
	return v, nil
}

func (r *reachabilityTracker) countReachable() (n int) {
	synctest.Wait()
	runtime.GC()
	for _, w := range r.snapshot() {
		if w.Value() != nil {
			n++
		}
	}
	return n
}

func TestTaskContext_DoesNotRetainResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var results reachabilityTracker
		for _, caller := range []context.Context{bg, t.Context()} {
			_, err := executor.Invoke(caller, p, func(ctx context.Context) (*[64]byte, error) {
				if _, err := executor.Invoke(ctx, p, callDone); err != nil {
					return nil, err
				}
				return results.allocate(ctx)
			})
			require.NoError(t, err)
		}
		checkEqual(t, "reachable results", results.countReachable(), 0)
	})
}

func TestTaskContext_DoneChannelIsStableAfterReturn(t *testing.T) {
	caller, cancel := context.WithCancel(bg)
	ctx, err := executor.Invoke(caller, newPool(t), returnContext)
	require.NoError(t, err)
	first := ctx.Done()
	cancel()
	checkErrorIs(t, ctx.Err(), context.Canceled)
	checkEqual(t, "the channel is the same", ctx.Done() == first, true)
}

func TestAttached_DoesNotRetainCallerContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		var payloads reachabilityTracker
		for i := range 10 {
			payload, _ := payloads.allocate(bg)
			caller, cancel := context.WithCancel(context.WithValue(bg, contextKey("payload"), payload))
			if require.NoError(t, callsWithoutHandle["Invoke"](caller, p, callDone)); i%2 == 0 {
				cancel()
			}
			runtime.KeepAlive(cancel)
		}
		synctest.Sleep(time.Second)
		checkEqual(t, "reachable", payloads.countReachable(), 0)
	})
}

func TestAttached_ReturnedCauseAlsoMatchesContextError(t *testing.T) {
	caller, cancel := context.WithCancelCause(bg)
	checkErrorIs(t, callsWithoutHandle["Invoke"](caller, newPool(t), func(ctx context.Context) (int, error) {
		cancel(errTest)
		return 0, context.Cause(ctx)
	}), context.Canceled, errTest)
}

func TestTaskContext_DoneDoesNotCallCallerContextAfterReturn(t *testing.T) {
	request := &reusedContext{Context: t.Context(), t: t}
	caller, cancel := context.WithCancel(request)
	retained, err := executor.Invoke(caller, newPool(t), returnContext)
	require.NoError(t, err)
	request.isReleased.Store(true)
	done := retained.Done()
	request.isReleased.Store(false)
	cancel()
	checkEqual(t, "done", isClosed(done), true)
}

// A customContext has its own Done channel and no deadline, and ends with DeadlineExceeded.
type customContext struct {
	context.Context
	done chan struct{}
}

func newCustomContext() *customContext { return &customContext{bg, make(chan struct{})} }

func (c *customContext) Done() <-chan struct{} { return c.done }

func (c *customContext) Err() error {
	if isClosed(c.done) {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAttached_ErrorIsThatOfACustomContext(t *testing.T) {
	states := map[string]struct{ occupiedCount, queueSize int }{"running": {0, 1}, "queued": {1, 1}, "blocked": {1, 0}, "not submitted": {}}
	for name, call := range attachedCalls {
		for state, c := range states {
			if name == "Execute" && c.queueSize > 0 {
				continue // it has returned nil by then
			}
			runSynctest(t, name+"/"+state, func(t *testing.T) {
				p := newPool(t, fixedPoolOptions(1, c.queueSize, executor.Block)...)
				p.Prestart()
				occupyWorkers(t, p, c.occupiedCount)
				caller := newCustomContext()
				expire := sync.OnceFunc(func() { close(caller.done) })
				if state == "not submitted" {
					expire()
				}
				result := startAsync(func() error { return call(caller, p, waitForCancel) })
				expire()
				err := requireReturned(t, result)
				checkErrorIs(t, err, context.DeadlineExceeded)
				checkEqual(t, "the error matches Canceled", errors.Is(err, context.Canceled), false)
			})
		}
	}
}

func TestClose_LeavesNoGoroutineUnderACustomContext(t *testing.T) {
	countGoroutines := func() int { return strings.Count(dumpAllStacks(), "created by context.") }
	for name, call := range attachedCalls {
		runSynctest(t, name, func(t *testing.T) {
			caller := newCustomContext()
			defer close(caller.done)
			before := countGoroutines()
			for range 10 {
				p := newPool(t)
				require.NoError(t, call(caller, p, callDone))
				require.NoError(t, p.Close())
			}
			synctest.Wait()
			checkAtMost(t, "new goroutines", countGoroutines()-before, 0)
		})
	}
}
