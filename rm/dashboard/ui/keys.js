import { isSignedIn } from "./api.js";
import { byId } from "./dom.js";
import { href } from "./route.js";

/** @param {HTMLInputElement} search */
function clear(search) {
  search.value = "";
  search.dispatchEvent(new Event("input", { bubbles: true }));
}

/** @param {string[]} tabs The views that the digits lead to. */
export function listenForKeys(tabs) {
  addEventListener("keydown", (event) => {
    const search = /** @type {HTMLInputElement | null} */ (document.querySelector("input[type=search]"));
    const busy = event.target instanceof Element && event.target.closest("input:not([type=checkbox]), select, dialog");
    if (busy && event.key === "Escape") {
      if (busy === search) clear(search);
      byId("view").focus({ preventScroll: true });
    }
    if (busy || event.ctrlKey || event.metaKey || event.altKey || !isSignedIn()) return;
    const tab = tabs[Number(event.key) - 1];
    if (tab) location.hash = href(tab);
    if (event.key === "/" && search) {
      event.preventDefault();
      search.focus();
    }
  });
}
