package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

func TestReport_ListsRunningAndQueuedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		pool := newPool(t, v, "seven", executor.WithWorkers(2, 4), executor.WithQueue(2, executor.Abort))
		for i := 1; i <= 7; i++ {
			_ = pool.Execute(t.Context(), waitForCancel, executor.Named(strconv.Itoa(i))) // the view reports which was rejected
			time.Sleep(time.Second)
		}

		p := fetchPoolReport(t, v)
		running := mapSlice(p.Running, func(t task) string { return fmt.Sprintf("%s on %d for %gs", t.Name, t.Worker, t.Age) })
		if expected := []string{"1 on 1 for 7s", "2 on 2 for 6s", "5 on 3 for 3s", "6 on 4 for 2s"}; !slices.Equal(running, expected) {
			t.Errorf("running = %q, expected %q", running, expected)
		}
		if actual := listNames(p.Queued); !slices.Equal(actual, []string{"3", "4"}) {
			t.Errorf("queued = %q, expected 3 and 4", actual)
		}
		if len(p.Events) != 1 {
			t.Fatalf("events = %+v, expected one", p.Events)
		}
		e := p.Events[0]
		if e.Kind != "rejected" || e.Reason != hooks.ReasonFull || e.Task.Name != "7" || time.Since(e.Time) != time.Second {
			t.Errorf("event = %+v, expected 7 rejected as full a second ago", e)
		}
		if !strings.HasPrefix(e.Task.Source, "helpers_test.go:") {
			t.Errorf("source = %q, expected the file without its directory", e.Task.Source)
		}
		if expected := (gauges{Workers: 4, Running: 4, Queued: 2, WaitingFor: waitCounts{Worker: 2}}); p.Gauges != expected {
			t.Errorf("gauges = %+v, expected %+v", p.Gauges, expected)
		}
		if p.Totals.Submitted != 7 || p.Totals.RejectedBy[hooks.ReasonFull] != 1 {
			t.Errorf("totals = %+v, expected 7 submitted and 1 rejected as full", p.Totals)
		}
	})
}

func TestReport_ShowsTimeUntilReaping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		pool := newPool(t, v, "idle",
			executor.WithWorkers(1, 2), executor.WithQueue(0, executor.Abort), executor.WithKeepAlive(time.Minute))
		for _, d := range []time.Duration{time.Second, 2 * time.Second} {
			executeNamed(t, pool, "sleep", func(context.Context) error { time.Sleep(d); return nil })
		}

		time.Sleep(21 * time.Second)
		idle := fetchPoolReport(t, v).Idle
		if len(idle) != 2 || idle[0].Idle != 20 || idle[0].ReapIn == nil || *idle[0].ReapIn != 40 || idle[1].ReapIn != nil {
			t.Fatalf("idle = %+v, expected one with 40 s left and one that is not reapable", idle)
		}

		time.Sleep(time.Minute)
		p := fetchPoolReport(t, v)
		if len(p.Idle) != 1 || len(p.Events) != 1 || p.Events[0].Kind != "reaped" || p.Events[0].Worker != idle[0].Worker {
			t.Errorf("idle = %+v, events = %+v; expected worker %d reaped", p.Idle, p.Events, idle[0].Worker)
		}
	})
}

func TestEvents_ListEveryKindLatestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		pool := newPool(t, v, "events",
			executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Discard), executor.WithStuckAfter(time.Minute))
		for _, step := range []func(){
			func() { executeNamed(t, pool, "fails", returnError) },
			func() { executeNamed(t, pool, "hangs", waitForCancel); time.Sleep(3 * time.Minute) },
			func() { executeNamed(t, pool, "excess", waitForCancel) },
			func() { pool.ShutdownNow() },
			func() { _ = pool.Execute(t.Context(), waitForCancel, executor.Named("late")) },
		} {
			step()
			time.Sleep(time.Second)
		}

		actual := mapSlice(fetchPoolReport(t, v).Events, func(e event) string {
			return strings.Join(strings.Fields(e.Kind+" "+string(e.Reason)+" "+e.Task.Name), " ")
		})
		expected := []string{
			"rejected closed late", "terminated", "shutdown", "dropped discarded excess", "stuck hangs", "lost unhandled fails",
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("events = %q, expected %q", actual, expected)
		}
	})
}

func TestWithErrorText_ShowsErrorsButNoContextValues(t *testing.T) {
	type key struct{}
	for _, showsErrorText := range []bool{false, true} {
		v := New()
		if showsErrorText {
			v = New(WithErrorText())
		}
		pool := newPool(t, v, "private")
		ctx := context.WithValue(t.Context(), key{}, "secret value")
		err := errors.Join(
			pool.Execute(ctx, func(context.Context) error { return errors.New("secret error") }),
			pool.Execute(ctx, func(context.Context) error { panic("secret panic") }),
			pool.Close(),
		)
		if err != nil {
			t.Fatal(err)
		}
		body := sendGet(v, "/?format=json").Body.String()
		for text, expected := range map[string]bool{"secret error": showsErrorText, "secret panic": showsErrorText, "secret value": false} {
			if strings.Contains(body, text) != expected {
				t.Errorf("with error text %t: %q shown = %t", showsErrorText, text, !expected)
			}
		}
	}
}

