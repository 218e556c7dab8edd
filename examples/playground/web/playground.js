// Implements the controls. Package inspect renders the view.
//
// The state is stored on the server, and the page polls it every pollInterval.
// A control's value differs from that state only while it has an uncommitted edit.

const pollInterval = 250; // milliseconds between polls
const requestTimeout = 5000; // milliseconds before a request is aborted

const selectElement = (selector) => document.querySelector(selector);
const selectElements = (selector) => [...document.querySelectorAll(selector)];

const settingInputs = selectElements(".fields input, .fields select");
const lessonButtons = selectElements("#lessons button");
const actionButtons = selectElements("#actions > button");

let state; // the server's latest response
let isOnline = false;
let failedRequest; // the request whose error is displayed
const dirtyInputs = new Set(); // inputs with an uncommitted edit
const inFlightInputs = []; // settings with a request in flight, once for each change

// Requests are serialized, so the server receives actions in order
// and a stale response cannot overwrite a newer one.
let requestQueue = Promise.resolve();
const enqueueRequest = (callback) => (requestQueue = requestQueue.then(callback).catch(reportError));

const sendRequest = (path, options) => fetch(path, { ...options, signal: AbortSignal.timeout(requestTimeout) });
const postForm = (path, fields) => sendRequest(path, { method: "POST", body: new URLSearchParams(fields) });

async function refreshState() {
  const previousSession = state?.session;
  try {
    const response = await sendRequest("state");
    isOnline = response.ok;
    if (isOnline) state = await response.json();
    if (isOnline && failedRequest?.isInvalid) await revalidateRequest(failedRequest);
  } catch {
    isOnline = false;
  }
  if (previousSession && previousSession !== state.session) resetSession();
  renderPage();
}

// revalidateRequest updates the error of an invalid request, and clears it if the
// request is now valid, regardless of which control, tab or task changed the state.
async function revalidateRequest(request) {
  const response = await postForm(`validate/${request.action}`, request.fields);
  const reason = await response.text();
  if (response.ok && request === failedRequest) showError(formatReason(reason), request);
}

const formatReason = (reason) => reason && `Not applied: ${reason.trim()}.`;

// resetSession clears the state of the previous session, regardless of which tab replaced it.
function resetSession() {
  dirtyInputs.clear();
  showError("");
  resumeView();
  selectElement("#main").scrollTo(0, 0);
}

// sendAction sends an action, and then refreshes the state. If the action changes a
// setting, its input retains the new value until the server has responded.
function sendAction(action, fields, setting) {
  const request = { action, fields, source: setting ?? action };
  resumeView();
  if (action === "task" || action === "burst") scrollToSubmissions();
  if (setting) inFlightInputs.push(setting);
  enqueueRequest(async () => {
    try {
      const response = await postForm(`do/${action}`, fields);
      const reason = await response.text();
      // A click on another control can commit an edit, so a success clears only the error of the same source.
      if (!response.ok) showError(formatReason(reason), { ...request, isInvalid: true });
      else if (request.source === failedRequest?.source) showError("");
    } catch {
      showError("No response from the server. The action may not have been applied.", request);
    }
    if (setting) inFlightInputs.shift();
    await refreshState();
  });
}

// scrollToSubmissions scrolls to the newest submission.
function scrollToSubmissions() {
  selectElement("#main").scrollTo(0, 0);
  selectElement("#submissions").scrollTo(0, 0);
}

// findResumeButton returns the view's Resume button, if the view is paused.
const findResumeButton = () => selectElements("#connection button").find((button) => button.textContent === "Resume");
const resumeView = () => findResumeButton()?.click();

// setText does not rewrite unchanged text, which a screen reader would otherwise announce again.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showError(text, request) {
  failedRequest = text ? request : undefined;
  selectElement("#error").hidden = !text;
  setText(selectElement("#error span"), text);
}

