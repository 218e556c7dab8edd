package conformance

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// Two submitters alternate inside a slow Rejected hook, so that a call is always in progress.
func TestShutdown_TerminatesDuringContinuousRejections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithHooks(hooks.Hooks{
			Rejected: func(context.Context, hooks.TaskInfo, hooks.Failure) { time.Sleep(10 * time.Millisecond) },
		}))
		checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
		ctx, cancel := context.WithTimeout(backgroundCtx, 5*time.Second)
		defer cancel()
		var wg sync.WaitGroup
		defer wg.Wait()
		for _, offset := range []time.Duration{time.Millisecond, 6 * time.Millisecond} {
			wg.Go(func() {
				for time.Sleep(offset); ctx.Err() == nil; {
					_ = p.Go(func() {})
				}
			})
		}
		checkNoError(t, p.Shutdown(ctx))
	})
}

func TestMap_AwaitedErrorIsNotLostAtTermination(t *testing.T) {
	for range selectSize(20, 1000) {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, executor.Single())
			go func() {
				time.Sleep(time.Second)
				checkNoError(t, p.Close())
			}()
			returnError := func(context.Context, int) (int, error) {
				time.Sleep(2 * time.Second)
				return 0, errInjected
			}
			var actual error
			for _, actual = range executor.Map(backgroundCtx, p, func(yield func(int) bool) { yield(0) }, returnError) {
			}
			<-p.Terminated()
			if lost := p.Stats().Lost; classifyError(actual) != "injected" || lost != 0 {
				t.Fatalf("Map yielded %v and %d errors were lost, expected %v and none", actual, lost, errInjected)
			}
		})
	}
}

// The Goexit ends the caller too, so Invoke never returns the error.
func TestInvoke_GoexitOnCallerIsReportedAsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 1), executor.WithQueue(0, executor.CallerRuns))
		checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
		go func() {
			_, _ = executor.Invoke(backgroundCtx, p, func(context.Context) (int, error) {
				runtime.Goexit()
				return 0, nil
			})
		}()
		synctest.Wait()
		checkNoError(t, p.Close())
		if s := p.Stats(); s.Failed != 1 || s.Lost != 1 {
			t.Errorf("%d failed and %d were lost, expected 1 and 1", s.Failed, s.Lost)
		}
	})
}

// A slow WorkerStarted hook delays a worker that is assigned a task that has been canceled.
func TestCancel_OnWorkerAboveMaxAddsNoCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(2, 2), executor.WithQueue(0, executor.Abort), executor.WithHooks(hooks.Hooks{
			WorkerStarted: func(hooks.Worker) { time.Sleep(time.Second) },
		}))
		defer p.Close()
		checkNoError(t, p.Go(func() {}))
		f, err := executor.Submit(backgroundCtx, p, func(context.Context) (int, error) { return 0, nil })
		checkNoError(t, err)
		checkNoError(t, p.Tune(executor.WithWorkers(1, 1)))
		f.Cancel()
		if err := p.Go(func() {}); classifyError(err) != "full" {
			t.Errorf("with its one worker busy and no queue, Go returned %v, expected ErrFull", err)
		}
	})
}

// A metrics plugin reads Stats under the lock that its Terminated hook takes.
func TestStats_CallsNoHook(t *testing.T) {
	runAtEachParallelism(t, func(t *testing.T) {
		defer startWatchdog(t.Name())()
		onTerminated := func(hooks.Stats) {
			if isCalledFrom(".readUntilTerminated") {
				t.Errorf("a reader ran the Terminated hook:\n%s", debug.Stack())
			}
		}
		for round := 0; round < selectSize(1000, 100_000) && !t.Failed(); round++ {
			p := newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{Terminated: onTerminated}))
			p.Prestart()
			go p.Close()
			runConcurrently(2, func() { readUntilTerminated(p) })
		}
	})
}

// isCalledFrom reports whether the calling goroutine is in a function whose name ends in suffix.
func isCalledFrom(suffix string) bool {
	var pcs [64]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	for {
		frame, hasMore := frames.Next()
		if isMatch := strings.HasSuffix(frame.Function, suffix); isMatch || !hasMore {
			return isMatch
		}
	}
}

func readUntilTerminated(p *executor.Pool) {
	for ; !isClosed(p.Terminated()); runtime.Gosched() {
		for range 5 {
			p.Stats()
			p.Snapshot(0)
		}
	}
}

