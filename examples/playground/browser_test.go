package main

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/galley/galley/examples/internal/browser"
)

const markup = "<img src=x onerror=alert(1)>"

// lessons_test.go checks the lessons' figures. These tests check how the page shows them.
// Loading the page takes longer than a scenario, so those of a viewport share a tab.
func TestPage_InBrowser(t *testing.T) {
	chromium := browser.Start(t)
	for _, viewport := range []viewport{desktop, portrait, landscape} {
		t.Run(viewport.name, func(t *testing.T) {
			t.Parallel()
			server := startVirtualServer(t)
			v := (&pageSession{t: t, chromium: chromium, viewport: viewport, server: server, url: browser.Serve(t, server)}).openTab()
			for i, scenario := range []func(*pageSession){
				checkSevenTasks, checkIdleWorkers, checkUnreadFailure, checkTenant, checkUrgent, checkOverload,
				checkInvalidSetting, checkPendingTasksAtShutdown, checkRestart, checkLessonWhilePaused, checkTwoTabs,
			} {
				// The keep-alive identifies the new session, so that no scenario begins on the page of the previous one.
				keepAlive := strconv.Itoa(100 + i)
				server.restart(t)
				v.postAction("tune", "keepAlive="+keepAlive)
				v.waitForValue("keepAlive", keepAlive)
				scenario(v)
			}
		})
	}

	t.Run("RealClock", func(t *testing.T) {
		t.Parallel()
		tab := chromium.Open(t, browser.Serve(t, startPlayground(t).newHandler(true)), browser.Desktop)
		tab.WaitForSubstring(`.worker.busy .name`, "task")
		tab.Type(`#task input`, "mine"+kb.Enter)
		tab.WaitForTexts(`#submissions li > *`, "mine", "succeeded")
	})
}

func checkSevenTasks(v *pageSession) {
	v.startLesson("seven")
	v.server.advanceClock(4 * time.Second)
	v.WaitForSubstring(`.events [data-kind=rejected]`, "task 7")
	v.WaitForTexts(`.worker.busy .name`, "task 1", "task 2", "task 5", "task 6")
	v.WaitForTexts(`.queued .name`, "task 3", "task 4")
	v.WaitForTexts(`#submissions .tag`, "2 queued", "4 running", "task 7 rejected: pool full")
	v.assertLayout("seven")

	// A setting applies to the running pool, and ends the lesson.
	v.showGroup("pool")
	v.Type(`[name=queue]`, kb.ArrowUp)
	v.WaitForSubstring(`.queue`, "2 of 3")
	v.WaitForSubstring(`#summary`, "no longer describes")
	v.WaitForTexts(`#lessons [aria-current=true]`)

	// Keyboard only: a task whose name is markup. Its result stays listed after it completes.
	v.showGroup("actions")
	v.replaceValue("name", markup+kb.Enter)
	v.WaitForSubstring(`#pools .name`, markup)
	v.WaitForTexts(`#submissions li:first-child > *`, markup, "queued")
	v.WaitForTexts(`main img`)
	v.server.advanceClock(time.Minute)
	v.WaitForTexts(`#submissions li:first-child > *`, markup, "succeeded")
	v.WaitForTexts(`.queued, .worker.busy`)
	v.assertLayout("named")
}

func checkIdleWorkers(v *pageSession) {
	v.startLesson("idle")
	v.server.advanceClock(3 * time.Second)
	v.WaitForTexts(`.worker .name`, slices.Repeat([]string{"Idle"}, 8)...)
	v.assertLayout("idle")
	v.server.advanceClock(3 * time.Second)
	v.WaitForSubstring(`.events [data-kind=reaped]`, "reaped")
	v.WaitForTexts(`.worker .name`, "Idle", "Idle")
	v.assertLayout("reaped")
}

