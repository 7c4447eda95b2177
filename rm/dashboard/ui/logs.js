// A lease's output. It is read and drawn apart from the rest of the page, so that a node that hangs holds up nothing else.

/** @import { Lease } from "../types.js" */
/** @import { Line } from "./lines.js" */
import { call, chunksOf, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { count, now, span } from "./format.js";
import { join, linesElement, startOf } from "./lines.js";
import { hrefWith, route } from "./route.js";
import { report } from "./toast.js";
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
});

let log = newLog("", "");
addEventListener("signedout", () => (log = newLog("", "")));

const box = () => document.querySelector("#output .log");

/** Reports whether the reader has neither scrolled up nor selected anything. */
function isFollowing() {
  const [shown, selection] = [box(), getSelection()];
  if (!shown) return true;
  const isSelecting = selection && !selection.isCollapsed && selection.containsNode(shown, true);
  return !isSelecting && shown.scrollHeight - shown.scrollTop - shown.clientHeight < 4;
}

function content() {
  const { file, files, lines } = log;
  const waitedMs = log.readingSince && Date.now() - log.readingSince;
  const tools = [
    startOf(lines[0]) > 0 && !file && aside(`The first ${count(startOf(lines[0]))} bytes are left out.`),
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
  const [live, following] = [document.getElementById("output"), isFollowing()];
  if (live?.dataset.key !== `${log.lease} ${log.file}`) return;
  if (following) log.lines = log.lines.slice(-linesKept);
  patch(live, h("div", {}, content()));
  if (following) box()?.scrollTo(0, box()?.scrollHeight ?? 0);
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
  } finally {
    const url = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
    if (parts.length > 0) h("a", { href: url, download: `${lease}${file && "-"}${file}.log` }).dispatchEvent(new MouseEvent("click"));
    URL.revokeObjectURL(url);
  }
  return parts.length > 0 ? `Downloaded ${count(new Blob(parts).size)} bytes.` : "There is no output to download.";
}

addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.id === "download") report(download(log), "Could not download all of the output");
});
