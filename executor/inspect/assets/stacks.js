// The stacks of a pool's running tasks: on request, and with each poll while a task is stuck.

const importAsset = (name) => import(new URL(`?asset=${name}.js`, import.meta.url));
const [{ h }, { formatCount, formatDuration, formatTime }, { describeError, fetchReport }, { addWordBreaks, renderTaskName }] =
  await Promise.all(["dom", "format", "poller", "task"].map(importAsset));

const maxAttemptCount = 30;
const retryDelayMs = 500;

// fetchStacks retries while the server's profile is not ready.
async function fetchStacks(url, poolID) {
  for (let attempt = 0; attempt < maxAttemptCount; attempt++) {
    const pool = (await fetchReport(url)).pools.find(({ id }) => id === poolID);
    if (!pool || pool.stacks) return pool?.stacks;
    await new Promise((resolve) => setTimeout(resolve, retryDelayMs));
  }
}

export function renderStacksButton(pool, state) {
  const requestStacks = async () => {
    if (state.isLoadingStacks) return;
    state.isLoadingStacks = true;
    try {
      state.stacks = await fetchStacks(state.stacksURL, pool.id);
      state.stacksError = state.stacks ? undefined : "no profile is available";
    } catch (error) {
      state.stacksError = describeError(error);
    }
    state.isLoadingStacks = false;
    state.render();
  };
  const label = state.isLoadingStacks ? "Loading…" : state.stacks || pool.stacks ? "Refresh stacks" : "Show stacks";
  return h("button", { type: "button", class: "show-stacks", "data-key": "show-stacks", click: requestStacks }, label);
}

export function renderStacks(pool, state) {
  const [stacks] = [state.stacks, pool.stacks].filter(Boolean).sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
  if (!stacks && !state.stacksError) return false;
  const hideStacks = () => {
    state.stacks = state.stacksError = undefined;
    state.render();
  };
  return h("section", { class: "stacks", "data-key": "stacks" },
    h("header", {},
      h("h3", {}, "Stacks of running tasks"),
      stacks && h("small", {}, `at ${formatTime(stacks.time)}, innermost call first`),
      !pool.stacks && h("button", { type: "button", click: hideStacks }, "Hide"),
    ),
    state.stacksError && h("p", { class: "muted" }, `The request failed: ${state.stacksError}.`),
    stacks && h("ol", { tabindex: 0, "aria-label": "Stacks", "data-key": "groups" },
      stacks.groups.map(renderGroup),
      stacks.omitted > 0 && h("li", { class: "muted" }, `Not shown: ${formatCount(stacks.omitted)} that had just started, or whose stacks are too deep or too varied.`),
      stacks.groups.length + stacks.omitted === 0 && h("li", { class: "muted" }, "No task was running."),
    ),
  );
}

function renderGroup({ name, count, stuck, age, stack }) {
  const summary = count > 1 ? `${formatCount(count)} tasks, the oldest running` : "running";
  return h("li", {},
    h("p", {},
      renderTaskName({ name }), " ", h("small", {}, `${summary} for ${formatDuration(age)}`), " ",
      stuck > 0 && h("span", { class: "tag warn" }, count > 1 ? `${formatCount(stuck)} stuck` : "stuck"),
    ),
    h("ol", {}, stack.map((frame) =>
      h("li", { class: frame.user ? "user" : "muted" }, h("code", {}, addWordBreaks(frame.function)), " ", h("code", {}, frame.source)),
    )),
  );
}
