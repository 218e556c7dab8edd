package instrument

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/goroutine"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/standalone"
	"github.com/galley/galley/internal/taskoption"
)

// An Observer reports tasks to plugins, as a pool of its name would. Its methods may be
// called from any goroutine. Create one with [NewObserver] for each kind of worker.
type Observer struct {
	core *standalone.Observer
}

var (
	errNoObserver  = errors.New("instrument: the Observer is nil or the zero value; create it with NewObserver")
	errNilContext  = errors.New("the context is nil; use context.Background")
	errNilFunction = errors.New("the task's function is nil")
	errNilChannel  = errors.New("the channel is nil, so the loop would block forever")
)

// NewObserver returns an observer with these plugins. The name labels its metrics, spans
// and log lines. Panics, rejections and stuck tasks are logged even with no plugin.
func NewObserver(name string, plugins ...hooks.Plugin) (*Observer, error) {
	core, err := standalone.NewObserver(name, observe.DefaultSettings(), plugins)
	if err != nil {
		return nil, err
	}
	return &Observer{core}, nil
}

// Close ends the observation and flushes the log. Call it after the workers have returned,
// and before shutting down a tracer provider.
//
// It does not wait. Running tasks are observed to their end, and the plugins then receive
// Terminated. Loops, Channels and RunTask still run tasks, but tasks that start later are not
// reported. Close may be called more than once, and fails only if o is not from [NewObserver].
func (o *Observer) Close() error {
	if err := o.checkCreated(); err != nil {
		return err
	}
	o.core.Close()
	return nil
}

// RunTask calls fn on this goroutine, as a task, and returns its error. The context of
// fn has the values and the cancellation of ctx. If ctx is done, fn is still called.
//
// If ctx has pprof labels, the caller has those afterwards, as it does after [executor.Invoke].
func (o *Observer) RunTask(ctx context.Context, fn executor.Task, opts ...executor.TaskOption) error {
	options, err := o.parseArguments(ctx, opts)
	if err != nil {
		return err
	}
	if fn == nil {
		return o.core.WrapError(errNilFunction)
	}
	defer goroutine.SetLabelsIfAny(ctx)
	return o.core.Call(ctx, fn, options)
}

// RangeChannel returns an iterator that receives from jobs, and makes each iteration a task.
// Its context has the values and the cancellation of ctx. As a range over jobs does, the
// loop ends when jobs is closed and empty, and not when ctx is done. If ctx has pprof
// labels, the caller has those after the loop.
//
// Any number of loops may use the iterator, and each is a worker while it runs. RangeChannel
// panics if ctx or jobs is nil, or if an option does not apply.
func (o *Observer) RangeChannel[T any](ctx context.Context, jobs <-chan T, opts ...executor.TaskOption) iter.Seq2[context.Context, T] {
	options, err := o.parseArguments(ctx, opts)
	if err != nil {
		panic(err)
	}
	if jobs == nil {
		panic(o.core.WrapError(errNilChannel))
	}
	return func(yield func(context.Context, T) bool) {
		defer goroutine.SetLabelsIfAny(ctx)
		o.core.Range(ctx, jobs, options, yield)
	}
}

// RecordError marks the current iteration, or call of [Observer.RunTask], as failed with err.
// The error counts as handled, so it is not reported as lost. ctx is that task's context or
// is derived from it. A pool's task returns its error instead.
//
// Only a task's first error is kept, and one that its function returns takes precedence.
// RecordError does nothing if err is nil, if the task has ended, or if ctx is not a task context, so
// code that calls it also works unobserved. It panics if ctx is nil.
func RecordError(ctx context.Context, err error) {
	if ctx == nil {
		panic(fmt.Errorf("instrument: RecordError: %w", errNilContext))
	}
	if err != nil {
		standalone.RecordError(ctx, err)
	}
}

func (o *Observer) checkCreated() error {
	if o == nil || o.core == nil {
		return errNoObserver
	}
	return nil
}

func (o *Observer) checkContext(ctx context.Context) error {
	if err := o.checkCreated(); err != nil {
		return err
	}
	if ctx == nil {
		return o.core.WrapError(errNilContext)
	}
	return nil
}

func (o *Observer) parseArguments(ctx context.Context, opts []executor.TaskOption) (standalone.Options, error) {
	if err := o.checkContext(ctx); err != nil {
		return standalone.Options{}, err
	}
	return o.parseOptions(opts)
}

func (o *Observer) parseOptions(opts []executor.TaskOption) (options standalone.Options, _ error) {
	for _, opt := range opts {
		switch value := taskoption.Unwrap(opt); value.Kind {
		case "":
		case taskoption.Named:
			options.Name = cmp.Or(value.Text, options.Name)
		case taskoption.Timeout:
			options.Timeout = cmp.Or(value.Delay, -1)
		default:
			return options, o.core.WrapError(fmt.Errorf(
				"the option %s needs a pool; an observer does not schedule tasks, and takes only Named and Timeout", value.Kind))
		}
	}
	return options, nil
}
