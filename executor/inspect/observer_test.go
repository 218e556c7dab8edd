package inspect

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/internal/require"
)

//go:noinline
func waitForRelease(release <-chan struct{}) { <-release }

func TestView_ShowsObservedChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		view := New()
		observer, err := instrument.NewObserver("mail", view)
		if err != nil {
			t.Fatal(err)
		}
		defer observer.Close()
		channel, release := observer.NewChannel[int](3), make(chan struct{})
		defer channel.Close()
		defer close(release)
		for range 2 {
			go func() {
				for range channel.All(executor.Named("send")) {
					waitForRelease(release)
				}
			}()
		}
		synctest.Wait()
		if pool := fetchPoolReport(t, view); len(pool.Idle) != 2 || pool.Settings.Max != 2 || pool.Settings.QueueSize != 3 || len(pool.Findings) != 0 {
			t.Errorf("the view shows %+v, expected 2 idle workers, a queue of 3 and no finding", pool)
		}

		for range 6 * 60 * 5 {
			_ = channel.TrySend(t.Context(), 1) // all but the first five are rejected
			synctest.Sleep(time.Second / 5)
		}
		pool := fetchPoolReport(t, view)
		if !slices.Equal(listNames(pool.Running), []string{"send", "send"}) || !slices.Equal(listNames(pool.Queued), []string{"send", "send", "send"}) {
			t.Fatalf("the view shows %v running and %v queued, expected 2 and 3 named send", listNames(pool.Running), listNames(pool.Queued))
		}
		stack := pool.Running[0].Stack
		if !slices.ContainsFunc(stack, func(f frame) bool { return f.Function == "inspect.waitForRelease" }) {
			t.Errorf("the stuck task's stack is %+v, expected it to contain waitForRelease", stack)
		}
		kinds := mapSlice(pool.Findings, func(f finding) string { return f.Kind })
		if !slices.Contains(kinds, "overload") || !slices.Contains(kinds, "stuck") {
			t.Errorf("the findings are %v, expected overload and stuck", kinds)
		}
	})
}

func newObserver(s *scenario) *instrument.Observer {
	observer, err := instrument.NewObserver("pool", s.view)
	require.NoError(s.t, err)
	return observer
}

func TestView_ObserverClosedWithItemsIsNotStalled(t *testing.T) {
	runScenario(t, func(s *scenario) {
		observer := newObserver(s)
		channel := observer.NewChannel[int](1)
		require.NoError(s.t, channel.Send(s.ctx, 1))
		require.NoError(s.t, observer.Close())
		s.requireFindingsAfter(time.Hour)
		runtime.KeepAlive(channel)
	})
}

func TestView_ConcurrentRunTaskCallsAreNoBacklog(t *testing.T) {
	runScenario(t, func(s *scenario) {
		observer, jobs := newObserver(s), make(chan int)
		defer observer.Close()
		defer close(jobs)
		s.submitters.Go(func() {
			for range observer.RangeChannel(s.ctx, jobs) {
			}
		})
		s.callAtRate(15*time.Minute, 0.5, func() {
			s.submitters.Go(func() { _ = observer.RunTask(s.ctx, waitForCancel, executor.Timeout(time.Hour)) })
		})
		s.requireFindingsAfter(14 * time.Minute)
	})
}
