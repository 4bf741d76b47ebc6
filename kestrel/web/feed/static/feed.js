// The pages are complete without this. It adds the theme switch and keeps the newest page current.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);

function rememberedTheme(theme) {
  try {
    return theme ? localStorage.setItem("theme", theme) : localStorage.getItem("theme");
  } catch {
    return null; // Storage may be forbidden; the choice then lasts for this page.
  }
}

function offerThemes() {
  byId("theme").hidden = false;
  byId("theme").onclick = () => {
    root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
    rememberedTheme(root.dataset.theme);
  };
}

function showAddress() {
  const place = document.querySelector("[data-address]");
  if (location.protocol !== "file:") place.textContent = new URL(place.dataset.address, location);
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".filters [open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}

// The server draws every decision, so no text from a record is ever made into markup here.
async function redraw() {
  const reply = await fetch(location.href);
  if (!reply.ok) throw new Error(`the feed answered ${reply.status}`);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const decision of page.querySelectorAll(".decision")) {
    decision.classList.toggle("fresh", !byId(decision.id));
  }
  for (const part of page.querySelectorAll("[data-live]")) byId(part.id)?.replaceWith(part);
  showAddress();
}

function follow() {
  let behind = false;
  let events = null;
  const connect = () => {
    events = new EventSource(byId("decisions").dataset.events);
    events.onmessage = () => (behind = true);
  };
  const tick = async () => {
    // A browser allows a site six connections, so a hidden tab gives its own up.
    if (document.hidden) events.close();
    else if (events.readyState === EventSource.CLOSED) connect();
    const reading = byId("decisions").getBoundingClientRect().top < -200;
    const busy =
      document.querySelector(".filters [open], [data-live] :focus-visible") ||
      !getSelection().isCollapsed;
    byId("news").hidden = !(behind && reading);
    if (behind && !reading && !busy) {
      behind = false;
      await redraw().catch(() => (behind = true));
    }
    setTimeout(tick, events.readyState === EventSource.OPEN || document.hidden ? 500 : 3000);
  };
  byId("news").onclick = () => byId("decisions").scrollIntoView();
  connect();
  setTimeout(tick, 500);
}

const theme = rememberedTheme();
if (theme) root.dataset.theme = theme;

addEventListener("DOMContentLoaded", () => {
  offerThemes();
  showAddress();
  addEventListener("click", (event) => closeMenus(event.target));
  addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
  if (byId("decisions")?.dataset.events) follow();
});
