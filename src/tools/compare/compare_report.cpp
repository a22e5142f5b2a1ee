#include <algorithm>
#include <cmath>

#include "base/io/json.hpp"
#include "tools/compare/compare.hpp"
#include "tools/explain/page.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

Json row_json(const TensorRow& row) {
  Json json{{"name", row.id.name},
            {"node", row.id.node},
            {"op", row.op},
            {"slot", row.id.slot},
            {"fused", row.fused},
            {"shape", std::vector(row.shape.begin(), row.shape.end())},
            {"is_output", row.is_output},
            {"error", bounded(row.difference.error)},
            {"added_error", bounded(row.added_error)},
            {"cosine", row.difference.cosine},
            {"max_difference", bounded(row.difference.max_difference)},
            {"misplaced", row.difference.misplaced}};
  if (row.seconds) json.update({{"time_us", *row.seconds * 1e6}, {"live_bytes", row.live_bytes}});
  for (const auto& [name, value] : row.metrics) json["metrics"][name] = value;
  return json;
}

std::string row_text(const TensorRow& row) {
  std::string line =
      text("{:>9.2e} {:>9.2e} {:>9.6f} {:>9.2e}  {} \"{}\" -> {} {}", row.difference.error, row.added_error,
           row.difference.cosine, row.difference.max_difference, row.op, row.id.node, row.id.name, row.shape);
  if (row.difference.misplaced > 0) line += text("  ({} NaN or Inf out of place)", row.difference.misplaced);
  for (const auto& [name, value] : row.metrics) line += text("  {}={:.6f}", name, value);
  return printable(line) + '\n';
}

std::string fault_text(const TensorRow& row) {
  if (row.shape != row.reference_shape)
    return text("gives the shape {}, where the reference has {}", row.shape, row.reference_shape);
  if (std::isinf(row.added_error)) return "overflows, or makes NaN, from the reference's inputs";
  return text("adds an error of {:.2e}", row.added_error);
}

std::string culprit_text(const TensorRow& row) {
  const std::string fused =
      row.fused.size() > 1 ? text("; it stands for {}, which --no-fuse tells apart", join(row.fused)) : "";
  return printable(text("culprit: node \"{}\" ({}) {}{}", row.id.node, row.op, fault_text(row), fused)) + '\n';
}

}  // namespace

Report comparison_report(const Comparison& comparison, double max_error) {
  const auto changed =
      std::ranges::find_if(comparison.passes, [&](const PassRow& pass) { return !(pass.error <= max_error); });
  const bool is_within = comparison.error <= max_error;
  const TensorRow* culprit = is_within ? nullptr : find_culprit(comparison);
  Report report{.passed = is_within && changed == comparison.passes.end()};
  Json json{{"error", bounded(comparison.error)},
            {"is_error_of_outputs", comparison.is_of_outputs},
            {"max_error", max_error},
            {"passed", report.passed},
            {"culprit", culprit != nullptr ? Json(culprit->id.node) : Json()},
            {"tensors", Json::array()}};
  if (culprit != nullptr) report.text = culprit_text(*culprit);
  report.text += text("error {:.2e}, {} {:g}\n", comparison.error, is_within ? "within" : "above", max_error);
  if (!comparison.is_of_outputs)
    report.text += "no output of the model was compared: that is the worst tensor's error\n";
  if (!comparison.passes.empty()) {
    json["culprit_pass"] = changed != comparison.passes.end() ? Json(changed->name) : Json();
    report.text += changed != comparison.passes.end() ? text("the rewrite \"{}\" changes the result\n", changed->name)
                                                      : "no rewrite changes the result by more\n";
    report.text += text("\n{:>9}  after the rewrite\n", "change");
  }
  for (const auto& [name, error] : comparison.passes) {
    json["passes"].push_back({{"name", name}, {"error", bounded(error)}});
    report.text += text("{:>9.2e}  {}\n", error, name);
  }
  report.text += text("\n{:>9} {:>9} {:>9} {:>9}  node -> tensor\n", "error", "added", "cosine", "max diff");
  for (const TensorRow& row : comparison.tensors) {
    json["tensors"].push_back(row_json(row));
    report.text += row_text(row);
  }
  report.json = dump(json);
  report.html = html_page(report.json);
  return report;
}

}  // namespace fractile
