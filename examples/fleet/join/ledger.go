package join

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// isolationThreshold is how many consecutive deliveries must be unacknowledged before a
	// message runs in isolation. Any crash causes one for all messages of its process.
	isolationThreshold = 2
	// maxCrashes is how many processes must crash while a message runs in isolation
	// before it is terminated.
	maxCrashes = 3
)

// A record is the ledger's entry for a message. The broker counts only deliveries, including those
// that did not end in a failure of Handle. The JSON names are a stored format.
type record struct {
	LastNak   uint64 `json:"answered"`  // the last delivery that was negatively acknowledged
	Failures  int    `json:"failures"`  // deliveries in which Handle failed
	Cause     string `json:"cause"`     // the start of the last one's error
	Permanent bool   `json:"permanent"` // whether that wrapped ErrPermanent

	// Crashes is incremented before the message runs in isolation, since a process
	// that crashes writes nothing. A process that does not crash restores it.
	Crashes int `json:"deaths"`
}

// addFailure counts a failure of Handle.
func (r *record) addFailure(err error) {
	r.Failures++
	r.Cause, r.Permanent = fmt.Sprintf("%.500v", err), errors.Is(err, ErrPermanent)
	r.Crashes = 0
}

// getFinalError returns why the message must be terminated, or nil if it may run.
func (r record) getFinalError(maxFailures int) error {
	switch {
	case r.Crashes >= maxCrashes:
		return ErrUnsettled
	case r.Permanent || r.Failures >= maxFailures:
		return storedFailure{r.Cause, r.Permanent}
	}
	return nil
}

// requiresIsolation reports whether the message must run in isolation in the given delivery.
func (r record) requiresIsolation(delivery uint64) bool {
	return r.Crashes > 0 || delivery > r.LastNak+isolationThreshold
}

// A storedFailure is the error of an earlier delivery, as the ledger stores it.
type storedFailure struct {
	text      string
	permanent bool
}

func (e storedFailure) Error() string        { return e.text }
func (e storedFailure) Is(target error) bool { return e.permanent && target == ErrPermanent }

// A ledger keeps records in a bucket. Its reads and writes continue while Run is
// stopping, and are bounded by the client's own timeout.
type ledger struct {
	bucket  jetstream.KeyValue
	created time.Time // the consumer's, so that one recreated to replay a stream has no records
}

// checkTTL rejects a bucket in which a record could expire between two deliveries,
// since its message would then be retried indefinitely.
func (l ledger) checkTTL(ctx context.Context, maxInterval time.Duration) error {
	// If the broker is unreachable, Run starts regardless.
	if status, err := l.bucket.Status(ctx); err == nil && status.TTL() > 0 && status.TTL() <= maxInterval {
		return fmt.Errorf("the Ledger's TTL of %v must be above MaxBackoff plus the consumer's AckWait, which is %v", status.TTL(), maxInterval)
	}
	return nil
}

// encodeKey encodes id, because the names of streams may contain characters that keys may not.
func (l ledger) encodeKey(id string) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s.%d", id, l.created.UnixNano()))
}

func (l ledger) getKey(d delivery) string { return l.encodeKey(formatMessageID(&d.meta)) }

func (l ledger) read(ctx context.Context, d delivery) (r record, err error) {
	if d.meta.NumDelivered == 1 {
		return r, nil
	}
	entry, err := l.bucket.Get(context.WithoutCancel(ctx), l.getKey(d))
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return r, nil
	} else if err == nil {
		err = json.Unmarshal(entry.Value(), &r)
	}
	if err != nil {
		return r, fmt.Errorf("reading the ledger: %w", err)
	}
	return r, nil
}

func (l ledger) write(ctx context.Context, d delivery, r record) error {
	value, err := json.Marshal(r)
	if err == nil {
		_, err = l.bucket.Put(context.WithoutCancel(ctx), l.getKey(d), value)
	}
	if err != nil {
		return fmt.Errorf("writing the ledger: %w", err)
	}
	return nil
}
