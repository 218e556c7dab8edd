package main

import (
	"encoding/json"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/hooks"
)

func TestMain(m *testing.M) {
	// The browser tests mostly wait for the page's next poll, so by default more than GOMAXPROCS run at once.
	if err := flag.Set("test.parallel", "4"); err != nil {
		log.Fatal(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

func startPlayground(t *testing.T) *playground {
	t.Helper()
	p, err := newPlayground()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.close)
	return p
}

func newActionRequest(action, form string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://localhost:8080/do/"+action, strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func serveRequest(p *playground, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	p.newHandler(true).ServeHTTP(w, r)
	return w
}

// postAction runs an action, advances the clock by duration, and returns the stats of the pool.
func postAction(t *testing.T, p *playground, action, form string, duration time.Duration) hooks.Stats {
	t.Helper()
	if w := serveRequest(p, newActionRequest(action, form)); w.Code != http.StatusNoContent {
		t.Fatalf("%s %s: status %d: %s", action, form, w.Code, w.Body)
	}
	return advanceClock(p, duration)
}

// advanceClock advances the clock by duration, and returns the stats of the pool.
func advanceClock(p *playground, duration time.Duration) hooks.Stats {
	time.Sleep(duration)
	synctest.Wait()
	return p.currentSession().pool.Stats()
}

func TestTune_AppliesToRunningPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		s := postAction(t, p, "tune", "core=3&max=9&queue=7&policy=discard&keepAlive=11&shedding=off&rate=100&duration=5&failures=100", 1007*time.Millisecond)
		if actual := s.Settings; actual.Core != 3 || actual.Max != 9 || actual.QueueSize != 7 || actual.Policy != "discard" || actual.KeepAlive != 11*time.Second || actual.Shedding {
			t.Errorf("settings = %+v", actual)
		}
		if s.Submitted != 100 || s.Failed != 100 {
			t.Errorf("%d submitted and %d failed, expected 100 of each", s.Submitted, s.Failed)
		}

		var actual state
		w := serveRequest(p, httptest.NewRequest(http.MethodGet, "http://[::1]:8080/state", nil))
		if err := json.NewDecoder(w.Body).Decode(&actual); err != nil || actual.Config.Rate != 100 {
			t.Errorf("state = %+v, %v", actual, err)
		}
	})
}

func TestActions_ChangePoolState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		postAction(t, p, "tune", "rate=0&duration=60000", 0)
		if s := postAction(t, p, "task", "", 0); s.Running != 1 {
			t.Errorf("after one task: %+v", s)
		}
		if s := postAction(t, p, "burst", "", 0); s.Submitted != 1+burstSize || s.Running != 4 {
			t.Errorf("after a burst: %+v", s)
		}
		if s := postAction(t, p, "shutdown", "", time.Second); s.State != hooks.StateShuttingDown || s.Queued != 4 {
			t.Errorf("after shutdown: %+v", s)
		}
		if s := postAction(t, p, "shutdown-now", "", 0); s.State != hooks.StateTerminated || s.DroppedBy.Stopped != 4 {
			t.Errorf("after shutdown now: %+v", s)
		}
		if s := postAction(t, p, "reset", "", time.Second); s.State != hooks.StateRunning || s.Submitted != 3 {
			t.Errorf("a second after reset: %+v", s)
		}
	})
}

func TestProducer_BlockedReportsAndLimitsPendingTasks(t *testing.T) {
	for policy, reason := range map[string]string{"block": "blocked until", "caller-runs": "running a task itself"} {
		synctest.Test(t, func(t *testing.T) {
			p := startPlayground(t)
			postAction(t, p, "tune", "rate=10&duration=60000&policy="+policy, time.Second)
			if notice := p.buildState().PendingNotice; notice != "" {
				t.Errorf("%s: with no pending user task, the page shows %q", policy, notice)
			}
			postAction(t, p, "task", "", 0)
			if notice := p.buildState().PendingNotice; !strings.Contains(notice, reason) || !strings.Contains(notice, "submitted 1 of") {
				t.Errorf("%s: with one task, the page shows %q", policy, notice)
			}
			for range (maxPending - 1) / burstSize {
				postAction(t, p, "burst", "", 0)
			}
			if w := serveRequest(p, newActionRequest("burst", "")); !strings.Contains(w.Body.String(), "producer is blocked") {
				t.Errorf("%s: a burst beyond maxPending returns %d: %s", policy, w.Code, w.Body)
			}
			before := time.Now()
			if s := postAction(t, p, "reset", "", 0); s.Submitted != 0 || time.Since(before) != 0 || p.buildState().PendingNotice != "" {
				t.Errorf("%s: reset took %v and left %+v", policy, time.Since(before), s)
			}
		})
	}
}

func TestProducer_CountsPendingTasksUntilSubmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		postAction(t, p, "tune", "rate=0&duration=1000&policy=block", 0)
		postAction(t, p, "burst", "", 0) // four run and four queue
		if notice := p.buildState().PendingNotice; !strings.Contains(notice, "submitted 12 of") {
			t.Errorf("the page shows %q", notice)
		}
		if s := advanceClock(p, time.Minute); s.Succeeded != burstSize || p.buildState().PendingNotice != "" {
			t.Errorf("after a minute the page shows %q of %+v", p.buildState().PendingNotice, s)
		}
	})
}

