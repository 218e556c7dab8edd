package executor_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// withCancelOnly makes the calls of s use a context that is canceled at their timeout, and has no deadline.
func withCancelOnly(s *callStream) *callStream {
	call := s.call
	s.call = func(deadlineCtx context.Context) error {
		ctx, cancel := context.WithCancel(bg)
		defer cancel()
		defer context.AfterFunc(deadlineCtx, cancel)()
		return call(ctx)
	}
	return s
}

func TestOverload_CallersThatCancelAreServedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8))
		calls := withCancelOnly(newInvokeStream(p, 120))
		runStreams(time.Minute, calls)
		calls.checkServedAtLeast(t, 40*60*95/100)
		s := p.Stats()
		checkEqual(t, "shed tasks", s.DroppedBy.Shed, 0)
		checkAtMost(t, "unserved calls that are not counted as late", int64(s.Submitted-s.Late)-calls.served.Load(), 50)
	})
}

func TestOverload_CallerThatNeverCancelsIsServed(t *testing.T) {
	t.Parallel()
	for name, background := range map[string]func(*callStream) *callStream{
		"with cancellations": withCancelOnly,
		"with deadlines":     func(s *callStream) *callStream { return s },
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8))
			var mu sync.Mutex
			var longestWait time.Duration
			newCaller := func(ctx context.Context) *callStream {
				return &callStream{perSecond: 1, deadline: time.Hour, call: func(context.Context) error {
					startTime := time.Now()
					_, err := executor.Invoke(ctx, p, returnOne)
					mu.Lock()
					defer mu.Unlock()
					longestWait = max(longestWait, time.Since(startTime))
					return err
				}}
			}
			cancelable, uncancelable := newCaller(t.Context()), newCaller(bg)
			runStreams(time.Minute, background(newInvokeStream(p, 400)), cancelable, uncancelable)
			cancelable.checkServedAtLeast(t, 60)
			uncancelable.checkServedAtLeast(t, 60)
			checkAtMost(t, "the longest wait", longestWait, time.Second+36*serviceTime)
		})
	}
}

func TestOverload_DocumentedOrderIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		poolOptions []executor.Option
		taskOptions []executor.TaskOption
	}{
		"one worker":   {poolOptions: []executor.Option{executor.Single()}},
		"one key":      {[]executor.Option{executor.Fixed(8)}, []executor.TaskOption{executor.Serial("k")}},
		"shedding off": {poolOptions: []executor.Option{executor.Fixed(2), executor.WithShedding(false)}},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, c.poolOptions...)
			var startOrder syncSlice[time.Duration]
			startTime := time.Now()
			runStreams(time.Minute, withCancelOnly(&callStream{perSecond: 30, deadline: time.Second, call: func(ctx context.Context) error {
				submittedAt := time.Since(startTime)
				_, err := executor.Invoke(ctx, p, func(ctx context.Context) (int, error) {
					startOrder.add(submittedAt)
					return returnAfter(serviceTime, 0, nil)(ctx)
				}, c.taskOptions...)
				return err
			}}))
			checkEqual(t, "tasks started in order", slices.IsSorted(startOrder.snapshot()), true)
			checkAtMost(t, "calls that are not counted as late", p.Stats().Submitted-p.Stats().Late, 30)
		})
	}
}

func TestOverload_BatchIsShedAtomically(t *testing.T) {
	t.Parallel()
	runGroup := func(ctx context.Context, p *executor.Pool, jobs []job) error {
		g := executor.NewGroup(ctx, p)
		for _, fn := range jobs {
			g.Go(toTask(fn))
		}
		return g.Wait()
	}
	runAll := func(ctx context.Context, p *executor.Pool, jobs []job) error {
		_, err := executor.InvokeAll(ctx, p, jobs)
		return err
	}
	runAny := func(ctx context.Context, p *executor.Pool, jobs []job) error {
		_, err := executor.InvokeAny(ctx, p, jobs)
		return err
	}
	for name, run := range map[string]func(context.Context, *executor.Pool, []job) error{"Group": runGroup, "InvokeAll": runAll, "InvokeAny": runAny} {
		for _, queueSize := range []int{0, 16, 1024} {
			runSynctest(t, name, func(t *testing.T) {
				p := newPool(t, fixedPoolOptions(8, queueSize, executor.Abort)...)
				calls := &callStream{perSecond: 30, deadline: time.Second, call: func(ctx context.Context) error {
					var startCount atomic.Int32
					err := run(ctx, p, slices.Repeat([]job{func(ctx context.Context) (int, error) {
						startCount.Add(1)
						return returnAfter(serviceTime, 0, nil)(ctx)
					}}, 4))
					if ctx.Err() == nil && errors.Is(err, executor.ErrFull) && startCount.Load() > 0 {
						t.Errorf("queue %d: a batch was shed after %d of its members had started", queueSize, startCount.Load())
					}
					return err
				}}
				runStreams(time.Minute, calls)
				calls.checkServedAtLeast(t, 10*60*95/100)
				checkAtMost(t, "calls that were neither served nor shed", 30*60-calls.served.Load()-calls.shed.Load(), 150)
			})
		}
	}
}

