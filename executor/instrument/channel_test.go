package instrument_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

// startSend calls Send on a new goroutine, and waits until that has returned or is blocked.
func startSend(ctx context.Context, channel *instrument.Channel[int], value int) <-chan error {
	result := make(chan error, 1)
	go func() { result <- channel.Send(ctx, value) }()
	synctest.Wait()
	return result
}

type userKey struct{}

func TestChannel_CarriesValuesAndWaitButNotCancellation(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[int](1)
		ctx, cancel := context.WithTimeout(context.WithValue(f.Context(), userKey{}, "ada"), time.Second)
		defer cancel()
		require.NoError(f, channel.Send(ctx, 1))
		channel.Close()
		synctest.Sleep(3 * time.Second)
		f.checkMetrics(metricValues{"queue_length": 1, "queue_capacity": 1, "oldest_queued_seconds": 3, "tasks_waiting worker": 1})

		for ctx := range channel.All(executor.Named("job")) {
			checkEqual(f, "the sender's value", ctx.Value(userKey{}), "ada")
			derived, cancel := context.WithCancel(ctx)
			_, hasDeadline := ctx.Deadline()
			if hasDeadline || ctx.Done() != nil || context.Cause(ctx) != nil || derived.Err() != nil {
				f.Errorf("the context has the sender's cancellation: %v", context.Cause(ctx))
			}
			cancel()
		}
		checkEqual(f, "the span's wait", getAttribute(f.getSpan("job"), "executor.task.wait.duration"), "3")
		f.checkMetrics(metricValues{"task_wait_seconds": 3, "queue_length": 0, "queue_capacity": 0})
	})
}

func TestChannel_TrySendRejectsWhenFull(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[int](1)
		require.NoError(f, channel.TrySend(f.Context(), 1))
		for range channel.All(executor.Named("job")) {
			ctx, request := f.tracer.Start(f.Context(), "request")
			require.NoError(f, channel.TrySend(ctx, 2))
			checkErrorIs(f, channel.TrySend(ctx, 3), executor.ErrFull)

			rejected := f.getSpan("job")
			checkEqual(f, "the outcome", getAttribute(rejected, "executor.task.outcome"), "rejected")
			checkEqual(f, "the parent", rejected.Parent().SpanID(), request.SpanContext().SpanID())
			f.checkMetrics(metricValues{"tasks_rejected_total full": 1, "saturations_total": 1, "tasks_submitted_total": 3})
			f.log.RequireLine(f, "task rejected", logtest.Line{"task": "job", "reason": "full", "worker": nil})
			break
		}
		channel.Close()
		checkEqual(f, "the remaining values", fmt.Sprint(collectValues(channel.All())), "[2]")
	})
}

func TestChannel_UnbufferedNeedsAnIdleWorker(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[int](0)
		defer channel.Close()
		checkErrorIs(f, channel.TrySend(f.Context(), 1), executor.ErrFull)
		checkContains(f, "the task's name", f.log.RequireLine(f, "task rejected", nil).String("task"), "TestChannel_UnbufferedNeedsAnIdleWorker")
		release := make(chan struct{})
		defer close(release)
		go func() {
			for range channel.All() {
				<-release
			}
		}()
		synctest.Wait()
		f.checkMetrics(metricValues{"workers idle": 1})
		require.NoError(f, channel.TrySend(f.Context(), 2))
		f.checkMetrics(metricValues{"workers busy": 1})
		checkErrorIs(f, channel.TrySend(f.Context(), 3), executor.ErrFull)
	})
}

func TestChannel_BlockedSendersKeepTheirOrder(t *testing.T) {
	for capacity := range 4 {
		runInBubble(t, func(f *fixture) {
			channel := f.observer.NewChannel[int](capacity)
			var results []<-chan error
			for value := range 5 {
				results = append(results, startSend(f.Context(), channel, value))
			}
			blockedCount := float64(5 - capacity)
			f.checkMetrics(metricValues{"submitters_blocked": blockedCount, "saturations_total": blockedCount})
			f.log.RequireLine(f, "pool full", nil)
			time.Sleep(time.Second)
			go func() {
				defer channel.Close()
				for _, result := range results {
					checkErrorIs(f, <-result, nil)
				}
			}()
			checkEqual(f, "the values", fmt.Sprint(collectValues(channel.All())), "[0 1 2 3 4]")
			f.checkMetrics(metricValues{"submitters_blocked": 0, "task_wait_seconds": 5})
		})
	}
}

func TestChannel_ContextEndsOnlyTheWait(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[int](1)
		canceled, cancel := context.WithCancelCause(f.Context())
		cancel(errFailed)
		require.NoError(f, channel.Send(canceled, 1))
		checkErrorIs(f, channel.Send(canceled, 2), executor.ErrFull, context.Canceled, errFailed)
		deadlineCtx, stopTimer := context.WithTimeout(f.Context(), time.Second)
		defer stopTimer()
		checkErrorIs(f, channel.Send(deadlineCtx, 3), executor.ErrFull, context.DeadlineExceeded)
		f.checkMetrics(metricValues{"tasks_rejected_total canceled": 1, "tasks_rejected_total full": 1, "saturations_total": 2})
		channel.Close()
		checkEqual(f, "the values", fmt.Sprint(collectValues(channel.All())), "[1]")
	})
}

