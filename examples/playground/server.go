package main

import (
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
)

const (
	burstSize     = 20
	maxNameLength = 80      // characters in a task's name
	maxBodyBytes  = 4 << 10 // bytes in a request
)

//go:embed web
var web embed.FS

var page = template.Must(template.ParseFS(web, "web/page.html"))

// A playground is the current session and the controls that act on it.
type playground struct {
	mu      sync.Mutex // held while the session is changed or its state is read
	session *session
}

func newPlayground() (*playground, error) {
	s, err := newSession(defaultLesson)
	return &playground{session: s}, err
}

func (p *playground) currentSession() *session {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.session
}

func (p *playground) close() { p.currentSession().stop() }

// newHandler returns the HTTP handler. If loopback is set, it requires a loopback Host header.
func (p *playground) newHandler(loopback bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", servePage)
	mux.Handle("GET /web/", http.FileServerFS(web))
	mux.HandleFunc("GET /pools", func(w http.ResponseWriter, r *http.Request) { p.currentSession().view.ServeHTTP(w, r) })
	mux.HandleFunc("GET /state", p.serveState)
	mux.HandleFunc("POST /do/{action}", p.serveAction)
	mux.HandleFunc("POST /validate/{action}", p.serveValidation)

	sameOrigin := http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, maxBodyBytes))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// DNS rebinding to 127.0.0.1 would pass the same-origin check.
		if loopback && !isLoopback(r.Host) {
			http.Error(w, "open the playground as localhost, or listen on another address with -addr", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		sameOrigin.ServeHTTP(w, r)
	})
}

func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	ip, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && ip.IsLoopback()
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	err := page.Execute(w, struct {
		Lessons                    []lesson
		PoolControls, TaskControls []control
		BurstSize, MaxName         int
		StatsSeconds               float64
	}{lessons, poolControls, taskControls, burstSize, maxNameLength, statsWindow.Seconds()})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (p *playground) buildState() state {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.session.buildState()
}

func (p *playground) serveState(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(p.buildState()) // fails only if the client has disconnected
}

// serveAction responds with no content, or with the reason why the action is invalid.
func (p *playground) serveAction(w http.ResponseWriter, r *http.Request) {
	err := r.ParseForm()
	if err == nil {
		err = p.runAction(r.PathValue("action"), r.Form)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// serveValidation responds with the reason why the action would be invalid now, or
// with an empty body. The page uses it to keep an error message up to date.
func (p *playground) serveValidation(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	err := r.ParseForm()
	if err == nil {
		err = p.validateAction(r.PathValue("action"), r.Form)
	}
	if err != nil {
		fmt.Fprintln(w, err)
	}
}
