package main

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"
)

// A session is one pool with its view and its producer, from the start of a lesson
// to the start of the next. Its methods are called one at a time.
type session struct {
	id          string // differs from every other session's, also after a restart
	lesson      lesson
	pool        *executor.Pool
	view        *inspect.View
	senderStats *senderStatsPlugin
	tracker     *tracker
	producer    *producer

	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	settings     poolConfig
	variantIndex int  // in lesson.variants, or noVariant
	closed       bool // a shutdown has been requested
}

// noVariant is the variantIndex of a session whose state the user has changed so that
// it matches no variant. Only a new session resets it.
const noVariant = -1

func newSession(l lesson) (*session, error) {
	c := l.variants[0].config
	view, senderStats, tracker := inspect.New(inspect.WithErrorText()), new(senderStatsPlugin), new(tracker)
	pool, err := executor.New("playground", append(c.buildPoolOptions(),
		executor.WithUnreadAfter(3*time.Second),
		executor.WithStuckAfter(30*time.Second),
		executor.WithHooks(view, senderStats, tracker),
	)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &session{
		id:          rand.Text(),
		lesson:      l,
		pool:        pool,
		view:        view,
		senderStats: senderStats,
		tracker:     tracker,
		producer:    newProducer(pool, tracker, c.taskConfig, l.initial.count),
		cancel:      cancel,
		settings:    c.poolConfig,
	}
	initial := tracker.addSubmission("Initial tasks")
	s.goroutines.Go(func() { s.producer.run(ctx, initial, l.initial.interval) })
	return s, nil
}

// stop ends the session, and returns when all of its goroutines have exited.
func (s *session) stop() {
	s.cancel() // the tasks are attached, so they end too, and without an error in the log
	s.goroutines.Wait()
	s.closePool()
}

func (s *session) closePool() {
	_ = s.pool.Close() // fails only when a task calls it
}

func (s *session) getConfig() config {
	return config{s.settings, s.producer.currentLoad()}
}

// tune applies c to the pool and the producer.
func (s *session) tune(c config) error {
	if c.poolConfig != s.settings {
		if err := s.pool.Tune(c.buildPoolOptions()...); err != nil {
			return err
		}
		s.settings = c.poolConfig
	}
	s.producer.setLoad(c.taskConfig)
	if s.variantIndex != noVariant {
		s.variantIndex = slices.IndexFunc(s.lesson.variants, func(variant variant) bool { return variant.config == c }) // or noVariant
	}
	return nil
}

// enqueueTasks queues a task for each name in the producer.
func (s *session) enqueueTasks(label string, names []string) {
	s.producer.enqueueTasks(label, names)
	s.variantIndex = noVariant
}

// shutdown begins to shut the pool down. It stops the arrivals first, whose
// rejected tasks would otherwise evict the events of the accepted ones.
func (s *session) shutdown(isImmediate bool) {
	s.producer.stopArrivals()
	if isImmediate {
		s.pool.ShutdownNow()
	} else if !s.closed {
		s.goroutines.Go(s.closePool)
	}
	s.variantIndex, s.closed = noVariant, true
}
