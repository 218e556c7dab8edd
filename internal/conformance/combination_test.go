package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

// TestPool_RandomProgramsSatisfyEveryProperty runs programs that combine nested calls of every kind
// with every task option, under unrelated traffic, pauses, outages, changes of rate, overloads and
// shutdowns. It has no model, and checks only these properties:
//
//   - utilization: no worker idles while a task may start.
//   - termination: every program finishes.
//   - errors: a call fails only for a cause that the program specifies, or with "deadlock:".
//   - fairness: unrelated tasks overtake a task that may start only a bounded number of times.
//   - key limit, key order and concurrency: the limits hold, and a key's tasks start in order.
//   - retries: a task that has run is not dropped, and loses an attempt only to its context or ShutdownNow.
//   - rate: each attempt of a paced task has had a token.
//   - callbacks: OnComplete is called once for each accepted task, which holds its key's permit meanwhile.
//   - accounting: Submitted is the ended plus the unfinished tasks, and Stats agrees with the hooks.
//
// A seed fixes the program, but not the order of goroutines within one instant. So
// repeat a failure with -run 'RandomPrograms/^123$' -count 100, and -long for a high seed.
func TestPool_RandomProgramsSatisfyEveryProperty(t *testing.T) {
	seedCount := uint64(500)
	if *isLongRun {
		seedCount = 30_000
	}
	for seed := range seedCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			defer startWatchdog(t.Name())() // synctest does not detect a goroutine that is blocked on a mutex
			program := generateCombinationProgram(seed)
			synctest.Test(t, func(t *testing.T) { newCombinationRun(t, program).runProgram() })
		})
	}
}

func (r *combinationRun) runProgram() {
	ctx, stop := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	r.startTraffic(ctx, &goroutines)
	r.startClients(ctx, &goroutines)
	for synctest.Wait(); r.checkQuiescentState(); {
		synctest.Sleep(combinationTick)
	}
	if r.t.Failed() {
		r.t.Logf("the program:\n%v", r.combinationProgram)
	}
	r.isClosed.Store(true)
	r.isStopped.Store(true)
	stop()
	r.pool.ShutdownNow()
	goroutines.Wait()
	r.checkNoError(r.pool.Close())
	r.checkFinalState()
}

// checkQuiescentState is called when every goroutine is blocked. It reports whether the program should continue.
func (r *combinationRun) checkQuiescentState() bool {
	// No wait of a program is longer than a few of the pool's one-second stalls.
	const maxStall = 20 * time.Second
	// A level, and the oldest task within it, each get one start in about 20.
	const maxOvertakingCount = 25 * 20

	stats := r.pool.Stats()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checkStatsLocked(stats)
	for key := range r.keyLimits {
		r.checkKeyLimitLocked(key)
	}

	startable := r.findStartableLocked(r.pendingRetryCount >= stats.Settings.MaxPendingRetries)
	r.wasStartable = startable != nil && !stats.Paused && !r.isStopped.Load()
	if r.wasStartable && stats.Running < max(stats.Workers, r.sizing.countGuaranteedWorkers()) {
		r.reportViolationLocked("utilization", "a task of %q may start, but %d are running on %d workers: %+v",
			startable.label, stats.Running, stats.Workers, r.pool.Snapshot(20))
	}
	if r.overtakingCount > maxOvertakingCount {
		r.reportViolationLocked("fairness", "%d unrelated tasks have started ahead of the program's", r.overtakingCount)
	}
	if time.Since(r.progressTime) > maxStall {
		r.reportViolationLocked("termination", "no task of the program has started or ended for %v: %+v", maxStall, r.pool.Snapshot(20))
		return false
	}
	return !r.isFinishedLocked()
}

func (r *combinationRun) isFinishedLocked() bool {
	for _, counts := range r.counts {
		// A batch has ended with the client or the task that called it.
		if counts.runningCount+counts.backoffCount+counts.completingCount > 0 || counts.pendingCount > 0 && !counts.call.kind.isBatch {
			return false
		}
	}
	return r.activeCount.Load() == 0
}

