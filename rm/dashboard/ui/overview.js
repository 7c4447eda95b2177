/** @import { Resources, Timeline } from "../types.js" */
import { timelineCard } from "./chart.js";
import { h } from "./dom.js";
import { count, dimensionsOf, memory } from "./format.js";
import { busiestQueues } from "./queues.js";
import { href } from "./route.js";
import { aside, notice } from "./widgets.js";
import { waiting } from "./work.js";

/** @param {Resources} [r] */
const rounded = (r) => dimensionsOf([r]).map((d) => `${d.format(d.of(r))}${d === memory ? "" : ` ${d.title}`}`).join(" · ");

/** @param {string} to @param {string} label @param {number | string | undefined} amount @param {string} detail */
const tile = (to, label, amount, detail) => h("a", { class: "card", href: to }, h("b", {}, count(amount)), h("span", {}, label, aside(detail)));

/** @param {Timeline} timeline */
export async function overview(timeline) {
  const { status } = timeline;
  const lists = await Promise.all([busiestQueues(12), waiting(3)]);
  return [
    (status.warnings ?? []).map(notice),
    h("div", { class: "tiles" },
      tile(href("nodes"), "Nodes", status.nodes, `${status.outerManager} hosts: ${count(status.agents)}`),
      tile(href("apps", { mine: "0", ended: "0" }), "Apps", status.apps, `sharing ${rounded(status.total)}`),
      tile(href("leases"), "Leases", status.leases, status.leases ? rounded(status.leased) : "none granted"),
      tile(href("waiting"), "Waiting", status.waiting, "leases not yet granted")),
    timelineCard(timeline),
    ...lists,
  ];
}
