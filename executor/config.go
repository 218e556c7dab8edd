package executor

import (
	"cmp"
	"reflect"
	"strings"
	"time"
)

// A Config is a pool's settings as data, for a library to decode from JSON, YAML, TOML
// or environment variables:
//
//	{"core": 2, "max": 8, "queue": 100, "policy": "abort", "keepAlive": "30s"}
//
// A field that is nil or empty is absent, and leaves its setting unchanged. Have
// the decoder reject unknown fields, or a misspelled one will count as absent.
//
// These libraries need care:
//
//   - BurntSushi/toml and pelletier/go-toml write queue as a string, and also read a number.
//   - yaml.v3 and viper truncate a fraction in an integer field, such as max: 4.5.
//   - viper needs go-viper/mapstructure 2.5.0 or later, or it rejects "unbounded" and reads
//     an empty queue as 0. With WeaklyTypedInput, its default, it reads an empty core as 0
//     and an empty shedding as false. AutomaticEnv needs ExperimentalBindStruct, and reads
//     variables such as MAIL_KEEPALIVE.
//   - caarlos0/env needs UseFieldNameByDefault, and reads variables such as MAIL_KEEP_ALIVE.
//   - kelseyhightower/envconfig does not allocate Queue, so set that to a default first.
type Config struct {
	// See [WithWorkers]. Give both: each defaults to GOMAXPROCS, so one alone
	// may be valid on one machine and not on the next.
	Core *int `json:"core,omitempty" yaml:"core,omitempty" toml:"core,omitempty"`
	Max  *int `json:"max,omitempty" yaml:"max,omitempty" toml:"max,omitempty"`

	// See [WithQueue]. The policy may be in any case, with or without hyphens
	// and underscores: "caller-runs", "CallerRuns" and "CALLER_RUNS" are equivalent.
	Queue  *QueueSize `json:"queue,omitempty" yaml:"queue,omitempty" toml:"queue,omitempty"`
	Policy Policy     `json:"policy,omitempty" yaml:"policy,omitempty" toml:"policy,omitempty"`

	// Each of these is the option of the same name, such as [WithKeepAlive].
	KeepAlive   Duration `json:"keepAlive,omitempty" yaml:"keepAlive,omitempty" toml:"keepAlive,omitempty"`
	CoreTimeout *bool    `json:"coreTimeout,omitempty" yaml:"coreTimeout,omitempty" toml:"coreTimeout,omitempty"`
	EagerGrowth *bool    `json:"eagerGrowth,omitempty" yaml:"eagerGrowth,omitempty" toml:"eagerGrowth,omitempty"`
	MaxWait     Duration `json:"maxWait,omitempty" yaml:"maxWait,omitempty" toml:"maxWait,omitempty"`
	Shedding    *bool    `json:"shedding,omitempty" yaml:"shedding,omitempty" toml:"shedding,omitempty"`

	// PerTask gives each task a goroutine of its own, as the preset [PerTask]
	// does. It needs a Core of 0 and EagerGrowth.
	PerTask *bool `json:"perTask,omitempty" yaml:"perTask,omitempty" toml:"perTask,omitempty"`

	// These too are options, and the only ones that apply to a wrapped pool.
	MaxDelayed        *int     `json:"maxDelayed,omitempty" yaml:"maxDelayed,omitempty" toml:"maxDelayed,omitempty"`
	MaxPendingRetries *int     `json:"maxPendingRetries,omitempty" yaml:"maxPendingRetries,omitempty" toml:"maxPendingRetries,omitempty"`
	UnreadAfter       Duration `json:"unreadAfter,omitempty" yaml:"unreadAfter,omitempty" toml:"unreadAfter,omitempty"`
	StuckAfter        Duration `json:"stuckAfter,omitempty" yaml:"stuckAfter,omitempty" toml:"stuckAfter,omitempty"`
}

// WithConfig applies the fields that are present in c, and leaves the other settings
// unchanged. An error names the invalid field.
func WithConfig(c Config) Option { return Option{c.findSizingField(), c.applyTo} }

// Validate returns the error that [New] would return for c alone, in which an absent
// field has its default.
func (c Config) Validate() error {
	b := configBuilder{Settings: getDefaultSettings()}
	return b.apply([]Option{WithConfig(c)})
}

// Config returns a copy of the current settings. The only absent fields are those that
// do not apply to a wrapped pool, and MaxPendingRetries while it has its default, which
// follows Max and Queue.
func (p *Pool) Config() Config {
	s := p.core.GetSettings()

	text := func(d time.Duration) Duration { return Duration(d.String()) }
	c := Config{MaxDelayed: &s.MaxDelayed, UnreadAfter: text(s.UnreadAfter), StuckAfter: text(s.StuckAfter)}
	if s.MaxPendingRetries != getDefaultRetryLimit(s) {
		c.MaxPendingRetries = &s.MaxPendingRetries
	}
	if !s.Wrapped {
		c.Core, c.Max = &s.Core, &s.Max
		c.Queue, c.Policy = new(QueueSize(s.QueueSize)), Policy(s.Policy)
		c.KeepAlive, c.CoreTimeout, c.EagerGrowth = text(s.KeepAlive), &s.CoreTimeout, &s.EagerGrowth
		c.MaxWait, c.Shedding, c.PerTask = text(s.MaxWait), &s.Shedding, &s.PerTask
	}
	return c
}

func (c Config) applyTo(b *configBuilder) {
	b.isFromConfig = true
	setIfPresent(&b.Core, c.Core)
	setIfPresent(&b.Max, c.Max)
	setIfPresent(&b.CoreTimeout, c.CoreTimeout)
	setIfPresent(&b.EagerGrowth, c.EagerGrowth)
	setIfPresent(&b.Shedding, c.Shedding)
	setIfPresent(&b.PerTask, c.PerTask)
	setIfPresent(&b.MaxDelayed, c.MaxDelayed)
	setIfPresent(&b.MaxPendingRetries, c.MaxPendingRetries)
	b.isRetryLimitExplicit = b.isRetryLimitExplicit || c.MaxPendingRetries != nil
	if c.Core != nil || c.Max != nil {
		b.workersOption = "WithConfig"
	}
	if c.Queue != nil {
		b.QueueSize, b.isQueueChosen = c.Queue.getCapacity(), true
	}
	if c.Queue != nil || c.Policy != "" {
		b.isQueueExplicit = true
	}
	b.err = cmp.Or(b.err,
		c.Policy.parseInto(&b.Policy),
		c.KeepAlive.parseInto(&b.KeepAlive, "keepAlive"),
		c.MaxWait.parseInto(&b.MaxWait, "maxWait"),
		c.UnreadAfter.parseInto(&b.UnreadAfter, "unreadAfter"),
		c.StuckAfter.parseInto(&b.StuckAfter, "stuckAfter"),
	)
}

func setIfPresent[T any](setting, field *T) {
	if field != nil {
		*setting = *field
	}
}

// findSizingField names a field of c that is about workers or the queue, if it has one.
func (c Config) findSizingField() string {
	c.MaxDelayed, c.MaxPendingRetries, c.UnreadAfter, c.StuckAfter = nil, nil, "", ""
	for field, value := range reflect.ValueOf(c).Fields() {
		if !value.IsZero() {
			return strings.TrimSuffix(field.Tag.Get("json"), ",omitempty")
		}
	}
	return ""
}
