// Package join submits the messages of a NATS JetStream consumer to a Galley pool, so that a
// fleet of processes shares one durable queue and loses nothing when one crashes.
//
// [Run] fetches only as many messages as the pool has capacity for, and sends heartbeats
// (progress acknowledgements) for each while it is queued or running.
// Then there is exactly one of three outcomes:
//
//   - the task succeeded, and the message is acknowledged;
//   - the task failed, was rejected or was dropped, and the message is negatively
//     acknowledged, to be redelivered after a backoff;
//   - the failure is permanent or reaches [Config.Deliveries], and the message is reported to
//     [Config.GiveUp] and then terminated.
//
// Only failures of Handle count towards that limit, and [Config.Ledger] keeps that
// count for the fleet. A message with two consecutive unacknowledged deliveries may be
// the cause of a crash, so it runs in isolation. It is reported and terminated
// when three processes have crashed during such a run.
//
// Delivery is at least once, so tasks must be idempotent.
//
// [Publish] injects the trace of its context into the message's headers, and Run
// extracts it into the context of the task.
package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/galley/galley/executor"
)

// Run submits messages to the pool until ctx is done or the pool is shut down. It then waits
// until every message that it fetched is acknowledged, and returns nil. Tasks that
// the pool has accepted run to completion; to interrupt them, call
// [executor.Pool.ShutdownNow], and their messages are redelivered.
// Run does not close the pool.
//
// Run tolerates a broker outage for as long as the connection tries to
// reconnect, but once it is stopping, it abandons a reply that is ten seconds old.
// It returns an error if cfg is invalid, the consumer is deleted or the
// connection is closed.
//
// Run rejects settings that would lose or monopolize messages: any policy but
// explicit acknowledgement; the consumer's MaxDeliver, which ends a message
// unreported, its BackOff, HeadersOnly and priority groups; a ledger whose TTL does
// not exceed MaxBackoff plus AckWait; a wrapped pool; and a queue that is unbounded
// or as long as MaxAckPending. If the consumer is given such a setting later, Run
// stops fetching and returns the same error.
//
// Run sends a heartbeat for each message every tenth of AckWait. It reads the consumer's
// settings every third of AckWait, at least once a minute, and within a second of an error
// or a redelivery. AckWait can be shortened to a second while tasks run.
//
// A message that has a Status header and no body, which [Publish] would have rejected,
// is a permanent failure. A process that is killed after ctx has ended
// does not count towards [ErrUnsettled].
func Run(ctx context.Context, cfg Config) error {
	r, err := newRunner(ctx, cfg)
	if err == nil {
		err = r.run(ctx)
	}
	if err != nil {
		return fmt.Errorf("join: %w", err)
	}
	return nil
}

// A runner is the state of one call of Run.
type runner struct {
	Config
	ledger ledger

	consumer      *consumerCache
	hasRedelivery atomic.Bool           // since the last tick of monitorConsumer
	fetchErr      atomic.Pointer[error] // the result of the last fetch
	isUnreachable atomic.Bool           // an outage has been logged, and its end has not

	inFlight    inFlightMessages
	processing  sync.WaitGroup // messages fetched and not yet acknowledged
	notIsolated sync.WaitGroup // those of them that were submitted without isolation
}

func newRunner(ctx context.Context, cfg Config) (*runner, error) {
	if err := cfg.applyDefaults(); err != nil {
		return nil, err
	}
	info := cfg.Consumer.CachedInfo()
	if info == nil {
		return nil, errors.New("an ordered consumer does not support acknowledgements; use a durable pull consumer")
	}
	cfg.TaskOptions = append([]executor.TaskOption{executor.Named(info.Name)}, cfg.TaskOptions...)
	cfg.Logger = cfg.Logger.With("pool", cfg.Pool.Name(), "stream", info.Stream, "consumer", info.Name)
	r := &runner{Config: cfg, ledger: ledger{cfg.Ledger, info.Created}}
	r.consumer = newConsumerCache(cfg.Consumer, cfg.JetStream.Conn(), info)
	r.fetchErr.Store(new(error))
	if err := cmp.Or(checkConsumer(info.Config), checkPool(cfg.Pool.Stats().Settings, info.Config)); err != nil {
		return nil, err
	}
	return r, r.ledger.checkTTL(ctx, cfg.MaxBackoff+info.Config.AckWait)
}

func (r *runner) run(ctx context.Context) error {
	// Monitoring continues while tasks drain, since their heartbeats depend on AckWait.
	monitorCtx, stopMonitoring := context.WithCancel(context.WithoutCancel(ctx))
	fetchCtx, stopFetching := context.WithCancel(ctx)
	monitorErr := make(chan error, 1)
	go func() {
		monitorErr <- r.monitorConsumer(monitorCtx)
		stopFetching()
	}()
	err := r.fetchUntilStopped(fetchCtx)
	r.processing.Wait()
	stopMonitoring()
	return cmp.Or(<-monitorErr, err)
}

func (r *runner) fetchUntilStopped(ctx context.Context) error {
	for ctx.Err() == nil {
		capacity, err := r.Pool.WaitRoom(ctx)
		if ctx.Err() != nil || errors.Is(err, executor.ErrClosed) {
			break
		} else if err != nil {
			return err
		}
		if err := checkConsumer(r.consumer.load().Config); err != nil { // it can be changed at any time
			return err
		}
		if err := r.fetchAndSubmit(ctx, capacity); err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(fetchExpiry):
			}
		}
	}
	return nil
}

// fetchAndSubmit fetches up to capacity messages, and returns when the pool has accepted
// or rejected them all, so that the next WaitRoom counts them.
func (r *runner) fetchAndSubmit(ctx context.Context, capacity int) error {
	// Capacity is not reserved, so a submit may block. Each message has its own
	// goroutine, for its heartbeats. Each submits after the previous one, to keep order.
	lastSubmitted := make(chan struct{})
	close(lastSubmitted)
	err := fetchMessages(r.JetStream, r.consumer.load().ConsumerInfo, capacity, func(d delivery) {
		if d.meta.NumDelivered > 1 {
			r.hasRedelivery.Store(true)
		}
		if !r.inFlight.add(d) {
			return
		}
		previous, next := lastSubmitted, make(chan struct{})
		r.processing.Go(func() { r.processMessage(ctx, d, previous, next) })
		lastSubmitted = next
	})
	r.fetchErr.Store(&err)
	<-lastSubmitted
	return err
}
