package join

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The headers that [DeadLetter] adds.
const (
	SubjectHeader = "Dead-Subject" // where the message was published
	CauseHeader   = "Dead-Cause"   // the start of the error, as a quoted Go string
	IDHeader      = "Dead-Id"      // the same in every dead letter of one message and consumer
)

// DeadLetter returns a [Config.GiveUp] that publishes a copy of the message to
// subject. A stream must store that subject, and the consumer must not receive it.
// To run the job again, publish the copy's body and headers to its [SubjectHeader].
//
// If the subject is in another stream than the message, the copy has a Nats-Msg-Id,
// so that the stream drops a repeated report. In the same stream, that id would make
// the broker drop the republished job. There a crash just after a report can
// leave two copies, with the same [IDHeader].
//
// The copy always has the whole body and the publisher's headers, with the
// Status of an empty message renamed Dead-Status. If it would be too large, it
// is sent without [CauseHeader], then without the ids, and then without
// [SubjectHeader]. Run's log line has the cause and the subject.
func DeadLetter(js jetstream.Publisher, subject string) func(context.Context, Message, error) error {
	return func(ctx context.Context, msg Message, cause error) error {
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		deadLetter := nats.NewMsg(subject)
		deadLetter.Data = msg.Data()
		for key, values := range msg.Headers() {
			if !strings.HasPrefix(key, "Nats-") { // those are directives for storing the original
				deadLetter.Header[key] = values
			}
		}
		if isStatusLike(deadLetter) {
			deadLetter.Header["Dead-Status"] = deadLetter.Header[statusHeader]
			deadLetter.Header.Del(statusHeader)
		}
		deadLetter.Header.Set(SubjectHeader, msg.Subject())
		deadLetter.Header.Set(CauseHeader, fmt.Sprintf("%.500q", cause))
		deadLetter.Header.Set(IDHeader, formatMessageID(meta))
		if isInOtherStream(ctx, js, subject, meta.Stream) {
			deadLetter.Header.Set(jetstream.MsgIDHeader, formatMessageID(meta))
		}
		_, err = js.PublishMsg(ctx, deadLetter)
		for _, optionalHeader := range []string{CauseHeader, IDHeader, jetstream.MsgIDHeader, SubjectHeader} {
			if isTooLarge(err) {
				deadLetter.Header.Del(optionalHeader)
				_, err = js.PublishMsg(ctx, deadLetter)
			}
		}
		return err
	}
}

// isInOtherStream reports whether a stream other than the named one is known to store subject.
func isInOtherStream(ctx context.Context, js jetstream.Publisher, subject, stream string) bool {
	streams, ok := js.(jetstream.StreamManager)
	if !ok {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, responseTimeout)
	defer cancel()
	name, err := streams.StreamNameBySubject(ctx, subject)
	return err == nil && name != stream
}

// messageIDPattern matches the results of formatMessageID.
var messageIDPattern = regexp.MustCompile(`^[^.]+\.[^.]+\.\d+\.\d{19}$`)

// hasDeadLetterMsgID reports whether h has a Nats-Msg-Id that DeadLetter set.
// Earlier releases set it in the message's own stream too.
func hasDeadLetterMsgID(h nats.Header) bool {
	return h.Get(SubjectHeader) != "" && messageIDPattern.MatchString(h.Get(jetstream.MsgIDHeader))
}

// isTooLarge reports whether err is the server's limit on a message or its headers, or the stream's.
func isTooLarge(err error) bool {
	const headerExceedsMaximum = 10097 // nats.go has no name for it
	if apiErr, ok := errors.AsType[*jetstream.APIError](err); ok {
		return apiErr.ErrorCode == jetstream.JSErrCodeStreamMessageExceedsMaximum || apiErr.ErrorCode == headerExceedsMaximum
	}
	return errors.Is(err, nats.ErrMaxPayload)
}
