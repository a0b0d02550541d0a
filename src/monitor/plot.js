// The axes of a plot, as SVG with one unit for each pixel, so that text keeps its size at any width.

const TICK = 5;

export function addShape(parent, tag, attributes, text = "") {
  const shape = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return shape;
}

// Writes a number with up to that many significant digits, and a true minus sign.
export function numberText(number, digits = 12, isExponential = isExtreme(number)) {
  const rounded = Number(number.toPrecision(digits));
  const text = isExponential && rounded !== 0 ? rounded.toExponential() : String(rounded);
  return text.replace("+", "").replaceAll("-", "−");
}

const isExtreme = (number) => Math.abs(number) >= 1e6 || Math.abs(number) < 1e-4;

// Returns the smallest of 1, 2 or 5 times a power of ten that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, i) => (first + i) * step);
}

// A scale has a range, the `share` of it that lies below a value, and up to about `most` ticks.
export function linearScale(low, high, leastStep = 0) {
  return {
    low,
    high,
    share: (value) => (value - low) / (high - low),
    ticks: (most) => multiples(Math.max(roundStep((high - low) / most), leastStep), low, high),
  };
}

export function logarithmicScale(low, high) {
  const [bottom, top] = [Math.log10(low), Math.log10(high)];
  const ticks = (most) => {
    if (top - bottom < 1) return linearScale(low, high).ticks(most);
    const decades = multiples(Math.ceil((top - bottom) / most), Math.floor(bottom), top);
    const factors = 3 * (top - bottom) <= most + 1 ? [1, 2, 5] : [1];
    const values = decades.flatMap((decade) => factors.map((factor) => factor * 10 ** decade));
    return values.filter((value) => value >= low && value <= high);
  };
  return { low, high, share: (value) => (Math.log10(value) - bottom) / (top - bottom), ticks };
}

// Returns each tick's share and label. All labels of an axis have the same notation.
function labelledTicks(scale, most) {
  const ticks = scale.ticks(Math.max(most, 3));
  const isExponential = ticks.some((tick) => tick !== 0 && isExtreme(tick));
  return ticks.map((tick) => [scale.share(tick), numberText(tick, 12, isExponential)]);
}

// Returns the ticks of a horizontal axis, as many as have room for their labels.
function fittingTicks(scale, width) {
  const longest = Math.max(0, ...labelledTicks(scale, width / 48).map(([, label]) => label.length));
  return labelledTicks(scale, width / Math.max(7 * longest + 16, 48));
}

// `area` has the left, top, width and height of what the axis runs below.
export function drawAxisBelow(svg, area, scale, title, hasGrid) {
  const group = addShape(svg, "g", { class: "below" });
  const bottom = area.top + area.height;
  for (const [share, label] of fittingTicks(scale, area.width)) {
    const x = Math.round(area.left + share * area.width) + 0.5;
    addShape(group, "path", { class: "grid", d: `M${x} ${hasGrid ? area.top : bottom}V${bottom + TICK}` });
    addShape(group, "text", { x, y: bottom + 18 }, label);
  }
  addShape(group, "text", { class: "title", x: area.left + area.width / 2, y: bottom + 36 }, title);
}

function drawAxisLeft(svg, area, scale, title, hasGrid) {
  const group = addShape(svg, "g", { class: "left" });
  for (const [share, label] of labelledTicks(scale, area.height / 32)) {
    const y = Math.round(area.top + (1 - share) * area.height) + 0.5;
    addShape(group, "path", { class: "grid", d: `M${area.left - TICK} ${y}H${area.left + (hasGrid ? area.width : 0)}` });
    addShape(group, "text", { x: area.left - TICK - 3, y: y + 4 }, label);
  }
  addShape(group, "text", { class: "title", transform: `translate(11 ${area.top + area.height / 2}) rotate(-90)` }, title);
}

// Empties `svg` and draws both axes, each given as a scale and a title. Returns the area within them.
export function drawAxes(svg, below, left, hasGrid) {
  const { width, height } = svg.getBoundingClientRect();
  const area = { left: 68, top: 8, width: Math.max(Math.floor(width) - 80, 1), height: Math.floor(height) - 50 };
  svg.replaceChildren();
  drawAxisBelow(svg, area, below.scale, below.title, hasGrid);
  drawAxisLeft(svg, area, left.scale, left.title, hasGrid);
  addShape(svg, "rect", { class: "border", x: area.left, y: area.top, width: area.width, height: area.height });
  return area;
}
