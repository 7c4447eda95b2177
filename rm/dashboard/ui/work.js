// The lists of what users run: apps, leases and the asks that wait.

/** @import { App, Lease, Status } from "../types.js" */
/** @import { Content } from "./dom.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, deadline, elapsed, size } from "./format.js";
import { exactFiltersSet, filters, isOn, nothing, pager, toggle, wanted } from "./lists.js";
import { href, hrefWith } from "./route.js";
import { aside, badge, card, linkTo, name, table } from "./widgets.js";

/** @param {string} view @param {string} filter @param {string} [value] */
export const filterLink = (view, filter, value = "") => h("a", { href: href(view, { [filter]: value }) }, name(value));

/** @type {Record<string, (app: App) => Content>} */
export const aboutApp = {
  State: ({ state, job }) => [badge(state),
    job && aside(`${count(job.succeeded)} of ${count(job.copies)} succeeded`, Boolean(job.failed) && `, ${count(job.failed)} failed`)],
  User: (a) => filterLink("apps", "user", a.user),
  Queue: (a) => filterLink("apps", "queue", a.queue),
  Leases: (a) => count(a.leases),
  Leased: (a) => size(a.leased),
  Time: (a) => elapsed(a.startedAt, a.endedAt),
};

/** The manager's search knows these states too. @param {Lease} lease */
function stateOf({ ending, preemptAt }) {
  if (!ending) return [badge(preemptAt ? "UNDER_NOTICE" : "RUNNING"), preemptAt && aside(deadline(preemptAt))];
  const { cause, exitCode } = ending;
  return [badge(cause === "EXITED" && exitCode ? "FAILED" : cause), Boolean(exitCode) && aside(`status ${exitCode}`)];
}

/** The numbers in a lease's id count asks and grants, and say nothing of this. @param {Lease} lease */
export const tryOf = ({ attempt }) => attempt && `copy ${attempt.copy ?? 0}, try ${(attempt.try ?? 0) + 1}`;

/** @type {Record<string, (lease: Lease) => Content>} */
export const aboutLease = {
  State: stateOf,
  User: (l) => name(l.user),
  Queue: (l) => name(l.queue),
  Host: (l) => filterLink("nodes", "host", l.host),
  Size: (l) => size(l.size),
  Time: (l) => elapsed(l.grantedAt, l.ending?.at),
};

/** @param {Lease[] | undefined} rows @param {Content} ifEmpty */
export const leaseTable = (rows, ifEmpty) =>
  table(rows, (l) => l.id, { Lease: (l) => [linkTo(l.id), [l.alias, tryOf(l)].map((text) => text && aside(text))], ...aboutLease }, ifEmpty);

/** @param {App[]} list @param {string} ifEmpty */
export function waitTable(list = [], ifEmpty = "Nothing waits.") {
  const rows = list.flatMap((app) => (app.waiting ?? []).map((ask) => ({ app, ...ask })));
  return table(rows, (w) => `${w.app.id} ${w.ask} ${w.grows}`, {
    App: ({ app }) => [linkTo(app.id, app.name), aside(name(app.queue))],
    "Waits for": (w) => h("span", { class: "whole" }, w.grows ? `${size(w.size)} more` : `${count(w.missing)} × ${size(w.size)}`),
    Since: (w) => elapsed(w.since),
    Cause: (w) => badge(w.cause),
    Why: (w) => h("div", { class: "prose" }, w.reason, w.help && aside(`What would help: ${w.help}`),
      (w.ahead ?? []).map((r) => aside("Ahead: ", name(r.name), `, with ${size(r.holding)} of a share of ${size(r.fairShare)}`))),
  }, ifEmpty);
}

/** @param {Status} status */
export async function apps({ user }) {
  // A link to a queue or a user is to all of its apps.
  const isFiltered = exactFiltersSet().length > 0;
  const mine = !isFiltered && isOn("mine", true);
  const { apps: rows, next } = await call("Dashboard/ListApps", { ...wanted(), ...(mine && { user }), ended: isOn("ended", true), newestFirst: true });
  return card("Apps", filters("name, id, user, queue or state", !isFiltered && toggle("mine", "Only mine", true), toggle("ended", "Ended too", true)),
    table(rows, (a) => a.id, {
      App: (a) => [linkTo(a.id, a.name), a.name && aside(a.id)],
      ...aboutApp,
      Waiting: (a) => a.waiting && badge(a.waiting[0].cause),
    }, mine ? [nothing("apps of yours"), h("a", { href: hrefWith({ mine: "0", after: "" }) }, "Show everyone's")] : nothing("apps")),
    pager(next));
}

export async function leases() {
  const ended = isOn("ended");
  const { leases: rows, next } = await call("Dashboard/ListLeases", { ...wanted(), ended });
  const withEnded = h("a", { href: hrefWith({ ended: "1", after: "" }) }, "Include those that have ended");
  return card("Leases", filters("id, app, user, queue, host or state", toggle("ended", "Ended too")),
    leaseTable(rows, ended ? nothing("leases") : [nothing("live leases"), withEnded]), pager(next));
}

/** @param {number} [first] If set, only this many apps are shown. */
export async function waiting(first) {
  const { apps: list, next } = await call("Dashboard/ListApps", { ...(first ? { page: { size: first } } : wanted()), waiting: true });
  return card("Waiting", !first && filters("app, user, queue or cause"), waitTable(list, wanted().text ? nothing("waiting apps") : undefined),
    first ? next && h("a", { class: "more", href: href("waiting") }, "All that waits") : pager(next));
}