func TestShutdown_StopsProducer(t *testing.T) {
	for _, action := range []string{"shutdown", "shutdown-now"} {
		for name, setUp := range map[string]func(*testing.T, *playground){
			"arrivals":      func(t *testing.T, p *playground) { postAction(t, p, "tune", "rate=100", 1005*time.Millisecond) },
			"initial tasks": func(t *testing.T, p *playground) { postAction(t, p, "lesson", "id=seven", 1200*time.Millisecond) },
			"pending tasks": func(t *testing.T, p *playground) {
				postAction(t, p, "tune", "policy=block", 0)
				postAction(t, p, "burst", "", 0)
			},
		} {
			synctest.Test(t, func(t *testing.T) {
				p := startPlayground(t)
				setUp(t, p)
				unsubmitted := p.currentSession().producer.countUnsubmitted()
				s := postAction(t, p, action, "", time.Minute)
				if st := p.buildState(); int(s.RejectedBy.Closed) != unsubmitted || st.Config.Rate != 0 || st.Title != "Shut down" {
					t.Errorf("%s with %s: %d rejected, and the page shows %+v", action, name, s.RejectedBy.Closed, st)
				}
			})
		}
	}
}

func TestShutdown_DisablesOnlyPoolSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		postAction(t, p, "shutdown", "", 0)
		postAction(t, p, "tune", "rate=10", time.Second)
		if s := postAction(t, p, "tune", "rate=0", time.Minute); s.RejectedBy.Closed != 10 {
			t.Errorf("%d rejected in a second of 10 arrivals", s.RejectedBy.Closed)
		}
		if w := serveRequest(p, newActionRequest("tune", "core=1")); !strings.Contains(w.Body.String(), "press Reset") {
			t.Errorf("a change of Core returns %d: %s", w.Code, w.Body)
		}
		if st := p.buildState(); st.Config.Core != defaults.Core || !slices.Contains(st.Disabled, "core") || slices.Contains(st.Disabled, "rate") {
			t.Errorf("the page shows %+v", st)
		}
	})
}

// If the pool rejected a configuration that the page accepts, the user would see
// the pool's own error, which names Go options.
func TestValidate_MatchesPoolValidation(t *testing.T) {
	configs := []config{defaults}
	for _, k := range poolControls {
		values := k.Choices
		if values == nil {
			values = []string{strconv.Itoa(k.Min), "2", strconv.Itoa(k.Max)}
		}
		var next []config
		for _, c := range configs {
			for _, value := range values {
				if err := k.setValue(&c, value); err != nil {
					t.Fatal(err)
				}
				next = append(next, c)
			}
		}
		configs = next
	}
	pool := startPlayground(t).currentSession().pool
	for _, c := range configs {
		if pageErr, poolErr := c.validate(), pool.Tune(c.buildPoolOptions()...); (pageErr == nil) != (poolErr == nil) {
			t.Errorf("%+v: the page shows %v, and the pool %v", c.poolConfig, pageErr, poolErr)
		}
	}
}

func TestActions_InvalidInputChangesNothing(t *testing.T) {
	p := startPlayground(t)
	for _, c := range []struct{ action, form, expected string }{
		{"tune", "max=1000000", "Max must be an integer from 1 to 64"},
		{"tune", "rate=5&queue=-1", "Queue must be"},
		{"tune", "rate=1e99", "Arrivals"},
		{"tune", "failures=101", "Failures"},
		{"tune", "duration=", "Length"},
		{"tune", "rate=5&core=9", "Core of 9 would be above a Max of 4"},
		{"tune", "policy=invalid", "Policy must be one of: block, abort"},
		{"tune", "queue=0&policy=discard-oldest", "discard-oldest needs a Queue"},
		{"tune", "unknown=1", "no control"},
		{"task", "name=" + strings.Repeat("x", maxNameLength+1), "at most"},
		{"task", "name=" + strings.Repeat("x", maxBodyBytes), "too large"},
		{"lesson", "id=none", "no lesson"},
		{"unknown", "", "no action"},
	} {
		w := serveRequest(p, newActionRequest(c.action, c.form))
		if w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), c.expected) {
			t.Errorf("%s %.40s: status %d: %s; expected it to contain %q", c.action, c.form, w.Code, w.Body, c.expected)
		}
		r := newActionRequest(c.action, c.form)
		r.URL.Path = "/validate/" + c.action
		if reason := serveRequest(p, r).Body.String(); reason != w.Body.String() {
			t.Errorf("%s %.40s: validation returns %q, and the action %q", c.action, c.form, reason, w.Body)
		}
		if actual := p.buildState().Config; actual != defaults {
			t.Fatalf("%s %.40s changed the controls to %+v", c.action, c.form, actual)
		}
	}
}

func TestValidate_ValidActionChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPlayground(t)
		before := p.buildState()
		for action, form := range map[string]string{"tune": "max=9", "task": "", "burst": "", "shutdown": "", "reset": "", "lesson": "id=seven"} {
			r := newActionRequest(action, form)
			r.URL.Path = "/validate/" + action
			if w := serveRequest(p, r); w.Code != http.StatusOK || w.Body.Len() > 0 {
				t.Errorf("%s: status %d: %s", action, w.Code, w.Body)
			}
			if s := advanceClock(p, 0); s.Submitted > 0 || !reflect.DeepEqual(p.buildState(), before) {
				t.Errorf("validating %s changed the state to %+v", action, p.buildState())
			}
		}
	})
}

func TestHandler_RejectsOtherOrigins(t *testing.T) {
	p := startPlayground(t)
	for name, modify := range map[string]func(*http.Request){
		"another site":        func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") },
		"another port":        func(r *http.Request) { r.Header.Set("Origin", "http://localhost:9090") },
		"a rebound host name": func(r *http.Request) { r.Host = "rebound.example:8080" },
		"a GET request":       func(r *http.Request) { r.Method = http.MethodGet },
	} {
		r := newActionRequest("shutdown-now", "")
		modify(r)
		if w := serveRequest(p, r); w.Code < 400 || p.currentSession().pool.Stats().State != hooks.StateRunning {
			t.Fatalf("%s stopped the pool: status %d", name, w.Code)
		}
	}
}
