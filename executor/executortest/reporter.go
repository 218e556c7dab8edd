package executortest

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/sanitize"
)

const (
	drainTimeout  = 10 * time.Second
	cancelTimeout = time.Second // for the unfinished tasks to return after cancellation

	maxListedCount  = 10      // of the unfinished tasks in each state
	maxErrorLength  = 4 << 10 // in bytes
	maxStacksLength = 8 << 20 // of all goroutines together, in bytes
)

// A reporter fails a test for the failures of one pool.
type reporter struct {
	mu             sync.Mutex
	t              testing.TB // nil once the cleanup has reported, since a test that has ended must not be used
	reportedPanics map[*hooks.PanicError]bool
}

func newReporter(t testing.TB) *reporter {
	return &reporter{t: t, reportedPanics: map[*hooks.PanicError]bool{}}
}

func (r *reporter) getHooks() hooks.Hooks {
	return hooks.Hooks{
		AfterExecute: func(_ context.Context, task hooks.TaskInfo, result hooks.Result) {
			if result.Outcome == hooks.OutcomePanic {
				r.reportError(task, "did not return", result.Err)
			}
		},
		Lost: func(_ context.Context, task hooks.TaskInfo, failure hooks.Failure) {
			if failure.Reason != hooks.ReasonShadowed {
				r.reportError(task, fmt.Sprintf("has a lost error (%s)", failure.Reason), failure.Err)
			}
		},
	}
}

// reportError reports a panic only once, although it may then be lost too.
func (r *reporter) reportError(task hooks.TaskInfo, event string, err error) {
	message := fmt.Sprintf("executortest: task %s %s: %s", describeTask(task), event, sanitize.Error(err, maxErrorLength))
	panicErr, isPanic := err.(*hooks.PanicError) //nolint:errorlint // the task's own panic is never wrapped
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.t == nil || r.reportedPanics[panicErr] {
		return
	}
	if isPanic && panicErr != nil {
		r.reportedPanics[panicErr] = true
		message += "\n" + string(panicErr.Stack)
	}
	r.t.Error(message)
}

// closePool drains pool, and reports and cancels the tasks that do not finish.
func (r *reporter) closePool(pool *executor.Pool) {
	t := r.t
	t.Helper()
	// In a synctest bubble, the extra nanosecond lets the timers that are due at drainTimeout
	// fire, and their tasks return, before the deadline. Timers of one instant have no order.
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout+time.Nanosecond)
	defer cancel()
	err := pool.Drain(ctx)
	r.mu.Lock()
	r.t = nil
	r.mu.Unlock()
	if !errors.Is(err, context.DeadlineExceeded) {
		return
	}

	// Drain returns before the timeout if all tasks are due after it. Otherwise some task is
	// unfinished, though a snapshot does not list a dropped one whose OnComplete is running.
	if report := describeUnfinished(pool.Snapshot(maxListedCount)); report != "" || ctx.Err() != nil {
		t.Errorf("executortest: tasks did not finish within %v of the end of the test: %v\n%s", drainTimeout, err, report)
	}
	pool.ShutdownNow()
	select {
	case <-pool.Terminated():
	case <-time.After(cancelTimeout):
	}
}

// describeUnfinished leaves out the tasks that are not yet due for their first attempt.
func describeUnfinished(snapshot hooks.Snapshot) string {
	var report strings.Builder
	for _, running := range snapshot.Running {
		fmt.Fprintf(&report, "task %s has been running for %v\n", describeTask(running.Task), running.Age.Round(time.Millisecond))
	}
	for _, waiting := range slices.Concat(snapshot.Queued, snapshot.Backoff) {
		fmt.Fprintf(&report, "task %s has been waiting for %v (%s)\n", describeTask(waiting.Task), waiting.Age.Round(time.Millisecond), waiting.WaitsFor)
	}
	for _, stack := range findStacks(snapshot.Running) {
		fmt.Fprintf(&report, "\n%s\n", stack)
	}
	return report.String()
}

// findStacks returns the stacks of the goroutines that are in the function of one of tasks.
func findStacks(tasks []hooks.TaskAge) []string {
	if len(tasks) == 0 {
		return nil
	}
	buffer := make([]byte, maxStacksLength)
	stacks := strings.Split(string(buffer[:runtime.Stack(buffer, true)]), "\n\n")
	return slices.DeleteFunc(stacks, func(stack string) bool {
		return !slices.ContainsFunc(tasks, func(running hooks.TaskAge) bool {
			function := strings.TrimSuffix(runtime.FuncForPC(running.Task.PC).Name(), "-fm") // a method value's wrapper
			return strings.Contains(stack, "\n"+function+"(")
		})
	})
}

func describeTask(task hooks.TaskInfo) string {
	file, line := task.Source()
	if file == "" {
		return fmt.Sprintf("%q", task.Name())
	}
	return fmt.Sprintf("%q (%s:%d)", task.Name(), path.Base(file), line)
}
