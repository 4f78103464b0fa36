// Draws the sliders' charts from numbers that the library computed. Names reach the page only as text nodes.
"use strict";

const WIDTH = 380;
const byId = (id) => document.getElementById(id);
const position = (id) => Number(byId(id).value);

function add(parent, name, attributes = {}, text = "") {
  const node = document.createElementNS(name === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function format(value, digits = 3) {
  const size = Math.abs(value), rounded = Number(value.toPrecision(digits));
  const isExtreme = size > 0 && (size < 1e-4 || size >= 1e7);
  const text = isExtreme ? rounded.toExponential() : rounded.toLocaleString("en", { maximumSignificantDigits: digits });
  return text.replace(/^-/, "−");
}

function shorten(text, most) {
  const letters = [...text], tail = Math.floor(most / 3);
  return letters.length > most ? `${letters.slice(0, most - tail - 1).join("")}…${letters.slice(-tail).join("")}` : text;
}

// A linear map from the padded range of `values` to pixels, with round `ticks`.
function scale(values, from, to, padding = 0.04) {
  let low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const margin = (high - low) * padding || Math.abs(high) || 1;
  low -= margin;
  high += margin;
  const map = (value) => from + ((value - low) / (high - low)) * (to - from);
  const rough = (high - low) / 6, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough), first = Math.ceil(low / step);
  const ticks = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step + 0);
  return Object.assign(map, { from, to, low, high, ticks, text: (tick) => format(tick, 12) });
}

// An empty chart with its grid and labels. `y` may be bare bounds, for rows that have names instead of ticks.
function chart(holder, x, y, xLabel, yLabel = "") {
  const svg = add(holder, "svg", { class: "drawn", viewBox: `0 0 ${WIDTH} ${y.from + 46}`, role: "img", "aria-label": `${yLabel} ${xLabel}` });
  for (const tick of x.ticks) {
    add(svg, "line", { class: "grid", x1: x(tick), x2: x(tick), y1: y.from, y2: y.to });
    add(svg, "text", { x: x(tick), y: y.from + 16, "text-anchor": "middle" }, x.text(tick));
  }
  for (const tick of y.ticks ?? []) {
    add(svg, "line", { class: tick ? "grid" : "zero", x1: x.from, x2: x.to, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: x.from - 6, y: y(tick) + 4, "text-anchor": "end" }, y.text(tick));
  }
  add(svg, "text", { x: (x.from + x.to) / 2, y: y.from + 37, "text-anchor": "middle" }, xLabel);
  add(svg, "text", { transform: `translate(11 ${(y.from + y.to) / 2}) rotate(-90)`, "text-anchor": "middle" }, yLabel);
  return svg;
}

const points = (xs, ys, x, y) => xs.map((value, i) => `${x(value).toFixed(1)},${y(ys[i]).toFixed(1)}`);

function diamond(svg, x, y, radius) {
  const d = `M${x - radius},${y}L${x},${y - radius}L${x + radius},${y}L${x},${y + radius}Z`;
  add(svg, "path", { class: "mode", d });
}

function drawAlong(holder, data, fit, extent) {
  const places = data.places, x = scale(places, 62, WIDTH - 16, 0.01), y = scale(extent, 250, 10);
  const svg = chart(holder, x, y, shorten(data.axis, 40), data.label);
  add(svg, "polygon", { class: "band", points: [...points(places, fit.upper, x, y), ...points(places, fit.lower, x, y).reverse()] });
  add(svg, "polyline", { class: "curve thin of-posterior", points: points(places, fit.median, x, y) });
  if (fit.mode.filter(Boolean).length > 0.9 * places.length) {
    add(svg, "polyline", { class: "curve thin of-mode", points: points(places, fit.mode, x, y) });
    return;
  }
  fit.mode.forEach((value, j) => {
    if (value === 0) return;
    add(svg, "line", { class: "curve thin of-mode", x1: x(places[j]), x2: x(places[j]), y1: y(0), y2: y(value) });
    diamond(svg, x(places[j]), y(value), 2.5);
  });
}

// A slider's value in words, for the eye and for a screen reader.
function announce(id, text) {
  byId(`${id}-value`).textContent = text;
  byId(id).setAttribute("aria-valuetext", text);
}

function drawPenalty(data) {
  const at = position("alpha");
  announce("alpha", `ridge ${format(data.ridge[at].alpha)}, lasso ${format(data.lasso[at].alpha)}`);
  for (const prior of ["ridge", "lasso"]) {
    const panels = [...byId(prior).children], holder = panels[at].querySelector(".chart");
    panels.forEach((panel, place) => (panel.hidden = place !== at));
    if (!data[prior][at].mode || holder.firstChild) continue;
    // The lasso's few spikes would flatten the ridge's curve, so each has its own scale.
    const extent = data[prior].flatMap((fit) => [fit.mode, fit.lower, fit.upper].flatMap((values) => values ?? []));
    drawAlong(holder, data, data[prior][at], [0, ...extent]);
  }
}

