// Package browser drives headless Chromium for the tests of Galley's pages.
package browser

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

// A Browser is a running Chromium. Parallel subtests may share one.
type Browser struct {
	ctx  context.Context
	stop func()

	mu          sync.Mutex
	idleTargets []target
}

// A target is a Chromium window with one tab. Tests reuse targets, because creating
// one takes more CPU time than most tests do.
type target struct {
	ctx   context.Context
	close func()
}

// acquireTarget returns an idle target, or a new one if there is none.
func (b *Browser) acquireTarget(t *testing.T) target {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if lastIndex := len(b.idleTargets) - 1; lastIndex >= 0 {
		idle := b.idleTargets[lastIndex]
		b.idleTargets = b.idleTargets[:lastIndex]
		return idle
	}
	ctx, cancel := chromedp.NewContext(b.ctx)
	// The first call binds the tab's lifetime to its context, so that must have no timeout.
	if err := chromedp.Do(ctx); err != nil {
		cancel()
		t.Fatal(err)
	}
	return target{ctx, cancel}
}

func (b *Browser) releaseTarget(idle target) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.idleTargets = append(b.idleTargets, idle)
}

// Start starts Chromium, and stops it when the test ends. It skips the test
// under -short. Without Chromium it skips too, but fails if CI is "true".
// As root, where Chromium cannot start otherwise, chromedp disables its sandbox.
func Start(t *testing.T) *Browser {
	t.Helper()
	b := launchChromium(t)
	t.Cleanup(b.stop)
	return b
}

var shared struct {
	mu      sync.Mutex
	browser *Browser
}

// Shared is like [Start], but returns one Browser to all tests of a package. Their
// TestMain must call [StopShared].
func Shared(t *testing.T) *Browser {
	t.Helper()
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.browser == nil {
		shared.browser = launchChromium(t)
	}
	return shared.browser
}

// StopShared stops the Browser of [Shared], if a test has started it.
func StopShared() {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.browser != nil {
		shared.browser.stop()
		shared.browser = nil
	}
}

func launchChromium(t *testing.T) *Browser {
	t.Helper()
	if testing.Short() {
		t.Skip("browser tests do not run under -short")
	}
	path, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	allocator, cancelAllocator := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		// These two let a navigation reuse its renderer process.
		chromedp.Flag("disable-back-forward-cache", true),
		chromedp.Flag("disable-site-isolation-trials", true),
	)...)
	ctx, cancel := chromedp.NewContext(allocator)
	b := &Browser{ctx: ctx, stop: func() {
		cancel()
		cancelAllocator()
	}}
	if err := chromedp.Do(ctx); err != nil {
		b.stop()
		t.Fatal(err)
	}
	b.releaseTarget(target{ctx, func() {}}) // the initial tab, which closes only with the browser
	return b
}

// Serve serves h on loopback until the test ends, and returns its URL.
func Serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}
