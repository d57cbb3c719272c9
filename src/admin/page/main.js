// Keeps the view that the address names up to date, and says so when it cannot.

import { address, show } from "./dom.js";
import { load } from "./views.js";

const REFRESH_MS = 2000;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const find = /** @type {HTMLInputElement} */ (element("find"));

let paused = false;
let timer = 0;
/** Counts refreshes, so that a slow reply to an earlier one is dropped. */
let latest = 0;
/** @type {{at: Date, parameters: URLSearchParams} | null} */
let shown = null;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const parameters = new URLSearchParams(location.hash.slice(1));
  try {
    const { title, vitals, content } = await load(parameters);
    if (turn !== latest) return;
    document.title = title;
    show(element("vitals"), vitals);
    show(element("view"), content);
    follow(shown?.parameters, parameters);
    shown = { at: new Date(), parameters };
    setLost(false);
  } catch (error) {
    if (turn !== latest) return;
    console.warn(error);
    setLost(true);
  }
  if (!paused && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/**
 * Takes the reader to what a link has opened.
 * @param {URLSearchParams | undefined} before
 * @param {URLSearchParams} after
 */
function follow(before, after) {
  if (before && before.get("key") !== after.get("key")) {
    element("view").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  if (["resource", "namespace"].some((name) => after.has(name) && after.get(name) !== before?.get(name))) {
    document.getElementById("top")?.scrollIntoView({ block: "nearest" });
  }
}

/** @param {boolean} lost */
function setLost(lost) {
  const since = shown ? ` What you see is from ${shown.at.toLocaleTimeString()}.` : "";
  show(
    element("lost"),
    lost && `Lost contact with levee.${since} ${paused ? "Resume to try again." : "Trying again…"}`,
  );
  element("lost").hidden = !lost;
  document.body.classList.toggle("lost", lost);
  if (lost) document.title = "Lost contact · levee";
}

element("pause").addEventListener("click", () => {
  paused = !paused;
  element("pause").textContent = paused ? "Resume" : "Pause";
  document.body.classList.toggle("paused", paused);
  clearTimeout(timer);
  if (!paused) refresh();
});

find.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && find.value.trim()) location.hash = address({ key: find.value.trim() });
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && location.hash) location.hash = "";
  if (event.key === "/" && event.target !== find) {
    event.preventDefault();
    find.focus();
    find.select();
  }
});

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused) refresh();
});
refresh();
