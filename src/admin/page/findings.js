// Findings: what is wrong, who does it, and what to do.

import { address, code, facts, html, keyLink, note, section } from "./dom.js";
import { between, count, rate } from "./format.js";

/**
 * @param {Findings} reply
 * @param {boolean} expanded Whether the advice starts out shown.
 * @param {Child} whenEmpty
 */
export function findingsSection({ findings, recent, status }, expanded, whenEmpty) {
  /** @param {Finding[]} list */
  const cards = (list) =>
    html(
      "div",
      { class: "cards" },
      list.map((one) => card(one, status.time, expanded)),
    );
  const replayed = recent.some((finding) => !finding.since);
  const earlier = html("summary", {}, `${recent.length} earlier`);
  return section(
    "findings",
    findings.length > 0 ? `Open findings (${findings.length})` : "No open findings",
    findings.length > 0 ? cards(findings) : whenEmpty,
    recent.length > 0 && html("details", { class: "earlier", open: replayed }, earlier, cards(recent)),
    blindSpots(status),
  );
}

/** @param {Status} status */
function blindSpots({ unavailable }) {
  return [...new Set(unavailable.map(({ reason }) => reason))].map((reason) => {
    const kinds = unavailable.filter((one) => one.reason === reason).map(({ kind }) => kind);
    return note(`Cannot find ${kinds.join(", ")}: ${reason}`);
  });
}

/**
 * @param {Finding} finding
 * @param {string} now
 * @param {boolean} expanded
 */
function card(finding, now, expanded) {
  const { kind, resource, namespace, key, rule, advice, since, until } = finding;
  const id = JSON.stringify([kind, resource, namespace, key, since]);
  const prose = rule && advice.endsWith(rule) ? advice.slice(0, -rule.length) : advice;
  const evidence = Object.entries(finding.evidence);
  return html(
    "article",
    { class: since && !until ? "card finding open" : "card finding", "data-id": id },
    html("h3", {}, html("span", { class: "kind" }, kind), " ", subject(finding), " ", age(finding, now)),
    html("p", {}, finding.summary),
    facts([
      ["Fields", finding.fields.map((field) => code(field))],
      [
        kind === "miss_storm" || kind === "list_storm" ? "Readers" : "Writers",
        finding.writers.map((writer) => code(writer)),
      ],
      ["Ranges", finding.ranges?.map(({ name, range }) => code(`${name} ${range}`))],
    ]),
    html(
      "details",
      { open: expanded },
      html("summary", {}, "What to do"),
      html("p", {}, prose),
      rule && html("pre", {}, rule),
      html("div", { class: "note" }, facts(evidence.map(([name, value]) => [name.replaceAll("_", " "), told(value)]))),
    ),
  );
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
function age({ since, until }, now) {
  let text = "in replayed history";
  if (since) text = until ? `ended ${between(until, now)} ago` : `for ${between(since, now)}`;
  return html("span", { class: "note age" }, text);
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
