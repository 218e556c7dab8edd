package view

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/galley/galley/examples/internal/browser"
	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/inspect"
)

// A replaceableHandler lets a test replace the handler of a server, as a restart would.
type replaceableHandler struct{ current atomic.Pointer[http.Handler] }

func (r *replaceableHandler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	(*r.current.Load()).ServeHTTP(w, request)
}

func (r *replaceableHandler) replaceHandler(h http.Handler) { r.current.Store(&h) }

// openPage runs t in parallel, in a new tab with the page that h serves.
func openPage(t *testing.T, h http.Handler, size browser.Size) *browser.Tab {
	t.Helper()
	t.Parallel()
	return browser.Shared(t).Open(t, serveWithShortInterval(t, h), size)
}

func newPool(t *testing.T, view *inspect.View, name string, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.New(name, append(opts, executor.WithHooks(view))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { pool.ShutdownNow() })
	return pool
}

func executeTask(t *testing.T, pool *executor.Pool, task executor.Task, opts ...executor.TaskOption) {
	t.Helper()
	if err := pool.Execute(context.Background(), task, opts...); err != nil {
		t.Fatal(err)
	}
}

func returnError(context.Context) error { return context.DeadlineExceeded }

func TestOverview_KeepsActiveRowInPosition(t *testing.T) {
	view := inspect.New()
	var pools []*executor.Pool
	for i := range 40 {
		pools = append(pools, newPool(t, view, fmt.Sprint("p", i+1)))
	}
	tab := openPage(t, view, browser.Desktop)
	tab.WaitForTexts(`.overview h2`, "No problems in 40 pools")
	const rowTop = `document.querySelector('a[href="?pool=p3"]').getBoundingClientRect().top - document.querySelector(".overview").getBoundingClientRect().top`
	initialTop := browser.Evaluate[float64](tab, rowTop)

	tab.Type(`a[href="?pool=p3"]`, kb.Shift)
	executeTask(t, pools[39], returnError)
	tab.WaitForTexts(`.overview li:nth-child(-n+4) .name`, "p40", "p1", "p3", "p2")
	tab.WaitForTexts(`:focus .name`, "p3")

	tab.WaitUntil(`(document.activeElement.blur(), true)`)
	tab.WaitForTexts(`.overview li:nth-child(-n+4) .name`, "p40", "p1", "p2", "p3")
	tab.Do(chromedp.MouseEvent("mouseMoved", 300, initialTop+10+browser.Evaluate[float64](tab, `document.querySelector(".overview").getBoundingClientRect().top`)))
	tab.WaitForTexts(`li:hover .name`, "p2")
	executeTask(t, pools[38], returnError)
	tab.WaitForTexts(`.overview li:nth-child(-n+4) .name`, "p39", "p40", "p2", "p1")
	if finalTop := browser.Evaluate[float64](tab, strings.Replace(rowTop, "p3", "p2", 1)); finalTop != initialTop {
		t.Errorf("the row under the pointer moved from %v to %v", initialTop, finalTop)
	}
}

// overrideStartTime replaces the process start time in the reports of view with timestamp.
func overrideStartTime(view *inspect.View, timestamp string) http.HandlerFunc {
	field := regexp.MustCompile(`"started":"[^"]+"`)
	return func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("format") {
			view.ServeHTTP(w, r)
			return
		}
		response := httptest.NewRecorder()
		view.ServeHTTP(response, r)
		_, _ = w.Write(field.ReplaceAll(response.Body.Bytes(), []byte(`"started":"`+timestamp+`"`)))
	}
}

