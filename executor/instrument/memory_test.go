package instrument_test

import (
	"context"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

type payload struct{ _ [64]byte }

// newTrackedContext returns a context that has the only strong reference to a payload.
func newTrackedContext() (context.Context, weak.Pointer[payload]) {
	value := new(payload)
	return context.WithValue(context.Background(), userKey{}, value), weak.Make(value)
}

func checkCollected(t testing.TB, name string, pointer weak.Pointer[payload]) {
	t.Helper()
	runtime.GC()
	if pointer.Value() != nil {
		t.Errorf("%s is still reachable", name)
	}
}

func TestChannel_IdleWorkerRetainsNoItem(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[*payload](1)
		defer channel.Close()
		go func() {
			for range channel.All() {
				time.Sleep(time.Second)
			}
		}()
		for range 3 { // one is passed directly to the worker, one is buffered, and one blocks
			ctx, pointer := newTrackedContext()
			require.NoError(f, channel.Send(ctx, pointer.Value()))
			defer checkCollected(f, "the item or its context", pointer)
		}
		synctest.Sleep(time.Minute)
	})
}

func TestChannel_AbandonedItemsAreCollectedAndCounted(t *testing.T) {
	var hookCallCount atomic.Int32
	f := newFixture(t, hooks.Hooks{Dropped: func(context.Context, hooks.TaskInfo, hooks.Failure) { hookCallCount.Add(1) }})
	ctx, pointer := newTrackedContext()
	require.NoError(t, f.observer.NewChannel[int](1).Send(ctx, 1))
	// A cleanup runs on a goroutine of the runtime's, which no bubble can wait for.
	for deadline := time.Now().Add(time.Minute); f.getStats().Queued > 0 && time.Now().Before(deadline); {
		runtime.GC()
	}
	checkCollected(t, "the item's context", pointer)
	f.checkMetrics(metricValues{"tasks_dropped_total canceled": 1, "queue_length": 0, "queue_capacity": 0})
	require.NoError(t, f.observer.Close())
	checkEqual(t, "the number of Dropped calls", hookCallCount.Load(), 1)
}

func receiveForever(observer *instrument.Observer) {
	for range observer.RangeChannel(context.Background(), make(chan int)) {
	}
}

func TestRangeChannel_LeakedLoopIsInTheGoroutineleakProfile(t *testing.T) {
	go receiveForever(newFixture(t).observer)
	require.WaitUntil(t, "the profile lists the loop", func() bool {
		var profile strings.Builder
		require.NoError(t, pprof.Lookup("goroutineleak").WriteTo(&profile, 1))
		return strings.Contains(profile.String(), "receiveForever")
	})
}

func TestSnapshot_ListsOnlyTheOldestItemsOfManyChannels(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		const channelCount, capacity = 100, 200
		var channels []*instrument.Channel[int]
		for range channelCount {
			channels = append(channels, f.observer.NewChannel[int](capacity))
		}
		for i := range channelCount * capacity {
			require.NoError(f, channels[i%channelCount].Send(f.Context(), i))
			time.Sleep(time.Millisecond)
		}
		queued := f.pool.(hooks.Snapshotter).Snapshot(capacity).Queued
		checkEqual(f, "the number of listed items", len(queued), capacity)
		for i, task := range queued {
			checkEqual(f, "the age of an item", task.Age, time.Duration(channelCount*capacity-i)*time.Millisecond)
		}
		if cap(queued) > 2*capacity {
			f.Errorf("the snapshot has allocated %d items, expected about its limit of %d", cap(queued), capacity)
		}
		runtime.KeepAlive(channels)
	})
}

type depthKey struct{}

// A depthContext returns the stack depth for depthKey, which grows with each context that
// wraps it.
type depthContext struct{ context.Context }

func (depthContext) Value(key any) any {
	if key != (depthKey{}) {
		return nil
	}
	return runtime.Callers(0, make([]uintptr, 1000))
}

func TestChannel_ContextDepthIsConstantOverGenerations(t *testing.T) {
	for _, opt := range []executor.TaskOption{{}, executor.Timeout(time.Hour)} {
		runInBubble(t, func(f *fixture) {
			channel := f.observer.NewChannel[int](1)
			require.NoError(f, channel.Send(depthContext{context.Background()}, 0))
			var depths []int
			for ctx, generation := range channel.All(opt) {
				depths = append(depths, ctx.Value(depthKey{}).(int))
				if generation == 100 {
					break
				}
				require.NoError(f, channel.Send(ctx, generation+1))
			}
			checkEqual(f, "the depth of the last generation", depths[100], depths[1])
		})
	}
}

func TestTask_AllocatesOnlyItsContext(t *testing.T) {
	observer, err := instrument.NewObserver("jobs")
	require.NoError(t, err)
	defer observer.Close()
	ctx, jobs, channel := t.Context(), make(chan int, 1), observer.NewChannel[int](1)
	const taskCount = 1000
	for name, runTasks := range map[string]func(){
		"RangeChannel": func() {
			jobs <- 1
			for _, i := range observer.RangeChannel(ctx, jobs) {
				if i == taskCount {
					break
				}
				jobs <- i + 1
			}
		},
		"Channel": func() {
			require.NoError(t, channel.Send(ctx, 1))
			for _, i := range channel.All() {
				if i == taskCount {
					break
				}
				require.NoError(t, channel.Send(ctx, i+1))
			}
		},
	} {
		if count := testing.AllocsPerRun(5, runTasks) / taskCount; count > 1.05 {
			t.Errorf("%s allocates %.2f times for each task, expected 1", name, count)
		}
	}
}
