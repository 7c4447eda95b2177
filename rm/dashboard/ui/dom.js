// Views describe a page as fresh elements, and patch makes the page match. Strings only ever become text nodes.

/** @typedef {Node | string | number | false | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Content */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** @param {Element} element @param {Attributes} attributes @param {Content[]} content */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const leaf of content.flat(2)) {
    if (leaf !== undefined && leaf !== false && leaf !== "") element.append(leaf instanceof Node ? leaf : String(leaf));
  }
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {Content[]} content */
export const h = (tag, attributes = {}, ...content) => fill(document.createElement(tag), attributes, content);

/** @param {string} tag @param {Attributes} attributes @param {Content[]} content */
export const svg = (tag, attributes = {}, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Node} node */
const kindOf = (node) => `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;

/**
 * Keeps the nodes that it can, and so focus, selection, scrolling and what was typed.
 * An element with a data-key is only ever reused for the same key. One with data-drawn-apart keeps the content that it has.
 * @param {Element} live @param {Element} fresh
 */
export function patch(live, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of live.childNodes) spare.set(kindOf(node), [...(spare.get(kindOf(node)) ?? []), node]);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = spare.get(kindOf(node))?.shift();
    if (old instanceof Element && node instanceof Element) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      if (!old.hasAttribute("data-drawn-apart")) patch(old, node);
    } else if (old instanceof Text && node instanceof Text && old.data !== node.data) {
      // Adding to a text keeps a selection within it, which replacing it would not.
      if (node.data.startsWith(old.data)) old.appendData(node.data.slice(old.length));
      else old.data = node.data;
    }
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, i) => {
    if (live.childNodes[i] !== node) live.insertBefore(node, live.childNodes[i] ?? null);
  });
}
