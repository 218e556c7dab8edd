package executor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

func TestExecute_ProducerTaskRespectsQueueCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(8))
		require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
			for p.Execute(ctx, toTask(returnAfter(100*time.Millisecond, 0, nil))) == nil {
				if n := p.Stats().Queued; n > 1024 {
					t.Errorf("Queued = %d, expected at most 1024", n)
				}
			}
			return nil
		}))
		synctest.Sleep(3 * time.Second)
		require.NoError(t, p.Execute(newTimeoutContext(t, time.Second), succeed))
		rec.checkEvents(t, "Overflowed")
	})
}

func TestExecute_NestedSubmitTimesOutWhileOtherTasksRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Block)...)
		occupyWorkers(t, p, 1)
		runAsPoolTask(t, p, func(context.Context) error {
			checkErrorIs(t, p.Execute(newTimeoutContext(t, time.Second/2), succeed), executor.ErrFull, context.DeadlineExceeded)
			return nil
		})
	})
}

func TestGo_TaskHoldingLockCompletesItsSubmits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, logs := newPoolWithDefaultLog(t, executor.Fixed(4)), logtest.Default(t)
		lock := make(chan struct{}, 1) // a mutex would stop the bubble's clock
		var ran runCounter
		require.NoError(t, p.Go(func() {
			lock <- struct{}{}
			defer func() { <-lock }()
			for range 4000 {
				checkEqual(t, "Go", p.Go(func() { lock <- struct{}{}; ran.increment(); <-lock }), nil)
			}
		}))
		for i, stall := range []time.Duration{time.Second, 10 * time.Second, 10 * time.Second} {
			synctest.Sleep(stall - time.Millisecond)
			checkEqual(t, "queued", p.Stats().Queued, 1024*(i+1))
			synctest.Sleep(time.Millisecond)
		}
		ran.checkCount(t, 4000)
		checkEqual(t, "pool", logs.RequireLine(t, "queue bound passed", nil).String("pool"), "test")
	})
}

func TestGo_RecursiveCrawlKeepsWorkersBusy(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const workerCount, pageCount = 8, 20_000
		p := newPool(t, executor.Fixed(workerCount))
		var totalFetchTime atomic.Int64
		var visit func(page int)
		visit = func(page int) {
			d := time.Duration(rand.New(rand.NewPCG(1, uint64(page))).ExpFloat64() * float64(20*time.Millisecond))
			time.Sleep(d)
			totalFetchTime.Add(int64(d))
			for next := 5*page + 1; next <= 5*page+5 && next < pageCount; next++ {
				checkEqual(t, "Go", p.Go(func() { visit(next) }), nil)
			}
		}
		startTime := time.Now()
		require.NoError(t, p.Go(func() { visit(0) }))
		require.NoError(t, p.Drain(bg))
		checkEqual(t, "pages", p.Stats().Succeeded, pageCount)
		if utilization := float64(totalFetchTime.Load()) / float64(workerCount*time.Since(startTime)); utilization < 0.99 {
			t.Errorf("worker utilization = %.1f%%, expected at least 99%%", 100*utilization)
		}
	})
}

// The first task blocked without being identified, since the task that it awaits had a worker.
func TestGo_OverflowsImmediatelyWhenOtherTasksAwaitSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, fixedPoolOptions(2, 0, executor.Block)...)
		startTime := time.Now()
		runAsPoolTask(t, p, func(ctx context.Context) error {
			_, err := executor.Invoke(ctx, p, func(context.Context) (int, error) {
				time.Sleep(time.Millisecond)
				return 0, p.Go(noop)
			})
			return err
		})
		checkEqual(t, "elapsed", time.Since(startTime), time.Millisecond)
	})
}

func TestInvoke_NestedCallOnFullPoolRunsInline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, fixedPoolOptions(2, 0, executor.Block)...)
		occupyWorkers(t, p, 1)
		startTime := time.Now()
		runAsPoolTask(t, p, func(ctx context.Context) error { return callsWithoutHandle["Invoke"](ctx, p, returnOne) })
		checkEqual(t, "elapsed", time.Since(startTime), 0)
		rec.checkEvents(t, "Overflowed")
	})
}

