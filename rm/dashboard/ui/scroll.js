// Where the page is scrolled to after a link or Back. The browser cannot do this itself, since a view arrives after its address.

import { route } from "./route.js";

history.scrollRestoration = "manual";

/** How far each entry of the history was scrolled when it was left. @type {Map<number, number>} */
const positions = new Map();
let entry = 0;
let pageOfList = "";
/** What is to be done once the new address has been drawn. @type {((isNewView: boolean) => void) | undefined} */
let pending;

/** Follows a change of address, while the old view is still on the screen. */
export function noteNavigation() {
  positions.set(entry, scrollY);
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  entry = history.state.entry;
  const [position, before] = [positions.get(entry) ?? history.state.beforeReload, pageOfList];
  pageOfList = route().params.get("after") ?? "";
  pending = (isNewView) => {
    if (position !== undefined || isNewView) scrollTo(0, position ?? 0);
    else if (pageOfList !== before) document.querySelector(".pager")?.closest(".card")?.scrollIntoView();
  };
}

/** @param {boolean} isNewView */
export function scrollAfterDrawing(isNewView) {
  pending?.(isNewView);
  pending = undefined;
}

addEventListener("beforeunload", () => history.replaceState({ entry, beforeReload: scrollY }, ""));
