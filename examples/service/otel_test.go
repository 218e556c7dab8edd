package main

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
)

var update = flag.Bool("update", false, "write otelx's alerts and dashboard from promx's")

// pluginFactories create the two plugins that export to a Prometheus registry, by the
// directory that has their rules.
var pluginFactories = map[string]func(t *testing.T, r *prometheus.Registry, byTask bool) hooks.Plugin{
	"promx": func(_ *testing.T, r *prometheus.Registry, byTask bool) hooks.Plugin {
		if byTask {
			return promx.New(r, promx.WithTaskLabel(10))
		}
		return promx.New(r)
	},
	"otelx": func(t *testing.T, r *prometheus.Registry, byTask bool) hooks.Plugin {
		reader, err := otelprom.New(otelprom.WithRegisterer(r))
		require.NoError(t, err)
		opts := []otelx.Option{otelx.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))}
		if byTask {
			opts = append(opts, otelx.WithTaskLabel(10))
		}
		return otelx.New(opts...)
	},
}

func TestGeneratedFiles_OtelxHasPromxsAlertsAndDashboard(t *testing.T) {
	// The two plugins give a metric the same help text.
	promNames, otelNames := getMetricNamesByHelp(t, "promx"), getMetricNamesByHelp(t, "otelx")
	names := map[string]string{}
	for help, name := range promNames {
		if otelNames[help] == "" {
			t.Fatalf("otelx has no metric with the help text of %s", name)
		}
		names[name], names[name+"_bucket"] = otelNames[help], otelNames[help]+"_bucket"
	}
	labels := map[string]string{
		"pool": "executor_pool_name", "reason": "executor_reason", "outcome": "executor_task_outcome", "state": "executor_worker_state",
		"task": "executor_task_name",
	}
	metricName := regexp.MustCompile(`:?\bexecutor_\w+`)
	// This matches a label name in a list, a matcher or a template, but not in prose.
	labelName := regexp.MustCompile(`(\(|, |\{|\$labels\.)(pool|reason|outcome|state|task)(\)|, \w+\)|!?=| ?\}\})`)

	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		text := metricName.ReplaceAllStringFunc(readFile(t, "../../promx/"+file), func(name string) string {
			if strings.HasPrefix(name, ":") { // a recording rule
				return name
			}
			if names[name] == "" {
				t.Errorf("%s uses %s, which promx does not export", file, name)
			}
			return names[name]
		})
		for labelName.MatchString(text) { // matches can overlap, so one pass does not replace all
			text = labelName.ReplaceAllStringFunc(text, func(match string) string {
				groups := labelName.FindStringSubmatch(match)
				return groups[1] + labels[groups[2]] + groups[3]
			})
		}
		if matcher := regexp.MustCompile(`\b(pool|reason|outcome|state|task)(=|!=|!~)`).FindString(text); matcher != "" {
			t.Errorf("%s still matches on %s", file, matcher)
		}
		if file == "alerts.yml" {
			text = "# Code generated from promx/alerts.yml; DO NOT EDIT. It has the names of otelx's series.\n" + text
		} else {
			text = strings.NewReplacer(`"galley-pools"`, `"galley-pools-otelx"`, `"Galley pools"`, `"Galley pools (otelx)"`).Replace(text)
		}
		if *update {
			require.NoError(t, os.WriteFile("../../otelx/"+file, []byte(text), 0o644))
		} else if readFile(t, "../../otelx/"+file) != text {
			t.Errorf("otelx/%s is out of date; run this test with -update", file)
		}
	}
}

func getMetricNamesByHelp(t *testing.T, plugin string) map[string]string {
	registry := prometheus.NewRegistry()
	pool, err := executor.New("p", executor.WithHooks(pluginFactories[plugin](t, registry, false)))
	require.NoError(t, err)
	defer pool.Close()
	require.NoError(t, pool.Go(func() {})) // so that the histograms exist
	require.NoError(t, pool.Wait(t.Context()))
	families, err := registry.Gather()
	require.NoError(t, err)
	names := map[string]string{}
	for _, f := range families {
		names[f.GetHelp()] = f.GetName()
	}
	return names
}
