#include "frontends/onnx/import.hpp"

#include <algorithm>

#include "base/io/checksum.hpp"
#include "frontends/onnx/importer.hpp"
#include "frontends/onnx/nchwc/block_size.hpp"
#include "ops/tensor/view.hpp"

namespace fractile::onnx {
namespace {

std::string qualified_name(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op_type) : text("{}.{}", node.domain, node.op_type);
}

bool is_importable(const std::string& op, const OpRegistry& ops) {
  if (op == "Constant" || Importer::is_control_flow(op) || is_blocked_operator(op)) return true;
  return !op.starts_with("fractile.") && (ops.contains(op) || upgrades().contains(op));
}

int64_t opset_of(const NodeProto& node, const OpsetImports& opsets) {
  // Of two imports of one domain, the later counts.
  for (auto entry = opsets.rbegin(); entry != opsets.rend(); ++entry) {
    const auto& [domain, version] = *entry;
    if (domain != node.domain) continue;
    if (domain.empty() && version > kNewestOpset)
      throw unsupported("opset {} is newer than {}, the newest supported", version, kNewestOpset);
    return version;
  }
  if (node.domain.empty()) throw invalid_model("the model does not say which opset it uses");
  return 1;
}

Value* import_constant(SourceNode& node) {
  if (node.attributes.size() != 1)
    throw invalid_model("it must have one attribute, but has {}", node.attributes.size());
  if (const Attribute& value = node.attributes[0]; value.name.starts_with("value_string")) {
    const Shape shape = value.kind == Attribute::Kind::kString ? Shape() : Shape{std::ssize(value.strings)};
    return node.builder.constant(string_constant(shape, value.strings));
  }
  node.attribute_to_input(std::string(node.attributes[0].name), 0);
  return node.inputs[0];
}

// Leaves open each extent of a Reshape's result that would be another if its target computed a 0 there.
void forget_computed_extents(Value& result) {
  const Node* node = result.producer_if<Reshape>();
  if (node == nullptr || node->op_if<Reshape>()->allowzero || result.fact.values) return;
  const std::optional<Dims>& target = node->input(1)->fact.values;
  const std::optional<Dims>& from = node->input(0)->fact.shape;
  if (!target || !from || !result.fact.shape) return;
  for (size_t axis = 0; axis < std::min(from->size(), target->size()); ++axis) {
    Dim& extent = (*result.fact.shape)[axis];
    if ((*target)[axis].is_constant() || extent == (*from)[axis]) continue;
    // Named by what decides it, so that equal Reshapes still have equal shapes.
    const std::string formula = text("{} or {}", to_string(extent), to_string((*from)[axis]));
    extent = Dim::symbol(text("?{:x}", checksum(formula)), extent.typical());
  }
}

void require_supported_type(const TypeProto& type) {
  if (!type.unsupported.empty()) throw unsupported("it is {}, which is not supported", type.unsupported);
  element_type(type.elem_type);
  if (type.key_type != 0) element_type(type.key_type);
  if (type.key_type != 0 && type.is_sequence) throw unsupported("it is a sequence of maps, which no operator reads");
}

}  // namespace

ValueInfo value_info(const ValueInfoProto& proto) {
  const TypeProto& type = proto.type;
  ValueInfo info{
      std::string(proto.name), dtype_from_onnx(type.elem_type).value_or(DType::kUndefined), {}, type.is_sequence,
      type.is_optional,        dtype_from_onnx(type.key_type).value_or(DType::kUndefined)};
  if (!type.shape || type.is_sequence) return info;
  info.shape.emplace();
  for (const auto& [value, param] : *type.shape)
    info.shape->push_back({std::max<int64_t>(value, -1), std::string(param)});
  return info;
}

std::vector<ValueInfoProto> parameters_of(const GraphProto& graph, size_t count) {
  std::vector<ValueInfoProto> parameters = graph.inputs;
  if (parameters.size() == count) return parameters;
  std::set<std::string_view> constants;
  for (const TensorProto& initializer : graph.initializers) constants.insert(initializer.name);
  std::erase_if(parameters, [&](const ValueInfoProto& input) { return constants.contains(input.name); });
  if (parameters.size() != count)
    throw invalid_model("graph \"{}\" has {} inputs, but is given {}", graph.name, parameters.size(), count);
  return parameters;
}

