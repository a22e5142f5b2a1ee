// The operators that ONNX Runtime keeps from before the standard had them, or under a second name.
#include "frontends/onnx/upgrade.hpp"
#include "ops/composer.hpp"

namespace fractile::onnx {
namespace {

void drop_domain(SourceNode& node) { node.op.erase(0, node.op.rfind('.') + 1); }

void flatten_input(SourceNode& node, size_t index) {
  const Composer make(node.builder, node.inputs);
  node.inputs[index] = make.reshape(node.input(index), {-1});
}

void upgrade_expand_dims(SourceNode& node) {
  node.op = "Unsqueeze";
  flatten_input(node, 1);
}

void upgrade_pad(SourceNode& node) {
  drop_domain(node);
  flatten_input(node, 1);
}

void upgrade_range(SourceNode& node) {
  drop_domain(node);
  if (node.inputs.size() < 3) node.inputs.resize(3);
  if (node.inputs[2] == nullptr) node.inputs[2] = node.builder.scalar(1, node.input(0)->dtype());
}

void upgrade_unique(SourceNode& node) {
  node.attributes.emplace_back("sorted", 0);
  node.outputs = node.builder.add_multi("Unique", node.inputs, node.attributes, 4);
  node.outputs.erase(node.outputs.begin() + 1);
}

void upgrade_matmul_integer16(SourceNode& node) {
  const Composer make(node.builder, node.inputs);
  node.op = "MatMul";
  for (Value*& input : node.inputs) input = make.cast(input, DType::kInt32);
}

void upgrade_mean_variance_normalization(SourceNode& node) {
  if (node.opset >= 9) return;
  using Axes = std::vector<int64_t>;
  const Axes axes = node.take("across_channels", false) ? Axes{0, 1, 2, 3} : Axes{0, 2, 3};
  if (node.take("normalize_variance", true)) {
    node.attributes.emplace_back("axes", axes);
    return;
  }
  node.op = "Sub";
  node.inputs = {node.input(0), node.builder.add("ReduceMean", {node.input(0), node.builder.ints(axes)})};
}

}  // namespace

void register_microsoft_upgrades(Upgrades& upgrades) {
  for (const char* name : {"QuantizeLinear", "DequantizeLinear", "GatherND", "Trilu"})
    upgrades[std::string("com.microsoft.") + name] = drop_domain;
  upgrades["com.microsoft.ExpandDims"] = upgrade_expand_dims;
  upgrades["com.microsoft.MatMulInteger16"] = upgrade_matmul_integer16;
  upgrades["com.microsoft.Pad"] = upgrade_pad;
  upgrades["com.microsoft.Range"] = upgrade_range;
  upgrades["com.microsoft.TransposeMatMul"] = [](SourceNode& node) { node.op = "com.microsoft.FusedMatMul"; };
  upgrades["com.microsoft.Unique"] = upgrade_unique;
  upgrades["DynamicSlice"] = [](SourceNode& node) { node.op = "Slice"; };
  upgrades["MeanVarianceNormalization"] = upgrade_mean_variance_normalization;
  // A model that was saved from a session with several devices has these between them.
  for (const char* name : {"MemcpyFromHost", "MemcpyToHost"})
    upgrades[name] = [](SourceNode& node) { node.op = "Identity"; };
}

}  // namespace fractile::onnx
