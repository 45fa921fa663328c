// Adds to pages that work without it: local times, `/` to search, confirmations, and refreshing.
// An element with an id and data-live="MILLISECONDS" follows its twin in a fresh copy of the page.
"use strict";

const PATIENCE = 15000;
const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const formats = {
  clock: new Intl.DateTimeFormat(undefined, clock),
  thisYear: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...clock }),
  otherYear: new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...clock }),
  whole: new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" }),
};

function localize(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const at = new Date(time.dateTime);
    const year = at.getFullYear() === new Date().getFullYear() ? "thisYear" : "otherYear";
    time.textContent = formats[time.classList.contains("clock") ? "clock" : year].format(at);
    time.title = formats.whole.format(at);
  }
}

// Changes only what differs, so that focus, scroll, open details and typed values stay.
function morph(old, fresh) {
    if (old.isEqualNode(fresh) || isSelected(old)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const ids = new Set([...fresh.children].map((child) => child.id));
  const named = new Map([...old.children].map((child) => [child.id, child]));
  for (const [id, child] of named) if (id && !ids.has(id)) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? named.get(child.id) : !next?.id && next;
    if (twin?.nodeName !== child.nodeName) {
      old.insertBefore(child, next);
      continue;
    }
    next = removeUntil(next, twin);
    if (next === twin) next = twin.nextSibling;
    else old.insertBefore(twin, next);
    morph(twin, child);
  }
  while (next) next = removed(next);
}

// The smallest node that holds the selection is left as it is.
function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).commonAncestorContainer === node && !node.dataset?.live;
}

// Stops at a node with an id, whose own turn is still to come.
function removeUntil(node, wanted) {
  while (node && node !== wanted && !node.id) node = removed(node);
  return node;
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

const liveParts = () => [...document.querySelectorAll("[data-live]")];
const say = (text) => {
  const banner = document.getElementById("offline");
  if (banner.textContent !== text) banner.textContent = text;
};

async function refresh() {
  const headers = { "phaseline-refresh": "1" };
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(PATIENCE) });
  if (response.redirected) return say("You are signed out, so this page is no longer updated. Reload it to sign in.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status >= 500) {
    // A coordinator says what it lacks, such as its state database. A proxy does not.
    const problem = page.getElementById("problem");
    if (!problem) throw new Error(response.statusText);
    return say(`${problem.textContent} This page may be out of date. Trying again…`);
  }
  if (!response.ok) return say("This page can no longer be updated. Reload it to see why.");
  localize(page);
  say("");
  document.title = page.title;
    for (const part of liveParts()) {

    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
}

async function follow() {
  let cost = 0;
  for (let parts = liveParts(); parts.length; parts = liveParts()) {
    // A heavy page is asked for less often.
    const pause = Math.max(Math.min(...parts.map((part) => Number(part.dataset.live) || 2000)), Math.min(cost * 4, PATIENCE));
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    const start = performance.now();
    await refresh().catch(() => say("The coordinator cannot be reached, so this page may be out of date. Trying again…"));
    cost = performance.now() - start;
  }
}

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
  search.select();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (!question) return;
  // Without this script, the field has the server ask.
  if (confirm(question)) event.target.elements.ask?.remove();
  else event.preventDefault();
});

localize(document);
follow();
