// Where the reader is in a view: what is on screen, what is open, and what has the focus.

import { focus, html } from "./dom.js";

/** @typedef {{section?: string, offset: number, open: string[], focused: string}} Place */

/** @type {Record<string, string>} */
const SHORT_TITLES = { heat: "history", limits: "rules", further: "commands" };

/** @param {string} selector */
const all = (selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(`main ${selector}`)]);

/**
 * Tells an element from the others, also after its view has been built again.
 * @param {Element | null} element
 * @returns {string}
 */
function path(element) {
  if (!element) return "";
  const own = element.getAttribute("data-id") ?? element.getAttribute("href") ?? element.tagName;
  return `${path(element.parentElement?.closest("[data-id]") ?? null)} ${own}`;
}

/** It goes by a section, since the findings above may take another height by the time it is restored. */
export function currentPlace() {
  const section = all("section").findLast((one) => one.getBoundingClientRect().top < innerHeight / 2);
  return {
    section: scrollY > 0 ? section?.id : undefined,
    offset: scrollY > 0 && section ? section.getBoundingClientRect().top : -scrollY,
    open: all("details[open]").map(path),
    focused: path(document.activeElement),
  };
}

/** @param {Place} place */
export function restore({ section, offset, open, focused }) {
  for (const details of all("details")) details.toggleAttribute("open", open.includes(path(details)));
  const anchor = (section && document.getElementById(section)) || document.documentElement;
  focus(all(":is(a, button, summary, section)").find((one) => path(one) === focused) ?? anchor);
  scrollBy(0, anchor.getBoundingClientRect().top - offset);
}

/**
 * Takes the reader to what a new address names: the table if it chooses one, and otherwise the top.
 * @param {URLSearchParams} parameters
 */
export function arrive(parameters) {
  const table = ["by", "group", "resource", "namespace"].some((name) => parameters.has(name));
  const section = table && document.getElementById("top");
  if (!section) {
    if (document.activeElement !== document.body || parameters.has("key")) focus(document.querySelector("main"));
    scrollTo(0, 0);
  } else if (section.contains(document.activeElement)) {
    section.scrollIntoView({ block: "nearest" });
  } else {
    skipTo("top");
  }
}

/** @param {string} id */
export function skipTo(id) {
  focus(document.getElementById(id));
  document.getElementById(id)?.scrollIntoView();
}

/** A button for each section of the view. */
export function skipButtons() {
  const buttons = all("section").map(({ id }) => html("button", { "data-id": id }, SHORT_TITLES[id] ?? id));
  return buttons.length > 1 && ["Skip to", buttons];
}
