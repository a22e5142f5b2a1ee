// What all pages are made of: text, figures, scales, charts and a table.
// Names come from the model, so they only ever become text nodes.
const $ = (selector) => document.querySelector(selector);
const INFINITE = 1e300;  // JSON has no infinity, so a report gives the largest double.

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const rounded = (x) => +x.toPrecision(3);
function errorText(x, digits = 2) {
  if (x === null || x > INFINITE) return x === null ? "NaN" : "Inf";
  const near = +x.toPrecision(digits);
  return near === 0 || (Math.abs(near) >= 1e-3 && near < 1e4) ? `${near}` : near.toExponential();
}
const timeText = (us) => us >= 1e6 ? `${rounded(us / 1e6)} s` : us >= 1e3 ? `${rounded(us / 1e3)} ms` : `${rounded(us)} \u00b5s`;
const sizeUnit = (bytes) => bytes >= 2 ** 30 ? [2 ** 30, "GiB"] : bytes >= 2 ** 20 ? [2 ** 20, "MiB"] : [2 ** 10, "KiB"];
const sizeText = (bytes) => `${rounded(bytes / sizeUnit(bytes)[0])} ${sizeUnit(bytes)[1]}`;
const sentence = (words) => `${words.charAt(0).toUpperCase()}${words.slice(1)}${words.endsWith(".") ? "" : "."}`;
const largest = (values) => values.reduce((a, b) => Math.max(a, b ?? 0), 0);
const total = (values) => values.reduce((a, b) => a + (b ?? 0), 0);
const colour = (name) => `var(--${name})`;

const say = (words, kind = "") => add($("#summary"), "p", { class: kind }, words);

function figure(label, value, detail = "") {
  const tile = add($("#figures"), "div", {}, label);
  add(tile, "b", {}, value);
  tile.append(detail);
}

// A scale puts a value at a place from 0 to 1. This one starts at 0, and has round ticks.
function linearScale(values, label) {
  const most = largest(values) || 1;
  const unit = label === sizeText ? sizeUnit(most)[0] : 1;
  const power = unit * 10 ** Math.floor(Math.log10(most / unit / 5));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * 5 >= most * 0.999);
  const ticks = Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
  return { place: (x) => (x ?? 0) / ticks.at(-1), ticks, label: (x) => x ? label(x) : "0" };
}

// Logarithmic, with a place of its own at each end for zero and for infinity. It has at most `mostTicks` powers.
function errorScale(errors, mostTicks = 5) {
  const logarithms = errors.filter((x) => x > 0 && x < INFINITE).map(Math.log10);
  const high = Math.ceil(logarithms.reduce((a, b) => Math.max(a, b), logarithms[0] ?? 0));
  const low = Math.max(high - 12, Math.floor(logarithms.reduce((a, b) => Math.min(a, b), high - 1)));
  const [start, end] = [0.12, errors.some((x) => x > INFINITE) ? 0.86 : 1];
  const ticks = end < 1 ? [0, Infinity] : [0];
  for (let power = high; power >= low; power -= Math.ceil((high - low + 1) / mostTicks)) ticks.push(+`1e${power}`);
  const place = (x) => x > INFINITE ? 1 : x > 0 ? start + (end - start) * Math.max(0, Math.log10(x) - low) / (high - low) : 0;
  return { place, ticks, label: errorText };
}

// Charts are drawn at the size that they have, so that their text stays readable on a narrow screen.
const charts = [];
function drawCharts() {
  const widths = charts.map(({ svg }) => svg.clientWidth);
  charts.forEach((each, i) => {
    if (each.width === widths[i]) return;
    each.svg.replaceChildren();
    each.draw(each.width = widths[i]);
  });
}

// `legend` has a mark, its colour and its meaning for each entry. `draw` is given the plot's area, with its grid drawn.
function chart({ title, legend = [], height, scale, below = 8, kind = "" }, draw) {
  const card = add($("#charts"), "section", { class: kind });
  add(card, "h2", {}, title);
  const keys = add(card, "div", { class: "legend" });
  for (const [mark, name, meaning] of legend) {
    const key = add(keys, "span");
    add(key, "i", { style: `color: ${colour(name)}` }, mark);
    key.append(meaning);
  }
  const [left, top] = [60, 10];
  const svg = add(card, "svg", { height: top + height + below, role: "img", "aria-label": title });
  const y = (value) => top + height * (1 - scale.place(value));
  charts.push({ svg, draw(width) {
    for (const tick of scale.ticks) {
      add(svg, "line", { x1: left, x2: width, y1: y(tick), y2: y(tick) });
      add(svg, "text", { x: left - 8, y: y(tick), "text-anchor": "end" }, scale.label(tick));
    }
    draw({ svg, left, top, width: Math.max(1, width - left), bottom: top + height, y });
  } });
}

