package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/galley/galley/hooks"
)

// statsWindow is the sliding window of a senderStatsPlugin. It is short, so that
// results from before a change of settings soon expire.
const statsWindow = 5 * time.Second

// A senderStatsPlugin counts the recent outcomes of each sender's tasks.
type senderStatsPlugin struct {
	mu      sync.Mutex
	results []taskResult // oldest first
}

type taskResult struct {
	timestamp time.Time
	sender    string
	outcome   outcome
	waited    time.Duration // if it finished
}

type outcome int

const (
	finished outcome = iota // it completed, with or without an error
	notRun                  // it was rejected or dropped
	timedOut                // its deadline was exceeded
)

// senderStats is one sender's row in the page's table.
type senderStats struct {
	Sender   string  `json:"sender"`
	Finished int     `json:"finished"`
	Wait     float64 `json:"wait"` // the median of those that finished, in seconds
	NotRun   int     `json:"notRun"`
	TimedOut int     `json:"timedOut"`
}

type senderKey struct{}

func withSender(ctx context.Context, sender string) context.Context {
	return context.WithValue(ctx, senderKey{}, sender)
}

// Attach implements [hooks.Plugin].
func (p *senderStatsPlugin) Attach(hooks.Pool) (hooks.Hooks, error) {
	recordFailure := func(ctx context.Context, _ hooks.TaskInfo, f hooks.Failure) { p.recordResult(ctx, f.Err, 0) }
	return hooks.Hooks{
		AfterExecute: func(ctx context.Context, _ hooks.TaskInfo, r hooks.Result) {
			if r.Outcome != hooks.OutcomeCanceled { // by Shutdown now, which has no column
				p.recordResult(ctx, r.Err, r.Waited)
			}
		},
		Rejected: recordFailure,
		Dropped:  recordFailure,
	}, nil
}

func classifyError(err error) outcome {
	switch {
	case err == nil || errors.Is(err, errSimulated):
		return finished
	case errors.Is(err, context.DeadlineExceeded):
		return timedOut
	default:
		return notRun
	}
}

func (p *senderStatsPlugin) recordResult(ctx context.Context, err error, waited time.Duration) {
	sender, _ := ctx.Value(senderKey{}).(string)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removeExpiredLocked()
	p.results = append(p.results, taskResult{time.Now(), sender, classifyError(err), waited})
}

func (p *senderStatsPlugin) removeExpiredLocked() {
	for len(p.results) > 0 && time.Since(p.results[0].timestamp) >= statsWindow {
		p.results = p.results[1:]
	}
}

func (p *senderStatsPlugin) getStats(sender string) senderStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removeExpiredLocked()
	s := senderStats{Sender: sender}
	var waits []time.Duration
	for _, e := range p.results {
		if e.sender != sender {
			continue
		}
		switch e.outcome {
		case finished:
			waits = append(waits, e.waited)
		case notRun:
			s.NotRun++
		case timedOut:
			s.TimedOut++
		}
	}
	if s.Finished = len(waits); s.Finished > 0 {
		slices.Sort(waits)
		s.Wait = waits[len(waits)/2].Seconds()
	}
	return s
}
