// Each range as a map of its addresses, with recent changes lit.

import { legend } from "./charts.js";
import { address, code, html, note, section, svg } from "./dom.js";
import { between, bytes, count, duration, fullness, percent, secondsBetween } from "./format.js";

const COLUMNS = 32;
const LIT_SECONDS = 60;

/**
 * @param {RangeView[]} ranges
 * @param {Status} status
 * @param {number} changes How many to list for each range.
 */
export function rangesSection(ranges, { time, blind }, changes) {
  if (ranges.length === 0 && blind.length > 0) {
    return section("ranges", "Ranges", note("None are known, which may be for the reason above."));
  }
  if (ranges.length === 0) {
    const advice = ["If the apiserver has its own ", code("--etcd-prefix"), ", add that to ", code("prefixes"), "."];
    return section("ranges", "Ranges", note("This etcd has no bitmap or ServiceCIDR that levee can read. ", advice));
  }
  const meanings = legend([
    ["fill-0", "free"],
    ["fill-1", "partly used"],
    ["fill-3", "full"],
    ["allocated", "taken in the last minute"],
    ["released", "given back"],
  ]);
  const cards = html(
    "div",
    { class: "cards" },
    ranges.map((range) => card(range, time, changes)),
  );
  return section("ranges", "Ranges", cards, meanings);
}

/**
 * @param {RangeView} range
 * @param {string} now
 * @param {number} changes
 */
function card(range, now, changes) {
  const { used, capacity, unit, map } = range;
  const full = !range.stale && fullness(used, capacity);
  const remarks = [
    range.stale && "Stale: IPAddress objects have replaced this bitmap.",
    range.within && `Lies within ${range.within}.`,
    range.full_in_seconds !== null && `Full in about ${duration(range.full_in_seconds)} at this rate.`,
    range.leaked && `${count(range.leaked)} held by no Service.`,
    range.bytes_per_changed_bit && `${bytes(range.bytes_per_changed_bit)} written for each changed bit.`,
  ];
  const recent = range.recent.slice(0, changes).map(({ time, action, item, owner }) => {
    const service = owner ?? (range.owners_known ? "no Service" : "Service unknown");
    const context = html("span", { class: "note" }, ` · ${service} · ${between(time, now)} ago`);
    return html("li", {}, action === "allocated" ? "took " : "gave back ", code(item), context);
  });
  const scale = map.cell_size > 1 ? `${count(map.cell_size)} a cell` : "";
  return html(
    "article",
    { class: full ? "card range open" : "card range", "data-id": `${range.key} ${range.range}` },
    html(
      "h3",
      {},
      html("a", { class: "key", href: address({ key: range.key }) }, range.name),
      " ",
      code(range.range),
      " ",
      full && html("span", { class: "kind full" }, full),
    ),
    html(
      "p",
      {},
      `${count(used)} of ${count(capacity)} ${capacity === 1 ? unit.replace(/e?s$/, "") : unit} (${percent(used, capacity)}). `,
      full && html("strong", {}, `${count(Math.max(capacity - used, 0))} left. `),
      remarks.filter(Boolean).join(" "),
    ),
    addressMap(range, now),
    html(
      "div",
      { class: "axis note" },
      [map.first, scale, map.last].map((mark) => html("span", {}, mark)),
    ),
    html("ul", {}, recent),
  );
}

/**
 * @param {RangeView} range
 * @param {string} now
 */
function addressMap({ map, recent, capacity, range }, now) {
  const lit = recent.filter(({ time }) => secondsBetween(time, now) < LIT_SECONDS);
  const cells = map.cells.map((used, index) => {
    const size = Math.max(Math.min(map.cell_size, capacity - index * map.cell_size), used, 1);
    const fill = used === size ? 3 : Math.ceil((2 * used) / size);
    const change = lit.find(({ cell }) => cell === index);
    const tip = `${count(used)} of ${count(size)} used${change ? `; ${change.item} ${change.action}` : ""}`;
    const place = { x: (index % COLUMNS) * 10, y: Math.floor(index / COLUMNS) * 10, width: 9, height: 9, rx: 1.5 };
    return svg("rect", { class: change?.action ?? `fill-${fill}`, ...place }, svg("title", {}, tip));
  });
  const viewBox = `0 0 ${COLUMNS * 10 - 1} ${Math.max(Math.ceil(cells.length / COLUMNS), 1) * 10}`;
  return svg("svg", { class: "map", viewBox, role: "img", "aria-label": `A map of ${range}` }, cells);
}
