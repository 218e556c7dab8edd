// The overview: a row for every pool, those with findings first.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h }, { formatCompact, formatCount, formatEstimate, formatRate, formatTime }, { renderSparkline }, findings, { addWordBreaks }] =
  await Promise.all(["dom", "format", "charts", "findings", "task"].map(importAsset));
const { levelColors, formatElapsed, getPoolTime, listProblems } = findings;

const columns = ["Pool", "Status", "Busy", "Waiting", "Finished", "Unserved", "Errors lost", "Stuck"];
const compareNames = new Intl.Collator("en", { numeric: true }).compare;

// An id alone could identify another pool after the program restarts.
export const getPoolKey = (pool) => `${pool.id}@${pool.since}`;

// findActiveRow returns the row with the pointer or the focus, which must not move.
export const findActiveRow = () =>
  document.querySelector(".overview li:hover") ?? document.querySelector(".overview li:focus-within");

function getRank(pool) {
  const getFindingRank = ({ level, ended }) => 2 * Object.keys(levelColors).indexOf(level) + (ended ? 1 : 0);
  return Math.min(pool.state === "terminated" ? 7 : 6, ...pool.findings.map(getFindingRank));
}

// Within a rank the order is by name, so rows move only when their state changes.
function sortPools(pools) {
  const sorted = pools.toSorted((a, b) => getRank(a) - getRank(b) || compareNames(a.name, b.name) || a.nth - b.nth);
  const row = findActiveRow();
  const index = sorted.findIndex((pool) => getPoolKey(pool) === row?.dataset.key);
  if (index >= 0) sorted.splice([...row.parentNode.children].indexOf(row), 0, ...sorted.splice(index, 1));
  return sorted;
}

export function renderOverview(pools, processStartTime) {
  const problemCount = pools.filter((pool) => listProblems(pool).length > 0).length;
  const sharedNames = new Set(pools.filter((pool) => pool.nth > 1).map((pool) => pool.name));
  const total = `${formatCount(pools.length)} ${pools.length === 1 ? "pool" : "pools"}`;
  return h("section", { class: "overview", "data-key": "overview" },
    h("header", {},
      h("h2", {}, problemCount > 0 ? `${formatCount(problemCount)} of ${total} ${problemCount === 1 ? "needs" : "need"} attention` : `No problems in ${total}`),
      h("small", {}, `Up since ${formatTime(processStartTime)}. Rates cover 10 s`, h("span", { class: "sparkline-span" }, ", lines 2 min")),
    ),
    h("div", { class: "row column-headers", "aria-hidden": "true" }, columns.map((name) => h("span", {}, name))),
    h("ol", {}, sortPools(pools).map((pool) => renderRow(pool, sharedNames.has(pool.name)))),
  );
}

function renderRow(pool, isNameShared) {
  const { name, nth, gauges, totals, rates } = pool;
  const problems = listProblems(pool);
  const highestLevel = Object.keys(levelColors).find((level) => problems.some((finding) => finding.level === level));
  const unservedRate = rates && rates.rejected + rates.dropped;
  const lostCount = totals.lost - totals.lostBy.shadowed;
  const hasProblem = (...kinds) => problems.some(({ kind }) => kinds.includes(kind));
  const query = new URLSearchParams({ pool: name, ...(isNameShared && { nth }) });
  return h("li", { class: highestLevel && `problem ${levelColors[highestLevel]}`, "data-key": getPoolKey(pool) },
    h("a", { class: "row", href: `?${query}` },
      h("span", { class: "title" }, h("bdi", { class: "name" }, addWordBreaks(name)), isNameShared && h("small", {}, ` #${nth}`)),
      renderStatus(pool),
      renderCell("Busy", false, renderUtilization(pool)),
      renderCell("Waiting", gauges.queued + gauges.blocked === 0 && "zero", renderWaiting(pool)),
      renderCell("Finished", rates?.finished === 0 && "zero", renderSparkline(pool), h("b", {}, formatRate(rates?.finished))),
      renderCell("Unserved", unservedRate === 0 ? "zero" : hasProblem("overload", "paused", "closed") && "danger", h("b", {}, formatRate(unservedRate))),
      renderCell("Errors lost", hasProblem("lost-errors") ? "warn" : lostCount === 0 && "zero", h("b", {}, formatCompact(lostCount))),
      renderCell("Stuck", gauges.stuck > 0 ? "warn" : "zero", h("b", {}, formatCompact(gauges.stuck))),
    ),
  );
}

function renderCell(label, className, ...content) {
  return h("span", { class: `cell ${className || ""}`, "data-column": label }, h("small", { class: "label" }, label), content);
}

function renderStatus(pool) {
  const [first] = pool.findings;
  if (!first) return h("span", { class: "summary" }, h("small", {}, pool.paused ? "paused" : pool.state.replace("-", " ")));
  const otherCount = listProblems(pool).length - 1;
  const now = getPoolTime(pool);
  return h("span", { class: "summary" },
    h("span", { class: `tag ${levelColors[first.level]}${first.ended ? " ended" : ""}` }, first.title),
    h("small", { class: "time" }, first.ended ? `ended ${formatElapsed(first.ended, now)} ago` : `for ${formatElapsed(first.began, now)}`),
    otherCount > 0 && h("small", {}, `(+${otherCount})`),
  );
}

function renderUtilization({ settings, gauges }) {
  const busy = h("b", {}, formatCompact(gauges.running));
  if (settings.wrapped) return busy;
  return [
    h("progress", { max: settings.max, value: gauges.running, "aria-hidden": "true" }),
    h("span", {}, busy, h("small", {}, ` of ${formatCompact(settings.max)}`)),
  ];
}

function renderWaiting({ gauges, wait }) {
  return h("span", {}, h("b", {}, formatCompact(gauges.queued + gauges.blocked)), wait && h("small", {}, ` (~${formatEstimate(wait)})`));
}
