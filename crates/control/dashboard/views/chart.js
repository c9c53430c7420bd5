// Stacked areas over time. The plot stretches to its box, so its labels are HTML and keep their size.

import { h } from "../dom.js";
import { clock, scaled } from "../format.js";

/** @typedef {{ time: number, joined: boolean }} Instant `joined` is false after a gap. */
/** @typedef {{ colour: string, values: number[], apart?: boolean }} Series One that is `apart` is not stacked. */

const SIZE = 1000;

/**
 * @param {object} plot
 * @param {string} plot.label
 * @param {string} plot.unit
 * @param {[number, number]} plot.span
 * @param {Instant[]} plot.instants
 * @param {Series[]} plot.series
 * @param {number} plot.steps Of the vertical axis.
 */
export function chart({ label, unit, span: [from, to], instants, series, steps }) {
  const zeros = instants.map(() => 0);
  let stacked = zeros;
  const layers = series.map(({ colour, values, apart }) => {
    const low = apart ? zeros : stacked;
    const high = values.map((value, index) => value + (low[index] ?? 0));
    if (!apart) stacked = high;
    return { colour, apart, low, high };
  });
  const step = roundUp(Math.max(steps, ...stacked) / steps);
  /** @param {number} index @param {number[]} values */
  const place = (index, values) => {
    const x = ((instants[index]?.time ?? from) - from) / Math.max(1, to - from);
    return `${(x * SIZE).toFixed(1)} ${((1 - (values[index] ?? 0) / (step * steps)) * SIZE).toFixed(1)}`;
  };
  const paths = layers.flatMap(({ colour, apart, low, high }) => {
    const parts = runs(instants, (index) => high[index] !== low[index]);
    const tops = parts.map((run) => `M${run.map((index) => place(index, high)).join("L")}`);
    const areas = parts.map((run, at) => `${tops[at]}L${run.map((index) => place(index, low)).reverse().join("L")}Z`);
    return [
      !apart && h("path.area", { class: colour, d: areas.join("") }),
      h("path.line", { class: apart ? `${colour} apart` : colour, d: tops.join("") }),
    ];
  });
  const levels = Array.from({ length: steps + 1 }, (_, index) => {
    const [digits, prefix] = scaled(step * (steps - index));
    return h("div", {}, h("span", {}, `${Number(digits)} ${prefix}${unit}`));
  });
  const times = [0, 0.25, 0.5, 0.75, 1].map((part) => h("span", {}, clock(from + (to - from) * part)));
  return h(
    "div.chart",
    { role: "img", "aria-label": label },
    h("div.levels", {}, levels),
    h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" }, paths),
    h("div.times", {}, times),
  );
}

/** @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 5, 6, 8].find((factor) => factor * power >= value) ?? 10);
}

/**
 * The stretches to draw. An empty series would otherwise paint its line over the one below.
 * @param {Instant[]} instants @param {(index: number) => boolean} isPresent
 */
function runs(instants, isPresent) {
  /** @type {number[][]} */
  const found = [];
  instants.forEach(({ joined }, index) => {
    if (index === 0 || !joined || !(isPresent(index) || isPresent(index - 1))) return;
    const last = found.at(-1);
    if (last?.at(-1) === index - 1) last.push(index);
    else found.push([index - 1, index]);
  });
  return found;
}
