// The lines of a log. Each reading brings only its end, which is joined to what the page has already.

/** @import { LogLine } from "../types.js" */
import { h } from "./dom.js";
import { count } from "./format.js";

/** @param {LogLine} line */
const startOf = (line) => Number(line.start ?? 0);
/** @param {LogLine} line */
const endOf = (line) => Number(line.end ?? 0);

/** Where output redraws lines, the first need not be the earliest. @param {LogLine[]} lines */
export const firstOffset = (lines) => (lines.length > 0 ? Math.min(...lines.map(startOf)) : 0);

/** @typedef {LogLine & {missedBytes?: number}} Line missedBytes came before it, between two readings. */

/** @param {Line[]} old @param {LogLine[]} read @returns {Line[]} */
export function join(old, read) {
  if (read.length === 0) return old;
  const start = firstOffset(read);
  const readEnds = new Set(read.map(endOf));
  // The reading may begin within a line, of which the page has the whole if it has not changed since.
  const kept = old.filter((line) => endOf(line) <= start || (startOf(line) <= start && readEnds.has(endOf(line))));
  const keptEnds = new Set(kept.map(endOf));
  const fresh = read.filter((line) => !keptEnds.has(endOf(line)));
  const missedBytes = start - old.reduce((end, line) => Math.max(end, endOf(line)), 0);
  if (missedBytes <= 0) return [...kept, ...fresh];
  // All that is left of a line that was cut is its end.
  const [first, ...rest] = fresh[0].parts || fresh.length === 1 ? fresh : fresh.slice(1);
  return [...kept, old.length > 0 ? { ...first, missedBytes } : first, ...rest];
}

/** @param {Line[]} lines */
export const linesElement = (lines) => h("pre", {}, lines.map((line, i) => [
  line.missedBytes && h("i", { "data-key": `gap ${line.start}` }, `… ${count(line.missedBytes)} bytes went by. The download has them.\n`),
  line.file !== lines[i - 1]?.file && h("i", { "data-key": `file ${line.start}` }, `==> ${line.file ?? "standard output and error"} <==\n`),
  h("span", { "data-key": line.start }, (line.parts ?? []).map(({ text, styles }) => h("span", { class: styles?.join(" ") }, text)), "\n"),
]));
