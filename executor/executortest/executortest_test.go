package executortest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/otelx"
	"github.com/galley/galley/promx"
	"github.com/galley/galley/slogx"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the pools' default log
	os.Exit(m.Run())
}

// A fakeTB records failures and cleanups.
type fakeTB struct {
	testing.TB

	mu       sync.Mutex
	failures []string
	cleanups []func()
}

func (*fakeTB) Helper()                             {}
func (*fakeTB) Name() string                        { return "TestFake" }
func (f *fakeTB) Cleanup(cleanup func())            { f.cleanups = append(f.cleanups, cleanup) }
func (f *fakeTB) Errorf(format string, args ...any) { f.Error(fmt.Sprintf(format, args...)) }

func (f *fakeTB) Error(args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures = append(f.failures, fmt.Sprint(args...))
}

func (f *fakeTB) Fatalf(format string, args ...any) {
	f.Errorf(format, args...)
	runtime.Goexit()
}

// runFakeTest runs test and its cleanups.
func runFakeTest(test func(testing.TB)) *fakeTB {
	f := new(fakeTB)
	var runner sync.WaitGroup
	runner.Go(func() { test(f) })
	runner.Wait()
	for _, cleanup := range slices.Backward(f.cleanups) {
		cleanup()
	}
	return f
}

// checkFailure checks that f has one failure with all of the substrings or, given none, no failure.
func (f *fakeTB) checkFailure(t *testing.T, substrings ...string) {
	t.Helper()
	if expectedCount := min(len(substrings), 1); len(f.failures) != expectedCount {
		t.Fatalf("the failures are %q, expected %d", f.failures, expectedCount)
	}
	for _, substring := range substrings {
		if !strings.Contains(f.failures[0], substring) {
			t.Errorf("the failure does not contain %q:\n%s", substring, f.failures[0])
		}
	}
}

func checkErrorIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("the error is %v, expected %v", err, target)
	}
}

var errDisk = errors.New("disk is full")

func succeed(context.Context) error                { return nil }
func failOnDisk(context.Context) error             { return errDisk }
func failWithResult(context.Context) (int, error)  { return 0, errDisk }
func panicWithResult(context.Context) (int, error) { panic("bad header") }

func TestNewPool_FailsTestOnlyForLostErrorsAndPanics(t *testing.T) {
	ctx := context.Background()
	for name, c := range map[string]struct {
		use      func(*executor.Pool)
		expected []string
	}{
		"success": {use: func(p *executor.Pool) { _ = p.Execute(ctx, succeed) }},
		"unhandled error": {
			func(p *executor.Pool) { _ = p.Execute(ctx, failOnDisk, executor.Named("save")) },
			[]string{`task "save" (executortest_test.go:`, "lost error (unhandled): disk is full"},
		},
		"unread error": {
			func(p *executor.Pool) { _, _ = executor.Submit(ctx, p, failWithResult) },
			[]string{"executortest_test.failWithResult", "lost error (unread): disk is full"},
		},
		"received error": {use: func(p *executor.Pool) { _, _ = executor.Invoke(ctx, p, failWithResult) }},
		"shadowed error": {use: func(p *executor.Pool) {
			var started sync.WaitGroup
			started.Add(2)
			group := executor.NewGroup(ctx, p)
			for i := range 2 {
				group.Go(func(context.Context) error {
					started.Done()
					started.Wait()
					return fmt.Errorf("error %d", i)
				})
			}
			_ = group.Wait()
		}},
		"lost panic": {
			func(p *executor.Pool) { _, _ = executor.Submit(ctx, p, panicWithResult, executor.Named("parse")) },
			[]string{`task "parse"`, "panic: bad header", "executortest_test.panicWithResult("},
		},
		"received panic": {
			func(p *executor.Pool) { _, _ = executor.Invoke(ctx, p, panicWithResult) },
			[]string{"panic: bad header"},
		},
		"Goexit": {func(p *executor.Pool) { _ = p.Go(runtime.Goexit) }, []string{"runtime.Goexit was called"}},
		"subtask during the cleanup": {use: func(p *executor.Pool) {
			_ = p.Execute(ctx, func(ctx context.Context) error {
				for p.Stats().State == hooks.StateRunning {
					time.Sleep(time.Millisecond)
				}
				return p.Execute(ctx, succeed)
			})
		}},
		"tasks that are not due": {use: func(p *executor.Pool) {
			_, _ = executor.Schedule(ctx, p, time.Hour, failWithResult)
			_, _ = p.Repeat(ctx, executor.FixedRate(time.Hour, time.Hour), failOnDisk)
		}},
		"paused pool": {use: func(p *executor.Pool) { _, _ = p.Pause(), p.Execute(ctx, succeed) }},
		"closed pool": {use: func(p *executor.Pool) { _ = p.Close() }},
	} {
		check := func(t *testing.T) {
			var pool *executor.Pool
			runFakeTest(func(tb testing.TB) {
				pool = executortest.NewPool(tb, executor.Fixed(2))
				c.use(pool)
			}).checkFailure(t, c.expected...)
			if state := pool.Stats().State; state != hooks.StateTerminated {
				t.Errorf("the pool is %s after the cleanup, expected terminated", state)
			}
		}
		t.Run(name, check)
		t.Run(name+" in a bubble", func(t *testing.T) { synctest.Test(t, check) })
	}
}

