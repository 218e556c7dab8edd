package join

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// replyTimeout is the interval between attempts to send a reply that the broker has not confirmed.
const replyTimeout = time.Second

// maxReplyAttempts is how many times a reply is sent before that is logged, and before
// a Run that is stopping abandons it. That is longer than an election. Tests lower it.
var maxReplyAttempts = 10

// inFlightMessages has the latest deliveries of the messages that this process holds.
type inFlightMessages struct {
	mu   sync.Mutex
	byID map[string]delivery
}

// add reports whether d is of a message that is not in flight yet. The broker sends
// one in flight again if heartbeats did not reach it, as during an outage.
// The reply to the first delivery then acknowledges both.
func (m *inFlightMessages) add(d delivery) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID == nil {
		m.byID = map[string]delivery{}
	}
	id := formatMessageID(&d.meta)
	_, exists := m.byID[id]
	m.byID[id] = d
	return !exists
}

func (m *inFlightMessages) getLatest(d delivery) delivery {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byID[formatMessageID(&d.meta)]
}

func (m *inFlightMessages) remove(d delivery) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byID, formatMessageID(&d.meta))
}

// ackOrTerm acknowledges or terminates the message. It stays in flight until the broker
// has confirmed that, so that a redelivery in the meantime does not run.
func (j *job) ackOrTerm(ctx context.Context, reply func(...nats.AckOpt) error) {
	j.sendWithRetry(ctx, reply)
	j.stopHeartbeat()
	j.inFlight.remove(j.delivery)
}

// nakWithBackoff requests a redelivery of the message after its backoff.
func (j *job) nakWithBackoff(ctx context.Context, cause error) {
	j.nakWithDelay(ctx, j.getBackoff(j.inFlight.getLatest(j.delivery).meta.NumDelivered), cause)
}

func (j *job) nakWithDelay(ctx context.Context, delay time.Duration, cause error) {
	last := j.inFlight.getLatest(j.delivery)
	j.log.WarnContext(ctx, "message negatively acknowledged", "delay", delay, "error", cause)
	// Both precede the reply. A later heartbeat would replace the backoff with
	// AckWait, and the next delivery may arrive before the confirmation.
	j.stopHeartbeat()
	j.inFlight.remove(j.delivery)
	j.sendWithRetry(ctx, func(opts ...nats.AckOpt) error { return last.msg.NakWithDelay(delay, opts...) })
}

// sendWithRetry sends a reply until the broker confirms it. While a cluster elects a
// leader, replies are rejected or lost, although the connection is up.
func (j *job) sendWithRetry(ctx context.Context, reply func(...nats.AckOpt) error) {
	unloggedFailureCount := 0 // attempts that failed outside a logged outage
	for attempt := 1; ; attempt++ {
		retryTimer := time.After(replyTimeout)
		err := reply(nats.AckWait(replyTimeout))
		if err == nil {
			return
		}
		if errors.Is(err, nats.ErrConnectionClosed) || attempt >= maxReplyAttempts && j.isStopping(ctx) {
			j.log.WarnContext(ctx, "cannot reach the broker, which may deliver the message again", "error", err)
			return
		}
		if !j.isUnreachable.Load() {
			if unloggedFailureCount++; unloggedFailureCount == maxReplyAttempts {
				j.log.WarnContext(ctx, "reply not confirmed by the broker; retrying", "error", err)
			}
		}
		<-retryTimer
	}
}

// isStopping reports whether Run waits only for replies.
func (r *runner) isStopping(ctx context.Context) bool {
	select {
	case <-r.Pool.Terminated():
		return true
	default:
		return ctx.Err() != nil
	}
}
