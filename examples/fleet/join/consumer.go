package join

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// getRefreshInterval returns the time between two requests for the consumer's settings.
func getRefreshInterval(ackWait time.Duration) time.Duration {
	return min(max(ackWait/3, time.Second), time.Minute)
}

// A consumerCache holds the consumer's settings, which may be updated at any time.
// The broker sends no notification of that.
type consumerCache struct {
	consumer jetstream.Consumer
	conn     *nats.Conn
	current  atomic.Pointer[consumerVersion]

	mu          sync.Mutex // held during a request
	requestTime time.Time  // when the last request began
	requestErr  error      // its result
}

// A consumerVersion is one response of the broker.
type consumerVersion struct {
	*jetstream.ConsumerInfo
	replaced chan struct{} // closed when there is a later response
}

func newConsumerCache(consumer jetstream.Consumer, conn *nats.Conn, info *jetstream.ConsumerInfo) *consumerCache {
	c := &consumerCache{consumer: consumer, conn: conn}
	c.current.Store(&consumerVersion{info, make(chan struct{})})
	return c
}

func (c *consumerCache) load() *consumerVersion { return c.current.Load() }

// refresh returns the result of a request for the settings that began after
// the call did. Concurrent calls share requests.
func (c *consumerCache) refresh(ctx context.Context) error {
	callTime := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.requestTime.After(callTime) {
		c.requestTime = time.Now()
		c.requestErr = c.requestLocked(ctx)
	}
	return c.requestErr
}

func (c *consumerCache) requestLocked(ctx context.Context) error {
	if c.conn.IsReconnecting() {
		return nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, responseTimeout)
	defer cancel()
	info, err := c.consumer.Info(ctx)
	if err == nil {
		close(c.current.Swap(&consumerVersion{info, make(chan struct{})}).replaced)
	}
	return err
}