function renderPage() {
  selectElement("#offline").hidden = isOnline;
  for (const control of selectElements("#controls section :is(input, select, button), #toggle")) {
    control.disabled = !isOnline || Boolean(state.disabled?.includes(control.name));
  }
  if (!state) return;
  settingInputs.forEach(renderSetting);
  for (const button of lessonButtons) button.ariaCurrent = String(button.value === state.lesson);
  setText(selectElement("#summary b"), `${state.title}.`);
  setText(selectElement("#summary span"), state.description);
  selectElement("#toggle").hidden = !state.toggle;
  setText(selectElement("#toggle"), state.toggle?.label ?? "");
  selectElement("#pending").hidden = !isOnline || !state.pendingNotice;
  setText(selectElement("#pending"), state.pendingNotice);
  if (findResumeButton()) return; // results are paused with the view
  renderSenders(state.senders ?? []);
  renderSubmissions(state.submissions ?? []);
}

function renderSetting(setting) {
  if (setting.disabled) dirtyInputs.delete(setting);
  const isEditing = dirtyInputs.has(setting) || inFlightInputs.includes(setting);
  const value = String(state.config[setting.name]);
  setting.classList.toggle("dirty", dirtyInputs.has(setting));
  if (!isEditing && setting.value !== value) setting.value = value;
}

function renderSenders(senders) {
  selectElement("#senders").hidden = senders.length === 0;
  const body = selectElement("#senders tbody");
  while (body.rows.length > senders.length) body.deleteRow(-1);
  senders.forEach(({ sender, finished, wait, notRun, timedOut }, i) => {
    const row = body.rows[i] ?? body.insertRow();
    const cells = [senders.length > 1 ? sender : "all tasks", finished, finished ? `${wait.toFixed(1)} s` : "–", notRun, timedOut];
    cells.forEach((text, j) => setText(row.cells[j] ?? row.insertCell(), String(text)));
  });
}

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function renderSubmissions(submissions) {
  const list = selectElement("#submissions");
  list.hidden = submissions.length === 0;
  const rows = submissions.map(({ label, groups }) => createElement("li", "",
    createElement("bdi", "name", label),
    ...groups.map(({ text, style }) => createElement("span", `tag ${style}`, text)),
  ));
  while (list.children.length > rows.length) list.lastChild.remove();
  rows.forEach((row, i) => {
    if (!list.children[i]) list.append(row);
    else if (!list.children[i].isEqualNode(row)) list.children[i].replaceWith(row);
  });
}

// An edit sends only the changed setting, so it cannot overwrite a change from another tab.
for (const setting of settingInputs) {
  setting.addEventListener("input", () => dirtyInputs.add(setting));
  setting.addEventListener("blur", () => dirtyInputs.delete(setting));
  setting.addEventListener("change", () => {
    dirtyInputs.delete(setting);
    sendAction("tune", { [setting.name]: setting.value }, setting);
  });
}

selectElement("#task").addEventListener("submit", (event) => {
  event.preventDefault();
  sendAction("task", new FormData(event.target));
});
for (const button of lessonButtons) button.addEventListener("click", () => sendAction("lesson", { id: button.value }));
for (const button of actionButtons) button.addEventListener("click", () => sendAction(button.name));
selectElement("#toggle").addEventListener("click", () => sendAction("tune", { [state.toggle.control]: state.toggle.value }));
selectElement("#error button").addEventListener("click", () => showError(""));

// A small viewport shows one group of controls at a time.
for (const tab of selectElements("#tabs button")) {
  tab.addEventListener("click", () => {
    for (const other of selectElements("#tabs button")) other.ariaPressed = String(other === tab);
    for (const group of selectElements("#controls section")) group.classList.toggle("selected", group.id === tab.value);
  });
}

async function pollState() {
  if (!document.hidden) await enqueueRequest(refreshState);
  setTimeout(pollState, isOnline ? pollInterval : 4 * pollInterval);
}

pollState();
