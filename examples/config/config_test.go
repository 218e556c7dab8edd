package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	burntsushi "github.com/BurntSushi/toml"
	"github.com/caarlos0/env/v11"
	"github.com/go-viper/mapstructure/v2"
	"github.com/kelseyhightower/envconfig"
	pelletier "github.com/pelletier/go-toml/v2"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/require"
)

// A loader decodes one field. The syntax of value is common to JSON, YAML and TOML.
type loader func(t *testing.T, field, value string, config *executor.Config) error

var loaders = map[string]loader{
	"yaml.v3":    newFileLoader("yaml", yaml.Unmarshal),
	"BurntSushi": newFileLoader("toml", burntsushi.Unmarshal),
	"pelletier":  newFileLoader("toml", pelletier.Unmarshal),
	"viper JSON": newFileLoader("json", newViperDecoder("json")),
	"viper YAML": newFileLoader("yaml", newViperDecoder("yaml")),
	"viper TOML": newFileLoader("toml", newViperDecoder("toml")),
	"viper with a text hook": newFileLoader("yaml",
		newViperDecoder("yaml", viper.DecodeHook(mapstructure.TextUnmarshallerHookFunc()))),
	"viper environment": func(t *testing.T, field, value string, config *executor.Config) error {
		t.Setenv("MAIL_"+strings.ToUpper(field), strings.Trim(value, `"`))
		v := viper.NewWithOptions(viper.ExperimentalBindStruct())
		v.SetEnvPrefix("MAIL")
		v.AutomaticEnv()
		return v.Unmarshal(config)
	},
	"caarlos0 environment": func(t *testing.T, field, value string, config *executor.Config) error {
		t.Setenv("MAIL_"+strings.ToUpper(upperCaseLetter.ReplaceAllString(field, "_$0")), strings.Trim(value, `"`))
		return env.ParseWithOptions(config, env.Options{Prefix: "MAIL_", UseFieldNameByDefault: true})
	},
}

var upperCaseLetter = regexp.MustCompile("[A-Z]")

func newFileLoader(format string, decode func([]byte, any) error) loader {
	return func(_ *testing.T, field, value string, config *executor.Config) error {
		documents := map[string]string{"json": `{"` + field + `": ` + value + "}", "yaml": field + ": " + value, "toml": field + " = " + value}
		return decode([]byte(documents[format]), config)
	}
}

func newViperDecoder(format string, opts ...viper.DecoderConfigOption) func([]byte, any) error {
	return func(data []byte, config any) error {
		v := viper.New()
		v.SetConfigType(format)
		if err := v.ReadConfig(bytes.NewReader(data)); err != nil {
			return err
		}
		return v.UnmarshalExact(config, opts...)
	}
}

// applyField returns the settings of a pool after load has decoded one field.
func applyField(t *testing.T, load loader, field, value string) (settings string, err error) {
	var config executor.Config
	if err := load(t, field, value, &config); err != nil {
		return "", err
	}
	pool, err := executor.New("test", executor.WithWorkers(2, 4), executor.WithQueue(7, executor.Discard), executor.WithConfig(config))
	if err != nil {
		return "", err
	}
	defer pool.Close()
	data, err := json.Marshal(pool.Config())
	return string(data), err
}

func TestConfig_LoadsAsFromJSON(t *testing.T) {
	for field, values := range map[string][]string{
		"core":              {"0", "3"},
		"max":               {"9"},
		"queue":             {"0", "100", "1000000", `"100"`},
		"policy":            {`"CALLER_RUNS"`, `""`},
		"keepAlive":         {`"1h30m"`, `""`},
		"coreTimeout":       {"true"},
		"eagerGrowth":       {"true"},
		"maxWait":           {`"1.5s"`, "0"},
		"shedding":          {"false"},
		"perTask":           {"false"},
		"maxDelayed":        {"5"},
		"maxPendingRetries": {"6"},
		"unreadAfter":       {`"0"`},
		"stuckAfter":        {"0"},
	} {
		for _, value := range values {
			expected, err := applyField(t, newFileLoader("json", json.Unmarshal), field, value)
			require.NoError(t, err)
			forEachLoader(t, field+"="+value, func(t *testing.T, load loader) {
				if actual, err := applyField(t, load, field, value); err != nil || actual != expected {
					t.Errorf("loaded %s, %v; expected %s", actual, err, expected)
				}
			})
		}
	}
}

func TestConfig_LoadsEachQueueSizeSyntax(t *testing.T) {
	for value, expected := range map[string]string{`"unbounded"`: `"unbounded"`, `"Unbounded"`: `"unbounded"`, "-1": `"unbounded"`, "10_000": "10000"} {
		forEachLoader(t, value, func(t *testing.T, load loader) {
			if strings.Contains(t.Name(), "JSON") && !json.Valid([]byte(value)) {
				t.Skip("JSON's numbers have no separators")
			}
			var config executor.Config
			require.NoError(t, load(t, "queue", value, &config))
			if actual, err := json.Marshal(config.Queue); err != nil || string(actual) != expected {
				t.Errorf("queue = %s, %v; expected %s", actual, err, expected)
			}
		})
	}
}