func TestGet_NestedWaitWithTimeoutReturnsOnTime(t *testing.T) {
	for name, occupiedCount := range map[string]int{"the other worker is idle": 0, "the other worker is busy": 1} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(2))
			p.Prestart()
			occupyWorkers(t, p, occupiedCount)
			startTime := time.Now()
			runAsPoolTask(t, p, func(context.Context) error {
				_, err := submitJob(t, p, returnAfter(time.Hour, 0, nil)).Get(newTimeoutContext(t, time.Second))
				checkErrorIs(t, err, context.DeadlineExceeded)
				return nil
			})
			checkEqual(t, "elapsed", time.Since(startTime), time.Second)
		})
	}
}

func TestGet_WithTimeoutRunsInlineOnceAllTasksWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		startTime := time.Now()
		newParentJob := func(delay time.Duration) job {
			return func(context.Context) (int, error) {
				time.Sleep(delay)
				return submitJob(t, p, returnOne).Get(newTimeoutContext(t, time.Hour))
			}
		}
		a, b := submitJob(t, p, newParentJob(time.Millisecond)), submitJob(t, p, newParentJob(time.Minute))
		require.NoError(t, errors.Join(awaitFuture(a, nil), awaitFuture(b, nil)))
		checkEqual(t, "elapsed", time.Since(startTime), time.Minute)
	})
}

func TestGet_WithTaskDeadlineRunsInline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		occupyWorkers(t, p, 1)
		require.NoError(t, callsWithoutHandle["Invoke"](newTimeoutContext(t, time.Second), p, func(ctx context.Context) (int, error) {
			return submitJob(t, p, returnOne).Get(ctx)
		}))
	})
}

func TestNestedWait_PrefersIdleWorker(t *testing.T) {
	forEachAttachedCall(t, attachedCalls, func(t *testing.T, p *executor.Pool, run runFunc) {
		p.Prestart()
		synctest.Wait()
		for range 20 {
			runAsPoolTask(t, p, func(ctx context.Context) error {
				run(ctx, func(context.Context) { checkEqual(t, "Inline", p.Stats().Inline, 0) })
				return nil
			})
		}
	})
}

// invokeFromGoroutine returns a task that waits for a new goroutine to invoke child on p.
func invokeFromGoroutine(p *executor.Pool, child job) executor.Task {
	return func(ctx context.Context) (err error) {
		var wg sync.WaitGroup
		wg.Go(func() { _, err = executor.Invoke(ctx, p, child, executor.Named("child")) })
		wg.Wait()
		return err
	}
}

func newNamedPool(t *testing.T, name string, opts ...executor.Option) *executor.Pool {
	p, err := executor.New(name, opts...)
	require.NoError(t, err)
	return registerCleanupCheck(t, p)
}

func TestDeadlocked_ReportsWaitThroughTaskGoroutine(t *testing.T) {
	calls := map[string]func(*executor.Pool, executor.Task) error{
		"no values": func(p *executor.Pool, task executor.Task) error { return p.Execute(bg, task, executor.Named("parent")) },
		"values": func(p *executor.Pool, task executor.Task) error {
			return p.Execute(context.WithValue(bg, contextKey("k"), 1), task, executor.Named("parent"))
		},
		"a timeout": func(p *executor.Pool, task executor.Task) error {
			return p.Execute(bg, task, executor.Named("parent"), executor.Timeout(110*time.Second))
		},
	}
	for name, execute := range calls {
		for queue, expected := range []string{"parent in test waits for room for child in test (2 times)", "parent in test waits for child in test (2 times)"} {
			runSynctest(t, name, func(t *testing.T) {
				p, logs := newPoolWithDefaultLog(t, fixedPoolOptions(2, 2*queue, executor.Block, executor.WithStuckAfter(2*time.Minute))...), logtest.Default(t)
				for range 2 {
					require.NoError(t, execute(p, func(ctx context.Context) error {
						time.Sleep(time.Minute)
						return invokeFromGoroutine(p, returnOne)(context.WithoutCancel(ctx))
					}))
				}
				synctest.Sleep(2*time.Minute - 1) // the wait is only inferred, so the tasks must be stuck first
				checkSlice(t, "Deadlocked, logged", []bool{p.Stats().Deadlocked, len(logs.Lines()) > 0}, false, false)
				synctest.Sleep(2 * time.Second)
				checkEqual(t, "Deadlocked", p.Stats().Deadlocked, true)
				synctest.Sleep(2 * time.Minute)
				checkEqual(t, "waits", logs.RequireLine(t, "pool deadlocked", nil).String("waits"), expected)

				require.NoError(t, p.Tune(executor.WithWorkers(3, 3)))
				require.NoError(t, p.Wait(bg))
				checkEqual(t, "Deadlocked after Tune", p.Stats().Deadlocked, false)
			})
		}
	}
}

