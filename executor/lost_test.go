package executor_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func TestLost_ReportsGoAndExecuteFailuresImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Single())
		require.NoError(t, p.Execute(bg, fail))
		require.NoError(t, p.Go(func() { panic(errTest) }))
		synctest.Wait()
		rec.checkEvents(t, "Lost", "unhandled", "unhandled")
		for _, e := range rec.filterEvents("Lost") {
			checkErrorIs(t, e.err, errTest)
		}
		for _, e := range rec.filterEvents("AfterExecute") {
			checkEqual(t, "Result.Lost", e.result.Lost, true)
		}
		require.NoError(t, p.Close())
		checkEqual(t, "Lost", p.Stats().Lost, 2)
	})
}

func TestUnread_IsReportedOnceAndStaysReadable(t *testing.T) {
	for unreadAfter, opts := range map[time.Duration][]executor.Option{
		10 * time.Second: nil, time.Hour: {executor.WithUnreadAfter(time.Hour)},
	} {
		runSynctest(t, unreadAfter.String(), func(t *testing.T) {
			p, rec := newRecordedPool(t, opts...)
			f := submitJob(t, p, returnAfter(time.Minute, 0, errTest))
			synctest.Sleep(time.Minute)
			checkEqual(t, "error in AfterExecute", rec.requireSingleEvent(t, "AfterExecute").err, errTest)
			checkEqual(t, "Result.Lost", rec.requireSingleEvent(t, "AfterExecute").result.Lost, false)
			runtime.GC()
			synctest.Sleep(unreadAfter - 1)
			rec.checkEvents(t, "Lost")
			synctest.Sleep(1)
			checkEqual(t, "error in Lost", rec.requireSingleEvent(t, "Lost").err, errTest)
			checkErrorIs(t, requireResolved(t, f), errTest)
			require.NoError(t, p.Close())
			rec.checkEvents(t, "Lost", "unread")
		})
	}
}

func TestUnread_TimeoutCountsFromLastCallerActivity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		first := submitJob(t, p, returnError)
		for range 2 {
			synctest.Sleep(time.Second)
			submitJob(t, p, returnError)
		}
		checkErrorIs(t, requireResolved(t, first), errTest)
		synctest.Sleep(10*time.Second - 1)
		checkEqual(t, "unread before the timeout", p.Stats().LostBy.Unread, 0)
		synctest.Sleep(1)
		checkEqual(t, "unread at the timeout", p.Stats().LostBy.Unread, 2)
	})
}

func TestUnread_IsReportedAtTermination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		var futures []*executor.Future[int]
		for _, fn := range append(repeatJob(9, returnOne), returnError) {
			futures = append(futures, submitJob(t, p, fn))
		}
		startTime := time.Now()
		require.NoError(t, p.Close())
		checkEqual(t, "duration of Close", time.Since(startTime), 0)
		rec.checkEvents(t, "Lost", "unread")
		checkEqual(t, "Lost in the final Stats", rec.requireSingleEvent(t, "Terminated").stats.Lost, 1)
		runtime.KeepAlive(futures)
	})
}

func TestUnread_OnlyCallsThatReturnErrorMarkItRead(t *testing.T) {
	type future = *executor.Future[int]
	for name, c := range map[string]struct {
		use  func(*testing.T, future)
		lost uint64
	}{
		"Get that waits":              {func(_ *testing.T, f future) { _, _ = f.Get(bg) }, 0},
		"Get just before the timeout": {func(_ *testing.T, f future) { synctest.Sleep(70*time.Second - 1); _, _ = f.Get(bg) }, 0},
		"Result":                      {func(_ *testing.T, f future) { <-f.Done(); f.Result() }, 0},
		"Result before completion":    {func(_ *testing.T, f future) { f.Result() }, 1},
		"Get that times out":          {func(t *testing.T, f future) { _, _ = f.Get(newTimeoutContext(t, time.Second)) }, 1},
		"Done and State":              {func(_ *testing.T, f future) { <-f.Done(); f.State() }, 1},
		"Cancel after completion":     {func(_ *testing.T, f future) { <-f.Done(); f.Cancel() }, 1},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t)
			c.use(t, submitJob(t, p, returnAfter(time.Minute, 0, errTest)))
			require.NoError(t, p.Close())
			checkEqual(t, "unread", p.Stats().LostBy.Unread, c.lost)
		})
	}
}

func TestUnread_GetWaitingDuringTerminationMarksErrorRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 {
			p := newPool(t, executor.WithUnreadAfter(0))
			f := submitJob(t, p, returnAfter(time.Second, 0, errTest))
			get := startAsync(func() error { _, err := f.Get(bg); return err })
			require.NoError(t, p.Close())
			checkErrorIs(t, <-get, errTest)
			checkEqual(t, "Lost", p.Stats().Lost, 0)
		}
	})
}