// On its caller, an attached task has no other goroutine that monitors its context.
func TestAttached_CancellationReturnedAfterTimeoutIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithQueue(0, executor.CallerRuns))
		checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
		ctx, cancel := context.WithCancel(backgroundCtx)
		checkNoError(t, p.Execute(ctx, func(ctx context.Context) error {
			cancel()
			time.Sleep(2 * time.Second)
			return ctx.Err()
		}, executor.Attached(), executor.Timeout(time.Second)))
		checkNoError(t, p.Close())
		if s := p.Stats(); s.FailedBy.Canceled != 1 || s.Lost != 0 {
			t.Errorf("it failed as %+v with %d lost, expected canceled and none", s.FailedBy, s.Lost)
		}
	})
}

func TestTune_LowerStuckAfterOnIdlePoolAppliesToNextTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runTime time.Duration
		p := newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{
			Stuck: func(_ context.Context, _ hooks.TaskInfo, s hooks.Stall) { runTime = s.Ran },
		}))
		p.Prestart()
		checkNoError(t, p.Wait(backgroundCtx))
		checkNoError(t, p.Tune(executor.WithStuckAfter(time.Second)))
		checkNoError(t, p.Go(func() { time.Sleep(time.Hour) }))
		checkNoError(t, p.Close())
		if runTime != time.Second {
			t.Errorf("the task was reported after %v, expected 1s", runTime)
		}
	})
}

// Both futures fail at about the same time, and the pool terminates while the Get is waking.
func TestGet_AwaitedErrorIsNotLostDuringWakeUp(t *testing.T) {
	for round := range selectSize(3000, 50_000) {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, executor.Fixed(2))
			release := make(chan struct{})
			awaited, err := executor.Submit(backgroundCtx, p, func(context.Context) (int, error) {
				<-release
				for range round % 64 * 4 { // to vary the timing
					isClosed(release)
				}
				return 0, errInjected
			})
			checkNoError(t, err)
			_, err = executor.Submit(backgroundCtx, p, func(context.Context) (int, error) { <-release; return 0, errInjected })
			checkNoError(t, err)
			go func() { _, _ = awaited.Get(backgroundCtx) }()
			go p.Close()
			synctest.Wait()
			close(release)
			<-p.Terminated()
			if p.Stats().Lost != 1 {
				t.Fatalf("round %d: %d errors were lost, expected 1", round, p.Stats().Lost)
			}
		})
	}
}

// A startLog records the order in which tasks start.
type startLog struct {
	mu    sync.Mutex
	names []string
}

// newTask returns a task that records its name, and then runs for duration.
func (l *startLog) newTask(name string, duration time.Duration) executor.Task {
	return func(context.Context) error {
		l.mu.Lock()
		l.names = append(l.names, name)
		l.mu.Unlock()
		time.Sleep(duration)
		return nil
	}
}

// The second member is blocked by the share of batches, so the plain task gets a slot before it.
func TestBlock_LateAdmissionKeepsArrivalOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log startLog
		p := newPool(t, executor.Single(), executor.WithQueue(2, executor.Block))
		checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
		go func() {
			g := executor.NewGroup(backgroundCtx, p)
			g.Go(log.newTask("member 1", time.Second))
			g.Go(log.newTask("member 2", time.Second))
			checkNoError(t, g.Wait())
		}()
		synctest.Wait()
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("plain", time.Second)))
		checkNoError(t, p.Wait(backgroundCtx))
		checkNoError(t, p.Close())
		if expected := []string{"member 1", "member 2", "plain"}; !slices.Equal(log.names, expected) {
			t.Errorf("the tasks started as %q, expected %q", log.names, expected)
		}
	})
}

// The last task of the key arrives before the plain one, but is queued after it.
func TestDiscardOldest_EvictsFirstQueuedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log startLog
		p := newPool(t, executor.Single(), executor.WithQueue(2, executor.Block))
		checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("keyed 1", time.Second), executor.Serial("key")))
		go func() { checkNoError(t, p.Execute(backgroundCtx, log.newTask("keyed 2", 0), executor.Serial("key"))) }()
		synctest.Wait()
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("plain", 0)))
		synctest.Sleep(time.Second)
		checkNoError(t, p.Tune(executor.WithQueue(2, executor.DiscardOldest)))
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("newest", 0)))
		checkNoError(t, p.Close())
		if slices.Contains(log.names, "plain") || len(log.names) != 3 {
			t.Errorf("the tasks %q started, expected all but \"plain\"", log.names)
		}
	})
}

