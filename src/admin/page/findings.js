// Findings: what is wrong, who does it, and what to do.

import { prose, snippet } from "./copy.js";
import { address, code, facts, html, keyLink, note, section } from "./dom.js";
import { between, bytes, count, period, plural, rate } from "./format.js";

/**
 * @param {FindingList} reply
 * @param {boolean} expanded Whether the advice starts out shown.
 * @param {Child} whenEmpty
 */
export function findingsSection({ findings, recent, silenced, status }, expanded, whenEmpty) {
  /** @param {Finding[]} list */
  const cards = (list) =>
    html(
      "div",
      { class: "cards" },
      list.map((one) => card(one, status.time, expanded)),
    );
  const replayed = recent.some((finding) => !finding.since);
  const earlier = html("summary", {}, `${recent.length} earlier`);
  const hidden = html("summary", {}, `${silenced.length} silenced, and still going on`);
  const none = status.blind.length > 0 ? "No finding is open, but that is no all-clear" : "No open findings";
  return section(
    "findings",
    findings.length > 0 ? `Open findings (${findings.length})` : none,
    findings.length > 0 ? cards(findings) : status.blind.length === 0 && whenEmpty,
    silenced.length > 0 && html("details", { class: "earlier", "data-id": "silenced" }, hidden, cards(silenced)),
    recent.length > 0 &&
      html("details", { class: "earlier", "data-id": "earlier", open: replayed }, earlier, cards(recent)),
    cannotFind(status),
  );
}

/** @param {Status} status */
function cannotFind({ unavailable }) {
  return [...new Set(unavailable.map(({ reason }) => reason))].map((reason) => {
    const kinds = unavailable.filter((one) => one.reason === reason).map(({ kind }) => kind);
    return note(`Cannot find ${kinds.join(", ")}: `, prose(reason));
  });
}

/**
 * @param {Finding} finding
 * @param {string} now
 * @param {boolean} expanded
 */
function card(finding, now, expanded) {
  const { kind, rule, todo, since, until } = finding;
  const id = `${finding.id} ${since}`;
  const raised = since && !until && !finding.silenced && finding.severity !== "info";
  // A backtick in someone else's text must not make a command of it.
  const plain = [finding.key, finding.summary, finding.fields, finding.writers].join().includes("`");
  const brake = since && !until && finding.remedy && !finding.held_back;
  const evidence = Object.entries(finding.evidence);
  return html(
    "article",
    { class: raised ? "card finding open" : "card finding", "data-id": id },
    html("h3", {}, html("span", { class: "kind" }, kind), " ", subject(finding), " ", age(finding, now)),
    html("p", {}, finding.summary),
    facts([
      ["Id", code(finding.id)],
      [
        "When",
        finding.since &&
          finding.until &&
          period(finding.totals?.start ?? finding.since, finding.totals?.end ?? finding.until),
      ],
      ["Cost a day", finding.cost && cost(finding.cost)],
      ["Fields", finding.fields.map((field) => code(field))],
      [
        kind === "miss_storm" || kind === "list_storm" ? "Readers" : "Writers",
        finding.writers.map((writer) => code(writer)),
      ],
      ["Seen by", finding.local && "this levee only: it rests on calls that passed through it"],
      ["Ranges", finding.ranges?.map(({ name, range }) => code(`${name} ${range}`))],
    ]),
    html(
      "details",
      { open: expanded },
      html("summary", {}, "What to do"),
      html("p", {}, plain ? todo : prose(todo)),
      rule && snippet(rule),
      brake && [html("p", {}, "To slow it now on every sidecar:"), snippet(`levee brake ${finding.id}`)],
      html("div", { class: "note" }, facts(evidence.map(([name, value]) => [name.replaceAll("_", " "), told(value)]))),
    ),
  );
}

/** @param {NonNullable<Finding["cost"]>} cost */
function cost({ writes_per_day: writes, history_bytes_per_day: history, objects_per_day: objects }) {
  return `${plural(writes, "write")} and ${objects > 0 ? plural(objects, "more object") : `${bytes(history)} of history`}`;
}

/** @param {Finding} finding */
function subject({ key, resource, namespace }) {
  if (key) return keyLink(key);
  const href = address({ resource, ...(namespace && { namespace }) });
  return html("a", { class: "key", href }, namespace ? `${resource} in ${namespace}` : resource);
}

/**
 * @param {Finding} finding
 * @param {string} now
 */
function age({ severity, since, until, silenced, held_back: held, unconfirmed_since: unconfirmed }, now) {
  let text = "in replayed history";
  if (until) text = `${silenced ? "silenced" : unconfirmed ? "last seen" : "ended"} ${between(until, now)} ago`;
  else if (since) text = `${silenced ? "silenced, " : ""}for ${between(since, now)}`;
  if (held) text += ", held back";
  if (unconfirmed) text += until ? ", before levee was blind" : `; unconfirmed for ${between(unconfirmed, now)}`;
  return html("span", { class: "note age" }, `${severity}, ${text}`);
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function told(value) {
  if (typeof value === "number") return Number.isInteger(value) || value < 0 ? count(value) : rate(value);
  if (Array.isArray(value)) return value.map(told).join("; ");
  if (value instanceof Object)
    return Object.entries(value)
      .map(([name, part]) => `${name} ${told(part)}`)
      .join(", ");
  return String(value ?? "unknown");
}
