// Everything that the page shows of one pool.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h }, { formatCount, formatDuration, formatPeriod, formatTime }, { renderDiagram }, { renderCharts }, { renderEvents }, findings, stacks, task] =
  await Promise.all(["dom", "format", "diagram", "charts", "events", "findings", "stacks", "task"].map(importAsset));

const stateColors = { running: "ok", "shutting-down": "warn", terminated: "neutral" };

// state persists between polls. A section remains visible once shown, to avoid a layout shift.
export function renderPool(pool, key, state) {
  const { gauges, running, queued } = pool;
  state.showsNames ||= pool.names.length > 1 || gauges.running > running.length || gauges.queued > queued.length;
  state.showsKeys ||= pool.keys.length > 0;
  state.showsDelayed ||= pool.delayed.length > 0;
  const namesCoverQueue = gauges.queued <= 2048; // the server's reportQueueLimit
  return h("article", { class: "pool", id: `pool-${pool.id}`, "data-key": key },
    h("header", {},
      h("h2", {}, h("bdi", {}, pool.name), pool.nth > 1 && h("small", {}, ` #${pool.nth}`)),
      renderState(pool),
      stacks.renderStacksButton(pool, state),
      renderSettings(pool.settings),
    ),
    findings.renderFindings(pool.findings, "per-pool", findings.getPoolTime(pool)),
    stacks.renderStacks(pool, state),
    renderDiagram(pool, state),
    (state.showsNames || state.showsKeys) && h("div", { class: "columns equal", "data-key": "groups" },
      state.showsNames && renderGroups("names", "Tasks by name", pool.names, !namesCoverQueue && "Queued counts the oldest 2,048."),
      state.showsKeys && renderGroups("keys", "Tasks by key", pool.keys),
    ),
    renderCharts(pool),
    state.showsDelayed && renderDelayed(pool),
    h("div", { class: "columns", "data-key": "totals" }, renderTotals(pool.totals), renderEvents(pool, state)),
  );
}

// renderState uses gray, instead of green, for a running pool that has a problem.
function renderState(pool) {
  const color = pool.paused ? "warn" : findings.listProblems(pool).length > 0 ? "neutral" : stateColors[pool.state];
  return h("span", { class: `state tag ${color}` }, pool.paused ? "paused" : pool.state.replace("-", " "));
}

function renderGroups(className, title, groups, note) {
  const renderRow = (group) => h("tr", {},
    h("th", { scope: "row" }, task.renderTaskName({ name: group.name ?? group.key })),
    [group.running, group.queued, group.unserved].map((count) => h("td", { class: count === 0 && "muted" }, formatCount(count))),
  );
  return h("section", { class: `groups ${className}`, "data-key": className },
    h("table", {},
      h("thead", {}, h("tr", {},
        h("th", { scope: "col" }, h("h3", {}, title)),
        ["Running", "Queued", "Unserved, 1 min"].map((label) => h("th", { scope: "col" }, h("small", {}, label))),
      )),
      h("tbody", {}, groups.length > 0 ? groups.map(renderRow) : h("tr", {}, h("th", { class: "muted" }, "None."))),
    ),
    note && h("small", {}, note),
  );
}

function renderDelayed({ delayed, gauges }) {
  const renderRow = (t) => h("li", {},
    h("p", {}, task.renderTaskName(t), " ", task.renderTaskDetails(t)),
    h("span", {}, t.due ? [`in ${formatDuration(t.dueIn)}, at `, h("time", { datetime: t.due }, formatTime(t.due))] : "due, waits for a queue slot"),
  );
  const title = "Delayed and repeating";
  return h("section", { class: "delayed", "data-key": "delayed" },
    h("header", {}, h("h3", {}, title), gauges.delayed > delayed.length && h("small", {}, `the next ${delayed.length} of ${formatCount(gauges.delayed)}`)),
    h("ol", { tabindex: 0, "aria-label": title }, delayed.length > 0 ? delayed.map(renderRow) : h("li", { class: "muted" }, "None.")),
  );
}

function renderSettings(s) {
  const sizing = [
    ["core", formatCount(s.core)],
    ["max", formatCount(s.max)],
    ["queue", s.queueSize < 0 ? "unbounded" : formatCount(s.queueSize)],
    ["when full", s.queueSize >= 0 && s.policy],
    ["keep-alive", !s.perTask && formatPeriod(s.keepAlive)],
    ["worker", s.perTask && "per task"],
    ["core timeout", s.coreTimeout && "on"],
    ["eager growth", s.eagerGrowth && "on"],
    ["max wait", s.maxWait > 0 && formatPeriod(s.maxWait)],
    ["shedding", !s.shedding && "off"],
  ];
  const entries = [
    ...(s.wrapped ? [["workers", "of a wrapped pool"]] : sizing),
    ["unread after", formatPeriod(s.unreadAfter)],
    ["stuck after", s.stuckAfter > 0 && formatPeriod(s.stuckAfter)],
  ];
  return h("dl", { class: "settings" },
    entries.filter(([, value]) => value).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

function renderTotals(t) {
  const rows = [
    ["Submitted", t.submitted],
    ["Succeeded", t.succeeded],
    ["Failed", t.failed, t.failedBy],
    ["Rejected", t.rejected, t.rejectedBy],
    ["Dropped", t.dropped, t.droppedBy],
    ["Errors lost", t.lost, t.lostBy],
    ["Attempts retried", t.retried],
    ["Found the pool full", t.saturated],
    ["Workers reaped", t.reaped],
  ];
  return h("section", { class: "totals" },
    h("header", {}, h("h3", {}, "Totals")),
    h("dl", {}, rows.map(([name, total, causes]) =>
      h("div", { class: total === 0 && "zero" },
        h("dt", {}, name, causes && h("small", {}, formatCauses(causes))),
        h("dd", {}, formatCount(total)),
      ),
    )),
  );
}

// formatCauses names the causes of a total, and counts them if there are several.
function formatCauses(causes) {
  const nonzeroCauses = Object.entries(causes).filter(([, n]) => n > 0);
  return nonzeroCauses.map(([cause, n]) => (nonzeroCauses.length > 1 ? `${formatCount(n)} ${cause}` : cause)).join(", ");
}
