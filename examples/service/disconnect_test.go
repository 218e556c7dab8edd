package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/require"
)

// A client of net/http that times out closes its connection. The handler observes a
// cancellation, and never a deadline. This test measures goodput in real time, so it is not parallel.
func TestEndToEnd_ClientsThatDisconnect(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for Prometheus and Alertmanager")
	}
	const workerCount, runTime, loadFactor = 4, 200 * time.Millisecond, 3

	registry := prometheus.NewRegistry()
	pool := executortest.NewPool(t, executor.Fixed(workerCount),
		executor.WithHooks(pluginFactories["promx"](t, registry, false), hooks.Hooks{LogsFailures: true}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, hasDeadline := r.Context().Deadline(); hasDeadline {
			t.Error("the request's context has a deadline")
		}
		err := pool.InvokeTask(r.Context(), func(ctx context.Context) error {
			startTime := time.Now()
			err := sleepFor(runTime)(ctx)
			w.Header().Set(runTimeHeader, time.Since(startTime).String())
			return err
		})
		if err != nil {
			writeError(w, r, err)
		}
	}))
	t.Cleanup(server.Close)
	metrics := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	t.Cleanup(metrics.Close)
	mon := startMonitoring(t, metrics.Listener.Addr().String(), "promx", "exemplar-storage")

	load := startTimedClients(t, server, runTime/workerCount/loadFactor)
	// A FIFO queue serves every request until its wait reaches the timeout.
	require.WaitUntil(t, "50 timeouts", func() bool { return load.timeoutCount.Load() >= 50 })
	startTime, initialRunTime := time.Now(), load.successfulRunTime.Load()
	mon.waitForAlert(t, rejectionSpikeAlert+"/"+pool.Name(), "firing")
	require.WaitUntil(t, "200 timeouts", func() bool { return load.timeoutCount.Load() >= 200 })

	goodput := float64(load.successfulRunTime.Load()-initialRunTime) / float64(workerCount*time.Since(startTime))
	t.Logf("goodput: %.0f%%", 100*goodput)
	if goodput < 0.8 { // the margin is for a loaded machine
		t.Errorf("%.0f%% of the workers' time was spent on successful requests, expected 80%% or more", 100*goodput)
	}
	// On a loaded machine a client can disconnect before its handler submits, which is a rejection as canceled.
	if s := pool.Stats(); s.Late == 0 || s.RejectedBy.Full != 0 || s.DroppedBy.Shed != 0 {
		t.Errorf("%d late, %d rejected and %d shed tasks, expected only late ones", s.Late, s.RejectedBy.Full, s.DroppedBy.Shed)
	}
}

// runTimeHeader has the measured run time of a request's task, so that late timers do not lower the goodput.
const runTimeHeader = "Run-Time"

// timedClients has the totals of clients with a timeout of a second.
type timedClients struct {
	timeoutCount      atomic.Int64
	successfulRunTime atomic.Int64 // in nanoseconds
}

// startTimedClients sends a request to server each interval, until t ends.
func startTimedClients(t *testing.T, server *httptest.Server, interval time.Duration) *timedClients {
	load, client := new(timedClients), &http.Client{Transport: server.Client().Transport, Timeout: time.Second}
	var requests sync.WaitGroup
	t.Cleanup(requests.Wait)
	requests.Go(func() {
		for ticks := time.Tick(interval); t.Context().Err() == nil; <-ticks {
			requests.Go(func() {
				if err := load.sendRequest(client, server.URL); err != nil {
					t.Error(err)
				}
			})
		}
	})
	return load
}

func (c *timedClients) sendRequest(client *http.Client, url string) error {
	response, err := client.Get(url)
	if errors.Is(err, context.DeadlineExceeded) {
		c.timeoutCount.Add(1)
		return nil
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New("unexpected status " + response.Status)
	}
	runTime, err := time.ParseDuration(response.Header.Get(runTimeHeader))
	c.successfulRunTime.Add(int64(runTime))
	return err
}
