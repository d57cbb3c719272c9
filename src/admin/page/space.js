// What holds etcd's space, as bars.

import { legend } from "./charts.js";
import { html, note, section, svg } from "./dom.js";
import { between, bytes, percent, plural } from "./format.js";

const ROWS = 6;

/** @param {SpaceReply} reply */
export function spaceSection({ survey, status }) {
  if (!survey) return null;
  const { live, history, free } = survey.pages;
  const size = live + history + free;
  const quota = status.database?.quota_bytes;
  /** @type {[string, string, number][]} */
  const parts = [
    ["fill-3", "live data, freed by deleting", live],
    ["heat-3", "history, freed by compacting", history],
    ["fill-1", "free pages, freed by defragmenting", free],
  ];
  return section(
    "space",
    "What holds the space",
    note(
      `Estimated from a sample ${between(survey.time, status.time)} ago, when the database took ${bytes(size)}`,
      quota ? `, ${percent(size, quota)} of its quota.` : ".",
    ),
    bar(parts, Math.max(size, quota ?? 0), 24),
    legend(parts.map(([colour, name, amount]) => [colour, `${bytes(amount)} of ${name}`])),
    html("div", { class: "cards" }, card("Resources", survey.resources), card("Namespaces", survey.namespaces)),
  );
}

/**
 * @param {string} title
 * @param {UsageRow[]} rows
 */
function card(title, rows) {
  const lines = rows
    .slice(0, ROWS)
    .map(({ name, objects, live_bytes: amount }) => [
      html(
        "div",
        { class: "axis" },
        html("span", { class: "key" }, name),
        html("span", { class: "note" }, `${bytes(amount)} in ${plural(objects, "object")}`),
      ),
      bar([["fill-3", name, amount]], rows[0].live_bytes, 8),
    ]);
  return html("article", { class: "card" }, html("h3", {}, title), lines);
}

/**
 * @param {[string, string, number][]} parts Each with its colour, name and bytes.
 * @param {number} whole
 * @param {number} height
 */
function bar(parts, whole, height) {
  const share = (/** @type {number} */ amount) => `${(100 * amount) / Math.max(whole, 1)}%`;
  const pieces = parts.map(([colour, name, amount], index) => {
    const x = share(parts.slice(0, index).reduce((sum, part) => sum + part[2], 0));
    return svg(
      "rect",
      { class: colour, x, width: share(amount), height },
      svg("title", {}, `${name}: ${bytes(amount)}`),
    );
  });
  const track = svg("rect", { class: "fill-0", width: "100%", height });
  return svg("svg", { width: "100%", height, "aria-hidden": "true" }, track, pieces);
}