// findStartableLocked returns a call with a task that is guaranteed to lack only a worker, or nil.
func (r *combinationRun) findStartableLocked(isAtRetryLimit bool) *combinationCall {
	now := time.Now()
	for _, counts := range r.counts {
		c := counts.call
		isRetryDue := counts.backoffCount > 0 && !now.Before(counts.retryTime)
		mayBeBlocked := isAtRetryLimit && c.attemptCount > 1 && !c.kind.isDelayed
		isDue := counts.hasPending() && !mayBeBlocked && !now.Before(counts.dueTime)
		if !r.lacksToken(c) && (isRetryDue || isDue && r.mayKeyStartLocked(c.key)) {
			return c
		}
	}
	return nil
}

// lacksToken reports whether the pool is waiting for c's limiter. If it is not,
// it either has a token or has failed to request one.
func (r *combinationRun) lacksToken(c *combinationCall) bool {
	return c.limiter >= 0 && r.limiters[c.limiter].waiterCount.Load() > 0
}

// mayKeyStartLocked reports whether key has a free permit, and its first task, whichever that is, has a token.
func (r *combinationRun) mayKeyStartLocked(key int) bool {
	if key < 0 {
		return true
	}
	for _, counts := range r.counts {
		// The outcome that cancels a batch takes effect only after its callback.
		mayHavePending := counts.hasPending() || counts.pendingCount > 0 && counts.completingCount > 0
		if counts.call.key == key && mayHavePending && r.lacksToken(counts.call) {
			return false
		}
	}
	return r.countHoldersLocked(key) < r.keyLimits[key]
}

func (r *combinationRun) countHoldersLocked(key int) (holderCount int) {
	if key == 0 && r.longTaskHasKey {
		holderCount++
	}
	for _, counts := range r.counts {
		if counts.call.key == key {
			holderCount += counts.runningCount + counts.backoffCount + counts.completingCount
		}
	}
	return holderCount
}

func (r *combinationRun) checkKeyLimitLocked(key int) {
	if key < 0 {
		return
	}
	if holderCount := r.countHoldersLocked(key); holderCount > r.keyLimits[key] {
		r.reportViolationLocked("key limit", "%d tasks hold key %d, whose limit is %d", holderCount, key, r.keyLimits[key])
	}
}

func (r *combinationRun) checkConcurrencyLocked() {
	limit := r.sizing.max
	if r.policy == executor.CallerRuns {
		limit += r.workerlessCount
		for _, counts := range r.counts {
			limit += counts.completingCount // a callback cannot determine whether it runs on a worker
		}
	}
	if r.computingCount > limit {
		r.reportViolationLocked("concurrency", "%d tasks compute concurrently, expected at most %d", r.computingCount, limit)
	}
}

func (r *combinationRun) checkStatsLocked(s hooks.Stats) {
	endedCount := s.Rejected + s.Dropped + s.Succeeded + s.Failed
	if s.Submitted != endedCount+uint64(s.Running+s.Inline+s.Queued+s.Delayed+s.Blocked) {
		r.reportViolationLocked("accounting", "Submitted is not the ended plus the unfinished tasks: %+v", s)
	}
	if r.attemptCount != s.Succeeded+s.Failed+s.Retried+uint64(s.Running+s.Inline) {
		r.reportViolationLocked("accounting", "the hooks recorded %d attempt starts: %+v", r.attemptCount, s)
	}
	if s.Running > s.Workers || s.Workers > r.sizing.max {
		r.reportViolationLocked("concurrency", "%d tasks are running on %d workers, and max is %d", s.Running, s.Workers, r.sizing.max)
	}
}

// checkToken is called at the start of each attempt's function.
func (r *combinationRun) checkToken(c *combinationCall) {
	if c.limiter < 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pacedStartCounts[c.limiter]++
	if startCount, tokenCount := r.pacedStartCounts[c.limiter], int(r.limiters[c.limiter].tokenCount.Load()); startCount > tokenCount {
		r.reportViolationLocked("rate", "%d attempts have started with %d tokens of limiter %d", startCount, tokenCount, c.limiter)
	}
}

// checkLastAttemptLocked checks the error, or nil, with which a task has ended under ctx.
func (r *combinationRun) checkLastAttemptLocked(ctx context.Context, counts *combinationCounts, attempt int, err error) {
	c := counts.call
	_, hasDeadline := ctx.Deadline()
	hasLostAttempt := isNotRetried(err) || errors.Is(err, errCombinationRetryable) && max(attempt, 1) < c.attemptCount
	mayLoseAttempt := hasDeadline || r.isStopped.Load() || counts.ctx.Err() != nil || counts.isCanceled ||
		ctx.Err() != nil && !strings.Contains(context.Cause(ctx).Error(), "has returned")
	if hasLostAttempt && !mayLoseAttempt || matchesNeverRan(err) {
		r.reportViolationLocked("retries", "a task of %q has ended after attempt %d of %d with: %v", c.label, attempt, c.attemptCount, err)
	}
}

