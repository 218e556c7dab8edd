package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/galley/galley/internal/require"
)

const (
	rulesFile = "../../promx/alerts.yml"

	// speedup is the divisor of the rules' durations and of the scrape interval.
	speedup        = 60
	scrapeInterval = 15 * time.Second / speedup

	listenFlag       = "--web.listen-address=127.0.0.1:0"
	listeningPattern = `msg="Listening on".* address=(\S+)`
)

// monitoring is a real Prometheus that runs the shipped rules, a real
// Alertmanager, and the webhook that receives the alerts.
type monitoring struct {
	plugin     string // the directory of the rules and the dashboard
	prometheus string // its address
	startTime  time.Time
	endTime    time.Time // zero while samples still arrive
	step       time.Duration
	alerts     sync.Map // from "alertname/pool" to the last status that the webhook received
}

// startMonitoring returns when the target has been scraped and Prometheus has discovered
// its Alertmanager. If target is empty, the caller pushes through newOTLPExporter instead.
func startMonitoring(t *testing.T, target, plugin, feature string) *monitoring {
	t.Helper()
	var prometheus string
	if plugin == "otelx" { // whose names Prometheus 3 may store differently
		prometheus = findPrometheusProgram(t, "prometheus", 3)
	} else {
		prometheus = findProgram(t, "prometheus")
	}
	alertmanager := findProgram(t, "prometheus-alertmanager", "alertmanager")
	m := &monitoring{plugin: "../../" + plugin, startTime: time.Now(), step: scrapeInterval}
	webhook := httptest.NewServer(m)
	t.Cleanup(webhook.Close)

	dir := t.TempDir()
	writeFile := func(name, text string) string {
		name = filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
		return name
	}

	alertmanagerAddr := startProcess(t, nil, alertmanager, listenFlag, "--cluster.listen-address=", "--storage.path="+t.TempDir(),
		"--config.file="+writeFile("alertmanager.yml", fmt.Sprintf(`
route: {receiver: test, group_by: ['...'], group_wait: 0s, group_interval: %v}
receivers: [{name: test, webhook_configs: [{url: %q, send_resolved: true}]}]
`, scrapeInterval, webhook.URL))).waitForOutput(t, listeningPattern)[1]

	config := fmt.Sprintf(`
global: {scrape_interval: %v}
rule_files: [%q]
alerting: {alertmanagers: [{static_configs: [{targets: [%q]}]}]}
`, scrapeInterval, writeFile("alerts.yml", scaleRuleDurations(t, readFile(t, m.plugin+"/alerts.yml"))), alertmanagerAddr)
	if target == "" {
		m.startPrometheus(t, prometheus, config, "--enable-feature="+feature, enableOTLP)
	} else {
		config += fmt.Sprintf("scrape_configs: [{job_name: service, static_configs: [{targets: [%q]}]}]", target)
		m.startPrometheus(t, prometheus, config, "--enable-feature="+feature)
		require.WaitUntil(t, "the first scrape", func() bool { return m.queryLatest(t, "up") == 1 })
	}
	require.WaitUntil(t, "Prometheus to discover Alertmanager", func() bool {
		return len(callPrometheusAPI[struct{ ActiveAlertmanagers []struct{} }](t, m, "alertmanagers", nil).ActiveAlertmanagers) > 0
	})
	return m
}

// startPrometheus returns when the program at path is ready for queries.
func (m *monitoring) startPrometheus(t *testing.T, path, config string, flags ...string) {
	t.Helper()
	configPath := filepath.Join(t.TempDir(), "prometheus.yml")
	require.NoError(t, os.WriteFile(configPath, []byte(config), 0o600))
	server := startProcess(t, nil, path, append(flags, listenFlag, "--config.file="+configPath, "--storage.tsdb.path="+t.TempDir())...)
	m.prometheus = server.waitForOutput(t, listeningPattern)[1]
	server.waitForOutput(t, "Server is ready") // logged before or after the address
}

// scaleRuleDurations divides every duration in the rules by speedup.
func scaleRuleDurations(t *testing.T, rules string) string {
	return regexp.MustCompile(`\b(\d+[smh])+\b`).ReplaceAllStringFunc(rules, func(s string) string {
		d, err := time.ParseDuration(s)
		require.NoError(t, err)
		return fmt.Sprint((d / speedup).Milliseconds(), "ms")
	})
}

// ServeHTTP is the webhook.
func (m *monitoring) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var notification struct {
		Alerts []struct {
			Status string
			Labels map[string]string
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&notification); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for _, a := range notification.Alerts {
		m.alerts.Store(a.Labels["alertname"]+"/"+cmp.Or(a.Labels["pool"], a.Labels["executor_pool_name"]), a.Status)
	}
}

func (m *monitoring) waitForAlert(t *testing.T, alert, status string) {
	t.Helper()
	startTime := time.Now()
	require.WaitUntil(t, alert+" to be "+status, func() bool {
		actual, _ := m.alerts.Load(alert)
		return actual == status
	})
	t.Logf("%s was %s after %v", alert, status, time.Since(startTime).Round(scrapeInterval))
}

// callPrometheusAPI calls Prometheus's HTTP API and returns the data.
func callPrometheusAPI[T any](t *testing.T, m *monitoring, path string, params url.Values) T {
	t.Helper()
	resp, err := http.Get("http://" + m.prometheus + "/api/v1/" + path + "?" + params.Encode())
	require.NoError(t, err)
	defer resp.Body.Close()
	var body struct {
		Error string
		Data  T
	}
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&body))
	if body.Error != "" {
		t.Fatalf("%s %v: %s", path, params, body.Error)
	}
	return body.Data
}

// queryRange returns the values of query over the monitored period, concatenated by series.
func (m *monitoring) queryRange(t *testing.T, query string) (values []float64) {
	t.Helper()
	type matrix struct {
		Result []struct{ Values [][2]any } // a time, and a number in a string
	}
	for _, series := range callPrometheusAPI[matrix](t, m, "query_range", url.Values{
		"query": {query},
		"start": {m.startTime.Format(time.RFC3339Nano)},
		"end":   {cmp.Or(m.endTime, time.Now()).Format(time.RFC3339Nano)},
		"step":  {m.step.String()},
	}).Result {
		for _, point := range series.Values {
			v, err := strconv.ParseFloat(point[1].(string), 64)
			require.NoError(t, err)
			values = append(values, v)
		}
	}
	return values
}

// queryLatest returns the latest value of a query that has one series, or -1 if it
// has no sample.
func (m *monitoring) queryLatest(t *testing.T, query string) float64 {
	t.Helper()
	values := append([]float64{-1}, m.queryRange(t, query)...)
	return values[len(values)-1]
}

// hasExemplar reports whether a series in the query has an exemplar of the trace.
func (m *monitoring) hasExemplar(t *testing.T, query, traceID string) bool {
	t.Helper()
	type series struct {
		Exemplars []struct{ Labels map[string]string }
	}
	for _, s := range callPrometheusAPI[[]series](t, m, "query_exemplars", url.Values{"query": {query}}) {
		for _, e := range s.Exemplars {
			if e.Labels["trace_id"] == traceID {
				return true
			}
		}
	}
	return false
}
