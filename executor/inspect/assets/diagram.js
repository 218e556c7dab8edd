// The diagram of a pool: its queue on the left and its workers on the right.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h }, { formatCount, formatDuration, formatEstimate }, { renderTaskDetails, renderTaskName }] = await Promise.all(["dom", "format", "task"].map(importAsset));

// Empty slots are rendered up to these counts, which keeps the layout stable.
const minQueueSlotCount = 3;
const minWorkerSlotCount = 16;

const maxShortNameLength = 16; // beyond which worker cards are wider

const priorities = ["highest", "high", undefined, "low", "lowest"];

const waitTargets = { worker: "a worker", key: "its key", pace: "its limiter", pause: "Resume" };

export function renderDiagram(pool, state) {
  state.hasLongNames ||= pool.running.some(({ name }) => name.length > maxShortNameLength);
  return h("div", { class: `diagram${state.hasLongNames ? " wide" : ""}`, "data-key": "diagram" },
    renderQueue(pool), h("div", { class: "arrow", "aria-hidden": "true" }), renderWorkers(pool),
  );
}

// describeCapacity handles the two cases in which the queue's size is not its limit.
function describeCapacity({ settings: { queueSize }, gauges, queued, keys }) {
  const text = `${formatCount(gauges.queued)} of ${formatCount(queueSize)}`;
  if (gauges.queued > queueSize) {
    const hasPriorities = new Set(queued.map((task) => task.priority)).size > 1;
    return { tag: "full", text: `${formatCount(gauges.queued)} queued, bound ${formatCount(queueSize)}${hasPriorities ? " per priority" : ""}` };
  }
  if (gauges.queued === queueSize) return { tag: queueSize > 0 && "full", text };
  const fullKey = keys.find((key) => key.queued >= queueSize - gauges.queued);
  return {
    tag: fullKey && "full for one key",
    text,
    note: fullKey && [h("bdi", {}, fullKey.key), " may hold only as many slots as are free"],
  };
}

function renderQueue(pool) {
  const { settings, gauges, wait } = pool;
  const queued = pool.queued.toSorted((a, b) => priorities.indexOf(a.priority) - priorities.indexOf(b.priority));
  // With keys or priorities, the first task need not be the next.
  const isFifo = queued.every((task) => task.waitsFor === "worker" && !task.key && !task.priority);
  const isBounded = !settings.wrapped && settings.queueSize >= 0;
  const slotCount = isBounded ? Math.min(settings.queueSize, minQueueSlotCount) : minQueueSlotCount;
  const { tag, text, note } = isBounded ? describeCapacity(pool) : { text: `${formatCount(gauges.queued)} waiting` };
  return renderPanel({
    name: "queue",
    title: "Queue",
    summary: [tag && h("span", { class: "tag warn" }, tag), text, wait && `, wait ~${formatEstimate(wait)}`],
    note,
    items: [
      ...queued.map((task, i) => renderQueuedTask(task, isFifo && i === 0)),
      ...createItems(slotCount - queued.length, () => renderEmptySlot()),
      slotCount === 0 && queued.length === 0 && renderEmptySlot("No queue: direct hand-off"),
    ],
    counts: [
      [gauges.queued - queued.length, `more behind these ${queued.length}`],
      [gauges.waitingFor.key, "waiting for a key"],
      [gauges.waitingFor.pace, "waiting for a limiter"],
      [gauges.blocked, "waiting to submit"],
      [gauges.delayed, "delayed"],
    ],
  });
}

function renderQueuedTask(task, isNext) {
  const reason = `${task.age ? `has waited ${formatDuration(task.age)}` : "waits"} for ${waitTargets[task.waitsFor] ?? task.waitsFor}`;
  return h("li", { class: "queued" },
    h("p", {}, renderTaskName(task), isNext && h("span", { class: "next" }, "next")),
    h("p", {}, h("span", { class: "reason" }, reason), renderTaskDetails(task)),
  );
}

