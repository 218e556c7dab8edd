package conformance

import (
	"context"
	"slices"

	"github.com/galley/galley/executor"
)

// A combinationKind is an API that submits the tasks of a call, and optionally waits for them.
type combinationKind struct {
	name string
	// run makes the call, and returns its errors.
	run func(ctx context.Context, r *combinationRun, c *combinationCall) []error

	hasNoOptions bool
	needsTimeout bool
	isDelayed    bool
	isBatch      bool // so it waits for a queue slot under every policy

	// These specify which outcome of a task cancels the call's other tasks.
	isCanceledByFailure, isCanceledBySuccess bool
}

var combinationKinds = []*combinationKind{
	{name: "Go", run: callCombinationGo, hasNoOptions: true},
	{name: "Execute", run: callCombinationExecute},
	{name: "Submit and Get", run: callCombinationSubmit},
	{name: "Submit and Get with a deadline", run: callCombinationSubmit, needsTimeout: true},
	{name: "Schedule and Get", run: callCombinationSubmit, isDelayed: true},
	{name: "Invoke", run: callCombinationInvoke},
	{name: "InvokeTask", run: callCombinationInvokeTask},
	{name: "Group", run: callCombinationGroup, isBatch: true, isCanceledByFailure: true},
	{name: "InvokeAll", run: callCombinationInvokeAll, isBatch: true},
	{name: "InvokeAny", run: callCombinationInvokeAny, isBatch: true, isCanceledBySuccess: true},
	{name: "Map", run: callCombinationMap, isBatch: true},
	{name: "Completion", run: callCombinationCompletion, isBatch: true},
}

func callCombinationGo(_ context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	for _, task := range c.tasks {
		r.markSubmitted(task)
		errs = append(errs, r.pool.Go(func() { r.checkNoError(r.runAttempt(context.Background(), task)) }))
	}
	return errs
}

func callCombinationExecute(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	for _, task := range c.tasks {
		r.markSubmitted(task)
		errs = append(errs, r.pool.Execute(ctx, r.makeTask(task), r.makeOptions(c)...))
		r.markAccepted(task)
	}
	return errs
}

func callCombinationSubmit(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	var futures []*executor.Future[int]
	for _, task := range c.tasks {
		r.markSubmitted(task)
		var f *executor.Future[int]
		var err error
		if c.kind.isDelayed {
			f, err = executor.Schedule(ctx, r.pool, c.delay, r.makeFunction(task), r.makeOptions(c)...)
		} else {
			f, err = executor.Submit(ctx, r.pool, r.makeFunction(task), r.makeOptions(c)...)
		}
		r.markAccepted(task)
		errs = append(errs, err)
		if err == nil {
			futures = append(futures, f)
		}
	}
	for _, f := range slices.Backward(futures) { // so that a task of a key has others ahead of it
		_, err := f.Get(ctx)
		errs = append(errs, err)
	}
	return errs
}

func callCombinationInvoke(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	for _, task := range c.tasks {
		r.markSubmitted(task)
		_, err := executor.Invoke(ctx, r.pool, r.makeFunction(task), r.makeOptions(c)...)
		errs = append(errs, err)
	}
	return errs
}

func callCombinationInvokeTask(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	for _, task := range c.tasks {
		r.markSubmitted(task)
		errs = append(errs, r.pool.InvokeTask(ctx, r.makeTask(task), r.makeOptions(c)...))
	}
	return errs
}

func callCombinationGroup(ctx context.Context, r *combinationRun, c *combinationCall) []error {
	g := executor.NewGroup(ctx, r.pool)
	for _, task := range c.tasks {
		r.markSubmitted(task)
		g.Go(r.makeTask(task), r.makeOptions(c)...)
		r.markAccepted(task)
	}
	return []error{g.Wait()}
}

func callCombinationInvokeAll(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	results, _ := executor.InvokeAll(ctx, r.pool, r.markAllSubmitted(c), r.makeOptions(c)...) // its error joins those of the results
	for _, result := range results {
		errs = append(errs, result.Err)
	}
	return errs
}

func callCombinationInvokeAny(ctx context.Context, r *combinationRun, c *combinationCall) []error {
	_, err := executor.InvokeAny(ctx, r.pool, r.markAllSubmitted(c), r.makeOptions(c)...)
	return []error{err}
}

func callCombinationMap(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	items := func(yield func(*combinationTask) bool) {
		for _, task := range c.tasks {
			r.markSubmitted(task)
			if !yield(task) {
				return
			}
		}
	}
	run := func(ctx context.Context, task *combinationTask) (int, error) { return 0, r.runAttempt(ctx, task) }
	for _, err := range executor.Map(ctx, r.pool, items, run, r.makeOptions(c)...) {
		errs = append(errs, err)
	}
	return errs
}

func callCombinationCompletion(ctx context.Context, r *combinationRun, c *combinationCall) (errs []error) {
	completion := executor.NewCompletion[int](ctx, r.pool)
	for _, task := range c.tasks {
		r.markSubmitted(task)
		_, err := completion.Submit(r.makeFunction(task), r.makeOptions(c)...)
		r.markAccepted(task)
		errs = append(errs, err)
	}
	for f := range completion.All() {
		_, err := f.Get(ctx)
		errs = append(errs, err)
	}
	return errs
}
