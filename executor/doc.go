// Package executor runs tasks on a bounded pool of goroutines, with the semantics of
// Java's ThreadPoolExecutor and hooks for every event.
//
//	pool, err := executor.New("thumbnails", executor.WithWorkers(4, 4))
//	if err != nil {
//		return err
//	}
//	defer pool.Close()
//	image, err := executor.Invoke(ctx, pool, render)
//
// [Pool.Go] and [Pool.Execute] submit a task without waiting for it. [Submit] returns a
// [Future], and [Invoke] and [Pool.InvokeTask] wait for the result. [Schedule] and
// [Pool.Repeat] run tasks later. [InvokeAll], [InvokeAny], [Group], [Completion] and
// [Map] run batches. [Wrap] provides these calls on existing workers.
//
// [Pool.Tune] changes the settings of a running pool, and a [Config] holds them as
// data.
//
// # Admission
//
// The first rule that applies to a new task decides:
//
//  1. Below core workers, a new worker starts with it.
//  2. An idle worker takes it.
//  3. It takes a free queue slot.
//  4. Below max workers, a new worker starts with it.
//  5. The pool is full, and its [Policy] applies.
//
// Every task has one outcome. It is rejected, and the submit returns an error; or it is
// accepted and then dropped; or it runs, once unless it has [Retry].
//
// # Tasks that run on their caller
//
// If a worker is idle, [Invoke], [Pool.InvokeTask], [InvokeAll], [Group.Wait] and [Map]
// may run an awaited task on the calling goroutine, in that worker's slot, with the
// same limit, hooks and Worker. A [runtime.Goexit] in it ends the caller, and is
// reported as a lost error. [PerTask] or a WorkerStarted hook, other than slogx's,
// disables this.
//
// A goroutine's pprof labels cannot be read. So if such a task's context has labels, of
// its own or from a BeforeExecute hook, the caller then has those of its context.
//
// # Contexts
//
// A task gets the values of its submitter's context. That context's deadline and
// cancellation end only a blocked submit, unless the task is [Attached], as those of
// Invoke, batches and series are. [Future.Cancel], [Series.Stop], [Timeout] and
// [Pool.ShutdownNow] also cancel a task's context.
//
// A task's context stays live after the task returns, so a response body that was
// opened with it can still be read. It ends on return if the task has a Timeout, or is
// attached and has a future, or belongs to InvokeAny. In a group, a Map loop or a
// series it ends with that.
//
// # Failures
//
// A panic or [runtime.Goexit] in a task becomes a [*PanicError]. An error that no
// caller receives is lost. Lost errors, rejections, drops and stuck tasks are logged
// through [log/slog.Default], unless a plugin logs them; see [WithHooks].
//
// # Tasks that use their own pool
//
// A task may submit to its own pool and wait for the result on its own goroutine. Where
// that could deadlock, its submit exceeds the queue's capacity (see [WithQueue]), the
// awaited task runs in its slot on a new goroutine, or one wait in a cycle of keys
// fails (see [Limit]). A deadlock through other pools or among running tasks is only
// logged, as is one through a task's other goroutines once that task is stuck. The pool
// cannot detect a receive from [Future.Done].
//
// # Cost
//
// Every submit takes the pool's one mutex. With no hooks and a background context, Go,
// Execute and a rejection under [Abort] allocate nothing in a steady state, and Submit
// allocates once. A queued task with no options takes 160 bytes, and a delayed one
// about 440.
package executor
