#include <algorithm>
#include <cmath>

#include "base/io/json.hpp"
#include "tools/compare/compare.hpp"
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
  if (!row.reference_name.empty())
    json.update({{"reference_name", row.reference_name}, {"reference_nodes", row.reference_nodes}});
  for (const auto& [name, value] : row.metrics) json["metrics"][name] = value;
  return json;
}

std::string row_text(const TensorRow& row) {
  std::string line =
      text("{:>9.2e} {:>9.2e} {:>9.6f} {:>9.2e}  {} \"{}\" -> {} {}", row.difference.error, row.added_error,
           row.difference.cosine, row.difference.max_difference, row.op, row.id.node, row.id.name, row.shape);
  if (!row.reference_name.empty() && row.reference_name != row.id.name) line += "  against " + row.reference_name;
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

// The other nodes that may be at fault, since no tensor between them could be compared.
std::string scope_text(const TensorRow& row) {
  if (row.reference_name.empty())
    return row.fused.size() > 1 ? text("; it stands for {}, which --no-fuse tells apart", join(row.fused)) : "";
  // A quantiser's pieces of one node go by that node's name.
  const bool has_several = row.fused.size() > 1 && std::ranges::count(row.fused, row.id.node) > 0;
  return (has_several ? "; in the model that is " + first_few(row.fused) : "") +
         (row.reference_nodes.size() > 1 ? "; in the reference that is " + first_few(row.reference_nodes) : "");
}

std::string finding_text(std::string_view title, const TensorRow& row) {
  return printable(text("{}: node \"{}\" ({}) {}{}", title, row.id.node, row.op, fault_text(row), scope_text(row))) +
         '\n';
}

Json node_json(const TensorRow* row) { return row != nullptr ? Json(row->id.node) : Json(); }

// Two models may differ in many places, and by design, so the report also names the first and the worst.
std::string add_findings(const Comparison& comparison, const TensorRow* culprit, double max_error, Json& json) {
  const TensorRow* first = nullptr;
  const TensorRow* worst = nullptr;
  for (const TensorRow& row : comparison.tensors) {
    if (!row.differs(max_error)) continue;
    if (first == nullptr) first = &row;
    if (worst == nullptr || row.added_error > worst->added_error) worst = &row;
  }
  json.update({{"first_difference", node_json(first)}, {"largest_difference", node_json(worst)}});
  if (first == nullptr) return comparison.tensors.empty() ? "" : "no node differs by more than rounding\n";
  return (first == culprit ? "no node before it differs\n" : finding_text("first difference", *first)) +
         (worst != culprit && worst != first ? finding_text("largest difference", *worst) : "");
}

}  // namespace

Report comparison_report(const Comparison& comparison, double max_error) {
  const auto changed =
      std::ranges::find_if(comparison.passes, [&](const PassRow& pass) { return !(pass.error <= max_error); });
  const bool is_within = comparison.error <= max_error;
  const TensorRow* culprit = is_within || !comparison.is_explained ? nullptr : find_culprit(comparison);
  Report report{.passed = is_within && changed == comparison.passes.end()};
  Json json{{"error", bounded(comparison.error)},
            {"is_error_of_outputs", comparison.is_of_outputs},
            {"max_error", max_error},
            {"passed", report.passed},
            {"culprit", node_json(culprit)},
            {"notes", comparison.notes},
            {"tensors", Json::array()}};
  if (culprit != nullptr) report.text = finding_text("culprit", *culprit);
  if (comparison.is_of_two_models) report.text += add_findings(comparison, culprit, max_error, json);
  report.text += text("error {:.2e}, {} {:g}\n", comparison.error, is_within ? "within" : "above", max_error);
  if (!comparison.is_of_outputs)
    report.text += "no output of the model was compared: that is the worst tensor's error\n";
  for (const std::string& note : comparison.notes) report.text += text("note: {}\n", printable(note));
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
  return report;
}

}  // namespace fractile
