package executor_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// A scenario is one line of testdata/jdk.jsonl; see the README there.
type scenario struct {
	Name             string
	Core, Max, Queue int
	Policy           executor.Policy
	Steps            []step
}

type step struct {
	Op       string
	Task, N  int
	On       bool
	Expected struct {
		State                     hooks.State
		Workers                   *int
		Running, Queued, Returned []int
		Outcome                   string
		Evicted                   int
	} `json:"expected"`
}

func TestPool_MatchesJDKScenarios(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/jdk.jsonl")
	require.NoError(t, err)
	lines := slices.Collect(bytes.Lines(data))
	checkEqual(t, "scenarios", len(lines), 200)
	for _, line := range lines {
		var s scenario
		dec := json.NewDecoder(bytes.NewReader(line))
		dec.DisallowUnknownFields()
		require.NoError(t, dec.Decode(&s))
		// A pool takes fast paths when it has no hooks, so replay with and without them.
		runSynctest(t, s.Name, func(t *testing.T) { s.replaySteps(t, withoutDefaultLog) })
		runSynctest(t, s.Name+"-observed", func(t *testing.T) { s.replaySteps(t, executor.WithHooks(new(recorder))) })
	}
}

type replay struct {
	*testing.T
	pool      *executor.Pool
	core, max int

	mu      sync.Mutex
	running map[int]chan struct{} // closing one finishes its task
}

func (s scenario) replaySteps(t *testing.T, plugin executor.Option) {
	if s.Queue < 0 {
		s.Queue = math.MaxInt32
	}
	r := &replay{T: t, core: s.Core, max: s.Max, running: map[int]chan struct{}{}}
	r.pool = newPoolWithDefaultLog(t, executor.WithWorkers(s.Core, s.Max), executor.WithQueue(s.Queue, s.Policy), plugin)
	for i, step := range s.Steps {
		r.applyStep(step)
		synctest.Wait()
		r.checkState(step)
		if t.Failed() {
			t.Fatalf("at step %d, %s", i+1, step.Op)
		}
	}
}

func (r *replay) applyStep(s step) {
	switch s.Op {
	case "submit":
		r.submitTask(s)
	case "finish":
		r.mu.Lock()
		defer r.mu.Unlock()
		close(r.running[s.Task])
	case "set-core":
		r.core = s.N
		require.NoError(r.T, r.pool.Tune(executor.WithWorkers(r.core, r.max)))
	case "set-max":
		r.max = s.N
		require.NoError(r.T, r.pool.Tune(executor.WithWorkers(r.core, r.max)))
	case "prestart":
		r.pool.Prestart()
	case "core-timeout":
		require.NoError(r.T, r.pool.Tune(executor.WithCoreTimeout(s.On)))
	case "idle":
		time.Sleep(r.pool.Stats().Settings.KeepAlive + time.Second)
	case "shutdown":
		_ = r.pool.Shutdown(newCanceledContext()) // Java's shutdown does not wait
	case "shutdown-now":
		var ids []int
		for _, u := range r.pool.ShutdownNow() {
			ids = append(ids, r.getTaskID(u.Info))
		}
		checkSlice(r.T, "returned", ids, s.Expected.Returned...)
	default:
		r.Fatalf("unknown op %q", s.Op)
	}
}

func (r *replay) submitTask(s step) {
	before, queued := r.pool.Stats(), r.getQueuedIDs()
	callerRan := false
	err := r.pool.Execute(bg, func(ctx context.Context) error {
		if r.pool.Stats().Inline > 0 {
			callerRan = true
			return nil
		}
		finish := make(chan struct{})
		r.mu.Lock()
		r.running[s.Task] = finish
		r.mu.Unlock()
		select {
		case <-finish:
		case <-ctx.Done():
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, s.Task)
		return nil
	}, executor.Named(strconv.Itoa(s.Task)))
	after := r.pool.Stats()

	outcome, evicted := "accepted", 0
	switch {
	case before.State != hooks.StateRunning:
		checkErrorIs(r.T, err, executor.ErrClosed)
		outcome = "discarded"
		if before.Settings.Policy == string(executor.Abort) {
			outcome = "rejected"
		}
	case errors.Is(err, executor.ErrFull):
		outcome = "rejected"
	case err != nil:
		r.Fatal(err)
	case callerRan:
		outcome = "caller-ran"
	case after.DroppedBy.Discarded > before.DroppedBy.Discarded:
		outcome = "discarded"
	case after.DroppedBy.Evicted > before.DroppedBy.Evicted:
		evicted = queued[0]
	}
	checkEqual(r.T, "outcome", outcome, s.Expected.Outcome)
	checkEqual(r.T, "evicted", evicted, s.Expected.Evicted)
}

func (r *replay) checkState(s step) {
	stats := r.pool.Stats()
	checkStatsInvariant(r.T, stats)
	checkEqual(r.T, "state", stats.State, s.Expected.State)
	if s.Expected.Workers != nil {
		checkEqual(r.T, "workers", stats.Workers, *s.Expected.Workers)
	}
	checkEqual(r.T, "Stats.Running", stats.Running, len(s.Expected.Running))
	checkEqual(r.T, "Stats.Queued", stats.Queued, len(s.Expected.Queued))
	checkSlice(r.T, "queued", r.getQueuedIDs(), s.Expected.Queued...)
	r.mu.Lock()
	defer r.mu.Unlock()
	checkSlice(r.T, "running", slices.Sorted(maps.Keys(r.running)), s.Expected.Running...)
}

func (r *replay) getQueuedIDs() (ids []int) {
	for _, q := range r.pool.Snapshot(100).Queued {
		ids = append(ids, r.getTaskID(q.Task))
	}
	return ids
}

func (r *replay) getTaskID(task hooks.TaskInfo) int {
	id, err := strconv.Atoi(task.Label)
	require.NoError(r.T, err)
	return id
}
