package conformance

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// TestOnComplete_RandomProgramsFinish covers what TestPool_RandomProgramsSatisfyEveryProperty leaves
// out: OnComplete functions that take time and wait for the pool after a drop, when they have no worker.
// Every program must finish, within the limits of its keys.
func TestOnComplete_RandomProgramsFinish(t *testing.T) {
	seedCount := uint64(1000)
	if *isLongRun {
		seedCount = 100_000
	}
	for seed := range seedCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			defer startWatchdog(t.Name())()
			synctest.Test(t, func(t *testing.T) { runCallbackProgram(t, newRandom(seed)) })
		})
	}
}

// A callbackProgram makes calls whose functions and callbacks make further calls.
type callbackProgram struct {
	t             *testing.T
	pool          *executor.Pool
	limiters      [2]periodicLimiter
	runningCounts [2]atomic.Int32 // by key, whose limit is its index plus one
}

// A periodicLimiter grants a token every few milliseconds, or fails if it is not reliable.
type periodicLimiter struct {
	isUnreliable bool
	callCount    atomic.Int64
}

func (l *periodicLimiter) Wait(ctx context.Context) error {
	select {
	case <-time.After(7 * time.Millisecond):
	case <-ctx.Done():
	}
	if l.isUnreliable && l.callCount.Add(1)%3 == 0 {
		return errInjected
	}
	return ctx.Err()
}

func newRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func drawDuration(random *rand.Rand, maxMilliseconds int) time.Duration {
	return time.Duration(random.IntN(maxMilliseconds)) * time.Millisecond
}

func runCallbackProgram(t *testing.T, random *rand.Rand) {
	policy := []executor.Policy{executor.Block, executor.Block, executor.Abort, executor.CallerRuns, executor.Discard, executor.DiscardOldest}[random.IntN(6)]
	queueSize := []int{0, 2, 8, 64}[random.IntN(4)]
	if policy == executor.DiscardOldest {
		queueSize++
	}
	pool, err := executor.New("callbacks", executor.Fixed(1+random.IntN(3)), executor.WithQueue(queueSize, policy),
		executor.WithMaxWait(30*drawDuration(random, 2)), executor.WithMaxPendingRetries(1+random.IntN(3)))
	require.NoError(t, err)
	p := &callbackProgram{t: t, pool: pool}
	p.limiters[1].isUnreliable = true

	var calls sync.WaitGroup
	for range 2 + random.IntN(30) {
		seed := random.Uint64()
		calls.Go(func() { p.makeCall(context.Background(), newRandom(seed), 0) })
		synctest.Sleep(drawDuration(random, 5))
		if w := pool.Stats().WaitingFor; min(w.Worker, w.Key, w.Pace) < 0 {
			t.Errorf("WaitingFor is %+v, expected no negative count", w)
		}
	}
	if random.IntN(3) > 0 {
		time.Sleep(time.Second)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	if err := pool.Shutdown(ctx); err != nil {
		t.Errorf("%v, with %+v", err, pool.Stats())
		pool.ShutdownNow()
		<-pool.Terminated()
	}
	calls.Wait()
}

// drawWork returns a function that takes up to maxMilliseconds, and may then make a call.
func (p *callbackProgram) drawWork(random *rand.Rand, maxMilliseconds, depth int) func(context.Context) {
	const maxDepth = 2
	duration, makesCall, seed := drawDuration(random, maxMilliseconds), depth < maxDepth && random.IntN(3) == 0, random.Uint64()
	return func(ctx context.Context) {
		time.Sleep(duration)
		if makesCall {
			p.makeCall(ctx, newRandom(seed), depth+1)
		}
	}
}

func (p *callbackProgram) drawTask(random *rand.Rand, depth int) (task executor.Task, opts []executor.TaskOption) {
	key := random.IntN(2 * len(p.runningCounts))
	hasKey := key < len(p.runningCounts)
	if hasKey {
		opts = append(opts, executor.Limit(fmt.Sprint(key), key+1))
	}
	if i := random.IntN(2 * len(p.limiters)); i < len(p.limiters) {
		opts = append(opts, executor.Paced(&p.limiters[i]))
	}
	if random.IntN(3) == 0 {
		opts = append(opts, executor.Retry(executor.Backoff{Attempts: 2, First: 10 * time.Millisecond}))
	}
	if random.IntN(2) == 0 {
		work := p.drawWork(random, 15, depth)
		opts = append(opts, executor.OnComplete(func(ctx context.Context, _ error) { work(ctx) }))
	}
	work, err := p.drawWork(random, 6, depth), []error{nil, errInjected}[random.IntN(2)]
	return func(ctx context.Context) error {
		if hasKey {
			defer p.runningCounts[key].Add(-1)
			if count := int(p.runningCounts[key].Add(1)); count > key+1 {
				p.t.Errorf("%d tasks of key %d are running, expected at most %d", count, key, key+1)
			}
		}
		work(ctx)
		return err
	}, opts
}

// makeCall ignores the call's error, since a call may fail for many causes.
func (p *callbackProgram) makeCall(ctx context.Context, random *rand.Rand, depth int) {
	task, opts := p.drawTask(random, depth)
	function := func(ctx context.Context) (int, error) { return 0, task(ctx) }
	if random.IntN(3) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, drawDuration(random, 40)+time.Millisecond)
		defer cancel()
	}
	var future *executor.Future[int]
	switch random.IntN(8) {
	case 0:
		_ = p.pool.Execute(ctx, task, opts...)
	case 1, 2:
		future, _ = executor.Submit(ctx, p.pool, function, opts...)
	case 3:
		future, _ = executor.Schedule(ctx, p.pool, drawDuration(random, 10), function, opts...)
	case 4:
		_, _ = executor.InvokeAll(ctx, p.pool, []func(context.Context) (int, error){function, function}, opts...)
	case 5: // whose members have different options
		group := executor.NewGroup(ctx, p.pool)
		group.Go(task, opts...)
		task, opts = p.drawTask(random, depth)
		group.Go(task, opts...)
		_ = group.Wait()
	default:
		_ = p.pool.InvokeTask(ctx, task, opts...)
	}
	if future == nil {
		return
	}
	if random.IntN(2) == 0 {
		time.Sleep(drawDuration(random, 10))
		future.Cancel()
	}
	_, _ = future.Get(ctx)
}
