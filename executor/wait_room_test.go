package executor_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

func TestWaitRoom_ReturnsFreeCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(2, 4), executor.WithQueue(3, executor.Abort))
		for expected := 7; expected > 0; expected-- {
			for range 2 { // it reserves nothing
				n, err := p.WaitRoom(bg)
				require.NoError(t, err)
				checkEqual(t, "capacity", n, expected)
			}
			occupyWorkers(t, p, 1)
		}
		_, err := p.WaitRoom(newTimeoutContext(t, time.Second))
		checkErrorIs(t, err, context.DeadlineExceeded)
		s := p.Stats()
		checkSlice(t, "submitted, saturated", []uint64{s.Submitted, s.Saturated}, 7, 0)
	})
}

func TestWaitRoom_MaximumQueueSizeDoesNotOverflow(t *testing.T) {
	for _, queueSize := range []int{executor.Unbounded, math.MaxInt} {
		n, err := newPool(t, fixedPoolOptions(2, queueSize, executor.Block)...).WaitRoom(bg)
		if err != nil || n < 1<<20 {
			t.Errorf("WaitRoom with a queue of %d = %d, %v", queueSize, n, err)
		}
	}
}

func TestWaitRoom_WakesEveryWaiter(t *testing.T) {
	type fullPool struct {
		pool    *executor.Pool
		release func()
		queued  *executor.Future[int]
	}
	for name, c := range map[string]struct {
		trigger  func(fullPool)
		expected error
	}{
		"a task ends":        {func(f fullPool) { f.release() }, nil},
		"a task is canceled": {func(f fullPool) { f.queued.Cancel() }, nil},
		"the queue grows":    {func(f fullPool) { _ = f.pool.Tune(executor.WithQueue(2, executor.Abort)) }, nil},
		"shutdown":           {func(f fullPool) { startAsync(f.pool.Close) }, executor.ErrClosed},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, 1, executor.Abort)...)
			f := fullPool{p, occupyWorkers(t, p, 1), submitJob(t, p, waitForCancel)}
			wait := func() error { _, err := p.WaitRoom(bg); return err }
			a, b := startAsync(wait), startAsync(wait)
			requireBlocked(t, a)
			checkStatsInvariant(t, p.Stats())
			c.trigger(f)
			checkErrorIs(t, requireReturned(t, a), c.expected)
			checkErrorIs(t, requireReturned(t, b), c.expected)
		})
	}
}

func TestWaitRoom_SingleProducerIsNeverRejected(t *testing.T) {
	p := newPool(t, fixedPoolOptions(2, 2, executor.Abort)...)
	for range 2000 {
		n, err := p.WaitRoom(bg)
		require.NoError(t, err)
		for range n {
			require.NoError(t, p.Go(noop))
		}
	}
}

func TestWaitRoom_IsNotStarvedByBlockedSubmitters(t *testing.T) {
	const taskTime = 100 * time.Millisecond
	for name, opt := range map[string]executor.TaskOption{"plain": {}, "high priority": executor.Priority(executor.High), "keyed": executor.Limit("k", 2)} {
		for _, c := range []struct{ queueSize, producerCount int }{{0, 3}, {1, 3}, {16, 30}} {
			runSynctest(t, fmt.Sprintf("%s/%+v", name, c), func(t *testing.T) {
				p := newPool(t, fixedPoolOptions(2, c.queueSize, executor.Block)...)
				for range c.producerCount {
					startProducer(p, newSleepTask(taskTime), opt)
				}
				startTime := time.Now()
				for range 10 {
					capacity, err := p.WaitRoom(newTimeoutContext(t, time.Minute))
					require.NoError(t, err)
					checkEqual(t, "the capacity is positive", capacity > 0, true)
				}
				checkAtMost(t, "elapsed", time.Since(startTime), 10*taskTime)
			})
		}
	}
}

func TestWaitRoom_CountHoldsWhileWorkersStartForLowPriorityTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.WithWorkers(1, 20), executor.WithQueue(40, executor.Abort))
		for range 30 {
			submitJob(t, p, waitForCancel, executor.Priority(executor.Low))
		}
		count, err := p.WaitRoom(bg)
		require.NoError(t, err)
		checkEqual(t, "count", count, 59)
		for range count {
			submitJob(t, p, waitForCancel, executor.Serial("partition"))
		}
		checkErrorIs(t, p.Execute(bg, succeed), executor.ErrFull)
	})
}

func TestWaitRoom_CountDoesNotExceedAQueueThatTuneShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 100, executor.Abort)...)
		occupyWorkers(t, p, 1)
		_, err := p.WaitRoom(bg)
		require.NoError(t, err)
		require.NoError(t, p.Tune(executor.WithQueue(1, executor.Abort)))
		require.NoError(t, p.Go(noop))
		checkErrorIs(t, p.Go(noop), executor.ErrFull)
	})
}

func TestWaitRoom_ScheduledTasksThatHoldSlotsReduceTheCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(1, 10, executor.Abort)...)
		count, err := p.WaitRoom(bg)
		require.NoError(t, err)
		for range count {
			scheduleJob(t, p, 0, waitForCancel)
		}
		checkErrorIs(t, p.Go(noop), executor.ErrFull)
	})
}

func TestWaitRoom_CountHoldsBesideASeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 10, executor.Abort)...)
		count, err := p.WaitRoom(bg)
		require.NoError(t, err)
		_, err = p.Repeat(bg, executor.FixedRate(0, time.Second), succeed)
		require.NoError(t, err)
		synctest.Sleep(time.Minute)
		for range count - 1 { // the series uses one worker at a time
			submitJob(t, p, waitForCancel, executor.Serial("partition"))
		}
	})
}