func TestReport_TruncatesAndEscapesUserText(t *testing.T) {
	v := New(WithErrorText())
	h := attachStub(t, v, &stubPool{})
	longText := "<script>\xff" + strings.Repeat("x", 1<<20)
	for _, err := range []error{errors.New(longText), (*hooks.PanicError)(nil)} {
		h.Lost(t.Context(), hooks.TaskInfo{Label: longText}, hooks.Failure{Reason: hooks.ReasonUnhandled, Err: err})
	}

	if body := sendGet(v, "/?format=json").Body.String(); len(body) > 5<<10 || strings.Contains(body, "<") {
		t.Errorf("the JSON has %d bytes: %.2000s", len(body), body)
	}
	events := fetchPoolReport(t, v).Events
	if len(events) != 2 || !strings.Contains(events[0].Error, "PanicError") || !strings.HasPrefix(events[1].Task.Name, "<script>\uFFFDxx") {
		t.Errorf("events = %+v", events)
	}
}

func TestReport_TruncatesLongQueue(t *testing.T) {
	const n = 20_000 // BenchmarkReport has a million
	v := New()
	pool := newPool(t, v, "long", executor.WithWorkers(1, 1), executor.WithQueue(executor.Unbounded, executor.Block))
	executeNamed(t, pool, "running", waitForCancel)
	executeNamed(t, pool, "head", waitForCancel)
	for range n - 1 {
		if err := pool.Execute(context.Background(), waitForCancel); err != nil {
			t.Fatal(err)
		}
	}

	p := fetchPoolReport(t, v)
	if p.Gauges.Queued != n || len(p.Queued) != maxListLength || p.Queued[0].Name != "head" || p.Settings.QueueSize != -1 {
		t.Errorf("%d queued of %d, listed: %q", p.Gauges.Queued, p.Settings.QueueSize, listNames(p.Queued))
	}
}

func TestView_AllowsDuplicatePoolNames(t *testing.T) {
	v := New()
	first := newPool(t, v, "mail", executor.WithWorkers(1, 1))
	newPool(t, v, "other")
	newPool(t, v, "mail", executor.WithWorkers(3, 3))
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}

	actual := mapSlice(fetchReport(t, v, "&pool=mail").Pools, func(p poolReport) string {
		return fmt.Sprint(p.ID, " ", p.State, " ", p.Settings.Max)
	})
	if expected := []string{"3 running 3", "1 terminated 1"}; !slices.Equal(actual, expected) {
		t.Errorf("pools = %q, expected %q", actual, expected)
	}
}

func TestView_ReusesOrdinalOfTerminatedPool(t *testing.T) {
	v := New()
	first := newPool(t, v, "mail")
	newPool(t, v, "mail")
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	newPool(t, v, "mail")

	for query, expected := range map[string][]int{"&pool=mail&nth=1": {3, 1}, "&pool=mail&nth=2": {2}, "&pool=mail&nth=3": {}} {
		r := fetchReport(t, v, query)
		if ids := mapSlice(r.Pools, func(p poolReport) int { return p.ID }); !slices.Equal(ids, expected) || r.Total != 3 {
			t.Errorf("%s returns the pools %v of %d, expected %v of 3", query, ids, r.Total, expected)
		}
	}
}

func TestReport_ShowsWaitReasons(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		pool := newPool(t, v, "waits", executor.Fixed(1))
		executeNamed(t, pool, "retried", returnError, executor.Retry(executor.Backoff{Attempts: 2, First: 4 * time.Hour}))
		synctest.Wait()
		executeNamed(t, pool, "running", waitForCancel, executor.Serial("acme"))
		executeNamed(t, pool, "serial", waitForCancel, executor.Serial("acme"))
		executeNamed(t, pool, "urgent", waitForCancel, executor.Priority(executor.High))
		if _, err := pool.Repeat(t.Context(), executor.FixedRate(time.Minute, time.Hour), waitForCancel, executor.Named("series")); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)

		p := fetchPoolReport(t, v)
		actual := mapSlice(p.Queued, func(t task) string { return fmt.Sprint(t.Name, "/", t.Key, "/", t.Priority, "/", t.WaitsFor) })
		if expected := []string{"serial/acme//key", "urgent//high/worker"}; !slices.Equal(actual, expected) {
			t.Errorf("queued = %q, expected %q", actual, expected)
		}
		if expected := []keyLoad{{"acme", 1, 1, 0}}; !slices.Equal(p.Keys, expected) {
			t.Errorf("keys = %v, expected %v", p.Keys, expected)
		}
		if len(p.Delayed) != 2 {
			t.Fatalf("delayed = %+v, expected two", p.Delayed)
		}
		if d := p.Delayed[0]; !d.Repeating || d.DueIn != 59 || time.Until(d.Due) != 59*time.Second || d.Period != 3600 {
			t.Errorf("the series is %+v, expected it due in 59 s and then hourly", d)
		}
		if d := p.Delayed[1]; d.Name != "retried" || d.Attempt != 2 || d.WaitsFor != hooks.ReasonBackoff {
			t.Errorf("the retried task is %+v, expected it in the back-off before attempt 2", d)
		}
	})
}

