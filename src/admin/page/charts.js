// Pictures of a history: writes a second in steps of ten seconds, the last of which is now.

import { html, svg } from "./dom.js";
import { duration, rate, secondsBetween } from "./format.js";

const MOST_STEPS = 90;
const STEPS_A_MINUTE = 6;
const STEP_SECONDS = 10;
/** Where each shade of heat begins. Fixed, so that a shade means the same on any day. */
const HEAT = [0, 1, 3, 10, 30, 100];

/** @param {number[]} history */
export const peak = (history) => Math.max(0, ...history);

/**
 * How many steps the charts span: 15 minutes, or 3, 6, 9 or 12 while levee is younger than that.
 * @param {Status} status
 */
export function stepsWatched({ started, time }) {
  const third = Math.ceil((secondsBetween(started, time) + STEP_SECONDS) / 180);
  return Math.min(Math.max(third, 1) * 3 * STEPS_A_MINUTE, MOST_STEPS);
}

/** @param {number} steps */
export const minutes = (steps) => steps / STEPS_A_MINUTE;

/**
 * @param {string} name
 * @param {number} steps
 * @param {number[]} history
 * @param {Child} shapes
 */
function chart(name, steps, history, shapes) {
  const label = `At most ${rate(peak(history))} writes a second in the last ${minutes(steps)} minutes`;
  const frame = { viewBox: `0 0 ${steps} 10`, preserveAspectRatio: "none" };
  return svg("svg", { class: name, role: "img", "aria-label": label, ...frame }, shapes);
}

/**
 * @param {number[]} history
 * @param {number} steps
 */
export function sparkline(history, steps) {
  const start = steps - history.length;
  const scale = 9 / (peak(history) || 1);
  const outline = history.map((value, index) => `V${(10 - value * scale).toFixed(2)}H${start + index + 1}`);
  return chart("spark", steps, history, svg("path", { d: `M${start} 10${outline.join("")}V10` }));
}

/**
 * @param {number[]} history
 * @param {number} steps
 */
export function heatStrip(history, steps) {
  const cells = history.map((value, index) => {
    const back = history.length - index;
    const shade = HEAT.filter((least) => value >= least).length;
    const tip = svg("title", {}, `${rate(value)} writes/s, ${duration((back - 1) * STEP_SECONDS)} ago`);
    return value > 0 && svg("rect", { class: `heat-${shade}`, x: steps - back, width: 1, height: 10 }, tip);
  });
  return chart("strip", steps, history, cells);
}

/** @param {number} steps */
export function timeAxis(steps) {
  const third = minutes(steps) / 3;
  const marks = [`${3 * third} min ago`, `${2 * third}`, `${third}`, "now"].map((mark) => html("span", {}, mark));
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
