// Draws the `curve` of a frame, and decides on the scales and units that its waterfall shares.
import { addShape, drawAxes, linearScale, logarithmicScale, numberText } from "./plot.js";

const HERTZ = [[1e9, "GHz"], [1e6, "MHz"], [1e3, "kHz"]];

// Returns the horizontal axis, with the `centre` of each point. The last point may cover fewer bins.
export function horizontalAxis({ name, unit, low, high, step }) {
  const reach = Math.max(-low, high);
  const [factor, shownUnit] = (unit === "Hz" && HERTZ.find(([least]) => reach >= least)) || [1, unit];
  return {
    scale: linearScale(low / factor, high / factor, unit === "" ? 1 : 0),
    title: unit === "" ? name : `${name} (${shownUnit})`,
    unit: shownUnit,
    pointShare: step / (high - low),
    centre: (i) => (low + i * step + Math.min(low + (i + 1) * step, high)) / 2 / factor,
  };
}

// Returns the extremes of the points. A logarithmic scale begins at the lowest that is positive.
export function extremesOf(points) {
  const extremes = { lowest: Infinity, lowestPositive: Infinity, highest: -Infinity };
  for (const value of points) {
    if (value < extremes.lowest) extremes.lowest = value;
    if (value < extremes.lowestPositive && value > 0) extremes.lowestPositive = value;
    if (value > extremes.highest) extremes.highest = value;
  }
  return extremes;
}

// Returns the axis of values for curves with those extremes. `shown` gives the number that the axis
// has for a value, which is NaN if it has no place there. `margin` is a share of the range.
export function valueAxis(quantity, isLogarithmic, extremes, margin) {
  const inDecibels = isLogarithmic && quantity === "Power";
  const shown = (value) => (isLogarithmic && !(value > 0) ? NaN : inDecibels ? 10 * Math.log10(value) : value);
  const lowest = shown(Math.min(...extremes.map((one) => (isLogarithmic ? one.lowestPositive : one.lowest))));
  const highest = shown(Math.max(...extremes.map((one) => one.highest)));
  const hasValues = lowest <= highest;
  const hasDecades = isLogarithmic && !inDecibels;
  const [low, high] = (hasValues ? [lowest, highest] : [1, 10]).map((end) => (hasDecades ? Math.log10(end) : end));
  const size = Math.max(Math.abs(low), Math.abs(high));
  // A flat curve still needs a range.
  const spare = high - low > 1e-6 * size ? margin * (high - low) : isLogarithmic ? 0.5 : 0.1 * size || 1;
  const scale = hasDecades
    ? logarithmicScale(10 ** (low - spare), 10 ** (high + spare))
    : linearScale(low - spare, high + spare);
  const unit = inDecibels ? "dB" : "";
  return { scale, title: inDecibels ? "Power (dB)" : quantity, unit, shown, hasValues, lowest, highest };
}

// Returns a function that describes the point at a distance from the left edge of `svg`.
export function drawCurve(svg, points, below, left) {
  const area = drawAxes(svg, below, left, true);
  const values = points.map(left.shown);
  let path = "";
  values.forEach((value, i) => {
    if (Number.isNaN(value)) return;
    const x = (area.left + area.width * below.scale.share(below.centre(i))).toFixed(1);
    const y = (area.top + area.height * (1 - left.scale.share(value))).toFixed(1);
    // A line of no length shows as a dot, so a point between two gaps is not lost.
    path += Number.isFinite(values[i - 1]) ? `L${x} ${y}` : `M${x} ${y}h0`;
  });
  addShape(svg, "path", { class: "trace", d: path });

  const indexAt = (x) => Math.floor((x - area.left) / area.width / below.pointShare);
  return (x) => {
    if (x < area.left || x >= area.left + area.width) return "";
    // Several points may share a pixel, and the eye sees the highest.
    let best = Math.min(indexAt(x), values.length - 1);
    for (let i = best; i < indexAt(x + 1); ++i) {
      if (values[i] > values[best] || Number.isNaN(values[best])) best = i;
    }
    const value = Number.isFinite(values[best]) ? `${numberText(values[best], 4)} ${left.unit}` : "no value";
    return `${value} at ${numberText(below.centre(best), 7)} ${below.unit}`;
  };
}
