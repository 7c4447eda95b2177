// The page of one app or one lease.

/** @import { App, Inspection, Lease } from "../types.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { deadline } from "./format.js";
import { copiesCard, dependenciesCard, peakMemory } from "./job.js";
import { filters, isOn, nothing, pager, toggle, wanted } from "./lists.js";
import { logCard } from "./logs.js";
import { route } from "./route.js";
import { card, empty, facts, linkTo, name } from "./widgets.js";
import { aboutApp, aboutLease, leaseTable, tryOf, waitTable } from "./work.js";

/** @param {string} [message] */
const said = (message) => message && h("p", { class: "said" }, message);

/** @param {string} id @param {string} label */
const killButton = (id, label) => h("button", { class: "danger", "data-kill": id }, label);

/** @param {string} id @param {Lease} lease @param {Inspection} inspection */
const leasePage = (id, lease, { why: { app }, mayKill, mayReadLogs }) => [
  card(`Lease ${id}`, mayKill && killButton(id, "Kill lease"), facts(lease, {
    App: () => linkTo(app.id, app.name),
    Runs: tryOf,
    Alias: (l) => l.alias,
    ...aboutLease,
    "Peak memory": peakMemory,
    Lives: (l) => !l.ending && l.expiresAt && deadline(l.expiresAt),
    GPUs: (l) => l.devices?.join(", "),
    Ports: (l) => l.ports?.join(", "),
  }), said(lease.ending?.message)),
  mayReadLogs ? logCard(lease) : card("Output", undefined, empty("Only the owner and administrators may read it.")),
];

/** @param {App} app @param {boolean} mayListCopies */
async function leasesCard(app, mayListCopies) {
  const ended = isOn("ended") || !app.leases || Boolean(app.job);
  const { leases, next } = await call("Manager/ListLeases", { app: app.id, page: wanted().page, ended });
  const tools = filters("", mayListCopies && toggle("tries", "Every try"), Boolean(app.leases) && !app.job && toggle("ended", "Ended too"));
  return card("Leases", tools, leaseTable(leases, nothing("leases")), pager(next));
}

/** @param {string} id @param {Inspection} inspection */
async function appPage(id, inspection) {
  const { why: { app }, mayKill, mayReadLogs } = inspection;
  // A copy's line can be as private as its output.
  const mayListCopies = Boolean(app.job && mayReadLogs);
  return [
    card(`${app.job ? "Job" : "App"} ${id}`, mayKill && killButton(id, app.job ? "Kill job" : "Kill app"),
      facts(app, { Name: (a) => a.name && name(a.name), Alias: (a) => a.alias, ...aboutApp }), said(app.outcome?.diagnostics ?? app.message)),
    app.outcome?.stderrTail && card("Standard error", undefined,
      h("div", { class: "log", tabindex: 0, role: "region", "aria-label": "Standard error" }, h("pre", {}, app.outcome.stderrTail))),
    app.waiting && card("Waiting", undefined, waitTable([app])),
    dependenciesCard(app),
    await (mayListCopies && !isOn("tries") ? copiesCard(inspection) : leasesCard(app, mayListCopies)),
  ];
}

export async function inspect() {
  const id = route().params.get("id") ?? "";
  const inspection = await call("Dashboard/Why", { id });
  const { lease } = inspection.why;
  return lease ? leasePage(id, lease, inspection) : appPage(id, inspection);
}
