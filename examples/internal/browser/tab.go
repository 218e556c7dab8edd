package browser

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// waitTimeout is the timeout of the Wait methods of a Tab.
const waitTimeout = 30 * time.Second

// A Size is a viewport size, in CSS pixels.
type Size struct {
	Width, Height int64
}

// The sizes that pages are tested at.
var (
	Desktop = Size{1280, 900}
	Phone   = Size{360, 740}
)

// A Scheme is the color scheme that the user prefers.
type Scheme string

// The color schemes.
const (
	Light Scheme = "light"
	Dark  Scheme = "dark"
)

// A Tab is a page in the browser. A method that fails calls t.Fatal, and any
// message in the page's console fails it, unless [Tab.IgnoreConsoleMessage] allows it.
type Tab struct {
	t   *testing.T
	ctx context.Context

	mu           sync.Mutex
	ignoredTexts []string
}

// Open loads url in a tab of that size, in the light scheme. The page is unloaded
// when the test ends.
func (b *Browser) Open(t *testing.T, url string, size Size) *Tab {
	t.Helper()
	target := b.acquireTarget(t)
	ctx, cancel := context.WithTimeout(target.ctx, 4*waitTimeout)
	tab := &Tab{t: t, ctx: ctx}

	console, consoleDone := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(consoleDone)
		for message, err := range console {
			if err != nil {
				return
			}
			if text := fmt.Sprint(message); !tab.isIgnored(text) {
				t.Errorf("console: %s", text)
			}
		}
	}()
	t.Cleanup(func() {
		// Mouse emulation persists across navigations, and would set :hover on the next page.
		err := chromedp.Do(ctx, chromedp.MouseEvent("mouseMoved", 0, 0), chromedp.Navigate("about:blank"))
		cancel()
		<-consoleDone
		if err != nil || t.Failed() {
			target.close()
		} else {
			b.releaseTarget(target)
		}
	})

	// Tabs run in parallel, and a page may stop polling while it is hidden.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	tab.requireNoError(err)
	tab.Resize(size)
	tab.SetColorScheme(Light)
	tab.Do(chromedp.Navigate(url))
	return tab
}

func (tab *Tab) requireNoError(err error) {
	tab.t.Helper()
	if err != nil {
		tab.t.Fatal(err)
	}
}

// IgnoreConsoleMessage allows console messages that contain text from this call on. Chromium
// reports every request that fails with "Failed to load resource".
func (tab *Tab) IgnoreConsoleMessage(text string) {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	tab.ignoredTexts = append(tab.ignoredTexts, text)
}

func (tab *Tab) isIgnored(message string) bool {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	return slices.ContainsFunc(tab.ignoredTexts, func(text string) bool { return strings.Contains(message, text) })
}

// Do runs the actions in order.
func (tab *Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	tab.requireNoError(chromedp.Do(tab.ctx, actions...))
}

// Click clicks the first element that matches selector, once it is visible.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.Do(chromedp.Click(chromedp.CSS(selector)))
}

// Type focuses the first element that matches selector and presses the keys.
func (tab *Tab) Type(selector, keys string) {
	tab.t.Helper()
	tab.Do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// Resize changes the size of the window.
func (tab *Tab) Resize(size Size) {
	tab.t.Helper()
	tab.Do(chromedp.EmulateViewport(size.Width, size.Height))
}

// SetColorScheme changes the color scheme.
func (tab *Tab) SetColorScheme(scheme Scheme) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: string(scheme)}},
	})
	tab.requireNoError(err)
}

// Evaluate returns the value of a JavaScript expression in the page.
func Evaluate[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	value, err := chromedp.Run(tab.ctx, chromedp.Evaluate[T](expression))
	tab.requireNoError(err)
	return value
}

// GetTexts returns the text of each element that matches selector.
func (tab *Tab) GetTexts(selector string) []string {
	tab.t.Helper()
	return Evaluate[[]string](tab, fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.textContent)`, selector))
}

// WaitForTexts waits until the elements that match selector have exactly these texts.
func (tab *Tab) WaitForTexts(selector string, expected ...string) {
	tab.t.Helper()
	if !pollUntil(func() bool { return slices.Equal(tab.GetTexts(selector), expected) }) {
		tab.t.Fatalf("%s shows %q, expected %q", selector, tab.GetTexts(selector), expected)
	}
}

// WaitForSubstring waits until the text of some element that matches selector contains substring.
func (tab *Tab) WaitForSubstring(selector, substring string) {
	tab.t.Helper()
	contains := func(text string) bool { return strings.Contains(text, substring) }
	if !pollUntil(func() bool { return slices.ContainsFunc(tab.GetTexts(selector), contains) }) {
		tab.t.Fatalf("%s shows %q, expected %q in it", selector, tab.GetTexts(selector), substring)
	}
}

// WaitUntil waits until a JavaScript expression is truthy.
func (tab *Tab) WaitUntil(expression string) {
	tab.t.Helper()
	if !pollUntil(func() bool { return Evaluate[bool](tab, "Boolean("+expression+")") }) {
		tab.t.Fatalf("timed out waiting for the expression %s", expression)
	}
}

// pollUntil polls from outside the page, whose content security policy forbids
// the eval that chromedp.Poll needs.
func pollUntil(condition func() bool) bool {
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Screenshot saves the viewport as name-light.png and name-dark.png in
// the directory that the environment variable SCREENSHOTS names. Without that
// variable it does nothing. It leaves the tab in the light scheme.
func (tab *Tab) Screenshot(name string) {
	tab.t.Helper()
	outputDirectory := os.Getenv("SCREENSHOTS")
	if outputDirectory == "" {
		return
	}
	tab.requireNoError(os.MkdirAll(outputDirectory, 0o750))
	for _, scheme := range []Scheme{Dark, Light} {
		tab.SetColorScheme(scheme)
		png, err := chromedp.Run(tab.ctx, chromedp.CaptureScreenshot())
		tab.requireNoError(err)
		tab.requireNoError(os.WriteFile(filepath.Join(outputDirectory, fmt.Sprintf("%s-%s.png", name, scheme)), png, 0o600))
	}
}
