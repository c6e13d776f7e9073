// @ts-check
/// <reference lib="dom" />
// Keeps <main> current. Without scripts the page works too, and is refreshed by hand.

const MIN_PAUSE_MS = 2000;
const TIMEOUT_MS = 30000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const button = /** @type {HTMLElement} */ (document.querySelector("#live"));
let isPaused = false;

/** @param {"live" | "paused" | "offline"} state */
function show(state) {
  button.hidden = false;
  button.textContent = state;
  document.body.dataset.state = state;
}

/** Whether a change would spoil a selection, a click or the keyboard's place. */
function isInUse() {
  const selection = getSelection();
  return (selection?.isCollapsed === false && main.contains(selection.anchorNode)) ||
    main.matches(":active, :has(:focus-visible)");
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!fresh) throw new Error(`the answer has the status ${response.status}`);
  if (isPaused || isInUse()) return show("paused");
  const left = main.querySelector(".scroll")?.scrollLeft;
  main.replaceChildren(...Array.from(fresh.childNodes));
  main.querySelector(".scroll")?.scrollTo({ left });
  show("live");
}

async function tick() {
  const start = performance.now();
  if (!isPaused && !document.hidden) await refresh().catch(() => show("offline"));
  // A view that is slow to draw is asked for less often.
  setTimeout(tick, Math.max(MIN_PAUSE_MS, 10 * Math.min(performance.now() - start, 1000)));
}

button.onclick = () => {
  isPaused = !isPaused;
  show(isPaused ? "paused" : "live");
};
show("live");
setTimeout(tick, MIN_PAUSE_MS);
