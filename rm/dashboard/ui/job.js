// The parts of a job's page: its copies, and the jobs that it starts after.

/** @import { App, Copy, Inspection, Lease } from "../types.js" */
import { bytesOf, call } from "./api.js";
import { h } from "./dom.js";
import { count, deadline, elapsed, limit } from "./format.js";
import { filters, nothing, pager, toggle, wanted } from "./lists.js";
import { aside, badge, card, linkTo, name, table } from "./widgets.js";
import { filterLink } from "./work.js";

/** It is known once the lease has ended, if its node measured it. @param {Lease} [lease] */
export function peakMemory(lease) {
  const consumed = lease?.ending?.consumed;
  return consumed && `${limit({ mem: consumed.peakMemMib ?? "0" })} of ${limit({ mem: lease.size?.memMib ?? "0" })}`;
}

/** @param {App} app */
export const dependenciesCard = ({ job }) => job?.after && card("Starts after", undefined, table(job.after, (d) => `${d.app} ${d.any}`, {
  Job: (d) => linkTo(d.app),
  Needs: (d) => (d.any ? "any ending" : "success"),
  State: (d) => badge(d.state),
}, ""));

/** @param {Inspection} inspection */
function retryAll({ why: { app: { id, job, endedAt } }, mayRetry, gang }) {
  const left = (job?.copies ?? 0) - (job?.succeeded ?? 0);
  if (!endedAt || left === 0) return undefined;
  // Only the client that ran an attached job has its command.
  if (job?.attached) return aside("To retry, use ", h("code", {}, `sluice retry ${id}`), " where the job was run.");
  return mayRetry && h("button", { class: "primary", "data-retry": id }, gang ? "Retry the gang" : `Retry ${count(left)} ${left === 1 ? "copy" : "copies"}`);
}

/** @param {Copy} copy @param {App} app */
function stateOf({ state, lease }, app) {
  if (state === "RUNNING" && lease?.preemptAt) return [badge("UNDER_NOTICE"), aside(deadline(lease.preemptAt))];
  const notes = [
    state !== "SUCCEEDED" && lease?.ending?.message,
    state === "WAITING" && !app.waiting && "not yet asked for, as when --parallel holds it back",
  ];
  return [badge(state), notes.map((note) => note && h("small", { class: "reason" }, note))];
}

/** @param {Inspection} inspection */
export async function copiesCard(inspection) {
  const { why: { app }, mayRetry, gang } = inspection;
  const { copies = [], next } = await call("Dashboard/ListCopies", { ...wanted(), app: app.id });
  /** @param {Copy} c */
  const retry = ({ index = 0, state }) =>
    mayRetry && !gang && state === "FAILED" && h("button", { "data-retry": app.id, "data-copy": index, "aria-label": `Retry copy ${index}` }, "Retry");
  return card("Copies", [retryAll(inspection), filters("index, line, state or host", toggle("tries", "Every try"))],
    table(copies, (c) => String(c.index), {
      Index: ({ index = 0, lease }) => (lease ? linkTo(lease.id, String(index)) : String(index)),
      ...(copies.some((c) => c.line) && { Line: (c) => name(new TextDecoder().decode(bytesOf(c.line))) }),
      State: (c) => stateOf(c, app),
      Tries: ({ lease }) => count(lease ? (lease.attempt?.try ?? 0) + 1 : 0),
      Time: ({ lease }) => elapsed(lease?.grantedAt, lease?.ending?.at),
      "Peak memory": ({ lease }) => peakMemory(lease) ?? "–",
      Host: ({ lease }) => lease && filterLink("nodes", "host", lease.host),
      "Latest try": (c) => h("span", { class: "tools" }, c.lease && linkTo(c.lease.id, "Output"), retry(c)),
    }, nothing("copies")),
    pager(next));
}
