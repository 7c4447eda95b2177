// The views of what Sluice has: nodes, pools and flexed capacity.

/** @import { NodeInfo, Status } from "../types.js" */
/** @import { Dimension } from "./format.js" */
import { call } from "./api.js";
import { h } from "./dom.js";
import { count, deadline, dimensionsOf, size } from "./format.js";
import { filters, nothing, pageOf, pager, wanted } from "./lists.js";
import { href } from "./route.js";
import { aside, badge, card, legend, linkTo, meter, name, table } from "./widgets.js";

/** @param {Dimension} d */
const useOf = (d) => (/** @type {NodeInfo} */ node) => {
  const load = d.whole ? undefined : node.load;
  const amounts = { held: d.of(node.held), leased: d.of(node.leased), used: d.of(load?.leases), outside: d.of(load?.outside) };
  const known = Object.entries(amounts).filter(([kind]) => (kind !== "used" || load) && (kind !== "outside" || load?.host));
  return meter(Math.max(d.of(load?.host), amounts.held), amounts, known.map(([kind, amount]) => `${d.format(amount)} ${kind}`).join(" · "));
};

/** @param {NodeInfo} node */
const notesOn = ({ problem, drain, outdated, maintenance }) => [
  problem, drain?.reason, drain?.deadline && `leases may run ${deadline(drain.deadline)}`, outdated && "to be replaced: it runs another version",
  maintenance && `maintenance from ${new Date(maintenance.start).toLocaleString()}`,
];

export async function nodes() {
  const { nodes: rows = [], next } = await call("Dashboard/ListNodes", wanted());
  return card("Nodes", [legend({ held: "Held", leased: "Leased", used: "Really used", outside: "Outside load" }), filters("host, state or attribute")],
    table(rows, (n) => n.id, {
      Host: (n) => [h("a", { href: href("leases", { host: n.host }) }, name(n.host)),
        aside(name(Object.entries(n.attributes ?? {}).map((pair) => pair.join(":")).sort().join(" ")))],
      State: (n) => [badge(n.state), notesOn(n).map((text) => text && aside(text))],
      ...Object.fromEntries(dimensionsOf(rows.map((n) => n.held)).map((d) => [d.title, useOf(d)])),
      Leases: (n) => count(n.leases),
      Enforcement: (n) => [n.enforcement, n.profile && aside("profile ", name(n.profile))],
    }, nothing("nodes", "Sluice starts one when a lease needs it.")),
    pager(next));
}

export async function pools() {
  const { pools: all = [] } = await call("Manager/ListPools");
  const byUser = all.flatMap(({ spec, owner, users = [{}] }) => users.map((workers) => ({ spec, owner, ...workers })));
  const { rows, next } = pageOf(byUser, (c) => [c.spec.name, c.owner, c.user, c.problem, c.spec.shared && "shared"]);
  return card("Pools", filters("name or user"),
    table(rows, (c) => `${c.owner}/${c.spec.name}/${c.user}`, {
      Pool: (c) => [c.app ? linkTo(c.app, c.spec.name) : name(c.spec.name), c.spec.shared && aside("shared by ", name(c.owner))],
      User: (c) => name(c.user),
      Worker: (c) => size(c.spec.size),
      Ready: (c) => [meter(c.target ?? 0, { used: c.ready ?? 0 }, `${count(c.ready)} of ${count(c.target)}`), c.problem && aside(c.problem)],
      Starting: (c) => count(c.starting),
      Busy: (c) => count(c.busy),
      Range: ({ spec }) => `${count(spec.min)} to ${count(spec.max || spec.min)}`,
      "Warm starts": (c) => `${count(c.hits)} of ${count(Number(c.hits ?? 0) + Number(c.misses ?? 0))}`,
    }, nothing("pools", "A pool keeps workers started ahead of the asks that take them.")),
    pager(next));
}

/** @param {Status} status */
export async function flex({ admin }) {
  const { instances = [], profiles = {}, services = [] } = await call("Manager/ListInstances");
  /** @param {string} kind @param {string} id @param {string} text */
  const option = (kind, id, text) => h("option", { "data-key": `${kind} ${id}`, value: JSON.stringify({ [kind]: id }) }, `${id} (${text})`);
  const options = [
    ...Object.keys(profiles).sort().map((id) => option("profile", id, size(profiles[id]))),
    ...services.map((id) => option("service", id, "service")),
  ];
  const { rows, next } = pageOf(instances, (i) => [i.id, i.profile, i.service, i.host, i.state, i.reason, ...(i.constraints ?? [])]);
  return [
    admin && card("Flex up or down", undefined, h("form", { id: "flex" },
      h("label", {}, "Profile or service", h("select", { name: "what", required: true }, options)),
      h("label", {}, "Instances", h("input", { name: "instances", type: "number", min: 1, max: 2 ** 32 - 1, value: 1, required: true })),
      h("label", {}, "Constraint (optional)", h("input", { name: "constraint", placeholder: "rack LIKE r[12]" })),
      h("button", { value: "up", class: "primary" }, "Flex up"), h("button", { value: "down" }, "Flex down"))),
    card("Instances", filters("profile, service, state or host"),
      table(rows, (i) => i.id, {
        Instance: (i) => (i.service ? linkTo(i.id) : name(i.id)),
        Of: (i) => [name(i.profile ?? i.service), (i.constraints ?? []).map((text) => aside(name(text)))],
        State: (i) => [badge(i.state), i.reason && aside(i.reason)],
        Size: (i) => size(i.size),
        Host: (i) => name(i.host),
      }, nothing("instances", "Administrators flex up to hold capacity ahead of demand.")),
      pager(next)),
  ];
}
