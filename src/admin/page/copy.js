// Rules and commands, each with a button that copies it.

import { code, html } from "./dom.js";

/** @param {string} text */
const button = (text) => html("button", { class: "copy", "aria-label": `Copy ${text}` }, "Copy");

/** @param {string} text */
export const snippet = (text) =>
  html("div", { class: "snippet", "data-id": text.split("\n")[0] }, html("pre", {}, text), button(text));

/** levee's sentences, in which code stands between backticks. @param {string} text */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => {
    if (index % 2 === 0) return part;
    const isCommand = /^(levee|kubectl|etcdctl|etcdutl|oc) /.test(part);
    return html("span", { "data-id": part }, code(part), isCommand && button(part));
  });
}

/**
 * Unlike `navigator.clipboard`, this also works on plain HTTP. If the browser refuses, the text is left selected.
 * @param {HTMLElement} pressed
 * @returns What to tell the reader.
 */
export function copy(pressed) {
  const source = /** @type {Node} */ (pressed.previousSibling);
  getSelection()?.selectAllChildren(source);
  // A copied selection would lose the newline that ends a rule.
  const exactly = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", source.textContent ?? "");
    event.preventDefault();
  };
  document.addEventListener("copy", exactly);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", exactly);
  return copied ? "Copied" : "Selected: press Ctrl+C to copy";
}