func TestPage_FindsPoolAndShowsNoticeAfterRestart(t *testing.T) {
	newView := func(workerCount int, otherPools ...string) *inspect.View {
		view := inspect.New()
		for _, name := range otherPools {
			newPool(t, view, name)
		}
		newPool(t, view, "a&b #1", executor.Fixed(1))
		newPool(t, view, "a&b #1", executor.Fixed(workerCount))
		return view
	}
	var server replaceableHandler
	server.replaceHandler(newView(2))
	tab := openPage(t, &server, browser.Phone)
	tab.Click(`.overview li:last-child a`)
	tab.WaitForTexts(`.restart, .pool h2, .settings div:first-child dd`, "a&b #1 #2", "2")

	server.replaceHandler(overrideStartTime(newView(3, "x", "y", "z"), "2020-06-15T12:00:00Z"))
	tab.WaitForTexts(`.pool h2, .settings div:first-child dd`, "a&b #1 #2", "3")
	tab.WaitForSubstring(`.restart`, "The program restarted, or another instance answered. This process started at Jun 1")
	assertLayout(t, tab)
	tab.Screenshot("view-phone-restart")
	tab.Click(`.restart button`)
	tab.WaitForTexts(`.restart`)
}

func TestPage_ExplainsInvalidURL(t *testing.T) {
	view := inspect.New()
	newPool(t, view, "mail")
	tab := openPage(t, view, browser.Phone)
	tab.IgnoreConsoleMessage("Failed to load resource")
	tab.Do(chromedp.Navigate(browser.Evaluate[string](tab, `location.origin`) + "/?pool=mail&nth=abc"))
	tab.WaitForTexts(`.notice, #connection .status`, `This URL is invalid: nth is "abc", expected an integer from 1.`)
	tab.Screenshot("view-phone-invalid")
	tab.Click(`#pools nav a`)
	tab.WaitForTexts(`#connection .status, .pool h2`, "Live", "mail")
}

func TestPage_KeepsOnlyPoolSelected(t *testing.T) {
	view := inspect.New()
	newPool(t, view, "only")
	tab := openPage(t, view, browser.Desktop)
	tab.WaitForTexts(`.pool h2, #pools nav`, "only")
	newPool(t, view, "another")
	tab.WaitForTexts(`.pool h2, #pools nav`, "← All pools", "only")
}

func TestPoller_ShowsOfflineReason(t *testing.T) {
	view := inspect.New()
	newPool(t, view, "mail")
	var server replaceableHandler
	server.replaceHandler(view)
	tab := openPage(t, &server, browser.Phone)
	tab.IgnoreConsoleMessage("Failed to load resource")
	tab.WaitForTexts(`#connection .status`, "Live")

	respondWith := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
	}
	recovered := make(chan struct{})
	blockUntilRecovered := func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-recovered:
			view.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
	server.replaceHandler(http.HandlerFunc(blockUntilRecovered))
	tab.WaitForSubstring(`#connection .age`, "no response, data ")
	assertLayout(t, tab)
	tab.Screenshot("view-phone-offline")
	close(recovered)
	tab.WaitForTexts(`#connection .status`, "Live")

	for _, c := range []struct {
		handler  http.HandlerFunc
		expected string
	}{
		{respondWith(http.StatusOK, "<h1>Sign in</h1>"), "unexpected response, data "},
		{respondWith(http.StatusBadRequest, "from a proxy"), "HTTP 400, data "},
		{respondWith(http.StatusOK, `{"pools": [{}]}`), "unexpected response, data "},
	} {
		server.replaceHandler(c.handler)
		tab.WaitForSubstring(`#connection .age`, c.expected)
		tab.WaitForTexts(`#connection .status, .pool h2`, "Offline", "mail")
		assertLayout(t, tab)
	}
	server.replaceHandler(view)
	tab.WaitForTexts(`#connection .status`, "Live")
}

func TestPoller_PauseStopsUpdates(t *testing.T) {
	view := inspect.New()
	pool := newPool(t, view, "mail")
	tab := openPage(t, view, browser.Phone)
	tab.WaitForTexts(`#connection .status`, "Live")
	tab.Click(`#connection button`)
	executeTask(t, pool, returnError)
	tab.WaitUntil(`parseInt(document.querySelector("#connection .age").textContent.slice(5)) >= 2`)
	tab.WaitForTexts(`#connection .status, .findings.per-pool b`, "Paused")
	tab.Click(`#connection button`)
	tab.WaitForTexts(`#connection .status, .findings.per-pool b`, "Live", "Errors lost")
}

