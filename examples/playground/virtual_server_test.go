package main

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A virtualServer serves a playground that runs in a synctest bubble to a browser
// outside it. The playground's clock advances only in advanceClock, so a test waits
// for no task, and the state that it checks cannot change on a slow machine.
type virtualServer struct {
	calls      chan func() // created outside the bubble, so waiting for one does not advance the clock
	playground *playground // nil while the server is stopped; only used in the bubble
}

func startVirtualServer(t *testing.T) *virtualServer {
	s := &virtualServer{calls: make(chan func())}
	var bubble sync.WaitGroup
	bubble.Go(func() {
		synctest.Test(t, func(*testing.T) {
			for call := range s.calls {
				call()
				synctest.Wait()
			}
		})
	})
	t.Cleanup(func() {
		s.stop()
		close(s.calls)
		bubble.Wait()
	})
	s.restart(t)
	return s
}

// runInBubble calls f in the bubble, and waits for it to return.
func (s *virtualServer) runInBubble(f func()) {
	done := make(chan struct{})
	s.calls <- func() {
		defer close(done)
		f()
	}
	<-done
}

// stop makes the server respond as a proxy does when its back end is down.
func (s *virtualServer) stop() { s.runInBubble(s.closePlayground) }

func (s *virtualServer) closePlayground() {
	if s.playground != nil {
		s.playground.close()
		s.playground = nil
	}
}

// restart replaces the playground in one call, so no request fails meanwhile.
func (s *virtualServer) restart(t *testing.T) {
	t.Helper()
	var err error
	s.runInBubble(func() {
		s.closePlayground()
		time.Sleep(time.Second) // the view identifies a pool by its start time
		s.playground, err = newPlayground()
	})
	if err != nil {
		t.Fatal(err)
	}
}

func (s *virtualServer) advanceClock(d time.Duration) {
	s.runInBubble(func() { time.Sleep(d) })
}

// advanceUntilQueued advances the clock until the pool has queuedCount queued tasks, for at most a minute.
func (s *virtualServer) advanceUntilQueued(queuedCount int) {
	s.runInBubble(func() {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
			if advanceClock(s.playground, 10*time.Millisecond).Queued == queuedCount {
				return
			}
		}
	})
}

func (s *virtualServer) getState() (st state) {
	s.runInBubble(func() { st = s.playground.buildState() })
	return st
}

// ServeHTTP copies the request and the response, so that the bubble does not use the connection.
func (s *virtualServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the tab has closed
	}
	var response *httptest.ResponseRecorder
	s.runInBubble(func() {
		if s.playground != nil {
			request := httptest.NewRequest(r.Method, "http://"+r.Host+r.RequestURI, bytes.NewReader(body))
			request.Header = r.Header
			response = serveRequest(s.playground, request)
		}
	})
	if response == nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	maps.Copy(w.Header(), response.Header())
	w.WriteHeader(response.Code)
	_, _ = response.Body.WriteTo(w) // fails only if the tab has closed
}
