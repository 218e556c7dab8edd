// Findings, whose text comes from the server.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h }, { formatCount, formatTime }, { addWordBreaks, renderTaskName }] = await Promise.all(["dom", "format", "task"].map(importAsset));

// In descending order of severity.
export const levelColors = { critical: "danger", warning: "warn", note: "info" };

export const listProblems = (pool) => pool.findings.filter(({ level }) => level !== "note");

// getPoolTime returns when the report was generated, in milliseconds by the server's clock.
export const getPoolTime = ({ since: createdAt, age }) => Date.parse(createdAt) + 1000 * age;

// formatElapsed uses whole units, so that the text rarely changes.
export function formatElapsed(timestamp, now) {
  const seconds = Math.max(1, (now - Date.parse(timestamp)) / 1000);
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]].find(([, length]) => seconds >= length);
  return `${Math.floor(seconds / length)} ${unit}`;
}

export function renderFindings(findings, scope, now) {
  return findings.length > 0 && h("ol", { class: `findings ${scope}`, "data-key": scope, "aria-label": "Findings" },
    findings.map((finding) => renderFinding(finding, now)),
  );
}

// isolateNames keeps a quoted right-to-left name from reordering the sentence around it.
const isolateNames = (text) => text.split(/(?<=“)(.*?)(?=”)/s).map((part, index) => (index % 2 === 1 ? h("bdi", {}, addWordBreaks(part)) : part));

function formatInterval({ began, ended }, now) {
  if (!ended) return `Since ${formatTime(began)}`;
  const [start, end] = [formatTime(began), formatTime(ended)];
  return start === end ? `At ${end}, ${formatElapsed(ended, now)} ago` : `${start} to ${end}, ended ${formatElapsed(ended, now)} ago`;
}

function renderFinding(finding, now) {
  const { kind, level, title, text, advice, waits, awaitedPool, began, ended } = finding;
  return h("li", { class: `${levelColors[level]}${ended ? " ended" : ""}`, "data-kind": kind, "data-key": kind },
    h("header", {}, h("b", {}, title), began && h("small", { class: "time" }, formatInterval(finding, now))),
    h("p", {}, ended && "At the time: ", isolateNames(text)),
    waits && h("ol", { class: "waits" }, waits.map(renderWait)),
    advice !== "" && h("p", { class: "advice" }, isolateNames(advice)),
    awaitedPool && h("a", { href: `?${new URLSearchParams({ pool: awaitedPool })}` }, "Open ", h("bdi", {}, awaitedPool), " →"),
  );
}

function renderWait({ pool, task, forPool, forTask, forRoom: forCapacity, count }) {
  const renderTaskInPool = (name, poolName) => [renderTaskName({ name }), " in ", h("bdi", {}, poolName)];
  return h("li", {},
    renderTaskInPool(task, pool), forCapacity ? " waits for a queue slot for " : " waits for ", renderTaskInPool(forTask, forPool),
    count > 1 && h("small", {}, ` (${formatCount(count)} tasks)`),
  );
}
