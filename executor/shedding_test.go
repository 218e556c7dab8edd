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

const serviceTime = 200 * time.Millisecond

// A callStream makes calls at a constant rate, and counts their results.
type callStream struct {
	perSecond int
	deadline  time.Duration
	call      func(context.Context) error

	served, shed atomic.Int64
}

func newInvokeStream(p *executor.Pool, perSecond int, opts ...executor.TaskOption) *callStream {
	return &callStream{perSecond: perSecond, deadline: time.Second, call: func(ctx context.Context) error {
		_, err := executor.Invoke(ctx, p, returnAfter(serviceTime, 0, nil), opts...)
		return err
	}}
}

// runStreams runs the streams concurrently for d, and waits for their calls to return.
func runStreams(d time.Duration, streams ...*callStream) {
	var all sync.WaitGroup
	for i, s := range streams {
		all.Go(func() {
			time.Sleep(time.Duration(i) * time.Microsecond)
			for range s.perSecond * int(d/time.Second) {
				all.Go(func() {
					ctx, cancel := context.WithTimeout(bg, s.deadline)
					defer cancel()
					switch err := s.call(ctx); {
					case ctx.Err() != nil:
					case err == nil:
						s.served.Add(1)
					case errors.Is(err, executor.ErrFull) && errors.Is(err, executor.ErrDropped):
						s.shed.Add(1)
					}
				})
				time.Sleep(time.Second/time.Duration(s.perSecond) + 7)
			}
		})
	}
	all.Wait()
}

func (s *callStream) checkServedAtLeast(t *testing.T, expected int64) {
	t.Helper()
	if got := s.served.Load(); got < expected {
		t.Errorf("%d calls were served in time and %d shed; expected at least %d served", got, s.shed.Load(), expected)
	}
}

func TestShedding_OverloadedPoolServesItsCapacity(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]executor.Option{
		"by default":        {executor.Fixed(2)},
		"with a full queue": fixedPoolOptions(2, 9, executor.Block),
		"with no queue":     {executor.Cached(2)},
		"per task":          {executor.PerTask(2)},
		"with a MaxWait":    {executor.Fixed(2), executor.WithMaxWait(950 * time.Millisecond)},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, opts...)
			s := newInvokeStream(p, 30)
			runStreams(2*time.Minute, s)
			s.checkServedAtLeast(t, 1180)
			checkEqual(t, "shed calls returned before their deadline", uint64(s.shed.Load()) >= p.Stats().DroppedBy.Shed, true)
			checkEqual(t, "most other calls were shed", p.Stats().DroppedBy.Shed > 2000, true)
		})
	}
}

func TestShedding_SustainsThreeTimesCapacity(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newInvokeStream(newPool(t, executor.Fixed(2)), 30)
		runStreams(20*time.Minute, s)
		t.Logf("%d of 36,000 calls were served in time", s.served.Load())
		s.checkServedAtLeast(t, 11_900)
	})
}

func TestShedding_CanBeDisabled(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		p, events := newRecordedPool(t, executor.Fixed(2))
		runStreams(10*time.Second, newInvokeStream(p, 30))
		shedCount := p.Stats().DroppedBy.Shed
		checkEqual(t, "calls of the Dropped hook", uint64(len(events.filterEvents("Dropped"))), p.Stats().Dropped)
		require.NoError(t, p.Tune(executor.WithShedding(false)))
		s := newInvokeStream(p, 30)
		runStreams(time.Minute, s)
		if stats := p.Stats(); shedCount == 0 || stats.DroppedBy.Shed != shedCount || s.served.Load() > 60 || stats.Late < 500 {
			t.Errorf("shed %d while enabled; then served %d, with %+v", shedCount, s.served.Load(), stats)
		}
	})
}

func TestShedding_ServesBurstSoonAfterOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		runStreams(10*time.Second, newInvokeStream(p, 30))
		synctest.Sleep(time.Second)
		ctx := newTimeoutContext(t, time.Second)
		var burst []*executor.Future[int]
		for range 2 * 95 {
			f, err := executor.Submit(ctx, p, returnAfter(10*time.Millisecond, 0, nil), executor.Attached())
			require.NoError(t, err)
			burst = append(burst, f)
		}
		for _, f := range burst {
			_, err := f.Get(bg)
			require.NoError(t, err)
		}
	})
}

func TestShedding_AppliesOnlyToCallsThatReturnTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		newExemptStream := func(deadline time.Duration, call func(context.Context) error) *callStream {
			return &callStream{perSecond: 1, deadline: deadline, call: call}
		}
		calls := newInvokeStream(p, 30)
		others := []*callStream{
			newExemptStream(time.Second, func(ctx context.Context) error {
				c := executor.NewCompletion[int](ctx, p)
				_, err := c.Submit(returnOne)
				for f := range c.All() {
					_, err = f.Get(ctx)
				}
				return err
			}),
			newExemptStream(time.Second, func(ctx context.Context) error {
				f, err := executor.Submit(ctx, p, returnOne)
				if err == nil {
					_, err = f.Get(ctx)
				}
				return err
			}),
			newExemptStream(time.Second, func(ctx context.Context) error {
				ran := make(chan struct{})
				err := p.Execute(ctx, func(context.Context) error { close(ran); return nil }, executor.Attached())
				select {
				case <-ran:
				case <-ctx.Done():
				}
				return err
			}),
			newExemptStream(2100*time.Millisecond, func(ctx context.Context) error {
				_, err := executor.Invoke(ctx, p, returnOne)
				return err
			}),
		}
		runStreams(time.Minute, append(others, calls)...)
		checkEqual(t, "shed", p.Stats().DroppedBy.Shed, uint64(calls.shed.Load()))
		for _, s := range others {
			s.checkServedAtLeast(t, 58)
		}
	})
}

