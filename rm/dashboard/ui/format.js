/** @import { Resources } from "../types.js" */

/**
 * @typedef {object} Dimension
 * @property {string} title
 * @property {(r?: Resources) => number} of
 * @property {(amount: number) => string} format Short, and so perhaps rounded.
 * @property {number} base Round amounts are near its powers.
 * @property {boolean} [whole] It comes in whole units, whose real use is not measured.
 */

/** @param {number | string} amount */
export const count = (amount = 0, digits = 0) => Number(amount).toLocaleString("en", { maximumFractionDigits: digits });

/** @type {Dimension} */
const cpu = {
  title: "CPU",
  of: (r) => Number(r?.milliCpu ?? 0),
  format: (milli) => count(milli / 1000, milli < 10_000 ? 3 : milli < 100_000 ? 2 : 0),
  base: 10,
};

/** @type {Dimension} */
export const memory = {
  title: "Memory",
  of: (r) => Number(r?.memMib ?? 0),
  format(mib) {
    const power = mib >= 2 ** 20 ? 2 : mib >= 2 ** 10 ? 1 : 0;
    return mib ? `${count(mib / 1024 ** power, 1)} ${["MiB", "GiB", "TiB"][power]}` : "0";
  },
  base: 2,
};

/**
 * Returns CPU, memory, and every other resource that some of the amounts have. Ports and pools' workers are nobody's share.
 * @param {(Resources | undefined)[]} amounts @returns {Dimension[]}
 */
export function dimensionsOf(amounts) {
  const names = new Set(amounts.flatMap((r) => Object.entries(r?.counts ?? {}).filter(([, amount]) => Number(amount)).map(([name]) => name)));
  const others = [...names].filter((name) => name !== "ports" && !name.startsWith("pool:")).sort();
  return [cpu, memory, ...others.map((name) => ({
    title: name === "gpus" ? "GPUs" : `“${name}”`, of: (/** @type {Resources | undefined} */ r) => Number(r?.counts?.[name] ?? 0), format: count, base: 10, whole: true,
  }))];
}

/** Writes an amount exactly, as the command line does. @param {string} name @param {number} amount */
function exactly(name, amount) {
  if (name === "cpus") return `${count(amount / 1000, 3)} CPU`;
  if (name !== "mem") return `${count(amount)} ${name}`;
  return amount >= 1024 && amount % 256 === 0 ? `${count(amount / 1024, 2)} GiB` : `${count(amount)} MiB`;
}

/** Writes every dimension that is there, since a limit of zero is a limit. @param {Record<string, string | undefined>} [limits] */
export function limit({ cpus, mem, ...counts } = {}) {
  const given = Object.entries({ cpus, mem, ...counts }).filter(([, amount]) => amount !== undefined);
  return given.map(([name, amount]) => exactly(name, Number(amount))).join(" · ");
}

/** @param {Resources} [r] */
export const size = (r) => limit({ cpus: r?.milliCpu, mem: r?.memMib, ...r?.counts }) || "–";

/** How far the manager's clock is ahead of the browser's. */
let skewMs = 0;

/** @param {string} managersTime */
export function setClock(managersTime) {
  skewMs = Date.parse(managersTime) - Date.now();
}

/** The time by the manager's clock, which every time in its answers is to be compared with. */
export const now = () => Date.now() + skewMs;

/** @param {number} ms */
export function span(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  const [m, hours] = [Math.floor(s / 60), Math.floor(s / 3600)];
  if (s < 60) return `${s}s`;
  if (m < 60) return `${m}m ${s % 60}s`;
  return hours < 24 ? `${hours}h ${m % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {string} [from] @param {string} [to] Now, if unset. */
export function elapsed(from, to) {
  if (!from) return "–";
  const ms = (to ? Date.parse(to) : now()) - Date.parse(from);
  return to && ms < 1000 ? `${Math.max(0, ms)}ms` : span(ms);
}

/** @param {string} at */
export const deadline = (at) => `until ${clock(at)}, ${span(Date.parse(at) - now())} from now`;

/** @param {string | number} at */
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");

/** @param {string} constant Such as OUT_OF_MEMORY. */
export const words = (constant) => constant.toLowerCase().replaceAll("_", " ");