func TestDeadlocked_CrossPoolCycleIsReportedByBothPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := logtest.Default(t)
		upstream, a, b := newNamedPool(t, "upstream"), newNamedPool(t, "a", executor.Single()), newNamedPool(t, "b", executor.Single())
		submitCrossPoolCall := func(from, to *executor.Pool) {
			require.NoError(t, from.Execute(bg, func(context.Context) error {
				time.Sleep(time.Second)
				_, _ = executor.Invoke(bg, to, returnOne, executor.Named("callee"))
				return nil
			}, executor.Named("caller")))
		}
		submitCrossPoolCall(a, b)
		submitCrossPoolCall(b, a)
		submitCrossPoolCall(upstream, a) // also blocks forever, but is not in the cycle
		synctest.Sleep(time.Minute)
		var got []string
		for _, line := range logs.Lines("pool deadlocked") {
			got = append(got, line.String("pool")+": "+line.String("waits"))
		}
		const ab, ba = "caller in a waits for callee in b", "caller in b waits for callee in a"
		if all := strings.Join(got, "\n"); len(got) != 2 || !strings.Contains(all, "a: "+ab+"; "+ba) || !strings.Contains(all, "b: "+ba+"; "+ab) {
			t.Errorf("logged:\n%s", all)
		}
	})
}

func TestDeadlocked_ReportsCycleThroughHealthyPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := logtest.Default(t)
		a, b := newNamedPool(t, "a", executor.Single()), newNamedPool(t, "b", executor.Fixed(4))
		startSeries(t, b, executor.FixedRate(0, 100*time.Millisecond), succeed)
		submitJob(t, a, func(ctx context.Context) (int, error) {
			return executor.Invoke(ctx, b, func(ctx context.Context) (int, error) { return executor.Invoke(ctx, a, returnOne) })
		})
		synctest.Sleep(time.Minute)
		checkEqual(t, "pool", logs.RequireLine(t, "pool deadlocked", nil).String("pool"), "a")
	})
}

func TestDeadlocked_IgnoresSlowPools(t *testing.T) {
	slowJob := returnAfter(4*time.Minute, 0, nil)
	newInvokingJob := func(p *executor.Pool, fn job) job {
		return func(ctx context.Context) (int, error) { return executor.Invoke(ctx, p, fn) }
	}
	for name, submitTasks := range map[string]func(t *testing.T, a, b *executor.Pool){
		"a pipeline": func(t *testing.T, a, b *executor.Pool) {
			submitJob(t, b, slowJob)
			for range 4 {
				submitJob(t, a, newInvokingJob(b, slowJob))
			}
		},
		"calls in both directions, resolved by a slow task": func(t *testing.T, a, b *executor.Pool) {
			submitJob(t, a, slowJob)
			submitJob(t, a, func(ctx context.Context) (int, error) {
				time.Sleep(time.Nanosecond)
				return newInvokingJob(b, returnOne)(ctx)
			})
			for range 2 {
				submitJob(t, b, newInvokingJob(a, returnOne))
			}
		},
		"a goroutine that waits for a slow child": func(t *testing.T, a, _ *executor.Pool) {
			require.NoError(t, a.Execute(bg, invokeFromGoroutine(a, slowJob)))
		},
		"a slow child in its waiter's slot": func(t *testing.T, a, _ *executor.Pool) {
			for range 2 {
				submitJob(t, a, newInvokingJob(a, slowJob))
			}
		},
		"a wait for a delayed task": func(t *testing.T, a, _ *executor.Pool) {
			submitJob(t, a, func(ctx context.Context) (int, error) { return scheduleJob(t, a, 4*time.Minute, returnOne).Get(ctx) })
		},
		"a context that outlived its task": func(t *testing.T, a, _ *executor.Pool) {
			require.NoError(t, a.Tune(executor.Single()))
			for _, submitter := range []context.Context{t.Context(), bg} {
				require.NoError(t, a.Execute(submitter, func(ctx context.Context) error {
					go func() { time.Sleep(time.Second); _, _ = newInvokingJob(a, returnOne)(ctx) }()
					return nil
				}))
			}
			require.NoError(t, a.Execute(bg, toTask(slowJob)))
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			logs := logtest.Default(t)
			a, b := newNamedPool(t, "a", executor.Fixed(2)), newNamedPool(t, "b", executor.Fixed(2))
			submitTasks(t, a, b)
			require.NoError(t, errors.Join(a.Wait(bg), b.Wait(bg)))
			checkEqual(t, "lines", len(logs.Lines("pool deadlocked")), 0)
		})
	}
}

