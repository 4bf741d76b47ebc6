// Keeps the newest page current, and says so when it cannot.
// The server draws every decision, so no text from a record is ever made into markup here.
"use strict";

const SILENCE = 40_000; // The feed sends a heartbeat every 15 seconds.
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

let heldBack = null;

// Only what differs is touched, so a selection, the focus and an open menu all stay as they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = findTwin(next, child);
    if (!twin) {
      old.insertBefore(child, next);
      continue;
    }
    while (next !== twin) next = drop(next);
    next = twin.nextSibling;
    patch(twin, child);
  }
  while (next) next = drop(next);
}

// A node without an id is never looked for beyond one that has one, which would then be dropped.
function findTwin(node, wanted) {
  for (; node && (wanted.id || !node.id); node = node.nextSibling) {
    if (node.nodeName === wanted.nodeName && node.id === wanted.id) return node;
    if (wanted.nodeType === Node.TEXT_NODE) break;
  }
  return null;
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

const isReading = () => byId("decisions")?.getBoundingClientRect().top < -200;

// New decisions wait while they would move what is being read. A withdrawal never waits.
function present(page) {
  const news = [...page.querySelectorAll(".decision")].filter((decision) => !byId(decision.id));
  const [had, has] = [document, page].map((each) => Number(each.getElementById("main").dataset.shown));
  heldBack = news.length && has > had && isReading() ? page : null;
  byId("news").hidden = !heldBack;
  if (heldBack) return;
  for (const decision of news) decision.classList.add("fresh");
  complete(page);
  document.title = page.title;
  for (const part of page.querySelectorAll("[data-live]")) patch(byId(part.id), part);
}

async function redraw() {
  const headers = { Accept: "text/html", "Page-Language": root.lang };
  const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(SILENCE) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!page.querySelector("#main[data-live]")) throw new Error(`the feed answered ${reply.status}`);
  present(page);
}

function showConnection(state) {
  for (const notice of byId("connection").children) notice.hidden = notice.dataset.state !== state;
}

// Returns when the stream ends, and whether there was one. EventSource would not notice silence.
async function listen() {
  const leave = new AbortController();
  let silence = setTimeout(() => leave.abort(), SILENCE);
  // A browser allows a site six connections, so a hidden tab gives its own up.
  document.addEventListener("visibilitychange", () => leave.abort(), { signal: leave.signal });
  try {
    const reply = await fetch(siteAddress("events"), { signal: leave.signal });
    if (!reply.ok) return false;
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    // The first thing sent is no heartbeat either, so whatever was missed meanwhile is drawn.
    for (let read; !(read = await reader.read()).done; ) {
      clearTimeout(silence);
      silence = setTimeout(() => leave.abort(), SILENCE);
      if (!/^:.*\s*$/.test(read.value)) await redraw();
      showConnection(null);
    }
    return true;
  } finally {
    clearTimeout(silence);
    leave.abort();
  }
}

async function follow() {
  while (["follows", "paused"].some((mark) => mark in byId("main").dataset)) {
    await sleep(200);
    if (document.hidden) continue;
    try {
      const streamed = await listen();
      await redraw();
      const slow = !streamed && !("paused" in byId("main").dataset);
      showConnection(slow ? "slow" : null);
      await sleep(slow ? 30_000 : streamed ? 0 : 3000);
    } catch {
      if (document.hidden) continue;
      showConnection("down");
      await sleep(2000);
    }
  }
}

byId("news").onclick = () => byId("decisions").scrollIntoView();
addEventListener("scroll", () => heldBack && !isReading() && present(heldBack));
follow();
