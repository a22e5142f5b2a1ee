#include "frontends/onnx/export_half.hpp"

#include <algorithm>
#include <map>

#include "frontends/onnx/detach_weights.hpp"
#include "frontends/onnx/import.hpp"
#include "frontends/onnx/replace_tensors.hpp"
#include "frontends/onnx/tensor_reader.hpp"
#include "frontends/onnx/wire.hpp"
#include "ir/constants.hpp"
#include "ops/registry.hpp"

namespace fractile::onnx {
namespace {

using protozero::pbf_writer;

// ONNX allows float16 for every operator that has a form, with two exceptions, and for the others that are named here.
// Which types an operator takes is a fact of the format, and not of the operator.
bool takes_half(std::string_view op) {
  static const std::set<std::string_view> kExceptions = {"Celu", "IsInf"};
  static const std::set<std::string_view> kOthers = {"ArgMax",
                                                     "ArgMin",
                                                     "Attention",
                                                     "DepthToSpace",
                                                     "Dropout",
                                                     "Einsum",
                                                     "GatherElements",
                                                     "GatherND",
                                                     "Gemm",
                                                     "GroupNormalization",
                                                     "Identity",
                                                     "LRN",
                                                     "LpNormalization",
                                                     "Mean",
                                                     "RotaryEmbedding",
                                                     "ScatterElements",
                                                     "ScatterND",
                                                     "SpaceToDepth",
                                                     "Sum",
                                                     "Tile",
                                                     "TopK",
                                                     "Trilu",
                                                     "Upsample"};
  return builtin_ops().traits(op).form != Traits::Form::kOther ? !kExceptions.contains(op) : kOthers.contains(op);
}

constexpr size_t kLargestModelBytes = (size_t{1} << 31) - 1;

std::string encode_attribute(std::string_view name, AttributeProto::Type type,
                             FunctionRef<void(pbf_writer&)> add_value) {
  std::string field;
  pbf_writer node(field);
  {
    pbf_writer attribute(node, kAttribute);
    add_bytes(attribute, kAttributeName, name);
    add_value(attribute);
    attribute.add_int32(kAttributeType, static_cast<int>(type));
  }
  return field;
}

// A tensor's own name always means its own type. Its float16 form has another.
class Exporter {
 public:
  Exporter(const GraphProto& graph, const Source& source, const Graph& tensors) : graph_(graph), reader_(source) {
    for (const Graph::Output& output : tensors.outputs()) values_[output.name] = output.value;
    for (const NodeProto& node : graph.nodes) {
      node_names_.insert(node.name);
      for (std::string_view output : node.outputs) producers_[std::string(output)] = &node;
    }
  }

  void add(const NodeProto& proto, bool wants_half) {
    const bool has_statistics = proto.op_type.ends_with("Normalization") && proto.outputs.size() > 1;
    const bool is_half = wants_half && proto.domain.empty() && !has_statistics && takes_half(proto.op_type);
    const bool has_scales = proto.op_type == "Resize" || proto.op_type == "Upsample";
    NewNode node{proto.name};
    for (std::string_view input : proto.inputs) {
      node.inputs.push_back(is_half && is_float32(input) && (!has_scales || node.inputs.empty()) ? half_of(input)
                                                                                                 : std::string(input));
    }
    for (std::string_view output : proto.outputs)
      node.outputs.push_back(is_half && is_float32(output) ? name_half(output) : std::string(output));
    for (const AttributeProto& attribute : proto.attributes) {
      if (attribute.graph)
        node.captures.insert(node.captures.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
    }
    for (Fields field(proto.bytes); field.next();) {
      const unsigned number = field.number();
      field.skip();
      if (number != kInput && number != kOutput && number != kNodeName) node.other_fields += field.whole();
    }
    nodes_.push_back(node);
    half_nodes_ += !std::ranges::equal(node.inputs, proto.inputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != proto.outputs[i])
        add_cast(node.outputs[i], std::string(proto.outputs[i]), DType::kFloat32);
    }
  }

  size_t half_nodes() const { return half_nodes_; }

  std::string encode(std::string_view original) {
    std::set<std::string, std::less<>> needed;
    for (const ValueInfoProto& output : graph_.outputs) needed.emplace(output.name);
    std::vector<const NewNode*> kept;
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      if (std::ranges::none_of(node->outputs,
                               [&](const std::string& name) { return !name.empty() && needed.contains(name); }))
        continue;
      kept.push_back(&*node);
      for (const auto* names : {&node->inputs, &node->captures}) needed.insert(names->begin(), names->end());
    }
    std::string bytes;
    pbf_writer writer(bytes);
    for (auto node = kept.rbegin(); node != kept.rend(); ++node) add_bytes(writer, kNode, encode_node(**node));
    // An input goes with the constant of its name. The parser has already left out those of Constant nodes.
    std::set<std::string_view> inputs;
    for (const ValueInfoProto& input : graph_.inputs) inputs.insert(input.name);
    for (const TensorProto& initializer : graph_.initializers) {
      const bool is_inline = !initializer.is_external && !initializer.sparse_indices;
      if (!needed.contains(initializer.name))
        inputs.erase(initializer.name);
      else
        add_bytes(
            writer, kInitializer,
            is_inline ? std::string(initializer.bytes) : encode_tensor(initializer.name, reader_.read(initializer)));
    }
    for (const auto& [name, value] : half_constants_) {
      if (needed.contains(name))
        add_bytes(writer, kInitializer,
                  encode_tensor(name, converted(materialize(*value), DType::kFloat16, Overflow::kSaturate)));
    }
    for (Fields field(original); field.next();) {
      const unsigned number = field.number();
      const std::string_view body = field.any_value();
      const bool is_replaced =
          number == kNode || number == kInitializer || number == kValueInfo || number == kSparseInitializer;
      if (!is_replaced && (number != kGraphInput || inputs.contains(find_field(body, 1).value_or(""))))
        bytes += field.whole();
    }
    return bytes;
  }

