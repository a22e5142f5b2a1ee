// The page of tune.
const METRICS = {
  l2: "Relative L2 error", cosine: "Cosine distance", top1: "Changed predictions", accuracy: "Loss of accuracy", kl: "KL divergence",
};
const PRECISION_COLOURS = { fp32: "grey", fp16: "blue", bf16: "violet", int16: "violet", int8: "blue", int7: "blue", int4: "green" };
const isKnown = (x) => x !== null && x !== undefined;
const ratioText = (x) => `${rounded(x)}\u00d7`;

// One point for each mix of precisions on the way from float32 to the lowest.
function tradeOffChart(report, { title, key, label, metric }) {
  const points = (report.curve ?? []).filter((point) => isKnown(point.error) && point[key] > 0);
  if (!points.length) return;
  const budget = report.max_error;
  const legend = [["\u25cf", "blue", "measured"]];
  if (points.some((point) => point.estimated)) legend.push(["\u25cb", "blue", "estimated"]);
  if (points.some((point) => point.chosen)) legend.push(["\u25cf", "green", "chosen"]);
  const scale = linearScale(points.map((point) => point[key] * 1.08), label);
  chart({ title, legend, scale, height: 190, below: 40, kind: "half" }, ({ svg, left, top, width, bottom, y }) => {
    const MARGIN = 14;
    const errors = errorScale([budget, ...points.map(field("error"))], Math.max(2, Math.floor(width / 65)));
    const x = (error) => left + MARGIN + (width - 2 * MARGIN) * errors.place(error);
    for (const tick of errors.ticks) {
      add(svg, "line", { x1: x(tick), x2: x(tick), y1: top, y2: bottom + 4 });
      add(svg, "text", { x: x(tick), y: bottom + 14, "text-anchor": "middle" }, tick > 0 ? metric.text(tick) : "0");
    }
    add(svg, "text", { x: left + width / 2, y: bottom + 33, "text-anchor": "middle" }, metric.name);
    const write = (words, kind, at, y) => {  // Beside a place, on the side that has more room.
      const label = add(svg, "text", { class: kind, y }, words);
      const length = label.getComputedTextLength();
      label.setAttribute("x", at > left + width / 2 ? Math.max(0, at - 8 - length) : Math.min(at + 8, left + width - length));
    };
    if (isKnown(budget) && budget < INFINITE) {
      add(svg, "rect", { x: x(budget), y: top, width: left + width - x(budget), height: bottom - top, fill: colour("red"), opacity: 0.07 });
      add(svg, "line", { class: "budget", x1: x(budget), x2: x(budget), y1: top, y2: bottom });
      write(`budget ${metric.text(budget, 3)}`, "budget", x(budget), bottom - 10);
    }
    const line = points.map((point) => `${x(point.error)},${y(point[key])}`).join(" ");
    add(svg, "polyline", { points: line, fill: "none", stroke: colour("blue"), "stroke-width": 1.5, opacity: 0.55 });
    const drawn = new Set();  // Of thousands of points, those that would lie on others are left to the line.
    for (const point of [...points].sort((a, b) => a.chosen - b.chosen || b.estimated - a.estimated)) {
      const [cx, cy] = [x(point.error), y(point[key])];
      const cell = `${Math.round(cx / 7)} ${Math.round(cy / 7)} ${point.estimated} ${point.chosen}`;
      if (drawn.has(cell)) continue;
      drawn.add(cell);
      const look = point.chosen ? { class: "chosen", r: 7, fill: colour("green"), stroke: colour("card"), "stroke-width": 2 }
        : { r: point.estimated ? 2.5 : 3.5, fill: colour(point.estimated ? "card" : "blue"), stroke: colour("blue") };
      const words = `${label(point[key])} at ${metric.text(point.error)}`;
      add(add(svg, "circle", { cx, cy, ...look }), "title", {}, words + (point.estimated ? ", estimated" : ""));
      if (point.chosen) write(words, "label", cx, cy + (key === "bytes" && cy < bottom - 45 ? 16 : -14));
    }
  });
}

