package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/galley/galley/internal/require"
)

// A transport is a method of delivering samples to Prometheus.
type transport struct {
	isPush           bool
	interval, offset time.Duration
	isLossy          bool // one sample in five is missed
}

var transports = map[string]transport{
	"scrape-15s":       {interval: 15 * time.Second},
	"scrape-60s-lossy": {interval: time.Minute, isLossy: true},
	"push-15s":         {isPush: true, interval: 15 * time.Second},
	"push-60s":         {isPush: true, interval: time.Minute, offset: 15 * time.Second},
	"push-60s-lossy":   {isPush: true, interval: time.Minute, offset: 45 * time.Second, isLossy: true},
}

// A deployment is a plugin, a major version of Prometheus, and the transports between them.
type deployment struct {
	plugin     string
	major      int
	transports []string
}

// otelx's rules are promx's with other names, so these two cover both plugins and both versions.
var deployments = []deployment{
	{"promx", 2, []string{"scrape-15s", "scrape-60s-lossy"}},
	{"otelx", 3, []string{"scrape-15s", "push-15s", "push-60s", "push-60s-lossy"}},
}

// selectSamples returns what Prometheus stores of values, for a process that exits
// at exitTime. A failed scrape leaves a stale marker. A process that pushes leaves
// none, and flushes when it exits.
func (tr transport) selectSamples(values []string, exitTime time.Duration) []string {
	stored := slices.Repeat([]string{noSample}, len(values))
	for i, value := range values {
		now := time.Duration(i) * sampleInterval
		isDue := now%tr.interval == tr.offset
		isMissed := now > exitTime || tr.isLossy && now/tr.interval%5 == 4
		switch {
		case isDue && !isMissed, tr.isPush && now == exitTime:
			stored[i] = value
		case isDue && !tr.isPush:
			stored[i] = staleMarker
		}
	}
	return stored
}

// runScenarios records the scenarios, GOMAXPROCS at a time, and then checks the alerts of all.
func runScenarios(t *testing.T, scenarios []scenario) {
	batches, semaphore := make([]scenarioBatch, len(scenarios)), make(chan struct{}, runtime.GOMAXPROCS(0))
	var subtests sync.WaitGroup
	for i, sc := range scenarios {
		semaphore <- struct{}{}
		subtests.Go(func() {
			defer func() { <-semaphore }()
			t.Run(sc.name, func(t *testing.T) { batches[i].addScenario(t, sc) })
		})
	}
	subtests.Wait()
	batch := slices.Concat(batches...)
	batch.checkAlerts(t)
}

// A scenarioBatch has recorded scenarios that share one run of promtool, since much
// of its run time is per query and not per series.
type scenarioBatch []recordedScenario

type recordedScenario struct {
	scenario
	testName   string
	recordings map[string]recording // by plugin
}

// addScenario runs sc, and returns what was recorded through each plugin.
func (b *scenarioBatch) addScenario(t *testing.T, sc scenario) map[string]recording {
	recordings := sc.recordSeries(t)
	*b = append(*b, recordedScenario{sc, t.Name(), recordings})
	return recordings
}

// checkAlerts checks each scenario's alerts in each deployment. It makes t parallel only
// after starting promtool, which therefore runs concurrently with the sequential tests.
func (b *scenarioBatch) checkAlerts(t *testing.T) {
	if len(*b) == 0 {
		return // -run selected no scenario
	}
	for _, d := range deployments {
		// Not a subtest, which a -run that selects one scenario would omit.
		promtool := findPrometheusProgram(t, "promtool", d.major)
		path := filepath.Join(t.TempDir(), "test.yml")
		require.NoError(t, os.WriteFile(path, []byte(b.formatRuleTests(t, d)), 0o600))
		defer startPromtool(t, promtool, "test", "rules", path)()
	}
	t.Parallel()
}

// promtoolSemaphore keeps promtool from starving the tests that run in real time.
var promtoolSemaphore = make(chan struct{}, runtime.GOMAXPROCS(0))

// startPromtool runs promtool in the background. The caller must call wait before t ends.
func startPromtool(t *testing.T, promtool string, args ...string) (wait func()) {
	var run sync.WaitGroup
	run.Go(func() {
		promtoolSemaphore <- struct{}{}
		defer func() { <-promtoolSemaphore }()
		cmd := exec.CommandContext(t.Context(), promtool, args...)
		// Its evaluation is sequential, and with the default GOGC garbage collection dominates its run time.
		cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=800", "GOMEMLIMIT=500MiB")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s %v: %v\n%s", promtool, args, err, out)
		}
	})
	return run.Wait
}

