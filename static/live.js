// Keeps a page current. The server does all the rendering: on news from the event stream, the page is fetched again
// and those of its `data-live` parts that differ are swapped in.
"use strict";

const PACE_MS = 300;
const RETRY_MS = 3000;
const TIMEOUT_MS = 60000;

const refreshMs = Number(document.querySelector("main").dataset.refresh) * 1000;
let stream = null;
let timer = null;
let fetching = false;
let wanted = false;
let pressed = false;
let current = new Date();

function showConnection(connected) {
  const banner = document.getElementById("offline");
  if (!connected && banner.hidden) {
    banner.textContent = `The agent does not answer. This is how things stood at ${current.toLocaleTimeString()}.`;
  }
  banner.hidden = connected;
  document.getElementById("live").hidden = !connected;
  document.body.classList.toggle("stale", !connected);
}

// Changes only what differs, so that focus, scroll positions and a selection elsewhere in the part survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const alike = old.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(fresh.cloneNode());
  const [ours, theirs] = [[...old.childNodes], [...fresh.childNodes]];
  if (alike && ours.length === theirs.length) {
    ours.forEach((child, index) => patch(child, theirs[index]));
  } else {
    old.replaceWith(fresh);
  }
}

function swapIn(page) {
  const focused = document.activeElement;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) patch(part, fresh);
  }
  if (!focused.isConnected && focused.href) {
    [...document.links].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  document.title = page.title;
}

async function refresh() {
  wanted = fetching;
  if (fetching) return;
  fetching = true;
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    // The session ended or the thing is gone, and the server has a page that says so.
    if ([401, 404].includes(answer.status)) return location.reload();
    // A link that is replaced between press and release would swallow the click.
    if (pressed) wanted = true;
    else if (answer.ok) swapIn(page);
    if (answer.ok) current = new Date();
    showConnection(answer.ok);
    if (answer.ok) follow();
  } catch {
    showConnection(false);
  }
  await new Promise((resolve) => setTimeout(resolve, PACE_MS));
  fetching = false;
  clearTimeout(timer);
  if (document.hidden) return;
  timer = setTimeout(refresh, wanted ? 0 : stream ? refreshMs : RETRY_MS);
}

function unfollow() {
  stream?.close();
  stream = null;
}

function follow() {
  if (stream || document.hidden) return;
  stream = new EventSource("/v1/events");
  stream.addEventListener("status", refresh);
  stream.addEventListener("history", refresh);
  stream.addEventListener("error", () => {
    unfollow();
    clearTimeout(timer);
    timer = setTimeout(refresh, RETRY_MS / 3);
  });
}

if (refreshMs) {
  // A browser allows few connections to one host, so a tab that is out of sight gives its own up.
  document.addEventListener("visibilitychange", () => (document.hidden ? unfollow() : follow()));
  for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
    document.addEventListener(type, () => (pressed = type === "pointerdown"));
  }
  follow();
}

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
