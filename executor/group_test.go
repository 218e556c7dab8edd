package executor_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestGroup_FailsFastAndWaitsForRunningMembers(t *testing.T) {
	for name, failingJob := range map[string]job{
		"error": returnError,
		"panic": func(context.Context) (int, error) { panic(errTest) },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(2))
			startTime := time.Now()
			g := executor.NewGroup(bg, p)
			g.Go(func(ctx context.Context) error {
				<-ctx.Done()
				checkErrorIs(t, context.Cause(ctx), errTest)
				time.Sleep(time.Minute)
				return ctx.Err()
			})
			g.Go(func(ctx context.Context) error {
				time.Sleep(time.Second)
				return toTask(failingJob)(ctx)
			})
			err := g.Wait()
			checkErrorIs(t, err, errTest)
			checkEqual(t, "matches Canceled", errors.Is(err, context.Canceled), false)
			checkEqual(t, "elapsed", time.Since(startTime), 61*time.Second)
			require.NoError(t, p.Close())
			checkEqual(t, "Lost", p.Stats().Lost, 0)
		})
	}
}

func TestGroup_StartsNoMemberAfterFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		g := executor.NewGroup(bg, p)
		g.Go(toTask(returnAfter(time.Second, 0, errTest)))
		g.Go(toTask(failIfCalled(t)))
		unrelated := submitJob(t, p, returnOne)
		synctest.Sleep(time.Minute)
		g.Go(toTask(failIfCalled(t)))
		checkErrorIs(t, g.Wait(), errTest)
		require.NoError(t, requireResolved(t, unrelated))
	})
}

// A countingError counts the calls that take time in proportion to the size of a joined error.
type countingError struct{ formatCount, unwrapCount atomic.Int32 }

func (e *countingError) Error() string   { e.formatCount.Add(1); return "counted" }
func (e *countingError) Unwrap() []error { e.unwrapCount.Add(1); return []error{errTest} }

func TestGroup_InspectsFirstErrorOnceForDroppedAndSkippedMembers(t *testing.T) {
	countCalls := func(memberCount int) int32 {
		cause := new(countingError)
		synctest.Test(t, func(t *testing.T) {
			p, err := executor.New("test", executor.Single(), withoutDefaultLog)
			require.NoError(t, err)
			g := executor.NewGroup(bg, p)
			g.Go(func(context.Context) error { time.Sleep(time.Second); return cause })
			for range 2 { // before and after the failure
				for range memberCount {
					g.Go(toTask(failIfCalled(t)))
				}
				synctest.Sleep(time.Minute)
			}
			checkErrorIs(t, g.Wait(), cause)
			require.NoError(t, p.Close())
		})
		return cause.formatCount.Load() + cause.unwrapCount.Load()
	}
	checkEqual(t, "calls of the error's methods with 100 times the members", countCalls(100), countCalls(1))
}

func TestGroup_DoesNotFormatFirstErrorForCanceledMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := new(countingError)
		g := executor.NewGroup(bg, newPool(t, executor.Fixed(101)))
		for range 100 {
			g.Go(toTask(waitForCancel))
		}
		synctest.Wait()
		g.Go(func(context.Context) error { return cause })
		checkErrorIs(t, g.Wait(), cause)
		checkAtMost(t, "calls of Error", cause.formatCount.Load(), 10)
	})
}

func TestGroup_ReportsSecondErrorAsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(2))
		errSecond := errors.New("second")
		g := executor.NewGroup(bg, p)
		g.Go(toTask(returnAfter(time.Second, 0, errTest)))
		g.Go(toTask(returnAfter(time.Minute, 0, errSecond)))
		checkEqual(t, "Wait", g.Wait(), errTest)
		require.NoError(t, p.Close())
		checkEqual(t, "lost error", rec.requireSingleEvent(t, "Lost").err, errSecond)
	})
}

func TestGroup_ErrorIsLostWithoutWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		executor.NewGroup(bg, p).Go(fail)
		require.NoError(t, p.Close())
		rec.checkEvents(t, "Lost", "unread")
	})
}

func TestGroup_MemberMayAddMembers(t *testing.T) {
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		g := executor.NewGroup(bg, newPool(t, fixedPoolOptions(2, 1, policy)...))
		var ran runCounter
		var submitSubtree func(depth int)
		submitSubtree = func(depth int) {
			g.Go(func(context.Context) error {
				ran.increment()
				if depth > 0 {
					submitSubtree(depth - 1)
					submitSubtree(depth - 1)
				}
				return nil
			})
		}
		submitSubtree(6)
		require.NoError(t, g.Wait())
		ran.checkCount(t, 127)
	})
}