// formatRuleTests returns a test file for promtool with one test group. A scenario that is
// shorter than the longest starts later, so that all end at the last evaluation.
func (b *scenarioBatch) formatRuleTests(t *testing.T, d deployment) string {
	rulesPath := copyRulesWithoutAnnotations(t, "../../"+d.plugin+"/alerts.yml")
	selectors := parseSelectors(t, rulesPath)
	var endTime time.Duration
	for _, sc := range *b {
		endTime = max(endTime, sc.duration())
	}
	var inputs, assertions []string
	for _, sc := range *b {
		input, assertion := sc.formatRuleTest(d, selectors, endTime)
		viewInput, viewAssertion := sc.formatViewTest(endTime)
		inputs, assertions = append(inputs, input, viewInput), append(assertions, assertion, viewAssertion)
	}
	return fmt.Sprintf("rule_files: [%q]\nevaluation_interval: %v\ntests:\n- interval: %v\n  input_series:\n%s  promql_expr_test:\n%s",
		rulesPath, sampleInterval, sampleInterval, strings.Join(inputs, ""), strings.Join(assertions, ""))
}

// copyRulesWithoutAnnotations returns the path of the copy. Annotations do not affect the
// ALERTS series, but promtool parses their templates for each alert at each evaluation.
func copyRulesWithoutAnnotations(t *testing.T, rulesPath string) string {
	var file map[string][]map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, rulesPath)), &file))
	for _, group := range file["groups"] {
		for _, rule := range group["rules"].([]any) {
			delete(rule.(map[string]any), "annotations")
		}
	}
	copyPath := filepath.Join(t.TempDir(), "alerts.yml")
	require.NoError(t, os.WriteFile(copyPath, []byte(marshalYAML(t, file)), 0o600))
	return copyPath
}

// formatInputSeries returns an entry of input_series, delayed so that the scenario ends at endTime.
func (sc scenario) formatInputSeries(series, values string, endTime time.Duration) string {
	padding := strings.Repeat(noSample+" ", int((endTime-sc.duration())/sampleInterval))
	return fmt.Sprintf("  - {series: %q, values: %q}\n", series, padding+values)
}

// formatRuleTest returns the scenario's entries of input_series and promql_expr_test. Each
// pair of a transport and an exit time is a job, which must fire exactly the scenario's alerts.
func (sc recordedScenario) formatRuleTest(d deployment, selectors []selector, endTime time.Duration) (input, assertion string) {
	recorded := sc.recordings[d.plugin]
	// Series that no rule reads would only increase promtool's run time.
	selected := slices.DeleteFunc(slices.Sorted(maps.Keys(recorded)), func(series string) bool {
		return !slices.ContainsFunc(selectors, func(s selector) bool { return s.matchesSeries(series) })
	})
	exitTimes := sc.exitTimes
	if exitTimes == nil {
		exitTimes = []time.Duration{sc.duration() + sampleInterval}
	}
	var inputText, expectedText strings.Builder
	isChecked := map[string]bool{} // by a job's samples, which two transports may deliver identically
	for _, transportName := range d.transports {
		for _, exitTime := range exitTimes {
			var samples []string
			for _, series := range selected {
				samples = append(samples, strings.Join(transports[transportName].selectSamples(recorded[series], exitTime), " "))
			}
			key := strings.Join(samples, "\n")
			if isChecked[key] {
				continue
			}
			isChecked[key] = true
			job := fmt.Sprintf("%s: %s until %v", sc.testName, transportName, exitTime)
			for i, series := range selected {
				inputText.WriteString(sc.formatInputSeries(strings.Replace(series, "{", fmt.Sprintf("{job=%q, ", job), 1), samples[i], endTime))
			}
			for _, alert := range sc.alerts {
				fmt.Fprintf(&expectedText, "    - {labels: %q, value: 1}\n", fmt.Sprintf("{alertname=%q, job=%q}", alert, job))
			}
		}
	}
	query := fmt.Sprintf(`group by (alertname, job) (count_over_time(ALERTS{alertstate="firing", job=~%q}[1d]))`, regexp.QuoteMeta(sc.testName)+": .*")
	return inputText.String(), fmt.Sprintf("  - eval_time: %v\n    expr: %q\n    exp_samples:\n%s", endTime, query, &expectedText)
}