// newFlakyTask returns a task that fails immediately on its first attempt, and calls retry on its second.
func newFlakyTask(retry executor.Task) executor.Task {
	return func(ctx context.Context) error {
		if executor.Attempt(ctx) == 1 {
			return executor.RetryAfter(errInjected, time.Millisecond)
		}
		return retry(ctx)
	}
}

// PerTask(1) has no worker when it selects the next task.
func TestRetry_IsNotStarvedOnPerTaskPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log startLog
		p := newPool(t, executor.PerTask(1))
		checkNoError(t, p.Execute(backgroundCtx, newFlakyTask(log.newTask("retry", 0)), executor.Retry(executor.Backoff{Attempts: 2})))
		for range 3 {
			checkNoError(t, p.Execute(backgroundCtx, log.newTask("new", time.Second)))
			synctest.Sleep(2 * time.Millisecond)
		}
		checkNoError(t, p.Close())
		if expected := []string{"new", "retry", "new", "new"}; !slices.Equal(log.names, expected) {
			t.Errorf("the tasks started as %q, expected %q", log.names, expected)
		}
	})
}

// unlimitedLimiter is a limiter that always has a token.
type unlimitedLimiter struct{}

func (unlimitedLimiter) Wait(context.Context) error { return nil }

// One of the two workers runs a retry when the other selects between a retry and a newer task.
func TestRetry_PacedRetriesUseAtMostHalfOfWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log startLog
		p := newPool(t, executor.Fixed(2))
		paced, retry := executor.Paced(unlimitedLimiter{}), executor.Retry(executor.Backoff{Attempts: 2})
		checkNoError(t, p.Execute(backgroundCtx, newFlakyTask(log.newTask("retry 1", time.Hour)), paced, retry))
		synctest.Sleep(time.Second)
		checkNoError(t, p.Execute(backgroundCtx, newFlakyTask(log.newTask("retry 2", time.Second)), paced, retry))
		synctest.Wait()
		checkNoError(t, p.Go(func() { time.Sleep(time.Minute) }))
		synctest.Sleep(time.Second)
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("new", time.Second), paced))
		checkNoError(t, p.Close())
		if expected := []string{"retry 1", "new", "retry 2"}; !slices.Equal(log.names, expected) {
			t.Errorf("the tasks started as %q, expected %q", log.names, expected)
		}
	})
}

// With an idle worker, Map usually runs the task itself. The slow hook then delays it
// between the end of the task and the yield, while Shutdown reports the unread errors.
func TestMap_ErrorOfInlineTaskIsNotLost(t *testing.T) {
	for range selectSize(50, 1000) {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{
				ShutdownDelayed: func(hooks.Stats, time.Duration) { time.Sleep(time.Second) },
			}))
			_, err := executor.Schedule(backgroundCtx, p, time.Hour, func(context.Context) (int, error) { return 0, nil })
			checkNoError(t, err)
			p.Prestart()
			synctest.Wait()
			ctx, cancel := context.WithTimeout(backgroundCtx, time.Minute)
			defer cancel()
			time.AfterFunc(time.Second, func() { _ = p.Shutdown(ctx) })
			failSlowly := func(context.Context, int) (int, error) {
				time.Sleep(2 * time.Second)
				return 0, errInjected
			}
			for _, err = range executor.Map(backgroundCtx, p, slices.Values([]int{0}), failSlowly) {
			}
			<-p.Terminated()
			if lostCount := p.Stats().Lost; classifyError(err) != "injected" || lostCount != 0 {
				t.Fatalf("Map yielded %v and %d errors were lost, expected %v and none", err, lostCount, errInjected)
			}
		})
	}
}

// The queued task's key has a task running, which lowers its rank but not its age.
func TestDiscardOldest_EvictsPacedTaskWhoseKeyIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log startLog
		p := newPool(t, executor.Single(), executor.WithQueue(1, executor.DiscardOldest))
		paced, limit := executor.Paced(unlimitedLimiter{}), executor.Limit("key", 2)
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("running", time.Second), limit))
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("oldest", 0), paced, limit))
		checkNoError(t, p.Execute(backgroundCtx, log.newTask("newest", 0), paced))
		checkNoError(t, p.Close())
		if expected := []string{"running", "newest"}; !slices.Equal(log.names, expected) {
			t.Errorf("the tasks %q started, expected %q", log.names, expected)
		}
	})
}

