package observe

import (
	"sync/atomic"
	"time"

	"github.com/galley/galley/internal/list"
	"github.com/galley/galley/internal/monitor"
)

// A futureBacklog estimates whether the caller of a failed future is still submitting or reading.
//
// The pool cannot distinguish callers, so it uses the futures that are left unclaimed
// for a polling interval. A caller that submits all and then reads all adds to those and
// then takes from them; one that reads each future at once does neither. Any read of, or
// wait for, a future that is older than the failed one counts too.
type futureBacklog struct {
	isTracked      atomic.Bool  // some error is unread; written under the mutex
	submitterCount atomic.Int32 // see BeginSubmit

	readers        list.List[Reader]
	progress, wait activityRecord // since the last poll

	rotatedAt         monitor.Time
	generation        uint32
	current, previous generation
}

// A generation is one polling interval.
type generation struct {
	unclaimedCount int // of those that were submitted or finished in it
	lastActiveAt   monitor.Time
}

// An activityRecord says that a caller was active at a time, for the futures that are newer than a sequence.
type activityRecord struct {
	sequence uint64
	at       monitor.Time
}

func (r *activityRecord) add(sequence uint64, at monitor.Time) {
	if r.at == 0 || sequence < r.sequence {
		r.sequence = sequence
	}
	r.at = max(r.at, at)
}

// getTimeFor returns zero unless r applies to the future with this sequence.
func (r *activityRecord) getTimeFor(sequence uint64) monitor.Time {
	if sequence <= r.sequence {
		return 0
	}
	return r.at
}

// A Future is the backlog's state for one future. It must be part of the value that its caller holds.
type Future struct {
	Sequence uint64 // orders futures by their submit, from 1

	// Guarded by the observer's mutex.
	acceptedGeneration uint32 // in which its submit returned
	generation         uint32 // in which it is counted as unclaimed, or zero
	isClaimed          bool   // a caller has read it or waited for it
}

// NewFutureLocked returns the state for the task that is being submitted.
func (o *Observer) NewFutureLocked() Future {
	return Future{Sequence: o.Totals.Submitted, acceptedGeneration: o.backlog.generation}
}

// AcceptFutureLocked records that the submit of f has succeeded.
func (o *Observer) AcceptFutureLocked(f *Future) {
	f.acceptedGeneration = o.backlog.generation
	o.RecordFutureLocked(f)
}

// RecordFutureLocked counts f, which is accepted or done, in the current generation until it is claimed.
func (o *Observer) RecordFutureLocked(f *Future) {
	if b := &o.backlog; b.isTracked.Load() && !f.isClaimed {
		b.uncountLocked(f)
		f.generation = b.generation
		b.current.unclaimedCount++
		b.current.lastActiveAt = o.mu.Now()
	}
}

func (b *futureBacklog) uncountLocked(f *Future) {
	switch f.generation {
	case 0:
	case b.generation:
		b.current.unclaimedCount--
	case b.generation - 1:
		b.previous.unclaimedCount--
	}
}

// BeginSubmit records that a caller is in a submit of a future, and may block.
func (o *Observer) BeginSubmit() { o.backlog.submitterCount.Add(1) }

// EndSubmit ends what BeginSubmit began. It takes the mutex only while some error is unread.
func (o *Observer) EndSubmit(f *Future, isAccepted bool) {
	o.backlog.submitterCount.Add(-1)
	if isAccepted && o.backlog.isTracked.Load() {
		o.mu.Lock()
		defer o.mu.UnlockUnchanged()
		o.AcceptFutureLocked(f)
	}
}

// Claim is ClaimLocked for a future that is done. It takes the mutex only while some error is unread.
func (o *Observer) Claim(f *Future) {
	if o.backlog.isTracked.Load() {
		o.mu.Lock()
		defer o.mu.UnlockUnchanged()
		o.ClaimLocked(f)
	}
}

// ClaimLocked records that a caller has read f or begun to wait for it. It returns the sequence above which errors are postponed by that.
func (o *Observer) ClaimLocked(f *Future) (sequence uint64) {
	b, wasClaimed := &o.backlog, f.isClaimed
	f.isClaimed = true
	if wasClaimed || !b.isTracked.Load() {
		return f.Sequence
	}
	b.uncountLocked(f)
	if f.acceptedGeneration+1 >= b.generation {
		sequence = f.Sequence
	}
	b.progress.add(sequence, o.mu.Now())
	return sequence
}

// A Reader is a caller that waits for a future.
type Reader struct {
	node     list.Node[Reader]
	sequence uint64
}

// AddReaderLocked postpones the errors of the futures that are newer than sequence.
func (o *Observer) AddReaderLocked(r *Reader, sequence uint64) {
	r.sequence = sequence
	o.backlog.readers.PushBack(r, &r.node)
}

// RemoveReaderLocked undoes AddReaderLocked, if that was called.
func (o *Observer) RemoveReaderLocked(r *Reader) {
	if b := &o.backlog; b.readers.Remove(&r.node) && b.isTracked.Load() {
		b.wait.add(r.sequence, o.mu.Now())
	}
}

// pollLocked returns what callers have done since the last poll.
func (b *futureBacklog) pollLocked(now monitor.Time, interval time.Duration) (progress, wait activityRecord) {
	if b.rotatedAt == 0 || now.Since(b.rotatedAt) >= interval {
		if b.previous.unclaimedCount > 0 {
			b.progress.add(0, b.previous.lastActiveAt)
		}
		b.rotatedAt = now
		b.generation++
		b.previous, b.current = b.current, generation{}
	}
	if b.submitterCount.Load() > 0 {
		b.wait.add(0, now)
	}
	for r := range b.readers.All() {
		b.wait.add(r.sequence, now)
	}
	progress, wait = b.progress, b.wait
	b.progress, b.wait = activityRecord{}, activityRecord{}
	return progress, wait
}
