package executor_test

import (
	"encoding/json"
	"fmt"
	"log"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

func decodeConfig(t *testing.T, text string) (c executor.Config) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &c))
	return c
}

func TestConfig_ChangesOnlyFieldsThatAreSet(t *testing.T) {
	for text, change := range map[string]func(*hooks.Settings){
		`{}`: func(*hooks.Settings) {},
		`{"core": null, "queue": null, "policy": null, "keepAlive": null, "maxWait": ""}`: func(*hooks.Settings) {},

		`{"core": 0}`:                  func(s *hooks.Settings) { s.Core = 0 },
		`{"max": 9}`:                   func(s *hooks.Settings) { s.Max = 9 },
		`{"queue": 0}`:                 func(s *hooks.Settings) { s.QueueSize = 0 },
		`{"queue": "100"}`:             func(s *hooks.Settings) { s.QueueSize = 100 },
		`{"queue": -1}`:                func(s *hooks.Settings) { s.QueueSize = executor.Unbounded },
		`{"queue": "unbounded"}`:       func(s *hooks.Settings) { s.QueueSize = executor.Unbounded },
		`{"queue": "Unbounded"}`:       func(s *hooks.Settings) { s.QueueSize = executor.Unbounded },
		`{"policy": "Abort"}`:          func(s *hooks.Settings) { s.Policy = "abort" },
		`{"policy": "caller-runs"}`:    func(s *hooks.Settings) { s.Policy = "caller-runs" },
		`{"policy": "CallerRuns"}`:     func(s *hooks.Settings) { s.Policy = "caller-runs" },
		`{"policy": "caller_runs"}`:    func(s *hooks.Settings) { s.Policy = "caller-runs" },
		`{"policy": "DISCARD_OLDEST"}`: func(s *hooks.Settings) { s.Policy = "discard-oldest" },
		`{"keepAlive": "30s"}`:         func(s *hooks.Settings) { s.KeepAlive = 30 * time.Second },
		`{"coreTimeout": true}`:        func(s *hooks.Settings) { s.CoreTimeout = true },
		`{"eagerGrowth": true}`:        func(s *hooks.Settings) { s.EagerGrowth = true },
		`{"maxWait": "1.5s"}`:          func(s *hooks.Settings) { s.MaxWait = 1500 * time.Millisecond },
		`{"shedding": false}`:          func(s *hooks.Settings) { s.Shedding = false },
		`{"maxDelayed": 5}`:            func(s *hooks.Settings) { s.MaxDelayed = 5 },
		`{"unreadAfter": "1h30m"}`:     func(s *hooks.Settings) { s.UnreadAfter = 90 * time.Minute },
		`{"stuckAfter": 0}`:            func(s *hooks.Settings) { s.StuckAfter = 0 },

		`{"perTask": true, "core": 0, "eagerGrowth": true}`: func(s *hooks.Settings) { s.PerTask, s.Core, s.EagerGrowth = true, 0, true },
	} {
		t.Run(text, func(t *testing.T) {
			base := options{executor.WithWorkers(3, 3), executor.WithQueue(7, executor.Discard)}
			option := executor.WithConfig(decodeConfig(t, text))
			tuned := newPool(t, base...)
			expected := tuned.Stats().Settings
			change(&expected)
			expected.MaxPendingRetries = 16*expected.Max + expected.QueueSize
			if expected.QueueSize == executor.Unbounded {
				expected.MaxPendingRetries = expected.MaxDelayed
			}
			require.NoError(t, tuned.Tune(option))
			checkEqual(t, "after Tune", tuned.Stats().Settings, expected)
			checkEqual(t, "after New", newPool(t, append(base, option)...).Stats().Settings, expected)
		})
	}
}

func TestConfig_InvalidValueReturnsErrorAndChangesNothing(t *testing.T) {
	for text, expectedMessage := range map[string]string{
		`"keepAlive": 30`:                        `keepAlive: 30 has no unit; write "30s" or "30ms"`,
		`"maxWait": "250"`:                       `maxWait: 250 has no unit; write "250s" or "250ms"`,
		`"unreadAfter": 0.5`:                     `unreadAfter: 0.5 has no unit; write "0.5s"`,
		`"stuckAfter": "1d"`:                     `stuckAfter: "1d" is not a duration; write one like`,
		`"stuckAfter": false`:                    `stuckAfter: "false" is not a duration`,
		`"keepAlive": "-1s"`:                     `keepAlive: -1s is negative; use 0 or more`,
		`"policy": "reject"`:                     `policy: "reject" is unknown; write block, abort, caller-runs`,
		`"queue": -2`:                            `queue: the size is negative (-2); use 0 or more, or "unbounded"`,
		`"max": 0`:                               `max is 0, so nothing could run; use 1 or more`,
		`"core": -1`:                             `core is negative (-1); use 0 or more`,
		`"core": 3, "max": 2`:                    `core (3) is above max (2); lower core or raise max`,
		`"core": 1, "max": 2`:                    `set queue to a number, or eagerGrowth to true`,
		`"core": 1, "max": 2, "queue": -1`:       `set queue to a number, or eagerGrowth to true`,
		`"queue": 0, "policy": "discard_oldest"`: `policy: discard-oldest has nothing to discard with no queue; give the queue a size`,
		`"perTask": true`:                        `perTask keeps no workers; set core to 0 and eagerGrowth to true`,
		`"maxDelayed": 0`:                        `maxDelayed: 0 would reject every schedule; use 1 or more`,
	} {
		t.Run(text, func(t *testing.T) {
			c := decodeConfig(t, `{"coreTimeout": true, `+text+`}`)
			p := newPool(t)
			before := p.Stats().Settings
			_, errNew := executor.New("test", executor.WithConfig(c), executor.WithConfig(executor.Config{}))
			for _, err := range []error{c.Validate(), errNew, p.Tune(executor.WithConfig(c))} {
				if err == nil || !strings.Contains(err.Error(), expectedMessage) || strings.Contains(err.Error(), "With") {
					t.Errorf("got error %v, expected one that contains %s", err, expectedMessage)
				}
			}
			checkEqual(t, "Settings after Tune failed", p.Stats().Settings, before)
		})
	}
}

