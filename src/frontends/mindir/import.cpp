#include <algorithm>
#include <array>
#include <utility>

#include "frontends/mindir/importer.hpp"

namespace fractile::mindir {
namespace {

using Kind = Operand::Kind;
using Effect = Primitive::Effect;

ByName<const GraphProto*> functions_of(const ModelProto& model) {
  ByName<const GraphProto*> functions{{model.graph.name, &model.graph}};
  for (const GraphProto& function : model.functions) {
    if (!functions.emplace(function.name, &function).second)
      throw invalid_model("function \"{}\" is defined twice", function.name);
  }
  return functions;
}

bool is_unsupported(const NodeProto& node) {
  return node.primitive != nullptr && !node.is("raise") && !primitives().contains(node.primitive->op_type);
}

// Gradients, optimisers, and the parts that a dropout has only while it drops.
bool serves_training(std::string_view op_type) {
  constexpr std::array kParts{"Grad",    "Backprop", "Backward", "Adam", "Ftrl", "Momentum", "RMSProp",
                              "Adagrad", "Adadelta", "AdaMax",   "SGD",  "LARS", "Lamb",     "Dropout"};
  return std::ranges::any_of(kParts, [&](const char* part) { return op_type.find(part) != std::string_view::npos; });
}

NodeTally tally(const ModelProto& model, bool (*counts)(const NodeProto&)) {
  NodeTally nodes;
  const auto add = [&](const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) {
      if (counts(node)) nodes.add(node.primitive->op_type, node.name);
    }
  };
  add(model.graph);
  for (const GraphProto& function : model.functions) add(function);
  return nodes;
}

// The file says what MindSpore's own rules give. They decide the dtype, and another shape would be a wrong result.
Operand as_declared(const Call& call, Operand result, const AttributeProto& type) {
  if (result.graph != nullptr) return result;
  if (result.kind == Kind::kTuple && !type.has_open_length && type.values.size() == result.items().size()) {
    Operands items;
    for (const Operand& item : result.items()) items.push_back(as_declared(call, item, type.values[items.size()]));
    return items;
  }
  if ((result.kind != Kind::kTensor && result.kind != Kind::kScalar) || type.tensors.size() != 1) return result;
  result.value = call.cast(result.value, dtype_of(type.tensors[0]));
  const std::optional<Dims>& shape = result.value->fact.shape;
  const auto declared = shape_of(type.tensors[0]);
  const auto agree = [](const Dim& dim, const Dimension& other) {
    return other.extent < 0 || !differ(dim, other.extent);
  };
  if (result.kind == Kind::kTensor && shape && declared && !std::ranges::equal(*shape, *declared, agree))
    throw unsupported("its result is {} here, but the file says [{}]", result, join(type.tensors[0].dims, ","));
  return result;
}

// A result is called after its node, as in MindSpore's dumps, and the later ones of a node are numbered.
void name_results(const Operand& result, std::string_view node) {
  const std::span<const Operand> results = result.kind == Kind::kTuple ? result.items() : std::span(&result, 1);
  for (size_t slot = 0; result.graph == nullptr && slot < results.size(); ++slot) {
    const Operand& item = results[slot];
    if (item.kind == Kind::kTensor && item.graph == nullptr && item.value->name.empty())
      item.value->name = slot == 0 ? std::string(node) : text("{}:{}", node, slot);
  }
}

}  // namespace

const AttributeProto* leaf_type(const AttributeProto& type) {
  if (type.type == AttributeProto::kNone || (type.is_tuple() && !type.has_open_length)) return nullptr;
  const AttributeProto& leaf = type.is_tuple() && !type.values.empty() ? type.values[0] : type;
  if (leaf.tensors.size() != 1)
    throw unsupported("it is no tensor, number or tuple of those, but has type {}", leaf.type);
  return &leaf;
}

Importer::Nested::Nested(Importer& importer, Region& region) : importer_(importer), outer_(importer.region_) {
  if (importer.depth_ >= limits::kNesting) {
    throw unsupported("branches, loops and function calls are nested more than {} deep, or a function recurs",
                      limits::kNesting);
  }
  ++importer.depth_;
  importer.region_ = &region;
}

Importer::Nested::~Nested() {
  --importer_.depth_;
  importer_.region_ = outer_;
}

Importer::Importer(const ModelProto& model, const Source& source, const ImportOptions& options)
    : model_(model),
      options_(options),
      functions_(functions_of(model)),
      tail_calls_(model, functions_),
      tensors_(source) {}

void Importer::refuse_training() const {
  const NodeTally nodes = tally(
      model_, [](const NodeProto& node) { return is_unsupported(node) && serves_training(node.primitive->op_type); });
  if (!nodes.empty()) throw training_graph(text("it has {}", nodes.listed()));
}

void Importer::refuse_unsupported() const {
  throw unsupported("unsupported primitives: {}", tally(model_, is_unsupported).listed());
}

