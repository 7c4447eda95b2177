/** @import { Queue, Resources } from "../types.js" */
/** @import { Dimension } from "./format.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, dimensionsOf, limit, size } from "./format.js";
import { filters, nothing, pageOf, pager, wanted } from "./lists.js";
import { href } from "./route.js";
import { aside, badge, card, legend, meter, name, notice, problem, table } from "./widgets.js";

const key = () => legend({ leased: "Leased", wanted: "Waited for", share: "Fair share" });

/** @param {Queue} q @param {Dimension} d */
const isOver = (q, d) => q.path !== "root" && d.of(q.used) > d.of(q.fairShare);

/** @param {Queue[]} all @param {Resources} [total] */
const dimensionsIn = (all, total) => dimensionsOf([{ counts: { gpus: total?.counts?.gpus ?? "0" } }, ...all.flatMap((q) => [q.used, q.wanted])]);

/** @param {Queue[]} rows @param {Dimension[]} dimensions @param {Resources} [total] */
function queueTable(rows, dimensions, total) {
  /** @param {Dimension} d */
  const share = (d) => (/** @type {Queue} */ q) => [
    meter(d.of(total), { wanted: d.of(q.used) + d.of(q.wanted), leased: d.of(q.used), share: d.of(q.fairShare) },
      `${d.format(d.of(q.used))} of a share of ${d.format(d.of(q.fairShare))}`),
    isOver(q, d) && badge("OVER_ITS_SHARE"),
  ];
  return table(rows, (q) => q.path, {
    Queue: ({ path }) => h("a", { href: href("apps", { queue: path }), class: "branch", title: path },
      path.split(".").slice(1).map(() => h("i")), name(wanted().text ? path : path.split(".").at(-1))),
    ...Object.fromEntries(dimensions.map((d) => [d.title, share(d)])),
    Apps: (q) => [count(q.runningApps), q.maxApps !== undefined && ` of ${count(q.maxApps)}`, Boolean(q.heldApps) && aside(`${q.heldApps} held back`),
      Boolean(q.stopped) && aside("stopped")],
    Waiting: (q) => count(q.waiting),
    Weight: (q) => `${(q.weight ?? 0).toLocaleString("en", { maximumSignificantDigits: 15 })} · ${q.policy}`,
    Limits: (q) => [size(q.min) !== "–" && aside(`min ${size(q.min)}`), limit(q.max) && aside(`max ${limit(q.max)}`)],
  }, nothing("queues"));
}

/** @param {string} [why] */
const fileProblem = (why) => why && problem(`The queue file on disk is not in force: ${why}`);

export async function queues() {
  const { queues: all = [], total, notes = [], problem: why } = await call("Manager/ListQueues");
  const dimensions = dimensionsIn(all, total);
  const { rows, next } = pageOf(all, (q) =>
    [q.path, q.policy, q.stopped && "stopped", Boolean(q.heldApps) && "held back", dimensions.some((d) => isOver(q, d)) && "over its share"]);
  return card("Queues", [key(), filters("path or state")], fileProblem(why), queueTable(rows, dimensions, total), pager(next), notes.map(notice));
}

/** Shows the queues that are at work, and fills the rest of the room with others. @param {number} room */
export async function busiestQueues(room) {
  const { queues: all = [], total, problem: why } = await call("Manager/ListQueues");
  const busy = all.filter((q) => q.runningApps || q.heldApps);
  const chosen = new Set([...new Set([...busy, ...all])].slice(0, room));
  return card("Queues", key(), fileProblem(why), queueTable(all.filter((q) => chosen.has(q)), dimensionsIn(all, total), total),
    chosen.size < all.length && h("a", { class: "more", href: href("queues") }, `All ${count(all.length)} queues`));
}
