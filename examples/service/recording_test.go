package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/errgroup"
	"github.com/galley/galley/executor/inspect"
	"github.com/galley/galley/executor/instrument"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

const (
	// sampleInterval is the resolution of a recording, and the rules' evaluation interval.
	sampleInterval = 15 * time.Second

	// In promtool's notation for a series:
	noSample    = "_"
	staleMarker = "stale"
)

// A scenario is a workload for a pool of two workers, in virtual time.
type scenario struct {
	name     string
	alerts   []string // all that fire, over every transport
	opts     []executor.Option
	workload func(*instance)

	minutes          int // 14 if zero
	instances        int // 1 if zero
	firstSampleDelay time.Duration
	byTask           bool // its counters are split by task

	// If there are exitTimes, the scenario is checked once for each, as if the
	// process had exited then without closing its pool. They replace minutes.
	exitTimes []time.Duration

	plugins          []hooks.Plugin // besides those for metrics
	observesErrgroup bool           // errgroup.Observe is enabled, with the same plugins
	hasObserver      bool           // each instance has an instrument.Observer in addition to its pool
}

// An instance is one process in a scenario. Its context ends with the scenario.
type instance struct {
	ctx     context.Context
	pool    *executor.Pool
	index   int
	callers *sync.WaitGroup

	observer *instrument.Observer // nil unless the scenario hasObserver
}

func (sc scenario) duration() time.Duration {
	if sc.exitTimes != nil {
		return slices.Max(sc.exitTimes) + 6*time.Minute // past Prometheus's lookback of 5 minutes
	}
	return time.Duration(cmp.Or(sc.minutes, 14)) * time.Minute
}

// A recording has the values of each series, one for each sampleInterval. Its keys
// are selectors with no job label.
type recording map[string][]string

// errgroupMutex serializes the scenarios that call errgroup.Observe, which is process-wide.
var errgroupMutex sync.Mutex

// recordSeries runs the scenario, and returns what was recorded through each plugin.
func (sc scenario) recordSeries(t *testing.T) map[string]recording {
	if sc.observesErrgroup {
		errgroupMutex.Lock()
		defer errgroupMutex.Unlock()
	}
	recordings := map[string]recording{viewPlugin: {}}
	for plugin := range pluginFactories {
		recordings[plugin] = recording{}
	}
	synctest.Test(t, func(t *testing.T) {
		view := inspect.New()
		samplers := []func(sampleIndex int){func(int) { sc.addViewSample(t, view, recordings[viewPlugin]) }}
		for i := range max(1, sc.instances) {
			plugins := []hooks.Plugin{view}
			for plugin, newPlugin := range pluginFactories {
				registry := prometheus.NewRegistry()
				plugins = append(plugins, newPlugin(t, registry, sc.byTask))
				samplers = append(samplers, func(sampleIndex int) { recordings[plugin].addSample(t, registry, i, sampleIndex) })
			}
			sc.startInstance(t, i, plugins...)
		}
		time.Sleep(sc.firstSampleDelay)
		for sampleIndex := range int(sc.duration()/sampleInterval) + 1 {
			synctest.Wait()
			for _, addSample := range samplers {
				addSample(sampleIndex)
			}
			time.Sleep(sampleInterval)
		}
	})
	return recordings
}

// startInstance starts the workload on a new pool. Both stop when t ends.
func (sc scenario) startInstance(t *testing.T, index int, plugins ...hooks.Plugin) {
	plugins = slices.Concat(sc.plugins, plugins, []hooks.Plugin{hooks.Hooks{
		LogsFailures: true,
		Deadlocked:   func(hooks.Deadlock) {},
		Stuck:        func(context.Context, hooks.TaskInfo, hooks.Stall) {},
	}})
	if sc.observesErrgroup {
		stop, err := errgroup.Observe("groups", plugins...)
		require.NoError(t, err)
		t.Cleanup(stop)
	}
	pool, err := executor.New("mail", append(listOptions(executor.Fixed(2), executor.WithHooks(plugins...)), sc.opts...)...)
	require.NoError(t, err)
	s := &instance{ctx: t.Context(), pool: pool, index: index, callers: new(sync.WaitGroup)}
	if sc.hasObserver {
		s.observer, err = instrument.NewObserver("workers", plugins...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.observer.Close()) })
	}
	context.AfterFunc(s.ctx, func() { pool.ShutdownNow() })
	t.Cleanup(func() {
		<-pool.Terminated()
		s.callers.Wait()
	})
	s.callers.Go(func() { sc.workload(s) })
}

// addSample records the counters and gauges of registry.
func (r recording) addSample(t *testing.T, registry *prometheus.Registry, instanceIndex, sampleIndex int) {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, f := range families {
		for _, m := range f.GetMetric() {
			if m.GetHistogram() != nil {
				continue
			}
			labels := []string{`instance="` + strconv.Itoa(instanceIndex) + `"`}
			for _, l := range m.GetLabel() {
				labels = append(labels, l.GetName()+"="+strconv.Quote(l.GetValue()))
			}
			selector := f.GetName() + "{" + strings.Join(labels, ", ") + "}"
			value := strconv.FormatFloat(min(1e15, m.GetCounter().GetValue()+m.GetGauge().GetValue()), 'f', -1, 64)
			gap := slices.Repeat([]string{noSample}, sampleIndex-len(r[selector]))
			r[selector] = append(append(r[selector], gap...), value)
		}
	}
}
