package join

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// reconnectPollInterval is how often an overdue heartbeat checks whether the client has reconnected.
const reconnectPollInterval = 100 * time.Millisecond

// getHeartbeatInterval returns a tenth of ackWait, so that the heartbeats that a cluster
// loses during an election cause no redelivery. Below 5 seconds it is up to a third.
func getHeartbeatInterval(ackWait time.Duration) time.Duration {
	return max(ackWait/10, min(ackWait/3, 500*time.Millisecond))
}

// startHeartbeat sends progress acknowledgements for msg until stopHeartbeat returns.
func (r *runner) startHeartbeat(msg *nats.Msg) (stopHeartbeat func()) {
	ctx, stop := context.WithCancel(context.Background())
	var sender sync.WaitGroup
	sender.Go(func() { r.sendHeartbeats(ctx, msg) })
	return func() { stop(); sender.Wait() }
}

func (r *runner) sendHeartbeats(ctx context.Context, msg *nats.Msg) {
	lastSent := time.Now()
	for {
		consumer := r.consumer.load()
		interval := getHeartbeatInterval(consumer.Config.AckWait)
		delay := interval - time.Since(lastSent)
		if delay <= 0 {
			if r.JetStream.Conn().IsConnected() { // or heartbeats would fill the reconnect buffer
				_ = msg.InProgress() // at worst the message runs twice
				lastSent, delay = time.Now(), interval
			} else {
				delay = reconnectPollInterval
			}
		}
		select {
		case <-time.After(delay):
		case <-consumer.replaced: // AckWait may have changed
		case <-ctx.Done():
			return
		}
	}
}
