package main

import (
	"context"
	"testing"
	"time"

	"github.com/galley/galley/executor/instrument"
)

// startChannelWorkers returns a Channel whose two workers take a second for an item.
func (s *instance) startChannelWorkers() *instrument.Channel[int] {
	channel := s.observer.NewChannel[int](2)
	for range 2 {
		s.callers.Go(func() {
			for range channel.All() {
				time.Sleep(time.Second)
			}
		})
	}
	return channel
}

// sendEvery calls send, which is Send or TrySend, on a new goroutine each period.
func sendEvery(period time.Duration, send func(*instrument.Channel[int], context.Context, int) error) func(*instance) {
	return func(s *instance) {
		channel := s.startChannelWorkers()
		defer channel.Close()
		s.callEvery(period, func() { _ = send(channel, s.ctx, 1) }) // the metrics count its rejections
	}
}

func TestAlerts_ObservedChannel(t *testing.T) {
	send, trySend := (*instrument.Channel[int]).Send, (*instrument.Channel[int]).TrySend
	runScenarios(t, []scenario{
		{name: "TrySend at 3x", alerts: []string{rejectionSpikeAlert}, hasObserver: true, workload: sendEvery(time.Second/6, trySend)},
		{name: "blocked senders that accumulate", alerts: []string{saturatedAlert}, hasObserver: true, workload: sendEvery(time.Second/3, send)},
		{name: "TrySend below capacity", hasObserver: true, workload: sendEvery(600*time.Millisecond, trySend)},
		{name: "one sender that keeps the channel full", hasObserver: true, workload: func(s *instance) {
			channel := s.startChannelWorkers()
			defer channel.Close()
			for s.ctx.Err() == nil {
				_ = channel.Send(s.ctx, 1)
			}
		}},
	})
}
