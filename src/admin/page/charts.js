// Pictures of a history: writes a second in steps of ten seconds, the last of which is now.

import { html, svg } from "./dom.js";
import { duration, rate } from "./format.js";

const STEPS = 90;
const STEP_SECONDS = 10;
/** Where each shade of heat begins. Fixed, so that a shade means the same on any day. */
const HEAT = [0, 1, 3, 10, 30, 100];

/** @param {number[]} history */
export const peak = (history) => Math.max(0, ...history);

/**
 * @param {string} name
 * @param {number[]} history
 * @param {Child} shapes
 */
function chart(name, history, shapes) {
  const label = `At most ${rate(peak(history))} writes a second in the last 15 minutes`;
  const frame = { viewBox: `0 0 ${STEPS} 10`, preserveAspectRatio: "none" };
  return svg("svg", { class: name, role: "img", "aria-label": label, ...frame }, shapes);
}

/** @param {number[]} history */
export function sparkline(history) {
  const start = STEPS - history.length;
  const scale = 9 / (peak(history) || 1);
  const steps = history.map((value, index) => `V${(10 - value * scale).toFixed(2)}H${start + index + 1}`);
  return chart("spark", history, svg("path", { d: `M${start} 10${steps.join("")}V10` }));
}

/** @param {number[]} history */
export function heatStrip(history) {
  const cells = history.map((value, index) => {
    const back = history.length - index;
    const shade = HEAT.filter((least) => value >= least).length;
    const tip = svg("title", {}, `${rate(value)} writes/s, ${duration((back - 1) * STEP_SECONDS)} ago`);
    return value > 0 && svg("rect", { class: `heat-${shade}`, x: STEPS - back, width: 1, height: 10 }, tip);
  });
  return chart("strip", history, cells);
}

export function timeAxis() {
  const marks = ["15 min ago", "10", "5", "now"].map((mark) => html("span", {}, mark));
  return html("div", { class: "axis note", "aria-hidden": true }, marks);
}

/** @param {[string, string][]} entries The class of each swatch, and what it means. */
export function legend(entries) {
  const items = entries.map(([name, text]) => html("span", {}, html("i", { class: name }), text));
  return html("p", { class: "legend note" }, items);
}

export function heatLegend() {
  /** @param {number} least */
  const meaning = (least) => (least === 0 ? "under 1" : `${least}+${least === HEAT.at(-1) ? " writes/s" : ""}`);
  return legend(HEAT.map((least, index) => [`heat-${index + 1}`, meaning(least)]));
}