func TestChannel_CloseRejectsBlockedAndLaterSends(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[int](1)
		require.NoError(f, channel.Send(f.Context(), 1))
		blocked := startSend(f.Context(), channel, 2)
		channel.Close()
		channel.Close()
		checkEqual(f, "the values", fmt.Sprint(collectValues(channel.All())), "[1]")
		for _, err := range []error{<-blocked, channel.Send(f.Context(), 3), channel.TrySend(f.Context(), 4)} {
			checkErrorIs(f, err, executor.ErrClosed)
			checkContains(f, "the error", fmt.Sprint(err), `executor "jobs": send on a closed Channel`)
		}
		f.checkMetrics(metricValues{"tasks_rejected_total closed": 3, "queue_capacity": 0})
		checkEqual(f, "the count of log lines", len(f.log.Lines("task rejected")), 3)
	})
}

func TestChannel_WorksAfterTheObserverIsClosed(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channel := f.observer.NewChannel[int](1)
		require.NoError(f, channel.Send(f.Context(), 1))
		blocked := startSend(f.Context(), channel, 2)
		require.NoError(f, f.observer.Close())
		final, lineCount := f.getStats(), len(f.log.Lines())
		checkEqual(f, "the state", final.State, hooks.StateTerminated)

		checkErrorIs(f, channel.TrySend(f.Context(), 3), executor.ErrFull)
		go func() {
			defer channel.Close()
			checkErrorIs(f, <-blocked, nil)
		}()
		checkEqual(f, "the values", fmt.Sprint(collectValues(channel.All())), "[1 2]")
		checkEqual(f, "Stats", f.getStats(), final)
		checkEqual(f, "the count of log lines", len(f.log.Lines()), lineCount)
	})
}

func TestChannel_SaturatedHookThatExitsLosesNoItem(t *testing.T) {
	logtest.Default(t)
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, hooks.Hooks{Saturated: func(context.Context, hooks.TaskInfo) { runtime.Goexit() }})
		channel := f.observer.NewChannel[int](0)
		startSend(f.Context(), channel, 1)
		for range channel.All() {
			channel.Close()
		}
		f.checkMetrics(metricValues{"tasks_completed_total success": 1, "submitters_blocked": 0})
	})
}

func TestChannel_SnapshotListsTheOldestOfAllChannels(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		channels := []*instrument.Channel[int]{f.observer.NewChannel[int](2), f.observer.NewChannel[int](3)}
		for i := range 4 {
			require.NoError(f, channels[i%2].Send(f.Context(), i))
			time.Sleep(time.Second)
		}
		var ages []time.Duration
		for _, task := range f.pool.(hooks.Snapshotter).Snapshot(3).Queued {
			ages = append(ages, task.Age)
		}
		checkEqual(f, "the ages", fmt.Sprint(ages), "[4s 3s 2s]")
		f.checkMetrics(metricValues{"queue_capacity": 5, "queue_length": 4, "oldest_queued_seconds": 4})
		runtime.KeepAlive(channels)
	})
}

// Sends race with cancellation, with workers that start and stop, with Stats, and with both
// kinds of Close.
func TestChannel_DeliversEachAcceptedItemOnce(t *testing.T) {
	const senderCount, sendCount = 4, 400
	for iteration := range 12 {
		f := newFixture(t)
		channel := f.observer.NewChannel[int](iteration % 3)
		var undeliveredCounts [senderCount * sendCount]atomic.Int32
		var goroutines sync.WaitGroup
		for sender := range senderCount {
			goroutines.Go(func() {
				for value := sender * sendCount; value < (sender+1)*sendCount; value++ {
					ctx, cancel := context.WithCancel(t.Context())
					if value%3 == 0 {
						go cancel()
					}
					err := channel.Send(ctx, value)
					cancel()
					if err == nil {
						undeliveredCounts[value].Add(1)
					} else if !errors.Is(err, context.Canceled) {
						checkErrorIs(t, err, executor.ErrClosed)
					}
					if value == sendCount/2 && iteration%2 == 0 {
						checkErrorIs(t, f.observer.Close(), nil)
					}
				}
				channel.Close()
			})
		}
		for range 3 {
			goroutines.Go(func() {
				for shouldRestart := true; shouldRestart; f.getStats() {
					shouldRestart = false
					for _, value := range channel.All() {
						undeliveredCounts[value].Add(-1)
						if value%10 == 0 {
							shouldRestart = true
							break
						}
					}
				}
			})
		}
		goroutines.Wait()
		for value := range undeliveredCounts {
			checkEqual(t, fmt.Sprintf("the sends minus the receives of %d", value), undeliveredCounts[value].Load(), 0)
		}
	}
}