func TestGroup_EmptySucceeds(t *testing.T) {
	require.NoError(t, executor.NewGroup(bg, newPool(t)).Wait())
}

func TestGroup_InterruptedByShutdownLosesNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(4))
		g := executor.NewGroup(bg, p)
		for range 3 {
			g.Go(toTask(waitForCancel))
		}
		closing := startAsync(p.Close)
		g.Go(toTask(failIfCalled(t)))
		checkErrorIs(t, g.Wait(), executor.ErrClosed)
		require.NoError(t, requireReturned(t, closing))
		rec.checkEvents(t, "AfterExecute", "canceled", "canceled", "canceled")
		rec.checkEvents(t, "Lost")
	})
}

func TestGroup_WaitIncludesMemberBeingSubmitted(t *testing.T) {
	for name, createPool := range map[string]func(*testing.T) *executor.Pool{
		"running on its submitter": func(t *testing.T) *executor.Pool {
			p, _ := newWrappedPool(t, runOnCallerDirectly)
			return p
		},
		"waiting for capacity": func(t *testing.T) *executor.Pool {
			p := newPool(t, fixedPoolOptions(1, 0, executor.Block)...)
			submitJob(t, p, returnAfter(time.Second, 0, nil))
			return p
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			g := executor.NewGroup(bg, createPool(t))
			go g.Go(toTask(returnAfter(time.Second, 0, errTest)))
			synctest.Wait()
			checkErrorIs(t, g.Wait(), errTest)
		})
	}
}

func TestGroup_NestedWaitRunsMembersAddedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		runAsPoolTask(t, p, func(ctx context.Context) error {
			g := executor.NewGroup(ctx, p)
			g.Go(func(context.Context) error {
				for range 3 { // while both workers are busy
					time.Sleep(time.Minute)
					memberCtx, signalStarted := context.WithCancel(t.Context())
					g.Go(func(context.Context) error {
						signalStarted()
						return nil
					})
					<-memberCtx.Done()
				}
				return nil
			})
			time.Sleep(time.Second)
			return g.Wait()
		})
	})
}

func TestGroup_GoAfterWaitIsRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		g := executor.NewGroup(bg, p)
		require.NoError(t, g.Wait())
		g.Go(toTask(failIfCalled(t)))
		rec.checkEvents(t, "Rejected", "closed")
		checkErrorIs(t, g.Wait(), executor.ErrClosed)
	})
}

func TestGroup_FailureFreesQueueSlotsImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		for _, ctx := range []context.Context{bg, t.Context()} {
			g := executor.NewGroup(ctx, p)
			g.Go(toTask(returnAfter(time.Second, 0, errTest)))
			release := occupyWorkers(t, p, 1)
			g.Go(toTask(failIfCalled(t)))
			synctest.Sleep(time.Second)
			checkLoad(t, p, 1, 1, 0)
			checkErrorIs(t, g.Wait(), errTest)
			release()
		}
	})
}

func TestGroup_WaitReadsEarlierError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		g := executor.NewGroup(bg, p)
		g.Go(fail)
		synctest.Wait()
		checkErrorIs(t, g.Wait(), errTest)
		require.NoError(t, p.Close())
		rec.checkEvents(t, "Lost")
	})
}

func TestGroup_ReleasesFinishedMembers(t *testing.T) {
	p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
	g := executor.NewGroup(bg, p)
	before := measureLiveBytes()
	for range 10_000 {
		g.Go(succeed)
	}
	if growth := measureLiveBytes() - before; growth > 256<<10 {
		t.Errorf("the group retains %d bytes", growth)
	}
	require.NoError(t, g.Wait())
}

func TestGroup_GoThatRacesWaitRunsOrFailsWithErrClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		for iteration := 0; iteration < scaleCount(10_000) && !t.Failed(); iteration++ {
			g := executor.NewGroup(t.Context(), p)
			var ran runCounter
			var submitters sync.WaitGroup
			// One call begins with Wait, and the other when Wait cancels the group's context.
			g.Go(func(ctx context.Context) error {
				submitters.Go(func() { g.Go(toTask(ran.countRun)) })
				submitters.Go(func() {
					for ctx.Err() == nil {
						runtime.Gosched()
					}
					g.Go(toTask(failIfCalled(t)))
				})
				return nil
			})
			err := g.Wait()
			ranCount := int(ran.Load())
			submitters.Wait()
			ran.checkCount(t, ranCount)
			if err != nil {
				checkErrorIs(t, err, executor.ErrClosed)
			}
			checkErrorIs(t, g.Wait(), executor.ErrClosed)
		}
	})
}
