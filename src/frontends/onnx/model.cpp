#include "frontends/onnx/model.hpp"

#include <algorithm>
#include <mutex>

#include "frontends/onnx/detach_weights.hpp"
#include "frontends/onnx/export_half.hpp"
#include "frontends/onnx/import.hpp"
#include "frontends/onnx/tensor_reader.hpp"

namespace fractile::onnx {
namespace {

bool computes_a_reshape_target(const GraphProto& graph) {
  std::set<std::string_view> constants;
  for (const TensorProto& initializer : graph.initializers) constants.insert(initializer.name);
  for (const NodeProto& node : graph.nodes) {
    if (node.op_type == "Constant") constants.insert(node.outputs.begin(), node.outputs.end());
    if (node.op_type == "Reshape" && node.inputs.size() == 2 && !constants.contains(node.inputs[1])) return true;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph && computes_a_reshape_target(*attribute.graph)) return true;
    }
  }
  return false;
}

class OnnxModel final : public Model {
 public:
  explicit OnnxModel(const Source& source) : source_(source), proto_(parse_model(source.model.bytes)) {
    const GraphProto& graph = proto_.graph;
    declared.info = {std::string(proto_.producer_name), std::string(graph.name),        std::string(graph.doc_string),
                     std::string(proto_.domain),        std::string(proto_.doc_string), proto_.model_version};
    for (const auto& [key, value] : proto_.metadata) declared.info.metadata.emplace(key, value);
    for (const TensorProto& initializer : graph.initializers) initializers_[initializer.name] = &initializer;
    // Before IR version 4 each initializer had to be listed as an input, and is a constant all the same.
    const bool has_defaults = proto_.ir_version < 1 || proto_.ir_version >= 4;
    std::set<std::string_view> listed;
    for (const ValueInfoProto& input : graph.inputs) {
      if (!initializers_.contains(input.name))
        declared.inputs.push_back(value_info(input));
      else if (has_defaults && listed.insert(input.name).second)
        declared.overridable.push_back(value_info(input));
    }
    for (const ValueInfoProto& output : graph.outputs) declared.outputs.push_back(value_info(output));
    declared.computes_reshape_targets =
        computes_a_reshape_target(graph) ||
        std::ranges::any_of(proto_.functions, computes_a_reshape_target, &FunctionProto::body);
  }

  std::unique_ptr<Graph> import(const ImportOptions& options) const override {
    Imported imported = import_model(proto_, source_, options);
    const std::scoped_lock lock(mutex_);
    notice_ = std::move(imported.notice);
    return std::move(imported.graph);
  }
  std::string notice() const override {
    const std::scoped_lock lock(mutex_);
    return notice_;
  }
  Tensor default_value(const std::string& overridable_input) const override {
    return TensorReader(source_).read(*initializers_.at(overridable_input));
  }
  DetachedModel detach_weights(size_t least_bytes) const override {
    return onnx::detach_weights(proto_, source_, least_bytes);
  }
  HalfModel export_half(const ImportOptions& options, const std::set<std::string>& half_nodes) const override {
    return onnx::export_half(proto_, source_, options, half_nodes);
  }

 private:
  Source source_;
  ModelProto proto_;
  std::map<std::string_view, const TensorProto*> initializers_;
  mutable std::mutex mutex_;
  mutable std::string notice_;
};

}  // namespace

std::unique_ptr<Model> read_model(const Source& source) { return std::make_unique<OnnxModel>(source); }

}  // namespace fractile::onnx
