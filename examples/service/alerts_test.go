package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/galley/galley/internal/require"
)

func TestAlertRulesPassTheirTests(t *testing.T) {
	const testsFile = "../../promx/alerts_test.yml"
	// Reading the files adds them to the cache key of go test.
	for _, path := range []string{rulesFile, testsFile, "../../otelx/alerts.yml"} {
		readFile(t, path)
	}
	for _, major := range []int{2, 3} {
		promtool := findPrometheusProgram(t, "promtool", major)
		defer startPromtool(t, promtool, "check", "rules", "--lint-fatal", rulesFile, "../../otelx/alerts.yml")()
		defer startPromtool(t, promtool, "test", "rules", testsFile)()
	}
	t.Parallel()
}

func TestAlerts_EachHasARunbook(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert               string
				Labels, Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, rulesFile)), &file))
	doc := readFile(t, "../../docs/alerts.md")
	for _, rule := range file.Groups[0].Rules {
		if rule.Alert == "" {
			continue
		}
		anchor := "#" + strings.ToLower(rule.Alert)
		if actual := rule.Annotations["runbook"]; actual != "docs/alerts.md"+anchor {
			t.Errorf("%s has the runbook %q", rule.Alert, actual)
		}
		for _, expected := range []string{"\n### " + rule.Alert + "\n", "(" + anchor + ") | " + rule.Labels["severity"] + " |"} {
			if !strings.Contains(doc, expected) {
				t.Errorf("docs/alerts.md does not contain %q", expected)
			}
		}
	}
}

// checkRules checks that each selector in the rules matches a series of the plugin.
// The rules' unit tests cannot, since their input is synthetic.
func checkRules(t *testing.T, m *monitoring) {
	selectors := regexp.MustCompile(`\s[(]?(?:\w+\()*(executor_\w+(?:\{.*?\})?)`).FindAllStringSubmatch(readFile(t, m.plugin+"/alerts.yml"), -1)
	if len(selectors) == 0 {
		t.Error("found no selector in the rules")
	}
	for _, s := range selectors {
		isLabel := slices.Contains([]string{"executor_pool_name", "executor_reason", "executor_task_name", "executor_task_outcome"}, s[1])
		if !isLabel && len(m.queryRange(t, s[1])) == 0 {
			t.Errorf("the rules use %s, which selects nothing", s[1])
		}
	}
}
