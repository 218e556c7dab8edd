package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/galley/galley/executor"
)

// A job is a message that this process holds.
type job struct {
	*runner
	delivery      delivery
	record        record
	log           *slog.Logger
	stopHeartbeat func()

	// isHandlerFailure means that Handle was called, and that nothing but its Timeout
	// interrupted it. If the task failed, that increments the message's failure count.
	isHandlerFailure bool
}

// isolationSlot is held by the message that runs in isolation. It is for the whole process,
// since one crash would otherwise be attributed to the messages of two consumers.
var isolationSlot = make(chan struct{}, 1)

// processMessage runs and acknowledges one message. It submits when previous is closed,
// and closes next once the following message may be submitted. Canceling ctx
// means that Run is stopping.
func (r *runner) processMessage(ctx context.Context, d delivery, previous <-chan struct{}, next chan<- struct{}) {
	ctx = propagator.Extract(ctx, headerCarrier(d.Headers()))
	j := &job{runner: r, delivery: d, stopHeartbeat: r.startHeartbeat(d.msg)}
	j.log = r.Logger.With("subject", d.Subject(), "sequence", d.meta.Sequence.Stream, "delivery", d.meta.NumDelivered)
	releaseNext := sync.OnceFunc(func() { <-previous; close(next) })
	defer releaseNext()

	postponement, err := j.loadState(ctx)
	if err != nil {
		releaseNext()
		j.nakWithBackoff(ctx, err)
		return
	}
	if postponement > 0 {
		releaseNext()
		j.recordNak(ctx)
		j.nakWithDelay(ctx, postponement, errAckWaitShortened)
		return
	}
	finalErr := j.record.getFinalError(r.Deliveries)
	if isStatusLike(d.msg) {
		finalErr = fmt.Errorf("%w: %w", ErrPermanent, errStatus)
	}
	if finalErr != nil {
		releaseNext()
		j.reportAndTerminate(ctx, finalErr)
		return
	}

	<-previous
	if j.record.requiresIsolation(d.meta.NumDelivered) {
		// next stays open until the task ends, so that nothing else is submitted or fetched.
		j.acknowledge(ctx, j.runIsolated(ctx))
		return
	}
	r.notIsolated.Add(1)
	defer r.notIsolated.Done()
	j.acknowledge(ctx, j.runTask(ctx, j.callHandler, releaseNext))
}

var errAckWaitShortened = errors.New("the consumer's AckWait was shortened, and another process may still be running the message")

// loadState reads the message's record. If an update of the consumer may have caused
// the delivery or removed its body, it also reads the consumer's settings, since the
// cached ones may be a minute old. It returns how long the message must be postponed.
func (j *job) loadState(ctx context.Context) (postponement time.Duration, err error) {
	ctx = context.WithoutCancel(ctx)
	j.record, err = j.ledger.read(ctx, j.delivery)
	if err != nil {
		return 0, err
	}
	hasTimedOut := j.delivery.meta.NumDelivered > j.record.LastNak+1
	mayLackBody := len(j.delivery.Data()) == 0 && j.delivery.Headers().Get(nats.MsgSize) != ""
	if !hasTimedOut && !mayLackBody {
		return 0, nil
	}
	if err := j.consumer.refresh(ctx); err != nil {
		return 0, fmt.Errorf("reading the consumer's settings: %w", err)
	}
	consumer := j.consumer.load()
	switch {
	case consumer.Config.HeadersOnly:
		return 0, errHeadersOnly
	case hasTimedOut:
		return j.ledger.readLongerLease(ctx, consumer.ConsumerInfo)
	}
	return 0, nil
}

// runIsolated runs the task once every earlier message is acknowledged.
func (j *job) runIsolated(ctx context.Context) error {
	j.log.WarnContext(ctx, "message has consecutive unacknowledged deliveries; running it in isolation", "deaths", j.record.Crashes)
	j.notIsolated.Wait()
	select {
	case isolationSlot <- struct{}{}:
		defer func() { <-isolationSlot }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return j.runTask(ctx, func(taskCtx context.Context) error {
		j.isHandlerFailure = false // under Retry, an earlier attempt has set it
		return j.handleIsolated(ctx, taskCtx)
	}, func() {})
}

// handleIsolated records a crash in the ledger, and calls Handle. If Run is
// canceled, it restores the record immediately: a process that is killed for
// exceeding its shutdown timeout was not crashed by the message.
func (j *job) handleIsolated(runCtx, taskCtx context.Context) error {
	crashRecord := j.record
	crashRecord.Crashes++
	if err := j.ledger.write(runCtx, j.delivery, crashRecord); err != nil {
		return err
	}
	restoreRecord := sync.OnceFunc(func() { j.writeRecord(runCtx) })
	stop := context.AfterFunc(runCtx, restoreRecord)
	defer func() {
		if !stop() {
			restoreRecord() // waits for it, so that it overwrites no later record
		}
	}()
	return j.callHandler(taskCtx)
}

// runTask submits task, calls onSubmitted once Submit has returned, and waits for the result.
func (j *job) runTask(ctx context.Context, task executor.Task, onSubmitted func()) error {
	future, err := executor.Submit(ctx, j.Pool, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, task(ctx)
	}, j.TaskOptions...)
	onSubmitted()
	if err == nil {
		_, err = future.Get(context.WithoutCancel(ctx))
	}
	return err
}

func (j *job) callHandler(ctx context.Context) error {
	// Deferred, since Handle may panic. A Timeout would be DeadlineExceeded.
	defer func() { j.isHandlerFailure = !errors.Is(ctx.Err(), context.Canceled) }()
	err := j.Handle(ctx, j.delivery)
	if errors.Is(err, ErrPermanent) {
		return executor.Permanent(err) // in case TaskOptions has a Retry
	}
	return err
}

// acknowledge replies to the broker for a task that ended with err.
func (j *job) acknowledge(ctx context.Context, err error) {
	if err == nil {
		j.ackOrTerm(ctx, j.delivery.msg.AckSync)
		return
	}
	if j.isHandlerFailure {
		j.record.addFailure(err)
	}
	if j.record.getFinalError(j.Deliveries) != nil {
		j.reportAndTerminate(ctx, err)
		return
	}
	j.recordNak(ctx)
	j.nakWithBackoff(ctx, err)
}

// reportAndTerminate reports the message and terminates it. If the report fails, the record
// makes the next delivery repeat the report, and not the task.
func (j *job) reportAndTerminate(ctx context.Context, cause error) {
	if err := j.GiveUp(context.WithoutCancel(ctx), j.delivery, cause); err != nil {
		j.log.ErrorContext(ctx, "GiveUp failed; the message will be redelivered", "error", err)
		j.recordNak(ctx)
		j.nakWithBackoff(ctx, cause)
		return
	}
	j.log.ErrorContext(ctx, "message given up", "error", cause)
	j.ackOrTerm(ctx, j.delivery.msg.Term)
}

// recordNak writes the record of a message that is about to be negatively acknowledged.
func (j *job) recordNak(ctx context.Context) {
	j.record.LastNak = j.inFlight.getLatest(j.delivery).meta.NumDelivered
	j.writeRecord(ctx)
}

func (j *job) writeRecord(ctx context.Context) {
	if err := j.ledger.write(ctx, j.delivery, j.record); err != nil {
		j.log.ErrorContext(ctx, "cannot record the outcome of a delivery", "error", err)
	}
}
