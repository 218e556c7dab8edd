package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A lease is the ledger's entry for a consumer. It records that some process may
// still derive its heartbeat interval from that AckWait.
//
// A shortened AckWait applies immediately to the messages in flight, so the broker
// redelivers them before their processes have read the new value. A process that
// receives one postpones it until the lease expires, and so does not run it a second time.
type lease struct {
	AckWait time.Duration `json:"ackWait"`
}

// getDuration returns the maximum time from a renewal of l until its holder has reread the settings.
func (l lease) getDuration() time.Duration {
	return getRefreshInterval(l.AckWait) + monitorInterval + responseTimeout
}

// getLeaseKey has no sequence number, so it differs from the key of every message.
func (l ledger) getLeaseKey(consumer *jetstream.ConsumerInfo) string {
	return l.encodeKey(consumer.Stream + "." + consumer.Name)
}

// readLongerLease returns the remaining time of a lease for a longer AckWait than
// the consumer's, or zero if there is none.
func (l ledger) readLongerLease(ctx context.Context, consumer *jetstream.ConsumerInfo) (time.Duration, error) {
	entry, err := l.bucket.Get(ctx, l.getLeaseKey(consumer))
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return 0, nil
	}
	var stored lease
	if err == nil {
		err = json.Unmarshal(entry.Value(), &stored)
	}
	if err != nil {
		return 0, fmt.Errorf("reading the ledger: %w", err)
	}
	if stored.AckWait <= consumer.Config.AckWait {
		return 0, nil
	}
	return max(time.Until(entry.Created().Add(stored.getDuration())), 0), nil
}

// renewLease stores the consumer's AckWait, unless a lease for a longer one has not expired.
func (l ledger) renewLease(ctx context.Context, consumer *jetstream.ConsumerInfo) error {
	ctx, cancel := context.WithTimeout(ctx, responseTimeout)
	defer cancel()
	remaining, err := l.readLongerLease(ctx, consumer)
	if err != nil || remaining > 0 {
		return err
	}
	value, err := json.Marshal(lease{consumer.Config.AckWait})
	if err == nil {
		_, err = l.bucket.Put(ctx, l.getLeaseKey(consumer), value)
	}
	return err
}
