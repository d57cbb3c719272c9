// The heat map, and the table of the busiest keys, namespaces or resources.

import { endedStorms, heatLegend, heatStrip, minutes, peak, sparkline, stepsWatched, timeAxis } from "./charts.js";
import { address, html, keyLink, note, section, table } from "./dom.js";
import { between, bytes, rate } from "./format.js";

/** @typedef {{by: string, group: string, namespace?: string, resource?: string}} Choice */
/** @typedef {{by: string, title: string, field: Exclude<keyof GroupStats, "name" | "history">, text: typeof rate}} Column */

export const GROUPS = ["keys", "namespaces", "resources"];

/** A watch sees only commits, and so only the first three. @type {Column[]} */
const COLUMNS = [
  { by: "writes", title: "Writes/s", field: "writes_per_second", text: rate },
  { by: "bytes", title: "Bytes/s", field: "bytes_per_second", text: bytes },
  { by: "size", title: "Size", field: "value_bytes", text: bytes },
  { by: "conflicts", title: "Conflicts/s", field: "conflicts_per_second", text: rate },
  { by: "limited", title: "Limited/s", field: "limited_per_second", text: rate },
  { by: "reads", title: "Reads/s", field: "reads_per_second", text: rate },
  { by: "misses", title: "Misses/s", field: "misses_per_second", text: rate },
];

/** @param {Status} status */
export const columns = (status) => (status.source === "watch" ? COLUMNS.slice(0, 3) : COLUMNS);

/** @param {number | null} share */
const coverage = (share) =>
  share !== null &&
  share < 0.995 &&
  note(`These rows cover ${Math.round(100 * share)}% of the traffic that this levee sees.`);

/**
 * @param {KeyList} reply
 * @param {Finding[]} recent
 */
export function heatSection({ keys, share, status }, recent) {
  const steps = stepsWatched(status);
  const young = minutes(steps) < 15 ? ` (levee started ${between(status.started, status.time)} ago)` : "";
  const rows = keys.map(({ key, history }) => {
    const most = html("span", { class: "note number" }, `peak ${rate(peak(history))}/s`);
    return html(
      "div",
      { class: "heat-row", "data-id": key },
      keyLink(key),
      heatStrip(history, steps, status.time),
      most,
    );
  });
  const foot = html("div", { class: "heat-row" }, heatLegend(), timeAxis(steps, status.time));
  const title = `Writes in the last ${minutes(steps)} minutes${young}`;
  return section(
    "heat",
    title,
    rows.length > 0 ? [rows, foot, coverage(share)] : note("None so far."),
    endedStorms(recent, status.time),
  );
}

/**
 * @param {KeyList | NamespaceList | ResourceList} reply
 * @param {Choice} choice
 */
export function topSection(reply, choice) {
  const { share, status } = reply;
  const rows = "keys" in reply ? reply.keys : "namespaces" in reply ? reply.namespaces : reply.resources;
  const within = [choice.resource, choice.namespace]
    .filter(Boolean)
    .map((name) => ` in ${name}`)
    .join("");
  const tabs = GROUPS.map((group) => {
    const current = group === choice.group && !within;
    return html("a", { href: address({ by: choice.by, group }), "aria-current": current }, group);
  });
  const steps = stepsWatched(status);
  const trends = choice.group !== "namespaces";
  const heads = [
    html("th", {}, "Name"),
    ...(trends ? [html("th", { class: "trend" }, `${minutes(steps)} min`)] : []),
    ...columns(status).map(({ by, title }) => {
      const sort = html("a", { href: address({ ...choice, by }) }, title);
      return html("th", { class: "number", "aria-sort": by === choice.by && "descending" }, sort);
    }),
  ];
  const body = rows.map((row) =>
    html(
      "tr",
      { "data-id": "key" in row ? row.key : row.name },
      html("td", { class: "name" }, name(row, choice), "findings" in row && row.findings.map(badge)),
      trends && html("td", { class: "trend" }, sparkline(row.history, steps)),
      columns(status).map(({ field, text }) => figure(row[field], text)),
    ),
  );
  return section(
    "top",
    `Top ${choice.group}${within}`,
    html("nav", { "aria-label": "Group by" }, tabs),
    rows.length > 0 ? table(heads, body) : note("No traffic seen here yet."),
    coverage(share),
  );
}

/** @param {string} kind */
const badge = (kind) => [" ", html("span", { class: "kind" }, kind)];

/**
 * @param {number} value
 * @param {Column["text"]} text
 */
const figure = (value, text) => html("td", { class: value ? "number" : "number note" }, value ? text(value) : "0");

/**
 * @param {KeyRow | GroupStats} row
 * @param {Choice} choice
 */
function name(row, { by, group }) {
  if ("key" in row) return keyLink(row.key);
  const href = address({ by, [group === "namespaces" ? "namespace" : "resource"]: row.name });
  return html("a", { class: "key", href }, row.name);
}