Value* Scope::find(std::string_view name) const {
  const auto found = values.find(name);
  if (found == values.end())
    throw invalid_model("tensor \"{}\" is not an input, an initializer or the output of a node", name);
  return found->second;
}

const AttributeProto* Scope::resolve(const AttributeProto& attribute) const {
  if (attribute.ref_attr_name.empty()) return &attribute;
  const auto found = arguments.find(attribute.ref_attr_name);
  return found != arguments.end() ? found->second : nullptr;
}

Scope Scope::nested(Graph& into) const {
  if (depth >= limits::kNesting)
    throw unsupported("graphs and function calls are nested more than {} deep", limits::kNesting);
  return {into, opsets, prefix, arguments, depth + 1};
}

Importer::Importer(const ModelProto& model, const Source& source, const ImportOptions& options, ChannelBlock block)
    : model_(model), options_(options), block_(block), tensors_(source) {
  for (const FunctionProto& function : model.functions)
    functions_[{function.domain, function.body.name, function.overload}] = &function;
}

const FunctionProto* Importer::find_function(const NodeProto& node) const {
  const auto found = functions_.find({node.domain, node.op_type, node.overload});
  return found != functions_.end() ? found->second : nullptr;
}

void Importer::require_supported_ops() const {
  NodeTally missing;
  std::set<const FunctionProto*> called;
  for (std::vector<const GraphProto*> pending{&model_.graph}; !pending.empty();) {
    const GraphProto& graph = *pending.back();
    pending.pop_back();
    for (const NodeProto& node : graph.nodes) {
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) pending.push_back(attribute.graph.get());
      }
      if (const FunctionProto* function = find_function(node)) {
        if (called.insert(function).second) pending.push_back(&function->body);
      } else if (const std::string op = qualified_name(node); !is_importable(op, *options_.ops)) {
        missing.add(op, node.name);
      }
    }
  }
  if (!missing.empty()) throw unsupported("unsupported operators: {}", missing.listed());
}

OpPtr Importer::stand_in_for(const TensorProto& tensor) const {
  // detach_weights() gives a tensor its location and no other entry.
  if (!options_.stand_ins || !tensor.is_external || tensor.external_data.size() != 1 || tensor.sparse_indices)
    return nullptr;
  const std::optional<DType> dtype = dtype_from_onnx(tensor.data_type);
  if (!dtype || dtype == DType::kString) return nullptr;
  checked_bytes(tensor.dims, size_of(*dtype));
  return options_.stand_ins(std::string(tensor.external_data[0].second), *dtype, tensor.dims);
}

void Importer::add_inputs(Scope& scope) const {
  std::set<std::string_view> constants;
  for (const TensorProto& initializer : model_.graph.initializers) constants.insert(initializer.name);
  for (const std::string& name : options_.fed_initializers) constants.erase(name);
  InputSymbols symbols(options_);
  for (const ValueInfoProto& input : model_.graph.inputs) {
    try {
      if (constants.contains(input.name)) continue;
      require_supported_type(input.type);
      scope.values[input.name] = scope.graph.add_input(std::string(input.name), symbols.fact_of(value_info(input)));
    } catch (const Error& error) {
      throw within(text("input \"{}\"", input.name), error);
    }
  }
  symbols.require_known_names();
}

std::unique_ptr<Graph> Importer::run() {
  require_supported_ops();
  auto graph = std::make_unique<Graph>();
  Scope scope{*graph, model_.opsets};
  add_inputs(scope);
  const Values outputs = import_body(model_.graph, scope);
  for (size_t i = 0; i < outputs.size(); ++i) graph->add_output(std::string(model_.graph.outputs[i].name), outputs[i]);
  graph->erase_dead_nodes();
  return graph;
}