 private:
  struct NewNode {
    std::string name;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<std::string> captures;
    std::string other_fields;
  };

  static std::string encode_node(const NewNode& node) {
    std::string bytes = node.other_fields;
    pbf_writer writer(bytes);
    for (const std::string& input : node.inputs) writer.add_string(kInput, input);
    for (const std::string& output : node.outputs) writer.add_string(kOutput, output);
    writer.add_string(kNodeName, node.name);
    return bytes;
  }

  bool is_float32(std::string_view name) const {
    const auto found = values_.find(name);
    return found != values_.end() && found->second != nullptr && found->second->dtype() == DType::kFloat32 &&
           found->second->fact.is_tensor();
  }

  const std::string& name_half(std::string_view name) {
    std::string half = text("{}_fp16", name);
    while (!values_.try_emplace(half, nullptr).second) half += '_';
    return halves_[std::string(name)] = half;
  }

  void add_new(std::string_view op, std::vector<std::string> inputs, const std::string& output, std::string attribute) {
    std::string name = text("{}_{}", output, op);
    while (!node_names_.insert(name).second) name += '_';
    pbf_writer writer(attribute);
    add_bytes(writer, kOpType, op);
    nodes_.push_back({name, std::move(inputs), {output}, {}, std::move(attribute)});
  }

  void add_cast(const std::string& from, const std::string& to, DType dtype) {
    const auto add_dtype = [&](pbf_writer& attribute) { attribute.add_int64(kInteger, static_cast<int>(dtype)); };
    add_new("Cast", {from}, to, encode_attribute("to", AttributeProto::Type::kInt, add_dtype));
  }

  // Constants saturate, which a Cast would not do.
  std::string half_of(std::string_view name) {
    if (const auto found = halves_.find(name); found != halves_.end()) return found->second;
    const std::string& half = name_half(name);
    const Value* value = values_.find(name)->second;
    const NodeProto* producer = producers_.contains(name) ? producers_.find(name)->second : nullptr;
    if (value->fact.is_constant()) {
      half_constants_.emplace_back(half, value);
    } else if (producer != nullptr && producer->op_type == "ConstantOfShape" && !producer->attributes.empty()) {
      const Tensor fill =
          converted(reader_.read(*producer->attributes[0].tensor), DType::kFloat16, Overflow::kSaturate);
      const auto add_fill = [&](pbf_writer& attribute) { add_bytes(attribute, kTensor, encode_tensor("", fill)); };
      add_new(producer->op_type, {std::string(producer->inputs[0])}, half,
              encode_attribute("value", AttributeProto::Type::kTensor, add_fill));
    } else {
      add_cast(std::string(name), half, DType::kFloat16);
    }
    return half;
  }

  const GraphProto& graph_;
  TensorReader reader_;
  std::map<std::string, const Value*, std::less<>> values_;  // Null for a new name.
  std::map<std::string, const NodeProto*, std::less<>> producers_;
  std::set<std::string> node_names_;
  std::map<std::string, std::string, std::less<>> halves_;
  std::vector<std::pair<std::string, const Value*>> half_constants_;
  std::vector<NewNode> nodes_;
  size_t half_nodes_ = 0;
};

// Importing the result tells what each tensor of the main graph is.
ModelProto with_all_tensors_returned(ModelProto model) {
  GraphProto& graph = model.graph;
  graph.outputs = graph.inputs;
  for (const TensorProto& initializer : graph.initializers) graph.outputs.push_back({initializer.name});
  for (const NodeProto& node : graph.nodes) {
    for (std::string_view output : node.outputs) {
      if (!output.empty()) graph.outputs.push_back({output});
    }
  }
  return model;
}

}  // namespace

HalfModel export_half(const ModelProto& model, const Source& source, const ImportOptions& options,
                      const std::set<std::string>& half_nodes) {
  const auto too_large = [] { return unsupported("the export would be past protobuf's limit of 2 GB"); };
  if (source.model.bytes.size() > kLargestModelBytes) throw too_large();
  const std::unique_ptr<Graph> tensors = import_model(with_all_tensors_returned(model), source, options).graph;
  Exporter exporter(model.graph, source, *tensors);
  for (const NodeProto& node : model.graph.nodes) exporter.add(node, half_nodes.contains(node.name));
  std::string bytes;
  pbf_writer writer(bytes);
  for (Fields field(source.model.bytes); field.next();) {
    const unsigned number = field.number();
    const std::string_view body = field.any_value();
    if (number == kIrVersion) {
      // Before version 4, each initializer had to be an input too.
      writer.add_int64(kIrVersion, std::max<int64_t>(model.ir_version, 4));
    } else if (number == kGraph) {
      const std::string graph = exporter.encode(body);
      if (graph.size() > kLargestModelBytes) throw too_large();
      add_bytes(writer, kGraph, graph);
    } else {
      bytes += field.whole();
    }
  }
  // Constant nodes and sub-graphs may still refer to external data, which the export must hold itself.
  const Blob whole = detach_weights(parse_model(bytes), {{bytes}, source.open_external}, SIZE_MAX).model;
  if (whole.bytes.size() > kLargestModelBytes) throw too_large();
  return {std::string(whole.bytes), exporter.half_nodes()};
}

}  // namespace fractile::onnx
