package join

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// monitorInterval is how often a process checks its connection and its last fetch.
	monitorInterval = time.Second
	// maxMissingCount is how many consecutive times the consumer must be missing. A
	// server that is rejoining its cluster may not have its state yet.
	maxMissingCount = 3
)

// monitorConsumer keeps the consumer's settings current, and logs the start and the end
// of an outage. It returns nil when ctx is done, and an error as soon as
// no fetch can succeed any more. Fetches cannot detect these: a full pool sends
// none, and a fetch cannot distinguish a deleted consumer from a restarting broker.
//
// It sends a request once per getRefreshInterval, and at the next tick after an
// error or a redelivery, either of which an update of the consumer may have caused.
func (r *runner) monitorConsumer(ctx context.Context) error {
	var outageStart, nextRefresh time.Time
	for tick, missingCount := time.Tick(monitorInterval), 0; ; {
		checkTime := time.Now()
		hasError := r.isUnreachable.Load() || *r.fetchErr.Load() != nil || !r.JetStream.Conn().IsConnected()
		isDue := checkTime.Add(monitorInterval / 2).After(nextRefresh) // rounded to the nearest tick
		var err error
		if r.hasRedelivery.Swap(false) || hasError || isDue {
			err = r.consumer.refresh(ctx)
			if err == nil {
				consumer := r.consumer.load()
				nextRefresh = checkTime.Add(getRefreshInterval(consumer.Config.AckWait))
				_ = r.ledger.renewLease(ctx, consumer.ConsumerInfo) // at worst a message runs twice
			}
		}
		if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
			missingCount++
		} else {
			missingCount = 0
		}
		if ctx.Err() != nil {
			return nil
		} else if missingCount == maxMissingCount || errors.Is(err, nats.ErrConnectionClosed) {
			return err
		}

		err = cmp.Or(err, *r.fetchErr.Load())
		switch wasUnreachable := r.isUnreachable.Swap(err != nil); {
		case err != nil && !wasUnreachable:
			outageStart = checkTime
			r.Logger.WarnContext(ctx, "cannot fetch messages; trying until it works", "error", err)
		case err == nil && wasUnreachable:
			r.Logger.InfoContext(ctx, "fetching messages again", "after", time.Since(outageStart).Round(time.Second))
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}
