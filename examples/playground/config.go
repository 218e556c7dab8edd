package main

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/galley/galley/executor"
)

// config is the value of every control.
type config struct {
	poolConfig
	taskConfig
}

// poolConfig holds the settings of the pool.
type poolConfig struct {
	Core      int    `json:"core"`
	Max       int    `json:"max"`
	Queue     int    `json:"queue"`
	KeepAlive int    `json:"keepAlive"` // seconds
	Policy    string `json:"policy"`
	Shedding  string `json:"shedding"`
}

// taskConfig describes the tasks that the producer submits.
type taskConfig struct {
	Rate     int    `json:"rate"`     // tasks per second
	Duration int    `json:"duration"` // milliseconds
	Failures int    `json:"failures"` // percent
	Deadline int    `json:"deadline"` // milliseconds; zero is none
	Mix      string `json:"mix"`
	Limit    int    `json:"limit"`    // running tasks of each sender; zero is no limit
	Priority string `json:"priority"` // of the urgent tasks
}

// The choices of Shedding, Mix and Priority.
const (
	on, off                           = "on", "off"
	mixUniform, mixTenants, mixUrgent = "all alike", "noisy and quiet", "bulk and urgent"
	normal, high                      = "normal", "high"
)

// defaults load the pool below its capacity.
var defaults = config{
	poolConfig{Core: 2, Max: 4, Queue: 4, KeepAlive: 5, Policy: string(executor.Abort), Shedding: on},
	taskConfig{Rate: 3, Duration: 900, Mix: mixUniform, Priority: normal},
}

// A control is a bounded integer or an enumeration. It defines the valid values
// for both the page and the server.
type control struct {
	Name, Label string
	Note        string // beside the label: a unit, or what the control applies to

	Min, Max int
	number   func(*config) *int

	Choices []string
	choice  func(*config) *string
}

func newNumberControl(name, label, note string, minValue, maxValue int, field func(*config) *int) control {
	return control{Name: name, Label: label, Note: note, Min: minValue, Max: maxValue, number: field}
}

func newChoiceControl(name, label, note string, choices []string, field func(*config) *string) control {
	return control{Name: name, Label: label, Note: note, Choices: choices, choice: field}
}

var (
	policies = []string{"block", "abort", "caller-runs", "discard", "discard-oldest"}

	poolControls = []control{
		newNumberControl("core", "Core", "", 0, 64, func(c *config) *int { return &c.Core }),
		newNumberControl("max", "Max", "", 1, 64, func(c *config) *int { return &c.Max }),
		newNumberControl("queue", "Queue", "", 0, 10_000, func(c *config) *int { return &c.Queue }),
		newNumberControl("keepAlive", "Keep-alive", "s", 1, 600, func(c *config) *int { return &c.KeepAlive }),
		newChoiceControl("policy", "Policy", "when full", policies, func(c *config) *string { return &c.Policy }),
		newChoiceControl("shedding", "Shedding", "", []string{on, off}, func(c *config) *string { return &c.Shedding }),
	}
	taskControls = []control{
		newNumberControl("rate", "Arrivals", "/s", 0, 1000, func(c *config) *int { return &c.Rate }),
		newNumberControl("duration", "Length", "ms", 0, 60_000, func(c *config) *int { return &c.Duration }),
		newNumberControl("failures", "Failures", "%", 0, 100, func(c *config) *int { return &c.Failures }),
		newNumberControl("deadline", "Deadline", "ms", 0, 60_000, func(c *config) *int { return &c.Deadline }),
		newChoiceControl("mix", "Senders", "", []string{mixUniform, mixTenants, mixUrgent}, func(c *config) *string { return &c.Mix }),
		newNumberControl("limit", "Limit", "each", 0, 64, func(c *config) *int { return &c.Limit }),
		newChoiceControl("priority", "Priority", "of urgent", []string{normal, high}, func(c *config) *string { return &c.Priority }),
	}
	controls = slices.Concat(poolControls, taskControls)
)

func (k control) setValue(c *config, value string) error {
	if k.choice != nil {
		if !slices.Contains(k.Choices, value) {
			return fmt.Errorf("%s must be one of: %s", k.Label, strings.Join(k.Choices, ", "))
		}
		*k.choice(c) = value
		return nil
	}
	n, err := strconv.Atoi(value)
	if err != nil || n < k.Min || n > k.Max {
		return fmt.Errorf("%s must be an integer from %d to %d", k.Label, k.Min, k.Max)
	}
	*k.number(c) = n
	return nil
}

// applyForm returns a copy of c with the values in form.
func (c config) applyForm(form url.Values) (config, error) {
	for _, name := range slices.Sorted(maps.Keys(form)) {
		i := slices.IndexFunc(controls, func(k control) bool { return k.Name == name })
		if i < 0 {
			return c, fmt.Errorf("there is no control named %q", name)
		}
		if err := controls[i].setValue(&c, form.Get(name)); err != nil {
			return c, err
		}
	}
	return c, c.validate()
}

// validate rejects the settings that the pool would reject. Its errors name the
// page's controls, whereas those of the pool name Go options.
func (c poolConfig) validate() error {
	switch {
	case c.Core > c.Max:
		return fmt.Errorf("a Core of %d would be above a Max of %d; change the other one first", c.Core, c.Max)
	case c.Policy == string(executor.DiscardOldest) && c.Queue == 0:
		return errors.New("the Policy discard-oldest needs a Queue of 1 or more")
	}
	return nil
}

func (c poolConfig) buildPoolOptions() []executor.Option {
	return []executor.Option{
		executor.WithWorkers(c.Core, c.Max),
		executor.WithQueue(c.Queue, executor.Policy(c.Policy)),
		executor.WithKeepAlive(time.Duration(c.KeepAlive) * time.Second),
		executor.WithShedding(c.Shedding == on),
	}
}

// listSenders returns the names of the senders. If there are two, the second sends one task in ten.
func (c taskConfig) listSenders() []string {
	switch c.Mix {
	case mixTenants:
		return []string{"noisy", "quiet"}
	case mixUrgent:
		return []string{"bulk", "urgent"}
	default:
		return []string{"task"}
	}
}

// buildTaskOptions returns the options for a task of that sender.
func (c taskConfig) buildTaskOptions(sender string) []executor.TaskOption {
	opts := []executor.TaskOption{executor.Attached()}
	if c.Limit > 0 {
		opts = append(opts, executor.Limit(sender, c.Limit))
	}
	if sender == "urgent" && c.Priority == high {
		opts = append(opts, executor.Priority(executor.High))
	}
	return opts
}
