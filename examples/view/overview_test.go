package view

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/galley/galley/examples/internal/browser"
	"github.com/galley/galley/executor"
)

const fortyPoolsHeading = "10 of 40 pools need attention"

// poolPageChecks has the assertions for the pages of selected pools of startFortyPools.
var poolPageChecks = map[string]func(*testing.T, *browser.Tab){
	"payments": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForSubstring(`.findings [data-kind=overload]`, "Arrivals rose from 20 to 87 a second")
		tab.WaitUntil(`document.querySelectorAll(".advice").length === 1`)
		tab.WaitForTexts(`.chart:first-child b, .chart:first-child .axis :first-child`, "40/s", "87/s", "last 2 min")
		tab.WaitForTexts(`.worker:first-child .name`, "view.chargeCard")
		tab.WaitForSubstring(`.worker .source`, "fixture_test.go:")
		tab.WaitForSubstring(`.events li`, " times since ")
		// Virtual time starts in 2000, so these events are not today's.
		tab.WaitUntil(`/^(Jan 1|Dec 31) \d\d:\d\d:\d\d$/.test(document.querySelector(".events time").textContent)`)
	},
	"thumbnails": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForSubstring(`.findings li:not(.ended)`, "86% of tasks")
		tab.WaitUntil(`/^Since .*:15$/.test(document.querySelector(".findings .time").textContent)`)
	},
	"search": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitUntil(`/:40 to .*:15, ended 1 min ago$/.test(document.querySelector(".findings .ended .time").textContent)`)
		tab.WaitForSubstring(`.findings .ended`, "“suggest” has 9")
	},
	"checkout": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForTexts(`.advice`, "Find out why the pool “database” is slow. More workers here would only wait for it too.")
	},
	"exports": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForTexts(`.worker.stuck .name`, longName)
		tab.WaitForTexts(`.stacks > ol > li:first-child .user code:first-child`, "view.waitForLock", "view.writeReport")
		tab.WaitForSubstring(`.stacks code + code`, "fixture_test.go:")
	},
	"webhooks": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForSubstring(`.findings [data-kind=overload]`, "The key “acme” has 100% of them")
		tab.WaitForTexts(`.keys .name`, "acme", "globex")
		tab.WaitForSubstring(`.queued`, "waits for its key")
		tab.WaitForSubstring(`.worker`, "key globex low priority")
		tab.WaitForTexts(`.queue header .tag, .queued .next`, "full for one key")
		tab.WaitForTexts(`.delayed .name`, "rotate secrets", "send digest")
		tab.WaitForSubstring(`.delayed li`, "every 5 minin 1.7 min, at ")
	},
	"orders": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForTexts(`.waits li`, "place order in orders waits for reserve stock in orders (2 tasks)")
	},
	"uploads": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForSubstring(`.findings [data-kind=closed]`, "The latest was “scan file”")
	},
	"gateway": func(_ *testing.T, tab *browser.Tab) {
		tab.WaitForTexts(`.names .name, .names td:nth-child(2)`, "query", "430", "long poll", "70")
		tab.Click(`.show-stacks`)
		tab.WaitForTexts(`.stacks > ol > li > p`, "query 430 tasks, the oldest running for 1.0 s ", "long poll 70 tasks, the oldest running for 3.3 min ")
	},
	"legacy": func(t *testing.T, tab *browser.Tab) {
		tab.WaitForTexts(`.findings`)
		if text := tab.GetTexts(`.pool`)[0]; strings.Contains(text, "alive") {
			t.Errorf("a wrapped pool shows a count of workers: %s", text)
		}
	},
}

