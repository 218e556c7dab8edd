// The entry point. It renders the overview, or the pool that the URL names, into
// #pools, whose data-interval is the time between polls in milliseconds.
//
// Assets differ by query alone, which a static import cannot express.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h, patchChildren }, { formatCount, formatTime }, { Poller }, { renderFindings }, { renderOverview, findActiveRow, getPoolKey }, { renderPool }] =
  await Promise.all(["dom", "format", "poller", "findings", "overview", "pool"].map(importAsset));

const root = document.getElementById("pools");
const query = new URLSearchParams(location.search);
let selectedName = query.get("pool") || undefined;
let report;
let hasRestarted = false;
let poolStates = new Map(); // by getPoolKey

function buildReportURL(parameters) {
  const url = new URL(new URL(import.meta.url).pathname, location.origin);
  url.search = new URLSearchParams({ format: "json", ...parameters });
  return url;
}

const getReportURL = () =>
  buildReportURL(selectedName ? { pool: selectedName, ...(query.has("nth") && { nth: query.get("nth") }) } : { brief: "" });

// If the first report has one pool, the page selects that pool, and keeps it when others are added.
async function loadReport(fetchReport) {
  const loaded = await fetchReport(getReportURL());
  if (selectedName || report || loaded.pools.length !== 1) return loaded;
  selectedName = loaded.pools[0].name;
  return fetchReport(getReportURL());
}

const renderNotice = (text) => h("p", { class: "notice" }, text);
const renderOverviewLink = () => h("nav", { "data-key": "back" }, h("a", { href: location.pathname }, "← All pools"));

function renderSelectedPools({ pools, omitted, total }) {
  const createState = ({ name, nth }) => ({ eventKind: "all", stacksURL: buildReportURL({ pool: name, nth, brief: "", stacks: "" }), render });
  poolStates = new Map(pools.map((pool) => [getPoolKey(pool), poolStates.get(getPoolKey(pool)) ?? createState(pool)]));
  const sorted = pools.toSorted((a, b) => a.nth - b.nth); // the server lists terminated pools last
  return [
    total > pools.length && renderOverviewLink(),
    ...sorted.map((pool) => renderPool(pool, getPoolKey(pool), poolStates.get(getPoolKey(pool)))),
    omitted > 0 && renderNotice(`${formatCount(omitted)} more have this name. Open them from the list of all pools.`),
    pools.length === 0 && renderNotice(`There is no pool “${selectedName}” now. It will appear here if one starts.`),
  ];
}

function renderAllPools({ pools, started }) {
  return [pools.length > 0 ? renderOverview(pools, started) : renderNotice("No pools yet. Attach this view with executor.WithHooks.")];
}

function renderRestartNotice() {
  const dismissNotice = () => {
    hasRestarted = false;
    render();
  };
  return h("p", { class: "restart info", role: "status", "data-key": "restart" },
    h("span", {},
      h("b", {}, "The program restarted, or another instance answered."),
      ` This process started at ${formatTime(report.started)}, and has no findings or totals from before that.`,
    ),
    h("button", { type: "button", click: dismissNotice }, "Dismiss"),
  );
}

function render() {
  const row = findActiveRow();
  const rowTop = row?.getBoundingClientRect().top;
  patchChildren(root, [
    hasRestarted && renderRestartNotice(),
    renderFindings(report.findings, "process"),
    ...(selectedName ? renderSelectedPools(report) : renderAllPools(report)),
  ].filter(Boolean));
  if (row?.isConnected) scrollBy(0, row.getBoundingClientRect().top - rowTop);

  // The lists of a diagram grow but do not shrink, to avoid a layout shift at each poll.
  for (const list of root.querySelectorAll(".diagram ol")) list.style.minHeight = `${list.offsetHeight}px`;
}

let windowWidth = innerWidth;
addEventListener("resize", () => {
  if (windowWidth === innerWidth) return; // a phone's height changes as it scrolls
  windowWidth = innerWidth;
  for (const list of root.querySelectorAll(".diagram ol")) list.style.minHeight = "";
});

if (selectedName) document.title = `${selectedName} · ${document.title}`;

new Poller({
  element: document.getElementById("connection"),
  interval: Number(root.dataset.interval),
  getReportURL,
  loadReport,
  showReport(loaded) {
    hasRestarted ||= report !== undefined && report.started !== loaded.started;
    report = loaded;
    render();
  },
  showInvalidURL: (message) => patchChildren(root, [renderOverviewLink(), renderNotice(`This URL is invalid: ${message}.`)]),
  setOffline: (isOffline) => root.classList.toggle("offline", isOffline),
}).start();