func checkUnreadFailure(v *pageSession) {
	v.startLesson("unread")
	v.server.advanceClock(2 * time.Second)
	v.WaitForTexts(`#submissions .tag`, "task 1 failed")
	v.server.advanceClock(3 * time.Second)
	v.WaitForTexts(`#submissions .tag`, "task 1 failed: error reported as lost")
	v.assertLayout("unread")
}

func checkTenant(v *pageSession) {
	v.startComparison("tenant", 15*time.Second, "noisy", "quiet")
	v.server.advanceUntilQueued(8)
	v.WaitForSubstring(`.queue header`, "8 of 16")
	v.WaitForTexts(`.queue header .tag`, "full for one key")
	v.WaitForSubstring(`.queue`, "noisy may hold only as many slots as are free")
	v.assertLayout("tenant")
	v.toggleVariant("tenant")
}

func checkUrgent(v *pageSession) {
	v.startComparison("urgent", 15*time.Second, "bulk", "urgent")
	v.server.advanceUntilQueued(4)
	v.WaitForSubstring(`.queued:first-child .name`, "urgent")
	v.WaitForSubstring(`.queue header`, "4 queued, bound 3 per priority")
	v.assertLayout("urgent")
	v.assertVisible(`.queued`)
	v.toggleVariant("urgent")
}

func checkOverload(v *pageSession) {
	const throughput = `parseFloat(document.querySelector(".chart .first b").textContent)`
	v.startComparison("overload", 20*time.Second, "all tasks")
	v.WaitUntil(throughput + ` > 4.5`)
	v.assertLayout("overload")
	v.toggleVariant("overload")
	v.server.advanceClock(30 * time.Second)
	v.WaitForTexts(`#senders td:nth-child(2)`, "0")
	v.WaitUntil(throughput + ` === 0`)
	v.assertLayout("overload-off")
}

// startComparison starts a lesson with two variants, and runs it until it rejects or drops tasks.
func (v *pageSession) startComparison(id string, runTime time.Duration, senders ...string) {
	v.t.Helper()
	v.startLesson(id)
	v.server.advanceClock(runTime)
	v.WaitForTexts(`#senders td:first-child`, senders...)
	v.WaitUntil(`document.querySelector("#senders td:nth-child(4)").textContent > 0`)
}

func (v *pageSession) toggleVariant(id string) {
	v.t.Helper()
	variants := findLesson(id).variants
	v.Click(`#toggle`)
	v.WaitForTexts(`#summary span`, variants[1].description)
	v.WaitForTexts(`#toggle`, variants[1].toggle.Label)
	v.waitForValue(variants[0].toggle.Control, variants[0].toggle.Value)
}

func checkInvalidSetting(v *pageSession) {
	v.IgnoreConsoleMessage("status of 400")
	v.showGroup("pool")
	for range 2 { // the same error is shown again
		v.replaceValue("core", "9"+kb.Enter)
		v.WaitForSubstring(`#error:not([hidden])`, "a Core of 9 would be above a Max of 4")
		v.waitForValue("core", "2")
		v.assertLayout("error")
		v.Click(`#error button`)
		v.WaitForTexts(`#error:not([hidden])`)
	}

	// The message is updated when the other setting changes, and cleared once the request is valid.
	v.replaceValue("core", "7"+kb.Enter)
	v.replaceValue("max", "6"+kb.Enter)
	v.WaitForSubstring(`#error:not([hidden])`, "a Core of 7 would be above a Max of 6")
	v.replaceValue("max", "7"+kb.Enter)
	v.WaitForTexts(`#error:not([hidden])`)

	// The message of a request that is still invalid persists while other controls are used.
	v.replaceValue("core", "65"+kb.Enter)
	v.replaceValue("max", "9"+kb.Enter)
	v.WaitForSubstring(`.workers`, "at most 9")
	v.WaitForSubstring(`#error:not([hidden])`, "Core must be an integer from 0 to 64")
	v.replaceValue("core", "9"+kb.Enter)
	v.WaitForTexts(`#error:not([hidden])`)
	v.waitForValue("core", "9")

	v.replaceValue("queue", kb.Backspace+kb.Tab)
	v.WaitForSubstring(`#error:not([hidden])`, "Queue must be")
	v.waitForValue("queue", "4")
}

