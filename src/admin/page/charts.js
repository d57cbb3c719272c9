// Pictures of a history: writes a second in steps of ten seconds, the last of which is now.

import { html, keyLink, svg } from "./dom.js";
import { bytes, clock, count, period, rate, secondsBetween } from "./format.js";

const MAX_STEPS = 90;
const STEPS_A_MINUTE = 6;
const STEP_SECONDS = 10;
/** Where each shade of heat begins. Fixed, so that a shade means the same on any day. */
const HEAT = [0, 1, 3, 10, 30, 100];

/** @param {number} perSecond */
const shade = (perSecond) => `heat-${HEAT.filter((least) => perSecond >= least).length}`;

/** @param {number[]} history */
export const peak = (history) => Math.max(0, ...history);

/**
 * How many steps the charts span: 15 minutes, or 3, 6, 9 or 12 while levee is younger than that.
 * @param {Status} status
 */
export function stepsWatched({ started, time }) {
  const third = Math.ceil((secondsBetween(started, time) + STEP_SECONDS) / 180);
  return Math.min(Math.max(third, 1) * 3 * STEPS_A_MINUTE, MAX_STEPS);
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
 * @param {string} now
 */
export function heatStrip(history, steps, now) {
  const cells = history.map((value, index) => {
    const back = history.length - index;
    const tip = svg(
      "title",
      {},
      `${rate(value)} writes/s, ${clock(Date.parse(now) - (back - 1) * STEP_SECONDS * 1000)} UTC`,
    );
    return value > 0 && svg("rect", { class: shade(value), x: steps - back, width: 1, height: 10 }, tip);
  });
  return chart("strip", steps, history, cells);
}

/**
 * Storms that have ended, from their findings, which outlast both the charts' span and a restart.
 * @param {Finding[]} recent
 * @param {string} now
 */
export function endedStorms(recent, now) {
  const storms = recent.flatMap(({ totals, ...rest }) => (totals ? [{ ...rest, totals }] : [])).slice(0, 10);
  if (storms.length === 0) return null;
  const seconds = Math.max(60, ...storms.map(({ totals }) => secondsBetween(totals.start, now)));
  /** @param {string} time */
  const x = (time) => MAX_STEPS * (1 - secondsBetween(time, now) / seconds);
  const rows = storms.map(({ id, since, key, resource, totals }) => {
    const told = `${period(totals.start, totals.end)}: ${count(totals.count)} in all, ${bytes(totals.bytes)}`;
    const width = Math.max(x(totals.end) - x(totals.start), 0.5);
    const bar = svg(
      "rect",
      { class: shade(totals.peak_per_second), x: x(totals.start), width, height: 10 },
      svg("title", {}, told),
    );
    const frame = { viewBox: `0 0 ${MAX_STEPS} 10`, preserveAspectRatio: "none" };
    return html(
      "div",
      { class: "heat-row ended", "data-id": `${id} ${since}` },
      html("div", {}, key ? keyLink(key) : resource, html("div", { class: "note" }, told)),
      svg("svg", { class: "strip", role: "img", "aria-label": told, ...frame }, bar),
      html("span", { class: "note number" }, `peak ${rate(totals.peak_per_second)}/s`),
    );
  });
  const foot = html("div", { class: "heat-row" }, html("span", {}), timeAxis(seconds / STEP_SECONDS, now));
  return [html("h3", {}, "Storms that have ended"), rows, foot];
}

/**
 * @param {number} steps
 * @param {string} now
 */
export function timeAxis(steps, now) {
  /** @param {number} thirds */
  const ago = (thirds) =>
    clock(Date.parse(now) - (thirds * steps * STEP_SECONDS * 1000) / 3).slice(0, minutes(steps) < 3 ? 8 : 5);
  const marks = [`${ago(3)} UTC`, ago(2), ago(1), "now"].map((mark) => html("span", {}, mark));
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