func TestGet_WithCanceledContextPostponesNoUnreadReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single(), executor.WithUnreadAfter(2*time.Second))
		defer p.Close()
		older, err := executor.Schedule(backgroundCtx, p, time.Hour, func(context.Context) (int, error) { return 0, nil })
		checkNoError(t, err)
		_, err = executor.Submit(backgroundCtx, p, failFunction)
		checkNoError(t, err)
		time.Sleep(time.Second)
		_, _ = older.Get(canceledCtx)
		synctest.Sleep(time.Second)
		if lostCount := p.Stats().Lost; lostCount != 1 {
			t.Errorf("%d errors were lost after UnreadAfter, expected 1", lostCount)
		}
	})
}

func newSleepingTask(duration time.Duration) executor.Task {
	return func(context.Context) error {
		time.Sleep(duration)
		return nil
	}
}

// WaitRoom counts the slots at Normal priority, which tasks of a lower priority do not use.
func TestWaitRoom_KeepsQueueCapacityForLowPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queueSize = 4
		p := newPool(t, executor.Fixed(1), executor.WithQueue(queueSize, executor.Abort))
		for range 10 {
			capacity, err := p.WaitRoom(canceledCtx)
			checkNoError(t, err)
			for range capacity {
				if err := p.Execute(backgroundCtx, newSleepingTask(time.Second), executor.Priority(executor.Low)); !errors.Is(err, executor.ErrFull) {
					checkNoError(t, err)
				}
			}
		}
		if queuedCount := p.Stats().Queued; queuedCount != queueSize {
			t.Errorf("%d tasks are queued, expected %d", queuedCount, queueSize)
		}
		checkNoError(t, p.Close())
	})
}

func TestRetry_AttemptCanceledInBackoffReportsNoWait(t *testing.T) {
	for _, maxWait := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var waits []time.Duration
			p := newPool(t, executor.WithMaxWait(maxWait), executor.WithHooks(hooks.Hooks{
				AfterExecute: func(_ context.Context, _ hooks.TaskInfo, r hooks.Result) { waits = append(waits, r.Waited) },
			}))
			checkNoError(t, p.Pause())
			returnError := func(context.Context) (int, error) { return 0, executor.RetryAfter(errInjected, time.Hour) }
			f, err := executor.Submit(backgroundCtx, p, returnError, executor.Retry(executor.Backoff{Attempts: 2}))
			checkNoError(t, err)
			synctest.Sleep(time.Second)
			p.Resume()
			synctest.Sleep(time.Minute)
			f.Cancel()
			checkNoError(t, p.Close())
			if expected := []time.Duration{time.Second, 0}; !slices.Equal(waits, expected) {
				t.Errorf("with MaxWait %v, Result.Waited of the attempts = %v, expected %v", maxWait, waits, expected)
			}
		})
	}
}

// The member is submitted by a goroutine that is not the pool's, which never exceeds a limit by itself.
func TestMaxPendingRetries_AdmitsMemberThatOwnTaskWaitsFor(t *testing.T) {
	for name, hasUnrelatedTask := range map[string]bool{"alone": false, "with an unrelated task": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPool(t, executor.Single(), executor.WithMaxPendingRetries(1))
				defer p.ShutdownNow()
				retry := executor.Retry(executor.Backoff{Attempts: 2})
				checkNoError(t, p.Execute(backgroundCtx, func(context.Context) error { return executor.RetryAfter(errInjected, time.Minute) }, retry))
				synctest.Wait()
				g := executor.NewGroup(backgroundCtx, p)
				go g.Go(newSleepingTask(0), retry)
				synctest.Wait()

				var hasReturned atomic.Bool
				checkNoError(t, p.Go(func() {
					time.Sleep(time.Second)
					hasReturned.Store(g.Wait() == nil)
				}))
				if hasUnrelatedTask {
					checkNoError(t, p.Execute(backgroundCtx, func(ctx context.Context) error { <-ctx.Done(); return nil }))
				}
				synctest.Sleep(time.Hour)
				if !hasReturned.Load() {
					t.Errorf("Group.Wait has not returned nil after an hour: %+v", p.Stats())
				}
			})
		})
	}
}

