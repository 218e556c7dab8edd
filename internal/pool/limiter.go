package pool

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/pprof"
	"time"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/scheduler"
)

// requestTokensLocked asks for the tokens that the scheduler needs, and stops asking
// for those that it no longer does. A request is one call of a limiter's Wait, and a
// limiter has one at a time.
func (p *Pool) requestTokensLocked() {
	for _, q := range p.scheduler.TakeChangedLimiters() {
		switch {
		case q.NeedsToken() && q.CancelRequest == nil:
			ctx, cancel := context.WithCancel(context.Background())
			q.CancelRequest = cancel
			p.mu.GoLocked(func() { p.acquireToken(ctx, q) })
		case !q.NeedsToken() && q.CancelRequest != nil:
			endRequestLocked(q)
		}
	}
}

func endRequestLocked(q *scheduler.LimiterQueue[task]) {
	q.CancelRequest()
	q.CancelRequest = nil
}

// acquireToken delivers the result of the limiter's Wait, even if that panics.
func (p *Pool) acquireToken(ctx context.Context, q *scheduler.LimiterQueue[task]) {
	pprof.SetGoroutineLabels(ctx) // not those of the goroutine that started it
	var err error
	hasReturned := false
	defer func() {
		if !hasReturned {
			err = observe.NewPanicError(recover())
		}
		var failure *dropCause
		if err != nil {
			failure = newDropCause(hooks.ReasonLimiter, fmt.Errorf("its limiter failed: %w", err))
		}
		p.deliverToken(ctx, q, failure)
	}()
	err = errRateRaised
	for errors.Is(err, errRateRaised) {
		err = p.waitAtCurrentRate(ctx, q.Limiter)
	}
	hasReturned = true
}

var errRateRaised = errors.New("the limiter's rate has been raised")

// waitAtCurrentRate calls limiter.Wait, but returns errRateRaised if the rate more than
// doubles meanwhile. A Wait of package rate sleeps for the time that it computed at the
// start, which at a rate of zero is forever. A new Wait queues behind the limiter's other
// users, so to restart for each small change could starve it.
func (p *Pool) waitAtCurrentRate(ctx context.Context, limiter scheduler.Limiter) error {
	const pollInterval = time.Second
	getRate := findRateMethod(limiter)
	if getRate == nil {
		return limiter.Wait(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	minRate := getRate() // which may have fallen by the time that Wait reads it
	poll := func() {
		for ticks := time.Tick(pollInterval); ctx.Err() == nil; {
			rate := getRate()
			if rate/2 > minRate {
				cancel(errRateRaised)
			}
			minRate = min(minRate, rate)
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	}
	defer time.AfterFunc(pollInterval, func() { p.observer.Hooks.CallGuarded("Limit", poll) }).Stop()
	err := limiter.Wait(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errRateRaised) {
		return errRateRaised
	}
	return err
}

// findRateMethod returns limiter's Limit method, or nil. Its result is a type of package
// rate, so no interface can describe it without importing that.
func findRateMethod(limiter scheduler.Limiter) func() float64 {
	method := reflect.ValueOf(limiter).MethodByName("Limit")
	if !method.IsValid() {
		return nil
	}
	if t := method.Type(); t.NumIn() != 0 || t.NumOut() != 1 || t.Out(0).Kind() != reflect.Float64 {
		return nil
	}
	return func() float64 { return method.Call(nil)[0].Float() }
}

func (p *Pool) deliverToken(ctx context.Context, q *scheduler.LimiterQueue[task], failure *dropCause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil { // the request has ended
		return
	}
	endRequestLocked(q)
	if failure == nil {
		p.recheckResourceLocked(resourceID{limiter: p.scheduler.GrantToken(q.Limiter)})
	} else if e := p.scheduler.DenyToken(q.Limiter); e != nil {
		p.dropLocked(e.Item, failure)
	}
}