type mailer struct{ release chan struct{} }

func (m *mailer) flush(context.Context) error {
	<-m.release
	return errDisk
}

func TestNewPool_NamesTasksThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &mailer{make(chan struct{})}
		f := runFakeTest(func(tb testing.TB) {
			pool := executortest.NewPool(tb, executor.Single())
			checkErrorIs(t, pool.Execute(t.Context(), m.flush), nil)
			checkErrorIs(t, pool.Execute(t.Context(), succeed, executor.Named("next")), nil)
		})
		close(m.release) // its error is returned after the test has ended, and must not be reported
		synctest.Wait()
		f.checkFailure(t, `"executortest_test.(*mailer).flush" has been running for 10s`, "(*mailer).flush(",
			`task "next"`, "has been waiting for 10s (worker)")
	})
}

func TestNewPool_FailsTestForHungOnCompleteOfDroppedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		runFakeTest(func(tb testing.TB) {
			onComplete := executor.OnComplete(func(context.Context, error) { <-release })
			future, err := executor.Schedule(t.Context(), executortest.NewPool(tb), time.Second, failWithResult, onComplete)
			checkErrorIs(t, err, nil)
			future.Cancel()
		}).checkFailure(t, "did not finish within 10s")
	})
}

func TestNewPool_WaitsTenSecondsAndThenCancels(t *testing.T) {
	for duration, expected := range map[time.Duration][]string{10 * time.Second: nil, 10*time.Second + time.Millisecond: {"did not finish within 10s"}} {
		synctest.Test(t, func(t *testing.T) {
			runFakeTest(func(tb testing.TB) {
				checkErrorIs(t, executortest.NewPool(tb).Execute(t.Context(), func(ctx context.Context) error {
					select {
					case <-time.After(duration):
					case <-ctx.Done():
					}
					return ctx.Err()
				}), nil)
			}).checkFailure(t, expected...)
		})
	}
}

func TestNewPool_RunsTaskThatIsDueAtTheTimeout(t *testing.T) {
	for range 100 { // a bubble fires the timers of one instant in random order
		synctest.Test(t, func(t *testing.T) {
			var runCount atomic.Int32
			runFakeTest(func(tb testing.TB) {
				pool := executortest.NewPool(tb)
				var poll func(context.Context) (int, error)
				poll = func(ctx context.Context) (int, error) {
					runCount.Add(1)
					_, err := executor.Schedule(ctx, pool, time.Second, poll)
					return 0, err
				}
				_, err := executor.Invoke(t.Context(), pool, poll)
				checkErrorIs(t, err, nil)
			}).checkFailure(t)
			if count := runCount.Load(); count != 11 {
				t.Fatalf("the task ran %d times, expected 11: each second from 0 to 10", count)
			}
		})
	}
}

func TestNewPool_NamesATaskBetweenAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runFakeTest(func(tb testing.TB) {
			retry := executor.Retry(executor.Backoff{Attempts: 2, First: time.Hour})
			checkErrorIs(t, executortest.NewPool(tb).Execute(t.Context(), failOnDisk, retry), nil)
		}).checkFailure(t, "executortest_test.failOnDisk", "(backoff)")
	})
}

