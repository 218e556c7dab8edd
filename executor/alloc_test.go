package executor_test

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/internal/logtest"
	"github.com/galley/galley/internal/require"
)

var optionSink [3]executor.TaskOption

func TestPool_AllocationsPerCall(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector allocates")
	}
	p := newPoolWithDefaultLog(t, executor.Fixed(2))
	p.Prestart()
	logtest.Default(t)
	fullPool := newPoolWithDefaultLog(t, fixedPoolOptions(1, 0, executor.Abort)...)
	wait, _ := newLatch(t)
	require.NoError(t, fullPool.Go(wait))
	name := t.Name()
	for label, c := range map[string]struct {
		maxCount float64
		call     func() error
	}{
		"Go":      {0, func() error { return p.Go(noop) }},
		"Execute": {0, func() error { return p.Execute(bg, succeed) }},
		"Execute with a name": {0, func() error {
			return p.Execute(bg, succeed, executor.Named(name))
		}},
		"Execute with a key": {0, func() error {
			return p.Execute(bg, succeed, executor.Serial(name))
		}},
		"Submit": {1, func() error {
			_, err := executor.Submit(bg, p, returnOne)
			return err
		}},
		"Schedule and Cancel": {5, func() error {
			f, err := executor.Schedule(bg, p, time.Hour, returnOne)
			if err == nil {
				f.Cancel()
			}
			return err
		}},
		"a rejection": {0, func() error {
			if !errors.Is(fullPool.Execute(bg, succeed), executor.ErrFull) {
				t.Fatal("a full pool did not reject the task")
			}
			return nil
		}},
		"task options": {0, func() error {
			optionSink = [...]executor.TaskOption{executor.Named(name), executor.Timeout(time.Second), executor.Attached()}
			return nil
		}},
	} {
		// Gosched lets the workers run, so that their allocations are counted too.
		got := testing.AllocsPerRun(2000, func() {
			require.NoError(t, c.call())
			runtime.Gosched()
		})
		checkAtMost(t, "allocations of "+label, got, c.maxCount)
		require.NoError(t, p.Wait(bg))
	}
}
