// Brings a page up to date in place. Only the panels that the server now sends differently change.

import { drawCharts, dropCharts } from "./charts.js";

const RETRY_S = 5;
const PATIENCE_MS = 150_000;
const main = document.querySelector("main");
const notice = document.getElementById("notice");
const served = new WeakMap([...main.children].map((panel) => [panel, panel.outerHTML]));
let shownAt = new Date();
let latest = 0;
let timer;

// It holds something of the reader's: a selection, text being typed, or a secret shown once.
function inUse(panel) {
  const selection = getSelection();
  return (!selection.isCollapsed && panel.contains(selection.anchorNode))
    || panel.querySelector("[data-held]");
}

function replace(old, fresh) {
  const kind = document.activeElement.tagName;
  const focused = [...old.querySelectorAll(kind)].indexOf(document.activeElement);
  const scrolled = [...old.querySelectorAll(".sheet")].map((sheet) => sheet.scrollLeft);
  dropCharts(old);
  old.replaceWith(fresh);
  fresh.querySelectorAll(kind)[focused]?.focus({ preventScroll: true });
  fresh.querySelectorAll(".sheet").forEach((sheet, n) => { sheet.scrollLeft = scrolled[n] ?? 0; });
}

function merge(page, kept) {
  const fresh = page.querySelector("main");
  const panels = [...fresh.children];
  const ids = new Set(panels.map((panel) => panel.id));
  for (const old of [...main.children].filter((panel) => !ids.has(panel.id))) {
    dropCharts(old);
    old.remove();
  }
  let previous = null;
  for (const panel of panels) {
    const old = document.getElementById(panel.id);
    if (old && (served.get(old) === panel.outerHTML || old.contains(kept) || inUse(old))) {
      previous = old;
      continue;
    }
    served.set(panel, panel.outerHTML);
    if (old) replace(old, panel);
    else if (previous) previous.after(panel);
    else main.prepend(panel);
    drawCharts(panel);
    previous = panel;
  }
  main.dataset.live = fresh.dataset.live;
  document.title = page.title;
}

function warn(text, link) {
  const time = shownAt.toISOString().slice(11, 19);
  notice.textContent = `${text} This page is as it was at ${time} UTC. `;
  if (link) notice.append(Object.assign(document.createElement("a"), link));
}

function schedule(seconds = Number(main.dataset.live)) {
  clearTimeout(timer);
  if (seconds && !document.hidden) timer = setTimeout(refresh, seconds * 1000);
}

// `kept` is an element whose panel stays as it is.
export async function refresh(kept = null) {
  const mine = ++latest;
  clearTimeout(timer);
  let reply, page;
  try {
    const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) };
    reply = await fetch(location.href, options);
    page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    reply = null;
  }
  if (mine !== latest) return;
  if (!reply || reply.status >= 500 || !page.querySelector("main")) {
    warn("The lab is not answering, and is being tried again. Check that its server runs.");
    schedule(RETRY_S);
  } else if (reply.redirected && new URL(reply.url).pathname === "/sign-in") {
    warn("You are not signed in.", { href: reply.url, textContent: "Sign in" });
  } else {
    notice.textContent = "";
    shownAt = new Date();
    merge(page, kept);
    schedule();
  }
}

export function steer(url, kept = null) {
  if (new URL(url, location.href).href !== location.href) history.pushState(null, "", url);
  steered = location.search;
  return refresh(kept);
}

let steered = location.search;
addEventListener("popstate", () => location.search !== steered && location.reload());
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && (Number(main.dataset.live) || notice.textContent)) refresh();
});
schedule();