func TestNewPool_InvalidOptionEndsTheTest(t *testing.T) {
	runFakeTest(func(tb testing.TB) {
		executortest.NewPool(tb, executor.Fixed(0))
		t.Error("NewPool returned")
	}).checkFailure(t, "Fixed: max is 0")
}

func TestPools_WorkWithAllPlugins(t *testing.T) {
	spans, registry, log := tracetest.NewSpanRecorder(), prometheus.NewRegistry(), logtest.New(slog.LevelInfo)
	plugins := executor.WithHooks(
		otelx.New(otelx.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))),
		promx.New(registry), slogx.New(log.Logger))
	runFakeTest(func(tb testing.TB) {
		checkErrorIs(t, executortest.NewPool(tb, plugins).Execute(t.Context(), failOnDisk), nil)
		checkErrorIs(t, executortest.NewSaturatedPool(tb, plugins).Execute(t.Context(), succeed), executor.ErrFull)
	}).checkFailure(t, "disk is full")

	log.RequireLine(t, "task error lost", logtest.Line{"pool": "TestFake"})
	log.RequireLine(t, "task rejected", logtest.Line{"pool": "TestFake"})
	if count := len(spans.Ended()); count != 4 {
		t.Errorf("there are %d spans, expected the task's, its lost error's, the rejection's and the placeholder's", count)
	}
	checkErrorIs(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP executor_tasks_submitted_total Tasks submitted, whether accepted or not.
# TYPE executor_tasks_submitted_total counter
executor_tasks_submitted_total{pool="TestFake"} 3
`), "executor_tasks_submitted_total"), nil)
}

type unlimitedLimiter struct{}

func (unlimitedLimiter) Wait(context.Context) error { return nil }

func TestNewSaturatedPool_RejectsEverySubmit(t *testing.T) {
	check := func(t *testing.T) {
		for _, poolOpts := range [][]executor.Option{
			nil, {executor.Fixed(8)}, {executor.Cached(8)}, {executor.PerTask(1000)}, {executor.WithQueue(executor.Unbounded, executor.Abort)},
		} {
			pool := executortest.NewSaturatedPool(t, poolOpts...)
			checkErrorIs(t, pool.Go(func() {}), executor.ErrFull)
			for _, opt := range []executor.TaskOption{
				{}, executor.Attached(), executor.Timeout(time.Hour), executor.Serial("key"), executor.Priority(executor.Highest),
				executor.Paced(unlimitedLimiter{}), executor.Retry(executor.Backoff{Attempts: 2}),
			} {
				checkErrorIs(t, pool.Execute(t.Context(), succeed, opt), executor.ErrFull)
				_, err := executor.Submit(t.Context(), pool, failWithResult, opt)
				checkErrorIs(t, err, executor.ErrFull)
				_, err = executor.Invoke(t.Context(), pool, failWithResult, opt)
				checkErrorIs(t, err, executor.ErrFull)
			}
		}
	}
	check(t)
	synctest.Test(t, check)
}

func TestNewSaturatedPool_AppliesTheGivenPolicy(t *testing.T) {
	for policy, expected := range map[executor.Policy]error{
		executor.Block: executor.ErrFull, executor.CallerRuns: errDisk, executor.Discard: executor.ErrDropped, executor.DiscardOldest: executor.ErrDropped,
	} {
		synctest.Test(t, func(t *testing.T) {
			pool := executortest.NewSaturatedPool(t, executor.WithQueue(100, policy))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := executor.Invoke(ctx, pool, failWithResult)
			checkErrorIs(t, err, expected)
		})
	}
}

func TestNewSaturatedPool_StaysFullUntilItIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := executortest.NewSaturatedPool(t)
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		group := executor.NewGroup(ctx, pool)
		group.Go(succeed)
		checkErrorIs(t, group.Wait(), context.DeadlineExceeded)
		if s := pool.Stats(); s.Running != 1 || s.Stuck != 0 {
			t.Errorf("%d tasks are running and %d stuck, expected 1 and 0", s.Running, s.Stuck)
		}
		checkErrorIs(t, pool.Close(), nil)
	})
}
