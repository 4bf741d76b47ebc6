// The pages are complete without scripts. This one adds the theme, ages and an export's language.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const siteAddress = (name = "") => new URL(root.dataset.root + name, location);

// Storage may be forbidden; a choice then lasts for this page.
function recall(name) {
  try {
    return localStorage.getItem(name);
  } catch {
    return null;
  }
}

function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(name);
    else localStorage.setItem(name, value);
    return true;
  } catch {
    return false;
  }
}

// A feed chooses by the request's headers. A static host cannot, so its pages do it themselves.
function chooseLanguage() {
  const version = (language) =>
    [...document.querySelectorAll("link[hreflang]")].find((link) => link.hreflang === language);
  const asked = new URLSearchParams(location.search).get("lang");
  if (version(asked)) remember("language", asked);
  // A link to a translation is left alone, unless the visitor has chosen otherwise.
  const browsers = root.lang === "en" ? navigator.languages.map((tag) => tag.split("-")[0]) : [];
  const wanted = [asked, recall("language"), ...browsers].map(version).find(Boolean);
  if (wanted && wanted.hreflang !== root.lang) {
    location.replace(wanted.href.split("?")[0] + location.search + location.hash);
  }
}

function offerThemes() {
  byId("theme").hidden = false;
  byId("theme").onclick = () => {
    root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
    remember("theme", root.dataset.theme);
  };
}

// What only the visitor's browser knows: the site's address, and how old a time is by now.
function complete(page) {
  const place = page.querySelector("[data-address]");
  if (place && location.protocol !== "file:") place.textContent = siteAddress();
  for (const time of page.querySelectorAll("[data-age]")) {
    const seconds = Math.max(0, (Date.now() - Date.parse(time.dateTime)) / 1000);
    const units = { year: 31557600, month: 2629800, day: 86400, hour: 3600 };
    const [unit, size] = Object.entries(units).find(([, size]) => seconds >= 2 * size) ?? ["minute", 60];
    const age = new Intl.RelativeTimeFormat(root.lang).format(-Math.floor(seconds / size), unit);
    if (time.textContent !== age) time.textContent = age;
  }
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".filters [open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}

if (recall("theme")) root.dataset.theme = recall("theme");
if ("static" in root.dataset) chooseLanguage();

addEventListener("DOMContentLoaded", () => {
  offerThemes();
  complete(document);
  setInterval(complete, 30_000, document);
  addEventListener("click", (event) => closeMenus(event.target));
  addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
});
