// Keeps the view that the address names up to date, and says how old it is when it is not.

import { copy } from "./copy.js";
import { address, html, OVERVIEW, show } from "./dom.js";
import { clock, duration } from "./format.js";
import { arrive, currentPlace, restore, skipButtons, skipTo } from "./place.js";
import { load } from "./views.js";

const REFRESH_MS = 2000;
const STALE_SECONDS = 10;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const find = /** @type {HTMLInputElement} */ (element("find"));

let paused = false;
let lost = false;
let timer = 0;
let toastTimer = 0;
/** Counts refreshes, so that a slow reply to an earlier one is dropped. */
let latest = 0;
/**
 * `time` is when levee made the figures by its own clock, and `made` by the browser's.
 * @type {{entry: number, title: string, time: string, made: number} | null}
 */
let shown = null;
/** Where the reader left each entry of the browser's history. @type {Map<number, import("./place.js").Place>} */
const places = new Map();

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  const { entry, place } = history.state;
  const parameters = new URLSearchParams(location.hash.slice(1));
  try {
    const { title, vitals, content, time, age } = await load(parameters);
    const moved = entry !== shown?.entry;
    if (turn !== latest || (paused && !moved)) return;
    if (shown && moved) places.set(shown.entry, currentPlace());
    shown = { entry, title, time, made: Date.now() - age };
    lost = false;
    show(element("vitals"), vitals);
    show(element("view"), content);
    show(element("skip"), skipButtons());
    showAge();
    const left = places.get(entry) ?? place;
    if (moved && left) restore(left);
    else if (moved) arrive(parameters);
  } catch (error) {
    if (turn !== latest) return;
    console.warn(error);
    lost = true;
    showAge();
  }
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function showAge() {
  const seconds = shown ? (Date.now() - shown.made) / 1000 : 0;
  const stale = seconds > STALE_SECONDS && !paused;
  const state = lost ? "Lost contact with levee" : paused ? "Paused" : stale && "Not up to date";
  const age = shown && `What you see is ${duration(seconds)} old, from ${clock(shown.time)} UTC. `;
  const next = paused ? "Resume to update it." : "Trying again…";
  // A screen reader announces the state, and not each second of the age.
  show(element("age"), state && [html("span", { role: "alert" }, `${state}. `), age, next]);
  element("age").hidden = !state;
  document.body.classList.toggle("outdated", lost || stale);
  document.title = [state, shown?.title ?? "levee"].filter(Boolean).join(" · ");
}

element("pause").addEventListener("click", () => {
  paused = !paused;
  element("pause").textContent = paused ? "Resume" : "Pause";
  clearTimeout(timer);
  if (paused) showAge();
  else refresh();
});

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.matches("#skip button")) skipTo(target.dataset.id ?? "");
  if (target.matches(".copy")) {
    show(element("toast"), copy(target));
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => show(element("toast"), null), 3000);
  }
});

find.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && find.value.trim()) location.hash = address({ key: find.value.trim() });
});

addEventListener("keydown", (event) => {
  // In the box, Esc first clears the text.
  if (event.target === find && find.value) return;
  if (event.key === "Escape" && location.hash) location.hash = OVERVIEW;
  if (event.key === "/" && event.target !== find) {
    event.preventDefault();
    find.focus();
    find.select();
  }
});

// The browser would restore the place before the view is there.
history.scrollRestoration = "manual";
addEventListener("beforeunload", () => history.replaceState({ ...history.state, place: currentPlace() }, ""));
addEventListener("popstate", refresh);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused) refresh();
});
setInterval(showAge, 1000);
refresh();