// A countingLimiter issues one token per interval.
type countingLimiter struct {
	interval   time.Duration
	tokenCount atomic.Uint64
}

func (l *countingLimiter) Wait(ctx context.Context) error {
	_, err := returnAfter(l.interval, 0, nil)(ctx)
	if err == nil {
		l.tokenCount.Add(1)
	}
	return err
}

func TestOverload_PacedCallIsShedBeforeItTakesAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, limiter := newPool(t, executor.Fixed(8)), &countingLimiter{interval: 100 * time.Millisecond}
		paced, plain := newInvokeStream(p, 15, executor.Paced(limiter)), newInvokeStream(p, 20)
		runStreams(time.Minute, paced, plain)
		paced.checkServedAtLeast(t, 10*60*95/100)
		plain.checkServedAtLeast(t, 20*60)
		s := p.Stats()
		checkEqual(t, "tokens", limiter.tokenCount.Load(), s.Succeeded+s.Failed-20*60)
	})
}

func TestOverload_PoolGrowsBeforeItSheds(t *testing.T) {
	for name, adapt := range map[string]func(*callStream) *callStream{"cancellations": withCancelOnly, "deadlines": func(s *callStream) *callStream { return s }} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.WithWorkers(2, 8), executor.WithQueue(100, executor.Block))
			calls := adapt(newInvokeStream(p, 16))
			runStreams(time.Minute, calls)
			calls.checkServedAtLeast(t, 16*60-5)
			checkEqual(t, "shed tasks", p.Stats().DroppedBy.Shed, 0)
		})
	}
}

func TestLate_CountsCancellationAfterLongWait(t *testing.T) {
	for name, c := range map[string]struct {
		queueSize     int
		wait          time.Duration // the caller cancels after a second
		expectedCount uint64
	}{
		"queued":                     {1, 2 * time.Second, 1},
		"blocked":                    {0, 2 * time.Second, 1},
		"running after a long wait":  {1, 501 * time.Millisecond, 1},
		"running after a short wait": {1, 499 * time.Millisecond, 0},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(1, c.queueSize, executor.Block)...)
			require.NoError(t, p.Go(func() { time.Sleep(c.wait) }))
			ctx, cancel := context.WithCancel(bg)
			time.AfterFunc(time.Second, cancel)
			_, err := executor.Invoke(ctx, p, waitForCancel)
			checkErrorIs(t, err, context.Canceled)
			checkEqual(t, "Late", p.Stats().Late, c.expectedCount)
		})
	}
}

func TestLate_IgnoresInternalCancellations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		_, err := executor.InvokeAny(t.Context(), p, slices.Repeat([]job{returnAfter(time.Second, 0, nil)}, 10))
		require.NoError(t, err)

		g := executor.NewGroup(t.Context(), p)
		for range 10 {
			g.Go(toTask(returnAfter(time.Second, 0, errTest)))
		}
		checkErrorIs(t, g.Wait(), errTest)

		sleep := func(ctx context.Context, d time.Duration) (int, error) { return returnAfter(d, 0, nil)(ctx) }
		for _, err := range executor.Map(t.Context(), p, slices.Values(slices.Repeat([]time.Duration{time.Second}, 10)), sleep) {
			require.NoError(t, err)
			break
		}

		occupyWorkers(t, p, 2)
		future, err := executor.Submit(t.Context(), p, returnOne, executor.Attached())
		require.NoError(t, err)
		time.Sleep(time.Second)
		future.Cancel()
		checkEqual(t, "Late", p.Stats().Late, 0)
	})
}

// Calls arrive at three times the limiter's rate, so the first task of the key keeps being dropped.
func TestOverload_PacedKeyUsesEveryToken(t *testing.T) {
	const tokenCount, interval = 500, 20 * time.Millisecond
	for name, test := range map[string]struct {
		poolOption executor.Option
		taskOption executor.TaskOption
	}{
		"shedding":   {poolOption: executor.WithShedding(true)},
		"OnComplete": {executor.WithMaxWait(500 * time.Millisecond), executor.OnComplete(func(context.Context, error) {})},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8), test.poolOption)
			paced := executor.Paced(limiterFunc(func(ctx context.Context) error {
				select {
				case <-time.After(interval):
				case <-ctx.Done():
				}
				return ctx.Err()
			}))
			var calls sync.WaitGroup
			for range 3 * tokenCount {
				ctx := newTimeoutContext(t, time.Second)
				calls.Go(func() { _ = p.InvokeTask(ctx, succeed, paced, executor.Limit("tenant", 4), test.taskOption) })
				synctest.Sleep(interval / 3)
			}
			if count := p.Stats().Succeeded; count < tokenCount*95/100 {
				t.Errorf("%d tasks ran, expected nearly %d", count, tokenCount)
			}
			calls.Wait()
		})
	}
}