func TestInvokeAny_NestedCallRunsMemberAfterAssignedOne(t *testing.T) {
	for name, opts := range map[string][]executor.TaskOption{"plain": nil, "priority": {executor.Priority(executor.High)}} {
		for round := range 20 {
			runSynctest(t, name, func(t *testing.T) {
				p := newPool(t, executor.Fixed(2))
				if round%2 == 0 {
					p.Prestart()
				}
				runAsPoolTask(t, p, func(ctx context.Context) error {
					_, err := executor.InvokeAny(ctx, p, []job{waitForCancel, returnOne}, opts...)
					return err
				})
			})
		}
	}
}

func TestGo_CrawlSubmittingUnderLockStallsOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const pageCount = 20_000
		p, lock := newPool(t, executor.Fixed(8)), make(chan struct{}, 1)
		var visit func(page int)
		visit = func(page int) {
			lock <- struct{}{}
			defer func() { <-lock }()
			for next := 5*page + 1; next <= 5*page+5 && next < pageCount; next++ {
				checkEqual(t, "Go", p.Go(func() { visit(next) }), nil)
			}
		}
		require.NoError(t, p.Go(func() { visit(0) }))
		require.NoError(t, p.Drain(newTimeoutContext(t, 10*time.Second)))
	})
}

func TestGo_ProducerTaskQueueStaysBounded(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		processItem func(p *executor.Pool, i int)
		limit       int
	}{
		"once, every running task waits": {func(p *executor.Pool, i int) {
			if time.Sleep(100 * time.Millisecond); i < 7 {
				_ = p.Go(noop)
			}
		}, 2*1024 + 7},
		"no task ends for three seconds at a time": {func(*executor.Pool, int) { time.Sleep(3500 * time.Millisecond) }, 4 * 1024},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, executor.Fixed(8))
			require.NoError(t, p.Go(func() {
				for i := 0; p.Go(func() { c.processItem(p, i) }) == nil; i++ {
					if n := p.Stats().Queued; n > c.limit {
						t.Errorf("Queued = %d, expected at most %d", n, c.limit)
						return
					}
				}
			}))
			synctest.Sleep(10 * time.Minute)
		})
	}
}

func TestGet_PollingRunsInlineWhenPoolMakesNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, executor.Fixed(2))
		release := occupyWorkers(t, p, 1)
		startTime := time.Now()
		runAsPoolTask(t, p, func(context.Context) error {
			defer release()
			for f := submitJob(t, p, returnOne); ; {
				if _, err := f.Get(newTimeoutContext(t, 7*time.Second)); err == nil {
					return nil
				}
			}
		})
		checkEqual(t, "elapsed", time.Since(startTime), 35*time.Second)
	})
}

// Tasks nest at random while Tune lowers and raises max.
func TestNestedWait_FinishesWhilePoolIsResized(t *testing.T) {
	t.Parallel()
	for seed := range uint64(scaleCount(5000)) {
		synctest.Test(t, func(t *testing.T) {
			p := newPool(t, executor.Fixed(3))
			var newNestedJob func(r *rand.Rand, depth int) job
			newNestedJob = func(r *rand.Rand, depth int) job {
				r = rand.New(rand.NewPCG(r.Uint64(), 0))
				return func(ctx context.Context) (int, error) {
					if r.IntN(3) == 0 {
						require.NoError(t, p.Tune(executor.Fixed(1+r.IntN(3))))
					}
					if depth == 0 {
						return 0, nil
					}
					_, err := executor.InvokeAll(ctx, p, []job{newNestedJob(r, depth-1), newNestedJob(r, depth-1)})
					return 0, errors.Join(err, awaitFuture(executor.Submit(ctx, p, newNestedJob(r, depth-1))))
				}
			}
			runAsPoolTask(t, p, toTask(newNestedJob(rand.New(rand.NewPCG(seed, 0)), 2)))
		})
	}
}

