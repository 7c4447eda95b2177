// A lease's output. It is read and drawn apart from the rest of the page, so that a node that hangs holds up nothing else.

/** @import { Lease } from "../types.js" */
/** @import { Line } from "./lines.js" */
import { call, chunksOf, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { count, now, span } from "./format.js";
import { firstOffset, join, linesElement } from "./lines.js";
import { hrefWith, route } from "./route.js";
import { complain, say } from "./toast.js";
import { aside, card, empty, notice, problem } from "./widgets.js";

/** How many lines are kept while the reader is at the end, and how many before the log waits for a reader who is not. */
const [linesKept, mostLines] = [2000, 20_000];
/** The last words of a lease may come this long after its ending. */
const lastWordsMs = 30_000;
/** A reading that takes this long is worth telling the reader about. */
const slowMs = 3000;

/** @param {string} lease @param {string} file */
const newLog = (lease, file) => ({
  lease, file,
  lines: /** @type {Line[]} */ ([]),
  files: /** @type {string[]} */ ([]),
  problem: "",
  /** When the reading that is under way began, or zero. */
  readingSince: 0,
  wasRead: false,
  isComplete: false,
  /** How far the log is scrolled, and whether the reader has left it at its end. */
  top: 0,
  isAtEnd: true,
});

let log = newLog("", "");
addEventListener("signedout", () => (log = newLog("", "")));

const box = () => document.querySelector("#output .log");

/** Only scrolling up leaves the end. A smaller window does not. */
function notePlace() {
  const shown = box();
  if (!shown) return;
  log.isAtEnd = shown.scrollHeight - shown.scrollTop - shown.clientHeight < 4 || (log.isAtEnd && shown.scrollTop >= log.top);
  log.top = shown.scrollTop;
}

function isSelecting() {
  const [shown, selection] = [box(), getSelection()];
  return Boolean(shown && selection && !selection.isCollapsed && selection.containsNode(shown, true));
}

function content() {
  const { file, files, lines } = log;
  const waitedMs = log.readingSince && Date.now() - log.readingSince;
  const leftOut = firstOffset(lines);
  const tools = [
    leftOut > 0 && !file && aside(`The first ${count(leftOut)} bytes are left out.`),
    file && lines.length > 0 && aside("This is the end of the file."),
    h("button", { id: "download" }, "Download all"),
  ];
  return card("Output", tools,
    files.length > 0 && h("p", { class: "files", "data-key": "files" }, ["", ...files].map((name) =>
      (name === file ? h("strong", {}, name || "All") : h("a", { href: hrefWith({ file: name }) }, name || "All")))),
    lines.length > 0 ? h("div", { class: "log", tabindex: 0, role: "region", "aria-label": "Output" }, linesElement(lines))
      : !log.problem && empty(log.wasRead ? "No output." : "Reading…"),
    log.problem && problem(log.problem),
    waitedMs > slowMs && notice(`The lease's node has not answered for ${span(waitedMs)}, so there may be more output.`),
    lines.length >= mostLines && notice("There is more. Scroll to the end, with nothing selected, to go on."));
}

function draw() {
  const live = document.getElementById("output");
  if (live?.dataset.key !== `${log.lease} ${log.file}`) return;
  notePlace();
  const [follows, isNew] = [log.isAtEnd && !isSelecting(), !box()];
  if (follows) log.lines = log.lines.slice(-linesKept);
  patch(live, h("div", {}, content()));
  const shown = box();
  if (shown && (follows || isNew)) shown.scrollTop = follows ? shown.scrollHeight : log.top;
  log.top = shown?.scrollTop ?? 0;
}

/** @param {typeof log} into @param {Lease} lease */
async function read(into, { ending }) {
  into.readingSince = Date.now();
  const isLast = Boolean(ending?.at && now() - Date.parse(ending.at) > lastWordsMs);
  try {
    const tail = await call("Dashboard/Logs", { lease: into.lease, file: into.file });
    Object.assign(into, { lines: join(into.lines, tail.lines ?? []), files: tail.files ?? [], problem: tail.problem ?? "", wasRead: true, isComplete: isLast });
  } catch (error) {
    into.problem = `The output cannot be read: ${messageOf(error)}`;
  }
  into.readingSince = 0;
  draw();
}

/** Returns the place for a lease's output, and sets about filling it. @param {Lease} lease */
export function logCard(lease) {
  const file = route().params.get("file") ?? "";
  if (log.lease !== lease.id || log.file !== file) log = newLog(lease.id, file);
  if (!log.readingSince && !log.isComplete && log.lines.length < mostLines) read(log, lease);
  // By then the page has the element that is returned.
  setTimeout(draw);
  return h("div", { id: "output", "data-key": `${lease.id} ${file}`, "data-drawn-apart": true });
}

/** Saves what could be read, even if the rest cannot. @param {typeof log} from */
async function download({ lease, file }) {
  /** Blobs, unlike arrays, can be moved to disk by the browser. @type {Blob[]} */
  const parts = [];
  try {
    for await (const chunk of chunksOf("Dashboard/Download", { lease, file })) parts.push(new Blob([chunk]));
    if (parts.length > 0) say(`Downloaded ${count(new Blob(parts).size)} bytes.`);
    else say("There is no output to download.", "warn");
  } catch (error) {
    complain("Could not download all of the output", messageOf(error));
  }
  if (parts.length === 0) return;
  const url = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
  h("a", { href: url, download: `${lease}${file && "-"}${file}.log` }).dispatchEvent(new MouseEvent("click"));
  URL.revokeObjectURL(url);
}

addEventListener("click", ({ target }) => target instanceof Element && target.id === "download" && download(log));
addEventListener("scroll", ({ target }) => target === box() && notePlace(), { capture: true });
