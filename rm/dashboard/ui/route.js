// All that chooses what is shown is in the address, as #/view?name=value, so that links and Back work.

export function route() {
  const [, view = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { view: view || "overview", params: new URLSearchParams(query) };
}

/** @param {string} view @param {Record<string, string>} params Empty ones are left out. */
export function href(view, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${view}${query && "?"}${query}`;
}

/** @param {Record<string, string>} changes */
export function hrefWith(changes) {
  const { view, params } = route();
  return href(view, { ...Object.fromEntries(params), ...changes });
}
