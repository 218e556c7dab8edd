package main

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"unicode/utf8"
)

// runAction runs the named action. An action that fails has no side effects.
func (p *playground) runAction(action string, form url.Values) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply, err := p.prepareActionLocked(action, form)
	if err != nil {
		return err
	}
	return apply()
}

// validateAction returns the error that runAction would return, without side effects.
func (p *playground) validateAction(action string, form url.Values) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.prepareActionLocked(action, form)
	return err
}

// prepareActionLocked validates an action, and returns the function that applies it.
func (p *playground) prepareActionLocked(action string, form url.Values) (apply func() error, err error) {
	s := p.session
	switch action {
	case "tune":
		return s.prepareTune(form)
	case "task":
		name := form.Get("name")
		if utf8.RuneCountInString(name) > maxNameLength {
			return nil, fmt.Errorf("a task's name has at most %d characters", maxNameLength)
		}
		return s.prepareSubmission("", []string{name})
	case "burst":
		return s.prepareSubmission(fmt.Sprintf("Burst of %d", burstSize), make([]string, burstSize))
	case "shutdown", "shutdown-now":
		return func() error {
			s.shutdown(action == "shutdown-now")
			return nil
		}, nil
	case "reset":
		return func() error { return p.startSessionLocked(defaultLesson) }, nil
	case "lesson":
		id := form.Get("id")
		i := slices.IndexFunc(lessons, func(l lesson) bool { return l.ID == id })
		if i < 0 {
			return nil, fmt.Errorf("there is no lesson named %q", id)
		}
		return func() error { return p.startSessionLocked(lessons[i]) }, nil
	default:
		return nil, fmt.Errorf("there is no action named %q", action)
	}
}

func (s *session) prepareTune(form url.Values) (apply func() error, err error) {
	c, err := s.getConfig().applyForm(form)
	if err != nil {
		return nil, err
	}
	if s.closed && c.poolConfig != s.settings {
		return nil, errors.New("the pool is shut down; press Reset for a new one")
	}
	return func() error { return s.tune(c) }, nil
}

func (s *session) prepareSubmission(label string, names []string) (apply func() error, err error) {
	if err := s.producer.checkCapacity(len(names)); err != nil {
		return nil, err
	}
	return func() error {
		s.enqueueTasks(label, names)
		return nil
	}, nil
}

func (p *playground) startSessionLocked(l lesson) error {
	s, err := newSession(l)
	if err != nil {
		return err
	}
	p.session.stop()
	p.session = s
	return nil
}
