// Brings a page up to date in place. Nothing that the reader does stops that.

import { drawCharts } from "./charts.js";
import { patchChildren } from "./patch.js";
import { settle } from "./presses.js";

const RETRY_S = 5;
const PATIENCE_MS = 150_000;
const main = document.querySelector("main");
const notice = document.getElementById("notice");
let shownAt = new Date();
let latest = 0;
let timer;

function merge(page) {
  const fresh = page.querySelector("main");
  for (const added of patchChildren(main, fresh)) {
    settle(added);
    drawCharts(added);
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

export async function refresh() {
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
  if (reply?.status === 429) {
    warn("The lab is getting too many requests from you or with your token, and will be asked again.");
    schedule(Math.max(RETRY_S, Number(reply.headers.get("Retry-After"))));
  } else if (!reply || reply.status >= 500 || !page.querySelector("main")) {
    warn("The lab is not answering, and is being tried again. Check that its server runs.");
    schedule(RETRY_S);
  } else if (reply.redirected && new URL(reply.url).pathname === "/sign-in") {
    warn("You are not signed in.", { href: reply.url, textContent: "Sign in" });
  } else {
    notice.textContent = "";
    shownAt = new Date();
    merge(page);
    schedule();
  }
}

export function steer(url) {
  if (new URL(url, location.href).href !== location.href) history.pushState(null, "", url);
  steered = location.search;
  return refresh();
}

let steered = location.search;
addEventListener("popstate", () => location.search !== steered && location.reload());
// A page that comes back from the browser's memory is as old as when it was left.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && (Number(main.dataset.live) || notice.textContent)) refresh();
});
schedule();
