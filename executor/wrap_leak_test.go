package executor_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// These tests check what a wrapped pool keeps reachable.

func newWrappedPoolWithoutLog(t *testing.T, submit submitFunc) *executor.Pool {
	p, err := executor.Wrap("test", submit, withoutDefaultLog)
	require.NoError(t, err)
	return registerCleanupCheck(t, p)
}

func TestWrap_DoesNotRetainRejectedTask(t *testing.T) {
	for name, call := range map[string]func(context.Context, *executor.Pool, job) error{
		"Execute": func(ctx context.Context, p *executor.Pool, fn job) error { return p.Execute(ctx, toTask(fn)) },
		"Invoke": func(ctx context.Context, p *executor.Pool, fn job) error {
			_, err := executor.Invoke(ctx, p, fn)
			return err
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newWrappedPoolWithoutLog(t, func(func()) error { return errTest })
			var tracked []weak.Pointer[[64]byte]
			for range 700 {
				payload := new([64]byte)
				checkErrorIs(t, call(context.WithValue(bg, contextKey("k"), payload), p,
					func(context.Context) (int, error) { return int(payload[0]), nil }), errTest)
				tracked = append(tracked, weak.Make(payload))
			}
			synctest.Sleep(time.Hour)
			require.NoError(t, p.Close())
			runtime.GC()
			retained := 0
			for _, w := range tracked {
				if w.Value() != nil {
					retained++
				}
			}
			checkEqual(t, "reachable rejected tasks", retained, 0)
		})
	}
}

func TestWrap_RejectedMemberDoesNotRetainBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		p := newWrappedPoolWithoutLog(t, func(f func()) error {
			if calls++; calls == 1 {
				f()
				return nil
			}
			return errTest
		})
		result := func() weak.Pointer[[64]byte] {
			fn := func(context.Context) (*[64]byte, error) { return new([64]byte), nil }
			rs, _ := executor.InvokeAll(bg, p, []func(context.Context) (*[64]byte, error){fn, fn})
			return weak.Make(rs[0].Value)
		}()
		synctest.Sleep(time.Hour)
		if runtime.GC(); result.Value() != nil {
			t.Error("a rejected member retains the results of its whole batch")
		}
	})
}

type largeError struct{ _ [64]byte }

func (*largeError) Error() string { return "large" }

func TestErrgroup_DoesNotRetainError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop, err := errgroup.Observe("groups", hooks.Hooks{LogsFailures: true})
		require.NoError(t, err)
		defer stop()
		var tracked []weak.Pointer[largeError]
		for range 700 {
			e := new(largeError)
			var g errgroup.Group
			g.Go(func() error { return e })
			checkErrorIs(t, g.Wait(), e)
			tracked = append(tracked, weak.Make(e))
		}
		synctest.Sleep(time.Hour)
		runtime.GC()
		retained := 0
		for _, w := range tracked {
			if w.Value() != nil {
				retained++
			}
		}
		checkEqual(t, "reachable errors", retained, 0)
	})
}

func TestWrap_CloseReleasesMemoryOfBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queue []func()
		p := newWrappedPoolWithoutLog(t, func(f func()) error { queue = append(queue, f); return nil })
		before := measureLiveBytes()
		for range scaleCount(100_000) {
			require.NoError(t, p.Go(noop))
		}
		for _, f := range queue {
			f()
		}
		queue = nil
		require.NoError(t, p.Close())
		synctest.Sleep(time.Hour)
		runtime.GC()
		if retained := measureLiveBytes() - before; retained > 1<<20 {
			t.Errorf("the terminated pool retains %d kB", retained>>10)
		}
	})
}

func TestWrap_ReleasesMemoryOfBurstWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pendingRuns []func()
		p, err := executor.Wrap("test", func(f func()) error { pendingRuns = append(pendingRuns, f); return nil })
		require.NoError(t, err)
		registerCleanupCheck(t, p)
		before := measureLiveBytes()
		for range scaleCount(100_000) {
			require.NoError(t, p.Go(noop))
		}
		synctest.Sleep(time.Minute)
		for _, f := range pendingRuns {
			f()
		}
		pendingRuns = nil
		synctest.Sleep(time.Second)
		if growth := measureLiveBytes() - before; growth > 1<<20 {
			t.Errorf("an idle pool retains %d bytes", growth)
		}
		checkEqual(t, "timers that fired afterwards", countFiredTimers(), 0)
	})
}

func TestWrap_UnstartedTaskDoesNotRetainLaterTasks(t *testing.T) {
	var pendingRun func()
	p, err := executor.Wrap("test", func(f func()) error {
		if pendingRun == nil {
			pendingRun = f
		} else {
			f()
		}
		return nil
	})
	require.NoError(t, err)
	registerCleanupCheck(t, p)
	before := measureLiveBytes()
	for range scaleCount(100_000) {
		require.NoError(t, p.Go(noop))
	}
	if growth := measureLiveBytes() - before; growth > 1<<20 {
		t.Errorf("the pool retains %d bytes", growth)
	}
	checkLoad(t, p, 0, 0, 1)
	pendingRun()
}

func TestWrap_ClosedPoolIsGarbageCollected(t *testing.T) {
	p, err := executor.Wrap("test", runOnCallerDirectly)
	require.NoError(t, err)
	require.NoError(t, p.Go(noop))
	require.NoError(t, p.Close())
	pool := weak.Make(p)
	for range 100 { // it takes a few collections, with cleanups between them
		if runtime.GC(); pool.Value() == nil {
			return
		}
		runtime.Gosched()
	}
	t.Error("the closed pool is still reachable")
}