func TestStacksButton_ShowsCurrentStack(t *testing.T) {
	view := inspect.New()
	pool := newPool(t, view, "reports")
	started, proceed := make(chan struct{}), make(chan struct{})
	executeTask(t, pool, func(ctx context.Context) error {
		close(started)
		<-proceed
		return writeReport(ctx)
	}, executor.Named("export"))
	<-started
	tab := openPage(t, view, browser.Desktop)
	tab.WaitForTexts(`.show-stacks, .stacks`, "Show stacks")
	tab.Click(`.show-stacks`)
	tab.WaitForTexts(`.stacks .user code:first-child`, "view.TestStacksButton_ShowsCurrentStack.func1")

	close(proceed)
	tab.WaitUntil(`(document.querySelector(".show-stacks").click(), document.querySelector(".stacks .user").textContent.includes("waitForLock"))`)
	tab.Click(`.stacks button`)
	tab.WaitForTexts(`.show-stacks, .stacks`, "Show stacks")
}

func TestEvents_KeepNewestAndFilterByKind(t *testing.T) {
	view := inspect.New()
	pool := newPool(t, view, "burst", executor.WithWorkers(1, 1), executor.WithQueue(0, executor.Discard))
	executeTask(t, pool, waitForLock)
	var newestFirst []string
	for i := range 25 {
		newestFirst = slices.Insert(newestFirst, 0, fmt.Sprint("task ", i))
		executeTask(t, pool, waitForLock, executor.Named(newestFirst[0]))
	}
	tab := openPage(t, view, browser.Desktop)
	tab.WaitForTexts(`.events .name`, newestFirst[:10]...)
	tab.WaitForTexts(`.events footer`, "Older events, no longer listed: 15 dropped")

	tab.Type(`.events button:last-child`, kb.Enter)
	tab.WaitForTexts(`.events li, .events footer`, "Nothing so far.")
	tab.WaitForTexts(`:focus[aria-pressed=true]`, "reaped") // rendering preserved the focus
}

func TestFindings_ShowRightToLeftAndEmojiNames(t *testing.T) {
	const name = "نامه\u200cها 👩\u200d💻"
	view := inspect.New()
	executeTask(t, newPool(t, view, "mail"), returnError, executor.Named(name))
	tab := openPage(t, view, browser.Phone)
	tab.WaitForTexts(`.findings.per-pool bdi`, name)
	tab.Screenshot("view-phone-persian")
}

func TestPage_RendersUserTextAsText(t *testing.T) {
	markup := "<img src=x onerror=alert(1)>" + strings.Repeat("W", 100)
	view := inspect.New(inspect.WithErrorText())
	newPool(t, view, "other")
	pool := newPool(t, view, markup, executor.Single())
	executeTask(t, pool, func(context.Context) error { panic(markup) }, executor.Named(markup))
	for range 101 {
		executeTask(t, pool, waitForLock, executor.Named(markup), executor.Limit(markup, 200))
	}
	tab := openPage(t, view, browser.Phone)
	tab.WaitForTexts(`.problem .name`, markup)
	assertLayout(t, tab)
	tab.Click(`.problem a`)
	tab.Click(`.show-stacks`)
	tab.WaitForTexts(`.pool h2, .stacks .name, .worker .name, .worker .key, .groups .name, .events .name`, slices.Repeat([]string{markup}, 7)...)
	tab.WaitForSubstring(`.findings`, markup)
	tab.WaitForSubstring(`.events code`, "panic: "+markup)
	tab.WaitForTexts(`.queue footer`, "36 more behind these 64")
	tab.WaitForTexts(`main img`)
	assertLayout(t, tab)
}
