// The pages of explain, bench and compare, which have a row for each node.
const field = (key) => (row) => row[key];
const nameColumn = wordColumn("Node", (row) => row.node ?? row.name, "wide");
const opColumn = wordColumn("Operator", field("op"));
const listed = (label, names) => names?.length > 1 ? [`${label}: ${names.join(", ")}`] : [];

function quantityChart(title, rows, key, label) {
  if (!rows.some((row) => row[key] > 0)) return;
  const value = (row) => row[key] ?? 0;
  barChart(rows, {
    title, scale: linearScale(rows.map(value), label), series: [{ value, fill: () => "blue" }],
    describe: (row) => `${nameColumn.text(row)} (${row.op}): ${label(value(row))}`,
  });
}

function showPlan(report) {
  const flatten = (nodes) => nodes.flatMap((node) => [node, ...(node.subgraphs ?? []).flatMap(flatten)]);
  const typeText = (t) => t ? `${t.dtype}${t.shape}${t.layout === "plain" ? "" : " " + t.layout}${t.device === "host" ? "" : " @" + t.device}` : "-";
  const rows = flatten(report.nodes);
  $("h1").textContent = `Plan for ${report.target} (${report.isa})`;
  figure("Steps", rows.length, `Inserted: ${Object.entries(report.conversions).map(([kind, count]) => `${count} ${kind}`).join(", ")}`);
  figure("Predicted time", timeText(report.predicted_us), "on one thread, not measured");
  figure("Weights", sizeText(report.weight_bytes));
  figure("Arena", sizeText(report.arena_bytes));
  quantityChart("Predicted time per node", rows, "predicted_us", timeText);
  quantityChart("Arena in use", rows, "live_bytes", sizeText);
  table("Nodes", rows, [
    nameColumn, opColumn, wordColumn("Kernel", (row) => row.inserted ? "inserted" : `${row.provider}:${row.kernel}`),
    wordColumn("Precision", field("precision")),
    wordColumn("Types", (row) => `${row.inputs.filter((t) => t && !t.constant).map(typeText).join(", ")} \u2192 ${row.outputs.map(typeText).join(", ")}`, "wide"),
    numberColumn("Predicted", field("predicted_us"), timeText), numberColumn("Arena", field("live_bytes"), sizeText),
  ], { details: (row) => [
    ...listed("fused", row.fused), ...row.notes,
    ...row.rivals.map((rival) => `beats ${rival.kernel}: ${timeText(rival.predicted_us)}, conversions ${timeText(rival.added_conversions_us)}`),
    ...row.declined.map((refusal) => `declined by ${refusal}`),
  ] });
}

function showProfile(report) {
  const rows = report.profile;
  const msText = (ms) => timeText(ms * 1e3);
  const { min, p50, p90, p99 } = report.latency_ms;
  const all = total(rows.map(field("time_us"))) || 1;
  const shareText = (us) => `${(100 * us / all).toFixed(1)}%`;
  const byKernel = new Map();
  for (const row of rows) byKernel.set(row.kernel, (byKernel.get(row.kernel) ?? 0) + row.time_us);
  const leaders = [...byKernel].sort((a, b) => b[1] - a[1]).slice(0, 4);
  const colours = new Map(leaders.map(([kernel], i) => [kernel, ["blue", "amber", "green", "violet"][i]]));
  $("h1").textContent = `${msText(p50)} a run`;
  say(`That is the median of ${report.runs} runs. Each node's time is a median too, of runs that stop between the nodes.`);
  figure("Median", msText(p50), `The fastest took ${msText(min)}`);
  figure("90th percentile", msText(p90), `The 99th is ${msText(p99)}`);
  figure("Load, timed once", msText(report.load_ms), `The first run took ${msText(report.first_run_ms)}`);
  figure("Peak memory", sizeText(report.peak_memory_bytes), "of the whole process");
  barChart(rows, {
    title: "Median time per node", scale: linearScale(rows.map(field("time_us")), timeText), height: 180,
    legend: leaders.map(([kernel, us]) => ["\u25a0", colours.get(kernel), `${kernel} ${shareText(us)}`]),
    series: [{ value: field("time_us"), fill: (row) => colours.get(row.kernel) ?? "grey" }],
    describe: (row) => `${row.name} (${row.op}): ${timeText(row.time_us)}`,
  });
  table("Nodes", rows, [
    nameColumn, opColumn, wordColumn("Kernel", (row) => `${row.provider}:${row.kernel}`), wordColumn("Shapes", field("shapes"), "wide"),
    numberColumn("Median", field("time_us"), timeText), numberColumn("Share", field("time_us"), shareText),
    numberColumn("Predicted", field("predicted_us"), timeText), numberColumn("GFLOP/s", (row) => row.gflops || undefined, (x) => x.toFixed(1)),
  ]);
}

function showComparison(report) {
  const rows = report.tensors;
  const isMarked = (row) => row.node === report.culprit;
  $("h1").textContent = report.culprit !== null ? `Culprit: ${report.culprit}` : report.passed ? "Within the budget" : "Past the budget";
  say(`The error of the worst ${report.is_error_of_outputs ? "output" : "tensor"} is ${errorText(report.error, 3)}, and the budget is ${report.max_error}.`);
  if (report.first_difference === null && rows.length) say("No node differs by more than rounding.");
  if (report.first_difference) say(`The first node that differs is ${report.first_difference}, and ${report.largest_difference} adds the most error.`);
  if (report.culprit_pass) say(`The rewrite "${report.culprit_pass}" changes the result.`);
  for (const note of report.notes) say(sentence(note), "note");
  barChart(rows, {
    title: "Error along the graph", height: 180, isMarked, budget: report.max_error,
    scale: errorScale([report.max_error, ...rows.flatMap((row) => [row.error, row.added_error])]),
    legend: [["\u25a0", "blue", "in all"], ["\u25a0", "amber", "added by the node"],
             ...(report.culprit !== null ? [["\u25a0", "red", "added by the culprit"]] : []), ["\u2504", "red", "budget"]],
    series: [{ value: field("error"), fill: () => "blue" }, { value: field("added_error"), fill: (row) => isMarked(row) ? "red" : "amber" }],
    describe: (row) => `${row.node} (${row.op}): ${errorText(row.error)} in all, ${errorText(row.added_error)} added`,
  });
  quantityChart("Median time per node", rows, "time_us", timeText);
  quantityChart("Arena in use", rows, "live_bytes", sizeText);
  const errorColumn = (title, key) => numberColumn(title, field(key), (x) => errorText(x));
  const against = (row) => (row.reference_name ?? row.name) === row.name ? "" : ` against ${row.reference_name}`;
  table("Nodes", rows, [
    nameColumn, opColumn, wordColumn("Tensor", (row) => `${row.name} [${row.shape}]${against(row)}`, "wide"),
    errorColumn("Error", "error"), errorColumn("Added", "added_error"),
    numberColumn("Cosine", field("cosine"), (x) => x?.toFixed(6) ?? "NaN"), errorColumn("Max diff", "max_difference"),
    ...(rows.some((row) => "time_us" in row) ? [numberColumn("Median time", field("time_us"), timeText)] : []),
  ], { isMarked, details: (row) => [...listed("stands for", row.fused), ...listed("in the reference", row.reference_nodes)] });
}