// The retry needs the only worker of inner, whose task waits for that of outer.
func TestMaxPendingRetries_DeadlockOfTwoPoolsIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, outer := newPool(t, executor.Single(), executor.WithMaxPendingRetries(1)), newPool(t, executor.Single())
		defer inner.ShutdownNow()
		defer outer.ShutdownNow()
		retry := executor.Retry(executor.Backoff{Attempts: 2})
		checkNoError(t, inner.Execute(backgroundCtx, func(context.Context) error { return executor.RetryAfter(errInjected, time.Second) }, retry))
		synctest.Wait()
		checkNoError(t, outer.Execute(backgroundCtx, func(ctx context.Context) error { return inner.InvokeTask(ctx, newSleepingTask(0), retry) }))
		checkNoError(t, inner.Execute(backgroundCtx, func(ctx context.Context) error { return outer.InvokeTask(ctx, newSleepingTask(0)) }))
		synctest.Sleep(time.Minute)
		if !inner.Stats().Deadlocked || !outer.Stats().Deadlocked {
			t.Errorf("Deadlocked = %t and %t, expected both pools to report it", inner.Stats().Deadlocked, outer.Stats().Deadlocked)
		}
	})
}

// Retries may hold only one of the two workers while first attempts are runnable, and the parent is that one.
func TestMaxPendingRetries_AdmitsChildOfRetryDuringContinuousLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2), executor.WithMaxPendingRetries(2))
		ctx, stop := context.WithCancel(backgroundCtx)
		var producers sync.WaitGroup
		for range 3 {
			producers.Go(func() {
				for ctx.Err() == nil {
					_ = p.InvokeTask(ctx, newSleepingTask(100*time.Millisecond))
				}
			})
		}
		retry := executor.Retry(executor.Backoff{Attempts: 2})
		var hasSubmitted atomic.Bool
		parent := func(ctx context.Context) error {
			if executor.Attempt(ctx) == 1 {
				return executor.RetryAfter(errInjected, time.Second)
			}
			hasSubmitted.Store(p.Execute(ctx, newSleepingTask(0), retry) == nil)
			return nil
		}
		checkNoError(t, p.Pause())
		for range 3 {
			checkNoError(t, p.Execute(backgroundCtx, parent, retry))
		}
		p.Resume()
		synctest.Sleep(time.Minute)
		if !hasSubmitted.Load() {
			t.Errorf("the submit has not returned nil after a minute: %+v", p.Stats())
		}
		stop()
		producers.Wait()
		checkNoError(t, p.Close())
	})
}

// The caller cancels a task that is queued or in back-off while the only worker is busy.
func TestOnComplete_WithNoWorkerSlotDoesNotExceedMax(t *testing.T) {
	for name, isInBackoff := range map[string]bool{"dropped": false, "abandoned retry": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPool(t, executor.Single())
				ctx, cancel := context.WithCancel(backgroundCtx)
				time.AfterFunc(time.Second, cancel)
				var followUpDelay time.Duration
				startTime := time.Now()
				callback := executor.OnComplete(func(ctx context.Context, _ error) {
					checkNoError(t, p.InvokeTask(ctx, func(context.Context) error {
						followUpDelay = time.Since(startTime)
						return nil
					}))
				})
				if !isInBackoff {
					checkNoError(t, p.Execute(backgroundCtx, newSleepingTask(time.Minute)))
				}
				returnError := func(context.Context) error { return executor.RetryAfter(errInjected, time.Hour) }
				checkNoError(t, p.Execute(ctx, returnError, executor.Attached(), executor.Retry(executor.Backoff{Attempts: 2}), callback))
				if isInBackoff {
					checkNoError(t, p.Execute(backgroundCtx, newSleepingTask(time.Minute)))
				}
				checkNoError(t, p.Close())
				if followUpDelay != time.Minute {
					t.Errorf("the callback's task started after %v, expected 1m0s, when the worker is free", followUpDelay)
				}
			})
		})
	}
}

// The caller runs both members. The retry of the first becomes due meanwhile, and is abandoned
// when the caller selects its next member, unless the context's own callback runs first.
func TestGroup_WaitReturnsAfterAbandonedRetryOfLastMember(t *testing.T) {
	defer startWatchdog(t.Name())()
	for range selectSize(50, 1000) {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, executor.Single())
			p.Prestart()
			synctest.Wait()
			ctx, cancel := context.WithCancel(backgroundCtx)
			defer cancel()
			g := executor.NewGroup(ctx, p)
			g.Go(newFlakyTask(newSleepingTask(0)), executor.Retry(executor.Backoff{Attempts: 2}))
			g.Go(func(context.Context) error {
				time.Sleep(time.Second)
				cancel()
				return nil
			})
			if err := g.Wait(); classifyError(err) != "canceled injected" {
				t.Errorf("Wait = %v, expected the first attempt's error and context.Canceled", err)
			}
			checkNoError(t, p.Close())
		})
	}
}