func TestConfig_InvalidValueIsAnErrorThatNamesTheField(t *testing.T) {
	for field, values := range map[string][]string{
		"queue":      {`""`, `"many"`, "1.5", "true", "-2"},
		"stuckAfter": {"30", "0.5", "false", `"1d"`, `"-1s"`},
		"policy":     {`"reject"`, "1"},
		"max":        {"0"},
	} {
		for _, value := range values {
			forEachLoader(t, field+"="+value, func(t *testing.T, load loader) {
				settings, err := applyField(t, load, field, value)
				if value == `""` && strings.Contains(t.Name(), "environment") { // an empty variable is unset
					if !strings.Contains(settings, `"queue":7,`) {
						t.Errorf("loaded %s, %v; expected the queue to stay 7", settings, err)
					}
				} else if err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(field)) {
					t.Errorf("loaded %s, %v; expected an error that names %s", settings, err, field)
				}
			})
		}
	}
}

func TestConfig_ViperWithoutWeakTypingRejectsEmptyValues(t *testing.T) {
	load := newFileLoader("yaml", newViperDecoder("yaml", func(c *mapstructure.DecoderConfig) { c.WeaklyTypedInput = false }))
	for _, field := range []string{"core", "shedding"} {
		if settings, err := applyField(t, load, field, `""`); err == nil || !strings.Contains(strings.ToLower(err.Error()), field) {
			t.Errorf("loaded %s, %v; expected an error that names %s", settings, err, field)
		}
	}
}

func TestConfig_RoundTrips(t *testing.T) {
	codecs := map[string]struct {
		encode func(any) ([]byte, error)
		decode func([]byte, any) error
	}{
		"yaml.v3":             {yaml.Marshal, yaml.Unmarshal},
		"BurntSushi":          {burntsushi.Marshal, burntsushi.Unmarshal},
		"pelletier":           {pelletier.Marshal, pelletier.Unmarshal},
		"JSON to viper":       {json.Marshal, newViperDecoder("json")},
		"yaml.v3 to viper":    {yaml.Marshal, newViperDecoder("yaml")},
		"BurntSushi to viper": {burntsushi.Marshal, newViperDecoder("toml")},
	}
	configs := []executor.Config{{}, {Core: new(0), Shedding: new(false)}}
	for _, option := range []executor.Option{executor.Fixed(2), executor.PerTask(5), executor.WithQueue(executor.Unbounded, executor.CallerRuns)} {
		pool, err := executor.New("test", option, executor.WithStuckAfter(0))
		require.NoError(t, err)
		configs = append(configs, pool.Config())
		require.NoError(t, pool.Close())
	}
	for name, codec := range codecs {
		for _, expected := range configs {
			data, err := codec.encode(expected)
			require.NoError(t, err)
			var actual executor.Config
			if err := codec.decode(data, &actual); err != nil || !reflect.DeepEqual(actual, expected) {
				t.Errorf("%s: decoding returned a different Config, or the error %v:\n%s", name, err, data)
			}
			if expected.Queue != nil && *expected.Queue == executor.Unbounded && !regexp.MustCompile(`queue\W+unbounded`).Match(data) {
				t.Errorf("%s: expected the queue to be written as unbounded:\n%s", name, data)
			}
		}
	}
}

func TestConfig_TOMLKeysAreCaseInsensitive(t *testing.T) {
	for _, decode := range []func([]byte, any) error{burntsushi.Unmarshal, pelletier.Unmarshal} {
		var actual executor.Config
		require.NoError(t, decode(fmt.Appendf(nil, "KeepAlive = '30s'\nQueue = %d", executor.Unbounded), &actual))
		if expected := (executor.Config{KeepAlive: "30s", Queue: new(executor.QueueSize(executor.Unbounded))}); !reflect.DeepEqual(actual, expected) {
			t.Errorf("decoded %+v, expected %+v", actual, expected)
		}
	}
}

func TestConfig_EnvconfigNeedsAnAllocatedQueue(t *testing.T) {
	t.Setenv("MAIL_QUEUE", "unbounded")
	var config executor.Config
	if err := envconfig.Process("mail", &config); err == nil || !strings.Contains(err.Error(), "Config.Queue") {
		t.Errorf("Process = %v, expected an error that names Config.Queue", err)
	}
	config.Queue = new(executor.QueueSize(100))
	require.NoError(t, envconfig.Process("mail", &config))
	if *config.Queue != executor.Unbounded {
		t.Errorf("Queue = %d, expected Unbounded", *config.Queue)
	}
}

func forEachLoader(t *testing.T, name string, test func(*testing.T, loader)) {
	for loaderName, load := range loaders {
		t.Run(loaderName+"/"+name, func(t *testing.T) { test(t, load) })
	}
}
