/** @import { Content } from "./dom.js" */
import { h, svg } from "./dom.js";
import { words } from "./format.js";
import { href } from "./route.js";

/** Shows users' text, which may be very long or turn the direction of writing. @param {string} [text] */
export const name = (text = "") => h("bdi", { class: "name", title: text }, text);

/** @param {string} id An app's or a lease's. @param {string} [text] */
export const linkTo = (id, text) => h("a", { href: href("inspect", { id }) }, name(text || id));

/** @param {Content[]} content */
export const aside = (...content) => h("small", {}, ...content);

const tones = Object.entries({
  good: "READY RUNNING ACTIVE SUCCEEDED MET",
  bad: "UNFIT FAILED LOST OUT_OF_MEMORY TIME_LIMIT START_FAILED NEVER_FITS",
  plain: "FINISHED RELEASED EXITED MERGED TAKEN KILLED SKIPPED",
});

/** @param {string} [state] */
export const badge = (state = "UNKNOWN") =>
  h("span", { class: `badge ${tones.find(([, states]) => states.split(" ").includes(state))?.[0] ?? "warn"}` }, words(state));

/** @param {string} title @param {Content} tools @param {Content[]} content */
export const card = (title, tools, ...content) =>
  h("section", { class: "card", "data-key": title }, h("header", {}, h("h2", {}, title), tools), ...content);

/** @param {string} text */
export const notice = (text) => h("p", { class: "notice warn" }, text);

/** @param {string} text */
export const problem = (text) => h("p", { class: "notice bad" }, text);

/** @param {Content[]} content */
export const empty = (...content) => h("p", { class: "empty" }, ...content);

/** @template Thing @param {Thing} thing @param {Record<string, (thing: Thing) => Content>} about */
export const facts = (thing, about) => h("dl", { class: "facts" }, Object.entries(about).map(([label, fact]) => {
  const value = fact(thing);
  return Boolean(value) && h("div", {}, h("dt", {}, label), h("dd", {}, value));
}));

/** @param {Record<string, string>} labels By the class of their colour. */
export const legend = (labels) =>
  h("div", { class: "legend" }, Object.entries(labels).map(([kind, label]) => h("span", {}, h("i", { class: kind }), label)));

/**
 * @template Row
 * @param {Row[] | undefined} rows @param {(row: Row) => string} keyOf
 * @param {Record<string, (row: Row) => Content>} columns @param {Content} ifEmpty
 */
export function table(rows, keyOf, columns, ifEmpty) {
  if (!rows?.length) return empty(ifEmpty);
  const head = h("tr", {}, Object.keys(columns).map((title) => h("th", { scope: "col" }, title)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, Object.values(columns).map((cell) => h("td", {}, cell(row)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * Draws amounts over one another from the left, but "outside" from the right and "share" as a mark.
 * @param {number} whole @param {Record<string, number>} amounts @param {string} caption
 */
export function meter(whole, amounts, caption) {
  const bars = Object.entries(amounts).filter(([, amount]) => amount > 0).map(([kind, amount]) => {
    const part = Math.min(100, (100 * amount) / (whole || amount));
    if (kind === "share") return svg("rect", { class: kind, x: `${Math.min(part, 99)}%`, width: 2, height: 14 });
    return svg("rect", { class: kind, x: kind === "outside" ? `${100 - part}%` : 0, y: 3, width: `${part}%`, height: 8, rx: 2 });
  });
  const track = svg("rect", { class: "track", y: 3, width: "100%", height: 8, rx: 2 });
  return h("div", { class: "meter" }, svg("svg", { height: 14, "aria-hidden": "true" }, track, bars), aside(caption));
}
