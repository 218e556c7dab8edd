package conformance

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
)

// newUniformHooks returns hooks that all call f with their own name.
func newUniformHooks(f func(name string)) (h hooks.Hooks) {
	for field, value := range reflect.ValueOf(&h).Elem().Fields() {
		if field.Type.Kind() == reflect.Func {
			value.Set(reflect.MakeFunc(field.Type, func(args []reflect.Value) []reflect.Value {
				f(field.Name)
				return args[:field.Type.NumOut()] // BeforeExecute returns its context
			}))
		}
	}
	return h
}

// A hookCounter counts the calls of its hooks.
type hookCounter struct {
	mu    sync.Mutex
	calls map[string]uint64
}

func (w *hookCounter) newHooks() hooks.Hooks {
	w.calls = map[string]uint64{}
	return newUniformHooks(func(name string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.calls[name]++
	})
}

// triggerAllEvents triggers every event of a pool, one step each second, with a
// plugin that calls injectFault between two hookCounters. It returns the Stats from
// before a task first submits, the last Stats, and the hooks that fired.
func triggerAllEvents(t *testing.T, injectFault func(p *executor.Pool, hook string)) (earlyStats, _ hooks.Stats, _ map[string]uint64) {
	var (
		p           *executor.Pool
		first, last hookCounter
		runCount    atomic.Uint64
		steps       sync.WaitGroup
	)
	m := newTelemetry(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))
	p = newPool(t, executor.WithWorkers(1, 2), executor.WithQueue(1, executor.Abort), executor.WithStuckAfter(5*time.Second),
		executor.WithHooks(first.newHooks()), m.plugins, executor.WithHooks(newUniformHooks(func(hook string) { injectFault(p, hook) }), last.newHooks()))
	newTimedFunction := func(d time.Duration, err error) func(context.Context) (int, error) {
		return func(ctx context.Context) (int, error) {
			runCount.Add(1)
			select {
			case <-time.After(d):
			case <-ctx.Done():
			}
			return 0, err
		}
	}
	newExecuteStep := func(d time.Duration, err error) func() {
		return func() {
			_ = p.Execute(backgroundCtx, func(ctx context.Context) error { _, err := newTimedFunction(d, err)(ctx); return err })
		}
	}
	var futures sync.Map
	newSubmitStep := func(d time.Duration, err error) func() {
		return func() {
			if f, err := executor.Submit(backgroundCtx, p, newTimedFunction(d, err)); err == nil {
				futures.Store(f, nil)
			}
		}
	}
	newPolicyStep := func(policy executor.Policy) func() { return func() { _ = p.Tune(executor.WithQueue(1, policy)) } }
	// causeDeadlock makes the only worker exceed the queue capacity, and then deadlock for two minutes.
	causeDeadlock := func() {
		earlyStats = p.Stats()
		steps.Go(func() { _ = p.Tune(executor.WithWorkers(1, 1)) })
		time.Sleep(time.Second / 2)
		_ = p.Execute(backgroundCtx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
			defer cancel()
			newExecuteStep(0, nil)()
			newExecuteStep(0, nil)()
			runConcurrently(1, func() { _, _ = executor.Invoke(ctx, p, newTimedFunction(0, nil)) })
			return nil
		})
	}
	for _, step := range []func(){
		newExecuteStep(0, errInjected), newSubmitStep(0, errInjected),
		func() { _ = executor.NewGroup(backgroundCtx, p).Wait() },
		func() { executor.NewGroup(backgroundCtx, p) },
		newSubmitStep(time.Minute, nil), newSubmitStep(0, nil),
		func() {
			for f := range futures.Range {
				if f := f.(*executor.Future[int]); f.State() == executor.Pending {
					f.Cancel()
				}
			}
		},
		newSubmitStep(0, nil), newExecuteStep(time.Minute, errInjected), // the pool is now full
		newSubmitStep(0, nil),
		newPolicyStep(executor.Discard), newSubmitStep(0, nil),
		newPolicyStep(executor.DiscardOldest), newSubmitStep(0, nil),
		newPolicyStep(executor.CallerRuns), newExecuteStep(0, errInjected),
		newPolicyStep(executor.Block), newSubmitStep(0, nil),
		func() { _, _ = executor.Schedule(backgroundCtx, p, 0, newTimedFunction(0, nil)) },
		nil, causeDeadlock, nil,
		func() { _, _ = executor.Schedule(backgroundCtx, p, 24*time.Hour, newTimedFunction(0, nil)) },
		func() { _ = p.Shutdown(canceledCtx) },
		newExecuteStep(0, nil),
		nil,
		func() { p.ShutdownNow() },
	} {
		if step == nil { // wait until the pool is quiescent
			time.Sleep(5 * time.Minute)
			continue
		}
		steps.Go(step) // a hook may end or block the goroutine
		time.Sleep(time.Second)
	}
	steps.Wait()
	<-p.Terminated()

	s := p.Stats()
	for f := range futures.Range {
		if !isClosed(f.(*executor.Future[int]).Done()) {
			t.Error("a future is not done")
		}
	}
	if countUnfinished(s)+s.Workers != 0 || s.Succeeded+s.Failed < runCount.Load() {
		t.Errorf("%d tasks ran, and Stats is %+v", runCount.Load(), s)
	}
	for _, w := range []*hookCounter{&first, &last} {
		for hook, expected := range map[string]uint64{
			"BeforeExecute": s.Succeeded + s.Failed, "AfterExecute": s.Succeeded + s.Failed,
			"Saturated": s.Saturated, "Rejected": s.Rejected, "Dropped": s.Dropped, "Lost": s.Lost,
			"WorkerStarted": s.Started, "WorkerStopped": s.Started, "AfterBatch": w.calls["BeforeBatch"], "ShutdownBegan": 1, "Terminated": 1,
		} {
			if w.calls[hook] != expected {
				t.Errorf("another plugin received %s %d times, expected %d", hook, w.calls[hook], expected)
			}
		}
	}
	if s.RejectedBy.Closed == 0 {
		t.Error("nothing was rejected after shutdown")
	}
	if actual, expected := m.spans.ended.Load(), m.spans.started.Load(); actual != expected {
		t.Errorf("%d of %d spans ended", actual, expected)
	}
	return earlyStats, s, last.calls
}