func checkTwoTabs(v *pageSession) {
	other := v.openTab()
	v.startLesson("discard")
	other.WaitForTexts(`#lessons [aria-current=true]`, "Discarded work")
	other.waitForValue("policy", "discard")

	// Uncommitted input is preserved across a change from another tab, and does not revert that change.
	other.showGroup("pool")
	other.replaceValue("queue", "17")
	v.showGroup("pool")
	v.replaceValue("max", "6"+kb.Enter)
	other.waitForValue("max", "6")
	other.WaitForTexts(`.dirty[name=queue]`, "")
	other.Type(`[name=queue]`, kb.Enter)
	v.waitForValue("queue", "17")
	expected := excessLoad.applyEdit(func(c *config) { c.Policy, c.Max, c.Queue = "discard", 6, 17 })
	if actual := v.server.getState().Config; actual != expected {
		v.t.Errorf("the server has %+v, expected %+v", actual, expected)
	}
}

func checkRestart(v *pageSession) {
	v.IgnoreConsoleMessage("status of 502")
	v.startLesson("discard")
	v.server.stop()
	v.WaitForSubstring(`#offline:not([hidden])`, "is not responding")
	v.WaitForTexts(`#controls section :enabled`)
	v.Screenshot("offline-" + v.viewport.name)

	v.server.restart(v.t)
	v.WaitForTexts(`#summary b`, "Custom.")
	v.WaitForTexts(`#offline:not([hidden]), #lessons [aria-current=true], [name=core]:disabled`)
	v.waitForValue("policy", "abort")
	v.WaitForSubstring(`.workers`, "at most 4")
}

func checkLessonWhilePaused(v *pageSession) {
	v.Click(`#connection button`)
	v.WaitForSubstring(`#connection .status`, "Paused")
	v.startLesson("seven")
	v.WaitForSubstring(`.queue`, "of 2")

	v.Click(`#connection button`)
	v.WaitForSubstring(`#connection .status`, "Paused")
	v.postAction("lesson", "id=tenant")
	v.server.advanceClock(time.Second)
	v.WaitForSubstring(`.worker.busy .name`, "noisy")
}

func checkPendingTasksAtShutdown(v *pageSession) {
	v.postAction("tune", "policy=block&duration=60000")
	v.showGroup("actions")
	v.Click(`[name=burst]`)
	v.WaitForSubstring(`#pending:not([hidden])`, "not yet submitted 12 of your tasks")
	v.WaitForTexts(`#submissions li > *`, "Burst of 20", "12 not yet submitted", "4 queued", "4 running")
	v.WaitForSubstring(`.queue`, "4 of 4")
	v.assertLayout("pending")

	v.Click(`[name=shutdown]`)
	v.WaitForTexts(`#summary b`, "Shutting down.")
	v.WaitForTexts(`#pending:not([hidden]), #pool :enabled`)
	v.waitForValue("rate", "0")
	v.Click(`[name=shutdown-now]`)
	v.WaitForTexts(`#summary b`, "Shut down.")
	v.WaitForTexts(`#actions :disabled`, "Shutdown", "Shutdown now")
	v.WaitForSubstring(`.events [data-kind=dropped]`, "task")
	v.WaitForTexts(`#submissions .tag`, "4 canceled", "12 rejected: pool shut down", "4 dropped: pool stopped")
	v.WaitForSubstring(`.totals div`, "Submitted20")
	v.showGroup("tasks")
	v.assertLayout("shutdown")

	v.showGroup("actions")
	v.Click(`[name=reset]`)
	v.WaitForTexts(`#summary b`, "Custom.")
	v.WaitForTexts(`#pool :disabled, #actions :disabled, #submissions li`)
}