func TestReport_LimitsPoolCount(t *testing.T) {
	v := New()
	for i := range maxPoolsPerReport + 3 {
		newPool(t, v, fmt.Sprint("p", i))
	}
	if r := fetchReport(t, v, ""); len(r.Pools) != maxPoolsPerReport || r.Omitted != 3 {
		t.Errorf("%d listed and %d omitted, expected %d and 3", len(r.Pools), r.Omitted, maxPoolsPerReport)
	}
	if r := fetchReport(t, v, "&brief"); len(r.Pools) != maxPoolsPerReport+3 || r.Omitted != 0 || r.Pools[0].Events != nil {
		t.Errorf("a brief report lists %d and omits %d, with the events %v", len(r.Pools), r.Omitted, r.Pools[0].Events)
	}
	if r := fetchReport(t, v, fmt.Sprint("&pool=p", maxPoolsPerReport)); len(r.Pools) != 1 {
		t.Errorf("an omitted pool, requested by name, returns %d pools", len(r.Pools))
	}
}

func TestView_ReleasesTerminatedPools(t *testing.T) {
	v := New()
	var pools []weak.Pointer[stubPool]
	for range 20 {
		pool := &stubPool{}
		pools = append(pools, weak.Make(pool))
		attachStub(t, v, pool).Terminated(hooks.Stats{})
	}

	runtime.GC()
	for i, pool := range pools {
		if isReachable, expected := pool.Value() != nil, i >= len(pools)-maxTerminatedPools; isReachable != expected {
			t.Errorf("pool %d of %d: reachable = %t", i+1, len(pools), isReachable)
		}
	}
	ids := mapSlice(fetchReport(t, v, "").Pools, func(p poolReport) int { return p.ID })
	if expected := []int{20, 19, 18, 17, 16}; !slices.Equal(ids, expected) {
		t.Errorf("listed %v, expected %v", ids, expected)
	}
}

func TestEvents_RetainNoContextOrError(t *testing.T) {
	type key struct{}
	v := New(WithErrorText())
	err := &hooks.PanicError{Value: "large value"}
	pointer := weak.Make(err)
	attachStub(t, v, &stubPool{}).Lost(context.WithValue(t.Context(), key{}, err), hooks.TaskInfo{}, hooks.Failure{Err: err})

	runtime.GC()
	if pointer.Value() != nil {
		t.Error("the view keeps the error reachable")
	}
	if events := fetchPoolReport(t, v).Events; len(events) != 1 || events[0].Error != "panic: large value" {
		t.Errorf("events = %+v", events)
	}
}

func TestReport_SupportsPoolWithoutSnapshots(t *testing.T) {
	v := New()
	attachStub(t, v, &stubPool{hooks.Stats{Queued: 3}})
	if body := sendGet(v, "/?format=json").Body.String(); strings.Contains(body, "null") || fetchPoolReport(t, v).Gauges.Queued != 3 {
		t.Errorf("the JSON is %s, expected 3 queued and empty lists", body)
	}
}

func TestAttach_SetsNoPerTaskHook(t *testing.T) {
	if h := attachStub(t, New(), &stubPool{}); h.BeforeExecute != nil || h.AfterExecute != nil || h.Saturated != nil {
		t.Error("the view has a hook on the path of every task")
	}
}

// stalledWriter is a client that stops reading.
type stalledWriter struct {
	*httptest.ResponseRecorder
	resume chan struct{}
}

func (w stalledWriter) Write(p []byte) (int, error) {
	<-w.resume
	return len(p), nil
}

func TestServeHTTP_StalledClientBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := New()
		pool := newPool(t, v, "first")
		w := stalledWriter{httptest.NewRecorder(), make(chan struct{})}
		defer close(w.resume)
		go v.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
		synctest.Wait()

		executeNamed(t, pool, "fails", returnError)
		if err := pool.Close(); err != nil {
			t.Fatal(err)
		}
		newPool(t, v, "second")
		if r := fetchReport(t, v, ""); len(r.Pools) != 2 || r.Pools[1].Totals.Lost != 1 {
			t.Errorf("another client gets %+v", r)
		}
	})
}

func TestEvents_CountEveryRejectionDuringRequests(t *testing.T) {
	v := New()
	pool := newPool(t, v, "busy", executor.WithWorkers(1, 4), executor.WithQueue(4, executor.Abort))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 3000 {
				_ = pool.Go(runtime.Gosched) // many are rejected
				if i%100 == 0 {
					sendGet(v, "/?format=json")
				}
			}
		})
	}
	wg.Wait()

	p := fetchPoolReport(t, v)
	if n := countEvents(p.Events, "rejected"); n == 0 || n != p.Totals.Rejected {
		t.Errorf("the events represent %d rejections of %d", n, p.Totals.Rejected)
	}
}
