// Gathers what pods use while the page is open, and plots it.

import { faint, html, svg } from "./dom.js";
import { complaint, fetchUsage } from "./server.js";

/** @import { Card } from "./model.js" */

const SPAN = 5 * 60 * 1000;

/** @type {(cores: number) => string} */
const asCores = (cores) =>
  cores < 1 ? `${(cores * 1000).toFixed(cores < 0.01 ? 1 : 0)}m` : `${cores.toFixed(2)} cores`;

/** @type {(bytes: number) => string} */
const asBytes = (bytes) =>
  bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;

/** @type {(title: string, points: {time: number, value: number}[], format: (value: number) => string) => HTMLElement} */
function drawPlot(title, points, format) {
  const [first, last] = [points[0], points[points.length - 1]];
  const peak = Math.max(...points.map((point) => point.value));
  /** @type {(time: number) => number} */
  const across = (time) => (last.time === first.time ? 100 : (100 * (time - first.time)) / (last.time - first.time));
  /** @type {(value: number) => number} */
  const down = (value) => 98 - (peak && (90 * value) / peak);
  const line = [`0,${down(first.value)}`, ...points.map(({ time, value }) => `${across(time)},${down(value)}`)].join(
    " ",
  );
  return html(
    "figure",
    {},
    html(
      "figcaption",
      {},
      html("span", {}, `${title} `, html("b", {}, format(last.value))),
      faint(`peak ${format(peak)}`),
    ),
    svg(
      "svg",
      { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
      svg("polygon", { points: `0,100 ${line} 100,100` }),
      svg("polyline", { points: line }),
    ),
    html("div", { class: "axis" }, ...[first, last].map(({ time }) => faint(new Date(time).toLocaleTimeString()))),
  );
}

export class Usage {
  /** @type {{time: number, pods: Awaited<ReturnType<typeof fetchUsage>>}[]} */
  #samples = [];
  #failure = "";

  async sample() {
    try {
      const [pods, time] = [await fetchUsage(), Date.now()];
      this.#samples = [...this.#samples.filter((sample) => time - sample.time < SPAN), { time, pods }];
      this.#failure = "";
    } catch (error) {
      this.#failure = complaint(error);
    }
  }

  /** @type {(pods: Card[]) => HTMLElement} */
  draw(pods) {
    const keys = pods.map((pod) => `${pod.namespace}/${pod.name}`);
    const samples = this.#samples.filter((sample) => keys.some((key) => key in sample.pods));
    if (this.#failure || !samples.length) return faint(this.#failure || "Nothing has been measured.");
    /** @type {(index: 0 | 1) => {time: number, value: number}[]} */
    const series = (index) =>
      samples.map(({ time, pods }) => ({ time, value: keys.reduce((sum, key) => sum + (pods[key]?.[index] ?? 0), 0) }));
    return html("div", { class: "plots" }, drawPlot("CPU", series(0), asCores), drawPlot("Memory", series(1), asBytes));
  }
}