// A layer's sensitivity is the error that it makes alone in the lowest precision that it has.
function showLayers(report, metric) {
  const rows = report.layers ?? [];
  if (!rows.length) return;
  const nameOf = (row) => row.nodes[0] ?? "";
  const optionOf = (row, precision) => row.options.find((option) => option.precision === precision);
  const sensitivity = (row) => row.options.at(-1).error ?? 0;
  const errors = rows.map(sensitivity);
  const middle = errors.filter((x) => x > 0).sort((a, b) => a - b).find((_, i, all) => 2 * i + 1 >= all.length);
  const scale = largest(errors) < Math.min(INFINITE, 20 * middle) ? linearScale(errors, metric.text) : { ...errorScale(errors), label: metric.text };
  const fill = (precision) => PRECISION_COLOURS[precision] ?? "amber";
  const chosen = [...new Set(rows.map(field("precision")))];
  const tried = [...new Set(rows.flatMap((row) => row.options.map(field("precision"))))].filter((each) => each !== "fp32");
  const isEstimated = rows.some((row) => row.options.at(-1).estimated);
  const counted = (precision) => rows.filter((row) => row.precision === precision).length;
  barChart(rows, {
    title: `Sensitivity of each layer${isEstimated ? ", in part estimated" : ""}`, scale,
    legend: [["", "grey", "The error when one layer alone takes its lowest precision. Chosen:"],
             ...chosen.map((precision) => ["\u25a0", fill(precision), `${counted(precision)} in ${precision}`])],
    series: [{ value: sensitivity, fill: (row) => fill(row.precision) }],
    describe: (row) => `${nameOf(row)}: ${metric.text(sensitivity(row))}, runs in ${row.precision}`,
  });
  const column = (title, key, precision, show) => {
    const value = (row) => optionOf(row, precision ?? row.precision)?.[key] ?? undefined;
    return rows.some((row) => value(row) !== undefined) ? [numberColumn(title, value, show)] : [];
  };
  const msText = (ms) => timeText(ms * 1e3);
  table("Layers", rows, [
    wordColumn("Layer", nameOf, "wide"), wordColumn("Chosen", field("precision")),
    ...tried.flatMap((each) => column(`Error in ${each}`, "error", each, (x, row) => (optionOf(row, each).estimated ? "\u2248" : "") + metric.text(x))),
    ...column("Median in fp32", "ms", "fp32", msText), ...column("Median as chosen", "ms", null, msText),
    ...column("Size in fp32", "bytes", "fp32", sizeText), ...column("Size as chosen", "bytes", null, sizeText),
  ], { details: (row) => listed("nodes", row.nodes) });
}

function showTuning(report) {
  const isShare = report.metric === "top1" || report.metric === "accuracy";
  const metric = {
    name: METRICS[report.metric] ?? "Error by your function",
    text: (x, digits = 2) => isShare && x < INFINITE ? `${+(100 * x).toPrecision(digits)}%` : errorText(x, digits),
  };
  const curve = report.curve ?? [];
  const [whole, bytes] = [report.whole_bytes ?? curve[0]?.bytes, report.bytes ?? curve.find(field("chosen"))?.bytes];
  const gains = [
    ...(report.speed_up > 1 ? [`${ratioText(report.speed_up)} as fast`] : []),
    ...(bytes < whole ? [`${Math.round(100 * bytes / whole)}% of the size`] : []),
  ];
  $("h1").textContent = !report.passed ? "The budget cannot be met" : gains.length ? `${gains.join(" at ")}, within the budget` : "Within the budget";
  if (report.reason) say(sentence(report.reason));
  if (report.claim?.text) say(sentence(report.claim.text), report.claim.supports_budget ? "claim" : "claim weak");
  for (const note of [report.claim?.advice, ...report.notes ?? []].filter(Boolean)) say(sentence(note), "note");

  if (isKnown(report.speed_up)) figure("Median time", timeText(report.tuned_ms * 1e3), `${timeText(report.float32_ms * 1e3)} in fp32`);
  if (bytes > 0) figure(report.bytes ? "Size of the plan" : "Weights", sizeText(bytes), `${sizeText(whole)} in fp32`);
  const budget = isKnown(report.max_error) && report.max_error < INFINITE ? `The budget is ${metric.text(report.max_error, 3)}` : "";
  if (isKnown(report.error)) figure(metric.name, metric.text(report.error, 3), budget);
  if (isKnown(report.claim?.bound)) {
    const { bound, of } = report.claim;
    const unit = 10 ** (Math.floor(Math.log10(bound)) - 2);
    const upper = bound > 0 && bound < INFINITE ? Math.ceil(bound / unit - 1e-9) * unit : bound;  // A bound is never rounded down.
    const [label, value] = of === "share_over_budget" ? ["Inputs over the budget", `${rounded(100 * upper)}%`] : ["On unseen inputs", metric.text(upper, 3)];
    figure(label, `\u2264 ${value}`, `${of === "median" ? "The median, at" : "At"} ${rounded(100 * report.confidence)}% confidence`);
  }
  tradeOffChart(report, { title: "Speed against error", key: "speed_up", label: ratioText, metric });
  tradeOffChart(report, { title: "Size against error", key: "bytes", label: sizeText, metric });
  showLayers(report, metric);
}
