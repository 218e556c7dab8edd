package view

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/galley/galley/examples/internal/browser"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	defer browser.StopShared()
	m.Run()
}

// serveWithShortInterval serves h, whose page then polls every 100 ms, and returns its URL.
func serveWithShortInterval(t *testing.T, h http.Handler) string {
	return browser.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Has("format") || query.Has("asset") {
			h.ServeHTTP(w, r)
			return
		}
		page := httptest.NewRecorder()
		h.ServeHTTP(page, r)
		w.Header().Set("Content-Security-Policy", page.Header().Get("Content-Security-Policy"))
		_, _ = w.Write(bytes.Replace(page.Body.Bytes(), []byte(`data-interval="1000"`), []byte(`data-interval="100"`), 1))
	}))
}

const longName = "billing.(*InvoiceService).ReconcileOutstandingSettlementBatches"

// A fixture is a program whose pools run in virtual time.
type fixture struct {
	t          *testing.T
	view       *inspect.View
	poolNames  []string
	submitters sync.WaitGroup
}

// recordFixture runs startPools for duration, and returns a handler that serves the view's
// responses at that time. The reports come from real pools, but do not depend on the machine's load.
func recordFixture(t *testing.T, duration time.Duration, startPools func(*fixture)) http.Handler {
	type request struct {
		pool           string
		includesStacks bool
	}
	responses := map[request][]byte{}
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, view: inspect.New(inspect.WithErrorText())}
		t.Cleanup(f.submitters.Wait)
		startPools(f)
		time.Sleep(duration)
		fetch := func(query string) []byte {
			w := httptest.NewRecorder()
			f.view.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json&"+query, nil))
			return w.Body.Bytes()
		}
		responses[request{}] = fetch("brief")
		for _, name := range append(f.poolNames, "missing") {
			responses[request{name, false}] = fetch("pool=" + name)
			responses[request{name, true}] = fetch("brief&stacks&pool=" + name)
		}
	})
	assets := inspect.New()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Has("format") {
			_, _ = w.Write(responses[request{query.Get("pool"), query.Has("stacks")}])
		} else {
			assets.ServeHTTP(w, r)
		}
	})
}

// startFortyPools has, after 200 seconds, ten pools with a problem, four batch jobs, and 26 others.
func startFortyPools(f *fixture) {
	const unreachableOffset = time.Hour
	ctx := f.t.Context()
	for i := range 22 {
		p := f.newPool(fmt.Sprint([]string{"api", "cache", "index"}[i%3], "-", i/3+1), executor.Fixed(4+4*(i%4)))
		f.submitEvery(p, 0, unreachableOffset, time.Duration(300+74*i)*time.Millisecond, newSleepTask(time.Duration(600+100*i)*time.Millisecond))
	}
	abort := func(workerCount, queueSize int) []executor.Option {
		return []executor.Option{executor.WithWorkers(workerCount, workerCount), executor.WithQueue(queueSize, executor.Abort)}
	}

	payments := f.newPool("payments", abort(8, 50)...)
	f.submitEvery(payments, 0, unreachableOffset, 50*time.Millisecond, chargeCard)
	f.submitEvery(payments, 130*time.Second, unreachableOffset, 15*time.Millisecond, chargeCard)

	thumbnails := f.newPool("thumbnails", abort(4, 10)...)
	for range 100 {
		f.submitEvery(thumbnails, 0, unreachableOffset, 15*time.Second, newSleepTask(100*time.Millisecond), executor.Named("resize"))
	}
	search := f.newPool("search", abort(4, 10)...)
	f.submitEvery(search, 0, unreachableOffset, 200*time.Millisecond, newSleepTask(100*time.Millisecond), executor.Named("query"))
	f.submitEvery(search, 100*time.Second, 135*time.Second, 10*time.Millisecond, newSleepTask(100*time.Millisecond), executor.Named("suggest"))

	database := f.newPool("database", executor.Fixed(2))
	f.submitEvery(f.newPool("checkout", abort(8, 10)...), 0, unreachableOffset, 100*time.Millisecond, func(ctx context.Context) error {
		return database.InvokeTask(ctx, newSleepTask(500*time.Millisecond), executor.Named("insert order"))
	}, executor.Named("confirm order"))

	exports := f.newPool("exports", executor.Fixed(4), executor.WithStuckAfter(time.Minute))
	f.requireNoError(exports.Execute(ctx, writeReport, executor.Named(longName)))
	f.submitEvery(exports, 0, unreachableOffset, time.Second, newSleepTask(2*time.Second), executor.Named("export orders"))

	webhooks := f.newPool("webhooks", abort(6, 40)...)
	f.submitEvery(webhooks, 0, unreachableOffset, 1500*time.Millisecond, newSleepTask(time.Second),
		executor.Named("deliver"), executor.Serial("globex"), executor.Priority(executor.Low))
	f.submitEvery(webhooks, 50*time.Second, unreachableOffset, 100*time.Millisecond, newSleepTask(time.Second), executor.Named("deliver"), executor.Limit("acme", 3))
	_, err := webhooks.Repeat(ctx, executor.FixedRate(0, 5*time.Minute), newSleepTask(0), executor.Named("rotate secrets"))
	f.requireNoError(err)
	_, err = executor.Schedule(ctx, webhooks, 30*time.Hour, func(context.Context) (int, error) { return 0, nil }, executor.Named("send digest"))
	f.requireNoError(err)

	failToConnect := func(context.Context) error { return errors.New("dial tcp: connection refused") }
	f.submitEvery(f.newPool("mail", executor.Fixed(2)), 170*time.Second, unreachableOffset, 2*time.Second, failToConnect, executor.Named("send receipt"))

	orders := f.newPool("orders", executor.Fixed(2), executor.WithStuckAfter(30*time.Second))
	f.requireNoError(errors.Join(orders.Pause(), submitDeadlockingTask(orders), submitDeadlockingTask(orders)))
	orders.Resume()

	uploads := f.newPool("uploads", executor.Single())
	f.requireNoError(errors.Join(uploads.Close(), f.newPool("migrations", executor.Single()).Close()))
	f.submitEvery(uploads, 0, unreachableOffset, time.Second, newSleepTask(0), executor.Named("scan file"))

	gateway := f.newPool("gateway", executor.Fixed(500), executor.WithStuckAfter(0))
	for range 70 {
		f.requireNoError(gateway.Execute(ctx, waitForLock, executor.Named("long poll")))
	}
	time.AfterFunc(199*time.Second, func() {
		for range 430 {
			_ = gateway.Execute(ctx, newSleepTask(5*time.Second), executor.Named("query")) // the test checks the count
		}
	})

	wrapped, err := executor.Wrap("legacy", func(run func()) error { go run(); return nil }, executor.WithHooks(f.view))
	f.requireNoError(err)
	f.submitEvery(f.addPool(wrapped), 0, unreachableOffset, 400*time.Millisecond, newSleepTask(time.Second))

	f.submitEvery(f.newPool("geocoder", executor.Fixed(2)), 180*time.Second, unreachableOffset, 500*time.Millisecond, failToConnect,
		executor.Named("look up"), executor.Retry(executor.Backoff{Attempts: 10, First: time.Second}))
	f.startBatchJobs()
}

