// Charts of a pool's sample history.

const { h } = await import(new URL("?asset=dom.js", import.meta.url));
const { formatCompact, formatPeriod, formatRate } = await import(new URL("?asset=format.js", import.meta.url));

const minSpan = 10; // seconds that a chart covers while its history is shorter
const plotSize = 100; // of a plot's coordinate system, on both axes

// Each chart fills its first series and draws its second, if any, as a line.
const listLayouts = (isWrapped) => [
  { title: "Throughput", isRate: true, color: "ok", series: ["succeeded", "submitted"] },
  { title: "Queue length", color: "info", series: ["queued"] },
  isWrapped
    ? { title: "Tasks", color: "ok", series: ["running"] }
    : { title: "Workers", color: "ok", series: ["running", "workers"], labels: ["busy", "alive"] },
  { title: "Unserved", isRate: true, color: "danger", series: ["rejected", "dropped"] },
];

const getSeriesClass = (i) => (i === 0 ? "first" : "second");
const getSpan = ({ age, history }) => Math.max(age - (history.age[0] ?? age), minSpan);
const getPeak = ({ history }, series) => Math.max(0, ...series.flatMap((name) => history[name]));

export function renderCharts(pool) {
  return h("div", { class: "charts", "data-key": "charts" }, listLayouts(pool.settings.wrapped).map((layout) => renderChart(layout, pool)));
}

export const renderSparkline = (pool) => renderPlot(pool, ["finished"]);

function renderChart({ title, isRate, color, series, labels = series }, pool) {
  const [format, latest] = isRate ? [formatRate, pool.rates] : [formatCompact, pool.gauges];
  return h("figure", { class: `chart ${color}` },
    h("figcaption", {},
      h("h3", {}, title),
      h("p", {}, series.map((name, i) => h("span", { class: getSeriesClass(i) }, h("b", {}, format(latest?.[name])), ` ${labels[i]}`))),
    ),
    renderPlot(pool, series),
    h("p", { class: "axis" },
      h("span", {}, `last ${formatPeriod(Math.round(getSpan(pool)))}`),
      pool.history.age.length > 0 && h("span", {}, `peak ${format(getPeak(pool, series))}`),
    ),
  );
}

function renderPlot(pool, series) {
  const { age, history } = pool;
  const [span, maxValue] = [getSpan(pool), Math.max(getPeak(pool, series), 1)];
  const getX = (i) => (plotSize * (1 - (age - history.age[i]) / span)).toFixed(2);
  const getY = (value) => (plotSize * (1 - value / maxValue)).toFixed(2);
  const lines = series.map((name) => `M${history[name].map((value, i) => `${getX(i)},${getY(value)}`).join(" ")}`);
  const hasData = history.age.length > 0;
  return h("svg", { class: "plot", viewBox: `0 0 ${plotSize} ${plotSize}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    hasData && h("path", { class: "area", d: `${lines[0]} V${plotSize} H${getX(0)} Z` }),
    hasData && lines.map((d, i) => h("path", { class: getSeriesClass(i), d })),
  );
}
