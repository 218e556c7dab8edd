// A pool's recent events.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h }, { formatCount, formatDuration, formatTime }, { renderTaskDetails, renderTaskName }] = await Promise.all(["dom", "format", "task"].map(importAsset));

// The kinds of event that the user can filter by, and their colors.
const kindColors = { rejected: "danger", dropped: "warn", lost: "danger", stuck: "warn", reaped: "info" };

const reasonTexts = {
  full: "was submitted to a full pool",
  closed: "was submitted after shutdown",
  canceled: "was canceled",
  discarded: "was discarded by a full pool",
  evicted: "was evicted for a newer task",
  expired: "expired in the queue",
  shed: "was shed by an overloaded pool",
  limiter: "got an error from its limiter",
  stopped: "was returned unstarted when the pool was stopped",
  unhandled: "failed, and no caller receives the error",
  shadowed: "failed after another of its group",
  unread: "failed, and its future is not read yet",
};

export function renderEvents(pool, state) {
  const isSelected = (kind) => state.eventKind === "all" || state.eventKind === kind;
  const selectedEvents = pool.events.filter(({ kind }) => isSelected(kind));
  const evictedTexts = Object.entries(pool.unlisted).filter(([kind]) => isSelected(kind)).map(([kind, n]) => `${formatCount(n)} ${kind}`);
  const renderFilterButton = (kind) => {
    const click = () => {
      state.eventKind = kind;
      state.render();
    };
    return h("button", { type: "button", "aria-pressed": String(state.eventKind === kind), click }, kind);
  };
  return h("section", { class: "events" },
    h("header", {},
      h("h3", {}, "Recent events"),
      h("div", { role: "group", "aria-label": "Kind of event" }, ["all", ...Object.keys(kindColors)].map(renderFilterButton)),
    ),
    h("ol", { tabindex: 0, "aria-label": "Recent events" },
      selectedEvents.length > 0 ? selectedEvents.map(renderEvent) : h("li", { class: "muted" }, "Nothing so far."),
    ),
    evictedTexts.length > 0 && h("footer", {}, `Older events, no longer listed: ${evictedTexts.join(", ")}`),
  );
}

function renderEvent(event) {
  return h("li", { "data-kind": event.kind },
    h("time", { datetime: event.time }, formatTime(event.time)),
    h("span", { class: `tag ${event.kind === "deadlocked" ? "danger" : kindColors[event.kind] ?? "neutral"}` }, event.kind),
    h("p", {},
      describeEvent(event),
      event.more && h("span", { class: "repeat-count" }, `, ${formatCount(event.more + 1)} times since ${formatTime(event.first)}`),
      event.task && [" ", renderTaskDetails(event.task)],
      event.error && h("code", {}, event.error),
    ),
  );
}

function describeEvent({ kind, reason, task, worker }) {
  switch (kind) {
    case "reaped":
      return `Worker ${worker} was idle for the keep-alive`;
    case "deadlocked":
      return "Tasks were waiting for each other in a cycle";
    case "shutdown":
      return "The pool stopped accepting tasks";
    case "terminated":
      return "The pool terminated";
    case "stuck":
      return [renderTaskName(task), ` had run for ${formatDuration(task.age)}`];
    default:
      return [renderTaskName(task ?? { name: "A task" }), ` ${reasonTexts[reason] ?? reason}`];
  }
}