// A bar for each row and series. Where rows outnumber pixels, a bar is the largest of several, or the marked one.
function barChart(rows, { series, describe, isMarked = () => false, budget, ...options }) {
  chart({ height: 140, ...options }, ({ svg, left, top, width, bottom, y }) => {
    const group = Math.ceil(rows.length / Math.max(1, Math.floor(width / 2)));
    const step = width / Math.ceil(rows.length / group);
    for (let first = 0; first < rows.length; first += group) {
      const x = left + step * first / group;
      let row;
      for (const { value, fill } of series) {
        row = rows.slice(first, first + group).reduce((a, b) => isMarked(a) || (!isMarked(b) && value(a) >= value(b)) ? a : b);
        const height = Math.max(1.5, bottom - y(value(row)));
        add(svg, "rect", { x, y: bottom - height, width: step > 3 ? step * 0.82 : step, height, fill: colour(fill(row)) });
      }
      const hit = add(svg, "rect", { class: "hit", x, y: top, width: step, height: bottom - top });
      add(hit, "title", {}, describe(row));
      hit.onclick = () => row.show();
    }
    if (budget !== undefined) add(svg, "line", { class: "budget", x1: left, x2: left + width, y1: y(budget), y2: y(budget) });
  });
}

const numberColumn = (title, value, show) =>
  ({ title, kind: "number", value: (row) => value(row) ?? -Infinity, text: (row) => value(row) === undefined ? "" : show(value(row), row) });
const wordColumn = (title, text, kind = "") => ({ title, kind, value: text, text });

// The first column given is the name, which opens to show a row's `details`. Each row gets a function show().
function table(title, rows, given, { details = () => [], isMarked = () => false } = {}) {
  const FIRST_SHOWN = 300;
  const columns = [numberColumn("#", (row) => row.order, String), ...given];
  const card = $("#table");
  add(card, "h2", {}, title);
  const search = add(card, "input", { type: "search", placeholder: "Search", "aria-label": "Search" });
  const count = add(card, "span", { id: "count" });
  const more = add(card, "button", {}, "Show more");
  const grid = add(add(card, "div", { class: "scroll" }), "table");
  const head = add(add(grid, "thead"), "tr");
  const body = add(grid, "tbody");
  let [sorted, sign, shown] = [columns[0], 1, FIRST_SHOWN];

  function drawRow(row) {
    const line = add(body, "tr", isMarked(row) ? { class: "marked" } : {});
    for (const column of columns) {
      const lines = column === given[0] ? details(row) : [];
      const cell = add(line, "td", { class: column.kind }, lines.length ? "" : column.text(row));
      if (!lines.length) continue;
      const box = add(cell, "details");
      add(box, "summary", {}, column.text(row));
      for (const each of lines) add(box, "div", {}, each);
    }
  }

  function draw() {
    const query = search.value.toLowerCase();
    const words = (row) => row.words ??= [...given.map((column) => column.text(row)), ...details(row)].join("\n").toLowerCase();
    const matches = rows.filter((row) => !query || words(row).includes(query));
    matches.sort((a, b) => sign * ((sorted.value(a) > sorted.value(b)) - (sorted.value(a) < sorted.value(b))));
    count.textContent = `${matches.length} of ${rows.length}${matches.length > shown ? `; the first ${shown} are shown` : ""}`;
    more.hidden = matches.length <= shown;
    body.replaceChildren();
    matches.slice(0, shown).forEach(drawRow);
    for (const each of columns) each.header.setAttribute("aria-sort", each !== sorted ? "none" : sign > 0 ? "ascending" : "descending");
  }

  for (const column of columns) {
    column.header = add(head, "th", { class: column.kind, tabindex: 0 }, column.title);
    column.header.onclick = () => {
      sign = sorted === column ? -sign : column.kind === "number" && column !== columns[0] ? -1 : 1;
      sorted = column;
      draw();
    };
    column.header.onkeydown = (event) => event.key === "Enter" && column.header.click();
  }
  rows.forEach((row, order) => Object.assign(row, { order, show() { search.value = given[0].text(row); draw(); card.scrollIntoView(); } }));
  search.oninput = draw;
  more.onclick = () => { shown *= 4; draw(); };
  draw();
}
