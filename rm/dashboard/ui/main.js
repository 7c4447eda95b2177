// Draws the view that the address names, again and again.

/** @import { Timeline } from "../types.js" */
/** @import { Content } from "./dom.js" */
import { listenForActions } from "./actions.js";
import { call, codeOf, isSignedIn, messageOf } from "./api.js";
import { chosenSpan } from "./chart.js";
import { flex, nodes, pools } from "./cluster.js";
import { byId, h, patch } from "./dom.js";
import { setClock } from "./format.js";
import { markFailing, markFresh } from "./freshness.js";
import { inspect } from "./inspect.js";
import { listenForKeys } from "./keys.js";
import { changesOf, showFilters } from "./lists.js";
import { overview } from "./overview.js";
import { queues } from "./queues.js";
import { href, hrefWith, route } from "./route.js";
import { noteNavigation, scrollAfterDrawing } from "./scroll.js";
import { signIn, signOut } from "./signin.js";
import { empty, problem } from "./widgets.js";
import { apps, leases, waiting } from "./work.js";

const refreshMs = 2000;
const typingMs = 200;
/** How long the last view may stay on the screen under the next one's address. */
const lingerMs = 500;

/** @type {Record<string, (timeline: Timeline) => Promise<Content>>} */
const views = {
  overview, queues, nodes, apps: ({ status }) => apps(status), leases, waiting: () => waiting(), pools, flex: ({ status }) => flex(status), inspect,
};
const tabs = Object.keys(views).filter((view) => view !== "inspect");

/** With these the manager has answered, and what it has said is that there is nothing to show. */
const finalCodes = ["not_found", "invalid_argument", "permission_denied", "failed_precondition"];

/** @param {string} word */
const capital = (word) => word[0].toUpperCase() + word.slice(1);

let timer = 0;
/** Rises with each refresh, so that a slow answer cannot paint over a later one. */
let turn = 0;
/** The view, and the app or lease, that is on the screen. */
let shown = "";

/** @param {Content} content */
function drawInstead(content) {
  shown = "";
  patch(byId("view"), h("div", {}, content));
}

/** @param {string} page @param {Content} content */
function draw(page, content) {
  const isNew = page !== shown;
  shown = page;
  patch(byId("view"), h("div", {}, h("div", { "data-key": page }, content)));
  byId("problem").replaceChildren();
  scrollAfterDrawing(isNew);
  if (isNew && document.activeElement === document.body) byId("view").focus({ preventScroll: true });
}

/** @param {string} view @param {Timeline} timeline */
async function contentOf(view, timeline) {
  try {
    return await views[view](timeline);
  } catch (error) {
    if (!finalCodes.includes(codeOf(error))) throw error;
    return problem(messageOf(error));
  }
}

async function refresh() {
  clearTimeout(timer);
  if (!isSignedIn()) return;
  const [mine, began] = [++turn, Date.now()];
  const { view: named, params } = route();
  const view = Object.hasOwn(views, named) ? named : "overview";
  const page = `${view} ${params.get("id")}`;
  document.title = `${capital(view)} · Sluice`;
  document.body.className = "in";
  patch(byId("tabs"), h("nav", {}, tabs.map((tab) => h("a", { href: href(tab), "aria-current": tab === view && "page" }, capital(tab)))));
  timer = setTimeout(() => page !== shown && drawInstead(empty("Waiting for the manager…")), lingerMs);
  try {
    const timeline = await call("Dashboard/Status", { span: chosenSpan() });
    setClock(timeline.now);
    const content = await contentOf(view, timeline);
    if (mine !== turn) return;
    draw(page, content);
    markFresh(timeline.status, began);
  } catch (error) {
    if (mine !== turn) return;
    if (codeOf(error) === "unauthenticated") return signOut(messageOf(error));
    markFailing();
    if (page !== shown) drawInstead(undefined);
    patch(byId("problem"), h("div", {}, problem(messageOf(error))));
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, refreshMs);
}

function stopRefreshing() {
  clearTimeout(timer);
  turn++;
}

function navigate() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", href("overview"));
  noteNavigation();
  if (token !== null) return signIn(token);
  if (!isSignedIn()) return signOut();
  showFilters();
  refresh();
}

/** @param {string} theme */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("sluice-theme", theme);
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("signedin", refresh);
addEventListener("signedout", () => {
  stopRefreshing();
  drawInstead(undefined);
  byId("problem").replaceChildren();
});

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.dataset.param) return;
  history.replaceState(history.state, "", hrefWith(changesOf(target)));
  stopRefreshing();
  timer = setTimeout(refresh, typingMs);
});

byId("theme").addEventListener("click", () => {
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme((document.documentElement.dataset.theme || (dark ? "dark" : "light")) === "dark" ? "light" : "dark");
});

listenForActions(refresh);
listenForKeys(tabs);
setTheme(localStorage.getItem("sluice-theme") ?? "");
navigate();