func TestLost_IgnoresRequestedCancellation(t *testing.T) {
	returnWrappedCancellation := func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, fmt.Errorf("fetching: %w", ctx.Err())
	}
	for name, run := range map[string]func(*testing.T, *executor.Pool){
		"Cancel": func(t *testing.T, p *executor.Pool) {
			defer submitJob(t, p, returnWrappedCancellation).Cancel()
			synctest.Wait()
		},
		"Stop": func(t *testing.T, p *executor.Pool) {
			defer startSeries(t, p, executor.FixedRate(0, time.Second), toTask(returnWrappedCancellation)).Stop()
			synctest.Wait()
		},
		"attached caller's deadline": func(t *testing.T, p *executor.Pool) {
			require.NoError(t, p.Execute(newTimeoutContext(t, time.Second), toTask(returnWrappedCancellation), executor.Attached()))
		},
		"attached caller's cause": func(t *testing.T, p *executor.Pool) {
			ctx, cancel := context.WithCancelCause(bg)
			defer cancel(errTest)
			require.NoError(t, p.Execute(ctx, func(ctx context.Context) error {
				<-ctx.Done()
				return context.Cause(ctx)
			}, executor.Attached()))
			synctest.Wait()
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t)
			run(t, p)
			require.NoError(t, p.Close())
			s := p.Stats()
			checkSlice(t, "failed, lost", []uint64{s.Failed, s.Lost}, 1, 0)
		})
	}
}

func TestLost_ReportsUnrequestedFailure(t *testing.T) {
	for name, c := range map[string]struct {
		run     func(*testing.T, *executor.Pool)
		outcome string
	}{
		"Timeout": {func(t *testing.T, p *executor.Pool) {
			require.NoError(t, p.Execute(t.Context(), toTask(waitForCancel), executor.Timeout(time.Second), executor.Attached()))
		}, "timeout"},
		"Timeout of a future": {func(t *testing.T, p *executor.Pool) {
			submitJob(t, p, waitForCancel, executor.Timeout(time.Second))
		}, "timeout"},
		"ShutdownNow": {func(t *testing.T, p *executor.Pool) {
			submitJob(t, p, waitForCancel)
			synctest.Wait()
			p.ShutdownNow()
		}, "canceled"},
		"own error after Cancel": {func(t *testing.T, p *executor.Pool) {
			defer submitJob(t, p, returnAfter(time.Second, 0, errTest)).Cancel()
			synctest.Wait()
		}, "error"},
		"cancellation of an unrelated context": {func(t *testing.T, p *executor.Pool) {
			submitJob(t, p, returnAfter(0, 0, context.Canceled))
		}, "error"},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t)
			c.run(t, p)
			require.NoError(t, p.Close())
			rec.checkEvents(t, "AfterExecute", c.outcome)
			rec.requireSingleEvent(t, "Lost")
		})
	}
}

func TestUnread_FullListReportsOldestEarly(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const capacity = 1 << 17
		var lostNames syncSlice[string]
		p := newPool(t, executor.Single(), executor.WithHooks(hooks.Hooks{
			Lost: func(_ context.Context, task hooks.TaskInfo, _ hooks.Failure) { lostNames.add(task.Label) },
		}))
		for i := range capacity {
			submitJob(t, p, returnError, executor.Named(strconv.Itoa(i)))
		}
		synctest.Wait()
		checkSlice(t, "reported at capacity", lostNames.snapshot())
		submitJob(t, p, returnError)
		synctest.Wait()
		checkSlice(t, "reported above capacity", lostNames.snapshot(), "0")
		require.NoError(t, p.Close())
		checkEqual(t, "unread", p.Stats().LostBy.Unread, capacity+1)
	})
}

func TestLost_ReportsErrorJoinedToCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(2))
		errRollback := errors.New("rollback failed")
		g := executor.NewGroup(bg, p)
		g.Go(func(ctx context.Context) error {
			<-ctx.Done()
			return errors.Join(ctx.Err(), errRollback)
		})
		g.Go(toTask(returnAfter(time.Second, 0, errTest)))
		checkEqual(t, "Wait", g.Wait(), errTest)
		checkErrorIs(t, rec.requireSingleEvent(t, "Lost").err, errRollback)
	})
}

func TestUnread_ExcludesErrorOfInlineTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		for range 4096 {
			submitJob(t, p, returnError)
		}
		runAsPoolTask(t, p, func(ctx context.Context) error {
			_, err := submitJob(t, p, returnError).Get(ctx)
			checkErrorIs(t, err, errTest)
			return nil
		})
		checkEqual(t, "Lost", p.Stats().Lost, 0)
	})
}

// A validationError wraps the errors of its fields, of which there may be none.
type validationError struct{ fieldErrors []error }

func (*validationError) Error() string     { return "invalid form" }
func (e *validationError) Unwrap() []error { return e.fieldErrors }

func TestExecute_ErrorThatWrapsNoErrorsIsAnOrdinaryFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t)
		require.NoError(t, p.Execute(bg, func(context.Context) error { return new(validationError) }, withAttempts(2, time.Second)))
		require.NoError(t, p.Close())
		rec.checkEvents(t, "AfterExecute", "error", "error")
		rec.checkEvents(t, "Lost", "unhandled")
	})
}
