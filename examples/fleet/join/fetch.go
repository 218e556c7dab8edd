package join

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// fetchExpiry bounds how long Run takes to stop fetching. A fetch expires and is
	// never canceled: messages in transit to a canceled one would not be
	// redelivered until AckWait.
	fetchExpiry = 500 * time.Millisecond
	// responseTimeout is how long the broker may take to respond before it is considered unreachable.
	responseTimeout = 3 * time.Second
	// maxBatchSize bounds the buffer that each fetch allocates.
	maxBatchSize = 256
)

// A delivery is one delivery of a message by the broker. It implements [Message].
type delivery struct {
	msg  *nats.Msg
	meta jetstream.MsgMetadata
}

func (d delivery) Subject() string                           { return d.msg.Subject }
func (d delivery) Data() []byte                              { return d.msg.Data }
func (d delivery) Headers() nats.Header                      { return d.msg.Header }
func (d delivery) Metadata() (*jetstream.MsgMetadata, error) { return &d.meta, nil }

// formatMessageID is the same for every delivery of a message to one consumer. The
// timestamp distinguishes it from a message of an earlier stream with the same name.
func formatMessageID(meta *jetstream.MsgMetadata) string {
	return fmt.Sprintf("%s.%s.%d.%d", meta.Stream, meta.Consumer, meta.Sequence.Stream, meta.Timestamp.UnixNano())
}

// fetchMessages sends one pull request for up to n messages, and calls handle for each as it arrives.
//
// It does not use [jetstream.Consumer.Fetch], which parses a stored message with
// no body and a Status header as a server status. That call then discards it
// and the rest of the batch, at every delivery, so none could ever be acknowledged.
// It also returns no error when the server does not respond.
func fetchMessages(js jetstream.JetStream, consumer *jetstream.ConsumerInfo, n int, handle func(delivery)) error {
	n = min(n, maxBatchSize, cmp.Or(consumer.Config.MaxRequestBatch, maxBatchSize))
	request, err := json.Marshal(struct {
		Batch   int           `json:"batch"`
		Expires time.Duration `json:"expires"`
	}{n, min(fetchExpiry, cmp.Or(consumer.Config.MaxRequestExpires, fetchExpiry))})
	if err != nil {
		return err
	}
	conn, responses := js.Conn(), make(chan *nats.Msg, n+1)
	if !conn.IsConnected() {
		return nats.ErrDisconnected // or the request would be buffered, and sent after the subscription has ended
	}
	sub, err := conn.ChanSubscribe(conn.NewInbox(), responses)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only if the connection is closed
	subject := getAPIPrefix(js.Options()) + "CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name
	if err := conn.PublishRequest(subject, sub.Subject, request); err != nil {
		return err
	}
	for range n {
		select {
		case msg := <-responses:
			if msg.Reply == "" { // only a stored message can be acknowledged
				return parseStatus(msg.Header)
			}
			meta, err := msg.Metadata()
			if err != nil {
				return err
			}
			handle(delivery{msg, jetstream.MsgMetadata{
				Sequence: jetstream.SequencePair(meta.Sequence), NumDelivered: meta.NumDelivered, NumPending: meta.NumPending,
				Timestamp: meta.Timestamp, Stream: meta.Stream, Consumer: meta.Consumer, Domain: meta.Domain,
			}})
		case <-time.After(responseTimeout):
			return errors.New("no response to a pull request")
		}
	}
	return nil
}

func getAPIPrefix(opts jetstream.JetStreamOptions) string {
	if opts.Domain != "" {
		return "$JS." + opts.Domain + ".API."
	}
	return strings.TrimSuffix(cmp.Or(opts.APIPrefix, jetstream.DefaultAPIPrefix), ".") + "."
}

// parseStatus returns the error for the status with which the server ends a fetch early.
func parseStatus(h nats.Header) error {
	switch status := h.Get(statusHeader); status {
	case "404", "408": // no more messages, or the request expired
		return nil
	case "503":
		return nats.ErrNoResponders
	default:
		return fmt.Errorf("pull request rejected: %s %s", status, h.Get("Description"))
	}
}