// Each host's only running task blocks on the queue share of a host, while 62 workers are idle.
func TestSerial_CrawlOverFewHostsFinishes(t *testing.T) {
	t.Parallel()
	const linkCount = 20
	for name, c := range map[string]struct {
		pageCount, hostCount, limit int
		usesSubmit                  bool
	}{
		"two hosts":       {pageCount: 3000, hostCount: 2, limit: 1},
		"30,000 pages":    {pageCount: max(3000, scaleCount(30_000)), hostCount: 2, limit: 1},
		"five hosts":      {pageCount: 3000, hostCount: 5, limit: 1},
		"a limit of four": {pageCount: 3000, hostCount: 2, limit: 4},
		"Submit":          {pageCount: 3000, hostCount: 2, limit: 1, usesSubmit: true},
	} {
		forEachTraffic(t, name, func(t *testing.T, addTraffic func(*executor.Pool)) {
			const fetchTime = 10 * time.Millisecond
			p := newPool(t, executor.Fixed(64))
			addTraffic(p)
			var visited runCounter
			var submitPage func(ctx context.Context, page int) error
			submitPage = func(ctx context.Context, page int) error {
				visit := func(ctx context.Context) (int, error) {
					time.Sleep(fetchTime)
					visited.increment()
					for link := linkCount*page + 1; link <= linkCount*(page+1) && link < c.pageCount; link++ {
						if err := submitPage(ctx, link); err != nil {
							return 0, err
						}
					}
					return 0, nil
				}
				host := executor.Limit(strconv.Itoa(page%c.hostCount), c.limit)
				if c.usesSubmit {
					_, err := executor.Submit(ctx, p, visit, host)
					return err
				}
				return p.Execute(ctx, toTask(visit), host)
			}
			require.NoError(t, submitPage(bg, 0))
			synctest.Sleep(time.Duration(c.pageCount) * fetchTime) // enough for one page at a time
			visited.checkCount(t, c.pageCount)
		})
	}
}

func TestSerial_CycleOfKeysFailsOneWaitAndNamesTheKeys(t *testing.T) {
	for name, call := range waitingCalls {
		for _, c := range []struct{ keyCount, workerCount int }{{2, 2}, {2, 8}, {20, 20}, {20, 80}} {
			forEachTraffic(t, fmt.Sprintf("%s/%+v", name, c), func(t *testing.T, addTraffic func(*executor.Pool)) {
				p := newPool(t, executor.Fixed(c.workerCount))
				addTraffic(p)
				getKey := func(index int) executor.TaskOption { return executor.Serial(string(rune('a' + index%c.keyCount))) }
				var futures []*executor.Future[int]
				for index := range c.keyCount {
					futures = append(futures, submitJob(t, p, func(ctx context.Context) (int, error) {
						time.Sleep(time.Second)
						return 0, call(ctx, p, []job{returnOne}, getKey(index+1))
					}, getKey(index)))
				}
				synctest.Sleep(time.Second)
				var messages []string
				for _, f := range futures {
					if err := requireResolved(t, f); err != nil {
						messages = append(messages, err.Error())
					}
				}
				checkEqual(t, "failed waits", len(messages), 1)
				checkContains(t, "the error", strings.Join(messages, "\n"), "deadlock:", `"a"`, `"b"`)
			})
		}
	}
}

func TestLimit_WaitForOwnKeySucceedsOnceAnotherHolderEnds(t *testing.T) {
	for name, call := range waitingCalls {
		for _, c := range []struct{ limit, workerCount int }{{4, 4}, {4, 8}, {40, 80}} {
			forEachTraffic(t, fmt.Sprintf("%s/%+v", name, c), func(t *testing.T, addTraffic func(*executor.Pool)) {
				p := newPool(t, executor.Fixed(c.workerCount))
				addTraffic(p)
				limit := executor.Limit("k", c.limit)
				for range c.limit - 1 {
					submitJob(t, p, returnAfter(10*time.Millisecond, 0, nil), limit)
				}
				var ran runCounter
				f := submitJob(t, p, func(ctx context.Context) (int, error) { return 0, call(ctx, p, []job{ran.countRun}, limit) }, limit)
				synctest.Sleep(10*time.Millisecond - 1)
				ran.checkCount(t, 0)
				synctest.Sleep(1)
				require.NoError(t, requireResolved(t, f))
				ran.checkCount(t, 1)
			})
		}
	}
}

