// Says how something that the user asked for went.

import { byId, h } from "./dom.js";

const fadeMs = 10_000;

let fading = 0;

/** @param {Element[]} content */
function show(...content) {
  clearTimeout(fading);
  byId("toast").replaceChildren(...content);
}

/** @param {string} text @param {"good" | "warn"} tone The second is for a request that changed nothing. */
export function say(text, tone = "good") {
  show(h("p", { class: `notice ${tone}` }, text));
  fading = setTimeout(show, fadeMs);
}

/** A failure does not fade. @param {string} headline @param {string} text */
export const complain = (headline, text) =>
  show(h("p", { class: "notice bad", role: "alert" }, h("b", {}, `${headline}. `), text, h("button", {}, "Dismiss")));

byId("toast").addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && show());
addEventListener("signedout", () => show());
