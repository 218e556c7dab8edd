package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/galley/galley/examples/internal/browser"
)

// A viewport is a window size that the page is tested at.
type viewport struct {
	name string
	size browser.Size
}

var (
	desktop   = viewport{"desktop", browser.Desktop}
	portrait  = viewport{"portrait", browser.Phone}
	landscape = viewport{"landscape", browser.Size{Width: browser.Phone.Height, Height: browser.Phone.Width}}
)

// A pageSession is a tab that shows a virtualServer.
type pageSession struct {
	*browser.Tab
	t        *testing.T
	chromium *browser.Browser
	viewport viewport
	server   *virtualServer
	url      string
}

func (v *pageSession) openTab() *pageSession {
	v.t.Helper()
	next := *v
	next.Tab = v.chromium.Open(v.t, v.url, v.viewport.size)
	next.WaitForSubstring(`#connection .status`, "Live")
	next.WaitForTexts(`#summary b`, v.server.getState().Title+".")
	return &next
}

// showGroup makes a group of controls visible.
func (v *pageSession) showGroup(group string) {
	v.t.Helper()
	if v.viewport != desktop {
		v.Click(`#tabs [value=` + group + `]`)
	}
}

func (v *pageSession) startLesson(id string) {
	v.t.Helper()
	v.showGroup("lessons")
	v.Click(`#lessons [value=` + id + `]`)
	v.WaitForTexts(`#lessons [aria-current=true]`, findLesson(id).Title)
}

func findLesson(id string) lesson {
	return lessons[slices.IndexFunc(lessons, func(l lesson) bool { return l.ID == id })]
}

// postAction runs an action without the page, as another tab would.
func (v *pageSession) postAction(action, form string) {
	v.t.Helper()
	var message string
	v.server.runInBubble(func() { message = serveRequest(v.server.playground, newActionRequest(action, form)).Body.String() })
	if message != "" {
		v.t.Fatalf("%s %s: %s", action, form, message)
	}
}

// replaceValue selects the text of a setting, and presses the keys.
func (v *pageSession) replaceValue(name, keys string) {
	v.t.Helper()
	v.WaitUntil(fmt.Sprintf(`(document.querySelector("[name=%s]").select(), true)`, name))
	v.Type(`[name=`+name+`]`, keys)
}

func (v *pageSession) waitForValue(name, expected string) {
	v.t.Helper()
	v.WaitUntil(fmt.Sprintf(`document.querySelector("[name=%s]").value === %q`, name, expected))
}

// findObscuredScript lists the elements that match a selector and are outside the viewport, covered or truncated.
const findObscuredScript = `[...document.querySelectorAll(%q)].filter((e) => {
	if (!e.checkVisibility()) return false;
	const { left, right, top, bottom } = e.getBoundingClientRect();
	const isTruncated = !e.matches("#task input") && (e.scrollWidth > e.clientWidth || e.matches("button") && e.scrollHeight > e.clientHeight);
	const isOnTop = (y) => e.contains(document.elementFromPoint((left + right) / 2, y));
	return !isOnTop(top + 2) || !isOnTop(bottom - 2) || left < 0 || right > innerWidth || isTruncated;
}).map((e) => e.name || e.textContent || e.className)`

// alwaysVisible selects the elements that must be visible together, without scrolling.
const alwaysVisible = "#controls :is(button, input, select, label > span), #messages p, #connection button, " +
	"#summary :is(p, button, td), #submissions li:first-child > *, .queue li:first-child, .workers li"

// goName matches names such as WithQueue and IOBound, which no control has.
var goName = regexp.MustCompile(`\w*(?:[a-z][A-Z]|[A-Z]{2}[a-z]{2})\w*`)

// assertLayout checks that the controls, the results and the diagram are visible
// together, and that the page shows no Go identifiers.
func (v *pageSession) assertLayout(screenshotName string) {
	v.t.Helper()
	name := screenshotName + "-" + v.viewport.name
	v.Screenshot(name)
	text := browser.Evaluate[string](v.Tab, `document.body.innerText`)
	text = strings.ReplaceAll(text, "ShutdownNow", "Shutdown now") // the view's name for that button's action
	if names := goName.FindAllString(text, -1); names != nil {
		v.t.Errorf("%s: the page shows Go names: %q", name, names)
	}
	v.assertVisible(alwaysVisible)
	if browser.Evaluate[bool](v.Tab, `["html", "#main", "#controls"].map((s) => document.querySelector(s)).some((e) => e.scrollWidth > e.clientWidth)`) {
		v.t.Errorf("%s: the page scrolls horizontally", name)
	}
}

func (v *pageSession) assertVisible(selector string) {
	v.t.Helper()
	if obscured := browser.Evaluate[[]string](v.Tab, fmt.Sprintf(findObscuredScript, selector)); len(obscured) > 0 {
		v.t.Errorf("%s: not completely visible: %q", v.viewport.name, obscured)
	}
}