func TestLimit_WaitForOwnKeyFailsOnceEveryHolderWaits(t *testing.T) {
	for name, call := range waitingCalls {
		forEachTraffic(t, name, func(t *testing.T, addTraffic func(*executor.Pool)) {
			p := newPool(t, executor.Fixed(8))
			addTraffic(p)
			limit := executor.Limit("k", 4)
			var errs syncSlice[error]
			for index := range 4 {
				require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
					time.Sleep(time.Duration(1+index) * time.Second)
					errs.add(call(ctx, p, []job{returnOne}, limit))
					return nil
				}, limit))
			}
			synctest.Sleep(4*time.Second - 1)
			checkEqual(t, "ended waits while a holder runs", len(errs.snapshot()), 0)
			synctest.Sleep(1)
			checkEqual(t, "ended waits", len(errs.snapshot()), 4)
			message := fmt.Sprint(errs.snapshot())
			checkEqual(t, "failed waits in "+message, strings.Count(message, `deadlock: the awaited task needs key "k" (limit 4)`), 1)
		})
	}
}

func TestDeadlocked_IgnoresGoroutinesThatHealthyTasksDoNotJoin(t *testing.T) {
	for name, call := range waitingCalls {
		for _, c := range []struct{ workerCount, queueSize int }{{4, 1024}, {4, 0}, {40, 1024}} {
			runSynctest(t, fmt.Sprintf("%s/%+v", name, c), func(t *testing.T) {
				p, rec := newRecordedPool(t, fixedPoolOptions(c.workerCount, c.queueSize, executor.Block)...)
				var ran runCounter
				for range c.workerCount {
					require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
						time.Sleep(time.Second) // until every worker has a task
						go func() { checkEqual(t, "error", call(ctx, p, []job{ran.countRun}), nil) }()
						time.Sleep(59 * time.Second)
						return nil
					}))
				}
				synctest.Sleep(time.Minute - 1)
				checkEqual(t, "Stats.Deadlocked", p.Stats().Deadlocked, false)
				synctest.Sleep(1)
				ran.checkCount(t, c.workerCount)
				checkEqual(t, "Deadlocked calls", len(rec.filterEvents("Deadlocked")), 0)
			})
		}
	}
}

// No task ends for a minute at a time, which the pool cannot distinguish from a stall on a
// lock.
func TestExecute_TaskThatSubmitsSlowTasksStaysUnderTenTimesTheBound(t *testing.T) {
	t.Parallel()
	const queueSize = 1024
	for name, c := range map[string]struct {
		workerCount int
		opts        []executor.TaskOption
	}{
		"plain":      {workerCount: 8},
		"80 workers": {workerCount: 80},
		"keyed":      {workerCount: 8, opts: []executor.TaskOption{executor.Limit("k", 4)}},
		"low":        {workerCount: 8, opts: []executor.TaskOption{executor.Priority(executor.Low)}},
	} {
		forEachTraffic(t, name, func(t *testing.T, addTraffic func(*executor.Pool)) {
			p := newPool(t, fixedPoolOptions(c.workerCount, queueSize, executor.Block)...)
			addTraffic(p)
			require.NoError(t, p.Execute(bg, func(ctx context.Context) (err error) {
				for i := 0; i < 100_000 && err == nil; i++ {
					err = p.Execute(ctx, newSleepTask(time.Minute), c.opts...)
				}
				return err
			}))
			maxQueued := 0
			for range 10 * 60 {
				synctest.Sleep(time.Second)
				maxQueued = max(maxQueued, p.Stats().Queued)
			}
			checkAtMost(t, "queued tasks", maxQueued, 10*queueSize-1)
		})
	}
}

