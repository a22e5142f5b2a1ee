#include "tools/tune/report.hpp"

#include <algorithm>
#include <cmath>

#include "base/io/json.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

Json milliseconds(std::optional<double> seconds) { return seconds ? Json(*seconds * 1e3) : Json(); }

Json json_of_curve(const std::vector<CurvePoint>& curve) {
  Json points = Json::array();
  for (const CurvePoint& point : curve) {
    points.push_back(
        {{"error", bounded(point.error)},
         {"speed_up", point.seconds && curve[0].seconds ? Json(*curve[0].seconds / *point.seconds) : Json()},
         {"ms", milliseconds(point.seconds)},
         {"bytes", std::llround(point.bytes)},
         {"chosen", point.is_chosen},
         {"estimated", point.is_estimated}});
  }
  return points;
}

Json json_of_layers(const std::vector<TunedLayer>& layers, const Recipe& recipe) {
  Json rows = Json::array();
  for (const TunedLayer& layer : layers) {
    Json options = Json::array();
    for (const LayerOption& option : layer.options) {
      options.push_back({{"precision", to_string(option.precision)},
                         {"error", bounded(option.error)},
                         {"ms", milliseconds(option.seconds)},
                         {"bytes", std::llround(option.bytes)},
                         {"estimated", option.is_estimated}});
    }
    rows.push_back(
        {{"nodes", layer.nodes}, {"precision", to_string(precision_of(layer, recipe))}, {"options", options}});
  }
  return rows;
}

Json json_of_task(const Findings& found) {
  std::vector<std::string> precisions;
  for (const Precision precision : found.precisions) precisions.push_back(to_string(precision));
  return {{"passed", found.recipe.has_value()},
          {"model", found.model},
          {"samples", found.samples},
          {"sample_count", found.sample_count},
          {"precisions", precisions},
          {"metric", to_string(found.metric)},
          {"max_error", found.budget},
          {"confidence", found.confidence},
          {"curve", json_of_curve(found.curve)},
          {"layers", json_of_layers(found.layers, found.recipe.value_or(Recipe()))},
          {"recipe", found.recipe ? Json::parse(to_json(*found.recipe)) : Json()}};
}

Json json_of_claim(const Claim& claim) {
  return {{"text", claim.text},
          {"of", claim.of},
          {"bound", claim.bound ? Json(bounded(*claim.bound)) : Json()},
          {"supports_budget", claim.supports_budget},
          {"samples_needed", claim.samples_needed ? Json(*claim.samples_needed) : Json()},
          {"advice", claim.advice}};
}

std::string error_lines(const Findings& found) {
  const bool is_share = pooling_of(found.metric) == Pooling::kShare;
  std::string lines = printable(
      text("metric    {}{}{}", found.metric, found.readings.empty() ? "" : ", reading ", join(found.readings)));
  lines += text("\nerror     {} on the {} sample{} searched on", error_text(found.metric, found.search_error),
                found.searched, found.searched == 1 ? "" : "s");
  if (found.held_out > 0)
    lines += text(", {} on the {} other{}", error_text(found.metric, found.held_out_error), found.held_out,
                  found.held_out == 1 ? "" : "s");
  if (std::isfinite(found.budget))
    lines += text("; the budget is {}", is_share ? percent_text(found.budget) : text("{:g}", found.budget));
  lines += text("\nclaim     {}\n", found.claim.text);
  if (!found.claim.advice.empty()) lines += text("          {}\n", found.claim.advice);
  return lines;
}

}  // namespace

Precision precision_of(const TunedLayer& layer, const Recipe& recipe) {
  const auto named = recipe.nodes.find(layer.nodes[0]);
  return named != recipe.nodes.end() ? named->second : recipe.fallback;
}

Report report_of(const Findings& found) {
  Json json = json_of_task(found);
  if (!found.recipe) {
    const std::string reason = !found.reason.empty()
                                   ? found.reason
                                   : text("the budget of {:g} cannot be met with any node below float32", found.budget);
    json["reason"] = reason;
    return {reason + '\n', dump(json), "", false};
  }
  std::map<std::string, size_t> counts;
  for (const auto& [node, precision] : found.recipe->nodes) ++counts[to_string(precision)];
  std::vector<std::string> shares;
  for (const auto& [precision, count] : counts) {
    if (precision != to_string(found.recipe->fallback)) shares.push_back(text("{} in {}", count, precision));
  }
  shares.push_back(text("{} in {}", shares.empty() ? "all" : "the others", found.recipe->fallback));
  const double worse = found.held_out > 0 ? std::max(found.search_error, found.held_out_error) : found.search_error;
  json.update({{"error", found.error.value_or(worse)},
               {"search_error", found.search_error},
               {"search_samples", found.searched},
               {"held_out_error", found.held_out > 0 ? Json(found.held_out_error) : Json()},
               {"held_out_samples", found.held_out},
               {"claim", json_of_claim(found.claim)},
               {"speed_up", Json()},
               {"counts", counts},
               {"kept_high", Json::array()},
               {"notes", found.notes}});
  std::string lines = text("nodes     {}\n{}", join(shares), error_lines(found));
  if (found.bytes) {
    const auto [whole, tuned] = *found.bytes;
    json.update({{"whole_bytes", whole}, {"bytes", tuned}});
    lines += text("size      {} bytes: {}, from {}\n", tuned, size_text(static_cast<double>(tuned)),
                  size_text(static_cast<double>(whole)));
  }
  if (found.seconds) {
    const auto [exact, tuned] = *found.seconds;
    json.update({{"speed_up", exact / tuned}, {"float32_ms", exact * 1e3}, {"tuned_ms", tuned * 1e3}});
    lines +=
        text("speed-up  {:.2f}x: {} in float32, {} tuned\n", exact / tuned, duration_text(exact), duration_text(tuned));
  }
  for (const std::string& note : found.notes) lines += text("note      {}\n", note);
  if (!found.kept.empty()) lines += "\nkept high\n";
  for (const auto& [nodes, precision, reason] : found.kept) {
    json["kept_high"].push_back({{"nodes", nodes}, {"precision", to_string(precision)}, {"reason", reason}});
    lines += printable(text("{}  {}: {}", precision, join(nodes), reason)) + '\n';
  }
  return {lines, dump(json)};
}

}  // namespace fractile
