// Keeps a page live, and draws its charts. The server makes all markup, and every page works without this.
"use strict";

const PERIOD_MS = 2000;
const TIMEOUT_MS = 15000;

/** @type {Map<string, uPlot>} */
const plots = new Map();
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dark = matchMedia("(prefers-color-scheme: dark)");
let isPaused = false;
let updatedAt = new Date();

/** @param {Element} element @param {string} name */
function colour(element, name) {
  return getComputedStyle(element).getPropertyValue(name);
}

/** @param {HTMLElement} box @param {uPlot.AlignedData} data */
function newPlot(box, data) {
  const axis = { stroke: colour(box, "--faint"), grid: { stroke: colour(box, "--line"), width: 1 }, ticks: { show: false } };
  const line = colour(box, "--series");
  /** @type {uPlot.Options} */
  const options = {
    width: box.clientWidth,
    height: 130,
    scales: { x: { time: false }, y: { range: (_, __, most) => [0, most > 0 ? most * 1.1 : 1] } },
    cursor: { y: false, drag: { x: false, y: false } },
    axes: [
      { ...axis, size: 24, incrs: [60], values: (_, all) => all.map((it) => (it === 0 ? "now" : `${it / 60}m`)) },
      { ...axis, size: 42, values: (_, all) => all.map((it) => compact.format(it)) },
    ],
    series: [
      { label: "Seconds ago", value: (_, it) => (it === null ? "–" : -it) },
      { label: box.dataset.unit, stroke: line, fill: `${line}22`, width: 1.5, value: (_, it) => (it === null ? "–" : compact.format(it)) },
    ],
  };
  return new uPlot(options, data, box);
}

function drawCharts() {
  for (const box of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".chart"))) {
    /** @type {(number | null)[]} */
    const values = JSON.parse(box.dataset.values ?? "[]");
    /** @type {uPlot.AlignedData} */
    const data = [values.map((_, place) => place + 1 - values.length), values];
    const plot = plots.get(box.id) ?? newPlot(box, data);
    plots.set(box.id, plot);
    plot.root.remove();
    const width = box.clientWidth;
    box.append(plot.root);
    plot.setSize({ width, height: plot.height });
    plot.setData(data);
  }
}

/** @param {string} problem What keeps the page from being current, or nothing. */
function sayStale(problem) {
  const box = document.getElementById("stale");
  const words = problem && `This page is stale, and shows how things were at ${updatedAt.toLocaleTimeString()}. ${problem}`;
  if (box && box.textContent !== words) {
    box.textContent = words;
  }
}

/** Puts new content in, and the focus back on the link that had it.
 * @param {HTMLElement} live @param {HTMLElement} fresh */
function replace(live, fresh) {
  const links = () => [...live.querySelectorAll("a")];
  const address = live.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
  const alike = () => links().filter((it) => it.getAttribute("href") === address);
  const place = alike().findIndex((it) => it === document.activeElement);
  live.replaceChildren(...fresh.childNodes);
  drawCharts();
  if (address) {
    live.tabIndex = -1;
    (alike()[place] ?? alike()[0] ?? live).focus({ preventScroll: true });
  }
}

/** @param {HTMLElement} live */
async function update(live) {
  let response, text;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = await response.text();
  } catch {
    return sayStale("The dashboard does not answer.");
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.getElementById("live");
  if (!response.ok || !fresh) {
    return sayStale(page.getElementById("problem")?.textContent ?? "You may have to log in again.");
  }
  if (page.title !== document.title) {
    return location.reload();
  }
  // A click or a selection that is under way would be lost.
  const selection = getSelection();
  if (selection && !selection.isCollapsed && live.contains(selection.anchorNode)) {
    return sayStale("Updates wait while text is selected.");
  }
  if (!isPaused && !live.matches(":active")) {
    replace(live, fresh);
    updatedAt = new Date();
    sayStale("");
  }
}

/** @param {HTMLElement} live @param {HTMLElement} pause */
async function keepLive(live, pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume updates" : "Pause updates";
    sayStale(isPaused ? "Updates are paused." : "");
  });
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
    if (!isPaused && !document.hidden) {
      await update(live);
    }
  }
}

addEventListener("resize", drawCharts);
dark.addEventListener("change", () => {
  plots.forEach((plot) => plot.destroy());
  plots.clear();
  drawCharts();
});
drawCharts();
const [liveBox, pauseButton] = ["live", "pause"].map((id) => document.getElementById(id));
if (liveBox && pauseButton) {
  keepLive(liveBox, pauseButton);
}
