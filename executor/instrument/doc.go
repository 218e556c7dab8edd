// Package instrument observes goroutines that the program starts and limits itself.
//
// One changed line makes each iteration of a worker loop a task:
//
//	for ctx, job := range observer.RangeChannel(ctx, jobs) { // was: for job := range jobs {
//
// Plugins then report what they would for a pool: a span for each item, run times, busy
// and idle workers, the queue's length, stuck tasks with their stacks, and panics.
// [RecordError] marks an iteration as failed.
//
// A [Channel] replaces the Go channel. It also carries each sender's trace to the worker,
// and shows waits and rejections. [Observer.RunTask] is for all other code, such as a go
// statement behind a semaphore.
//
// # Behaviour
//
// An observer starts no worker, limits nothing and loses no item. In a loop's body,
// continue, break and return work as before, and end the task as a success. A panic or a
// [runtime.Goexit] is reported as a lost error, and then propagates with its value and stack.
//
// # Options
//
// A task is named by [executor.Named], or else after its function or the function that
// has its loop. [executor.Timeout] gives each task a context with that timeout. A task is
// stuck after five minutes, or ten seconds after its timeout. Every other option needs a
// pool, and is an error.
//
// # Misuse
//
// A function that returns an error returns one for an invalid argument. The others
// panic with that error when they are called, before any item is received.
//
// # Workers and queue
//
// Each running loop is a worker, and core is their number. A task of RunTask is inline, and
// adds to max while it runs. The queue is the observer's Channels and the Go channels that its
// loops receive from. Until it has had a loop or a Channel, an observer is a wrapped pool, which
// has no worker metrics. A loop that outlives the observer causes no WorkerStopped call.
//
// Sends on a Go channel are not observable. Its tasks have a wait of zero, and its items count
// as submitted once they are received or [hooks.Stats] has counted them in the channel. So
// Submitted exceeds the sum of the other counts by the items that were counted there, and then
// received outside an observed loop.
//
// In a [testing/synctest] bubble, create and close the observer inside the bubble.
package instrument
