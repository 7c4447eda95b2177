/** @import { Resources } from "../types.js" */

/** @typedef {{title: string, of: (r?: Resources) => number, format: (amount: number) => string, base: number}} Dimension */

/** @param {number | string} amount */
export const count = (amount = 0, digits = 0) => Number(amount).toLocaleString("en", { maximumFractionDigits: digits });

/** @type {Dimension} */
export const cpu = {
  title: "CPU",
  of: (r) => Number(r?.milliCpu ?? 0),
  format: (milli) => count(milli / 1000, milli < 10 ? 3 : milli < 100_000 ? 2 : 0),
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

/** @param {Resources} [r] */
export function size(r) {
  const counts = Object.entries(r?.counts ?? {}).map(([name, amount]) => `${count(amount)} ${name}`);
  return [cpu.of(r) && `${cpu.format(cpu.of(r))} CPU`, memory.of(r) && memory.format(memory.of(r)), ...counts].filter(Boolean).join(" · ") || "–";
}

/** @param {string} [from] @param {string} [to] Now, if unset. */
export function elapsed(from, to) {
  if (!from) return "–";
  const s = Math.max(0, Math.floor(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000));
  const [m, hours] = [Math.floor(s / 60), Math.floor(s / 3600)];
  if (s < 60) return `${s}s`;
  if (m < 60) return `${m}m ${s % 60}s`;
  return hours < 24 ? `${hours}h ${m % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {string | number} at */
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");

/** @param {string} constant Such as OUT_OF_MEMORY. */
export const words = (constant) => constant.toLowerCase().replaceAll("_", " ");
