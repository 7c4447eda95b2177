// What every list has: its search, its filters and its pages. All of those are kept in the address.

/** @import { Content } from "./dom.js" */
import { byId, h } from "./dom.js";
import { hrefWith, route } from "./route.js";
import { name } from "./widgets.js";

const pageSize = 50;

/** The parameters that a row must match exactly. Links set them. */
const exactFilters = ["host", "user", "queue"];

/** The "after" parameter lists where each page so far began. */
const cursors = () => route().params.get("after")?.split(",").filter((cursor) => /^\d{1,19}$/.test(cursor)) ?? [];

/** @returns {[string, string][]} */
export function exactFiltersSet() {
  return [...route().params].filter(([param, value]) => value && exactFilters.includes(param));
}

/** What the address asks of a list. */
export const wanted = () =>
  ({ page: { size: pageSize, after: cursors().at(-1) ?? "0" }, text: route().params.get("q") ?? "", ...Object.fromEntries(exactFiltersSet()) });

/** @param {string} param @param {boolean} byDefault */
export function isOn(param, byDefault = false) {
  const value = route().params.get(param);
  return value ? value !== "0" : byDefault;
}

/** @param {string} param @param {string} label @param {boolean} byDefault */
export const toggle = (param, label, byDefault = false) =>
  h("label", {}, h("input", { type: "checkbox", "data-param": param, "data-default": byDefault, checked: isOn(param, byDefault) }), label);

/** @param {string} fields What is searched, if anything. @param {Content[]} toggles */
export const filters = (fields, ...toggles) => h("div", { class: "tools" },
  exactFiltersSet().map(([param, value]) =>
    h("a", { class: "chip", href: hrefWith({ [param]: "", after: "" }), title: "Remove this filter" }, `${param} `, name(value), " ×")),
  ...toggles,
  fields && h("input", { type: "search", "data-param": "q", value: wanted().text, maxlength: 64, placeholder: fields, "aria-label": `Search by ${fields}` }));

/** What the address must say once the user has changed a filter. @param {HTMLInputElement} input */
export const changesOf = (input) => ({ [String(input.dataset.param)]: input.type === "checkbox" ? String(Number(input.checked)) : input.value, after: "" });

/** Makes the filters on the screen agree with a new address. Drawing leaves alone what has been typed or ticked. */
export function showFilters() {
  for (const input of byId("view").querySelectorAll("input")) {
    if (input.type === "search") input.value = wanted().text;
    if (input.type === "checkbox") input.checked = isOn(String(input.dataset.param), "default" in input.dataset);
  }
}

/** Says why a list is empty. @param {string} things @param {string} ifNone */
export const nothing = (things, ifNone = "") =>
  (wanted().text.trim() || exactFiltersSet().length > 0 ? `No ${things} match. ` : `No ${things} to show. ${ifNone}`);

/**
 * Searches and pages a list that the manager sends whole.
 * @template Row @param {Row[]} rows @param {(row: Row) => (string | false | undefined)[]} textsOf
 */
export function pageOf(rows, textsOf) {
  const { page, text } = wanted();
  const sought = text.trim().toLowerCase();
  const found = rows.filter((row) => textsOf(row).some((shown) => shown && shown.toLowerCase().includes(sought)));
  const end = Number(page.after) + page.size;
  return { rows: found.slice(Number(page.after), end), next: end < found.length ? String(end) : undefined };
}

/** @param {string} [next] */
export function pager(next) {
  const past = cursors();
  /** @param {string} label @param {string[] | false} to */
  const step = (label, to) => h("a", { class: "button", "data-key": label, href: to && hrefWith({ after: to.join(",") }) }, label);
  return Boolean(next || past.length) && h("nav", { class: "pager", "aria-label": "Pages" },
    step("Previous", past.length > 0 && past.slice(0, -1)), `Page ${past.length + 1}`, step("Next", next !== undefined && [...past, next]));
}