// startBatchJobs keeps four pools full, with no failure.
func (f *fixture) startBatchJobs() {
	ctx, task := f.t.Context(), newSleepTask(time.Second)
	paced := executor.Paced(rate.NewLimiter(1, 1))
	for name, submit := range map[string]func(*executor.Pool){
		"batch-loop":  func(p *executor.Pool) { _ = p.Execute(ctx, task) },
		"batch-paced": func(p *executor.Pool) { _ = p.Execute(ctx, task, paced) },
		"batch-group": func(p *executor.Pool) {
			g := executor.NewGroup(ctx, p)
			for range 1000 {
				g.Go(task)
			}
			_ = g.Wait()
		},
		"batch-map": func(p *executor.Pool) {
			inputs := func(yield func(int) bool) {
				for yield(0) {
				}
			}
			for _, err := range executor.Map(ctx, p, inputs, func(ctx context.Context, _ int) (int, error) { return 0, task(ctx) }) {
				if err != nil {
					return
				}
			}
		},
	} {
		p := f.newPool(name, executor.Fixed(2), executor.WithQueue(50, executor.Block))
		f.submitters.Go(func() {
			for ctx.Err() == nil {
				submit(p) // fails only after the test has ended
			}
		})
	}
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) newPool(name string, opts ...executor.Option) *executor.Pool {
	p, err := executor.New(name, append(opts, executor.WithHooks(f.view))...)
	f.requireNoError(err)
	return f.addPool(p)
}

func (f *fixture) addPool(p *executor.Pool) *executor.Pool {
	f.poolNames = append(f.poolNames, p.Name())
	f.t.Cleanup(func() {
		p.ShutdownNow()
		<-p.Terminated()
	})
	return p
}

// submitEvery submits task each period, between the offsets start and end.
func (f *fixture) submitEvery(p *executor.Pool, start, end, period time.Duration, task executor.Task, opts ...executor.TaskOption) {
	ctx, cancel := context.WithTimeout(f.t.Context(), end)
	f.submitters.Go(func() {
		defer cancel()
		for delay := start + period; ; delay = period {
			select {
			case <-time.After(delay):
				_ = p.Execute(context.Background(), task, opts...) // the view counts the rejections
			case <-ctx.Done():
				return
			}
		}
	})
}

// newSleepTask is not inlined, so that its tasks all have one name.
//
//go:noinline
func newSleepTask(d time.Duration) executor.Task {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func chargeCard(context.Context) error {
	time.Sleep(200 * time.Millisecond)
	return nil
}

func writeReport(ctx context.Context) error { return waitForLock(ctx) }

func waitForLock(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// submitDeadlockingTask submits a task that waits for its own pool from another
// goroutine, where deadlock avoidance does not apply.
func submitDeadlockingTask(p *executor.Pool) error {
	return p.Execute(context.Background(), func(ctx context.Context) error {
		done := make(chan error)
		go func() { done <- p.InvokeTask(ctx, newSleepTask(0), executor.Named("reserve stock")) }()
		return <-done
	}, executor.Named("place order"))
}