function drawLines(holder, data, fits, at) {
  const x = scale(data.x, 62, WIDTH - 16), y = scale(data.y, 290, 10, 0.15), ends = [x.low, x.high];
  const svg = chart(holder, x, y, shorten(data.feature, 40), `${shorten(data.response, 20)}, less the other terms`);
  data.x.forEach((value, i) => i !== data.row && add(svg, "circle", { class: "point", cx: x(value), cy: y(data.y[i]), r: 2.2 }));
  // A nested chart clips what leaves it.
  const inside = add(svg, "svg", { y: y.to, height: y.from - y.to, viewBox: `0 ${y.to} ${WIDTH} ${y.from - y.to}` });
  for (const [style, line] of [["clean", data.gaussian[0]], ...fits.map((fit) => [fit.style, fit.lines[at]])]) {
    const heights = ends.map((end) => line.level + line.slope * (end - data.centre));
    add(inside, "polyline", { class: `curve ${style}`, points: points(ends, heights, x, y) });
  }
  const moved = data.y[data.row] + data.sizes[at], left = x(data.x[data.row]), isRight = left > WIDTH / 2;
  const height = Math.min(Math.max(y(moved), y.to + 5), y.from - 5), arrow = moved > y.high ? "↑ " : moved < y.low ? "↓ " : "";
  add(svg, "line", { class: "curve clean", x1: left, x2: left, y1: y(data.y[data.row]), y2: height });
  add(svg, "circle", { class: "moved", cx: left, cy: height, r: 5 });
  const place = { class: "name", x: left + (isRight ? -9 : 9), y: height + 4, "text-anchor": isRight ? "end" : "start" };
  add(svg, "text", place, arrow + format(moved, 4));
}

function drawSlopes(holder, data, fits, at) {
  const steps = data.sizes.map((_, i) => i), slopes = (lines) => lines.map((line) => line.slope);
  const x = Object.assign(scale(steps, 62, WIDTH - 16), { ticks: steps.filter((i) => i % 2 === 0), text: (i) => format(data.sizes[i]) });
  const y = scale([data.gaussian, ...data.huber, ...data.student].flatMap(slopes), 290, 10);
  const svg = chart(holder, x, y, "how far the row is moved", `slope on ${shorten(data.feature, 24)}`);
  add(svg, "line", { class: "curve clean", x1: x(at), x2: x(at), y1: y.from, y2: y.to });
  for (const { style, lines } of fits) {
    add(svg, "polyline", { class: `curve ${style}`, points: points(steps, slopes(lines), x, y) });
    add(svg, "circle", { class: `dot ${style}`, cx: x(at), cy: y(lines[at].slope), r: 5 });
  }
}

function drawOutlier(data) {
  const [at, k, nu] = ["size", "delta", "nu"].map(position), size = data.sizes[at], threshold = data.thresholds[k];
  const fits = [
    { style: "gaussian", name: "━ Least squares", lines: data.gaussian },
    { style: "huber", name: "━ Huber", lines: data.huber[k] },
    { style: "student", name: "╍ Student-t", lines: data.student[nu] },
  ];
  announce("size", `${format(size)}, or ${format(Math.abs(size) / data.noise, 2)} × the noise`);
  announce("delta", `${threshold} × the noise = ${format(threshold * data.huber[k][at].sigma)}`);
  announce("nu", format(data.degrees[nu]));
  for (const id of ["lines", "slopes", "readout"]) byId(id).replaceChildren();
  drawLines(byId("lines"), data, fits, at);
  drawSlopes(byId("slopes"), data, fits, at);
  const table = add(byId("readout"), "table"), head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  for (const text of ["fit", "slope", "with the row unmoved", "the row's weight"]) add(head, "th", {}, text);
  for (const { style, name, lines } of fits) {
    const row = add(body, "tr"), line = lines[at];
    add(row, "th", { class: style }, name + (line.converged ? "" : " (not converged)"));
    for (const text of [format(line.slope, 4), format(lines[0].slope, 4), line.weight.toFixed(3)]) add(row, "td", {}, text);
  }
}

for (const [name, draw] of [["penalty", drawPenalty], ["outlier", drawOutlier]]) {
  if (!byId(`${name}-data`)) continue;
  const data = JSON.parse(byId(`${name}-data`).textContent);
  byId(name).addEventListener("input", () => draw(data));
  draw(data);
}
