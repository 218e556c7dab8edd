package main

import (
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/galley/galley/internal/require"
)

// A selector is a PromQL series selector in a rule. It has only the matchers = and =~, so
// it may match more series than Prometheus would, but never fewer.
type selector struct {
	metricName string
	matchers   []*regexp.Regexp // each for a label as a recording's keys have it
}

var (
	selectorPattern = regexp.MustCompile(`\b(executor_\w+)(?:\{(.*?)\})?`)
	matcherPattern  = regexp.MustCompile(`(\w+)=~?"([\w|]+)"`)
)

// parseSelectors returns the selectors in the expressions of a rules file.
func parseSelectors(t *testing.T, rulesPath string) (selectors []selector) {
	var file struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, rulesPath)), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			for _, match := range selectorPattern.FindAllStringSubmatch(rule.Expr, -1) {
				s := selector{metricName: match[1]}
				for _, matcher := range matcherPattern.FindAllStringSubmatch(match[2], -1) {
					s.matchers = append(s.matchers, regexp.MustCompile(`\b`+matcher[1]+`="(`+matcher[2]+`)"`))
				}
				selectors = append(selectors, s)
			}
		}
	}
	return selectors
}

// matchesSeries reports whether s matches a key of a recording.
func (s selector) matchesSeries(series string) bool {
	if metricName, _, _ := strings.Cut(series, "{"); metricName != s.metricName {
		return false
	}
	for _, matcher := range s.matchers {
		if !matcher.MatchString(series) {
			return false
		}
	}
	return true
}
