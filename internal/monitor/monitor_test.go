package monitor

import (
	"regexp"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func newMonitor() *Monitor {
	m := new(Monitor)
	m.Init(func() {})
	return m
}

func isLocked(m *Monitor) bool {
	if !m.mu.TryLock() {
		return true
	}
	m.mu.Unlock()
	return false
}

func checkReferences(t *testing.T, m *Monitor, when string, expected bool) {
	t.Helper()
	m.Lock()
	defer m.UnlockUnchanged()
	if actual := m.HasReferencesLocked(); actual != expected {
		t.Errorf("HasReferencesLocked %s = %t, expected %t", when, actual, expected)
	}
}

func checkEvents(t *testing.T, actual []string, expected ...string) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Errorf("events = %q, expected %q", actual, expected)
	}
}

func TestUnlock_ReconcilesThenSignalsThenCallsCallbacks(t *testing.T) {
	type event struct {
		name                                string
		isLocked, isSignaled, hasReferences bool
	}
	var m Monitor
	var events []event
	signal := make(chan struct{}, 1)
	recordEvent := func(name string) {
		events = append(events, event{name, isLocked(&m), len(signal) > 0, m.HasReferencesLocked()})
	}
	m.Init(func() {
		recordEvent("reconcile")
		if len(events) == 1 {
			m.DeferLocked(func() { recordEvent("callback from reconcile") })
		}
	})
	m.Lock()
	m.DeferLocked(func() { recordEvent("first callback") })
	m.SignalLocked(signal)
	m.DeferLocked(func() { recordEvent("second callback") })
	m.Unlock()

	expected := []event{
		{name: "reconcile", isLocked: true, hasReferences: true},
		{name: "first callback", isSignaled: true, hasReferences: true},
		{name: "second callback", isSignaled: true, hasReferences: true},
		{name: "callback from reconcile", isSignaled: true, hasReferences: true},
		{name: "reconcile", isLocked: true, isSignaled: true}, // in which the owner can terminate
	}
	if !slices.Equal(events, expected) {
		t.Errorf("events = %+v, expected %+v", events, expected)
	}
}

func TestUnlock_StartsGoroutinesBeforeCallbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, isStarted, resume := newMonitor(), false, make(chan struct{})
		defer close(resume)
		m.Lock()
		m.DeferLocked(func() {
			synctest.Wait()
			if !isStarted {
				t.Error("the callback ran before the goroutine of GoLocked started")
			}
		})
		m.GoLocked(func() {
			isStarted = true
			<-resume
		})
		synctest.Wait()
		if isStarted {
			t.Error("the goroutine of GoLocked started before Unlock")
		}
		m.Unlock()
	})
}

func TestUnlock_SendsEachSignalOnce(t *testing.T) {
	m := newMonitor()
	signals := make([]chan struct{}, 10) // more than the buffer of unlockSlow holds
	m.Lock()
	for i := range signals {
		signals[i] = make(chan struct{}, 1)
		m.SignalLocked(signals[i])
	}
	for unlockIndex, expected := range []int{1, 0} {
		m.Unlock()
		for i, signal := range signals {
			if len(signal) != expected {
				t.Fatalf("after Unlock %d, channel %d has %d signals, expected %d", unlockIndex, i, len(signal), expected)
			}
			if expected > 0 {
				<-signal
			}
		}
		m.Lock()
	}
}

func TestUnlock_DoesNotBlockOnFullChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, signal := newMonitor(), make(chan struct{}, 1)
		m.Lock()
		m.SignalLocked(signal)
		m.SignalLocked(signal)
		m.Unlock()
		if len(signal) != 1 {
			t.Errorf("the channel has %d signals, expected 1", len(signal))
		}
	})
}

func TestUnlock_DoesNotAllocateForSignals(t *testing.T) {
	m, signal := newMonitor(), make(chan struct{}, 1)
	allocationCount := testing.AllocsPerRun(10, func() {
		m.Lock()
		m.SignalLocked(signal)
		m.Unlock()
	})
	if allocationCount != 0 {
		t.Errorf("%v allocations, expected 0", allocationCount)
	}
}

