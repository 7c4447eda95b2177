/** @import { Point, Timeline } from "../types.js" */
/** @import { Dimension } from "./format.js" */
import { h, patch, svg } from "./dom.js";
import { clock, dimensionsOf } from "./format.js";
import { hrefWith, route } from "./route.js";
import { card } from "./widgets.js";

const series = /** @type {const} */ ([
  ["offered", "Offered", "What the cluster had free for Sluice. Where that comes as offers, Sluice asks for them only while something waits."],
  ["held", "Held", "What Sluice has taken from the cluster for leases."],
  ["leased", "Leased", "What apps have been granted."],
  ["used", "Really used", "What their processes use, as the nodes measure it."],
]);
const spans = { "300s": "5 min", "3600s": "1 hour", "86400s": "1 day" };
const [width, height, gridLines] = [1000, 200, 4];

/** @type {Point[]} */
let points = [];
/** The latest sample. The last of the points is a mean, over minutes in the longest span. @type {Point | undefined} */
let latest;
/** The time of the point that the pointer or the arrow keys have picked. @type {string | undefined} */
let picked;

export const chosenSpan = () => Object.keys(spans).find((span) => span === route().params.get("span")) ?? "300s";

/** @param {Point} point */
function xOf(point) {
  const [first, last] = [Date.parse(points[0].at), Date.parse(points[points.length - 1].at)];
  return (width * (Date.parse(point.at) - first)) / (last - first || 1);
}

/** Returns a round step between grid lines. @param {number} most @param {Dimension} dimension */
function gridStep(most, { base, whole }) {
  const least = Math.max(most / gridLines, whole ? 1 : 10);
  const power = base ** Math.floor(Math.log(least) / Math.log(base));
  return Math.ceil(power * ((base === 2 ? [1, 1.25, 1.5, 2] : [1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10]).find((m) => m * power >= least) ?? base));
}

/** @param {Dimension} dimension */
function chart(dimension) {
  const drawn = series.filter(([kind]) => kind !== "used" || !dimension.whole);
  // An offer is often of whole idle hosts, and would flatten the rest. So it does not set the scale, and is cut off at the top.
  const step = gridStep(Math.max(0, ...points.flatMap((p) => [p.held, p.leased, p.used].map(dimension.of))), dimension);
  const yOf = (/** @type {number} */ amount) => height * Math.max(0, 1 - amount / step / gridLines);
  const chosen = points.find((p) => p.at === picked);
  const shown = chosen ?? latest;
  const shapes = drawn.map(([kind]) => {
    /** @type {Point[][]} A series breaks off where it was not measured. */
    const runs = [[]];
    for (const p of points) {
      if (p[kind]) runs[runs.length - 1].push(p);
      else runs.push([]);
    }
    return runs.filter((run) => run.length > 0).flatMap((run) => {
      const line = run.map((p) => `${xOf(p).toFixed(1)},${yOf(dimension.of(p[kind])).toFixed(1)}`).join(" ");
      const area = `${xOf(run[0])},${height} ${line} ${xOf(run[run.length - 1])},${height}`;
      return [svg("polygon", { class: kind, points: area }), svg("polyline", { class: kind, points: line })];
    });
  });
  const levels = Array.from({ length: gridLines + 1 }, (_, i) => i);
  const times = points.length > 1 ? [points[0], points[points.length - 1]].map((p) => Date.parse(p.at)) : [];
  return h("figure", {},
    h("figcaption", {}, h("h3", {}, dimension.title), h("small", {}, chosen ? `at ${clock(chosen.at)}` : "now")),
    h("dl", { class: "readout" }, drawn.map(([kind, label, meaning]) => h("div", { title: meaning },
      h("dt", {}, h("i", { class: kind }), label), h("dd", {}, shown?.[kind] ? dimension.format(dimension.of(shown[kind])) : "–")))),
    h("div", { class: "plot" },
      h("div", { class: "y" }, levels.map((i) => h("span", {}, dimension.format(step * (gridLines - i))))),
      svg("svg", {
        viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", tabindex: 0, role: "img",
        "aria-label": `${dimension.title} over time. The left and right arrow keys pick a moment.`,
      },
      levels.map((i) => svg("line", { class: "grid", x2: width, y1: (height * i) / gridLines, y2: (height * i) / gridLines })),
      shapes,
      chosen && svg("line", { class: "cursor", x1: xOf(chosen), x2: xOf(chosen), y2: height })),
      h("div", { class: "x" }, times.length > 0 && [0, 0.5, 1].map((part) => h("span", {}, clock(times[0] + part * (times[1] - times[0])))))));
}

const charts = () => h("div", { id: "charts" }, dimensionsOf([latest, ...points].map((p) => p?.held)).map(chart));

/** @param {Timeline} timeline */
export function timelineCard(timeline) {
  points = timeline.points ?? [];
  latest = timeline.latest;
  const choices = Object.entries(spans).map(([span, label]) =>
    h("a", { href: hrefWith({ span }), "aria-current": span === chosenSpan() && "true" }, label));
  return card("From offer to use", h("nav", { class: "choices", "aria-label": "Span" }, choices), charts());
}

/** @param {Point} [point] */
function pick(point) {
  const live = document.getElementById("charts");
  if (!live || point?.at === picked) return;
  picked = point?.at;
  patch(live, charts());
}

/** @param {Event} event */
const plotOf = ({ target }) => (target instanceof Element ? target.closest(".plot svg") : null);

addEventListener("pointermove", (event) => {
  const box = plotOf(event)?.getBoundingClientRect();
  pick(box && points.find((p) => xOf(p) >= (width * (event.clientX - box.left)) / box.width));
});
addEventListener("focusout", (event) => plotOf(event) && pick());
addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!move || event.altKey || !plotOf(event)) return;
  event.preventDefault();
  const from = points.findIndex((p) => p.at === picked);
  pick(points[Math.max(0, (from < 0 ? points.length - 1 : from) + move * (event.shiftKey ? 10 : 1))]);
});
