package main

import (
	"encoding/json"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"

	"github.com/galley/galley/internal/require"
)

// A dashboardFile has the fields of dashboard.json that the tests read.
type dashboardFile struct {
	UID, Title string
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
	Panels []struct {
		Type, Title string
		Targets     []dashboardQuery
		FieldConfig struct {
			Defaults struct {
				Unit   string
				Custom struct{ AxisSoftMax float64 }
			}
			Overrides []struct {
				Matcher struct {
					ID      string
					Options struct{ Reducer string }
				}
				Properties []struct {
					ID    string
					Value struct{ Legend bool }
				}
			}
		}
	}
}

type dashboardQuery struct {
	Expr       string
	Exemplar   bool
	panelTitle string
}

func readDashboard(t *testing.T, pluginDirectory string) (file dashboardFile) {
	require.NoError(t, json.Unmarshal([]byte(readFile(t, pluginDirectory+"/dashboard.json")), &file))
	return file
}

// expandDashboardQueries returns the queries that Grafana sends when all pools are selected.
func expandDashboardQueries(t *testing.T, m *monitoring, rateInterval time.Duration) (queries []dashboardQuery) {
	file := readDashboard(t, m.plugin)
	replacements := []string{"$__rate_interval", rateInterval.String()}
	expand := func(query string) string { return strings.NewReplacer(replacements...).Replace(query) }
	for _, v := range file.Templating.List {
		if v.Type != "query" {
			continue
		}
		call := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(expand(v.Query))
		if call == nil {
			t.Fatalf("variable %s: cannot run %s", v.Name, v.Query)
		}
		values := callPrometheusAPI[[]string](t, m, "label/"+call[2]+"/values", url.Values{"match[]": {call[1]}})
		if len(values) == 0 {
			t.Errorf("variable %s has no values", v.Name)
		}
		replacements = append(replacements, "$"+v.Name, "("+strings.Join(values, "|")+")")
	}
	for _, panel := range file.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, dashboardQuery{expand(target.Expr), target.Exemplar, panel.Title})
		}
	}
	if len(queries) == 0 {
		t.Error("found no query in the dashboard")
	}
	return queries
}

// checkDashboard requires data from every query of the dashboard. Given a trace, it requires its exemplars too.
func checkDashboard(t *testing.T, m *monitoring, traceID string) {
	for _, query := range expandDashboardQueries(t, m, 8*scrapeInterval) {
		if len(m.queryRange(t, query.Expr)) == 0 {
			t.Errorf("panel %q: no data for %s", query.panelTitle, query.Expr)
		}
		if query.Exemplar && traceID != "" && !m.hasExemplar(t, query.Expr, traceID) {
			t.Errorf("panel %q: no exemplar for %s", query.panelTitle, query.Expr)
		}
	}
}

// Grafana scales an axis whose series are all zero to 100, which as a ratio is 10000%.
func TestDashboard_PanelsHandleAllZeroSeries(t *testing.T) {
	for _, panel := range readDashboard(t, "../../promx").Panels {
		if panel.Type == "row" {
			continue
		}
		defaults := panel.FieldConfig.Defaults
		if softMax := defaults.Custom.AxisSoftMax; softMax <= 0 || defaults.Unit == "percentunit" && softMax > 1 {
			t.Errorf("panel %q: axisSoftMax is %v for the unit %s", panel.Title, softMax, defaults.Unit)
		}
		hidesZeroSeries := false
		for _, override := range panel.FieldConfig.Overrides {
			for _, property := range override.Properties {
				matchesZeroSeries := override.Matcher.ID == "byValue" && override.Matcher.Options.Reducer == "allIsZero"
				hidesZeroSeries = hidesZeroSeries || matchesZeroSeries && property.ID == "custom.hideFrom" && property.Value.Legend
			}
		}
		if !hidesZeroSeries {
			t.Errorf("panel %q: no override hides all-zero series from the legend", panel.Title)
		}
	}
}

// The fallback would mask an error in the first selector from the tests that only require data.
func TestDashboard_RatesHaveAnIdenticalFallback(t *testing.T) {
	text := readFile(t, "../../promx/dashboard.json")
	pairs := regexp.MustCompile(`rate\(([^()]+)\[\$__rate_interval\]\) or rate\(([^()]+)\[150s\]\)`).FindAllStringSubmatch(text, -1)
	if rateCount := strings.Count(text, "rate("); rateCount == 0 || rateCount != 2*len(pairs) {
		t.Errorf("found %d calls of rate, and %d pairs of a rate and its fallback", rateCount, len(pairs))
	}
	for _, pair := range pairs {
		if pair[1] != pair[2] {
			t.Errorf("the rate of %s falls back to that of %s", pair[1], pair[2])
		}
	}
}

// Grafana replaces a dashboard that has the same uid, or the same title in its folder.
func TestDashboard_BothCanBeImported(t *testing.T) {
	promxFile, otelxFile := readDashboard(t, "../../promx"), readDashboard(t, "../../otelx")
	if promxFile.UID == otelxFile.UID || promxFile.Title == otelxFile.Title {
		t.Errorf("the uids are %q and %q, and the titles %q and %q", promxFile.UID, otelxFile.UID, promxFile.Title, otelxFile.Title)
	}
}

func TestDashboard_PassesGrafanasStrictDecoding(t *testing.T) {
	plugins.RegisterDefaultPlugins()
	for _, plugin := range []string{"promx", "otelx"} {
		var d dashboard.Dashboard //nolint:staticcheck // the file is in the classic format, which older Grafanas can import too
		text := []byte(readFile(t, "../../"+plugin+"/dashboard.json"))
		// On success the SDK returns an empty list of errors, which is not nil.
		if err := d.UnmarshalJSONStrict(text); err != nil && err.Error() != "" {
			t.Errorf("%s: %v", plugin, err)
		}
		require.NoError(t, json.Unmarshal(text, &d))
		require.NoError(t, d.Validate())
	}
}
