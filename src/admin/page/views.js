// Asks the API for what an address names, and builds that view.

import { prose } from "./copy.js";
import { backLink, code, html, note } from "./dom.js";
import { findingsSection } from "./findings.js";
import { between, bytes, count, fullness, percent, plural, rate } from "./format.js";
import { keyPage } from "./key.js";
import { limitsSection } from "./limits.js";
import { rangesSection } from "./ranges.js";
import { spaceSection } from "./space.js";
import { GROUPS, heatSection, topSection } from "./traffic.js";

const TIMEOUT_MS = 5000;

/** levee answered, and refused the query. */
class Refusal extends Error {}

/**
 * @param {string} route
 * @param {Record<string, string>} query
 */
async function ask(route, query = {}) {
  const response = await fetch(`api/v1/${route}?${new URLSearchParams(query)}`, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 400) throw new Refusal((await response.json()).error);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return { ...(await response.json()), sent: response.headers.get("date") };
}

/**
 * Rejects if levee does not answer. `age` is how many milliseconds old the figures were when it did.
 * @param {URLSearchParams} parameters
 * @returns {Promise<{title: string, vitals: Child, content: Child, time: string, age: number}>}
 */
export async function load(parameters) {
  /** @type {Overview & {sent: string}} */
  const { status, total, sent } = await ask("status");
  const key = parameters.get("key");
  const view = await (key ? oneKey(key) : overview(parameters, total)).catch((error) => {
    if (!(error instanceof Refusal)) throw error;
    return {
      title: "levee",
      content: [backLink(), html("p", { class: "caveat" }, `Cannot show this: ${error.message}.`)],
    };
  });
  const { time } = status;
  const age = Math.max(Date.parse(sent) - Date.parse(time) || 0, 0);
  return { title: view.title, vitals: vitals(status, total), content: [caveats(status), view.content], time, age };
}

/** @param {string} key */
async function oneKey(key) {
  /** @type {Explanation & KeyActivity} */
  const reply = await ask("key", { key });
  // A tab shows only the start of its title.
  return { title: [reply.name, reply.key, "levee"].filter(Boolean).join(" · "), content: keyPage(reply) };
}

/**
 * @param {URLSearchParams} parameters
 * @param {GroupStats} total
 */
async function overview(parameters, total) {
  const group = GROUPS.find((name) => name === parameters.get("group")) ?? "keys";
  const filters = [...parameters].filter(([name]) => name === "namespace" || name === "resource");
  const query = { by: parameters.get("by") ?? "writes", ...Object.fromEntries(filters) };
  /** @type {[FindingList, KeyList, KeyList | NamespaceList | ResourceList, RangeList, LimitsReply, SpaceReply]} */
  const [found, heat, top, { ranges }, limits, space] = await Promise.all([
    ask("findings"),
    ask("heat", { limit: "10" }),
    ask(group, { ...query, limit: "12" }),
    ask("ranges"),
    ask("limits"),
    ask("space"),
  ]);
  const { status, findings } = found;
  return {
    title: findings.length > 0 ? `(${findings.length}) levee` : status.blind.length > 0 ? "(?) levee" : "levee",
    content: [
      findingsSection(found, false, calm(status, total)),
      spaceSection(space),
      heatSection(heat, found.recent),
      topSection(top, { ...query, group }),
      rangesSection(ranges, status, 3),
      limitsSection(limits),
    ],
  };
}

/**
 * What stands in place of findings.
 * @param {Status} status
 * @param {GroupStats} total
 */
function calm({ source, started, time }, total) {
  if (total.writes > 0) {
    return note(
      `levee has seen ${plural(total.writes, "write")} in ${between(started, time)}. A storm shows here within a minute.`,
    );
  }
  const check =
    source === "watch"
      ? ["Check that ", code("--etcd"), " names the etcd that the apiserver writes to."]
      : ["Check that the apiserver's ", code("--etcd-servers"), " names levee's ", code("--listen"), " address."];
  return html(
    "p",
    { class: "card" },
    `No writes seen in ${between(started, time)}, and a running cluster writes every few seconds. `,
    check,
  );
}

/**
 * @param {Status} status
 * @param {GroupStats} total
 */
function vitals({ source, database }, total) {
  const share = database?.quota_bytes ? `, ${percent(database.bytes, database.quota_bytes)} of its quota` : "";
  const parts = [
    source === "watch" ? "watching" : "in the data path",
    `${rate(total.writes_per_second)} writes/s`,
    `${bytes(total.bytes_per_second)}/s`,
    database && `etcd holds ${bytes(database.bytes)}${share}`,
  ];
  const full = database?.quota_bytes ? fullness(database.bytes, database.quota_bytes) : false;
  return [parts.filter(Boolean).join(" · "), " ", full && html("strong", { class: "kind full" }, `etcd is ${full}`)];
}

/** @param {Status} status */
function caveats({ replay, database, skipped, blind, time, share_of_commits: share, share_carried: carried }) {
  const texts = [
    replay &&
      !replay.done &&
      `Still replaying history: at revision ${count(replay.revision)} of ${count(replay.last_revision)}.`,
    !database && "etcd has not answered levee's own reads yet.",
    skipped > 0 && `The analysis has had to skip ${plural(skipped, "request")}, so figures may be low.`,
    share !== null &&
      share < 0.9 &&
      `The figures cover only about ${Math.round(100 * share)}% of etcd's recent commits.`,
    carried !== null &&
      carried < 0.9 &&
      `Reads, conflicts, limited writes and users are this levee's own. It carried about ${Math.round(100 * carried)}% of the commits.`,
  ];
  return html(
    "div",
    { "data-id": "caveats" },
    blind.map(({ since, reason }) =>
      html(
        "p",
        { class: "caveat blind" },
        `For ${between(since, time)}, since ${since.slice(11, 19)} UTC: `,
        prose(reason),
      ),
    ),
    texts.map((text) => text && html("p", { class: "caveat" }, text)),
  );
}
