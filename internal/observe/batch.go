package observe

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// A Batch is a batch as the batch hooks see it. A nil *Batch stands for one in a
// pool that has no such hooks.
type Batch struct {
	observer *Observer
	info     hooks.BatchInfo
	ctx      context.Context // what the BeforeBatch hooks returned
	hasEnded atomic.Bool

	// Guarded by the observer's mutex, once it is among the open batches.
	node list.Node[Batch]
	idle idleTracker
}

// DescribeBatch describes a batch that a caller began, which skip selects as it does for runtime.Caller.
func (o *Observer) DescribeBatch(kind hooks.BatchKind, skip int) hooks.BatchInfo {
	var returnAddress [1]uintptr
	if !o.Hooks.hasBatch || runtime.Callers(skip+2, returnAddress[:]) == 0 {
		return hooks.BatchInfo{Kind: kind}
	}
	return hooks.BatchInfo{Kind: kind, PC: returnAddress[0] - 1}
}

// BeginBatch calls the BeforeBatch hooks, and returns the context with which to submit
// the batch's tasks. The activity is nil if the caller is guaranteed to call End.
func (o *Observer) BeginBatch(ctx context.Context, info hooks.BatchInfo, activity Activity) (context.Context, *Batch) {
	if !o.Hooks.hasBatch || o.IsTerminated() {
		return ctx, nil
	}
	b := &Batch{observer: o, info: info, ctx: ctx, idle: idleTracker{activity: activity}}
	isAbandoned := true // until it is clear that no hook has ended the caller's goroutine
	defer func() {
		if isAbandoned {
			b.reportResult(hooks.BatchResult{Outcome: hooks.OutcomeSuccess, Abandoned: true})
		}
	}()
	callChained(o.Hooks.log, "BeforeBatch", o.Hooks.beforeBatch, &b.ctx, &b.info)
	isAbandoned = activity != nil && !o.addOpenBatch(b)
	return b.ctx, b
}

// addOpenBatch reports false if o can no longer abandon b.
func (o *Observer) addOpenBatch(b *Batch) bool {
	now := o.mu.Now()
	b.idle.idleSince = now
	o.mu.Lock()
	defer o.mu.UnlockUnchanged()
	if o.isTerminating {
		return false
	}
	o.openBatches.PushBack(b, &b.node)
	o.scheduleBatchPollLocked(now)
	return true
}

// BeginWait records that a caller has begun to wait, and will call End.
func (b *Batch) BeginWait() {
	if b != nil && b.idle.activity != nil {
		b.observer.mu.Lock()
		defer b.observer.mu.UnlockUnchanged()
		b.observer.openBatches.Remove(&b.node)
	}
}

// End calls the AfterBatch hooks, unless that has been done. It classifies err as the result of work under ctx.
func (b *Batch) End(ctx context.Context, err error) {
	if b != nil {
		b.reportResult(hooks.BatchResult{Err: err, Outcome: ClassifyOutcome(ctx, err)})
	}
}

// HasEnded reports whether the AfterBatch hooks have been called.
func (b *Batch) HasEnded() bool { return b != nil && b.hasEnded.Load() }

func (b *Batch) reportResult(result hooks.BatchResult) {
	if !b.hasEnded.Swap(true) {
		b.observer.Hooks.AfterBatch(b.ctx, b.info, result)
	}
}

// scheduleBatchPollLocked schedules one poll for all open batches, so as to know when one has been idle for UnreadAfter.
func (o *Observer) scheduleBatchPollLocked(now monitor.Time) {
	const minInterval, maxInterval = time.Millisecond, time.Second
	if o.openBatches.Len() > 0 {
		o.batchTimer.ScheduleLocked(now.Add(min(maxInterval, max(minInterval, o.Totals.Settings.UnreadAfter))))
	}
}

func (o *Observer) pollBatchesLocked(now monitor.Time) {
	o.abandonBatchesLocked(now, o.Totals.Settings.UnreadAfter)
	o.scheduleBatchPollLocked(now)
}

// abandonBatchesLocked ends the open batches that have been idle for minIdle.
func (o *Observer) abandonBatchesLocked(now monitor.Time, minIdle time.Duration) {
	for b := range o.openBatches.All() {
		if idle := b.idle.pollLocked(now); idle >= minIdle {
			o.openBatches.Remove(&b.node)
			o.mu.DeferLocked(func() { b.reportResult(hooks.BatchResult{Outcome: hooks.OutcomeSuccess, Abandoned: true, Idle: idle}) })
		}
	}
}
