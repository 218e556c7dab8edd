package view

import (
	"os"
	"testing"

	"github.com/galley/galley/examples/internal/browser"
)

// takeFullScreenshot enlarges the window to the page's height for a screenshot.
func takeFullScreenshot(tab *browser.Tab, size browser.Size, name string) {
	if os.Getenv("SCREENSHOTS") == "" {
		return
	}
	tab.Resize(browser.Size{Width: size.Width, Height: browser.Evaluate[int64](tab, `document.body.offsetHeight`)})
	tab.Screenshot("view-" + name)
	tab.Resize(size)
}

// assertLayout fails if the page scrolls horizontally, or any text overflows its
// container or overlaps other text. It ignores text that a list has scrolled out of view.
func assertLayout(t *testing.T, tab *browser.Tab) {
	t.Helper()
	for _, violation := range browser.Evaluate[[]string](tab, `(() => {
		const violations = [], lines = [], range = new Range();
		if (document.documentElement.scrollWidth > innerWidth) violations.push("the page scrolls horizontally");
		for (const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT); walker.nextNode(); ) {
			const node = walker.currentNode, parent = node.parentElement;
			if (!node.data.trim() || getComputedStyle(parent).clipPath !== "none") continue;
			const box = parent.closest(".cell, th, td, figure, li, section, header, body").getBoundingClientRect();
			const list = parent.closest("ol[tabindex]")?.getBoundingClientRect();
			range.selectNode(node);
			for (const r of range.getClientRects()) {
				if (r.left < box.left - 1 || r.right > box.right + 1 || r.bottom > box.bottom + 1) violations.push("overflows its container: " + node.data);
				if (!list || r.bottom <= list.bottom) lines.push([r, node.data]);
			}
		}
		const isOverlapping = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
		lines.forEach(([a, text], i) => lines.slice(i + 1).forEach(([b, other]) => isOverlapping(a, b) && violations.push(text + " overlaps " + other)));
		return violations;
	})()`) {
		t.Error(violation)
	}
}
