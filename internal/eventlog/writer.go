package eventlog

import (
	"sync"
	"time"
)

// An asyncWriter keeps a slog handler from blocking the pool.
//
// A handler may be slow, or may itself wait for the pool: if its writer submits a
// task, it holds the handler's lock while that task's rejection is being logged.
// So each line is written on a separate goroutine. The caller waits for that, for at
// most writeTimeout, which keeps lines in order and ahead of the process's exit.
// While the last write that has timed out is pending, callers do not wait.
type asyncWriter struct {
	mu           sync.Mutex
	pendingCount int                 // writes that have not returned
	timedOut     chan struct{}       // identifies the last write that has timed out, until it returns
	skipped      map[lineKind]uint64 // events not written because pendingCount was maxPendingCount
	progress     chan struct{}       // closed when a write ends; nil unless flush waits
}

const (
	writeTimeout    = 100 * time.Millisecond
	flushTimeout    = time.Second
	maxPendingCount = 1024
)

// send calls write, which represents n events of kind k. If the handler is stalled with
// maxPendingCount writes, it counts the events instead and passes the count to summarize later.
// It reports whether write has returned.
func (w *asyncWriter) send(k lineKind, n uint64, write func(), summarize func(lineKind, uint64)) bool {
	w.mu.Lock()
	isStalled := w.timedOut != nil
	if isStalled && w.pendingCount >= maxPendingCount {
		if w.skipped == nil {
			w.skipped = make(map[lineKind]uint64)
		}
		w.skipped[k] += n
		w.mu.Unlock()
		return false
	}
	w.pendingCount++
	w.mu.Unlock()

	done := make(chan struct{})
	go func() {
		defer w.finish(done, summarize)
		write()
	}()
	if isStalled || waitWithTimeout(done, writeTimeout) {
		return !isStalled
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-done:
	default:
		w.timedOut = done
	}
	return false
}

// finish is called after each write. Once pendingCount is at most half of maxPendingCount,
// it also writes the summaries of the skipped events.
func (w *asyncWriter) finish(done chan struct{}, summarize func(lineKind, uint64)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.skipped != nil && w.pendingCount <= maxPendingCount/2 {
		skipped := w.skipped
		w.skipped = nil
		w.mu.Unlock()
		for k, n := range skipped {
			summarize(k, n)
		}
		w.mu.Lock()
	}
	w.pendingCount--
	if w.timedOut == done {
		w.timedOut = nil
	}
	close(done)
	if w.progress != nil {
		close(w.progress)
		w.progress = nil
	}
}

// flush waits for the pending writes, until none has returned for flushTimeout.
func (w *asyncWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for remaining, hasProgressed := 2*w.pendingCount, true; hasProgressed && remaining > 0 && w.pendingCount > 0; remaining-- { // bounded, since new lines may keep arriving
		if w.progress == nil {
			w.progress = make(chan struct{})
		}
		progress := w.progress
		w.mu.Unlock()
		hasProgressed = waitWithTimeout(progress, flushTimeout)
		w.mu.Lock()
	}
}

func waitWithTimeout(done <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(timeout):
		return false
	}
}
