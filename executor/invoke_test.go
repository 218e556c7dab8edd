package executor_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestInvoke_AppliesPolicy(t *testing.T) {
	expected := map[executor.Policy]error{executor.Abort: executor.ErrFull, executor.Discard: executor.ErrDropped}
	forEachPolicy(t, func(t *testing.T, policy executor.Policy) {
		p := newPool(t, fixedPoolOptions(1, 1, policy)...)
		release := occupyWorkers(t, p, 2)
		call := startAsync(func() error { _, err := executor.Invoke(bg, p, returnOne); return err })
		release()
		checkErrorIs(t, requireReturned(t, call), expected[policy])
	})
}

func TestInvoke_IsAttachedAndWaitsForFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		startTime := time.Now()
		v, err := executor.Invoke(newTimeoutContext(t, time.Second), p, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			time.Sleep(time.Minute)
			return 7, errTest
		})
		checkEqual(t, "elapsed", time.Since(startTime), 61*time.Second)
		checkEqual(t, "value", v, 7)
		checkEqual(t, "error", err, errTest)
		require.NoError(t, p.Close())
		checkEqual(t, "Lost", p.Stats().Lost, 0)
	})
}

func TestInvoke_QueuedTaskIsDroppedWhenCallerEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Single())
		occupyWorkers(t, p, 1)
		_, err := executor.Invoke(newTimeoutContext(t, time.Second), p, failIfCalled(t))
		checkErrorIs(t, err, context.DeadlineExceeded)
		checkLoad(t, p, 1, 1, 0)
	})
}

func TestInvokeAll_KeepsOrderAndJoinsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errSlow := errors.New("slow task failed")
		results, err := executor.InvokeAll(bg, newPool(t, executor.Fixed(4)), []job{
			returnAfter(4*time.Second, 1, nil), returnAfter(3*time.Second, 2, errSlow),
			returnAfter(2*time.Second, 3, nil), returnAfter(time.Second, 4, errTest),
		})
		checkErrorIs(t, err, errSlow, errTest)
		checkEqual(t, "results", results, []executor.Result[int]{{Value: 1}, {Value: 2, Err: errSlow}, {Value: 3}, {Value: 4, Err: errTest}})
	})
}

func TestInvokeAll_ReturnsEveryResultWhenCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 1, executor.Block)...)
		results, _ := executor.InvokeAll(newTimeoutContext(t, time.Second), p,
			[]job{returnOne, returnAfter(time.Minute, 0, context.DeadlineExceeded), failIfCalled(t), failIfCalled(t), failIfCalled(t)})
		checkEqual(t, "results", len(results), 5)
		checkEqual(t, "first", results[0], executor.Result[int]{Value: 1})
		for _, r := range results[1:] {
			checkErrorIs(t, r.Err, context.DeadlineExceeded)
		}
	})
}

func TestInvokeAny_CancelsAndAwaitsOtherTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(4))
		startTime := time.Now()
		v, err := executor.InvokeAny(bg, p, []job{returnError, waitForCancel, returnAfter(time.Minute, 1, errTest), returnAfter(time.Second, 7, nil)})
		require.NoError(t, err)
		checkEqual(t, "value", v, 7)
		checkEqual(t, "elapsed", time.Since(startTime), time.Minute)
		require.NoError(t, p.Close())
		s := p.Stats()
		checkSlice(t, "failed, canceled, lost", []uint64{s.Failed, s.FailedBy.Canceled, s.Lost}, 3, 1, 0)
	})
}

func TestInvokeAny_StopsSubmittingAfterFirstSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 1, executor.Block)...)
		startTime := time.Now()
		v, err := executor.InvokeAny(bg, p, append([]job{returnAfter(time.Second, 7, nil)}, repeatJob(100, waitForCancel)...))
		require.NoError(t, err)
		checkEqual(t, "value", v, 7)
		checkEqual(t, "elapsed", time.Since(startTime), time.Second)
		checkEqual(t, "rejected as full", p.Stats().RejectedBy.Full, 0)
	})
}

func TestInvokeAny_JoinsErrorsWhenAllFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := executor.InvokeAny(bg, newPool(t), []job{returnError, panicJob})
		checkErrorIs(t, err, errTest)
		requirePanicError(t, err)
	})
}

func TestInvokeAllAndAny_EmptyInput(t *testing.T) {
	p := newPool(t)
	results, err := executor.InvokeAll[int](bg, p, nil)
	require.NoError(t, err)
	checkEqual(t, "results", len(results), 0)
	if _, err := executor.InvokeAny[int](bg, p, nil); err == nil {
		t.Error("InvokeAny with no functions succeeded")
	}
}

// This test is for the race detector: the batch is canceled while it is being set up.
func TestInvokeAll_CanceledContextRunsNothing(t *testing.T) {
	p := newPool(t)
	for range 100 {
		_, err := executor.InvokeAll(newCanceledContext(), p, repeatJob(20, failIfCalled(t)))
		checkErrorIs(t, err, context.Canceled)
	}
}