Values Importer::import_body(const GraphProto& proto, Scope& scope) {
  for (const TensorProto& initializer : proto.initializers) {
    if (scope.values.contains(initializer.name)) continue;
    const OpPtr stand_in = stand_in_for(initializer);
    scope.values[initializer.name] =
        stand_in ? add_stand_in(scope.graph, stand_in, initializer.name)
                 : scope.graph.add_constant(tensors_.read(initializer), std::string(initializer.name));
  }
  for (const NodeProto& node : proto.nodes) {
    try {
      if (++imported_nodes_ > limits::kNodes)
        throw unsupported("the model expands past the limit of {} nodes", limits::kNodes);
      const Values outputs = import_node(node, scope);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        if (i >= outputs.size() || outputs[i] == nullptr)
          throw invalid_model("it does not give output \"{}\"", node.outputs[i]);
        scope.values[node.outputs[i]] = outputs[i];
        // What a function returns is known by its caller's name.
        const bool rename = outputs[i]->name.empty() || (find_function(node) != nullptr &&
                                                         outputs[i]->name.starts_with(scope.prefix + node.name + "/"));
        if (rename) outputs[i]->name = scope.prefix + std::string(node.outputs[i]);
      }
    } catch (const Error& error) {
      throw within(text("node \"{}\" ({})", node.name, qualified_name(node)), error);
    }
  }
  Values outputs;
  for (const ValueInfoProto& output : proto.outputs) {
    scope.blocked.require_plain(output.name);
    outputs.push_back(scope.find(output.name));
  }
  return outputs;
}

Values Importer::import_node(const NodeProto& proto, Scope& scope) {
  Values inputs;
  for (std::string_view name : proto.inputs) inputs.push_back(name.empty() ? nullptr : scope.find(name));
  size_t output_count = proto.outputs.size();
  while (output_count > 0 && proto.outputs[output_count - 1].empty()) --output_count;
  if (output_count == 0) return {};
  const bool is_blocked = scope.blocked.follow(proto, inputs);
  if (const FunctionProto* function = find_function(proto)) return call_function(*function, proto, inputs, scope);

  const std::string name = scope.prefix + proto.name;
  Builder builder(scope.graph, {name, {name}, options_.precision ? options_.precision(name) : Precision::kFloat32});
  SourceNode node{builder, qualified_name(proto), opset_of(proto, scope.opsets), {}, std::move(inputs), output_count};
  for (const AttributeProto& attribute : proto.attributes) {
    const AttributeProto* resolved = scope.resolve(attribute);
    if (resolved == nullptr || attribute.name.starts_with("__")) continue;  // Tools keep their own notes there.
    if (const OpPtr stand_in = node.op == "Constant" && resolved->tensor ? stand_in_for(*resolved->tensor) : nullptr)
      return {add_stand_in(scope.graph, stand_in, "")};
    if (const GraphProto* graph = resolved->graph.get()) {
      node.graphs[attribute.name] = [&, graph](const Values& arguments) {
        return inline_graph(*graph, arguments, scope);
      };
    } else {
      node.attributes.push_back(convert_attribute(attribute.name, *resolved));
    }
  }
  node.replace_empty("auto_pad", "NOTSET");
  if (node.op == "Constant") return {import_constant(node)};
  // An operator outlives the model's files.
  for (Attribute& attribute : node.attributes) {
    if (attribute.tensor && attribute.tensor.dtype() != DType::kString)
      attribute.tensor = copy_of(view_of(attribute.tensor));
  }
  if (is_control_flow(node.op)) return import_control_flow(proto, scope, node);
  try {
    if (is_blocked) unblock(node, !proto.inputs.empty() && scope.blocked.contains(proto.inputs[0]), block_);
    if (const auto upgrade = upgrades().find(node.op); upgrade != upgrades().end()) upgrade->second(node);
  } catch (const NotKnown&) {
    throw unsupported("in opset {} it needs a rank or a constant that is not known when the model is loaded",
                      node.opset);
  }
  if (!node.graphs.empty()) throw invalid_model("it does not take the graph \"{}\"", node.graphs.begin()->first);
  if (!node.outputs.empty()) return node.outputs;
  Values outputs =
      builder.add_multi(options_.ops->create(node.op, std::move(node.attributes)), node.inputs, node.output_count);
  if (!options_.trust_computed_extents && node.op == "Reshape") forget_computed_extents(*outputs[0]);
  return outputs;
}

