// Polling, and the status line that shows the connection's state and the data's age.

const { h, patchChildren } = await import(new URL("?asset=dom.js", import.meta.url));
const { formatPeriod } = await import(new URL("?asset=format.js", import.meta.url));

const offlineThresholdMs = 3000; // of a pending request
const requestTimeoutMs = 10_000;
const retryDelayMs = 2000;

// The message of a RequestError is shown to the user.
class RequestError extends Error {}

// An InvalidURLError is the view's rejection of the page's query. A retry cannot succeed.
class InvalidURLError extends RequestError {}

export async function fetchReport(url) {
  let response, body;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(requestTimeoutMs) });
    body = await response.text();
  } catch {
    throw new RequestError("no response");
  }
  const [, message] = body.match(/^inspect: (.*)/) ?? [];
  if (response.status === 400 && message) throw new InvalidURLError(message);
  if (!response.ok) throw new RequestError(`HTTP ${response.status}`);
  const report = JSON.parse(body);
  if (!report.pools.every((pool) => pool.gauges) || !Array.isArray(report.findings)) throw new TypeError("the response is not a report");
  return report;
}

// Any other error comes from a response such as a proxy's login page.
export const describeError = (error) => (error instanceof RequestError ? error.message : "unexpected response");

export class Poller {
  #page;
  #isPaused = false;
  #error; // of the latest poll
  #requestedAt; // of the pending poll
  #shownAt;
  #pollTimer;
  #statusTimer;

  constructor(page) {
    this.#page = page;
  }

  start() {
    document.addEventListener("visibilitychange", () => this.#poll());
    this.#statusTimer = setInterval(() => this.#renderStatus(), 500);
    this.#poll();
  }

  async #poll() {
    if (this.#requestedAt || this.#isPaused || document.hidden || this.#error instanceof InvalidURLError) return;
    clearTimeout(this.#pollTimer);
    this.#requestedAt = Date.now();
    this.#renderStatus();
    try {
      const report = await this.#page.loadReport(fetchReport);
      if (!this.#isPaused) {
        this.#page.showReport(report);
        this.#shownAt = Date.now();
      }
      this.#error = undefined;
    } catch (error) {
      this.#error = error;
    }
    if (this.#error instanceof InvalidURLError) {
      clearInterval(this.#statusTimer);
      this.#page.element.replaceChildren();
      this.#page.setOffline(false);
      this.#page.showInvalidURL(this.#error.message);
      return;
    }
    this.#requestedAt = undefined;
    this.#renderStatus();
    this.#pollTimer = setTimeout(() => this.#poll(), this.#error ? retryDelayMs : this.#page.interval);
  }

  #togglePause() {
    this.#isPaused = !this.#isPaused;
    this.#renderStatus();
    this.#poll();
  }

  #renderStatus() {
    const now = Date.now();
    const ageMs = now - this.#shownAt; // NaN before the first report
    const errorText = this.#error ? describeError(this.#error) : now - this.#requestedAt > offlineThresholdMs && "no response";
    const isFresh = ageMs <= this.#page.interval + offlineThresholdMs;
    const [color, status] =
      this.#isPaused ? ["warn", "Paused"] : errorText ? ["danger", "Offline"] : isFresh ? ["ok", "Live"] : ["neutral", "Connecting"];
    const ageText = Number.isNaN(ageMs) ? "no data" : `data ${formatPeriod(Math.max(1, Math.round(ageMs / 1000)))} old`;

    this.#page.setOffline(status === "Offline");
    patchChildren(this.#page.element, [
      h("p", {},
        h("span", { class: `status ${color}`, role: "status" }, status),
        h("span", { class: "age" }, status === "Offline" && `${errorText}, `, h("span", {}, ageText)),
      ),
      h("button", { type: "button", click: () => this.#togglePause() }, this.#isPaused ? "Resume" : "Pause"),
      h("a", { href: this.#page.getReportURL() }, "JSON"),
    ]);
  }
}
