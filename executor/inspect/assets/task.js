// How a task is named and described, wherever it appears.

const { h } = await import(new URL("?asset=dom.js", import.meta.url));
const { formatPeriod } = await import(new URL("?asset=format.js", import.meta.url));

// addWordBreaks lets a name wrap after dots and slashes, and within long camel case,
// but does not break "main.go:42".
export const addWordBreaks = (name) => name
  .split(/(?<=[./])(?!\d|go:)/)
  .flatMap((part) => (part.length > 20 ? part.split(/(?<=[a-z])(?=[A-Z])/) : part))
  .flatMap((part, i) => (i > 0 ? [h("wbr", {}), part] : part));

export const renderTaskName = ({ name }) => h("bdi", { class: "name" }, addWordBreaks(name));

// renderTaskDetails renders a task's source location, unless its name contains that, and its options.
export function renderTaskDetails({ name, source, key, priority, attempt, repeating, period }) {
  const details = [
    source && !name.includes(source) && h("span", { class: "source" }, source),
    key && h("span", {}, "key ", h("bdi", { class: "key" }, key)),
    priority && h("span", {}, `${priority} priority`),
    attempt > 1 && h("span", {}, `attempt ${attempt}`),
    repeating && h("span", {}, period ? `every ${formatPeriod(period)}` : "repeats"),
  ].filter(Boolean);
  return details.length > 0 && h("span", { class: "task-details" }, details.flatMap((detail, i) => (i > 0 ? [" ", detail] : detail)));
}