func TestConfig_InvalidQueueSizeFailsToDecode(t *testing.T) {
	for _, value := range []string{`"many"`, `1.5`, `""`, `true`, `99999999999999999999`} {
		err := json.Unmarshal([]byte(`{"queue": `+value+`}`), new(executor.Config))
		if err == nil || !strings.Contains(err.Error(), "queue: ") || !strings.Contains(err.Error(), `a whole number, or "unbounded"`) {
			t.Errorf("%s: got error %v", value, err)
		}
	}
}

func TestConfig_RoundTripsThroughJSON(t *testing.T) {
	for name, opts := range map[string]options{
		"default":   nil,
		"PerTask":   {executor.PerTask(5)},
		"Cached":    {executor.Cached(5), executor.WithKeepAlive(1500 * time.Nanosecond), executor.WithCoreTimeout(true)},
		"unbounded": {executor.WithQueue(executor.Unbounded, executor.CallerRuns), executor.WithShedding(false)},
		"durations": {executor.WithMaxWait(time.Hour), executor.WithStuckAfter(0), executor.WithUnreadAfter(0), executor.WithMaxDelayed(1)},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPool(t, opts...)
			data, err := json.Marshal(p.Config())
			require.NoError(t, err)
			c := decodeConfig(t, string(data))
			if !reflect.DeepEqual(c, p.Config()) {
				t.Errorf("%s decodes to another Config", data)
			}
			require.NoError(t, c.Validate())
			other := newPool(t, executor.PerTask(1), executor.WithMaxWait(time.Second))
			require.NoError(t, other.Tune(executor.WithConfig(c)))
			checkEqual(t, "Settings", other.Stats().Settings, p.Stats().Settings)
		})
	}
}

func TestConfig_HasEverySettingAndIsACopy(t *testing.T) {
	p := newPool(t, executor.Fixed(2), executor.WithMaxPendingRetries(5))
	c := p.Config()
	fields := reflect.ValueOf(c)
	checkEqual(t, "fields, excluding Wrapped", fields.NumField(), reflect.TypeFor[hooks.Settings]().NumField()-1)
	for field, value := range fields.Fields() {
		if value.IsZero() || field.Tag.Get("json") != field.Tag.Get("yaml") || field.Tag.Get("json") != field.Tag.Get("toml") {
			t.Errorf("%s is zero, or its json, yaml and toml tags differ", field.Name)
		}
	}
	*c.Max = 9
	checkEqual(t, "Max", *p.Config().Max, 2)
}

func TestConfig_WrappedPoolAcceptsOnlyItsOwnFields(t *testing.T) {
	p, err := executor.Wrap("test", func(f func()) error { f(); return nil }, executor.WithMaxPendingRetries(5))
	require.NoError(t, err)
	defer p.Close()
	wrappedConfig := reflect.ValueOf(p.Config())
	for field, value := range reflect.ValueOf(newPool(t).Config()).Fields() {
		var c executor.Config
		reflect.ValueOf(&c).Elem().FieldByIndex(field.Index).Set(value)
		err := p.Tune(executor.WithConfig(c))
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !wrappedConfig.FieldByIndex(field.Index).IsZero() {
			require.NoError(t, err)
		} else if err == nil || !strings.Contains(err.Error(), name+" does not apply to a wrapped pool") {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}

func TestConfig_QueueIsKeptByLaterPreset(t *testing.T) {
	p := newPool(t, executor.WithConfig(executor.Config{Queue: new(executor.QueueSize(-1)), Policy: executor.Abort}))
	require.NoError(t, p.Tune(executor.Fixed(3)))
	checkEqual(t, "queue", *p.Config().Queue, executor.Unbounded)
	checkEqual(t, "policy", p.Config().Policy, executor.Abort)
}

func ExampleConfig() {
	var config executor.Config
	err := json.Unmarshal([]byte(`{"core": 2, "max": 8, "queue": 100, "policy": "Abort", "keepAlive": "30s"}`), &config)
	if err != nil {
		log.Fatal(err)
	}
	pool, err := executor.New("mail", executor.WithConfig(config))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	fmt.Println(pool.Tune(executor.WithConfig(executor.Config{Max: new(16)})))
	fmt.Println(pool.Tune(executor.WithConfig(executor.Config{Max: new(32), KeepAlive: "90"})))
	current := pool.Config()
	fmt.Println(*current.Max, current.Policy, current.KeepAlive)
	// Output:
	// <nil>
	// executor "mail": keepAlive: 90 has no unit; write "90s" or "90ms"
	// 16 abort 30s
}
