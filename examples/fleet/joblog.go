package main

import (
	"fmt"
	"sync"
	"time"
)

// A record is one line of a worker's output.
type record struct {
	Event event
	Job   int
	Trace string // the id of the trace that the task ran in
	Time  time.Time
}

type event string

const (
	eventReady    event = "ready"    // the process is about to fetch
	eventStarted  event = "started"  // a job has started
	eventFinished event = "finished" // a job has completed
	eventFollowUp event = "followed" // a job's follow-up ran
)

// A jobLog holds what was published and what the workers recorded.
type jobLog struct {
	mu            sync.Mutex
	traces        map[int]string   // the publisher's trace, by job
	records       map[int][]record // by worker
	finishedCount int
}

func (l *jobLog) addPublished(job int, trace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.traces[job] = trace
}

func (l *jobLog) addRecord(worker int, r record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records[worker] = append(l.records[worker], r)
	if r.Event == eventFinished {
		l.finishedCount++
	}
}

// countFinished returns how many runs of jobs have finished so far.
func (l *jobLog) countFinished() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.finishedCount
}

// jobCounts summarizes a jobLog.
type jobCounts struct {
	publishedCount, completedCount       int
	repeatedCount                        int // jobs that were started more than once
	expectedFollowUpCount, followUpCount int
	wrongTraceCount                      int // runs whose trace was not their publisher's
	deadLetterCount                      int
	finishedByWorker                     map[int]int // runs finished
}

func (c jobCounts) countLost() int { return c.publishedCount - c.completedCount }

func (c jobCounts) String() string {
	return fmt.Sprintf("%d published, %d done, %d lost, %d ran twice", c.publishedCount, c.completedCount, c.countLost(), c.repeatedCount)
}

func (l *jobLog) countJobs() jobCounts {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := jobCounts{publishedCount: len(l.traces), finishedByWorker: map[int]int{}}
	runCounts := map[event]map[int]int{eventStarted: {}, eventFinished: {}, eventFollowUp: {}}
	for worker, records := range l.records {
		for _, r := range records {
			runCounts[r.Event][r.Job]++
			if r.Event == eventFinished {
				c.finishedByWorker[worker]++
			} else if r.Trace != l.traces[r.Job] {
				c.wrongTraceCount++
			}
		}
	}
	for job := range l.traces {
		c.completedCount += min(1, runCounts[eventFinished][job])
		c.followUpCount += min(1, runCounts[eventFollowUp][job])
		if runCounts[eventStarted][job] > 1 {
			c.repeatedCount++
		}
		if hasFollowUp(job) {
			c.expectedFollowUpCount++
		}
	}
	return c
}
