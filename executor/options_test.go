package executor_test

import (
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/hooks"
)

type options = []executor.Option

func TestNew_DefaultSettings(t *testing.T) {
	p := newPoolWithDefaultLog(t)
	checkEqual(t, "Name", p.Name(), "test")
	checkEqual(t, "Settings", p.Stats().Settings, hooks.Settings{
		Core: runtime.GOMAXPROCS(0), Max: runtime.GOMAXPROCS(0), QueueSize: 1024, Policy: "block", MaxPendingRetries: 16*runtime.GOMAXPROCS(0) + 1024,
		KeepAlive: time.Minute, Shedding: true, MaxDelayed: 1 << 20, UnreadAfter: 10 * time.Second, StuckAfter: 5 * time.Minute,
	})
}

func TestOptions_InvalidSettingReturnsDescriptiveError(t *testing.T) {
	for name, c := range map[string]struct {
		opts            options
		expectedMessage string
	}{
		"core above max":           {options{executor.WithWorkers(3, 2)}, "above max"},
		"negative core":            {options{executor.WithWorkers(-1, 2)}, "WithWorkers: core is negative"},
		"no workers":               {options{executor.WithWorkers(0, 0)}, "WithWorkers: max is 0"},
		"negative queue":           {options{executor.WithQueue(-1, executor.Block)}, "Unbounded"},
		"unknown policy":           {options{executor.WithQueue(1, "retry")}, "retry"},
		"empty policy":             {options{executor.WithQueue(1, "")}, "policy"},
		"eviction with no queue":   {options{executor.WithQueue(0, executor.DiscardOldest)}, "DiscardOldest"},
		"max with default queue":   {options{executor.WithWorkers(1, 2)}, "WithQueue"},
		"max with unbounded queue": {options{executor.WithWorkers(1, 2), executor.WithQueue(executor.Unbounded, executor.Block)}, "WithEagerGrowth"},
		"negative keep-alive":      {options{executor.WithKeepAlive(-1)}, "WithKeepAlive"},
		"negative max wait":        {options{executor.WithMaxWait(-1)}, "WithMaxWait"},
		"negative unread after":    {options{executor.WithUnreadAfter(-1)}, "WithUnreadAfter"},
		"negative stuck after":     {options{executor.WithStuckAfter(-1)}, "WithStuckAfter"},
		"negative max delayed":     {options{executor.WithMaxDelayed(-1)}, "WithMaxDelayed"},
		"zero Option":              {options{{}}, "zero value"},
		"nil plugin":               {options{executor.WithHooks(nil)}, "WithHooks"},
		"Fixed(0)":                 {options{executor.Fixed(0)}, "Fixed"},
		"Cached(0)":                {options{executor.Cached(0)}, "Cached"},
		"PerTask with a core":      {options{executor.PerTask(2), executor.WithWorkers(1, 2)}, "PerTask"},
		"PerTask(-1)":              {options{executor.PerTask(-1)}, "PerTask"},
	} {
		t.Run(name, func(t *testing.T) {
			invalidPool, errNew := executor.New("test", c.opts...)
			checkEqual(t, "pool", invalidPool, nil)
			p := newPool(t)
			before := p.Stats().Settings
			errTune := p.Tune(append(options{executor.WithCoreTimeout(true)}, c.opts...)...)
			checkEqual(t, "Settings after Tune failed", p.Stats().Settings, before)
			for _, err := range []error{errNew, errTune} {
				if err == nil || !strings.Contains(err.Error(), c.expectedMessage) {
					t.Errorf("got error %v, expected one that contains %q", err, c.expectedMessage)
				}
			}
		})
	}
}

func TestOptions_AcceptExtremeValues(t *testing.T) {
	const maxDuration = time.Duration(math.MaxInt64)
	for name, opts := range map[string]options{
		"max of one with default queue": {executor.WithWorkers(0, 1)},
		"eager with unbounded queue":    {executor.WithWorkers(0, 9), executor.WithEagerGrowth(true), executor.WithQueue(executor.Unbounded, executor.Block)},
		"queue given first":             {executor.WithQueue(1, executor.Block), executor.WithWorkers(1, 2)},
		"largest sizes":                 {executor.WithWorkers(1, math.MaxInt), executor.WithQueue(math.MaxInt, executor.Abort), executor.WithMaxDelayed(math.MaxInt32)},
		"longest durations": {
			executor.WithWorkers(0, 1), executor.WithKeepAlive(maxDuration), executor.WithMaxWait(maxDuration),
			executor.WithUnreadAfter(maxDuration), executor.WithStuckAfter(maxDuration),
		},
	} {
		runSynctest(t, name, func(t *testing.T) {
			p, rec := newRecordedPool(t, opts...)
			synctest.Sleep(time.Second)
			for range 3 {
				submitJob(t, p, returnAfter(time.Second, 0, errTest), executor.Timeout(maxDuration))
			}
			synctest.Sleep(5 * time.Second)
			rec.checkEvents(t, "AfterExecute", "error", "error", "error")
			for _, hook := range []string{"Lost", "Stuck", "WorkerStopped"} {
				rec.checkEvents(t, hook)
			}
		})
	}
}

func TestOptions_LaterOverridesEarlier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, rec := newRecordedPool(t, executor.Fixed(2), executor.WithQueue(7, executor.Abort))
		s := p.Stats().Settings
		checkSlice(t, "max, queue", []int{s.Max, s.QueueSize}, 2, 7)
		<-submitJob(t, p, returnOne, executor.Named("a"), executor.TaskOption{}, executor.Named("b")).Done()
		checkEqual(t, "name", rec.requireSingleEvent(t, "AfterExecute").task.Name(), "b")
	})
}

func TestNew_RejectsEmptyName(t *testing.T) {
	if _, err := executor.New(""); err == nil {
		t.Error("New accepted an empty name")
	}
}