func TestHooks_FaultsDoNotAffectPool(t *testing.T) {
	var earlyBaseline, baseline hooks.Stats
	var callCounts map[string]uint64
	synctest.Test(t, func(t *testing.T) {
		earlyBaseline, baseline, callCounts = triggerAllEvents(t, func(*executor.Pool, string) {})
	})
	getOutcomeCounts := func(s hooks.Stats) []any {
		return []any{s.Submitted, s.Succeeded, s.RejectedBy, s.DroppedBy, s.FailedBy, s.LostBy}
	}

	faults := []struct {
		name            string
		changesOutcomes bool // so it is injected only once
		inject          func(*executor.Pool)
	}{
		{"panics", false, func(*executor.Pool) { panic("injected panic") }},
		{"calls Goexit", false, func(*executor.Pool) { runtime.Goexit() }},
		{"is slow", false, func(*executor.Pool) { time.Sleep(time.Millisecond) }},
		{"reads the pool", false, func(p *executor.Pool) { p.Snapshot(10); _ = p.Tune(); _, _ = p.WaitRoom(canceledCtx) }},
		{"blocks", true, func(*executor.Pool) { time.Sleep(time.Hour) }},
		{"submits", true, func(p *executor.Pool) { _ = p.Go(func() {}) }},
		{"tunes", true, func(p *executor.Pool) { _ = p.Tune(executor.PerTask(1)) }},
		{"begins shutdown", true, func(p *executor.Pool) { _ = p.Shutdown(canceledCtx) }},
		{"calls ShutdownNow", true, func(p *executor.Pool) { p.ShutdownNow() }},
	}
	for field := range reflect.TypeFor[hooks.Hooks]().Fields() {
		if field.Type.Kind() != reflect.Func {
			continue
		}
		if callCounts[field.Name] == 0 {
			t.Errorf("triggerAllEvents does not trigger %s", field.Name)
		}
		for _, fault := range faults {
			t.Run(field.Name+" "+fault.name, func(t *testing.T) {
				defer startWatchdog(t.Name())()
				synctest.Test(t, func(t *testing.T) {
					var hasInjected atomic.Bool
					earlyStats, s, _ := triggerAllEvents(t, func(p *executor.Pool, hook string) {
						if hook == field.Name && (!hasInjected.Swap(true) || !fault.changesOutcomes) {
							fault.inject(p)
						}
					})
					actual, expected := getOutcomeCounts(s), getOutcomeCounts(baseline)
					if fault.name == "calls Goexit" && (field.Name == "Saturated" || field.Name == "Overflowed") {
						actual, expected = getOutcomeCounts(earlyStats), getOutcomeCounts(earlyBaseline) // it ends the task that submits
					}
					if !fault.changesOutcomes && !reflect.DeepEqual(actual, expected) {
						t.Errorf("the tasks ended as %+v, expected %+v", actual, expected)
					}
				})
			})
		}
	}
}

