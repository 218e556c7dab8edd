package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"
	"github.com/galley/galley/internal/require"
)

// Every scenario for the alerts also tests the live view. Its highest severity is recorded
// as a series, so that promtool can compare it with the alerts at each evaluation.
const viewPlugin, viewSeries = "inspect", "inspect_severity"

// viewLevels are the levels of findings. A value of viewSeries is an index.
var viewLevels = []string{"", "note", "warning", "critical"}

// transientProblems fire no alert because they are short, but tasks were lost, so the view must show them.
var transientProblems = []string{"an overload of 20 seconds"}

// addViewSample records the highest level in view. It fails t for a warning in a healthy scenario.
func (sc scenario) addViewSample(t *testing.T, view *inspect.View, series recording) {
	response := httptest.NewRecorder()
	view.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/?format=json&brief", nil))
	var report struct {
		Pools []struct {
			Findings []struct {
				Level, Title, Text string
				Began              time.Time
			}
		}
	}
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &report))
	isHealthy := sc.alerts == nil && sc.exitTimes == nil && !slices.Contains(transientProblems, sc.name)
	severity := 0
	for _, pool := range report.Pools {
		for _, f := range pool.Findings {
			severity = max(severity, slices.Index(viewLevels, f.Level))
			if f.Began.IsZero() || isHealthy && f.Level != "note" {
				t.Fatalf("at sample %d the view has the finding %+v, expected only notes, each with a start time", len(series[viewSeries]), f)
			}
		}
	}
	series[viewSeries] = append(series[viewSeries], strconv.Itoa(severity))
}

// formatViewTest returns entries of input_series and promql_expr_test. The assertion fails
// if an alert ever fires while the view has no finding of at least its severity.
func (sc recordedScenario) formatViewTest(endTime time.Duration) (input, assertion string) {
	if sc.alerts == nil {
		return "", ""
	}
	series := fmt.Sprintf("%s{scenario=%q}", viewSeries, sc.testName)
	var violations []string
	for index, severity := range []string{"info", "warning", "critical"} {
		violations = append(violations, fmt.Sprintf(`(ALERTS{alertstate="firing", severity=%q, job=~%q} unless on () %s > %d)`,
			severity, regexp.QuoteMeta(sc.testName)+": .*", series, index))
	}
	query := fmt.Sprintf("count_over_time((%s)[%v:%v])", strings.Join(violations, " or "), sc.duration(), sampleInterval)
	return sc.formatInputSeries(series, strings.Join(sc.recordings[viewPlugin][viewSeries], " "), endTime),
		fmt.Sprintf("  - eval_time: %v\n    expr: %q\n    exp_samples: []\n", endTime, query)
}

// stopAfter runs workload for duration, and leaves the pool idle after that.
func stopAfter(duration time.Duration, workload func(*instance)) func(*instance) {
	return func(s *instance) {
		ctx, cancel := context.WithTimeout(s.ctx, duration)
		defer cancel()
		workload(&instance{ctx: ctx, pool: s.pool, callers: s.callers})
	}
}

// submitBursts submits taskCount tasks of a second at once, each period.
func submitBursts(period time.Duration, taskCount int) func(*instance) {
	return func(s *instance) {
		s.callEvery(period, func() {
			for range taskCount {
				_ = s.pool.Execute(s.ctx, sleepFor(time.Second)) // the metrics count its rejections
			}
		})
	}
}

// These are the loads that a view of only the last few seconds would miss or misclassify.
func TestView_MatchesAlerts(t *testing.T) {
	abort := listOptions(executor.WithQueue(12, executor.Abort))
	runScenarios(t, []scenario{
		{name: "a burst every 15 s", alerts: []string{rejectionSpikeAlert}, workload: submitBursts(15*time.Second, 100), opts: abort},
		{name: "bursts with 12% rejected", alerts: []string{rejectionSpikeAlert}, workload: submitBursts(20*time.Second, 16), opts: abort},
		{name: "an overload that ends", alerts: []string{rejectionSpikeAlert}, workload: stopAfter(5*time.Minute, submitBursts(time.Second, 6)), opts: abort},
		{name: "one drop every two minutes", alerts: []string{tasksDroppedAlert}, minutes: 18, workload: submitBursts(2*time.Minute, 3), opts: listOptions(executor.WithQueue(0, executor.Discard))},
		{name: "an error that was lost once", alerts: []string{"ExecutorErrorsLost"}, minutes: 25, workload: submitFailingTask(3 * time.Minute)},
		{name: "a slow retry storm", alerts: []string{"ExecutorRetryStorm"}, minutes: 18, workload: func(s *instance) {
			s.callEvery(7*time.Second, func() {
				s.invokeWithTimeout(time.Minute, func(context.Context) error { return errors.New("unavailable") }, executor.Retry(executor.Backoff{Attempts: 3, First: time.Second}))
			})
		}},
		{
			name: "worker churn", alerts: []string{"ExecutorWorkerChurn"}, minutes: 42, workload: submitBursts(90*time.Second, 3),
			opts: listOptions(executor.WithWorkers(0, 3), executor.WithQueue(0, executor.Block)),
		},
		{name: "a rate-limited batch job", workload: func(s *instance) {
			runProducers(1, 0, time.Second/2, executor.Paced(rate.NewLimiter(1, 1)))(s)
		}},
	})
}
