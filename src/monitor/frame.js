// Shows the latest frame, as an image or as a curve with its waterfall.
import { drawCurve, extremesOf, horizontalAxis, valueAxis } from "./curve.js";
import { numberText } from "./plot.js";
import { drawColourScale, Waterfall } from "./waterfall.js";

// The range of a curve covers this many frames, so that its axis does not jump with each.
const STEADY_FRAMES = 5;
const WATERFALL_STAGES = ["spectrum", "pfb", "azimuthal"];

const byId = (id) => document.getElementById(id);
const waterfall = new Waterfall();
let chosenScale = new URLSearchParams(location.hash.slice(1)).get("scale");
let redraw = () => {};
let describePoint = () => "";
let pointer = -1;

function showCaption({ id, complete }, { hasValues, lowest, highest, unit }, more = "") {
  const range = hasValues ? `${numberText(lowest, 3)} to ${numberText(highest, 3)} ${unit}` : "no values to show";
  byId("caption").textContent = `Frame ${id}${complete ? "" : " (incomplete)"}: ${range.trim()}${more}`;
}

function showImage(frame) {
  const values = frame.points.map((value) => value ?? NaN);
  const range = valueAxis("Value", false, [extremesOf(values)], 0);
  showCaption(frame, range);
  const image = new ImageData(frame.width, frame.height);
  values.forEach((value, i) => {
    const level = (value - range.lowest) / (range.highest - range.lowest || 1);
    const shade = Number.isNaN(value) ? [110, 110, 110] : [400 * level, 255 * level ** 2, 50 + 130 * level ** 3];
    image.data.set([...shade, 255], 4 * i);
  });
  const canvas = byId("picture");
  [canvas.width, canvas.height] = [frame.width, frame.height];
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function showCurve(frame) {
  const { axis, quantity, rows, averaged } = frame.curve;
  const isLogarithmic = chosenScale === "log" || (chosenScale !== "linear" && quantity === "Power");
  byId("scale").value = isLogarithmic ? "log" : "linear";
  const axisOf = (frames, margin) =>
    valueAxis(quantity, isLogarithmic, waterfall.rows.slice(0, frames).map((row) => row.extremes), margin);
  showCaption(frame, axisOf(1, 0), rows > 1 ? `, the ${averaged ? "mean" : "highest"} of ${rows} rows` : "");
  const below = horizontalAxis(axis);
  describePoint = drawCurve(byId("curve"), waterfall.rows[0].points, below, axisOf(STEADY_FRAMES, 0.05));
  showPointer(pointer);
  if (byId("waterfall").hidden) return;
  const colours = axisOf(Infinity, 0);
  drawColourScale(byId("legend"), waterfall.draw(byId("times"), byId("rows"), below, colours), colours);
  byId("kept").textContent = `Waterfall of ${waterfall.rows.length} sampled frame(s)`;
}

function showPointer(x) {
  pointer = x;
  byId("point").textContent = describePoint(x);
}

export function showFrame(frame, stages) {
  byId("picture").hidden = Boolean(frame.curve);
  byId("plots").hidden = !frame.curve;
  byId("waterfall").hidden = !stages.some((stage) => WATERFALL_STAGES.includes(stage));
  byId("latest").classList.toggle("wide", Boolean(frame.curve));
  if (frame.curve) waterfall.add(frame.time, frame.curve);
  redraw = () => (frame.curve ? showCurve : showImage)(frame);
  redraw();
}

byId("scale").addEventListener("change", ({ target }) => {
  chosenScale = target.value;
  redraw();
});
byId("curve").addEventListener("pointermove", ({ clientX }) => showPointer(clientX - byId("curve").getBoundingClientRect().left));
byId("curve").addEventListener("pointerleave", () => showPointer(-1));
addEventListener("resize", () => redraw());
