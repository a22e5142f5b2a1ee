#include "frontends/onnx/upgrade.hpp"

namespace fractile::onnx {
namespace {

void upgrade_reshape(SourceNode& node) {
  if (node.opset < 5) node.attribute_to_input("shape", 1);
}

void upgrade_axes(SourceNode& node) {
  if (node.opset < 13) node.attribute_to_input("axes", 1);
}

void upgrade_slice(SourceNode& node) {
  if (node.opset >= 10) return;
  node.attribute_to_input("starts", 1);
  node.attribute_to_input("ends", 2);
  node.attribute_to_input("axes", 3);
}

void upgrade_split(SourceNode& node) {
  if (node.opset < 13) node.attribute_to_input("split", 1);
}

void upgrade_pad(SourceNode& node) {
  if (node.opset >= 11) return;
  node.attribute_to_input("pads", 1);
  node.attribute_to_input("value", 2, node.input(0)->dtype());
}

void upgrade_top_k(SourceNode& node) {
  if (node.opset < 10) node.attribute_to_input("k", 1);
}

// Before opset 12 it never drops anything, and before opset 10 its mask has the dtype of its data.
void upgrade_dropout(SourceNode& node) {
  if (node.opset < 12) node.take("ratio", 0.5F);
  if (node.opset < 7) node.take("is_test", false);
  if (node.opset >= 10 || node.output_count != 2) return;
  node.outputs = node.builder.add_multi("Dropout", node.inputs, node.attributes, 2);
  node.outputs[1] = node.builder.add("Cast", {node.outputs[1]}, {{"to", node.input(0)->dtype()}});
}

}  // namespace

void register_tensor_upgrades(Upgrades& upgrades) {
  upgrades["Dropout"] = upgrade_dropout;
  upgrades["Pad"] = upgrade_pad;
  upgrades["Reshape"] = upgrade_reshape;
  upgrades["Scatter"] = [](SourceNode& node) { node.op = "ScatterElements"; };
  for (const char* op : {"ScatterElements", "ScatterND"})
    upgrades[op] = [](SourceNode& node) { node.replace_empty("reduction", "none"); };
  upgrades["Slice"] = upgrade_slice;
  upgrades["Split"] = upgrade_split;
  upgrades["Squeeze"] = upgrade_axes;
  upgrades["TopK"] = upgrade_top_k;
  upgrades["Unsqueeze"] = upgrade_axes;
}

}  // namespace fractile::onnx