// The pool of TestHooks_FaultsDoNotAffectPool has a WorkerStarted hook, so it never runs a task on its caller in a worker's slot.
func TestInvoke_GoexitInHookFreesWorkerSlot(t *testing.T) {
	for _, exitingHook := range []string{"BeforeExecute", "AfterExecute"} {
		synctest.Test(t, func(t *testing.T) {
			h := newUniformHooks(func(hook string) {
				if hook == exitingHook {
					runtime.Goexit()
				}
			})
			h.WorkerStarted = nil
			m := newTelemetry(slog.DiscardHandler)
			p := newPool(t, executor.Single(), executor.WithQueue(0, executor.Abort), m.plugins, executor.WithHooks(h))
			p.Prestart()
			synctest.Wait()
			const callCount = 3
			for range callCount {
				runConcurrently(1, func() {
					_, err := executor.Invoke(backgroundCtx, p, func(context.Context) (int, error) { return 0, nil })
					t.Errorf("Invoke returned %v, expected the Goexit in %s to end its caller", err, exitingHook)
				})
			}
			checkNoError(t, p.Close())
			s := p.Stats()
			if s.Succeeded != callCount || s.Started != 1 {
				t.Errorf("%s: %d tasks succeeded on %d workers, expected %d on 1", exitingHook, s.Succeeded, s.Started, callCount)
			}
			m.checkMatchesStats(t, s)
		})
	}
}

// A nil *panickingError panics in every method that package errors or a log calls.
type panickingError struct{ cause error }

func (e *panickingError) Error() string   { return e.cause.Error() }
func (e *panickingError) Unwrap() error   { return e.cause }
func (e *panickingError) Is(t error) bool { return errors.Is(e.cause, t) }

