package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// A Message is a [jetstream.Msg] without the methods that acknowledge it, since
// [Run] does that.
type Message interface {
	Subject() string
	Data() []byte
	Headers() nats.Header
	Metadata() (*jetstream.MsgMetadata, error)
}

// ErrPermanent means, if the error of [Config.Handle] wraps it, that the message
// can never succeed. The message is passed to [Config.GiveUp] without a retry.
var ErrPermanent = errors.New("permanent failure")

// ErrUnsettled is the cause passed to [Config.GiveUp] for a message that ran in isolation
// three consecutive times, and whose process crashed or was disconnected each time.
var ErrUnsettled = errors.New("its process died each time that it ran alone")

// Config holds the parameters of [Run]. The first six fields are required.
type Config struct {
	// JetStream is the client that created Consumer.
	JetStream jetstream.JetStream

	// Consumer is a pull consumer with explicit acknowledgement, shared by
	// every process. Its AckWait is the time until the messages of a crashed
	// process are redelivered. MaxDeliver, BackOff, HeadersOnly and
	// PriorityGroups must be unset.
	Consumer jetstream.Consumer

	// Ledger is a bucket, shared by every process, in which Run counts the
	// failures of messages. A message whose first delivery succeeds has no entry.
	// Each consumer has one entry, for its AckWait.
	// Run deletes nothing, so give it a TTL, well above MaxBackoff plus AckWait.
	// Any number of consumers may share one.
	Ledger jetstream.KeyValue

	// Pool runs the tasks. The messages in its queue are unavailable to
	// other processes, so give it a short queue.
	Pool *executor.Pool

	// Handle is the task. It may be called more than once for a message, even
	// after it has succeeded, and on two processes concurrently.
	Handle func(context.Context, Message) error

	// GiveUp reports a message that will not be retried; see [DeadLetter].
	// The message is terminated only once GiveUp has returned nil.
	// It is called outside the pool, from many goroutines concurrently.
	GiveUp func(ctx context.Context, msg Message, cause error) error

	// Deliveries is how many deliveries of a message may end in an error, a panic
	// or a timeout of Handle. Those that never reach Handle, or that a shutdown
	// or a crash interrupts, do not count. Zero means 10.
	Deliveries int

	// Backoff is the delay before the second delivery. It doubles with each
	// one after that, up to MaxBackoff. Zero means 1 second, and for
	// MaxBackoff the greater of Backoff and 1 minute.
	Backoff, MaxBackoff time.Duration

	// TaskOptions apply to every task. Set an [executor.Timeout]: a task that
	// hangs holds its message indefinitely. By default a task is named after the consumer.
	TaskOptions []executor.TaskOption

	// Logger receives a line for each message that is retried or terminated, and
	// for errors of the broker. Nil means [slog.Default].
	Logger *slog.Logger
}

// applyDefaults validates c and sets its defaults.
func (c *Config) applyDefaults() error {
	switch {
	case c.Consumer == nil || c.Pool == nil || c.Handle == nil || c.GiveUp == nil:
		return errors.New("the Consumer, Pool, Handle and GiveUp of a Config are all required")
	case c.JetStream == nil || c.Ledger == nil:
		return errors.New("the JetStream and Ledger of a Config are required: " +
			"the client that created the consumer, and a bucket from its CreateOrUpdateKeyValue")
	case c.Deliveries < 0 || c.Backoff < 0 || c.MaxBackoff < 0:
		return errors.New("the Deliveries, Backoff and MaxBackoff of a Config cannot be negative")
	}
	c.Deliveries = cmp.Or(c.Deliveries, 10)
	c.Backoff = cmp.Or(c.Backoff, time.Second)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, max(c.Backoff, time.Minute))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.MaxBackoff < c.Backoff {
		return fmt.Errorf("a Backoff of %v is above the MaxBackoff of %v", c.Backoff, c.MaxBackoff)
	}
	return nil
}

var errHeadersOnly = errors.New("with the consumer's HeadersOnly, Handle and GiveUp would receive messages without their bodies; unset it")

// checkConsumer rejects a consumer that would lose messages or deliver none.
func checkConsumer(consumer jetstream.ConsumerConfig) error {
	switch {
	case consumer.AckPolicy != jetstream.AckExplicitPolicy:
		return fmt.Errorf("the consumer's policy %v acknowledges unfinished work; use AckExplicitPolicy", consumer.AckPolicy)
	case consumer.MaxDeliver > 0:
		return errors.New("with the consumer's MaxDeliver, a message can end without GiveUp being called; set Config.Deliveries instead")
	case len(consumer.BackOff) > 0:
		return errors.New("the consumer's BackOff overrides its AckWait and the delay of a retry; set Config.Backoff instead")
	case consumer.HeadersOnly:
		return errHeadersOnly
	case len(consumer.PriorityGroups) > 0:
		return fmt.Errorf("the consumer's PriorityGroups %q reject every pull request that names no group, and Run names none; use a consumer without them", consumer.PriorityGroups)
	}
	return nil
}

// checkPool rejects a pool that could hold all of the consumer's messages.
func checkPool(pool hooks.Settings, consumer jetstream.ConsumerConfig) error {
	switch {
	case pool.Wrapped:
		return errors.New("a wrapped pool does not report its free capacity; use executor.New")
	case pool.QueueSize == hooks.Unbounded:
		return errors.New("a pool with an unbounded queue would fetch every message; give it a short queue")
	case consumer.MaxAckPending > 0 && pool.QueueSize >= consumer.MaxAckPending:
		return fmt.Errorf("the pool's queue of %d could hold all %d messages of the consumer's MaxAckPending, and starve the other processes; "+
			"shorten the queue or raise MaxAckPending", pool.QueueSize, consumer.MaxAckPending)
	}
	return nil
}

// getBackoff returns the delay that follows the given delivery, counted from 1.
func (c *Config) getBackoff(delivery uint64) time.Duration {
	if doublings := delivery - 1; c.Backoff <= c.MaxBackoff>>doublings {
		return c.Backoff << doublings
	}
	return c.MaxBackoff
}
