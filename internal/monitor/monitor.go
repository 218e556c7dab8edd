// Package monitor is the mutex of a pool or an observer, together with the work
// that must wait until it is released: wake-ups, new goroutines and hook calls.
// It also has the clock and the timers of its owner.
package monitor

import (
	"sync"
	"time"

	"github.com/galley/galley/internal/goroutine"
)

// A Monitor is a mutex. Code that holds it only changes state. Before the mutex
// is released, the owner's reconcile function acts on that state. After it is
// released, the wake-ups are sent and then the deferred callbacks are called.
type Monitor struct {
	reconcileLocked func()
	epoch           time.Time // per monitor, because a synctest bubble has a clock of its own

	mu             sync.Mutex
	wakeups        []wakeup
	callbacks      []func()
	referenceCount int
	timers         []*time.Timer
	timersStopped  bool
}

// A wakeup has either a channel to signal or a function to start on a new goroutine.
type wakeup struct {
	signal chan<- struct{}
	start  func()
}

// Init prepares m, which calls reconcileLocked before each release.
func (m *Monitor) Init(reconcileLocked func()) {
	m.reconcileLocked = reconcileLocked
	m.epoch = time.Now()
}

// Lock acquires the mutex.
func (m *Monitor) Lock() { m.mu.Lock() }

// LockSpinning is Lock for a goroutine that has just run a task. It spins for some
// microseconds before it parks, with pauses that let the holder's core keep the cache lines.
//
// A sync.Mutex does not spin while other goroutines are runnable. Workers would then
// park on it in a convoy, and each release would wake one only for it to park again. A submitter
// must not spin: it would keep its processor from the workers that it has woken.
func (m *Monitor) LockSpinning() {
	const minPause, maxPause = 1 << 9, 1 << 13 // iterations of an empty loop
	for pause := minPause; !m.mu.TryLock(); pause *= 2 {
		if pause > maxPause {
			m.mu.Lock()
			return
		}
		for range pause {
		}
	}
}

// Unlock reconciles, releases the mutex, and calls the deferred callbacks on this
// goroutine. So it runs users' hooks, which may block or call [runtime.Goexit].
func (m *Monitor) Unlock() { m.unlock(false) }

// UnlockAsync is Unlock for a goroutine that must not run hooks, because it is
// about to park or to run a task. A new goroutine calls the callbacks.
func (m *Monitor) UnlockAsync() { m.unlock(true) }

// UnlockUnchanged releases the mutex after changes that need no reconciling, and
// calls nothing. A plugin may therefore read Stats under a lock that its hooks take.
func (m *Monitor) UnlockUnchanged() { m.mu.Unlock() }

func (m *Monitor) unlock(isAsync bool) {
	m.reconcileLocked()
	if len(m.wakeups)+len(m.callbacks) == 0 {
		m.mu.Unlock()
	} else {
		m.unlockSlow(isAsync)
	}
}

// unlockSlow sends the wake-ups after the release, because each may be a system
// call, during which other goroutines would wait for the mutex.
func (m *Monitor) unlockSlow(isAsync bool) {
	var buffer [4]wakeup
	wakeups, callbacks := append(buffer[:0], m.wakeups...), m.callbacks
	clear(m.wakeups)
	m.wakeups, m.callbacks = m.wakeups[:0], nil
	if callbacks != nil {
		m.RetainLocked()
		callbacks = append(callbacks, m.Release)
	}
	m.mu.Unlock()

	for _, w := range wakeups {
		if w.start != nil {
			go w.start()
			continue
		}
		select {
		case w.signal <- struct{}{}:
		default: // an earlier signal is still in the buffer
		}
	}
	if callbacks != nil && isAsync {
		go goroutine.RunSteps(callbacks...)
	} else if callbacks != nil {
		goroutine.RunSteps(callbacks...)
	}
}

// SignalLocked sends on signal, which must have a buffer of one, after the
// release. The send can arrive late, so the receiver must check its condition.
func (m *Monitor) SignalLocked(signal chan<- struct{}) {
	m.wakeups = append(m.wakeups, wakeup{signal: signal})
}

// GoLocked starts f on a new goroutine after the release.
func (m *Monitor) GoLocked(f func()) { m.wakeups = append(m.wakeups, wakeup{start: f}) }

// DeferLocked calls f after the release. Callbacks that are deferred together are
// called in order, and hold a reference until the last has returned.
func (m *Monitor) DeferLocked(f func()) { m.callbacks = append(m.callbacks, f) }

// RetainLocked adds a reference, for a goroutine that has pending hook calls. The
// owner does not terminate while there are references.
func (m *Monitor) RetainLocked() { m.referenceCount++ }

// Release removes a reference. The caller must not hold the mutex.
func (m *Monitor) Release() {
	m.Lock()
	m.referenceCount--
	m.Unlock()
}

// HasReferencesLocked reports whether any hook call is deferred or in progress.
func (m *Monitor) HasReferencesLocked() bool { return m.referenceCount+len(m.callbacks) > 0 }
