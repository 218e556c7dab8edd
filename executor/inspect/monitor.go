package inspect

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/counters"
	"github.com/galley/galley/internal/sanitize"
)

const (
	// samplePeriod is not a round number, so that samples do not alias with work that a ticker submits.
	samplePeriod = 938 * time.Millisecond

	// A snapshot covers all running tasks, and at least this many queued ones.
	sampleQueueLimit = 128
	reportQueueLimit = 2048
)

// A poolMonitor records the events, samples and findings of one pool. Its
// timestamps are monotonic durations from createdAt.
type poolMonitor struct {
	poolKey
	id        int
	view      *View
	pool      hooks.Pool
	createdAt time.Time

	// Hooks write these without mu. A buffer for each kind of event keeps a burst of one from evicting another.
	rejected, rejectedAsClosed, dropped, lost, shadowed, stuck, reaped, lifecycle eventBuffer

	unserved      unservedCounter
	deadlockWaits atomic.Pointer[[]wait]
	shutdownAt    atomic.Int64
	isEvicted     atomic.Bool // from View.terminated

	mu       sync.Mutex
	timer    *time.Timer // nil once the pool has terminated
	samples  window
	baseline baseline
	findings []finding // as of the last sample, at most one of each kind
}

func (m *poolMonitor) getAge() time.Duration { return time.Since(m.createdAt) }

func (m *poolMonitor) newHooks() hooks.Hooks {
	addFailure := func(buffer *eventBuffer, kind string, info hooks.TaskInfo, reason hooks.Reason, err error) {
		info.Label, info.Key = sanitizeName(info.Label), sanitizeName(info.Key)
		record := eventRecord{kind: kind, reason: reason, task: info}
		if m.view.showsErrorText {
			record.errorText = sanitize.Error(err, maxErrorBytes) // immediately, so that the view keeps no error reachable
		}
		buffer.add(m.getAge(), record)
		if counters.IsOverload(reason) {
			m.unserved.add(info)
		}
	}
	return hooks.Hooks{
		Rejected: func(_ context.Context, info hooks.TaskInfo, f hooks.Failure) {
			if f.Reason != hooks.ReasonClosed {
				addFailure(&m.rejected, "rejected", info, f.Reason, nil)
				return
			}
			addFailure(&m.rejectedAsClosed, "rejected", info, f.Reason, nil)
			if m.isEvicted.CompareAndSwap(true, false) {
				m.view.addTerminated(m)
			}
		},
		Dropped: func(_ context.Context, info hooks.TaskInfo, f hooks.Failure) {
			addFailure(&m.dropped, "dropped", info, f.Reason, nil)
		},
		Lost: func(_ context.Context, info hooks.TaskInfo, f hooks.Failure) {
			buffer := &m.lost
			if f.Reason == hooks.ReasonShadowed {
				buffer = &m.shadowed
			}
			addFailure(buffer, "lost", info, f.Reason, f.Err)
		},
		Stuck: func(_ context.Context, info hooks.TaskInfo, stall hooks.Stall) {
			info.Label, info.Key = sanitizeName(info.Label), sanitizeName(info.Key)
			m.stuck.add(m.getAge(), eventRecord{kind: "stuck", task: info, runTime: stall.Ran})
		},
		Deadlocked: func(d hooks.Deadlock) {
			m.deadlockWaits.Store(new(describeWaits(d)))
			m.lifecycle.add(m.getAge(), eventRecord{kind: "deadlocked"})
		},
		WorkerStopped: func(worker hooks.Worker, stop hooks.Stop) {
			if stop.Reason == hooks.ReasonIdle {
				m.reaped.add(m.getAge(), eventRecord{kind: "reaped", workerID: worker.ID})
			}
		},
		ShutdownBegan: func(hooks.Stats) {
			m.shutdownAt.Store(int64(m.getAge()))
			m.lifecycle.add(m.getAge(), eventRecord{kind: "shutdown"})
		},
		Terminated: func(hooks.Stats) {
			m.lifecycle.add(m.getAge(), eventRecord{kind: "terminated"})
			m.stopSampling()
			m.view.addTerminated(m)
		},
	}
}

// startSampling starts a timer for each pool, because pools that share a view may be
// in different synctest bubbles. The timer refers to m weakly, so that it stops
// once both the view and the pool are unreachable.
func (m *poolMonitor) startSampling() {
	m.shutdownAt.Store(math.MaxInt64) // a Rejected hook can precede ShutdownBegan
	m.mu.Lock()
	defer m.mu.Unlock()
	m.samples = window{m.newSample(new(m.pool.Stats()), new(sample))}
	weakMonitor := weak.Make(m)
	m.timer = time.AfterFunc(samplePeriod, func() {
		m := weakMonitor.Value()
		if m == nil {
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.timer != nil {
			m.timer.Reset(samplePeriod)
			m.recordSampleLocked()
		}
	})
}

func (m *poolMonitor) stopSampling() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timer.Stop()
	m.timer = nil
	m.recordSampleLocked()
}

// recordSampleLocked lists the pool's tasks only if a finding may have to name some.
func (m *poolMonitor) recordSampleLocked() {
	a := &analysis{poolMonitor: m, snapshot: hooks.Snapshot{Stats: m.pool.Stats()}}
	s, previous := &a.snapshot.Stats, m.samples.last()
	unserved := m.unserved.read(true)
	if s.Queued+s.Blocked+s.Stuck+s.WaitingFor.Backoff+unserved.total > 0 || s.Saturated > previous.totals[saturated] {
		a.snapshot = m.takeSnapshot(sampleQueueLimit)
	}
	a.evaluate(unserved)
	m.baseline.add(a.history)
	m.samples, m.findings = a.history.downsample(), a.findings
}

// takeSnapshot returns only the counts of a pool that cannot list its tasks.
func (m *poolMonitor) takeSnapshot(queueLimit int) hooks.Snapshot {
	stats := m.pool.Stats()
	if pool, ok := m.pool.(hooks.Snapshotter); ok {
		return pool.Snapshot(max(stats.Running+stats.Inline, queueLimit))
	}
	return hooks.Snapshot{Stats: stats}
}

// An analysis is the state and findings of a pool at one instant. The monitor's mutex is held while it is in use.
type analysis struct {
	*poolMonitor
	snapshot hooks.Snapshot
	profile  *stackProfile // nil unless a request needs stacks

	// These are set by evaluate.
	stats    *hooks.Stats
	now      time.Duration
	history  window // the monitor's samples, followed by one for snapshot
	findings []finding
}

// evaluate applies the rules to the snapshot. It does not change the monitor.
func (a *analysis) evaluate(unserved unservedCounts) {
	a.stats = &a.snapshot.Stats
	current := a.newSample(a.stats, a.samples.last())
	current.attribution = attributeLoad(&a.snapshot, unserved)
	a.now, a.history = current.timestamp, append(a.samples, current)
	a.findings = mergeFindings(a.poolMonitor.findings, a.detectFindings(), a.now)
}
