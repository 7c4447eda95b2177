// The mark in the header that says whether the page can be believed. It has its own timer, since a frozen manager never answers.

/** @import { Status } from "../types.js" */
import { byId, h, patch } from "./dom.js";
import { span } from "./format.js";

/** Three refreshes' time. */
const staleMs = 6000;

/** The status that came with what is on the screen, and when it was asked for. @type {{status: Status, at: number} | undefined} */
let shown;
let failing = false;

/** @returns {[tone: string, text: string]} */
function verdict() {
  if (!shown) return failing ? ["bad", "Reconnecting"] : ["plain", "Connecting"];
  const age = Date.now() - shown.at;
  if (failing || age > staleMs) return ["bad", `Stale: ${span(age)} old. Reconnecting`];
  return shown.status.subscribed ? ["good", "Live"] : ["warn", `No ${shown.status.outerManager}`];
}

function draw() {
  const [tone, text] = verdict();
  const status = shown?.status;
  byId("link").className = `private ${tone}`;
  byId("link").title = status ? `Sluice ${status.version}, ${status.outerManager} at ${status.master}` : "";
  patch(byId("link"), h("span", {}, h("i"), text));
  byId("view").classList.toggle("stale", tone === "bad");
  if (byId("user").textContent !== (status?.user ?? "")) byId("user").textContent = status?.user ?? "";
}

/** @param {Status} status @param {number} at */
export function markFresh(status, at) {
  [shown, failing] = [{ status, at }, false];
  draw();
}

export function markFailing() {
  failing = true;
  draw();
}

addEventListener("signedout", () => {
  [shown, failing] = [undefined, false];
  draw();
});
setInterval(draw, 500);
