// Keeps the latest curves, and draws them as rows of colour with the newest on top.
import { extremesOf } from "./curve.js";
import { addShape, drawAxes, drawAxisBelow, linearScale } from "./plot.js";

const MOST_ROWS = 240;
const LEAST_SECONDS = 30;
const INVALID = [110, 110, 110, 255];
// Viridis, whose lightness rises evenly, also for the colour-blind.
const COLOURS = [[68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140],
  [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37]];

const PALETTE = Array.from({ length: 256 }, (_, level) => {
  const place = (level / 256) * (COLOURS.length - 1);
  const [below, above] = COLOURS.slice(Math.floor(place));
  return [...below.map((part, i) => part + (above[i] - part) * (place % 1)), 255];
});

// Returns one line of pixels. Each shows the highest of the points that it covers.
function lineOf(points, width, pointShare, values) {
  const line = new Uint8ClampedArray(4 * width);
  const pointsInPixel = 1 / pointShare / width;
  for (let x = 0; x < width; ++x) {
    const first = Math.min(Math.floor((x + (pointsInPixel < 1 ? 0.5 : 0)) * pointsInPixel), points.length - 1);
    let highest = points[first];
    for (let i = first + 1; i < Math.floor((x + 1) * pointsInPixel + 1e-6); ++i) {
      if (points[i] > highest || Number.isNaN(highest)) highest = points[i];
    }
    // A value that is too low for a logarithmic scale gets the lowest colour.
    const level = Math.round(255 * values.scale.share(values.shown(highest))) || 0;
    line.set(Number.isNaN(highest) ? INVALID : PALETTE[Math.min(Math.max(level, 0), 255)], 4 * x);
  }
  return line;
}

export function drawColourScale(svg, { left, width }, { scale, title }) {
  const area = { left, top: 4, width: Math.min(width, 480), height: 12 };
  svg.replaceChildren();
  const gradient = addShape(svg, "linearGradient", { id: "colours" });
  COLOURS.forEach((colour, i) => addShape(gradient, "stop", { offset: i / (COLOURS.length - 1), "stop-color": `rgb(${colour})` }));
  addShape(svg, "rect", { x: area.left, y: area.top, width: area.width, height: area.height, fill: "url(#colours)" });
  drawAxisBelow(svg, area, scale, title, false);
}

export class Waterfall {
  // The newest comes first.
  rows = [];
  #meaning = "";

  // Rows on another axis cannot share the picture, so they are forgotten.
  add(time, { axis, quantity, points }) {
    const meaning = JSON.stringify([axis, quantity]);
    if (meaning !== this.#meaning || time < this.rows[0].time) this.rows = [];
    this.#meaning = meaning;
    if (time === this.rows[0]?.time) return;
    const values = Float64Array.from(points, (value) => value ?? NaN);
    this.rows.unshift({ time, points: values, extremes: extremesOf(values) });
    // After a long pause, older rows would squeeze the new ones into a few pixels.
    const earliest = time - 2 * MOST_ROWS * this.#usualInterval();
    this.rows = this.rows.slice(0, MOST_ROWS).filter((row) => row.time >= earliest);
  }

  #usualInterval() {
    const intervals = this.rows.slice(1).map((row, i) => this.rows[i].time - row.time);
    return Math.max(intervals.sort((a, b) => a - b)[(intervals.length - 1) >> 1] ?? 1, 1);
  }

  // Returns the area of the picture.
  draw(svg, canvas, below, values) {
    const usual = this.#usualInterval();
    const ages = this.rows.map((row) => this.rows[0].time - row.time);
    const span = Math.max(ages.at(-1) + usual, LEAST_SECONDS);
    const upwards = linearScale(0, span);
    const scale = { ...upwards, share: (age) => 1 - upwards.share(age) };
    const area = drawAxes(svg, below, { scale, title: "Time before the latest frame (s)" }, false);
    const image = new ImageData(area.width, area.height);
    const pixelOf = (age) => Math.round((age / span) * area.height);
    this.rows.forEach((row, i) => {
      // A row reaches down to the one before it, unless the stream paused between them.
      const end = ages[i + 1] - ages[i] <= 3 * usual ? ages[i + 1] : ages[i] + usual;
      const line = lineOf(row.points, area.width, below.pointShare, values);
      for (let y = pixelOf(ages[i]); y < Math.min(pixelOf(end), area.height); ++y) image.data.set(line, y * line.length);
    });
    [canvas.width, canvas.height] = [area.width, area.height];
    [canvas.style.left, canvas.style.top] = [`${area.left}px`, `${area.top}px`];
    canvas.getContext("2d").putImageData(image, 0, 0);
    return area;
  }
}
