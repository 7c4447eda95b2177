import { messageOf } from "./api.js";
import { byId, h } from "./dom.js";

const successMs = 10_000;

let fading = 0;

function dismiss() {
  clearTimeout(fading);
  byId("toast").replaceChildren();
}

/**
 * Says how something went. A failure stays until it is dismissed.
 * @param {Promise<string>} outcome @param {string} failure Such as "Could not kill it".
 */
export async function report(outcome, failure) {
  try {
    const text = await outcome;
    dismiss();
    byId("toast").append(h("p", { class: "notice good" }, text));
    fading = setTimeout(dismiss, successMs);
  } catch (error) {
    dismiss();
    byId("toast").append(h("p", { class: "notice bad", role: "alert" }, h("b", {}, `${failure}. `), messageOf(error), h("button", {}, "Dismiss")));
  }
}

byId("toast").addEventListener("click", ({ target }) => target instanceof HTMLButtonElement && dismiss());
addEventListener("signedout", dismiss);