function renderWorkers({ state, settings, gauges, running, idle }) {
  // Workers keep their positions, except that the stuck ones are sorted first.
  const liveWorkers = [...running.filter((task) => task.worker), ...idle]
    .sort((a, b) => Boolean(b.stuck) - Boolean(a.stuck) || a.worker - b.worker);
  const inlineTasks = running.filter((task) => !task.worker);
  const idleCount = Math.max(gauges.workers - gauges.running, 0);
  const emptyCount = Math.min(settings.max, minWorkerSlotCount) - Math.max(gauges.workers, liveWorkers.length);
  const getSlotLabel = (i) => (gauges.workers + i < settings.core ? "Core worker" : "Extra worker");
  return renderPanel({
    name: "workers",
    title: settings.wrapped ? "Running" : "Workers",
    summary: settings.wrapped
      ? `${formatCount(gauges.running)} running`
      : `${formatCount(gauges.running)} busy, ${formatCount(idleCount)} idle, at most ${formatCount(settings.max)}`,
    items: [
      ...liveWorkers.map((worker) => ("idle" in worker ? renderIdleWorker(worker, settings) : renderBusyWorker(worker, settings))),
      ...createItems(emptyCount, (i) => renderEmptySlot(state === "running" ? getSlotLabel(i) : undefined)),
      ...inlineTasks.map((task) => renderBusyWorker(task, settings)),
      settings.policy === "caller-runs" && inlineTasks.length === 0 && renderEmptySlot("The caller, when full"),
      settings.wrapped && running.length === 0 && renderEmptySlot("Nothing is running"),
    ],
    counts: [
      [gauges.running + gauges.inline - running.length, `more running besides these ${running.length}`],
      [idleCount - idle.length, "more idle"],
      [gauges.stuck, "stuck"],
    ],
  });
}

function renderBusyWorker(task, settings) {
  const { stuck } = task;
  const isInline = !task.worker && !settings.wrapped && Boolean(task.age); // with no age, its worker is still waking
  const label = task.worker ? `Worker ${task.worker}` : isInline ? "On its caller" : settings.wrapped ? "Wrapped pool" : "Starting";
  return renderCard(
    stuck ? "busy stuck" : isInline ? "busy inline" : "busy",
    label,
    [renderTaskName(task), renderTaskDetails(task)],
    `${stuck ? "stuck" : "running"}${task.age ? ` for ${formatDuration(task.age)}` : ""}`,
  );
}

function renderIdleWorker({ worker, idle, reapIn }, { keepAlive }) {
  const isReapable = reapIn !== undefined;
  return renderCard(
    "idle",
    `Worker ${worker}`,
    h("span", { class: "name" }, "Idle"),
    isReapable ? `reaped in ${formatDuration(reapIn)}` : `for ${formatDuration(idle)}`,
    isReapable && h("progress", { max: keepAlive, value: reapIn, "aria-hidden": "true" }),
  );
}

function renderCard(kind, label, name, age, progressBar) {
  return h("li", { class: `worker ${kind}` },
    h("span", { class: "worker-label" }, label), name, h("span", { class: "age" }, age), progressBar,
  );
}

function renderEmptySlot(text) {
  return h("li", { class: "empty-slot", "aria-hidden": !text && "true" }, text);
}

// renderPanel renders one panel of the diagram. Each of counts is a number and its
// label, and is shown if the number is positive.
function renderPanel({ name, title, summary, items, counts, note }) {
  const footer = counts.filter(([count]) => count > 0).map(([count, label]) => `${formatCount(count)} ${label}`);
  return h("section", { class: name },
    h("header", {}, h("h3", {}, title), h("p", {}, summary)),
    h("ol", { tabindex: 0, "aria-label": title }, items),
    h("footer", {}, footer.map((text) => h("span", {}, text)), note && h("span", {}, note)),
  );
}

const createItems = (count, createItem) => Array.from({ length: Math.max(count, 0) }, (_, i) => createItem(i));
