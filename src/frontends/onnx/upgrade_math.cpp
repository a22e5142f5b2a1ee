#include "frontends/onnx/upgrade.hpp"
#include "ops/math/elementwise.hpp"

namespace fractile::onnx {
namespace {

// Sum, Mean, Min and Max take any number of inputs.
void chain(SourceNode& node) {
  const Binary step(node.op == "Min" ? Binary::Kind::kMin : node.op == "Max" ? Binary::Kind::kMax : Binary::Kind::kAdd);
  if (!node.attributes.empty()) throw unsupported("attribute \"{}\" is not supported", node.attributes[0].name);
  Value* result = node.input(0);
  for (size_t i = 1; i < node.inputs.size(); ++i) result = node.builder.add(step, {result, node.input(i)});
  if (node.inputs.size() == 1) {
    result = node.builder.add("Identity", {result});
  } else if (node.op == "Mean") {
    Value* count = node.builder.scalar(static_cast<double>(node.inputs.size()), result->dtype());
    result = node.builder.add(Binary(Binary::Kind::kDiv), {result, count});
  }
  node.outputs = {result};
}

void clip(SourceNode& node) {
  if (node.opset >= 11) return;
  node.attribute_to_input("min", 1, node.input(0)->dtype());
  node.attribute_to_input("max", 2, node.input(0)->dtype());
}

void reduce(SourceNode& node) {
  if (node.opset < (node.op == "ReduceSum" ? 13 : 18)) node.attribute_to_input("axes", 1);
}

void dft(SourceNode& node) {
  if (node.opset >= 20) return;
  if (find_attribute(node.attributes, "axis") == nullptr) node.attributes.emplace_back("axis", 1);
  node.attribute_to_input("axis", 2);
}

void hamming_window(SourceNode& node) {
  if (node.opset >= 29) return;
  node.attributes.emplace_back("alpha", 25.0F / 46);
  node.attributes.emplace_back("beta", 21.0F / 46);
}

}  // namespace

void register_math_upgrades(Upgrades& upgrades) {
  for (const char* name : {"Sum", "Mean", "Min", "Max"}) upgrades[name] = chain;
  for (const char* name : {"Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"}) {
    upgrades[std::string("Reduce") + name] = reduce;
  }
  upgrades["Clip"] = clip;
  upgrades["DFT"] = dft;
  upgrades["HammingWindow"] = hamming_window;
}

}  // namespace fractile::onnx