func TestUnlock_AllowsCallbackToLockAndDefer(t *testing.T) {
	m := newMonitor()
	var events []string
	m.Lock()
	m.DeferLocked(func() {
		m.Lock()
		m.DeferLocked(func() { events = append(events, "nested 1") })
		m.DeferLocked(func() { events = append(events, "nested 2") })
		m.Unlock()
		checkReferences(t, m, "after the nested callbacks", true)
	})
	m.DeferLocked(func() { events = append(events, "outer") })
	m.Unlock()
	checkEvents(t, events, "nested 1", "nested 2", "outer")
	checkReferences(t, m, "after Unlock", false)
}

func TestUnlock_CallsRemainingCallbacksAfterGoexit(t *testing.T) {
	for _, c := range []struct {
		name          string
		unlock        func(*Monitor)
		expectsReturn bool
	}{
		{"Unlock", (*Monitor).Unlock, false},
		{"UnlockAsync", (*Monitor).UnlockAsync, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, hasReturned := newMonitor(), false
				var events []string
				go func() {
					m.Lock()
					for _, name := range []string{"first", "second", "third"} {
						m.DeferLocked(func() {
							events = append(events, name)
							runtime.Goexit()
						})
					}
					c.unlock(m)
					hasReturned = true
				}()
				synctest.Wait()
				checkEvents(t, events, "first", "second", "third")
				checkReferences(t, m, "after Goexit", false)
				if hasReturned != c.expectsReturn {
					t.Errorf("hasReturned = %t, expected %t", hasReturned, c.expectsReturn)
				}
			})
		})
	}
}

func TestUnlockAsync_HoldsReferenceWhileCallbackBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, signal, resume := newMonitor(), make(chan struct{}, 1), make(chan struct{})
		m.Lock()
		m.DeferLocked(func() { <-resume })
		m.SignalLocked(signal)
		m.UnlockAsync()
		if len(signal) != 1 {
			t.Errorf("after UnlockAsync, the channel has %d signals, expected 1", len(signal))
		}
		checkReferences(t, m, "after UnlockAsync", true)
		synctest.Wait()
		checkReferences(t, m, "while the callback blocks", true)
		close(resume)
		synctest.Wait()
		checkReferences(t, m, "after the callback", false)
	})
}

func TestUnlockUnchanged_DoesNotReconcile(t *testing.T) {
	var m Monitor
	reconcileCount := 0
	m.Init(func() { reconcileCount++ })
	m.Lock()
	m.UnlockUnchanged()
	if reconcileCount != 0 || isLocked(&m) {
		t.Errorf("reconcileCount = %d and isLocked = %t, expected 0 and false", reconcileCount, isLocked(&m))
	}
}

func TestRelease_RemovesOneReference(t *testing.T) {
	m := newMonitor()
	checkReferences(t, m, "after Init", false)
	m.Lock()
	m.RetainLocked()
	m.RetainLocked()
	m.Unlock()
	m.Release()
	checkReferences(t, m, "after 1 of 2 releases", true)
	m.Release()
	checkReferences(t, m, "after 2 of 2 releases", false)
}

func TestLock_ExcludesOtherGoroutines(t *testing.T) {
	const goroutineCount, incrementCount = 4, 100
	m, total := newMonitor(), 0
	var group sync.WaitGroup
	for range goroutineCount {
		group.Go(func() {
			for range incrementCount {
				m.Lock()
				previous := total
				runtime.Gosched() // so that the others contend, on one processor too
				total = previous + 1
				m.Unlock()
			}
		})
	}
	group.Wait()
	if expected := goroutineCount * incrementCount; total != expected {
		t.Errorf("total = %d, expected %d", total, expected)
	}
}

func TestLockSpinning_ParksUntilTheMutexIsReleased(t *testing.T) {
	m := newMonitor()
	m.Lock()
	var contender sync.WaitGroup
	contender.Go(m.LockSpinning)

	// A wait for a mutex is not durable, so synctest cannot detect it.
	parked := regexp.MustCompile(`\[sync\.Mutex\.Lock\]:\n(.+\n)*.*LockSpinning`)
	for stacks := make([]byte, 1<<16); !parked.Match(stacks[:runtime.Stack(stacks, true)]); {
		runtime.Gosched()
	}
	m.Unlock()
	contender.Wait()
	if !isLocked(m) {
		t.Error("the mutex is free after LockSpinning, expected it to be held")
	}
}
