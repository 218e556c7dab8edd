package executor

import (
	"context"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/taskctx"
)

// Wait waits until no task is queued or running, or returns ctx's error. The pool stays
// open. Wait also waits for retries and for the Dropped hooks, but not for scheduled
// tasks that are not yet due. Called from one of the pool's own tasks, it returns an
// error at once.
func (p *Pool) Wait(ctx context.Context) error {
	if err := p.checkArguments(ctx, false); err != nil {
		return err
	}
	return p.core.Wait(ctx)
}

// Shutdown rejects new tasks and blocked submitters, resumes the pool, and ends every
// series, whose run fails at once if it is in back-off. It then waits for the accepted
// tasks, delayed ones included, and returns nil once the pool has terminated.
//
// A running task may still call [Invoke], [Pool.InvokeTask] and [Submit] and run
// batches, since it needs them to finish. Its calls of Go, Execute, Schedule and Repeat
// are rejected, so that resubmission ends; [Pool.Drain] accepts more.
//
// If ctx is done first, or all remaining tasks are due after its deadline, Shutdown
// reports unread errors, flushes the log, and returns the context's error wrapped with
// the counts of unfinished tasks. Those tasks continue: call Shutdown again to wait
// longer, or [Pool.ShutdownNow] to cancel them. An idle pool terminates even if ctx is
// already done.
//
// Called from one of the pool's own tasks, Shutdown begins the shutdown and returns an
// error.
func (p *Pool) Shutdown(ctx context.Context) error { return p.shutdown(ctx, false) }

// Drain is [Pool.Shutdown] for a pool whose tasks submit further tasks, as in a crawl.
// The pool accepts every call but [Pool.Repeat] from its running tasks, until Shutdown,
// Close or ShutdownNow is called.
func (p *Pool) Drain(ctx context.Context) error { return p.shutdown(ctx, true) }

// Close is [Pool.Shutdown] with no deadline.
func (p *Pool) Close() error { return p.Shutdown(context.Background()) }

func (p *Pool) shutdown(ctx context.Context, drains bool) error {
	if err := p.checkArguments(ctx, false); err != nil {
		return err
	}
	return p.core.Shutdown(ctx, drains)
}

// Terminated returns a channel that is closed when the pool has been shut down,
// every task has ended, and the Terminated hooks have returned.
func (p *Pool) Terminated() <-chan struct{} { return p.core.Observer().Terminated() }

// Unstarted is a task that [Pool.ShutdownNow] removed from the pool.
type Unstarted struct {
	Context context.Context // has the submitter's values, and is never canceled
	Info    hooks.TaskInfo
	Run     Task // the task's function; calling it does not change the future
}

// ShutdownNow rejects new tasks, cancels the contexts of the running ones, and removes
// the rest. A task that has been assigned a worker counts as running. A removed task is
// dropped or, if it was between attempts, fails with its last error. ShutdownNow does
// not wait: see [Pool.Terminated].
//
// It returns the removed tasks, except the runs of a series: first those between
// attempts, then the due ones by arrival, then the delayed ones by due time. So each
// key's tasks are in order. The functions of Invoke and of batches are among them.
// Their callers get an error and return, so running one later may race with its caller.
func (p *Pool) ShutdownNow() []Unstarted {
	var tasks []Unstarted
	p.core.ShutdownNow(func(values context.Context, info hooks.TaskInfo, run Task) {
		tasks = append(tasks, Unstarted{taskctx.WithoutCancel(values), info, run})
	})
	return tasks
}