func TestPool_TaskFaultsDoNotAffectPoolOrPlugins(t *testing.T) {
	faults := map[string]func(context.Context, *executor.Pool) error{
		"panics":       func(context.Context, *executor.Pool) error { panic("injected panic \xff") },
		"calls Goexit": func(context.Context, *executor.Pool) error { runtime.Goexit(); return nil },
		"panics during Goexit": func(context.Context, *executor.Pool) error {
			defer func() { panic("injected panic") }()
			runtime.Goexit()
			return nil
		},
		"panics with a nil *panickingError": func(context.Context, *executor.Pool) error { panic((*panickingError)(nil)) },
		"blocks, then returns a nil *panickingError": func(context.Context, *executor.Pool) error {
			time.Sleep(10 * time.Minute)
			return (*panickingError)(nil)
		},
		"waits for its pool": func(ctx context.Context, p *executor.Pool) error { return p.Wait(ctx) },
		"invokes a task that calls Goexit": func(ctx context.Context, p *executor.Pool) error {
			_, err := executor.InvokeAll(ctx, p, []func(context.Context) (int, error){
				func(context.Context) (int, error) { runtime.Goexit(); return 0, nil },
			})
			return err
		},
	}
	for name, fault := range faults {
		for _, location := range []string{"on a worker", "in an idle worker's slot", "on its caller", "inside another task"} {
			t.Run(name+" "+location, func(t *testing.T) {
				defer startWatchdog(t.Name())()
				synctest.Test(t, func(t *testing.T) {
					m := newTelemetry(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))
					opts := []executor.Option{executor.Single(), executor.WithQueue(0, executor.Block), m.plugins}
					if location == "on a worker" { // otherwise a caller that waits would run the task
						opts = append(opts, executor.WithHooks(hooks.Hooks{WorkerStarted: func(hooks.Worker) {}}))
					}
					p := newPool(t, opts...)
					if location == "on its caller" {
						checkNoError(t, p.Tune(executor.WithQueue(0, executor.CallerRuns)))
					}
					for _, k := range submitKinds {
						var runCount atomic.Int32
						ctx, cancel := context.WithCancel(backgroundCtx)
						submit := func() {
							_, _, _ = k.submit(p, submission{
								ctx:     ctx,
								fn:      func(ctx context.Context) error { runCount.Add(1); return fault(ctx, p) },
								opts:    []executor.TaskOption{executor.Timeout(time.Minute)},
								cadence: executor.FixedDelay(0, 2*time.Hour),
							})
						}
						switch location {
						case "on its caller":
							checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
							fallthrough
						case "on a worker", "in an idle worker's slot":
							go submit()
						default:
							checkNoError(t, p.Go(submit))
						}
						time.Sleep(time.Hour)
						cancel()
						synctest.Wait()
						if capacity, _ := p.WaitRoom(canceledCtx); runCount.Load() != 1 || capacity != 1 || countUnfinished(p.Stats()) != 0 {
							t.Errorf("after %s, which ran %d times, WaitRoom returns %d: %+v", k.name, runCount.Load(), capacity, p.Stats())
						}
					}
					checkNoError(t, p.Close())
					m.checkMatchesStats(t, p.Stats())
				})
			})
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// runWithEachLogger runs f on a pool that logs to w, by default and through slogx.
func runWithEachLogger(t *testing.T, w func() io.Writer, f func(*testing.T, *executor.Pool)) {
	for _, log := range []string{"default", "slogx"} {
		t.Run(log, func(t *testing.T) {
			defer startWatchdog(t.Name())()
			h, opts := slog.NewJSONHandler(w(), &slog.HandlerOptions{Level: slog.LevelWarn}), []executor.Option{executor.Fixed(2)}
			if log == "slogx" {
				opts = append(opts, newTelemetry(h).plugins)
			} else {
				defer slog.SetDefault(slog.Default())
				slog.SetDefault(slog.New(h))
			}
			f(t, newPool(t, opts...))
		})
	}
}

func failTask(context.Context) error { return errInjected }

func TestLog_FailingWriterLosesNoTask(t *testing.T) {
	const n = 1000
	var writeCount atomic.Int32
	newFailingWriter := func() io.Writer {
		writeCount.Store(0)
		return writerFunc(func([]byte) (int, error) { writeCount.Add(1); return 0, io.ErrClosedPipe })
	}
	runWithEachLogger(t, newFailingWriter, func(t *testing.T, p *executor.Pool) {
		for range n {
			checkNoError(t, p.Execute(backgroundCtx, failTask))
		}
		checkNoError(t, p.Close())
		if s := p.Stats(); s.FailedBy.Error != n || s.Lost != n || writeCount.Load() == 0 || writeCount.Load() > n/10 {
			t.Errorf("%d writes were attempted, and Stats is %+v", writeCount.Load(), s)
		}
	})
}

func TestLog_BlockedWriterBlocksNoWorkerAndKeepsCounts(t *testing.T) {
	const n = 1000
	var (
		log       *logtest.Recorder
		unblocked chan struct{}
	)
	newBlockedWriter := func() io.Writer {
		log, unblocked = logtest.New(slog.LevelInfo), make(chan struct{})
		return writerFunc(func(p []byte) (int, error) { <-unblocked; return log.Write(p) })
	}
	runWithEachLogger(t, newBlockedWriter, func(t *testing.T, p *executor.Pool) {
		for range n {
			checkNoError(t, p.Execute(backgroundCtx, failTask))
		}
		checkNoError(t, p.Wait(backgroundCtx))
		close(unblocked)
		checkNoError(t, p.Close())
		if actual := countLogged(log, hooks.ReasonUnhandled); actual != n {
			t.Errorf("the log accounts for %d lost errors, expected %d", actual, n)
		}
	})
}

// The writer is called under the handler's lock, which the pool's own line needs.
func TestLog_WriterMaySubmitToPool(t *testing.T) {
	for scenario, reason := range map[string]hooks.Reason{"closed": hooks.ReasonClosed, "full": hooks.ReasonFull, "failing": hooks.ReasonUnhandled} {
		t.Run(scenario, func(t *testing.T) {
			const n = 30
			var (
				log            *logtest.Recorder
				pool           *executor.Pool
				remainingCount atomic.Int32
				submit         = func() { _ = pool.Execute(backgroundCtx, failTask) }
			)
			newSubmittingWriter := func() io.Writer {
				log = logtest.New(slog.LevelInfo)
				remainingCount.Store(n)
				return writerFunc(func(p []byte) (int, error) {
					for range 3 {
						if remainingCount.Add(-1) > 0 {
							submit()
						}
					}
					return log.Write(p)
				})
			}
			runWithEachLogger(t, newSubmittingWriter, func(t *testing.T, p *executor.Pool) {
				pool = p
				checkNoError(t, p.Tune(executor.Single(), executor.WithQueue(0, executor.Block)))
				ctx, release := context.WithCancel(backgroundCtx)
				defer release()
				if scenario != "failing" {
					checkNoError(t, p.Go(func() { <-ctx.Done() }))
					checkNoError(t, p.Tune(executor.WithQueue(0, executor.Abort)))
				}
				if scenario == "closed" {
					p.ShutdownNow()
				}
				for submit(); p.Stats().Rejected+p.Stats().Lost < n; {
					runtime.Gosched()
				}
				release()
				checkNoError(t, p.Close())
				if actual := countLogged(log, reason); actual != n {
					t.Errorf("the log accounts for %d events, expected %d", actual, n)
				}
			})
		})
	}
}

// countLogged returns how many events of a reason the log has as lines or in summaries.
func countLogged(log *logtest.Recorder, reason hooks.Reason) (n int) {
	for _, line := range log.Lines() {
		if line.String("reason") == string(reason) {
			suppressed, _ := line["suppressed"].(float64)
			n += max(1, int(suppressed))
		}
	}
	return n
}

// A failingExporter fails every export, immediately or after hanging until its deadline.
type failingExporter struct {
	hangs       bool
	exportCount atomic.Int32
}

func (e *failingExporter) export(ctx context.Context) error {
	e.exportCount.Add(1)
	if e.hangs {
		<-ctx.Done()
	}
	return io.ErrClosedPipe
}

func (e *failingExporter) ExportSpans(ctx context.Context, _ []sdktrace.ReadOnlySpan) error {
	return e.export(ctx)
}

func (e *failingExporter) Export(ctx context.Context, _ *metricdata.ResourceMetrics) error {
	return e.export(ctx)
}

func (*failingExporter) Temporality(k sdkmetric.InstrumentKind) metricdata.Temporality {
	return sdkmetric.DefaultTemporalitySelector(k)
}

func (*failingExporter) Aggregation(k sdkmetric.InstrumentKind) sdkmetric.Aggregation {
	return sdkmetric.DefaultAggregationSelector(k)
}

func (*failingExporter) ForceFlush(context.Context) error { return nil }
func (*failingExporter) Shutdown(context.Context) error   { return nil }

func TestOtelx_FailingExporterDelaysNoTask(t *testing.T) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(error) {}))
	for _, hangs := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			spans, metrics := &failingExporter{hangs: hangs}, &failingExporter{hangs: hangs}
			reader := sdkmetric.NewPeriodicReader(metrics, sdkmetric.WithInterval(time.Second))
			m := newTelemetry(slog.DiscardHandler, sdkmetric.WithReader(reader))
			m.tracers.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(spans, sdktrace.WithMaxQueueSize(100), sdktrace.WithMaxExportBatchSize(50)))

			const workerCount, n = 4, 1000
			p, start := newPool(t, executor.Fixed(workerCount), m.plugins), time.Now()
			for range n {
				checkNoError(t, p.Go(func() { time.Sleep(time.Second) }))
			}
			checkNoError(t, p.Close())
			if actual, expected := time.Since(start), n/workerCount*time.Second; actual != expected || spans.exportCount.Load() == 0 || metrics.exportCount.Load() == 0 {
				t.Errorf("the tasks took %v, expected %v, with %d and %d exports", actual, expected, spans.exportCount.Load(), metrics.exportCount.Load())
			}
			m.checkMatchesStats(t, p.Stats())
			_, _ = m.tracers.Shutdown(backgroundCtx), reader.Shutdown(backgroundCtx)
		})
	}
}

