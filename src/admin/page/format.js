// Figures as the commands print them.

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en-US");

/**
 * `1 write`, `2 writes`.
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) =>
  `${value.toLocaleString("en-US", { maximumFractionDigits: 9 })} ${noun}${value === 1 ? "" : "s"}`;

/**
 * The word for a range or a database that is running out of room. The default of `range_filling` is the same share.
 * @param {number} used
 * @param {number} capacity
 */
export const fullness = (used, capacity) => used >= 0.8 * capacity && (used < capacity ? "nearly full" : "full");

/** @param {number} value */
export function rate(value) {
  if (value <= 0) return "0";
  if (value < 0.05) return "<0.1";
  return value < 99.95 ? value.toFixed(1) : count(value);
}

/** @param {number} value */
export function bytes(value) {
  if (value < 1024) return `${Math.floor(value)} B`;
  const power = Math.min(Math.floor(Math.log2(value) / 10), 4);
  return `${(value / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = (100 * part) / Math.max(whole, 1);
  if (part > 0 && share < 0.1) return "<0.1%";
  return part < whole && share > 99.9 ? ">99.9%" : `${share.toFixed(1)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.max(Math.floor(seconds), 0)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/**
 * Both times are levee's, since the browser's clock may differ.
 * @param {string} earlier
 * @param {string} later
 */
export const secondsBetween = (earlier, later) => (Date.parse(later) - Date.parse(earlier)) / 1000;

/**
 * @param {string} earlier
 * @param {string} later
 */
export const between = (earlier, later) => duration(secondsBetween(earlier, later));

/**
 * In UTC, as the audit log has it.
 * @param {string | number} time
 */
export const clock = (time) => new Date(time).toISOString().slice(11, 19);

/**
 * @param {string} start
 * @param {string} end
 */
export const period = (start, end) => `${start.slice(0, 10)} ${clock(start)} to ${clock(end)} UTC`;
