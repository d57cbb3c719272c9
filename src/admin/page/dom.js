// Builds and updates the page. Strings only ever become text nodes or attribute values, never markup.

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (Array.isArray(child)) fill(element, {}, child);
    else if (child) element.append(child);
  }
  return element;
}

/** @param {Child[]} children */
export const code = (...children) => html("code", {}, children);

/** @param {Child[]} children */
export const note = (...children) => html("p", { class: "note" }, children);

/** The address of a view. @param {Record<string, string>} parameters */
export const address = (parameters) => `#${new URLSearchParams(parameters)}`;

/** Not a bare `#`, at which a browser scrolls to the top before the reader's place is noted. */
export const OVERVIEW = "#overview";

export const backLink = () => html("p", { "data-id": "back" }, html("a", { href: OVERVIEW }, "← Overview"));

/** A key that wraps after its slashes. @param {string} key */
export const keyText = (key) => key.split(/(?<=.\/)/).map((part) => [part, html("wbr", {})]);

/** @param {string} key */
export const keyLink = (key) => html("a", { class: "key", href: address({ key }), "data-id": key }, keyText(key));

/**
 * @param {string} id
 * @param {string} title
 * @param {Child[]} children
 */
export function section(id, title, ...children) {
  return html("section", { id, "data-id": id, tabindex: -1 }, html("h2", {}, title), children);
}

/** Labelled values, leaving out those that are absent. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const present = pairs.filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value));
  return html(
    "dl",
    {},
    present.map(([label, value]) => [html("dt", {}, label), html("dd", { "data-id": label }, value)]),
  );
}

/**
 * @param {Element[]} heads
 * @param {Element[]} rows
 */
export function table(heads, rows) {
  const parts = [html("thead", {}, html("tr", {}, heads)), html("tbody", {}, rows)];
  return html("div", { class: "scrolls" }, html("table", {}, parts));
}

/**
 * Makes the children of `target` look like `children`. Nodes are kept where they can be, so that an update
 * takes away neither the focus, a selection, nor an opened `details`. `data-id` follows a node that moves.
 * If the focused node goes, its section takes the focus.
 * @param {Element} target
 * @param {Child} children
 */
export function show(target, children) {
  const focused = document.activeElement;
  const fallbacks = [focused, focused?.closest("section"), target];
  patchChildren(target, html("div", {}, children));
  if (focused !== document.activeElement) focus(fallbacks.find((element) => element?.isConnected));
}

/** @param {Element | null | undefined} element */
export function focus(element) {
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-id") : ""}`;

/**
 * @param {Node} target
 * @param {Node} wanted
 */
function patchChildren(target, wanted) {
  const spare = [...target.childNodes];
  const nodes = [...wanted.childNodes].map((next) => {
    const index = spare.findIndex((old) => identity(old) === identity(next));
    return index < 0 ? next : patch(spare.splice(index, 1)[0], next);
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, index) => {
    if (target.childNodes[index] !== node) target.insertBefore(node, target.childNodes[index] ?? null);
  });
}

/**
 * @param {Node} old
 * @param {Node} next
 */
function patch(old, next) {
  if (old.isEqualNode(next)) return old;
  if (old instanceof Element && next instanceof Element) {
    for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
      const value = next.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    patchChildren(old, next);
  } else {
    old.nodeValue = next.nodeValue;
  }
  return old;
}
