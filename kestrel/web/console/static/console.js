// The console works without scripts. This one keeps a page fresh, signs in from a link, and
// finds the way back to a session.

// A part that is being filled in stays as it is, but for the live parts within it.
function redraw(scope, fresh) {
  for (const part of scope.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!part.isConnected || next?.isEqualNode(part)) continue;
    const typing = [...part.querySelectorAll("input:not([type=hidden]), select")].some(
      (field) => field === document.activeElement || field.value !== firstValue(field),
    );
    if (!next) part.remove();
    else if (typing) addNew(part, next);
    else part.replaceWith(document.importNode(next, true));
  }
}

const firstValue = (field) => field.querySelector("[selected]")?.value ?? "";

// A link or a button is told by what it does, so that the focus never moves to another command.
const purpose = (control) =>
  `${control.getAttribute("href") ?? control.textContent} ${control.form ? new URLSearchParams(new FormData(control.form)) : ""}`;

function keepingFocus(change) {
  const focused = document.activeElement;
  const within = focused.closest("[data-live]")?.id;
  change();
  if (focused.isConnected) return;
  const controls = [...(byId(within)?.querySelectorAll("a, button") ?? [])];
  controls.find((control) => purpose(control) === purpose(focused))?.focus({ preventScroll: true });
}

function addNew(part, next) {
  for (const child of next.querySelectorAll(":scope > [data-live]")) {
    if (!byId(child.id)) part.append(document.importNode(child, true));
  }
}

async function keepFresh() {
  const main = byId("main");
  const down = document.querySelector("[data-state=down]");
  while (Number(main.dataset.every)) {
    await new Promise((wake) => {
      setTimeout(wake, main.dataset.every);
      document.onvisibilitychange = wake;
    });
    if (document.hidden) continue;
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
      if (!reply.ok) return location.reload();
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      keepingFocus(() => redraw(main, fresh));
      document.title = fresh.title;
      main.dataset.every = fresh.getElementById("main").dataset.every;
      down.hidden = true;
    } catch {
      down.hidden = false;
    }
  }
}

// A link has its token after the #, which no browser sends to a server.
function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token"), form = byId("sign-in");
  if (token) history.replaceState(null, "", location.pathname + location.search);
  if (!(token && form)) return false;
  form.token.value = token;
  form.submit();
  return true;
}

// A link that differs from the open page only after the # loads nothing.
addEventListener("hashchange", signInFromLink);

addEventListener("DOMContentLoaded", () => {
  if (signInFromLink()) return;
  // Unlike a cookie, this storage is one port's alone.
  const form = byId("sign-in"), area = recall("area");
  if (form && area && !location.pathname.startsWith(area) && !document.querySelector("[role=alert]")) {
    location.replace(area + form.elements.next.value + location.hash);
  } else if (byId("main")) {
    remember("area", new URL(document.baseURI).pathname);
    byId("sign-out").onsubmit = () => void remember("area", null);
    keepFresh();
  }
});