// Under load, the scheduler skips a retry while half of the workers run retries, and skips a
// key's task while another that was started by aging is running. Here that running task is the
// blocked submitter, so its task's predecessor would never start.
func TestExecute_SubmitterOverflowsBehindTaskThatItBlocks(t *testing.T) {
	const submitCount = 20
	key := executor.Limit("k", 3)
	paced := executor.Paced(limiterFunc(succeed))
	startAsRetry := func(t *testing.T, p *executor.Pool, submitter executor.Task, opt executor.TaskOption) *executor.Future[int] {
		return submitJob(t, p, toJob(failOnce(time.Second, func(ctx context.Context) error {
			if err := p.Execute(ctx, failOnce(time.Second, succeed), opt, withAttempts(2, 0)); err != nil {
				return err
			}
			time.Sleep(time.Minute) // until that retry is due
			return submitter(ctx)
		})), withAttempts(2, 0))
	}
	startByAging := func(t *testing.T, p *executor.Pool, submitter executor.Task, opt executor.TaskOption) *executor.Future[int] {
		submitJob(t, p, returnAfter(time.Minute, 0, nil), opt)
		synctest.Sleep(10 * time.Second)
		require.NoError(t, p.Tune(executor.WithWorkers(3, 3)))
		return submitJob(t, p, toJob(submitter), opt)
	}
	for name, c := range map[string]struct {
		start func(*testing.T, *executor.Pool, executor.Task, executor.TaskOption) *executor.Future[int]
		opt   executor.TaskOption
	}{
		"a retry of the key":     {startAsRetry, executor.Serial("k")},
		"a retry of the limiter": {startAsRetry, paced},
		"a start by aging":       {startByAging, key},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p := newPool(t, fixedPoolOptions(2, 4, executor.Block)...)
			for range 3 {
				startProducer(p, newSleepTask(100*time.Millisecond))
			}
			f := c.start(t, p, func(ctx context.Context) (err error) {
				for i := 0; i < submitCount && err == nil; i++ {
					err = p.Execute(ctx, succeed, c.opt)
				}
				return err
			}, c.opt)
			synctest.Sleep(2 * time.Minute)
			require.NoError(t, requireResolved(t, f))
		})
	}
}

// The members of a group share a context, from which a wait on another goroutine is inferred.
func TestDeadlock_InferredWaitCountsForOneMemberOfAGroup(t *testing.T) {
	for _, waitingCount := range []int{1, 2} {
		runSynctest(t, fmt.Sprint(waitingCount, " of 2 wait"), func(t *testing.T) {
			p := newPool(t, executor.Fixed(2))
			ctx, cancel := context.WithCancel(bg)
			g := executor.NewGroup(ctx, p)
			for i := range 2 {
				g.Go(func(ctx context.Context) error {
					time.Sleep(time.Second)
					if i >= waitingCount {
						<-ctx.Done()
						return nil
					}
					result := make(chan error)
					go func() { result <- p.InvokeTask(ctx, succeed) }()
					return <-result
				})
			}
			synctest.Sleep(10 * time.Minute)
			checkEqual(t, "Deadlocked", p.Stats().Deadlocked, waitingCount == 2)
			cancel()
			checkErrorIs(t, g.Wait(), context.Canceled)
		})
	}
}

func TestDeadlocked_IgnoresAWaitForAKeyDuringAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, fixedPoolOptions(2, 2, executor.Block)...), executor.Serial("account")
		require.NoError(t, p.Execute(bg, func(ctx context.Context) error {
			time.Sleep(time.Second)
			return p.Execute(ctx, succeed, key)
		}, key))
		require.NoError(t, p.Pause())
		require.NoError(t, p.Execute(bg, succeed, key)) // which fills the key's share
		synctest.Sleep(time.Minute)
		checkEqual(t, "Deadlocked", p.Stats().Deadlocked, false)
		p.Resume()
		require.NoError(t, p.Wait(bg))
		checkEqual(t, "succeeded tasks", p.Stats().Succeeded, 3)
	})
}

// The loader invokes a task of a key, so an earlier task of that key runs in the loader's slot.
func TestGet_ForTheOwnerOfTheCallersSlotFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, key := newPool(t, executor.Single()), executor.Serial("tenant")
		loader := submitJob(t, p, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			return executor.Invoke(ctx, p, returnOne, key)
		})
		earlier := submitJob(t, p, loader.Get, key)
		synctest.Sleep(time.Minute)
		checkContains(t, "error", requireResolved(t, earlier).Error(), "deadlock:", "runs in its slot")
		require.NoError(t, requireResolved(t, loader))
	})
}