func TestShedding_ShedsLowerLevelsFirstWithoutStarvation(t *testing.T) {
	t.Parallel()
	runSynctest(t, "the higher level is within capacity", func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		high, low := newInvokeStream(p, 7, executor.Priority(executor.High)), newInvokeStream(p, 30, executor.Priority(executor.Low))
		runStreams(time.Minute, high, low)
		high.checkServedAtLeast(t, 7*60)
		low.checkServedAtLeast(t, 170)
	})
	runSynctest(t, "the higher level exceeds capacity", func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		high, low := newInvokeStream(p, 30, executor.Priority(executor.High)), newInvokeStream(p, 30)
		runStreams(time.Minute, high, low)
		high.checkServedAtLeast(t, 550)
		low.checkServedAtLeast(t, 27)
	})
}

func TestShedding_OverloadedKeyDoesNotAffectOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(8))
		hot := newInvokeStream(p, 30, executor.Serial("hot"))
		// Three concurrent calls, of which the last waits for 40% of its timeout.
		var bursts []*callStream
		for range 3 {
			bursts = append(bursts, newInvokeStream(p, 1, executor.Serial("idle")))
		}
		runStreams(time.Minute, append(bursts, hot)...)
		hot.checkServedAtLeast(t, 290)
		for _, s := range bursts {
			s.checkServedAtLeast(t, 60)
		}
	})
}

// Shedding calls does not shorten a queue that background tasks keep refilling.
func TestShedding_StopsWhenIneffective(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		var refill func()
		refill = func() {
			time.Sleep(10 * time.Millisecond)
			_ = p.Go(refill) // until the pool closes
		}
		for range 120 {
			require.NoError(t, p.Go(refill))
		}
		runStreams(10*time.Second, newInvokeStream(p, 30))
		calls := &callStream{perSecond: 20, deadline: time.Second, call: func(ctx context.Context) error {
			_, err := executor.Invoke(ctx, p, returnOne)
			return err
		}}
		runStreams(time.Minute, calls)
		calls.checkServedAtLeast(t, 20*58)
		require.NoError(t, p.Close())
	})
}

func TestShedding_IgnoresExpiryDuringPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(20))
		require.NoError(t, p.Pause())
		time.AfterFunc(30*time.Second, p.Resume)
		runStreams(time.Minute, newInvokeStream(p, 30))
		if s := p.Stats(); s.DroppedBy.Expired < 800 || s.DroppedBy.Shed != 0 {
			t.Errorf("got %+v", s.DroppedBy)
		}
	})
}

func TestExpiredTask_MatchesErrFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(1), executor.WithMaxWait(time.Minute))
		occupyWorkers(t, p, 1)
		_, err := executor.Invoke(newTimeoutContext(t, time.Second), p, returnOne)
		checkErrorIs(t, err, executor.ErrFull, executor.ErrDropped, context.DeadlineExceeded)
		_, err = executor.Invoke(bg, p, returnOne)
		checkErrorIs(t, err, executor.ErrFull, executor.ErrDropped)
	})
}

func TestShedding_LongBatchesThatMissTheirDeadlineShedNoLaterBurst(t *testing.T) {
	const memberCount = 5000
	member := returnAfter(time.Second+time.Millisecond, 0, nil)
	for name, runBatch := range map[string]func(context.Context, *executor.Pool){
		"InvokeAll": func(ctx context.Context, p *executor.Pool) {
			_, _ = executor.InvokeAll(ctx, p, slices.Repeat([]job{member}, memberCount))
		},
		"Map": func(ctx context.Context, p *executor.Pool) {
			for _, err := range executor.Map(ctx, p, slices.Values(make([]int, memberCount)), func(ctx context.Context, _ int) (int, error) { return member(ctx) }) {
				if err != nil {
					checkErrorIs(t, err, context.DeadlineExceeded)
				}
			}
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8))
			var calls sync.WaitGroup
			for range 3 {
				calls.Go(func() { runBatch(newTimeoutContext(t, 10*time.Minute), p) })
			}
			calls.Wait()
			runBurst := func(callCount int) (shedCount uint64) {
				time.Sleep(time.Minute)
				ctx, before := newTimeoutContext(t, time.Second), p.Stats().DroppedBy.Shed
				for range callCount {
					calls.Go(func() { _, _ = executor.Invoke(ctx, p, returnAfter(10*time.Millisecond, 0, nil)) })
				}
				calls.Wait()
				return p.Stats().DroppedBy.Shed - before
			}
			checkEqual(t, "tasks shed from 0.9 s of work", runBurst(720), 0)
			runBurst(820) // some of these miss their deadline
			checkEqual(t, "tasks shed from 0.9 s of work after that", runBurst(720), 0)
		})
	}
}