func TestPage_ShowsFortyPools(t *testing.T) {
	t.Parallel()
	chromium := browser.Shared(t)
	url := browser.Serve(t, recordFixture(t, 200*time.Second, startFortyPools)) + "/debug/pools"
	sizes := map[string]browser.Size{"desktop": browser.Desktop, "tablet": {Width: 800, Height: 1000}, "phone": browser.Phone}

	t.Run("overview", func(t *testing.T) {
		tab := chromium.Open(t, url, browser.Desktop)
		tab.WaitForTexts(`.overview h2`, fortyPoolsHeading)
		tab.WaitForTexts(`.overview li:nth-child(-n+11) .name`,
			"checkout", "orders", "payments", "thumbnails", "webhooks", "search", "exports", "geocoder", "mail", "uploads", "api-1")
		tab.WaitForTexts(`.overview .tag`, "Overloaded: waits for another pool", "Deadlocked", "Overloaded: arrivals rose", "Overloaded: bursts",
			"Overloaded: arrivals rose", "Overloaded: arrivals rose", "1 task stuck", "Retry storm", "Errors lost", "Closed, but still in use")
		tab.WaitForTexts(`a[href="?pool=thumbnails"] .time, a[href="?pool=search"] .time`, "for 3 min", "ended 1 min ago")
		tab.WaitForTexts(`a[href^="?pool=batch-"] .summary`, "running", "running", "running", "running")
		tab.WaitForTexts(`.overview li:nth-child(n+40) .name`, "migrations")
		tab.WaitForTexts(`a[href="?pool=payments"] .danger[data-column=Unserved] b`, "47/s")
		for name, size := range sizes {
			tab.Resize(size)
			assertLayout(t, tab)
			tab.Screenshot("view-" + name)
			if isVisible := browser.Evaluate[bool](tab, `document.querySelector(".column-headers").checkVisibility()`); isVisible != (size == browser.Desktop) {
				t.Errorf("at %s size, the column headers are visible: %t", name, isVisible)
			}
		}
		tab.WaitUntil(`(scrollTo(0, 1e5), scrollY > 0 && document.querySelector("#connection .status").getBoundingClientRect().top >= 0)`)
		tab.Click(`a[href="?pool=checkout"]`)
		tab.Click(`.findings a`)
		tab.WaitForTexts(`.pool h2`, "database")

		tab.Do(chromedp.Navigate(url + "?pool=missing"))
		tab.WaitForSubstring(`.notice`, "There is no pool “missing” now")
		tab.Click(`#pools nav a`)
		tab.WaitForTexts(`.overview h2`, fortyPoolsHeading)
	})

	for pool, check := range poolPageChecks {
		t.Run(pool, func(t *testing.T) {
			tab := chromium.Open(t, url+"?pool="+pool, browser.Desktop)
			tab.WaitForTexts(`.pool h2`, pool)
			check(t, tab)
			for name, size := range sizes {
				tab.Resize(size)
				assertLayout(t, tab)
				takeFullScreenshot(tab, size, name+"-"+pool)
			}
		})
	}
}

func TestBoard_ExplainsQueueAboveItsBound(t *testing.T) {
	t.Parallel()
	chromium := browser.Shared(t)
	handler := recordFixture(t, time.Second, func(f *fixture) {
		p := f.newPool("jobs", executor.WithWorkers(1, 1), executor.WithQueue(16, executor.Abort))
		for range 17 {
			f.requireNoError(p.Execute(f.t.Context(), waitForLock, executor.Named("routine")))
		}
		f.requireNoError(p.Execute(f.t.Context(), waitForLock, executor.Named("urgent"), executor.Priority(executor.High)))
	})
	tab := chromium.Open(t, browser.Serve(t, handler), browser.Desktop)
	tab.WaitForSubstring(`.queue header`, "17 queued, bound 16 per priority")
	tab.WaitForTexts(`.queued:first-child .name`, "urgent")
}

func TestChart_ThroughputExcludesFailures(t *testing.T) {
	t.Parallel()
	chromium := browser.Shared(t)
	handler := recordFixture(t, 20*time.Second, func(f *fixture) {
		f.submitEvery(f.newPool("jobs"), 0, time.Hour, 100*time.Millisecond, returnError)
	})
	tab := chromium.Open(t, browser.Serve(t, handler), browser.Desktop)
	tab.WaitForTexts(`.chart:first-child figcaption span`, "0/s succeeded", "10/s submitted")
}
