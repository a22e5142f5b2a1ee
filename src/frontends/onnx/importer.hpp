#pragma once

#include <unordered_map>

#include "frontends/importing.hpp"
#include "frontends/onnx/import.hpp"
#include "frontends/onnx/nchwc/blocked_channels.hpp"
#include "frontends/onnx/tensor_reader.hpp"
#include "frontends/onnx/upgrade.hpp"

// The importer's parts, which import.cpp and import_control_flow.cpp share.
namespace fractile::onnx {

// The inputs of a sub-graph that take its `count` arguments. Before IR 4, its initializers are listed among them.
std::vector<ValueInfoProto> parameters_of(const GraphProto& graph, size_t count);

// What names mean at one place in a model.
struct Scope {
  Graph& graph;
  const OpsetImports& opsets;
  std::string prefix;                                           // Of names inside a function: the call's.
  std::map<std::string_view, const AttributeProto*> arguments;  // The attributes of that call.
  size_t depth = 0;
  std::unordered_map<std::string_view, Value*> values;
  BlockedTensors blocked;

  Value* find(std::string_view name) const;
  // The attribute itself, the argument that it refers to, or null if the caller left that out.
  const AttributeProto* resolve(const AttributeProto& attribute) const;
  // For a graph nested in this one, with no names yet.
  Scope nested(Graph& into) const;
};

class Importer {
 public:
  Importer(const ModelProto& model, const Source& source, const ImportOptions& options, ChannelBlock block);
  std::unique_ptr<Graph> run();

  static bool is_control_flow(std::string_view op);

 private:
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

  const FunctionProto* find_function(const NodeProto& node) const;
  void require_supported_ops() const;
  // Null if the tensor is to be read.
  OpPtr stand_in_for(const TensorProto& tensor) const;
  void add_inputs(Scope& scope) const;
  // Imports a graph whose inputs and captures the scope already has.
  Values import_body(const GraphProto& proto, Scope& scope);
  Values import_node(const NodeProto& proto, Scope& scope);
  Values inline_graph(const GraphProto& proto, const Values& arguments, const Scope& outer);
  Values call_function(const FunctionProto& function, const NodeProto& call, const Values& inputs, const Scope& caller);
  Attribute convert_attribute(std::string_view name, const AttributeProto& proto);

  class ControlFlow;
  Values import_control_flow(const NodeProto& proto, const Scope& scope, SourceNode& node);

  const ModelProto& model_;
  const ImportOptions& options_;
  ChannelBlock block_;
  TensorReader tensors_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  size_t imported_nodes_ = 0;
};

}  // namespace fractile::onnx
