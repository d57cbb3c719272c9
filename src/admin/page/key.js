// One key: what it is, how fast it changes, what changes, and who does it.

import { endedStorms, peak, sparkline, stepsWatched, timeAxis } from "./charts.js";
import { snippet } from "./copy.js";
import { backLink, code, facts, html, keyLink, keyText, note, section, table } from "./dom.js";
import { findingsSection } from "./findings.js";
import { between, bytes, plural, rate } from "./format.js";
import { rangesSection } from "./ranges.js";
import { columns } from "./traffic.js";

/** @param {Explanation & KeyActivity} reply Only a tracked key has the activity. */
export function keyPage(reply) {
  const { key, about, ranges, commands, status } = reply;
  const isRange = ranges.length > 0;
  return [
    backLink(),
    html("h1", { class: "key" }, keyText(key)),
    html("p", {}, about),
    reply.tracked ? [traffic(reply, status), !isRange && causes(reply)] : !isRange && untracked(reply.similar),
    endedStorms(reply.recent, status.time),
    (reply.tracked || reply.findings.length + reply.recent.length > 0) && findingsSection(reply, true, null),
    isRange && rangesSection(ranges, status, 20),
    reply.tracked && !isRange && reply.changes.length > 0 && changes(reply.changes, status.time),
    section("further", "To look further", commands.map(snippet)),
  ];
}

/** @param {string[]} similar */
function untracked(similar) {
  return [
    note(
      "levee has no figures for this key. It keeps them for the busiest keys, so this one is quieter than those, or does not exist.",
    ),
    facts([["Similar", similar.map(keyLink)]]),
  ];
}

/**
 * @param {KeyActivity} activity
 * @param {Status} status
 */
function traffic(activity, status) {
  const figures = columns(status).map(({ title, field, text }) =>
    html("div", {}, html("strong", {}, text(activity[field])), html("span", { class: "note" }, title)),
  );
  const caption = `${plural(activity.writes, "write")} seen; at most ${rate(peak(activity.history))} a second.`;
  const steps = stepsWatched(status);
  const history = html(
    "div",
    { class: "history" },
    note(caption),
    sparkline(activity.history, steps),
    timeAxis(steps, status.time),
  );
  return html("div", { class: "card" }, html("div", { class: "figures" }, figures), activity.writes > 0 && history);
}

/** @param {KeyActivity} activity */
function causes({ fields, writers, changes: recent, encoding, writes }) {
  const why = recent.find((change) => change.note)?.note;
  const tallies = fields.map((field) =>
    html(
      "div",
      {},
      code(field.name),
      html("span", { class: "note" }, ` in ${field.count} of ${plural(recent.length, "recent write")}`),
    ),
  );
  return facts(
    writes === 0
      ? []
      : [
          ["Changes", tallies.length > 0 ? tallies : `unknown${why ? `: ${why}` : ""}`],
          ["Writers", writers.length > 0 ? writers.map((writer) => code(writer)) : "unknown"],
          ["Stored as", encoding],
        ],
  );
}

/**
 * @param {Change[]} recent
 * @param {string} now
 */
function changes(recent, now) {
  const rows = recent.map((change) => {
    const fields = change.fields.map(({ path, change: how }) => html("div", {}, `${how} `, code(path)));
    const otherwise = [change.operation, change.note].filter(Boolean).join(": ");
    const figures = [
      change.time ? between(change.time, now) : "replayed",
      String(change.revision),
      bytes(change.value_bytes),
    ];
    return html(
      "tr",
      { "data-id": change.revision },
      figures.map((figure) => html("td", { class: "number" }, figure)),
      html("td", { class: "writer" }, change.writer ? code(change.writer) : html("span", { class: "note" }, "unknown")),
      html(
        "td",
        { class: "name" },
        fields.length > 0 ? fields : otherwise,
        change.more_fields > 0 && `and ${change.more_fields} more`,
      ),
    );
  });
  const heads = ["Ago", "Revision", "Size", "Writer", "Change"].map((title, index) =>
    html("th", { class: index < 3 && "number" }, title),
  );
  return section("changes", "Recent changes", table(heads, rows));
}
