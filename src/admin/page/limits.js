// What each rule does, and what the shield saves.

import { prose, snippet } from "./copy.js";
import { code, facts, html, keyLink, note, section } from "./dom.js";
import { between, bytes, count, percent, plural, rate } from "./format.js";

/** @param {LimitsReply} limits */
export function limitsSection({ rules, brakes, ignored_brakes: ignored, brakes_unavailable: off, shield, status }) {
  if (status.source === "watch") {
    const why = [
      code("levee watch"),
      " is outside the data path. Rules and the shield need ",
      code("levee serve"),
      ".",
    ];
    return section("limits", "Rules and the shield", note(why));
  }
  const none = html(
    "article",
    { class: "card" },
    html("h3", {}, "No rules"),
    note("A finding suggests one where it would help."),
  );
  const cards = [
    brakes.map((brake) => brakeCard(brake, status.time)),
    rules.length > 0 ? rules.map(ruleCard) : none,
    shieldCard(shield),
  ];
  return section("limits", "Rules and the shield", [
    html("div", { class: "cards" }, cards),
    off && note(prose(`This levee applies no brakes: ${off}.`)),
    ignored.map((why) => note(`Ignored: ${why}.`)),
  ]);
}

/**
 * @param {BrakeStatus} brake
 * @param {string} now
 */
function brakeCard({ name, mode, since, until, by, summary, effect }, now) {
  const automatic = mode === "enforce" ? "automatic" : "automatic, and only reported";
  return html(
    "article",
    { class: "card", "data-id": name },
    html("h3", {}, `${name} `, html("span", { class: "note" }, until ? `ends in ${between(now, until)}` : automatic)),
    note(`It ${summary}`),
    facts([["Since", `${between(since, now)} ago`], ["Set by", by], ...limited(effect, mode === "enforce")]),
    until && /^[\w.-]+$/.test(name) && snippet(`levee release ${name}`),
  );
}

/**
 * @param {RuleEffect | null} effect
 * @param {boolean} enforced
 * @returns {[string, Child][]}
 */
const limited = (effect, enforced) => [
  [
    enforced ? "Delayed" : "Would delay",
    effect && `${count(effect.delayed)}; now ${rate(effect.delayed_per_second)}/s`,
  ],
  [
    enforced ? "Refused" : "Would refuse",
    effect && `${count(effect.refused)}; now ${rate(effect.refused_per_second)}/s`,
  ],
];

/** @param {RuleStatus} rule */
function ruleCard({ name, mode, settings, effect, other_mode_effect: earlier, warnings }) {
  const enforced = mode === "enforce";
  const { writes_per_second: writes, bytes_per_second: volume, above_quota: share } = settings;
  const limit = [writes !== null && `${plural(writes, "write")}/s`, volume && `${bytes(volume)}/s`]
    .filter(Boolean)
    .join(" and ");
  const matchers = /** @type {const} */ (["resource", "namespace", "prefix", "key", "owner", "fields", "operations"])
    .filter((matcher) => settings[matcher])
    .map((matcher) => code(`${matcher} ${settings[matcher]}`));
  return html(
    "article",
    { class: "card", "data-id": name },
    html(
      "h3",
      {},
      `Rule ${name} `,
      html("span", { class: "note" }, enforced ? "enforced" : "observing: changes nothing"),
    ),
    facts([
      ["Applies to", matchers.length > 0 ? matchers : "every unprotected key"],
      ["Limit", `${limit} for each ${settings.per}${share ? `, while etcd is over ${percent(share, 1)} full` : ""}`],
      ...limited(effect, enforced),
      ["Last on", effect && keyLink(effect.last_key)],
      [
        enforced ? "While observing, would have" : "While enforced",
        earlier && `delayed ${count(earlier.delayed)}, refused ${count(earlier.refused)}`,
      ],
    ]),
    !effect && note(`No write has gone over this limit while it was ${enforced ? "enforced" : "observing"}.`),
    warnings.map((warning) => note(`Warning: ${warning}.`)),
  );
}

/** @param {LimitsReply["shield"]} shield */
function shieldCard({ enabled, saved, would_save: wouldSave }) {
  /** @param {Savings} savings */
  const told = ({ writes, bytes: total, bytes_per_second: now }) =>
    `${plural(writes, "write")}, ${bytes(total)}; now ${bytes(now)}/s`;
  return html(
    "article",
    { class: "card", "data-id": "the shield" },
    html("h3", {}, "The shield ", html("span", { class: "note" }, enabled ? "on" : "off")),
    facts([
      ["Saved", (enabled || saved.writes > 0) && told(saved)],
      [enabled ? "While off" : "Would save", (!enabled || wouldSave.writes > 0) && told(wouldSave)],
    ]),
    note("It keeps writes that have already lost their race out of etcd's log.", !enabled && " To turn it on:"),
    !enabled && snippet("[shield]\nenabled = true"),
  );
}
