// Keeps a page current. The server does all the rendering: on news from the event stream, the page is fetched again
// and its `data-live` parts are brought into line with the new one's.
"use strict";

const PACE_MS = 300;
const RETRY_MS = 3000;
// A page may wait on a git remote, so whether the agent is there at all is asked apart, and with less patience.
const PAGE_TIMEOUT_MS = 60000;
const PULSE_MS = 4000;
const PULSE_TIMEOUT_MS = 5000;

const refreshMsOf = (page) => Number(page.querySelector("main").dataset.refresh) * 1000;
// The overview's title is the verdict, which people read while the tab is out of sight.
const isWatched = () => !document.hidden || Boolean(document.getElementById("verdict"));
let refreshMs = refreshMsOf(document);
let stream = null;
let timer = null;
let fetching = false;
let wanted = false;
let pressed = false;
let current = new Date();

// Says why the page is out of date, or with no arguments that it no longer is.
function showStale(title, why) {
  const banner = document.getElementById("offline");
  const text = title ? `${why} This is how things stood at ${current.toLocaleTimeString()}.` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !title;
  document.getElementById("live").hidden = Boolean(title);
  document.body.classList.toggle("stale", Boolean(title));
  if (title) document.title = document.title.replace(/^.*?(?= · )/, title);
}

const showNoAnswer = () => showStale("No answer", "The agent does not answer.");

// Two nodes with one key stand for the same thing. A link is its target, so a focused one never comes to mean another.
const keyOf = (node) => [node.nodeName, node.id, node.dataset?.key, node.getAttribute?.("href")].join(" ");

// Changes only what differs and moves nothing, so that focus, scroll positions and a selection survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const keys = new Set([...fresh.childNodes].map(keyOf));
  for (const child of [...old.childNodes]) if (!keys.has(keyOf(child))) child.remove();
  const ours = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    while (child.nodeType === Node.ELEMENT_NODE && ours[0]?.nodeType === Node.TEXT_NODE) ours.shift().remove();
    if (ours.length && keyOf(ours[0]) === keyOf(child)) patch(ours.shift(), child);
    else old.insertBefore(child, ours[0] ?? null);
  }
  ours.forEach((child) => child.remove());
}

function swapIn(page) {
  const focused = document.activeElement;
  const home = focused.closest("[data-live]");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh) continue;
    fresh.tabIndex = -1;
    patch(part, fresh);
  }
  if (!focused.isConnected) {
    const twin = [...home.querySelectorAll("a")].find((link) => link.href === focused.href);
    (twin ?? home).focus({ preventScroll: true });
  }
  document.title = page.title;
  refreshMs = refreshMsOf(page);
}

async function load() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(PAGE_TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  // The session ended or the thing is gone, and the server has a page that says so.
  if ([401, 404].includes(answer.status)) return location.reload();
  if (!answer.ok) {
    const cause = page.getElementById("failure")?.textContent ?? `status ${answer.status}`;
    return showStale("Out of date", `This page cannot be refreshed: ${cause}.`);
  }
  // A link that moves between press and release would swallow the click.
  if (pressed) return void (wanted = true);
  swapIn(page);
  current = new Date();
  showStale();
  follow();
}

async function refresh() {
  wanted = fetching;
  if (fetching) return;
  fetching = true;
  await load().catch(({ name }) => {
    if (name === "TimeoutError") showStale("Out of date", "This page takes too long to refresh.");
    else showNoAnswer();
  });
  await new Promise((resolve) => setTimeout(resolve, PACE_MS));
  fetching = false;
  clearTimeout(timer);
  if (isWatched()) timer = setTimeout(refresh, wanted ? 0 : stream ? refreshMs : RETRY_MS);
}

// An agent that hangs keeps its connections open, so the stream alone would not tell.
async function pulse() {
  if (isWatched()) {
    const answer = await fetch("/healthz", { signal: AbortSignal.timeout(PULSE_TIMEOUT_MS) }).catch(showNoAnswer);
    if (answer && document.body.classList.contains("stale")) refresh();
  }
  setTimeout(pulse, PULSE_MS);
}

function unfollow() {
  stream?.close();
  stream = null;
  clearTimeout(timer);
  if (isWatched()) timer = setTimeout(refresh, RETRY_MS / 3);
}

function follow() {
  if (stream || document.hidden) return;
  stream = new EventSource("/v1/events");
  stream.addEventListener("status", refresh);
  stream.addEventListener("history", refresh);
  stream.addEventListener("error", unfollow);
}

if (refreshMs) {
  // A browser allows few connections to one host, so a tab that is out of sight gives its stream up, and polls.
  const adapt = () => (document.hidden ? unfollow() : follow());
  document.addEventListener("visibilitychange", adapt);
  document.addEventListener("freeze", () => showStale("Not watching", "The browser put this tab to sleep."));
  for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
    document.addEventListener(type, () => (pressed = type === "pointerdown"));
  }
  adapt();
  setTimeout(pulse, PULSE_MS);
}

// After Back, the filters are to say what the list was filtered by, and not what was typed in order to leave it.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector(".filters")?.reset());

document.documentElement.classList.toggle("can-copy", Boolean(navigator.clipboard));
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

document.addEventListener("submit", ({ target, submitter }) => {
  if (!target.matches("[data-slow]") || !submitter) return;
  const label = submitter.textContent;
  Object.assign(submitter, { textContent: "Working…", disabled: true });
  addEventListener("pageshow", () => Object.assign(submitter, { textContent: label, disabled: false }), { once: true });
});
