package inspect

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
)

func TestServeHTTP_WorksOnAnyRoute(t *testing.T) {
	v := New()
	mux := http.NewServeMux()
	mux.Handle("/{$}", v)
	mux.Handle("GET /exact", v)
	mux.Handle("/tree/", v)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", v))
	types := map[string]string{"css": "text/css", "js": "javascript", "svg": "image/svg+xml", "json": "application/json"}

	for _, route := range []string{"/", "/exact", "/tree/", "/tree/index.html", "/stripped/"} {
		page := sendGet(mux, route)
		links := regexp.MustCompile(`(?:href|src)="(.*?(\w+))"`).FindAllStringSubmatch(page.Body.String(), -1)
		if page.Code != http.StatusOK || len(links) == 0 {
			t.Fatalf("%s: status %d with %d links", route, page.Code, len(links))
		}
		for _, link := range links {
			target, err := (&url.URL{Path: route}).Parse(link[1])
			if err != nil || target.Host != "" {
				t.Fatalf("%s: link %q is to another host (%v)", route, link[1], err)
			}
			w := sendGet(mux, target.String())
			if actual := w.Header().Get("Content-Type"); w.Code != http.StatusOK || !strings.Contains(actual, types[link[2]]) {
				t.Errorf("%s: status %d, type %q", target, w.Code, actual)
			}
		}
	}
}

func TestServeHTTP_RejectsInvalidRequests(t *testing.T) {
	for _, c := range []struct {
		method, target string
		status         int
	}{
		{http.MethodGet, "/", http.StatusOK},
		{http.MethodHead, "/?format=json", http.StatusOK},
		{http.MethodPost, "/", http.StatusMethodNotAllowed},
		{http.MethodDelete, "/?format=json", http.StatusMethodNotAllowed},
		{http.MethodGet, "/?format=xml", http.StatusBadRequest},
		{http.MethodGet, "/?format=json&nth=first", http.StatusBadRequest},
		{http.MethodGet, "/?asset=missing.js", http.StatusNotFound},
		{http.MethodGet, "/?asset=../http.go", http.StatusNotFound},
	} {
		w := httptest.NewRecorder()
		New().ServeHTTP(w, httptest.NewRequest(c.method, c.target, nil))
		if w.Code != c.status {
			t.Errorf("%s %s: status %d, expected %d", c.method, c.target, w.Code, c.status)
		}
		if csp := w.Header().Get("Content-Security-Policy"); !strings.HasPrefix(csp, "default-src 'none'") || strings.Contains(csp, "unsafe") {
			t.Errorf("%s %s: Content-Security-Policy is %q", c.method, c.target, csp)
		}
	}
}

func TestNew_RegistersNoRoute(t *testing.T) {
	newPool(t, New(), "unserved")
	for _, target := range []string{"/", "/debug/pools", "/debug/pprof/", "/debug/vars"} {
		if w := sendGet(http.DefaultServeMux, target); w.Code != http.StatusNotFound {
			t.Errorf("the default mux responds to %s with status %d", target, w.Code)
		}
	}
}