// checkCallError checks an error, or nil, that c has returned under ctx.
func (r *combinationRun) checkCallError(ctx context.Context, c *combinationCall, err error) {
	_, hasDeadline := ctx.Deadline()
	mayReject := r.policy != executor.Block && r.policy != executor.CallerRuns && !c.kind.isBatch && !c.kind.isDelayed
	switch {
	case err == nil:
	case ctx.Err() != nil: // whose cause may be any error of an enclosing group
	case strings.Contains(err.Error(), "deadlock:"):
		if r.hasOrderedKeys || c.key < 0 {
			r.reportViolation("errors", "%q cannot close a cycle of keys, but returned: %v", c.label, err)
		}
	case errors.Is(err, errCombinationTask):
	case hasDeadline && (errors.Is(err, executor.ErrFull) || errors.Is(err, context.DeadlineExceeded)): // shed, or just expired
	case mayReject && (errors.Is(err, executor.ErrFull) || errors.Is(err, executor.ErrDropped)):
	case r.isClosed.Load() && errors.Is(err, executor.ErrClosed):
	case r.isStopped.Load() && (errors.Is(err, executor.ErrDropped) || errors.Is(err, context.Canceled)):
	default:
		r.reportViolation("errors", "%q returned: %v", c.label, err)
	}
}

func (r *combinationRun) checkFinalState() {
	stats := r.pool.Stats()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checkStatsLocked(stats)
	if stats.Submitted != stats.Rejected+stats.Dropped+stats.Succeeded+stats.Failed {
		r.reportViolationLocked("accounting", "tasks are unfinished after Close: %+v", stats)
	}
	for label, c := range r.counts {
		if c.call.hasCallback && (c.droppedCallbackCount != c.droppedCount || c.finishedCallbackCount != c.finishedCount) {
			r.reportViolationLocked("callbacks", "%q has had %d and %d callbacks for %d dropped and %d finished tasks",
				label, c.droppedCallbackCount, c.finishedCallbackCount, c.droppedCount, c.finishedCount)
		}
	}
	startedByKey := make([][]*combinationTask, len(r.keyLimits))
	for _, c := range r.calls {
		for _, task := range c.tasks {
			if c.key >= 0 && task.startSequence != 0 {
				startedByKey[c.key] = append(startedByKey[c.key], task)
			}
		}
	}
	for key, tasks := range startedByKey {
		r.checkKeyOrderLocked(tasks, r.keyLimits[key])
	}
}

func (r *combinationRun) checkKeyOrderLocked(tasks []*combinationTask, limit int) {
	for _, a := range tasks {
		for _, b := range tasks {
			// A delayed task joins its key when it is due, and not when it is accepted.
			wasAcceptedFirst := a.acceptSequence != 0 && a.acceptSequence < b.submitSequence && !a.call.kind.isDelayed
			isFirst := wasAcceptedFirst || a.call == b.call && a.index < b.index
			// Tasks that get permits in the same instant may reach their functions in any order.
			hasStartedLater := a.startTime.After(b.startTime) || limit == 1 && a.startSequence > b.startSequence
			if isFirst && hasStartedLater {
				r.reportViolationLocked("key order", "task %d of %q has overtaken task %d of %q", b.index, b.call.label, a.index, a.call.label)
			}
		}
	}
}

func (r *combinationRun) checkNoError(err error) {
	if err != nil {
		r.reportViolation("errors", "unexpected error: %v", err)
	}
}

func (r *combinationRun) reportViolation(property, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reportViolationLocked(property, format, args...)
}

// reportViolationLocked fails the test, with only the first violation of each property.
func (r *combinationRun) reportViolationLocked(property, format string, args ...any) {
	if !r.violated[property] {
		r.violated[property] = true
		r.t.Errorf("[%s] at %v: %s", property, time.Since(r.startTime), fmt.Sprintf(format, args...))
	}
}
