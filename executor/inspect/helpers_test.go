package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

const ms = time.Millisecond

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// newPool returns a pool with the plugin. It is stopped at the end of the test.
func newPool(t testing.TB, plugin hooks.Plugin, name string, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.New(name, append(opts, executor.WithHooks(plugin))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		pool.ShutdownNow()
		<-pool.Terminated()
	})
	return pool
}

func waitForCancel(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func returnError(context.Context) error { return errors.New("test error") }

// newSleepTask is not inlined, so that its tasks all have one name.
//
//go:noinline
func newSleepTask(d time.Duration) executor.Task {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func executeNamed(t testing.TB, pool *executor.Pool, name string, task executor.Task, opts ...executor.TaskOption) {
	t.Helper()
	if err := pool.Execute(context.Background(), task, append(opts, executor.Named(name))...); err != nil {
		t.Fatal(err)
	}
}

func sendGet(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

// fetchReport returns what v serves as JSON. query is appended to the URL.
func fetchReport(t testing.TB, v *View, query string) report {
	t.Helper()
	var r report
	if err := json.Unmarshal(sendGet(v, "/?format=json"+query).Body.Bytes(), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func fetchPoolReport(t testing.TB, v *View) poolReport {
	t.Helper()
	pools := fetchReport(t, v, "").Pools
	if len(pools) != 1 {
		t.Fatalf("the view has %d pools, expected 1", len(pools))
	}
	return pools[0]
}

func listNames(tasks []task) []string {
	return mapSlice(tasks, func(t task) string { return t.Name })
}

// A stubPool cannot list its tasks. A test calls its hooks.
type stubPool struct{ stats hooks.Stats }

func (*stubPool) Name() string         { return "stub" }
func (p *stubPool) Stats() hooks.Stats { return p.stats }

func attachStub(t testing.TB, v *View, pool *stubPool) hooks.Hooks {
	t.Helper()
	h, err := v.Attach(pool)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

// A scenario is a real pool under load, in virtual time.
type scenario struct {
	t              *testing.T
	view           *View
	pool           *executor.Pool
	cpuUtilization float64 // of GOMAXPROCS that the process uses; set it before startPool
	submitters     sync.WaitGroup
	ctx            context.Context
}

func runScenario(t *testing.T, run func(*scenario)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &scenario{t: t, view: New(), cpuUtilization: 0.5, ctx: t.Context()}
		start := time.Now()
		s.view.readCPUTime = func() time.Duration {
			return time.Second + toDuration(s.cpuUtilization*float64(runtime.GOMAXPROCS(0))*time.Since(start).Seconds())
		}
		t.Cleanup(s.submitters.Wait)
		run(s)
	})
}

// smallPool serves 40 tasks of 100 ms a second.
var smallPool = []executor.Option{executor.WithWorkers(4, 4), executor.WithQueue(20, executor.Abort)}

func (s *scenario) startPool(opts ...executor.Option) { s.pool = newPool(s.t, s.view, "pool", opts...) }

// callAtRate calls f at a steady rate for duration, on a new goroutine.
func (s *scenario) callAtRate(duration time.Duration, ratePerSecond float64, f func()) {
	end := time.Now().Add(duration)
	s.submitters.Go(func() {
		for s.ctx.Err() == nil && time.Now().Before(end) {
			time.Sleep(toDuration(1 / ratePerSecond))
			f()
		}
	})
}

func (s *scenario) submitAtRate(duration time.Duration, ratePerSecond float64, task executor.Task, opts ...executor.TaskOption) {
	s.callAtRate(duration, ratePerSecond, func() { s.submitBurst(1, task, opts...) })
}

func (s *scenario) submitBurst(taskCount int, task executor.Task, opts ...executor.TaskOption) {
	for range taskCount {
		_ = s.pool.Execute(context.Background(), task, opts...) // the view counts the rejections
	}
}

// assertNoProblems fails if there is a finding other than a note at any time in the next duration.
func (s *scenario) assertNoProblems(duration time.Duration) {
	s.t.Helper()
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(2700 * ms) {
		findings := s.view.buildReport(reportQuery{isBrief: true}).Pools[0].Findings
		if slices.ContainsFunc(findings, func(f finding) bool { return f.Level != note }) {
			s.t.Fatalf("%v before the end, findings = %+v, expected only notes", time.Until(end), findings)
		}
	}
}

// requireFindingsAfter sleeps, and then requires findings of exactly these kinds, with advice only in the first.
func (s *scenario) requireFindingsAfter(delay time.Duration, kinds ...string) []finding {
	s.t.Helper()
	synctest.Sleep(delay)
	r := fetchReport(s.t, s.view, "&pool=pool")
	findings := append(r.Findings, r.Pools[0].Findings...)
	if !slices.Equal(mapSlice(findings, func(f finding) string { return f.Kind }), kinds) {
		s.t.Fatalf("findings = %+v, expected the kinds %q", findings, kinds)
	}
	for i, f := range findings {
		if (f.Advice != "") != (i == 0) {
			s.t.Fatalf("findings = %+v, expected advice in the first and no other", findings)
		}
	}
	return findings
}

func (s *scenario) assertFinding(f finding, expectedLevel level, expectedParts ...string) {
	s.t.Helper()
	text := f.Title + ". " + f.Text + " " + f.Advice
	if f.Level != expectedLevel || slices.ContainsFunc(expectedParts, func(part string) bool { return !strings.Contains(text, part) }) {
		s.t.Errorf("%s: %s\nexpected %s with %q", f.Level, text, expectedLevel, expectedParts)
	}
}

// assertInterval tolerates an error of 2 seconds, for the sampling period. A zero endTime denotes an active finding.
func (s *scenario) assertInterval(f finding, startTime, endTime time.Time) {
	s.t.Helper()
	if f.Began.Sub(startTime).Abs() > 2*time.Second || f.Ended.Sub(endTime).Abs() > 2*time.Second {
		s.t.Errorf("%s lasted from %v to %v, expected from %v to %v", f.Kind, f.Began, f.Ended, startTime, endTime)
	}
}