Values Importer::inline_graph(const GraphProto& proto, const Values& arguments, const Scope& outer) {
  const std::vector<ValueInfoProto> parameters = parameters_of(proto, arguments.size());
  Scope scope = outer.nested(outer.graph);
  for (std::string_view name : proto.captures) scope.values[name] = outer.find(name);
  for (size_t i = 0; i < arguments.size(); ++i) scope.values[parameters[i].name] = arguments[i];
  return import_body(proto, scope);
}

Values Importer::call_function(const FunctionProto& function, const NodeProto& call, const Values& inputs,
                               const Scope& caller) {
  const std::vector<ValueInfoProto>& parameters = function.body.inputs;
  if (inputs.size() > parameters.size())
    throw invalid_model("it has {} inputs, but its function takes {}", inputs.size(), parameters.size());
  Scope scope{caller.graph, function.opsets, caller.prefix + call.name + "/", {}, caller.nested(caller.graph).depth};
  for (size_t i = 0; i < parameters.size(); ++i)
    scope.values[parameters[i].name] = i < inputs.size() ? inputs[i] : nullptr;
  for (const AttributeProto& attribute : function.defaults) scope.arguments[attribute.name] = &attribute;
  for (const AttributeProto& attribute : call.attributes) {
    if (const AttributeProto* resolved = caller.resolve(attribute)) scope.arguments[attribute.name] = resolved;
  }
  return import_body(function.body, scope);
}

Attribute Importer::convert_attribute(std::string_view name, const AttributeProto& proto) {
  using enum AttributeProto::Type;
  const std::string key(name);
  if (proto.tensor) return {key, tensors_.read(*proto.tensor)};
  // Only Optional has a type attribute. It arrives as {element type, whether it is a sequence}.
  if (proto.type_proto)
    return {key, std::vector<int64_t>{proto.type_proto->elem_type, proto.type_proto->is_sequence ? 1 : 0}};
  // A writer may leave out a scalar that is zero.
  if (proto.type == kFloat) return {key, proto.floats.empty() ? 0.0F : proto.floats.back()};
  if (proto.type == kInt) return {key, proto.ints.empty() ? 0 : proto.ints.back()};
  if (proto.type == kString) return {key, std::string(proto.strings.empty() ? "" : proto.strings.back())};
  if (proto.type == kFloats) return {key, proto.floats};
  if (proto.type == kInts) return {key, proto.ints};
  if (proto.type == kStrings) return {key, std::vector<std::string>(proto.strings.begin(), proto.strings.end())};
  throw unsupported("attribute \"{}\" has type {}, which this operator does not take", name,
                    static_cast<int>(proto.type));
}

Imported import_model(const ModelProto& model, const Source& source, const ImportOptions& options) {
  const auto [size, doubt] = likely_block_size(model, source);
  const auto import_if_fit = [&](const ChannelBlock& block) -> std::unique_ptr<Graph> {
    try {
      return Importer(model, source, options, block).run();
    } catch (const ChannelBlock::Misfit&) {
      return nullptr;
    }
  };
  const ChannelBlock likely{std::max<int64_t>(size, 8)};
  std::unique_ptr<Graph> graph = import_if_fit(likely);
  if (!graph) return {import_if_fit(likely.other())};
  if (doubt == BlockSize::Doubt::kNone) return {std::move(graph)};
  try {
    import_if_fit(likely.other());
  } catch (const Error&) {
    return {std::move(graph)};
  }
  const std::string cause = "ONNX Runtime saved it in blocks of 8 or 16 channels, and it does not say which";
  if (doubt == BlockSize::Doubt::kHintAgainst)
    throw unsupported(
        "{}. This CPU has {}, but its weights suggest another CPU: use the model that it was optimised from", cause,
        size);
  return {
      std::move(graph),
      text("{}. It is read with this CPU's {}, as ONNX Runtime reads it, which is right only if such a CPU saved it",
           cause, size)};
}

}  // namespace fractile::onnx
