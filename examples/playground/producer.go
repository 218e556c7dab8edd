package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/galley/galley/executor"
)

// maxPending is how many of the user's tasks may wait for the producer.
const maxPending = 100

// A producer submits every task of a session from one goroutine, so a submit that
// blocks (under the policies Block and CallerRuns) delays the arrivals too.
type producer struct {
	pool    *executor.Pool
	tracker *tracker
	wake    chan struct{} // signals that load or pending changed
	callers sync.WaitGroup

	submitCount int // only run uses it

	mu           sync.Mutex
	load         taskConfig
	initialCount int            // how many of the lesson's initial tasks are still to be submitted
	pending      []*trackedTask // the user's tasks, oldest first
	submitting   bool           // one of the user's tasks was removed from pending, and its submit has not returned
}

func newProducer(pool *executor.Pool, tracker *tracker, load taskConfig, initialCount int) *producer {
	return &producer{pool: pool, tracker: tracker, wake: make(chan struct{}, 1), load: load, initialCount: initialCount}
}

func (p *producer) currentLoad() taskConfig {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.load
}

func (p *producer) setLoad(load taskConfig) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.load = load
	p.signalWake()
}

// checkCapacity returns an error if taskCount more tasks would exceed maxPending.
func (p *producer) checkCapacity(taskCount int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pending)+taskCount > maxPending {
		return fmt.Errorf("the producer is blocked, and at most %d of your tasks may wait for it", maxPending)
	}
	return nil
}

// enqueueTasks adds a submission with a task of each name. A task with an empty name gets a generated one.
func (p *producer) enqueueTasks(label string, names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.tracker.addSubmission(label)
	for _, name := range names {
		p.pending = append(p.pending, p.tracker.addTask(s, name))
	}
	p.signalWake()
}

// countUnsubmitted counts the tasks of the user whose submit has not returned.
func (p *producer) countUnsubmitted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.submitting {
		return len(p.pending) + 1
	}
	return len(p.pending)
}

// stopArrivals ends the periodic arrivals and the lesson's initial tasks. The user's
// pending tasks are still submitted, so that each has a result and is in the pool's totals.
func (p *producer) stopArrivals() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.load.Rate, p.initialCount = 0, 0
	p.signalWake()
}

func (p *producer) signalWake() {
	select {
	case p.wake <- struct{}{}:
	default: // a signal is pending already
	}
}

// run submits tasks until ctx is done, and one task of initial per interval.
// The user's tasks have priority. Arrivals are skipped while a submit blocks.
func (p *producer) run(ctx context.Context, initial *submission, interval time.Duration) {
	defer p.callers.Wait()
	var arrivals <-chan time.Time
	initialTicks, rate := time.Tick(interval), 0
	for ctx.Err() == nil {
		if task := p.dequeuePendingTask(); task != nil {
			p.submit(ctx, task)
			continue
		}
		if newRate := p.currentLoad().Rate; newRate != rate {
			rate, arrivals = newRate, nil
			if rate > 0 {
				arrivals = time.Tick(time.Second / time.Duration(rate))
			}
		}
		select {
		case <-ctx.Done():
		case <-p.wake:
		case <-arrivals:
			p.submit(ctx, nil)
		case <-initialTicks:
			if p.consumeInitialTask() {
				p.submit(ctx, p.tracker.addTask(initial, ""))
			} else {
				initialTicks = nil
			}
		}
	}
}

// dequeuePendingTask removes the oldest pending task, or returns nil.
func (p *producer) dequeuePendingTask() *trackedTask {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.submitting = len(p.pending) > 0
	if !p.submitting {
		return nil
	}
	task := p.pending[0]
	p.pending = p.pending[1:]
	return task
}

func (p *producer) consumeInitialTask() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.initialCount == 0 {
		return false
	}
	p.initialCount--
	return true
}

// submit deliberately checks no error and, unless the task has a deadline, reads
// no future. The view shows that the pool reports every failure regardless.
// task is nil for a periodic arrival.
func (p *producer) submit(ctx context.Context, task *trackedTask) {
	p.submitCount++
	load := p.currentLoad()
	senders := load.listSenders()
	sender := senders[0]
	if p.submitCount%10 == 0 {
		sender = senders[len(senders)-1]
	}
	name := fmt.Sprintf("%s %d", sender, p.submitCount)
	if task != nil {
		ctx, name = p.tracker.beginSubmit(ctx, task, name)
		defer p.tracker.advanceStatus(ctx, statusQueued)
	}
	ctx = withSender(ctx, sender)
	opts := append(load.buildTaskOptions(sender), executor.Named(name))
	if load.Deadline == 0 {
		_, _ = executor.Submit(ctx, p.pool, load.runTask, opts...)
		return
	}

	// A deadline simulates a caller that waits that long for the result.
	callCtx, cancel := context.WithTimeout(ctx, time.Duration(load.Deadline)*time.Millisecond)
	future, err := executor.Submit(callCtx, p.pool, load.runTask, opts...)
	if err != nil {
		cancel()
		return
	}
	p.callers.Go(func() {
		defer cancel()
		_, _ = future.Get(ctx)
	})
}

var errSimulated = errors.New("simulated failure")

// runTask is the function of every task.
func (c taskConfig) runTask(ctx context.Context) (struct{}, error) {
	err := sleep(ctx, time.Duration(c.Duration)*time.Millisecond)
	if err == nil && rand.N(100) < c.Failures {
		err = errSimulated
	}
	return struct{}{}, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
