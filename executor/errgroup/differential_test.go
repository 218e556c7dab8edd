package errgroup_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	original "golang.org/x/sync/errgroup"

	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/internal/logtest"
)

type group interface {
	Go(func() error)
	TryGo(func() error) bool
	SetLimit(int)
	Wait() error
}

// A groupFactory returns a group with a context derived from parent or, if parent is nil, a
// zero group.
type groupFactory func(parent context.Context) (group, context.Context)

func newGroupFactory[G any, P interface {
	*G
	group
}](withContext func(context.Context) (P, context.Context)) groupFactory {
	return func(parent context.Context) (group, context.Context) {
		if parent == nil {
			return P(new(G)), context.Background()
		}
		return withContext(parent)
	}
}

// A programRun is one run of a random program, inside a bubble. Its driver acts on whole
// seconds, and each function ends at a unique nanosecond, so the history is deterministic.
type programRun struct {
	rng   *rand.Rand // the driver's
	start time.Time
	group group
	ctx   context.Context

	mu       sync.Mutex
	history  []string
	started  uint64
	failures []string // own errors in the order returned, and Goexits
}

func (p *programRun) record(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.history = append(p.history, fmt.Sprintf("%v: ", time.Since(p.start))+fmt.Sprintf(format, args...))
}

func (p *programRun) recordFailure(description string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures = append(p.failures, description)
}

// sleepUntil sleeps until offset into the nth second from now.
func (p *programRun) sleepUntil(n int, offset time.Duration) {
	now := time.Since(p.start)
	time.Sleep(now.Truncate(time.Second) + time.Duration(n)*time.Second + offset - now)
}

// newFunction returns a random function. IDs are positive and distinct.
func (p *programRun) newFunction(id int) func() error {
	seconds, resultKind := p.rng.IntN(5), p.rng.IntN(9)
	var child func() error
	if id < 1000 && p.rng.IntN(4) == 0 {
		child = p.newFunction(id + 1000)
	}
	return func() error {
		p.mu.Lock()
		p.started++
		p.mu.Unlock()
		p.record("%d starts, cause %v", id, context.Cause(p.ctx))
		if seconds > 0 {
			p.sleepUntil(seconds, time.Duration(id))
			if child != nil {
				p.record("%d calls TryGo for a child: %v", id, p.group.TryGo(child))
			}
		}
		p.sleepUntil(1, time.Duration(id)+time.Millisecond)
		p.record("%d ends, cause %v", id, context.Cause(p.ctx))
		switch resultKind {
		case 0, 1:
			err := fmt.Errorf("error %d", id)
			p.recordFailure(err.Error())
			return err
		case 2:
			return p.ctx.Err()
		case 3:
			return context.Cause(p.ctx)
		case 4:
			p.recordFailure(goexitMessage)
			runtime.Goexit()
		}
		return nil
	}
}

func (p *programRun) setLimit(n int) {
	synctest.Wait() // orders the call after functions that have ended
	defer func() { p.record("SetLimit(%d) panics: %t", n, recover() != nil) }()
	p.group.SetLimit(n)
}

// run executes the program for seed, and returns the error of the last Wait.
func (p *programRun) run(seed uint64, newGroup groupFactory) error {
	p.rng, p.start = rand.New(rand.NewPCG(seed, 0)), time.Now()
	parent, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	switch p.rng.IntN(4) {
	case 0:
		parent = nil
	case 1:
		var stop func()
		parent, stop = context.WithTimeout(parent, 6500*time.Millisecond)
		defer stop()
	}
	p.group, p.ctx = newGroup(parent)
	limit := p.rng.IntN(5) - 1
	p.setLimit(limit)

	for id := range p.rng.IntN(20) {
		switch op := p.rng.IntN(20); {
		case op < 10 && limit != 0:
			p.group.Go(p.newFunction(id + 1))
			p.record("Go returns")
		case op < 16:
			p.record("TryGo returns %v", p.group.TryGo(p.newFunction(id+1)))
		case op == 16:
			cancel(errors.New("the caller canceled"))
		case op == 17 && limit > 0: // panics if any function is running
			p.setLimit(limit)
		case op == 18:
			p.record("Wait returns %v", p.group.Wait())
			limit = p.rng.IntN(5) - 1
			p.setLimit(limit)
		}
		synctest.Wait()
		if p.rng.IntN(2) == 0 {
			p.sleepUntil(1, 0)
		}
	}
	err := p.group.Wait()
	p.record("Wait returns %v, error %v, cause %v", err, p.ctx.Err(), context.Cause(p.ctx))
	slices.Sort(p.history) // the order of simultaneous events is not deterministic
	return err
}

func TestGroup_RandomProgramsMatchOriginal(t *testing.T) {
	logtest.Default(t)
	var totalLost int
	for seed := range uint64(500) {
		synctest.Test(t, func(t *testing.T) {
			var expected, unobserved, observed programRun
			firstErr := expected.run(seed, newGroupFactory(original.WithContext))
			_ = unobserved.run(seed, newGroupFactory(errgroup.WithContext))
			recorder, stop := startObserving(t)
			_ = observed.run(seed, newGroupFactory(errgroup.WithContext))
			stop()

			for name, got := range map[string]*programRun{"unobserved": &unobserved, "observed": &observed} {
				if !slices.Equal(got.history, expected.history) {
					t.Fatalf("seed %d, %s:\n got %q\nexpected %q", seed, name, got.history, expected.history)
				}
			}
			expectedLost := slices.DeleteFunc(expected.failures, func(s string) bool { return firstErr != nil && s == firstErr.Error() })
			if got := recorder.getMessages(); !slices.Equal(got, expectedLost) {
				t.Fatalf("seed %d: lost %q, expected %q", seed, got, expectedLost)
			}
			if s := recorder.pool.Stats(); s.Submitted-s.Rejected != expected.started || s.Succeeded+s.Failed != expected.started {
				t.Fatalf("seed %d: %d functions ran, but Stats = %+v", seed, expected.started, s)
			}
			totalLost += len(expectedLost)
		})
	}
	if totalLost < 100 {
		t.Errorf("the programs lost %d errors, expected at least 100", totalLost)
	}
}

func TestGroup_HasMethodsOfOriginal(t *testing.T) {
	listMethods := func(g group) (list []string) {
		for method, value := range reflect.ValueOf(g).Methods() {
			list = append(list, method.Name+" "+value.Type().String())
		}
		return list
	}
	for _, expected := range listMethods(new(original.Group)) {
		if got := listMethods(new(errgroup.Group)); !slices.Contains(got, expected) {
			t.Errorf("the methods %q do not include %q", got, expected)
		}
	}
}