func TestMetrics_CountersAreMonotonicDuringShutdown(t *testing.T) {
	runAtEachParallelism(t, func(t *testing.T) {
		defer startWatchdog(t.Name())()
		m := newTelemetry(slog.DiscardHandler)
		var total hooks.Stats
		var last scrape
		for round := range selectSize(40, 10_000) {
			p := newPool(t, executor.Fixed(2), m.plugins)
			for range 20 {
				checkNoError(t, p.Execute(backgroundCtx, func(context.Context) error { runtime.Gosched(); return errInjected }))
			}
			go func() {
				if round%2 == 0 {
					p.ShutdownNow()
				}
				checkNoError(t, p.Close())
			}()
			for ended := false; !ended; runtime.Gosched() {
				ended = isClosed(p.Terminated())
				next := m.scrape(t)
				for name, previous := range last.counters {
					if next.counters[name] < previous {
						t.Fatalf("%s decreased from %d to %d", name, previous, next.counters[name])
					}
				}
				last = next
			}
			addTotals(&total, p.Stats())
		}
		m.checkMatchesStats(t, total)
	})
}

func addTotals(to *hooks.Stats, s hooks.Stats) {
	to.Submitted += s.Submitted
	to.Rejected += s.Rejected
	to.Dropped += s.Dropped
	to.Succeeded += s.Succeeded
	to.Failed += s.Failed
	to.Lost += s.Lost
}

