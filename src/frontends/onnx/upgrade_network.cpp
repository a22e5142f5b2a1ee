#include "frontends/onnx/upgrade.hpp"
#include "ops/llm/attention.hpp"
#include "ops/rules.hpp"

namespace fractile::onnx {
namespace {

// Before opset 13, all axes from `axis` on were normalised as one.
void upgrade_softmax(SourceNode& node) {
  if (node.opset >= 13) return;
  const auto axis = node.take<int64_t>("axis", 1);
  Value* x = node.input(0);
  if (axis == -1 || (x->fact.shape && resolve_axis(axis, x->rank()) == x->rank() - 1)) return;
  const Composer make(node.builder, node.inputs);
  Value* rows = make(node.op, {make("Flatten", {x}, {{"axis", axis}})}, node.attributes);
  node.outputs = {make.shaped_as(rows, x)};
}

void upgrade_batch_normalization(SourceNode& node) {
  if (node.opset >= 14) return;
  node.take<int64_t>("is_test", 0);
  if (node.output_count > 3) throw unsupported("the outputs saved_mean and saved_var are not supported");
  if (node.output_count > 1) node.attributes.emplace_back("training_mode", 1);
  if (node.take("spatial", true)) return;

  // Each element of a sample has statistics of its own, as if it were a channel.
  const Composer make(node.builder, node.inputs);
  Values flat = {make("Flatten", {node.input(0)})};
  for (size_t i = 1; i < node.inputs.size(); ++i) flat.push_back(make.reshape(node.input(i), {-1}));
  node.outputs = node.builder.add_multi(node.op, flat, node.attributes, node.output_count);
  for (size_t i = 0; i < node.output_count; ++i) {
    node.outputs[i] = make.shaped_as(node.outputs[i], node.input(i == 0 ? 0 : i + 2));
  }
}

void upgrade_group_normalization(SourceNode& node) {
  if (node.opset < 21) node.attributes.emplace_back("per_group", 1);
}

// Its stash_type is only the type of the statistics, which most nodes do not give.
void upgrade_layer_normalization(SourceNode& node) {
  if (node.output_count == 1) node.take<int64_t>("stash_type", 0);
}

void upgrade_gemm(SourceNode& node) {
  if (node.opset < 7) node.take<int64_t>("broadcast", 0);
}

// Upsample, and Resize before opset 11, took only scales, and had one rule for coordinates.
void upgrade_resize(SourceNode& node) {
  node.replace_empty("nearest_mode", "ceil_if_shrinking");
  if (node.op == "Resize" && node.opset >= 11) return;
  node.attribute_to_input("scales", 1);
  node.op = "Resize";
  node.inputs = {node.input(0), nullptr, node.input(1)};
  node.attributes.emplace_back("coordinate_transformation_mode", "asymmetric");
  node.attributes.emplace_back("nearest_mode", "ceil_if_shrinking");
}

void upgrade_grid_sample(SourceNode& node) {
  node.op = "GridSample";
  if (node.opset >= 20) return;
  const auto mode = node.take<std::string>("mode", "bilinear");
  node.attributes.emplace_back("mode", mode == "bilinear" ? "linear" : mode == "bicubic" ? "cubic" : mode);
}

void upgrade_roi_align(SourceNode& node) {
  const std::string name = "coordinate_transformation_mode";
  node.replace_empty(name, "output_half_pixel");
  if (node.opset >= 16) return;
  node.attributes.emplace_back(name, node.take<std::string>(name, "output_half_pixel"));
}

// Removes a graph attribute that turns one tensor into another of its type. Empty if it is absent.
std::function<Value*(Value*)> take_modifier(SourceNode& node, std::string_view name) {
  const auto entry = node.graphs.extract(name);
  if (entry.empty()) return {};
  return [name, graph = entry.mapped()](Value* x) {
    const Values results = graph({x});
    if (results.size() != 1 || results[0] == nullptr || results[0]->dtype() != x->dtype()) {
      throw invalid_model("graph \"{}\" must give one tensor of {}", name, x->dtype());
    }
    return results[0];
  };
}

// Its graphs are inlined, so it needs no operator.
void expand_flex_attention(SourceNode& node) {
  const Composer make(node.builder, node.inputs);
  const DotProductAttention core{
      .scale = node.take<std::optional<float>>("scale", {}),
      .softmax_dtype = node.take("softmax_precision", DotProductAttention::working_dtype(node.input(0))),
      .edit_scores = take_modifier(node, "score_mod"),
      .edit_weights = take_modifier(node, "prob_mod")};
  if (!node.attributes.empty()) throw unsupported("attribute \"{}\" is not supported", node.attributes[0].name);
  // A Transpose that moves nothing gives an operand of open rank its four axes.
  const auto operand = [&](size_t index) {
    Value* x = node.input(index);
    return x->fact.shape ? x : make("Transpose", {x}, {{"perm", std::vector<int64_t>{0, 1, 2, 3}}});
  };
  node.outputs = {swap_heads(make, core.build(make, operand(0), operand(1), operand(2)))};
}

}  // namespace

void register_network_upgrades(Upgrades& upgrades) {
  for (const char* op : {"Softmax", "LogSoftmax", "Hardmax"}) upgrades[op] = upgrade_softmax;
  upgrades["BatchNormalization"] = upgrade_batch_normalization;
  upgrades["GroupNormalization"] = upgrade_group_normalization;
  upgrades["LayerNormalization"] = upgrade_layer_normalization;
  upgrades["Gemm"] = upgrade_gemm;
  upgrades["Resize"] = upgrades["Upsample"] = upgrade_resize;
  upgrades["GridSample"] = upgrades["com.microsoft.GridSample"] = upgrade_grid_sample;
  upgrades["RoiAlign"] = upgrade_roi_align;
  upgrades["ai.onnx.preview.FlexAttention"] = expand_flex_attention;
}

}  // namespace fractile::onnx