std::unique_ptr<Graph> Importer::run(const Declarations& declared) {
  refuse_training();
  // Those in functions may lie in branches that the model's shapes rule out.
  if (std::ranges::any_of(model_.graph.nodes, is_unsupported)) refuse_unsupported();
  Graph& graph = top_.graph();
  checks_ = adopted(graph.add_constant(zeros(DType::kBool, {}))).buffer;
  for (const TensorProto& parameter : model_.graph.parameters)
    parameters_[parameter.name] =
        adopted(tensors_.add_to(graph, parameter, own_name(parameter.name), options_.stand_ins));
  for (const AttributeProto& constant : model_.constants) {
    const auto read = [&](const TensorProto& tensor) {
      return tensors_.add_to(graph, tensor, constant.name, options_.stand_ins);
    };
    if (!constants_.emplace(constant.name, adopted(operand_of(constant, graph, read))).second)
      throw invalid_model("constant \"{}\" is defined twice", constant.name);
  }

  InputSymbols symbols(options_);
  std::span<const ValueInfo> infos = declared.inputs;
  Operands inputs;
  for (const ValueInfoProto& input : model_.graph.inputs)
    inputs.push_back(adopted(add_input(input.type, infos, symbols)));
  symbols.require_known_names();

  const std::optional<Operand> result = finish_call({{&model_.graph, inputs, std::string(model_.graph.name)}});
  if (!result) throw invalid_model("no run of it can end{}{}", last_raised_.empty() ? "" : ": ", last_raised_);
  Builder builder = builder_for("output");
  const Call call(builder, top_, budget_);
  Values outputs;
  infos = declared.outputs;
  add_output(model_.graph.output.type, {call, memory_.current(*result), "the result"}, infos, outputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    graph.add_output(declared.outputs[i].name, i == 0 ? after_checks(outputs[i]) : outputs[i]);
  return top_.finish();
}

Operand Importer::add_input(const AttributeProto& type, std::span<const ValueInfo>& infos, InputSymbols& symbols) {
  const AttributeProto* leaf = leaf_type(type);
  if (leaf == nullptr) {
    if (!type.is_tuple()) return {};
    Operands items;
    for (const AttributeProto& item : type.values) items.push_back(add_input(item, infos, symbols));
    return items;
  }
  const ValueInfo& info = infos.front();
  infos = infos.subspan(1);
  try {
    const Kind kind = leaf != &type                          ? Kind::kPacked
                      : type.type == AttributeProto::kScalar ? Kind::kScalar
                                                             : Kind::kTensor;
    return {kind, top_.graph().add_input(info.name, symbols.fact_of(info))};
  } catch (const Error& error) {
    throw within(text("input \"{}\"", info.name), error);
  }
}

void Importer::add_output(const AttributeProto& type, const Argument& result, std::span<const ValueInfo>& infos,
                          Values& outputs) {
  if (leaf_type(type) != nullptr) {
    outputs.push_back(type.is_tuple() ? result.packed(infos.front().dtype) : result.tensor());
    infos = infos.subspan(1);
  } else if (type.is_tuple()) {
    const std::vector<Argument> items = result.items();
    if (items.size() != type.values.size()) throw result.misfit(text("a tuple of {} items", type.values.size()));
    for (size_t i = 0; i < items.size(); ++i) add_output(type.values[i], items[i], infos, outputs);
  }
}

Builder Importer::builder_for(std::string_view name) {
  const std::string node(name);
  return {region_->graph(), {node, {node}, options_.precision ? options_.precision(node) : Precision::kFloat32}};
}

// Gives what a primitive has made its graph, and each new tensor its buffer.
Operand Importer::adopted(const Operand& result) {
  if (result.graph != nullptr) return result;
  Operands items;
  for (const Operand& item : result.items()) items.push_back(adopted(item));
  Operand own = items.empty() ? result : result.with_items(std::move(items));
  own.graph = &region_->graph();
  return own.kind == Kind::kTensor ? memory_.allocate(own) : own;
}

Operand Importer::find(std::string_view name, Frame& frame, bool is_overwritten) {
  if (const auto found = frame.find(name); found != frame.end()) return found->second;
  if (const auto found = parameters_.find(name); found != parameters_.end()) {
    const size_t buffer = found->second.buffer;
    if (seen_parameters_.insert(buffer).second && !(is_overwritten && region_ == &top_))
      memory_.protect(buffer, own_name(name));
    return found->second;
  }
  // Equal constants share one node, so each call of a function gets its own copy to write to.
  if (const auto found = constants_.find(name); found != constants_.end())
    return frame[name] = found->second.kind == Kind::kTensor ? memory_.allocate(found->second) : found->second;
  const auto found = functions_.find(name);
  if (found == functions_.end())
    throw invalid_model("\"{}\" is not an input, a parameter, a function or the output of an earlier node", name);
  Operand function(Kind::kFunction);
  function.function = found->second;
  return function;
}

Jumps Importer::evaluate(const GraphProto& function, const Operand& arguments) {
  if (arguments.items().size() != function.inputs.size()) {
    throw invalid_model("function \"{}\" takes {} arguments, but is given {}", function.name, function.inputs.size(),
                        arguments.items().size());
  }
  budget_.spend(1 + function.inputs.size());
  Frame frame;
  for (size_t i = 0; i < function.inputs.size(); ++i) frame[function.inputs[i].name] = arguments.items()[i];
  for (const NodeProto& node : function.nodes) {
    if (is_unsupported(node)) refuse_unsupported();
    const bool is_computed = node.primitive != nullptr && !node.is("raise");
    const Primitive* primitive = is_computed ? &primitives().find(node.primitive->op_type)->second : nullptr;
    std::optional<Operand> result;
    Jumps jumps;
    try {
      // Many inputs or a huge name cost more, but a common node counts as one.
      budget_.spend(1 + node.inputs.size() / 16 + node.name.size() / 512);
      Operands operands;
      for (const std::string_view name : node.inputs)
        operands.push_back(
            find(name, frame, operands.empty() && is_computed && primitive->effect == Effect::kOverwrites));
      if (node.is("raise")) return raise(node, operands);
      if (is_computed)
        result = apply(node, *primitive, std::move(operands));
      else
        jumps = jumps_to(find(node.callee, frame), operands, node.name);
    } catch (const Error& error) {
      throw within(
          text("node \"{}\" ({})", node.name, node.primitive != nullptr ? node.primitive->op_type : node.callee),
          error);
    }
    if (&node == tail_calls_.of(function)) return jumps;
    if (!is_computed) result = finish_call(std::move(jumps));
    if (!result) return {};
    if (!frame.emplace(node.output, *std::move(result)).second)
      throw invalid_model("\"{}\" is defined twice", node.output);
  }
  return {{nullptr, find(function.output.name, frame)}};
}

Operand Importer::apply(const NodeProto& node, const Primitive& primitive, Operands operands) {
  const bool writes = primitive.effect == Effect::kUpdates || primitive.effect == Effect::kOverwrites;
  while (primitive.effect != Effect::kPassesOn && operands.size() > 1 && operands.back().kind == Kind::kMonad)
    operands.pop_back();
  if (primitive.effect == Effect::kNone) {
    for (const Operand& operand : operands) memory_.require_unchanged(operand);
  }
  const bool reads_memory = primitive.effect == Effect::kLoads || primitive.effect == Effect::kViews;
  for (size_t i = 0; i < operands.size() && (writes || (reads_memory && i == 0)); ++i)
    operands[i] = memory_.current(operands[i]);
  const size_t buffer = operands.empty() ? Operand::kNoBuffer : operands[0].buffer;
  const Operand result = lower(node, primitive, operands);
  if (writes) {
    Builder builder = builder_for(node.name);
    const Call call(builder, *region_, budget_, &node, operands);
    if (buffer == Operand::kNoBuffer) throw call[0].misfit("a tensor");
    write(call, node, buffer, call.argument(result).tensor());
    return memory_.contents(buffer);
  }
  if (primitive.effect != Effect::kViews || buffer == Operand::kNoBuffer) return result;
  const std::span<const Operand> views = result.kind == Kind::kTuple ? result.items() : std::span(&result, 1);
  for (size_t slot = 0; slot < views.size(); ++slot) {
    if (views[slot].buffer == Operand::kNoBuffer || views[slot].buffer <= buffer) continue;
    const auto select = [this, &node, &primitive, operands, slot](const Operand& base) {
      Builder builder = builder_for(node.name);
      Operands changed = operands;
      changed[0] = base;
      const Call call(builder, *region_, budget_, &node, std::move(changed));
      const Operand all = primitive.lower(call);
      return region_->own(Kind::kTensor, call.argument(all.kind == Kind::kTuple ? all.items()[slot] : all).tensor());
    };
    memory_.make_view(views[slot].buffer, {buffer, select});
  }
  return result;
}

Operand Importer::lower(const NodeProto& node, const Primitive& primitive, Operands operands) try {
  Builder builder = builder_for(node.name);
  const Call call(builder, *region_, budget_, &node, std::move(operands));
  Operand result = primitive.lower(call);
  // A tensor of another graph or a weight stays where it is, and only its buffer is new.
  if (result.kind == Kind::kTensor && result.graph != nullptr && result.buffer == Operand::kNoBuffer)
    return memory_.allocate(result);
  if (call.result_type() != nullptr) result = as_declared(call, result, *call.result_type());
  name_results(result, node.name);
  return adopted(result);
} catch (const NotKnown&) {
  throw unsupported("it needs a rank, an extent or a length that only a run gives");
}

void Importer::write(const Call& call, const NodeProto& node, size_t buffer, Value* contents) {
  while (const Memory::View* view = memory_.view(buffer)) {
    const auto select = [&](Value* like_base) { return view->select(like_base).value; };
    buffer = view->base;
    contents = call.overwritten(call.argument(memory_.contents(buffer)).tensor(), select, contents);
  }
  memory_.write(buffer, region_->own(Kind::kTensor, contents), node.name);
}

}  // namespace fractile::mindir