type pluginFunc func(hooks.Pool) (hooks.Hooks, error)

func (f pluginFunc) Attach(p hooks.Pool) (hooks.Hooks, error) { return f(p) }

func TestNew_FailedAttachLeaksNothing(t *testing.T) {
	for _, behavior := range []string{"fail", "panic", "goexit"} {
		synctest.Test(t, func(t *testing.T) {
			m := newTelemetry(slog.DiscardHandler)
			var before, after hookCounter
			var failedPool weak.Pointer[executor.Pool]
			faultyPlugin := pluginFunc(func(p hooks.Pool) (hooks.Hooks, error) {
				failedPool = weak.Make(p.(*executor.Pool))
				m.scrape(t)
				return after.newHooks(), finishTask(backgroundCtx, behavior)
			})
			runConcurrently(1, func() {
				defer func() { _ = recover() }()
				p, err := executor.New("conformance", m.plugins, executor.WithHooks(before.newHooks(), faultyPlugin, after.newHooks()))
				if p != nil || classifyError(err) != "injected" {
					t.Errorf("New = %v, %v, expected the plugin's error", p, err)
				}
			})
			if expected := map[string]uint64{"Terminated": 1}; !reflect.DeepEqual(before.calls, expected) || len(after.calls) != 0 {
				t.Errorf("%s: the earlier plugin received %v and the later ones %v, expected %v and nothing", behavior, before.calls, after.calls, expected)
			}
			synctest.Wait()
			runtime.GC()
			if failedPool.Value() != nil {
				t.Errorf("%s: the pool is still reachable", behavior)
			}

			p := newPool(t, m.plugins)
			checkNoError(t, p.Execute(backgroundCtx, failTask))
			checkNoError(t, p.Close())
			m.checkMatchesStats(t, p.Stats())
		})
	}
}
