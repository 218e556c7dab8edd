package inspect

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

//go:embed assets
var assets embed.FS

// contentSecurityPolicy lets the page load its own assets and nothing else.
// Trusted Types, with no policy allowed, make it an error to parse a string as
// markup, so a task's name can only ever be text.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; " +
	"img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; " +
	"frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// ServeHTTP responds to GET and HEAD requests with the page or, for ?format=json,
// with the page's data. Either shows only the pools of one name if given
// ?pool=NAME, and only one of those with &nth=N. With &brief the JSON has every
// pool, and omits the lists of tasks and events. With &stacks it has the
// stacks of running tasks, from a goroutine profile that is taken at most once a second.
//
// It ignores the path, and the page refers to its assets by query alone.
// So the view works on any route and behind any proxy that rewrites paths.
//
// It holds no lock while it writes, so a slow client blocks no pool.
func (v *View) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentSecurityPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "inspect: the view is read-only", http.StatusMethodNotAllowed)
		return
	}

	switch query := r.URL.Query(); query.Get("format") {
	case "":
		serveAsset(w, r, cmp.Or(query.Get("asset"), "page.html"))
	case "json":
		ordinal, err := strconv.Atoi(cmp.Or(query.Get("nth"), "0"))
		if err != nil || ordinal < 0 {
			http.Error(w, fmt.Sprintf("inspect: nth is %q, expected an integer from 1", query.Get("nth")), http.StatusBadRequest)
			return
		}
		h.Set("Content-Type", "application/json")
		selection := reportQuery{poolKey{query.Get("pool"), ordinal}, query.Has("brief"), query.Has("stacks")}
		_ = json.NewEncoder(w).Encode(v.buildReport(selection)) // fails only if the client has disconnected
	default:
		http.Error(w, "inspect: unknown format; use format=json, or none for the page", http.StatusBadRequest)
	}
}

// serveAsset does not use http.ServeFileFS, which redirects some request paths.
func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	data, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
}
