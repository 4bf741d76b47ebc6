// The console works without scripts. This one keeps a page fresh, and signs in from a link.

// A part that is being filled in stays as it is, but for the live parts within it.
function redraw(scope, fresh) {
  for (const part of scope.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!part.isConnected || next?.isEqualNode(part)) continue;
    const typing = [...part.querySelectorAll("input:not([type=hidden])")].some(
      (input) => input.value || input === document.activeElement,
    );
    if (!next) part.remove();
    else if (typing) addNew(part, next);
    else part.replaceWith(document.importNode(next, true));
  }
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
      redraw(main, fresh);
      document.title = fresh.title;
      main.dataset.every = fresh.getElementById("main").dataset.every;
      down.hidden = true;
    } catch {
      down.hidden = false;
    }
  }
}

// A link has its token after the #, which no browser sends to a server.
addEventListener("DOMContentLoaded", () => {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  if (token && byId("sign-in")) {
    byId("sign-in").token.value = token;
    byId("sign-in").submit();
  }
  if (byId("main")) keepFresh();
});
